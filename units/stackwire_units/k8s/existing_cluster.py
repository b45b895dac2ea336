"""The program of `k8s.existing-cluster`, which detects the cluster's properties through its API."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from ipaddress import ip_address
from typing import TypeVar

from stackwire import Context, Credential, StackwireError, Terminal
from stackwire.k8s import Cluster, ExistingClusterUnit
from stackwire.k8s.entities import RoutingApi
from stackwire.net import L3Endpoint, L4Endpoint, visibility_of
from stackwire_units.kit import Api, Forbidden, Kubeconfig, Live, load_kubeconfig

_INSTALLABLE_APIS: list[RoutingApi] = ["ingress", "gateway", "traefik"]
"""The routing APIs that a graph may install itself. A route finds out whether its kind is served.
"""
T = TypeVar("T")


def program(ctx: Context[ExistingClusterUnit]) -> ExistingClusterUnit.Outputs:
    args = ctx.args
    if ctx.is_offline:
        return _offline_outputs(ctx)
    config = load_kubeconfig(args.kubeconfig, args.context, ctx.folder)
    config = replace(config, namespace=args.namespace or config.namespace)
    api = Api(config)

    def detected(what: str, detect: Callable[[Api], T]) -> T | None:
        try:
            return detect(api)
        except Forbidden:
            ctx.warn(f"this user is not allowed to read {what}")
            return None

    groups = _api_groups(api)
    uid = detected(
        "the kube-system namespace, so the cluster is identified by its certificate authority",
        system_uid,
    )
    nodes = (
        []
        if args.external_ips is not None
        else detected("the cluster's nodes, so set `external_ips`", _list_nodes) or []
    )
    domain = args.dns_domain or detected(
        "the DNS settings, so cluster.local is assumed", _dns_domain
    )
    internal_api = detected("the API server's address for pods", _internal_api_endpoints) or []
    fallback = args.quirks.fallback_api_access
    api_endpoints: list[L4Endpoint] = [
        L4Endpoint.parse(config.server),
        *([fallback] if fallback else internal_api),
    ]

    cluster = Cluster(
        id=_identify(ctx, config, uid),
        uid=uid or "",
        kubeconfig=ctx.credential("kubeconfig", config.text()),
        namespace=config.namespace,
        version=_server_version(api),
        cni=args.cni or ("cilium" if _has_cilium_policies(api, groups) else "other"),
        dns_domain=domain or "cluster.local",
        routing_apis=args.routing_apis or _routing_apis(api, groups),
        endpoints=node_endpoints(nodes, args.internal_ips_policy, args.external_ips),
        api_endpoints=api_endpoints,
        quirks=args.quirks,
    )
    ctx.status("context", config.context)
    ctx.status("server", config.server)
    ctx.status("version", cluster.version)
    ctx.status("cni", cluster.cni)
    ctx.status("routing_apis", cluster.routing_apis)
    ctx.status("endpoints", [endpoint.text for endpoint in cluster.endpoints])
    ctx.terminal("kubectl", Terminal(env={"KUBECONFIG": cluster.kubeconfig}, tools=["kubectl"]))
    return ExistingClusterUnit.Outputs(
        cluster=cluster, endpoints=cluster.endpoints, api_endpoints=api_endpoints
    )


def system_uid(api: Api) -> str | None:
    namespace = api.get("/api/v1/namespaces/kube-system")
    return namespace["metadata"]["uid"] if namespace else None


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


def _api_groups(api: Api) -> set[str]:
    listing = api.get("/apis")
    if not listing or "groups" not in listing:
        raise StackwireError(
            "the kubeconfig's server is not a Kubernetes API server",
            "Check the server address in the kubeconfig.",
        )
    return {group["name"] for group in listing["groups"]}


def _routing_apis(api: Api, groups: set[str]) -> list[RoutingApi]:
    is_openshift = _serves(api, groups, "route.openshift.io/v1", "Route")
    return [*_INSTALLABLE_APIS, "openshift"] if is_openshift else _INSTALLABLE_APIS


def _has_cilium_policies(api: Api, groups: set[str]) -> bool:
    return _serves(api, groups, "cilium.io/v2", "CiliumNetworkPolicy")


def _serves(api: Api, groups: set[str], api_version: str, kind: str) -> bool:
    # An API group alone is not enough: GKE serves `cilium.io` without its policies.
    return api_version.partition("/")[0] in groups and kind in api.kinds(api_version)


def _server_version(api: Api) -> str:
    return str((api.get("/version") or {}).get("gitVersion", ""))


def _list_nodes(api: Api) -> list[Live]:
    return api.items("/api/v1/nodes")


def _dns_domain(api: Api) -> str | None:
    corefile = (
        (api.get("/api/v1/namespaces/kube-system/configmaps/coredns") or {})
        .get("data", {})
        .get("Corefile", "")
    )
    match = re.search(r"^\s*kubernetes\s+([a-z0-9][a-z0-9.-]*?)\.?[\s{]", corefile, re.MULTILINE)
    return match[1] if match else None


def _internal_api_endpoints(api: Api) -> list[L4Endpoint]:
    """Return the API server's addresses behind the `kubernetes` Service, which are the addresses
    that network policies match.
    """
    found = api.get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes") or {}
    return [
        L4Endpoint(host=address, port=port["port"], visibility="internal")
        for address in sorted(
            address
            for endpoint in found.get("endpoints") or ()
            for address in endpoint["addresses"]
        )
        for port in found.get("ports") or ()
    ]


def _ipv4_first(host: str) -> tuple[int, int]:
    return ip_address(host).version, int(ip_address(host))


def _offline_outputs(ctx: Context[ExistingClusterUnit]) -> ExistingClusterUnit.Outputs:
    """Return the outputs from the args alone, because an offline run cannot ask the cluster."""
    args = ctx.args
    cluster = Cluster(
        id=ctx.id,
        kubeconfig=Credential(f"{ctx.id}.kubeconfig"),
        namespace=args.namespace or "default",
        cni=args.cni or "other",
        dns_domain=args.dns_domain or "cluster.local",
        routing_apis=args.routing_apis or _INSTALLABLE_APIS,
        endpoints=node_endpoints([], "never", args.external_ips),
        api_endpoints=[args.quirks.fallback_api_access] if args.quirks.fallback_api_access else [],
        quirks=args.quirks,
    )
    return ExistingClusterUnit.Outputs(
        cluster=cluster, endpoints=cluster.endpoints, api_endpoints=cluster.api_endpoints
    )


def _identify(ctx: Context[ExistingClusterUnit], config: Kubeconfig, uid: str | None) -> str:
    facts = {"kube-system UID": uid} if uid else {}
    if authority := config.cluster.get("certificate-authority-data"):
        facts["certificate authority"] = _short_digest(authority)
    facts["server"] = config.server
    return ctx.identify(facts, new_id=uid or _short_digest(repr(facts)))


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
