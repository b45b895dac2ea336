"""Forms in environments, long texts, moved wires, and work that is not saved yet."""

import pytest
import yaml

from harness.polling import eventually
from stackwire import load
from tests.support.designer import Tmux, designing, synchronous

GRAPH = """\
format: 2
name: g
vars: {tag: stable}
instances:
  cluster: {unit: k8s.existing-cluster}
  settings:
    unit: k8s.config-map
    inputs: {cluster: cluster}
    args:
      data:
        app.yaml: |
          one: 1
          two: 2
  key:
    unit: k8s.secret
    inputs: {cluster: cluster}
  old:
    unit: k8s.workload
    inputs: {cluster: cluster}
    args: {image: a, ports: {http: 80}, service: {}}
  new:
    unit: k8s.workload
    inputs: {cluster: cluster}
    args: {image: b, ports: {http: 80}, service: {}}
  web:
    unit: k8s.workload
    inputs:
      cluster: cluster
      services: [old.service]
    args:
      image: busybox
      replicas: 2
      env:
        API: {service: old}
environments:
  prod:
    instances:
      web:
        args: {replicas: 5}
"""


@pytest.fixture
def graph(project):
    project.put("graph.yaml", GRAPH)
    return project


async def opens_form(user, name):
    await user.goes_to(name)
    await user.presses("enter")
    await user.waits_for("Type to find")


async def closes_form(user):
    await user.presses("ctrl+s")
    await user.waits_for("Type to find", gone=True)


@synchronous
async def test_a_form_shows_what_is_in_force_and_edits_the_layer_that_is_meant(graph):
    async with designing(graph, environment="prod") as user:
        await opens_form(user, "web")
        assert "Edits change prod only" in user.screen
        assert "‹prod› 5" in user.screen
        await user.types("replicas\n6\n")
        await user.presses("ctrl+o")
        await user.waits_for("‹prod: 6› 2")
        await user.types("replicas\n3\n")
        await closes_form(user)
        assert user.text == GRAPH.replace("replicas: 5", "replicas: 6").replace(
            ": 2\n      env", ": 3\n      env"
        )


@synchronous
async def test_environments_and_vars_are_made_and_compared(graph):
    async with designing(graph) as user:
        await user.presses("E")
        await user.waits_for("web.replicas")
        await user.presses("n")
        await user.answers("The new environment's name", "canary")
        await user.answers("extend?", "prod")
        await user.waits_for("canary ← prod")
        await user.presses("v")
        await user.answers("The new var's name", "region")
        await user.answers("vars.region in the base", "west")
        await user.waits_for("New var")
        await user.presses("escape", "ctrl+s")
    assert load(graph.folder, "canary").instances["web"].args.replicas == 5
    assert yaml.safe_load(user.text)["vars"] == {"tag": "stable", "region": "west"}


@synchronous
async def test_a_block_is_edited_in_an_editor_and_stays_a_block(graph):
    async with designing(graph) as user:
        await opens_form(user, "settings")
        await user.types("app.yaml\n")
        await user.waits_for("in $EDITOR")
        await user.types("zero: 0\n")
        await user.presses("ctrl+s")
        await user.waits_for("(3 lines)")
        await closes_form(user)
        assert user.text == GRAPH.replace("one: 1", "zero: 0\n          one: 1")


@synchronous
async def test_a_paste_of_several_lines_is_kept_whole(graph):
    lines = "-----BEGIN\nfirst\nsecond\n-----END\n"
    async with designing(graph) as user:
        await opens_form(user, "key")
        await user.types("data\n\npem: ")
        await user.pastes(lines)
        await user.waits_for("key.")
        assert "second" not in user.screen
        await closes_form(user)
        await opens_form(user, "settings")
        await user.types("data\n\nnotes: ")
        await user.pastes(lines)
        await user.waits_for("in $EDITOR")
        await user.presses("ctrl+s")
        await closes_form(user)
        await user.presses("ctrl+s")
    instances = yaml.safe_load(user.text)["instances"]
    assert instances["settings"]["args"]["data"]["notes"] == lines
    assert graph("secret get", instances["key"]["args"]["data"]["pem"]["secret"]).out == lines


