"""What keeps an object that is being deleted from going."""

import time
from collections.abc import Callable

from stackwire import StackwireError
from stackwire_units.kit.k8s.access.api import Api, Live
from stackwire_units.kit.k8s.access.refusals import Forbidden
from stackwire_units.kit.k8s.helm.records import mark_of
from stackwire_units.kit.k8s.identity import owner_of
from stackwire_units.kit.k8s.waits.pods import has_ended


def held_by(api: Api, live: Live) -> str | None:
    """Say what holds an object that is being deleted. None for any other."""
    if "deletionTimestamp" not in live["metadata"]:
        return None
    holders = [f"the pod {pod['metadata']['name']}" for pod in pods_mounting(api, live)]
    if live["kind"] == "Namespace":
        conditions = live.get("status", {}).get("conditions", ())
        holders = [
            f"its content ({each['message']})" for each in conditions if each["status"] == "True"
        ]
    holders = holders or [
        f"the finalizer {name}" for name in live["metadata"].get("finalizers", ())
    ]
    return ", ".join(holders) or "the cluster, which is at work on it"


def stop_readers(api: Api, live: Live, owner: str) -> None:
    """Stop that owner's pods which mount a claim that is being deleted.

    Their controllers make new pods at once. Those cannot be scheduled, and so hold nothing, until
    the claim is back.
    """
    if "deletionTimestamp" not in live["metadata"]:
        return
    for pod in pods_mounting(api, live):
        metadata = pod["metadata"]
        is_own = owner_of(pod) == owner or _is_controlled_for(api, pod, owner)
        if is_own and "deletionTimestamp" not in metadata:
            api.delete(api.path("v1", "Pod", metadata["namespace"], metadata["name"]))


def require_unused(
    api: Api, volume: Live, progress: Callable[[str], None], ignored_prefix: str = ""
) -> None:
    """Wait for a volume's terminating pods, and raise if a pod runs.

    A pod whose name starts with `ignored_prefix` does not count.
    """
    while True:
        pods = (pod["metadata"] for pod in pods_mounting(api, volume) if not has_ended(pod))
        users = [
            each
            for each in pods
            if not (ignored_prefix and each["name"].startswith(ignored_prefix))
        ]
        if not users:
            return
        if running := [each["name"] for each in users if "deletionTimestamp" not in each]:
            raise StackwireError(
                f"the pod {running[0]} uses the volume {volume['metadata']['name']}, "
                "and its workload is not wired to the volume",
                "Stop that pod, and try again.",
            )
        progress(f"waiting for the pod {users[0]['name']} to end")
        time.sleep(0.2)


def own_bare_pods(api: Api, live: Live) -> list[Live]:
    """Return the pods that mount a volume, and that its graph has made with no controller."""
    owner = mark_of(api, live)
    pods = (pod for pod in pods_mounting(api, live) if owner and owner_of(pod) == owner)
    return [pod | {"apiVersion": "v1", "kind": "Pod"} for pod in pods]


def pods_mounting(api: Api, live: Live) -> list[Live]:
    if live["kind"] != "PersistentVolumeClaim":
        return []

    def mounts_it(pod: Live) -> bool:
        claims = (
            volume.get("persistentVolumeClaim", {}) for volume in pod["spec"].get("volumes", ())
        )
        return "nodeName" in pod["spec"] and any(
            each.get("claimName") == live["metadata"]["name"] for each in claims
        )

    try:
        return list(
            filter(mounts_it, api.items(api.path("v1", "Pod", live["metadata"]["namespace"])))
        )
    except Forbidden:
        return []


def _is_controlled_for(api: Api, live: Live, owner: str) -> bool:
    for reference in live["metadata"].get("ownerReferences", ()):
        path = api.path(
            reference["apiVersion"],
            reference["kind"],
            live["metadata"].get("namespace"),
            reference["name"],
        )
        if reference.get("controller") and (controller := api.get(path)):
            return mark_of(api, controller) == owner or _is_controlled_for(api, controller, owner)
    return False
