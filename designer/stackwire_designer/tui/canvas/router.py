"""Finds paths for the lines in view, round the cards and with few crossings.

Lines from one outlet run together, and read as one that branches. No others share a cell, except
where they cross.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.geometry import Rect
from stackwire_designer.tui.canvas.layout import Scene
from stackwire_designer.tui.model.diagram import Line, Outlet

Path = tuple[Point, ...]

_FAR = 1 << 30
_LANES_TRIED = 20
_DETOUR_ROWS = 40
_DETOURS_COMPARED = 5
# With more lines than this, one that only passes through the view is left out.
_MAX_LINES_ROUTED_FULLY = 150
_ATTEMPTS = 3
_CROSSING_COST = 8
_SHARED_LANE_COST = -5
_CROWDED_LANE_COST = 1.5


class _Span(NamedTuple):
    """A part of a row or a column that is taken: by lines from an outlet, or else by a card."""

    low: int
    high: int
    outlet: Outlet | None = None


class Router:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._paths: dict[Line, Path | None] = {}
        self._rows: dict[int, list[_Span]] = defaultdict(list)
        self._columns: dict[int, list[_Span]] = defaultdict(list)
        self._obstacles = list(_obstacles_in(scene))
        self._cards_in_column = cache(self._find_cards_in_column)
        self._cards_in_row = cache(self._find_cards_in_row)
        for name in scene.frames:
            left, top, right, bottom = scene.rects[name]
            self._rows[top].append(_Span(left, right))
            self._rows[bottom].append(_Span(left, right))
            self._columns[left].append(_Span(top, bottom))
            self._columns[right].append(_Span(top, bottom))

    def visible(self, view: Rect) -> Iterator[tuple[Line, Path | None]]:
        """Yield the lines that may be in view. One for which there is no room has no path."""
        lines = self._wanted(view)
        ends = {
            each: (self._scene.start_of(each), self._scene.end_of(each))
            for each in lines
            if each not in self._paths
        }
        for line, (start, end) in ends.items():
            self._rows[start[1]].append(_Span(start[0], start[0] + 1, line.outlet))
            self._rows[end[1]].append(_Span(end[0] - 1, end[0], line.outlet))

        # Short ones first, so that longer ones go round them.
        def length(line: Line) -> tuple[int, int]:
            (x0, y0), (x1, y1) = ends[line]
            return abs(x1 - x0) // 30, abs(y1 - y0)

        if ends:
            self._route_all({line: ends[line] for line in sorted(ends, key=length)})
        return ((line, self._paths[line]) for line in lines)

    def _route_all(self, ends: dict[Line, tuple[Point, Point]]) -> None:
        """Route the lines in turn. If some find no room, begin again with those."""
        rows = self._rows
        columns = self._columns
        for _ in range(
            _ATTEMPTS if len(self._scene.diagram.lines) <= _MAX_LINES_ROUTED_FULLY else 1
        ):
            self._rows = _copy(rows)
            self._columns = _copy(columns)
            for line, (start, end) in ends.items():
                self._paths[line] = path = self._route(line.outlet, start, end)
                self._keep(line.outlet, path or ())
            if not (stuck := {line: ends[line] for line in ends if not self._paths[line]}):
                return
            ends = stuck | ends

    def _wanted(self, view: Rect) -> list[Line]:
        scene = self._scene
        if len(scene.diagram.lines) <= _MAX_LINES_ROUTED_FULLY:
            return scene.diagram.lines
        near = {*scene.within(view.grown(12, 3)), *scene.frames}
        wanted = [line for line in scene.diagram.lines if line.target in near]
        shown = {line.outlet for line in wanted}
        leaving = {line.outlet: line for line in scene.diagram.lines if line.source in near}
        return wanted + [line for outlet, line in leaving.items() if outlet not in shown]

    def _keep(self, outlet: Outlet, path: Path) -> None:
        for (x0, y0), (x1, y1) in pairwise(path):
            if y0 == y1:
                self._rows[y0].append(_Span(min(x0, x1), max(x0, x1), outlet))
            else:
                self._columns[x0].append(_Span(min(y0, y1), max(y0, y1), outlet))

    def _route(self, outlet: Outlet, start: Point, end: Point) -> Path | None:
        x0, y0 = start
        x1, y1 = end
        out = self._free_in_row(outlet, start)
        back = self._free_in_row(outlet, end)
        if y0 == y1 and x0 <= x1 and x1 in out:
            return start, end

        lanes = range(max(x0 + 1, back.start), min(x1, out.stop)) if out and back else range(0)
        tried = dict.fromkeys([*lanes[:_LANES_TRIED], *lanes[-_LANES_TRIED:]])
        paths: list[Path] = [
            (start, (x, y0), (x, y1), end)
            for x in tried
            if y1 in self._free_in_column(outlet, (x, y0))
        ]
        if not paths and out and back:
            outs = range(x0 + 1, min(out.stop, x0 + _LANES_TRIED))
            backs = range(max(back.start, x1 - _LANES_TRIED), x1)
            return self._detour(outlet, start, end, outs, backs)
        costs = _Costs(self, outlet)
        return min(paths, key=costs.of, default=None)

    def _detour(
        self, outlet: Outlet, start: Point, end: Point, outs: range, backs: range
    ) -> Path | None:
        """Return a path out to a row that is free all the way, along it, and back in."""
        y0 = start[1]
        y1 = end[1]
        ups = {x: self._free_in_column(outlet, (x, y0)) for x in outs}
        downs = {x: self._free_in_column(outlet, (x, y1)) for x in backs}
        low, high = sorted((y0, y1))
        near = {y + step for y in (low, high) for step in range(-_DETOUR_ROWS, _DETOUR_ROWS)}
        costs = _Costs(self, outlet)
        paths: list[Path] = []
        for y in sorted(near - {y0, y1}, key=lambda y: (abs(y - y0) + abs(y - y1), y)):
            leaving = [x for x, free in ups.items() if y in free]
            arriving = [x for x, free in downs.items() if y in free]
            runs = (self._free_in_row(outlet, (x, y)) for x in arriving if leaving)
            run = next((each for each in runs if any(x in each for x in leaving)), None)
            if run is None:
                continue
            out = min(
                (x for x in leaving if x in run),
                key=lambda x: costs.of((start, (x, y0), (x, y), (end[0], y))),
            )
            back = min(
                (x for x in arriving if x in run),
                key=lambda x: costs.of(((out, y), (x, y), (x, y1), end)),
            )
            paths.append((start, (out, y0), (out, y), (back, y), (back, y1), end))
            if len(paths) == _DETOURS_COMPARED:
                break
        return min(paths, key=costs.of, default=None)

    def _free_in_row(self, outlet: Outlet, cell: Point) -> range:
        x, y = cell
        return _free_range(x, [*self._cards_in_row(y), *self._rows.get(y, ())], outlet)

    def _free_in_column(self, outlet: Outlet, cell: Point) -> range:
        x, y = cell
        return _free_range(y, [*self._cards_in_column(x), *self._columns.get(x, ())], outlet)

    def _find_cards_in_row(self, y: int) -> list[_Span]:
        return [
            _Span(each.left, each.right) for each in self._obstacles if each.top <= y <= each.bottom
        ]

    def _find_cards_in_column(self, x: int) -> list[_Span]:
        # The columns beside a card are for its arrows.
        return [
            _Span(each.top, each.bottom)
            for each in self._obstacles
            if each.left - 1 <= x <= each.right + 1
        ]

    def uprights_through(self, y: int, outlet: Outlet) -> list[int]:
        """Return the columns in which others' lines cross a row."""
        return _crossing_lanes(self._columns, y, outlet)

    def levels_through(self, x: int, outlet: Outlet) -> list[int]:
        """Return the rows in which others' lines cross a column."""
        return _crossing_lanes(self._rows, x, outlet)

    def lane_cost(self, x: int, low: int, high: int, outlet: Outlet) -> float:
        def owners(column: int) -> list[Outlet | None]:
            stretches = self._columns.get(column, ())
            return [each.outlet for each in stretches if each.low <= high and low <= each.high]

        if outlet in owners(x):
            return _SHARED_LANE_COST
        return _CROWDED_LANE_COST * (bool(owners(x - 1)) + bool(owners(x + 1)))


