"""Measures the wall time, CPU time and peak memory of commands and their descendant processes."""

import ctypes
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from threading import Event, Thread
from typing import NamedTuple

import psutil

Command = Sequence[str | Path]

_SET_CHILD_SUBREAPER = 36


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.cpu_seconds:.3g} s, {self.mebibytes:.0f} MiB"


def median_cost(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def measure(*commands: Command, folder: Path | None = None) -> Cost:
    """Run the commands in sequence, and return their total time and peak memory.

    Start the sandbox before calling this function. Otherwise the sandbox becomes a child of this
    process, and is measured too.
    """
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)  # So that orphans are counted too.
    finished = Event()
    peak = [0]
    sampler = Thread(target=_sample, args=[finished, peak], daemon=True)
    cpu_before = _children_cpu()
    began = time.perf_counter()
    sampler.start()
    for command in commands:
        with tempfile.TemporaryFile("w+") as output:
            if subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            ).returncode:
                output.seek(0)
                raise RuntimeError(
                    f"{' '.join(map(str, command))} failed:\n{output.read()[-3000:]}"
                )
    seconds = time.perf_counter() - began
    finished.set()
    sampler.join()
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 0)
    return Cost(seconds, _children_cpu() - cpu_before, peak[0] / 2**20)


def cpu_by_program(command: Command) -> dict[str, float]:
    """Run the command, and return the CPU seconds of its processes, summed by program name.

    Processes are sampled every 10 ms, so up to the last 10 ms of each process are missed.
    """
    seen: dict[int, tuple[str, float]] = {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as root:
        while root.poll() is None:
            with suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    seen[process.pid] = process.name(), sum(process.cpu_times()[:2])
            time.sleep(0.01)
    if root.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed")
    return {
        program: sum(used for name, used in seen.values() if name == program)
        for program, _ in seen.values()
    }


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _sample(finished: Event, peak: list[int]) -> None:
    """Record the peak memory of all descendant processes in `peak[0]`, until `finished` is set.

    Memory is the sum of proportional set sizes, so shared pages count once. Sampling uses at most
    5% of a core.
    """
    pause = 0.1
    while not finished.wait(pause):
        began = time.thread_time()
        total = 0
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        peak[0] = max(peak[0], total)
        pause = max(0.1, 19 * (time.thread_time() - began))
