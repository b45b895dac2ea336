"""The commands that plan and change the world."""

from collections.abc import Callable
from typing import Any

import click

from stackwire_designer.cli.command import (
    CHANGES_PENDING,
    FAILED,
    INTERRUPTED,
    Command,
    ask,
    environment_flags,
    flags,
    graph_argument,
    instances_option,
    json_flag,
    load_graph,
    parallel_flag,
    print_json,
    yes_flag,
)
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.reports import drift_report, outcome_report
from stackwire_engine import Engine, Interrupted, Options, Outcome, Refused

_common = flags(graph_argument, environment_flags, json_flag, parallel_flag)
_accept_rebuilt = click.option(
    "--accept-rebuilt",
    is_flag=True,
    help="Go on although a cluster, or a provider's place, is no longer the one deployed to.",
)
_assume_absent = instances_option(
    "--assume-absent", "What this instance was creating, when a run was cut off, does not exist."
)
_run_options = flags(
    instances_option(
        "--only", "Just this instance and what it needs. May be repeated, like the next ones."
    ),
    click.option("--dependents", is_flag=True, help="With --only: also what reads it."),
    click.option(
        "--force",
        is_flag=True,
        help="Apply even what has not changed: those in --only, or else all.",
    ),
    instances_option("--recreate", "Destroy this instance and make it anew."),
    click.option("--prune", is_flag=True, help="Destroy the instances that left the file."),
    click.option("--refresh", is_flag=True, help="Look for drift, and repair it."),
    instances_option(
        "--adopt",
        "Let this instance take over objects that are someone else's. "
        "For a provider's resource, write INSTANCE=ID.",
    ),
    _assume_absent,
    instances_option(
        "--allow-data-loss", "Let this instance replace or drop objects that hold data."
    ),
    _accept_rebuilt,
)


@click.command(cls=Command)
@_common
@_run_options
@click.option("--detailed-exit-code", is_flag=True, help="Exit with 3 if there are changes.")
def preview(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    parallel: int | None,
    detailed_exit_code: bool,
    **options: Any,
) -> int:
    """Show what a run would do, and why. Nothing is changed."""
    outcome = perform(
        graph, env, sandbox, as_json, parallel, lambda engine: engine.preview(Options(**options))
    )
    return finish(outcome, as_json, outcome_report(outcome, diffs=True), pending=detailed_exit_code)


@click.command("run-graph", cls=Command)
@_common
@yes_flag
@_run_options
def run_graph(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    parallel: int | None,
    yes: bool,
    **options: Any,
) -> int:
    """Bring the world to the graph. On a terminal, it shows the plan and asks."""
    confirm = None if yes else confirmation("Apply this?")
    outcome = perform(
        graph,
        env,
        sandbox,
        as_json,
        parallel,
        lambda engine: engine.run(Options(**options), confirm=confirm),
    )
    return finish(outcome, as_json, outcome_report(outcome, diffs=False))


@click.command(cls=Command)
@_common
@yes_flag
@instances_option("--only", "Just this instance. May be repeated.")
@click.option("--dependents", is_flag=True, help="With --only: also what depends on it.")
@instances_option(
    "--allow-data-loss", "Let others' workloads and data go with this instance's namespace or CRD."
)
@_assume_absent
@_accept_rebuilt
def destroy(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    parallel: int | None,
    yes: bool,
    **options: Any,
) -> int:
    """Tear down what is deployed, in reverse order."""
    confirm = None if yes else confirmation("Destroy this?")
    outcome = perform(
        graph,
        env,
        sandbox,
        as_json,
        parallel,
        lambda engine: engine.destroy(confirm=confirm, **options),
    )
    return finish(outcome, as_json, outcome_report(outcome, diffs=False))


@click.command(cls=Command)
@_common
@instances_option("--only", "Just this instance. May be repeated.")
def drift(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    parallel: int | None,
    only: tuple[str, ...],
) -> int:
    """Show declared fields that changed behind Stackwire's back, and objects that are gone. Exits
    with 3 if any.
    """
    outcome = perform(graph, env, sandbox, as_json, parallel, lambda engine: engine.drift(only))
    return finish(outcome, as_json, drift_report(outcome), pending=True)


def confirmation(question: str) -> Callable[[Outcome], bool]:
    def confirm(plan: Outcome) -> bool:
        click.echo(outcome_report(plan, diffs=True), err=True)
        try:
            return ask(question)
        except Refused as refusal:
            raise Refused(refusal.cause, refusal.remedy, plan) from None

    return confirm


def perform(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    parallel: int | None,
    call: Callable[[Engine], Outcome],
) -> Outcome:
    loaded = load_graph(graph, env, sandbox)
    try:
        with shown_progress() as listener:
            return call(Engine(loaded, parallel=parallel, on_event=listener))
    except KeyboardInterrupt as interrupt:
        reached = (
            interrupt.outcome
            if isinstance(interrupt, Interrupted)
            else Outcome(loaded.name, loaded.environment, {})
        )
        if as_json:
            print_json(reached.to_json() | {"ok": False, "error": "interrupted"})
        elif reached.instances:
            click.echo(outcome_report(reached, diffs=False))
        click.echo("Interrupted. Run again to take up where this stopped.", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None


def finish(outcome: Outcome, as_json: bool, report: str, *, pending: bool = False) -> int:
    if as_json:
        print_json(outcome.to_json())
    else:
        click.echo(report)
    if not outcome.ok:
        return FAILED
    return CHANGES_PENDING if pending and outcome.has_changes else 0
