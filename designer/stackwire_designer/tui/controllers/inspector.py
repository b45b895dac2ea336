"""The actions that look inside an instance: terminals, logs and entities."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from rich.text import Text

from stackwire import Member, StackwireError
from stackwire.document.writing import block_lines
from stackwire.values.tree import to_tree
from stackwire_designer.exports import manifests_text
from stackwire_designer.tui.controllers.operator import Operator
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.dialogs import Choice, Picker, Question, plain
from stackwire_designer.tui.log_view import LogView
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Workspace
from stackwire_designer.tui.sidebar import Sidebar
from stackwire_designer.tui.terminal.widget import TerminalView
from stackwire_engine import Launch


class Inspector:
    def __init__(
        self, workspace: Workspace, shell: Shell, sidebar: Sidebar, operator: Operator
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
