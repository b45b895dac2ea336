import socket
from urllib.request import getproxies_environment

from stackwire import Context, StackwireError
from stackwire.k8s import ClusterUnit
from stackwire.net import L4Endpoint
from stackwire_units.k8s.kubeadm import etcd, membership
from stackwire_units.k8s.kubeadm.claims import ControlPlaneClaim
from stackwire_units.k8s.kubeadm.configuration import API_PORT
from stackwire_units.k8s.kubeadm.control_plane import ControlPlane
from stackwire_units.k8s.kubeadm.node import Node
from stackwire_units.k8s.kubeadm.sizes import refuse_unfit
from stackwire_units.k8s.made_cluster import await_cluster, offer_cluster
from stackwire_units.kit import Api, Remote, api_for, is_reachable_yet, performed, require_engine

_SECONDS_TO_ANSWER = 120
_CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"


def program(ctx: Context[ClusterUnit]) -> ClusterUnit.Outputs:
    require_engine(ctx)
    args = ctx.args
    servers = ctx.inputs.servers
    balancer = ctx.inputs.load_balancer
    for fault in ClusterUnit.check(ctx.id, args, ctx.inputs):
        raise fault  # One wire may have brought several servers.
    if balancer.backend_port != API_PORT or sorted(balancer.backends) != sorted(
        each.id for each in servers
    ):
        remedy = (
            f"Wire the same servers to its `backends`, and leave its `backend_port` at {API_PORT}."
        )
        raise StackwireError(
            "the load balancer does not lead to exactly these servers' API", remedy
        )
    nodes = [Node(Remote(server)) for server in servers]
    control_plane = ControlPlane(
        name=ctx.id,
        owner=ctx.owner,
        args=args,
        endpoint=balancer.endpoint.address,
        size=len(servers),
        progress=ctx.progress,
    )
    if not ctx.is_offline:
        refuse_unfit(servers, args)
    for node in nodes:
        if isinstance(control_plane.endpoint, str) and is_reachable_yet(node.remote.server):
            control_plane.examine(node)
            _refuse_to_shrink(node, len(nodes))
    for server in servers:
        ctx.claim(
            ControlPlaneClaim(
                key=f"ssh/{server.id}/node",
                label=f"control-plane node {server.name}",
                declared={"address": server.address, "version": args.version},
                holds_data=True,
                server=server,
                peers=[each for each in servers if each is not server],
            )
        )
    made = performed(ctx, lambda: _bring_up(ctx, control_plane, nodes))
    from_pods = [
        L4Endpoint(host=each.address, port=API_PORT, visibility="internal") for each in servers
    ]
    cluster = offer_cluster(
        ctx,
        args,
        made["kubeconfig"],
        uid=made["uid"],
        api_endpoints=[balancer.endpoint, *from_pods],
    )
    ctx.status("nodes", [each.name for each in servers])
    return ClusterUnit.Outputs(cluster=cluster, api_endpoints=cluster.api_endpoints)


def _bring_up(
    ctx: Context[ClusterUnit], control_plane: ControlPlane, nodes: list[Node]
) -> dict[str, str]:
    joined = [
        node for node in nodes if node.saying(ctx.progress, f"looking at {node.name}").joined_at()
    ]
    for node in joined:
        control_plane.mark(node)  # It may have been adopted.
    if not joined:
        if not nodes[0].remote.server.proxy:
            _require_reachable(ctx.inputs.load_balancer.endpoint)
        control_plane.initialise(nodes[0])
        joined = nodes[:1]
    kubeconfig = joined[0].kubeconfig()
    remedy = "Check that this machine reaches the load balancer."
    uid = await_cluster(ctx, kubeconfig, _SECONDS_TO_ANSWER, remedy)
    api = api_for(kubeconfig)
    _remove_the_dead(ctx, joined, api)
    control_plane.upgrade(joined, api)
    for node in joined:
        control_plane.connect(node, api)
    for node in nodes:
        if node not in joined:
            control_plane.join(node, joined[0], api)
            control_plane.connect(node, api)
    return {"kubeconfig": kubeconfig, "uid": uid}


def _remove_the_dead(ctx: Context[ClusterUnit], joined: list[Node], api: Api) -> None:
    """Take out the nodes that are unwired and silent. Until then, etcd takes no new member."""
    wired = {server.address for server in ctx.inputs.servers}
    for node in api.items("/api/v1/nodes", labelSelector=_CONTROL_PLANE_LABEL):
        if wired.isdisjoint(membership.addresses_of(node)) and membership.is_silent(node):
            joined[0].remote.require("curl")
            etcd.expel(joined, membership.addresses_of(node), ctx.progress)
            api.delete(membership.node_path(node["metadata"]["name"]))


def _refuse_to_shrink(node: Node, size: int) -> None:
    """Refuse to go from three servers to one.

    kubeadm only warns when a server fails to leave etcd, and two such failures end the cluster.
    """
    if size == 1 and (marker := node.marker()) and marker["fixed"].get("servers", 1) > 1:
        raise StackwireError(
            "a control plane of three servers cannot shrink to one", "Wire all three again."
        )


def _require_reachable(endpoint: L4Endpoint) -> None:
    """Fail unless this machine reaches the load balancer.

    Afterwards it is in the certificates, and cannot change. What a proxy reaches cannot be told
    from here.
    """
    try:
        if "https" not in getproxies_environment():
            socket.create_connection(
                (str(endpoint.host), int(str(endpoint.port))), timeout=10
            ).close()
    except OSError as error:
        cause = f"this machine does not reach the load balancer at {endpoint.address}: {error}"
        raise StackwireError(
            cause, "Open the way, or set its `host` to an address that it does reach."
        ) from None
