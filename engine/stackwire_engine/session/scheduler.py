"""Works through a DAG. A node starts the moment that all before it have succeeded."""

import heapq
import time
from collections.abc import Callable
from queue import SimpleQueue
from threading import Event, Thread

from stackwire.graph.dag import Dag, in_order
from stackwire_engine.system.cancellation import Cancellation

_WAIT_AFTER_KILL = 5


def work_through(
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
            _dispatch(dag, work, parallel, cancellation, errors)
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


def _dispatch(
    dag: Dag,
    work: Callable[[str], bool],
    parallel: int,
    cancellation: Cancellation,
    errors: list[BaseException],
) -> None:
    rank = _longest_chain_first(dag)
    waiting_for = dict(dag.in_degree)
    ready = sorted((rank[node], node) for node, count in waiting_for.items() if not count)
    results: SimpleQueue[tuple[str, bool]] = SimpleQueue()

    def attempt(node: str) -> None:
        try:
            results.put((node, work(node)))
        except BaseException as error:
            errors.append(error)
            results.put((node, False))

    running = 0
    while True:
        while ready and running < parallel and not errors and not cancellation.stop.is_set():
            Thread(target=attempt, args=[heapq.heappop(ready)[1]], daemon=True).start()
            running += 1
        if not running:
            return
        node, succeeded = results.get()
        running -= 1
        for successor in dag.successors(node) if succeeded else ():
            waiting_for[successor] -= 1
            if not waiting_for[successor]:
                heapq.heappush(ready, (rank[successor], successor))


def _longest_chain_first(dag: Dag) -> dict[str, tuple[int, int]]:
    chain: dict[str, int] = {}
    for node in reversed(in_order(dag)):
        chain[node] = 1 + max((chain[successor] for successor in dag.successors(node)), default=0)
    return {node: (-chain[node], position) for position, node in enumerate(dag)}
