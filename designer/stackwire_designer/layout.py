"""Lays a graph out in layers, and keeps the positions in a file beside it."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import median_low

from stackwire.graph.dag import cycles, dag_of, in_order

Point = tuple[int, int]

CARD_WIDTH = 26
COLUMN_PITCH = 36
ROW_GAP = 2


def layout_file(graph_path: Path) -> Path:
    return graph_path.with_name(f"{graph_path.stem}.layout.json")


def layout_text(positions: Mapping[str, Point]) -> str:
    """Return the layout file's text, with a line for each card, so that a move changes one line."""
    lines = ",\n".join(
        f"  {json.dumps(name)}: [{x}, {y}]" for name, (x, y) in sorted(positions.items())
    )
    return f'{{"format": 1, "positions": {{\n{lines}\n}}}}\n'


def layered(heights: Mapping[str, int], edges: Iterable[tuple[str, str]]) -> dict[str, Point]:
    """Return a position for every card, in layers.

    Each card stands to the right of all that it reads, and as level with its nearest sources as
    there is room.
    """
    dag = dag_of(heights, edges)
    sources = dag.pred
    depth: dict[str, int] = {}
    for name in heights if any(cycles(dag)) else in_order(dag):
        depth[name] = 1 + max((depth.get(source, -1) for source in sources[name]), default=-1)
    positions: dict[str, Point] = {}
    for column in range(max(depth.values(), default=-1) + 1):
        wishes = {
            name: median_low(
                [positions[each][1] for each in sources[name] if depth[each] == column - 1] or [0]
            )
            for name in heights
            if depth[name] == column
        }
        free = 0
        for name in sorted(wishes, key=wishes.__getitem__):
            positions[name] = column * COLUMN_PITCH, max(free, wishes[name])
            free = positions[name][1] + heights[name] + ROW_GAP
    return positions


def completed(
    known: Mapping[str, Point], heights: Mapping[str, int], edges: list[tuple[str, str]]
) -> dict[str, Point]:
    """Return a position for every card, the new ones included.

    Cards stay where they were put. A new one goes beside its sources, where there is room.
    """
    positions = {name: known[name] for name in heights if name in known}
    if not positions:
        return layered(heights, edges)
    for name in (name for name in heights if name not in positions):
        anchors = [
            positions[source] for source, target in edges if target == name and source in positions
        ]
        x, y = max(anchors, default=(min(x for x, _ in positions.values()) - COLUMN_PITCH, 0))
        positions[name] = free_spot((x + COLUMN_PITCH, y), heights[name], positions, heights)
    return positions


def free_spot(
    wanted: Point, height: int, positions: Mapping[str, Point], heights: Mapping[str, int]
) -> Point:
    x, y = wanted
    column = sorted(
        (top, heights[name])
        for name, (left, top) in positions.items()
        if abs(left - x) < CARD_WIDTH + 4
    )
    for top, other_height in column:
        if top < y + height + ROW_GAP and y < top + other_height + ROW_GAP:
            y = top + other_height + ROW_GAP
    return x, y
