"""The embedded cluster: a real control plane anywhere, and as root on Linux also a node."""
