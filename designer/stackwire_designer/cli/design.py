"""Starts the designer."""

import os
import signal
import sys
import threading
from pathlib import Path

import click

from stackwire import GraphError, Invalid
from stackwire.graph.load import locate
from stackwire_designer.cli.command import (
    Command,
    environment_flags,
    environment_of,
    given_vars,
    graph_argument,
)
from stackwire_designer.tui.app import Designer


@click.command(cls=Command)
@graph_argument
@environment_flags
@click.option(
    "--read-only", is_flag=True, help="Look and preview; change nothing, and open no terminal."
)
def design(graph: str, env: str | None, sandbox: bool, read_only: bool) -> int:
    """Edit and deploy a graph on a canvas. If there is none yet, saving makes it."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Invalid("the designer needs a terminal", "In scripts, use `stackwire run-graph`.")
    try:
        path = locate(Path(graph))
    except GraphError:
        path = Path(graph) if Path(graph).suffix in (".yaml", ".yml") else Path(graph, "graph.yaml")
    designer = Designer(
        path, environment_of(env, sandbox), read_only=read_only, given_vars=given_vars()
    )
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: designer.exit(return_code=130))
    threading.excepthook = _survive_closed_terminal
    designer.run()
    return designer.return_code or 0


def _survive_closed_terminal(failure: threading.ExceptHookArgs) -> None:
    """Have Textual's writer go on, into nothing, once the terminal is closed.

    Without it the queue of output fills up, and the designer never ends.
    """
    thread = failure.thread
    if thread and thread.name == "textual-output" and issubclass(failure.exc_type, OSError):
        nothing = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(nothing, descriptor)
        thread.run()
    else:
        threading.__excepthook__(failure)
