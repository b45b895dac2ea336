"""Every use of bittty: bytes from a program in, a screen and its scrollback out."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from bittty.devices.board import Board
from bittty.present import RowsScrolledOff, ScrollbackCleared
from rich.color import Color
from rich.segment import Segment
from rich.style import Style

SCROLLBACK_LINES = 5000
_MODIFIER_BITS = {"shift": 1, "alt": 2, "ctrl": 4}
_NAMED_KEYS = {
    "up",
    "down",
    "left",
    "right",
    "home",
    "end",
    "pageup",
    "pagedown",
    "insert",
    "delete",
}
_CONTROL_KEYS = {"enter": "\r", "tab": "\t", "escape": "\x1b", "backspace": "\x08", "space": " "}


class Emulator:
    keeps_scrollback = True

    def __init__(self, width: int, height: int, send: Callable[[bytes], None]) -> None:
        self._history: deque[Sequence[Any]] = deque(maxlen=SCROLLBACK_LINES)
        self._board = Board(width=width, height=height)
        self._board.host.attach(_Cable(send))
        self._board.attach_display(self)

    @property
    def history_length(self) -> int:
        return len(self._history)

    @property
    def is_full_screen(self) -> bool:
        return bool(self._board.blitter.in_alt_screen)

    def present(self, event: object) -> None:
        if isinstance(event, RowsScrolledOff):
            self._history.extend(line.cells for line in event.lines)
        elif isinstance(event, ScrollbackCleared):
            self._history.clear()

    def feed(self, data: bytes) -> None:
        self._board.feed_host_data(data)

    def resize(self, width: int, height: int) -> None:
        self._board.resize_from_frontend(width, height)

    def paste(self, text: str) -> None:
        self._board.input_paste(text)

    def press(self, key: str, character: str | None) -> None:
        """Send a key to the program.

        `key` is Textual's name for it, such as `ctrl+left`.
        """
        *modifiers, name = key.split("+")
        code = 1 + sum(_MODIFIER_BITS.get(each, 0) for each in modifiers)
        if name in _NAMED_KEYS or name in _CONTROL_KEYS:
            self._board.input_key(_CONTROL_KEYS.get(name, name), code)
        elif name[0] == "f" and name[1:].isdigit():
            self._board.input_fkey(int(name[1:]), code)
        elif character and "alt" not in modifiers:
            self._board.host.write(character)
        elif len(name) == 1:
            self._board.input_key(name, code)

    def line(self, y: int, base: Style, *, with_cursor: bool) -> list[Segment]:
        """Return one row of the screen.

        Rows above the screen have negative numbers.
        """
        board = self._board
        if y >= board.height:
            return []
        cells = self._history[y] if y < 0 else board.blitter.current_page.grid[y]
        at = (
            board.cursor.x
            if with_cursor and y == board.cursor.y and board.modes.cursor_visible
            else -1
        )
        runs = groupby(enumerate(cells), key=lambda cell: (cell[1][0], cell[0] == at))
        return [
            Segment("".join(text for _, (_, text) in run), base + _style(style, is_cursor))
            for (style, is_cursor), run in runs
        ]


class _Cable:
    closed = False

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self.write_bytes = send

    def write(self, data: str) -> None:
        self.write_bytes(data.encode(errors="replace"))

    def flush(self) -> None:
        pass

    def configure_line(self, line: object) -> None:
        pass

    def resize(self, rows: int, columns: int) -> None:
        pass


@lru_cache(maxsize=4096)
def _style(style: Any, is_cursor: bool) -> Style:
    return Style(
        color=_colour(style.fg),
        bgcolor=_colour(style.bg),
        bold=style.bold,
        dim=style.dim,
        italic=style.italic,
        underline=style.underline,
        strike=style.strike,
        conceal=style.conceal,
        reverse=bool(style.reverse) != is_cursor,
    )


def _colour(colour: Any) -> Color | None:
    if colour is None or colour.mode == "default":
        return None
    return (
        Color.from_ansi(colour.value % 256)
        if colour.mode == "indexed"
        else Color.from_rgb(*colour.value)
    )
