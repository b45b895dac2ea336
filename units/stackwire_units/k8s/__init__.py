"""The programs of the Kubernetes units, and what they are made of."""
