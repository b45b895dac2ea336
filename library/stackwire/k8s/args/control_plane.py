"""What the units that make clusters have in common."""

import re
from collections.abc import Iterator
from ipaddress import ip_network
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

import stackwire
from stackwire import Invalid, Model
from stackwire.k8s.entities import Quirks, RoutingApi
from stackwire.kit import Bytes, Image
from stackwire.net import Host

# MERGED stackwire.k8s.args.control_plane: What the units that make clusters have in common.


_OLDEST_MINOR = 31  # The first with kubeadm's v1beta4.


def minor_version(version: str) -> int:
    return int(version.split(".")[1])


def _check_version(text: str) -> str:
    if not re.fullmatch(r"v?1\.[1-9][0-9]{0,2}\.(0|[1-9][0-9]{0,2})", text):
        raise Invalid(
            f"{text!r} is not a Kubernetes version", "Write all three numbers, like 1.34.3."
        )
    if minor_version(text) < _OLDEST_MINOR:
        raise Invalid(f"Kubernetes {text} is too old", f"Use 1.{_OLDEST_MINOR} or later.")
    return f"v{text.removeprefix('v')}"


def _check_range(text: str) -> str:
    try:
        network = ip_network(text)
    except ValueError:
        network = None
    if not network or network.version != 4 or not 12 <= network.prefixlen <= 24:
        raise Invalid(
            f"{text!r} is not an IPv4 range from /12 to /24", "Write one like 10.96.0.0/16."
        )
    return str(network)


Version = Annotated[str, AfterValidator(_check_version)]
AddressRange = Annotated[str, AfterValidator(_check_range)]
ConfigurationKind = Literal[
    "ClusterConfiguration", "KubeletConfiguration", "KubeProxyConfiguration"
]


class ControlPlaneArgs(stackwire.Args):
    version: Version
    """Of Kubernetes, like `1.34.3`. It may move by one minor version at a time."""
    image_repository: Image = "registry.k8s.io"
    """Where `kube-apiserver`, `etcd` and the others are pulled from."""
    hosts: list[Host] = []
    """Further names and addresses for the API server's certificate."""
    service_range: AddressRange = "10.96.0.0/16"
    """The addresses of its services. It cannot change later."""
    routing_apis: list[RoutingApi] = ["ingress"]
    """Those that routes in it may use. List any that the graph installs."""
    quirks: Quirks = Quirks()
    """As for `k8s.existing-cluster`."""


def refuse_overlap(pod_range: str, service_range: str) -> None:
    if ip_network(pod_range).overlaps(ip_network(service_range)):
        cause = f"the pods' range {pod_range} overlaps the services' range {service_range}"
        raise Invalid(cause, "Move one of them.")


def cluster_name_errors(name: str, limit: int) -> Iterator[Invalid]:
    if not re.fullmatch(rf"[a-z]([-a-z0-9]{{0,{limit - 2}}}[a-z0-9])?", name):
        remedy = (
            f"Rename the instance: at most {limit} lower-case letters, digits and inner '-', "
            "a letter first."
        )
        yield Invalid(f"{name!r} is not valid as the name of a cluster", remedy)


class NodeSize(Model):
    cpus: Annotated[int, Field(gt=0)] = 2
    """The fewest CPUs."""
    memory: Bytes = "2Gi"
    """The least memory. A tenth may be missing, as the kernel keeps some."""


class NodeArgs(stackwire.Args):
    node_size: NodeSize = NodeSize()
    """What each server must have."""
    storage_size: Bytes = "20Gi"
    """The least size of the file system that holds /var/lib. A tenth may be missing."""
    ignore_preflight_errors: list[str] = []
    """Checks of kubeadm's that may fail, like `Swap`."""
