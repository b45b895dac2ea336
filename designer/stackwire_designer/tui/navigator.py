"""The actions that only change what is in view."""

from __future__ import annotations

import asyncio
from itertools import groupby
from typing import TYPE_CHECKING

from rich.text import Text

from stackwire import Composite, Problem, StackwireError
from stackwire_designer.tui.actions import ACTIONS, MOUSE
from stackwire_designer.tui.dialogs import Choice, Picker, Question, plain
from stackwire_designer.tui.model.states import GLYPHS

if TYPE_CHECKING:
    from stackwire_designer.tui.app import Designer


class Navigator:
    def __init__(self, app: Designer) -> None:
        self._app, self._canvas = app, app.canvas

    def mark(self) -> None:
        self._canvas.emphasis.marked ^= {*filter(None, [self._canvas.cursor])}
        self._canvas.repaint()

    def back(self) -> None:
        if composite := self._app.opened:
            self._enter(None)
            self._canvas.select(composite)
        else:
            self._canvas.emphasis.marked = set()
            self._canvas.select(None)

    def open(self) -> None:
        name, graph = self._canvas.cursor, self._app.graph
        if not (
            graph
            and name in graph.declared
            and issubclass(graph.declared[str(name)].unit, Composite)
        ):
            raise StackwireError("Only a valid composite opens.", "They are marked ▣.")
        self._enter(name)

    async def find(self) -> None:
        badges = self._canvas.badges
        choices = [
            Choice(name, name, f"{GLYPHS[badges[name].state]} {card.node.unit_type}")
            for name, card in self._canvas.scene.cards.items()
        ]
        if name := await self._app.push_screen_wait(Picker("Find", choices)):
            self._go_to(name)

    async def problems(self) -> None:
        def choice(problem: Problem) -> Choice[Problem]:
            return Choice(
                problem,
                f"line {problem.line}",
                problem.cause,
                details=lambda: plain(f"{problem.cause}\n{problem.remedy}"),
            )

        if not self._app.problems:
            self._app.say("There are no problems.")
        elif problem := await self._app.push_screen_wait(
            Picker("Problems", list(map(choice, self._app.problems)))
        ):
            self.go_to_problem(problem)

    def go_to_problem(self, problem: Problem) -> None:
        if self._app.opened:
            self._enter(None)
        if name := self._app.document.outline.owner_of(problem):
            self._go_to(name)
        self._app.say(f"{problem.cause}\n{problem.remedy}")

    def minimap(self) -> None:
        self._canvas.shows_minimap = not self._canvas.shows_minimap
        self._canvas.repaint()

    def sidebar(self) -> None:
        self._app.sidebar.is_wanted = not self._app.sidebar.display
        self._app.sidebar.adapt()
        self._app.describe()

    def theme(self) -> None:
        self._app.theme = "textual-light" if self._app.current_theme.dark else "textual-dark"

    async def commands(self) -> None:
        choices = [
            Choice(each, each.title, each.key_names, each.group)
            for each in ACTIONS
            if not each.arguments and not self._app.obstacle(each)
        ]
        if action := await self._app.push_screen_wait(Picker("Commands", choices)):
            self._app.perform(action)

    async def help(self) -> None:
        sections = {
            group: [(each.key_names or ":", each.title) for each in actions]
            for group, actions in groupby(ACTIONS, lambda each: each.group)
        }
        sections |= {
            "Mouse": list(MOUSE),
            "States": [(glyph, state) for state, glyph in GLYPHS.items()],
        }
        text = Text()
        for title, rows in sections.items():
            text.append(f"{title}\n", "bold")
            width = max(len(keys) for keys, _ in rows)
            for keys, meaning in rows:
                text.append(f"  {keys.ljust(width)}", "bold cyan").append(f"  {meaning}\n")
            text.append("\n")
        await self._app.push_screen_wait(Question("Help", text[:-2]))

    async def quit(self) -> None:
        app = self._app
        if app.operator.running:
            if await app.push_screen_wait(
                Question("Quit?", plain("A run is going on."), ["Stop it and quit", "Cancel"])
            ) in (None, "Cancel"):
                return
            app.operator.cancel()
            while app.operator.running:
                await asyncio.sleep(0.05)
        if app.document.is_modified and not app.read_only:
            answer = await app.push_screen_wait(
                Question(
                    "Quit?", plain("There are unsaved changes."), ["Save", "Discard", "Cancel"]
                )
            )
            if answer == "Save":
                app.document.save()
            elif answer != "Discard":
                return
        app.exit()

    def _go_to(self, name: str) -> None:
        (x, y), (view_x, view_y) = (
            self._canvas.scene.cards[name].rect.middle,
            self._canvas.view.middle,
        )
        if not self._canvas.scene.cards[name].rect.meets(self._canvas.view):
            self._canvas.pan(x - view_x, y - view_y)
        self._canvas.select(name)

    def _enter(self, composite: str | None) -> None:
        self._app.opened = composite
        self._app.redraw()
        self._canvas.fit(smallest=1)
