from stackwire import StackwireError
from stackwire_units.kit.k8s.access.api import Live
from stackwire_units.kit.k8s.identity import HELD_ANNOTATION, annotations_of
from stackwire_units.kit.k8s.waits import pods
from stackwire_units.kit.k8s.waits.watch import Vanished, Watch, condition, event_lines

_RETRY = "Fix the cause, and run again."


def completed(watch: Watch, patience: int = 20, since: str = "") -> Live:
    """Wait for a Job to succeed. Fail if it fails, or if a pod is stuck for that long.

    A Job with a TTL may be gone at once. For one, pass `Watch.now()` from before it was applied.
    """
    try:
        return _followed(watch, patience)
    except Vanished:
        if not since:
            raise
        job = watch.last_seen(since)
    if job is None or condition(job, "Complete").get("status") == "True":
        return job or {}  # With no trace since then, it was done in an earlier run.
    why = condition(job, "Failed").get("message", "it was deleted before it had finished")
    raise StackwireError(f"the Job {job['metadata']['name']} failed, and is gone: {why}", _RETRY)


def _followed(watch: Watch, patience: int) -> Live:
    """Wait until the Job ends.

    A pod that fails is the Job's to retry. One that cannot start never counts as a try.
    """
    clock = pods.Patience(patience)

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
            trouble = pods.trouble_of(pod, watch, read_events=True)
            if trouble and failed:
                cause = trouble.cause.replace("keeps crashing", "failed the job")
                raise pods.failure(pod, trouble._replace(cause=cause, remedy=_RETRY), watch)
            if clock.has_run_out(pod, trouble, elapsed) and trouble and not trouble.container:
                raise pods.failure(pod, trouble, watch)
        events = watch.events(job) if failed or (not found and elapsed > patience) else []
        if failed or (events and events[-1].get("reason") == "FailedCreate"):
            cause = (
                f"the Job {metadata['name']} failed: "
                f"{condition(job, 'Failed').get('message', 'it cannot make pods')}"
            )
            raise StackwireError("\n".join([cause, *event_lines(events)]), _RETRY)
        watch.progress(
            f"{job.get('status', {}).get('succeeded', 0)} of "
            f"{job['spec'].get('completions') or 1} pods done"
        )
        return False

    return watch.until(is_done)
