"""The dialogs that a form opens for what does not fit on its line."""

from collections.abc import Callable
from functools import partial
from typing import Any

from textual.widget import Widget

from stackwire.catalogue.shapes import ANYTHING, SECRET
from stackwire.document.files import BadText
from stackwire.document.writing import block_lines, flow_text
from stackwire_designer.tui.dialogs import Prompt
from stackwire_designer.tui.forms.edited import NewSecrets
from stackwire_designer.tui.forms.layers import Layers
from stackwire_designer.tui.forms.rows import TEXT, Row, RowPath
from stackwire_designer.tui.forms.text_editor import TextEditor, data_in, suffix_for
from stackwire_designer.tui.model.outline import body_of


class SideEditors:
    def __init__(
        self,
        form: Widget,
        instance: str,
        set_value: Callable[[RowPath, Any], None],
        endings: Callable[[RowPath, str], tuple[str, list[str]]],
    ) -> None:
        self.secrets = NewSecrets(instance)
        self._form = form
        self._set = set_value
        self._endings = endings

    def ask_secret(self, row: Row) -> None:
        def keep(value: str | None) -> None:
            if value:
                self._set(row.path, self.secrets.add(row.path, value))

        prompt = Prompt(f"{row.label}: kept encrypted, beside the graph", masked=True)
        self._form.app.push_screen(prompt, keep)

    def take_lines(self, row: Row, text: str) -> None:
        """Take a paste of several lines. One for a secret is stored, and never shown."""
        if row.choices == [SECRET]:
            self._set(row.path, self.secrets.add(row.path, text))
        else:
            self.edit(row, text)

    def edit(self, row: Row, text: str | None = None) -> None:
        """Open a field in the editor: a text as it is, and anything else as YAML."""
        if row.choices == [SECRET] and not row.adds_to:
            self.ask_secret(row)
            return
        takes_text = TEXT in row.choices or ANYTHING in row.choices
        is_text = takes_text and not isinstance(row.value, dict | list)
        if text is None:
            text = str(row.value or "") if is_text else _as_yaml(row.value)
        name = next(step for step in reversed(row.path) if isinstance(step, str))
        suffix = suffix_for(name, text) if is_text else ".yaml"
        read = str if is_text else data_in

        def keep(edited: str | None) -> None:
            if edited is not None:
                self._set(row.path, read(edited) if edited else None)

        title = ".".join(map(str, row.path[1:] or row.path))
        editor = TextEditor(title, text, suffix, partial(self._endings, row.path), read)
        self._form.app.push_screen(editor, keep)

    def edit_whole(self, layers: Layers, take: Callable[[Layers], None]) -> None:
        """Open the layer that is being edited as YAML."""

        def read(text: str) -> Layers:
            body = data_in(text) or {}
            if not isinstance(body, dict):
                raise BadText(1, "this is not a map", "Write keys such as `args:`.")
            return layers.with_edited(body_of(body))

        title = f"{layers.name} in {layers.environment}" if layers.edits_override else layers.name
        editor = TextEditor(
            title, _as_yaml(layers.edited), ".yaml", partial(self._endings, ()), read
        )
        self._form.app.push_screen(editor, lambda text: None if text is None else take(read(text)))


def _as_yaml(value: Any) -> str:
    if isinstance(value, dict | list):
        return "".join(f"{line}\n" for line in block_lines(value, 0))
    return "" if value is None else flow_text(value)
