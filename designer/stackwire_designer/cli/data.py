"""The commands for passwords and backups."""

from collections.abc import Sequence
from dataclasses import asdict

import click
from rich.filesize import decimal

from stackwire import Backup
from stackwire_designer.cli.command import (
    Command,
    environment_flags,
    flags,
    graph_and_name,
    instances_option,
    json_flag,
    load_graph,
    lock_timeout_flag,
    parallel_flag,
    print_json,
    yes_flag,
)
from stackwire_designer.cli.deploying import confirmation, finish, perform
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.reports import columns, outcome_report
from stackwire_designer.words import inert
from stackwire_engine import Engine, Options, Outcome

_common = flags(
    click.argument("words", metavar="[GRAPH] INSTANCE", nargs=-1),
    environment_flags,
    json_flag,
    yes_flag,
    lock_timeout_flag,
)


@click.command(cls=Command)
@_common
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
    confirm = None if yes else confirmation("Rotate this?")
    outcome = perform(
        graph, env, sandbox, as_json, parallel, lambda engine: engine.run(options, confirm=confirm)
    )
    return finish(outcome, as_json, outcome_report(outcome, diffs=False))


@click.command(cls=Command)
@_common
def backup(words: tuple[str, ...], env: str | None, sandbox: bool, as_json: bool, yes: bool) -> int:
    """Take a backup now. INSTANCE is a database, a volume or a bucket, or its backup."""
    graph, instance = graph_and_name(words, "INSTANCE")
    outcome = perform(graph, env, sandbox, as_json, None, lambda engine: engine.backup(instance))
    return finish(outcome, as_json, _findings(outcome))


@click.command(cls=Command)
@_common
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
        outcome = perform(
            graph, env, sandbox, as_json, None, lambda engine: engine.verify(instance, name)
        )
        return finish(outcome, as_json, _findings(outcome))
    if only_lists or not (yes or name):
        with shown_progress() as listener:
            engine = Engine(load_graph(graph, env, sandbox), on_event=listener)
            found = engine.backups(instance, of_all_sets=of_all_sets)
        if only_lists and as_json:
            print_json({"ok": True, "backups": list(map(_as_json, found))})
        else:
            click.echo(_table(found), err=not only_lists)
        if only_lists:
            return 0

    def replace_data(engine: Engine) -> Outcome:
        confirm = None if yes else confirmation("Restore this?")
        return engine.restore(instance, name, confirm=confirm, allow_data_loss=allow_data_loss)

    outcome = perform(graph, env, sandbox, as_json, None, replace_data)
    return finish(outcome, as_json, outcome_report(outcome, diffs=False))


def _findings(outcome: Outcome) -> str:
    """Return the report of a command that changes no instance."""
    if not outcome.ok:
        return outcome_report(outcome, diffs=False)
    return "\n".join(f"{name}: {inert(step.reason)}" for name, step in outcome.instances.items())


def _as_json(backup: Backup) -> dict[str, object]:
    source = backup.source and backup.source.model_dump()
    return asdict(backup) | {"taken": backup.taken.isoformat(), "source": source}


def _table(backups: Sequence[Backup]) -> str:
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
    return "\n".join(columns([head, *rows])) if rows else "No backups yet."
