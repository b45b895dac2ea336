"""stackwire.k8s.entities"""

import re
from typing import Any, Literal, Self
from urllib.parse import quote

from pydantic import model_validator

from stackwire import Credential, DataSource, Entity, Invalid, Late, Model, Secret, when_known
from stackwire.kit import DnsLabel, IpRange
from stackwire.net import L3Endpoint, L4Endpoint, L7Endpoint, PortNumber
from stackwire.net.endpoints import EndpointText, Protocol

# MERGED stackwire.k8s.entities: What Kubernetes units hand to each other.


ServiceType = Literal["ClusterIP", "NodePort", "LoadBalancer"]
RoutingApi = Literal["ingress", "gateway", "openshift", "traefik"]


class TunDevice(Model):
    """How a pod gets /dev/net/tun."""

    resource: str | None = None
    """The resource of a device plug-in that provides it. Without one, it is mounted from the host.
    """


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
    ingress_namespace: DnsLabel | None = None
    """Where the ingress controller's pods run. An isolated namespace admits route traffic only from
    there. By default, the controller's pods are found by the labels of its class.
    """
    ingress_ranges: list[IpRange] = []
    """The same for a proxy that is outside the cluster, or in its nodes' network. `0.0.0.0/0`
    admits everyone.
    """
    inside_proxy: EndpointText | None = None
    """An `http://` or `socks5://` proxy to addresses inside the cluster. Hosted clusters are
    reached through it.
    """
    runs_pods: bool = True
    """False for a control plane without nodes. Nothing then waits for pods or addresses."""


class Cluster(Entity, type="k8s.cluster"):
    """A cluster, and the way into it."""

    id: str
    """Tells it from other clusters, also before it is made."""
    uid: Late[str] = ""
    """Of its kube-system namespace. It changes when the cluster is rebuilt, so that what was in it
    is made again.
    """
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

    def _is_same_as(self, other: Self) -> bool:
        if self.uid and other.uid:
            return bool(self.uid == other.uid)
        # A user who may not read kube-system knows the cluster only by its address.
        return self.id == other.id or any(
            it in other.api_endpoints for it in self.api_endpoints[:1]
        )


class Namespaced(Entity, type="k8s.namespaced"):
    """An object in a namespace of a cluster."""

    cluster: Cluster
    namespace: str
    name: str
    isolated: bool = False
    """Whether its namespace allows only the traffic that wires ask for."""


class Namespace(Entity, type="k8s.namespace"):
    cluster: Cluster
    name: str
    isolated: bool = False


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


class KeyValues(Namespaced, type="k8s.key-values"):
    """Something that a container can read as variables or as files."""

    keys: list[str]
    checksum: Late[str]
    """Changes with the content, and tells nothing of it."""
    may_have_other_keys: bool = False
    """Whether something else may yet make it, or add to it."""


class ConfigMap(KeyValues, type="k8s.config-map"):
    pass


class SecretObject(KeyValues, type="k8s.secret"):
    """A Kubernetes Secret. The values themselves stay off the wire."""


class Certificate(SecretObject, type="k8s.certificate"):
    hosts: list[str]
    pem: Late[str]
    """The certificate, for clients to trust."""


class Volume(Namespaced, type="k8s.volume"):
    """A persistent volume claim."""

    source: DataSource | None = None
    access_modes: list[str] = ["ReadWriteOnce"]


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


CONNECTION_PARTS = ("url", "host", "port", "user", "password", "database")
CA_FOLDER = "/etc/stackwire/ca"
PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_ESCAPED_IN_URLS = ("user", "password", "database")


class Connection(Entity, type="k8s.connection"):
    """All that it takes to use a database, a cache, a bucket or a queue."""

    kind: str
    """Such as `postgres`."""
    host: str
    port: PortNumber
    user: Late[str]
    """Of S3, the access key."""
    password: Late[Secret]
    database: str
    """Of S3, the bucket. Of RabbitMQ, the virtual host."""
    url: Late[Secret]
    """Of S3, the endpoint, with no credentials."""
    service: Service | None = None
    """The way to it, if it is in a cluster."""
    ranges: list[str] = []
    """The addresses that its host name stands for, for network policies."""
    ca: str | None = None
    """The authorities that its certificate must come from, in PEM. Empty means the public ones.
    Workloads find them in `/etc/stackwire/ca/HOST.crt`.
    """

    def text(self, form: str) -> Late[Secret]:
        """Return one part, such as `host`, or a text with parts in braces.

        In a text that is a URL, the parts are escaped.
        """
        template = f"{{{form}}}" if form in CONNECTION_PARTS else form
        return fill_connection_template(
            template, **{part: getattr(self, part) for part in CONNECTION_PARTS}
        )


def ca_path(host: str) -> str:
    """Return where a workload's containers find the authorities of a connection to that host."""
    return f"{CA_FOLDER}/{host.replace(':', '_')}.crt"


def fill_connection_template(template: str, **parts: object) -> Late[Secret]:
    """Return the text with these parts of a connection in it. A value is not scanned again."""

    def fill(*values: object) -> Secret:
        texts = {
            part: value.reveal() if isinstance(value, Secret) else str(value)
            for part, value in zip(parts, values, strict=True)
        }
        if "://" in template:
            texts |= {part: quote(texts[part], safe="") for part in _ESCAPED_IN_URLS}
            texts["host"] = f"[{texts['host']}]" if ":" in texts["host"] else texts["host"]
        return Secret(PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), template))

    return when_known(fill, *parts.values())
