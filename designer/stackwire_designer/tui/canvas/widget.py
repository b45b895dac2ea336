"""The canvas, with the mouse's gestures."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from textual import events
from textual.message import Message

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.grid import Grid
from stackwire_designer.tui.canvas.minimap import MAP_HEIGHT, MAP_WIDTH
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.view import CanvasView
from stackwire_designer.tui.model.cards import PortAt
from stackwire_designer.tui.model.edits import possible_links
from stackwire_designer.tui.model.geometry import Rect
from stackwire_designer.tui.model.links import Link


@dataclass
class _Drag:
    kind: Literal["pan", "move", "wire", "box"]
    start: Point
    now: Point
    origin: dict[str, Rect] = field(default_factory=dict)
    """Where the cards that are being moved began."""
    port: PortAt | None = None
    wire: Link | None = None
    """The one whose end has been picked up."""


class Canvas(CanvasView, can_focus=True):
    @dataclass
    class Dropped(Message):
        """A wire was dragged from a port to a card, or to an empty place."""

        start: PortAt
        end: PortAt | None
        at: Point | None
        """None for a mere click on the port."""

    @dataclass
    class WireMoved(Message):
        """The end of a wire was picked up, and dropped on a card."""

        wire: Link
        end: PortAt

    @dataclass
    class Framed(Message):
        """Cards were dropped in another frame."""

        names: list[str]
        frame: str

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
        port, wire = self._port_at(at)
        name = self._card_at(at)
        if event.button == 3:
            workspace.select(name, reveal=False)
            self.post_message(self.Invoked("commands"))
            return

        self.capture_mouse()
        is_adding = event.ctrl or event.shift
        if port and workspace.is_editable:
            self._drag = _Drag("wire", at, at, port=port, wire=wire)
        elif name:
            self._grab(name, is_adding=is_adding)
            movable = self._moving() if workspace.can_move else []
            self._drag = _Drag("move", at, at, {each: self.scene.rects[each] for each in movable})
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
        if drag.port and drag.now == drag.start and not drag.wire:
            self.emphasis.lit = self._cards_that_fit(drag.port)
        drag.now = at
        if drag.origin:
            self._move(drag.origin, at[0] - drag.start[0], at[1] - drag.start[1])
            self.emphasis.target = self._frame_entered(drag)
        self.repaint()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        workspace = self.workspace
        drag = self._drag
        at = self._cell(event)
        self._drag = None
        self.release_mouse()
        if drag is None:
            return
        if drag.port:
            self._drop_wire(drag, drag.port, at)
        elif drag.kind == "move":
            self._drop_cards(drag)
        elif drag.kind == "box":
            boxed = self.scene.within(Rect.spanning(drag.start, at))
            workspace.mark(workspace.selection.marked.union(boxed))
        elif drag.now == drag.start:
            workspace.mark(())
            workspace.select(None, wire=self._wire_at(at))

    def on_click(self, event: events.Click) -> None:
        at = self._cell(event)
        if event.chain == 2 and not self._port_at(at)[0]:
            self.post_message(
                self.Invoked("edit") if self._card_at(at) else self.Invoked("add", at)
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
        selection = workspace.selection
        if is_adding:
            workspace.mark((selection.marked or {*filter(None, [selection.cursor])}) ^ {name})
        elif name not in selection.marked:
            workspace.mark(())
        workspace.select(name, reveal=False)

    def _cards_that_fit(self, port: PortAt) -> set[str]:
        picture = self.scene.picture
        fitting = {port.name}
        for link in possible_links(picture.outline, port.name, outgoing=port.is_output):
            own_end = link.output if port.is_output else link.port
            if port.port in (None, own_end) and link.port != "after":
                fitting |= {link.source, link.target}
        return set(map(picture.card_of, fitting))

    def _frame_entered(self, drag: _Drag) -> str | None:
        """Return the frame under the pointer, if the grabbed card is not yet a member of that."""
        scene = self.scene
        under = (each for each in scene.frames[::-1] if scene.rects[each].holds(drag.now))
        frame = next((each for each in under if each not in drag.origin), None)
        grabbed = self.workspace.selection.cursor
        return frame if grabbed and frame != scene.cards[grabbed].frame else None

    def _drop_cards(self, drag: _Drag) -> None:
        if drag.origin and drag.now != drag.start:
            cards = self.scene.cards
            outermost = [name for name in drag.origin if cards[name].frame not in drag.origin]
            if frame := self._frame_entered(drag):
                self.workspace.move(self.scene.positions, gesture=frame)
                self.post_message(self.Framed(outermost, frame))
            else:
                self._put_down(list(drag.origin), gesture=None)
        self.workspace.select(self.workspace.selection.cursor, reveal=False)

    def _drop_wire(self, drag: _Drag, start: PortAt, at: Point) -> None:
        picture = self.scene.picture
        port, _ = self._port_at(at)
        card = picture.card_of(port.name) if port else self._card_at(at)
        own_card = picture.card_of(start.name)
        if at == drag.start and drag.wire:
            self.workspace.select(None, wire=drag.wire)
            return

        self.workspace.select(own_card, reveal=False)
        if at == drag.start:
            self.post_message(self.Dropped(start, None, None))
        elif card == own_card:
            return
        elif drag.wire and card:
            self.post_message(self.WireMoved(drag.wire, port or PortAt(card, None, is_output=True)))
        elif not drag.wire:
            end = (port or PortAt(card, None, not start.is_output)) if card else None
            self.post_message(self.Dropped(start, end, (at[0], at[1] - 1)))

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
        if x < 0 or y < 0 or not (minimap := self._minimap_in_view()):
            return False
        meant = minimap.meant_by(x, y)
        self.pan(meant[0] - self.view.middle[0], meant[1] - self.view.middle[1])
        return True

    def _cell(self, event: events.MouseEvent) -> Point:
        left, top = self.origin
        return left + event.screen_x - self.region.x, top + event.screen_y - self.region.y

    def _card_at(self, at: Point) -> str | None:
        """Return the card at a cell, or the frame whose edge it is on."""
        card = next(reversed(self.scene.within(Rect.spanning(at))), None)
        frame = self.scene.frame_at(at)
        is_on_its_edge = frame and not self.scene.rects[frame].grown(-1, -1).holds(at)
        return card or (frame if is_on_its_edge else None)

    def _port_at(self, at: Point) -> tuple[PortAt | None, Link | None]:
        """Return the port at a cell, and the wire whose end would be picked up there."""
        scene = self.scene
        x, y = at
        chosen = self.workspace.selection.wire
        for name in (*scene.within(Rect.spanning(at).grown(1, 0)), *scene.frames):
            rect = scene.rects[name]
            for outlet in scene.cards[name].outlets if abs(x - rect.right) <= 1 else ():
                if y == scene.outlet_row(name, outlet):
                    is_its_start = chosen and (chosen.source, chosen.output) == outlet
                    return PortAt(*outlet, is_output=True), chosen if is_its_start else None
            for index, inlet in enumerate(scene.inlets(name) if abs(x - rect.left) <= 1 else ()):
                if y == scene.inlet_row(name, index):
                    wire = inlet.line.link if inlet.line else None
                    return PortAt(inlet.instance, inlet.port, is_output=False), wire
        return None, None

    def _wire_at(self, at: Point) -> Link | None:
        for line, path in self.router.visible(self.view):
            if any(Rect.spanning(*leg).holds(at) for leg in pairwise(path or ())):
                return line.link
        return None
