"""What the canvas shows of a graph: frames, folds, whole names and wires that can be followed."""

from itertools import combinations

import pytest
import yaml
from rich.cells import cell_len

from harness.legibility import legibility
from stackwire import load
from tests.support.designer import designing, synchronous
from tests.support.project import REPOSITORY, instance, manifest, placed, raw, stackwire, web

EXAMPLES = sorted(file.parent.name for file in REPOSITORY.glob("examples/*/graph.yaml"))


@pytest.fixture
def town(project):
    """Two namespaces. In one, `front` calls `api`, whose service and account are instances."""
    east = {"namespace": "east"}
    return project.write(
        cluster=instance("k8s.existing-cluster"),
        east=placed("k8s.namespace"),
        west=placed("k8s.namespace"),
        api_account=instance("k8s.service-account", east),
        api=web(inputs=east | {"account": "api-account"}),
        api_service=instance("k8s.service", {"workload": "api"}),
        front=web(inputs=east | {"services": ["api-service"]}),
        lonely=web(inputs={"namespace": "west"}),
    )


def inputs_of(user, name):
    return yaml.safe_load(user.text)["instances"][name]["inputs"]


@pytest.mark.parametrize("size", [(200, 55), (160, 48)])
@synchronous
async def test_online_boutique_shows_every_workload_and_every_call(project, public_data, size):
    manifests = public_data / "manifests/online-boutique"
    stackwire("import", manifests, "--output", project.folder)
    instances = load(project.folder).instances
    workloads = [name for name, each in instances.items() if each.unit.unit_type == "k8s.workload"]
    assert len(workloads) == 12
    async with designing(project, size) as user:
        assert [name for name in workloads if f" {name} " not in user.screen] == []
        seen = legibility(user.app.canvas, user.screen)
    assert seen.cards_in_view == seen.whole_names == seen.cards
    assert seen.shared_cells == 0
    assert seen.crossings < seen.wires


@pytest.mark.parametrize("example", EXAMPLES)
@synchronous
async def test_an_example_fits_and_no_card_covers_another(project, example):
    project.folder = REPOSITORY / "examples" / example
    async with designing(project, read_only=True) as user:
        scene = user.app.canvas.scene
        seen = legibility(user.app.canvas, user.screen)
    assert seen.whole_names == seen.cards
    assert seen.shared_cells == 0
    cards = [rect for name, rect in scene.rects.items() if name not in scene.frames]
    assert not any(one.overlaps(other) for one, other in combinations(cards, 2))


@synchronous
async def test_placement_is_a_frame_and_what_serves_a_workload_folds_into_it(town):
    async with designing(town) as user:
        scene = user.app.canvas.scene
        assert scene.frames == ["cluster", "east", "west"]
        assert [(line.source, line.target) for line in scene.diagram.lines] == [("api", "front")]
        assert "▸ account, service" in user.screen
        await user.goes_to("api")
        await user.waits_for("Used by")
        await user.presses("z")
        await user.waits_for("k8s.service-account")
        await user.presses("z")
        await user.waits_for("k8s.service-account", gone=True)
        await user.goes_to("api-service")
        assert user.app.workspace.selection.cursor == "api-service"


@synchronous
async def test_a_card_that_is_moved_into_a_frame_is_rewired_with_its_parts(town):
    async with designing(town, (200, 55)) as user:
        before = user.text
        await user.drags(user.card("api"), user.room_in("west"))
        await user.waits_for("Moved api into west")
        assert inputs_of(user, "api")["namespace"] == "west"
        assert inputs_of(user, "api-account") == {"namespace": "west"}
        scene = user.app.canvas.scene
        assert scene.rects["west"].contains(scene.rects["api"].corner)
        assert not scene.rects["west"].overlaps(scene.rects["east"])
        await user.presses("u")
        assert user.text == before
        await user.goes_to("lonely")
        await user.presses("greater_than_sign")
        await user.answers("Move into", "cluster")
        assert inputs_of(user, "lonely") == {"cluster": "cluster"}


@synchronous
async def test_a_group_folds_and_is_kept_beside_the_graph(town):
    before = (town.folder / "graph.yaml").read_text()
    async with designing(town) as user:
        for name in ("api", "front"):
            await user.goes_to(name)
            await user.presses("space")
        await user.presses("G")
        await user.answers("The group's name", "shop")
        await user.presses("ctrl+s")
    assert (town.folder / "graph.yaml").read_text() == before
    async with designing(town) as user:
        assert set(user.app.workspace.cards) == {"cluster", "east", "west", "[shop]", "lonely"}
        await user.clicks("[shop]")
        await user.presses("z")
        assert {"api", "front"} < set(user.app.workspace.cards)


@synchronous
async def test_a_focus_and_a_hidden_kind_of_wire_show_less(town):
    async with designing(town) as user:
        await user.goes_to("front")
        await user.presses("F")
        await user.waits_for("lonely", gone=True)
        assert " api " in user.screen
        await user.presses("escape")
        await user.waits_for("lonely")
        await user.presses("k")
        await user.answers("Hide calls", "calls")
        await user.waits_for("calls api", gone=True)


