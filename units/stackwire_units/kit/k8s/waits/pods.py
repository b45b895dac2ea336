"""Why a pod is not running."""

from typing import NamedTuple

from stackwire import StackwireError
from stackwire_units.kit.k8s.access.api import Live
from stackwire_units.kit.k8s.waits.last_words import last_words
from stackwire_units.kit.k8s.waits.watch import Watch, condition

_ON_ITS_WAY = ("ContainerCreating", "PodInitializing")
_BLOCKING_EVENTS = ("FailedMount", "FailedCreatePodSandBox")


class Trouble(NamedTuple):
    cause: str
    remedy: str
    container: str = ""
    """One that has run, and so may have logged why it ended."""
    may_recover: bool = False
    """It has crashed only once, or is running again. It may then be slow, and is not yet stuck."""
    message: str = ""
    """What was said as the container ended. That may hold a secret, so it is not in the cause."""


class Patience:
    """Says when a pod has had the same trouble for too long.

    One that gets further starts afresh.
    """

    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._since: dict[str, tuple[str, float]] = {}

    def has_run_out(self, pod: Live, trouble: Trouble | None, elapsed: float) -> bool:
        uid = pod["metadata"]["uid"]
        if trouble is None:
            self._since.pop(uid, None)
            return False
        # The cause changes its words from round to round, and the remedy stays.
        if self._since.get(uid, ("", 0))[0] != trouble.remedy:
            self._since[uid] = trouble.remedy, elapsed
        return not trouble.may_recover and elapsed - self._since[uid][1] >= self._seconds


def is_ready(pod: Live) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def trouble_of(pod: Live, watch: Watch, *, read_events: bool) -> Trouble | None:
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        if any(
            event.get("reason") in ("TriggeredScaleUp", "Nominated") for event in watch.events(pod)
        ):
            return None  # An autoscaler is bringing a node.
        return Trouble(
            f"cannot be scheduled: {scheduled.get('message')}",
            "Check its requests, volumes and placement.",
        )
    if trouble := trouble_in_containers(pod):
        return trouble
    if read_events and pod.get("status", {}).get("phase") == "Pending":
        for event in watch.events(pod)[-1:]:
            if event.get("reason") in _BLOCKING_EVENTS:
                return Trouble(
                    f"cannot start: {event.get('message')}", "Check what it mounts, and its node."
                )
    return None


def container_statuses(pod: Live) -> list[Live]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def trouble_in_containers(pod: Live) -> Trouble | None:
    troubles = filter(None, map(_container_trouble, container_statuses(pod)))
    return min(troubles, key=lambda trouble: trouble.may_recover, default=None)


def controller_of(pod: Live) -> tuple[str, str]:
    """Return the kind and the name of the workload that a pod belongs to."""
    owners = (each for each in pod["metadata"].get("ownerReferences", ()) if each.get("controller"))
    owner = next(owners, {"kind": "", "name": ""})
    stem, _, suffix = owner["name"].rpartition("-")
    if owner["kind"] == "ReplicaSet":
        return "Deployment", stem
    # A CronJob names each Job after its minute since 1970. People name theirs after a date.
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


def failure(pod: Live, trouble: Trouble, watch: Watch) -> StackwireError:
    cause = f"the pod {pod['metadata']['name']} {trouble.cause}"
    lines = last_words(pod, watch, trouble.container, trouble.message)
    return StackwireError("\n".join([cause, *lines]), trouble.remedy)


def _container_trouble(container: Live) -> Trouble | None:
    name = container["name"]
    state = container.get("state", {})
    reason = state.get("waiting", {}).get("reason", "")
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
    if "Image" in reason:
        remedy = "Check the image's name and tag, and that the cluster may pull it."
        return Trouble(f"cannot get the image {container['image']} ({reason})", remedy)
    if (
        ended
        and not container.get("ready")
        and (ended["exitCode"] or container.get("restartCount"))
    ):
        how = f"{ended.get('reason', 'Error')}, exit code {ended['exitCode']}"
        cause = f"keeps crashing: the container {name} ended ({how})"
        may_recover = "running" in state or not container.get("restartCount")
        return Trouble(
            cause,
            "Fix what its log says. If it only needs time, raise `patience`.",
            name,
            may_recover,
            ended.get("message", ""),
        )
    if reason and reason not in _ON_ITS_WAY:
        return Trouble(
            f"cannot start: {reason}: {state['waiting'].get('message', '')}",
            "Check the container's settings.",
        )
    return None
