"""The card of each instance: which ports it shows, and the room that it takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from stackwire_designer.layout import Point, free_spot
from stackwire_designer.tui.model.outline import Outline, OutlinedInstance

DETAIL_ROWS = 2
_NEW_CARD_HEIGHT = 6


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


@dataclass(frozen=True)
class PortAt:
    """A port on a card."""

    name: str
    port: str | None
    """None where the zoom, or the place, does not tell which."""
    is_output: bool


@dataclass
class Card:
    node: OutlinedInstance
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
    """Return a card for each instance.

    A card shows the ports that are wired or required, and at least one on each side that has any.
    """
    used = {(link.source, link.output) for link in outline.links()}
    cards = {}
    for name, node in outline.nodes.items():
        inputs, outputs = (node.unit.input_ports, node.unit.output_ports) if node.unit else ({}, {})
        wired = dict.fromkeys(link.port for link in node.links)
        first_inputs = [port for port in inputs if inputs[port].required] or (
            [] if wired else sorted(inputs, key=lambda port: port != "cluster")[:1]
        )
        shown = [port for index, port in enumerate(outputs) if not index or (name, port) in used]
        if not node.unit:
            shown = sorted(output for source, output in used if source == name and output)
        cards[name] = Card(node, list(dict.fromkeys([*first_inputs, *wired])), shown)
    return cards


def room_for_card(
    wanted: Point,
    cards: Mapping[str, Card],
    positions: Mapping[str, Point],
    newcomers: Mapping[str, Point],
) -> Point:
    """Return the free place for a new card that is nearest below the wanted one."""
    heights = {name: card.full_height for name, card in cards.items()}
    taken = {name: positions[name] for name in cards} | dict(newcomers)
    heights |= dict.fromkeys(newcomers, _NEW_CARD_HEIGHT)
    return free_spot(wanted, _NEW_CARD_HEIGHT, taken, heights)
