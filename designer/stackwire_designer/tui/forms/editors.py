"""The editors that a form opens for values that do not fit on one line, and for secrets."""

from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Button, Static, TextArea

from stackwire import StackwireError
from stackwire.catalogue.shapes import ANYTHING, SECRET
from stackwire.document.editing import node_data
from stackwire.document.files import TextError
from stackwire.document.nodes import parse
from stackwire.document.writing import block_lines, flow_text
from stackwire.graph.outline import body_of
from stackwire_designer.tui.dialogs import Dialog, Prompt, Question, plain
from stackwire_designer.tui.external_editor import edit_in_external_editor
from stackwire_designer.tui.forms.completion import common_prefix
from stackwire_designer.tui.forms.overrides import LayeredBody
from stackwire_designer.tui.forms.rows import TEXT, NewSecrets, Row, RowPath

Complete = Callable[[str], tuple[str, list[str]]]
"""A function from the text before the cursor to the partial word and its completions."""

_LANGUAGES = {".yaml": "yaml", ".yml": "yaml", ".json": "json", ".sh": "bash"}


class _TextEditor(Dialog[str]):
    """A dialog for editing multi-line text.

    `check` raises an error to reject the text. `suffix` is a file extension that selects the syntax
    highlighting.
    """

    BINDINGS = [
        Binding("escape", "leave", priority=True),
        Binding("ctrl+s,ctrl+y", "done", priority=True),
        Binding("ctrl+e", "external_editor", priority=True),
        Binding("tab", "complete", priority=True),
    ]

    def __init__(
        self,
        title: str,
        text: str,
        suffix: str,
        complete: Complete,
        check: Callable[[str], Any] = str,
    ) -> None:
        super().__init__()
        self._title = title
        self._suffix = suffix
        self._complete = complete
        self._check = check
        self._area = TextArea.code_editor(text, language=_LANGUAGES.get(suffix), compact=True)
        self._area.indent_width = 2
        self._original = self._area.text
        self._message = Static(classes="details")

    def compose(self) -> ComposeResult:
        with self.frame(
            self._title, "^s done · ^e in $EDITOR · tab complete · esc leave", "tall form"
        ):
            yield self._area
            yield self._message
            with Horizontal(classes="buttons"):
                yield Button("Cancel", id="leave", compact=True)
                yield Button("Done", "primary", id="done", compact=True)

    def on_mount(self) -> None:
        self._area.theme = "vscode_dark" if self.app.current_theme.dark else "github_light"

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()  # A stray click must not discard the edits.

    async def on_button_pressed(self, event: Button.Pressed) -> None:
        await self.run_action(str(event.button.id))

    def on_text_area_changed(self) -> None:
        self._message.update(plain("  ".join(self._completions()[1][:30]), "dim"))

    def action_complete(self) -> None:
        prefix, words = self._completions()
        self._area.insert(common_prefix(words).removeprefix(prefix) if words else "  ")

    def action_external_editor(self) -> None:
        try:
            text = edit_in_external_editor(self.app, self._area.text, self._suffix)
        except StackwireError as error:
            self._message.update(plain(str(error), "red"))
        else:
            self._area.replace(text, (0, 0), self._area.document.end)

    def action_done(self) -> None:
        try:
            self._check(self._area.text)
        except StackwireError as error:
            line = f"line {error.line}: " if isinstance(error, TextError) else ""
            self._message.update(plain(f"{line}{error.cause} — {error.remedy}", "red"))
        else:
            self.dismiss(self._area.text)

    def action_leave(self) -> None:
        if self._area.text == self._original:
            self.dismiss(None)
            return
        question = Question("Keep your changes?", plain("The text has been edited."), ["Yes", "No"])
        self.app.push_screen(question, self._leave)

    def _leave(self, keep: str | None) -> None:
        if keep == "Yes":
            self.action_done()
        elif keep == "No":
            self.dismiss(None)

    def _completions(self) -> tuple[str, list[str]]:
        row, column = self._area.cursor_location
        return self._complete(self._area.document.get_line(row)[:column])


class FieldEditors:
    """Opens the dialogs that a form uses for secrets, multi-line text and raw YAML."""

    def __init__(
        self,
        form: Widget,
        instance: str,
        set_value: Callable[[RowPath, Any], None],
        completions: Callable[[RowPath, str], tuple[str, list[str]]],
    ) -> None:
        self.secrets = NewSecrets(instance)
        self._form = form
        self._set = set_value
        self._completions = completions

    def ask_secret(self, row: Row) -> None:
        def keep(value: str | None) -> None:
            if value:
                self._set(row.path, self.secrets.add(row.path, value))

        prompt = Prompt(f"{row.label}: kept encrypted, beside the graph", masked=True)
        self._form.app.push_screen(prompt, keep)

    def paste_lines(self, row: Row, text: str) -> None:
        """Handle a multi-line paste: open it in the text editor, or hide it if it is a secret."""
        if row.choices == [SECRET]:
            self._set(row.path, self.secrets.add(row.path, text))
        else:
            self.edit(row, text)

    def edit(self, row: Row, text: str | None = None) -> None:
        """Open a field in the multi-line editor: a string as plain text, anything else as YAML."""
        if row.choices == [SECRET] and not row.adds_to:
            self.ask_secret(row)
            return
        takes_text = TEXT in row.choices or ANYTHING in row.choices
        is_text = takes_text and not isinstance(row.value, dict | list)
        if text is None:
            text = str(row.value or "") if is_text else _as_yaml(row.value)
        name = next(step for step in reversed(row.path) if isinstance(step, str))
        suffix = _suffix_for(name, text) if is_text else ".yaml"
        read = str if is_text else _parse_yaml

        def keep(edited: str | None) -> None:
            if edited is not None:
                self._set(row.path, read(edited) if edited else None)

        title = ".".join(map(str, row.path[1:] or row.path))
        editor = _TextEditor(title, text, suffix, partial(self._completions, row.path), read)
        self._form.app.push_screen(editor, keep)

    def edit_yaml(self, layers: LayeredBody, take: Callable[[LayeredBody], None]) -> None:
        """Edit the instance's whole YAML: its base definition, or its environment override."""

        def read(text: str) -> LayeredBody:
            body = _parse_yaml(text) or {}
            if not isinstance(body, dict):
                raise TextError(1, "an instance must be a YAML map", "Write keys such as `args:`.")
            return layers.with_edited(body_of(body))

        title = f"{layers.name} in {layers.environment}" if layers.edits_override else layers.name
        editor = _TextEditor(
            title, _as_yaml(layers.edited), ".yaml", partial(self._completions, ()), read
        )
        self._form.app.push_screen(editor, lambda text: None if text is None else take(read(text)))


def _suffix_for(name: str, text: str) -> str:
    """Guess a file extension from a field's name and text, to choose syntax highlighting."""
    is_a_script = text.startswith("#!") or name in ("command", "args", "pre_stop")
    suffix = PurePosixPath(name).suffix
    if suffix[1:].isalnum():
        return suffix
    return ".sh" if is_a_script else ".txt"


def _parse_yaml(text: str) -> Any:
    """Parse a single YAML document. Return None if the text is empty."""
    errors: list[TextError] = []
    documents = [node_data(node) for node in parse(text, errors)]
    if errors:
        raise errors[0]
    if len(documents) > 1:
        raise TextError(1, "the text has several YAML documents", "Remove the `---`.")
    return documents[0] if documents else None


def _as_yaml(value: Any) -> str:
    if isinstance(value, dict | list):
        return "".join(f"{line}\n" for line in block_lines(value, 0))
    return "" if value is None else flow_text(value)
