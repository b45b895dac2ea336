"""The designer actions on deployed instances: terminals, logs, outputs, health and pods."""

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

if TYPE_CHECKING:
    from stackwire_engine import Listener
    from stackwire_engine.inspect.port_forward import PortForward
    from stackwire_engine.views import HealthWatch

# A rollout can change hundreds of cards at once. Limit repaints to keep keys responsive.
_SECONDS_BETWEEN_PAINTS = 0.3


class InspectController:
    """The actions that show an instance's terminal, logs, outputs and manifests."""

    def __init__(
        self, workspace: Workspace, host: Host, sidebar: Sidebar, deployment: DeployController
    ) -> None:
        self._workspace = workspace
        self._host = host
        self._sidebar = sidebar
        self._deployment = deployment
        self.has_just_left_a_pane = False
        """True if the user's last action was to leave a terminal or log pane with ctrl+]."""

    async def terminal(self) -> None:
        engine = self._deployment.engine()
        offered = [
            (name, terminal)
            for name in self._parts()
            for terminal in self._workspace.facts.statuses[name].terminals
        ]
        if not offered:
            raise StackwireError(
                f"{self._name} has no terminal in this environment.",
                "Select a deployed cluster or workload.",
            )
        if not (
            chosen := await self._pick(
                "Which container?", [Choice(pair, pair[1], pair[0]) for pair in offered]
            )
        ):
            return
        instance, name = chosen
        targets = await in_thread(lambda: engine.terminal_targets(instance, name=name))
        target = (
            await self._pick("Which pod?", [Choice(pod, pod.rpartition("/")[2]) for pod in targets])
            if targets
            else None
        )
        if target or not targets:
            await self._open(
                self._name, lambda: engine.terminal(instance, name=name, target=target, tty=True)
            )

    async def logs(self) -> None:
        engine = self._deployment.engine()
        workspace = self._workspace
        name = self._name

        def members() -> tuple[Member, ...]:
            badge = workspace.badges.get(name)
            return badge.health.members if badge and badge.health else ()

        health = workspace.badges[name].health
        if health and (health.members or health.summary or health.condition == "unknown"):
            await self._sidebar.open_pane(f"{name} logs", LogView(members))
            return
        await self._open(f"{name} logs", lambda: engine.logs(name, follow=True))

    async def run_log(self) -> None:
        runs = await in_thread(self._deployment.engine().history)
        names = self._parts() or [self._name]
        logs = ("".join(run.log(name) for name in names) for run in runs)
        await self._show(
            f"Last run of {self._name}",
            plain(
                next(filter(None, logs), "This folder has no run log for the instance.")[-50_000:]
            ),
        )

    async def entities(self) -> None:
        wire = self._workspace.selection.wire
        name = self._workspace.selection.cursor
        if not (wire or name):
            raise StackwireError("Select a card or click a wire first.")
        outputs = await in_thread(self._deployment.engine().outputs)

        def entity(instance: str, output: str) -> Text:
            from stackwire_engine.state.codec import displayable

            value = getattr(outputs.get(instance), output, None)
            data: Any = displayable(to_tree(value))
            return plain("\n".join(block_lines(data, 2)) if data else "  (nothing yet)")

        node = self._workspace.cards[name].node if name else None
        links = node.links if node else []
        shown = [
            (f"{link.source}.{link.output} → {link.target}.{link.port}", link.source, link.output)
            for link in ([wire] if wire else links)
        ]
        if node and node.unit:
            shown = [
                (f"{node.name}.{output}", node.name, output) for output in node.unit.output_ports
            ] + shown
        choices = [Choice(entry, entry[0]) for entry in shown]
        if chosen := await self._pick("Which output, or wire?", choices):
            await self._show(chosen[0], entity(*chosen[1:]))

    async def manifests(self) -> None:
        from stackwire_engine import render

        graph = self._deployment.engine().graph
        name = self._name
        rendering = await in_thread(lambda: render(graph, [name]))
        errors = [f"{instance}: {cause}" for instance, cause in rendering.failures.items()]
        text = manifests_text(
            manifest for manifests in rendering.manifests.values() for manifest in manifests
        )
        await self._show(
            f"Manifests of {name}",
            plain("\n".join(errors) or text or f"{name} creates no Kubernetes objects."),
        )

    def next_tab(self) -> None:
        self._require_a_pane()
        self._sidebar.focus_next_pane(advance=self.has_just_left_a_pane)

    def fill(self) -> None:
        self._require_a_pane()
        self._sidebar.toggle_full_screen()

    async def close_tab(self) -> None:
        await self._sidebar.close_pane()

    @property
    def _name(self) -> str:
        return str(self._workspace.selection.cursor)

    def _require_a_pane(self) -> None:
        if not self._sidebar.panes:
            raise StackwireError(
                "No terminal or log is open.",
                "Select a card, then press t for a terminal or l for logs.",
            )

    def _parts(self) -> list[str]:
        return [
            name
            for name in self._workspace.facts.statuses
            if name == self._name or name.startswith(f"{self._name}/")
        ]

    async def _pick(self, title: str, choices: list[Choice[Any]]) -> Any:
        return (
            choices[0].value if len(choices) == 1 else await self._host.ask(Picker(title, choices))
        )

    async def _show(self, title: str, body: Text) -> None:
        await self._host.ask(Question(title, body))

    async def _open(
        self, title: str, launching: Callable[[], AbstractContextManager[Launch]]
    ) -> None:
        """Open a terminal in a new sidebar tab.

        The terminal's temporary credential files exist until the tab is closed.
        """
        held = ExitStack()
        launch = await in_thread(lambda: held.enter_context(launching()))
        await self._sidebar.open_pane(title, TerminalView(launch, held.close))


