"""The whole picture in a corner, in Braille dots."""

from collections import defaultdict

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.grid import Grid
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.canvas.scene import Scene
from stackwire_designer.tui.model.geometry import Rect

MAP_WIDTH = 22
MAP_HEIGHT = 8
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))


class Minimap:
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

    def meant_by(self, x: int, y: int) -> Point:
        """Return the cell of the picture that one of the map's stands for."""
        left, top = self._bounds.corner
        return round(left + 2 * x * self._x_step), round(top + 4 * y * self._y_step)

    def _dots_of(self, rect: Rect) -> list[Point]:
        left, top = self._bounds.corner
        y = int((rect.middle[1] - top) / self._y_step)
        first, last = (int((x - left) / self._x_step) for x in (rect.left, rect.right))
        return [(x, y) for x in range(first, last + 1)]
