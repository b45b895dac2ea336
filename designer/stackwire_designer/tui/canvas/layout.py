"""Computes the position of every card and frame on the canvas.

The automatic layout is layered: each card goes in a column to the right of its dependencies.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from math import sqrt
from statistics import fmean, median
from typing import NamedTuple

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.geometry import (
    FRAME_PADDING,
    OVERVIEW,
    Rect,
    Shape,
    Zoom,
    shape_of,
)
from stackwire_designer.tui.model.diagram import Diagram, Inlet, Line, Outlet

_Edge = tuple[str, str]

_SWEEPS = 6
_MAX_LANES = 14
_DUMMY_NODE = Shape(0, 1, 0, 0)
"""The shape of a dummy node, which reserves a row for a wire that skips a column."""


Rects = dict[str, Rect]
Size = tuple[int, int]

_WIDTHS = ((2, 12), (2, 8), (2, 4), (1, 5), (1, 4))
"""Candidate (lane, gap) widths for `_Spacing`, from the widest to the tightest."""
_PACKED_WIDTHS = ((0, 4), (0, 2), (0, 1))
_ROW_GAPS = (2, 1, 0)
_NEW_CARD_GAP = 8
_CLEARANCE = 4, 0


_BUCKET_WIDTH = 32
_BUCKET_HEIGHT = 16


class _Spacing(NamedTuple):
    lane: int
    """The horizontal cells reserved for each vertical wire between two columns of cards."""
    gap: int
    """The horizontal cells between two columns of cards, in addition to those for wires."""
    row_gap: int
    stacks_frames: bool = False
    """If True, a frame is placed above or below the cards it is wired to, not beside them."""
    ignores_wires: bool = False
    """If True, the cards are only packed together, which is the last resort to make them fit."""


class _Columns:
    """The boxes of a layered layout, by column. A wire that skips a column gets a dummy box."""

    def __init__(
        self, shapes: Mapping[str, Shape], ranks: Mapping[str, int], edges: Sequence[_Edge]
    ) -> None:
        self.shapes = dict(shapes)
        self.columns: list[list[str]] = [[] for _ in range(max(ranks.values()) + 1)]
        self.sources: dict[str, list[str]] = defaultdict(list)
        self.dependents: dict[str, list[str]] = defaultdict(list)
        for name, rank in ranks.items():
            self.columns[rank].append(name)
        for source, target in edges:
            if ranks[source] < ranks[target]:
                dummies = [
                    self._dummy_node(source, at) for at in range(ranks[source] + 1, ranks[target])
                ]
                for one, other in pairwise([source, *dummies, target]):
                    if one not in self.sources[other]:
                        self.sources[other].append(one)
                        self.dependents[one].append(other)

    def reduce_crossings(self) -> None:
        """Reduce wire crossings by sorting each column by the mean position of its neighbours.

        Several sweeps are made, and the order with the fewest crossings is kept.
        """
        best = self._crossings(), [list(names) for names in self.columns]
        for sweep in range(_SWEEPS):
            if not best[0]:
                break
            for column, beside, neighbours in self._sweep(is_rightwards=bool(sweep % 2)):
                places = {name: at / len(beside) for at, name in enumerate(beside)}
                preferred = {
                    name: fmean([places[other] for other in neighbours[name]] or [at / len(column)])
                    for at, name in enumerate(column)
                }
                column.sort(key=preferred.__getitem__)
            if (crossings := self._crossings()) < best[0]:
                best = crossings, [list(names) for names in self.columns]
        self.columns = best[1]

    def tops(self, row_gap: int) -> dict[str, int]:
        """Return each box's top row, chosen to keep wires horizontal without reordering boxes."""
        tops: dict[str, int] = {}
        for column in self.columns:
            tops |= self._stacked(column, dict.fromkeys(column, 0), row_gap)
        entry = self._entry_rows()
        for is_rightwards in (False, True, False, True):
            for column, _, _ in self._sweep(is_rightwards=is_rightwards):
                preferred = {}
                for name in column:
                    levels = [
                        tops[source] - self._row_offset(source, name, entry)
                        for source in self.sources[name]
                    ]
                    if not (is_rightwards and levels):
                        levels = [
                            tops[target] + self._row_offset(name, target, entry)
                            for target in self.dependents[name]
                        ] or levels
                    preferred[name] = median(levels or [tops[name]])
                tops |= self._stacked(column, preferred, row_gap)
        return tops

    def _row_offset(self, source: str, target: str, entry: Mapping[_Edge, int]) -> int:
        """Return how many rows below `target` the box `source` must be for a horizontal wire."""
        return entry[source, target] - self.shapes[source].first_outlet

    def _entry_rows(self) -> dict[_Edge, int]:
        places = {name: at for column in self.columns for at, name in enumerate(column)}
        return {
            (source, name): min(shape.first_inlet + index, shape.height - 1)
            for name, shape in self.shapes.items()
            for index, source in enumerate(sorted(self.sources[name], key=places.__getitem__))
        }

    def _stacked(
        self, column: list[str], preferred: Mapping[str, float], gap: int
    ) -> dict[str, int]:
        """Return top rows for a column's boxes, nearest to those preferred but with no overlap."""
        offsets = [0]
        for above, below in pairwise(column):
            is_between_wires = (
                self.shapes[above] is _DUMMY_NODE or self.shapes[below] is _DUMMY_NODE
            )
            offsets.append(
                offsets[-1] + self.shapes[above].height + (0 if is_between_wires else gap)
            )
        # Merge overlapping boxes into a block, placed at the mean of their preferred rows.
        blocks: list[tuple[float, int]] = []
        for name, offset in zip(column, offsets, strict=True):
            total = preferred[name] - offset
            count = 1
            while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
                earlier_total, earlier_count = blocks.pop()
                total += earlier_total
                count += earlier_count
            blocks.append((total, count))
        shifts = (round(total / count) for total, count in blocks for _ in range(count))
        return {
            name: offset + shift
            for name, offset, shift in zip(column, offsets, shifts, strict=True)
        }

    def _sweep(
        self, *, is_rightwards: bool
    ) -> Iterator[tuple[list[str], list[str], Mapping[str, list[str]]]]:
        """Yield (column, previous column, each box's neighbours there) for one sweep."""
        for before, column in pairwise(self.columns if is_rightwards else self.columns[::-1]):
            yield column, before, self.sources if is_rightwards else self.dependents

    def _crossings(self) -> int:
        count = 0
        for left, right in pairwise(self.columns):
            places = {name: at for at, name in enumerate(right)}
            earlier: list[int] = []
            for name in left:
                ends = [places[target] for target in self.dependents[name]]
                count += sum(len(earlier) - bisect_right(earlier, end) for end in ends)
                for end in ends:
                    insort(earlier, end)
        return count

    def _dummy_node(self, source: str, rank: int) -> str:
        name = f"{source} {rank}"
        if name not in self.shapes:
            self.shapes[name] = _DUMMY_NODE
            self.columns[rank].append(name)
        return name


