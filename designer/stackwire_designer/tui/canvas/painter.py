"""Draws the visible cards, frames, wires and minimap as styled characters."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from textwrap import wrap

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from stackwire.graph.outline import Link
from stackwire_designer.formatting import escape_controls
from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.geometry import (
    COMPACT,
    FULL,
    Rect,
    compact_labels,
    frame_title,
)
from stackwire_designer.tui.canvas.layout import Scene
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.router import Path, Router
from stackwire_designer.tui.model.badges import SOURCE_DOWN, Badge
from stackwire_designer.tui.model.diagram import WIRE_KINDS, Card, Line, Outlet

_UP = 1
_DOWN = 2
_LEFT = 4
_RIGHT = 8
_SECOND_HALF = "\0"
"""The filler for the second cell of a double-width character."""
_THIN = " │││─╯╮┤─╰╭├─┴┬┼"
_THICK = " ┃┃┃━┛┓┫━┗┏┣━┻┳╋"


_PLAIN = "╭─╮│╰╯"
_HEAVY = "┏━┓┃┗┛"
_DOUBLE = "╔═╗║╚╝"
_DASHED = "╭╌╮╎╰╯"
_FRAME = "┌┄┐┆└┘"
_HEAVY_FRAME = "┏┅┓┇┗┛"
_NORMAL_STATES = ("deployed", "new", "disabled", "imported", "unknown")


MAP_WIDTH = 22
MAP_HEIGHT = 8
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))


class Grid:
    """A buffer of styled characters that covers the visible part of the canvas."""

    def __init__(self, view: Rect) -> None:
        self.view = view
        width = view.right - view.left + 1
        height = view.bottom - view.top + 1
        self._characters = [[" "] * width for _ in range(height)]
        self._styles: list[list[Style | None]] = [[None] * width for _ in range(height)]
        self._has_wide = False
        self._wires: dict[Point, tuple[object, int]] = {}

    def write(self, x: int, y: int, text: str, style: Style | None) -> None:
        """Write text starting at cell (x, y), clipped to the visible area.

        The text must have one character for each cell: see `_truncate`.
        """
        view = self.view
        self._has_wide = self._has_wide or _SECOND_HALF in text
        first = max(x, view.left)
        last = min(x + len(text) - 1, view.right)
        if view.top <= y <= view.bottom and first <= last:
            span = slice(first - view.left, last - view.left + 1)
            self._characters[y - view.top][span] = text[first - x : last - x + 1]
            self._styles[y - view.top][span] = [style] * (last - first + 1)

    def box(self, rect: Rect, edges: str, style: Style, *, is_filled: bool = True) -> None:
        """Draw a box.

        `edges` has six characters: top left, horizontal, top right, vertical, bottom left, bottom
        right.
        """
        left, top, right, bottom = rect
        across = edges[1] * (rect.width - 2)
        self.write(left, top, edges[0] + across + edges[2], style)
        for row in range(max(top + 1, self.view.top), min(bottom, self.view.bottom + 1)):
            self.write(left, row, edges[3] + " " * (rect.width - 2) * is_filled, style)
            self.write(right, row, edges[3], style)
        self.write(left, bottom, edges[4] + across + edges[5], style)

    def wires(self, paths: list[Path], net: object, style: Style, *, thick: bool) -> None:
        """Draw the wires that start at one output, which `net` identifies.

        Wires of the same net get a junction where they meet. Where different nets cross, the
        vertical wire is drawn on top.
        """
        arms: dict[Point, int] = {}
        for leg in {leg for path in paths for leg in self._clipped(path)}:
            _trace(leg, arms)
        for path in paths:
            arms[path[0]] = arms.get(path[0], 0) | _LEFT
            arms[path[-1]] = arms.get(path[-1], 0) | _RIGHT
        for (x, y), mask in arms.items():
            owner, under = self._wires.get((x, y), (net, 0))
            if owner == net or {under, mask} != {_UP | _DOWN, _LEFT | _RIGHT}:
                mask |= under
            elif under == _UP | _DOWN:
                continue
            self._wires[x, y] = net, mask
            self.write(x, y, (_THICK if thick else _THIN)[mask], style)

    def lines(self, base: Style) -> list[list[Segment]]:
        lines = []
        for characters, styles in zip(self._characters, self._styles, strict=True):
            line = []
            if self._has_wide:
                _fix_wide_characters(characters)
            at = 0
            for _, run in groupby(map(id, styles)):
                length = len(list(run))
                line.append(Segment("".join(characters[at : at + length]), base + styles[at]))
                at += length
            lines.append(line)
        return lines

    def _clipped(self, path: Path) -> list[Rect]:
        view = self.view.grown(1, 1)
        legs = (
            leg for leg in (Rect.spanning(*pair) for pair in pairwise(path)) if leg.overlaps(view)
        )
        return [
            Rect(
                max(leg.left, view.left),
                max(leg.top, view.top),
                min(leg.right, view.right),
                min(leg.bottom, view.bottom),
            )
            for leg in legs
        ]


@dataclass
class Highlight:
    """The cards and wires that the canvas draws as selected or dimmed."""

    cursor: str | None = None
    marked: set[str] = field(default_factory=set)
    undimmed: set[str] | None = None
    """The cards to draw normally, while all others are dimmed. None dims nothing."""
    wire: Link | None = None
    """The wire that the user selected by clicking it."""
    target: str | None = None
    """The frame that the dragged card would be dropped into."""


@dataclass
class Painter:
    """Draws the visible frames, wires and cards into a character grid."""

    grid: Grid
    scene: Scene
    palette: Palette
    badges: Mapping[str, Badge]
    highlight: Highlight
    details_of: Callable[[Card], list[str]]
    marks_new: bool
    """Whether to mark the instances that are not deployed. If none is deployed, that is noise."""

    def frames(self) -> None:
        for name in self.scene.frames:
            rect = self.scene.rects[name]
            if not rect.overlaps(self.grid.view):
                continue
            is_chosen = name in (
                self.highlight.cursor,
                self.highlight.target,
                *self.highlight.marked,
            )
            style = self.palette.accent if is_chosen else self.palette.faint
            self.grid.box(rect, _HEAVY_FRAME if is_chosen else _FRAME, style, is_filled=False)
            card = self.scene.cards[name]
            badge = self.badges[name]
            # Wires keep off the title's own place, but a scrolled title may cover a wire.
            width = self.scene.shapes[name].width
            x = max(rect.left, min(self.grid.view.left, rect.right - width)) + 1
            summary = self._summary(badge)
            title = frame_title(card, self.details_of(card), self.scene.zoom)
            title = _truncate(f" {title} ", width - 5)
            self.grid.write(x, rect.top, title, self.palette.muted)
            self.grid.write(x + 1, rect.top, _truncate(name, width), self.palette.title)
            room = rect.right - x - len(title) - 3
            summary = _truncate(f"{summary} {badge.cause}".strip(), room)
            text = f" {summary} " * bool(summary)
            self.grid.write(x + len(title), rect.top, text, self.palette.state(badge.state))

    def wires(self, router: Router) -> None:
        groups = defaultdict[tuple[int, Outlet], dict[Line, Path]](dict)
        stubs = []
        for line, path in router.visible(self.grid.view):
            if path:
                groups[self._weight(line), line.outlet][line] = path
            else:
                stubs.append(line)
        for (weight, outlet), paths in sorted(groups.items(), key=lambda group: group[0]):
            style = self._colour(next(iter(paths))) if weight else self.palette.faint
            self.grid.wires(list(paths.values()), outlet, style, thick=weight == 2)
            for line in paths:
                self._arrow(line, style)
        # A wire that could not be routed gets a stub at each end. The input's label names its
        # source.
        for line in stubs:
            x, y = self.scene.end_of(line)
            self.grid.write(x - 1, y, "┈┈", self._colour(line))
            self.grid.write(*self.scene.start_of(line), "┈┈", self._colour(line))
            self._arrow(line, self._colour(line))

    def cards(self) -> None:
        names = self.scene.within(self.grid.view)
        for name in sorted(names, key=lambda name: name == self.highlight.cursor):
            self._card(self.scene.cards[name], self.badges[name])
        for name in self.scene.frames:
            self._ports(self.scene.cards[name])

    def _weight(self, line: Line) -> int:
        """Return how to draw a wire: 2 if selected (thick), 1 if normal, and 0 if dimmed."""
        highlight = self.highlight
        if highlight.cursor in (line.source, line.target) or line.link == highlight.wire:
            return 2
        return int(highlight.undimmed is None or {line.source, line.target} <= highlight.undimmed)

    def _colour(self, line: Line | None) -> Style:
        return self.palette.named(WIRE_KINDS[line.kind][0]) if line else self.palette.muted

    def _arrow(self, line: Line, style: Style) -> None:
        """Draw the arrowhead: at the callee for a call, and otherwise at the value's user."""
        if line.is_call:
            self.grid.write(*self.scene.start_of(line), "◂", style)
        else:
            self.grid.write(*self.scene.end_of(line), "▸", style)

    def _summary(self, badge: Badge) -> str:
        return badge.summary_text if self.marks_new or badge.state != "new" else ""

    def _dimmed_unless_related(self, card: Card, style: Style) -> Style:
        undimmed = self.highlight.undimmed
        is_lit = undimmed is None or card.name in undimmed or card.name in self.highlight.marked
        return style if is_lit else self.palette.faint

    def _card(self, card: Card, badge: Badge) -> None:
        rect = self.scene.rects[card.name]
        palette = self.palette
        room = rect.width - 4
        is_normal = badge.state in _NORMAL_STATES
        # An abnormal state keeps its colour, even when the card is dimmed.
        colour = (
            self._dimmed_unless_related(card, palette.state(badge.state))
            if is_normal
            else palette.state(badge.state)
        )
        glyph, unit_colour = card.icon
        unit_style = self._dimmed_unless_related(card, palette.named(unit_colour))
        edge = unit_style if is_normal else colour
        is_cursor = card.name == self.highlight.cursor
        self.grid.box(rect, self._edges(card, badge), palette.title if is_cursor else edge)

        title = f"   {_truncate(card.name, room - 2)} "
        self.grid.write(
            rect.left + 1, rect.top, title, self._dimmed_unless_related(card, palette.title)
        )
        self.grid.write(rect.left + 2, rect.top, _truncate(glyph, 1), unit_style)
        if summary := self._summary(badge):
            self.grid.write(rect.left + 1, rect.bottom, f" {_truncate(summary, room)} ", colour)
        if badge.source_down:
            self.grid.write(rect.right - 1, rect.top, SOURCE_DOWN, palette.warning)
        self._ports(card)
        for row, (text, style) in enumerate(self._texts(card, badge, colour), start=rect.top + 1):
            self.grid.write(rect.left + 2, row, _truncate(text, room).ljust(room), style)

    def _edges(self, card: Card, badge: Badge) -> str:
        if card.name in self.highlight.marked:
            return _DOUBLE
        if card.name == self.highlight.cursor:
            return _HEAVY
        return _DASHED if badge.state in ("left", "disabled", "imported") else _PLAIN

    def _texts(self, card: Card, badge: Badge, colour: Style) -> list[tuple[str, Style]]:
        """Return the text rows above a card's ports. A failure's cause replaces the rows."""
        muted = self._dimmed_unless_related(card, self.palette.muted)
        room = self.scene.rects[card.name].width - 4
        text_style = self._dimmed_unless_related(card, self.palette.text)
        details = [(_shorten_keeping_tag(text, room), text_style) for text in self.details_of(card)]
        if self.scene.zoom is FULL:
            details += [("", muted)] * card.detail_rows
            texts = [(card.kind, muted), *details[: card.detail_rows]]
            texts += [(card.fold_summary, muted)] * bool(card.fold_summary)
        elif self.scene.zoom is COMPACT and compact_labels(card):
            texts = []
        else:
            texts = details[:1] or [(card.short_kind, muted)]
        if badge.state in ("failed", "unwell"):
            rows = wrap(badge.cause, room, max_lines=len(texts) or 1, placeholder="…")
            texts = [(row, colour) for row in rows]
        elif badge.reason:
            texts[-1:] = [(badge.cause, colour)]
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
            style = self._dimmed_unless_related(card, self._colour(inlet.line))
            self.grid.write(rect.left, row, "●" if inlet.line else "○", style)
            if label := inlet.label if has_labels else brief.get(inlet):
                self.grid.write(rect.left + 2, row, _truncate(label, rect.width - 4), style)
        for outlet in card.outlets:
            row = scene.outlet_row(card.name, outlet)
            line = scene.diagram.first_lines.get(outlet)
            style = self._dimmed_unless_related(card, self._colour(line))
            self.grid.write(rect.right, row, "●" if line else "○", style)
            if has_labels and len(card.outlets) > 1:
                label = _truncate(card.label_of(outlet), rect.width - 4)
                self.grid.write(rect.right - 1 - len(label), row, label, style)


