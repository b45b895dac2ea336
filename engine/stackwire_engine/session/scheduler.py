"""Runs work over a DAG in parallel. A node starts as soon as all its predecessors succeed."""

import heapq
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread, local

from stackwire.graph.dag import Dag, in_order
from stackwire_engine.system import Cancellation

_WAIT_AFTER_KILL = 5
_thread = local()


def run_dag(
    dag: Dag,
    work: Callable[[str], bool],
    parallel: int,
    cancellation: Cancellation,
    on_interrupt: Callable[[], None],
) -> None:
    """Call `work` for each node of the DAG, in up to `parallel` threads at a time.

    If `work` returns False for a node, the node's descendants are skipped.
    """
    finished = Event()
    errors: list[BaseException] = []

    def coordinate() -> None:
        try:
            _Dispatcher(dag, work, parallel, cancellation, errors).run()
        finally:
            finished.set()

    # The calling thread only waits, so that Ctrl-C never interrupts the dispatcher's bookkeeping.
    Thread(target=coordinate, daemon=True).start()
    give_up = float("inf")
    is_interrupted = False
    while time.monotonic() < give_up:
        try:
            # Inside the `try`, because a second Ctrl-C may arrive while the first is reported.
            if is_interrupted:
                is_interrupted = False
                on_interrupt()
            if finished.wait(0.1):
                break
            if cancellation.kill.is_set():
                give_up = min(give_up, time.monotonic() + _WAIT_AFTER_KILL)
        except KeyboardInterrupt:
            is_interrupted = True
    if errors:
        raise errors[0]


@contextmanager
def slot_released() -> Iterator[None]:
    """Release this thread's concurrency slot while it waits, so that another node can start."""
    dispatcher: _Dispatcher | None = getattr(_thread, "dispatcher", None)
    if dispatcher is None or dispatcher.parallel == 1:
        yield
        return
    dispatcher.inbox.put(dispatcher.free_slot)
    try:
        yield
    finally:
        has_slot = Event()
        dispatcher.inbox.put(partial(dispatcher.returning.append, has_slot))
        has_slot.wait()


class _Dispatcher:
    """Assigns concurrency slots to the DAG's nodes.

    Only the dispatcher's own thread changes its state. Other threads send it callbacks through a
    queue.
    """

    def __init__(
        self,
        dag: Dag,
        work: Callable[[str], bool],
        parallel: int,
        cancellation: Cancellation,
        errors: list[BaseException],
    ) -> None:
        self.parallel = parallel
        self.inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.returning: list[Event] = []
        """One event for each thread that has released its slot and is waiting to get one back."""
        self._dag = dag
        self._work = work
        self._cancellation = cancellation
        self._errors = errors
        self._rank = _longest_chain_first(dag)
        self._waiting_for = dict(dag.in_degree)
        first = (node for node, count in self._waiting_for.items() if not count)
        self._ready = sorted((self._rank[node], node) for node in first)
        self._free = parallel
        self._unfinished = 0

    def run(self) -> None:
        while True:
            while self._free and self.returning:
                self._free -= 1
                self.returning.pop(0).set()
            while self._free and self._ready and not self._is_stopping:
                self._free -= 1
                self._unfinished += 1
                node = heapq.heappop(self._ready)[1]
                Thread(target=self._run_node, args=[node], daemon=True).start()
            if not self._unfinished:
                return
            self.inbox.get()()

    def free_slot(self) -> None:
        self._free += 1

    @property
    def _is_stopping(self) -> bool:
        return bool(self._errors) or self._cancellation.stop.is_set()

    def _run_node(self, node: str) -> None:
        _thread.dispatcher = self
        has_succeeded = False
        try:
            has_succeeded = self._work(node)
        except BaseException as error:
            self._errors.append(error)
        self.inbox.put(partial(self._finish, node, has_succeeded))

    def _finish(self, node: str, has_succeeded: bool) -> None:
        self._free += 1
        self._unfinished -= 1
        for successor in self._dag.successors(node) if has_succeeded else ():
            self._waiting_for[successor] -= 1
            if not self._waiting_for[successor]:
                heapq.heappush(self._ready, (self._rank[successor], successor))


def _longest_chain_first(dag: Dag) -> dict[str, tuple[int, int]]:
    chain: dict[str, int] = {}
    for node in reversed(in_order(dag)):
        chain[node] = 1 + max((chain[successor] for successor in dag.successors(node)), default=0)
    return {node: (-chain[node], position) for position, node in enumerate(dag)}
