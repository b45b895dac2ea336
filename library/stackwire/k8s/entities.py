"""What Kubernetes units hand to each other."""

import re
from typing import Any, Literal

from pydantic import model_validator

from stackwire import Credential, Entity, Invalid, Late, Model
from stackwire.net.endpoints import L3Endpoint, L4Endpoint, L7Endpoint, PortNumber, Protocol

ServiceType = Literal["ClusterIP", "NodePort", "LoadBalancer"]
RoutingApi = Literal["ingress", "gateway", "openshift", "traefik"]


class TunDevice(Model):
    """How a pod gets /dev/net/tun."""

    resource: str | None = None
    """The resource of a device plug-in that provides it. Without one, it is mounted from the host."""


class Quirks(Model):
    """What differs between clusters and cannot be detected."""

    tun_device: TunDevice = TunDevice()
    """How pods get /dev/net/tun."""
    external_service_type: Literal["NodePort", "LoadBalancer"] = "NodePort"
    """The type of a service that asks to be `external`."""
    fallback_api_access: L4Endpoint | None = None
    """The API server's address as pods see it, where the `kubernetes` Service does not tell."""
    http_port: PortNumber = 80
    """The port at which clients reach HTTP routes."""
    https_port: PortNumber = 443
    """The port at which clients reach HTTPS routes."""
    runs_pods: bool = True
    """False for a control plane without nodes. Nothing then waits for pods or addresses."""


class Cluster(Entity, type="k8s.cluster"):
    """A cluster, and the way into it."""

    id: str
    """The UID of its kube-system namespace."""
    kubeconfig: Credential
    namespace: str = "default"
    """Where objects land unless they name a namespace."""
    version: str = ""
    cni: Literal["cilium", "other"] = "other"
    dns_domain: str = "cluster.local"
    routing_apis: list[RoutingApi] = ["ingress"]
    endpoints: list[L3Endpoint] = []
    """The addresses at which its nodes are reached from outside."""
    api_endpoints: list[L4Endpoint] = []
    quirks: Quirks = Quirks()


class Namespaced(Entity, type="k8s.object"):
    """An object in a namespace of a cluster."""

    cluster: Cluster
    namespace: str
    name: str


class ContainerPort(Model):
    """A port that a container listens on: `8080`, or `53/udp`."""

    port: PortNumber
    """The number."""
    protocol: Protocol = "tcp"
    """The transport."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, str | int):
            return value
        if match := re.fullmatch(r"([0-9]{1,9})(?:/(tcp|udp))?", str(value).lower()):
            return {"port": int(match[1]), "protocol": match[2] or "tcp"}
        raise Invalid(f"{value!r} is not a port", "Write a number like 8080, or 53/udp.")


class ExposableWorkload(Namespaced, type="k8s.exposable-workload"):
    """Pods that a service can select."""

    selector: dict[str, str]
    ports: dict[str, ContainerPort] = {}


class Deployment(ExposableWorkload, type="k8s.deployment"):
    """Interchangeable pods."""


class StatefulSet(ExposableWorkload, type="k8s.stateful-set"):
    """Pods with stable names."""

    headless_service: str
    """The Service under which each pod has a DNS name."""


class ServicePort(Model):
    port: PortNumber
    protocol: Protocol = "tcp"
    target: int | str
    node_port: Late[int | None] = None


class Service(Namespaced, type="k8s.service"):
    """A stable name and address for some pods."""

    type: ServiceType = "ClusterIP"
    ports: dict[str, ServicePort] = {}
    cluster_ip: Late[str | None] = None
    load_balancer_addresses: Late[list[str]] = []

    @property
    def dns_name(self) -> str:
        return f"{self.name}.{self.namespace}.svc.{self.cluster.dns_domain}"


class HttpRoute(Namespaced, type="k8s.http-route"):
    """A way for HTTP traffic into the cluster."""

    urls: list[L7Endpoint] = []
