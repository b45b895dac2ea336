"""Checks a workspace's graph off the screen's thread, and compares it with the state."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from stackwire import Graph, StackwireError
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Workspace
from stackwire_engine import Listener

if TYPE_CHECKING:
    from stackwire_engine.snapshot import StateSnapshot


class Checker:
    """Reads the backend once for a graph's name and environment, and not again at each edit."""

    def __init__(
        self,
        workspace: Workspace,
        emit: Listener,
        on_state: Callable[[Graph], None] = lambda _: None,
    ) -> None:
        self._workspace = workspace
        self._emit = emit
        self._on_state = on_state
        """Is called when the state is read anew, or its instances have other names."""
        self._deployed: object = None
        self._source: tuple[str, str, str | None] | None = None
        self._reading: asyncio.Future[StateSnapshot]

    async def check(self) -> None:
        workspace = self._workspace
        environment = workspace.environment
        text = workspace.text
        graph, problems = await in_thread(lambda: workspace.document.check(environment, text))
        workspace.note_check(graph, problems)
        if graph:
            snapshot = await self._snapshot(graph)
            workspace.knowledge.args_of = snapshot.args
            statuses = await in_thread(lambda: snapshot.statuses(graph))
            workspace.note_statuses(statuses)
            names = [name for name, each in statuses.items() if each.state != "not deployed"]
            if (snapshot, names) != self._deployed or workspace.knowledge.healths is None:
                self._deployed = snapshot, names
                self._on_state(graph)

    def forget_state(self) -> None:
        """Have the next check read the backend, since a command may have changed it."""
        self._source = None

    async def _snapshot(self, graph: Graph) -> StateSnapshot:
        source = graph.name, graph.environment, graph.backend
        if source != self._source:
            self._source = source
            self._reading = asyncio.ensure_future(in_thread(lambda: self._read(graph)))
        try:
            # A later edit cancels this check, and its own then waits for the same reading.
            return await asyncio.shield(self._reading)
        except StackwireError:
            self.forget_state()
            raise

    def _read(self, graph: Graph) -> StateSnapshot:
        # Slow to import, and the first paint does without it.
        from stackwire_engine.snapshot import StateSnapshot

        return StateSnapshot(graph, self._emit)
