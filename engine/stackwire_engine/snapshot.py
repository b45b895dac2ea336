"""The state as it was read once, for a front end whose graph changes more often than its state."""

from stackwire import Args, Graph
from stackwire.graph.model import open_args_of
from stackwire_engine.engine import find_location
from stackwire_engine.inspect.status import recorded_args, statuses
from stackwire_engine.reporting.events import Listener
from stackwire_engine.reporting.results import InstanceStatus
from stackwire_engine.session.roster import Roster
from stackwire_engine.session.startup import open_session
from stackwire_engine.system.cancellation import Cancellation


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
        return composite.args if composite and not open_args_of(composite) else None

    def _roster(self, graph: Graph) -> Roster:
        return Roster(find_location(graph, self._emit).graph_to_run(self._store), self._store)
