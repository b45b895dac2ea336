"""Shows the event stream on standard error: live on a terminal, and as plain lines in a pipe."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from stackwire_designer.words import inert, verdict
from stackwire_engine import Event, Finished, Notice, PhaseBegan, Preparing, Progress, Started
from stackwire_engine.reporting.events import Listener

_SECONDS_BETWEEN_LINES = 15
_VERBS = {"create": "creating", "update": "updating", "delete": "deleting"}


@contextmanager
def shown_progress() -> Iterator[Listener]:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from stackwire_designer.cli.live_progress import LiveProgress

        live = LiveProgress()
        try:
            yield live.hear
        finally:
            live.pause()
    else:
        yield _PlainProgress().hear


class _PlainProgress:
    def __init__(self) -> None:
        self._is_changing = False
        self._last_preparation = ("", 0.0)

    def hear(self, event: Event) -> None:
        match event:
            case Notice(message):
                _say(message)
            case Preparing(message):
                topic, at = self._last_preparation
                if (
                    message.partition(":")[0] != topic
                    or time.monotonic() - at > _SECONDS_BETWEEN_LINES
                ):
                    self._last_preparation = message.partition(":")[0], time.monotonic()
                    _say(message)
            case PhaseBegan(phase):
                self._is_changing = phase in ("apply", "destroy")
            case Started(instance, action) if self._is_changing:
                _say(f"{instance}: {_VERBS[action]}")
            case Progress(instance, message):
                _say(f"{instance}: {message}")
            case Finished(step) if self._is_changing and (step.action != "none" or not step.ok):
                _say(f"{step.instance}: {verdict(step)} ({step.seconds:.1f}s)")


def _say(line: str) -> None:
    # A closed pipe must not cut a deploy short.
    with suppress(OSError):
        click.echo(inert(line), err=True)
