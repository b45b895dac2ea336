"""The designer as a console, on the real engine."""

from pathlib import Path

import pytest

from harness.polling import eventually
from stackwire import StackwireError
from stackwire_engine import Engine
from tests.support.designer import Tmux, designing, synchronous
from tests.support.project import instance, note, placed, volume, web
from tests.support.stores import backup, on, psql, served, storage


@pytest.mark.node
def test_in_tmux_it_deploys_to_the_sandbox_and_opens_a_shell_in_the_pod(
    app, cluster, tmp_path, monkeypatch
):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    host = f"{app.namespace}.localhost"
    app.write(
        cluster=instance("k8s.existing-cluster", namespace=app.namespace),
        web=web(replicas=2, route={"hosts": [host]}),
    )
    with Tmux(app.folder) as tmux:
        tmux.after("k8s.workload", "s")
        tmux.after("embedded cluster", "p")
        tmux.resize(120, 160)  # Room for every field of the plan.
        tmux.after("Apply in sandbox?", "s")
        tmux.after("replicas: 2", "a")
        tmux.resize(120, 40)
        tmux.after("▶ running")
        tmux.after("applying · 1 of 2 · 0:")
        tmux.after("2 created")
        tmux.after(f"http://{host}", "c")
        tmux.after("✓ 2/2", "Right", "Right", "t")
        eventually(lambda: cluster.page(host) == "hello")
        tmux.after("Which pod?", "Enter")
        tmux.after("/ #", "echo $((6 * 7)) in $(hostname); sleep 600", "Enter")
        tmux.after("42 in web-", "C-c")
        tmux.after("^C", "vi /tmp/note", "Enter")
        tmux.after("- /tmp/note", "i")
        tmux.paste("pasted q")
        tmux.after("pasted q", "Escape")
        tmux.after("- /tmp/note [Modified]", ":wq", "Enter")
        tmux.after("42 in web-")
        tmux.resize(80, 24)
        tmux.after("/ #", "clear; sleep 1; echo $(cat /tmp/note) $(stty size); seq 60", "Enter")
        # The echo of the command ends in 60 too, and is on the screen until `clear` runs.
        tmux.after("▏59\n▏60\n", *["S-PPage"] * 8)
        tmux.after("pasted q 20 79", "C-]")
        assert [path.name for path in Path(temporary).glob("stackwire-*/*")] == [
            "cluster.kubeconfig"
        ]
        tmux.after("p preview", "q")
        eventually(lambda: not app.processes())
    assert list(temporary.iterdir()) == []


@pytest.mark.cluster
@synchronous
async def test_cards_show_every_state_of_a_run(project):
    project.write(a=note(), b=note("a", fault="fail"), gone=note()).run(status=1)
    project.write(a=note(text="edited"), b=note("a", fault="fail"), fresh=note())
    async with designing(project) as user:
        for words in ("~ changed", "✗ failed", "+ new", "- left the file"):
            await user.waits_for(words)
        (project.folder / "hold-a").touch()
        await user.presses("p")
        await user.waits_for('args.text "" → "edited"')
        assert "To prune" in user.screen
        await user.presses("a")
        await user.waits_for("working")
        await user.presses("ctrl+c")
        # A card says so before the run has ended.
        await user.waits_for("─ Result ─")
        assert "interrupted" in user.screen
        (project.folder / "hold-a").unlink()
        await user.presses("c", "right", "P")
        await user.waits_for("Apply in default?")
        await user.presses("a")
        await user.waits_for("1 updated")
        await user.presses("O")
        await user.answers("Which output", "a.note")
        await user.waits_for("text: edited")
        await user.presses("c", "g")
        await user.waits_for("update done")
        await user.presses("c", "H")
        await user.waits_for("interrupted")
        await user.presses("escape", "X")
        await user.waits_for("depends on what is destroyed")
        await user.presses("d")
        await user.waits_for("2 deleted")


@synchronous
async def test_a_plan_shows_its_data_loss_first_and_a_yes_accepts_it(spare_app):
    spare_app.write(data=volume()).run()
    async with designing(spare_app) as user:
        await user.presses("X")
        await user.waits_for("To allow it: --allow-data-loss data")
        await user.waits_for("and lose the data")
        await user.presses("d")
        await user.waits_for("2 deleted")
    assert spare_app.names("pvc") == []


@synchronous
@pytest.mark.heavy("designer")
async def test_drift_shows_on_the_card_and_is_repaired(app):
    app.write(web=web(replicas=0)).run()
    app.kubectl("set", "env", "deployment/web", "GREETING=tampered")
    async with designing(app) as user:
        await user.presses("R")
        await user.waits_for('"hello" → "tampered"')
        await user.presses("c")
        await user.waits_for("≠ drifted")
        await user.presses("colon")
        await user.answers("Commands", "repair drift")
        await user.waits_for("Apply in default?")
        await user.presses("a")
        await user.waits_for("1 updated")
        await user.waits_for("≠ drifted", gone=True)
    app("drift")


