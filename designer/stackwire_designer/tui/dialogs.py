"""Modal dialogs: a picker, a prompt and a question. Their text is never parsed as markup."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.await_complete import AwaitComplete
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Button, Input, OptionList, Static
from textual.widgets.option_list import Option

from stackwire import StackwireError
from stackwire_designer.formatting import escape_controls

T = TypeVar("T")
_MAX_LISTED = 120
_MAX_MATCHES = 25


def plain(text: str, style: str = "") -> Text:
    return Text(escape_controls(text), style)


class LineInput(Input):
    """A one-line input that posts a multi-line paste as a message, instead of truncating it."""

    @dataclass
    class PastedLines(Message):
        text: str

    def _on_paste(self, event: events.Paste) -> None:
        text = re.sub(r"\r\n?", "\n", event.text)
        if "\n" in text.rstrip("\n"):
            event.stop()
            event.prevent_default()
            self.post_message(self.PastedLines(text))


class Dialog(ModalScreen[T | None]):
    BINDINGS = [("escape", "dismiss(None)", "Close")]

    def frame(self, title: str, hint: str, classes: str = "") -> Vertical:
        frame = Vertical(classes=f"dialog {classes}")
        frame.border_title = plain(title)
        frame.border_subtitle = plain(hint)
        return frame

    def on_click(self, event: events.Click) -> None:
        if not self.query_one(".dialog").region.contains(event.screen_x, event.screen_y):
            self.dismiss(None)

    def dismiss(self, result: T | None = None) -> AwaitComplete:
        """Close the dialog if it is still open. A double click would otherwise close it twice."""
        return super().dismiss(result) if self.app.screen is self else AwaitComplete()


@dataclass(frozen=True)
class Choice(Generic[T]):
    value: T
    label: str
    note: str = ""
    category: str = ""
    details: Callable[[], Text] | None = None
    priority: int = 0
    """Breaks ties between equally good search matches: a higher priority is listed first."""
    is_dangerous: bool = False
    """If True, a search must match at the start of a word, not just as scattered letters."""
    synonyms: tuple[str, ...] = ()
    """Other names, such as those of commands. A search for their start lists the choice first."""


class Picker(Dialog[T]):
    """A dialog in which the user picks one item from a list, with fuzzy search."""

    def __init__(self, title: str, choices: Sequence[Choice[T]]) -> None:
        super().__init__()
        self._title = title
        self._choices = choices

    def compose(self) -> ComposeResult:
        has_details = any(choice.details for choice in self._choices)
        with self.frame(self._title, "enter choose · esc close", "tall" if has_details else ""):
            yield Input(placeholder="Type to search", compact=True)
            yield OptionList(compact=True)
            if has_details:
                yield Static(classes="details")

    def on_mount(self) -> None:
        self.query_one(OptionList).can_focus = False
        self._list("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._list(event.value.strip())

    def on_input_submitted(self) -> None:
        self.query_one(OptionList).action_select()

    def on_key(self, event: events.Key) -> None:
        move_highlight(self.query_one(OptionList), event)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if details := self._choices[int(event.option_id or 0)].details:
            self.query_one(".details", Static).update(details())

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[int(event.option_id or 0)].value)

    def _list(self, query: str) -> None:
        found = list(enumerate(self._choices))
        if query:
            found = _ranked_matches(query.lower(), found)
        shown = found[: _MAX_MATCHES if query else _MAX_LISTED]
        width = min(44, max((len(choice.label) for _, choice in shown), default=0))
        category = ""
        options = []
        for index, choice in shown:
            if not query and choice.category != category:
                options.append(Option(plain(category := choice.category, "bold"), disabled=True))
            label = Text.assemble(
                " ", plain(choice.label.ljust(width)), "  ", plain(choice.note, "dim")
            )
            options.append(Option(label, id=str(index)))
        if unshown := len(found) - len(shown):
            options.append(Option(plain(f" Type to find {unshown:,} more.", "dim"), disabled=True))
        listing = self.query_one(OptionList).set_options(
            options or [Option(plain(" No matches."), disabled=True)]
        )
        listing.action_first()


def _ranked_matches(
    query: str, choices: list[tuple[int, Choice[T]]]
) -> list[tuple[int, Choice[T]]]:
    """Return the choices that fuzzily match the query, best first.

    This must be fast: it runs on every key press, over thousands of choices.
    """
    letters = re.sub(r"[\s_]", "", query)
    scattered = re.compile("".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, letters)))
    joined = re.sub(r"[\s_]+", "-", query)
    at_a_word = re.compile(rf"(?<![a-z0-9])(?:{re.escape(joined)}|{re.escape(query)})")

    def rank(choice: Choice[T]) -> tuple[bool, int, int, int] | None:
        label = choice.label.lower()
        if len(query) > 2 and any(synonym.startswith(joined) for synonym in choice.synonyms):
            return True, 3, choice.priority, 0
        if not scattered.match(label):
            return (False, -1, choice.priority, 0) if query in choice.note.lower() else None
        fit = bool(at_a_word.search(label)) + (query in label or joined in label)
        if choice.is_dangerous and not at_a_word.search(label):
            return None
        is_named = label.endswith((query, joined)) or label.split()[:1] == [query]
        return is_named, fit, choice.priority, -len(label)

    ranked = [(score, entry) for entry in choices if (score := rank(entry[1]))]
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def move_highlight(listing: OptionList, event: events.Key) -> None:
    """Move a list's highlight on arrow and page keys, while the search box keeps the focus."""
    moves = {"down": listing.action_cursor_down, "up": listing.action_cursor_up}
    if move := (
        moves | {"pagedown": listing.action_page_down, "pageup": listing.action_page_up}
    ).get(event.key):
        event.stop()
        event.prevent_default()
        move()


