"""Sets up servers as control plane nodes or workers, and manages the members of etcd."""

import json
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from stackwire import Late, StackwireError
from stackwire.k8s import ClusterUnit, NodePoolUnit
from stackwire.k8s.args.control_plane import NodeArgs
from stackwire.kit import patched
from stackwire.ssh import Server
from stackwire_units.k8s.kubeadm import membership, pod_routes
from stackwire_units.k8s.kubeadm.node import DISCOVERY, Node
from stackwire_units.k8s.kubeadm.pod_routes import PodNetwork
from stackwire_units.kit import Api

API_PORT = 6443
# Certificates last as long as their CAs. With kubeadm's default of one year, a cluster that nobody
# upgrades would stop working.
_TEN_YEARS = "87600h"
_KUBEADM = "kubeadm.k8s.io/v1beta4"
_API_VERSIONS = {
    "KubeletConfiguration": "kubelet.config.k8s.io/v1beta1",
    "KubeProxyConfiguration": "kubeproxy.config.k8s.io/v1alpha1",
}
_SHARED_KEYS = [
    *(
        f"{authority}.{part}"
        for authority in ("ca", "front-proxy-ca", "etcd/ca")
        for part in ("crt", "key")
    ),
    *("sa.key", "sa.pub"),
]
_FIXED_ARGS = {"service_range", "pod_range", "pod_network", "image_repository", "hosts", "kubeadm"}
_ETCD_TIMEOUT_SECONDS = 60
_ETCD_REQUEST = """
cd /etc/kubernetes/pki/etcd
answer=$(curl -sS --max-time 10 --noproxy '*' --cacert ca.crt --cert healthcheck-client.crt \\
  --key healthcheck-client.key --data "$2" "https://127.0.0.1:2379/v3/cluster/member/$1")
case $answer in *'"members"'*) echo "$answer" ;; *) echo "etcd: $answer" >&2; exit 1 ;; esac
"""