@synchronous
async def test_the_table_sorts_filters_and_leads_to_a_card(town):
    def names():
        rows = (line.split() for line in user.screen.splitlines() if "k8s." in line)
        return [next(word for word in row if word[0].isalpha()) for row in rows]

    async with designing(town) as user:
        await user.presses("b")
        await user.waits_for("INSTANCE ▾")
        await user.types("workload")
        await user.waits_for("k8s.namespace", gone=True)
        assert names() == ["api", "front", "lonely"]
        await user.presses("ctrl+r")
        assert names() == ["lonely", "front", "api"]
        await user.presses("down", "enter")
        await user.waits_for("INSTANCE", gone=True)
        assert user.app.workspace.selection.cursor == "front"


@synchronous
async def test_a_card_that_is_dropped_on_another_leaves_both_in_sight(town):
    async with designing(town, (200, 55)) as user:
        await user.drags(user.card("front"), user.card("api"))
        rects = user.app.canvas.scene.rects
        assert not rects["front"].overlaps(rects["api"])


@synchronous
async def test_wide_characters_are_shown_and_leave_the_frame_whole(project):
    project.write(cluster=instance("k8s.existing-cluster", context="東京"), web=web())
    async with designing(project) as user:
        title = next(line for line in user.screen.splitlines() if "東京" in line and "┌" in line)
        bottom = next(line for line in reversed(user.screen.splitlines()) if "┘" in line)
        assert cell_len(title.rstrip()) == cell_len(bottom.rstrip())


def is_in_view(user, name):
    rect, view = user.app.canvas.scene.rects[name], user.app.canvas.view
    return view.contains(rect.corner) and view.contains((rect.right, rect.bottom))


@synchronous
async def test_the_shop_shows_its_workloads_on_the_smallest_screen(project):
    project.folder = REPOSITORY / "examples/shop"
    async with designing(project, (80, 24), read_only=True) as user:
        assert [name for name in ("web", "worker", "migration") if name not in user.screen] == []
        assert "+ new" not in user.screen


@synchronous
async def test_cards_with_many_wires_fit_the_smallest_screen(project, public_data):
    stackwire("import", public_data / "manifests/online-boutique", "--output", project.folder)
    async with designing(project, (80, 24)) as user:
        await user.goes_to("frontend")
        await user.presses("f")
        assert all(is_in_view(user, name) for name in user.app.canvas.scene.cards)


@synchronous
async def test_a_large_application_opens_on_its_workloads_and_fits_beside_a_pane(project):
    parts = {}
    for index in range(16):
        name = f"application-{index}"
        account = {"account": f"{name}-account"}
        calls = {"services": [f"application-{index // 3}.service"] if index else []}
        parts |= {
            f"{name}-account": placed("k8s.service-account"),
            f"{name}-role": placed(
                "k8s.role-binding", {"accounts": [f"{name}-account"]}, cluster_role="view"
            ),
            f"{name}-config": placed("k8s.config-map"),
            name: web(inputs=account | calls | {"config": [f"{name}-config"]}, service={}),
        }
    project.write(cluster=instance("k8s.existing-cluster"), **parts)
    assert len(load(project.folder).instances) == 65
    workloads = [f"application-{index}" for index in range(16)]
    async with designing(project, (200, 55)) as user:
        assert set(user.app.canvas.scene.cards) == {"cluster", *workloads}
        assert [name for name in workloads if f" {name} " not in user.screen] == []
        await user.presses("i")
        await user.waits_for("Select a card")
        assert all(is_in_view(user, name) for name in workloads)
        await user.presses("plus", "plus", "ctrl+right", "f")
        assert all(is_in_view(user, name) for name in workloads)


@synchronous
async def test_a_card_shows_a_loops_count_an_expressions_value_and_a_manifests_kinds(project):
    project.write(
        {"format": 2, "vars": {"tag": "1.27"}},
        cluster=instance("k8s.existing-cluster"),
        sites=web(settings={"for_each": ["a", "b", "c"]}),
        web=web(image="nginx:${{ vars.tag }}"),
        extras=raw(manifest("v1", "LimitRange", "limits")),
    )
    async with designing(project, (200, 55)) as user:
        for words in ("3× busybox", "nginx:1.27", "LimitRange"):
            await user.waits_for(words)


@synchronous
async def test_the_menu_opens_at_the_pointer_and_the_sidebars_edge_drags(town):
    async with designing(town, (200, 55)) as user:
        x, y = user.card("front")
        await user.pilot.click(offset=(x, y), button=3)
        await user.waits_for("Duplicate")
        assert abs(user.place_of("Duplicate")[0] - x) < 8
        assert "Restart" not in user.screen
        await user.presses("escape")
        edge = user.app.sidebar.region.x
        await user.drags((edge, 20), (edge - 30, 20))
        await user.pilot.pause()
        assert user.app.sidebar.region.x == edge - 30
