"""Turns Kubernetes manifests into a graph.

It renders what it has made, and so knows that nothing is lost.
"""
