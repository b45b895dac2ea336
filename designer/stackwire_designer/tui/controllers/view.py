"""The designer actions that navigate the canvas and arrange its cards."""

import asyncio
from dataclasses import replace
from itertools import groupby

from rich.text import Text

from stackwire import Invalid, Problem, StackwireError
from stackwire_designer.layout_file import Point, SavedLayout
from stackwire_designer.tui.actions import ACTIONS, BY_METHOD, MOUSE, menu_actions, why_unavailable
from stackwire_designer.tui.canvas.widget import Canvas
from stackwire_designer.tui.controllers.editing import WireController
from stackwire_designer.tui.controllers.host import Host
from stackwire_designer.tui.controllers.operations import DeployController
from stackwire_designer.tui.dialogs import Choice, Menu, Picker, Prompt, Question, plain
from stackwire_designer.tui.model.badges import GLYPHS, SOURCE_DOWN
from stackwire_designer.tui.model.diagram import WIRE_KINDS, group_card
from stackwire_designer.tui.model.edits import move_into_frame, placement_link
from stackwire_designer.tui.model.folding import is_frame
from stackwire_designer.tui.model.workspace import Workspace
from stackwire_designer.tui.sidebar import Sidebar
from stackwire_designer.tui.tables import InstanceTable


class NavigationController:
    """The actions that select and find cards, show help and quit. None edits the graph."""

    def __init__(
        self,
        workspace: Workspace,
        host: Host,
        canvas: Canvas,
        sidebar: Sidebar,
        deployment: DeployController,
    ) -> None:
        self._workspace = workspace
        self._host = host
        self._canvas = canvas
        self._sidebar = sidebar
        self._deployment = deployment

    def mark(self) -> None:
        selection = self._workspace.selection
        self._workspace.mark(selection.marked ^ {*filter(None, [selection.cursor])})

    def back(self) -> None:
        if self._workspace.view_options.focus:
            self._workspace.set_view_options(replace(self._workspace.view_options, focus=None))
            return
        composite = self._workspace.opened
        if composite:
            self._workspace.open(None)
        else:
            self._workspace.mark(())
        self._workspace.select(composite)

    def open(self) -> None:
        name = self._workspace.selection.cursor
        if name and self._workspace.can_open(name):
            self._workspace.open(name)
        elif name and self._workspace.cards[name].fold_summary:
            self._host.perform(BY_METHOD["fold"])
        else:
            raise StackwireError(
                "only a composite or a loop without errors can be opened",
                "Select a card that is marked ▣.",
            )

    async def table(self) -> None:
        if name := await self._host.ask(InstanceTable(self._workspace)):
            self._go_to(name)

    async def find(self) -> None:
        badges = self._workspace.own_badges
        choices = [
            Choice(name, name, f"{GLYPHS[badges[name].state]} {node.unit_type}")
            for name, node in self._workspace.shown.nodes.items()
        ]
        if name := await self._host.ask(Picker("Find", choices)):
            self._go_to(name)

    async def problems(self) -> None:
        def choice(problem: Problem) -> Choice[Problem]:
            return Choice(
                problem,
                f"line {problem.line}",
                problem.cause,
                details=lambda: plain(f"{problem.cause}\n{problem.remedy}"),
            )

        if not self._workspace.problems:
            self._host.show_message("There are no problems.")
        elif problem := await self._host.ask(
            Picker("Problems", list(map(choice, self._workspace.problems)))
        ):
            self.go_to_problem(problem)

    def go_to_problem(self, problem: Problem) -> None:
        if self._workspace.opened:
            self._workspace.open(None)
        if name := self._workspace.outline.owner_of(problem):
            self._go_to(name)
        self._host.show_message(f"{problem.cause}\n{problem.remedy}")

    def minimap(self) -> None:
        self._canvas.shows_minimap = not self._canvas.shows_minimap
        self._canvas.repaint()

    def sidebar(self) -> None:
        self._sidebar.toggle()

    def theme(self) -> None:
        self._host.toggle_theme()

    async def commands(self) -> None:
        choices = [
            Choice(
                action,
                action.title,
                action.key_names,
                action.group,
                is_dangerous=action.is_dangerous,
                synonyms=action.synonyms,
            )
            for action in ACTIONS
            if action.synonyms or not (action.arguments or why_unavailable(action, self._workspace))
        ]
        if action := await self._host.ask(Picker("Commands", choices)):
            self._host.perform(action)

    async def menu(self, at: Point) -> None:
        actions = menu_actions(self._workspace)
        choices = [Choice(action, action.title, action.key_names) for action in actions]
        title = self._workspace.selection.cursor or ""
        if action := await self._host.ask(Menu(title, choices, at)):
            self._host.perform(action)

    async def help(self) -> None:
        sections = {
            group: [(action.key_names or ":", action.title) for action in actions]
            for group, actions in groupby(ACTIONS, lambda action: action.group)
        }
        sections |= {
            "Mouse": list(MOUSE),
            "Wires": [
                ("◂", "points at the service or data store that is called"),
                ("▸", "points at the user of any other value"),
                *((colour, meaning) for colour, meaning in WIRE_KINDS.values()),
            ],
            "States": [
                *((glyph, state) for state, glyph in GLYPHS.items()),
                (SOURCE_DOWN, "a dependency is down"),
                ("↻", "restarts"),
            ],
        }
        text = Text()
        for title, rows in sections.items():
            text.append(f"{title}\n", "bold")
            width = max(len(keys) for keys, _ in rows)
            for keys, meaning in rows:
                text.append(f"  {keys.ljust(width)}", "bold cyan").append(f"  {meaning}\n")
            text.append("\n")
        await self._host.ask(Question("Help", text[:-2]))

    async def quit(self) -> None:
        if await self._confirm_stopping_run() and await self._confirm_unsaved_edits():
            self._host.exit()

    async def _confirm_stopping_run(self) -> bool:
        if self._deployment.running:
            question = Question(
                "Quit?", plain("A run is in progress."), ["Stop it and quit", "Cancel"]
            )
            if await self._host.ask(question) in (None, "Cancel"):
                return False
            self._deployment.cancel()
        while self._deployment.running:
            await asyncio.sleep(0.05)
        return True

    async def _confirm_unsaved_edits(self) -> bool:
        if self._workspace.read_only or not self._workspace.document.is_modified:
            return True
        body = plain("There are unsaved changes.")
        answer = await self._host.ask(Question("Quit?", body, ["Save", "Discard", "Cancel"]))
        if answer == "Save":
            self._workspace.save()
        elif answer == "Discard":
            self._workspace.document.discard()
        return answer in ("Save", "Discard")

    def _go_to(self, name: str) -> None:
        self._workspace.select(name, reveal=False)
        self._canvas.centre_on(name)
        self._workspace.select(name)


