"""The commands that start a program for an instance."""

import signal
import subprocess
import sys

import click

from stackwire import Invalid, StackwireError
from stackwire_designer.cli.command import Command, environment_flags, graph_and_name, load_graph
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.words import inert
from stackwire_engine import Engine, Launch, PhaseEnded


class _WithCommand(Command):
    """Keeps all that follows `--` apart from the arguments before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:at])
        ctx.params["command"] = args[at + 1 :]
        return rest


@click.command(cls=_WithCommand)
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
        shown_progress() as listener,
        Engine(load_graph(graph, env, sandbox), on_event=listener).terminal(
            instance, command, name=name, target=target, tty=is_tty
        ) as launch,
    ):
        listener(PhaseEnded("plan"))
        return _run(launch)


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
    with shown_progress() as listener:
        engine = Engine(load_graph(graph, env, sandbox), on_event=listener)
        if of_run:
            click.echo(inert(_last_run_log(engine, instance)), nl=False)
            return 0
        with engine.logs(instance, follow=follow) as launch:
            listener(PhaseEnded("plan"))
            return _run(launch)


def _last_run_log(engine: Engine, instance: str) -> str:
    for run in engine.history():
        if log := run.log(instance):
            return log
    raise StackwireError(
        f"no run from this folder has a log for '{engine.graph.instance(instance).name}'"
    )


def _run(launch: Launch) -> int:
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