class Minimap:
    """A small overview of the whole graph, drawn in Braille dots in a corner of the canvas."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._bounds = bounds = scene.bounds()
        self._x_step = bounds.width / ((MAP_WIDTH - 2) * 2)
        self._y_step = bounds.height / ((MAP_HEIGHT - 2) * 4)
        self._cells: dict[Point, int] = defaultdict(int)
        for name in scene.cards.keys() - scene.frames:
            for x, y in self._dots_of(scene.rects[name]):
                self._cells[x // 2, y // 4] |= _DOTS[y % 4][x % 2]

    def paint(self, grid: Grid, palette: Palette) -> None:
        view = grid.view
        box = Rect(
            view.right - MAP_WIDTH + 1, view.bottom - MAP_HEIGHT + 1, view.right, view.bottom
        )
        grid.box(box, "╭─╮│╰╯", palette.faint)
        in_view = {
            (x // 2, y // 4)
            for name in self._scene.within(view)
            for x, y in self._dots_of(self._scene.rects[name])
        }
        for (x, y), dots in self._cells.items():
            style = palette.accent if (x, y) in in_view else palette.muted
            grid.write(box.left + 1 + x, box.top + 1 + y, chr(0x2800 + dots), style)

    def canvas_cell_at(self, x: int, y: int) -> Point:
        """Convert a position in the minimap to the canvas cell that it represents."""
        left, top = self._bounds.corner
        return round(left + 2 * x * self._x_step), round(top + 4 * y * self._y_step)

    def _dots_of(self, rect: Rect) -> list[Point]:
        left, top = self._bounds.corner
        y = int((rect.middle[1] - top) / self._y_step)
        first, last = (int((x - left) / self._x_step) for x in (rect.left, rect.right))
        return [(x, y) for x in range(first, last + 1)]


def _truncate(text: str, width: int) -> str:
    """Return the text as one line of at most `width` cells, with one character per cell."""
    line = escape_controls(text[: 2 * width + 2]).replace("\t", " ").replace("\n", " ")
    if not line.isascii():
        line = "".join((character + _SECOND_HALF)[: cell_len(character)] for character in line)
    return line if len(line) <= width else line[: max(0, width - 1)] + "…" * (width > 0)


def _fix_wide_characters(characters: list[str]) -> None:
    """Remove the filler after each double-width character. Blank any that is half overwritten."""
    for at, character in enumerate(characters):
        if character == _SECOND_HALF:
            characters[at] = " "
        elif cell_len(character) == 2:
            is_whole = characters[at + 1 : at + 2] == [_SECOND_HALF]
            characters[at : at + 1 + is_whole] = [character, ""] if is_whole else [" "]


def _trace(leg: Rect, arms: dict[Point, int]) -> None:
    for x in range(leg.left, leg.right):
        arms[x, leg.top] = arms.get((x, leg.top), 0) | _RIGHT
        arms[x + 1, leg.top] = arms.get((x + 1, leg.top), 0) | _LEFT
    for y in range(leg.top, leg.bottom):
        arms[leg.left, y] = arms.get((leg.left, y), 0) | _DOWN
        arms[leg.left, y + 1] = arms.get((leg.left, y + 1), 0) | _UP


def _shorten_keeping_tag(text: str, room: int) -> str:
    """Shorten a `name:tag` text, such as an image, by cutting the name and keeping the tag."""
    name, colon, tag = text.rpartition(":")
    kept = room - len(tag) - 2
    needs_cutting = colon and len(text) > room and kept > 3 and " " not in text
    return f"{name[:kept]}…:{tag}" if needs_cutting else text
