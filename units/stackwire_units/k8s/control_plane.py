"""Helpers for the programs that create a cluster: wait for it, output it, and check version
changes.
"""

import hashlib
import time
from typing import Any

from stackwire import Context, Late, StackwireError, Terminal
from stackwire.k8s import Cluster
from stackwire.k8s.args.control_plane import ControlPlaneArgs, minor_version
from stackwire_units.k8s.existing_cluster import system_uid
from stackwire_units.kit import api_for


def publish_cluster(
    ctx: Context[Any], args: ControlPlaneArgs, kubeconfig: Late[str], **overrides: Any
) -> Cluster:
    """Return the entity of a created cluster, and register its kubeconfig, status and kubectl
    terminal.
    """
    fields: dict[str, Any] = {
        "version": args.version,
        "routing_apis": args.routing_apis,
        "quirks": args.quirks,
    }
    cluster = Cluster(
        id=hashlib.sha256(f"{ctx.owner}/{ctx.id}".encode()).hexdigest()[:16],
        kubeconfig=ctx.credential("kubeconfig", kubeconfig),
        **fields | overrides,
    )
    ctx.status("server", cluster.api_endpoints[0].text)
    ctx.status("version", cluster.version)
    ctx.terminal("kubectl", Terminal(env={"KUBECONFIG": cluster.kubeconfig}, tools=["kubectl"]))
    return cluster


def await_cluster(ctx: Context[Any], kubeconfig: str, patience: int, remedy: str) -> str:
    """Wait until a new cluster's controllers are running, and return the cluster's UID.

    Until then, the API server rejects pods.
    """
    api = api_for(kubeconfig)
    deadline = time.monotonic() + patience
    while True:
        try:
            if api.get("/api/v1/namespaces/default/serviceaccounts/default") and (
                uid := system_uid(api)
            ):
                return uid
            cause = "the cluster's controllers have not started"
        except StackwireError as error:
            cause = error.cause
        if time.monotonic() > deadline:
            raise StackwireError(cause, remedy)
        ctx.progress("waiting for the API server and its controllers")
        time.sleep(0.5)


def refuse_version_skip(running: str | None, wanted: str) -> None:
    if running and abs(gap := minor_version(wanted) - minor_version(running)) > 1:
        between = f"1.{minor_version(running) + (1 if gap > 0 else -1)}"
        cause = f"Kubernetes cannot go from {running} to {wanted} in one step"
        raise StackwireError(cause, f"Deploy a {between} version first.")
