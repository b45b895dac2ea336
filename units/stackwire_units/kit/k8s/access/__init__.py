"""Reads a cluster: kubeconfigs, credentials and a small API client.

Objects are made through Pulumi.
"""
