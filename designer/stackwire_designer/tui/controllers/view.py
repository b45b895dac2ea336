"""The actions that only change what is in view."""

import asyncio
from dataclasses import replace
from itertools import groupby

from rich.text import Text

from stackwire import Invalid, Problem, StackwireError
from stackwire_designer.layout_file import SavedLayout
from stackwire_designer.tui.actions import ACTIONS, BY_METHOD, MOUSE, why_unavailable
from stackwire_designer.tui.canvas.geometry import COMPACT
from stackwire_designer.tui.canvas.widget import Canvas
from stackwire_designer.tui.controllers.editing import WireController
from stackwire_designer.tui.controllers.host import Host
from stackwire_designer.tui.controllers.operations import DeployController
from stackwire_designer.tui.dialogs import Choice, Picker, Prompt, Question, plain
from stackwire_designer.tui.model.badges import GLYPHS, SOURCE_DOWN
from stackwire_designer.tui.model.diagram import WIRE_KINDS, group_card, is_frame
from stackwire_designer.tui.model.edits import move_into_frame, placement_link
from stackwire_designer.tui.model.workspace import Workspace
from stackwire_designer.tui.sidebar import Sidebar
from stackwire_designer.tui.tables import InstanceTable

# MERGED stackwire_designer.tui.controllers.navigator: The actions that only change what is in view.


