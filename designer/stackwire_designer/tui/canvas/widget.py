"""A view of the workspace's picture that pans and zooms, with a cursor that follows wires."""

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
from stackwire_designer.tui.canvas.geometry import COMPACT, ZOOMS, Rect, Zoom
from stackwire_designer.tui.canvas.layout import Scene
from stackwire_designer.tui.canvas.painter import (
    MAP_HEIGHT,
    MAP_WIDTH,
    Grid,
    Highlight,
    Minimap,
    Painter,
)
from stackwire_designer.tui.canvas.palette import LINE_COLOURS, Palette
from stackwire_designer.tui.canvas.router import Router
from stackwire_designer.tui.model.diagram import PortRef
from stackwire_designer.tui.model.edits import possible_links
from stackwire_designer.tui.model.workspace import Change, Workspace

# MERGED stackwire_designer.tui.canvas.view: A view of the workspace's picture that pans and zooms, with a cursor that follows wires.


_TOO_MANY_TO_FIT = 200
_EMPTY_HINT = [
    "This graph is empty.",
    "",
    "Press  a  or double-click, and add a cluster.",
    "Then  n  adds what comes next, already wired.",
    "",
    "?  shows every key.",
]
_UNREADABLE_HINT = [
    "This file cannot be read as a graph.",
    "",
    "Press  !  for the cause, and repair it in an editor.",
    "It reloads by itself, and is never overwritten.",
]


