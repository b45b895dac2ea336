"""The entities that Kubernetes units pass to each other along wires."""

import re
from typing import Any, Literal, Self
from urllib.parse import quote

from pydantic import model_validator

from stackwire import Credential, DataSource, Entity, Invalid, Late, Model, Secret, when_known
from stackwire.kit import DnsLabel, IpRange
from stackwire.net import L3Endpoint, L4Endpoint, L7Endpoint, PortNumber
from stackwire.net.endpoints import EndpointText, Protocol

ServiceType = Literal["ClusterIP", "NodePort", "LoadBalancer"]
RoutingApi = Literal["ingress", "gateway", "openshift", "traefik"]
WorkloadKind = Literal["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"]
CONNECTION_PARTS = ("url", "host", "port", "user", "password", "database")
CA_FOLDER = "/etc/stackwire/ca"
PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_ESCAPED_IN_URLS = ("user", "password", "database")


class TunDevice(Model):
    """How the cluster provides /dev/net/tun to pods."""

    resource: str | None = None
    """The resource name of a device plug-in that provides /dev/net/tun. If unset, the device is
    mounted from the node.
    """


class Quirks(Model):
    """Settings that differ between clusters and cannot be detected."""

    tun_device: TunDevice = TunDevice()
    """How the cluster provides /dev/net/tun to pods."""
    external_service_type: Literal["NodePort", "LoadBalancer"] = "NodePort"
    """The type that a Service with `external: true` gets."""
    fallback_api_access: L4Endpoint | None = None
    """The API server's address as seen from pods. Set it if it cannot be read from the `kubernetes`
    Service.
    """
    http_port: PortNumber = 80
    """The port at which clients reach HTTP routes."""
    https_port: PortNumber = 443
    """The port at which clients reach HTTPS routes."""
    ingress_namespace: DnsLabel | None = None
    """The namespace of the ingress controller's pods. An isolated namespace allows route traffic
    only from there. By default, the pods are found by the labels of the controller's class.
    """
    ingress_ranges: list[IpRange] = []
    """The address ranges from which an isolated namespace allows route traffic. Use this for a
    proxy outside the cluster or on the host network. `0.0.0.0/0` allows everyone.
    """
    inside_proxy: EndpointText | None = None
    """An `http://` or `socks5://` proxy that can reach addresses inside the cluster. Stackwire
    connects to hosted clusters through this proxy.
    """
    runs_pods: bool = True
    """Set to false for a control plane without nodes. Stackwire then does not wait for pods or
    addresses.
    """


class Cluster(Entity, type="k8s.cluster"):
    """A Kubernetes cluster, with the credentials to access it."""

    id: str
    """A unique id for the cluster, which is known even before the cluster is created."""
    uid: Late[str] = ""
    """The UID of the kube-system namespace. It changes when the cluster is rebuilt, which makes
    Stackwire recreate the objects in the cluster.
    """
    kubeconfig: Credential
    namespace: str = "default"
    """The default namespace, for objects that do not specify a namespace."""
    version: str = ""
    cni: Literal["cilium", "other"] = "other"
    dns_domain: str = "cluster.local"
    routing_apis: list[RoutingApi] = ["ingress"]
    endpoints: list[L3Endpoint] = []
    """The addresses at which the cluster's nodes are reached from outside."""
    api_endpoints: list[L4Endpoint] = []
    quirks: Quirks = Quirks()

    def _is_same_as(self, other: Self) -> bool:
        if self.uid and other.uid:
            return bool(self.uid == other.uid)
        # A user who may not read kube-system knows the cluster only by its address.
        return self.id == other.id or any(
            endpoint in other.api_endpoints for endpoint in self.api_endpoints[:1]
        )


class Namespaced(Entity, type="k8s.namespaced"):
    """A Kubernetes object in a namespace."""

    cluster: Cluster
    namespace: str
    name: str
    isolated: bool = False
    """Whether the object's namespace is isolated, and so allows only traffic between wired
    instances.
    """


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
    """A Kubernetes Service: a stable name and address for a set of pods."""

    type: ServiceType = "ClusterIP"
    selector: dict[str, str] = {}
    ports: dict[str, ServicePort] = {}
    cluster_ip: Late[str | None] = None
    """The Service's cluster IP, or None if the Service is headless."""
    load_balancer_addresses: Late[list[str]] = []
    url: str = ""
    """The Service's URL inside the cluster, with its port `http` or `https`, or its first port."""

    @model_validator(mode="after")
    def _set_url(self) -> Self:
        name = next((name for name in ("http", "https", *self.ports) if name in self.ports), "")
        port = self.ports[name].port if name else 80
        scheme = "https" if name == "https" or port == 443 else "http"
        vars(self)["url"] = f"{scheme}://{self.dns_name}:{port}"
        return self

    @property
    def dns_name(self) -> str:
        return f"{self.name}.{self.namespace}.svc.{self.cluster.dns_domain}"


class Gateway(Namespaced, type="k8s.gateway"):
    """A Gateway API gateway."""

    https_port: PortNumber = 443
    """The port of the listeners that TLS routes add to the gateway."""
    proxy_namespace: str | None = None


