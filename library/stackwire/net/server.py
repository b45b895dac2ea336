"""Servers, and the places that make them.

They are defined here because load balancers need them, and exported by `stackwire.ssh` and
`stackwire.compute`.
"""

from typing import Annotated

from pydantic import AfterValidator

from stackwire import Credential, Entity, Invalid, Late
from stackwire.net.endpoints import L3Endpoint, L4Endpoint


def _check_mirror(text: str) -> str:
    scheme = getattr(L3Endpoint.parse(text), "scheme", "")
    if scheme not in ("http", "https") or "?" in text or "#" in text:
        raise Invalid(f"{text!r} is not the URL of a folder", "Write https://HOST/PATH.")
    return text.strip().rstrip("/")


Mirror = Annotated[str, AfterValidator(_check_mirror)]


class Compute(Entity, type="compute.source"):
    """A place where machines can be made, in one network."""

    id: str
    """Tells it from other places, also before it is made. Machines do not move to another."""
    driver: str
    """Its `ComputeDriver`, as `MODULE:CLASS`. The state holds this, so the class must not move."""
    place: dict[str, Late[str]] = {}
    """What the driver needs to know, such as a region and a subnet."""
    network_range: Late[str] | None = None
    """That its machines' addresses come from. A cluster's own ranges must lie apart from it."""
    login: Credential | None = None
    """What the driver signs in with."""
    mirror: str | None = None
    """Where its machines download programs, as for `ssh.existing-server`."""
    proxy: L4Endpoint | None = None
    """An HTTP proxy through which this machine reaches them."""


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
    prepare: bool = False
    """Whether units install on it what they need."""
    mirror: str | None = None
    """Where it then downloads programs: `MIRROR/HOST/PATH` in place of `https://HOST/PATH`."""
    proxy: L4Endpoint | None = None
    """An HTTP proxy through which this machine reaches it, and a cluster on it."""
    compute: Compute | None = None
    """Where the graph has made it. Its driver knows it by `id`, and can tell when it is gone."""
