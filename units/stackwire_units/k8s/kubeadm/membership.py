"""Kubernetes API operations for nodes that join or leave a cluster: tokens, labels, waits and
drains.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import yaml

from stackwire import StackwireError
from stackwire.ssh import Server
from stackwire_units.kit import Api, Kubeconfig, Live, condition, owner_mark

_SECRETS = "/api/v1/namespaces/kube-system/secrets"
_KUBEADM_SETTINGS = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
_CORDON_MANAGER = "stackwire-drain"
_REGISTRATION_TIMEOUT_SECONDS = 60
_DAEMON_TIMEOUT_SECONDS = 90


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{name}"


def is_ready(node: Live | None) -> bool:
    return bool(node and condition(node, "Ready").get("status") == "True")


def is_unresponsive(node: Live) -> bool:
    """Return whether a node's kubelet has stopped reporting. A node that reports NotReady is still
    responsive.
    """
    return condition(node, "Ready").get("status") == "Unknown"


def node_addresses(node: Live) -> list[str]:
    return [address["address"] for address in node.get("status", {}).get("addresses", ())]


def cluster_info(api: Api) -> Live:
    """Return the API server address and CA certificate that kubeadm publishes for joining nodes."""
    info = api.get("/api/v1/namespaces/kube-public/configmaps/cluster-info")
    if not (info and api.get(_KUBEADM_SETTINGS)):
        raise StackwireError(
            "the wired cluster was not created with kubeadm, so nodes cannot join it",
            "Wire a `k8s.cluster`, or another kubeadm cluster.",
        )
    return dict(yaml.safe_load(info["data"]["kubeconfig"])["clusters"][0]["cluster"])


def image_repository(api: Api) -> str:
    """Return the registry that the cluster pulls its Kubernetes images from."""
    settings = (api.get(_KUBEADM_SETTINGS) or {})["data"]["ClusterConfiguration"]
    return str(yaml.safe_load(settings)["imageRepository"])


@contextmanager
def bootstrap_kubeconfig(api: Api) -> Iterator[str]:
    """Create a bootstrap token, and yield a kubeconfig with which one node can join the cluster.

    The token is deleted afterwards. After an interruption it is left to expire, because kubeadm may
    still be running.
    """
    token_id = secrets.token_hex(3)
    token = secrets.token_hex(8)
    fields = {
        "token-id": token_id,
        "token-secret": token,
        "expiration": f"{datetime.now(UTC) + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}",
        "usage-bootstrap-authentication": "true",
        "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
    }
    name = f"bootstrap-token-{token_id}"
    api.create(
        _SECRETS,
        {"metadata": {"name": name}, "type": "bootstrap.kubernetes.io/token", "stringData": fields},
    )
    yield Kubeconfig("join", "default", cluster_info(api), {"token": f"{token_id}.{token}"}).text()
    api.delete(f"{_SECRETS}/{name}")


def delete_stale_node(api: Api, server: Server) -> None:
    """Delete a leftover Node object with this server's name, so that the server can join.

    kubeadm refuses the name of a ready node, even if that node is this server after an interrupted
    join. A machine that the graph has recreated also reuses the old machine's name. Raises if the
    Node belongs to another machine.
    """
    name = server.name
    if node := api.get(node_path(name)):
        is_replaced_machine = server.compute and is_unresponsive(node)
        if server.address not in node_addresses(node) and not is_replaced_machine:
            raise StackwireError(
                f"the cluster already has another node named {name}",
                "Delete that node, or rename this server.",
            )
        api.delete(node_path(name))


def label_joined_node(
    api: Api, name: str, owner: str, labels: dict[str, str], progress: Callable[[str], None]
) -> None:
    """Wait for a joined node to register, then apply its labels and ownership marker, and uncordon
    it.
    """
    # kubeadm exits once the kubelet has its certificate, which may be before the kubelet registers.
    deadline = time.monotonic() + _REGISTRATION_TIMEOUT_SECONDS
    while api.get(node_path(name)) is None:
        if time.monotonic() > deadline:
            cause = (
                f"{name} has joined the cluster but has no Node object: the object was deleted, "
                "or the kubelet has stopped"
            )
            raise StackwireError(cause, f"Restart the kubelet on {name}, and run again.")
        progress(f"waiting for {name} to register")
        time.sleep(0.5)
    api.apply(
        node_path(name),
        _node_manifest(name, labels=labels, annotations=owner_mark(owner)),
        "stackwire",
    )
    uncordon(api, name)


def uncordon(api: Api, name: str) -> None:
    """Remove the cordon left by a Stackwire drain, even an abandoned drain. A cordon set by anyone
    else stays.
    """
    api.apply(node_path(name), _node_manifest(name), _CORDON_MANAGER)


def await_ready(api: Api, name: str, progress: Callable[[str], None]) -> None:
    """Wait until the node is ready. Only the instance's timeout limits the wait."""
    while not is_ready(node := api.get(node_path(name))) or _has_not_ready_taint(node or {}):
        progress(
            f"waiting for {name}: {condition(node or {}, 'Ready').get('message', 'not registered')}"
        )
        time.sleep(0.5)


