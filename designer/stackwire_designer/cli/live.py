"""The commands that connect to running instances, and the health that `status --live` shows."""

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


class _TrailingCommand(Command):
    """A command that receives everything after `--` as its `command` parameter."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        separator = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:separator])
        ctx.params["command"] = args[separator + 1 :]
        return rest


@click.command(cls=_TrailingCommand)
@click.argument("words", metavar="[GRAPH] INSTANCE [-- COMMAND...]", nargs=-1)
@environment_flags
@click.option(
    "--name",
    help="Which of the instance's terminals to open, such as a container name. Default: the first.",
)
@click.option(
    "--target",
    help="Where to open the terminal, such as a pod name. Default: a target that is ready.",
)
def terminal(
    words: tuple[str, ...],
    env: str | None,
    sandbox: bool,
    name: str | None,
    target: str | None,
    command: list[str],
) -> int:
    """Open a shell in an instance, or run COMMAND there and exit with its status."""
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


@click.command(cls=_TrailingCommand)
@click.argument("words", metavar="[GRAPH] INSTANCE [-- COMMAND...]", nargs=-1)
@environment_flags
@click.option("--in-cluster", is_flag=True, help="Run COMMAND in a one-off pod of the workload.")
def exec(
    words: tuple[str, ...], env: str | None, sandbox: bool, in_cluster: bool, command: list[str]
) -> int:
    """Run COMMAND on this machine with a workload's variables, and exit with its status.

    The workload's connections and services are forwarded to 127.0.0.1, and the variables point
    there. Without COMMAND, a shell is opened.
    """
    graph, instance = graph_and_name(words, "INSTANCE [-- COMMAND...]")
    is_tty = sys.stdin.isatty() and sys.stdout.isatty()
    with (
        progress_display() as listener,
        Engine(load_graph(graph, env, sandbox), on_event=listener).exec(
            instance, command, in_cluster=in_cluster, tty=is_tty
        ) as launch,
    ):
        listener(PhaseEnded("plan"))
        return _run_program(launch)


@click.command(cls=Command)
@click.argument("words", metavar="[GRAPH] INSTANCE", nargs=-1)
@environment_flags
@click.option("--follow", "-f", is_flag=True, help="Keep printing new lines as they arrive.")
@click.option(
    "--run",
    "of_run",
    is_flag=True,
    help="Print the log of the instance's last deploy or destroy instead.",
)
def logs(words: tuple[str, ...], env: str | None, sandbox: bool, follow: bool, of_run: bool) -> int:
    """Print the logs of an instance's pods or other processes."""
    graph, instance = graph_and_name(words, "INSTANCE")
    with progress_display() as listener:
        engine = Engine(load_graph(graph, env, sandbox), on_event=listener)
        if of_run:
            click.echo(escape_controls(_last_run_log(engine, instance)), nl=False)
            return 0
        with engine.logs(instance, follow=follow) as launch:
            listener(PhaseEnded("plan"))
            return _run_program(launch)


@click.command("port-forward", cls=Command)
@click.argument("words", metavar="[GRAPH] INSTANCE", nargs=-1)
@environment_flags
@click.option(
    "--port",
    "-p",
    "ports",
    multiple=True,
    metavar="[LOCAL:]PORT",
    help="The number or name of a port to forward. May be repeated. Default: all ports.",
)
def port_forward(
    words: tuple[str, ...], env: str | None, sandbox: bool, ports: tuple[str, ...]
) -> None:
    """Forward ports on 127.0.0.1 to an instance, until you press Ctrl-C.

    Forwarding continues when the instance's pods are replaced.
    """
    graph, name = graph_and_name(words, "INSTANCE")
    loaded = load_graph(graph, env, sandbox)
    matching([name], {**loaded.declared, **loaded.instances})
    with (
        progress_display() as listener,
        HealthWatch(loaded, listener) as watch,
        ExitStack() as stack,
    ):
        healths = watch.wait_for_reports()
        target = instance_with_ports(name, loaded.dag, healths)
        listener(PhaseEnded("plan"))
        forwards = [
            stack.enter_context(
                closing(PortForward(port, lambda: watch.now().get(target), _print_error))
            )
            for port in ports or healths[target].ports
        ]
        for forward in forwards:
            click.echo(f"Forwarding {forward} of {target}")
        Event().wait()


class LiveStatus:
    """A snapshot of every instance's live health, formatted for `status --live`."""

    def __init__(self, graph: Graph, listener: Listener) -> None:
        with HealthWatch(graph, listener) as watch:
            self._healths = watch.propagation.with_inherited(watch.wait_for_reports())
        self._sources_down = watch.propagation.sources_down(self._healths)

    def exit_status(self, statuses: Iterable[InstanceStatus]) -> int:
        healths = self._healths.values()
        if any(health.is_down or health.is_serving for health in healths) or any(
            status.is_due for status in statuses
        ):
            return CHANGES_PENDING
        return FAILED if any(health.condition == "unknown" for health in healths) else 0

    def as_json(self, name: str) -> dict[str, Any]:
        health = self._healths.get(name)
        return {
            "health": health and _health_json(health),
            "source_down": self._sources_down.get(name),
        }

    def summary(self, name: str) -> str:
        health = self._healths.get(name)
        return f"{health.condition} {health.summary}".strip() if health else ""

    def details(self, name: str) -> list[str]:
        health = self._healths.get(name) or Health("well")
        source = self._sources_down.get(name)
        details = [
            health.cause,
            source and f"depends on {source}, which is down",
            health.restarts and f"restarts: {health.restarts}",
        ]
        return [str(detail) for detail in details if detail]


def _print_error(text: str) -> None:
    click.echo(escape_controls(text), err=True)


def _health_json(health: Health) -> Mapping[str, Any]:
    members = [
        {
            "name": member.name,
            "state": member.state,
            "ready": member.is_ready,
            "restarts": member.restarts,
        }
        for member in health.members
    ]
    return {
        "condition": health.condition,
        "summary": health.summary,
        "cause": health.cause,
        "restarts": health.restarts,
        "members": members,
    }


def _last_run_log(engine: Engine, instance: str) -> str:
    for run in engine.history():
        if log := run.log(instance):
            return log
    raise StackwireError(
        f"no run from this folder has a log for '{engine.graph.instance(instance).name}'"
    )


def _run_program(launch: Launch) -> int:
    """Run the program as a child process and return its exit status.

    The program cannot replace this process, which has to keep the credential files available.
    """
    try:
        process = subprocess.Popen(launch.argv, env=launch.env)
    except OSError as error:
        raise Invalid(
            f"cannot run the command {launch.argv[0]!r}: {error.strerror}",
            "Check that the program is installed and on PATH.",
        ) from None
    # A terminal sends Ctrl-C to both processes, and only the child should react.
    signal.signal(
        signal.SIGINT,
        signal.SIG_IGN if sys.stdin.isatty() else lambda number, _: process.send_signal(number),
    )
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: process.send_signal(number))
    status = process.wait()
    return status if status >= 0 else 128 - status
