"""A window on the canvas, cell by cell."""

from itertools import groupby, pairwise

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.router import Path
from stackwire_designer.tui.model.geometry import Rect
from stackwire_designer.words import inert

_UP = 1
_DOWN = 2
_LEFT = 4
_RIGHT = 8
_SECOND_HALF = "\0"
"""Follows a character that takes two cells."""
_THIN = " │││─╯╮┤─╰╭├─┴┬┼"
_THICK = " ┃┃┃━┛┓┫━┗┏┣━┻┳╋"


class Grid:
    def __init__(self, view: Rect) -> None:
        self.view = view
        width = view.right - view.left + 1
        height = view.bottom - view.top + 1
        self._characters = [[" "] * width for _ in range(height)]
        self._styles: list[list[Style | None]] = [[None] * width for _ in range(height)]
        self._has_wide = False
        self._wires: dict[Point, tuple[object, int]] = {}

    def write(self, x: int, y: int, text: str, style: Style | None) -> None:
        """Write text at a cell.

        The text must have one character for each cell: see `fitted`.
        """
        view = self.view
        self._has_wide = self._has_wide or _SECOND_HALF in text
        first = max(x, view.left)
        last = min(x + len(text) - 1, view.right)
        if view.top <= y <= view.bottom and first <= last:
            span = slice(first - view.left, last - view.left + 1)
            self._characters[y - view.top][span] = text[first - x : last - x + 1]
            self._styles[y - view.top][span] = [style] * (last - first + 1)

    def box(self, rect: Rect, edges: str, style: Style, *, is_filled: bool = True) -> None:
        """Draw a box of these six characters: its upper three, its side, and its lower corners."""
        left, top, right, bottom = rect
        across = edges[1] * (rect.width - 2)
        self.write(left, top, edges[0] + across + edges[2], style)
        for row in range(max(top + 1, self.view.top), min(bottom, self.view.bottom + 1)):
            self.write(left, row, edges[3] + " " * (rect.width - 2) * is_filled, style)
            self.write(right, row, edges[3], style)
        self.write(left, bottom, edges[4] + across + edges[5], style)

    def wires(self, paths: list[Path], net: object, style: Style, *, thick: bool) -> None:
        """Draw one net.

        Its own wires join where they meet. Another's pass under its uprights, with no junction.
        """
        arms: dict[Point, int] = {}
        for leg in {leg for path in paths for leg in self._clipped(path)}:
            _trace(leg, arms)
        for path in paths:
            arms[path[0]] = arms.get(path[0], 0) | _LEFT
            arms[path[-1]] = arms.get(path[-1], 0) | _RIGHT
        for (x, y), mask in arms.items():
            owner, under = self._wires.get((x, y), (net, 0))
            if owner == net or {under, mask} != {_UP | _DOWN, _LEFT | _RIGHT}:
                mask |= under
            elif under == _UP | _DOWN:
                continue
            self._wires[x, y] = net, mask
            self.write(x, y, (_THICK if thick else _THIN)[mask], style)

    def lines(self, base: Style) -> list[list[Segment]]:
        lines = []
        for characters, styles in zip(self._characters, self._styles, strict=True):
            line = []
            if self._has_wide:
                _mend_wide(characters)
            at = 0
            for _, run in groupby(map(id, styles)):
                length = len(list(run))
                line.append(Segment("".join(characters[at : at + length]), base + styles[at]))
                at += length
            lines.append(line)
        return lines

    def _clipped(self, path: Path) -> list[Rect]:
        view = self.view.grown(1, 1)
        legs = (leg for leg in (Rect.spanning(*pair) for pair in pairwise(path)) if leg.meets(view))
        return [
            Rect(
                max(leg.left, view.left),
                max(leg.top, view.top),
                min(leg.right, view.right),
                min(leg.bottom, view.bottom),
            )
            for leg in legs
        ]


def fitted(text: str, width: int) -> str:
    """Return one line, cut to the width, with one character for each cell."""
    line = inert(text[: 2 * width + 2]).replace("\t", " ").replace("\n", " ")
    if not line.isascii():
        line = "".join((each + _SECOND_HALF)[: cell_len(each)] for each in line)
    return line if len(line) <= width else line[: max(0, width - 1)] + "…" * (width > 0)


def _mend_wide(characters: list[str]) -> None:
    """Let each wide character take its two cells. One that has lost a half becomes a blank."""
    for at, character in enumerate(characters):
        if character == _SECOND_HALF:
            characters[at] = " "
        elif cell_len(character) == 2:
            is_whole = characters[at + 1 : at + 2] == [_SECOND_HALF]
            characters[at : at + 1 + is_whole] = [character, ""] if is_whole else [" "]


def _trace(leg: Rect, arms: dict[Point, int]) -> None:
    for x in range(leg.left, leg.right):
        arms[x, leg.top] = arms.get((x, leg.top), 0) | _RIGHT
        arms[x + 1, leg.top] = arms.get((x + 1, leg.top), 0) | _LEFT
    for y in range(leg.top, leg.bottom):
        arms[leg.left, y] = arms.get((leg.left, y), 0) | _DOWN
        arms[leg.left, y + 1] = arms.get((leg.left, y + 1), 0) | _UP
