"""What the command line shows and does with live health."""

import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from threading import Event
from typing import Any

import click

from stackwire import Graph, Health, Invalid, StackwireError
from stackwire.graph.model import matching
from stackwire_designer.cli.command import (
    CHANGES_PENDING,
    FAILED,
    Command,
    environment_flags,
    graph_and_name,
    load_graph,
)
from stackwire_designer.cli.progress import progress_display
from stackwire_designer.formatting import escape_controls
from stackwire_engine import Engine, Launch, Listener, PhaseEnded
from stackwire_engine.inspect.port_forward import PortForward, instance_with_ports
from stackwire_engine.reporting.events import InstanceStatus
from stackwire_engine.views import HealthWatch

# MERGED stackwire_designer.cli.live: What the command line shows and does with live health.


class LiveStatus:
    """The health of every instance, as it is now."""

    def __init__(self, graph: Graph, listener: Listener) -> None:
        with HealthWatch(graph, listener) as watch:
            self._healths = watch.propagation.with_inherited(watch.wait_for_reports())
        self._sources_down = watch.propagation.sources_down(self._healths)

    def exit_status(self, statuses: Iterable[InstanceStatus]) -> int:
        healths = self._healths.values()
        if any(each.is_down for each in healths) or any(each.is_due for each in statuses):
            return CHANGES_PENDING
        return FAILED if any(each.condition == "unknown" for each in healths) else 0

    def as_json(self, name: str) -> dict[str, Any]:
        health = self._healths.get(name)
        return {
            "health": health and _health_json(health),
            "source_down": self._sources_down.get(name),
        }

    def verdict(self, name: str) -> str:
        health = self._healths.get(name)
        return f"{health.condition} {health.summary}".strip() if health else ""

    def remarks(self, name: str) -> list[str]:
        health = self._healths.get(name) or Health("well")
        source = self._sources_down.get(name)
        remarks = [
            health.cause,
            source and f"reads {source}, which is down",
            health.restarts and f"restarts: {health.restarts}",
        ]
        return [str(each) for each in remarks if each]


@click.command("port-forward", cls=Command)
@click.argument("words", metavar="[GRAPH] INSTANCE", nargs=-1)
@environment_flags
@click.option(
    "--port",
    "-p",
    "ports",
    multiple=True,
    metavar="[LOCAL:]PORT",
    help="A port's number or name. May be repeated. By default, all.",
)
def port_forward(
    words: tuple[str, ...], env: str | None, sandbox: bool, ports: tuple[str, ...]
) -> None:
    """Lead ports on 127.0.0.1 to an instance, until interrupted, whichever pod it has."""
    graph, name = graph_and_name(words, "INSTANCE")
    loaded = load_graph(graph, env, sandbox)
    matching([name], {**loaded.declared, **loaded.instances})
    with (
        progress_display() as listener,
        HealthWatch(loaded, listener) as watch,
        ExitStack() as held,
    ):
        healths = watch.wait_for_reports()
        meant = instance_with_ports(name, loaded.dag, healths)
        listener(PhaseEnded("plan"))
        forwards = [
            held.enter_context(
                closing(PortForward(each, lambda: watch.now().get(meant), _print_error))
            )
            for each in ports or healths[meant].ports
        ]
        for forward in forwards:
            click.echo(f"Forwarding {forward} of {meant}")
        Event().wait()


def _print_error(text: str) -> None:
    click.echo(escape_controls(text), err=True)


def _health_json(health: Health) -> Mapping[str, Any]:
    members = [
        {"name": each.name, "state": each.state, "ready": each.is_ready, "restarts": each.restarts}
        for each in health.members
    ]
    return {
        "condition": health.condition,
        "summary": health.summary,
        "cause": health.cause,
        "restarts": health.restarts,
        "members": members,
    }


# MERGED stackwire_designer.cli.shells: The commands that start a program for an instance.


class _TrailingCommand(Command):
    """Keeps all that follows `--` apart from the arguments before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:at])
        ctx.params["command"] = args[at + 1 :]
        return rest


@click.command(cls=_TrailingCommand)
@click.argument("words", metavar="[GRAPH] INSTANCE [-- COMMAND...]", nargs=-1)
@environment_flags
@click.option(
    "--name",
    help="Which of the instance's terminals, such as a container's name. By default its first.",
)
@click.option("--target", help="Where, such as the name of a pod. By default, one that is ready.")
def terminal(
    words: tuple[str, ...],
    env: str | None,
    sandbox: bool,
    name: str | None,
    target: str | None,
    command: list[str],
) -> int:
    """Open a shell in an instance's terminal, or run a command there and exit with its status."""
    graph, instance = graph_and_name(words, "INSTANCE [-- COMMAND...]")
    is_tty = sys.stdin.isatty() and sys.stdout.isatty()
    with (
        progress_display() as listener,
        Engine(load_graph(graph, env, sandbox), on_event=listener).terminal(
            instance, command, name=name, target=target, tty=is_tty
        ) as launch,
    ):
        listener(PhaseEnded("plan"))
        return _run_program(launch)


@click.command(cls=Command)
@click.argument("words", metavar="[GRAPH] INSTANCE", nargs=-1)
@environment_flags
@click.option("--follow", "-f", is_flag=True, help="Keep printing.")
@click.option(
    "--run", "of_run", is_flag=True, help="Print the log of its last deploy or destroy instead."
)
def logs(words: tuple[str, ...], env: str | None, sandbox: bool, follow: bool, of_run: bool) -> int:
    """Print the logs of what an instance runs, such as its pods."""
    graph, instance = graph_and_name(words, "INSTANCE")
    with progress_display() as listener:
        engine = Engine(load_graph(graph, env, sandbox), on_event=listener)
        if of_run:
            click.echo(escape_controls(_last_run_log(engine, instance)), nl=False)
            return 0
        with engine.logs(instance, follow=follow) as launch:
            listener(PhaseEnded("plan"))
            return _run_program(launch)


def _last_run_log(engine: Engine, instance: str) -> str:
    for run in engine.history():
        if log := run.log(instance):
            return log
    raise StackwireError(
        f"no run from this folder has a log for '{engine.graph.instance(instance).name}'"
    )


def _run_program(launch: Launch) -> int:
    """Run the program, and return its exit status.

    This process stays, since it holds the credential files.
    """
    try:
        process = subprocess.Popen(launch.argv, env=launch.env)
    except OSError as error:
        raise Invalid(
            f"{launch.argv[0]!r} cannot be run: {error.strerror}", "Check the command."
        ) from None
    # The terminal sends Ctrl-C to both, and it is the program's to act on.
    signal.signal(
        signal.SIGINT,
        signal.SIG_IGN if sys.stdin.isatty() else lambda number, _: process.send_signal(number),
    )
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: process.send_signal(number))
    status = process.wait()
    return status if status >= 0 else 128 - status
