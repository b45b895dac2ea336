"""The sandbox's machines: containers that run systemd and sshd, and substitute for cloud VMs."""
