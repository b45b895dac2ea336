"""Draws what is in view."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from rich.style import Style

from stackwire import Entity
from stackwire.document.writing import flow_text
from stackwire.graph.neighbours import AFTER
from stackwire_designer.tui.canvas.grid import Grid, fitted
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.router import Net, Path, Router, net_of
from stackwire_designer.tui.canvas.scene import Scene
from stackwire_designer.tui.model.cards import DETAIL_ROWS, Card, Rect
from stackwire_designer.tui.model.links import FROM, Link
from stackwire_designer.tui.model.states import GLYPHS, Badge

MAP_WIDTH = 22
MAP_HEIGHT = 8
_PLAIN = "╭─╮│╰╯"
_HEAVY = "┏━┓┃┗┛"
_DOUBLE = "╔═╗║╚╝"
_DASHED = "╭╌╮╎╰╯"
_UNDECLARED = dict.fromkeys((FROM, AFTER.name), Entity)
"""The inputs that every card can have."""
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))


@dataclass
class Emphasis:
    cursor: str | None = None
    marked: set[str] = field(default_factory=set)
    lit: set[str] | None = None
    """If set, all other cards are dimmed."""
    wire: Link | None = None
    """One that has been clicked."""


@dataclass
class Painter:
    grid: Grid
    scene: Scene
    palette: Palette
    badges: Mapping[str, Badge]
    emphasis: Emphasis

    def wires(self, router: Router) -> None:
        lit = self.emphasis.lit
        groups = defaultdict[tuple[int, Net], list[tuple[Link, Path]]](list)
        for link, path in router.visible(self.grid.view):
            is_own = (
                self.emphasis.cursor in (link.source, link.target) or link == self.emphasis.wire
            )
            is_lit = lit is None or {link.source, link.target} <= lit
            level = 2 if is_own else int(is_lit)
            groups[level, net_of(link)].append((link, path))
        for (level, net), wires in sorted(groups.items(), key=lambda item: item[0][0]):
            style = (
                self.palette.entity(self.scene.outline.entity_of(wires[0][0]))
                if level
                else self.palette.faint
            )
            self.grid.wires([path for _, path in wires], net, style, thick=level == 2)
            for _, path in wires:
                self.grid.write(*path[-1], "▸", style)

    def cards(self) -> None:
        for name in sorted(
            self.scene.within(self.grid.view), key=lambda name: name == self.emphasis.cursor
        ):
            card = self.scene.cards[name]
            badge = self.badges.get(name, Badge("new"))
            (self._chip if card.rect.top == card.rect.bottom else self._card)(card, badge)

    def minimap(self) -> None:
        view = self.grid.view
        (bounds, x_step, y_step) = minimap_scale(self.scene)
        left = view.right - MAP_WIDTH + 1
        top = view.bottom - MAP_HEIGHT + 1
        self._box(Rect(left, top, view.right, view.bottom), _PLAIN, self.palette.faint)
        cells: dict[tuple[int, int], int] = defaultdict(int)
        in_view = set()
        for card in self.scene.cards.values():
            y = int((card.rect.middle[1] - bounds.top) / y_step)
            for x in range(
                int((card.rect.left - bounds.left) / x_step),
                int((card.rect.right - bounds.left) / x_step) + 1,
            ):
                cells[x // 2, y // 4] |= _DOTS[y % 4][x % 2]
                if card.rect.meets(view):
                    in_view.add((x // 2, y // 4))
        for (x, y), dots in cells.items():
            self.grid.write(
                left + 1 + x,
                top + 1 + y,
                chr(0x2800 + dots),
                self.palette.accent if (x, y) in in_view else self.palette.muted,
            )

    def _ink(self, card: Card, style: Style) -> Style:
        lit = self.emphasis.lit
        return (
            style
            if lit is None or card.node.name in lit or card.node.name in self.emphasis.marked
            else self.palette.faint
        )

    def _chip(self, card: Card, badge: Badge) -> None:
        name = card.node.name
        width = card.rect.right - card.rect.left + 1
        style = self._ink(card, self.palette.state(badge.state))
        style += Style(reverse=name == self.emphasis.cursor, underline=name in self.emphasis.marked)
        self.grid.write(
            card.rect.left,
            card.rect.top,
            fitted(f"{GLYPHS[badge.state]}{_short(name, width - 1)} ", width).ljust(width, "·"),
            style,
        )

    def _card(self, card: Card, badge: Badge) -> None:
        (left, top, right, bottom) = card.rect
        node = card.node
        palette = self.palette
        room = right - left - 3
        colour = palette.state(badge.state)
        is_cursor = node.name == self.emphasis.cursor
        is_marked = node.name in self.emphasis.marked
        frame = _DASHED if badge.state in ("left", "disabled", "imported") else _PLAIN
        if is_marked or is_cursor:
            frame = _DOUBLE if is_marked else _HEAVY
        is_calm = badge.state in ("deployed", "new", "disabled", "imported")
        edge = palette.muted if is_calm else colour
        self._box(
            card.rect,
            frame,
            palette.accent if is_cursor else self._ink(card, edge),
        )
        self.grid.write(
            left + 1, top, f" {_short(node.name, room)} ", self._ink(card, palette.title)
        )
        kind = (
            node.unit_type
            if self.scene.zoom.card_height is None
            else node.unit_type.partition(".")[2]
        )
        opens = " ▣" if node.opens else ""
        self.grid.write(
            left + 2,
            top + 1,
            fitted(kind, room - len(opens)) + opens,
            self._ink(card, palette.muted),
        )
        verdict = f"{GLYPHS[badge.state]} {badge.word}"
        # A state that asks for attention keeps its colour, whatever is selected.
        self.grid.write(
            left + 1,
            bottom,
            f" {fitted(verdict, room)} ",
            self._ink(card, colour) if is_calm else colour,
        )
        self._ports(card, room)
        if self.scene.zoom.card_height is None:
            details = [(badge.reason, colour)] * bool(badge.reason) + [
                (text, palette.text) for text in _details(card, badge)
            ]
            for row, (text, style) in enumerate(details[:DETAIL_ROWS], start=bottom - DETAIL_ROWS):
                self.grid.write(left + 2, row, fitted(text, room), self._ink(card, style))

    def _ports(self, card: Card, room: int) -> None:
        unit = card.node.unit
        wired = {link.port for link in card.node.links}
        is_full = self.scene.zoom.card_height is None
        for index, name in enumerate(card.outputs if is_full else card.outputs[:1]):
            row = card.port_row(name, is_output=True)
            style = self._ink(
                card, self.palette.entity(unit.output_ports[name].entity if unit else Entity)
            )
            self.grid.write(card.rect.right, row, "●", style)
            if is_full:
                label = fitted(
                    name,
                    room - min(len(card.inputs[index]) + 1, room // 2)
                    if index < len(card.inputs)
                    else room,
                )
                self.grid.write(card.rect.right - 1 - len(label), row, label, style)
        for index, name in enumerate(card.inputs if is_full else card.inputs[:1]):
            port = unit.input_ports.get(name) if unit else None
            row = card.port_row(name, is_output=False)
            style = self._ink(
                card, self.palette.entity(port.entity if port else _UNDECLARED.get(name))
            )
            self.grid.write(card.rect.left, row, "●" if name in wired else "○", style)
            if is_full:
                beside = len(card.outputs[index]) + 1 if index < len(card.outputs) else 0
                self.grid.write(
                    card.rect.left + 2, row, fitted(name, max(room // 2 - 1, room - beside)), style
                )

    def _box(self, rect: Rect, frame: str, style: Style) -> None:
        inner = rect.right - rect.left - 1
        self.grid.write(rect.left, rect.top, frame[0] + frame[1] * inner + frame[2], style)
        for row in range(rect.top + 1, rect.bottom):
            self.grid.write(rect.left, row, frame[3] + " " * inner + frame[3], style)
        self.grid.write(rect.left, rect.bottom, frame[4] + frame[1] * inner + frame[5], style)


def minimap_scale(scene: Scene) -> tuple[Rect, float, float]:
    """Return the area that the minimap shows, and how many cells each of its dots stands for."""
    bounds = scene.bounds()
    x_step = (bounds.right - bounds.left + 1) / ((MAP_WIDTH - 2) * 2)
    return bounds, x_step, (bounds.bottom - bounds.top + 1) / ((MAP_HEIGHT - 2) * 4)


def _short(name: str, room: int) -> str:
    """Shorten a name in the middle, since related instances differ at the end."""
    own = name.partition("/")[2] or name
    tail = room // 3
    return fitted(own if len(own) <= room else f"{own[: room - tail - 1]}…{own[-tail:]}", room)


def _details(card: Card, badge: Badge) -> list[str]:
    """Return a card's lines: what the unit reports once it is deployed as written, and until then
    its first args.
    """
    args = card.node.body.get("args")
    texts = (
        [f"{key}: {_brief(value)}" for key, value in args.items()] if isinstance(args, dict) else []
    )
    shown = [*badge.fields, *texts] if badge.state in ("deployed", "left") else texts
    first_by_key = {text.partition(":")[0]: text for text in reversed(shown)}
    ordered = sorted(
        dict.fromkeys(text.partition(":")[0] for text in shown),
        key=lambda key: (key != "urls", key in ("command", "args")),
    )
    return [first_by_key[key].removeprefix("urls: ").removeprefix("image: ") for key in ordered]


def _brief(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_brief, value))
    return value if isinstance(value, str) else flow_text(value).strip("{}") or "yes"
