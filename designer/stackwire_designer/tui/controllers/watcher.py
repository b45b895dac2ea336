"""Feeds the cards with live health, and has the actions that only a running instance has."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from stackwire import Graph, Health, StackwireError
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.dialogs import Choice, Picker, Question, plain
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Change, Workspace

if TYPE_CHECKING:
    from stackwire_engine import Listener
    from stackwire_engine.inspect.forwarding import Forward
    from stackwire_engine.watching import HealthWatch

# A rollout changes the health of hundreds of cards at once, and keys must come first.
_SECONDS_BETWEEN_PAINTS = 0.3


class Watcher:
    def __init__(self, workspace: Workspace, shell: Shell, emit: Listener) -> None:
        self._workspace = workspace
        self._shell = shell
        self._emit = emit
        self._watch: HealthWatch | None = None
        self._graph: Graph | None = None
        self._is_paint_due = False
        self._forwards: dict[str, list[Forward]] = {}
        workspace.subscribe(self._mind_the_environment)

    def follow(self, graph: Graph) -> None:
        """Watch what the state has now."""
        self._stop_watching()
        self._graph = graph
        if all(
            each.state == "not deployed" for each in self._workspace.knowledge.statuses.values()
        ):
            self._workspace.note_health({}, {})
        else:
            self._shell.attempt(self._begin(graph))

    def close(self) -> None:
        self._stop_watching()
        for name in list(self._forwards):
            self._stop_forwarding(name)

    async def restart(self) -> None:
        name, health = self._selected()
        if not health.restart:
            raise StackwireError(f"{name} has no pods to restart.", health.cause)
        if await self._is_sure("Restart", f"Replace the pods of {name}, as a rollout does?"):
            await in_thread(health.restart)
            self._shell.say(f"Restarting {name}.")

    async def delete_pod(self) -> None:
        name, health = self._selected()
        choices = [Choice(each, each.name, each.state) for each in health.members if each.delete]
        if not choices:
            raise StackwireError(f"{name} has no pods.", health.cause)
        picker = Picker("Which pod?", choices)
        pod = await self._shell.ask(picker) if len(choices) > 1 else choices[0].value
        if pod and pod.delete and await self._is_sure("Delete", f"Delete the pod {pod.name}?"):
            await in_thread(pod.delete)
            self._shell.say(f"Deleted {pod.name}.")

    def port_forward(self) -> None:
        from stackwire_engine.inspect.forwarding import Forward, with_ports

        name = str(self._workspace.selection.cursor)
        if name in self._forwards:
            self._stop_forwarding(name)
            self._shell.say(f"No longer forwarding to {name}.")
            return
        if not (self._graph and self._watch):
            raise StackwireError("Nothing is deployed in this environment.")

        def complain(text: str) -> None:
            self._shell.call_later(lambda: self._shell.say(text, is_error=True))

        def health_now() -> Health | None:
            return self._watch.now().get(meant) if self._watch else None

        healths = self._watch.now()
        meant = with_ports(name, self._graph.dag, healths)
        self._forwards[name] = [
            Forward(port, health_now, complain) for port in healths[meant].ports
        ]
        self._note_forwards()
        self._shell.say("\n".join(f"Forwarding {each} of {meant}" for each in self._forwards[name]))

    def _selected(self) -> tuple[str, Health]:
        name = str(self._workspace.selection.cursor)
        health = self._workspace.badges[name].health
        if not health:
            raise StackwireError(f"Nothing of {name} runs in this environment.")
        return name, health

    async def _is_sure(self, verb: str, question: str) -> bool:
        title = f"{verb} in {self._workspace.environment}?"
        return (
            await self._shell.ask(
                Question(title, plain(question), [verb, "Cancel"], dangerous=True)
            )
            == verb
        )

    async def _begin(self, graph: Graph) -> None:
        def started() -> HealthWatch:
            from stackwire_engine.watching import HealthWatch  # Slow to import.

            return HealthWatch(graph, self._emit, self._note_change)

        watch = await in_thread(started)
        if self._graph is graph and not self._watch:
            self._watch = watch
            await self._paint()
        else:
            watch.close()

    def _note_change(self) -> None:
        """Any thread may call this."""
        if not self._is_paint_due:
            self._is_paint_due = True
            self._shell.call_later(
                lambda: self._shell.attempt(self._paint(_SECONDS_BETWEEN_PAINTS))
            )

    async def _paint(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        self._is_paint_due = False
        if watch := self._watch:
            healths = watch.consequences.with_inherited(watch.now())
            self._workspace.note_health(healths, watch.consequences.sources_down(healths))

    def _mind_the_environment(self, _: Change) -> None:
        if self._graph and self._graph.environment != self._workspace.environment:
            self.close()

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch = None
        self._graph = None

    def _stop_forwarding(self, name: str) -> None:
        for forward in self._forwards.pop(name):
            forward.close()
        self._note_forwards()

    def _note_forwards(self) -> None:
        self._workspace.note_forwards(
            {name: list(map(str, each)) for name, each in self._forwards.items()}
        )
