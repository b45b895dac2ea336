"""The designer's Textual app, which routes keys and widget messages to the controllers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from inspect import iscoroutine
from pathlib import Path
from typing import Any, TypeVar

from rich.traceback import Traceback
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Horizontal
from textual.events import Event

from stackwire import StackwireError
from stackwire.document.files import write_atomically
from stackwire.graph.model import DEFAULT_ENVIRONMENT
from stackwire_designer.formatting import escape_controls
from stackwire_designer.tui.actions import BY_KEY, BY_METHOD, STARTERS, Action, why_unavailable
from stackwire_designer.tui.bars import Footer, Header
from stackwire_designer.tui.canvas.widget import Canvas
from stackwire_designer.tui.controllers.backups import BackupController
from stackwire_designer.tui.controllers.editing import AddController, EditController, WireController
from stackwire_designer.tui.controllers.file import EnvironmentController, FileController
from stackwire_designer.tui.controllers.inspection import HealthController, InspectController
from stackwire_designer.tui.controllers.operations import DeployController, HistoryController
from stackwire_designer.tui.controllers.starters import StarterController
from stackwire_designer.tui.controllers.view import LayoutController, NavigationController
from stackwire_designer.tui.dialogs import Dialog
from stackwire_designer.tui.external_editor import open_in_editor
from stackwire_designer.tui.model.workspace import BackgroundChecker, Change, Workspace
from stackwire_designer.tui.panes import Pane
from stackwire_designer.tui.sidebar import Sidebar
from stackwire_designer.tui.terminal import TerminalView
from stackwire_engine.system import theme_file

_IDLE_ITERATIONS = 5  # Enough event loop iterations for a woken task to post a message.
_MAX_WAIT_SECONDS = 1


T = TypeVar("T")


class _TypeAhead:
    """Delivers a burst of key presses one at a time, letting the UI react after each key.

    Textual sends a whole burst to the widget that has the focus at its start. Over a slow link,
    typing `/db` to search would then run the shortcut `d`, which deletes a card.
    """

    def __init__(self, app: App[None]) -> None:
        self._app = app
        self.waiting: asyncio.Queue[Event] = asyncio.Queue()
        self.pause = asyncio.Lock()
        """While this lock is held, key presses are queued, so that they reach a slow dialog."""

    async def feed(self, deliver: Callable[[Event], Awaitable[None]]) -> None:
        while True:
            event = await self.waiting.get()
            try:
                await deliver(event)
                # A terminal keeps its input in order anyway, and its output may never pause.
                if not isinstance(self._app.focused, TerminalView):
                    await self._wait_until_idle()
            finally:
                self.waiting.task_done()

    async def _wait_until_idle(self) -> None:
        idle_iterations = 0
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while idle_iterations < _IDLE_ITERATIONS:
            if self.pause.locked():
                async with self.pause:
                    idle_iterations = 0
                    deadline = time.monotonic() + _MAX_WAIT_SECONDS
            await asyncio.sleep(0)
            idle_iterations = (
                0 if time.monotonic() < deadline and self._has_messages() else idle_iterations + 1
            )

    def _has_messages(self) -> bool:
        in_view = (
            node
            for screen in self._app.screen_stack[-1:]
            for node in screen.walk_children(with_self=True)
        )
        return any(node.message_queue_size for node in (self._app, *in_view))


class Designer(App[None], inherit_bindings=False):
    """The designer's Textual application. It implements the controllers' `Host` protocol."""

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
        self.canvas = Canvas(workspace, {action.keys[0]: action.title for action in STARTERS})
        self.sidebar = Sidebar(workspace)
        self.canvas.covered_width = self.sidebar.passing_width
        self.footer = Footer(workspace)
        self.deployment = DeployController(workspace, self)
        self.wires = WireController(workspace, self)
        self.file = FileController(workspace, self)
        self.environments = EnvironmentController(workspace, self)
        self.arrangement = LayoutController(workspace, self, self.canvas, self.wires)
        self.health = HealthController(workspace, self, self.deployment.post)
        self.editor = EditController(workspace, self, self.deployment)
        self.additions = AddController(workspace, self, self.canvas, self.editor)
        self.starters = StarterController(workspace, self, self.additions)
        self.backups = BackupController(workspace, self, self.deployment)
        self.inspection = InspectController(workspace, self, self.sidebar, self.deployment)
        self.history = HistoryController(workspace, self, self.deployment)
        self.navigation = NavigationController(
            workspace, self, self.canvas, self.sidebar, self.deployment
        )
        self.type_ahead = _TypeAhead(self)
        self._checker = BackgroundChecker(workspace, self.deployment.post, self.health.follow)

    def compose(self) -> ComposeResult:
        yield Header(self.workspace)
        with Horizontal():
            yield self.canvas
            yield self.sidebar
        yield self.footer

    def on_mount(self) -> None:
        with suppress(OSError, ValueError):
            if (theme := theme_file().read_text().strip()) in self.available_themes:
                self.theme = theme
        self.canvas.focus()
        self.run_worker(self.type_ahead.feed(super().on_event))
        self.workspace.subscribe(self._workspace_changed)
        self.call_after_refresh(self.reread_state)
        self.set_interval(0.5, self._watch_file)
        self.set_interval(1, self.deployment.show_elapsed_time)
        if self.workspace.has_restored_draft:
            self.show_message("Restored your unsaved edits from the last session. Press u to undo.")

    def on_unmount(self) -> None:
        self.file.write_draft()
        self.health.close()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.type_ahead.waiting.put_nowait(event)
        else:
            await super().on_event(event)

    def on_resize(self) -> None:
        self.call_later(self.sidebar.fit_to_screen)

    def on_key(self, event: events.Key) -> None:
        if not self._has_dialog and (action := BY_KEY.get(event.key)):
            event.stop()
            self.perform(action)

    def on_paste(self, event: events.Paste) -> None:
        if not self._has_dialog and self.focused is self.canvas:
            self.perform(BY_METHOD["paste"], event.text)

    def on_canvas_dropped(self, event: Canvas.Dropped) -> None:
        if event.end:
            self.run_task(self.wires.connect(event.start, event.end))
        else:
            self.run_task(self.additions.add_beside(event.start, event.at))

    def on_canvas_wire_moved(self, event: Canvas.WireMoved) -> None:
        self.run_task(self.wires.drop(event.wire, event.end))

    def on_canvas_dropped_in_frame(self, event: Canvas.DroppedInFrame) -> None:
        self.run_task(self.arrangement.drop_into(event.names, event.frame))

    def on_canvas_action_requested(self, event: Canvas.ActionRequested) -> None:
        self.perform(BY_METHOD[event.action], *filter(None, [event.at]))

    def on_canvas_menu_requested(self, event: Canvas.MenuRequested) -> None:
        self.run_task(self.navigation.menu(event.at))

    def on_canvas_starter_chosen(self, event: Canvas.StarterChosen) -> None:
        self.perform(BY_KEY[event.key])

    def on_footer_chosen(self, event: Footer.Chosen) -> None:
        self.perform(event.action)

    def on_footer_left_pane(self) -> None:
        self.canvas.focus()

    def on_sidebar_pane_hidden(self) -> None:
        self.canvas.focus()

    def on_sidebar_problem_chosen(self, event: Sidebar.ProblemChosen) -> None:
        self.navigation.go_to_problem(event.problem)

    def on_pane_left(self) -> None:
        self.inspection.has_just_left_a_pane = True
        self.canvas.focus()

    def on_descendant_focus(self) -> None:
        self.sidebar.fit_to_screen()
        self.footer.set_focused_pane(self.focused if isinstance(self.focused, Pane) else None)

    @property
    def key_lock(self) -> asyncio.Lock:
        return self.type_ahead.pause

    async def ask(self, dialog: Dialog[T]) -> T | None:
        return await self.push_screen_wait(dialog)

    def perform(self, action: Action, *arguments: object) -> None:
        if reason := why_unavailable(action, self.workspace):
            self.show_message(reason)
            return
        if action is not BY_METHOD["next_tab"]:
            self.inspection.has_just_left_a_pane = False
        part, _, method = action.name.partition(".")
        try:
            result = getattr(getattr(self, part), method)(*action.arguments, *arguments)
        except Exception as error:
            self._show_error(error)
        else:
            if iscoroutine(result):
                self.run_task(result)

    def run_task(self, task: Coroutine[Any, Any, object], group: str = "") -> None:
        async def reporting() -> None:
            try:
                await task
            except Exception as error:
                self._show_error(error)

        self.run_worker(reporting(), group=group or "default", exclusive=bool(group))

    def show_message(self, message: str, *, is_error: bool = False) -> None:
        self.clear_notifications()
        self.notify(
            escape_controls(message),
            severity="error" if is_error else "information",
            timeout=8 if is_error else 4,
            markup=False,
        )

    def toggle_theme(self) -> None:
        self.action_toggle_dark()
        with suppress(OSError):
            write_atomically(theme_file(), self.theme.encode())

    def open_in_editor(self, file: Path) -> None:
        open_in_editor(self, file)

    def reread_state(self) -> None:
        self._checker.forget_state()
        self._workspace_changed(Change.GRAPH)

    @property
    def _has_dialog(self) -> bool:
        return len(self.screen_stack) > 1

    def _show_error(self, error: Exception) -> None:
        """Show an error as a notification, so that even an unexpected one does not end the app."""
        is_expected = isinstance(error, StackwireError | OSError)
        self.show_message(
            str(error) if is_expected else f"Unexpected error: {error!r}", is_error=True
        )

    def _workspace_changed(self, change: Change) -> None:
        if Change.GRAPH in change:
            self.run_task(self._checker.check(), group="check")

    def _watch_file(self) -> None:
        self.file.write_draft()
        if not self._has_dialog:
            self.file.watch_file()

    def _fatal_error(self) -> None:
        """Save the draft and print a crash's traceback without locals, which may hold secrets."""
        self.file.write_draft()
        self.panic(Traceback(show_locals=False))
