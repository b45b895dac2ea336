"""The canvas: a view that pans and zooms, a cursor that follows wires, and the mouse's gestures."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from stackwire_designer.layout import Point
from stackwire_designer.tui.canvas.grid import Grid
from stackwire_designer.tui.canvas.painter import (
    MAP_HEIGHT,
    MAP_WIDTH,
    Emphasis,
    Painter,
    minimap_scale,
)
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.router import Router
from stackwire_designer.tui.canvas.scene import ZOOMS, Card, Rect, Scene
from stackwire_designer.tui.model.edits import possible_links
from stackwire_designer.tui.model.outline import Link, Outline
from stackwire_designer.tui.model.states import Badge


@dataclass(frozen=True)
class PortAt:
    name: str
    port: str | None
    """None where the zoom, or the place, does not tell which."""
    is_output: bool


@dataclass
class _Drag:
    kind: Literal["pan", "move", "wire", "box"]
    start: Point
    now: Point
    origin: dict[str, Point]
    port: PortAt | None = None


class Canvas(Widget, can_focus=True):
    ALLOW_SELECT = False

    class Selected(Message):
        pass

    @dataclass
    class Moved(Message):
        positions: dict[str, Point]
        gesture: object

    @dataclass
    class Dropped(Message):
        """A wire was dragged from a port to a card, or to an empty place."""

        start: PortAt
        end: PortAt | None
        at: Point | None
        """None for a mere click on the port."""

    @dataclass
    class Invoked(Message):
        """A double click or a right click asks for an action."""

        action: str
        at: Point | None = None

    def __init__(self) -> None:
        super().__init__()
        self.scene = Scene(Outline(), {}, {}, ZOOMS[-1])
        self.positions: dict[str, Point] = {}
        self.badges: Mapping[str, Badge] = {}
        self.emphasis = Emphasis()
        self.origin: Point = (-2, -1)
        self.shows_minimap = True
        self.is_editable = True
        self.hint: list[str] = []
        self._router = Router(self.scene)
        self._strips: list[Strip] | None = None
        self._drag: _Drag | None = None
        self._is_fitted = False

    @property
    def cursor(self) -> str | None:
        return self.emphasis.cursor

    @property
    def selection(self) -> list[str]:
        return [name for name in self.scene.cards if name in self.emphasis.marked] or [
            *filter(None, [self.cursor])
        ]

    @property
    def view(self) -> Rect:
        (x, y), (width, height) = self.origin, self.size
        return Rect(x, y, x + max(width, 1) - 1, y + max(height, 1) - 1)

    def show(self, outline: Outline, cards: dict[str, Card], positions: dict[str, Point]) -> None:
        self.positions, self.scene = positions, Scene(outline, cards, positions, self.scene.zoom)
        self._router = Router(self.scene)
        self.emphasis.marked &= cards.keys()
        self.select(self.cursor if self.cursor in cards else None, reveal=False)

    def repaint(self) -> None:
        self._strips = None
        self.refresh()

    def select(self, name: str | None, *, reveal: bool = True, wire: Link | None = None) -> None:
        outline = self.scene.outline
        self.emphasis.cursor, self.emphasis.wire = name, wire
        self.emphasis.lit = (
            {name, *outline.reach(name, forward=True), *outline.reach(name, forward=False)}
            if name
            else None
        )
        if name and reveal:
            self._reveal(self.scene.cards[name].rect)
        self.repaint()
        self.post_message(self.Selected())

    def step(self, dx: int, dy: int) -> None:
        """Left and right follow wires where there are any. Otherwise, go to the nearest card that way."""
        cards = self.scene.cards
        if self.cursor is None:
            self.select(
                next(iter(self.scene.within(self.view) or cards), None)
                if len(cards) > 40
                else next(iter(cards), None)
            )
            return
        x, y = cards[self.cursor].rect[:2]
        downstream = [link.target for link in self.scene.links if link.source == self.cursor]
        wired = (
            downstream
            if dx > 0
            else [link.source for link in cards[self.cursor].node.links]
            if dx
            else []
        )
        ahead = [
            name
            for name, card in cards.items()
            if (card.rect.left - x) * dx + (card.rect.top - y) * dy > 0
        ]
        x_weight, y_weight = (1, 4) if dx else (2, 1)
        if choices := wired or ahead:
            self.select(
                min(
                    choices,
                    key=lambda name: (
                        abs(cards[name].rect.left - x) * x_weight
                        + abs(cards[name].rect.top - y) * y_weight
                    ),
                )
            )

    def pan(self, dx: int, dy: int) -> None:
        self.origin = self.origin[0] + dx, self.origin[1] + dy
        self.repaint()

    def zoom(self, levels: int, about: Point | None = None) -> None:
        old = self.scene.zoom
        new = ZOOMS[max(0, min(len(ZOOMS) - 1, ZOOMS.index(old) + levels))]
        x, y = about or (
            self.scene.cards[self.cursor].rect[:2] if self.cursor else self.view.middle
        )
        self.origin = (
            self.origin[0] + round(x * new.x_scale / old.x_scale) - x,
            self.origin[1] + round(y * new.y_scale / old.y_scale) - y,
        )
        self.scene.zoom = new
        self.show(self.scene.outline, self.scene.cards, self.positions)

    def fit(self, smallest: int = 0) -> None:
        """The largest zoom that shows everything."""
        self.zoom(len(ZOOMS))
        while not self._fits() and self.scene.zoom != ZOOMS[smallest]:
            self.zoom(-1)
        bounds, (width, height) = self.scene.bounds(), self.size
        spare_x, spare_y = (
            width - (bounds.right - bounds.left + 1),
            height - (bounds.bottom - bounds.top + 1),
        )
        self.origin = bounds.left - max(1, spare_x // 2), bounds.top - max(1, spare_y // 2)
        self.repaint()

    def nudge(self, dx: int, dy: int) -> None:
        self._move(
            {name: self.positions[name] for name in self.selection},
            dx,
            dy,
            gesture=tuple(self.selection),
        )
        if self.cursor:
            self._reveal(self.scene.cards[self.cursor].rect)

    def to_world(self, cell: Point) -> Point:
        return round(cell[0] / self.scene.zoom.x_scale), round(cell[1] / self.scene.zoom.y_scale)

    def render_line(self, y: int) -> Strip:
        if self._strips is None:
            self._strips = self._paint()
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width)

    def on_resize(self) -> None:
        if not self._is_fitted and self.size.width:
            self._is_fitted = True
            self.fit(smallest=1)
        elif self.cursor:
            self._reveal(self.scene.cards[self.cursor].rect)
        self.repaint()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        at = self._cell(event)
        if self._jump_in_minimap(event):
            return
        port, name = self._port_at(at), self._card_at(at)
        if event.button == 3:
            self.select(name, reveal=False)
            self.post_message(self.Invoked("commands"))
            return
        self.capture_mouse()
        if port and self.is_editable:
            self._drag = _Drag("wire", at, at, {}, port)
        elif name:
            if event.ctrl or event.shift:
                self.emphasis.marked = {*self.selection} ^ {name}
            elif name not in self.emphasis.marked:
                self.emphasis.marked = set()
            self.select(name, reveal=False)
            self._drag = _Drag(
                "move",
                at,
                at,
                {each: self.positions[each] for each in self.selection if self.is_editable},
            )
        else:
            self._drag = _Drag("box" if event.ctrl or event.shift else "pan", at, at, {})

    def on_mouse_move(self, event: events.MouseMove) -> None:
        drag, at = self._drag, self._cell(event)
        if drag is None or (at == drag.now and drag.kind != "pan"):
            return
        if drag.kind == "pan":
            self.pan(drag.start[0] - at[0], drag.start[1] - at[1])
            drag.now = drag.now if at == drag.start else at
            return
        if drag.port and drag.now == drag.start:
            links = possible_links(self.scene.outline, drag.port.name, outgoing=drag.port.is_output)
            fitting = (
                each
                for each in links
                if drag.port.port in (None, each.output if drag.port.is_output else each.port)
            )
            self.emphasis.lit = {
                name
                for each in fitting
                if each.port != "after"
                for name in (each.source, each.target)
            } | {drag.port.name}
        drag.now = at
        if drag.kind == "move":
            self._move(drag.origin, at[0] - drag.start[0], at[1] - drag.start[1], gesture=id(drag))
        self.repaint()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        drag, self._drag, at = self._drag, None, self._cell(event)
        self.release_mouse()
        if drag and drag.port:
            name = self._card_at(at) or (beside.name if (beside := self._port_at(at)) else None)
            self.select(drag.port.name, reveal=False)
            if name != drag.port.name or at == drag.start:
                end = (
                    (self._port_at(at) or PortAt(name, None, not drag.port.is_output))
                    if name and name != drag.port.name
                    else None
                )
                self.post_message(
                    self.Dropped(
                        drag.port,
                        end,
                        None if at == drag.start else self.to_world((at[0], at[1] - 2)),
                    )
                )
        elif drag and drag.kind == "box":
            self.emphasis.marked |= {*self.scene.within(Rect.spanning(drag.start, at))}
            self.select(self.cursor, reveal=False)
        elif drag and drag.kind == "pan" and drag.now == drag.start:
            self.emphasis.marked = set()
            self.select(None, wire=self._wire_at(at))

    def on_click(self, event: events.Click) -> None:
        at = self._cell(event)
        if event.chain == 2 and not self._port_at(at):
            self.post_message(
                self.Invoked("edit")
                if self._card_at(at)
                else self.Invoked("add", self.to_world(at))
            )

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -1)

    def _wheel(self, event: events.MouseEvent, direction: int) -> None:
        if event.ctrl:
            self.zoom(-direction, self._cell(event))
        else:
            self.pan(*((8 * direction, 0) if event.shift else (0, 3 * direction)))

    def _paint(self) -> list[Strip]:
        grid, palette = Grid(self.view), Palette(dark=self.app.current_theme.dark)
        painter = Painter(grid, self.scene, palette, self.badges, self.emphasis)
        painter.wires(self._router)
        painter.cards()
        if (drag := self._drag) and drag.kind in ("wire", "box") and drag.now != drag.start:
            (x0, y0), (x1, y1) = drag.start, drag.now
            bend = (x0 + x1) // 2
            path = (
                (drag.start, (bend, y0), (bend, y1), drag.now)
                if drag.port
                else (drag.start, (x1, y0), drag.now, (x0, y1), drag.start)
            )
            grid.wires([path], None, palette.accent, thick=bool(drag.port))
        if self._has_minimap():
            painter.minimap()
        for row, line in enumerate(self.hint, start=grid.view.middle[1] - len(self.hint) // 2):
            grid.write(
                grid.view.middle[0] - len(line) // 2,
                row,
                line,
                palette.muted if line is not self.hint[0] else palette.title,
            )
        return [Strip(line, self.size.width) for line in grid.lines(self.rich_style)]

    def _move(self, origin: dict[str, Point], dx: int, dy: int, gesture: object) -> None:
        shift = self.to_world((dx, dy))
        self.positions = self.positions | {
            name: (x + shift[0], y + shift[1]) for name, (x, y) in origin.items()
        }
        for name in origin:
            self.scene.place(name, self.positions[name])
        self._router.moved(origin)
        self.repaint()
        self.post_message(self.Moved(self.positions, gesture))

    def _reveal(self, rect: Rect) -> None:
        wanted, view = rect.grown(3, 1), self.view
        dx = min(wanted.left - view.left, 0) or max(wanted.right - view.right, 0)
        self.pan(dx, min(wanted.top - view.top, 0) or max(wanted.bottom - view.bottom, 0))

    def _fits(self) -> bool:
        bounds = self.scene.bounds()
        return (
            bounds.right - bounds.left < self.size.width - 1
            and bounds.bottom - bounds.top < self.size.height
        )

    def _has_minimap(self) -> bool:
        is_useful = self.shows_minimap and len(self.scene.cards) > 5
        return is_useful and self.size.height > 2 * MAP_HEIGHT and not self._fits()

    def _jump_in_minimap(self, event: events.MouseEvent) -> bool:
        x, y = (
            event.x - (self.size.width - MAP_WIDTH + 1),
            event.y - (self.size.height - MAP_HEIGHT + 1),
        )
        if not (self._has_minimap() and x >= 0 and y >= 0):
            return False
        (bounds, x_step, y_step), middle = minimap_scale(self.scene), self.view.middle
        self.pan(
            round(bounds.left + 2 * x * x_step) - middle[0],
            round(bounds.top + 4 * y * y_step) - middle[1],
        )
        return True

    def _cell(self, event: events.MouseEvent) -> Point:
        return self.origin[0] + event.screen_x - self.region.x, self.origin[
            1
        ] + event.screen_y - self.region.y

    def _card_at(self, at: Point) -> str | None:
        return next(reversed(self.scene.within(Rect.spanning(at))), None)

    def _port_at(self, at: Point) -> PortAt | None:
        for name in self.scene.within(Rect.spanning(at).grown(1, 0)):
            card = self.scene.cards[name]
            for is_output, ports, edge in (
                (True, card.outputs, card.rect.right),
                (False, card.inputs, card.rect.left),
            ):
                for port in ports:
                    if abs(at[0] - edge) <= 1 and at[1] == card.port_row(port, is_output=is_output):
                        return PortAt(
                            name, port if self.scene.zoom.card_height is None else None, is_output
                        )
        return None

    def _wire_at(self, at: Point) -> Link | None:
        cell = Rect.spanning(at)
        return next(
            (
                link
                for link, path in self._router.visible(cell)
                if any(Rect.spanning(*leg).meets(cell) for leg in pairwise(path))
            ),
            None,
        )
