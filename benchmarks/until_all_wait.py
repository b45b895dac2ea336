"""Runs a graph until all its workloads wait at once, and then stops it.

Usage: python -m benchmarks.until_all_wait GRAPH
"""

import sys
from contextlib import suppress

from benchmarks.contenders import PARALLEL
from stackwire import load
from stackwire_engine import Engine, Event, Interrupted, Progress


def main(folder: str) -> None:
    graph = load(folder)
    yet_to_wait = graph.instances.keys() - {"cluster"}

    def hear(event: Event) -> None:
        if isinstance(event, Progress) and event.instance in yet_to_wait:
            yet_to_wait.remove(event.instance)
            if not yet_to_wait:
                engine.cancel()

    engine = Engine(graph, parallel=PARALLEL, on_event=hear)
    with suppress(Interrupted):
        engine.run()
    if yet_to_wait:
        sys.exit(f"these never waited: {', '.join(yet_to_wait)}")


if __name__ == "__main__":
    main(sys.argv[1])
