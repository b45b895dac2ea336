"""The designer as an editor, through Textual's pilot."""

import json
import shutil

import pytest
import yaml

from stackwire import load
from stackwire_designer.tui.actions import ACTIONS
from tests.support.designer import Tmux, designing, synchronous
from tests.support.project import REPOSITORY, SERVE, instance

HELLO = (REPOSITORY / "examples/hello/graph.yaml").read_text()


@pytest.fixture
def hello(project):
    (project.folder / "graph.yaml").write_text(HELLO)
    return project


def is_hello(project):
    return load(project.folder).instances == load(REPOSITORY / "examples/hello").instances


@synchronous
async def test_hello_is_built_from_nothing_by_keys_alone(project):
    async with designing(project, size=(80, 24)) as user:
        await user.waits_for("This graph is empty.")
        await user.presses("a")
        await user.answers("Add a unit", "cluster")
        await user.answers("Instance name", "")
        await user.waits_for("k8s.existing-cluster")
        await user.presses("enter")
        await user.answers("Type to find", "context\nmy-cluster")
        await user.presses("ctrl+s", "n")
        await user.answers("uses cluster", "k8s.workload")
        await user.answers("Instance name", "")
        await user.answers("'image' is required", "\nbusybox:stable")
        await user.types("replicas\n2\ncommand\n" + "".join(f"\n{word}\n" for word in SERVE))
        await user.types("ports\n\nhttp: 8080\nenv\n\nGREETING=hello\n")
        await user.presses("ctrl+s", "n")
        await user.waits_for("uses web")
        assert "k8s.config-map" not in user.screen
        await user.answers("uses web", "service")
        await user.answers("Instance name", "")
        await user.waits_for("k8s.service")
        await user.presses("n")
        await user.answers("uses web-service", "http")
        await user.answers("Instance name", "")
        await user.answers("Type to find", "hosts\n\nhello.localhost")
        await user.presses("ctrl+s")
        await user.waits_for("Type to find", gone=True)
        await user.presses("ctrl+s")
        await user.waits_for("Saved")
    assert is_hello(project)


@synchronous
async def test_hello_is_built_from_nothing_by_mouse(project):
    """The keyboard only types values."""

    async def add(unit):
        await user.clicks(f" {unit} ")
        await user.clicks("OK")

    async def fill(field, *values):
        await user.waits_for("Type to find")
        await user.clicks(f" {field} ")
        for value in values:
            if "+ add" in user.screen:
                await user.clicks("+ add")
            await user.types(f"{value}\n")
        if "+ add" in user.screen:
            await user.clicks(f"▾ {field}")

    async with designing(project) as user:
        await user.pilot.double_click(offset=(4, 8))
        await add("k8s.existing-cluster")
        await user.waits_for("Instance name", gone=True)
        await user.pilot.double_click(offset=user.card("cluster"))
        await fill("context", "my-cluster")
        await user.clicks("Done")
        await user.pilot.double_click(offset=user.room_in("cluster"))
        await add("k8s.workload")
        for field in (
            ("image", "busybox:stable"),
            ("command", *SERVE),
            ("env", "GREETING: hello"),
            ("ports", "http: 8080"),
            ("replicas", 2),
        ):
            await fill(*field)
        await user.clicks("Done")
        await user.pilot.double_click(offset=(76, 30))
        await add("k8s.service")
        await user.waits_for("is not wired")
        await user.pilot.click(offset=user.card("service"), button=3)
        await user.clicks("Rename")
        await user.types("web-service")
        await user.clicks("OK")
        await user.drags(user.port("web", output=True), user.port("web-service", output=False))
        await user.waits_for("is not wired", gone=True)
        await user.drags(user.port("web", output=True), (90, 12))
        await add("k8s.http-route")
        await fill("hosts", "hello.localhost")
        await user.clicks("Done")
        await user.clicks("quit")
        await user.clicks(" Save ")
    assert is_hello(project)
    assert "site" in json.loads((project.folder / "graph.layout.json").read_text())["positions"]


