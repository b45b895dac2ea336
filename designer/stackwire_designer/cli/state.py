"""The commands that change the state alone."""

import click

from stackwire_designer.cli.command import (
    Command,
    ask,
    environment_only_flags,
    graph_argument,
    json_flag,
    load_graph,
    lock_timeout_flag,
    yes_flag,
)
from stackwire_designer.cli.deploying import confirmation, finish, perform
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.words import inert
from stackwire_engine import Engine


@click.command(cls=Command)
@click.argument("graph")
@click.argument("instances", metavar="INSTANCE...", nargs=-1, required=True)
@environment_only_flags
@json_flag
@yes_flag
@lock_timeout_flag
def forget(
    graph: str, instances: tuple[str, ...], env: str | None, sandbox: bool, as_json: bool, yes: bool
) -> int:
    """Drop instances from the state. Their objects stay, and from then on count as someone
    else's.
    """
    confirm = None if yes else confirmation("Forget this?")
    outcome = perform(
        graph, env, sandbox, as_json, None, lambda engine: engine.forget(instances, confirm=confirm)
    )
    return finish(
        outcome, as_json, f"Forgot {', '.join(outcome.instances)}. The objects are still there."
    )


@click.command(cls=Command)
@graph_argument
@environment_only_flags
@yes_flag
def unlock(graph: str, env: str | None, sandbox: bool, yes: bool) -> None:
    """Break an environment's lock, and Pulumi's locks on its stacks. Be sure that the run is
    gone.
    """

    def confirm(holders: list[str]) -> bool:
        return ask(f"Locked by {', '.join(holders) or 'no Stackwire run'}. Break every lock?")

    with shown_progress() as listener:
        holders = Engine(load_graph(graph, env, sandbox), on_event=listener).unlock(
            confirm=None if yes else confirm
        )
    click.echo(f"Broke the lock of {', '.join(holders)}." if holders else "No lock is left.")


@click.command(cls=Command)
@graph_argument
@environment_only_flags
def relocate(graph: str, env: str | None, sandbox: bool) -> None:
    """Go on with this copy of a graph's folder of state. From then on the original is refused
    instead, if it is still at its old path.
    """
    original = Engine(load_graph(graph, env, sandbox)).relocate()
    click.echo(
        inert(
            f"The state is here now, and no longer in {original}."
            if original
            else "This state is no copy."
        )
    )
