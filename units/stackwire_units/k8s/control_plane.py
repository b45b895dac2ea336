"""How a cluster that the graph makes is awaited and handed on."""

import hashlib
import time
from typing import Any

from stackwire import Context, Late, StackwireError, Terminal
from stackwire.k8s import Cluster
from stackwire.k8s.args.control_plane import ControlPlaneArgs, minor_version
from stackwire_units.k8s import existing_cluster as detection
from stackwire_units.kit import api_for


def publish_cluster(
    ctx: Context[Any], args: ControlPlaneArgs, kubeconfig: Late[str], **known: Any
) -> Cluster:
    fields: dict[str, Any] = {
        "version": args.version,
        "routing_apis": args.routing_apis,
        "quirks": args.quirks,
    }
    cluster = Cluster(
        id=hashlib.sha256(f"{ctx.owner}/{ctx.id}".encode()).hexdigest()[:16],
        kubeconfig=ctx.credential("kubeconfig", kubeconfig),
        **fields | known,
    )
    ctx.status("server", cluster.api_endpoints[0].text)
    ctx.status("version", cluster.version)
    ctx.terminal("kubectl", Terminal(env={"KUBECONFIG": cluster.kubeconfig}, tools=["kubectl"]))
    return cluster


def await_cluster(ctx: Context[Any], kubeconfig: str, patience: int, remedy: str) -> str:
    """Wait until a cluster's controllers are at work, as a pod is refused before that.

    Return its UID.
    """
    api = api_for(kubeconfig)
    deadline = time.monotonic() + patience
    while True:
        try:
            if api.get("/api/v1/namespaces/default/serviceaccounts/default") and (
                uid := detection.system_uid(api)
            ):
                return uid
            obstacle = "the cluster's controllers have not started"
        except StackwireError as error:
            obstacle = error.cause
        if time.monotonic() > deadline:
            raise StackwireError(obstacle, remedy)
        ctx.progress("waiting for the API server and its controllers")
        time.sleep(0.5)


def refuse_version_skip(running: str | None, wanted: str) -> None:
    if running and abs(gap := minor_version(wanted) - minor_version(running)) > 1:
        between = f"1.{minor_version(running) + (1 if gap > 0 else -1)}"
        cause = f"Kubernetes cannot go from {running} to {wanted} in one step"
        raise StackwireError(cause, f"Run the graph with a version {between} first.")
