"""Gives every card and frame its rectangle: by itself, or from where the user has put them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import sqrt

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.layers import Edge, Spacing, layered
from stackwire_designer.tui.canvas.shapes import FRAME_PADDING, Shape
from stackwire_designer.tui.model.geometry import Rect
from stackwire_designer.tui.model.picture import Picture

Rects = dict[str, Rect]
Size = tuple[int, int]

_WIDTHS = ((2, 12), (2, 8), (2, 4), (1, 5), (1, 4))
"""For a lane, and beside the lanes: from the roomiest to the tightest."""
_ROW_GAPS = (2, 1, 0)
_USUAL_SPACING = Spacing(1, 5, 1)
_BESIDE = 8
_CLEARANCE = 4, 0


@dataclass
class Arranger:
    picture: Picture
    shapes: Mapping[str, Shape]

    def filling(self, room: Size) -> Rects | None:
        """Return the roomiest layout that fits, if any does."""
        cards = (
            self.shapes[name] for name, card in self.picture.cards.items() if not card.is_frame
        )
        if sum(each.width * each.height for each in cards) > room[0] * room[1]:
            return None
        for stacks_frames, (lane, gap) in product((False, True), _WIDTHS):
            for row_gap in _ROW_GAPS:
                rects = self.automatic(room, Spacing(lane, gap, row_gap, stacks_frames))
                bounds = Rect.around(rects.values())
                if bounds.width > room[0]:
                    break
                if bounds.height <= room[1]:
                    return rects
        return None

    def automatic(self, room: Size, spacing: Spacing = _USUAL_SPACING) -> Rects:
        return self._inside(None, self._edges_by_frame(), room, spacing)

    def as_put(self, positions: Mapping[str, Point]) -> Rects:
        """Return the cards where they were put, and new ones beside their neighbours.

        What would overlap moves down.
        """
        cards = self.picture.cards
        loose = [name for name in cards if not self.picture.members[name]]
        rects = {name: self._at(name, positions[name]) for name in loose if name in positions}
        for name in loose:
            if name not in rects:
                rects[name] = self._at(name, self._place_for(name, rects))
        self._separate(None, rects)
        return rects

    def frame_round(self, frame: str, rects: Rects) -> Rect:
        content = Rect.around(rects[name] for name in self.picture.members[frame])
        left, top, right, bottom = content.grown(*FRAME_PADDING)
        card = self.picture.cards[frame]
        ports = max(len(card.inlets), len(card.outlets))
        return Rect(
            left, top, max(right, left + self.shapes[frame].width - 1), max(bottom, top + ports + 1)
        )

    def _at(self, name: str, corner: Point) -> Rect:
        return Rect.at(corner, self.shapes[name].width, self.shapes[name].height)

    def _edges_by_frame(self) -> dict[str | None, list[Edge]]:
        """Return each line as an edge between two members of the frame that holds both its ends."""
        edges: dict[str | None, dict[Edge, None]] = defaultdict(dict)
        for line in self.picture.lines:
            ends = [
                [*self.picture.frames_round(end)[::-1], end] for end in (line.source, line.target)
            ]
            for source, target in zip(*ends, strict=False):
                if source != target:
                    edges[self.picture.cards[source].frame][source, target] = None
                    break
        return {frame: list(found) for frame, found in edges.items()}

    def _inside(
        self,
        frame: str | None,
        edges: Mapping[str | None, list[Edge]],
        room: Size,
        spacing: Spacing,
    ) -> Rects:
        """Return the rectangles of all that is in a frame, from (0, 0)."""
        inner_room = room[0] - 2 * FRAME_PADDING[0], room[1] - 2 * FRAME_PADDING[1]
        blocks: dict[str, Rects] = {}
        shapes = {}
        for name in self.picture.members[frame]:
            blocks[name] = {name: self._at(name, (0, 0))}
            shapes[name] = self.shapes[name]
            if self.picture.members[name]:
                content = _shifted(self._inside(name, edges, inner_room, spacing), *FRAME_PADDING)
                blocks[name] = content | {name: self.frame_round(name, content)}
                _, _, right, bottom = blocks[name][name]
                shapes[name] = Shape(right + 1, bottom + 1, bottom // 2, bottom // 2)

        joining = edges.get(frame, [])
        if spacing.stacks_frames:
            stacked = {
                name
                for name in blocks
                if len(blocks[name]) > 1 and not self.picture.cards[name].inlets
            }
            joining = [edge for edge in joining if stacked.isdisjoint(edge)]
        islands = []
        for names, own_edges in _islands(list(shapes), joining):
            corners = layered({name: shapes[name] for name in names}, own_edges, spacing)
            islands.append(
                {
                    each: rect
                    for name in names
                    for each, rect in _shifted(blocks[name], *corners[name]).items()
                }
            )
        return _packed(islands, room, spacing)

    def _place_for(self, name: str, rects: Rects) -> Point:
        dag = self.picture.dag
        if sources := [rects[each] for each in dag.predecessors(name) if each in rects]:
            nearest = max(sources, key=lambda rect: rect.right)
            return nearest.right + _BESIDE, nearest.top
        if readers := [rects[each] for each in dag.successors(name) if each in rects]:
            nearest = min(readers)
            return nearest.left - _BESIDE - self.shapes[name].width, nearest.top
        siblings = self.picture.members[self.picture.cards[name].frame]
        taken = Rect.around([rects[each] for each in siblings if each in rects] or rects.values())
        return taken.left, taken.bottom + 2

    def _separate(self, frame: str | None, rects: Rects) -> None:
        members = self.picture.members[frame]
        for name in members:
            if self.picture.members[name]:
                self._separate(name, rects)
                rects[name] = self.frame_round(name, rects)

        settled: list[Rect] = []
        for name in sorted(members, key=lambda name: (rects[name].top, rects[name].left)):
            rect = wanted = rects[name]
            settled = [each for each in settled if each.bottom >= wanted.top]
            while in_the_way := next(filter(rect.grown(*_CLEARANCE).meets, settled), None):
                rect = rect.shifted(0, in_the_way.bottom + 2 - rect.top)
            settled.append(rect)
            for each in self.picture.contents(name) if rect != wanted else ():
                rects[each] = rects[each].shifted(0, rect.top - wanted.top)


def _shifted(rects: Rects, x: int, y: int) -> Rects:
    return {name: rect.shifted(x, y) for name, rect in rects.items()}


def _islands(names: list[str], edges: list[Edge]) -> Iterator[tuple[list[str], list[Edge]]]:
    """Yield the sets of boxes that wires join, each with its edges."""
    touching = defaultdict(list)
    for edge in edges:
        for end in edge:
            touching[end].append(edge)
    seen: set[str] = set()
    for first in (name for name in names if name not in seen):
        island = [first]
        seen.add(first)
        for name in island:
            ends = dict.fromkeys(end for edge in touching[name] for end in edge)
            island += [end for end in ends if end not in seen]
            seen.update(ends)
        yield island, [edge for name in island for edge in touching[name] if edge[0] == name]


def _packed(islands: list[Rects], room: Size, spacing: Spacing) -> Rects:
    """Put each island as high as it goes, within a width that gives the whole the room's shape."""
    bounds = [Rect.around(each.values()) for each in islands]
    x_gap = spacing.gap
    area = sum((each.width + x_gap) * (each.height + spacing.row_gap) for each in bounds)
    of_the_same_shape = round(sqrt(area * max(room[0], 1) / max(room[1], 1)))
    width = max(room[0], of_the_same_shape, *(each.width for each in bounds))

    skyline = [0] * (width + x_gap)
    starts = {0}
    packed: Rects = {}
    for island, rect in sorted(
        zip(islands, bounds, strict=True), key=lambda pair: len(pair[0]) == 1
    ):
        fitting = (x for x in starts if x + rect.width <= width)
        y, x = min((max(skyline[x : x + rect.width + x_gap]), x) for x in fitting)
        packed |= _shifted(island, x - rect.left, y - rect.top)
        skyline[x : x + rect.width + x_gap] = [y + rect.height + spacing.row_gap] * (
            rect.width + x_gap
        )
        starts.add(x + rect.width + x_gap)
    return packed
