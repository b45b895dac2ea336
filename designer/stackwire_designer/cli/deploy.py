"""The commands that preview or change a deployment, its data or its state."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from rich.filesize import decimal

from stackwire import Backup, Invalid
from stackwire.document.files import TextError, read_text, write_atomically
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
    graph_and_name,
    graph_argument,
    instances_option,
    json_flag,
    load_graph,
    lock_timeout_flag,
    parallel_flag,
    print_json,
    yes_flag,
)
from stackwire_designer.cli.progress import progress_display
from stackwire_designer.formatting import (
    data_loss_flags,
    drift_report,
    escape_controls,
    format_columns,
    move_flags,
    outcome_report,
    plan_report,
)
from stackwire_designer.markdown import plan_in_markdown
from stackwire_engine import Engine, Interrupted, Options, Outcome, Refused, RollbackOptions

_VERBOSE = "stackwire.verbose"
_graph_flags = flags(graph_argument, environment_flags, json_flag, parallel_flag)
_verbose_flag = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    callback=lambda ctx, _, given: ctx.meta.update({_VERBOSE: given}),
    expose_value=False,
    help="In the plan, also show the fields of new objects.",
)
_accept_rebuilt = click.option(
    "--accept-rebuilt",
    is_flag=True,
    help="Continue even if stored data is missing, or if a cluster or a provider's target "
    "is not the one that was deployed to before.",
)
_assume_absent = instances_option(
    "--assume-absent",
    "Assume that the resources this instance was creating during an interrupted run do not exist.",
)
_allow_data_loss = instances_option(
    "--allow-data-loss", "Allow deleting this instance's data, including data stored inside it."
)
_move_data = instances_option(
    "--move-data", "If a change replaces this instance's storage, copy the data to the replacement."
)
_run_options = flags(
    _verbose_flag,
    instances_option(
        "--only",
        "Include only this instance and its dependencies. Every INSTANCE option may be repeated.",
    ),
    click.option(
        "--dependents",
        is_flag=True,
        help="With --only, also include the instances that depend on it.",
    ),
    click.option(
        "--force",
        is_flag=True,
        help="Also apply unchanged instances: those named by --only, or all without --only.",
    ),
    instances_option("--recreate", "Destroy this instance and create it again."),
    click.option(
        "--prune", is_flag=True, help="Destroy instances that were removed from the graph file."
    ),
    click.option(
        "--refresh", is_flag=True, help="Also check providers' resources for drift, and repair it."
    ),
    click.option("--no-refresh", is_flag=True, help="Trust the state and skip all drift checks."),
    instances_option(
        "--adopt",
        "Let this instance take over existing objects that it does not own. For a provider's "
        "resource, write INSTANCE=ID.",
    ),
    _assume_absent,
    _move_data,
    _allow_data_loss,
    _accept_rebuilt,
)

_instance_flags = flags(
    click.argument("words", metavar="[GRAPH] INSTANCE", nargs=-1),
    environment_flags,
    json_flag,
    yes_flag,
    lock_timeout_flag,
)


@click.command(cls=Command)
@_graph_flags
@_run_options
@click.option("--detailed-exit-code", is_flag=True, help="Exit with status 3 if there are changes.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "markdown"]),
    default="text",
    help="The output format. Use markdown for a pull request comment or a CI job summary.",
)
@click.option(
    "--save-plan",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Save the plan's digest to FILE, for `run-graph --plan`.",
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
    """Show what `run-graph` would change, and why. Nothing is changed."""
    if as_json and output_format != "text":
        raise click.UsageError("Pass either --json or --format, not both.")
    outcome = _run_engine(
        graph, env, sandbox, as_json, parallel, lambda engine: engine.preview(Options(**options))
    )
    if save_plan:
        write_atomically(save_plan, f"{outcome.digest}\n".encode())
    is_markdown = output_format == "markdown"
    report = plan_in_markdown(outcome) if is_markdown else _plan_report(outcome)
    return _print_outcome(outcome, as_json, report, pending=detailed_exit_code)


@click.command("run-graph", cls=Command)
@_graph_flags
@yes_flag
@lock_timeout_flag
@_run_options
@click.option(
    "--atomic", is_flag=True, help="If an instance fails, roll back the run and exit with status 1."
)
@click.option(
    "--plan",
    "plan_file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Deploy only if the plan matches the one saved by `preview --save-plan FILE`.",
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
    """Deploy a graph: create and update objects until they match it.

    Shows the plan and asks for confirmation first, unless you pass --yes.
    """
    options["plan"] = plan_file and _saved_digest(plan_file)
    confirm = None if yes else _confirmation("Apply this?")
    outcome = _run_engine(
        graph,
        env,
        sandbox,
        as_json,
        parallel,
        lambda engine: engine.run(Options(**options), confirm=confirm),
    )
    return _print_outcome(outcome, as_json, outcome_report(outcome))


@click.command(cls=Command)
@flags(graph_argument, environment_only_flags, json_flag, parallel_flag)
@yes_flag
@lock_timeout_flag
@click.option(
    "--to",
    type=int,
    metavar="REVISION",
    help="A revision number from `history`. Default: the last successful revision before "
    "the current one.",
)
@instances_option(
    "--keep", "Do not roll back this instance. Every INSTANCE option may be repeated."
)
@instances_option("--rerun", "Allow this instance's Jobs and Helm hooks to run again.")
@_verbose_flag
@_move_data
@_allow_data_loss
@instances_option("--adopt", "Let this instance take over existing objects that it does not own.")
@click.option(
    "--prune",
    is_flag=True,
    help="Destroy all instances added since that revision. Deleting data still needs your consent.",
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
    """Redeploy an earlier revision. The graph's files are not changed."""
    confirm = None if yes else _confirmation("Roll back?")
    outcome = _run_engine(
        graph,
        env,
        sandbox,
        as_json,
        parallel,
        lambda engine: engine.rollback(RollbackOptions(**options), confirm=confirm),
    )
    return _print_outcome(outcome, as_json, outcome_report(outcome))


