"""The commands for passwords and backups."""

from collections.abc import Sequence

import click
from rich.filesize import decimal

from stackwire.contract.backups import Backup
from stackwire_designer.cli.command import (
    Command,
    environment_flags,
    flags,
    graph_and_name,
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
from stackwire_engine import Engine, Options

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
    them. If it is cut off, the next run finishes it.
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
@click.option("--list", "only_lists", is_flag=True, help="List the backups, and restore none.")
@click.option("--backup", metavar="NAME", help="The one to restore. By default, the newest.")
def restore(
    words: tuple[str, ...],
    env: str | None,
    sandbox: bool,
    as_json: bool,
    yes: bool,
    only_lists: bool,
    backup: str | None,
) -> int:
    """List a database's backups, and replace its data by one of them. INSTANCE is the database, or
    its backup.
    """
    graph, instance = graph_and_name(words, "INSTANCE")
    if only_lists and backup is not None:
        raise click.UsageError("Give either --list or --backup.")
    if only_lists or not (yes or backup):
        with shown_progress() as listener:
            found = Engine(load_graph(graph, env, sandbox), on_event=listener).backups(instance)
        if only_lists and as_json:
            print_json({"ok": True, "backups": list(map(_as_json, found))})
        else:
            click.echo(_table(found), err=not only_lists)
        if only_lists:
            return 0

    confirm = None if yes else confirmation("Restore this?")
    outcome = perform(
        graph,
        env,
        sandbox,
        as_json,
        None,
        lambda engine: engine.restore(instance, backup, confirm=confirm),
    )
    return finish(outcome, as_json, outcome_report(outcome, diffs=False))


def _as_json(backup: Backup) -> dict[str, object]:
    return {"name": backup.name, "taken": backup.taken.isoformat(), "size": backup.size}


def _table(backups: Sequence[Backup]) -> str:
    rows = [[each.name, f"{each.taken:%Y-%m-%d %H:%M %Z}", decimal(each.size)] for each in backups]
    return "\n".join(columns([["BACKUP", "TAKEN", "SIZE"], *rows])) if rows else "No backups yet."
