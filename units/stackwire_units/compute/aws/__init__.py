"""EC2 as a compute: the login, the network, and the driver that makes machines in it."""
