"""Readiness waits for workloads and Jobs, which fail early and with the cause if a pod is stuck.

The Pulumi provider's own waits would run until their timeout, and report no cause.
"""

import time
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from stackwire import Credential, Secret, StackwireError
from stackwire.values.redaction import redactor
from stackwire_units.kit.k8s.api import Api, Forbidden, Live, api_for
from stackwire_units.kit.k8s.manifests import HELD_ANNOTATION, PLAIN_KEYS_ANNOTATION, annotations_of

_LONG_WAIT_SECONDS = 0.5
# Much more log is read than is quoted, so that no secret is truncated before it is masked.
_BYTES_READ = 1 << 20
_CHARACTERS_QUOTED = 4000
_FAILED_PROBE = "Unhealthy"
_STARTING_REASONS = ("ContainerCreating", "PodInitializing")
_BLOCKING_EVENTS = ("FailedMount", "FailedCreatePodSandBox")
_JOB_REMEDY = "Fix the cause, and run again."
# Without a readiness probe, a container that crashes at once counts as ready until the kubelet
# notices.
_UNPROBED_READY_SECONDS = 2
_SECONDS_BEFORE_EVENTS = 3
# Checking the pods takes three requests, and a hundred workloads may be polled at once.
_POD_POLL_SECONDS = 1.5


class ObjectDeleted(StackwireError):
    """The object that a `Watch` polls has been deleted."""


@dataclass(frozen=True)
class Watch:
    """Polls one Kubernetes object, in order to wait for a condition."""

    api: Api
    path: str
    progress: Callable[[str], None]
    _on_long_wait: Callable[[], None] = field(default=lambda: None, kw_only=True)

    def read(self) -> Live:
        """Return the current live object. Raises if the object has been deleted."""
        if live := self.api.get(self.path):
            return live
        raise ObjectDeleted(f"{self.path} was deleted while it was being deployed", "Run again.")

    def until(self, is_done: Callable[[Live, float], bool]) -> Live:
        """Poll the object, and return it once `is_done` returns True.

        `is_done` receives the object and the elapsed seconds. It may raise to give up, and should
        call `progress` to say what it is waiting for. The instance's timeout also ends the wait.
        """
        started = time.monotonic()
        while True:
            elapsed = time.monotonic() - started
            live = self.read()
            if is_done(live, elapsed):
                return live
            if elapsed > _LONG_WAIT_SECONDS:
                self._on_long_wait()
            time.sleep(min(0.15 + elapsed / 30, 1))

    def now(self) -> str:
        """Return the cluster's current resource version, to pass to `last_seen` later."""
        listing = self.api.get(self.path.rpartition("/")[0], limit="1") or {}
        return str(listing.get("metadata", {}).get("resourceVersion", ""))

    def last_seen(self, since: str) -> Live | None:
        """Return the final state of the deleted object.

        Returns None if the object has not changed since the resource version `since`.
        """
        collection, _, name = self.path.rpartition("/")
        query = {"resourceVersion": since, "fieldSelector": f"metadata.name={name}"}
        changes = list(self.api.changes(collection, 1, **query))
        if not changes:
            return None
        change, live = changes[-1]
        if change == "ERROR":
            cause = (
                f"{self.path} was deleted, and the cluster's history no longer has its final state"
            )
            raise StackwireError(cause, "Run again.")
        return live

    def events(self, about: Live) -> list[Live]:
        """Return the events about an object, oldest first.

        The list is empty if the user lacks permission to read events.
        """
        metadata = about["metadata"]
        try:
            path = f"/api/v1/namespaces/{metadata.get('namespace', 'default')}/events"
            events = self.api.items(path, fieldSelector=f"involvedObject.uid={metadata['uid']}")
        except Forbidden:
            return []
        return sorted(
            events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or ""
        )


def condition(live: Live, kind: str) -> Live:
    """Return the entry of type `kind` in an object's `status.conditions`, or an empty dict."""
    return next(
        (
            entry
            for entry in live.get("status", {}).get("conditions") or ()
            if entry["type"] == kind
        ),
        {},
    )


def event_lines(events: list[Live]) -> list[str]:
    """Return the latest events as lines for an error message."""
    lines = dict.fromkeys(
        f"  {event.get('reason')}: {event.get('message', '').strip()}" for event in events
    )
    return ["events:", *list(lines)[-6:]] if lines else []


def wait_for_object(
    kubeconfig: Credential,
    identity: tuple[str, str, str | None, str],
    wait: Callable[[Watch], Live],
    progress: Callable[[str], None],
) -> Live:
    """Run `wait` on a `Watch` of the object.

    All arguments except `progress` can be pickled, so that the engine's process can run the wait.
    """
    api = api_for(kubeconfig)
    return wait(Watch(api, api.path(*identity), progress))


