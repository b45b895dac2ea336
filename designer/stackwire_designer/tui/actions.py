"""The list of all designer actions.

The key bindings, the footer, the command palette and the help screen are generated from it.
"""

from dataclasses import dataclass

from stackwire_designer.tui.model.workspace import Workspace


@dataclass(frozen=True)
class Action:
    name: str
    """The method that performs the action, as `ATTRIBUTE.METHOD` on the `Designer` app."""
    keys: tuple[str, ...]
    title: str
    group: str
    short: str = ""
    """The action's label in the footer. If empty, the footer omits the action."""
    needs_card: bool = False
    changes: bool = False
    """True if the action changes the file or live objects. Read-only mode disables it."""
    arguments: tuple[object, ...] = ()

    @property
    def is_dangerous(self) -> bool:
        return self.method in _DANGEROUS

    @property
    def method(self) -> str:
        return self.name.partition(".")[2]

    @property
    def synonyms(self) -> tuple[str, ...]:
        return tuple(_SYNONYMS.get(self.method, "").split())

    @property
    def key_names(self) -> str:
        return " ".join(_KEY_NAMES.get(key, key.replace("ctrl+", "^")) for key in self.keys)


_DANGEROUS = (
    "destroy",
    "prune",
    "accept_loss",
    "adopt",
    "delete",
    "delete_pod",
    "restart",
    "roll_back",
    "restore",
)
_SYNONYMS = {
    "deploy": "deploy apply run-graph plan preview",
    "roll_back": "rollback",
    "terminal": "exec shell terminal",
    "port_forward": "port-forward",
    "theme": "theme",
    "logs": "logs",
    "entities": "outputs",
    "manifests": "render",
    "history": "history",
    "back_up": "backup",
    "import_files": "import",
    "extract": "composite",
}
"""The words of the command line and of other tools, by which the palette finds an action."""
_KEY_NAMES = {
    "greater_than_sign": ">",
    "slash": "/",
    "question_mark": "?",
    "colon": ":",
    "plus": "+",
    "minus": "-",
    "equals_sign": "=",
    "exclamation_mark": "!",
    "escape": "esc",
    "delete": "del",
    "right_square_bracket": "]",
    "ctrl+right_square_bracket": "^]",
    "left": "←",
    "right": "→",
    "up": "↑",
    "down": "↓",
    "shift+left": "⇧←",
    "shift+right": "⇧→",
    "shift+up": "⇧↑",
    "shift+down": "⇧↓",
    "ctrl+left": "^←",
    "ctrl+right": "^→",
    "ctrl+up": "^↑",
    "ctrl+down": "^↓",
}
_DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
_STEPS = {
    "left": "Go upstream, along a wire",
    "right": "Go downstream, along a wire",
    "up": "Go to the card above",
    "down": "Go to the card below",
}


def _edit_action(name: str, keys: str, title: str, short: str = "", *, card: bool = True) -> Action:
    return Action(name, tuple(keys.split()), title, "Edit", short, card, changes=True)


def _deploy_action(
    name: str, keys: str, title: str, short: str = "", *, card: bool = False, changes: bool = True
) -> Action:
    return Action(f"deployment.{name}", tuple(keys.split()), title, "Deploy", short, card, changes)


def _inspect_action(
    name: str, keys: str, title: str, short: str = "", *, card: bool = True, changes: bool = False
) -> Action:
    return Action(f"inspection.{name}", tuple(keys.split()), title, "Inspect", short, card, changes)


def _live_action(name: str, keys: str, title: str) -> Action:
    return Action(f"health.{name}", (keys,), title, "Inspect", needs_card=True, changes=True)


def _view_action(name: str, keys: str, title: str, short: str = "", *arguments: object) -> Action:
    return Action(name, tuple(keys.split()), title, "Navigate", short, arguments=arguments)