class IngressController(Gateway, type="k8s.ingress-controller"):
    """A gateway whose controller is installed by the graph."""

    ingress_class: str
    """The name of the IngressClass under which the controller also serves Ingresses."""
    addresses: list[L3Endpoint]
    """The addresses at which clients reach the controller, on ports 80 and 443."""
    selector: dict[str, str]
    """The labels that select the controller's pods."""
    routing_apis: list[RoutingApi]
    """The routing APIs that the controller adds to the cluster."""
    entry_points: dict[str, PortNumber] = {}
    """The controller's additional TCP ports, by entry point name."""


class HttpRoute(Namespaced, type="k8s.http-route"):
    """A route that sends HTTP requests from outside the cluster to Services."""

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
    """A ConfigMap or Secret, which a container can read as environment variables or as files."""

    keys: list[str]
    checksum: Late[str]
    """A checksum that changes when the content changes, but does not reveal the content."""
    may_have_other_keys: bool = False
    """Whether `keys` may be incomplete, because something outside the graph may still create the
    object or add keys.
    """


class ConfigMap(KeyValues, type="k8s.config-map"):
    pass


class SecretObject(KeyValues, type="k8s.secret"):
    """A reference to a Kubernetes Secret. The entity does not contain the Secret's values."""


class Certificate(SecretObject, type="k8s.certificate"):
    hosts: list[str]
    pem: Late[str]
    """The certificate in PEM format, for clients to add to their trusted certificates."""


class Volume(Namespaced, type="k8s.volume"):
    """A PersistentVolumeClaim."""

    source: DataSource | None = None
    access_modes: list[str] = ["ReadWriteOnce"]


class ContainerPort(Model):
    """A port that a container listens on: `8080`, `53/udp` or `9000/grpc`."""

    port: PortNumber
    """The port number."""
    protocol: Protocol = "tcp"
    """The transport protocol."""
    grpc: bool = False
    """Whether the port serves gRPC, which proxies must forward as HTTP/2 without TLS."""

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
    """Return whether a key in a map of ports is a port name. The key of an unnamed port is its
    number.
    """
    return not re.fullmatch(r"[0-9]+(/\w+)?", port_key)


class ExposableWorkload(Namespaced, type="k8s.exposable-workload"):
    """A workload whose pods a Service can select."""

    kind: str
    selector: dict[str, str]
    labels: dict[str, str] = {}
    """All labels of the workload's pods."""
    containers: list[str] = []
    ports: dict[str, ContainerPort] = {}


class Deployment(ExposableWorkload, type="k8s.deployment"):
    """A Kubernetes Deployment."""

    kind: str = "Deployment"


class StatefulSet(ExposableWorkload, type="k8s.stateful-set"):
    """A Kubernetes StatefulSet."""

    kind: str = "StatefulSet"
    headless_service: str
    """The name of the headless Service that gives each pod a DNS name."""


class ServiceAccount(Namespaced, type="k8s.service-account"):
    uses_api: bool = False
    """Whether pods with this account call the API server, and so need a token and network access to
    it. True if the account has any permissions.
    """
    mounts_token: bool | None = None
    """The account's own `automountServiceAccountToken` setting, if it has one."""


class Role(Entity, type="k8s.role"):
    """A Role or ClusterRole: a set of permissions that a binding can grant."""

    name: str
    namespace: str | None = None
    """The Role's namespace, or None for a ClusterRole."""


class RoleBinding(Entity, type="k8s.role-binding"):
    """A RoleBinding or ClusterRoleBinding. Wire it to the `after` input of the workloads that need
    its permissions.
    """

    name: str


class Connection(Entity, type="k8s.connection"):
    """The address and credentials of a database, a cache, a bucket or a queue."""

    kind: str
    """The kind of server, such as `postgres`."""
    host: str
    port: PortNumber
    user: Late[str]
    """The user name. For S3, the access key."""
    password: Late[Secret]
    database: str
    """The database name. For S3, the bucket. For RabbitMQ, the virtual host."""
    url: Late[Secret]
    """The connection URL, with credentials. For S3, the endpoint, without credentials."""
    service: Service | None = None
    """The Service in front of the server, if the server runs in a cluster."""
    ranges: list[str] = []
    """The address ranges that `host` resolves to, for use in network policies."""
    ca: str | None = None
    """The CA certificates that verify the server's certificate, in PEM format. An empty string
    means the public CAs. Workloads get them in `/etc/stackwire/ca/HOST.crt`.
    """

    def text(self, form: str) -> Late[Secret]:
        """Return one part of the connection, such as `host`, or fill in a template such as
        `{host}:{port}`.

        If the template is a URL, the parts are URL-escaped.
        """
        template = f"{{{form}}}" if form in CONNECTION_PARTS else form
        return fill_connection_template(
            template, **{part: getattr(self, part) for part in CONNECTION_PARTS}
        )


def ca_path(host: str) -> str:
    """Return the path at which a workload's containers find the CA certificates for `host`."""
    return f"{CA_FOLDER}/{host.replace(':', '_')}.crt"


def fill_connection_template(template: str, **parts: object) -> Late[Secret]:
    """Replace placeholders such as `{host}` in `template` with the parts of a connection.

    Braces inside the inserted values are not expanded.
    """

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
