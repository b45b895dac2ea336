"""The state as it was read once, for a front end whose graph changes more often than its state."""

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

# MERGED stackwire_engine.snapshot: The state as it was read once, for a front end whose graph changes more often than its state.


class StateSnapshot:
    """Reads a graph's state when it is made, and never again."""

    def __init__(self, graph: Graph, emit: Listener) -> None:
        self._emit = emit
        with open_session(find_location(graph, emit), "read", emit, Cancellation(), 1) as session:
            self._store = session.store

    def statuses(self, graph: Graph) -> dict[str, InstanceStatus]:
        """Return what `Engine.status` would have, for this version of the graph."""
        return statuses(self._roster(graph))

    def args(self, graph: Graph, name: str) -> Args | None:
        """Return an instance's args with the deployed vars and outputs. None if one is missing."""
        roster = self._roster(graph)
        instance = roster.graph.instances.get(name)
        if instance:
            return recorded_args(roster, roster.instances[instance.id])
        composite = roster.graph.declared.get(name)
        return composite.args if composite and not unresolved_args_of(composite) else None

    def _roster(self, graph: Graph) -> GraphState:
        return GraphState(find_location(graph, self._emit).graph_to_run(self._store), self._store)


# MERGED stackwire_engine.watching: A running watch on an environment's health, for the front ends.


_FIRST_REPORT_TIMEOUT_SECONDS = 30


class HealthWatch:
    """The health of what was deployed when it was made. `on_change` is called from any thread."""

    def __init__(
        self, graph: Graph, emit: Listener, on_change: Callable[[], None] = lambda: None
    ) -> None:
        self._healths: dict[str, Health] = {}
        self._changed = Condition()
        self._on_change = on_change
        self.propagation = HealthPropagation(graph.dag)
        with ExitStack() as held:
            location = find_location(graph, emit)
            session = held.enter_context(open_session(location, "read", emit, Cancellation(), 1))
            held.enter_context(closing(HealthMonitor(session, self._note)))
            self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()

    def now(self) -> dict[str, Health]:
        """Return the health of each instance that has one, by name."""
        with self._changed:
            return dict(self._healths)

    def wait_for_reports(self) -> dict[str, Health]:
        """Like `now`, once every instance has been seen or a while has passed."""
        with self._changed:
            self._changed.wait_for(
                lambda: NOT_YET_REPORTED not in self._healths.values(),
                _FIRST_REPORT_TIMEOUT_SECONDS,
            )
            return dict(self._healths)

    def _note(self, name: str, health: Health | None) -> None:
        with self._changed:
            has_changed = self._healths.get(name) != health
            if health:
                self._healths[name] = health
            else:
                self._healths.pop(name, None)
            self._changed.notify_all()
        if has_changed:
            self._on_change()