@click.command(cls=Command)
@_graph_flags
@yes_flag
@lock_timeout_flag
@instances_option("--only", "Include only this instance. May be repeated.")
@click.option(
    "--dependents", is_flag=True, help="With --only, also destroy the instances that depend on it."
)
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
    """Delete what the graph has deployed, in reverse dependency order."""
    confirm = None if yes else _confirmation("Destroy this?")
    outcome = _run_engine(
        graph,
        env,
        sandbox,
        as_json,
        parallel,
        lambda engine: engine.destroy(confirm=confirm, **options),
    )
    return _print_outcome(outcome, as_json, outcome_report(outcome))


@click.command(cls=Command)
@_graph_flags
@instances_option("--only", "Include only this instance. May be repeated.")
def drift(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    parallel: int | None,
    only: tuple[str, ...],
) -> int:
    """Show changes that were made outside Stackwire.

    Reports declared fields that were changed, objects that were deleted, and certificates that are
    due for renewal. Exits with status 3 if there are any.
    """
    outcome = _run_engine(graph, env, sandbox, as_json, parallel, lambda engine: engine.drift(only))
    return _print_outcome(outcome, as_json, drift_report(outcome), pending=True)


@click.command(cls=Command)
@_instance_flags
@parallel_flag
def rotate(
    words: tuple[str, ...],
    env: str | None,
    sandbox: bool,
    as_json: bool,
    yes: bool,
    parallel: int | None,
) -> int:
    """Regenerate an instance's passwords and other generated secrets.

    The secrets are changed in the server, and the workloads that use them are restarted. Vars keep
    their deployed values. If the rotation fails or is interrupted, the next run completes it.
    """
    graph, instance = graph_and_name(words, "INSTANCE")
    options = Options(only=[instance], dependents=True, rotate=[instance])
    confirm = None if yes else _confirmation("Rotate this?")
    outcome = _run_engine(
        graph, env, sandbox, as_json, parallel, lambda engine: engine.run(options, confirm=confirm)
    )
    return _print_outcome(outcome, as_json, outcome_report(outcome))


