"""Keeps a local history of the latest runs from this checkout, with a log for each instance."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from stackwire.document.files import write_atomically
from stackwire_engine.reporting.events import Event, Finished, Logged, Outcome, Progress

KEPT_RUNS = 50
MAX_LOG_BYTES = 1 << 20


@dataclass(frozen=True)
class PastRun:
    id: str
    command: str
    started: str
    result: str
    """How the run ended: `ok`, `failed`, `refused` or `interrupted`.

    A run that is still running, or was killed, is `unfinished`.
    """
    instances: dict[str, Any]
    folder: Path

    def log(self, instance: str) -> str:
        file = self.folder / _log_name(instance)
        return file.read_text(encoding="utf-8", errors="replace") if file.exists() else ""


def past_runs(folder: Path) -> Iterator[PastRun]:
    """Yield the recorded runs, newest first."""
    for file in sorted(folder.glob("*/run.json"), reverse=True):
        with suppress(OSError, ValueError, TypeError):
            yield PastRun(id=file.parent.name, folder=file.parent, **json.loads(file.read_bytes()))


def erase_from_runs(folder: Path, instance: str) -> None:
    """Delete an instance's logs, and the reasons why it ran, from the local run history."""
    for run in past_runs(folder):
        (run.folder / _log_name(instance)).unlink(missing_ok=True)
        if instance in run.instances:
            entry = json.loads((run.folder / "run.json").read_bytes())
            entry["instances"][instance]["reason"] = ""
            write_atomically(run.folder / "run.json", json.dumps(entry).encode())


class RunRecorder:
    """Writes one run's result and logs to the local run history.

    Write errors are ignored, so that a full disk does not fail the run because of its history.
    """

    def __init__(self, folder: Path, command: str) -> None:
        self._started = datetime.now(UTC)
        self._command = command
        self._folder = folder / f"{self._started:%Y%m%dT%H%M%S.%f}"[:-3]
        for old in sorted(folder.glob("*"), reverse=True)[KEPT_RUNS - 1 :]:
            shutil.rmtree(old, ignore_errors=True)
        self.finish("unfinished", None)

    def record(self, event: Event) -> None:
        match event:
            case Logged(instance, text) | Progress(instance, text):
                self._append(instance, text)
            case Finished(step) if step.action != "none" or not step.ok:
                self._append(step.instance, f"{step.action} {step.result}: {step.reason}")

    def finish(self, result: str, outcome: Outcome | None) -> None:
        steps = outcome.instances.values() if outcome else ()
        entry = {
            "command": self._command,
            "started": self._started.isoformat(timespec="seconds"),
            "result": result,
            "instances": {
                step.instance: {
                    "action": step.action,
                    "result": step.result,
                    "reason": step.reason[:2000],
                }
                for step in steps
            },
        }
        with suppress(OSError):
            write_atomically(self._folder / "run.json", json.dumps(entry).encode())

    def _append(self, instance: str, text: str) -> None:
        file = self._folder / _log_name(instance)
        with suppress(OSError):
            with file.open("a", encoding="utf-8", errors="replace") as log:
                log.write(f"{datetime.now(UTC):%H:%M:%S} {text}\n")
            if file.stat().st_size > MAX_LOG_BYTES:
                # Keep the end of the log, which has the cause of a failure.
                file.write_bytes(
                    b"(earlier lines dropped)\n" + file.read_bytes()[-MAX_LOG_BYTES // 2 :]
                )


def _log_name(instance: str) -> str:
    return f"{instance.replace('/', '.')}.log"
