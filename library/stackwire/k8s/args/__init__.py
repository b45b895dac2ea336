"""Models and validators for the args of the Kubernetes units."""
