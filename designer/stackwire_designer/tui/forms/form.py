"""The form dialog that edits one instance, and the rendering of its rows."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Button, Input, OptionList, Static
from textual.widgets.option_list import Option

from stackwire import Invalid, Problem, Secret
from stackwire.catalogue.shapes import SECRET
from stackwire.document.nodes import Plain
from stackwire.graph.expand.expressions import OPENING
from stackwire_designer.tui.dialogs import (
    Choice,
    Dialog,
    LineInput,
    Picker,
    Question,
    move_highlight,
    plain,
)
from stackwire_designer.tui.forms.completion import Completer, common_prefix
from stackwire_designer.tui.forms.editors import FieldEditors
from stackwire_designer.tui.forms.overrides import LayeredBody
from stackwire_designer.tui.forms.rows import (
    TEXT,
    FormCheck,
    Row,
    RowPath,
    expanded_rows,
    format_value,
    instance_rows,
    match_of,
    parse_value,
    search_rows,
)
from stackwire_designer.tui.model.environments import value_at

_BROWSING = "enter edit · del reset · ^e editor · ^k secret · ^y YAML · ^s done"
_EDITING = "enter set · tab complete · ^e editor · esc back"
_LABEL_WIDTH = 24
_BUTTONS = {"reset": "Reset", "secret": "Secret", "yaml": "YAML", "back": "Cancel"}

FormResult = tuple[LayeredBody, dict[str, Secret]]
"""A submitted form: the edited instance, and the new secret values to store, by name."""


class Form(Dialog[FormResult]):
    """A dialog that edits one instance: a tree of its fields, with a search and edit line."""

    BINDINGS = [
        Binding("escape", "back"),
        Binding("ctrl+s", "done", priority=True),
        Binding("ctrl+y", "yaml", priority=True),
        Binding("ctrl+e", "editor", priority=True),
        Binding("ctrl+k", "secret", priority=True),
        Binding("ctrl+o", "other_layer", priority=True),
        Binding("delete", "reset", priority=True),
        Binding("tab", "complete", priority=True),
    ]

    def __init__(
        self, layers: LayeredBody, check: Callable[[LayeredBody], FormCheck], completer: Completer
    ) -> None:
        super().__init__()
        self._original = self._layers = layers
        self._check = check
        self._checked = check(layers)
        self._completer = completer
        self._editors = FieldEditors(self, layers.name, self._set, self._completions)
        self._opened: set[RowPath] = set()
        self._rows: list[Row] = []
        self._editing: Row | None = None
        self._target = Static(classes="target")
        self._line = LineInput(
            placeholder="Type to find a field", compact=True, select_on_focus=False
        )
        self._listing = OptionList(compact=True)
        # The rows that are listed first. Computed once, so that a row does not jump when it is set.
        self._listed_first = {
            row.path
            for row in instance_rows(layers.unit, layers.shown)
            if row.value is not None or row.required or _problems_in(row, self._checked.problems)
        }
        unit = layers.unit
        essential = (path.partition(".")[0] for path in unit.unit_essential or unit.unit_shows)
        self._essential: list[RowPath] = [("args", name) for name in essential]
        self._search_place = Static(classes="target")
        """Keeps the line's place while the line lies over the row that is being edited."""

    def compose(self) -> ComposeResult:
        title = f"{self._layers.name} · {self._layers.unit.unit_type}"
        with self.frame(title, _BROWSING, "tall form"):
            yield from (self._target, self._line, self._search_place, self._listing)
            yield Static(classes="details")
            with Horizontal(classes="buttons"):
                if self._layers.overrides:
                    yield Button("Base / override", id="other_layer", compact=True)
                for action, label in _BUTTONS.items():
                    yield Button(label, id=action, compact=True)
                yield Button("Done", "primary", id="done", compact=True)

    def on_mount(self) -> None:
        self._target.display = bool(self._layers.overrides)
        self._search_place.display = False
        for widget in (self._listing, *self.query(Button)):
            widget.can_focus = False
        self._list()

    async def on_button_pressed(self, event: Button.Pressed) -> None:
        await self.run_action(str(event.button.id))

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()  # A stray click must not discard the edits.

    def on_key(self, event: events.Key) -> None:
        if not self._editing:
            move_highlight(self._listing, event)

    def on_input_changed(self, event: Input.Changed) -> None:
        if row := self._editing:
            is_value = row.adds_to != "map" or bool(_field_and_text(row, event.value)[1])
            is_secret = row.choices == [SECRET] and is_value and "{" not in event.value
            self._line.password = is_secret
            self._show_help()
        else:
            self._list(keep=not (event.value and event.value == self._line.value))

    def on_input_submitted(self) -> None:
        if self._editing:
            self._commit()
        else:
            self._listing.action_select()

    def on_line_input_pasted_lines(self, event: LineInput.PastedLines) -> None:
        start, end = sorted(self._line.selection)
        row = self._editing or self._row
        before, after = (
            (self._line.value[:start], self._line.value[end:]) if self._editing else ("", "")
        )
        if row and row.adds_to == "map" and not before.strip():
            self._show_help("Type the entry's name and a colon first, then paste.")
        elif row:
            self._end_edit()
            self._editors.paste_lines(*_field_and_text(row, before, after=event.text + after))

    def on_option_list_option_highlighted(self) -> None:
        self._show_help()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        row = self._rows[event.option_index]
        if self._editing and not self._commit():
            return
        if row.choices == [SECRET] and row.kind != "add" and not _has_from_expression(row.value):
            self._editors.ask_secret(row)
        elif row.kind == "value" and row.options and OPENING not in str(row.value):
            self.app.push_screen(
                Picker(row.label, [Choice(word, word) for word in row.options]),
                lambda word: self._set(row.path, Plain(word)) if word else None,
            )
        elif isinstance(row.value, str) and "\n" in row.value:
            self._editors.edit(row)
        elif row.kind in ("value", "add"):
            self._begin_edit(row)
        else:
            self._opened ^= {row.path}
            if row.kind == "record" and row.value is None and row.default is None:
                self._enable(row)
            is_for_adding = row.path in self._opened and row.kind != "record"
            self._list(at=(*row.path, len(row.value or ())) if is_for_adding else row.path)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "reset" or not self._editing

    def action_reset(self) -> None:
        if (row := self._row) and row.kind != "add":
            self._set(row.path, None)

    def action_editor(self) -> None:
        row = self._editing or self._row
        if row and row.adds_to == "map" and not (self._editing and self._line.value.strip()):
            self._show_help("Press enter, and type the new entry's name first.")
        elif row and self._editing:
            entry = _field_and_text(row, self._line.value)
            self._end_edit()
            self._editors.edit(*entry)
        elif row:
            self._editors.edit(row)

    def action_secret(self) -> None:
        row = (
            _field_and_text(self._editing, self._line.value.strip())[0]
            if self._editing
            else self._row
        )
        if row and row.takes_secret and row.kind != "add":
            self._end_edit()
            self._editors.ask_secret(row)
        else:
            self._show_help(
                "This field cannot hold a secret. In a map, type the entry's name first."
            )

    def action_yaml(self) -> None:
        self._end_edit()
        self._editors.edit_yaml(self._layers, self._set_body)

    def action_other_layer(self) -> None:
        self._end_edit()
        self._try_change(self._layers.toggled)

    def action_complete(self) -> None:
        if row := self._editing:
            prefix, words = self._completions(
                row.path, self._line.value[: self._line.cursor_position]
            )
            self._line.insert_text_at_cursor(common_prefix(words).removeprefix(prefix))

    def action_done(self) -> None:
        if not self._editing or self._commit():
            layers = self._layers
            self.dismiss((layers, self._editors.secrets.used_by(layers.base, layers.overrides)))

    def action_back(self) -> None:
        now, then = ((layers.base, layers.overrides) for layers in (self._layers, self._original))
        if self._editing or self._line.value:
            self._end_edit()
        elif now != then:
            body = plain(f"{self._layers.name} has been edited.")
            self.app.push_screen(Question("Keep your changes?", body, ["Yes", "No"]), self._leave)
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

    def _list(self, at: RowPath | None = None, *, keep: bool = True) -> None:
        at = at or (self._row.path if keep and self._row else None)
        query = "" if self._editing else self._line.value.strip()
        essential = self._essential

        def rank(row: Row) -> tuple[int, ...]:
            label = row.label.lower()
            place = essential.index(row.path) if row.path in essential else len(essential)
            is_close = label.startswith(query.lower())
            is_named = query.lower() in label
            return (
                *(label != query.lower(), not is_close, not is_named),
                *(
                    -match_of(row, query) * (not is_named),
                    place,
                    row.path not in self._listed_first,
                ),
            )

        fields = instance_rows(self._layers.unit, self._layers.shown)
        self._rows = list(expanded_rows(sorted(search_rows(fields, query), key=rank), self._opened))
        label = partial(_row_label, layers=self._layers, checked=self._checked)
        self._listing.set_options(
            [Option(label(row, is_open=row.path in self._opened)) for row in self._rows]
        )
        self._listing.highlighted = next(
            (index for index, row in enumerate(self._rows) if row.path == at), 0
        )
        self._target.update(_edit_target_line(self._layers))
        self._show_help()

    def _show_help(self, error_text: str = "") -> None:
        row = self._editing or self._row
        errors = (row and _problems_in(row, self._checked.problems)) or self._checked.problems
        error_text = error_text or (f"{errors[0].cause} — {errors[0].remedy}" if errors else "")
        hint = plain(row.help if row else "", "dim")
        if self._editing and (words := self._completions(self._editing.path, self._line.value)[1]):
            hint = plain("tab: " + "  ".join(words[:20]), "cyan")
        self.query_one(".details", Static).update(Text("\n").join([hint, plain(error_text, "red")]))

    def _completions(self, path: RowPath, before: str) -> tuple[str, list[str]]:
        return self._completer.completions(before, path, self._layers.effective)

    def _begin_edit(self, row: Row) -> None:
        self._editing = row
        self._line.value = "" if row.value is None else format_value(row.value)
        hints = {
            "map": "name: value",
            "list": "an item",
            None: f"{row.label} (empty for its default)",
        }
        self._line.placeholder = hints[row.adds_to]
        self._line.select_all()
        self._line.add_class("editing")
        self._lay_line_over(row)
        self.query_one(".dialog").border_subtitle = _EDITING
        self._show_help()

    def _lay_line_over(self, row: Row) -> None:
        """Move the input from the top of the form to the place of the row's value."""
        area = self._listing.scrollable_content_region
        left = min(max(_LABEL_WIDTH, len(_name_of(row, " "))), area.width // 2)
        y = area.y + (self._listing.highlighted or 0) - self._listing.scroll_offset.y
        self._line.styles.offset = left, y - (area.y - 2)
        self._line.styles.width = area.width - left
        self._search_place.display = True

    def _end_edit(self) -> None:
        self._line.styles.offset = 0, 0
        self._line.styles.width = "100%"
        self._search_place.display = False
        self._editing = None
        self._line.value = ""
        self._line.password = False
        self._line.placeholder = "Type to find a field"
        self._line.remove_class("editing")
        self.query_one(".dialog").border_subtitle = _BROWSING

    def _commit(self) -> bool:
        row = self._editing
        assert row
        entry, text = _field_and_text(row, self._line.value.strip())
        if entry.path != row.path and not text:
            text = '""' if TEXT in row.choices else "{}"
        try:
            value = parse_value(text, row.shape)
        except Invalid as error:
            self._show_help(str(error))
            return False

        self._end_edit()
        if row.choices == [SECRET] and row.adds_to and value == {}:
            self._editors.ask_secret(entry)
        elif row.choices == [SECRET] and isinstance(value, str) and not _has_from_expression(value):
            self._set(entry.path, self._editors.secrets.add(entry.path, value))
        elif value is not None or not row.adds_to:
            next_row = (*row.path[:-1], int(row.path[-1]) + 1) if row.adds_to else entry.path
            self._set(entry.path, value, then=next_row)
        return True

    def _set(self, path: RowPath, value: Any, then: RowPath | None = None) -> None:
        self._line.value = ""
        self._opened |= {path[:length] for length in range(2, len(path))}
        self._try_change(lambda: self._layers.with_value(path, value), then or path)

    def _enable(self, row: Row) -> None:
        """Set an optional object, such as a workload's `service`, if it is valid when empty."""
        with suppress(Invalid):
            layers = self._layers.with_value(row.path, {})
            if len(self._check(layers).problems) <= len(self._checked.problems):
                self._line.value = ""
                self._set_body(layers)

    def _try_change(self, change: Callable[[], LayeredBody], at: RowPath | None = None) -> None:
        try:
            self._set_body(change(), at)
        except Invalid as error:
            self.call_later(self._show_help, " — ".join(filter(None, [error.cause, error.remedy])))

    def _set_body(self, layers: LayeredBody, at: RowPath | None = None) -> None:
        self._layers = layers
        self._checked = self._check(layers)
        self._list(at)


def _problems_in(row: Row, problems: Sequence[Problem]) -> list[Problem]:
    """Return the validation problems in a form row's field, including its nested fields."""
    return [problem for problem in problems if problem.path[: len(row.path)] == row.path]


def _row_label(row: Row, layers: LayeredBody, checked: FormCheck, *, is_open: bool) -> Text:
    arrow = " "
    if row.kind not in ("value", "add"):
        arrow = "▾" if is_open else "▸"
    errors = _problems_in(row, checked.problems)[:1]
    name = _name_of(row, arrow).ljust(_LABEL_WIDTH)
    value = Text() if arrow == "▾" else _value_of(row)
    origin = "" if row.adds_to else layers.origin(row.path)
    is_effective = layers.edits_override or not origin
    if meaning := is_effective and checked.values and checked.values.evaluated_text(row):
        value += plain(f"  = {meaning}", "italic")

    # Put the markers before the value, because a long value is cut off.
    marks = [plain("✗ ", "bold red")] * len(errors)
    if origin and layers.edits_override:
        marks.append(plain(f"‹{origin}› ", "bold magenta"))
    elif origin:
        effective = value_at(layers.effective, row.path)
        there = "unset" if effective is None else format_value(effective)[:30]
        marks.append(plain(f"‹{origin}: {there}› ", "magenta"))
    causes = [plain(f"  ✗ {problem.detail}", "red") for problem in errors]
    return Text.assemble(plain(name, "italic" if row.adds_to else ""), " ", *marks, value, *causes)


def _name_of(row: Row, arrow: str) -> str:
    return f"{'  ' * row.depth}{arrow} {row.label}{' *' * row.required}"


def _edit_target_line(layers: LayeredBody) -> Text:
    """Return the form's header, which says whether edits go to the base or an environment."""
    environment = layers.environment
    if layers.edits_override:
        words = plain(f"Edits change {environment} only", "bold magenta")
        return words + plain(f"  ‹{environment}› marks an override · ^o edit the base", "dim")
    return plain("Edits change every environment", "bold") + plain(
        f"  ^o override in {environment}", "dim"
    )


def _value_of(row: Row) -> Text:
    if isinstance(row.value, str) and "\n" in row.value:
        lines = row.value.splitlines()
        return plain(lines[0][:50], "bold") + plain(f" … ({len(lines)} lines)", "dim")
    if row.value is not None:
        return plain(format_value(row.value), "bold")
    return plain("" if row.default in (None, {}, []) else format_value(row.default), "dim")


def _field_and_text(row: Row, line: str, after: str = "") -> tuple[Row, str]:
    """Return the row that a typed line sets, and the value's text.

    On a map's "+ add" row, the line has the form `name: value`.
    """
    if row.adds_to != "map" or not line:
        return row, line + after
    key, text = [*re.split(r"\s*(?:=|:(?=\s|$))\s*", line.lstrip(), maxsplit=1), ""][:2]
    return Row((*row.path[:-1], key), key, row.depth, row.shape), text + after


def _has_from_expression(value: Any) -> bool:
    return isinstance(value, str) and bool(re.search(r"\$\{\{\s*from\W", value))
