"""The command that lists revisions and past runs, and compares revisions."""

import re
from dataclasses import asdict

import click

from stackwire import StackwireError
from stackwire_designer.cli.command import (
    Command,
    environment_only_flags,
    graph_argument,
    json_flag,
    load_graph,
    print_json,
)
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.reports import columns, comparison_report
from stackwire_designer.words import a_few, inert, revision_facts
from stackwire_engine import Engine, PastRun, Revision

_LISTED_RUNS = 10


def _two_numbers(_: click.Context, __: click.Parameter, given: str | None) -> object:
    if given is None:
        return None
    if not (match := re.fullmatch(r"(?:([0-9]{1,9})\.\.)?([0-9]{1,9})", given)):
        raise click.BadParameter("Write a revision's number, or two such as 3..7.")
    return int(match[1]) if match[1] else None, int(match[2])


@click.command(cls=Command)
@graph_argument
@environment_only_flags
@json_flag
@click.option(
    "--diff",
    metavar="[OLD..]NEW",
    callback=_two_numbers,
    help="Show how two revisions differ. With one number, what that revision changed.",
)
def history(
    graph: str, env: str | None, sandbox: bool, as_json: bool, diff: tuple[int | None, int] | None
) -> None:
    """List the revisions in the backend, and the runs made from this folder, newest first.
    `logs --run` prints the logs of those runs.
    """
    loaded = load_graph(graph, env, sandbox)
    with shown_progress() as listener:
        engine = Engine(loaded, on_event=listener)
        changes = diff and engine.compare(*diff)
        revisions = None if diff else _revisions(engine)
    if changes is None:
        _print_lists(revisions, engine.history(), as_json)
    elif as_json:
        print_json({"ok": True, "changes": list(map(asdict, changes))})
    else:
        click.echo(comparison_report(changes))


def _revisions(engine: Engine) -> list[Revision] | None:
    """Return None if the backend fails. The runs in this folder may then say why."""
    try:
        return engine.revisions()
    except StackwireError as error:
        click.echo(inert(f"warning: the revisions cannot be read: {error}"), err=True)
        return None


def _print_lists(revisions: list[Revision] | None, runs: list[PastRun], as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "ok": True,
                "revisions": revisions and list(map(asdict, revisions)),
                "runs": [asdict(run) | {"folder": str(run.folder)} for run in runs],
            }
        )
        return
    if revisions:
        rows = [revision_facts(each) for each in revisions]
        click.echo("\n".join(columns([list(rows[0]), *(list(each.values()) for each in rows)])))
        click.echo()
    table = [["RUN", "COMMAND", "RESULT", "CHANGED"]]
    for run in runs[:_LISTED_RUNS]:
        changed = [name for name, step in run.instances.items() if step["action"] != "none"]
        table.append([run.id, run.command, run.result, a_few(changed)])
    if runs or not revisions:
        click.echo("\n".join(columns(table)))
