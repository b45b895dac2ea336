"""The programs that create machines, and Kubernetes clusters on those machines."""
