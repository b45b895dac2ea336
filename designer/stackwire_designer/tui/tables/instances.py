"""Every instance in a table, which follows their states."""

from typing import NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Input

from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.dialogs import Dialog
from stackwire_designer.tui.model.cards import details_of
from stackwire_designer.tui.model.states import GLYPHS, SOURCE_DOWN, Badge
from stackwire_designer.tui.model.workspace import Change, Workspace
from stackwire_designer.tui.tables.table import Cell, Table

_HEADING = ("INSTANCE", "UNIT", "IN", "STATE", "READY", "RESTARTS", "")
_STATE = _HEADING.index("STATE")
_RESTARTS = _HEADING.index("RESTARTS")


class _Entry(NamedTuple):
    texts: tuple[str, ...]
    badge: Badge

    def rank(self, column: int) -> tuple[int, str]:
        """The worst state is first, and the most restarts."""
        if column == _STATE:
            return list(GLYPHS).index(self.badge.state), ""
        return (
            (-int(self.texts[column] or 0), "") if column == _RESTARTS else (0, self.texts[column])
        )


class InstanceTable(Dialog[str]):
    """Its answer is the instance to go to."""

    BINDINGS = [
        Binding("tab", "sort_by(1)", priority=True),
        Binding("shift+tab", "sort_by(-1)", priority=True),
        Binding("ctrl+r", "reverse", priority=True),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._table = Table(widest=60)
        self._filter = Input(placeholder="Type to filter", compact=True)
        self._names: list[str] = []
        self._sorted_by = 0
        self._is_reversed = False

    def compose(self) -> ComposeResult:
        hint = "tab sort · ^r reverse · enter go there · esc close"
        with self.frame("All instances", hint, "full"):
            yield from (self._filter, self._table)

    def on_mount(self) -> None:
        self._workspace.subscribe(self._follow)
        self._fill()

    def on_unmount(self) -> None:
        self._workspace.unsubscribe(self._follow)

    def on_key(self, event: events.Key) -> None:
        self._table.steer(event)

    def on_input_changed(self) -> None:
        self._fill(from_the_top=True)

    def on_input_submitted(self) -> None:
        if self._names:
            self.dismiss(self._names[self._table.row])

    def on_table_clicked(self, event: Table.Clicked) -> None:
        if event.row is not None:
            self._table.row = event.row
            self.on_input_submitted()
        elif event.column == self._sorted_by:
            self.action_reverse()
        else:
            self.action_sort_by(event.column - self._sorted_by)

    def action_sort_by(self, step: int) -> None:
        self._sorted_by = (self._sorted_by + step) % len(_HEADING)
        self._is_reversed = False
        self._fill(from_the_top=True)

    def action_reverse(self) -> None:
        self._is_reversed = not self._is_reversed
        self._fill(from_the_top=True)

    def _follow(self, change: Change) -> None:
        if Change.STATES in change:
            self._fill()

    def _fill(self, *, from_the_top: bool = False) -> None:
        words = self._filter.value.lower().split()
        entries = [
            entry
            for entry in map(self._entry, self._workspace.shown.nodes)
            if all(word in " ".join(entry.texts).lower() for word in words)
        ]
        entries.sort(key=lambda entry: entry.rank(self._sorted_by), reverse=self._is_reversed)
        current = self._names[self._table.row] if self._names and not from_the_top else None
        self._names = [entry.texts[0] for entry in entries]
        self._table.row = self._names.index(current) if current in self._names else 0

        palette = Palette(dark=self.app.current_theme.dark)
        heading = [f"{title}  " for title in _HEADING]
        heading[self._sorted_by] = (
            f"{_HEADING[self._sorted_by]} {'▴' if self._is_reversed else '▾'}"
        )
        self._table.fill(heading, [_cells(entry, palette) for entry in entries])

    def _entry(self, name: str) -> _Entry:
        workspace = self._workspace
        node = workspace.shown.nodes[name]
        badge = workspace.own_badges[name]
        health = badge.health
        down = badge.source_down and f"{SOURCE_DOWN} {badge.source_down} is down"
        texts = (
            name,
            node.unit_type,
            next(iter(workspace.picture.frames_round(name)), ""),
            f"{GLYPHS[badge.state]} {badge.word}",
            health.summary if health else "",
            str(health.restarts) if health and health.members else "",
            badge.reason or down or ", ".join(details_of(node.unit, node.body.get("args"))),
        )
        return _Entry(texts, badge)


def _cells(entry: _Entry, palette: Palette) -> list[Cell]:
    cells: list[Cell] = [(text, palette.text) for text in entry.texts]
    cells[_STATE] = entry.texts[_STATE], palette.state(entry.badge.state)
    return cells
