"""Rectangles of terminal cells, zoom levels, and the size of a card at each zoom level."""

from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.model.diagram import Card, Inlet

FRAME_PADDING = 3, 1
"""The horizontal and vertical distance, in cells, from a frame's border to its contents."""
_MAX_DETAIL_WIDTH = 26
_MAX_KIND_WIDTH = 18


class Rect(NamedTuple):
    """A rectangle of terminal cells. All four edges are inclusive."""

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


class Zoom(NamedTuple):
    name: str
    x_scale: float
    y_scale: float
    """The factor by which this zoom level scales the saved vertical positions of cards."""


OVERVIEW = Zoom("overview", 0.55, 0.45)
COMPACT = Zoom("compact", 0.75, 0.6)
FULL = Zoom("full", 1, 1)
ZOOMS = OVERVIEW, COMPACT, FULL
_MIN_WIDTH = {OVERVIEW: 11, COMPACT: 18, FULL: 22}
_BADGE_WIDTH = {OVERVIEW: 2, COMPACT: 12, FULL: 16}
_EMPTY_FRAME_HEIGHT = {OVERVIEW: 3, COMPACT: 5, FULL: 7}


class Shape(NamedTuple):
    """A card's size, and the rows of its first input and output, counted from its top."""

    width: int
    height: int
    first_inlet: int
    first_outlet: int


def shape_of(card: Card, zoom: Zoom) -> Shape:
    """Return a card's size and port rows at a zoom level. For a frame, this is the minimum.

    The size does not depend on the instance's status.
    """
    ports = max(len(card.inlets), len(card.outlets), 1)
    if card.is_frame:
        width = cell_len(frame_title(card, card.details, zoom)) + _BADGE_WIDTH[zoom] + 6
        return Shape(width, max(0 if card.folded else _EMPTY_FRAME_HEIGHT[zoom], ports + 2), 1, 1)
    title = cell_len(card.name) + 2
    if zoom is OVERVIEW:
        return Shape(max(title + 4, _MIN_WIDTH[zoom]), ports + 2, 1, 1)
    if zoom is COMPACT:
        texts = [card.short_kind[:_MAX_KIND_WIDTH], *compact_labels(card).values()]
        width = max(title + 1, *map(cell_len, texts)) + 4
        return Shape(max(width, _MIN_WIDTH[zoom]), ports + 2, 1, 1)

    details = [*card.details, ""][: card.detail_rows]
    texts = [card.kind, *details, *filter(None, [card.fold_summary])]
    inlets = max((cell_len(inlet.label) for inlet in card.inlets), default=0)
    # A single output has no label, so it needs no row of its own.
    labels = list(map(card.label_of, card.outlets)) if len(card.outlets) > 1 else []
    widths = [
        title + 1,
        cell_len(card.kind),
        *(min(cell_len(text), _MAX_DETAIL_WIDTH) for text in texts),
        inlets + max((cell_len(label) + 2 for label in labels), default=0),
    ]
    first_port = 1 + len(texts)
    height = first_port + max(len(card.inlets), len(labels)) + 1
    width = max(_MIN_WIDTH[zoom], max(widths) + 4)
    return Shape(width, height, first_port, first_port if labels else 1)


def compact_labels(card: Card) -> dict[Inlet, str]:
    """Return the input labels for a card at compact zoom.

    A card with a single input gets no label, so that the row can show an arg instead.
    """
    inlets = card.inlets if len(card.inlets) > 1 else []
    return {inlet: inlet.line.source if inlet.line else inlet.label for inlet in inlets}


def frame_title(card: Card, details: list[str], zoom: Zoom) -> str:
    about = [card.kind, *(detail[:_MAX_DETAIL_WIDTH] for detail in details[:1])]
    parts = [card.name, *(about if zoom is not OVERVIEW else ()), card.fold_summary]
    return "  ".join(filter(None, parts))