class CanvasView(Widget, can_focus=True):
    """Draws the workspace. `Canvas` adds the mouse."""

    ALLOW_SELECT = False
    scene: Scene
    router: Router

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.origin: Point = (-2, -1)
        self.shows_minimap = True
        self.emphasis = Highlight()
        self._strips: list[Strip] | None = None
        self._room = 0, 0
        """What layouts are made for: the canvas, as wide as it is without the details."""
        self._width = 0
        self._minimap: Minimap | None = None
        self._stays_fitted = True
        """Until the user pans, zooms or moves a card, each change is fitted to the room."""
        workspace.subscribe(self._follow)

    @property
    def view(self) -> Rect:
        return Rect.at(self.origin, max(self.size.width, 1), max(self.size.height, 1))

    def repaint(self) -> None:
        self._strips = None
        self.refresh()

    def step(self, dx: int, dy: int) -> None:
        """Move the cursor sideways along a wire if there is one, or else to the nearest card."""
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
            wired = list(diagram.dag.predecessors(cursor)) or diagram.frames_round(cursor)[:1]
        if choices := wired or list(filter(is_ahead, rects)):
            self.workspace.select(min(choices, key=distance))

    def pan(self, dx: int, dy: int) -> None:
        self._stays_fitted = False
        self._shift(dx, dy)

    def zoom(self, levels: int, about: Point | None = None) -> None:
        self._stays_fitted = False
        at = max(0, min(len(ZOOMS) - 1, ZOOMS.index(self.scene.zoom) + levels))
        self._rebuild(ZOOMS[at], about)

    def fit(self, smallest: Zoom = ZOOMS[0]) -> None:
        """Take the largest zoom that shows everything, with room for every wire."""
        for zoom in reversed(ZOOMS[ZOOMS.index(smallest) :]):
            if zoom is smallest or len(self.workspace.diagram.cards) < _TOO_MANY_TO_FIT:
                self._build_scene(zoom)
                if self._fits(self._room) and all(
                    path for _, path in self.router.visible(self.scene.bounds())
                ):
                    break
        self._stays_fitted = self._fits(self._room)
        bounds = self.scene.bounds()
        spare_x = self.size.width - bounds.width
        spare_y = self.size.height - bounds.height
        self.origin = bounds.left - max(0, spare_x // 2), bounds.top - max(0, spare_y // 2)
        self.repaint()

    def centre_on(self, name: str) -> None:
        """Put a card in the middle, unless it is in view."""
        rect = self._to_see(name)
        if not rect.overlaps(self.view):
            self._shift(rect.middle[0] - self.view.middle[0], rect.middle[1] - self.view.middle[1])

    def nudge(self, dx: int, dy: int) -> None:
        moving = self._moving()
        start = {name: self.scene.rects[name] for name in moving}
        self._move(start, dx, dy)
        # A card hops over those in its way.
        hops = 1
        while any(set(self.scene.within(self.scene.rects[name])) - start.keys() for name in moving):
            hops += 1
            self._move(start, dx * hops, dy * hops)
        self._put_down(moving, gesture=tuple(moving))
        self._reveal_cursor()

    def positions_with(self, name: str, cell: Point) -> dict[str, Point]:
        """Return the positions with a new card at that cell."""
        self._stays_fitted = False
        return self.scene.positions | {name: self.scene.to_world(cell)}

    def render_line(self, y: int) -> Strip:
        if self._strips is None:
            self._strips = self._paint() if self._room[0] else []
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width)

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.repaint())

    def on_resize(self) -> None:
        room = self.app.size.width, self.size.height
        has_widened = self.size.width > self._width
        self._width = self.size.width
        if room != self._room and self.size.width:
            self._room = room
            if self._stays_fitted:
                self.fit(COMPACT)
        if self._room[0]:
            if has_widened and self._stays_fitted:
                self._centre_across()
            self._reveal_cursor()
        self.repaint()

    def _follow(self, change: Change) -> None:
        if not self._room[0]:
            return
        if Change.CARDS in change and (self._stays_fitted or Change.VIEWPOINT in change):
            self.fit(COMPACT)
            if self.workspace.selection.cursor in self.scene.rects:
                self._reveal_cursor()  # A pane may cover a part of the room.
        elif Change.CARDS in change:
            self._rebuild(self.scene.zoom)
        if Change.SELECTION in change:
            self._emphasise()
        if Change.REVEAL in change:
            self._reveal_cursor()
        self.repaint()

    def _rebuild(self, zoom: Zoom, about: Point | None = None) -> None:
        """Build the scene anew, with the card at hand where it is on the screen."""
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
        is_as_put = zoom is self.scene.zoom and self.workspace.positions
        self._build_scene(zoom)
        if anchor and not is_as_put:
            new = self.scene.rects[anchor]
            self._shift(new.left - old[anchor].left, new.top - old[anchor].top)
        self.repaint()

    def _build_scene(self, zoom: Zoom) -> None:
        diagram = self.workspace.diagram
        self.scene = Scene(diagram, zoom, self.workspace.positions, self._room)
        self._colours = self.scene.colours(len(LINE_COLOURS))
        self.router = Router(self.scene)
        self._minimap = None

    def _emphasise(self) -> None:
        selection = self.workspace.selection
        diagram = self.scene.diagram
        cursor = selection.cursor
        self.emphasis = Highlight(cursor=cursor, marked=set(selection.marked), wire=selection.wire)
        if cursor and diagram.cards[cursor].is_frame:
            self.emphasis.lit = set(diagram.contents(cursor))
        elif cursor:
            dag = diagram.dag
            self.emphasis.lit = with_ancestors(dag, [cursor]) | with_descendants(dag, [cursor])

    def _paint(self) -> list[Strip]:
        workspace = self.workspace
        grid = Grid(self.view)
        palette = Palette(dark=self.app.current_theme.dark)
        painter = Painter(
            grid,
            self.scene,
            palette,
            workspace.badges,
            self.emphasis,
            self._colours,
            workspace.details_of,
        )
        painter.frames()
        painter.wires(self.router)
        painter.cards()
        self._paint_gesture(grid, palette)
        if minimap := self._minimap_in_view():
            minimap.paint(grid, palette)
        if not self.scene.cards:
            _paint_hint(
                grid, palette, _EMPTY_HINT if workspace.shown.is_readable else _UNREADABLE_HINT
            )
        return [Strip(line, self.size.width) for line in grid.lines(self.rich_style)]

    def _paint_gesture(self, grid: Grid, palette: Palette) -> None:
        """Draw what the mouse is dragging."""

    def _moving(self) -> list[str]:
        """Return the selected cards, with all that is in the frames among them."""
        selection = self.workspace.selection
        chosen = selection.marked or filter(None, [selection.cursor])
        return sorted({each for name in chosen for each in self.scene.diagram.contents(name)})

    def _move(self, start: dict[str, Rect], dx: int, dy: int) -> None:
        self._stays_fitted = False
        for name, rect in start.items():
            self.scene.place(name, rect.shifted(dx, dy))
        self.router = Router(self.scene)
        self.repaint()

    def _put_down(self, moved: list[str], gesture: object) -> None:
        self.workspace.move(self.scene.positions, gesture)
        self._minimap = None
        if not self.scene.is_settled(moved):
            self._build_scene(self.scene.zoom)

    def _shift(self, dx: int, dy: int) -> None:
        self.origin = self.origin[0] + dx, self.origin[1] + dy
        self.repaint()

    def _to_see(self, name: str) -> Rect:
        """Return a card's rectangle, or that of a frame's title."""
        rect = self.scene.rects[name]
        is_frame = self.scene.cards[name].is_frame
        return (
            Rect.at(rect.corner, self.scene.shapes[name].width, 1) if is_frame else rect.grown(3, 1)
        )

    def _reveal_cursor(self) -> None:
        if cursor := self.workspace.selection.cursor:
            wanted = self._to_see(cursor)
            view = self.view
            dx = min(wanted.left - view.left, 0) or max(wanted.right - view.right, 0)
            dy = min(wanted.top - view.top, 0) or max(wanted.bottom - view.bottom, 0)
            self._shift(dx, dy)
        elif self._stays_fitted:
            self._centre_across()

    def _centre_across(self) -> None:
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


