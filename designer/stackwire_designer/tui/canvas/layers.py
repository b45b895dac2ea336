"""Lays boxes out in columns, each to the right of what it reads, with few crossings."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.shapes import Shape

Edge = tuple[str, str]

_SWEEPS = 6
_MOST_LANES = 14
_PASSING = Shape(0, 1, 0, 0)
"""The room that wires take to pass through a column."""


class Spacing(NamedTuple):
    lane: int
    """Columns for each wire that runs up or down between two cards."""
    gap: int
    """Columns between two cards, beside the lanes."""
    row_gap: int
    stacks_frames: bool = False
    """A frame goes above or below what it is wired to, and not beside it."""


def layered(
    shapes: Mapping[str, Shape], edges: Sequence[Edge], spacing: Spacing
) -> dict[str, Point]:
    """Return each box's corner, with none left of or above (0, 0)."""
    ranks = _ranks(list(shapes), edges)
    graph = _Columns(shapes, ranks, edges)
    graph.untangle()
    tops = graph.tops(spacing.row_gap)
    highest = min(tops.values())

    corners: dict[str, Point] = {}
    x = 0
    for column in graph.columns:
        corners |= {name: (x, tops[name] - highest) for name in column if name in shapes}
        lanes = min(sum(bool(graph.readers[name]) for name in column), _MOST_LANES)
        x += max(graph.shapes[name].width for name in column) + spacing.gap + lanes * spacing.lane
    return corners


def _forward(names: list[str], edges: Sequence[Edge]) -> tuple[list[str], list[Edge]]:
    """Return the names with sources first, and the edges without those that close a cycle."""
    sources = defaultdict(list)
    for source, target in edges:
        sources[target].append(source)
    order: dict[str, int] = {}
    seen = set()
    for start in names:
        path = [start]
        while path:
            seen.add(path[-1])
            if unseen := next((each for each in sources[path[-1]] if each not in seen), None):
                path.append(unseen)
            else:
                order.setdefault(path.pop(), len(order))
    return list(order), [
        (source, target) for source, target in edges if order[source] < order[target]
    ]


def _ranks(names: list[str], all_edges: Sequence[Edge]) -> dict[str, int]:
    order, edges = _forward(names, all_edges)
    sources = defaultdict(list)
    readers = defaultdict(list)
    for source, target in edges:
        sources[target].append(source)
        readers[source].append(target)
    ranks: dict[str, int] = {}
    for name in order:
        ranks[name] = 1 + max((ranks[each] for each in sources[name]), default=-1)
    # A box moves up to its nearest reader, unless that lengthens more wires than it shortens.
    for name in reversed(order):
        if readers[name] and len(readers[name]) >= len(sources[name]):
            ranks[name] = min(ranks[each] for each in readers[name]) - 1
    used = sorted(set(ranks.values()))
    return {name: used.index(ranks[name]) for name in names}


class _Columns:
    """The boxes by column. A wire that skips a column has a box of its own there."""

    def __init__(
        self, shapes: Mapping[str, Shape], ranks: Mapping[str, int], edges: Sequence[Edge]
    ) -> None:
        self.shapes = dict(shapes)
        self.columns: list[list[str]] = [[] for _ in range(max(ranks.values()) + 1)]
        self.sources: dict[str, list[str]] = defaultdict(list)
        self.readers: dict[str, list[str]] = defaultdict(list)
        for name, rank in ranks.items():
            self.columns[rank].append(name)
        for source, target in edges:
            if ranks[source] < ranks[target]:
                passing = [
                    self._passing(source, at) for at in range(ranks[source] + 1, ranks[target])
                ]
                for one, other in pairwise([source, *passing, target]):
                    if one not in self.sources[other]:
                        self.sources[other].append(one)
                        self.readers[one].append(other)

    def untangle(self) -> None:
        """Order each column by where its boxes' neighbours are, and keep the best order seen."""
        best = self._crossings(), [list(each) for each in self.columns]
        for sweep in range(_SWEEPS):
            if not best[0]:
                break
            for column, beside, neighbours in self._pairs(is_rightwards=bool(sweep % 2)):
                places = {name: at / len(beside) for at, name in enumerate(beside)}
                wishes = {
                    name: fmean([places[each] for each in neighbours[name]] or [at / len(column)])
                    for at, name in enumerate(column)
                }
                column.sort(key=wishes.__getitem__)
            if (crossings := self._crossings()) < best[0]:
                best = crossings, [list(each) for each in self.columns]
        self.columns = best[1]

    def tops(self, row_gap: int) -> dict[str, int]:
        """Return each box's top row, with its wires as level as the order allows."""
        tops: dict[str, int] = {}
        for column in self.columns:
            tops |= self._stacked(column, dict.fromkeys(column, 0), row_gap)
        entry = self._entry_rows()
        for is_rightwards in (False, True, False, True):
            for column, _, _ in self._pairs(is_rightwards=is_rightwards):
                wishes = {}
                for name in column:
                    levels = [
                        tops[each] - self._drop(each, name, entry) for each in self.sources[name]
                    ]
                    if not (is_rightwards and levels):
                        levels = [
                            tops[each] + self._drop(name, each, entry)
                            for each in self.readers[name]
                        ] or levels
                    wishes[name] = median(levels or [tops[name]])
                tops |= self._stacked(column, wishes, row_gap)
        return tops

    def _drop(self, source: str, target: str, entry: Mapping[Edge, int]) -> int:
        """Return how far below its reader a source is, if their wire is level."""
        return entry[source, target] - self.shapes[source].first_outlet

    def _entry_rows(self) -> dict[Edge, int]:
        places = {name: at for column in self.columns for at, name in enumerate(column)}
        return {
            (source, name): min(shape.first_inlet + index, shape.height - 1)
            for name, shape in self.shapes.items()
            for index, source in enumerate(sorted(self.sources[name], key=places.__getitem__))
        }

    def _stacked(self, column: list[str], wishes: Mapping[str, float], gap: int) -> dict[str, int]:
        """Return the tops that are nearest to the wishes, in this order and with no overlap."""
        offsets = [0]
        for above, below in pairwise(column):
            is_between_wires = self.shapes[above] is _PASSING or self.shapes[below] is _PASSING
            offsets.append(
                offsets[-1] + self.shapes[above].height + (0 if is_between_wires else gap)
            )
        # Boxes that get in each other's way become a block, which lies at the mean of their wishes.
        blocks: list[tuple[float, int]] = []
        for name, offset in zip(column, offsets, strict=True):
            total = wishes[name] - offset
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

    def _pairs(
        self, *, is_rightwards: bool
    ) -> Iterator[tuple[list[str], list[str], Mapping[str, list[str]]]]:
        """Yield each column but the first of a sweep, the one before it, and its wires to that."""
        for before, column in pairwise(self.columns if is_rightwards else self.columns[::-1]):
            yield column, before, self.sources if is_rightwards else self.readers

    def _crossings(self) -> int:
        count = 0
        for left, right in pairwise(self.columns):
            places = {name: at for at, name in enumerate(right)}
            earlier: list[int] = []
            for name in left:
                ends = [places[each] for each in self.readers[name]]
                count += sum(len(earlier) - bisect_right(earlier, end) for end in ends)
                for end in ends:
                    insort(earlier, end)
        return count

    def _passing(self, source: str, rank: int) -> str:
        name = f"{source} {rank}"
        if name not in self.shapes:
            self.shapes[name] = _PASSING
            self.columns[rank].append(name)
        return name
