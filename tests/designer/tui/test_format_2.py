"""Loops, expressions, defaults and imports in the designer."""

import shutil

import pytest

from stackwire import Invalid
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.workspace import BackgroundChecker, Workspace
from tests.support.designer import designing, synchronous
from tests.support.project import REPOSITORY, instance, placed, web


@pytest.fixture
def platform(project):
    for name in ("graph.yaml", "tenant.yaml"):
        shutil.copy(REPOSITORY / "examples/platform" / name, project.folder)
    return project


def wires(workspace, name):
    return {(link.source, link.port) for link in workspace.cards[name].node.links}


def test_from_and_defaults_are_wires_that_only_the_text_can_remove(platform):
    workspace = Workspace(platform.folder / "graph.yaml")
    assert wires(workspace, "tenant") == {("shop", "namespace"), ("api", "from")}
    for link in workspace.cards["tenant"].node.links:
        with pytest.raises(Invalid, match="cannot remove a wire"):
            edits.remove_wire(workspace.text, workspace.outline, link)


def test_an_import_is_a_card():
    workspace = Workspace(REPOSITORY / "examples/billing/graph.yaml")
    assert wires(workspace, "invoices") == {("platform", "namespace"), ("platform", "from")}
    assert sorted(each.output for each in workspace.cards["platform"].outlets) == [
        "api",
        "namespace",
    ]
    assert workspace.badges["platform"].state == "imported"


@synchronous
async def test_the_cards_are_those_of_the_environment(graph_file):
    workspace = Workspace(graph_file, "prod")
    await BackgroundChecker(workspace, print).check()
    assert {name: badge.state for name, badge in workspace.badges.items()} == {
        "a": "new",
        "b": "disabled",
        "c": "new",
    }
    assert wires(workspace, "c") == {("a", "notes")}
    workspace.switch("default")
    await BackgroundChecker(workspace, print).check()
    assert list(workspace.cards) == ["a", "b"]


@pytest.fixture
def graph_file(project):
    project.put(
        "graph.yaml",
        "format: 2\nname: g\ninstances:\n"
        "  a: {unit: test.note, inputs: {notes: null}}\n"
        "  b: {unit: test.note, args: {text: '${{ from.a.note.text }}'}}\n"
        "environments:\n"
        "  prod:\n"
        "    instances: {b: {enabled: false}, c: {unit: test.note, inputs: {notes: a.note}}}\n",
    )
    return project.folder / "graph.yaml"


def test_an_edit_keeps_a_null_and_a_copy_reads_its_own_source(graph_file):
    workspace = Workspace(graph_file)
    bodies = {name: node.body for name, node in workspace.outline.nodes.items()}
    assert "notes: null" in edits.with_body(workspace.text, "a", bodies["a"] | {"protect": True})
    assert "from.a-2.note" in edits.paste_instances(workspace.text, workspace.outline, bodies)[0]


@synchronous
async def test_a_loop_is_one_card_that_opens_and_a_form_shows_values(platform):
    before = (platform.folder / "graph.yaml").read_text()
    async with designing(platform, given_vars={"tag": "1.10"}) as user:
        await user.presses("slash")
        await user.answers("Find", "tenant")
        await user.waits_for("tenant ▣")
        await user.presses("enter")
        await user.waits_for("busybox:${{ vars.tag }}  = busybox:1.10 (for acme)")
        assert "}}:8080  = known after deploy" in user.screen
        await user.types("plan\ngold\n")
        await user.presses("ctrl+s")
        await user.waits_for("Type to find", gone=True)
        assert user.text == before.replace("${{ each.value.plan }}", "gold")
        await user.presses("o")
        await user.waits_for("acme/web")


@synchronous
async def test_the_details_have_the_warnings_of_check(project):
    wires = {"config": ["key"]}
    cluster = instance("k8s.existing-cluster")
    project.write(cluster=cluster, key=placed("k8s.secret"), app=web(inputs=wires))
    async with designing(project) as user:
        await user.goes_to("app")
        await user.waits_for("warning: app: 'key' is wired")
        await user.goes_to("key")
        await user.waits_for("warning", gone=True)