@dataclass(frozen=True, kw_only=True)
class ControlPlane:
    """Initializes, joins and upgrades the nodes of one control plane."""

    name: str
    owner: str
    args: ClusterUnit.Args
    endpoint: Late[str]
    """The address of the control plane's load balancer, as the nodes reach it."""
    size: int
    progress: Callable[[str], None]
    drain_timeout: int = 300

    @property
    def network(self) -> PodNetwork | None:
        if self.args.pod_network == "none":
            return None
        return PodNetwork(self.args.pod_range, is_tunnelled=self.args.pod_network == "tunnels")

    def examine(self, node: Node) -> None:
        node.examine(self._immutable_settings(node), self.args.version)

    def mark(self, node: Node) -> None:
        node.mark(self.owner, self._immutable_settings(node) | {"servers": self.size})

    def initialise(self, node: Node) -> None:
        """Create a new cluster, with this node as its first control plane node."""
        self._prepare(node)
        node = node.with_progress(self.progress, f"starting the control plane on {node.name}")
        self.mark(node)
        server = node.remote.server
        config = _init_config(self.name, self.args, str(self.endpoint), server)
        node.bootstrap("init", config, self.args.version)

    def join(self, node: Node, member: Node, api: Api) -> None:
        """Add a node to the control plane, copying the shared keys from `member`.

        Join one node at a time, because etcd accepts a new member only while all members are
        healthy.
        """
        self._prepare(node)
        node = node.with_progress(self.progress, f"joining {node.name}")
        server = node.remote.server
        membership.delete_stale_node(api, server)
        self._await_stale_etcd_pods(api)
        self.mark(node)
        for path in (f"/etc/kubernetes/pki/{name}" for name in _SHARED_KEYS):
            node.remote.write(path, member.remote.read(path) or "")
        with membership.bootstrap_kubeconfig(api) as discovery:
            node.remote.write(DISCOVERY, discovery)
            config = _join_config(server, self.args, DISCOVERY, control_plane=True)
            node.bootstrap("join", config, self.args.version)

    def upgrade(self, nodes: list[Node], api: Api) -> None:
        """Upgrade these joined control plane nodes to the cluster's version, one at a time."""
        args = self.args
        for node in nodes:
            if node.joined_version() != args.version:
                upgrading = node.with_progress(self.progress, f"upgrading {node.name}")
                upgrading.prepare(args.version, args.image_repository)
                upgrading.upgrade(
                    args.version, args.ignore_preflight_errors, is_first=node is nodes[0]
                )
        # A kubelet must not be newer than any API server.
        for node in nodes:
            node.upgrade_kubelet(api, args.version, self.drain_timeout, self.progress)

    def connect(self, node: Node, api: Api) -> None:
        """Install the built-in pod network on the node, and wait until the node is ready.

        Does nothing with `pod_network: none`.
        """
        if self.network:
            pod_routes.publish_settings(api, self.network)
            pod_routes.install(node.remote, self.network)
            membership.await_ready(api, node.name, self.progress)

    def _prepare(self, node: Node) -> None:
        preparing = node.with_progress(self.progress, f"preparing {node.name}")
        preparing.prepare(self.args.version, self.args.image_repository)

    def _await_stale_etcd_pods(self, api: Api) -> None:
        """Wait until the etcd pods of deleted nodes are gone, because kubeadm would treat them as
        etcd members.
        """
        while True:
            nodes = {node["metadata"]["name"] for node in api.items("/api/v1/nodes")}
            pods = api.items("/api/v1/namespaces/kube-system/pods", labelSelector="component=etcd")
            if not (gone := {pod["spec"]["nodeName"] for pod in pods} - nodes):
                return
            self.progress(f"waiting for the etcd pod of the deleted node {min(gone)} to be removed")
            time.sleep(1)

    def _immutable_settings(self, node: Node) -> dict[str, Any]:
        return {
            "role": "control plane",
            "name": node.name,
            "address": node.remote.server.address,
            "endpoint": self.endpoint,
            **self.args.model_dump(include=_FIXED_ARGS, mode="json"),
        }


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    """Joins and upgrades the worker nodes of one node pool."""

    owner: str
    args: NodePoolUnit.Args
    version: str
    cluster_uid: Late[str]
    progress: Callable[[str], None]

    def examine(self, node: Node) -> None:
        node.examine(self._immutable_settings(node), self.version)

    def bring_up(self, node: Node, api: Api) -> None:
        """Join or upgrade a worker node. With the built-in pod network, also wait until the node is
        ready.
        """
        joined_version = node.joined_version()
        if joined_version != self.version:
            preparing = node.with_progress(self.progress, f"preparing {node.name}")
            preparing.prepare(self.version, membership.image_repository(api))
        if not joined_version:
            self._join(node.with_progress(self.progress, f"joining {node.name}"), api)
        else:
            # An adopted node still has its previous owner's marker.
            node.mark(self.owner, self._immutable_settings(node))
            self._upgrade(node, joined_version, api)
        membership.label_joined_node(api, node.name, self.owner, self.args.labels, self.progress)
        # Any other pod network is installed after the workers, so they cannot be ready yet.
        if network := pod_routes.read_settings(api):
            pod_routes.install(node.remote, network)
            membership.await_ready(api, node.name, self.progress)

    def _join(self, node: Node, api: Api) -> None:
        server = node.remote.server
        membership.delete_stale_node(api, server)
        node.mark(self.owner, self._immutable_settings(node))
        with membership.bootstrap_kubeconfig(api) as discovery:
            node.remote.write(DISCOVERY, discovery)
            config = _join_config(server, self.args, DISCOVERY, control_plane=False)
            node.bootstrap("join", config, self.version)

    def _upgrade(self, node: Node, joined_version: str, api: Api) -> None:
        if joined_version != self.version:
            upgrading = node.with_progress(self.progress, f"upgrading {node.name}")
            upgrading.upgrade(self.version, self.args.ignore_preflight_errors)
        node.upgrade_kubelet(api, self.version, self.args.drain_timeout, self.progress)

    def _immutable_settings(self, node: Node) -> dict[str, Any]:
        fixed = {"role": "worker", "name": node.name, "address": node.remote.server.address}
        return fixed | ({"cluster": self.cluster_uid} if isinstance(self.cluster_uid, str) else {})


