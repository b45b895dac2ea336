"""The sandbox's machines: containers with systemd and sshd, on a bridge in its network."""
