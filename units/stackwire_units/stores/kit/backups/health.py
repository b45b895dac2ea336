"""Whether a CronJob's backups succeed, and on time."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from stackwire import Health
from stackwire_units.kit import Live
from stackwire_units.kit.k8s.health.verdicts import verdict_on

_GRACE = timedelta(hours=1)
_TIME_TO_START = timedelta(minutes=1)
_LINES_QUOTED = 3
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def backup_verdict(kind: str, name: str, live: Live | None, pods: list[Live]) -> Health:
    """Judge a backup's CronJob. `pods` are its pods, newest first."""
    general = verdict_on(kind, name, live, pods)
    if not live or general.condition == "gone" or general.summary == "stuck":
        return general
    succeeded = live.get("status", {}).get("lastSuccessfulTime", "")
    if failure := _last_failure(pods, succeeded):
        return Health("unwell", "failed", f"the last backup failed: {failure}")
    deadline = _deadline(live, succeeded or live["metadata"]["creationTimestamp"])
    if general.condition == "well" and deadline and datetime.now(UTC) > deadline:
        last = f"the last succeeded at {succeeded}" if succeeded else "none has succeeded yet"
        return Health("unwell", "overdue", f"a backup is overdue: {last}")
    return general


def _last_failure(pods: list[Live], succeeded: str) -> str:
    """Return what the newest pod that has ended has said, if that pod has failed."""
    for pod in pods:
        status = pod.get("status", {})
        if status.get("phase") == "Succeeded" or pod["metadata"]["creationTimestamp"] < succeeded:
            break
        if status.get("phase") == "Failed":
            states = (each["state"] for each in status.get("containerStatuses", ()))
            ended = next((each["terminated"] for each in states if "terminated" in each), status)
            lines = ended.get("message", "").strip().splitlines()[-_LINES_QUOTED:]
            return "; ".join(lines) or str(ended.get("reason", "its pod has failed"))
    return ""


def _deadline(live: Live, since: str) -> datetime | None:
    """Return when the next backup is overdue. None for a schedule like `@every 2h`."""
    spec = live["spec"]
    schedule = _MACROS.get(spec["schedule"], spec["schedule"]).replace("?", "*")
    start = datetime.fromisoformat(since).astimezone(ZoneInfo(spec.get("timeZone", "UTC")))
    try:
        times = CronSim(schedule, start)
        due = next(times)
        following = next(times)
    except (CronSimError, StopIteration):
        return None
    is_running = bool(live.get("status", {}).get("active"))
    return (following if is_running else min(due + _GRACE, following)) + _TIME_TO_START
