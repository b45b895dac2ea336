"""The form for one instance: a tree of its fields, a line to search or edit in,
and a YAML view.
"""

import re
from collections.abc import Callable
from typing import Any

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Button, Input, OptionList, Static, TextArea
from textual.widgets.option_list import Option

from stackwire import Invalid, Problem, Unit
from stackwire.catalogue.shapes import SECRET
from stackwire.document.editing import with_value, written
from stackwire.document.files import BadText
from stackwire.document.nodes import Plain, parse
from stackwire.document.writing import block_lines
from stackwire.graph.expressions.syntax import OPENING
from stackwire_designer.tui.dialogs import Choice, Dialog, Picker, Prompt, Question, plain, steer
from stackwire_designer.tui.forms.body_check import BodyCheck
from stackwire_designer.tui.forms.edited import Body, Edited, NewSecrets
from stackwire_designer.tui.forms.rows import (
    TEXT,
    Row,
    RowPath,
    instance_rows,
    shown,
    typed,
    unfolded,
)
from stackwire_designer.tui.model.outline import body_of

_HINTS = {
    "browse": "enter edit · del reset · ^e as text · ^k secret · ^y YAML · ^s done",
    "edit": "enter set · esc back",
    "yaml": "^y form · ^s done · esc cancel",
}


