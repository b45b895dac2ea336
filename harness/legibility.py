"""How much of a graph the designer's first screen lets one read."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.view import CanvasView
from stackwire_designer.tui.model.diagram import Outlet


class Legibility(NamedTuple):
    cards: int
    cards_in_view: int
    whole_names: int
    wires: int
    crossings: int
    shared_cells: int
    """Where wires of different sources run along each other, and cannot be told apart."""


def legibility(canvas: CanvasView, screen: str) -> Legibility:
    scene = canvas.scene
    view = canvas.view
    users: dict[tuple[Point, bool], set[Outlet]] = defaultdict(set)
    for line, path in canvas.router.visible(view):
        for start, end in pairwise(path or ()):
            for cell in _cells_between(start, end):
                users[cell, start[1] == end[1]].add(line.outlet)
    crossings = sum(
        bool(outlets ^ users.get((cell, False), outlets))
        for (cell, is_level), outlets in users.items()
        if is_level
    )
    in_view = [
        name
        for name, rect in scene.rects.items()
        if view.contains(rect.corner) and view.contains((rect.right, rect.bottom))
    ]
    return Legibility(
        cards=len(scene.cards),
        cards_in_view=len(in_view),
        whole_names=sum(f" {name} " in screen for name in scene.cards),
        wires=len(scene.diagram.lines),
        crossings=crossings,
        shared_cells=sum(len(outlets) > 1 for outlets in users.values()),
    )


def _cells_between(start: Point, end: Point) -> Iterator[Point]:
    (left, top), (right, bottom) = sorted([start, end])
    if start != end:
        yield from ((x, y) for x in range(left, right + 1) for y in range(top, bottom + 1))
