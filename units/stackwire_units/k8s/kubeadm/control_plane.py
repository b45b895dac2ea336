"""What makes a server a node of the control plane, whoever has made the server."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stackwire import Late
from stackwire.k8s import ClusterUnit
from stackwire_units.k8s.kubeadm import configuration, membership, pod_routes
from stackwire_units.k8s.kubeadm.node import DISCOVERY, Node
from stackwire_units.k8s.kubeadm.pod_routes import PodNetwork
from stackwire_units.kit import Api

_SHARED_KEYS = [
    *(
        f"{authority}.{part}"
        for authority in ("ca", "front-proxy-ca", "etcd/ca")
        for part in ("crt", "key")
    ),
    *("sa.key", "sa.pub"),
]
_FIXED_ARGS = {"service_range", "pod_range", "pod_network", "image_repository", "hosts", "kubeadm"}


@dataclass(frozen=True, kw_only=True)
class ControlPlane:
    """The settings that all nodes of one control plane share."""

    name: str
    owner: str
    args: ClusterUnit.Args
    endpoint: Late[str]
    """The load balancer's, as the nodes reach it."""
    size: int
    progress: Callable[[str], None]
    drain_timeout: int = 300

    @property
    def network(self) -> PodNetwork | None:
        if self.args.pod_network == "none":
            return None
        return PodNetwork(self.args.pod_range, is_tunnelled=self.args.pod_network == "tunnels")

    def examine(self, node: Node) -> None:
        node.examine(self._fixed(node), self.args.version)

    def mark(self, node: Node) -> None:
        node.mark(self.owner, self._fixed(node) | {"servers": self.size})

    def initialise(self, node: Node) -> None:
        """Start a new cluster on the node."""
        self._prepare(node)
        node = node.saying(self.progress, f"starting the control plane on {node.name}")
        self.mark(node)
        server = node.remote.server
        config = configuration.for_init(self.name, self.args, str(self.endpoint), server)
        node.bootstrap("init", config, self.args.version)

    def join(self, node: Node, member: Node, api: Api) -> None:
        """Add the node. Call it for one at a time: etcd takes a member only while all are well."""
        self._prepare(node)
        node = node.saying(self.progress, f"joining {node.name}")
        server = node.remote.server
        membership.clear_the_name(api, server)
        self._await_departures(api)
        self.mark(node)
        for path in (f"/etc/kubernetes/pki/{name}" for name in _SHARED_KEYS):
            node.remote.write(path, member.remote.read(path) or "")
        with membership.invitation(api) as discovery:
            node.remote.write(DISCOVERY, discovery)
            config = configuration.for_join(server, self.args, DISCOVERY, control_plane=True)
            node.bootstrap("join", config, self.args.version)

    def upgrade(self, nodes: list[Node], api: Api) -> None:
        """Bring these nodes, which have joined, to the cluster's version, one at a time."""
        args = self.args
        for node in nodes:
            if node.joined_at() != args.version:
                upgrading = node.saying(self.progress, f"upgrading {node.name}")
                upgrading.prepare(args.version, args.image_repository)
                upgrading.upgrade(
                    args.version, args.ignore_preflight_errors, is_first=node is nodes[0]
                )
        # A kubelet must not be newer than any API server.
        for node in nodes:
            node.follow_with_kubelet(api, args.version, self.drain_timeout, self.progress)

    def connect(self, node: Node, api: Api) -> None:
        """Put the node on the pod network, if that is Stackwire's, and wait until it is ready."""
        if self.network:
            pod_routes.announce(api, self.network)
            pod_routes.install(node.remote, self.network)
            membership.await_ready(api, node.name, self.progress)

    def _prepare(self, node: Node) -> None:
        preparing = node.saying(self.progress, f"preparing {node.name}")
        preparing.prepare(self.args.version, self.args.image_repository)

    def _await_departures(self, api: Api) -> None:
        """Wait for the etcd pods of deleted nodes to go: kubeadm takes them for members."""
        while True:
            nodes = {node["metadata"]["name"] for node in api.items("/api/v1/nodes")}
            pods = api.items("/api/v1/namespaces/kube-system/pods", labelSelector="component=etcd")
            if not (gone := {pod["spec"]["nodeName"] for pod in pods} - nodes):
                return
            self.progress(f"waiting for the cluster to forget {min(gone)}")
            time.sleep(1)

    def _fixed(self, node: Node) -> dict[str, Any]:
        return {
            "role": "control plane",
            "name": node.name,
            "address": node.remote.server.address,
            "endpoint": self.endpoint,
            **self.args.model_dump(include=_FIXED_ARGS, mode="json"),
        }