_DEFAULT_SPACING = _Spacing(1, 5, 1)


@dataclass
class _Arranger:
    """Computes a rectangle for every card and frame, automatically or from saved positions."""

    diagram: Diagram
    shapes: Mapping[str, Shape]

    def fitting(self, room: Size, *, ignores_wires: bool = False) -> Rects | None:
        """Return the most widely spaced layout that fits in `room`, or None if none fits."""
        cards = (
            self.shapes[name] for name, card in self.diagram.cards.items() if not card.is_frame
        )
        if sum(shape.width * shape.height for shape in cards) > room[0] * room[1]:
            return None
        widths = _PACKED_WIDTHS if ignores_wires else _WIDTHS
        for stacks_frames, (lane, gap) in product((False, True), widths):
            for row_gap in _ROW_GAPS:
                spacing = _Spacing(lane, gap, row_gap, stacks_frames, ignores_wires)
                rects = self.automatic(room, spacing)
                bounds = Rect.around(rects.values())
                if bounds.width > room[0]:
                    break
                if bounds.height <= room[1]:
                    return rects
        return None

    def automatic(self, room: Size, spacing: _Spacing = _DEFAULT_SPACING) -> Rects:
        return self._inside(None, self._edges_by_frame(), room, spacing)

    def from_positions(self, positions: Mapping[str, Point]) -> Rects:
        """Lay out cards at their saved positions, and new cards next to those they are wired to.

        A card that would overlap another is moved down.
        """
        cards = self.diagram.cards
        loose = [name for name in cards if not self.diagram.members[name]]
        rects = {name: self._at(name, positions[name]) for name in loose if name in positions}
        for name in loose:
            if name not in rects:
                rects[name] = self._at(name, self._position_for_new(name, rects))
        self._separate(None, rects)
        return rects

    def frame_rect(self, frame: str, rects: Rects) -> Rect:
        content = Rect.around(rects[name] for name in self.diagram.members[frame])
        left, top, right, bottom = content.grown(*FRAME_PADDING)
        card = self.diagram.cards[frame]
        ports = max(len(card.inlets), len(card.outlets))
        return Rect(
            left, top, max(right, left + self.shapes[frame].width - 1), max(bottom, top + ports + 1)
        )

    def _at(self, name: str, corner: Point) -> Rect:
        return Rect.at(corner, self.shapes[name].width, self.shapes[name].height)

    def _edges_by_frame(self) -> dict[str | None, list[_Edge]]:
        """Group the wires by the innermost frame that contains both their ends.

        Each wire becomes an edge between two direct members of that frame.
        """
        edges: dict[str | None, dict[_Edge, None]] = defaultdict(dict)
        for line in self.diagram.lines:
            ends = [
                [*self.diagram.enclosing_frames(end)[::-1], end]
                for end in (line.source, line.target)
            ]
            for source, target in zip(*ends, strict=False):
                if source != target:
                    edges[self.diagram.cards[source].frame][source, target] = None
                    break
        return {frame: list(found) for frame, found in edges.items()}

    def _inside(
        self,
        frame: str | None,
        edges: Mapping[str | None, list[_Edge]],
        room: Size,
        spacing: _Spacing,
    ) -> Rects:
        """Lay out a frame's contents, and return their rectangles relative to (0, 0)."""
        inner_room = room[0] - 2 * FRAME_PADDING[0], room[1] - 2 * FRAME_PADDING[1]
        blocks: dict[str, Rects] = {}
        shapes = {}
        for name in self.diagram.members[frame]:
            blocks[name] = {name: self._at(name, (0, 0))}
            shapes[name] = self.shapes[name]
            if self.diagram.members[name]:
                content = _shifted(self._inside(name, edges, inner_room, spacing), *FRAME_PADDING)
                blocks[name] = content | {name: self.frame_rect(name, content)}
                _, _, right, bottom = blocks[name][name]
                shapes[name] = Shape(right + 1, bottom + 1, bottom // 2, bottom // 2)

        joining = [] if spacing.ignores_wires else edges.get(frame, [])
        if spacing.stacks_frames:
            stacked = {
                name
                for name in blocks
                if len(blocks[name]) > 1 and not self.diagram.cards[name].inlets
            }
            joining = [edge for edge in joining if stacked.isdisjoint(edge)]
        components = []
        for names, own_edges in _connected_components(list(shapes), joining):
            corners = _layered_layout({name: shapes[name] for name in names}, own_edges, spacing)
            components.append(
                {
                    member: rect
                    for name in names
                    for member, rect in _shifted(blocks[name], *corners[name]).items()
                }
            )
        return _packed(components, room, spacing)

    def _position_for_new(self, name: str, rects: Rects) -> Point:
        dag = self.diagram.dag
        if sources := [rects[source] for source in dag.predecessors(name) if source in rects]:
            nearest = max(sources, key=lambda rect: rect.right)
            return nearest.right + _NEW_CARD_GAP, nearest.top
        if dependents := [rects[target] for target in dag.successors(name) if target in rects]:
            nearest = min(dependents)
            return nearest.left - _NEW_CARD_GAP - self.shapes[name].width, nearest.top
        siblings = self.diagram.members[self.diagram.cards[name].frame]
        taken = Rect.around(
            [rects[sibling] for sibling in siblings if sibling in rects] or rects.values()
        )
        return taken.left, taken.bottom + 2

    def _separate(self, frame: str | None, rects: Rects) -> None:
        members = self.diagram.members[frame]
        for name in members:
            if self.diagram.members[name]:
                self._separate(name, rects)
                rects[name] = self.frame_rect(name, rects)

        settled: list[Rect] = []
        for name in sorted(members, key=lambda name: (rects[name].top, rects[name].left)):
            rect = wanted = rects[name]
            settled = [other for other in settled if other.bottom >= wanted.top]
            while in_the_way := next(filter(rect.grown(*_CLEARANCE).overlaps, settled), None):
                rect = rect.shifted(0, in_the_way.bottom + 2 - rect.top)
            settled.append(rect)
            for member in self.diagram.contents(name) if rect != wanted else ():
                rects[member] = rects[member].shifted(0, rect.top - wanted.top)


class Scene:
    """A diagram laid out at one zoom level: the rectangles of its cards, and their ports.

    Cards are put at `positions` if any are given. Otherwise they are arranged to fit `room`.
    """

    def __init__(
        self, diagram: Diagram, zoom: Zoom, positions: Mapping[str, Point], room: Size
    ) -> None:
        self.diagram = diagram
        self.cards = diagram.cards
        self.zoom = zoom
        self.shapes = {name: shape_of(card, zoom) for name, card in self.cards.items()}
        self._arranger = arranger = _Arranger(diagram, self.shapes)
        self.is_packed = False
        """Whether the cards were arranged without regard to their wires, to make them fit."""
        if positions:
            self.rects = arranger.from_positions(
                {name: self.from_world(at) for name, at in positions.items()}
            )
        else:
            layered = arranger.fitting(room)
            self.is_packed = zoom is OVERVIEW and not layered
            self.rects = (
                self._packed(room) if self.is_packed else layered or arranger.automatic(room)
            )

        frames = (name for name, card in self.cards.items() if card.is_frame)
        self.frames = sorted(frames, key=lambda name: len(diagram.enclosing_frames(name)))
        """The names of the cluster and namespace frames, outermost first."""
        self._buckets: dict[Point, set[str]] = defaultdict(set)
        for name in self.cards.keys() - self.frames:
            self.place(name, self.rects[name])
        self._inlets: dict[str, list[Inlet]] = {}

    def _packed(self, room: Size) -> Rects:
        """Give each card one row for all its ports, and fill the width of `room` with the cards."""
        for name, card in self.cards.items():
            if not card.is_frame:
                self.shapes[name] = self.shapes[name]._replace(height=3)
        tightest = _Spacing(*_PACKED_WIDTHS[-1], row_gap=0, ignores_wires=True)
        arranger = self._arranger
        room = room[0], room[1] - 1  # The last row says that wires are hidden.
        return arranger.fitting(room, ignores_wires=True) or arranger.automatic(room, tightest)

    @property
    def positions(self) -> dict[str, Point]:
        """The top left corner of each card, converted to full-zoom coordinates."""
        return {name: self.to_world(rect.corner) for name, rect in self.rects.items()}

    def to_world(self, cell: Point) -> Point:
        return round(cell[0] / self.zoom.x_scale), round(cell[1] / self.zoom.y_scale)

    def from_world(self, point: Point) -> Point:
        return round(point[0] * self.zoom.x_scale), round(point[1] * self.zoom.y_scale)

    def place(self, name: str, rect: Rect) -> None:
        """Set the rectangle of one card or frame, without moving any other."""
        if not self.cards[name].is_frame:
            for bucket in _buckets_of(self.rects[name]):
                self._buckets[bucket].discard(name)
            for bucket in _buckets_of(rect):
                self._buckets[bucket].add(name)
        self.rects[name] = rect

    def is_settled(self, moved: list[str]) -> bool:
        """Return True if the moved cards overlap nothing, and their frames need no resizing."""
        frames = {frame for name in moved for frame in self.diagram.enclosing_frames(name)}
        if any(
            self._arranger.frame_rect(frame, self.rects) != self.rects[frame] for frame in frames
        ):
            return False
        met = {other for name in moved for other in self.within(self.rects[name].grown(4, 0))}
        met |= {
            frame
            for frame in self.frames
            for name in moved
            if self.rects[frame].overlaps(self.rects[name])
        }
        return met <= {*moved, *frames}

    def within(self, area: Rect) -> list[str]:
        """Return the names of the cards that overlap an area, excluding frames."""
        near = {name for bucket in _buckets_of(area) for name in self._buckets.get(bucket, ())}
        return sorted(name for name in near if self.rects[name].overlaps(area))

    def frame_at(self, cell: Point) -> str | None:
        return next(
            (frame for frame in self.frames[::-1] if self.rects[frame].contains(cell)), None
        )

    def inlets(self, name: str) -> list[Inlet]:
        """Return a card's inputs from top to bottom, sorted by the rows where their wires start."""

        def height(inlet: Inlet) -> tuple[bool, int, int]:
            x, y = self.start_of(inlet.line) if inlet.line else (0, 0)
            return inlet.line is None, y, -x

        if name not in self._inlets:
            self._inlets[name] = sorted(self.cards[name].inlets, key=height)
        return self._inlets[name]

    def inlet_row(self, name: str, index: int) -> int:
        rect = self.rects[name]
        return min(rect.top + self.shapes[name].first_inlet + index, rect.bottom - 1)

    def outlet_row(self, name: str, outlet: Outlet) -> int:
        index = self.cards[name].outlets.index(outlet)
        rect = self.rects[name]
        return min(rect.top + self.shapes[name].first_outlet + index, rect.bottom - 1)

    def start_of(self, line: Line) -> Point:
        """Return the cell where a wire starts, just right of the source card's output."""
        return self.rects[line.source].right + 1, self.outlet_row(line.source, line.outlet)

    def end_of(self, line: Line) -> Point:
        """Return the cell where a wire ends, just left of the target card's input."""
        index = next(at for at, inlet in enumerate(self.inlets(line.target)) if inlet.line is line)
        return self.rects[line.target].left - 1, self.inlet_row(line.target, index)

    def area_of(self, line: Line) -> Rect:
        """Return the area that a wire must stay in: the inside of the frame around both ends."""
        around_target = self.diagram.enclosing_frames(line.target)
        for frame in self.diagram.enclosing_frames(line.source):
            if frame in around_target:
                return self.rects[frame].grown(-1, -1)
        return self.bounds().grown(3, 0)

    def bounds(self) -> Rect:
        return Rect.around(self.rects.values())


def _layered_layout(
    shapes: Mapping[str, Shape], edges: Sequence[_Edge], spacing: _Spacing
) -> dict[str, Point]:
    """Arrange boxes in columns, each to the right of its dependencies, with few crossings.

    Return each box's top left corner. No coordinate is negative.
    """
    ranks = _ranks(list(shapes), edges)
    graph = _Columns(shapes, ranks, edges)
    graph.reduce_crossings()
    tops = graph.tops(spacing.row_gap)
    highest = min(tops.values())

    corners: dict[str, Point] = {}
    x = 0
    for column in graph.columns:
        corners |= {name: (x, tops[name] - highest) for name in column if name in shapes}
        lanes = min(sum(bool(graph.dependents[name]) for name in column), _MAX_LANES)
        x += max(graph.shapes[name].width for name in column) + spacing.gap + lanes * spacing.lane
    return corners


def _topological_order(names: list[str], edges: Sequence[_Edge]) -> tuple[list[str], list[_Edge]]:
    """Return the names in dependency order, and the edges minus those that close a cycle."""
    sources = defaultdict(list)
    for source, target in edges:
        sources[target].append(source)
    order: dict[str, int] = {}
    seen = set()
    for start in names:
        path = [start]
        while path:
            seen.add(path[-1])
            if unseen := next((parent for parent in sources[path[-1]] if parent not in seen), None):
                path.append(unseen)
            else:
                order.setdefault(path.pop(), len(order))
    return list(order), [
        (source, target) for source, target in edges if order[source] < order[target]
    ]


def _ranks(names: list[str], all_edges: Sequence[_Edge]) -> dict[str, int]:
    order, edges = _topological_order(names, all_edges)
    sources = defaultdict(list)
    dependents = defaultdict(list)
    for source, target in edges:
        sources[target].append(source)
        dependents[source].append(target)
    ranks: dict[str, int] = {}
    for name in order:
        ranks[name] = 1 + max((ranks[source] for source in sources[name]), default=-1)
    # Move a box next to its nearest dependent, unless that lengthens more wires than it shortens.
    for name in reversed(order):
        if dependents[name] and len(dependents[name]) >= len(sources[name]):
            ranks[name] = min(ranks[target] for target in dependents[name]) - 1
    used = sorted(set(ranks.values()))
    return {name: used.index(ranks[name]) for name in names}


def _shifted(rects: Rects, x: int, y: int) -> Rects:
    return {name: rect.shifted(x, y) for name, rect in rects.items()}


def _connected_components(
    names: list[str], edges: list[_Edge]
) -> Iterator[tuple[list[str], list[_Edge]]]:
    """Yield each connected component of the graph as its node names and its edges."""
    touching = defaultdict(list)
    for edge in edges:
        for end in edge:
            touching[end].append(edge)
    seen: set[str] = set()
    for first in (name for name in names if name not in seen):
        component = [first]
        seen.add(first)
        for name in component:
            ends = dict.fromkeys(end for edge in touching[name] for end in edge)
            component += [end for end in ends if end not in seen]
            seen.update(ends)
        yield component, [edge for name in component for edge in touching[name] if edge[0] == name]


def _packed(components: list[Rects], room: Size, spacing: _Spacing) -> Rects:
    """Pack separate groups of cards together, placing each group as high as possible.

    The total width is chosen so that the result has about the aspect ratio of `room`.
    """
    bounds = [Rect.around(rects.values()) for rects in components]
    x_gap = spacing.gap
    area = sum((box.width + x_gap) * (box.height + spacing.row_gap) for box in bounds)
    of_the_same_shape = round(sqrt(area * max(room[0], 1) / max(room[1], 1)))
    roomy = min(room[0], round(1.3 * of_the_same_shape))
    wanted = room[0] if spacing.ignores_wires else max(roomy, of_the_same_shape)
    width = max([wanted, *(box.width for box in bounds)])

    skyline = [0] * (width + x_gap)
    starts = {0}
    packed: Rects = {}
    for component, rect in sorted(
        zip(components, bounds, strict=True), key=lambda pair: len(pair[0]) == 1
    ):
        fitting = (x for x in starts if x + rect.width <= width)
        y, x = min((max(skyline[x : x + rect.width + x_gap]), x) for x in fitting)
        packed |= _shifted(component, x - rect.left, y - rect.top)
        skyline[x : x + rect.width + x_gap] = [y + rect.height + spacing.row_gap] * (
            rect.width + x_gap
        )
        starts.add(x + rect.width + x_gap)
    return packed


def _buckets_of(area: Rect) -> Iterator[Point]:
    for x in range(area.left // _BUCKET_WIDTH, area.right // _BUCKET_WIDTH + 1):
        for y in range(area.top // _BUCKET_HEIGHT, area.bottom // _BUCKET_HEIGHT + 1):
            yield x, y
