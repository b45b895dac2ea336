"""The canvas widget: panning, zooming, cursor movement and mouse gestures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from stackwire.graph.dag import with_ancestors, with_descendants
from stackwire.graph.outline import Link
from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.geometry import COMPACT, OVERVIEW, ZOOMS, Rect, Zoom
from stackwire_designer.tui.canvas.layout import Scene
from stackwire_designer.tui.canvas.painter import (
    MAP_HEIGHT,
    MAP_WIDTH,
    Grid,
    Highlight,
    Minimap,
    Painter,
)
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.router import Router
from stackwire_designer.tui.model.diagram import PortRef
from stackwire_designer.tui.model.edits import possible_links
from stackwire_designer.tui.model.workspace import Change, Workspace

_TOO_MANY_TO_FIT = 200
_PACKED_HINT = "Select a card to see its wires."
_UNREADABLE_HINT = [
    "This file cannot be read as a graph.",
    "",
    "Press  !  to see why, then fix the file in a text editor.",
    "The designer reloads the file, and will not overwrite it.",
]


class CanvasView(Widget, can_focus=True):
    """Draws the graph, with panning, zooming and a cursor. `Canvas` adds mouse handling."""

    ALLOW_SELECT = False
    scene: Scene
    router: Router

    def __init__(self, workspace: Workspace, starters: Mapping[str, str]) -> None:
        """`starters` has the key and the title of each choice that an empty graph offers."""
        super().__init__()
        self._starters = starters
        self.workspace = workspace
        self.origin: Point = (-2, -1)
        self.shows_minimap = True
        self.highlight = Highlight()
        self._strips: list[Strip] | None = None
        self.covered_width: Callable[[], int] = lambda: 0
        """Returns the width of a panel that comes and goes with the selection. The cards do not
        make room for that panel, so that they stay under the pointer.
        """
        self._room = 0, 0
        """The size that layouts must fit."""
        self._width = 0
        self._minimap: Minimap | None = None
        self._stays_fitted = True
        """Whether to refit the view after each change. A pan, zoom or card move turns this off."""
        workspace.subscribe(self._workspace_changed)

    @property
    def view(self) -> Rect:
        return Rect.at(self.origin, max(self.size.width, 1), max(self.size.height, 1))

    def repaint(self) -> None:
        self._strips = None
        self.refresh()

    def step(self, dx: int, dy: int) -> None:
        """Move the cursor one card in a direction. Sideways moves follow a wire if there is one."""
        rects = self.scene.rects
        cursor = self.workspace.selection.cursor
        if cursor is None:
            in_view = [name for name, rect in rects.items() if self.view.contains(rect.corner)]
            self.workspace.select(min(in_view or rects, key=lambda name: rects[name], default=None))
            return

        x, y = rects[cursor].corner
        x_weight, y_weight = (1, 4) if dx else (2, 1)

        def is_ahead(name: str) -> bool:
            return (rects[name].left - x) * dx + (rects[name].top - y) * dy > 0

        def distance(name: str) -> int:
            return abs(rects[name].left - x) * x_weight + abs(rects[name].top - y) * y_weight

        diagram = self.scene.diagram
        wired: list[str] = []
        if dx > 0:
            wired = diagram.members[cursor] or list(diagram.dag.successors(cursor))
        elif dx < 0:
            wired = list(diagram.dag.predecessors(cursor)) or diagram.enclosing_frames(cursor)[:1]
        if choices := wired or list(filter(is_ahead, rects)):
            self.workspace.select(min(choices, key=distance))

    def pan(self, dx: int, dy: int) -> None:
        self._stays_fitted = False
        self._shift(dx, dy)

    def zoom(self, levels: int, about: Point | None = None) -> None:
        self._stays_fitted = False
        at = max(0, min(len(ZOOMS) - 1, ZOOMS.index(self.scene.zoom) + levels))
        self._rebuild(ZOOMS[at], about)

    def fit(self) -> None:
        """Show all cards in the visible part of the canvas."""
        self._room = self.size.width, self.size.height
        self._fit(OVERVIEW)
        if self.workspace.positions and not self._stays_fitted:
            self.notify("The saved positions do not fit. Press L for the automatic layout.")
        elif not self._stays_fitted:
            self.notify("The window is too small for all cards. Press b for a table.")

    def _fit(self, otherwise: Zoom | None = None) -> None:
        """Choose the largest zoom level at which all cards fit, with the most wires routed."""
        candidates = []
        for zoom in ZOOMS[::-1] if len(self.workspace.cards) < _TOO_MANY_TO_FIT else ():
            self._build_scene(zoom)
            if self._fits(self._room):
                routed = sum(bool(path) for _, path in self.router.visible(self.scene.bounds()))
                stubs = len(self.scene.diagram.lines) - routed
                candidates.append((stubs, self.scene, self.router))
                if not stubs:
                    break
        if candidates:
            _, self.scene, self.router = min(candidates, key=lambda candidate: candidate[0])
        else:
            is_large = len(self.workspace.cards) >= _TOO_MANY_TO_FIT
            self._build_scene(otherwise or (COMPACT if is_large else OVERVIEW))
        self._stays_fitted = self._fits(self._room)
        bounds = self.scene.bounds()
        spare_x = self.size.width - bounds.width
        spare_y = self.size.height - bounds.height
        self.origin = bounds.left - max(0, spare_x // 2), bounds.top - max(0, spare_y // 2)
        self.repaint()

    def centre_on(self, name: str) -> None:
        """Scroll a card to the centre of the canvas, unless the card is already visible."""
        rect = self._area_to_reveal(name)
        if not rect.overlaps(self.view):
            self._shift(rect.middle[0] - self.view.middle[0], rect.middle[1] - self.view.middle[1])

    def nudge(self, dx: int, dy: int) -> None:
        moving = self._cards_to_move()
        start = {name: self.scene.rects[name] for name in moving}
        self._move(start, dx, dy)
        # Skip over any cards that are in the way.
        hops = 1
        while any(set(self.scene.within(self.scene.rects[name])) - start.keys() for name in moving):
            hops += 1
            self._move(start, dx * hops, dy * hops)
        self._store_positions(moving, gesture=tuple(moving))
        self._reveal_cursor()

    def positions_with(self, name: str, cell: Point) -> dict[str, Point]:
        """Return the positions of all cards, plus that of a new card `name` at `cell`."""
        self._stays_fitted = False
        return self.scene.positions | {name: self.scene.to_world(cell)}

    def render_line(self, y: int) -> Strip:
        if self._strips is None:
            self._strips = self._paint() if self._room[0] else []
        if y < len(self._strips):
            return self._strips[y]
        return Strip.blank(self.size.width, self.rich_style)

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.repaint())

    def on_resize(self) -> None:
        room = self.size.width + self.covered_width(), self.size.height
        has_widened = self.size.width > self._width
        self._width = self.size.width
        if room != self._room and self.size.width:
            self._room = room
            if self._stays_fitted:
                self._fit()
        if self._room[0]:
            if has_widened and self._stays_fitted:
                self._centre_horizontally()
            self._reveal_cursor()
        self.repaint()

    def _workspace_changed(self, change: Change) -> None:
        if not self._room[0]:
            return
        if Change.CARDS in change and (self._stays_fitted or Change.VIEW in change):
            self._fit()
            if self.workspace.selection.cursor in self.scene.rects:
                self._reveal_cursor()  # The sidebar may cover part of the canvas.
        elif Change.CARDS in change:
            self._rebuild(self.scene.zoom)
        if Change.SELECTION in change:
            self._update_highlight()
        if Change.REVEAL in change:
            self._reveal_cursor()
        self.repaint()

    def _rebuild(self, zoom: Zoom, about: Point | None = None) -> None:
        """Lay out the cards again, keeping the selected or nearest card still on the screen."""
        old = self.scene.rects
        x, y = about or self.view.middle
        kept = old.keys() & self.workspace.diagram.cards.keys()
        anchor = self.workspace.selection.cursor
        if about or anchor not in kept:
            anchor = min(
                kept,
                key=lambda name: abs(old[name].left - x) + 3 * abs(old[name].top - y),
                default=None,
            )
        keeps_positions = zoom is self.scene.zoom and self.workspace.positions
        self._build_scene(zoom)
        if anchor and not keeps_positions:
            new = self.scene.rects[anchor]
            self._shift(new.left - old[anchor].left, new.top - old[anchor].top)
        self.repaint()

    def _build_scene(self, zoom: Zoom) -> None:
        diagram = self.workspace.diagram
        self.scene = Scene(diagram, zoom, self.workspace.positions, self._room)
        self._route()
        self._minimap = None

    def _route(self) -> None:
        lines = self.scene.diagram.lines
        if self.scene.is_packed:
            cursor = self.workspace.selection.cursor
            lines = [line for line in lines if cursor in (line.source, line.target)]
        self.router = Router(self.scene, lines)

    def _update_highlight(self) -> None:
        if self.scene.is_packed:
            self._route()
        selection = self.workspace.selection
        diagram = self.scene.diagram
        cursor = selection.cursor
        self.highlight = Highlight(cursor=cursor, marked=set(selection.marked), wire=selection.wire)
        if cursor and diagram.cards[cursor].is_frame:
            self.highlight.undimmed = set(diagram.contents(cursor))
        elif cursor:
            dag = diagram.dag
            self.highlight.undimmed = with_ancestors(dag, [cursor]) | with_descendants(
                dag, [cursor]
            )

    def _paint(self) -> list[Strip]:
        workspace = self.workspace
        grid = Grid(self.view)
        palette = Palette(dark=self.app.current_theme.dark)
        painter = Painter(
            grid,
            self.scene,
            palette,
            workspace.badges,
            self.highlight,
            workspace.details_of,
            marks_new=workspace.facts.has_deployed,
        )
        painter.frames()
        painter.wires(self.router)
        painter.cards()
        self._paint_gesture(grid, palette)
        if minimap := self._minimap_in_view():
            minimap.paint(grid, palette)
        if not self.scene.cards:
            is_readable = workspace.shown.is_readable
            _paint_hint(grid, palette, self._empty_hint if is_readable else _UNREADABLE_HINT)
        elif self.scene.is_packed and self.scene.diagram.lines:
            grid.write(grid.view.left + 1, grid.view.bottom, f" {_PACKED_HINT} ", palette.muted)
        return [Strip(line, self.size.width) for line in grid.lines(self.rich_style)]

    @property
    def _empty_hint(self) -> list[str]:
        width = max(map(len, self._starters.values()))
        choices = [f"{key}  {title:{width}}" for key, title in self._starters.items()]
        others = "Or press  a  to add any unit.  ?  shows every key."
        return ["This graph is empty. Start with:", "", *choices, "", others]

    def _paint_gesture(self, grid: Grid, palette: Palette) -> None:
        """Draw the wire or selection box that is being dragged. `Canvas` overrides this."""

    def _cards_to_move(self) -> list[str]:
        """Return the cards that a move affects: the selection, and the contents of its frames."""
        selection = self.workspace.selection
        chosen = selection.marked or filter(None, [selection.cursor])
        return sorted({member for name in chosen for member in self.scene.diagram.contents(name)})

    def _move(self, start: dict[str, Rect], dx: int, dy: int) -> None:
        self._stays_fitted = False
        for name, rect in start.items():
            self.scene.place(name, rect.shifted(dx, dy))
        self._route()
        self.repaint()

    def _store_positions(self, moved: list[str], gesture: object) -> None:
        self.workspace.move(self.scene.positions, gesture)
        self._minimap = None
        if not self.scene.is_settled(moved):
            self._build_scene(self.scene.zoom)

    def _shift(self, dx: int, dy: int) -> None:
        self.origin = self.origin[0] + dx, self.origin[1] + dy
        self.repaint()

    def _area_to_reveal(self, name: str) -> Rect:
        """Return the area to scroll into view for a card: its rectangle, or a frame's title."""
        rect = self.scene.rects[name]
        is_frame = self.scene.cards[name].is_frame
        return (
            Rect.at(rect.corner, self.scene.shapes[name].width, 1) if is_frame else rect.grown(3, 1)
        )

    def _reveal_cursor(self) -> None:
        if cursor := self.workspace.selection.cursor:
            wanted = self._area_to_reveal(cursor)
            view = self.view
            dx = min(wanted.left - view.left, 0) or max(wanted.right - view.right, 0)
            dy = min(wanted.top - view.top, 0) or max(wanted.bottom - view.bottom, 0)
            self._shift(dx, dy)
        elif self._stays_fitted:
            self._centre_horizontally()

    def _centre_horizontally(self) -> None:
        bounds = self.scene.bounds()
        self.origin = bounds.left - max(0, self.size.width - bounds.width) // 2, self.origin[1]

    def _fits(self, room: tuple[int, int]) -> bool:
        bounds = self.scene.bounds()
        return bounds.width <= room[0] and bounds.height <= room[1]

    def _minimap_in_view(self) -> Minimap | None:
        is_useful = self.shows_minimap and len(self.scene.cards) > 5
        if not is_useful or self.size.height <= 3 * MAP_HEIGHT or self._fits(self._room):
            return None
        self._minimap = self._minimap or Minimap(self.scene)
        return self._minimap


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


def _paint_hint(grid: Grid, palette: Palette, lines: list[str]) -> None:
    x, y = grid.view.middle
    for index, line in enumerate(lines):
        style = palette.muted if index else palette.title
        grid.write(x - len(line) // 2, y - len(lines) // 2 + index, line, style)
