"""Shows the engine's events on standard error: redrawn on a terminal, as plain lines in a pipe."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from stackwire_designer.formatting import escape_controls, step_label
from stackwire_engine import Event, Finished, Notice, PhaseBegan, Preparing, Progress, Started
from stackwire_engine.reporting.events import Listener

_SECONDS_BETWEEN_LINES = 15
_VERBS = {"create": "creating", "update": "updating", "delete": "deleting"}


@contextmanager
def progress_display() -> Iterator[Listener]:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from stackwire_designer.cli.live_progress import LiveProgress

        live = LiveProgress()
        try:
            yield live.on_event
        finally:
            live.pause()
    else:
        yield PlainProgress().on_event


class PlainProgress:
    def __init__(self) -> None:
        self._is_applying = False
        self._last_preparation = ("", 0.0)

    def on_event(self, event: Event) -> None:
        match event:
            case Notice(message):
                _print_line(message)
            case Preparing(message):
                topic, printed_at = self._last_preparation
                if (
                    message.partition(":")[0] != topic
                    or time.monotonic() - printed_at > _SECONDS_BETWEEN_LINES
                ):
                    self._last_preparation = message.partition(":")[0], time.monotonic()
                    _print_line(message)
            case PhaseBegan(phase):
                self._is_applying = phase in ("apply", "destroy")
            case Started(instance, action) if self._is_applying:
                _print_line(f"{instance}: {_VERBS[action]}")
            case Progress(instance, message):
                _print_line(f"{instance}: {message}")
            case Finished(step) if self._is_applying and (step.action != "none" or not step.ok):
                _print_line(f"{step.instance}: {step_label(step)} ({step.seconds:.1f}s)")


def _print_line(line: str) -> None:
    # A closed pipe must not abort a deploy.
    with suppress(OSError):
        click.echo(escape_controls(line), err=True)