@synchronous
async def test_escape_leaves_the_yaml_view_even_with_text_that_is_invalid(graph):
    async with designing(graph) as user:
        await opens_form(user, "web")
        await user.presses("ctrl+y")
        await user.waits_for("in $EDITOR")
        await user.types("[")
        await user.presses("escape")
        await user.waits_for("Keep your changes?")
        await user.presses("n")
        await user.waits_for("Type to find")
        await user.presses("escape")
        assert user.text == GRAPH


@synchronous
async def test_search_reaches_nested_fields_and_tab_completes(graph):
    async with designing(graph) as user:
        await opens_form(user, "web")
        await user.types("memory")
        await user.waits_for("resources.")
        await user.presses("escape")
        await user.types("image\nbusybox:${{ vars.t")
        await user.presses("tab")
        await user.types(" }}\n")
        await user.waits_for("= busybox:stable")
        await user.types("env.API.service\no")
        await user.waits_for("tab: old")
        await user.types("ops\n")
        await user.waits_for("✗")


@pytest.mark.parametrize(
    ("answer", "wires", "name"), [("u", "[new]", "new"), ("k", "[{old: new}]", "old")]
)
@synchronous
async def test_a_wires_end_is_picked_up_and_its_args_follow_or_stay(graph, answer, wires, name):
    async with designing(graph, (200, 55)) as user:
        await user.drags(user.port("web", output=False), user.card("new"))
        await user.waits_for("env.API")
        await user.presses(answer, "ctrl+s")
    assert user.text == GRAPH.replace("[old.service]", wires).replace("ce: old", f"ce: {name}")
    load(graph.folder)


@synchronous
async def test_an_outside_edit_merges_and_undo_asks_before_passing_it(graph):
    file = graph.folder / "graph.yaml"
    async with designing(graph) as user:
        await user.goes_to("key")
        await user.presses("r")
        await user.answers("name", "token")
        file.write_text(GRAPH.replace("image: busybox", "image: nginx"))
        await user.waits_for("Merged an external")
        assert "token:" in user.text
        await user.presses("u")
        await user.waits_for("Undo an external edit?")
        await user.presses("n", "ctrl+s")
    assert "image: nginx" in file.read_text()
    assert "token:" in file.read_text()


@synchronous
async def test_a_true_clash_shows_the_difference(graph):
    file = graph.folder / "graph.yaml"
    async with designing(graph) as user:
        await opens_form(user, "web")
        await user.types("image\nmine\n")
        await closes_form(user)
        file.write_text(GRAPH.replace("image: busybox", "image: theirs"))
        await user.waits_for("+      image: mine")
        assert "-      image: theirs" in user.screen
        await user.presses("r")
        await user.waits_for("theirs")
        await user.presses("u", "y")
        await user.waits_for("Undid")
        assert "image: mine" in user.text


@synchronous
async def test_bad_pastes_and_near_matches_do_no_harm(graph):
    async with designing(graph) as user:
        await user.pastes("x: {unit: k8s.workload, args: foo}")
        await user.waits_for("args")
        assert "Unexpected error" not in user.screen
        await user.presses("colon")
        await user.types("editor")
        await user.waits_for("in your editor")
        assert "Destroy" not in user.screen


@pytest.mark.parametrize(("answer", "name_in_args", "lines"), [("k", "old", 2), ("u", "api", 3)])
@synchronous
async def test_a_rename_changes_one_line_for_each_use(graph, answer, name_in_args, lines):
    async with designing(graph) as user:
        await user.goes_to("old")
        await user.presses("r")
        await user.answers("name", "api")
        await user.waits_for("Update the args?")
        await user.presses(answer)
        await user.waits_for("● unsaved")
        await user.presses("ctrl+s")
    assert len(set(GRAPH.splitlines()) - set(user.text.splitlines())) == lines
    assert f"API: {{service: {name_in_args}}}" in user.text
    assert "api" in load(graph.folder).instances


