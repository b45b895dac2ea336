"""The `design` command, which starts the designer."""

import os
import signal
import sys
import threading
from contextlib import suppress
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
    "--read-only",
    is_flag=True,
    help="Allow only viewing and previewing: no changes, and no terminals.",
)
@click.option("--web", is_flag=True, help="Serve the designer to a browser on this machine.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="With --web, the port to listen on. Default: any free port.",
)
def design(
    graph: str, env: str | None, sandbox: bool, read_only: bool, web: bool, port: int
) -> int:
    """Edit and deploy a graph in the designer, a terminal UI.

    If the graph file does not exist, saving creates it.
    """
    if web:
        from stackwire_designer.web import serve  # Slow to import.

        flags = [f"--env={environment_of(env, sandbox)}", *["--read-only"] * read_only]
        flags += [f"--var={name}={value}" for name, value in given_vars().items()]
        command = [sys.executable, "-Pm", "stackwire_designer", "design", *flags, "--", graph]
        serve(command, port, lambda url: click.echo(f"Open {url}\nPress Ctrl-C to stop."))
        return 0
    if not ((sys.stdin.isatty() and sys.stdout.isatty()) or "TEXTUAL_DRIVER" in os.environ):
        raise Invalid(
            "the designer needs a terminal, but standard input or output is redirected",
            "Pass --web to use a browser. In scripts, use `stackwire run-graph`.",
        )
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
    if report := designer.deployment.unfinished_report():
        with suppress(OSError):
            click.echo(report, err=True)
    return designer.return_code or 0


def _survive_closed_terminal(failure: threading.ExceptHookArgs) -> None:
    """Restart Textual's output thread, writing to /dev/null, if the terminal has been closed.

    Otherwise the output queue fills up and the designer never exits.
    """
    thread = failure.thread
    if thread and thread.name == "textual-output" and issubclass(failure.exc_type, OSError):
        devnull = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(devnull, descriptor)
        thread.run()
    else:
        threading.__excepthook__(failure)
