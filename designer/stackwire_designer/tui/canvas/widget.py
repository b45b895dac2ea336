"""The canvas widget, which turns mouse input into selections, moves and wires."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from textual import events
from textual.message import Message

from stackwire.graph.outline import Link
from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.geometry import Rect
from stackwire_designer.tui.canvas.painter import (
    MAP_HEIGHT,
    MAP_WIDTH,
    Grid,
)
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.view import CanvasView
from stackwire_designer.tui.model.diagram import PortRef
from stackwire_designer.tui.model.edits import possible_links


@dataclass
class _Drag:
    kind: Literal["pan", "move", "wire", "box"]
    start: Point
    now: Point
    origin: dict[str, Rect] = field(default_factory=dict)
    """The rectangles that the dragged cards had when the drag started."""
    port: PortRef | None = None
    wire: Link | None = None
    """The existing wire whose end is being dragged, if any."""


class Canvas(CanvasView, can_focus=True):
    @dataclass
    class Dropped(Message):
        """The user dragged a new wire from a port, and dropped it on a card or on empty space."""

        start: PortRef
        end: PortRef | None
        at: Point | None
        """The canvas cell of the drop. None if the user only clicked the port."""

    @dataclass
    class WireMoved(Message):
        """The user dragged the end of an existing wire onto a card."""

        wire: Link
        end: PortRef

    @dataclass
    class DroppedInFrame(Message):
        """The user dragged cards into the frame of another cluster or namespace."""

        names: list[str]
        frame: str

    @dataclass
    class ActionRequested(Message):
        """The user requested a named action by a double click."""

        action: str
        at: Point | None = None

    @dataclass
    class MenuRequested(Message):
        at: Point
        """The cell of the screen that the user right-clicked."""

    @dataclass
    class StarterChosen(Message):
        key: str

    _drag: _Drag | None = None

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if self._jump_in_minimap(event):
            return
        workspace = self.workspace
        at = self._cell(event)
        port, wire = self._port_at(at)
        name = self._card_at(at)
        if event.button == 3:
            if name not in workspace.selection.marked:
                workspace.mark(())
            workspace.select(name, reveal=False)
            self.post_message(self.MenuRequested((event.screen_x, event.screen_y)))
            return

        self.capture_mouse()
        is_adding = event.ctrl or event.shift
        if port and workspace.is_editable:
            self._drag = _Drag("wire", at, at, port=port, wire=wire)
        elif name:
            self._grab(name, is_adding=is_adding)
            movable = self._cards_to_move() if workspace.can_move else []
            self._drag = _Drag("move", at, at, {card: self.scene.rects[card] for card in movable})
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
            self.highlight.undimmed = self._cards_that_fit(drag.port)
        drag.now = at
        if drag.origin:
            self._move(drag.origin, at[0] - drag.start[0], at[1] - drag.start[1])
            self.highlight.target = self._frame_entered(drag)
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
        if key := self._starter_at(at):
            self.post_message(self.StarterChosen(key))
        elif event.chain == 2 and not self._port_at(at)[0]:
            self.post_message(
                self.ActionRequested("edit")
                if self._card_at(at)
                else self.ActionRequested("add", at)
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

    def _cards_that_fit(self, port: PortRef) -> set[str]:
        diagram = self.scene.diagram
        fitting = {port.name}
        for link in possible_links(diagram.outline, port.name, outgoing=port.is_output):
            own_end = link.output if port.is_output else link.port
            if port.port in (None, own_end) and link.port != "after":
                fitting |= {link.source, link.target}
        return set(map(diagram.card_of, fitting))

    def _frame_entered(self, drag: _Drag) -> str | None:
        """Return the frame under the mouse pointer, unless the dragged card is already in it."""
        scene = self.scene
        under = (name for name in scene.frames[::-1] if scene.rects[name].contains(drag.now))
        frame = next((name for name in under if name not in drag.origin), None)
        grabbed = self.workspace.selection.cursor
        return frame if grabbed and frame != scene.cards[grabbed].frame else None

    def _drop_cards(self, drag: _Drag) -> None:
        if drag.origin and drag.now != drag.start:
            cards = self.scene.cards
            outermost = [name for name in drag.origin if cards[name].frame not in drag.origin]
            if frame := self._frame_entered(drag):
                self.workspace.move(self.scene.positions, gesture=frame)
                self.post_message(self.DroppedInFrame(outermost, frame))
            else:
                self._store_positions(list(drag.origin), gesture=None)
        self.workspace.select(self.workspace.selection.cursor, reveal=False)

    def _drop_wire(self, drag: _Drag, start: PortRef, at: Point) -> None:
        diagram = self.scene.diagram
        port, _ = self._port_at(at)
        card = diagram.card_of(port.name) if port else self._card_at(at)
        own_card = diagram.card_of(start.name)
        if at == drag.start and drag.wire:
            self.workspace.select(None, wire=drag.wire)
            return

        self.workspace.select(own_card, reveal=False)
        if at == drag.start:
            self.post_message(self.Dropped(start, None, None))
        elif card == own_card:
            return
        elif drag.wire and card:
            self.post_message(
                self.WireMoved(drag.wire, port or PortRef(card, None, is_output=True))
            )
        elif not drag.wire:
            end = (port or PortRef(card, None, not start.is_output)) if card else None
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
        cell = minimap.canvas_cell_at(x, y)
        self.pan(cell[0] - self.view.middle[0], cell[1] - self.view.middle[1])
        return True

    def _cell(self, event: events.MouseEvent) -> Point:
        left, top = self.origin
        return left + event.screen_x - self.region.x, top + event.screen_y - self.region.y

    def _starter_at(self, at: Point) -> str | None:
        lines = [] if self.scene.cards else self._empty_hint
        x, y = self.view.middle
        index = at[1] - y + len(lines) // 2
        is_on_text = 0 <= index < len(lines) and abs(at[0] - x) <= len(lines[index]) // 2
        key = lines[index][:1] if is_on_text else ""
        return key if key in self._starters else None

    def _card_at(self, at: Point) -> str | None:
        """Return the card at a cell, or the frame whose border passes through the cell."""
        card = next(reversed(self.scene.within(Rect.spanning(at))), None)
        frame = self.scene.frame_at(at)
        is_on_border = frame and not self.scene.rects[frame].grown(-1, -1).contains(at)
        return card or (frame if is_on_border else None)

    def _port_at(self, at: Point) -> tuple[PortRef | None, Link | None]:
        """Return the port at a cell, and the existing wire that a drag from there would move."""
        scene = self.scene
        x, y = at
        chosen = self.workspace.selection.wire
        for name in (*scene.within(Rect.spanning(at).grown(1, 0)), *scene.frames):
            rect = scene.rects[name]
            for outlet in scene.cards[name].outlets if abs(x - rect.right) <= 1 else ():
                if y == scene.outlet_row(name, outlet):
                    starts_here = chosen and (chosen.source, chosen.output) == outlet
                    return PortRef(*outlet, is_output=True), chosen if starts_here else None
            for index, inlet in enumerate(scene.inlets(name) if abs(x - rect.left) <= 1 else ()):
                if y == scene.inlet_row(name, index):
                    wire = inlet.line.link if inlet.line else None
                    return PortRef(inlet.instance, inlet.port, is_output=False), wire
        return None, None

    def _wire_at(self, at: Point) -> Link | None:
        for line, path in self.router.visible(self.view):
            if any(Rect.spanning(*leg).contains(at) for leg in pairwise(path or ())):
                return line.link
        return None
