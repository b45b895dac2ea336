"""The designer's state, with no screen."""

import pytest

from stackwire import StackwireError
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.workspace import BackgroundChecker, Change, Workspace
from stackwire_engine.state.backend import FolderBackend
from tests.support.designer import synchronous
from tests.support.project import note


@pytest.fixture
def workspace(project):
    return Workspace(project.write(a=note(), b=note("a")).folder / "graph.yaml")


def set_args(workspace, name, **args):
    workspace.edit(edits.with_body(workspace.text, name, note(**args)))


def test_it_says_what_has_changed(workspace):
    heard = []
    workspace.subscribe(heard.append)
    workspace.select("a")
    workspace.move({"a": (5, 5)}, gesture=1)
    set_args(workspace, "a", text="edited")
    selected, moved, edited = heard
    assert (selected, moved) == (Change.SELECTION | Change.REVEAL, Change.POSITIONS)
    assert Change.GRAPH | Change.CARDS in edited


def test_a_card_that_goes_leaves_the_selection(workspace):
    workspace.select("b")
    workspace.mark(["a", "b"])
    workspace.edit(edits.delete_instances(workspace.text, workspace.outline, ["b"]))
    assert (workspace.selection.cursor, workspace.selected) == (None, ["a"])
    assert workspace.undo()
    assert list(workspace.cards) == ["a", "b"]


@synchronous
async def test_a_problem_lands_on_its_card(workspace):
    set_args(workspace, "b", seconds="soon")
    await BackgroundChecker(workspace, print).check()
    [problem] = workspace.problems
    assert (problem.instance, problem.path) == ("b", ("args", "seconds"))
    assert workspace.badges["b"].reason == "seconds: 'soon' is the wrong kind of value"


@synchronous
async def test_an_edit_shows_against_the_state_without_reading_it(workspace, bench, monkeypatch):
    bench.run()
    listings = []
    stacks = FolderBackend.stacks
    monkeypatch.setattr(FolderBackend, "stacks", lambda self: listings.append(1) or stacks(self))
    checker = BackgroundChecker(workspace, print)
    await checker.check()
    assert workspace.badges["a"].state == "unknown"
    workspace.set_health({}, {})
    assert workspace.badges["a"].state == "deployed"
    set_args(workspace, "a", text="edited")
    await checker.check()
    assert (workspace.badges["a"].state, len(listings)) == ("changed", 1)
    checker.forget_state()
    await checker.check()
    assert len(listings) == 2


@synchronous
async def test_a_backend_that_could_not_be_read_is_tried_again(workspace, bench, monkeypatch):
    def fail(_):
        raise StackwireError("it is down")

    bench.run()
    checker = BackgroundChecker(workspace, print)
    with monkeypatch.context() as patch:
        patch.setattr(FolderBackend, "stacks", fail)
        with pytest.raises(StackwireError, match="it is down"):
            await checker.check()
    await checker.check()
    assert workspace.badges["a"].state == "unknown"
    workspace.set_health({}, {})
    assert workspace.badges["a"].state == "deployed"
