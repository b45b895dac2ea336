"""The progress display for terminals. It is redrawn during each phase and erased afterwards."""

import time
from contextlib import suppress

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from stackwire_designer.formatting import escape_controls, step_label
from stackwire_engine import (
    Event,
    Finished,
    Notice,
    PhaseBegan,
    PhaseEnded,
    Preparing,
    Progress,
    Started,
    Step,
)

_TITLES = {
    "plan": "Planning",
    "apply": "Applying",
    "destroy": "Destroying",
    "drift": "Looking for drift",
}


class LiveProgress:
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._spinner = Spinner("dots", style="cyan")
        self._title = ""
        self._total = 0
        self._running: dict[str, tuple[float, str]] = {}
        self._finished: list[Step] = []
        self._live: Live | None = None

    def on_event(self, event: Event) -> None:
        with suppress(OSError):  # The terminal may be closed while a deploy runs.
            self._update(event)

    def pause(self) -> None:
        live = self._live
        self._live = None
        if live:
            with suppress(OSError):
                live.stop()

    def _update(self, event: Event) -> None:
        match event:
            case Notice(message):
                self._console.print(Text(escape_controls(message), "yellow"), soft_wrap=True)
            case Preparing(message):
                self._begin(message, 0)
            case PhaseBegan(phase, instances):
                self._begin(_TITLES[phase], len(instances))
            case Started(instance):
                self._running[instance] = time.monotonic(), ""
            case Progress(instance, message):
                self._running[instance] = (
                    self._running.get(instance, (time.monotonic(),))[0],
                    message,
                )
            case Finished(step):
                self._running.pop(step.instance, None)
                self._finished.append(step)
            case PhaseEnded():
                self.pause()

    def _begin(self, title: str, total: int) -> None:
        self._title = title
        self._total = total
        self._running = {}
        self._finished = []
        if not self._live:
            self._live = Live(
                console=self._console,
                get_renderable=self._render,
                transient=True,
                redirect_stdout=False,
            )
            self._live.start()

    def _render(self) -> RenderableType:
        running = list(self._running.items())
        table = Table.grid(padding=(0, 1))
        for _ in range(3):
            table.add_column(no_wrap=True)
        table.add_column(no_wrap=True, ratio=1)
        table.expand = True
        room = max(1, self._console.height - 3 - len(running))
        notable = [step for step in self._finished if step.action != "none" or not step.ok]
        for step in notable[-room:]:
            glyph = Text("✓", "green") if step.ok else Text("✗", "red")
            table.add_row(
                glyph,
                Text(step.instance),
                Text(f"{step.seconds:5.1f}s", "dim"),
                Text(step_label(step), "dim"),
            )
        for instance, (since, message) in running:
            seconds = Text(f"{time.monotonic() - since:5.1f}s", "dim")
            table.add_row(
                self._spinner,
                Text(instance, "bold"),
                seconds,
                Text(escape_controls(message).partition("\n")[0]),
            )
        count = f"  {len(self._finished)} of {self._total}" if self._total else ""
        title = Text.assemble(
            (escape_controls(self._title), "bold"),
            (count, "dim"),
            no_wrap=True,
            overflow="ellipsis",
        )
        return Group(title, table)
