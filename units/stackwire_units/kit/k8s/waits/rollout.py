"""Waits until a workload's new pods are ready, or one of them has been stuck for too long."""

from stackwire import StackwireError
from stackwire_units.kit.k8s.access.api import Live
from stackwire_units.kit.k8s.access.refusals import Forbidden
from stackwire_units.kit.k8s.waits import pods
from stackwire_units.kit.k8s.waits.last_words import last_words
from stackwire_units.kit.k8s.waits.watch import Watch, condition, event_lines

# Without a readiness probe, a container that crashes at once is ready until the kubelet notices.
_SECONDS_TO_TRUST = 2
_SECONDS_BEFORE_EVENTS = 3
# A look takes three requests, and a hundred workloads may be waited for at once.
_SECONDS_BETWEEN_LOOKS_AT_PODS = 1.5


def rolled_out(watch: Watch, patience: int = 20) -> Live:
    """Wait for a Deployment, StatefulSet or DaemonSet. Fail if a pod is stuck for that long."""
    clock = pods.Patience(patience)
    ready_since: float | None = None
    looked_at = 0.0
    note = ""

    def look_at_pods(live: Live, elapsed: float) -> str:
        """Return what keeps them from being ready. Raises if that has lasted too long."""
        found = ""
        for pod in _new_pods(live, watch):
            trouble = pods.trouble_of(pod, watch, read_events=elapsed > _SECONDS_BEFORE_EVENTS)
            if clock.has_run_out(pod, trouble, elapsed) and trouble:
                raise pods.failure(pod, trouble, watch)
            if trouble:
                found = f": a pod {trouble.cause}"
            elif elapsed > patience and not pods.is_ready(pod) and not found:
                found = "".join(f": {event.get('message')}" for event in watch.events(pod)[-1:])
        if elapsed > patience:
            _raise_if_given_up(live, watch)
        return found

    def is_done(live: Live, elapsed: float) -> bool:
        nonlocal ready_since, looked_at, note
        ready, wanted, is_complete = _tally(live)
        if is_complete:
            ready_since = elapsed if ready_since is None else ready_since
            if not wanted or _is_probed(live) or elapsed - ready_since >= _SECONDS_TO_TRUST:
                return True
            watch.progress(f"{ready} of {wanted} pods ready")
            return False
        ready_since = None
        if elapsed >= looked_at + _SECONDS_BETWEEN_LOOKS_AT_PODS:
            looked_at = elapsed
            note = look_at_pods(live, elapsed)
        watch.progress(f"{ready} of {wanted} pods ready{note}")
        return False

    return watch.until(is_done)


def _tally(live: Live) -> tuple[int, int, bool]:
    status = live.get("status", {})
    spec = live["spec"]
    is_seen = status.get("observedGeneration", 0) >= live["metadata"]["generation"]
    if live["kind"] == "DaemonSet":
        wanted = status.get("desiredNumberScheduled", 0)
        total = status.get("currentNumberScheduled", 0)
        updated = status.get("updatedNumberScheduled", 0)
        available = status.get("numberAvailable", 0)
    else:
        wanted = spec["replicas"]
        total = status.get("replicas", 0)
        updated = status.get("updatedReplicas", 0)
        available = status.get("availableReplicas", 0)
    strategy = spec.get("updateStrategy", {})
    held_back = (
        wanted
        if strategy.get("type") == "OnDelete"
        else strategy.get("rollingUpdate", {}).get("partition", 0)
    )
    is_done = is_seen and total == wanted == available and updated >= wanted - held_back
    return (
        max(0, min(updated + held_back, available - (total - updated - held_back))) * is_seen,
        wanted,
        is_done,
    )


def _is_probed(live: Live) -> bool:
    return all("readinessProbe" in each for each in live["spec"]["template"]["spec"]["containers"])


def _new_pods(live: Live, watch: Watch) -> list[Live]:
    """Return the pods of the latest template.

    An old pod's trouble is what this rollout may be about to cure.
    """
    if live.get("status", {}).get("observedGeneration", 0) < live["metadata"]["generation"]:
        return []
    namespace = live["metadata"]["namespace"]
    selector = ",".join(
        f"{key}={value}" for key, value in live["spec"]["selector"].get("matchLabels", {}).items()
    )
    try:
        found = watch.api.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)
        label, value = _revision(live, watch, selector)
    except Forbidden:
        return []
    alive = [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]
    new = [pod for pod in alive if pod["metadata"].get("labels", {}).get(label) == value]
    if live["kind"] == "StatefulSet" and live["spec"]["updateStrategy"]["type"] != "OnDelete":
        _clear_the_way([pod for pod in alive if pod not in new], live, watch)
    return new


def _revision(live: Live, watch: Watch, selector: str) -> tuple[str, str | None]:
    annotations = live["metadata"].get("annotations", {})
    if live["kind"] == "StatefulSet":
        return "controller-revision-hash", live["status"].get("updateRevision")
    if live["kind"] == "DaemonSet":
        return "pod-template-generation", annotations.get(
            "deprecated.daemonset.template.generation"
        )
    revision = "deployment.kubernetes.io/revision"
    path = f"/apis/apps/v1/namespaces/{live['metadata']['namespace']}/replicasets"
    for replica_set in watch.api.items(path, labelSelector=selector):
        if replica_set["metadata"].get("annotations", {}).get(revision) == annotations.get(
            revision
        ):
            return "pod-template-hash", replica_set["metadata"]["labels"]["pod-template-hash"]
    return "pod-template-hash", ""


def _clear_the_way(old_pods: list[Live], live: Live, watch: Watch) -> None:
    """Delete a StatefulSet's old pods that are stuck.

    A StatefulSet never replaces a pod that a bad template left stuck, even once the template is
    fixed.
    """
    if live["spec"]["updateStrategy"].get("rollingUpdate", {}).get("partition"):
        return
    for pod in old_pods:
        is_own = any(
            owner["uid"] == live["metadata"]["uid"]
            for owner in pod["metadata"].get("ownerReferences", ())
        )
        if is_own and not pods.is_ready(pod) and pods.trouble_of(pod, watch, read_events=True):
            watch.api.delete(
                f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
            )


def _raise_if_given_up(live: Live, watch: Watch) -> None:
    name = f"the {live['kind']} {live['metadata']['name']}"
    if (refusal := condition(live, "ReplicaFailure")).get("status") == "True":
        raise StackwireError(
            f"{name} cannot make pods: {refusal.get('message')}", "Check the namespace's rules."
        )
    is_seen = live.get("status", {}).get("observedGeneration", 0) >= live["metadata"]["generation"]
    if is_seen and condition(live, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        cause = (
            f"{name} has made no progress in {live['spec']['progressDeadlineSeconds']}s "
            "(ProgressDeadlineExceeded)"
        )
        unready = [pod for pod in _new_pods(live, watch) if not pods.is_ready(pod)]
        lines = last_words(unready[0], watch) if unready else []
        raise StackwireError(
            "\n".join([cause, *lines]), "Check its probes, or raise `rollout.deadline`."
        )
    events = watch.events(live)
    if events and events[-1].get("reason") == "FailedCreate":
        raise StackwireError(
            "\n".join([f"{name} cannot make pods", *event_lines(events)]),
            "Check the namespace's rules.",
        )
