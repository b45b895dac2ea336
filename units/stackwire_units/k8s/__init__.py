"""The programs of the Kubernetes units, and the helpers that they share."""
