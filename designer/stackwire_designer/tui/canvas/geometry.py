"""Rectangles of cells."""

from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.model.diagram import Card, Inlet

# MERGED stackwire_designer.tui.model.geometry: Rectangles of cells.


class Rect(NamedTuple):
    """Both ends are included."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def spanning(cls, *points: Point) -> "Rect":
        xs, ys = zip(*points, strict=True)
        return cls(min(xs), min(ys), max(xs), max(ys))

    @classmethod
    def around(cls, rects: Iterable["Rect"]) -> "Rect":
        lefts, tops, rights, bottoms = zip(*(list(rects) or [cls(0, 0, 0, 0)]), strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    @classmethod
    def at(cls, corner: Point, width: int, height: int) -> "Rect":
        return cls(*corner, corner[0] + width - 1, corner[1] + height - 1)

    def overlaps(self, other: "Rect") -> bool:
        return (
            self.left <= other.right
            and other.left <= self.right
            and self.top <= other.bottom
            and other.top <= self.bottom
        )

    def contains(self, point: Point) -> bool:
        return self.left <= point[0] <= self.right and self.top <= point[1] <= self.bottom

    def grown(self, x: int, y: int) -> "Rect":
        return Rect(self.left - x, self.top - y, self.right + x, self.bottom + y)

    def shifted(self, x: int, y: int) -> "Rect":
        return Rect(self.left + x, self.top + y, self.right + x, self.bottom + y)

    @property
    def corner(self) -> Point:
        return self.left, self.top

    @property
    def middle(self) -> Point:
        return (self.left + self.right) // 2, (self.top + self.bottom) // 2

    @property
    def width(self) -> int:
        return self.right - self.left + 1

    @property
    def height(self) -> int:
        return self.bottom - self.top + 1


# MERGED stackwire_designer.tui.canvas.shapes: The size of a card at each zoom, and which of its rows holds what.


class Zoom(NamedTuple):
    name: str
    x_scale: float
    y_scale: float
    """Of the positions that the user has chosen."""


OVERVIEW = Zoom("overview", 0.6, 0.3)
COMPACT = Zoom("compact", 0.75, 0.6)
FULL = Zoom("full", 1, 1)
ZOOMS = OVERVIEW, COMPACT, FULL

FRAME_PADDING = 3, 1
"""From a frame's edge to what is in it."""
_MIN_WIDTH = {COMPACT: 18, FULL: 22}
_MAX_DETAIL_WIDTH = 26
_MAX_KIND_WIDTH = 18
_EMPTY_FRAME_HEIGHT = 7
_BADGE_WIDTH = 16


class Shape(NamedTuple):
    """Rows count from the card's top."""

    width: int
    height: int
    first_inlet: int
    first_outlet: int


def shape_of(card: Card, zoom: Zoom) -> Shape:
    """Return a card's shape, or a frame's smallest. It does not depend on any state."""
    ports = max(len(card.inlets), len(card.outlets), 1)
    if card.is_frame:
        width = cell_len(frame_title(card, card.details)) + _BADGE_WIDTH + 6
        return Shape(width, max(_EMPTY_FRAME_HEIGHT, ports + 2), 1, 1)
    if zoom is OVERVIEW:
        return Shape(cell_len(card.name) + 3, ports, 0, 0)
    if zoom is COMPACT:
        texts = [card.short_kind[:_MAX_KIND_WIDTH], *compact_labels(card).values()]
        width = max(cell_len(card.name) + 1, *map(cell_len, texts)) + 4
        return Shape(max(width, _MIN_WIDTH[zoom]), ports + 2, 1, 1)

    texts = [card.kind, *card.details, *filter(None, [card.fold_summary])]
    inlets = max((cell_len(each.label) for each in card.inlets), default=0)
    # One outlet needs no label, and so no row of its own.
    labels = list(map(card.label_of, card.outlets)) if len(card.outlets) > 1 else []
    widths = [
        cell_len(card.name) + 1,
        cell_len(card.kind),
        *(min(cell_len(text), _MAX_DETAIL_WIDTH) for text in texts),
        inlets + max((cell_len(each) + 2 for each in labels), default=0),
    ]
    first_port = 1 + len(texts)
    height = first_port + max(len(card.inlets), len(labels)) + 1
    width = max(_MIN_WIDTH[zoom], max(widths) + 4)
    return Shape(width, height, first_port, first_port if labels else 1)


def compact_labels(card: Card) -> dict[Inlet, str]:
    """Return the labels of a compact card's inlets. A single one leaves its row to a detail."""
    inlets = card.inlets if len(card.inlets) > 1 else []
    return {each: each.line.source if each.line else each.label for each in inlets}


def frame_title(card: Card, details: list[str]) -> str:
    return "  ".join([card.name, card.kind, *(each[:_MAX_DETAIL_WIDTH] for each in details[:1])])
