"""Order, skipping and failure, on the real Pulumi engine."""

import pytest

from harness.polling import eventually
from stackwire import load
from stackwire_engine import Engine, Refused
from tests.support.project import note, volume
from tests.support.terminal import AtTerminal

pytestmark = pytest.mark.cluster


def test_an_instance_starts_the_moment_its_inputs_are_ready(project):
    (project.folder / "hold-slow").touch()
    run = project.write(
        slow=note(), a=note(text="a"), b=note("a", text="b"), last=note("slow", "b")
    ).start("run-graph")
    eventually(lambda: project.has_started("b"))
    assert not project.has_started("last")
    (project.folder / "hold-slow").unlink()
    assert run.wait() == 0
    lines = (project.folder / "journal").read_text().splitlines()
    assert len({line.split()[2] for line in lines}) == 4
    assert project.outputs()["last"]["note"]["text"] == "(  (b a))"


def test_parallel_bounds_what_runs_at_once(project):
    project.write(**{name: note(seconds=0.5) for name in "abc"}).run("--parallel=1")
    assert [line.split()[0] for line in project.journal()] == ["start", "end"] * 3


def test_a_failure_blocks_only_what_depends_on_it(project):
    faults = {
        "fail": "it was told to fail\nTell it not to.",
        "crash": "ZeroDivisionError",
        "bad-output": "not a valid Note: text",
        "die": "exited unexpectedly",
    }
    result = project.write(
        **{fault: note(fault=fault) for fault in faults}, b=note("fail"), c=note("b"), free=note()
    ).run(status=1)
    assert result.results == dict.fromkeys(faults, "failed") | {
        "b": "blocked",
        "c": "blocked",
        "free": "done",
    }
    assert result.steps["c"]["reason"] == "fail failed"
    for fault, words in faults.items():
        assert words in result.steps[fault]["reason"]
    assert project("status", "--json").steps["fail"]["state"] == "unfinished"
    assert project.write(
        **{fault: note() for fault in faults}, b=note("fail"), c=note("b"), free=note()
    ).run().changed.keys() == {*faults, "b", "c"}


def test_only_what_changed_runs(project):
    graph = {"a": note(text="a", late=True), "b": note("a"), "c": note("b")}
    project.write(**graph).run()
    project.journal()

    run = project.start("run-graph")
    children = set()
    while run.poll() is None:
        children |= {each.pid for each in project.processes()} - {run.pid}
    assert (run.returncode, children, project.journal()) == (0, set(), [])

    assert project.write(**graph | {"a": note(text="a", late=True, unseen="x")}).run().changed == {
        "a": "update"
    }
    changed = project.write(**graph | {"a": note(text="b", late=True, unseen="x")}).run()
    assert [step["reason"] for step in changed.steps.values()] == [
        'args.text "a" → "b"',
        "input notes changed",
        "input notes changed",
    ]


@pytest.mark.heavy("values")
def test_moving_a_wire_between_two_outputs_reruns_the_reader(project):
    project.write(a=note(), b=note("a.note")).run()
    result = project.write(a=note(), b=note("a.twin")).run()
    assert (result.changed, result.steps["b"]["reason"]) == ({"b": "update"}, "input notes rewired")


def test_only_force_and_dependents(project):
    project.write(a=note(), b=note("a"), c=note("b"), other=note())
    assert list(project.run("--only=b").changed) == ["a", "b"]
    assert list(project.run("--only=b", "--dependents").changed) == ["c"]
    assert list(project.run("--only=b", "--force").changed) == ["b"]
    project.write(a=note(text="new"), b=note("a"), c=note("b"), other=note())
    assert "old outputs of a until they run: b." in project.run("--only=a").err
    assert "Did you mean 'other'?" in project.run("--only=othr", status=2).err
    assert "still depend" in project.destroy("--only=b", status=1).err
    assert list(project.destroy("--only=b", "--dependents").changed) == ["c", "b"]


@pytest.mark.heavy("values")
def test_environments_override_args_and_keep_their_own_state(project):
    project.write(
        {"environments": {"prod": {"instances": {"a": {"args": {"text": "prod"}}}}}},
        a=note(text="base"),
    )
    project.run()
    assert project.run("--env=prod").changed == {"a": "create"}
    project.destroy()
    assert project.outputs() == {}
    assert project.outputs("--env=prod")["a"]["note"]["text"] == "prod"


def test_without_a_terminal_it_refuses_and_at_one_it_asks(project):
    refused = project.write(a=note(seconds=0.5))("run-graph", "--json", status=1)
    assert "--yes" in refused.err
    assert refused.results == {"a": "planned"}
    with AtTerminal("run-graph", project.folder) as declined:
        declined.answer("Apply this? [y/N]", "n\n")
        assert declined.finish() == 1
        assert "+ a  to create" in declined.text
    assert project.journal() == []
    with AtTerminal("run-graph", project.folder) as accepted:
        accepted.answer("Apply this? [y/N]", "y\n")
        assert accepted.finish() == 0
        assert "Applying  0 of 1" in accepted.text
    project("run-graph")
    project("destroy", status=1)
    assert "a" in project.outputs()


def test_a_person_who_confirms_a_plan_accepts_the_data_loss_on_top_of_it(spare_app):
    app = spare_app.write(data=volume())
    app.run()
    assert "`--yes --allow-data-loss data`" in app("destroy", status=1).err
    with pytest.raises(Refused, match="--allow-data-loss data"):
        Engine(load(app.folder)).destroy(confirm=lambda _: True)
    with AtTerminal("destroy", app.folder) as terminal:
        terminal.answer("Data will be lost. Destroy this? [y/N]", "y\n")
        assert terminal.finish() == 0
        assert terminal.text.index("Data would be lost (1)") < terminal.text.index("- data")
    assert app.names("pvc") == []


def test_every_run_leaves_history_and_bounded_logs(project):
    project.write(a=note(fault="flood"), b=note(fault="fail")).run(status=1)
    project.destroy()
    runs = project("history", "--json").json["runs"]
    assert [(run["command"], run["result"]) for run in runs] == [
        ("destroy", "ok"),
        ("run-graph", "failed"),
    ]
    [flooded] = project.folder.glob(f".stackwire/runs/*/{runs[1]['id']}/a.log")
    assert flooded.stat().st_size <= 1 << 20
    assert "the last line" in flooded.read_text()
    assert "delete done" in project("logs", "b", "--run").out
    assert (project.folder / ".stackwire/.gitignore").read_text() == "*\n"


def test_in_the_sandbox_even_the_default_kubeconfig_is_the_sandboxs(project, cluster):
    assert (
        project.write(a=note()).run("--sandbox").steps["a"]["status"]["kubeconfig"]
        == cluster.kubeconfig
    )


@pytest.mark.heavy("loss")
def test_a_change_waits_for_a_deployed_reader_that_cannot_be_planned(project):
    project.write(a=note(text="old"), b=note("a")).run()
    inner = project.write(a=note(text="old", unseen="x"), b=note("a", fault="refuse")).run(status=1)
    assert inner.results == {"a": "done", "b": "failed"}
    held = project.write(a=note(text="new"), b=note("a", fault="refuse")).run(status=1)
    assert held.results == {"a": "blocked", "b": "failed"}
    assert project.outputs()["a"]["note"]["text"] == "old"
    assert project.run("--only=a").changed == {"a": "update"}
