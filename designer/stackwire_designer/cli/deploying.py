"""The commands that plan and change the world."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from stackwire import Invalid
from stackwire.document.files import BadText, read_text, write_atomically
from stackwire_designer.cli.command import (
    CHANGES_PENDING,
    FAILED,
    INTERRUPTED,
    Command,
    ask,
    environment_flags,
    environment_only_flags,
    flags,
    given_lock_timeout,
    graph_argument,
    instances_option,
    json_flag,
    load_graph,
    lock_timeout_flag,
    parallel_flag,
    print_json,
    yes_flag,
)
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.markdown import plan_in_markdown
from stackwire_designer.reports import drift_report, outcome_report
from stackwire_designer.words import move_flags, needed_flags
from stackwire_engine import Engine, Interrupted, Options, Outcome, Refused, RollbackOptions

_common = flags(graph_argument, environment_flags, json_flag, parallel_flag)
_accept_rebuilt = click.option(
    "--accept-rebuilt",
    is_flag=True,
    help="Go on although data is missing, or a cluster or a provider's place has become another.",
)
_assume_absent = instances_option(
    "--assume-absent", "What this instance was creating, when a run was cut off, does not exist."
)
_allow_data_loss = instances_option(
    "--allow-data-loss", "Let this instance's data, and the data that it contains, be lost."
)
_move_data = instances_option(
    "--move-data", "Where a change would replace this instance's data, copy the data over."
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
    click.option(
        "--refresh", is_flag=True, help="Also read providers' resources, and repair drift."
    ),
    click.option("--no-refresh", is_flag=True, help="Trust the state, and look for no drift."),
    instances_option(
        "--adopt",
        "Let this instance take over objects that are someone else's. "
        "For a provider's resource, write INSTANCE=ID.",
    ),
    _assume_absent,
    _move_data,
    _allow_data_loss,
    _accept_rebuilt,
)


@click.command(cls=Command)
@_common
@_run_options
@click.option("--detailed-exit-code", is_flag=True, help="Exit with 3 if there are changes.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "markdown"]),
    default="text",
    help="Markdown is for a pull request's comment, or a job's summary.",
)
@click.option(
    "--save-plan",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the plan's digest, for `run-graph --plan`.",
)
def preview(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    parallel: int | None,
    detailed_exit_code: bool,
    output_format: str,
    save_plan: Path | None,
    **options: Any,
) -> int:
    """Show what a run would do, and why. Nothing is changed."""
    if as_json and output_format != "text":
        raise click.UsageError("Give either --json or --format.")
    outcome = perform(
        graph, env, sandbox, as_json, parallel, lambda engine: engine.preview(Options(**options))
    )
    if save_plan:
        write_atomically(save_plan, f"{outcome.digest}\n".encode())
    is_markdown = output_format == "markdown"
    report = plan_in_markdown(outcome) if is_markdown else outcome_report(outcome, diffs=True)
    return finish(outcome, as_json, report, pending=detailed_exit_code)


@click.command("run-graph", cls=Command)
@_common
@yes_flag
@lock_timeout_flag
@_run_options
@click.option("--atomic", is_flag=True, help="If an instance fails, roll back, and exit with 1.")
@click.option(
    "--plan",
    "plan_file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Refuse unless the plan is the one that `preview --save-plan` has saved.",
)
def run_graph(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    parallel: int | None,
    yes: bool,
    plan_file: Path | None,
    **options: Any,
) -> int:
    """Bring the world to the graph. On a terminal, it shows the plan and asks."""
    options["plan"] = plan_file and _saved_digest(plan_file)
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
@flags(graph_argument, environment_only_flags, json_flag, parallel_flag)
@yes_flag
@lock_timeout_flag
@click.option(
    "--to",
    type=int,
    metavar="REVISION",
    help="A number from `history`. By default, the last good one before the present.",
)
@instances_option("--keep", "Leave this instance as it is. May be repeated, like the next ones.")
@instances_option("--rerun", "Let this instance's Jobs and Helm hooks run again.")
@_move_data
@_allow_data_loss
@instances_option("--adopt", "Let this instance take over objects that are someone else's.")
@click.option(
    "--prune", is_flag=True, help="Destroy every newer instance. Data still needs consent."
)
@_accept_rebuilt
def rollback(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    parallel: int | None,
    yes: bool,
    **options: Any,
) -> int:
    """Bring the world back to an earlier revision. The graph's files are left alone."""
    confirm = None if yes else confirmation("Roll back?")
    outcome = perform(
        graph,
        env,
        sandbox,
        as_json,
        parallel,
        lambda engine: engine.rollback(RollbackOptions(**options), confirm=confirm),
    )
    return finish(outcome, as_json, outcome_report(outcome, diffs=False))


@click.command(cls=Command)
@_common
@yes_flag
@lock_timeout_flag
@instances_option("--only", "Just this instance. May be repeated.")
@click.option("--dependents", is_flag=True, help="With --only: also what depends on it.")
@_allow_data_loss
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
    """Show declared fields that changed behind Stackwire's back, objects that are gone, and
    certificates that are due. Exits with 3 if any.
    """
    outcome = perform(graph, env, sandbox, as_json, parallel, lambda engine: engine.drift(only))
    return finish(outcome, as_json, drift_report(outcome), pending=True)


def _saved_digest(file: Path) -> str:
    try:
        return read_text(file).text.strip()
    except BadText as error:
        raise Invalid(f"{file} {error.cause}", "`preview --save-plan FILE` writes it.") from None


def confirmation(question: str) -> Callable[[Outcome], bool]:
    def confirm(plan: Outcome) -> bool:
        click.echo(outcome_report(plan, diffs=True), err=True)
        try:
            return ask(f"Data will be lost. {question}" if plan.data_loss else question)
        except Refused as refusal:
            needed = needed_flags(plan)
            remedy = (
                f"To go ahead and accept the loss, add `--yes {needed}`"
                if needed
                else refusal.remedy
            )
            if moving := move_flags(plan):
                remedy = f"To keep the data, add `--yes {moving}`.\n{remedy}"
            raise Refused(refusal.cause, remedy, plan) from None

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
            patience = given_lock_timeout()
            engine = Engine(
                loaded,
                parallel=parallel,
                on_event=listener,
                lock_timeout=patience,
                is_interactive=True,
            )
            return call(engine)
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
        again = "Run `stackwire rollback`" if (reached.rollback or reached).back_to else "Run again"
        click.echo(f"Interrupted. {again} to take up where this stopped.", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None


def finish(outcome: Outcome, as_json: bool, report: str, *, pending: bool = False) -> int:
    if as_json:
        print_json(outcome.to_json())
    else:
        click.echo(report)
    if not outcome.ok:
        return FAILED
    return CHANGES_PENDING if pending and outcome.has_changes else 0
