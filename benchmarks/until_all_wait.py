"""Runs a graph until every workload is waiting for its pods, and then cancels the run.

Usage: python -m benchmarks.until_all_wait GRAPH
"""

import sys
from contextlib import suppress

from benchmarks.contenders import PARALLEL
from stackwire import load
from stackwire_engine import Engine, Event, Interrupted, Progress


def main(folder: str) -> None:
    graph = load(folder)
    not_waiting = graph.instances.keys() - {"cluster"}

    def on_event(event: Event) -> None:
        if isinstance(event, Progress) and event.instance in not_waiting:
            not_waiting.remove(event.instance)
            if not not_waiting:
                engine.cancel()

    engine = Engine(graph, parallel=PARALLEL, on_event=on_event)
    with suppress(Interrupted):
        engine.run()
    if not_waiting:
        sys.exit(f"these instances never started waiting: {', '.join(not_waiting)}")


if __name__ == "__main__":
    main(sys.argv[1])