@click.command(cls=Command)
@_instance_flags
def backup(words: tuple[str, ...], env: str | None, sandbox: bool, as_json: bool, yes: bool) -> int:
    """Take a backup now.

    INSTANCE is a database, a volume or a bucket, or the instance that backs it up.
    """
    graph, instance = graph_and_name(words, "INSTANCE")
    outcome = _run_engine(
        graph, env, sandbox, as_json, None, lambda engine: engine.backup(instance)
    )
    return _print_outcome(outcome, as_json, _backup_report(outcome))


@click.command(cls=Command)
@_instance_flags
@click.option(
    "--list", "only_lists", is_flag=True, help="List the backups instead of restoring one."
)
@click.option(
    "--all",
    "of_all_sets",
    is_flag=True,
    help="With --list, include the backups of other graphs and instances.",
)
@click.option(
    "--verify",
    is_flag=True,
    help="Test the backup by restoring it to a temporary copy. Live data is not changed.",
)
@click.option(
    "--backup", "name", metavar="NAME", help="The backup to restore. Default: the newest."
)
@instances_option("--allow-data-loss", "Restore this instance without taking a backup first.")
def restore(
    words: tuple[str, ...],
    env: str | None,
    sandbox: bool,
    as_json: bool,
    yes: bool,
    only_lists: bool,
    of_all_sets: bool,
    verify: bool,
    name: str | None,
    allow_data_loss: tuple[str, ...],
) -> int:
    """Replace an instance's data with a backup.

    The backup is restored completely or not at all. Workloads that use the data are stopped during
    the restore. INSTANCE is a database, a volume or a bucket, or the instance that backs it up.
    """
    graph, instance = graph_and_name(words, "INSTANCE")
    if only_lists and (verify or name is not None):
        raise click.UsageError("--list cannot be combined with --backup or --verify.")
    if of_all_sets and not only_lists:
        raise click.UsageError("--all only works with --list.")
    if name == "":
        raise click.UsageError("--backup needs a backup's name. Use --list to see the names.")
    if verify:
        outcome = _run_engine(
            graph, env, sandbox, as_json, None, lambda engine: engine.verify(instance, name)
        )
        return _print_outcome(outcome, as_json, _backup_report(outcome))
    if only_lists or not (yes or name):
        with progress_display() as listener:
            engine = Engine(load_graph(graph, env, sandbox), on_event=listener)
            found = engine.backups(instance, of_all_sets=of_all_sets)
        if only_lists and as_json:
            print_json({"ok": True, "backups": list(map(_backup_json, found))})
        else:
            click.echo(_backup_table(found), err=not only_lists)
        if only_lists:
            return 0

    def replace_data(engine: Engine) -> Outcome:
        confirm = None if yes else _confirmation("Restore this?")
        return engine.restore(instance, name, confirm=confirm, allow_data_loss=allow_data_loss)

    outcome = _run_engine(graph, env, sandbox, as_json, None, replace_data)
    return _print_outcome(outcome, as_json, outcome_report(outcome))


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
    """Remove instances from the state without deleting their objects.

    Afterwards Stackwire treats those objects as owned by someone else.
    """
    confirm = None if yes else _confirmation("Forget this?")
    outcome = _run_engine(
        graph, env, sandbox, as_json, None, lambda engine: engine.forget(instances, confirm=confirm)
    )
    return _print_outcome(
        outcome, as_json, f"Forgot {', '.join(outcome.instances)}. No objects were deleted."
    )


@click.command(cls=Command)
@graph_argument
@environment_only_flags
@yes_flag
def unlock(graph: str, env: str | None, sandbox: bool, yes: bool) -> None:
    """Remove an environment's lock, and Pulumi's locks on its stacks.

    First make sure that the run that took the lock has ended.
    """

    def confirm(holders: list[str]) -> bool:
        return ask(f"Locked by {', '.join(holders) or 'no Stackwire run'}. Break every lock?")

    with progress_display() as listener:
        holders = Engine(load_graph(graph, env, sandbox), on_event=listener).unlock(
            confirm=None if yes else confirm
        )
    click.echo(f"Broke the lock of {', '.join(holders)}." if holders else "No lock is left.")


