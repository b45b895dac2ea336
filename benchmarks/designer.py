"""Measures the designer's layout quality, and its latency from an input to the repaint.

Usage: python -m benchmarks.designer [MANIFESTS...]

Each folder of manifests is imported as a graph, and measured along with the example graphs.
"""

import asyncio
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, product
from pathlib import Path
from statistics import median, quantiles
from threading import Event, Thread

import psutil

from benchmarks.screen import Screen, designer
from harness.commands import STACKWIRE, applications, private_sandbox, run, write_graph
from harness.legibility import legibility
from stackwire_designer.tui.app import Designer
from stackwire_units.kit import api_for

_EXAMPLES = Path(__file__).parents[1] / "examples"
# Right, down, left, up. In this order, every key press moves the cursor.
_ARROWS = [b"\x1b[C", b"\x1b[B", b"\x1b[D", b"\x1b[A"]
_SECONDS_OF_IDLING = 20
_WORKLOADS = 166
_CHANGES_A_SECOND = 15


async def print_legibility(folder: Path, size: tuple[int, int]) -> None:
    app = Designer(folder / "graph.yaml", read_only=True)
    async with app.run_test(size=size) as pilot:
        await pilot.pause(0.5)
        screen = "\n".join(app.canvas.render_line(y).text for y in range(size[1]))
        seen = legibility(app.canvas, screen)
    print(
        f"{folder.name} at {size[0]}x{size[1]}: "
        f"{seen.cards_in_view} of {seen.cards} cards in view, "
        f"{seen.whole_names} whole names, {seen.wires} wires, {seen.crossings} crossings"
    )


def first_paint(folder: Path, sign: bytes) -> float:
    began = time.perf_counter()
    with designer(folder) as screen:
        screen.until(sign)
        return 1000 * (time.perf_counter() - began)


def responses(folder: Path) -> tuple[float, float]:
    """Return the 95th-percentile latency in ms of a key press and of a drag step, at full zoom."""
    with designer(folder) as screen:
        screen.until(b"busybox")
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


def latency_during_output(folder: Path) -> float:
    """Return the worst latency of ctrl+] in ms, while a terminal prints at full speed."""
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


def print_live_latency(folder: Path) -> None:
    """Print the designer's idle CPU use, and its latency while deployed workloads change."""
    with designer(folder, "--sandbox") as screen:
        screen.until(b"0/1", 120)
        screen.settle(5)
        print(f"idle: {_idle_cpu_share(screen):.1%} of a core")
        delays = []
        for replicas in range(4, 9):
            began = time.perf_counter()
            _scale("app-0", replicas)
            screen.until(f"0/{replicas}".encode())
            delays.append(time.perf_counter() - began)
            screen.settle(1)
        print(f"a change shows after at worst {max(delays):.2f} s")
        screen.response_to(b"\x1b[C\x1b[C++")
        with _every_workload_changing():
            keys = []
            for index in range(100):
                screen.settle(0.05)
                keys.append(screen.first_response_to(_ARROWS[index % len(_ARROWS)], "┏".encode()))
    print(
        f"a key while health arrives: median {median(keys):.0f} ms, "
        f"95th percentile {quantiles(keys, n=20)[-1]:.0f} ms"
    )


def _idle_cpu_share(screen: Screen) -> float:
    [process] = (child for child in psutil.Process().children() if "design" in child.cmdline())
    before = sum(process.cpu_times())
    screen.settle(_SECONDS_OF_IDLING)
    return (sum(process.cpu_times()) - before) / _SECONDS_OF_IDLING


def _scale(name: str, replicas: int) -> None:
    api = api_for(Path(os.environ["KUBECONFIG"]).read_text())
    path = f"/apis/apps/v1/namespaces/default/deployments/{name}"
    api.merge(path, {"spec": {"replicas": replicas}}, "benchmark")


@contextmanager
def _every_workload_changing() -> Iterator[None]:
    done = Event()

    def change() -> None:
        for replicas, index in cycle(product((2, 1), range(_WORKLOADS))):
            if done.wait(1 / _CHANGES_A_SECOND):
                return
            _scale(f"app-{index}", replicas)

    thread = Thread(target=change)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def main() -> None:
    with private_sandbox("--no-node") as root:
        graphs = [_EXAMPLES / "shop", _EXAMPLES / "three-tier"]
        for manifests in map(Path, sys.argv[1:]):
            graphs.append(root / manifests.name)
            run(STACKWIRE, "import", manifests, "--output", graphs[-1])
        for graph in graphs:
            for size in ((200, 55), (160, 48)):
                asyncio.run(print_legibility(graph, size))

        folders = {count: root / str(count) for count in (0, 1, 50, 500)}
        for count, folder in folders.items():
            write_graph(folder, applications(round((count - 1) / 3)) if count else {})
        empty = median(first_paint(folders[0], b"empty") for _ in range(5))
        full = median(first_paint(folders[500], b"busybox") for _ in range(5))
        print(f"first paint: {empty:.0f} ms at 0, {full:.0f} ms at 500 ({full / empty:.2f} times)")
        small = responses(folders[50])
        large = responses(folders[500])
        for what, at_50, at_500 in zip(("key press", "drag step"), small, large, strict=True):
            print(
                f"{what}, 95th percentile: {at_50:.0f} ms at 50, "
                f"{at_500:.0f} ms at 500 ({at_500 / at_50:.2f} times)"
            )
        run(STACKWIRE, "run-graph", folders[1], "--yes")
        print(
            f"a key during a flood of output, at worst: {latency_during_output(folders[1]):.0f} ms"
        )
        run(STACKWIRE, "run-graph", folders[500], "--sandbox", "--yes")
        print_live_latency(folders[500])


if __name__ == "__main__":
    main()
