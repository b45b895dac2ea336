"""The sandbox's addresses, ports and file paths, shared by the CLI and the sandbox's processes."""

import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from stackwire.document.files import write_atomically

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
STOP_GRACE_SECONDS = 5
"""How long `sandbox stop` lets containers save their data."""
CONTAINER_DATA = Path("/data")
"""Where a sandbox that runs in a container mounts its volume."""
LAYOUT_VERSION = 2
"""A running sandbox with an older layout is restarted, because its processes run older code."""


class Layout(BaseModel):
    """The configuration of one sandbox, which all its processes read from layout.json."""

    version: int = 1
    id: str
    folder: Path
    has_node: bool
    no_node_remedy: str = ""
    """How to enable the node, if the user wanted a node and the machine could not run one."""
    is_rootless: bool = False
    """The node runs in a user namespace, without cgroups of its own."""
    container_engine: str = ""
    """`docker` or `podman`, if the sandbox runs in a container."""
    ports: dict[str, int] = {}
    """The ports on the host's loopback, by name.

    `api` is always present. With a node, so are `proxy`, `mirror` and the names in `TRAEFIK_PORTS`.
    """
    programs: dict[str, Path] = {}
    cgroups: list[Path] = []
    enforces_policies: bool = False

    @classmethod
    def read(cls, file: str | Path) -> Self:
        return cls.model_validate_json(Path(file).read_bytes())

    def save(self) -> None:
        write_atomically(self.file, self.model_dump_json().encode())

    @property
    def file(self) -> Path:
        return self.folder / "layout.json"

    @property
    def data(self) -> Path:
        """The folder of the cluster's data and logs, which only the sandbox's processes use."""
        return CONTAINER_DATA if self.container_engine else self.folder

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
        """A file that the supervisor creates. Delete the file to make Traefik read new CRDs."""
        return self.folder / "ready"

    @property
    def stop_marker(self) -> Path:
        """Create this file to make the supervisor stop the pods and exit."""
        return self.folder / "stopping"

    @property
    def init_pid_file(self) -> Path:
        """The file with the PID of the first process in the node's namespaces."""
        return self.folder / "init.pid"

    @property
    def images(self) -> Path:
        """The images that were built for the sandbox or loaded into it. See `SandboxInfo`."""
        return self.folder / "images"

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
        return self.data / "machines"

    @property
    def machine_system(self) -> Path:
        """A symlink to the machines' base file system, created when a graph first needs one."""
        return self.folder / "machine-system"

    @property
    def machine_server_socket(self) -> Path:
        """The Unix socket for creating and deleting machines, private to the sandbox's owner."""
        return self.data / "machines.sock"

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


def write_files(root: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
