"""Routes the visible wires around the cards, with few crossings.

Wires from the same output may overlap, and look like one branching line. Other wires share a cell
only where they cross.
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
# With more wires than this, wires that only pass through the view are not drawn.
_MAX_LINES_ROUTED_FULLY = 150
_ATTEMPTS = 3
_CROSSING_COST = 8
_SHARED_LANE_COST = -5
_CROWDED_LANE_COST = 1.5


class _Span(NamedTuple):
    """An occupied range of cells in one row or column.

    `outlet` is the output whose wires occupy the cells, or None for a card or frame.
    """

    low: int
    high: int
    outlet: Outlet | None = None


class Router:
    """Finds paths for wires that go around cards and have few crossings."""

    def __init__(self, scene: Scene, lines: list[Line]) -> None:
        self._scene = scene
        self._lines = lines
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
        """Yield each wire that may be in view with its path, which is None if no route exists."""
        lines = self._lines_to_route(view)
        ends = {
            line: (self._scene.start_of(line), self._scene.end_of(line))
            for line in lines
            if line not in self._paths
        }
        for line, (start, end) in ends.items():
            self._rows[start[1]].append(_Span(start[0], start[0] + 1, line.outlet))
            self._rows[end[1]].append(_Span(end[0] - 1, end[0], line.outlet))

        # Route short wires first, so that longer wires go around them.
        def length(line: Line) -> tuple[int, int]:
            (x0, y0), (x1, y1) = ends[line]
            return abs(x1 - x0) // 30, abs(y1 - y0)

        if ends:
            self._route_all({line: ends[line] for line in sorted(ends, key=length)})
        return ((line, self._paths[line]) for line in lines)

    def _route_all(self, ends: dict[Line, tuple[Point, Point]]) -> None:
        """Route the wires in order. If some cannot be routed, retry with those wires first."""
        rows = self._rows
        columns = self._columns
        for _ in range(_ATTEMPTS if len(self._lines) <= _MAX_LINES_ROUTED_FULLY else 1):
            self._rows = _copy(rows)
            self._columns = _copy(columns)
            for line, (start, end) in ends.items():
                self._paths[line] = path = self._route(line, start, end)
                self._occupy(line.outlet, path or ())
            if not (stuck := {line: ends[line] for line in ends if not self._paths[line]}):
                return
            ends = stuck | ends

    def _lines_to_route(self, view: Rect) -> list[Line]:
        scene = self._scene
        if len(self._lines) <= _MAX_LINES_ROUTED_FULLY:
            return self._lines
        near = {*scene.within(view.grown(12, 3)), *scene.frames}
        wanted = [line for line in self._lines if line.target in near]
        shown = {line.outlet for line in wanted}
        leaving = {line.outlet: line for line in self._lines if line.source in near}
        return wanted + [line for outlet, line in leaving.items() if outlet not in shown]

    def _occupy(self, outlet: Outlet, path: Path) -> None:
        for (x0, y0), (x1, y1) in pairwise(path):
            if y0 == y1:
                self._rows[y0].append(_Span(min(x0, x1), max(x0, x1), outlet))
            else:
                self._columns[x0].append(_Span(min(y0, y1), max(y0, y1), outlet))

    def _route(self, line: Line, start: Point, end: Point) -> Path | None:
        outlet = line.outlet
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
            area = self._scene.area_of(line)
            outs = range(x0 + 1, min(out.stop, x0 + _LANES_TRIED, area.right + 1))
            backs = range(max(back.start, x1 - _LANES_TRIED, area.left), x1)
            return self._detour(outlet, start, end, outs, backs, area)
        costs = _Costs(self, outlet)
        return min(paths, key=costs.of, default=None)

    def _detour(
        self, outlet: Outlet, start: Point, end: Point, outs: range, backs: range, area: Rect
    ) -> Path | None:
        """Return a wire path that goes around obstacles along a free row, or else None."""
        y0 = start[1]
        y1 = end[1]
        ups = {x: self._free_in_column(outlet, (x, y0)) for x in outs}
        downs = {x: self._free_in_column(outlet, (x, y1)) for x in backs}
        low, high = sorted((y0, y1))
        near = {y + step for y in (low, high) for step in range(-_DETOUR_ROWS, _DETOUR_ROWS)}
        near = {y for y in near if area.top <= y <= area.bottom}
        costs = _Costs(self, outlet)
        paths: list[Path] = []
        for y in sorted(near - {y0, y1}, key=lambda y: (abs(y - y0) + abs(y - y1), y)):
            leaving = [x for x, free in ups.items() if y in free]
            arriving = [x for x, free in downs.items() if y in free]
            runs = (self._free_in_row(outlet, (x, y)) for x in arriving if leaving)
            run = next((cells for cells in runs if any(x in cells for x in leaving)), None)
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
            _Span(rect.left, rect.right) for rect in self._obstacles if rect.top <= y <= rect.bottom
        ]

    def _find_cards_in_column(self, x: int) -> list[_Span]:
        # The column on each side of a card is reserved for arrowheads.
        return [
            _Span(rect.top, rect.bottom)
            for rect in self._obstacles
            if rect.left - 1 <= x <= rect.right + 1
        ]

    def crossing_columns(self, y: int, outlet: Outlet) -> list[int]:
        """Return the columns where wires from other outputs cross row `y`."""
        return _crossing_lanes(self._columns, y, outlet)

    def crossing_rows(self, x: int, outlet: Outlet) -> list[int]:
        """Return the rows where wires from other outputs cross column `x`."""
        return _crossing_lanes(self._rows, x, outlet)

    def lane_cost(self, x: int, low: int, high: int, outlet: Outlet) -> float:
        def owners(column: int) -> list[Outlet | None]:
            spans = self._columns.get(column, ())
            return [span.outlet for span in spans if span.low <= high and low <= span.high]

        if outlet in owners(x):
            return _SHARED_LANE_COST
        return _CROWDED_LANE_COST * (bool(owners(x - 1)) + bool(owners(x + 1)))


class _Costs:
    """Scores the candidate paths of one wire by their crossings, length and crowding."""

    def __init__(self, router: Router, outlet: Outlet) -> None:
        self._router = router
        self._outlet = outlet
        self._crossing_columns = cache(lambda y: router.crossing_columns(y, outlet))
        self._crossing_rows = cache(lambda x: router.crossing_rows(x, outlet))

    def of(self, path: Path) -> float:
        cost = path[1][0] / 100  # On a tie, prefer the path that turns earliest.
        for (x0, y0), (x1, y1) in pairwise(path):
            low, high = sorted((x0, x1) if y0 == y1 else (y0, y1))
            crossed = self._crossing_columns(y0) if y0 == y1 else self._crossing_rows(x0)
            cost += _CROSSING_COST * sum(low <= lane <= high for lane in crossed) + (high - low) / 2
            if y0 != y1:
                cost += self._router.lane_cost(x0, low, high, self._outlet)
        return cost


def _copy(lanes: dict[int, list[_Span]]) -> dict[int, list[_Span]]:
    return defaultdict(list, {at: list(spans) for at, spans in lanes.items()})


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
        for lane, spans in lanes.items()
        if any(low <= at <= high and owner not in (None, outlet) for low, high, owner in spans)
    ]


def _free_range(at: int, spans: list[_Span], outlet: Outlet) -> range:
    """Return the range of cells around `at` that neither cards nor other outputs' wires occupy."""
    start = -_FAR
    stop = _FAR
    for low, high, owner in spans:
        if owner == outlet:
            continue
        if high < at:
            start = max(start, high + 1)
        elif low > at:
            stop = min(stop, low)
        else:
            return range(0)
    return range(start, stop)