class LayoutController:
    """The actions that fold, group and lay out cards, and move them between frames."""

    def __init__(
        self, workspace: Workspace, host: Host, canvas: Canvas, wires: WireController
    ) -> None:
        self._workspace = workspace
        self._host = host
        self._canvas = canvas
        self._wires = wires

    def fold(self) -> None:
        """Show the instances folded into the selected card as separate cards, or fold them back."""
        workspace = self._workspace
        diagram = workspace.diagram
        name = str(workspace.selection.cursor)
        unfolded = workspace.view_options.unfolded
        folded = diagram.cards[name].folded
        parent = name if name in unfolded else diagram.fold_parents.get(name)
        if folded or diagram.cards[name].after:
            workspace.set_view_options(replace(workspace.view_options, unfolded=unfolded | {name}))
            if name not in workspace.cards:
                workspace.select(workspace.diagram.card_of(folded[0]))
        elif parent:
            workspace.set_view_options(
                replace(workspace.view_options, unfolded=unfolded - {parent})
            )
        else:
            raise Invalid(
                f"{name} has no related cards to fold or unfold",
                "To fold cards together, mark them with space and press G.",
            )

    def fold_all(self) -> None:
        workspace = self._workspace
        has_folds = any(card.fold_summary for card in workspace.cards.values())
        everything = {*workspace.shown.nodes, *workspace.diagram.fold_parents.values()}
        unfolded = frozenset(everything if has_folds else ())
        workspace.set_view_options(replace(workspace.view_options, unfolded=unfolded))

    def focus(self) -> None:
        view_options = self._workspace.view_options
        cursor = self._workspace.selection.cursor
        self._workspace.set_view_options(
            replace(view_options, focus=None if view_options.focus == cursor else cursor)
        )

    async def wire_kinds(self) -> None:
        view_options = self._workspace.view_options
        choices = [
            Choice(kind, f"{'Show' if kind in view_options.hidden else 'Hide'} {kind}", meaning)
            for kind, (_, meaning) in WIRE_KINDS.items()
        ]
        if kind := await self._host.ask(Picker("Wires", choices)):
            self._workspace.set_view_options(
                replace(view_options, hidden=view_options.hidden ^ {kind})
            )

    async def group(self) -> None:
        """Group the marked cards or, if fewer than two are marked, dissolve the selected group."""
        workspace = self._workspace
        layout = workspace.document.now.layout
        chosen = [name for name in workspace.selected if not is_frame(workspace.shown.nodes[name])]
        if len(workspace.selection.marked) < 2:
            kept = {
                name: members
                for name, members in layout.groups.items()
                if not set(members) & set(chosen)
            }
            if kept == layout.groups:
                raise Invalid(
                    "a group needs at least two cards", "Mark each card with space first."
                )
            workspace.edit(workspace.text, replace(layout, groups=kept))
            return

        if not (name := await self._host.ask(Prompt("The group's name", "", _check_group_name))):
            return
        others = {
            group: tuple(member for member in members if member not in chosen)
            for group, members in layout.groups.items()
        }
        groups = others | {name: (*others.get(name, ()), *chosen)}
        positions = dict(layout.positions)
        if first := next((member for member in chosen if member in positions), None):
            positions[group_card(name)] = positions[first]
        workspace.mark(())
        workspace.edit(
            workspace.text,
            SavedLayout(
                positions, {group: members for group, members in groups.items() if members}
            ),
        )
        workspace.set_view_options(
            replace(
                workspace.view_options,
                unfolded=workspace.view_options.unfolded - {group_card(name)},
            )
        )

    def lay_out(self) -> None:
        workspace = self._workspace
        workspace.edit(workspace.text, replace(workspace.document.now.layout, positions={}))
        self._canvas.fit()

    async def move_into(self) -> None:
        workspace = self._workspace
        names = workspace.selected_with_folded
        own = workspace.cards[str(workspace.selection.cursor)].frame
        choices = [
            Choice(frame, frame, card.node.unit_type)
            for frame, card in workspace.cards.items()
            if card.is_frame and frame != own and frame not in names
            if any(placement_link(workspace.outline, name, frame) for name in names)
        ]
        if frame := await self._host.ask(Picker("Move into", choices)):
            layout = workspace.document.now.layout
            positions = {name: at for name, at in layout.positions.items() if name not in names}
            text = move_into_frame(workspace.text, workspace.outline, names, frame)
            self._wires.rewire(text, replace(layout, positions=positions))

    async def drop_into(self, cards: list[str], frame: str) -> None:
        """Wire dragged cards to the cluster or namespace `frame`. Undo the drag if that fails."""
        workspace = self._workspace
        names = [member for name in cards for member in (name, *workspace.cards[name].parts)]
        self._host.show_message(f"Moved {', '.join(cards)} into {frame}. Press u to undo.")
        try:
            text = move_into_frame(workspace.text, workspace.outline, names, frame)
            self._wires.rewire(text, gesture=frame)
        except Invalid:
            workspace.undo()
            raise


def _check_group_name(name: str) -> None:
    if not 0 < len(name.strip()) <= 40 or not name.isprintable():
        raise Invalid("A group's name must have 1 to 40 printable characters.")