def etcd_members(nodes: Sequence[Node], progress: Callable[[str], None]) -> dict[str, str]:
    """Return the id of each etcd member, keyed by the member's address."""
    answer = _call_etcd(nodes, "list", {"linearizable": True}, progress)
    return {
        str(urlsplit(member["peerURLs"][0]).hostname): member["ID"] for member in answer["members"]
    }


def remove_etcd_members(
    nodes: Sequence[Node], addresses: Collection[str], progress: Callable[[str], None]
) -> None:
    """Remove the etcd members with these addresses. etcd refuses if that would lose its quorum.

    `nodes` are control plane nodes that remain in the cluster.
    """
    deadline = time.monotonic() + _ETCD_TIMEOUT_SECONDS
    while to_remove := [
        entry for entry in etcd_members(nodes, progress).items() if entry[0] in addresses
    ]:
        address, member = to_remove[0]
        progress(f"removing {address} from etcd")
        try:
            nodes[0].remote.script(_ETCD_REQUEST, "remove", json.dumps({"ID": member}))
        except StackwireError:
            # etcd refuses a removal until its members have been connected for a few seconds.
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _init_config(name: str, args: ClusterUnit.Args, endpoint: str, server: Server) -> str:
    cluster = {
        "clusterName": name,
        "kubernetesVersion": args.version,
        "controlPlaneEndpoint": endpoint,
        "imageRepository": args.image_repository,
        "certificateValidityPeriod": _TEN_YEARS,
        "networking": {"serviceSubnet": args.service_range, "podSubnet": args.pod_range},
        "apiServer": {"certSANs": args.hosts},
    }
    documents: dict[str, Any] = {
        "InitConfiguration": {
            "nodeRegistration": _node_registration(server, args),
            "localAPIEndpoint": _local_api_endpoint(server),
            # kubeadm requires a token here. It expires at once: each joining node gets its own.
            "bootstrapTokens": [{"ttl": "1s"}],
        },
        "ClusterConfiguration": cluster,
    }
    return _config_text(patched(documents, args.kubeadm))


def _join_config(
    server: Server, args: NodeArgs, discovery_file: str, *, control_plane: bool
) -> str:
    join = {
        "nodeRegistration": _node_registration(server, args),
        "discovery": {"file": {"kubeConfigPath": discovery_file}},
    }
    role = (
        {"controlPlane": {"localAPIEndpoint": _local_api_endpoint(server)}} if control_plane else {}
    )
    return _config_text({"JoinConfiguration": join | role})


def _node_registration(server: Server, args: NodeArgs) -> dict[str, Any]:
    return {
        "name": server.name,
        "kubeletExtraArgs": [{"name": "node-ip", "value": server.address}],
        "ignorePreflightErrors": args.ignore_preflight_errors,
    }


def _local_api_endpoint(server: Server) -> dict[str, Any]:
    return {"advertiseAddress": server.address, "bindPort": API_PORT}


def _config_text(documents: dict[str, Any]) -> str:
    typed = (
        {"apiVersion": _API_VERSIONS.get(kind, _KUBEADM), "kind": kind, **fields}
        for kind, fields in documents.items()
    )
    return "".join(f"---\n{json.dumps(document)}\n" for document in typed)


def _call_etcd(
    nodes: Sequence[Node], verb: str, request: dict[str, Any], progress: Callable[[str], None]
) -> Any:
    if not nodes:
        raise StackwireError(
            "no node of the control plane is a member of etcd", "Restore etcd from a backup."
        )
    deadline = time.monotonic() + _ETCD_TIMEOUT_SECONDS
    while True:
        for node in nodes:
            try:
                return json.loads(node.remote.script(_ETCD_REQUEST, verb, json.dumps(request)))
            except StackwireError:
                if time.monotonic() > deadline:
                    raise
        progress("waiting for etcd")
        time.sleep(1)
