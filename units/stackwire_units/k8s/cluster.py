"""The programs of `k8s.cluster` and `k8s.node-pool`, and their claims on nodes."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.request import getproxies_environment

from stackwire import Context, Credential, Ownership, StackwireError, when_known
from stackwire.k8s import ClusterUnit, NodePoolUnit
from stackwire.k8s.args.control_plane import NodeArgs
from stackwire.kit import amount_of
from stackwire.net import L3Endpoint, L4Endpoint, visibility_of
from stackwire.ssh import Server
from stackwire_units.k8s.control_plane import await_cluster, publish_cluster
from stackwire_units.k8s.kubeadm import membership, pod_routes
from stackwire_units.k8s.kubeadm.node import Node
from stackwire_units.k8s.kubeadm.node_roles import (
    API_PORT,
    ControlPlane,
    WorkerSettings,
    remove_etcd_members,
)
from stackwire_units.kit import (
    Api,
    Live,
    Remote,
    ServerClaim,
    ServerMark,
    Unreachable,
    api_for,
    is_reachable_yet,
    owner_of,
    performed,
    require_engine,
)

# A machine sold with 4 GiB of memory reports about 3.8 GiB. Disks report less too.
_SIZE_TOLERANCE = 0.9
_API_TIMEOUT_SECONDS = 120
_CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"


class NodeClaim(ServerClaim):
    def mark(self, remote: Remote) -> ServerMark | None:
        marker = Node(remote).marker()
        return ServerMark(marker["owner"], marker["server"]) if marker else None

    def _reset(self) -> None:
        node = Node(Remote(self.server))
        node.reset()
        pod_routes.remove(node.remote)
        node.remove_marker()


class ControlPlaneClaim(NodeClaim, type="k8s.control-plane-node"):
    peers: list[Server] = []
    """The other servers of the control plane. They are asked whether this server is dead when SSH
    cannot reach it.
    """

    def ownership(self, owner: str) -> Ownership:
        try:
            return super().ownership(owner)
        except Unreachable:
            if not self._is_dead():
                raise
            return Ownership.OURS

    def remove(self) -> None:
        try:
            super().remove()
        except Unreachable:
            if not self._is_dead():
                raise
            _print_not_reset(self.server)

    def _is_dead(self) -> bool:
        """Return whether the cluster also reports this unreachable server's node as unresponsive or
        missing.
        """
        for peer in self.peers:
            with suppress(Unreachable):
                if kubeconfig := Node(Remote(peer)).kubeconfig():
                    node = api_for(kubeconfig).get(membership.node_path(self.server.name))
                    return node is None or membership.is_unresponsive(node)
        return False

    def take_down(self) -> None:
        kubeconfig = Node(Remote(self.server)).kubeconfig()
        self._reset()
        if kubeconfig:
            with suppress(StackwireError):  # The API is gone once the last server is reset.
                api_for(kubeconfig).delete(membership.node_path(self.server.name))


class WorkerClaim(NodeClaim, type="k8s.worker-node"):
    kubeconfig: Credential
    drain_timeout: int

    def ownership(self, owner: str) -> Ownership:
        try:
            if not self.is_server_gone():
                return super().ownership(owner)
        except Unreachable:
            # A dead server must be removable. Only the cluster can say whether the server is dead,
            # or just unreachable from this machine.
            if membership.is_ready(self._node()):
                raise
        node = self._node()
        return Ownership.OURS if node and owner_of(node) == owner else Ownership.ABSENT

    def remove(self) -> None:
        if self.is_server_gone():
            self._drain_and_delete()
            return
        try:
            super().remove()
        except Unreachable:
            if membership.is_ready(self._node()):
                raise
            self._drain_and_delete()
            _print_not_reset(self.server)

    def _node(self) -> Live | None:
        """Return this server's Node object, if the cluster has it.

        A Node with the same name but another address belongs to a replacement server.
        """
        node = api_for(self.kubeconfig).get(membership.node_path(self.server.name))
        return node if node and self.server.address in membership.node_addresses(node) else None

    def take_down(self) -> None:
        self._drain_and_delete()
        self._reset()

    def _drain_and_delete(self) -> None:
        api = api_for(self.kubeconfig)
        if self._node():
            membership.drain(api, self.server.name, self.drain_timeout)
            api.delete(membership.node_path(self.server.name))


def cluster(ctx: Context[ClusterUnit]) -> ClusterUnit.Outputs:
    require_engine(ctx)
    args = ctx.args
    servers = ctx.inputs.servers
    balancer = ctx.inputs.load_balancer
    for problem in ClusterUnit.check(ctx.id, args, ctx.inputs):
        raise problem  # Checked again, because one wire can carry several servers.
    if balancer.backend_port != API_PORT or sorted(balancer.backends) != sorted(
        server.id for server in servers
    ):
        remedy = (
            "Wire the same servers to the load balancer's `backends`, and leave its "
            f"`backend_port` at {API_PORT}."
        )
        raise StackwireError(
            "the load balancer does not forward to the API servers of exactly the control plane's "
            "servers",
            remedy,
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
        _check_servers(servers, args)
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
                peers=[peer for peer in servers if peer is not server],
            )
        )
    result = performed(ctx, lambda: _provision_control_plane(ctx, control_plane, nodes))
    internal_endpoints = [
        L4Endpoint(host=server.address, port=API_PORT, visibility="internal") for server in servers
    ]
    cluster = publish_cluster(
        ctx,
        args,
        result["kubeconfig"],
        uid=result["uid"],
        api_endpoints=[balancer.endpoint, *internal_endpoints],
    )
    ctx.status("nodes", [server.name for server in servers])
    return ClusterUnit.Outputs(cluster=cluster, api_endpoints=cluster.api_endpoints)


def node_pool(ctx: Context[NodePoolUnit]) -> NodePoolUnit.Outputs:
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
        _check_servers(servers, args)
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
    performed(ctx, lambda: _provision_workers(pool, nodes, api_for(cluster.kubeconfig)))
    endpoints = [
        L3Endpoint(host=server.address, visibility=when_known(visibility_of, server.address))
        for server in servers
    ]
    ctx.status("nodes", [server.name for server in servers])
    with_workers = cluster.model_copy(update={"endpoints": [*cluster.endpoints, *endpoints]})
    return NodePoolUnit.Outputs(cluster=with_workers, endpoints=endpoints)


def _print_not_reset(server: Server) -> None:
    print(f"{server.name} is down and was not reset: run `kubeadm reset` on it if it comes back")


def _check_servers(servers: Sequence[Server], args: NodeArgs) -> None:
    """Raise if any server is too small, or if one machine is wired twice.

    A size that is unknown during a plan is checked when the instance is deployed.
    """
    if shortfalls := [
        f"{server.name} has {shortfall}"
        for server in servers
        for shortfall in _size_shortfalls(server, args)
    ]:
        raise StackwireError(
            "\n".join(shortfalls), "Wire larger servers, or lower `node_size` or `storage_size`."
        )
    for index, server in enumerate(servers):
        if duplicate := next(
            (earlier for earlier in servers[:index] if earlier.id == server.id), None
        ):
            raise StackwireError(
                f"the servers {duplicate.name} and {server.name} are the same machine",
                "Unwire one of them.",
            )


def _size_shortfalls(server: Server, args: NodeArgs) -> Iterator[str]:
    if isinstance(server.cpus, int) and server.cpus < args.node_size.cpus:
        yield f"{server.cpus} CPUs, but needs {args.node_size.cpus}"
    for resource, actual, required in (
        ("memory", server.memory, args.node_size.memory),
        ("disk", server.disk, args.storage_size),
    ):
        if isinstance(actual, int) and actual < float(amount_of(required)) * _SIZE_TOLERANCE:
            yield f"{actual / 2**30:.1f}Gi of {resource}, but needs {required}"


def _provision_control_plane(
    ctx: Context[ClusterUnit], control_plane: ControlPlane, nodes: list[Node]
) -> dict[str, str]:
    joined = [
        node
        for node in nodes
        if node.with_progress(ctx.progress, f"checking {node.name}").joined_version()
    ]
    for node in joined:
        control_plane.mark(node)  # An adopted node still has its previous owner's marker.
    if not joined:
        if not nodes[0].remote.server.proxy:
            _require_reachable(ctx.inputs.load_balancer.endpoint)
        control_plane.initialise(nodes[0])
        joined = nodes[:1]
    kubeconfig = joined[0].kubeconfig()
    remedy = "Check that this machine can reach the load balancer."
    uid = await_cluster(ctx, kubeconfig, _API_TIMEOUT_SECONDS, remedy)
    api = api_for(kubeconfig)
    _remove_dead_nodes(ctx, joined, api)
    control_plane.upgrade(joined, api)
    for node in joined:
        control_plane.connect(node, api)
    for node in nodes:
        if node not in joined:
            control_plane.join(node, joined[0], api)
            control_plane.connect(node, api)
    return {"kubeconfig": kubeconfig, "uid": uid}


def _remove_dead_nodes(ctx: Context[ClusterUnit], joined: list[Node], api: Api) -> None:
    """Remove the control plane nodes that are unwired and unresponsive.

    etcd accepts no new member until they are removed.
    """
    wired = {server.address for server in ctx.inputs.servers}
    for node in api.items("/api/v1/nodes", labelSelector=_CONTROL_PLANE_LABEL):
        if wired.isdisjoint(membership.node_addresses(node)) and membership.is_unresponsive(node):
            joined[0].remote.require("curl")
            remove_etcd_members(joined, membership.node_addresses(node), ctx.progress)
            api.delete(membership.node_path(node["metadata"]["name"]))


def _refuse_to_shrink(node: Node, size: int) -> None:
    """Raise if the control plane would shrink from three servers to one.

    kubeadm only warns when a server fails to leave etcd, and two such failures would destroy the
    cluster.
    """
    if size == 1 and (marker := node.marker()) and marker["fixed"].get("servers", 1) > 1:
        raise StackwireError(
            "a control plane of three servers cannot shrink to one", "Wire three servers again."
        )


def _require_reachable(endpoint: L4Endpoint) -> None:
    """Raise unless this machine can connect to the load balancer.

    This runs before `kubeadm init`, which fixes the address in the certificates. It is skipped
    behind an HTTPS proxy, because this machine cannot test what the proxy reaches.
    """
    try:
        if "https" not in getproxies_environment():
            socket.create_connection(
                (str(endpoint.host), int(str(endpoint.port))), timeout=10
            ).close()
    except OSError as error:
        cause = f"this machine cannot reach the load balancer at {endpoint.address}: {error}"
        raise StackwireError(
            cause,
            "Allow the connection, or set the load balancer's `host` to an address that this "
            "machine can reach.",
        ) from None


def _provision_workers(pool: WorkerSettings, nodes: list[Node], api: Api) -> None:
    membership.cluster_info(api)  # Raises unless the cluster was created with kubeadm.
    for node in nodes:
        pool.bring_up(node, api)
