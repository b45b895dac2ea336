"""The size of a card at each zoom, and which of its rows holds what."""

from typing import NamedTuple

from rich.cells import cell_len

from stackwire_designer.tui.model.cards import Card, Inlet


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
_NARROWEST = {COMPACT: 18, FULL: 22}
_WIDEST_DETAIL = 26
_WIDEST_KIND = 18
_EMPTY_FRAME_HEIGHT = 7
_ROOM_FOR_A_STATE = 16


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
        width = cell_len(frame_title(card, card.details)) + _ROOM_FOR_A_STATE + 6
        return Shape(width, max(_EMPTY_FRAME_HEIGHT, ports + 2), 1, 1)
    if zoom is OVERVIEW:
        return Shape(cell_len(card.name) + 3, ports, 0, 0)
    if zoom is COMPACT:
        texts = [card.short_kind[:_WIDEST_KIND], *compact_labels(card).values()]
        width = max(cell_len(card.name) + 1, *map(cell_len, texts)) + 4
        return Shape(max(width, _NARROWEST[zoom]), ports + 2, 1, 1)

    texts = [card.kind, *card.details, *filter(None, [card.fold_summary])]
    inlets = max((cell_len(each.label) for each in card.inlets), default=0)
    # One outlet needs no label, and so no row of its own.
    labels = list(map(card.label_of, card.outlets)) if len(card.outlets) > 1 else []
    widths = [
        cell_len(card.name) + 1,
        cell_len(card.kind),
        *(min(cell_len(text), _WIDEST_DETAIL) for text in texts),
        inlets + max((cell_len(each) + 2 for each in labels), default=0),
    ]
    first_port = 1 + len(texts)
    height = first_port + max(len(card.inlets), len(labels)) + 1
    width = max(_NARROWEST[zoom], max(widths) + 4)
    return Shape(width, height, first_port, first_port if labels else 1)


def compact_labels(card: Card) -> dict[Inlet, str]:
    """Return the labels of a compact card's inlets. A single one leaves its row to a detail."""
    inlets = card.inlets if len(card.inlets) > 1 else []
    return {each: each.line.source if each.line else each.label for each in inlets}


def frame_title(card: Card, details: list[str]) -> str:
    return "  ".join([card.name, card.kind, *(each[:_WIDEST_DETAIL] for each in details[:1])])