@synchronous
async def test_a_refused_wire_names_the_mismatch_or_the_cycle(hello):
    async with designing(hello) as user:
        await user.presses("Z")
        await user.drags(user.port("web", output=True), user.port("site", output=False))
        await user.waits_for("site.service takes k8s.service, but web.workload is")
        await user.drags(user.port("web-service", output=True), user.card("web"))
        await user.waits_for("a cycle: web-service → web → web-service")
        await user.presses("w")
        await user.waits_for("Wire web-service")
        assert "→ web." not in user.screen
        assert user.text == HELLO


@synchronous
async def test_a_wire_that_only_orders_is_offered_after_one_that_carries_a_value(project):
    project.write(
        cluster=instance("k8s.existing-cluster"), web=instance("k8s.workload", image="busybox")
    )
    async with designing(project) as user:
        await user.presses("slash")
        await user.answers("Find", "web")
        await user.presses("w")
        await user.waits_for("Ordering only")
        await user.answers("Wire web", "web")
        await user.presses("ctrl+s")
    assert load(project.folder).instances["web"].inputs.keys() == {"cluster"}


@synchronous
async def test_keys_typed_ahead_reach_the_dialogs_that_they_open(hello):
    async with designing(hello) as user:
        await user.types("/web-service\nrdoor\naconfig-map\nsaid\n")
        await user.presses("ctrl+s")
    assert list(yaml.safe_load(user.text)["instances"]) == [
        "cluster",
        "web",
        "door",
        "site",
        "said",
    ]


@synchronous
async def test_arrows_follow_wires_and_moving_changes_no_line_of_the_graph(hello):
    async with designing(hello) as user:
        await user.presses(
            "right", "right", "space", "right", "space", "shift+down", "shift+down", "ctrl+s"
        )
        assert user.app.canvas.highlight.undimmed == {"web", "site"}
        moved = user.app.canvas.scene.rects
    assert (hello.folder / "graph.yaml").read_text() == HELLO
    async with designing(hello) as user:
        assert user.app.workspace.positions
        assert user.app.canvas.scene.rects == moved


@synchronous
async def test_copies_are_wired_among_themselves_and_undo_takes_them_back(hello):
    async with designing(hello) as user:
        await user.presses("right", "right", "c", "v", "ctrl+s")
        assert [str(wire) for wire in load(hello.folder).instances["web-service-2"].wires()] == [
            "web-2.workload"
        ]
        await user.presses("d", "ctrl+s")
        assert user.text == HELLO
        await user.presses("u", "u", "U")
        assert "web-2" in user.text


@synchronous
async def test_a_form_shows_errors_inline_masks_secrets_and_has_a_yaml_view(project):
    project.write(a=instance("test.password"))
    async with designing(project) as user:
        await user.presses("right", "enter")
        await user.answers("Type to find", "timeout\nsoon")
        await user.waits_for("✗ 'soon' is not a duration")
        await user.presses("delete")
        await user.answers("Type to find", "given")
        await user.waits_for("kept encrypted")
        await user.types("hunter22")
        assert "hunter22" not in user.screen
        await user.presses("enter", "ctrl+y")
        await user.waits_for("given: {secret: a.given}")
        await user.presses("end", "enter", *"protect: true", "ctrl+s")
        await user.waits_for("Type to find")
        await user.presses("ctrl+s")
        await user.waits_for("unsaved")
        await user.presses("ctrl+s")
    assert load(project.folder).instances["a"].protect
    assert project("secret get", "a.given").out == "hunter22"


@synchronous
async def test_edits_from_outside_reload_and_a_clash_asks(hello):
    file = hello.folder / "graph.yaml"
    async with designing(hello) as user:
        file.write_text(HELLO.replace("my-cluster", "another"))
        await user.waits_for("another")
        await user.presses("right", "d")
        file.write_text(HELLO)
        await user.waits_for("you have edited too")
        await user.presses("k", "exclamation_mark")
        await user.answers("Problems", "")
        assert (user.app.workspace.selection.cursor, file.read_text()) == ("web", HELLO)
        await user.presses("q")
        await user.waits_for("unsaved changes")
        await user.presses("d")
    assert file.read_text() == HELLO


