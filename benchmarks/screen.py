"""Drives `stackwire design` in a pseudo-terminal of 160 by 48 characters."""

import os
import select
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rich.style import Style

from harness.commands import STACKWIRE
from stackwire_designer.tui.terminal import Emulator, PtyProcess
from stackwire_engine import Launch

_SIZE = 160, 48


class Screen:
    def __init__(self, process: PtyProcess) -> None:
        self._process = process
        self._seen = b""

    def until(self, wanted: bytes, seconds: float = 30) -> None:
        seen = b""
        deadline = time.monotonic() + seconds
        while wanted not in seen:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the screen never showed {wanted!r}")
            seen = seen[-100:] + self._read(1)

    def settle(self, quiet: float) -> None:
        while self._read(quiet):
            pass

    def response_to(self, keys: bytes) -> float:
        """Send the keys, and return the milliseconds until the last byte of the repaint."""
        began = time.perf_counter()
        self._process.write(keys)
        self._read(5)
        ended = time.perf_counter()
        while self._read(0.08):
            ended = time.perf_counter()
        return 1000 * (ended - began)

    def first_response_to(self, keys: bytes, wanted: bytes) -> float:
        self._read(0)
        began = time.perf_counter()
        self._process.write(keys)
        self.until(wanted)
        return 1000 * (time.perf_counter() - began)

    def send(self, keys: bytes) -> None:
        self._process.write(keys)

    def find(self, text: str) -> tuple[int, int]:
        emulator = Emulator(*_SIZE, lambda _: None)
        emulator.feed(self._seen)
        rows = (
            "".join(part.text for part in emulator.line(y, Style(), with_cursor=False))
            for y in range(_SIZE[1])
        )
        return next((row.index(text) + 1, y + 1) for y, row in enumerate(rows) if text in row)

    def _read(self, seconds: float) -> bytes:
        data = (
            self._process.read(1 << 16)
            if select.select([self._process.descriptor], [], [], seconds)[0]
            else b""
        )
        if data is None:
            raise RuntimeError(
                f"the designer ended:\n{self._seen[-2000:].decode(errors='replace')}"
            )
        self._seen += data
        return data


@contextmanager
def designer(folder: Path, *flags: str) -> Iterator[Screen]:
    with closing(
        PtyProcess(Launch([STACKWIRE, "design", str(folder), *flags], dict(os.environ)), *_SIZE)
    ) as process:
        yield Screen(process)
