"""A view of the workspace's picture that pans and zooms, with a cursor that follows wires."""

from textual.strip import Strip
from textual.widget import Widget

from stackwire.graph.dag import with_ancestors, with_descendants
from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.grid import Grid
from stackwire_designer.tui.canvas.minimap import MAP_HEIGHT, Minimap
from stackwire_designer.tui.canvas.painter import Emphasis, Painter
from stackwire_designer.tui.canvas.palette import LINE_COLOURS, Palette
from stackwire_designer.tui.canvas.router import Router
from stackwire_designer.tui.canvas.scene import Scene
from stackwire_designer.tui.canvas.shapes import COMPACT, ZOOMS, Zoom
from stackwire_designer.tui.model.geometry import Rect
from stackwire_designer.tui.model.workspace import Change, Workspace

_TOO_MANY_TO_FIT = 200
_FIRST_STEP = [
    "This graph is empty.",
    "",
    "Press  a  or double-click, and add a cluster.",
    "Then  n  adds what comes next, already wired.",
    "",
    "?  shows every key.",
]
_UNREADABLE = [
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
        self.emphasis = Emphasis()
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
            in_view = [name for name, rect in rects.items() if self.view.holds(rect.corner)]
            self.workspace.select(min(in_view or rects, key=lambda name: rects[name], default=None))
            return

        x, y = rects[cursor].corner
        x_weight, y_weight = (1, 4) if dx else (2, 1)

        def is_ahead(name: str) -> bool:
            return (rects[name].left - x) * dx + (rects[name].top - y) * dy > 0

        def distance(name: str) -> int:
            return abs(rects[name].left - x) * x_weight + abs(rects[name].top - y) * y_weight

        picture = self.scene.picture
        wired: list[str] = []
        if dx > 0:
            wired = picture.members[cursor] or list(picture.dag.successors(cursor))
        elif dx < 0:
            wired = list(picture.dag.predecessors(cursor)) or picture.frames_round(cursor)[:1]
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
            if zoom is smallest or len(self.workspace.picture.cards) < _TOO_MANY_TO_FIT:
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
        if not rect.meets(self.view):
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
        kept = old.keys() & self.workspace.picture.cards.keys()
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
        picture = self.workspace.picture
        self.scene = Scene(picture, zoom, self.workspace.positions, self._room)
        self._colours = self.scene.colours(len(LINE_COLOURS))
        self.router = Router(self.scene)
        self._minimap = None

    def _emphasise(self) -> None:
        selection = self.workspace.selection
        picture = self.scene.picture
        cursor = selection.cursor
        self.emphasis = Emphasis(cursor=cursor, marked=set(selection.marked), wire=selection.wire)
        if cursor and picture.cards[cursor].is_frame:
            self.emphasis.lit = set(picture.contents(cursor))
        elif cursor:
            dag = picture.dag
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
            _paint_hint(grid, palette, _FIRST_STEP if workspace.shown.is_readable else _UNREADABLE)
        return [Strip(line, self.size.width) for line in grid.lines(self.rich_style)]

    def _paint_gesture(self, grid: Grid, palette: Palette) -> None:
        """Draw what the mouse is dragging."""

    def _moving(self) -> list[str]:
        """Return the selected cards, with all that is in the frames among them."""
        selection = self.workspace.selection
        chosen = selection.marked or filter(None, [selection.cursor])
        return sorted({each for name in chosen for each in self.scene.picture.contents(name)})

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
