"""A terminal inside the designer: the emulator, the process on a pty, and the widget."""

import asyncio
import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any

from bittty.devices.board import Board
from bittty.present import RowsScrolledOff, ScrollbackCleared
from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.strip import Strip

from stackwire_designer.tui.panes import ESCAPE_KEYS, Pane
from stackwire_engine import Launch
from stackwire_engine.system import kill_session

_SCROLLBACK_LINES = 5000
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


# Makes the pty the controlling terminal, then execs the program. This runs in a new interpreter,
# because running code between fork and exec is unsafe in a process with threads.
_TAKE_TERMINAL = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
try:
    os.execvp(sys.argv[1], sys.argv[1:])
except OSError as error:
    sys.exit(f"{sys.argv[1]}: {error.strerror}")
"""


# Heavy output is read in short slices, with pauses in which the screen can update. The program
# blocks on the full pty in the meantime.
_SLICE_SECONDS = 0.008
_SLICE_BYTES = 512
_PAUSE_SECONDS = 0.004


class Emulator:
    """Turns a program's output into a screen and scrollback, using the bittty library."""

    keeps_scrollback = True

    def __init__(self, width: int, height: int, send: Callable[[bytes], None]) -> None:
        self._history: deque[Sequence[Any]] = deque(maxlen=_SCROLLBACK_LINES)
        self._board = Board(width=width, height=height)
        self._board.host.attach(_HostConnection(send))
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
        """Send a key press to the program in the terminal.

        `key` is Textual's name for the key, such as `ctrl+left`.
        """
        *modifiers, name = key.split("+")
        code = 1 + sum(_MODIFIER_BITS.get(modifier, 0) for modifier in modifiers)
        if name in _NAMED_KEYS or name in _CONTROL_KEYS:
            self._board.input_key(_CONTROL_KEYS.get(name, name), code)
        elif name[0] == "f" and name[1:].isdigit():
            self._board.input_fkey(int(name[1:]), code)
        elif character and "alt" not in modifiers:
            self._board.host.write(character)
        elif len(name) == 1:
            self._board.input_key(name, code)

    def line(self, y: int, base: Style, *, with_cursor: bool) -> list[Segment]:
        """Return row `y` of the terminal. Negative rows are in the scrollback."""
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


class _HostConnection:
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


class PtyProcess:
    """A child process that runs on a pseudo-terminal."""

    def __init__(self, launch: Launch, width: int, height: int) -> None:
        self.descriptor, slave = pty.openpty()
        os.set_blocking(self.descriptor, False)
        self.resize(width, height)
        env = {
            name: value
            for name, value in launch.env.items()
            if name not in ("COLUMNS", "LINES", "TMUX")
        }
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-ISc", _TAKE_TERMINAL, *launch.argv],
                env=env | {"TERM": "xterm-256color"},
                stdin=slave,
                stdout=slave,
                stderr=slave,
                start_new_session=True,
            )
        finally:
            os.close(slave)

    def read(self, size: int) -> bytes | None:
        """Return the program's pending output: empty if there is none yet, and None at the end."""
        try:
            return os.read(self.descriptor, size) or None
        except BlockingIOError:
            return b""
        except OSError:
            return None

    def write(self, data: bytes) -> int:
        try:
            return os.write(self.descriptor, data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)

    def resize(self, width: int, height: int) -> None:
        with suppress(OSError):
            fcntl.ioctl(
                self.descriptor, termios.TIOCSWINSZ, struct.pack("HHHH", height, width, 0, 0)
            )

    def close(self) -> int:
        """Close the pty, kill the program and its child processes, and return its exit status."""
        os.close(self.descriptor)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)
        kill_session(self._process.pid)
        return self._process.wait()


class TerminalView(Pane):
    """A sidebar pane that runs an interactive program, such as a shell in a pod."""

    hints = (("shift+PgUp", "scroll back"),)

    def __init__(self, launch: Launch, release: Callable[[], object]) -> None:
        super().__init__()
        self._launch = launch
        self._release = release
        self._emulator = Emulator(80, 24, self._send)
        self._process: PtyProcess | None = None
        self._has_ended = False
        self._unsent = b""
        self._scrolled = 0

    def on_resize(self) -> None:
        width, height = self.size
        if not (width and height):
            return
        self._emulator.resize(width, height)
        if self._process:
            self._process.resize(width, height)
        elif not self._has_ended:
            self._process = PtyProcess(self._launch, width, height)
            self._listen()

    def on_unmount(self) -> None:
        self._end()

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if event.key in ESCAPE_KEYS:
            self.post_message(self.Left())
        elif event.key in ("shift+pageup", "shift+pagedown") and not self._emulator.is_full_screen:
            self._scroll_back(self.size.height // 2 * (1 if event.key == "shift+pageup" else -1))
        elif self._has_ended and event.key in ("enter", "escape"):
            self.post_message(self.Finished(self))
        else:
            self._scroll_back(-self._scrolled)
            self._emulator.press(event.key, event.character)

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        self._emulator.paste(event.text)

    def on_mouse_scroll_up(self) -> None:
        self._wheel(3, "up")

    def on_mouse_scroll_down(self) -> None:
        self._wheel(-3, "down")

    def render_line(self, y: int) -> Strip:
        with_cursor = self.has_focus and not self._has_ended
        row = y - min(self._scrolled, self._emulator.history_length)
        return Strip(
            self._emulator.line(row, self.rich_style, with_cursor=with_cursor)
        ).adjust_cell_length(self.size.width, self.rich_style)

    def _wheel(self, lines: int, key: str) -> None:
        if self._emulator.is_full_screen:
            self._emulator.press(key, None)
        else:
            self._scroll_back(lines)

    def _scroll_back(self, lines: int) -> None:
        self._scrolled = max(0, min(self._emulator.history_length, self._scrolled + lines))
        self.refresh()

    def _listen(self) -> None:
        if self._process:
            asyncio.get_running_loop().add_reader(self._process.descriptor, self._take_output)

    def _take_output(self) -> None:
        assert self._process
        deadline = time.monotonic() + _SLICE_SECONDS
        while (data := self._process.read(_SLICE_BYTES)) is not None:
            self._emulator.feed(data)
            if not data or time.monotonic() > deadline:
                break
        if data is None:
            self._emulator.feed(
                f"\r\n\x1b[0;2m[exit status {self._end()}; press enter to close]\x1b[0m".encode()
            )
        elif data:
            asyncio.get_running_loop().remove_reader(self._process.descriptor)
            asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._listen)
        self.refresh()

    def _send(self, data: bytes = b"") -> None:
        if self._process:
            self._unsent += data
            self._unsent = self._unsent[self._process.write(self._unsent) :]
            if self._unsent:
                asyncio.get_running_loop().add_writer(self._process.descriptor, self._send)
            else:
                asyncio.get_running_loop().remove_writer(self._process.descriptor)

    def _end(self) -> int | None:
        process = self._process
        self._process = None
        status = None
        if process:
            asyncio.get_running_loop().remove_reader(process.descriptor)
            asyncio.get_running_loop().remove_writer(process.descriptor)
            status = process.close()
        if not self._has_ended:
            self._has_ended = True
            self._release()
        return status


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
