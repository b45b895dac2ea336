"""What an object's live fields say about its health."""

from stackwire import Health
from stackwire_units.kit.k8s.access.api import Live
from stackwire_units.kit.k8s.waits.pods import container_statuses, is_ready, trouble_in_containers
from stackwire_units.kit.k8s.waits.watch import condition

LASTING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
KINDS_WITH_PODS = (*LASTING_KINDS, "Job", "CronJob")
_APPLYING_BY_UPDATE = ("helm", "kubectl-client-side-apply", "kubectl-create")


def verdict_on(kind: str, name: str, live: Live | None, pods: list[Live]) -> Health:
    label = f"{kind} {name}"
    if live is None:
        # A Job's TTL may have removed it.
        return Health("well") if kind == "Job" else Health("gone", cause=f"{label} is gone")
    if "deletionTimestamp" in live["metadata"]:
        return Health("gone", cause=f"{label} is being deleted")
    if kind in LASTING_KINDS:
        return _of_replicas(kind, live, pods)
    if kind == "Job":
        return _of_a_job(live, pods)
    if kind == "CronJob":
        return _of_a_cron_job(live, pods)

    status = live.get("status")
    if not isinstance(status, dict):
        return Health("well")
    if status.get("phase") == "Lost":
        return Health("unwell", cause=f"{label} has lost its volume")
    ready = condition(live, "Ready")
    if ready.get("status") == "False" and ready.get("reason") != "PodCompleted":
        why = ready.get("message") or ready.get("reason") or "it says no more"
        return Health("unwell", "not ready", f"{label} is not ready: {why}")
    return Health("well")


def state_of(pod: Live) -> str:
    """Return the word that `kubectl get pods` has for it."""
    if "deletionTimestamp" in pod["metadata"]:
        return "Terminating"
    waiting = (each.get("state", {}).get("waiting", {}) for each in container_statuses(pod))
    reason = next((each["reason"] for each in waiting if "reason" in each), None)
    return str(reason or pod.get("status", {}).get("phase", "Pending"))


def _of_replicas(kind: str, live: Live, pods: list[Live]) -> Health:
    is_on_nodes = kind == "DaemonSet"
    status = live.get("status", {})
    wanted = status.get("desiredNumberScheduled", 0) if is_on_nodes else live["spec"]["replicas"]
    alive = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    ready = sum(map(is_ready, alive))
    summary = f"{ready}/{wanted}"
    if not (wanted or is_on_nodes or _has_declared_replicas(live)):
        return Health("unwell", summary, "scaled to zero by hand")
    if trouble := _first_trouble(alive):
        return Health("unwell", summary, trouble)
    if ready < wanted:
        refusal = condition(live, "ReplicaFailure").get("message")
        return Health("unwell", summary, refusal or f"{wanted - ready} of {wanted} not ready")
    if condition(live, "Progressing").get("status") == "False":
        return Health("unwell", summary, "its rollout is stuck")
    return Health("well", f"{summary} rolling" if ready < len(alive) else summary)


def _has_declared_replicas(live: Live) -> bool:
    """Whether the number of pods is what a manifest says, and not what someone has scaled it to."""
    return any(
        "f:replicas" in entry.get("fieldsV1", {}).get("f:spec", {})
        and (entry["operation"] == "Apply" or entry["manager"] in _APPLYING_BY_UPDATE)
        and not entry["manager"].startswith("by-")
        for entry in live["metadata"].get("managedFields", ())
    )


def _of_a_job(live: Live, pods: list[Live]) -> Health:
    if condition(live, "Complete").get("status") == "True":
        return Health("well", "done")
    if (failed := condition(live, "Failed")).get("status") == "True":
        return Health("unwell", "failed", _first_trouble(pods) or failed.get("message", ""))
    if trouble := _first_trouble(pods):
        return Health("unwell", "stuck", trouble)
    return Health("well", "suspended" if live["spec"].get("suspend") else "running")


def _of_a_cron_job(live: Live, pods: list[Live]) -> Health:
    status = live.get("status", {})
    if status.get("active"):
        pending = [pod for pod in pods if pod.get("status", {}).get("phase") == "Pending"]
        trouble = _first_trouble(pending)
        return Health("unwell", "stuck", trouble) if trouble else Health("well", "running")
    if status.get("lastScheduleTime", "") > status.get("lastSuccessfulTime", ""):
        return Health("unwell", "failed", f"its run at {status['lastScheduleTime']} failed")
    return Health("well", "suspended" if live["spec"].get("suspend") else "scheduled")


def _first_trouble(pods: list[Live]) -> str:
    for pod in pods:
        scheduled = condition(pod, "PodScheduled")
        if scheduled.get("reason") == "Unschedulable":
            return f"cannot be scheduled: {scheduled.get('message')}"
        if trouble := trouble_in_containers(pod):
            return trouble.cause
    return ""
