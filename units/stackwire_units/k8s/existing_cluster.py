import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from stackwire import Context, Credential, Terminal
from stackwire.k8s import Cluster, ExistingClusterUnit
from stackwire.net import L4Endpoint
from stackwire_units.k8s import detection
from stackwire_units.kit import Api, Forbidden, Kubeconfig, load_kubeconfig

T = TypeVar("T")


def program(ctx: Context[ExistingClusterUnit]) -> ExistingClusterUnit.Outputs:
    args = ctx.args
    if ctx.is_offline:
        return _unseen(ctx)
    config = load_kubeconfig(args.kubeconfig, args.context, ctx.folder)
    config = replace(config, namespace=args.namespace or config.namespace)
    api = Api(config)

    def detected(what: str, detect: Callable[[Api], T]) -> T | None:
        try:
            return detect(api)
        except Forbidden:
            ctx.warn(f"this user may not read {what}")
            return None

    groups = detection.api_groups(api)
    uid = detected(
        "kube-system, so the cluster is known by its certificate authority", detection.system_uid
    )
    nodes = (
        []
        if args.external_ips is not None
        else detected("nodes, so set `external_ips`", detection.nodes) or []
    )
    domain = args.dns_domain or detected(
        "the DNS settings, so cluster.local is assumed", detection.dns_domain
    )
    inner_api = detected("the API server's address for pods", detection.api_for_pods) or []
    fallback = args.quirks.fallback_api_access
    api_endpoints: list[L4Endpoint] = [
        L4Endpoint.parse(config.server),
        *([fallback] if fallback else inner_api),
    ]

    cluster = Cluster(
        id=_identify(ctx, config, uid),
        uid=uid or "",
        kubeconfig=ctx.credential("kubeconfig", config.text()),
        namespace=config.namespace,
        version=detection.version(api),
        cni=args.cni or ("cilium" if detection.has_cilium_policies(api, groups) else "other"),
        dns_domain=domain or "cluster.local",
        routing_apis=args.routing_apis or detection.routing_apis(api, groups),
        endpoints=detection.node_endpoints(nodes, args.internal_ips_policy, args.external_ips),
        api_endpoints=api_endpoints,
        quirks=args.quirks,
    )
    ctx.status("context", config.context)
    ctx.status("server", config.server)
    ctx.status("version", cluster.version)
    ctx.status("cni", cluster.cni)
    ctx.status("routing_apis", cluster.routing_apis)
    ctx.status("endpoints", [each.text for each in cluster.endpoints])
    ctx.terminal("kubectl", Terminal(env={"KUBECONFIG": cluster.kubeconfig}, tools=["kubectl"]))
    return ExistingClusterUnit.Outputs(
        cluster=cluster, endpoints=cluster.endpoints, api_endpoints=api_endpoints
    )


def _unseen(ctx: Context[ExistingClusterUnit]) -> ExistingClusterUnit.Outputs:
    """Return the cluster as its args describe it, where there is none to ask."""
    args = ctx.args
    cluster = Cluster(
        id=ctx.id,
        kubeconfig=Credential(f"{ctx.id}.kubeconfig"),
        namespace=args.namespace or "default",
        cni=args.cni or "other",
        dns_domain=args.dns_domain or "cluster.local",
        routing_apis=args.routing_apis or ["ingress", "gateway", "traefik"],
        endpoints=detection.node_endpoints([], "never", args.external_ips),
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
