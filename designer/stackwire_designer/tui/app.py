"""Puts the parts together, and keeps the screen in step with the document and with what is deployed."""

from collections.abc import Coroutine
from inspect import isawaitable
from pathlib import Path
from typing import Any

from rich.traceback import Traceback
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Horizontal

from stackwire import Graph, Problem, StackwireError
from stackwire._graph.model import DEFAULT_ENVIRONMENT
from stackwire_designer.layout import completed
from stackwire_designer.tui.actions import ACTIONS, BY_KEY, BY_METHOD, Action
from stackwire_designer.tui.bars import Footer, Header
from stackwire_designer.tui.canvas.scene import cards_of
from stackwire_designer.tui.canvas.widget import Canvas
from stackwire_designer.tui.editor import Editor
from stackwire_designer.tui.inspector import Inspector
from stackwire_designer.tui.model.document import Document
from stackwire_designer.tui.model.states import Knowledge
from stackwire_designer.tui.model.views import composite_view, with_departed
from stackwire_designer.tui.navigator import Navigator
from stackwire_designer.tui.operator import Operator
from stackwire_designer.tui.sidebar import Sidebar
from stackwire_designer.tui.terminal.widget import TerminalView
from stackwire_designer.tui.threads import in_thread
from stackwire_designer.tui.type_ahead import TypeAhead
from stackwire_designer.words import inert

_FIRST_STEP = [
    "This graph is empty.",
    "",
    "Press  a  or double-click, and add a cluster.",
    "Then  n  adds what comes next, already wired.",
    "",
    "?  shows every key.",
]
_UNREADABLE = [
    "This file cannot be read as a graph.",
    "",
    "Press  !  for the cause, and repair it in an editor.",
    "It reloads by itself, and is never overwritten.",
]


