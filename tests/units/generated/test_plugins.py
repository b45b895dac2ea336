"""The lifecycle of generated resource units, tested with a native Pulumi provider."""

import json
import signal
from types import SimpleNamespace

import pytest

from harness.polling import eventually
from tests.support.project import instance
from tests.support.providers import add, notes_plugin, write

pytestmark = pytest.mark.cluster


@pytest.fixture
def shelf(project, tmp_path, monkeypatch):
    """The folder that the provider works in, and a way to write a graph for it."""
    folder = tmp_path / "shelf"
    folder.mkdir()
    monkeypatch.setenv("PATH", notes_plugin(tmp_path))

    def rotate(token):
        (folder / "token").write_text(token)
        monkeypatch.setenv("NOTES_TOKEN", token)

    def graph(top=None, place=folder, **instances):
        settings = instance("notes.provider", folder=str(place), token={"env": "NOTES_TOKEN"})
        return write(project, top, **{"notes": settings} | instances)

    def notes():
        return {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}

    rotate("first-token")
    added = add(project, "provider", "--plugin", "notes@1.0.0").json
    assert added["units"] == ["notes.data.note", "notes.note", "notes.provider"]
    return SimpleNamespace(folder=folder, rotate=rotate, graph=graph, notes=notes)


def note(title="todo", settings=None, **args):
    return instance("notes.note", {"provider": "notes"}, settings, title=title, **args)


def test_a_native_provider_makes_reads_and_after_a_rotation_destroys(project, shelf):
    graph = shelf.graph(
        todo=note(text="milk", pin={"env": "NOTES_TOKEN"}, margins={"leftEdge": 2}),
        read=instance(
            "notes.data.note", {"provider": "notes"}, title="${{ from.todo.resource.id }}"
        ),
        copy=note("copy", text="${{ from.read.resource.text }} ${{ from.todo.resource.length }}"),
    )
    graph.run()
    assert shelf.notes()["copy"] == {"title": "copy", "text": "milk 4", "mood": "calm"}
    assert project.outputs()["todo"]["resource"]["pin"] == "[secret]"
    assert project.holding("first-token") == []
    shelf.rotate("second-token")
    project("drift")
    plan = project("destroy", "--json", status=1)
    assert plan.fields("copy")["text"] == ('"milk 4"', None)
    project.destroy("--allow-data-loss=copy", "--allow-data-loss=todo")
    assert shelf.notes() == {}


@pytest.mark.heavy("providers")
def test_a_create_that_fails_says_how_to_take_what_is_there(project, shelf):
    (shelf.folder / "todo.json").write_text('{"title": "todo"}')
    reason = shelf.graph(todo=note(text="milk")).run(status=1).steps["todo"]["reason"]
    assert "File exists" in reason
    assert "take it over with `--adopt todo=ID`" in reason
    assert "may exist" in project.destroy(status=1).steps["todo"]["reason"]
    project.run("--adopt", "todo=todo")
    assert shelf.notes()["todo"]["text"] == "milk"


def killed_while_creating(project, shelf, kill):
    (shelf.folder / "hold").touch()
    process = shelf.graph(todo=note(text="milk")).start("run-graph")
    eventually(lambda: (shelf.folder / "todo.json").exists())
    kill(process)
    process.wait(60)
    eventually(lambda: not project.processes())
    (shelf.folder / "hold").unlink()


@pytest.mark.heavy("providers")
def test_a_kill_during_a_create_is_named_until_it_is_settled(project, shelf):
    killed_while_creating(project, shelf, lambda process: process.kill())
    for result in (project.run(status=1), project.destroy(status=1)):
        reason = result.steps["todo"]["reason"]
        assert "interrupted while creating Note todo" in reason
        assert "`--adopt todo=ID`" in reason
    project.run("--adopt", "todo=another", status=1)
    assert "may exist" in project("drift", "--json", status=1).steps["todo"]["reason"]
    project.run("--adopt", "todo=todo")
    project.destroy("--allow-data-loss=todo")
    assert shelf.notes() == {}


@pytest.mark.heavy("providers")
@pytest.mark.parametrize("victim", ["the provider", "the command, gently"])
def test_a_create_that_pulumi_gives_up_on_is_in_doubt_too(project, shelf, victim):
    def kill(process):
        if victim == "the provider":
            [own] = [
                each for each in project.processes() if "notes_provider" in str(each.cmdline())
            ]
            own.kill()
        else:
            process.send_signal(signal.SIGINT)

    killed_while_creating(project, shelf, kill)
    assert "may exist" in project.run(status=1).steps["todo"]["reason"]
    (shelf.folder / "todo.json").unlink()
    project.run("--assume-absent", "todo")
    assert list(shelf.notes()) == ["todo"]
    assert project.run().changed == {}


