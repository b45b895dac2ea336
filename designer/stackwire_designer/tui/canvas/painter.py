"""Draws what is in view."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rich.style import Style

from stackwire_designer.tui.canvas.grid import Grid, fitted
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.router import Path, Router
from stackwire_designer.tui.canvas.scene import Scene
from stackwire_designer.tui.canvas.shapes import (
    COMPACT,
    FULL,
    OVERVIEW,
    compact_labels,
    frame_title,
)
from stackwire_designer.tui.model.cards import Card, Line, Outlet
from stackwire_designer.tui.model.links import Link
from stackwire_designer.tui.model.states import GLYPHS, SOURCE_DOWN, Badge

_PLAIN = "╭─╮│╰╯"
_HEAVY = "┏━┓┃┗┛"
_DOUBLE = "╔═╗║╚╝"
_DASHED = "╭╌╮╎╰╯"
_FRAME = "┌┄┐┆└┘"
_HEAVY_FRAME = "┏┅┓┇┗┛"
_CALM = ("deployed", "new", "disabled", "imported", "unknown")


@dataclass
class Emphasis:
    cursor: str | None = None
    marked: set[str] = field(default_factory=set)
    lit: set[str] | None = None
    """If set, all other cards are dimmed."""
    wire: Link | None = None
    """One that has been clicked."""
    target: str | None = None
    """The frame that a dragged card would go into."""


@dataclass
class Painter:
    grid: Grid
    scene: Scene
    palette: Palette
    badges: Mapping[str, Badge]
    emphasis: Emphasis
    colours: Mapping[Outlet, int]
    details_of: Callable[[Card], list[str]]

    def frames(self) -> None:
        for name in self.scene.frames:
            rect = self.scene.rects[name]
            if not rect.meets(self.grid.view):
                continue
            is_chosen = name in (self.emphasis.cursor, self.emphasis.target, *self.emphasis.marked)
            style = self.palette.accent if is_chosen else self.palette.faint
            self.grid.box(rect, _HEAVY_FRAME if is_chosen else _FRAME, style, is_filled=False)
            card = self.scene.cards[name]
            badge = self.badges[name]
            # It stays in view while the frame does.
            x = (
                max(rect.left, min(self.grid.view.left, rect.right - self.scene.shapes[name].width))
                + 1
            )
            title = fitted(f" {frame_title(card, self.details_of(card))}  ", rect.width)
            self.grid.write(x, rect.top, title, self.palette.muted)
            self.grid.write(x + 1, rect.top, fitted(name, rect.width), self.palette.title)
            verdict = fitted(f"{badge.verdict} ", rect.right - x - len(title))
            self.grid.write(x + len(title), rect.top, verdict, self.palette.state(badge.state))

    def wires(self, router: Router) -> None:
        groups = defaultdict[tuple[int, Outlet], list[Path]](list)
        stubs = []
        for line, path in router.visible(self.grid.view):
            if path:
                groups[self._weight(line), line.outlet].append(path)
            else:
                stubs.append(line)
        for (weight, outlet), paths in sorted(groups.items()):
            style = self._colour(outlet) if weight else self.palette.faint
            self.grid.wires(paths, outlet, style, thick=weight == 2)
            for path in paths:
                self.grid.write(*path[-1], "▸", style)
        # Where a line has no room, its label still says what it joins.
        for line in stubs:
            x, y = self.scene.end_of(line)
            self.grid.write(x - 1, y, "┈▸", self._colour(line.outlet))
            self.grid.write(*self.scene.start_of(line), "┈", self._colour(line.outlet))

    def cards(self) -> None:
        names = self.scene.within(self.grid.view)
        for name in sorted(names, key=lambda name: name == self.emphasis.cursor):
            paint = self._chip if self.scene.zoom is OVERVIEW else self._card
            paint(self.scene.cards[name], self.badges[name])
        for name in self.scene.frames:
            self._ports(self.scene.cards[name])

    def _weight(self, line: Line) -> int:
        """Return 2 for a line of the selection, 0 for one that is dimmed, and else 1."""
        emphasis = self.emphasis
        if emphasis.cursor in (line.source, line.target) or line.link == emphasis.wire:
            return 2
        return int(emphasis.lit is None or {line.source, line.target} <= emphasis.lit)

    def _colour(self, outlet: Outlet) -> Style:
        number = self.colours.get(outlet)
        return self.palette.muted if number is None else self.palette.line(number)

    def _ink(self, card: Card, style: Style) -> Style:
        lit = self.emphasis.lit
        is_lit = lit is None or card.name in lit or card.name in self.emphasis.marked
        return style if is_lit else self.palette.faint

    def _chip(self, card: Card, badge: Badge) -> None:
        rect = self.scene.rects[card.name]
        style = self._ink(card, self.palette.state(badge.state))
        for row in range(rect.top + 1, rect.bottom + 1):
            self.grid.write(rect.left, row, "▏" + "▕".rjust(rect.width - 1), style)
        style += Style(
            reverse=card.name == self.emphasis.cursor, underline=card.name in self.emphasis.marked
        )
        mark = SOURCE_DOWN if badge.source_down else " "
        self.grid.write(
            *rect.corner, fitted(f"{GLYPHS[badge.state]} {card.name}{mark}", rect.width), style
        )

    def _card(self, card: Card, badge: Badge) -> None:
        rect = self.scene.rects[card.name]
        palette = self.palette
        room = rect.width - 4
        is_calm = badge.state in _CALM
        # A state that asks for attention keeps its colour, whatever is selected.
        colour = (
            self._ink(card, palette.state(badge.state)) if is_calm else palette.state(badge.state)
        )
        edge = self._ink(card, palette.muted) if is_calm else colour
        is_cursor = card.name == self.emphasis.cursor
        self.grid.box(rect, self._edges(card, badge), palette.accent if is_cursor else edge)

        title = fitted(card.name, room)
        self.grid.write(rect.left + 1, rect.top, f" {title} ", self._ink(card, palette.title))
        self.grid.write(rect.left + 1, rect.bottom, f" {fitted(badge.verdict, room)} ", colour)
        if badge.source_down:
            self.grid.write(rect.right - 1, rect.top, SOURCE_DOWN, palette.warning)
        self._ports(card)
        for row, (text, style) in enumerate(self._texts(card, badge, colour), start=rect.top + 1):
            self.grid.write(rect.left + 2, row, fitted(text, room).ljust(room), style)

    def _edges(self, card: Card, badge: Badge) -> str:
        if card.name in self.emphasis.marked:
            return _DOUBLE
        if card.name == self.emphasis.cursor:
            return _HEAVY
        return _DASHED if badge.state in ("left", "disabled", "imported") else _PLAIN

    def _texts(self, card: Card, badge: Badge, colour: Style) -> list[tuple[str, Style]]:
        """Return the rows above a card's ports. What is wrong takes the place of the last."""
        muted = self._ink(card, self.palette.muted)
        room = self.scene.rects[card.name].width - 4
        ink = self._ink(card, self.palette.text)
        details = [(_with_its_tag(text, room), ink) for text in self.details_of(card)]
        if self.scene.zoom is FULL:
            details += [("", muted)] * len(card.details)
            texts = [(card.kind, muted), *details[: len(card.details)]]
            texts += [(card.fold_summary, muted)] * bool(card.folded)
        elif compact_labels(card):
            texts = []
        else:
            texts = details[:1] or [(card.short_kind, muted)]
        if badge.reason:
            texts[-1:] = [(badge.reason, colour)]
        elif badge.source_down:
            texts[-1:] = [(f"{SOURCE_DOWN} {badge.source_down} is down", self.palette.warning)]
        return texts

    def _ports(self, card: Card) -> None:
        scene = self.scene
        rect = scene.rects[card.name]
        has_labels = scene.zoom is FULL and not card.is_frame
        brief = compact_labels(card) if scene.zoom is COMPACT and not card.is_frame else {}
        for index, inlet in enumerate(scene.inlets(card.name)):
            row = scene.inlet_row(card.name, index)
            style = self._ink(
                card, self._colour(inlet.line.outlet) if inlet.line else self.palette.muted
            )
            self.grid.write(rect.left, row, "●" if inlet.line else "○", style)
            if label := inlet.label if has_labels else brief.get(inlet):
                self.grid.write(rect.left + 2, row, fitted(label, rect.width - 4), style)
        for outlet in card.outlets:
            row = scene.outlet_row(card.name, outlet)
            style = self._ink(card, self._colour(outlet))
            self.grid.write(rect.right, row, "●" if outlet in self.colours else "○", style)
            if has_labels and len(card.outlets) > 1:
                label = fitted(card.label_of(outlet), rect.width - 4)
                self.grid.write(rect.right - 1 - len(label), row, label, style)


def _with_its_tag(text: str, room: int) -> str:
    """Shorten a text like an image's name before its tag, which is what changes."""
    name, colon, tag = text.rpartition(":")
    kept = room - len(tag) - 2
    is_to_cut = colon and len(text) > room and kept > 3 and " " not in text
    return f"{name[:kept]}…:{tag}" if is_to_cut else text
