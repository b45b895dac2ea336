"""The sandbox: a local Kubernetes cluster for trying out graphs.

The control plane runs on any supported machine. A node, which runs pods, needs root on Linux.
"""
