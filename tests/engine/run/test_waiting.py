"""Instances that only wait for their pods: what they give up, and what a stop leaves of them."""

import json
import signal

import pytest

from harness.polling import eventually
from tests.support.project import web

pytestmark = pytest.mark.node


def gated(**args):
    """Its pod is ready once the test has opened the gate."""
    probe = {"command": ["test", "-e", "/tmp/open"], "period": 1}
    return web(probes={"readiness": probe}, **args)


def running(app):
    pods = json.loads(app.kubectl("get", "pods", "-ojson"))["items"]
    return sorted(pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running")


def open_gates(app):
    for pod in running(app):
        app.kubectl("exec", pod, "--", "touch", "/tmp/open")


def runs_pulumi(app):
    return any(
        "pulumi" in each.info["cmdline"][0] for each in app.processes() if each.info["cmdline"]
    )


def test_more_instances_wait_than_there_are_places_and_none_keeps_pulumi(app):
    app.write(a=gated(), b=gated(), c=gated())
    run = app.start("run-graph", "--parallel=2")
    eventually(lambda: len(running(app)) == 3 and not runs_pulumi(app))
    assert run.poll() is None
    open_gates(app)
    assert run.wait(60) == 0
    assert app.run().changed == {}


@pytest.mark.heavy("waiting")
def test_one_place_means_one_instance_at_a_time(app):
    app.write(a=gated(), b=gated())
    run = app.start("run-graph", "--parallel=1")
    eventually(lambda: running(app) and not runs_pulumi(app))
    assert len(app.names("deployments")) == 1
    open_gates(app)
    eventually(lambda: len(running(app)) == 2)
    open_gates(app)
    assert run.wait(60) == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.heavy("waiting")
def test_a_wait_that_is_cut_off_is_taken_up_by_the_next_run(app, stop):
    app.write(a=gated())
    run = app.start("run-graph")
    eventually(lambda: running(app) and not runs_pulumi(app))
    pods = running(app)
    run.send_signal(stop)
    assert run.wait(30) != 0
    assert "a" in app.preview().changed

    open_gates(app)
    assert app.run().results["a"] == "done"
    assert running(app) == pods
    assert app.run().changed == {}


@pytest.mark.heavy("waiting")
def test_a_wait_that_runs_out_of_time_is_undone_by_the_earlier_graph(app):
    app.write(a=web()).run()
    failed = app.write(a=gated(settings={"timeout": 8})).run(status=1)
    assert "8" in failed.steps["a"]["reason"]
    assert app.write(a=web()).run().changed == {"a": "update"}
    container = app.get("deployment", "a")["spec"]["template"]["spec"]["containers"][0]
    assert "readinessProbe" not in container


@pytest.mark.heavy("waiting")
def test_a_wait_that_outlasts_its_lock_does_not_overwrite_the_next_runs_state(app):
    app.write(a=gated())
    sleeper = app.start("run-graph")
    eventually(lambda: running(app) and not runs_pulumi(app))
    eventually(lambda: len(app.processes()) == 3)  # The engine, fork server and update host.
    sleeper.send_signal(signal.SIGSTOP)
    app("unlock", "--yes")
    app.write(a=web("newer")).run()
    sleeper.send_signal(signal.SIGCONT)
    assert sleeper.wait(60) != 0
    assert app.preview().changed == {}
