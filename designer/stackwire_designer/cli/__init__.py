"""The `stackwire` and `run-graph` commands."""

import os
import signal
import sys
from importlib import import_module
from keyword import iskeyword
from typing import NoReturn

import click

# Summaries stand here so that `--help` imports no command, and through them neither pydantic nor networkx.
_SECTIONS = {
    "Write": {
        "init": ("authoring", "Write a starter graph."),
        "design": ("design", "Edit and deploy a graph on a canvas."),
        "check": ("authoring", "Report every error in a graph, offline."),
        "rename": ("authoring", "Rename an instance without recreating it."),
        "secret": ("secret", "Keep secrets, encrypted, beside a graph."),
        "units": ("units", "List the units, or describe one."),
        "schema": ("units", "Print the graph file's JSON Schema."),
        "import": ("converting", "Turn manifests into a graph."),
        "render": ("converting", "Turn a graph into manifests, or a diagram."),
    },
    "Deploy": {
        "preview": ("deploying", "Show what a run would do, and why."),
        "run-graph": ("deploying", "Bring the world to the graph."),
        "destroy": ("deploying", "Tear down, in reverse order."),
        "drift": ("deploying", "Show what changed behind Stackwire's back."),
    },
    "Look": {
        "status": ("inspecting", "Show what is deployed."),
        "outputs": ("inspecting", "Print the entities that instances yield."),
        "history": ("inspecting", "List past runs."),
        "terminal": ("shells", "Open an instance's terminal, or run a command in it."),
        "logs": ("shells", "Print an instance's logs."),
    },
    "Upkeep": {
        "forget": ("upkeep", "Drop instances from the state, and leave their objects."),
        "unlock": ("upkeep", "Break the lock of a run that is gone."),
        "sandbox": ("sandbox", "Control the embedded cluster."),
        "completion": ("completion", "Print a script for shell completion."),
        "doctor": ("doctor", "Say which tools are used, and from where."),
    },
}
_COMMANDS = {name: entry for section in _SECTIONS.values() for name, entry in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:10}", summary) for name, (_, summary) in section.items()])


@click.group("stackwire", cls=_LazyGroup)
@click.version_option(package_name="stackwire", message="%(prog)s %(version)s")
def stackwire() -> None:
    """Typed infrastructure units, wired into a graph, each run as its own Pulumi program.

    GRAPH is a graph file, or a folder that holds graph.yaml. It defaults to the current folder.
    """


def main() -> NoReturn:
    _run(stackwire)


def run_graph() -> NoReturn:
    _run(_load("run-graph"))


def _load(name: str) -> click.Command:
    module = import_module(f"{__name__}.{_COMMANDS[name][0]}")
    command: click.Command = getattr(module, name.replace("-", "_") + "_" * iskeyword(name))
    return command


def _run(command: click.Command) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        status = command.main(standalone_mode=False, help_option_names=["-h", "--help"])
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except OSError as error:
        click.echo(f"error: {error.filename or 'output'}: {error.strerror}", err=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    sys.exit(status or 0)