STARTERS = tuple(
    Action(f"starters.{method}", (str(number),), title, "Start", changes=True)
    for number, (method, title) in enumerate(
        [
            ("from_dockerfile", "An application from a Dockerfile"),
            ("with_database", "An application with a database"),
            ("from_catalogue", "An application from the catalogue"),
            ("import_files", "Import manifests or a Compose project"),
            ("from_chart", "A Helm chart"),
        ],
        start=1,
    )
)
ACTIONS = (
    _edit_action("additions.add", "a", "Add a unit", "add", card=False),
    _edit_action("additions.add_next", "n", "Add a unit that uses the selected instance", "next"),
    _edit_action("additions.add_source", "N", "Add a unit for the selected instance to use"),
    _edit_action("editor.edit", "enter", "Edit the args", "edit"),
    _edit_action("wires.wire", "w", "Wire the card to another card", "wire"),
    _edit_action("wires.move", "W", "Change a wire's source", card=False),
    _edit_action(
        "arrangement.move_into", "greater_than_sign", "Move into another cluster or namespace"
    ),
    _edit_action("wires.unwire", "x", "Remove a wire", card=False),
    _edit_action("editor.rename", "r", "Rename"),
    _edit_action("editor.delete", "d delete", "Delete from the file", card=False),
    _edit_action("editor.duplicate", "D", "Duplicate"),
    Action("editor.copy", ("c",), "Copy, as YAML", "Edit", needs_card=True),
    _edit_action("editor.paste", "v", "Paste", card=False),
    _edit_action("file.undo", "u ctrl+z", "Undo", card=False),
    _edit_action("file.redo", "U ctrl+y", "Redo", card=False),
    _edit_action("arrangement.group", "G", "Group the marked cards, or dissolve a group"),
    _edit_action("editor.extract", "C", "Move the selection into a reusable composite"),
    _edit_action(
        "starters.add_units",
        "A",
        "Save, and add units from a chart, CRDs or a provider",
        card=False,
    ),
    _edit_action("arrangement.lay_out", "L", "Reset to the automatic layout", card=False),
    _edit_action("file.in_editor", "ctrl+e", "Save, and open the file in your editor", card=False),
    Action("environments.compare", ("E",), "Compare and add environments and vars", "Edit"),
    _edit_action("file.save", "ctrl+s", "Save", card=False),
    *(
        Action(
            "canvas.nudge", (f"shift+{key}",), f"Move {key}", "Edit", "", True, True, (2 * dx, dy)
        )
        for key, (dx, dy) in _DIRECTIONS.items()
    ),
    *STARTERS,
    _deploy_action("deploy", "p", "Preview, then apply", "preview", changes=False),
    _deploy_action(
        "deploy_selection", "P", "Preview, then apply the selection", card=True, changes=False
    ),
    _deploy_action("prune", "", "Preview, then apply and prune removed instances"),
    _deploy_action("repair", "", "Preview, then apply and repair drift"),
    _deploy_action("adopt", "", "Preview, then apply; the selection may adopt objects", card=True),
    _deploy_action(
        "accept_loss", "", "Preview, then apply; the selection may lose data", card=True
    ),
    _deploy_action("roll_back", "", "Preview, then roll back to the last good revision"),
    _deploy_action("drift", "R", "Check for drift", changes=False),
    _deploy_action("destroy", "X", "Destroy the selection and its dependents, or everything"),
    _deploy_action("cancel", "ctrl+c", "Stop the run; press again to kill it", changes=False),
    _deploy_action("sandbox", "s", "Switch to the sandbox, or back", "sandbox", changes=False),
    _deploy_action("environment", "e", "Choose the environment", changes=False),
    _inspect_action("terminal", "t", "Open a terminal", "terminal", changes=True),
    _inspect_action("logs", "l", "Follow the instance's logs", "logs"),
    _live_action("restart", "ctrl+r", "Restart the instance's pods"),
    _live_action("delete_pod", "K", "Delete one of the instance's pods"),
    _live_action("port_forward", "ctrl+f", "Start or stop forwarding ports to this machine"),
    Action("health.describe", ("I",), "Describe one of the objects", "Inspect", needs_card=True),
    Action("backups.back_up", ("B",), "Back up the data now", "Inspect", "", True, changes=True),
    Action("backups.restore", (), "Restore a backup", "Inspect", "", True, changes=True),
    _inspect_action("run_log", "g", "Show the log of the instance's last run"),
    _inspect_action("entities", "O", "Show the values of outputs and wires", card=False),
    _inspect_action("manifests", "M", "Show the instance's manifests"),
    Action("history.history", ("H",), "Show revisions and past runs", "Inspect"),
    _inspect_action(
        "next_tab",
        "ctrl+right_square_bracket",
        "Go to the next terminal or log",
        card=False,
    ),
    _inspect_action("fill", "Y", "Toggle full screen for the terminal or log", card=False),
    _inspect_action("close_tab", "ctrl+w", "Close the visible terminal or log", card=False),
    *(_view_action("canvas.step", key, _STEPS[key], "", *way) for key, way in _DIRECTIONS.items()),
    *(
        _view_action("canvas.pan", f"ctrl+{key}", f"Pan {key}", "", 12 * dx, 4 * dy)
        for key, (dx, dy) in _DIRECTIONS.items()
    ),
    _view_action("navigation.mark", "space", "Mark or unmark the card, to select several"),
    _view_action(
        "navigation.back", "escape", "Clear the selection; leave a composite or focus mode"
    ),
    _view_action("navigation.find", "slash", "Find an instance", "find"),
    _view_action("navigation.table", "b", "Browse all instances in a table", "table"),
    _view_action("navigation.problems", "exclamation_mark", "Go to a problem"),
    _view_action("navigation.open", "o", "Open a composite or a loop"),
    Action(
        "arrangement.fold",
        ("z",),
        "Fold or unfold a card's related instances",
        "Navigate",
        "fold",
        True,
    ),
    _view_action("arrangement.fold_all", "Z", "Fold or unfold all cards"),
    Action("arrangement.focus", ("F",), "Focus on a card and its neighbours", "Navigate", "", True),
    _view_action("arrangement.wire_kinds", "k", "Show or hide wires by kind"),
    _view_action("canvas.zoom", "plus equals_sign", "Zoom in", "", 1),
    _view_action("canvas.zoom", "minus", "Zoom out", "", -1),
    _view_action("canvas.fit", "f", "Fit everything"),
    _view_action("navigation.minimap", "m", "Show or hide the minimap"),
    _view_action("navigation.sidebar", "i", "Show or hide the details"),
    _view_action("navigation.theme", "T", "Switch between dark and light"),
    _view_action("navigation.commands", "colon ctrl+p", "Search all commands", "commands"),
    _view_action("navigation.help", "question_mark", "Help", "help"),
    _view_action("navigation.quit", "q ctrl+q", "Quit", "quit"),
)
BY_KEY = {key: action for action in ACTIONS for key in action.keys}
BY_METHOD = {action.method: action for action in ACTIONS}


