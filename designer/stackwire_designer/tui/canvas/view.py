"""The widget that fits, scrolls, zooms and paints the diagram."""

from collections.abc import Callable, Mapping

from textual.strip import Strip
from textual.widget import Widget

from stackwire.graph.dag import with_ancestors, with_descendants
from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.geometry import COMPACT, OVERVIEW, ZOOMS, Rect, Zoom
from stackwire_designer.tui.canvas.layout import Scene
from stackwire_designer.tui.canvas.painter import (
    MAP_HEIGHT,
    Grid,
    Highlight,
    Minimap,
    Painter,
)
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.router import Router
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


def _paint_hint(grid: Grid, palette: Palette, lines: list[str]) -> None:
    x, y = grid.view.middle
    for index, line in enumerate(lines):
        style = palette.muted if index else palette.title
        grid.write(x - len(line) // 2, y - len(lines) // 2 + index, line, style)
