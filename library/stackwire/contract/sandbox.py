"""Describes the sandbox to the units that adapt their args to it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SandboxInfo:
    """The files, addresses and services of the running sandbox, for `Args.sandbox_overrides`."""

    kubeconfig: Path
    node_address: str | None
    """The IP address of the sandbox's node. None if the sandbox runs no pods."""
    ingress_address: str
    """The IP address from which the sandbox's ingress controller connects to pods."""
    ports: dict[str, int]
    """The loopback ports of the `api` and, with a node, of `http`, `https` and the `proxy`."""
    zones_folder: Path
    """The folder of the zone files that the sandbox's DNS server serves."""
    authority: Path
    """The path of the sandbox's CA certificate and key, without `.crt` and `.key`."""
    mirror: str
    """The URL from which the sandbox's machines download programs."""
    images: Path
    """A folder of images that the sandbox's nodes can pull under the host `sandbox.localhost`.

    `blobs` is as in an OCI image layout. The file `tags/HASH`, where HASH is the SHA-256 of
    `REPOSITORY:TAG`, has the digest of that image's manifest.
    """
    docker_hub_mirror: str | None
    """The `HOST:PORT` of an HTTP registry with Docker Hub's official images, as pods get them."""
    machines_socket: Callable[[], Path]
    """Prepares the sandbox to run machines, and returns the socket of the machine server."""
    control_plane_image: Callable[[], str]
    """Loads an image with etcd and the Kubernetes control plane, and returns the image's name."""
