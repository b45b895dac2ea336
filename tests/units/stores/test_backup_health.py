"""When a backup counts as failed or as overdue."""

from datetime import UTC, datetime, timedelta

import pytest

from stackwire_units.stores.backups.claims import backup_health


def ago(**span):
    return (datetime.now(UTC) - timedelta(**span)).strftime("%Y-%m-%dT%H:%M:%SZ")


def pod(phase, created, message=""):
    ended = {"state": {"terminated": {"message": message}}}
    status = {"phase": phase, "containerStatuses": [ended]}
    return {"metadata": {"creationTimestamp": created}, "status": status}


@pytest.mark.parametrize(
    ("schedule", "status", "pods", "summary"),
    [
        ("@daily", {"lastSuccessfulTime": ago(minutes=5)}, [], "scheduled"),
        ("@daily", {"lastSuccessfulTime": ago(hours=26)}, [], "overdue"),
        ("0 3 * * ?", {}, [], "overdue"),
        ("@every 2h", {}, [], "scheduled"),
        ("@hourly", {"lastSuccessfulTime": ago(minutes=59), "active": [{}]}, [], "running"),
        ("@hourly", {"lastSuccessfulTime": ago(hours=3), "active": [{}]}, [], "overdue"),
        (
            "@daily",
            {"lastSuccessfulTime": ago(minutes=5)},
            [pod("Failed", ago(minutes=9))],
            "scheduled",
        ),
        (
            "@daily",
            {"lastSuccessfulTime": ago(minutes=5), "active": [{}]},
            [pod("Running", ago(minutes=1)), pod("Failed", ago(minutes=2), "no room")],
            "failed",
        ),
    ],
)
def test_the_verdict(schedule, status, pods, summary):
    metadata = {"creationTimestamp": ago(days=9)}
    live = {"metadata": metadata, "spec": {"schedule": schedule}, "status": status}
    health = backup_health("CronJob", "nightly", live, pods)
    assert health.summary == summary
    assert (health.condition == "unwell") == (summary in ("failed", "overdue"))
    assert ("no room" in health.cause) == (summary == "failed")
