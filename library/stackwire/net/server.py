"""Servers.

They are defined here because load balancers need them, and exported by `stackwire.ssh`.
"""

from stackwire import Credential, Entity, Late
from stackwire.net.endpoints import L4Endpoint


class Server(Entity, type="ssh.server"):
    """A Linux machine with systemd, and the way into it.

    A cloud's unit can output one that it has made.
    """

    id: str
    """Tells it from other servers, also before it is made."""
    name: str
    """Its name as a node."""
    endpoint: L4Endpoint
    """Of its SSH daemon."""
    address: Late[str]
    """The IP address at which the other servers reach it."""
    user: str
    """root, or one who may use sudo without a password."""
    key: Credential
    host_key: Late[str]
    """Like `ssh-ed25519 AAAA…`. No other is accepted."""
    cpus: Late[int]
    memory: Late[int]
    """In bytes."""
    disk: Late[int]
    """The size in bytes of the file system that holds /var/lib."""
