from stackwire import Entity, Late, Model
from stackwire.k8s.entities.cluster import Cluster, Namespaced, RoutingApi, ServiceType
from stackwire.net import L3Endpoint, L7Endpoint, PortNumber
from stackwire.net.endpoints import Protocol


class ServicePort(Model):
    port: PortNumber
    protocol: Protocol = "tcp"
    target: int | str
    grpc: bool = False
    node_port: Late[int | None] = None


class Service(Namespaced, type="k8s.service"):
    """A stable name and address for some pods."""

    type: ServiceType = "ClusterIP"
    selector: dict[str, str] = {}
    ports: dict[str, ServicePort] = {}
    cluster_ip: Late[str | None] = None
    """None if it is headless."""
    load_balancer_addresses: Late[list[str]] = []

    @property
    def dns_name(self) -> str:
        return f"{self.name}.{self.namespace}.svc.{self.cluster.dns_domain}"


class Gateway(Namespaced, type="k8s.gateway"):
    """A Gateway API gateway."""

    https_port: PortNumber = 443
    """The port of the listeners that routes with TLS add to it."""
    proxy_namespace: str | None = None


class IngressController(Gateway, type="k8s.ingress-controller"):
    """A gateway, with the controller that the graph has installed to serve it."""

    ingress_class: str
    """Under which it also serves Ingresses."""
    addresses: list[L3Endpoint]
    """At which clients reach it, on the ports 80 and 443."""
    selector: dict[str, str]
    """Of its pods."""
    routing_apis: list[RoutingApi]
    """Those that it brings to its cluster."""
    entry_points: dict[str, PortNumber] = {}
    """Further TCP ports, by name."""


class HttpRoute(Namespaced, type="k8s.http-route"):
    """A way for HTTP traffic into the cluster."""

    urls: list[L7Endpoint] = []


class TcpRoute(Namespaced, type="k8s.tcp-route"):
    pass


class Middleware(Namespaced, type="traefik.middleware"):
    pass


class TlsIssuer(Entity, type="k8s.tls-issuer"):
    """A cert-manager ClusterIssuer."""

    cluster: Cluster
    name: str
