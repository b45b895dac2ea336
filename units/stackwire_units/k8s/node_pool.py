from typing import Any

from stackwire import Context, when_known
from stackwire.k8s import NodePoolUnit
from stackwire.net import L3Endpoint, visibility_of
from stackwire_units.k8s.kubeadm import configuration, membership, pod_routes
from stackwire_units.k8s.kubeadm.claims import WorkerClaim
from stackwire_units.k8s.kubeadm.node import DISCOVERY, Node
from stackwire_units.k8s.kubeadm.sizes import refuse_unfit
from stackwire_units.kit import Remote, api_for, is_reachable_yet, performed, require_engine


def program(ctx: Context[NodePoolUnit]) -> NodePoolUnit.Outputs:
    require_engine(ctx)
    args = ctx.args
    cluster = ctx.inputs.cluster
    servers = ctx.inputs.servers
    nodes = [Node(Remote(server)) for server in servers]
    if not ctx.is_offline:
        refuse_unfit(servers, args)
    for node in nodes:
        server = node.remote.server
        if is_reachable_yet(server):
            node.examine(_fixed(ctx, node), cluster.version)
        ctx.claim(
            WorkerClaim(
                key=f"ssh/{server.id}/node",
                label=f"worker node {server.name}",
                declared={"address": server.address, "labels": args.labels},
                server=server,
                kubeconfig=cluster.kubeconfig,
                drain_timeout=args.drain_timeout,
            )
        )
    performed(ctx, lambda: _bring_up(ctx, nodes))
    endpoints = [
        L3Endpoint(host=each.address, visibility=when_known(visibility_of, each.address))
        for each in servers
    ]
    ctx.status("nodes", [each.name for each in servers])
    with_workers = cluster.model_copy(update={"endpoints": [*cluster.endpoints, *endpoints]})
    return NodePoolUnit.Outputs(cluster=with_workers, endpoints=endpoints)


def _bring_up(ctx: Context[NodePoolUnit], nodes: list[Node]) -> None:
    api = api_for(ctx.inputs.cluster.kubeconfig)
    membership.entrance(api)
    pod_range = pod_routes.announced_range(api)
    for node in (each.saying(ctx.progress, f"joining {each.name}") for each in nodes):
        server = node.remote.server
        has_joined = node.joined_at()
        if not has_joined:
            membership.clear_the_name(api, node.name, str(server.address))
        node.mark(ctx.owner, _fixed(ctx, node))
        if not has_joined:
            with membership.invitation(api) as discovery:
                node.remote.write(DISCOVERY, discovery)
                config = configuration.for_join(server, ctx.args, DISCOVERY, control_plane=False)
                node.bootstrap("join", config, ctx.inputs.cluster.version)
        elif has_joined != (version := ctx.inputs.cluster.version):
            node.saying(ctx.progress, f"upgrading {node.name}").upgrade(
                version, ctx.args.ignore_preflight_errors
            )
        membership.welcome(api, node.name, ctx.owner, ctx.args.labels, ctx.progress)
        if pod_range:
            pod_routes.install(node.remote, pod_range)
    # Any other network is installed after the workers, and only then are they ready.
    for node in nodes if pod_range else ():
        membership.await_ready(api, node.name, ctx.progress)


def _fixed(ctx: Context[NodePoolUnit], node: Node) -> dict[str, Any]:
    fixed = {"role": "worker", "name": node.name, "address": node.remote.server.address}
    uid = ctx.inputs.cluster.uid
    return fixed | ({"cluster": uid} if isinstance(uid, str) else {})