class Designer(App[None], inherit_bindings=False):
    CSS_PATH = "designer.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self, path: Path, environment: str = DEFAULT_ENVIRONMENT, *, read_only: bool = False
    ) -> None:
        super().__init__()
        self.animation_level = "none"
        self.document, self.environment, self.read_only = Document(path), environment, read_only
        self.knowledge = Knowledge()
        self.problems: list[Problem] = []
        self.graph: Graph | None = None
        """The last one that was valid."""
        self.opened: str | None = None
        """The composite whose children are in view."""
        self.canvas, self.sidebar, self.header, self.footer = (
            Canvas(),
            Sidebar(),
            Header(),
            Footer(),
        )
        self.editor, self.operator = Editor(self), Operator(self)
        self.inspector, self.navigator = Inspector(self), Navigator(self)
        self.type_ahead = TypeAhead(self)

    def compose(self) -> ComposeResult:
        yield self.header
        with Horizontal():
            yield self.canvas
            yield self.sidebar
        yield self.footer

    def on_mount(self) -> None:
        self.canvas.focus()
        self.run_worker(self.type_ahead.feed(super().on_event))
        self.redraw()
        self.call_after_refresh(self.recheck)
        self.set_interval(0.5, self.editor.watch_file)
        self.theme_changed_signal.subscribe(self, lambda _: self.restate())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.type_ahead.waiting.put_nowait(event)
        else:
            await super().on_event(event)

    def on_resize(self) -> None:
        self.call_later(self.sidebar.adapt)

    def on_key(self, event: events.Key) -> None:
        if len(self.screen_stack) == 1 and (action := BY_KEY.get(event.key)):
            event.stop()
            self.perform(action)

    def on_paste(self, event: events.Paste) -> None:
        if len(self.screen_stack) == 1 and self.focused is self.canvas:
            self.perform(BY_METHOD["paste"], event.text)

    def on_canvas_selected(self) -> None:
        self.describe()

    def on_canvas_moved(self, event: Canvas.Moved) -> None:
        self.document.change(positions=event.positions, gesture=event.gesture)
        self.header.show(self)

    def on_canvas_dropped(self, event: Canvas.Dropped) -> None:
        self.attempt(self.editor.drop_wire(event))

    def on_canvas_invoked(self, event: Canvas.Invoked) -> None:
        self.perform(BY_METHOD[event.action], *filter(None, [event.at]))

    def on_footer_chosen(self, event: Footer.Chosen) -> None:
        self.perform(event.action)

    def on_sidebar_problem_chosen(self, event: Sidebar.ProblemChosen) -> None:
        self.navigator.go_to_problem(event.problem)

    def on_terminal_view_left(self) -> None:
        self.sidebar.leave_terminal()
        self.canvas.focus()

    def on_descendant_focus(self) -> None:
        self.sidebar.adapt()
        self.describe()

    def _fatal_error(self) -> None:
        """Textual's own report lists local variables, and those may hold secrets."""
        self.panic(Traceback(show_locals=False))

    def obstacle(self, action: Action) -> str | None:
        """Why it cannot be done just now."""
        if action.changes and self.read_only:
            return "The designer is read-only."
        if action.changes and action.group == "Edit":
            if not self.document.outline.is_readable and action.name != "editor.undo":
                return "The file cannot be read. Repair it in an editor."
            if self.opened:
                return "A composite makes its children. Press esc, and edit its args."
        if action.needs_card and not self.canvas.cursor:
            return "Select a card first: press an arrow, or click one."
        return None

    def perform(self, action: Action, *arguments: object) -> None:
        if obstacle := self.obstacle(action):
            self.say(obstacle)
            return
        part, _, method = action.name.partition(".")
        try:
            result = getattr(getattr(self, part), method)(*action.arguments, *arguments)
        except (StackwireError, OSError) as error:
            self.say(str(error), is_error=True)
        else:
            if isawaitable(result):
                self.attempt(result)  # type: ignore[arg-type]

    def attempt(self, task: Coroutine[Any, Any, object], group: str = "") -> None:
        """Run it beside the screen. Of those in a group, only the latest goes on."""

        async def reporting() -> None:
            try:
                await task
            except (StackwireError, OSError) as error:
                self.say(str(error), is_error=True)

        self.run_worker(reporting(), group=group or "default", exclusive=bool(group))

    def say(self, message: str, *, is_error: bool = False) -> None:
        self.clear_notifications()
        self.notify(
            inert(message),
            severity="error" if is_error else "information",
            timeout=8 if is_error else 4,
            markup=False,
        )

    def edited(self, select: str | None = None) -> None:
        """The document has changed."""
        self.knowledge.planned.clear()
        self.redraw()
        if select:
            self.canvas.select(select)
        self.recheck()

    def redraw(self) -> None:
        if self.opened and self.graph and self.opened in self.graph.declared:
            outline, known = composite_view(self.graph, self.opened), {}
        else:
            self.opened, known = None, self.document.now.positions
            outline = with_departed(self.document.outline, self.knowledge.statuses)
        cards = cards_of(outline)
        edges = [(link.source, link.target) for link in outline.links()]
        positions = completed(
            known, {name: card.full_height for name, card in cards.items()}, edges
        )
        if not self.opened:
            self.document.settle(known | positions)
        self.canvas.is_editable = not (self.read_only or self.opened)
        self.canvas.hint = [] if cards else _FIRST_STEP if outline.is_readable else _UNREADABLE
        self.canvas.show(outline, cards, positions if self.opened else self.document.now.positions)
        self.restate()

    def restate(self) -> None:
        """What is known of the instances has changed."""
        self.canvas.badges = self.knowledge.badges(self.canvas.scene.cards)
        self.canvas.repaint()
        self.describe()

    def describe(self) -> None:
        if self.header.is_mounted:
            self.header.show(self)
            self.sidebar.show(self)
            in_terminal = isinstance(self.focused, TerminalView)
            self.footer.show(
                [action for action in ACTIONS if action.short and not self.obstacle(action)],
                in_terminal=in_terminal,
            )

    def recheck(self) -> None:
        self.attempt(self._check_and_read_state(), group="check")

    async def _check_and_read_state(self) -> None:
        text, outline = self.document.now.text, self.document.outline
        graph, self.problems = await in_thread(lambda: self.document.check(self.environment, text))
        self.graph, self.knowledge.problems = graph or self.graph, {}
        for problem in self.problems:
            if name := outline.owner_of(problem):
                self.knowledge.problems.setdefault(name, []).append(problem)
        self.restate()
        if graph:
            departed = [
                name for name, status in self.knowledge.statuses.items() if status.left_the_file
            ]
            self.knowledge.statuses = await in_thread(lambda: self.operator.engine(graph).status())
            is_same = departed == [
                name for name, status in self.knowledge.statuses.items() if status.left_the_file
            ]
            (self.restate if is_same else self.redraw)()
