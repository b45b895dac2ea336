"""Reads a cluster: kubeconfigs, credentials and a small API client. Changes go through Pulumi."""
