"""Read-only views of an environment for the front ends: a state snapshot and a health watch."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from threading import Condition
from typing import Self

from stackwire import Args, Graph, Health
from stackwire.contract.health import NOT_YET_REPORTED
from stackwire.graph.model import unresolved_args_of
from stackwire_engine.engine import find_location
from stackwire_engine.inspect.health import HealthMonitor, HealthPropagation
from stackwire_engine.inspect.status import recorded_args, statuses
from stackwire_engine.reporting.events import InstanceStatus, Listener
from stackwire_engine.session.session import GraphState, open_session
from stackwire_engine.system import Cancellation

_FIRST_REPORT_TIMEOUT_SECONDS = 30


class StateSnapshot:
    """An environment's state, read once, to compare with a graph that is being edited."""

    def __init__(self, graph: Graph, emit: Listener) -> None:
        self._emit = emit
        with open_session(find_location(graph, emit), "read", emit, Cancellation(), 1) as session:
            self._store = session.store

    def statuses(self, graph: Graph) -> dict[str, InstanceStatus]:
        """Return what `Engine.status` would report for this version of the graph."""
        return statuses(self._graph_state(graph))

    def args(self, graph: Graph, name: str) -> Args | None:
        """Return an instance's args, filled in with the deployed vars and outputs.

        Returns None if a var or an output that the args need has no value.
        """
        graph_state = self._graph_state(graph)
        instance = graph_state.graph.instances.get(name)
        if instance:
            return recorded_args(graph_state, graph_state.instances[instance.id])
        composite = graph_state.graph.declared.get(name)
        return composite.args if composite and not unresolved_args_of(composite) else None

    def _graph_state(self, graph: Graph) -> GraphState:
        return GraphState(find_location(graph, self._emit).graph_to_run(self._store), self._store)


class HealthWatch:
    """Watches the health of the instances that are deployed when the watch starts.

    `on_change` may be called from any thread.
    """

    def __init__(
        self, graph: Graph, emit: Listener, on_change: Callable[[], None] = lambda: None
    ) -> None:
        self._healths: dict[str, Health] = {}
        self._changed = Condition()
        self._on_change = on_change
        self.propagation = HealthPropagation(graph.dag)
        with ExitStack() as resources:
            location = find_location(graph, emit)
            session = resources.enter_context(
                open_session(location, "read", emit, Cancellation(), 1)
            )
            resources.enter_context(closing(HealthMonitor(session, self._on_health)))
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def now(self) -> dict[str, Health]:
        """Return the current health of each instance that reports health, by instance name."""
        with self._changed:
            return dict(self._healths)

    def wait_for_reports(self) -> dict[str, Health]:
        """Wait up to 30 seconds for every instance's first health report, then return `now()`."""
        with self._changed:
            self._changed.wait_for(
                lambda: NOT_YET_REPORTED not in self._healths.values(),
                _FIRST_REPORT_TIMEOUT_SECONDS,
            )
            return dict(self._healths)

    def _on_health(self, name: str, health: Health | None) -> None:
        with self._changed:
            has_changed = self._healths.get(name) != health
            if health:
                self._healths[name] = health
            else:
                self._healths.pop(name, None)
            self._changed.notify_all()
        if has_changed:
            self._on_change()
