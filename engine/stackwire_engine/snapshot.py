"""The state as it was read once, for a front end whose graph changes more often than its state."""

from stackwire import Graph
from stackwire_engine.engine import find_location
from stackwire_engine.inspect.status import statuses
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
        return statuses(Roster(find_location(graph, self._emit).graph, self._store))
