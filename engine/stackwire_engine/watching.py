"""A running watch on an environment's health, for the front ends."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from threading import Condition
from typing import Self

from stackwire import Graph, Health
from stackwire.contract.health import NOT_YET_SEEN
from stackwire_engine.engine import find_location
from stackwire_engine.inspect.health import Consequences, Monitor
from stackwire_engine.reporting.events import Listener
from stackwire_engine.session.startup import open_session
from stackwire_engine.system.cancellation import Cancellation

_SECONDS_TO_SETTLE = 30


class HealthWatch:
    """The health of what was deployed when it was made. `on_change` is called from any thread."""

    def __init__(
        self, graph: Graph, emit: Listener, on_change: Callable[[], None] = lambda: None
    ) -> None:
        self._healths: dict[str, Health] = {}
        self._changed = Condition()
        self._on_change = on_change
        self.consequences = Consequences(graph.dag)
        with ExitStack() as held:
            location = find_location(graph, emit)
            session = held.enter_context(open_session(location, "read", emit, Cancellation(), 1))
            held.enter_context(closing(Monitor(session, self._note)))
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

    def settled(self) -> dict[str, Health]:
        """Like `now`, once every instance has been seen or a while has passed."""
        with self._changed:
            self._changed.wait_for(
                lambda: NOT_YET_SEEN not in self._healths.values(), _SECONDS_TO_SETTLE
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
