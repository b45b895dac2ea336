"""The actions that look inside an instance: terminals, logs and entities."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

from rich.text import Text

from stackwire import Graph, Health, Member, StackwireError
from stackwire.document.writing import block_lines
from stackwire.values.tree import to_tree
from stackwire_designer.exports import manifests_text
from stackwire_designer.tui.controllers.host import Host
from stackwire_designer.tui.controllers.operations import DeployController
from stackwire_designer.tui.dialogs import Choice, Picker, Question, plain
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Change, Workspace
from stackwire_designer.tui.panes import LogView
from stackwire_designer.tui.sidebar import Sidebar
from stackwire_designer.tui.terminal import TerminalView
from stackwire_engine import Launch

# MERGED stackwire_designer.tui.controllers.inspector: The actions that look inside an instance: terminals, logs and entities.


class InspectController:
    def __init__(
        self, workspace: Workspace, shell: Host, sidebar: Sidebar, operator: DeployController
    ) -> None:
        self._workspace = workspace
        self._shell = shell
        self._sidebar = sidebar
        self._operator = operator
        self.has_just_left_a_pane = False
        """Whether the user's last action was to leave a pane with the escape chord."""

    async def terminal(self) -> None:
        engine = self._operator.engine()
        offered = [
            (name, each)
            for name in self._parts()
            for each in self._workspace.knowledge.statuses[name].terminals
        ]
        if not offered:
            raise StackwireError(
                f"{self._name} has no terminal in this environment.",
                "Deployed clusters and workloads do.",
            )
        if not (
            chosen := await self._pick(
                "Which container?", [Choice(each, each[1], each[0]) for each in offered]
            )
        ):
            return
        instance, name = chosen
        targets = await in_thread(lambda: engine.terminal_targets(instance, name=name))
        target = (
            await self._pick(
                "Which pod?", [Choice(each, each.rpartition("/")[2]) for each in targets]
            )
            if targets
            else None
        )
        if target or not targets:
            await self._open(
                self._name, lambda: engine.terminal(instance, name=name, target=target, tty=True)
            )

    async def logs(self) -> None:
        engine = self._operator.engine()
        workspace = self._workspace
        name = self._name

        def members() -> tuple[Member, ...]:
            badge = workspace.badges.get(name)
            return badge.health.members if badge and badge.health else ()

        health = workspace.badges[name].health
        if health and (health.members or health.summary or health.condition == "unknown"):
            await self._sidebar.open_terminal(f"{name} logs", LogView(members))
            return
        await self._open(f"{name} logs", lambda: engine.logs(name, follow=True))

    async def run_log(self) -> None:
        runs = await in_thread(self._operator.engine().history)
        names = self._parts() or [self._name]
        logs = ("".join(run.log(name) for name in names) for run in runs)
        await self._show(
            f"Last run of {self._name}",
            plain(next(filter(None, logs), "It has not been run from here.")[-50_000:]),
        )

    async def entities(self) -> None:
        wire = self._workspace.selection.wire
        name = self._workspace.selection.cursor
        if not (wire or name):
            raise StackwireError("Select a card or click a wire first.")
        outputs = await in_thread(self._operator.engine().outputs)

        def entity(instance: str, output: str) -> Text:
            from stackwire_engine.state.codec import displayable

            value = getattr(outputs.get(instance), output, None)
            data: Any = displayable(to_tree(value))
            return plain("\n".join(block_lines(data, 2)) if data else "  (nothing yet)")

        node = self._workspace.cards[name].node if name else None
        links = node.links if node else []
        shown = [
            (f"{each.source}.{each.output} → {each.target}.{each.port}", each.source, each.output)
            for each in ([wire] if wire else links)
        ]
        if node and node.unit:
            shown = [
                (f"{node.name}.{output}", node.name, output) for output in node.unit.output_ports
            ] + shown
        choices = [Choice(each, each[0]) for each in shown]
        if chosen := await self._pick("Which output, or wire?", choices):
            await self._show(chosen[0], entity(*chosen[1:]))

    async def manifests(self) -> None:
        from stackwire_engine import render

        graph = self._operator.engine().graph
        name = self._name
        rendering = await in_thread(lambda: render(graph, [name]))
        faults = [f"{each}: {cause}" for each, cause in rendering.failures.items()]
        text = manifests_text(
            each for manifests in rendering.manifests.values() for each in manifests
        )
        await self._show(
            f"Manifests of {name}", plain("\n".join(faults) or text or "It makes no objects.")
        )

    def next_tab(self) -> None:
        self._require_a_pane()
        self._sidebar.enter_next(moves_on=self.has_just_left_a_pane)

    def fill(self) -> None:
        self._require_a_pane()
        self._sidebar.fill_the_screen()

    async def close_tab(self) -> None:
        await self._sidebar.close_terminal()

    @property
    def _name(self) -> str:
        return str(self._workspace.selection.cursor)

    def _require_a_pane(self) -> None:
        if not self._sidebar.terminals:
            raise StackwireError("No terminal or log is open.", "t and l open them on a card.")

    def _parts(self) -> list[str]:
        return [
            name
            for name in self._workspace.knowledge.statuses
            if name == self._name or name.startswith(f"{self._name}/")
        ]

    async def _pick(self, title: str, choices: list[Choice[Any]]) -> Any:
        return (
            choices[0].value if len(choices) == 1 else await self._shell.ask(Picker(title, choices))
        )

    async def _show(self, title: str, body: Text) -> None:
        await self._shell.ask(Question(title, body))

    async def _open(
        self, title: str, launching: Callable[[], AbstractContextManager[Launch]]
    ) -> None:
        """Open a terminal in a new tab.

        Its credential files last until the tab is closed.
        """
        held = ExitStack()
        launch = await in_thread(lambda: held.enter_context(launching()))
        await self._sidebar.open_terminal(title, TerminalView(launch, held.close))


# MERGED stackwire_designer.tui.controllers.watcher: Feeds the cards with live health, and has the actions that only a running instance has.


if TYPE_CHECKING:
    from stackwire_engine import Listener
    from stackwire_engine.inspect.port_forward import PortForward
    from stackwire_engine.views import HealthWatch

# A rollout changes the health of hundreds of cards at once, and keys must come first.
_SECONDS_BETWEEN_PAINTS = 0.3


class HealthController:
    def __init__(self, workspace: Workspace, shell: Host, emit: Listener) -> None:
        self._workspace = workspace
        self._shell = shell
        self._emit = emit
        self._watch: HealthWatch | None = None
        self._graph: Graph | None = None
        self._is_paint_due = False
        self._forwards: dict[str, list[PortForward]] = {}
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
        from stackwire_engine.inspect.port_forward import PortForward, instance_with_ports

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
        meant = instance_with_ports(name, self._graph.dag, healths)
        self._forwards[name] = [
            PortForward(port, health_now, complain) for port in healths[meant].ports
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
            from stackwire_engine.views import HealthWatch  # Slow to import.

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
            healths = watch.propagation.with_inherited(watch.now())
            self._workspace.note_health(healths, watch.propagation.sources_down(healths))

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
