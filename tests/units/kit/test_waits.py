"""When a pod counts as stuck."""

from base64 import b64decode

import pytest

from stackwire_units.kit.k8s.waits import PodProblem, StuckPodTimer
from tests.support.project import placed, web

POD = {"metadata": {"uid": "1"}}
UNSCHEDULED = PodProblem("cannot be scheduled", "Check the requests.")
NO_IMAGE = PodProblem("pull failed", "Check the image.")
CRASHED = PodProblem("crashes", "Fix it.", "main")
RESTARTED = PodProblem("crashes", "Fix it.", "main", may_recover=True)


@pytest.mark.parametrize(
    ("seen", "fails_at"),
    [
        ({0: UNSCHEDULED, 2: None, 90: NO_IMAGE, 100: None, 130: None}, None),
        ({0: UNSCHEDULED, 19: NO_IMAGE, 30: NO_IMAGE, 39: NO_IMAGE}, 39),
        ({0: RESTARTED, 60: RESTARTED}, None),
        ({0: RESTARTED, 10: CRASHED, 21: RESTARTED, 22: CRASHED}, 22),
    ],
    ids=[
        "an autoscaled node, then a transient error",
        "another problem",
        "one crash, then a slow start",
        "a crash loop",
    ],
)
def test_only_the_same_problem_for_too_long_fails(seen, fails_at):
    timer = StuckPodTimer(20)
    assert (
        next((at for at, problem in seen.items() if timer.has_expired(POD, problem, at)), None)
        == fails_at
    )


@pytest.mark.node
@pytest.mark.heavy("clusters")
def test_a_slow_start_after_one_crash_succeeds_and_a_passed_deadline_fails(app):
    script = (
        "[ -e /state/crashed ] || { touch /state/crashed; exit 1; }; sleep 8; exec httpd -f -p 8080"
    )
    probed = {"probes": {"readiness": {"period": 1}}, "patience": 3}
    slow = web(
        command=["sh", "-c", script], volumes={"state": {}}, mounts={"/state": "state"}, **probed
    )
    stalled = web(command=["sleep", "999"], rollout={"deadline": 4}, **probed)
    run = app.write(slow=slow, stalled=stalled).run(status=1)
    assert run.results["slow"] == "done"
    assert "ProgressDeadlineExceeded" in run.steps["stalled"]["reason"]


@pytest.mark.node
def test_a_failed_pod_is_quoted_without_the_secrets_that_it_was_given(app):
    app.kubectl("create", "secret", "generic", "outside", "--from-literal=FILE=hunter1\nhunter2")
    script = (
        'echo "said $MADE $(tail -n1 /outside/FILE)"; echo "wrote $MADE" > /dev/termination-log'
    )
    job = placed(
        "k8s.workload",
        {"config": ["keys", "outside"]},
        kind="Job",
        image="busybox:stable",
        job={"retries": 0},
        env_from=["keys"],
        mounts={"/outside": "outside"},
        command=["sh", "-c", f"{script}; exit 1"],
    )
    unstartable = job | {"args": job["args"] | {"command": ["no-program $(MADE)"]}}
    keys = placed("k8s.secret", generated={"MADE": 20})
    outside = placed("k8s.existing-secret")
    run = app.write(keys=keys, outside=outside, job=job, other=unstartable).run(status=1)
    assert "no-program [secret]" in run.steps["other"]["reason"]
    assert "said [secret] [secret]" in run.steps["job"]["reason"]
    assert "wrote [secret]" in run.steps["job"]["reason"]
    made = b64decode(app.get("secret", "keys")["data"]["MADE"])
    written = [(run.out + run.err).encode(), *app.files().values()]
    assert not any(made in each or b"hunter" in each for each in written)


CONNECTION = """
import stackwire
from stackwire.k8s import Connection

class DatabaseUnit(stackwire.Unit, type="my.database", program="program"):
    class Outputs(stackwire.Outputs):
        connection: Connection

def program(ctx):
    url = stackwire.Secret("postgres://clerk:hunter%40%2F2@db.test:5432/orders")
    parts = {"host": "db.test", "port": 5432, "user": "clerk", "database": "orders"}
    password = stackwire.Secret("hunter@/2")
    connection = Connection(kind="postgres", password=password, url=url, **parts)
    return DatabaseUnit.Outputs(connection=connection)
"""


@pytest.mark.node
def test_a_failed_pod_is_quoted_with_its_connections_address_and_user(app):
    app.put("units.py", CONNECTION)
    job = placed(
        "k8s.workload",
        {"connections": ["db"]},
        kind="Job",
        image="busybox:stable",
        command=["sh", "-c", 'echo "no way to ${DB_URL#*//} as $DB_USER"; exit 1'],
    )
    app.write({"format": 2, "modules": ["units.py"]}, db={"unit": "my.database"}, job=job)
    reason = app.run(status=1).steps["job"]["reason"]
    assert "no way to clerk:[secret]@db.test:5432/orders as clerk" in reason
    assert app.holding("hunter") == []
