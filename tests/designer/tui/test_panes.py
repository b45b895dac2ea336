"""Logs and terminals beside the canvas."""

import asyncio

import pytest

from stackwire_designer.tui.panes import LogView
from tests.support.designer import designing, synchronous

GRAPH = """\
format: 2
name: g
instances:
  cluster: {unit: k8s.existing-cluster}
  web: {unit: k8s.workload, inputs: {cluster: cluster}, args: {image: a, ports: {http: 80}}}
  service: {unit: k8s.service, inputs: {workload: web}}
  site: {unit: k8s.http-route, inputs: {service: service}, args: {hosts: [a.test]}}
"""


@pytest.fixture
def graph(project):
    project.put("graph.yaml", GRAPH)
    return project


async def opens_logs(user, count):
    panes = [LogView(tuple) for _ in range(count)]
    for number, pane in enumerate(panes):
        await user.app.sidebar.open_pane(f"log {number}", pane)
    await user.waits_for("log 0")
    return panes


def is_wholly_in_view(user, name):
    rect = user.app.canvas.scene.rects[name]
    view = user.app.canvas.view
    return view.left <= rect.left and rect.right <= view.right


@synchronous
async def test_the_chord_goes_on_to_the_next_pane_at_any_pace_and_back_after_other_work(graph):
    async with designing(graph) as user:
        first, _ = await opens_logs(user, 2)
        await user.presses("ctrl+right_square_bracket")
        await asyncio.sleep(1.5)
        await user.presses("ctrl+right_square_bracket")
        assert user.app.focused is first
        await user.presses("ctrl+right_square_bracket", "right", "ctrl+right_square_bracket")
        assert user.app.focused is first


@synchronous
async def test_a_closed_pane_gives_way_to_another(graph):
    async with designing(graph) as user:
        await opens_logs(user, 3)
        await user.presses("ctrl+right_square_bracket")
        for number in (2, 1, 0):
            await user.presses("ctrl+w")
            await user.waits_for(f"log {number}", gone=True)


@synchronous
async def test_a_pane_hides_neither_the_selected_card_nor_after_it_is_closed_any_other(graph):
    async with designing(graph, size=(120, 40)) as user:
        await user.goes_to("site")
        await opens_logs(user, 1)
        await user.presses("ctrl+right_square_bracket")
        user.app.workspace.edit(GRAPH.replace("image: a", "image: edited"))
        await user.pilot.pause()
        assert is_wholly_in_view(user, "site")
        await user.presses("ctrl+w")
        await user.waits_for("log 0", gone=True)
        await user.waits_for("edited")
        assert all(is_wholly_in_view(user, name) for name in user.app.canvas.scene.cards)