class PodProblem(NamedTuple):
    cause: str
    remedy: str
    container: str = ""
    """The name of a container that has run and ended, whose log may show why. Otherwise empty."""
    may_recover: bool = False
    """Whether the container has crashed only once or is running again, and so is not stuck yet."""
    message: str = ""
    """The container's termination message.

    It may contain a secret, so it is not part of `cause`.
    """


class StuckPodTimer:
    """Detects that a pod has had the same problem for too long.

    A pod's timer restarts when its problem changes.
    """

    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._since: dict[str, tuple[str, float]] = {}

    def has_expired(self, pod: Live, problem: PodProblem | None, elapsed: float) -> bool:
        uid = pod["metadata"]["uid"]
        if problem is None:
            self._since.pop(uid, None)
            return False
        # The wording of the cause varies between polls, so the remedy identifies the problem.
        if self._since.get(uid, ("", 0))[0] != problem.remedy:
            self._since[uid] = problem.remedy, elapsed
        return not problem.may_recover and elapsed - self._since[uid][1] >= self._seconds


def is_ready(pod: Live) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def pod_problem(pod: Live, watch: Watch, *, read_events: bool) -> PodProblem | None:
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        if any(
            event.get("reason") in ("TriggeredScaleUp", "Nominated") for event in watch.events(pod)
        ):
            return None  # An autoscaler is adding a node.
        return PodProblem(
            f"cannot be scheduled: {scheduled.get('message')}",
            "Check the pod's resource requests, volumes and node placement.",
        )
    if problem := container_problem(pod):
        return problem
    if read_events and pod.get("status", {}).get("phase") == "Pending":
        for event in watch.events(pod)[-1:]:
            if event.get("reason") in _BLOCKING_EVENTS:
                return PodProblem(
                    f"cannot start: {event.get('message')}", "Check the pod's volumes and its node."
                )
    return None


def container_statuses(pod: Live) -> list[Live]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def container_problem(pod: Live) -> PodProblem | None:
    problems = filter(None, map(_problem_in_status, container_statuses(pod)))
    return min(problems, key=lambda problem: problem.may_recover, default=None)


def controller_of(pod: Live) -> tuple[str, str]:
    """Return the kind and the name of the workload that a pod belongs to."""
    owners = (
        reference
        for reference in pod["metadata"].get("ownerReferences", ())
        if reference.get("controller")
    )
    owner = next(owners, {"kind": "", "name": ""})
    stem, _, suffix = owner["name"].rpartition("-")
    if owner["kind"] == "ReplicaSet":
        return "Deployment", stem
    # A CronJob's Jobs end in the minutes since 1970. A suffix that starts with 20 is a date that a
    # person has chosen.
    if (
        owner["kind"] == "Job"
        and len(suffix) == 8
        and suffix.isdigit()
        and not suffix.startswith("20")
    ):
        return "CronJob", stem
    return owner["kind"], owner["name"]


def has_ended(pod: Live) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def pod_error(pod: Live, problem: PodProblem, watch: Watch) -> StackwireError:
    cause = f"the pod {pod['metadata']['name']} {problem.cause}"
    lines = _pod_diagnostics(pod, watch, problem.container, problem.message)
    return StackwireError("\n".join([cause, *lines]), problem.remedy)


def completed(watch: Watch, patience: int = 20, since: str = "") -> Live:
    """Wait for a Job to succeed. Raise if it fails, or if a pod is stuck for `patience` seconds.

    A Job with a TTL may be deleted as soon as it ends. For such a Job, pass as `since` the result
    of `Watch.now()` from before the Job was applied.
    """
    try:
        return _wait_for_job(watch, patience)
    except ObjectDeleted:
        if not since:
            raise
        job = watch.last_seen(since)
    if job is None or condition(job, "Complete").get("status") == "True":
        return job or {}  # No change since then means that the Job finished in an earlier run.
    why = condition(job, "Failed").get("message", "it was deleted before it had finished")
    raise StackwireError(
        f"the Job {job['metadata']['name']} failed, and is gone: {why}", _JOB_REMEDY
    )


