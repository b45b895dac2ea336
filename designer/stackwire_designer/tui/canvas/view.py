"""A view of the workspace's cards that pans and zooms, with a cursor that follows wires."""

from textual.strip import Strip
from textual.widget import Widget

from stackwire_designer.layout import Point
from stackwire_designer.tui.canvas.grid import Grid
from stackwire_designer.tui.canvas.painter import MAP_HEIGHT, Emphasis, Painter
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.router import Router
from stackwire_designer.tui.canvas.scene import ZOOMS, Scene, Zoom
from stackwire_designer.tui.model.cards import Rect
from stackwire_designer.tui.model.workspace import Change, Workspace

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

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.origin: Point = (-2, -1)
        self.shows_minimap = True
        self.emphasis = Emphasis()
        self._strips: list[Strip] | None = None
        self._is_fitted = False
        self._build_scene(ZOOMS[-1])
        workspace.subscribe(self._follow)

    @property
    def view(self) -> Rect:
        (x, y) = self.origin
        (width, height) = self.size
        return Rect(x, y, x + max(width, 1) - 1, y + max(height, 1) - 1)

    def repaint(self) -> None:
        self._strips = None
        self.refresh()

    def step(self, dx: int, dy: int) -> None:
        """Move the cursor sideways along a wire if there is one, or else to the nearest card."""
        cards = self.scene.cards
        cursor = self.workspace.selection.cursor
        if cursor is None:
            in_view = self.scene.within(self.view) if len(cards) > 40 else []
            self.workspace.select(next(iter(in_view or cards), None))
            return
        x, y = cards[cursor].rect[:2]
        x_weight, y_weight = (1, 4) if dx else (2, 1)

        def is_ahead(name: str) -> bool:
            return (cards[name].rect.left - x) * dx + (cards[name].rect.top - y) * dy > 0

        def distance(name: str) -> int:
            rect = cards[name].rect
            return abs(rect.left - x) * x_weight + abs(rect.top - y) * y_weight

        dag = self.scene.outline.dag
        neighbours = dag.successors(cursor) if dx > 0 else dag.predecessors(cursor)
        wired = list(neighbours) if dx else []
        if choices := wired or list(filter(is_ahead, cards)):
            self.workspace.select(min(choices, key=distance))

    def pan(self, dx: int, dy: int) -> None:
        self.origin = self.origin[0] + dx, self.origin[1] + dy
        self.repaint()

    def zoom(self, levels: int, about: Point | None = None) -> None:
        old = self.scene.zoom
        new = ZOOMS[max(0, min(len(ZOOMS) - 1, ZOOMS.index(old) + levels))]
        cursor = self.workspace.selection.cursor
        x, y = about or (self.scene.cards[cursor].rect[:2] if cursor else self.view.middle)
        self.origin = (
            self.origin[0] + round(x * new.x_scale / old.x_scale) - x,
            self.origin[1] + round(y * new.y_scale / old.y_scale) - y,
        )
        self._build_scene(new)
        self.repaint()

    def fit(self, smallest: int = 0) -> None:
        """Take the largest zoom that shows everything."""
        self.zoom(len(ZOOMS))
        while not self._fits() and self.scene.zoom != ZOOMS[smallest]:
            self.zoom(-1)
        bounds = self.scene.bounds()
        (width, height) = self.size
        spare_x = width - (bounds.right - bounds.left + 1)
        spare_y = height - (bounds.bottom - bounds.top + 1)
        self.origin = bounds.left - max(1, spare_x // 2), bounds.top - max(1, spare_y // 2)
        self.repaint()

    def centre_on(self, name: str) -> None:
        """Put a card in the middle, unless it is in view."""
        rect = self.scene.cards[name].rect
        if not rect.meets(self.view):
            self.pan(rect.middle[0] - self.view.middle[0], rect.middle[1] - self.view.middle[1])

    def nudge(self, dx: int, dy: int) -> None:
        selected = self.workspace.selected
        start = {name: self.workspace.positions[name] for name in selected}
        self._move(start, dx, dy, gesture=tuple(selected))
        self._reveal_cursor()

    def to_world(self, cell: Point) -> Point:
        return round(cell[0] / self.scene.zoom.x_scale), round(cell[1] / self.scene.zoom.y_scale)

    def render_line(self, y: int) -> Strip:
        if self._strips is None:
            self._strips = self._paint()
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width)

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.repaint())

    def on_resize(self) -> None:
        if not self._is_fitted and self.size.width:
            self._is_fitted = True
            self.fit(smallest=1)
        else:
            self._reveal_cursor()
        self.repaint()

    def _follow(self, change: Change) -> None:
        if Change.CARDS in change:
            self._build_scene(self.scene.zoom)
        if Change.SELECTION in change:
            self._emphasise()
        if Change.REVEAL in change:
            self._reveal_cursor()
        self.repaint()

    def _build_scene(self, zoom: Zoom) -> None:
        workspace = self.workspace
        self.scene = Scene(workspace.shown, workspace.cards, workspace.positions, zoom)
        self._router = Router(self.scene)

    def _emphasise(self) -> None:
        selection = self.workspace.selection
        outline = self.scene.outline
        self.emphasis = Emphasis(
            cursor=selection.cursor, marked=set(selection.marked), wire=selection.wire
        )
        if selection.cursor:
            self.emphasis.lit = outline.upstream(selection.cursor) | outline.downstream(
                selection.cursor
            )

    def _paint(self) -> list[Strip]:
        grid = Grid(self.view)
        palette = Palette(dark=self.app.current_theme.dark)
        painter = Painter(grid, self.scene, palette, self.workspace.badges, self.emphasis)
        painter.wires(self._router)
        painter.cards()
        self._paint_gesture(grid, palette)
        if self._has_minimap():
            painter.minimap()
        if not self.scene.cards:
            _paint_hint(
                grid, palette, _FIRST_STEP if self.scene.outline.is_readable else _UNREADABLE
            )
        return [Strip(line, self.size.width) for line in grid.lines(self.rich_style)]

    def _paint_gesture(self, grid: Grid, palette: Palette) -> None:
        """Draw what the mouse is dragging."""

    def _move(self, start: dict[str, Point], dx: int, dy: int, gesture: object) -> None:
        shift = self.to_world((dx, dy))
        places = {name: (x + shift[0], y + shift[1]) for name, (x, y) in start.items()}
        for name, place in places.items():
            self.scene.place(name, place)
        self._router.moved(places)
        self.workspace.move(places, gesture)

    def _reveal_cursor(self) -> None:
        if cursor := self.workspace.selection.cursor:
            wanted = self.scene.cards[cursor].rect.grown(3, 1)
            view = self.view
            dx = min(wanted.left - view.left, 0) or max(wanted.right - view.right, 0)
            dy = min(wanted.top - view.top, 0) or max(wanted.bottom - view.bottom, 0)
            self.pan(dx, dy)

    def _fits(self) -> bool:
        bounds = self.scene.bounds()
        return (
            bounds.right - bounds.left < self.size.width - 1
            and bounds.bottom - bounds.top < self.size.height
        )

    def _has_minimap(self) -> bool:
        is_useful = self.shows_minimap and len(self.scene.cards) > 5
        return is_useful and self.size.height > 2 * MAP_HEIGHT and not self._fits()


def _paint_hint(grid: Grid, palette: Palette, lines: list[str]) -> None:
    x, y = grid.view.middle
    for index, line in enumerate(lines):
        style = palette.muted if index else palette.title
        grid.write(x - len(line) // 2, y - len(lines) // 2 + index, line, style)
