"""The designer's header (graph, environment and status) and its footer of clickable keys."""

from dataclasses import dataclass

from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget

from stackwire.graph.model import SANDBOX_ENVIRONMENT
from stackwire_designer.formatting import counted
from stackwire_designer.tui.actions import ACTIONS, BY_METHOD, Action, why_unavailable
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.dialogs import plain
from stackwire_designer.tui.model.workspace import Change, Workspace
from stackwire_designer.tui.panes import ESCAPE_CHORD, Pane

# When the footer is too narrow, these labels are dropped last.
_ESSENTIAL = ("help", "commands", "add", "next", "edit", "preview", "terminal", "sandbox")


class Header(Widget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._left = Text()
        self._right = Text()

    def on_mount(self) -> None:
        self._workspace.subscribe(self._workspace_changed)
        self.app.theme_changed_signal.subscribe(
            self, lambda _: self._workspace_changed(Change.STATES)
        )
        self._workspace_changed(Change.STATES)

    def _workspace_changed(self, _: Change) -> None:
        workspace = self._workspace
        document = workspace.document
        palette = Palette(dark=self.app.current_theme.dark)
        name = (document.outline.name or document.path.name) + (
            f" › {workspace.opened}" if workspace.opened else ""
        )
        left = Text.assemble(
            " ",
            plain(name, "bold"),
            " ● unsaved" if document.is_modified else "",
            "  read-only" * workspace.read_only,
        )
        left += plain(_view_summary(workspace), "dim")
        if workspace.activity:
            left.append(f"  ▶ {plain(workspace.activity)}", palette.state("running"))
        elif count := len(workspace.problems):
            left.append(f"  ! {counted(count, 'problem')}", palette.error)
        healths = (workspace.badges[name].health for name in workspace.cards)
        if down := sum(health.is_down for health in healths if health):
            left.append(f"  ▲ {down} down", palette.error)
        is_sandbox = workspace.environment == SANDBOX_ENVIRONMENT
        badge = palette.state("deployed" if is_sandbox else "changed")
        right = Text.assemble(
            plain("embedded cluster" if is_sandbox else _cluster_summary(workspace)),
            " ",
            Text(f" {workspace.environment} ", badge),
        )
        right.stylize("reverse bold", len(right) - len(workspace.environment) - 2)
        if (left, right) != (self._left, self._right):
            self._left = left
            self._right = right
            self.refresh()

    def render(self) -> Text:
        right = self._right
        while right.cell_len > self.size.width // 2:
            right = right[1:]
        left = self._left.copy()
        left.truncate(self.size.width - right.cell_len - 1, overflow="ellipsis", pad=True)
        return Text.assemble(left, " ", right, no_wrap=True)

    def on_click(self, event: events.Click) -> None:
        is_right = event.x > self.size.width - self._right.cell_len
        self.post_message(Footer.Chosen(BY_METHOD["environment" if is_right else "problems"]))


def _view_summary(workspace: Workspace) -> str:
    view_options = workspace.view_options
    parts = [
        view_options.focus and f"focus: {view_options.focus}",
        view_options.hidden and f"hidden wires: {', '.join(sorted(view_options.hidden))}",
        workspace.forwards and f"⇄ {', '.join(workspace.forwards)}",
    ]
    return "".join(f"  {part}" for part in parts if part)


def _cluster_summary(workspace: Workspace) -> str:
    """Return the kubeconfig contexts of the graph's clusters, for the header.

    A cluster with no `context` arg is shown with the context of its last deploy.
    """
    instances = workspace.graph.instances.values() if workspace.graph else ()
    contexts = []
    for instance in (
        declared for declared in instances if declared.unit.unit_type == "k8s.existing-cluster"
    ):
        status = workspace.facts.statuses.get(instance.name)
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

    class LeftPane(Message):
        """The user clicked the footer while a terminal or log pane had the keyboard focus."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._actions: list[Action] = []
        self._pane: Pane | None = None

    def on_mount(self) -> None:
        self._workspace.subscribe(self._workspace_changed)
        self._workspace_changed(Change.STATES)

    def set_focused_pane(self, pane: Pane | None) -> None:
        self._pane = pane
        self.refresh()

    def _workspace_changed(self, _: Change) -> None:
        actions = [
            action
            for action in ACTIONS
            if action.short and not why_unavailable(action, self._workspace)
        ]
        if actions != self._actions:
            self._actions = actions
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
        hints = [(_key(action), action.short) for action in self.spans()]
        if self._pane:
            hints = [(ESCAPE_CHORD, "back to the canvas"), *self._pane.hints]
        parts = (part for key, word in hints for part in (Text(f" {key}", accent), f" {word} "))
        return Text.assemble(*parts, no_wrap=True)

    def on_click(self, event: events.Click) -> None:
        if self._pane:
            self.post_message(self.LeftPane())
        elif chosen := next(
            (action for action, span in self.spans().items() if event.x in span), None
        ):
            self.post_message(self.Chosen(chosen))


def _key(action: Action) -> str:
    return action.key_names.split()[0].replace("enter", "⏎")


def _width(action: Action) -> int:
    return len(_key(action)) + len(action.short) + 3