@pytest.mark.heavy("providers")
def test_replacing_needs_consent_unless_it_is_said_to_hold_no_data(project, shelf):
    shelf.graph(a=note("a"), b=note("b", holds_data=False), c=note("c", {"protect": True})).run()
    graph = shelf.graph(
        a=note("a2"), b=note("b2", holds_data=False), c=note("c2", {"protect": True})
    )
    refusal = graph.run(status=1).json["error"]
    assert "would replace Note a: it holds data" in refusal
    assert "'c' is protected" in refusal
    assert "Note b" not in refusal
    graph = shelf.graph(a=note("a2"), b=note("b2", holds_data=False), c=note("c"))
    graph.run("--allow-data-loss", "a")
    assert sorted(shelf.notes()) == ["a2", "b2", "c"]


@pytest.mark.heavy("providers")
def test_a_provider_that_points_elsewhere_leaves_nothing_behind_unasked(project, shelf, tmp_path):
    shelf.graph(todo=note()).run()
    renamed = tmp_path / "link"
    renamed.symlink_to(shelf.folder)
    reason = shelf.graph(place=renamed, todo=note()).run(status=1).steps["todo"]["reason"]
    assert "may be someone else's" in reason
    project.run("--adopt", "todo")
    other = tmp_path / "other"
    other.mkdir()
    (other / "token").write_text("first-token")
    reason = shelf.graph(place=other, todo=note()).run(status=1).steps["todo"]["reason"]
    assert "finds no Note todo" in reason
    project.run("--accept-rebuilt")
    assert (other / "todo.json").exists()


@pytest.mark.heavy("providers")
def test_what_went_with_a_replaced_resource_is_made_anew(project, shelf):
    inside = instance("notes.note", {"provider": "notes", "after": ["box"]}, title="inside")
    shelf.graph(box=note("box"), inside=inside).run()
    (shelf.folder / "inside.json").unlink()
    refusal = shelf.graph(box=note("crate"), inside=inside).run("--allow-data-loss=box", status=1)
    assert refusal.losses == {"Note inside": "--allow-data-loss inside"}
    done = project.run("--allow-data-loss=box,inside")
    assert "box is replaced" in done.steps["inside"]["reason"]
    assert sorted(shelf.notes()) == ["crate", "inside"]


@pytest.mark.heavy("providers")
def test_adoption_by_id_refuses_what_it_would_harm(project, shelf):
    (shelf.folder / "old,1.json").write_text(json.dumps({"title": "old,1", "text": "before"}))
    misnamed = shelf.graph(a=note("new")).run("--adopt", "a=old,1", status=1)
    assert "would have to be replaced" in misnamed.steps["a"]["reason"]
    shelf.graph(a=note("old,1", text="after")).run("--adopt", "a=old,1")
    assert shelf.notes()["old,1"]["text"] == "after"
    assert "already manages 'old,1'" in project.run("--adopt", "a=x", status=1).steps["a"]["reason"]
    twice = shelf.graph(a=note("old,1", text="after"), b=note("old,1"))
    reason = twice.run("--adopt", "b=old,1", status=1).steps["b"]["reason"]
    assert "already manages it as Note a" in reason


@pytest.mark.heavy("providers")
def test_a_refused_login_is_not_shown_and_pruning_needs_no_schema(project, shelf, monkeypatch):
    shelf.graph(todo=note()).run()
    monkeypatch.setenv("NOTES_TOKEN", "a-wrong-token")
    refused = project("drift", status=1)
    assert "the token [secret] is refused" in refused.out + refused.err
    project.write({"format": 2}).run("--prune", "--allow-data-loss=todo")
    assert shelf.notes() == {}


@pytest.mark.heavy("providers")
def test_the_sandbox_lets_a_resource_go_only_where_it_points_the_provider(project, shelf, cluster):
    def sandbox(**instances):
        return shelf.graph({"environments": {"sandbox": {"instances": instances}}}, todo=note())

    refused = sandbox(todo={"args": {"text": "other"}}).run("--sandbox", status=1)
    assert "must not touch real infrastructure" in refused.steps["todo"]["reason"]
    assert shelf.notes() == {}
    sandbox(notes={"args": {"folder": f"{shelf.folder}/."}}).run("--sandbox")
    assert list(shelf.notes()) == ["todo"]


def test_a_plain_value_in_a_sensitive_attribute_is_masked_and_encrypted(project, shelf):
    shelf.graph(todo=note(text="milk", codes={"door": "first-code"})).run()
    changed = shelf.graph(todo=note(text="tea", codes={"door": "second-code"})).run()
    assert changed.fields("todo")["text"] == ('"milk"', '"tea"')
    assert "second-code" in json.dumps(shelf.notes())
    assert "-code" not in changed.out + project("history", "--diff", "2").out
    assert project.holding("first-code") + project.holding("second-code") == []
    assert project.run().changed == {}


def test_a_plain_credential_that_the_provider_fails_to_mark_is_refused(project, shelf):
    shelf.graph(notes=instance("notes.provider", folder="a", apiKey="in-the-file"))
    assert "{secret: NAME}" in project("check", status=2).err
