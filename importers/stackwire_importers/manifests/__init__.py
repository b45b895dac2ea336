"""Converts Kubernetes manifests to a graph, and verifies that rendering it loses nothing."""