def rolled_out(watch: Watch, patience: int = 20) -> Live:
    """Wait until a Deployment, StatefulSet or DaemonSet has rolled out.

    Raises if a pod is stuck for `patience` seconds.
    """
    timer = StuckPodTimer(patience)
    ready_since: float | None = None
    checked_at = 0.0
    note = ""

    def check_pods(live: Live, elapsed: float) -> str:
        """Describe why the new pods are not ready. Raises if a pod has been stuck for too long."""
        found = ""
        for pod in _new_pods(live, watch):
            problem = pod_problem(pod, watch, read_events=elapsed > _SECONDS_BEFORE_EVENTS)
            if timer.has_expired(pod, problem, elapsed) and problem:
                raise pod_error(pod, problem, watch)
            if problem:
                found = f": a pod {problem.cause}"
            elif elapsed > patience and not is_ready(pod) and not found:
                found = "".join(f": {event.get('message')}" for event in watch.events(pod)[-1:])
        if elapsed > patience:
            _raise_if_rollout_failed(live, watch)
        return found

    def is_done(live: Live, elapsed: float) -> bool:
        nonlocal ready_since, checked_at, note
        ready, wanted, is_complete = _rollout_progress(live)
        if is_complete:
            ready_since = elapsed if ready_since is None else ready_since
            if (
                not wanted
                or _has_readiness_probes(live)
                or elapsed - ready_since >= _UNPROBED_READY_SECONDS
            ):
                return True
            watch.progress(f"{ready} of {wanted} pods ready")
            return False
        ready_since = None
        if elapsed >= checked_at + _POD_POLL_SECONDS:
            checked_at = elapsed
            note = check_pods(live, elapsed)
        watch.progress(f"{ready} of {wanted} pods ready{note}")
        return False

    return watch.until(is_done)


def _pod_diagnostics(pod: Live, watch: Watch, container: str = "", message: str = "") -> list[str]:
    """Return a pod's events, and a container's termination message and log, with secrets masked."""
    events = watch.events(pod)
    try:
        masked = redactor(list(_secrets_used_by(pod, watch.api)))
    except StackwireError:
        # Until a container has started, the pod's events cannot contain a secret.
        if container or any(event.get("reason") == _FAILED_PROBE for event in events):
            return [
                "events and log are not quoted: the pod's Secrets cannot be read, so cannot be "
                "masked"
            ]
        return event_lines(events)
    lines = list(map(masked, event_lines(events)))
    log = _last_log(pod, container, watch.api) if container else ""
    for title, text in (("termination message:", message), ("last log lines:", log)):
        if quoted := masked(text)[:_CHARACTERS_QUOTED].rstrip():
            lines += [title, *(f"  {line}" for line in quoted.splitlines())]
    return lines


def _last_log(pod: Live, container: str, api: Api) -> str:
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}/log"
    limits = {"tailLines": "10", "limitBytes": str(_BYTES_READ)}
    for previous in ("false", "true"):
        with suppress(StackwireError):
            log = api.text(path, container=container, previous=previous, **limits)
            if log.strip() and not log.startswith("unable to retrieve"):
                return log
    return ""


def _secrets_used_by(pod: Live, api: Api) -> Iterator[Secret]:
    """Yield the values of all Secrets that the pod uses.

    They are read from the cluster, since most belong to other instances.
    """
    folder = f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets"
    named = {
        (reference["name"], reference.get("optional"))
        for reference in _secret_references(pod["spec"])
        if reference
    }
    for name, is_optional in named:
        secret = api.get(f"{folder}/{name}")
        if secret is None and not is_optional:
            raise StackwireError(f"there is no Secret {name}")
        if secret is None:
            continue
        plain = annotations_of(secret).get(PLAIN_KEYS_ANNOTATION, "").split(",")
        for encoded in (value for key, value in secret.get("data", {}).items() if key not in plain):
            value = b64decode(encoded).decode(errors="replace")
            yield Secret(value)
            # The tail of a log may contain only some lines of a secret file.
            yield from map(Secret, value.splitlines())


def _secret_references(spec: Live) -> Iterator[Live | None]:
    """Yield each Secret reference in a pod spec, and None for each other source of a value."""
    for container in [*spec.get("initContainers", ()), *spec["containers"]]:
        for variable in container.get("env", ()):
            yield variable.get("valueFrom", {}).get("secretKeyRef")
        for source in container.get("envFrom", ()):
            yield source.get("secretRef")
    for volume in spec.get("volumes", ()):
        if secret := volume.get("secret"):
            yield secret | {"name": secret["secretName"]}
        for source in volume.get("projected", {}).get("sources") or ():
            yield source.get("secret")


def _problem_in_status(container: Live) -> PodProblem | None:
    name = container["name"]
    state = container.get("state", {})
    reason = state.get("waiting", {}).get("reason", "")
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
    if "Image" in reason:
        remedy = "Check the image's name and tag, and that the cluster may pull it."
        return PodProblem(f"cannot get the image {container['image']} ({reason})", remedy)
    if (
        ended
        and not container.get("ready")
        and (ended["exitCode"] or container.get("restartCount"))
    ):
        how = f"{ended.get('reason', 'Error')}, exit code {ended['exitCode']}"
        cause = f"keeps crashing: the container {name} ended ({how})"
        may_recover = "running" in state or not container.get("restartCount")
        return PodProblem(
            cause,
            "Fix the error in the container's log. If the container only needs more time, raise "
            "`patience`.",
            name,
            may_recover,
            ended.get("message", ""),
        )
    if reason and reason not in _STARTING_REASONS:
        return PodProblem(
            f"cannot start: {reason}: {state['waiting'].get('message', '')}",
            "Check the container's settings.",
        )
    return None


