"""How quickly the real designer paints, on a pseudo-terminal of 160 by 48, from input to the bytes
of the repaint.

Usage: python -m benchmarks.designer
"""

import os
import select
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median, quantiles

from rich.style import Style

from benchmarks.harness import STACKWIRE, applications, private_sandbox, run, write_graph
from stackwire_designer.tui.terminal.emulator import Emulator
from stackwire_designer.tui.terminal.process import PtyProcess
from stackwire_engine import Launch

_SIZE = 160, 48
_ARROWS = [
    b"\x1b[C",
    b"\x1b[B",
    b"\x1b[D",
    b"\x1b[B",
    b"\x1b[A",
]  # Right, down, left, down, up: each moves.


class Screen:
    def __init__(self, process: PtyProcess) -> None:
        self._process = process
        self._seen = b""

    def until(self, wanted: bytes) -> None:
        seen = b""
        deadline = time.monotonic() + 30
        while wanted not in seen:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the screen never showed {wanted!r}")
            seen = seen[-100:] + self._read(1)

    def settle(self, quiet: float) -> None:
        while self._read(quiet):
            pass

    def response_to(self, keys: bytes) -> float:
        """Return the milliseconds until the last byte of the repaint."""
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
def designer(folder: Path) -> Iterator[Screen]:
    with closing(
        PtyProcess(Launch([STACKWIRE, "design", str(folder)], dict(os.environ)), *_SIZE)
    ) as process:
        yield Screen(process)


def first_paint(folder: Path, sign: bytes) -> float:
    began = time.perf_counter()
    with designer(folder) as screen:
        screen.until(sign)
        return 1000 * (time.perf_counter() - began)


def responses(folder: Path) -> tuple[float, float]:
    """Return the 95th percentiles of a key press and of a step of a drag, at full zoom."""
    with designer(folder) as screen:
        screen.until(b"workload")
        screen.settle(2)
        screen.response_to(b"\x1b[C\x1b[C++")
        keys = [screen.response_to(_ARROWS[index % len(_ARROWS)]) for index in range(40)]
        x, y = screen.find("┏")
        screen.response_to(f"\x1b[<0;{x + 4};{y + 1}M".encode())
        steps = [
            screen.response_to(f"\x1b[<32;{x + 5 + index % 7};{y + 1 + index % 3}M".encode())
            for index in range(40)
        ]
    return quantiles(keys, n=20)[-1], quantiles(steps, n=20)[-1]


def under_a_flood(folder: Path) -> float:
    """Return the longest that the escape chord takes to be obeyed, while a terminal prints as fast
    as it can.
    """
    with designer(folder) as screen:
        screen.until(b"deployed")
        screen.send(b"\x1b[Ct")
        screen.until(b"back to the canvas")
        screen.send(b"yes 0123456789 0123456789 0123456789\n")
        waits = []
        for _ in range(10):
            screen.until(b"0123456789")
            waits.append(screen.first_response_to(b"\x1d", b"preview"))
            screen.first_response_to(b"\x1d", b"back to the canvas")
    return max(waits)


def main() -> None:
    with private_sandbox("--no-node") as root:
        folders = {count: root / str(count) for count in (0, 1, 50, 500)}
        for count, folder in folders.items():
            write_graph(folder, applications(round((count - 1) / 3)) if count else {})
        paints = {
            count: median(
                first_paint(folders[count], b"workload" if count else b"empty") for _ in range(5)
            )
            for count in (0, 500)
        }
        print(
            f"first paint: {paints[0]:.0f} ms at 0, "
            f"{paints[500]:.0f} ms at 500 ({paints[500] / paints[0]:.2f} times)"
        )
        small = responses(folders[50])
        large = responses(folders[500])
        for what, at_50, at_500 in zip(("key press", "drag step"), small, large, strict=True):
            print(
                f"{what}, 95th percentile: {at_50:.0f} ms at 50, "
                f"{at_500:.0f} ms at 500 ({at_500 / at_50:.2f} times)"
            )
        run(STACKWIRE, "run-graph", folders[1], "--yes")
        print(
            f"a key during a flood of terminal output, at worst: {under_a_flood(folders[1]):.0f} ms"
        )


if __name__ == "__main__":
    main()
