"""The commands that show what is deployed: status, outputs, environments and history."""

import re
from dataclasses import asdict

import click
import yaml

from stackwire import StackwireError
from stackwire.contract.secret import MASK
from stackwire.graph.model import matching
from stackwire.values.tree import to_tree
from stackwire_designer.cli.command import (
    FAILED,
    Command,
    environment_flags,
    environment_only_flags,
    flags,
    graph_argument,
    instances_option,
    json_flag,
    load_graph,
    print_json,
)
from stackwire_designer.cli.live import LiveStatus
from stackwire_designer.cli.progress import progress_display
from stackwire_designer.formatting import (
    abbreviated_list,
    comparison_report,
    escape_controls,
    format_columns,
    format_status_value,
    revision_columns,
    warning_lines,
)
from stackwire_engine import Engine, Event, Notice, PastRun, Revision
from stackwire_engine.inspect.status import deployed_environments
from stackwire_engine.state.codec import displayable

_graph_flags = flags(graph_argument, environment_flags, json_flag)

_LISTED_RUNS = 10


@click.command(cls=Command)
@_graph_flags
@click.option(
    "--live",
    is_flag=True,
    help="Also check each instance's live health. Exits with status 3 if any instance is "
    "unhealthy or missing.",
)
def status(graph: str, env: str | None, sandbox: bool, as_json: bool, live: bool) -> int:
    """Show what is deployed, according to the state.

    To see what a run would change, use `preview`.
    """
    loaded = load_graph(graph, env, sandbox)
    notices: list[str] = []
    with progress_display() as listener:

        def on_event(event: Event) -> None:
            if isinstance(event, Notice):
                notices.append(event.message)
            else:
                listener(event)

        statuses = Engine(loaded, on_event=on_event).status()
        live_status = LiveStatus(loaded, listener) if live else None
    exit_status = live_status.exit_status(statuses.values()) if live_status else 0
    if as_json:
        instances = {
            name: asdict(entry) | (live_status.as_json(name) if live_status else {})
            for name, entry in statuses.items()
        }
        print_json({"ok": exit_status != FAILED, "instances": instances, "notices": notices})
        return exit_status

    rows = [["INSTANCE", "UNIT", "STATE", *["HEALTH"] * live, ""]]
    for name, entry in statuses.items():
        state = (
            "left the file" if entry.left_the_file else entry.state + ", edited" * bool(entry.edits)
        )
        head = [name, entry.unit, state, *([live_status.summary(name)] if live_status else [])]
        fields = [f"{key}: {format_status_value(value)}" for key, value in entry.status.items()]
        first, *rest = [*(live_status.details(name) if live_status else []), *fields] or [""]
        rows += [[*head, first], *([*[""] * len(head), field] for field in rest)]
    warnings = warning_lines((name, entry.warnings) for name, entry in statuses.items())
    click.echo("\n".join([*format_columns(rows), *warnings, *map(escape_controls, notices)]))
    if all(entry.state == "not deployed" for entry in statuses.values()):
        click.echo(f"Nothing is deployed in the environment '{loaded.environment}'.", err=True)
    return exit_status


@click.command(cls=Command)
@_graph_flags
@instances_option("--only", "Include only this instance. May be repeated.")
@click.option("--show-secrets", is_flag=True, help="Print secrets in plain text.")
def outputs(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    only: tuple[str, ...],
    show_secrets: bool,
) -> None:
    """Print the outputs of deployed instances, grouped by instance."""
    loaded = load_graph(graph, env, sandbox)
    with progress_display() as listener:
        found = Engine(loaded, on_event=listener).outputs(show_secrets=show_secrets)
    known = {**loaded.declared, **loaded.instances, **found}
    wanted = matching(only, known) if only else known
    tree = to_tree({name: found[name] for name in known if name in wanted and name in found})
    document = displayable(tree, lambda secret: secret.reveal() if show_secrets else MASK)
    if as_json:
        print_json({"ok": True, "instances": document})
    elif document:
        click.echo(escape_controls(yaml.safe_dump(document, sort_keys=False)), nl=False)
    else:
        click.echo(f"Nothing is deployed in the environment '{loaded.environment}'.", err=True)


@click.command(cls=Command)
@graph_argument
@json_flag
def environments(graph: str, as_json: bool) -> None:
    """List the environments that have state, such as leftover pull request environments."""
    with progress_display() as listener:
        found = deployed_environments(load_graph(graph, None, sandbox=False), listener)
    if as_json:
        print_json({"ok": True, "environments": list(map(asdict, found))})
    elif found:
        rows = [
            [
                environment.name,
                str(environment.instances),
                environment.declared_as or "(left the file)",
                environment.backend,
            ]
            for environment in found
        ]
        click.echo(
            "\n".join(format_columns([["ENVIRONMENT", "INSTANCES", "DECLARED AS", "STATE"], *rows]))
        )
    else:
        click.echo("No environment has state.", err=True)


def _parse_revision_range(_: click.Context, __: click.Parameter, given: str | None) -> object:
    if given is None:
        return None
    if not (match := re.fullmatch(r"(?:([0-9]{1,9})\.\.)?([0-9]{1,9})", given)):
        raise click.BadParameter("Write a revision number such as 7, or a range such as 3..7.")
    return int(match[1]) if match[1] else None, int(match[2])


@click.command(cls=Command)
@graph_argument
@environment_only_flags
@json_flag
@click.option(
    "--diff",
    metavar="[OLD..]NEW",
    callback=_parse_revision_range,
    help="Compare two revisions. With one number, show what that revision changed.",
)
def history(
    graph: str, env: str | None, sandbox: bool, as_json: bool, diff: tuple[int | None, int] | None
) -> None:
    """List the deployed revisions and past runs, newest first.

    Revisions are stored in the backend. Only runs started from this folder are listed; `logs --run`
    prints their logs.
    """
    loaded = load_graph(graph, env, sandbox)
    with progress_display() as listener:
        engine = Engine(loaded, on_event=listener)
        changes = diff and engine.compare(*diff)
        revisions = None if diff else _readable_revisions(engine)
    if changes is None:
        _print_history(revisions, engine.history(), as_json)
    elif as_json:
        print_json({"ok": True, "changes": list(map(asdict, changes))})
    else:
        click.echo(comparison_report(changes))


def _readable_revisions(engine: Engine) -> list[Revision] | None:
    """Return the revisions, or warn and return None if the backend cannot be read.

    The local runs are still listed in that case, because they may explain the failure.
    """
    try:
        return engine.revisions()
    except StackwireError as error:
        click.echo(escape_controls(f"warning: the revisions cannot be read: {error}"), err=True)
        return None


def _print_history(revisions: list[Revision] | None, runs: list[PastRun], as_json: bool) -> None:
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
        rows = [revision_columns(revision) for revision in revisions]
        click.echo(
            "\n".join(format_columns([list(rows[0]), *(list(row.values()) for row in rows)]))
        )
        click.echo()
    table = [["RUN", "COMMAND", "RESULT", "CHANGED"]]
    for run in runs[:_LISTED_RUNS]:
        changed = [name for name, step in run.instances.items() if step["action"] != "none"]
        table.append([run.id, run.command, run.result, abbreviated_list(changed)])
    if runs or not revisions:
        click.echo("\n".join(format_columns(table)))
