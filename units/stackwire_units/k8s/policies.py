"""Builders for NetworkPolicy and CiliumNetworkPolicy manifests, and for their rules."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import ip_network

from stackwire.k8s import Service
from stackwire.net import L3Endpoint
from stackwire_units.kit import Manifest, manifest, present

_NAMESPACE_LABEL = "kubernetes.io/metadata.name"
# A cluster's DNS resolver may also run on each node or belong to the cloud, and users cannot read
# where it is. It is never on the internet, so all private ranges are allowed.
_RESOLVERS = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "fc00::/7",
]
# OpenShift's routers often run on the host network, where only these labels select them.
OPENSHIFT_ROUTERS = [
    {"namespaceSelector": {"matchLabels": {f"policy-group.network.openshift.io/{group}": ""}}}
    for group in ("ingress", "host-network")
]


@dataclass(frozen=True)
class Destination:
    """A target of outgoing traffic: a host name, address or range, on one port or on all ports."""

    host: str
    port: int | None = None
    protocol: str = "tcp"

    @classmethod
    def parse(cls, text: str) -> "Destination":
        if "://" not in text and text.rpartition("/")[2].isdigit() and "/" in text:
            return cls(text)
        endpoint = L3Endpoint.parse(text.replace("*.", "any.", 1))
        host = str(endpoint.host).replace("any.", "*.", 1) if "*." in text else str(endpoint.host)
        return cls(host, getattr(endpoint, "port", None), getattr(endpoint, "protocol", "tcp"))

    @property
    def cidr(self) -> str | None:
        try:
            return str(ip_network(self.host))
        except ValueError:
            return None

    @property
    def ports(self) -> list[Manifest]:
        return [port(self.port, self.protocol)] if self.port else []


def port(number: int | str, protocol: str) -> Manifest:
    return {"port": number, "protocol": protocol.upper()}


def pods(namespace: str, labels: Mapping[str, str] | None = None) -> Manifest:
    peer = {"namespaceSelector": {"matchLabels": {_NAMESPACE_LABEL: namespace}}}
    return peer | ({"podSelector": {"matchLabels": dict(labels)}} if labels else {})


def ranges(cidrs: Iterable[str]) -> list[Manifest]:
    return [{"ipBlock": {"cidr": str(ip_network(cidr))}} for cidr in cidrs]


def target_ports(service: Service, names: Iterable[str] | None = None) -> list[Manifest]:
    """Return a Service's target ports as policy ports, because policies match the pods' ports and
    not the Service's.
    """
    return [
        port(service.ports[name].target, service.ports[name].protocol)
        for name in names or service.ports
    ]


def policy(
    namespace: str,
    name: str,
    selector: Mapping[str, str],
    *,
    ingress: object = None,
    egress: object = None,
) -> Manifest:
    """Return a NetworkPolicy manifest.

    For `ingress` and `egress`, None leaves that direction unrestricted, and an empty list denies
    all of it.
    """
    spec = {
        "podSelector": present({"matchLabels": dict(selector)}),
        "policyTypes": [
            kind for kind, rules in (("Ingress", ingress), ("Egress", egress)) if rules is not None
        ],
        **present({"ingress": ingress, "egress": egress}),
    }
    return manifest("networking.k8s.io/v1", "NetworkPolicy", namespace, name, spec=spec)


def cilium_egress(
    namespace: str, name: str, selector: Mapping[str, str], rules: object
) -> Manifest:
    spec = {"endpointSelector": {"matchLabels": dict(selector)}, "egress": rules}
    return manifest("cilium.io/v2", "CiliumNetworkPolicy", namespace, name, spec=spec)


def cilium_rules(destinations: Iterable[Destination], *, api_server: bool) -> list[Manifest]:
    """Return Cilium's egress rules for these destinations.

    Cilium resolves host names by inspecting DNS traffic, so the first rule turns that on.
    """
    dns: Manifest = {"ports": [{"port": "53", "protocol": protocol} for protocol in ("UDP", "TCP")]}
    dns["rules"] = {"dns": [{"matchPattern": "*"}]}
    rules: list[Manifest] = [{"toEntities": ["cluster", "host"], "toPorts": [dns]}]
    for destination in destinations:
        by_name = {
            "toFQDNs": [
                {"matchPattern" if "*" in destination.host else "matchName": destination.host}
            ]
        }
        ports = (
            {"toPorts": [{"ports": [port(str(destination.port), destination.protocol)]}]}
            if destination.port
            else {}
        )
        rules.append(({"toCIDR": [destination.cidr]} if destination.cidr else by_name) | ports)
    return rules + [{"toEntities": ["kube-apiserver"]}] * api_server


def _dns_rule(peers: list[Manifest], number: int) -> Manifest:
    return {"to": peers, "ports": [port(number, "udp"), port(number, "tcp")]}


DNS_EGRESS = [
    _dns_rule([pods("kube-system"), *ranges(_RESOLVERS)], 53),
    _dns_rule([pods("openshift-dns")], 5353),
]
