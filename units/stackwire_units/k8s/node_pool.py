from stackwire import Context, when_known
from stackwire.k8s import NodePoolUnit
from stackwire.net import L3Endpoint, visibility_of
from stackwire_units.k8s.kubeadm import membership
from stackwire_units.k8s.kubeadm.claims import WorkerClaim
from stackwire_units.k8s.kubeadm.node import Node
from stackwire_units.k8s.kubeadm.sizes import refuse_unfit
from stackwire_units.k8s.kubeadm.workers import WorkerSettings
from stackwire_units.kit import Api, Remote, api_for, is_reachable_yet, performed, require_engine


def program(ctx: Context[NodePoolUnit]) -> NodePoolUnit.Outputs:
    require_engine(ctx)
    args = ctx.args
    cluster = ctx.inputs.cluster
    servers = ctx.inputs.servers
    nodes = [Node(Remote(server)) for server in servers]
    pool = WorkerSettings(
        owner=ctx.owner,
        args=args,
        version=cluster.version,
        cluster_uid=cluster.uid,
        progress=ctx.progress,
    )
    if not ctx.is_offline:
        refuse_unfit(servers, args)
    for node in nodes:
        server = node.remote.server
        if is_reachable_yet(server):
            pool.examine(node)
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
    performed(ctx, lambda: _bring_up(pool, nodes, api_for(cluster.kubeconfig)))
    endpoints = [
        L3Endpoint(host=each.address, visibility=when_known(visibility_of, each.address))
        for each in servers
    ]
    ctx.status("nodes", [each.name for each in servers])
    with_workers = cluster.model_copy(update={"endpoints": [*cluster.endpoints, *endpoints]})
    return NodePoolUnit.Outputs(cluster=with_workers, endpoints=endpoints)


def _bring_up(pool: WorkerSettings, nodes: list[Node], api: Api) -> None:
    membership.entrance(api)
    for node in nodes:
        pool.bring_up(node, api)
