"""Works through a DAG. A node starts the moment that all before it have succeeded."""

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
    """Call `work` for each node, in threads.

    Nodes after one for which it returns False are left out.
    """
    finished = Event()
    errors: list[BaseException] = []

    def coordinate() -> None:
        try:
            _Dispatcher(dag, work, parallel, cancellation, errors).run()
        finally:
            finished.set()

    # The calling thread only waits, so that Ctrl-C never lands in the middle of bookkeeping.
    Thread(target=coordinate, daemon=True).start()
    give_up = float("inf")
    is_interrupted = False
    while time.monotonic() < give_up:
        try:
            # In here, since the next Ctrl-C may come while this one is reported.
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
    """Let another node have this thread's place, while this one only waits."""
    dispatcher: _Dispatcher | None = getattr(_thread, "dispatcher", None)
    if dispatcher is None or dispatcher.parallel == 1:
        yield
        return
    dispatcher.news.put(dispatcher.free_a_place)
    try:
        yield
    finally:
        has_a_place = Event()
        dispatcher.news.put(partial(dispatcher.returning.append, has_a_place))
        has_a_place.wait()


class _Dispatcher:
    """Hands out the places. Only its own thread changes it: the others send it what to do."""

    def __init__(
        self,
        dag: Dag,
        work: Callable[[str], bool],
        parallel: int,
        cancellation: Cancellation,
        errors: list[BaseException],
    ) -> None:
        self.parallel = parallel
        self.news: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.returning: list[Event] = []
        """Of the threads that have stepped aside, and want a place again."""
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
                Thread(target=self._attempt, args=[node], daemon=True).start()
            if not self._unfinished:
                return
            self.news.get()()

    def free_a_place(self) -> None:
        self._free += 1

    @property
    def _is_stopping(self) -> bool:
        return bool(self._errors) or self._cancellation.stop.is_set()

    def _attempt(self, node: str) -> None:
        _thread.dispatcher = self
        has_succeeded = False
        try:
            has_succeeded = self._work(node)
        except BaseException as error:
            self._errors.append(error)
        self.news.put(partial(self._finish, node, has_succeeded))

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
