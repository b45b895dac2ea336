from typing import Literal, Self

from stackwire import Credential, Entity, Late, Model
from stackwire.kit import DnsLabel, IpRange
from stackwire.net import L3Endpoint, L4Endpoint, PortNumber
from stackwire.net.endpoints import EndpointText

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
