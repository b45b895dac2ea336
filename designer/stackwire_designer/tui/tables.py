"""The designer's table dialogs: all instances, and all environments side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Button, Input

from stackwire.document.writing import flow_text
from stackwire_designer.formatting import escape_controls
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.dialogs import Dialog
from stackwire_designer.tui.model.badges import GLYPHS, SOURCE_DOWN, Badge
from stackwire_designer.tui.model.diagram import key_args
from stackwire_designer.tui.model.environments import KeyPath, WrittenEnvironments
from stackwire_designer.tui.model.workspace import Change, Workspace

Cell = tuple[str, Style | str]

_GAP = 2


_HEADING = ("INSTANCE", "UNIT", "IN", "STATE", "READY", "RESTARTS", "")
_STATE = _HEADING.index("STATE")
_RESTARTS = _HEADING.index("RESTARTS")


class Table(Widget):
    """A table widget that renders only the visible rows, so that refilling it is cheap.

    With `by_cell`, the cursor selects a cell instead of a row, and all columns but the first
    scroll.
    """

    @dataclass
    class Clicked(Message):
        row: int | None
        """The index of the clicked row. None if the heading was clicked."""
        column: int

    def __init__(self, *, widest: int, by_cell: bool = False) -> None:
        super().__init__()
        self.row = 0
        self.column = 1
        self._widest = widest
        self._by_cell = by_cell
        self._heading: Sequence[str] = ()
        self._rows: Sequence[Sequence[Cell]] = ()
        self._widths: list[int] = []
        self._top = 0

    def fill(self, heading: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
        self._heading = heading
        self._rows = rows
        texts = zip(heading, *([text for text, _ in row] for row in rows), strict=True)
        self._widths = [min(max(map(cell_len, column)), self._widest) for column in texts]
        self._move(0, 0)

    def move_cursor(self, event: events.Key) -> None:
        page = self.size.height - 2
        moves = {"up": (-1, 0), "down": (1, 0), "pageup": (-page, 0), "pagedown": (page, 0)}
        moves |= {"left": (0, -1), "right": (0, 1)} if self._by_cell else {}
        if event.key in moves:
            event.stop()
            event.prevent_default()
            self._move(*moves[event.key])

    def on_mouse_scroll_down(self) -> None:
        self._move(3, 0)

    def on_mouse_scroll_up(self) -> None:
        self._move(-3, 0)

    def on_click(self, event: events.Click) -> None:
        row = self._top + event.y - 1 if event.y else None
        right = 0
        for column in self._columns():
            right += self._widths[column] + _GAP
            if event.x < right and (row or 0) < max(len(self._rows), 1):
                self.post_message(self.Clicked(row, column))
                return

    def render(self) -> Text:
        room = max(self.size.height - 1, 1)
        self._top = max(min(self._top, self.row, len(self._rows) - room), self.row - room + 1, 0)
        columns = self._columns()
        lines = [self._line([(text, "bold") for text in self._heading], columns, None)]
        for at, row in enumerate(self._rows[self._top : self._top + room], start=self._top):
            lines.append(self._line(row, columns, at))
        return Text("\n", no_wrap=True).join(lines)

    def _line(self, cells: Sequence[Cell], columns: list[int], row: int | None) -> Text:
        line = Text()
        for column in columns:
            text, style = cells[column]
            width = self._widths[column]
            text = escape_controls(text[: 2 * width]).replace("\n", " ")
            cut = set_cell_size(text, width - 1) + "…" if cell_len(text) > width else text
            cell = Text(set_cell_size(cut, width + _GAP), style)
            if row == self.row and (column == self.column or not self._by_cell):
                cell.stylize("reverse")
            line.append_text(cell)
        line.truncate(self.size.width)
        return line

    def _columns(self) -> list[int]:
        columns = list(range(len(self._widths)))
        while self._by_cell and columns[1:] and columns[1] < self.column:
            if (
                sum(self._widths[column] + _GAP for column in columns if column <= self.column)
                <= self.size.width
            ):
                break
            del columns[1]
        return columns

    def _move(self, rows: int, columns: int) -> None:
        self.row = max(0, min(len(self._rows) - 1, self.row + rows))
        self.column = max(1, min(len(self._widths) - 1, self.column + columns))
        self.refresh()


class _InstanceRow(NamedTuple):
    texts: tuple[str, ...]
    badge: Badge

    def rank(self, column: int) -> tuple[int, str]:
        """Return the sort key for a column. Urgent states and high restart counts come first."""
        if column == _STATE:
            return list(GLYPHS).index(self.badge.state), ""
        return (
            (-int(self.texts[column] or 0), "") if column == _RESTARTS else (0, self.texts[column])
        )


class InstanceTable(Dialog[str]):
    """A dialog with a live, sortable table of all instances. It returns the chosen name."""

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
        self._workspace.subscribe(self._workspace_changed)
        self._fill()

    def on_unmount(self) -> None:
        self._workspace.unsubscribe(self._workspace_changed)

    def on_key(self, event: events.Key) -> None:
        self._table.move_cursor(event)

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

    def _workspace_changed(self, change: Change) -> None:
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

    def _entry(self, name: str) -> _InstanceRow:
        workspace = self._workspace
        node = workspace.shown.nodes[name]
        badge = workspace.own_badges[name]
        health = badge.health
        down = badge.source_down and f"{SOURCE_DOWN} {badge.source_down} is down"
        texts = (
            name,
            node.unit_type,
            next(iter(workspace.diagram.enclosing_frames(name)), ""),
            f"{GLYPHS[badge.state]} {badge.label}",
            health.summary if health else "",
            str(health.restarts) if health and health.members else "",
            badge.reason or down or ", ".join(key_args(node.unit, node.body.get("args"))),
        )
        return _InstanceRow(texts, badge)


class EnvironmentEdit(NamedTuple):
    """An edit requested in the environment table: set a value, or add an environment or var."""

    verb: Literal["set", "environment", "var"]
    environment: str | None = None
    """The environment of the selected column. None for the base graph."""
    path: KeyPath = ()


class EnvironmentTable(Dialog[EnvironmentEdit]):
    """A dialog that shows every var and overridden value, with one column per environment."""

    BINDINGS = [
        ("n", "request('environment')"),
        ("v", "request('var')"),
        ("enter", "request('set')"),
    ]

    def __init__(self, environments: WrittenEnvironments, earlier: EnvironmentEdit | None) -> None:
        super().__init__()
        self._environments = environments
        self._keys = [None, *environments.bodies]
        self._paths = environments.differences()
        self._table = Table(widest=40, by_cell=True)
        if earlier and earlier.path in self._paths and earlier.environment in self._keys:
            self._table.row = self._paths.index(earlier.path)
            self._table.column = 1 + self._keys.index(earlier.environment)

    def compose(self) -> ComposeResult:
        hint = "enter set · n new environment · v new var · esc close"
        with self.frame("Environments · bold is set here, dim is inherited", hint, "full"):
            yield self._table
            with Horizontal(classes="buttons"):
                yield Button("New environment", id="environment", compact=True)
                yield Button("New var", id="var", compact=True)

    def on_mount(self) -> None:
        for button in self.query(Button):
            button.can_focus = False
        self.set_focus(None)
        rows = [
            [(path_label(path), ""), *(self._cell(key, path) for key in self._keys)]
            for path in self._paths
        ]
        self._table.fill(["", *map(self._title, self._keys)], rows)

    def on_key(self, event: events.Key) -> None:
        self._table.move_cursor(event)

    async def on_button_pressed(self, event: Button.Pressed) -> None:
        await self.run_action(f"request({event.button.id!r})")

    def on_table_clicked(self, event: Table.Clicked) -> None:
        if event.row is not None and event.column:
            self._table.row = event.row
            self._table.column = event.column
            self.action_request("set")

    def action_request(self, verb: Literal["set", "environment", "var"]) -> None:
        if self._paths:
            self.dismiss(
                EnvironmentEdit(
                    verb, self._keys[self._table.column - 1], self._paths[self._table.row]
                )
            )
        elif verb != "set":
            self.dismiss(EnvironmentEdit(verb))

    def _title(self, key: str | None) -> str:
        return " ← ".join(self._environments.chain(key)[::-1][:2]) if key else "base"

    def _cell(self, key: str | None, path: KeyPath) -> Cell:
        own = self._environments.declared_value(key, path)
        value = self._environments.effective(key, path) if key else own
        text = value if isinstance(value, str) else flow_text(value)
        return "·" if value is None else text, "dim" if own is None else "bold"


def path_label(path: KeyPath) -> str:
    return ".".join(path[path[0] == "instances" :]).replace(".args.", ".", 1)


def _cells(entry: _InstanceRow, palette: Palette) -> list[Cell]:
    cells: list[Cell] = [(text, palette.text) for text in entry.texts]
    cells[_STATE] = entry.texts[_STATE], palette.state(entry.badge.state)
    return cells