class HealthController:
    """Shows live health on the cards, and restarts pods, deletes pods and forwards ports."""

    def __init__(self, workspace: Workspace, host: Host, emit: Listener) -> None:
        self._workspace = workspace
        self._host = host
        self._emit = emit
        self._watch: HealthWatch | None = None
        self._graph: Graph | None = None
        self._is_paint_due = False
        self._forwards: dict[str, list[PortForward]] = {}
        workspace.subscribe(self._close_if_environment_changed)

    def follow(self, graph: Graph) -> None:
        """Restart the health watch for the graph's currently deployed instances."""
        self._stop_watching()
        self._graph = graph
        if all(
            status.state == "not deployed" for status in self._workspace.facts.statuses.values()
        ):
            self._workspace.set_health({}, {})
        else:
            self._host.run_task(self._begin(graph))

    def close(self) -> None:
        self._stop_watching()
        for name in list(self._forwards):
            self._stop_forwarding(name)

    async def restart(self) -> None:
        name, health = self._selected()
        if not health.restart:
            raise StackwireError(f"{name} has no pods to restart.", health.cause)
        if await self._confirm("Restart", f"Replace the pods of {name}, as a rollout does?"):
            await in_thread(health.restart)
            self._host.show_message(f"Restarting {name}.")

    async def delete_pod(self) -> None:
        name, health = self._selected()
        choices = [
            Choice(member, member.name, member.state) for member in health.members if member.delete
        ]
        if not choices:
            raise StackwireError(f"{name} has no pods.", health.cause)
        picker = Picker("Which pod?", choices)
        pod = await self._host.ask(picker) if len(choices) > 1 else choices[0].value
        if pod and pod.delete and await self._confirm("Delete", f"Delete the pod {pod.name}?"):
            await in_thread(pod.delete)
            self._host.show_message(f"Deleted {pod.name}.")

    async def describe(self) -> None:
        name, health = self._selected()
        labels = list(health.descriptions)
        if not labels:
            raise StackwireError(f"{name} has no objects to describe.", health.cause)
        picker = Picker("Describe", [Choice(label, label) for label in labels])
        if label := labels[0] if len(labels) == 1 else await self._host.ask(picker):
            text = await in_thread(health.descriptions[label])
            await self._host.ask(Question(label, plain(text)))

    def port_forward(self) -> None:
        from stackwire_engine.inspect.port_forward import PortForward, instance_with_ports

        name = str(self._workspace.selection.cursor)
        if name in self._forwards:
            self._stop_forwarding(name)
            self._host.show_message(f"Stopped forwarding ports to {name}.")
            return
        if not (self._graph and self._watch):
            raise StackwireError("Nothing is deployed in this environment.")

        def show_error(text: str) -> None:
            self._host.call_later(lambda: self._host.show_message(text, is_error=True))

        def health_now() -> Health | None:
            return self._watch.now().get(target) if self._watch else None

        healths = self._watch.now()
        target = instance_with_ports(name, self._graph.dag, healths)
        self._forwards[name] = [
            PortForward(port, health_now, show_error) for port in healths[target].ports
        ]
        self._publish_forwards()
        self._host.show_message(
            "\n".join(f"Forwarding {forward} of {target}" for forward in self._forwards[name])
        )

    def _selected(self) -> tuple[str, Health]:
        name = str(self._workspace.selection.cursor)
        health = self._workspace.badges[name].health
        if not health:
            raise StackwireError(f"{name} has nothing running in this environment.")
        return name, health

    async def _confirm(self, verb: str, question: str) -> bool:
        title = f"{verb} in {self._workspace.environment}?"
        return (
            await self._host.ask(Question(title, plain(question), [verb, "Cancel"], dangerous=True))
            == verb
        )

    async def _begin(self, graph: Graph) -> None:
        def started() -> HealthWatch:
            from stackwire_engine.views import HealthWatch  # Slow to import.

            return HealthWatch(graph, self._emit, self._schedule_paint)

        watch = await in_thread(started)
        if self._graph is graph and not self._watch:
            self._watch = watch
            await self._paint()
        else:
            watch.close()

    def _schedule_paint(self) -> None:
        """Schedule a repaint after a health change. This is safe to call from any thread."""
        if not self._is_paint_due:
            self._is_paint_due = True
            self._host.call_later(lambda: self._host.run_task(self._paint(_SECONDS_BETWEEN_PAINTS)))

    async def _paint(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        self._is_paint_due = False
        if watch := self._watch:
            healths = watch.propagation.with_inherited(watch.now())
            self._workspace.set_health(healths, watch.propagation.sources_down(healths))

    def _close_if_environment_changed(self, _: Change) -> None:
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
        self._publish_forwards()

    def _publish_forwards(self) -> None:
        self._workspace.set_forwards(
            {name: list(map(str, forwards)) for name, forwards in self._forwards.items()}
        )
