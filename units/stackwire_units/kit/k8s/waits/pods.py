"""Why a pod is not running."""

from contextlib import suppress
from typing import NamedTuple

from stackwire import StackwireError
from stackwire_units.kit.k8s.access.api import Live
from stackwire_units.kit.k8s.waits.watch import Watch, condition, event_lines

_ON_ITS_WAY = ("ContainerCreating", "PodInitializing")
_BLOCKING_EVENTS = ("FailedMount", "FailedCreatePodSandBox")


class Trouble(NamedTuple):
    cause: str
    remedy: str
    container: str = ""
    """One that has run, and so may have logged why it ended."""
    may_recover: bool = False
    """It has crashed only once, or is running again. It may then be slow, and is not yet stuck."""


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


def failure(pod: Live, trouble: Trouble, watch: Watch) -> StackwireError:
    lines = [f"the pod {pod['metadata']['name']} {trouble.cause}", *event_lines(watch.events(pod))]
    if trouble.container and (log := _last_log(pod, trouble.container, watch)):
        lines += ["last log lines:", *(f"  {line}" for line in log.splitlines())]
    return StackwireError("\n".join(lines), trouble.remedy)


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
        cause = (
            f"keeps crashing: the container {name} ended ({how}) {ended.get('message', '')}"
        ).rstrip()
        may_recover = "running" in state or not container.get("restartCount")
        return Trouble(
            cause,
            "Fix what its log says. If it only needs time, raise `patience`.",
            name,
            may_recover,
        )
    if reason and reason not in _ON_ITS_WAY:
        return Trouble(
            f"cannot start: {reason}: {state['waiting'].get('message', '')}",
            "Check the container's settings.",
        )
    return None


def _last_log(pod: Live, container: str, watch: Watch) -> str:
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}/log"
    for previous in ("false", "true"):
        with suppress(StackwireError):
            log = watch.api.text(
                path, container=container, tailLines="10", limitBytes="4000", previous=previous
            )
            if log.strip() and not log.startswith("unable to retrieve"):
                return log
    return ""
