"""What Kubernetes units hand to each other."""