@click.command(cls=Command)
@graph_argument
@environment_only_flags
def relocate(graph: str, env: str | None, sandbox: bool) -> None:
    """Use this copy of a graph's state folder instead of the original.

    If the original is still at its old path, Stackwire refuses to use it from then on.
    """
    original = Engine(load_graph(graph, env, sandbox)).relocate()
    click.echo(
        escape_controls(
            f"This folder now holds the state, instead of {original}."
            if original
            else "This state folder is not a copy, so there is nothing to relocate."
        )
    )


def _saved_digest(file: Path) -> str:
    try:
        return read_text(file).text.strip()
    except TextError as error:
        raise Invalid(
            f"the plan file {file} {error.cause}",
            "Create it with `stackwire preview --save-plan FILE`.",
        ) from None


def _plan_report(plan: Outcome) -> str:
    return plan_report(plan, verbose=click.get_current_context().meta.get(_VERBOSE, False))


def _confirmation(question: str) -> Callable[[Outcome], bool]:
    """Return a callback that shows a plan and asks the user whether to apply it."""

    def confirm(plan: Outcome) -> bool:
        click.echo(_plan_report(plan), err=True)
        try:
            return ask(f"Data will be lost. {question}" if plan.data_loss else question)
        except Refused as refusal:
            needed = data_loss_flags(plan)
            remedy = (
                f"To go ahead and accept the loss, add `--yes {needed}`"
                if needed
                else refusal.remedy
            )
            if moving := move_flags(plan):
                remedy = f"To keep the data, add `--yes {moving}`.\n{remedy}"
            raise Refused(refusal.cause, remedy, plan) from None

    return confirm


def _run_engine(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    parallel: int | None,
    call: Callable[[Engine], Outcome],
) -> Outcome:
    """Load the graph and run `call` on an engine that shows progress. Ctrl-C exits with 130."""
    loaded = load_graph(graph, env, sandbox)
    try:
        with progress_display() as listener:
            lock_timeout = given_lock_timeout()
            engine = Engine(
                loaded,
                parallel=parallel,
                on_event=listener,
                lock_timeout=lock_timeout,
                is_interactive=True,
            )
            return call(engine)
    except KeyboardInterrupt as interrupt:
        partial = (
            interrupt.outcome
            if isinstance(interrupt, Interrupted)
            else Outcome(loaded.name, loaded.environment, {})
        )
        if as_json:
            print_json(partial.to_json() | {"ok": False, "error": "interrupted"})
        elif partial.instances:
            click.echo(outcome_report(partial))
        again = "Run `stackwire rollback`" if (partial.rollback or partial).back_to else "Run again"
        click.echo(f"Interrupted. {again} to continue.", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None


def _print_outcome(outcome: Outcome, as_json: bool, report: str, *, pending: bool = False) -> int:
    """Print the outcome and return the exit status. With `pending`, changes give status 3."""
    if as_json:
        print_json(outcome.to_json())
    else:
        click.echo(report)
    if not outcome.ok:
        return FAILED
    return CHANGES_PENDING if pending and outcome.has_changes else 0


def _backup_report(outcome: Outcome) -> str:
    """Return the report for `backup` or `restore --verify`, which change no instance."""
    if not outcome.ok:
        return outcome_report(outcome)
    return "\n".join(
        f"{name}: {escape_controls(step.reason)}" for name, step in outcome.instances.items()
    )


def _backup_json(backup: Backup) -> dict[str, object]:
    source = backup.source and backup.source.model_dump()
    return asdict(backup) | {"taken": backup.taken.isoformat(), "source": source}


def _backup_table(backups: Sequence[Backup]) -> str:
    rows = [
        [
            entry.name,
            f"{entry.taken:%Y-%m-%d %H:%M %Z}",
            decimal(entry.size),
            str(entry.source or "not recorded"),
            entry.server_version,
            "taken before the data was recreated" * (entry.is_own and not entry.is_current),
        ]
        for entry in backups
    ]
    head = ["BACKUP", "TAKEN", "SIZE", "SOURCE", "VERSION", ""]
    return "\n".join(format_columns([head, *rows])) if rows else "No backups yet."
