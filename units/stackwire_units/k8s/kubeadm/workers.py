"""What makes a server a worker, whoever has made the server."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stackwire import Late
from stackwire.k8s import NodePoolUnit
from stackwire_units.k8s.kubeadm import configuration, membership, pod_routes
from stackwire_units.k8s.kubeadm.node import DISCOVERY, Node
from stackwire_units.kit import Api


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    """The settings that the workers of one pool share."""

    owner: str
    args: NodePoolUnit.Args
    version: str
    cluster_uid: Late[str]
    progress: Callable[[str], None]

    def examine(self, node: Node) -> None:
        node.examine(self._fixed(node), self.version)

    def bring_up(self, node: Node, api: Api) -> None:
        """Join or upgrade the node, and wait until it is ready."""
        joined_at = node.joined_at()
        if joined_at != self.version:
            preparing = node.saying(self.progress, f"preparing {node.name}")
            preparing.prepare(self.version, membership.image_repository(api))
        if not joined_at:
            self._join(node.saying(self.progress, f"joining {node.name}"), api)
        else:
            node.mark(self.owner, self._fixed(node))  # It may have been adopted.
            self._upgrade(node, joined_at, api)
        membership.welcome(api, node.name, self.owner, self.args.labels, self.progress)
        # Any other network is installed after the workers, and only then are they ready.
        if network := pod_routes.announced(api):
            pod_routes.install(node.remote, network)
            membership.await_ready(api, node.name, self.progress)

    def _join(self, node: Node, api: Api) -> None:
        server = node.remote.server
        membership.clear_the_name(api, server)
        node.mark(self.owner, self._fixed(node))
        with membership.invitation(api) as discovery:
            node.remote.write(DISCOVERY, discovery)
            config = configuration.for_join(server, self.args, DISCOVERY, control_plane=False)
            node.bootstrap("join", config, self.version)

    def _upgrade(self, node: Node, joined_at: str, api: Api) -> None:
        if joined_at != self.version:
            upgrading = node.saying(self.progress, f"upgrading {node.name}")
            upgrading.upgrade(self.version, self.args.ignore_preflight_errors)
        node.follow_with_kubelet(api, self.version, self.args.drain_timeout, self.progress)

    def _fixed(self, node: Node) -> dict[str, Any]:
        fixed = {"role": "worker", "name": node.name, "address": node.remote.server.address}
        return fixed | ({"cluster": self.cluster_uid} if isinstance(self.cluster_uid, str) else {})
