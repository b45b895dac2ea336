import socket
from dataclasses import dataclass
from typing import Any
from urllib.request import getproxies_environment

from stackwire import Context, StackwireError
from stackwire.k8s import ClusterUnit
from stackwire.net import L4Endpoint
from stackwire_units.k8s.kubeadm import configuration, membership, pod_routes
from stackwire_units.k8s.kubeadm.claims import ControlPlaneClaim
from stackwire_units.k8s.kubeadm.configuration import API_PORT
from stackwire_units.k8s.kubeadm.node import ADMIN_KUBECONFIG, DISCOVERY, Node
from stackwire_units.k8s.kubeadm.sizes import refuse_unfit
from stackwire_units.k8s.made_cluster import await_cluster, offer_cluster
from stackwire_units.kit import Remote, api_for, is_reachable_yet, performed, require_engine

_SHARED_KEYS = [
    *(
        f"{authority}.{part}"
        for authority in ("ca", "front-proxy-ca", "etcd/ca")
        for part in ("crt", "key")
    ),
    *("sa.key", "sa.pub"),
]
_SECONDS_TO_ANSWER = 120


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
    control_plane = _ControlPlane(ctx, [Node(Remote(server)) for server in servers])
    if not ctx.is_offline:
        refuse_unfit(servers, args)
        control_plane.examine()
    for server in servers:
        ctx.claim(
            ControlPlaneClaim(
                key=f"ssh/{server.id}/node",
                label=f"control-plane node {server.name}",
                declared={"address": server.address, "version": args.version},
                holds_data=True,
                server=server,
            )
        )
    made = performed(ctx, control_plane.bring_up)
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


@dataclass(frozen=True)
class _ControlPlane:
    ctx: Context[ClusterUnit]
    nodes: list[Node]

    def examine(self) -> None:
        if isinstance(self.ctx.inputs.load_balancer.endpoint.address, str):
            for node in self.nodes:
                if is_reachable_yet(node.remote.server):
                    node.examine(self._fixed(node), self.ctx.args.version)
                    self._refuse_to_shrink(node)

    def bring_up(self) -> dict[str, str]:
        ctx = self.ctx
        args = self.ctx.args
        versions = {
            node.name: node.saying(ctx.progress, f"looking at {node.name}").joined_at()
            for node in self.nodes
        }
        first, *others = sorted(self.nodes, key=lambda node: versions[node.name] is None)
        for node in self.nodes:
            if versions[node.name]:
                self._mark(node)  # It may have been adopted.
        if not versions[first.name]:
            self._initialise(
                first.saying(ctx.progress, f"starting the control plane on {first.name}")
            )
        kubeconfig = first.remote.read(ADMIN_KUBECONFIG) or ""
        uid = await_cluster(
            ctx,
            kubeconfig,
            _SECONDS_TO_ANSWER,
            "Check that this machine reaches the load balancer.",
        )
        api = api_for(kubeconfig)
        if args.pod_network == "routes":
            pod_routes.announce(api, args.pod_range)
        for node in (first, *others):
            if versions[node.name] not in (None, args.version):
                upgrading = node.saying(ctx.progress, f"upgrading {node.name}")
                upgrading.upgrade(
                    args.version, args.ignore_preflight_errors, is_first=node is first
                )
        # One at a time: etcd takes a new member only while all others are well.
        for node in (first, *others):
            if node is not first and not versions[node.name]:
                self._join(node.saying(ctx.progress, f"joining {node.name}"), first, kubeconfig)
            if args.pod_network == "routes":
                pod_routes.install(node.remote, args.pod_range)
                membership.await_ready(api, node.name, ctx.progress)
        return {"kubeconfig": kubeconfig, "uid": uid}

    def _initialise(self, node: Node) -> None:
        ctx = self.ctx
        _require_reachable(ctx.inputs.load_balancer.endpoint)
        endpoint = str(ctx.inputs.load_balancer.endpoint.address)
        self._mark(node)
        node.bootstrap(
            "init",
            configuration.for_init(ctx.id, ctx.args, endpoint, node.remote.server),
            ctx.args.version,
        )

    def _join(self, node: Node, first: Node, kubeconfig: str) -> None:
        ctx = self.ctx
        server = node.remote.server
        api = api_for(kubeconfig)
        membership.clear_the_name(api, node.name, str(server.address))
        self._mark(node)
        for path in (f"/etc/kubernetes/pki/{name}" for name in _SHARED_KEYS):
            node.remote.write(path, first.remote.read(path) or "")
        with membership.invitation(api) as discovery:
            node.remote.write(DISCOVERY, discovery)
            config = configuration.for_join(server, ctx.args, DISCOVERY, control_plane=True)
            node.bootstrap("join", config, ctx.args.version)

    def _refuse_to_shrink(self, node: Node) -> None:
        """Refuse to go from three servers to one.

        kubeadm only warns when a server fails to leave etcd, and two such failures end the cluster.
        """
        if (
            len(self.nodes) == 1
            and (marker := node.marker())
            and marker["fixed"].get("servers", 1) > 1
        ):
            raise StackwireError(
                "a control plane of three servers cannot shrink to one", "Wire all three again."
            )

    def _mark(self, node: Node) -> None:
        node.mark(self.ctx.owner, self._fixed(node) | {"servers": len(self.nodes)})

    def _fixed(self, node: Node) -> dict[str, Any]:
        fixed_args = {
            "service_range",
            "pod_range",
            "pod_network",
            "image_repository",
            "hosts",
            "kubeadm",
        }
        return {
            "role": "control plane",
            "name": node.name,
            "address": node.remote.server.address,
            "endpoint": self.ctx.inputs.load_balancer.endpoint.address,
            **self.ctx.args.model_dump(include=fixed_args, mode="json"),
        }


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
