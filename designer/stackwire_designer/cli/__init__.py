"""The `stackwire` and `run-graph` commands."""

import gc
import sys

from stackwire_designer.cli.overview import help_text


def main() -> int:
    if sys.argv[1:] in (["--help"], ["-h"]):
        print(help_text())
        return 0
    return _run(None)


def run_graph() -> int:
    return _run("run-graph")


def _run(name: str | None) -> int:
    gc.set_threshold(200_000)  # Imports create many objects but no garbage.
    from stackwire_designer.cli.dispatch import dispatch

    status = dispatch(name)
    gc.freeze()  # Skips the garbage collection at exit.
    return status
