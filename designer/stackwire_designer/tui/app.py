"""Keys that arrive together, as over a slow link, go where they would have gone one by one."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from inspect import iscoroutine
from pathlib import Path
from typing import Any, TypeVar

from rich.traceback import Traceback
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Horizontal
from textual.events import Event

from stackwire import StackwireError
from stackwire.graph.model import DEFAULT_ENVIRONMENT
from stackwire_designer.formatting import escape_controls
from stackwire_designer.tui.actions import BY_KEY, BY_METHOD, Action, why_unavailable
from stackwire_designer.tui.bars import Footer, Header
from stackwire_designer.tui.canvas.widget import Canvas
from stackwire_designer.tui.controllers.editing import AddController, EditController, WireController
from stackwire_designer.tui.controllers.file import EnvironmentController, FileController
from stackwire_designer.tui.controllers.inspection import HealthController, InspectController
from stackwire_designer.tui.controllers.operations import DeployController, HistoryController
from stackwire_designer.tui.controllers.view import LayoutController, NavigationController
from stackwire_designer.tui.dialogs import Dialog
from stackwire_designer.tui.external_editor import open_in_editor
from stackwire_designer.tui.model.workspace import BackgroundChecker, Change, Workspace
from stackwire_designer.tui.panes import Pane
from stackwire_designer.tui.sidebar import Sidebar
from stackwire_designer.tui.terminal import TerminalView

# MERGED stackwire_designer.tui.type_ahead: Keys that arrive together, as over a slow link, go where they would have gone one by one.
# MERGED
# MERGED Textual sends a whole burst to what has the focus at its start. `/db` would then find nothing, and
# MERGED delete a card.


_IDLE_ITERATIONS = (
    5  # Of the event loop: enough for a task that was woken to post its next message.
)
_MAX_WAIT_SECONDS = 1


class TypeAhead:
    def __init__(self, app: App[None]) -> None:
        self._app = app
        self.waiting: asyncio.Queue[Event] = asyncio.Queue()
        self.pause = asyncio.Lock()
        """Hold it through slow work that leads to a dialog, and the keys wait for that dialog."""

    async def feed(self, deliver: Callable[[Event], Awaitable[None]]) -> None:
        while True:
            event = await self.waiting.get()
            try:
                await deliver(event)
                # A shell orders its own input, and may never stop printing.
                if not isinstance(self._app.focused, TerminalView):
                    await self._settle()
            finally:
                self.waiting.task_done()

    async def _settle(self) -> None:
        quiet_turns = 0
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while quiet_turns < _IDLE_ITERATIONS:
            if self.pause.locked():
                async with self.pause:
                    quiet_turns = 0
                    deadline = time.monotonic() + _MAX_WAIT_SECONDS
            await asyncio.sleep(0)
            quiet_turns = (
                0 if time.monotonic() < deadline and self._has_messages() else quiet_turns + 1
            )

    def _has_messages(self) -> bool:
        in_view = (
            node
            for screen in self._app.screen_stack[-1:]
            for node in screen.walk_children(with_self=True)
        )
        return any(node.message_queue_size for node in (self._app, *in_view))


# MERGED stackwire_designer.tui.app: Puts the parts together, and leads keys and the widgets' messages to the actions.


T = TypeVar("T")


class Designer(App[None], inherit_bindings=False):
    """The application. To the controllers it is a `Shell`."""

    CSS_PATH = "designer.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self,
        path: Path,
        environment: str = DEFAULT_ENVIRONMENT,
        *,
        read_only: bool = False,
        given_vars: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.animation_level = "none"
        self.workspace = workspace = Workspace(
            path, environment, read_only=read_only, given_vars=given_vars
        )
        self.canvas = Canvas(workspace)
        self.sidebar = Sidebar(workspace)
        self.footer = Footer(workspace)
        self.operator = DeployController(workspace, self)
        self.wirer = WireController(workspace, self)
        self.filer = FileController(workspace, self)
        self.comparer = EnvironmentController(workspace, self)
        self.organiser = LayoutController(workspace, self, self.canvas, self.wirer)
        self.watcher = HealthController(workspace, self, self.operator.post)
        self.editor = EditController(workspace, self, self.operator)
        self.adder = AddController(workspace, self, self.canvas, self.editor)
        self.inspector = InspectController(workspace, self, self.sidebar, self.operator)
        self.historian = HistoryController(workspace, self, self.operator)
        self.navigator = NavigationController(
            workspace, self, self.canvas, self.sidebar, self.operator
        )
        self.type_ahead = TypeAhead(self)
        self._checker = BackgroundChecker(workspace, self.operator.post, self.watcher.follow)

    def compose(self) -> ComposeResult:
        yield Header(self.workspace)
        with Horizontal():
            yield self.canvas
            yield self.sidebar
        yield self.footer

    def on_mount(self) -> None:
        self.canvas.focus()
        self.run_worker(self.type_ahead.feed(super().on_event))
        self.workspace.subscribe(self._follow)
        self.call_after_refresh(self.reread_state)
        self.set_interval(0.5, self._watch_file)
        if self.workspace.has_taken_up_draft:
            self.say("Your unsaved edits from last time are back. u undoes them.")

    def on_unmount(self) -> None:
        self.filer.keep_draft()
        self.watcher.close()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.type_ahead.waiting.put_nowait(event)
        else:
            await super().on_event(event)

    def on_resize(self) -> None:
        self.call_later(self.sidebar.adapt)

    def on_key(self, event: events.Key) -> None:
        if not self._has_dialog and (action := BY_KEY.get(event.key)):
            event.stop()
            self.perform(action)

    def on_paste(self, event: events.Paste) -> None:
        if not self._has_dialog and self.focused is self.canvas:
            self.perform(BY_METHOD["paste"], event.text)

    def on_canvas_dropped(self, event: Canvas.Dropped) -> None:
        if event.end:
            self.attempt(self.wirer.connect(event.start, event.end))
        else:
            self.attempt(self.adder.add_beside(event.start, event.at))

    def on_canvas_wire_moved(self, event: Canvas.WireMoved) -> None:
        self.attempt(self.wirer.drop(event.wire, event.end))

    def on_canvas_framed(self, event: Canvas.Framed) -> None:
        self.attempt(self.organiser.drop_into(event.names, event.frame))

    def on_canvas_invoked(self, event: Canvas.Invoked) -> None:
        self.perform(BY_METHOD[event.action], *filter(None, [event.at]))

    def on_footer_chosen(self, event: Footer.Chosen) -> None:
        self.perform(event.action)

    def on_footer_left_terminal(self) -> None:
        self.canvas.focus()

    def on_sidebar_left_terminals(self) -> None:
        self.canvas.focus()

    def on_sidebar_problem_chosen(self, event: Sidebar.ProblemChosen) -> None:
        self.navigator.go_to_problem(event.problem)

    def on_pane_left(self) -> None:
        self.inspector.has_just_left_a_pane = True
        self.canvas.focus()

    def on_descendant_focus(self) -> None:
        self.sidebar.adapt()
        self.footer.note_focus(self.focused if isinstance(self.focused, Pane) else None)

    @property
    def keys_held(self) -> asyncio.Lock:
        return self.type_ahead.pause

    async def ask(self, dialog: Dialog[T]) -> T | None:
        return await self.push_screen_wait(dialog)

    def perform(self, action: Action, *arguments: object) -> None:
        if reason := why_unavailable(action, self.workspace):
            self.say(reason)
            return
        if action is not BY_METHOD["next_tab"]:
            self.inspector.has_just_left_a_pane = False
        part, _, method = action.name.partition(".")
        try:
            result = getattr(getattr(self, part), method)(*action.arguments, *arguments)
        except Exception as error:
            self._complain(error)
        else:
            if iscoroutine(result):
                self.attempt(result)

    def attempt(self, task: Coroutine[Any, Any, object], group: str = "") -> None:
        async def reporting() -> None:
            try:
                await task
            except Exception as error:
                self._complain(error)

        self.run_worker(reporting(), group=group or "default", exclusive=bool(group))

    def say(self, message: str, *, is_error: bool = False) -> None:
        self.clear_notifications()
        self.notify(
            escape_controls(message),
            severity="error" if is_error else "information",
            timeout=8 if is_error else 4,
            markup=False,
        )

    def open_in_editor(self, file: Path) -> None:
        open_in_editor(self, file)

    def reread_state(self) -> None:
        self._checker.forget_state()
        self._follow(Change.GRAPH)

    @property
    def _has_dialog(self) -> bool:
        return len(self.screen_stack) > 1

    def _complain(self, error: Exception) -> None:
        """Show an error. Not even one that nobody has foreseen ends the designer."""
        is_foreseen = isinstance(error, StackwireError | OSError)
        self.say(str(error) if is_foreseen else f"That did not work: {error!r}", is_error=True)

    def _follow(self, change: Change) -> None:
        if Change.GRAPH in change:
            self.attempt(self._checker.check(), group="check")

    def _watch_file(self) -> None:
        self.filer.keep_draft()
        if not self._has_dialog:
            self.filer.watch_file()

    def _fatal_error(self) -> None:
        """Report a crash without the local variables that Textual lists. They may hold secrets."""
        self.filer.keep_draft()
        self.panic(Traceback(show_locals=False))
