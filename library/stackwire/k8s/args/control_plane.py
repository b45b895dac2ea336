"""Args and checks that are shared by the units that create clusters."""

import re
from collections.abc import Iterator
from ipaddress import ip_network
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

import stackwire
from stackwire import Invalid, Model, SandboxInfo
from stackwire.k8s.entities import Quirks, RoutingApi
from stackwire.kit import Bytes, Image
from stackwire.net import Host

_OLDEST_MINOR = 31  # The first version that has kubeadm's v1beta4 configuration.
ConfigurationKind = Literal[
    "ClusterConfiguration", "KubeletConfiguration", "KubeProxyConfiguration"
]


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
            f"{text!r} is not an IPv4 range from /12 to /24",
            "Write a range in CIDR notation, such as 10.96.0.0/16.",
        )
    return str(network)


Version = Annotated[str, AfterValidator(_check_version)]
AddressRange = Annotated[str, AfterValidator(_check_range)]


class ControlPlaneArgs(stackwire.Args):
    version: Version
    """The Kubernetes version, such as `1.34.3`. It can change by one minor version at a time."""
    image_repository: Image = "registry.k8s.io"
    """The registry to pull `kube-apiserver`, `etcd` and the other control plane images from."""
    hosts: list[Host] = []
    """Additional host names and IP addresses for the API server's certificate."""
    service_range: AddressRange = "10.96.0.0/16"
    """The IP range for the cluster's Services. It cannot be changed later."""
    routing_apis: list[RoutingApi] = ["ingress"]
    """The routing APIs that routes in the cluster may use. List any API that the graph installs."""
    quirks: Quirks = Quirks()
    """Cluster settings that cannot be detected. They are the same as for `k8s.existing-cluster`."""


def refuse_overlap(pod_range: str, service_range: str) -> None:
    if ip_network(pod_range).overlaps(ip_network(service_range)):
        cause = f"the pod range {pod_range} overlaps the service range {service_range}"
        raise Invalid(cause, "Change `pod_range` or `service_range`.")


def cluster_name_errors(name: str, limit: int) -> Iterator[Invalid]:
    if not re.fullmatch(rf"[a-z]([-a-z0-9]{{0,{limit - 2}}}[a-z0-9])?", name):
        remedy = (
            f"Rename the instance. Use at most {limit} lower-case letters, digits and inner '-', "
            "and start with a letter."
        )
        yield Invalid(f"{name!r} is not valid as the name of a cluster", remedy)


class NodeSize(Model):
    cpus: Annotated[int, Field(gt=0)] = 2
    """The minimum number of CPUs."""
    memory: Bytes = "2Gi"
    """The minimum amount of memory. A server may report 10% less, because the kernel reserves some.
    """


# The sandbox's machines are containers, so kubeadm must not check or change the kernel or the disk.
SANDBOX_PREFLIGHT_ERRORS = ["SystemVerification", "NumCPU"]
SANDBOX_KUBEADM = {
    "KubeletConfiguration": {
        "failCgroupV1": False,
        "oomScoreAdj": 0,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "200Mi"},
    },
    "KubeProxyConfiguration": {
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    },
}


def kubeadm_in_sandbox(args: stackwire.Args) -> dict[str, Any]:
    """Return the overrides with which a unit can run kubeadm on the sandbox's machines."""
    given = dict(args)
    ignored = [*SANDBOX_PREFLIGHT_ERRORS, *given["ignore_preflight_errors"]]
    overrides: dict[str, Any] = {"ignore_preflight_errors": ignored}
    if "kubeadm" in given:
        overrides["kubeadm"] = given["kubeadm"] | {
            kind: given["kubeadm"].get(kind, {}) | settings
            for kind, settings in SANDBOX_KUBEADM.items()
        }
    return overrides


class NodeArgs(stackwire.Args):
    node_size: NodeSize = NodeSize()
    """The minimum CPUs and memory of each server."""
    storage_size: Bytes = "20Gi"
    """The minimum size of the file system that holds /var/lib. A server may report 10% less."""
    ignore_preflight_errors: list[str] = []
    """The kubeadm preflight checks whose failures are ignored, such as `Swap`."""

    def sandbox_overrides(self, sandbox: SandboxInfo) -> dict[str, Any]:
        return kubeadm_in_sandbox(self)