@pytest.mark.parametrize(
    "content", [b"instances: [a\n", b"\xff\xfe\xfd", b"format: 3\ninstances: {}\n"]
)
@synchronous
async def test_a_broken_file_opens_with_its_errors_and_is_never_overwritten(project, content):
    (project.folder / "graph.yaml").write_bytes(content)
    async with designing(project) as user:
        await user.waits_for("1 problem")
        await user.presses("a", "ctrl+s", "L", "u")
        await user.waits_for("This file cannot be read")
    assert project.files() == {project.folder / "graph.yaml": content}


@synchronous
async def test_read_only_changes_nothing(hello):
    async with designing(hello, read_only=True) as user:
        await user.presses("right", "d", "shift+down", "ctrl+s", "t", "X")
        await user.waits_for("The designer is read-only.")
        assert not user.app.workspace.document.is_modified
    assert list(hello.files()) == [hello.folder / "graph.yaml"]


@synchronous
async def test_a_composite_opens_and_names_stay_text(project):
    text = (REPOSITORY / "examples/three-tier/graph.yaml").read_text()
    (project.folder / "graph.yaml").write_text(text.replace("my-cluster", '"[red]\\e[2J漢"'))
    async with designing(project) as user:
        await user.waits_for("[red]\\x1b[2J")
        await user.presses("slash")
        await user.answers("Find", "site")
        await user.presses("o")
        await user.waits_for("three-tier › site")
        assert {
            "site/workload",
            "site/route",
            "api",
        } <= user.app.canvas.scene.cards.keys()
        assert user.app.canvas.scene.cards["site/workload"].folded == ["code", "site/service"]
        await user.presses("escape")
        assert user.app.workspace.selection.cursor == "site"
        await user.presses("M")
        await user.waits_for("kind: Deployment")


@pytest.mark.parametrize("selected", [[], ["right", "right"]])
@synchronous
async def test_every_action_that_stays_offline_can_be_taken(hello, selected):
    async with designing(hello, size=(80, 24)) as user:
        for action in ACTIONS:
            if action.keys and action.group != "Deploy" and action.short != "quit":
                await user.presses(*selected, action.keys[0], "escape", "escape")
        await user.presses("question_mark")
        await user.waits_for(ACTIONS[0].title)


@synchronous
async def test_a_graphs_own_units_have_cards_and_forms(project):
    shutil.copytree(REPOSITORY / "examples/local-unit", project.folder, dirs_exist_ok=True)
    async with designing(project) as user:
        await user.presses("right", "enter")
        await user.waits_for("Who logs in.")


@pytest.mark.parametrize(
    ("word", "title"),
    [
        ("rollback", "roll back to the last good revision"),
        ("deploy", "Preview, then apply"),
        ("exec", "Open a terminal"),
        ("shell", "Open a terminal"),
        ("port-forward", "forwarding ports"),
        ("theme", "dark and light"),
    ],
)
@synchronous
async def test_the_palette_knows_the_words_of_the_command_line(hello, word, title):
    async with designing(hello) as user:
        await user.goes_to("web")
        await user.presses("colon")
        await user.waits_for("Commands")
        await user.types(word)
        listing = user.app.screen.query_one("OptionList")
        assert title in str(listing.highlighted_option.prompt)


@synchronous
async def test_the_theme_is_remembered(hello, monkeypatch, tmp_path):
    monkeypatch.setenv("STACKWIRE_THEME_FILE", str(tmp_path / "theme"))
    async with designing(hello) as user:
        await user.presses("T")
    async with designing(hello) as user:
        assert not user.app.current_theme.dark


def test_in_tmux_it_is_readable_without_colour(hello, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    with Tmux(hello.folder) as tmux:
        tmux.after("busybox:stable", "/web", "Enter")
        tmux.after("┏", "Enter")
        tmux.after("Type to find")