@pytest.mark.cluster
@synchronous
@pytest.mark.heavy("designer")
async def test_a_failure_after_the_apply_is_not_called_no_change(project, monkeypatch):
    run = Engine.run

    def run_and_then_fail(*args, **options):
        run(*args, **options)
        raise StackwireError("the lock could not be released")

    monkeypatch.setattr(Engine, "run", run_and_then_fail)
    async with designing(project.write(a=note())) as user:
        await user.presses("p")
        await user.waits_for("Apply in default?")
        await user.presses("a")
        await user.waits_for("failed partway")


@pytest.mark.cluster
@synchronous
async def test_the_history_shows_what_a_revision_changed_and_rolls_back(project):
    project.write(a=note(text="old")).run()
    project.write(a=note(text="new")).run()
    written = (project.folder / "graph.yaml").read_text()
    async with designing(project) as user:
        await user.presses("H")
        await user.waits_for("Revisions")
        await user.presses("enter")
        await user.waits_for('+   text: "new"')
        await user.presses("c", "H")
        await user.answers("Revisions", "1")
        await user.waits_for("Revision 1")
        await user.presses("r")
        await user.waits_for('args.text "new" → "old"')
        await user.waits_for("waiting for your answer")
        await user.presses("r")
        await user.waits_for("not rolled back")
        await user.waits_for("~ changed")
    assert project.outputs()["a"]["note"]["text"] == "old"
    assert (project.folder / "graph.yaml").read_text() == written


@pytest.mark.cluster
@synchronous
@pytest.mark.heavy("designer")
async def test_an_edit_during_a_run_is_said_to_be_unsaved(project):
    project.write(a=note(), b=note())
    (project.folder / "hold-a").touch()
    async with designing(project) as user:
        await user.presses("p")
        await user.waits_for("Apply in default?")
        await user.presses("a")
        await user.waits_for("working")
        await user.goes_to("b")
        await user.presses("delete")
        await user.waits_for("● unsaved")
        (project.folder / "hold-a").unlink()
        await user.waits_for("Your edits are not saved yet")


@pytest.mark.cluster
@synchronous
async def test_a_missing_var_is_asked_for_and_a_failure_can_be_retried(project):
    prod = {"vars": {"greeting": "prod"}}
    top = {"format": 2, "vars": {"greeting": None, "n": None}, "environments": {"prod": prod}}
    a = note(text="${{ vars.greeting }}", seconds="${{ vars.n }}")
    project.write(top, a=a, b=note("a", fault="fail"))
    async with designing(project) as user:
        await user.presses("p")
        await user.answers("the var greeting", "hi")
        await user.answers("the var n", "x")
        await user.waits_for("seconds")
        await user.presses("backspace", "0", "enter")
        await user.waits_for("Apply in default?")
        await user.presses("a")
        await user.waits_for("─ Result ─")
        assert all(answer in user.screen for answer in ("Logs", "Retry"))
        assert "Roll back" not in user.screen
        await user.clicks("Retry")
        await user.waits_for("Apply in default?")
        await user.presses("a")
        await user.clicks(" Logs")
        await user.waits_for("Last run of b")
        in_prod, _ = user.app.workspace.document.check(
            "prod", user.text.replace("${{ vars.n }}", "0")
        )
        assert in_prod.instances["a"].args.text == "prod"
    assert project.outputs()["a"]["note"]["text"] == "hi"


@pytest.mark.cluster
@pytest.mark.heavy("designer")
def test_in_tmux_quitting_during_a_run_says_what_is_unfinished(project):
    project.write(a=note(), b=note("a"))
    (project.folder / "hold-a").touch()
    with Tmux(project.folder) as tmux:
        tmux.after("p preview", "p")
        tmux.after("Apply in default?", "a")
        tmux.after("working", "q")
        tmux.after("Stop", "s")
        tmux.after("stopped before it finished a, b")


@synchronous
async def test_a_selection_becomes_a_composite_and_nothing_is_replaced(spare_app):
    spare_app.write({"format": 2}, data=volume(), settings=placed("k8s.config-map")).run()
    async with designing(spare_app) as user:
        for name in ("data", "settings"):
            await user.goes_to(name)
            await user.presses("space")
        await user.presses("C")
        await user.answers("The composite's name", "store")
        await user.waits_for("Wrote store.yaml")
        await user.presses("ctrl+s")
    plan = spare_app.preview()
    assert "store/data" in plan.steps
    assert plan.changed == {}


@pytest.mark.node
@pytest.mark.heavy("designer")
@synchronous
async def test_a_card_backs_up_its_rows_and_restores_them(app):
    app.write(
        db=served("postgres"),
        orders=on("db", "postgres.database"),
        nightly=backup("postgres.backup", "orders"),
        **storage(),
    ).run()
    psql(app, "orders", "CREATE TABLE t AS SELECT 'kept' AS c")
    async with designing(app) as user:
        await user.goes_to("orders")
        await user.presses("B")
        await user.waits_for("nightly: ")
        psql(app, "orders", "UPDATE t SET c = 'spoiled'")
        await user.presses("colon")
        await user.answers("Commands", "restore a backup")
        await user.answers("Restore nightly from", "")
        await user.waits_for("Restore in default?")
        await user.presses("r")
        await user.waits_for("1 updated")
    assert psql(app, "orders", "TABLE t") == "kept"