@synchronous
async def test_a_card_that_is_unfolded_stays_so_under_a_new_name(project):
    project.put("graph.yaml", GRAPH.replace("services: [old.service]", "config: [key]"))
    async with designing(project) as user:
        await user.goes_to("key")
        await user.goes_to("web")
        await user.presses("r")
        await user.answers("Rename", "front")
        await user.waits_for("Rename", gone=True)
        assert {"front", "key"} <= user.app.workspace.cards.keys()


@synchronous
async def test_to_keep_ones_own_lines_keeps_the_outside_edits_of_others(graph):
    async with designing(graph) as user:
        await opens_form(user, "web")
        await user.types("image\nmine\n")
        await closes_form(user)
        elsewhere = GRAPH.replace("image: a,", "image: c,")
        graph.put("graph.yaml", elsewhere.replace("busybox", "theirs"))
        await user.waits_for("Keep mine")
        await user.presses("k")
        await user.waits_for("Keep mine", gone=True)
        assert user.text == elsewhere.replace("busybox", "mine")


@synchronous
async def test_a_secret_is_never_shown_or_written_and_is_not_replaced_unasked(graph):
    async with designing(graph) as user:
        await opens_form(user, "key")
        await user.types("data\n\nPW: hunter22")
        await user.waits_for("•••")
        await user.types("\n")
        await closes_form(user)
        await opens_form(user, "key")
        await user.types("data.PW")
        await user.presses("ctrl+e")
        await user.answers("kept encrypted", "hunter33")
        await user.presses("ctrl+s")
        await user.waits_for("Replace the secret?")
        await user.presses("k", "ctrl+s")
    assert not any(b"hunter" in content for content in graph.files().values())
    assert graph("secret get", "key.data.PW").out == "hunter22"


@synchronous
async def test_a_secret_that_is_typed_in_the_sandbox_stays_there(graph):
    async with designing(graph, environment="sandbox") as user:
        await opens_form(user, "key")
        await user.types("data\n\nPW")
        await user.presses("ctrl+k")
        await user.answers("kept encrypted", "throwaway")
        await closes_form(user)
        await user.presses("ctrl+s")
    assert graph("secret get", "key.data.PW", "--sandbox").out == "throwaway"
    assert not (graph.folder / "graph.secrets.yaml").exists()


@synchronous
async def test_wires_that_an_environment_overrides_are_drawn_so_and_not_moved_in_the_base(graph):
    text = GRAPH + "        inputs: {services: [{old: new}]}\n"
    graph.put("graph.yaml", text)
    async with designing(graph, environment="prod") as user:
        await user.waits_for("calls new")
        await user.goes_to("web")
        await user.presses("x")
        await user.answers("Remove a wire", "old")
        await user.waits_for("cannot rewire web: the environment prod")
        assert user.text == text


def test_in_tmux_an_editor_opens_and_unsaved_work_outlasts_the_terminal(graph, monkeypatch):
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.setenv("EDITOR", "sed -i s/busybox/nginx/")
    with Tmux(graph.folder) as tmux:
        tmux.after("help", "/web", "Enter", "Enter")
        tmux.after("Type to find", "image", "C-e")
        tmux.after("in $EDITOR", "C-e")
        tmux.after("nginx", "C-s")
        tmux.after("Type to find", "C-s")
        tmux.after("unsaved")
    eventually(lambda: not graph.processes())
    assert (graph.folder / "graph.yaml").read_text() == GRAPH
    with Tmux(graph.folder) as tmux:
        tmux.after("Restored your unsaved edits", "C-s")
        tmux.after("Saved")
    eventually(lambda: not graph.processes())
    assert (graph.folder / "graph.yaml").read_text() == GRAPH.replace("busybox", "nginx")
