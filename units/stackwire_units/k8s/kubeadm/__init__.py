"""Turns servers into Kubernetes nodes with kubeadm."""
