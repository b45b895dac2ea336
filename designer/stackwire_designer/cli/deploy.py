"""The commands that plan and change the world."""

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
)
from stackwire_designer.markdown import plan_in_markdown
from stackwire_engine import Engine, Interrupted, Options, Outcome, Refused, RollbackOptions

# MERGED stackwire_designer.cli.deploying: The commands that plan and change the world.


_graph_flags = flags(graph_argument, environment_flags, json_flag, parallel_flag)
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
@_graph_flags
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
    outcome = _run_engine(
        graph, env, sandbox, as_json, parallel, lambda engine: engine.preview(Options(**options))
    )
    if save_plan:
        write_atomically(save_plan, f"{outcome.digest}\n".encode())
    is_markdown = output_format == "markdown"
    report = plan_in_markdown(outcome) if is_markdown else outcome_report(outcome, diffs=True)
    return _print_outcome(outcome, as_json, report, pending=detailed_exit_code)


@click.command("run-graph", cls=Command)
@_graph_flags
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
    confirm = None if yes else _confirmation("Apply this?")
    outcome = _run_engine(
        graph,
        env,
        sandbox,
        as_json,
        parallel,
        lambda engine: engine.run(Options(**options), confirm=confirm),
    )
    return _print_outcome(outcome, as_json, outcome_report(outcome, diffs=False))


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
    confirm = None if yes else _confirmation("Roll back?")
    outcome = _run_engine(
        graph,
        env,
        sandbox,
        as_json,
        parallel,
        lambda engine: engine.rollback(RollbackOptions(**options), confirm=confirm),
    )
    return _print_outcome(outcome, as_json, outcome_report(outcome, diffs=False))


@click.command(cls=Command)
@_graph_flags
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
    confirm = None if yes else _confirmation("Destroy this?")
    outcome = _run_engine(
        graph,
        env,
        sandbox,
        as_json,
        parallel,
        lambda engine: engine.destroy(confirm=confirm, **options),
    )
    return _print_outcome(outcome, as_json, outcome_report(outcome, diffs=False))


@click.command(cls=Command)
@_graph_flags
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
    outcome = _run_engine(graph, env, sandbox, as_json, parallel, lambda engine: engine.drift(only))
    return _print_outcome(outcome, as_json, drift_report(outcome), pending=True)


def _saved_digest(file: Path) -> str:
    try:
        return read_text(file).text.strip()
    except TextError as error:
        raise Invalid(f"{file} {error.cause}", "`preview --save-plan FILE` writes it.") from None


def _confirmation(question: str) -> Callable[[Outcome], bool]:
    def confirm(plan: Outcome) -> bool:
        click.echo(outcome_report(plan, diffs=True), err=True)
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


def _print_outcome(outcome: Outcome, as_json: bool, report: str, *, pending: bool = False) -> int:
    if as_json:
        print_json(outcome.to_json())
    else:
        click.echo(report)
    if not outcome.ok:
        return FAILED
    return CHANGES_PENDING if pending and outcome.has_changes else 0


# MERGED stackwire_designer.cli.data: The commands for passwords and backups.


_instance_flags = flags(
    click.argument("words", metavar="[GRAPH] INSTANCE", nargs=-1),
    environment_flags,
    json_flag,
    yes_flag,
    lock_timeout_flag,
)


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
    """Make an instance's generated secrets anew, change them in the server, and roll what reads
    them. The deployed vars stay. If it fails or is cut off, the next run finishes it.
    """
    graph, instance = graph_and_name(words, "INSTANCE")
    options = Options(only=[instance], dependents=True, rotate=[instance])
    confirm = None if yes else _confirmation("Rotate this?")
    outcome = _run_engine(
        graph, env, sandbox, as_json, parallel, lambda engine: engine.run(options, confirm=confirm)
    )
    return _print_outcome(outcome, as_json, outcome_report(outcome, diffs=False))


@click.command(cls=Command)
@_instance_flags
def backup(words: tuple[str, ...], env: str | None, sandbox: bool, as_json: bool, yes: bool) -> int:
    """Take a backup now. INSTANCE is a database, a volume or a bucket, or its backup."""
    graph, instance = graph_and_name(words, "INSTANCE")
    outcome = _run_engine(
        graph, env, sandbox, as_json, None, lambda engine: engine.backup(instance)
    )
    return _print_outcome(outcome, as_json, _backup_report(outcome))


@click.command(cls=Command)
@_instance_flags
@click.option("--list", "only_lists", is_flag=True, help="List the backups, and restore none.")
@click.option(
    "--all", "of_all_sets", is_flag=True, help="With --list: also other graphs' and instances'."
)
@click.option("--verify", is_flag=True, help="Load into a scratch copy, and leave the data alone.")
@click.option(
    "--backup", "name", metavar="NAME", help="The backup to load. By default, the newest."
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
    """Replace data with a backup's, whole or not at all. The workloads that use the data are
    stopped meanwhile. INSTANCE is a database, a volume or a bucket, or its backup.
    """
    graph, instance = graph_and_name(words, "INSTANCE")
    if only_lists and (verify or name is not None):
        raise click.UsageError("Give --list without --backup and --verify.")
    if of_all_sets and not only_lists:
        raise click.UsageError("Give --all with --list.")
    if name == "":
        raise click.UsageError("--backup is empty. --list shows the names.")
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
    return _print_outcome(outcome, as_json, outcome_report(outcome, diffs=False))


def _backup_report(outcome: Outcome) -> str:
    """Return the report of a command that changes no instance."""
    if not outcome.ok:
        return outcome_report(outcome, diffs=False)
    return "\n".join(
        f"{name}: {escape_controls(step.reason)}" for name, step in outcome.instances.items()
    )


def _backup_json(backup: Backup) -> dict[str, object]:
    source = backup.source and backup.source.model_dump()
    return asdict(backup) | {"taken": backup.taken.isoformat(), "source": source}


def _backup_table(backups: Sequence[Backup]) -> str:
    rows = [
        [
            each.name,
            f"{each.taken:%Y-%m-%d %H:%M %Z}",
            decimal(each.size),
            str(each.source or "not recorded"),
            each.server_version,
            "from before the data was made anew" * (each.is_own and not each.is_current),
        ]
        for each in backups
    ]
    head = ["BACKUP", "TAKEN", "SIZE", "SOURCE", "VERSION", ""]
    return "\n".join(format_columns([head, *rows])) if rows else "No backups yet."


# MERGED stackwire_designer.cli.state: The commands that change the state alone.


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
    confirm = None if yes else _confirmation("Forget this?")
    outcome = _run_engine(
        graph, env, sandbox, as_json, None, lambda engine: engine.forget(instances, confirm=confirm)
    )
    return _print_outcome(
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

    with progress_display() as listener:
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
        escape_controls(
            f"The state is here now, and no longer in {original}."
            if original
            else "This state is no copy."
        )
    )
