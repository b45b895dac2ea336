"""What the command that starts the sandbox and the process that runs it agree on."""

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
"""Where the node reaches the fetcher, on its own loopback."""
MACHINES_FETCHER_PORT = 15001
MACHINES_FETCHER = f"http://{MACHINES_GATEWAY}:{MACHINES_FETCHER_PORT}"
"""Where the machines reach it."""
TRAEFIK_PORTS = {"http": 80, "https": 443, "tcp": 9000}


class Layout(BaseModel):
    id: str
    folder: Path
    has_node: bool
    ports: dict[str, int]
    """Ports on the host's loopback: `api`, and with a node `proxy` and one for each of Traefik's.
    """
    programs: dict[str, Path]
    cgroups: list[Path] = []
    enforces_policies: bool = False

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    @property
    def state_key(self) -> Path:
        """Encrypts the state of graphs in the sandbox, so that trying one needs no key of the
        user's.
        """
        return self.folder / "state.key"

    @property
    def pki(self) -> Path:
        return self.folder / "pki"

    @property
    def ready_marker(self) -> Path:
        return self.folder / "ready"

    @property
    def enforcer_marker(self) -> Path:
        """Exists from when the first network policy is seen until it is in force."""
        return self.folder / "enforcer.starting"

    @property
    def zones(self) -> Path:
        """Has a file for each zone that its DNS serves."""
        return self.folder / "zones"

    @property
    def authority(self) -> Path:
        """With `.crt` and `.key`, the files of what signs in an ACME authority's place."""
        return self.pki / "authority"

    @property
    def machines(self) -> Path:
        """Has a folder for each machine."""
        return self.folder / "machines"

    @property
    def machine_system(self) -> Path:
        """A link to the files that every machine starts with, once a graph has wanted one."""
        return self.folder / "machine-system"

    @property
    def machine_server_socket(self) -> Path:
        """Where machines are asked for. Only the sandbox's owner can reach it."""
        return self.folder / "machines.sock"

    @property
    def notices(self) -> Path:
        """What the sandbox has to tell its users, a line each."""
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
