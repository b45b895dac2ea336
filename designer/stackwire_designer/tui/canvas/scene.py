"""Cards at one level of zoom: their rectangles, their ports, and what lies where."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from stackwire_designer.layout import CARD_WIDTH, Point
from stackwire_designer.tui.model.outline import Link, Node, Outline

DETAIL_ROWS = 2
_BUCKET_WIDTH, _BUCKET_HEIGHT = 12, 16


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

    def meets(self, other: "Rect") -> bool:
        return (
            self.left <= other.right
            and other.left <= self.right
            and self.top <= other.bottom
            and other.top <= self.bottom
        )

    def grown(self, x: int, y: int) -> "Rect":
        return Rect(self.left - x, self.top - y, self.right + x, self.bottom + y)

    @property
    def middle(self) -> Point:
        return (self.left + self.right) // 2, (self.top + self.bottom) // 2


@dataclass
class Card:
    node: Node
    inputs: list[str]
    outputs: list[str]
    rect: Rect = Rect(0, 0, 0, 0)  # noqa: RUF009

    @property
    def full_height(self) -> int:
        return 3 + max(len(self.inputs), len(self.outputs), 1) + DETAIL_ROWS

    def port_row(self, port: str, *, is_output: bool) -> int:
        ports = self.outputs if is_output else self.inputs
        if self.rect.bottom - self.rect.top < 3:
            return self.rect.middle[1]
        return self.rect.top + 2 + (ports.index(port) if port in ports else 0)


def cards_of(outline: Outline) -> dict[str, Card]:
    """A card shows the ports that are wired or required, and at least one on each side that has any."""
    used = {(link.source, link.output) for link in outline.links()}
    cards = {}
    for name, node in outline.nodes.items():
        inputs, outputs = (node.unit.input_ports, node.unit.output_ports) if node.unit else ({}, {})
        wired = dict.fromkeys(link.port for link in node.links)
        first_inputs = [port for port in inputs if inputs[port].required] or (
            [] if wired else sorted(inputs, key=lambda port: port != "cluster")[:1]
        )
        shown = [port for index, port in enumerate(outputs) if not index or (name, port) in used]
        cards[name] = Card(node, list(dict.fromkeys([*first_inputs, *wired])), shown)
    return cards


class Scene:
    def __init__(
        self, outline: Outline, cards: dict[str, Card], positions: Mapping[str, Point], zoom: Zoom
    ) -> None:
        self.outline, self.cards, self.zoom = outline, cards, zoom
        self.links = list(outline.links())
        self._buckets: dict[Point, set[str]] = defaultdict(set)
        for name in cards:
            self.place(name, positions[name])

    def place(self, name: str, position: Point) -> None:
        card, zoom = self.cards[name], self.zoom
        for bucket in _buckets_of(card.rect):
            self._buckets[bucket].discard(name)
        x, y = round(position[0] * zoom.x_scale), round(position[1] * zoom.y_scale)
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
        """The cells just outside the two ports."""
        source, target = self.cards[link.source], self.cards[link.target]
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
