"""Converts Kubernetes manifests and Compose projects to graphs, and schemas to units."""