class NavigationController:
    def __init__(
        self,
        workspace: Workspace,
        shell: Host,
        canvas: Canvas,
        sidebar: Sidebar,
        operator: DeployController,
    ) -> None:
        self._workspace = workspace
        self._shell = shell
        self._canvas = canvas
        self._sidebar = sidebar
        self._operator = operator

    def mark(self) -> None:
        selection = self._workspace.selection
        self._workspace.mark(selection.marked ^ {*filter(None, [selection.cursor])})

    def back(self) -> None:
        if self._workspace.viewpoint.focus:
            self._workspace.look(replace(self._workspace.viewpoint, focus=None))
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
        elif name and self._workspace.cards[name].folded:
            self._shell.perform(BY_METHOD["fold"])
        else:
            raise StackwireError("Only a valid composite or loop opens.", "They are marked ▣.")

    async def table(self) -> None:
        if name := await self._shell.ask(InstanceTable(self._workspace)):
            self._go_to(name)

    async def find(self) -> None:
        badges = self._workspace.own_badges
        choices = [
            Choice(name, name, f"{GLYPHS[badges[name].state]} {node.unit_type}")
            for name, node in self._workspace.shown.nodes.items()
        ]
        if name := await self._shell.ask(Picker("Find", choices)):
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
            self._shell.say("There are no problems.")
        elif problem := await self._shell.ask(
            Picker("Problems", list(map(choice, self._workspace.problems)))
        ):
            self.go_to_problem(problem)

    def go_to_problem(self, problem: Problem) -> None:
        if self._workspace.opened:
            self._workspace.open(None)
        if name := self._workspace.outline.owner_of(problem):
            self._go_to(name)
        self._shell.say(f"{problem.cause}\n{problem.remedy}")

    def minimap(self) -> None:
        self._canvas.shows_minimap = not self._canvas.shows_minimap
        self._canvas.repaint()

    def sidebar(self) -> None:
        self._sidebar.toggle()

    def theme(self) -> None:
        self._shell.action_toggle_dark()

    async def commands(self) -> None:
        choices = [
            Choice(each, each.title, each.key_names, each.group, is_dangerous=each.is_dangerous)
            for each in ACTIONS
            if not each.arguments and not why_unavailable(each, self._workspace)
        ]
        if action := await self._shell.ask(Picker("Commands", choices)):
            self._shell.perform(action)

    async def help(self) -> None:
        sections = {
            group: [(each.key_names or ":", each.title) for each in actions]
            for group, actions in groupby(ACTIONS, lambda each: each.group)
        }
        sections |= {
            "Mouse": list(MOUSE),
            "States": [
                *((glyph, state) for state, glyph in GLYPHS.items()),
                (SOURCE_DOWN, "a source is down"),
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
        await self._shell.ask(Question("Help", text[:-2]))

    async def quit(self) -> None:
        if await self._has_stopped_running() and await self._has_settled_edits():
            self._shell.exit()

    async def _has_stopped_running(self) -> bool:
        if self._operator.running:
            question = Question(
                "Quit?", plain("A run is going on."), ["Stop it and quit", "Cancel"]
            )
            if await self._shell.ask(question) in (None, "Cancel"):
                return False
            self._operator.cancel()
        while self._operator.running:
            await asyncio.sleep(0.05)
        return True

    async def _has_settled_edits(self) -> bool:
        if self._workspace.read_only or not self._workspace.document.is_modified:
            return True
        body = plain("There are unsaved changes.")
        answer = await self._shell.ask(Question("Quit?", body, ["Save", "Discard", "Cancel"]))
        if answer == "Save":
            self._workspace.save()
        elif answer == "Discard":
            self._workspace.document.discard()
        return answer in ("Save", "Discard")

    def _go_to(self, name: str) -> None:
        self._workspace.select(name, reveal=False)
        self._canvas.centre_on(name)
        self._workspace.select(name)


# MERGED stackwire_designer.tui.controllers.organiser: The actions that change how the graph is drawn: folds, groups, frames and the layout.


class LayoutController:
    def __init__(
        self, workspace: Workspace, shell: Host, canvas: Canvas, wirer: WireController
    ) -> None:
        self._workspace = workspace
        self._shell = shell
        self._canvas = canvas
        self._wirer = wirer

    def fold(self) -> None:
        """Open what is folded into the card, or else fold up the whole that it belongs to."""
        workspace = self._workspace
        diagram = workspace.diagram
        name = str(workspace.selection.cursor)
        unfolded = workspace.viewpoint.unfolded
        folded = diagram.cards[name].folded
        if folded:
            workspace.look(replace(workspace.viewpoint, unfolded=unfolded | {name}))
            if name not in workspace.cards:
                workspace.select(workspace.diagram.card_of(folded[0]))
        elif whole := name if name in diagram.wholes.values() else diagram.wholes.get(name):
            workspace.look(replace(workspace.viewpoint, unfolded=unfolded - {whole}))
        else:
            raise Invalid(f"Nothing folds into {name}.", "G makes a group of the marked cards.")

    def fold_all(self) -> None:
        workspace = self._workspace
        has_folds = any(card.folded for card in workspace.cards.values())
        unfolded = frozenset(workspace.diagram.wholes.values() if has_folds else ())
        workspace.look(replace(workspace.viewpoint, unfolded=unfolded))

    def focus(self) -> None:
        viewpoint = self._workspace.viewpoint
        cursor = self._workspace.selection.cursor
        self._workspace.look(
            replace(viewpoint, focus=None if viewpoint.focus == cursor else cursor)
        )

    async def wire_kinds(self) -> None:
        viewpoint = self._workspace.viewpoint
        choices = [
            Choice(kind, f"{'Show' if kind in viewpoint.hidden else 'Hide'} {kind}", meaning)
            for kind, meaning in WIRE_KINDS.items()
        ]
        if kind := await self._shell.ask(Picker("Wires", choices)):
            self._workspace.look(replace(viewpoint, hidden=viewpoint.hidden ^ {kind}))

    async def group(self) -> None:
        """Make a group of the marked cards, or dissolve the one that the card is or is in."""
        workspace = self._workspace
        drawing = workspace.document.now.drawing
        chosen = [each for each in workspace.selected if not is_frame(workspace.shown.nodes[each])]
        if len(workspace.selection.marked) < 2:
            kept = {
                name: each for name, each in drawing.groups.items() if not set(each) & set(chosen)
            }
            if kept == drawing.groups:
                raise Invalid("Mark two or more cards first, with space.")
            workspace.edit(workspace.text, replace(drawing, groups=kept))
            return

        if not (name := await self._shell.ask(Prompt("The group's name", "", _check_group_name))):
            return
        others = {
            group: tuple(each for each in members if each not in chosen)
            for group, members in drawing.groups.items()
        }
        groups = others | {name: (*others.get(name, ()), *chosen)}
        positions = dict(drawing.positions)
        if first := next((each for each in chosen if each in positions), None):
            positions[group_card(name)] = positions[first]
        workspace.mark(())
        workspace.edit(
            workspace.text, SavedLayout(positions, {g: each for g, each in groups.items() if each})
        )
        workspace.look(
            replace(workspace.viewpoint, unfolded=workspace.viewpoint.unfolded - {group_card(name)})
        )

    def lay_out(self) -> None:
        workspace = self._workspace
        workspace.edit(workspace.text, replace(workspace.document.now.drawing, positions={}))
        self._canvas.fit(COMPACT)

    async def move_into(self) -> None:
        workspace = self._workspace
        names = workspace.selected_with_parts
        own = workspace.cards[str(workspace.selection.cursor)].frame
        choices = [
            Choice(frame, frame, card.node.unit_type)
            for frame, card in workspace.cards.items()
            if card.is_frame and frame != own and frame not in names
            if any(placement_link(workspace.outline, name, frame) for name in names)
        ]
        if frame := await self._shell.ask(Picker("Move into", choices)):
            drawing = workspace.document.now.drawing
            positions = {name: at for name, at in drawing.positions.items() if name not in names}
            text = move_into_frame(workspace.text, workspace.outline, names, frame)
            self._wirer.rewire(text, replace(drawing, positions=positions))

    async def drop_into(self, cards: list[str], frame: str) -> None:
        """Rewire cards that have been dragged into a frame. If they cannot be, they go back."""
        workspace = self._workspace
        names = [each for name in cards for each in (name, *workspace.cards[name].folded)]
        self._shell.say(f"Moved {', '.join(cards)} into {frame}. u undoes it.")
        try:
            text = move_into_frame(workspace.text, workspace.outline, names, frame)
            self._wirer.rewire(text, gesture=frame)
        except Invalid:
            workspace.undo()
            raise


def _check_group_name(name: str) -> None:
    if not 0 < len(name.strip()) <= 40 or not name.isprintable():
        raise Invalid("A group needs a name, of at most 40 characters.")
