"""An editor for several lines: a text, or YAML."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Button, Static, TextArea

from stackwire import StackwireError
from stackwire.document.editing import written
from stackwire.document.files import BadText
from stackwire.document.nodes import parse
from stackwire_designer.tui.dialogs import Dialog, Question, plain
from stackwire_designer.tui.external_editor import edited_outside
from stackwire_designer.tui.forms.completion import common_start

Complete = Callable[[str], tuple[str, list[str]]]
"""Is given the line before the cursor, and returns the word that is begun and its endings."""

_LANGUAGES = {".yaml": "yaml", ".yml": "yaml", ".json": "json", ".sh": "bash"}


class TextEditor(Dialog[str]):
    """`check` raises to refuse the text. The `suffix` of a file's name chooses the highlighting."""

    BINDINGS = [
        Binding("escape", "leave", priority=True),
        Binding("ctrl+s,ctrl+y", "done", priority=True),
        Binding("ctrl+e", "outside", priority=True),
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
        self._remark = Static(classes="details")

    def compose(self) -> ComposeResult:
        with self.frame(
            self._title, "^s done · ^e in $EDITOR · tab complete · esc leave", "tall form"
        ):
            yield self._area
            yield self._remark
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
        self._remark.update(plain("  ".join(self._endings()[1][:30]), "dim"))

    def action_complete(self) -> None:
        begun, words = self._endings()
        self._area.insert(common_start(words).removeprefix(begun) if words else "  ")

    def action_outside(self) -> None:
        try:
            text = edited_outside(self.app, self._area.text, self._suffix)
        except StackwireError as error:
            self._remark.update(plain(str(error), "red"))
        else:
            self._area.replace(text, (0, 0), self._area.document.end)

    def action_done(self) -> None:
        try:
            self._check(self._area.text)
        except StackwireError as error:
            line = f"line {error.line}: " if isinstance(error, BadText) else ""
            self._remark.update(plain(f"{line}{error.cause} — {error.remedy}", "red"))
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

    def _endings(self) -> tuple[str, list[str]]:
        row, column = self._area.cursor_location
        return self._complete(self._area.document.get_line(row)[:column])


def suffix_for(name: str, text: str) -> str:
    """Return the suffix of a file that would hold the text of the field with that name."""
    is_a_script = text.startswith("#!") or name in ("command", "args", "pre_stop")
    suffix = PurePosixPath(name).suffix
    if suffix[1:].isalnum():
        return suffix
    return ".sh" if is_a_script else ".txt"


def data_in(text: str) -> Any:
    """Return what a text of YAML holds. None if it is empty."""
    faults: list[BadText] = []
    documents = [written(node) for node in parse(text, faults)]
    if faults:
        raise faults[0]
    if len(documents) > 1:
        raise BadText(1, "this is several documents", "Remove the `---`.")
    return documents[0] if documents else None