class _Costs:
    """Weighs the paths that one line could take."""

    def __init__(self, router: Router, outlet: Outlet) -> None:
        self._router = router
        self._outlet = outlet
        self._uprights = cache(lambda y: router.uprights_through(y, outlet))
        self._levels = cache(lambda x: router.levels_through(x, outlet))

    def of(self, path: Path) -> float:
        cost = path[1][0] / 100  # Other things being equal, it turns early.
        for (x0, y0), (x1, y1) in pairwise(path):
            low, high = sorted((x0, x1) if y0 == y1 else (y0, y1))
            crossed = self._uprights(y0) if y0 == y1 else self._levels(x0)
            cost += _CROSSING_COST * sum(low <= each <= high for each in crossed) + (high - low) / 2
            if y0 != y1:
                cost += self._router.lane_cost(x0, low, high, self._outlet)
        return cost


def _copy(lanes: dict[int, list[_Span]]) -> dict[int, list[_Span]]:
    return defaultdict(list, {at: list(stretches) for at, stretches in lanes.items()})


def _obstacles_in(scene: Scene) -> Iterator[Rect]:
    for name, rect in scene.rects.items():
        yield (
            Rect.at(rect.corner, scene.shapes[name].width, 1)
            if scene.cards[name].is_frame
            else rect
        )


def _crossing_lanes(lanes: dict[int, list[_Span]], at: int, outlet: Outlet) -> list[int]:
    return [
        lane
        for lane, stretches in lanes.items()
        if any(low <= at <= high and owner not in (None, outlet) for low, high, owner in stretches)
    ]


def _free_range(at: int, stretches: list[_Span], outlet: Outlet) -> range:
    """Return the run of a row or a column round a cell that the outlet's lines may use."""
    start = -_FAR
    stop = _FAR
    for low, high, owner in stretches:
        if owner == outlet:
            continue
        if high < at:
            start = max(start, high + 1)
        elif low > at:
            stop = min(stop, low)
        else:
            return range(0)
    return range(start, stop)
