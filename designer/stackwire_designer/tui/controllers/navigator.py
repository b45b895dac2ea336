"""The actions that only change what is in view."""

import asyncio
from dataclasses import replace
from itertools import groupby

from rich.text import Text

from stackwire import Problem, StackwireError
from stackwire_designer.tui.actions import ACTIONS, BY_METHOD, MOUSE, obstacle
from stackwire_designer.tui.canvas.widget import Canvas
from stackwire_designer.tui.controllers.operator import Operator
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.dialogs import Choice, Picker, Question, plain
from stackwire_designer.tui.model.states import GLYPHS, SOURCE_DOWN
from stackwire_designer.tui.model.workspace import Workspace
from stackwire_designer.tui.sidebar import Sidebar
from stackwire_designer.tui.tables.instances import InstanceTable


class Navigator:
    def __init__(
        self,
        workspace: Workspace,
        shell: Shell,
        canvas: Canvas,
        sidebar: Sidebar,
        operator: Operator,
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
            if not each.arguments and not obstacle(each, self._workspace)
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
