"""The canvas, with the mouse's gestures."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from textual import events
from textual.message import Message

from stackwire_designer.layout import Point
from stackwire_designer.tui.canvas.grid import Grid
from stackwire_designer.tui.canvas.painter import MAP_HEIGHT, MAP_WIDTH, minimap_scale
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.view import CanvasView
from stackwire_designer.tui.model.cards import PortAt, Rect
from stackwire_designer.tui.model.edits import possible_links
from stackwire_designer.tui.model.links import Link


@dataclass
class _Drag:
    kind: Literal["pan", "move", "wire", "box"]
    start: Point
    now: Point
    origin: dict[str, Point] = field(default_factory=dict)
    """Where the cards that are being moved began."""
    port: PortAt | None = None


class Canvas(CanvasView, can_focus=True):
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

    _drag: _Drag | None = None

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if self._jump_in_minimap(event):
            return
        workspace = self.workspace
        at = self._cell(event)
        port = self._port_at(at)
        name = self._card_at(at)
        if event.button == 3:
            workspace.select(name, reveal=False)
            self.post_message(self.Invoked("commands"))
            return
        self.capture_mouse()
        is_adding = event.ctrl or event.shift
        if port and workspace.is_editable:
            self._drag = _Drag("wire", at, at, port=port)
        elif name:
            self._grab(name, is_adding=is_adding)
            movable = workspace.selected if workspace.is_editable else []
            self._drag = _Drag(
                "move", at, at, {each: workspace.positions[each] for each in movable}
            )
        else:
            self._drag = _Drag("box" if is_adding else "pan", at, at)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        drag = self._drag
        at = self._cell(event)
        if drag is None or (at == drag.now and drag.kind != "pan"):
            return
        if drag.kind == "pan":
            self.pan(drag.start[0] - at[0], drag.start[1] - at[1])
            drag.now = drag.now if at == drag.start else at
            return
        if drag.port and drag.now == drag.start:
            self.emphasis.lit = self._cards_that_fit(drag.port)
        drag.now = at
        if drag.kind == "move":
            self._move(drag.origin, at[0] - drag.start[0], at[1] - drag.start[1], gesture=id(drag))
        self.repaint()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        workspace = self.workspace
        drag = self._drag
        at = self._cell(event)
        self._drag = None
        self.release_mouse()
        if drag and drag.port:
            self._drop(drag.port, at, is_click=at == drag.start)
        elif drag and drag.kind == "box":
            boxed = self.scene.within(Rect.spanning(drag.start, at))
            workspace.mark(workspace.selection.marked.union(boxed))
        elif drag and drag.kind == "pan" and drag.now == drag.start:
            workspace.mark(())
            workspace.select(None, wire=self._wire_at(at))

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

    def _grab(self, name: str, *, is_adding: bool) -> None:
        workspace = self.workspace
        if is_adding:
            workspace.mark({*workspace.selected} ^ {name})
        elif name not in workspace.selection.marked:
            workspace.mark(())
        workspace.select(name, reveal=False)

    def _cards_that_fit(self, port: PortAt) -> set[str]:
        fitting = {port.name}
        for link in possible_links(self.scene.outline, port.name, outgoing=port.is_output):
            own_end = link.output if port.is_output else link.port
            if port.port in (None, own_end) and link.port != "after":
                fitting |= {link.source, link.target}
        return fitting

    def _drop(self, start: PortAt, at: Point, *, is_click: bool) -> None:
        port = self._port_at(at)
        name = self._card_at(at) or (port.name if port else None)
        self.workspace.select(start.name, reveal=False)
        if is_click:
            self.post_message(self.Dropped(start, None, None))
        elif name != start.name:
            end = (port or PortAt(name, None, not start.is_output)) if name else None
            self.post_message(self.Dropped(start, end, self.to_world((at[0], at[1] - 2))))

    def _paint_gesture(self, grid: Grid, palette: Palette) -> None:
        drag = self._drag
        if drag is None or drag.kind not in ("wire", "box") or drag.now == drag.start:
            return
        x0, y0 = drag.start
        x1, y1 = drag.now
        bend = (x0 + x1) // 2
        wire = (drag.start, (bend, y0), (bend, y1), drag.now)
        box = (drag.start, (x1, y0), drag.now, (x0, y1), drag.start)
        grid.wires([wire if drag.port else box], None, palette.accent, thick=bool(drag.port))

    def _jump_in_minimap(self, event: events.MouseEvent) -> bool:
        x = event.x - (self.size.width - MAP_WIDTH + 1)
        y = event.y - (self.size.height - MAP_HEIGHT + 1)
        if not (self._has_minimap() and x >= 0 and y >= 0):
            return False
        (bounds, x_step, y_step) = minimap_scale(self.scene)
        middle = self.view.middle
        self.pan(
            round(bounds.left + 2 * x * x_step) - middle[0],
            round(bounds.top + 4 * y * y_step) - middle[1],
        )
        return True

    def _cell(self, event: events.MouseEvent) -> Point:
        left, top = self.origin
        return left + event.screen_x - self.region.x, top + event.screen_y - self.region.y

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