def _wait_for_job(watch: Watch, patience: int) -> Live:
    """Wait until the Job ends.

    The Job itself retries a pod that fails. A pod that cannot start never counts against
    `backoffLimit`, so this raises when such a pod has been stuck for `patience` seconds.
    """
    timer = StuckPodTimer(patience)

    def is_done(job: Live, elapsed: float) -> bool:
        is_held = HELD_ANNOTATION in annotations_of(job) and job["spec"].get("suspend")
        if is_held or condition(job, "Complete").get("status") == "True":
            return True
        metadata = job["metadata"]
        failed = condition(job, "Failed").get("status") == "True"
        selector = f"batch.kubernetes.io/controller-uid={metadata['uid']}"
        found = watch.api.items(
            f"/api/v1/namespaces/{metadata['namespace']}/pods", labelSelector=selector
        )
        for pod in sorted(
            found, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True
        ):
            problem = pod_problem(pod, watch, read_events=True)
            if problem and failed:
                cause = problem.cause.replace("keeps crashing", "failed the job")
                raise pod_error(pod, problem._replace(cause=cause, remedy=_JOB_REMEDY), watch)
            if timer.has_expired(pod, problem, elapsed) and problem and not problem.container:
                raise pod_error(pod, problem, watch)
        events = watch.events(job) if failed or (not found and elapsed > patience) else []
        if failed or (events and events[-1].get("reason") == "FailedCreate"):
            cause = (
                f"the Job {metadata['name']} failed: "
                f"{condition(job, 'Failed').get('message', 'its pods cannot be created')}"
            )
            raise StackwireError("\n".join([cause, *event_lines(events)]), _JOB_REMEDY)
        watch.progress(
            f"{job.get('status', {}).get('succeeded', 0)} of "
            f"{job['spec'].get('completions') or 1} pods done"
        )
        return False

    return watch.until(is_done)


def _rollout_progress(live: Live) -> tuple[int, int, bool]:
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


def _has_readiness_probes(live: Live) -> bool:
    return all(
        "readinessProbe" in container
        for container in live["spec"]["template"]["spec"]["containers"]
    )


def _new_pods(live: Live, watch: Watch) -> list[Live]:
    """Return the workload's pods that have the latest template.

    Old pods are left out, since this rollout may be the fix for their problems.
    """
    if live.get("status", {}).get("observedGeneration", 0) < live["metadata"]["generation"]:
        return []
    namespace = live["metadata"]["namespace"]
    selector = ",".join(
        f"{key}={value}" for key, value in live["spec"]["selector"].get("matchLabels", {}).items()
    )
    try:
        found = watch.api.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)
        label, value = _revision_label(live, watch, selector)
    except Forbidden:
        return []
    alive = [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]
    new = [pod for pod in alive if pod["metadata"].get("labels", {}).get(label) == value]
    if live["kind"] == "StatefulSet" and live["spec"]["updateStrategy"]["type"] != "OnDelete":
        _delete_stuck_old_pods([pod for pod in alive if pod not in new], live, watch)
    return new


def _revision_label(live: Live, watch: Watch, selector: str) -> tuple[str, str | None]:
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


def _delete_stuck_old_pods(old_pods: list[Live], live: Live, watch: Watch) -> None:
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
        if is_own and not is_ready(pod) and pod_problem(pod, watch, read_events=True):
            watch.api.delete(
                f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
            )


def _raise_if_rollout_failed(live: Live, watch: Watch) -> None:
    name = f"the {live['kind']} {live['metadata']['name']}"
    if (refusal := condition(live, "ReplicaFailure")).get("status") == "True":
        raise StackwireError(
            f"{name} cannot make pods: {refusal.get('message')}",
            "Check the namespace's quotas and admission policies.",
        )
    is_seen = live.get("status", {}).get("observedGeneration", 0) >= live["metadata"]["generation"]
    if is_seen and condition(live, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        cause = (
            f"{name} has made no progress in {live['spec']['progressDeadlineSeconds']}s "
            "(ProgressDeadlineExceeded)"
        )
        unready = [pod for pod in _new_pods(live, watch) if not is_ready(pod)]
        lines = _pod_diagnostics(unready[0], watch) if unready else []
        raise StackwireError(
            "\n".join([cause, *lines]), "Check the workload's probes, or raise `rollout.deadline`."
        )
    events = watch.events(live)
    if events and events[-1].get("reason") == "FailedCreate":
        raise StackwireError(
            "\n".join([f"{name} cannot make pods", *event_lines(events)]),
            "Check the namespace's quotas and admission policies.",
        )