def await_daemon_pods(api: Api, name: str, progress: Callable[[str], None]) -> None:
    """Wait up to 90s for a node's DaemonSet pods, such as kube-proxy. A pod that never becomes
    ready is not an error.
    """
    deadline = time.monotonic() + _DAEMON_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        pods = api.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}")
        starting = [pod for pod in pods if "DaemonSet" in _owner_kinds(pod) and not is_ready(pod)]
        if not starting:
            return
        progress(f"waiting for {_qualified_name(starting[0])} on {name}")
        time.sleep(0.5)


def drain(
    api: Api, name: str, seconds: int, progress: Callable[[str], None] = lambda _: None
) -> None:
    """Cordon a node and evict its pods, respecting their disruption budgets.

    If the node is down, the evictions are requested but not waited for.
    """
    api.apply(
        node_path(name), _node_manifest(name) | {"spec": {"unschedulable": True}}, _CORDON_MANAGER
    )
    deadline = time.monotonic() + seconds

    def evictable_pods() -> list[Live]:
        return list(
            filter(
                _needs_eviction, api.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}")
            )
        )

    # Pods that tolerate the cordon are recreated on the node, so wait only for the original pods.
    original_uids = {pod["metadata"]["uid"] for pod in evictable_pods()}
    while pods := [pod for pod in evictable_pods() if pod["metadata"]["uid"] in original_uids]:
        remaining = {_qualified_name(pod): "has not stopped" for pod in pods}
        for pod in pods:
            if "deletionTimestamp" not in pod["metadata"] and (refusal := _evict(api, pod)):
                remaining[_qualified_name(pod)] = refusal
        if not is_ready(api.get(node_path(name))):
            return
        if time.monotonic() > deadline:
            cause = [
                f"{name} was not drained in {seconds}s:",
                *(f"  {pod} {reason}" for pod, reason in remaining.items()),
            ]
            raise StackwireError(
                "\n".join(cause),
                "Make room on other nodes or raise `drain_timeout`, and run again.",
            )
        progress(f"draining {name}: {min(remaining)} {remaining[min(remaining)]}")
        time.sleep(1)


def _evict(api: Api, pod: Live) -> str | None:
    namespace = pod["metadata"]["namespace"]
    name = pod["metadata"]["name"]
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
    }
    try:
        api.create(f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", eviction)
    except StackwireError as error:
        return f"cannot be evicted: {error.cause}"
    return None


def _owner_kinds(pod: Live) -> set[str]:
    return {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}


def _needs_eviction(pod: Live) -> bool:
    has_ended = pod["status"].get("phase") in ("Succeeded", "Failed")
    return not (has_ended or _owner_kinds(pod) & {"DaemonSet", "Node"})


def _has_not_ready_taint(node: Live) -> bool:
    return any(
        taint["key"] == "node.kubernetes.io/not-ready" for taint in node["spec"].get("taints", ())
    )


def _qualified_name(pod: Live) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def _node_manifest(name: str, **metadata: dict[str, str]) -> Live:
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, **metadata}}