class Form(Dialog[Edited]):
    BINDINGS = [
        Binding("escape", "back"),
        Binding("ctrl+s", "done", priority=True),
        Binding("ctrl+y", "yaml", priority=True),
        Binding("ctrl+e", "as_text", priority=True),
        Binding("ctrl+k", "secret", priority=True),
        Binding("delete", "reset", priority=True),
    ]

    def __init__(
        self, name: str, unit: type[Unit], body: Body, check: Callable[[Body], BodyCheck]
    ) -> None:
        super().__init__()
        self._instance = name
        self._unit = unit
        self._original = body
        self._check = check
        self._body = body
        self._checked = check(body)
        self._secrets = NewSecrets(name)
        self._opened: set[RowPath] = set()
        self._rows: list[Row] = []
        self._editing: Row | None = None
        # Fixed for as long as the form is open, so that no row jumps when it gets a value.
        self._first = {
            row.path
            for row in self._fields()
            if row.value is not None or row.required or self._faults(row)
        }

    def compose(self) -> ComposeResult:
        with self.frame(
            f"{self._instance} · {self._unit.unit_type}", _HINTS["browse"], "tall form"
        ):
            yield Input(placeholder="Type to find a field", compact=True, select_on_focus=False)
            yield OptionList(compact=True)
            yield TextArea(compact=True, tab_behavior="indent")
            yield Static(classes="details")
            with Horizontal(classes="buttons"):
                for label, action in (
                    ("Reset", "reset"),
                    ("Secret", "secret"),
                    ("YAML", "yaml"),
                    ("Cancel", "back"),
                ):
                    yield Button(label, id=action, compact=True)
                yield Button("Done", "primary", id="done", compact=True)

    def on_mount(self) -> None:
        self._line = self.query_one(Input)
        self._listing = self.query_one(OptionList)
        self._yaml = self.query_one(TextArea)
        self._yaml.display = False
        self._yaml.indent_width = 2
        for widget in (self._listing, *self.query(Button)):
            widget.can_focus = False
        self._list()

    async def on_button_pressed(self, event: Button.Pressed) -> None:
        await self.run_action(str(event.button.id))

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()  # A stray click must not discard the edits.

    def on_key(self, event: events.Key) -> None:
        if not self._editing and not self._yaml.display:
            steer(self._listing, event)

    def on_input_changed(self, event: Input.Changed) -> None:
        if not self._editing and event.value == self._line.value and event.value:
            self._list(keep=False)
        elif not self._editing:
            self._list()

    def on_input_submitted(self) -> None:
        if self._editing:
            self._commit()
        else:
            self._listing.action_select()

    def on_option_list_option_highlighted(self) -> None:
        self._explain()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        row = self._rows[event.option_index]
        if self._editing and not self._commit():
            return
        if row.choices == [SECRET] and row.kind != "add" and not _reads_a_wire(row.value):
            self._ask_secret(row)
        elif row.kind == "value" and row.options and OPENING not in str(row.value):
            choices = [Choice(word, word) for word in row.options]
            self.app.push_screen(
                Picker(row.label, choices),
                lambda word: self._set(row.path, Plain(word)) if word else None,
            )
        elif row.kind in ("value", "add"):
            self._begin(row)
        else:
            self._opened ^= {row.path}
            is_for_adding = row.path in self._opened and row.kind != "record"
            self._list(at=(*row.path, len(row.value or ())) if is_for_adding else row.path)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action not in ("reset", "as_text", "secret"):
            return True
        return not self._yaml.display and (action == "secret" or not self._editing)

    def action_reset(self) -> None:
        if (row := self._row) and row.kind != "add":
            self._set(row.path, None)

    def action_as_text(self) -> None:
        if row := self._row:
            self._begin(row)

    def action_secret(self) -> None:
        if (row := self._row) and row.takes_secret and row.kind != "add":
            self._end_edit()
            self._ask_secret(row)
        else:
            self._explain("This field takes no secret. In a map, add the entry first.")

    def action_yaml(self) -> None:
        if self._yaml.display and not self._read_yaml():
            return
        self._end_edit()
        to_yaml = not self._yaml.display
        self._yaml.display = to_yaml
        self._listing.display = not to_yaml
        self._line.display = not to_yaml
        self._yaml.text = "\n".join([*block_lines(self._body, 0), ""])
        (self._yaml if to_yaml else self._line).focus()
        self._hint("yaml" if to_yaml else "browse")
        self._list()

    def action_done(self) -> None:
        if self._yaml.display:
            is_taken = self._read_yaml()
        else:
            is_taken = not self._editing or self._commit()
        if is_taken:
            self.dismiss(Edited(self._body, self._secrets.used_by(self._body)))

    def action_back(self) -> None:
        if self._editing or self._line.value:
            self._end_edit()
        elif (self._yaml.display and not self._read_yaml()) or self._body != self._original:
            question = Question(
                "Keep your changes?", plain(f"{self._instance} has been edited."), ["Yes", "No"]
            )
            self.app.push_screen(question, self._leave)
        else:
            self.dismiss(None)

    def _leave(self, keep: str | None) -> None:
        if keep == "Yes":
            self.action_done()
        elif keep == "No":
            self.dismiss(None)

    @property
    def _row(self) -> Row | None:
        at = self._listing.highlighted
        return self._rows[at] if at is not None and at < len(self._rows) else None

    def _fields(self) -> list[Row]:
        return instance_rows(self._unit, self._body)

    def _list(self, at: RowPath | None = None, *, keep: bool = True) -> None:
        at = at or (self._row.path if keep and self._row else None)
        query = "" if self._editing else self._line.value.strip().lower()
        fields = [row for row in self._fields() if query in row.label.lower()]
        fields.sort(
            key=lambda row: (
                row.label.lower() != query,
                not row.label.lower().startswith(query),
                row.path not in self._first,
            )
        )
        self._rows = list(unfolded(fields, self._opened))
        self._listing.set_options([Option(self._label(row)) for row in self._rows])
        self._listing.highlighted = next(
            (index for index, row in enumerate(self._rows) if row.path == at), 0
        )
        self._explain()

    def _label(self, row: Row) -> Text:
        is_open = row.path in self._opened
        arrow = " "
        if row.kind not in ("value", "add"):
            arrow = "▾" if is_open else "▸"
        name = f"{'  ' * row.depth}{arrow} {row.label}{' *' * row.required}".ljust(24)
        value = Text() if arrow == "▾" else _value_of(row)
        if meaning := self._checked.values and self._checked.values.beside(row):
            value += plain(f"  = {meaning}", "italic")
        faults = [plain(f"  ✗ {problem.detail}", "red") for problem in self._faults(row)[:1]]
        return Text.assemble(plain(name, "italic" if row.adds_to else ""), " ", value, *faults)

    def _faults(self, row: Row) -> list[Problem]:
        """Return the problems in the row's field, or anywhere within it."""
        return [each for each in self._checked.problems if each.path[: len(row.path)] == row.path]

    def _explain(self, complaint: str = "") -> None:
        row = None if self._yaml.display else self._editing or self._row
        faults = (row and self._faults(row)) or self._checked.problems
        complaint = complaint or (f"{faults[0].cause} — {faults[0].remedy}" if faults else "")
        self.query_one(".details", Static).update(
            Text("\n").join([plain(row.help if row else "", "dim"), plain(complaint, "red")])
        )

    def _begin(self, row: Row) -> None:
        self._editing = row
        self._line.value = "" if row.value is None else shown(row.value)
        self._line.placeholder = {
            "map": "name: value",
            "list": "an item",
            None: f"{row.label} (empty for its default)",
        }[row.adds_to]
        self._line.select_all()
        self._line.add_class("editing")
        self._hint("edit")

    def _end_edit(self) -> None:
        self._editing = None
        self._line.value = ""
        self._line.placeholder = "Type to find a field"
        self._line.remove_class("editing")
        self._hint("browse")

    def _commit(self) -> bool:
        row = self._editing
        text = self._line.value.strip()
        assert row
        path = row.path
        if row.adds_to == "map" and text:
            key, text = [*re.split(r"\s*(?:=|:(?=\s|$))\s*", text, maxsplit=1), ""][:2]
            path = (*path[:-1], key)
            text = text or ('""' if TEXT in row.choices else "{}")
        try:
            value = typed(text, row.shape)
        except Invalid as error:
            self._explain(str(error))
            return False
        self._end_edit()
        if row.choices == [SECRET] and row.adds_to and value == {}:
            self._ask_secret(Row(path, str(path[-1]), row.depth, SECRET))
        elif row.choices == [SECRET] and isinstance(value, str) and not _reads_a_wire(value):
            self._set(path, self._secrets.add(path, value))
        elif value is not None or not row.adds_to:
            next_row = (*row.path[:-1], int(row.path[-1]) + 1) if row.adds_to else path
            self._set(path, value, then=next_row)
        return True

    def _set(self, path: RowPath, value: Any, then: RowPath | None = None) -> None:
        self._body = with_value(self._body, path, value)
        self._checked = self._check(self._body)
        self._line.value = ""
        self._list(then or path)

    def _ask_secret(self, row: Row) -> None:
        prompt = Prompt(f"{row.label}: kept encrypted, beside the graph", masked=True)
        self.app.push_screen(
            prompt,
            lambda value: (
                self._set(row.path, self._secrets.add(row.path, value)) if value else None
            ),
        )

    def _read_yaml(self) -> bool:
        try:
            faults: list[BadText] = []
            found = [written(node) for node in parse(self._yaml.text, faults)]
            if faults:
                raise faults[0]
            if len(found) != 1 or not isinstance(found[0], dict):
                raise BadText(1, "this is not one map", "Begin with `unit:`.")
        except BadText as error:
            self._explain(f"line {error.line}: {error.cause} — {error.remedy}")
            return False
        self._body = body_of(found[0])
        self._checked = self._check(self._body)
        return True

    def _hint(self, mode: str) -> None:
        self.query_one(".dialog").border_subtitle = _HINTS[mode]


def _reads_a_wire(value: Any) -> bool:
    return isinstance(value, str) and bool(re.search(r"\$\{\{\s*from\W", value))


def _value_of(row: Row) -> Text:
    if row.value is not None:
        return plain(shown(row.value), "bold")
    return plain("" if row.default in (None, {}, []) else shown(row.default), "dim")
