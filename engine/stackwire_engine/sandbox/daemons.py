"""Starts the sandbox's programs, each with a log of its own."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from stackwire_engine.sandbox.layout import Layout

_START_SECONDS = 120


class Daemons:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *args: str | Path, env: dict[str, str] | None = None) -> None:
        """Start a program, in place of any that runs under this name."""
        if earlier := self._running.get(name):
            earlier.kill()
            earlier.wait()
        with (self._layout.folder / f"{name}.log").open("ab") as log:
            command = [self._layout.programs[name], *args]
            self._running[name] = subprocess.Popen(
                command, env=os.environ | (env or {}), stdout=log, stderr=log
            )

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not condition():
            for name, process in self._running.items():
                if process.poll() is not None:
                    last_lines = (self._layout.folder / f"{name}.log").read_text().splitlines()[-5:]
                    raise SystemExit("\n".join([f"{name} stopped:", *last_lines]))
            if time.monotonic() > deadline:
                raise SystemExit(f"{what} was not ready after {_START_SECONDS} seconds")
            time.sleep(0.1)
