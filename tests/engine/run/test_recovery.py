"""Signals, kills, lost servers, full disks and locks."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress

import psutil
import pytest

from harness.polling import eventually
from tests.support.project import note
from tests.support.relay import Relay

pytestmark = pytest.mark.cluster
HELD = {"finalizers": ["example.com/held"]}


def held_run(project, **others):
    (project.folder / "hold-a").touch()
    run = project.write(a=note(), b=note("a"), **others).start("run-graph", "--parallel=1")
    eventually(lambda: project.has_started("a"))
    return run


def converges(project):
    (project.folder / "hold-a").unlink()
    result = project.run()
    assert project.run().changed == {}
    return result


def kill_stackwire_alone(project):
    """The worst kill: Pulumi and the provider are left running, with nobody to end them."""
    own = [each for each in project.processes() if "pulumi" not in each.name()]
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in own:
            with suppress(psutil.NoSuchProcess):
                act(process)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_stops_cleanly_and_starts_nothing_new(project, number):
    run = held_run(project, waiting=note())
    run.send_signal(number)
    steps = json.loads(run.communicate()[0])["instances"]
    assert (run.returncode, project.processes(), project.journal()) == (130, [], ["start a"])
    assert {name: step["result"] for name, step in steps.items()} == {
        "a": "failed",
        "b": "blocked",
        "waiting": "blocked",
    }
    assert "Cleared" not in converges(project).err


def test_the_second_signal_kills(project):
    run = held_run(project)
    [pulumi] = [each for each in project.processes() if each.name() == "pulumi"]
    pulumi.suspend()  # So that a clean stop never ends.
    run.send_signal(signal.SIGINT)
    eventually(lambda: "Stopping cleanly" in run.stderr.readline())
    run.send_signal(signal.SIGINT)
    assert "Killing what still runs" in run.stderr.read()
    assert (run.wait(), project.processes()) == (130, [])
    converges(project)


def test_after_kill_9_no_child_lives_on_and_the_dead_locks_are_cleared(project):
    run = held_run(project)
    run.kill()
    eventually(lambda: not project.processes())
    result = converges(project)
    assert f"its holder, pid {run.pid}, is dead" in result.err
    assert "did not finish" in result.steps["a"]["reason"]


def test_an_instance_times_out_and_says_what_it_waited_for(project):
    result = project.write(a=note(seconds=600, settings={"timeout": "10s"}), b=note()).run(status=1)
    assert result.steps["a"]["reason"].startswith("timed out after 10s (working)")
    assert result.results["b"] == "done"


def test_a_second_run_is_refused_and_shown_the_holder(project):
    run = held_run(project)
    for refused in (project.run(status=1), project.destroy(status=1)):
        assert f"@{socket.gethostname()[:8]}" in refused.err
        assert f"(pid {run.pid}) for 0m" in refused.err
    project.preview()
    (project.folder / "hold-a").unlink()
    assert run.wait() == 0


@pytest.mark.heavy("recovery")
def test_runs_that_start_together_never_interleave(project):
    runs = [project.write(a=note(seconds=1), b=note("a")).start("run-graph") for _ in range(3)]
    assert 0 in [run.wait() for run in runs]
    assert project.journal() == ["start a", "end a", "start b", "end b"]


@pytest.mark.heavy("recovery")
def test_a_lock_from_another_host_is_broken_only_when_asked(project):
    project.write(a=note()).run()
    state = project.folder / ".stackwire/state/.pulumi"
    (
        state / "stacks/test/default._lock.1700000000.99.5.elsewhere.mark.ci.runner-7.json"
    ).write_text("{}")
    assert "locked by ci@runner-7 (pid 99) for" in project.run(status=1).err
    project("unlock", status=1)
    assert "ci@runner-7" in project("unlock", "--yes").out

    lock = state / "locks/organization/test/default.a/x.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.write_text(
        json.dumps(
            {"pid": 7, "username": "me", "hostname": "laptop", "timestamp": "2026-01-02T03:04:05Z"}
        )
    )
    assert (
        "locked by me@laptop (pid 7) since 2026-01-02"
        in project.run("--force", status=1).steps["a"]["reason"]
    )
    project("unlock", "--yes")
    project.run("--force")


@pytest.mark.parametrize("parallel", [1, 4])
@pytest.mark.parametrize("then", ["run", "destroy", "run without it"])
def test_an_object_whose_create_was_killed_is_not_orphaned(app, then, parallel):
    # The provider waits for a field that never comes: the object exists, and Pulumi holds only a
    # pending operation. After a shared update, the stack holds only the claim.
    stuck = {
        "annotations": {
            "pulumi.com/waitFor": "jsonpath={.data.never}",
            "pulumi.com/skipAwait": "false",
        }
    }
    app.write(a=app.objects(app.config_map("a", stuck))).start(
        "run-graph", f"--parallel={parallel}"
    )
    eventually(lambda: app.get("configmap", "a"))
    kill_stackwire_alone(app)
    stack = (app.folder / ".stackwire/state/.pulumi/stacks/test/default.a.json").read_text()
    assert ("pending_operations" in stack) == (parallel == 1)
    uid = app.uid("configmap", "a")
    if then == "run":
        app.write(a=app.objects(app.config_map("a"))).run()
        assert app.uid("configmap", "a") == uid
    elif then == "run without it":
        app.write(a=app.objects(app.config_map("other"))).run()
        assert app.names() == ["other"]
    app.destroy()
    assert (app.names(), app.processes()) == ([], [])


@pytest.mark.heavy("recovery")
def test_an_update_that_was_killed_is_undone_by_reverting_the_file(app):
    app.write(a=app.objects(app.config_map("a", key="old"))).run()
    stuck = {
        "annotations": {
            "pulumi.com/waitFor": "jsonpath={.data.never}",
            "pulumi.com/skipAwait": "false",
        }
    }
    run = app.write(a=app.objects(app.config_map("a", stuck, key="new"))).start("run-graph")
    eventually(lambda: app.get("configmap", "a")["data"] == {"key": "new"})
    run.kill()
    run.wait()
    app.write(a=app.objects(app.config_map("a", key="old"))).run()
    assert app.get("configmap", "a")["data"] == {"key": "old"}


@pytest.mark.heavy("recovery")
def test_a_destroy_that_was_cut_off_finishes_from_the_state_alone(app):
    app.write(
        a=app.objects(app.config_map("a")), b=app.objects(app.config_map("b", HELD), after=["a"])
    ).run()
    run = app.start("destroy")
    eventually(lambda: "deletionTimestamp" in app.get("configmap", "b")["metadata"])
    run.kill()
    run.wait()
    assert app.names() == ["a", "b"]
    app.kubectl(
        "patch", "configmap", "b", "--type=merge", "-p", '{"metadata": {"finalizers": null}}'
    )
    assert list(app.write(cluster=None).destroy().changed) == ["b", "a", "cluster"]
    assert app.names() == []


@pytest.mark.heavy("recovery")
def test_a_server_lost_during_a_delete_loses_no_state(app, cluster):
    with Relay(cluster.ports["api"]) as relay:
        (app.folder / "config").write_text(json.dumps(cluster.config(server=relay.server)))
        held = app.objects(app.config_map("a", HELD), settings={"timeout": "15s"})
        app.write(cluster=app.cluster_instance(kubeconfig="config"), a=held).run()
        run = app.start("destroy")
        eventually(lambda: "deletionTimestamp" in app.get("configmap", "a")["metadata"])
        relay.cut()
        assert run.wait() == 1
        assert "cannot be reached" in app.destroy(status=1).steps["a"]["reason"]
        assert app.run(status=1).results == {"cluster": "failed", "a": "blocked"}
        assert app("status", "--json").steps["a"]["state"] == "unfinished"
        relay.is_cut = False
        app.kubectl(
            "patch", "configmap", "a", "--type=merge", "-p", '{"metadata": {"finalizers": null}}'
        )
        app.run()
        assert "deletionTimestamp" not in app.get("configmap", "a")["metadata"]
        app.kubectl(
            "patch", "configmap", "a", "--type=merge", "-p", '{"metadata": {"finalizers": null}}'
        )
        app.destroy()
    assert app.names() == []


@pytest.mark.node
@pytest.mark.heavy("recovery")
def test_a_full_disk_fails_with_its_cause_and_the_next_run_converges(app):
    disk = app.folder / ".stackwire"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
    try:
        app.write(a=app.objects(app.config_map("a"))).run()
        grown = app.objects(app.config_map("a"), app.config_map("big", key="x" * 60_000))
        for spare_bytes in (0, 120_000):
            free = os.statvfs(disk)
            (disk / "filler").write_bytes(bytes(free.f_bavail * free.f_frsize - spare_bytes))
            failed = app.write(a=grown).run(status=1)
            assert re.search("no space left on device|disk has free space", failed.out.lower())
            assert "Traceback" not in failed.err
            (disk / "filler").unlink()
        app.run()
        assert (app.names(), app.run().changed) == (["a", "big"], {})
        app.destroy()
        assert app.names() == []
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