def menu_actions(workspace: Workspace) -> list[Action]:
    """Return the actions of the context menu, for the selected card or the empty canvas."""
    if not (name := workspace.selection.cursor):
        offered = dict.fromkeys(["add", "paste", "deploy", "fit", "lay_out", "commands"], True)
    else:
        health = workspace.badges[name].health
        status = workspace.facts.statuses.get(name)
        offered = {
            "edit": True,
            "open": workspace.can_open(name),
            "fold": bool(workspace.cards[name].fold_summary),
            "logs": bool(health and health.members),
            "terminal": bool(status and status.terminals),
            "port_forward": bool(health and health.ports),
            "describe": bool(health and health.descriptions),
            "restart": bool(health and health.restart),
            **dict.fromkeys(["back_up", "restore"], bool(workspace.backups_of_selection)),
            **dict.fromkeys(["add_next", "wire", "rename", "duplicate", "extract"], True),
            **dict.fromkeys(["deploy_selection", "delete", "commands"], True),
        }
    actions = (BY_METHOD[method] for method in offered if offered[method])
    return [action for action in actions if not why_unavailable(action, workspace)]


def why_unavailable(action: Action, workspace: Workspace) -> str | None:
    """Return a message that says why the action is unavailable, or None if it is available."""
    if action.changes and workspace.read_only:
        return "The designer is read-only."
    if action in STARTERS and (workspace.outline.nodes or not workspace.outline.is_readable):
        return "That action starts a graph, and this graph is not empty. Press a to add a unit."
    if action.changes and action.group == "Edit":
        if not workspace.outline.is_readable and action.name not in (
            "file.undo",
            "file.in_editor",
        ):
            return "The graph file cannot be read. Fix it in a text editor."
        if workspace.opened:
            return "Generated children cannot be edited. Press esc, and edit the parent's args."
        if action.name == "canvas.nudge" and not workspace.can_move:
            return "Cards cannot be moved in focus mode. Press esc first."
    if action.needs_card and not workspace.selection.cursor:
        return "Select a card first: press an arrow, or click one."
    return None


MOUSE = (
    ("click, drag a card", "select it, move it; with ctrl or shift, several"),
    ("drag a card into a frame", "wire it to that cluster or namespace"),
    ("drag a wire's arrow", "drop it on another source, or on another card's input"),
    ("drag the canvas", "pan; with ctrl or shift, select in a box"),
    ("drag from a port", "wire it to a card, or to a new one in an empty place"),
    ("click a wire", "select it; then O shows its value, and d removes it"),
    ("double click", "edit a card, or add one"),
    ("right click", "the actions for a card"),
    ("drag the sidebar's edge", "resize it"),
    ("wheel", "pan; with shift sideways, with ctrl zoom"),
)
