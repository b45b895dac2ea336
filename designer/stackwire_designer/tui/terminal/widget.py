import asyncio
import time
from collections.abc import Callable

from textual import events
from textual.strip import Strip

from stackwire_designer.tui.pane import ESCAPE_KEYS, Pane
from stackwire_designer.tui.terminal.emulator import Emulator
from stackwire_designer.tui.terminal.process import PtyProcess
from stackwire_engine import Launch

# A flood is taken in slices, with the screen's turn in between. The pty holds the program back
# meanwhile.
_SLICE_SECONDS = 0.008
_SLICE_BYTES = 512
_PAUSE_SECONDS = 0.004


class TerminalView(Pane):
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
                f"\r\n\x1b[0;2m[ended with status {self._end()}; enter closes this]\x1b[0m".encode()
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
