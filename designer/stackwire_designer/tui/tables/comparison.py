"""The environments side by side: every var, and all that any of them overrides."""

from typing import Literal, NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Button

from stackwire.document.writing import flow_text
from stackwire_designer.tui.dialogs import Dialog
from stackwire_designer.tui.model.environments import KeyPath, WrittenEnvironments
from stackwire_designer.tui.tables.table import Cell, Table


class Wish(NamedTuple):
    """What the user wants, and where the cursor was."""

    verb: Literal["set", "environment", "var"]
    environment: str | None = None
    """None for the base."""
    path: KeyPath = ()


class Comparison(Dialog[Wish]):
    BINDINGS = [("n", "wish('environment')"), ("v", "wish('var')"), ("enter", "wish('set')")]

    def __init__(self, environments: WrittenEnvironments, earlier: Wish | None) -> None:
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
        with self.frame("Environments · what one says itself is bold", hint, "full"):
            yield self._table
            with Horizontal(classes="buttons"):
                yield Button("New environment", id="environment", compact=True)
                yield Button("New var", id="var", compact=True)

    def on_mount(self) -> None:
        for button in self.query(Button):
            button.can_focus = False
        self.set_focus(None)
        rows = [
            [(label_of(path), ""), *(self._cell(key, path) for key in self._keys)]
            for path in self._paths
        ]
        self._table.fill(["", *map(self._title, self._keys)], rows)

    def on_key(self, event: events.Key) -> None:
        self._table.steer(event)

    async def on_button_pressed(self, event: Button.Pressed) -> None:
        await self.run_action(f"wish({event.button.id!r})")

    def on_table_clicked(self, event: Table.Clicked) -> None:
        if event.row is not None and event.column:
            self._table.row = event.row
            self._table.column = event.column
            self.action_wish("set")

    def action_wish(self, verb: Literal["set", "environment", "var"]) -> None:
        if self._paths:
            self.dismiss(
                Wish(verb, self._keys[self._table.column - 1], self._paths[self._table.row])
            )
        elif verb != "set":
            self.dismiss(Wish(verb))

    def _title(self, key: str | None) -> str:
        return " ← ".join(self._environments.chain(key)[::-1][:2]) if key else "base"

    def _cell(self, key: str | None, path: KeyPath) -> Cell:
        said = self._environments.said(key, path)
        value = self._environments.in_force(key, path) if key else said
        text = value if isinstance(value, str) else flow_text(value)
        return "·" if value is None else text, "dim" if said is None else "bold"


def label_of(path: KeyPath) -> str:
    return ".".join(path[path[0] == "instances" :]).replace(".args.", ".", 1)
