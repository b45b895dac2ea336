"""The top line says where you are. The bottom line says what you can do, and can be clicked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget

from stackwire._graph.model import SANDBOX_ENVIRONMENT
from stackwire_designer.tui.actions import BY_METHOD, Action
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.dialogs import plain
from stackwire_designer.tui.terminal.widget import ESCAPE_CHORD

if TYPE_CHECKING:
    from stackwire_designer.tui.app import Designer

# The last to give way when the line is short.
_ESSENTIAL = ("help", "commands", "add", "next", "edit", "preview", "terminal", "sandbox")


class Header(Widget):
    _left = _right = Text()

    def show(self, app: Designer) -> None:
        palette, document = Palette(dark=app.current_theme.dark), app.document
        name = (document.outline.name or document.path.name) + (
            f" › {app.opened}" if app.opened else ""
        )
        left = Text.assemble(
            " ",
            plain(name, "bold"),
            " ● unsaved" if document.is_modified else "",
            "  read-only" * app.read_only,
        )
        if app.operator.activity:
            left.append(f"  ▶ {plain(app.operator.activity)}", palette.state("running"))
        elif count := len(app.problems):
            left.append(f"  ! {count} problem{'s' * (count > 1)}", palette.error)
        is_sandbox = app.environment == SANDBOX_ENVIRONMENT
        badge = palette.state("deployed" if is_sandbox else "changed")
        right = Text.assemble(
            plain("embedded cluster" if is_sandbox else _clusters(app)),
            " ",
            Text(f" {app.environment} ", badge),
        )
        right.stylize("reverse bold", len(right) - len(app.environment) - 2)
        if (left, right) != (self._left, self._right):
            self._left, self._right = left, right
            self.refresh()

    def render(self) -> Text:
        right, left = self._right[-(self.size.width // 2) :], self._left.copy()
        left.truncate(self.size.width - len(right) - 1, overflow="ellipsis", pad=True)
        return Text.assemble(left, " ", right, no_wrap=True)

    def on_click(self, event: events.Click) -> None:
        is_right = event.x > self.size.width - len(self._right)
        self.post_message(Footer.Chosen(BY_METHOD["environment" if is_right else "problems"]))


def _clusters(app: Designer) -> str:
    """By the contexts that the graph names, and else by those that were last used."""
    instances = app.graph.instances.values() if app.graph else ()
    contexts = []
    for instance in (each for each in instances if each.unit.unit_type == "k8s.existing-cluster"):
        status = app.knowledge.statuses.get(instance.name)
        last = status and status.status.get("context")
        contexts.append(
            getattr(instance.args, "context", None)
            or f"current context{f' (was {last})' if last else ''}"
        )
    return ", ".join(dict.fromkeys(contexts)) or "no cluster"


class Footer(Widget):
    @dataclass
    class Chosen(Message):
        action: Action

    def __init__(self) -> None:
        super().__init__()
        self._actions: list[Action] = []
        self._in_terminal = False

    def show(self, actions: list[Action], *, in_terminal: bool) -> None:
        if (actions, in_terminal) != (self._actions, self._in_terminal):
            self._actions, self._in_terminal = actions, in_terminal
            self.refresh()

    def spans(self) -> dict[Action, range]:
        def rank(action: Action) -> int:
            return _ESSENTIAL.index(action.short) if action.short in _ESSENTIAL else len(_ESSENTIAL)

        shown = list(self._actions)
        while shown and sum(map(_width, shown)) > self.size.width:
            shown.remove(max(reversed(shown), key=rank))
        starts = [sum(map(_width, shown[:index])) for index in range(len(shown))]
        return {
            action: range(start, start + _width(action))
            for action, start in zip(shown, starts, strict=True)
        }

    def render(self) -> Text:
        accent = Palette(dark=self.app.current_theme.dark).accent
        if self._in_terminal:
            return Text.assemble(
                (f" {ESCAPE_CHORD}", accent),
                " back to the canvas  ",
                ("shift+PgUp", accent),
                " scroll back",
                no_wrap=True,
            )
        return Text.assemble(
            *(
                part
                for each in self.spans()
                for part in ((f" {_key(each)}", accent), f" {each.short} ")
            ),
            no_wrap=True,
        )

    def on_click(self, event: events.Click) -> None:
        if self._in_terminal:
            self.app.query_one("Canvas").focus()
        elif chosen := next(
            (action for action, span in self.spans().items() if event.x in span), None
        ):
            self.post_message(self.Chosen(chosen))


def _key(action: Action) -> str:
    return action.key_names.split()[0].replace("enter", "⏎")


def _width(action: Action) -> int:
    return len(_key(action)) + len(action.short) + 3
