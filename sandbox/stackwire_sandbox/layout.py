"""The sandbox's addresses, ports and file paths, shared by the CLI and the sandbox's processes."""

import socket
from pathlib import Path

from pydantic import BaseModel

NODE_NAME = "sandbox"
NODE_IP = "10.200.0.1"
SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_IP = "10.96.0.1"
POD_RANGE = "10.244.0.0/24"
BALANCER_RANGE = "10.200.1.0/24"
MACHINE_RANGE = "10.210.0.0/24"
MACHINES_GATEWAY = "10.210.0.1"
FETCHER_PORT = 15000
"""The loopback port on which the node reaches the fetcher, which downloads images for it."""
MACHINES_FETCHER_PORT = 15001
MACHINES_FETCHER = f"http://{MACHINES_GATEWAY}:{MACHINES_FETCHER_PORT}"
"""The URL at which the sandbox's machines reach the fetcher, which downloads images for them."""
TRAEFIK_PORTS = {"http": 80, "https": 443, "tcp": 9000}


class Layout(BaseModel):
    """The configuration of one running sandbox, which all its processes read from layout.json."""

    id: str
    folder: Path
    has_node: bool
    ports: dict[str, int]
    """The ports on the host's loopback, by name.

    `api` is always present. With a node, so are `proxy` and the names in `TRAEFIK_PORTS`.
    """
    programs: dict[str, Path]
    cgroups: list[Path] = []
    enforces_policies: bool = False

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    @property
    def state_key(self) -> Path:
        """The key file that encrypts sandbox state, so that users need no key of their own."""
        return self.folder / "state.key"

    @property
    def pki(self) -> Path:
        return self.folder / "pki"

    @property
    def ready_marker(self) -> Path:
        return self.folder / "ready"

    @property
    def enforcer_marker(self) -> Path:
        """A file that exists from the creation of the first network policy until it is enforced."""
        return self.folder / "enforcer.starting"

    @property
    def zones(self) -> Path:
        """The folder of zone files that the sandbox's DNS server serves."""
        return self.folder / "zones"

    @property
    def authority(self) -> Path:
        """The path, without `.crt` or `.key`, of the CA that substitutes for an ACME server."""
        return self.pki / "authority"

    @property
    def machines(self) -> Path:
        """The folder that contains one subfolder per machine."""
        return self.folder / "machines"

    @property
    def machine_system(self) -> Path:
        """A symlink to the machines' base file system, created when a graph first needs one."""
        return self.folder / "machine-system"

    @property
    def machine_server_socket(self) -> Path:
        """The Unix socket for creating and deleting machines, private to the sandbox's owner."""
        return self.folder / "machines.sock"

    @property
    def notices(self) -> Path:
        """The file to which the sandbox appends notices for the user, one per line."""
        return self.folder / "news.log"


def listen(preferred_port: int = 0) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", preferred_port))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def free_port() -> int:
    with listen() as probe:
        port: int = probe.getsockname()[1]
        return port
