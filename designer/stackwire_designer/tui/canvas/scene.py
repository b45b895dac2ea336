"""Cards at one level of zoom: their rectangles, their ports, and what lies where."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stackwire_designer.layout import CARD_WIDTH, Point
from stackwire_designer.tui.model.cards import Card, Rect
from stackwire_designer.tui.model.links import Link
from stackwire_designer.tui.model.outline import Outline

_BUCKET_WIDTH = 12
_BUCKET_HEIGHT = 16


class Zoom(NamedTuple):
    name: str
    x_scale: float
    y_scale: float
    card_width: int
    card_height: int | None


ZOOMS = (
    Zoom("overview", 0.42, 0.25, 11, 1),
    Zoom("compact", 0.56, 0.5, 15, 3),
    Zoom("full", 1, 1, CARD_WIDTH, None),
)


class Scene:
    def __init__(
        self, outline: Outline, cards: dict[str, Card], positions: Mapping[str, Point], zoom: Zoom
    ) -> None:
        self.outline = outline
        self.cards = cards
        self.zoom = zoom
        self.links = list(outline.links())
        self._buckets: dict[Point, set[str]] = defaultdict(set)
        for name in cards:
            self.place(name, positions[name])

    def place(self, name: str, position: Point) -> None:
        card = self.cards[name]
        zoom = self.zoom
        for bucket in _buckets_of(card.rect):
            self._buckets[bucket].discard(name)
        x = round(position[0] * zoom.x_scale)
        y = round(position[1] * zoom.y_scale)
        card.rect = Rect(
            x, y, x + zoom.card_width - 1, y + (zoom.card_height or card.full_height) - 1
        )
        for bucket in _buckets_of(card.rect):
            self._buckets[bucket].add(name)

    def within(self, area: Rect) -> list[str]:
        near = {name for bucket in _buckets_of(area) for name in self._buckets.get(bucket, ())}
        return sorted(name for name in near if self.cards[name].rect.meets(area))

    def is_clear(self, area: Rect) -> bool:
        return not any(
            self.cards[name].rect.meets(area)
            for bucket in _buckets_of(area)
            for name in self._buckets.get(bucket, ())
        )

    def ends(self, link: Link) -> tuple[Point, Point]:
        """Return the cells just outside the two ports."""
        source = self.cards[link.source]
        target = self.cards[link.target]
        start = source.rect.right + 1, source.port_row(link.output, is_output=True)
        return start, (target.rect.left - 1, target.port_row(link.port, is_output=False))

    def bounds(self) -> Rect:
        corners = [
            corner for card in self.cards.values() for corner in (card.rect[:2], card.rect[2:])
        ]
        return Rect.spanning(*corners or [(0, 0)])


def _buckets_of(area: Rect) -> Iterator[Point]:
    for x in range(area.left // _BUCKET_WIDTH, area.right // _BUCKET_WIDTH + 1):
        for y in range(area.top // _BUCKET_HEIGHT, area.bottom // _BUCKET_HEIGHT + 1):
            yield x, y
