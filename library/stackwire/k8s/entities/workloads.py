import re
from typing import Any, Literal

from pydantic import model_validator

from stackwire import Entity, Invalid, Model
from stackwire.k8s.entities.cluster import Namespaced
from stackwire.net import PortNumber
from stackwire.net.endpoints import Protocol

WorkloadKind = Literal["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"]


class ContainerPort(Model):
    """A port that a container listens on: `8080`, `53/udp` or `9000/grpc`."""

    port: PortNumber
    """The number."""
    protocol: Protocol = "tcp"
    """The transport."""
    grpc: bool = False
    """Whether it speaks gRPC, which proxies must send as HTTP/2 without TLS."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, str | int):
            return value
        if match := re.fullmatch(r"([0-9]{1,9})(?:/(tcp|udp|grpc))?", str(value).lower()):
            return {
                "port": int(match[1]),
                "protocol": "udp" if match[2] == "udp" else "tcp",
                "grpc": match[2] == "grpc",
            }
        raise Invalid(
            f"{value!r} is not a port", "Write a number like 8080, or 53/udp, or 9000/grpc."
        )


def is_named(port_key: str) -> bool:
    """Whether a key in a map of ports is a name. A port without one stands under its number."""
    return not re.fullmatch(r"[0-9]+(/\w+)?", port_key)


class ExposableWorkload(Namespaced, type="k8s.exposable-workload"):
    """Pods that a service can select."""

    kind: str
    selector: dict[str, str]
    labels: dict[str, str] = {}
    """All those of its pods."""
    containers: list[str] = []
    ports: dict[str, ContainerPort] = {}


class Deployment(ExposableWorkload, type="k8s.deployment"):
    """Interchangeable pods."""

    kind: str = "Deployment"


class StatefulSet(ExposableWorkload, type="k8s.stateful-set"):
    """Pods with stable names."""

    kind: str = "StatefulSet"
    headless_service: str
    """The Service under which each pod has a DNS name."""


class ServiceAccount(Namespaced, type="k8s.service-account"):
    uses_api: bool = False
    """Whether it has been granted anything, so that its pods need a token and a way to the API
    server.
    """
    mounts_token: bool | None = None
    """What the account itself says of that token."""


class Role(Entity, type="k8s.role"):
    """What may be done, for a binding to grant."""

    name: str
    namespace: str | None = None
    """None for a ClusterRole."""


class RoleBinding(Entity, type="k8s.role-binding"):
    """A grant. Wire it to the `after` of the workloads that need it."""

    name: str
