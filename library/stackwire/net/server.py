"""The `Server` and `Compute` entities.

They are defined here because load balancers need them. `stackwire.ssh` and `stackwire.compute`
export them.
"""

from typing import Annotated

from pydantic import AfterValidator

from stackwire import Credential, Entity, Invalid, Late
from stackwire.net.endpoints import L3Endpoint, L4Endpoint


def _check_mirror(text: str) -> str:
    scheme = getattr(L3Endpoint.parse(text), "scheme", "")
    if scheme not in ("http", "https") or "?" in text or "#" in text:
        raise Invalid(f"{text!r} is not a valid mirror URL", "Write https://HOST/PATH.")
    return text.strip().rstrip("/")


Mirror = Annotated[str, AfterValidator(_check_mirror)]


class Compute(Entity, type="compute.source"):
    """A source of machines, such as a cloud account, that creates them in one network."""

    id: str
    """Identifies the source, and is known before a deploy. Machines cannot move between sources."""
    driver: str
    """The source's `ComputeDriver`: a name in the `stackwire.drivers` entry point group, or
    `MODULE:CLASS`. The state stores this value, so it must stay valid.
    """
    place: dict[str, Late[str]] = {}
    """The driver's settings that are not secret, such as a region and a subnet."""
    network_range: Late[str] | None = None
    """The IP range of the machines. A cluster's pod and service ranges must not overlap it."""
    login: Credential | None = None
    """The driver's credentials."""
    mirror: str | None = None
    """The URL of a mirror from which the machines download software: they fetch `MIRROR/HOST/PATH`
    instead of `https://HOST/PATH`.
    """
    proxy: L4Endpoint | None = None
    """An HTTP proxy through which Stackwire connects to the machines."""

    sandbox_source = "stackwire.compute.sandbox:SandboxComputeStep"


class Server(Entity, type="ssh.server"):
    """A Linux machine with systemd, and the details for connecting to it over SSH.

    A unit that creates a machine in a cloud can output this entity.
    """

    id: str
    """Identifies the server, and is known before the server is created."""
    name: str
    """The server's name as a Kubernetes node."""
    endpoint: L4Endpoint
    """The address of the server's SSH daemon."""
    address: Late[str]
    """The IP address at which the other servers reach this server."""
    user: str
    """The SSH user: root, or a user who may use sudo without a password."""
    key: Credential
    host_key: Late[str]
    """The server's public host key, like `ssh-ed25519 AAAA…`. No other host key is accepted."""
    cpus: Late[int]
    memory: Late[int]
    """The server's memory in bytes."""
    disk: Late[int]
    """The size in bytes of the file system that holds /var/lib."""
    prepare: bool = False
    """Whether units may install the software that they need on the server."""
    mirror: str | None = None
    """The URL of a mirror from which the server downloads software: it fetches `MIRROR/HOST/PATH`
    instead of `https://HOST/PATH`.
    """
    proxy: L4Endpoint | None = None
    """An HTTP proxy through which Stackwire connects to the server, and to any cluster on it."""
    compute: Compute | None = None
    """The compute source that created the server, if any. The source's driver can look the server
    up by `id`, and so detect that it was deleted.
    """

    sandbox_input = Compute