class Menu(Dialog[T]):
    """A context menu, which opens at a cell of the screen."""

    def __init__(self, title: str, choices: Sequence[Choice[T]], at: tuple[int, int]) -> None:
        super().__init__()
        self._title = title
        self._choices = choices
        self._at = at

    def compose(self) -> ComposeResult:
        label_width = max(len(choice.label) for choice in self._choices) + 2
        rows = [
            Text.assemble(plain(choice.label.ljust(label_width)), plain(choice.note, "dim"))
            for choice in self._choices
        ]
        width = max(map(len, rows)) + 5
        screen = self.app.size
        with self.frame(self._title, "") as frame:
            frame.styles.width = width
            frame.styles.offset = (
                max(0, min(self._at[0], screen.width - width)),
                max(0, min(self._at[1], screen.height - len(rows) - 2)),
            )
            yield OptionList(*rows, compact=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[event.option_index].value)


class Prompt(Dialog[str]):
    """A dialog that asks for one line of text. `check` raises an error to reject the text."""

    def __init__(
        self,
        title: str,
        value: str = "",
        check: Callable[[str], Any] = str,
        *,
        masked: bool = False,
    ) -> None:
        super().__init__()
        self._title = title
        self._value = value
        self._check = check
        self._masked = masked
        self._pasted = ""

    def compose(self) -> ComposeResult:
        with self.frame(self._title, "enter accept · esc cancel", "narrow"):
            yield LineInput(self._value, password=self._masked, compact=True)
            yield Static(classes="error")
            with Horizontal(classes="buttons"):
                yield Button("OK", "primary", id="ok", compact=True)

    def on_button_pressed(self) -> None:
        self.on_input_submitted()

    def on_line_input_pasted_lines(self, event: LineInput.PastedLines) -> None:
        line = self.query_one(Input)
        if not self._masked:
            self.query_one(".error", Static).update("Cannot paste several lines into this field.")
            return
        self._pasted = event.text
        line.value = ""
        line.placeholder = f"{len(event.text.splitlines())} lines pasted"

    def on_input_submitted(self) -> None:
        value = self.query_one(Input).value or self._pasted
        try:
            self._check(value)
        except StackwireError as error:
            self.query_one(".error", Static).update(plain(str(error)))
        else:
            self.dismiss(value)


class Question(Dialog[str]):
    """A dialog with scrollable text and one button per answer.

    An answer's key is its first letter that no earlier answer has taken.
    """

    def __init__(
        self,
        title: str,
        body: Text,
        answers: Sequence[str] = ("Close",),
        *,
        dangerous: bool = False,
    ) -> None:
        super().__init__()
        self._title = title
        self._body = body
        self._answers = answers
        self._dangerous = dangerous
        self._keys: dict[str, str] = {}
        for answer in answers:
            self._keys[next(key for key in answer.lower() if key not in self._keys)] = answer

    def compose(self) -> ComposeResult:
        hint = " · ".join(f"{key} {answer.lower()}" for key, answer in self._keys.items())
        with self.frame(self._title, hint, "dangerous" if self._dangerous else ""):
            with VerticalScroll():
                yield Static(self._body)
            with Horizontal(classes="buttons"):
                for index, answer in enumerate(self._answers):
                    is_main = not index and len(self._answers) > 1
                    highlight = "error" if self._dangerous else "primary"
                    variant: Any = highlight if is_main else "default"
                    yield Button(
                        answer, variant, id=answer.split()[0].lower(), name=answer, compact=True
                    )

    def on_key(self, event: events.Key) -> None:
        if answer := self._keys.get(event.key):
            event.stop()
            self.dismiss(answer)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(event.button.name)
