"""What a cluster tells about itself."""

import re
from ipaddress import ip_address

from stackwire import StackwireError
from stackwire.k8s.entities.cluster import RoutingApi
from stackwire.net import L3Endpoint, L4Endpoint, visibility_of
from stackwire_units.kit import Api, Live

# A group alone says little: GKE serves `cilium.io` without its policies, and Traefik's may be
# installed in part.
_ROUTING_KINDS: dict[RoutingApi, tuple[str, tuple[str, ...]]] = {
    "ingress": ("networking.k8s.io/v1", ("Ingress",)),
    "gateway": ("gateway.networking.k8s.io/v1", ("HTTPRoute",)),
    "openshift": ("route.openshift.io/v1", ("Route",)),
    "traefik": ("traefik.io/v1alpha1", ("Middleware", "IngressRouteTCP")),
}


def api_groups(api: Api) -> set[str]:
    listing = api.get("/apis")
    if not listing or "groups" not in listing:
        raise StackwireError(
            "the kubeconfig's server is not a Kubernetes API", "Check its address."
        )
    return {group["name"] for group in listing["groups"]}


def routing_apis(api: Api, groups: set[str]) -> list[RoutingApi]:
    return [
        name
        for name, (api_version, kinds) in _ROUTING_KINDS.items()
        if _serves(api, groups, api_version, kinds)
    ]


def has_cilium_policies(api: Api, groups: set[str]) -> bool:
    return _serves(api, groups, "cilium.io/v2", ("CiliumNetworkPolicy",))


def _serves(api: Api, groups: set[str], api_version: str, kinds: tuple[str, ...]) -> bool:
    group = api_version.partition("/")[0]
    return group in groups and not api.kinds(api_version).keys().isdisjoint(kinds)


def version(api: Api) -> str:
    return str((api.get("/version") or {}).get("gitVersion", ""))


def system_uid(api: Api) -> str | None:
    namespace = api.get("/api/v1/namespaces/kube-system")
    return namespace["metadata"]["uid"] if namespace else None


def nodes(api: Api) -> list[Live]:
    return api.items("/api/v1/nodes")


def dns_domain(api: Api) -> str | None:
    corefile = (
        (api.get("/api/v1/namespaces/kube-system/configmaps/coredns") or {})
        .get("data", {})
        .get("Corefile", "")
    )
    match = re.search(r"^\s*kubernetes\s+([a-z0-9][a-z0-9.-]*?)\.?[\s{]", corefile, re.MULTILINE)
    return match[1] if match else None


def api_for_pods(api: Api) -> list[L4Endpoint]:
    """Return the addresses behind the `kubernetes` Service, as a network policy sees them."""
    found = api.get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes") or {}
    return [
        L4Endpoint(host=address, port=port["port"], visibility="internal")
        for address in sorted(
            address for each in found.get("endpoints") or () for address in each["addresses"]
        )
        for port in found.get("ports") or ()
    ]


def node_endpoints(
    nodes: list[Live], internal_ips_policy: str, explicit: list[str] | None
) -> list[L3Endpoint]:
    def is_external(entry: Live) -> bool:
        if entry["type"] != "InternalIP":
            return bool(entry["type"] == "ExternalIP")
        is_public = visibility_of(entry["address"]) == "public"
        return internal_ips_policy == "always" or (internal_ips_policy == "public" and is_public)

    entries = (entry for node in nodes for entry in node.get("status", {}).get("addresses", ()))
    found = sorted({entry["address"] for entry in entries if is_external(entry)}, key=_ipv4_first)
    return [
        L3Endpoint(host=host, visibility=visibility_of(host))
        for host in (found if explicit is None else explicit)
    ]


def _ipv4_first(host: str) -> tuple[int, int]:
    return ip_address(host).version, int(ip_address(host))