def _paint_hint(grid: Grid, palette: Palette, lines: list[str]) -> None:
    x, y = grid.view.middle
    for index, line in enumerate(lines):
        style = palette.muted if index else palette.title
        grid.write(x - len(line) // 2, y - len(lines) // 2 + index, line, style)


# MERGED stackwire_designer.tui.canvas.widget: The canvas, with the mouse's gestures.


@dataclass
class _Drag:
    kind: Literal["pan", "move", "wire", "box"]
    start: Point
    now: Point
    origin: dict[str, Rect] = field(default_factory=dict)
    """Where the cards that are being moved began."""
    port: PortRef | None = None
    wire: Link | None = None
    """The one whose end has been picked up."""


class Canvas(CanvasView, can_focus=True):
    @dataclass
    class Dropped(Message):
        """A wire was dragged from a port to a card, or to an empty place."""

        start: PortRef
        end: PortRef | None
        at: Point | None
        """None for a mere click on the port."""

    @dataclass
    class WireMoved(Message):
        """The end of a wire was picked up, and dropped on a card."""

        wire: Link
        end: PortRef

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

    def _cards_that_fit(self, port: PortRef) -> set[str]:
        diagram = self.scene.diagram
        fitting = {port.name}
        for link in possible_links(diagram.outline, port.name, outgoing=port.is_output):
            own_end = link.output if port.is_output else link.port
            if port.port in (None, own_end) and link.port != "after":
                fitting |= {link.source, link.target}
        return set(map(diagram.card_of, fitting))

    def _frame_entered(self, drag: _Drag) -> str | None:
        """Return the frame under the pointer, if the grabbed card is not yet a member of that."""
        scene = self.scene
        under = (each for each in scene.frames[::-1] if scene.rects[each].contains(drag.now))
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
        is_on_its_edge = frame and not self.scene.rects[frame].grown(-1, -1).contains(at)
        return card or (frame if is_on_its_edge else None)

    def _port_at(self, at: Point) -> tuple[PortRef | None, Link | None]:
        """Return the port at a cell, and the wire whose end would be picked up there."""
        scene = self.scene
        x, y = at
        chosen = self.workspace.selection.wire
        for name in (*scene.within(Rect.spanning(at).grown(1, 0)), *scene.frames):
            rect = scene.rects[name]
            for outlet in scene.cards[name].outlets if abs(x - rect.right) <= 1 else ():
                if y == scene.outlet_row(name, outlet):
                    is_its_start = chosen and (chosen.source, chosen.output) == outlet
                    return PortRef(*outlet, is_output=True), chosen if is_its_start else None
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
