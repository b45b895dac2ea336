"""The commands that read the state."""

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

# MERGED stackwire_designer.cli.inspecting: The commands that read the state.


_graph_flags = flags(graph_argument, environment_flags, json_flag)


@click.command(cls=Command)
@_graph_flags
@click.option(
    "--live",
    is_flag=True,
    help="Also look how each is doing. Exits with 3 if any is unwell or gone.",
)
def status(graph: str, env: str | None, sandbox: bool, as_json: bool, live: bool) -> int:
    """Show what is deployed, as the state has it. For what would change, see `preview`."""
    loaded = load_graph(graph, env, sandbox)
    notices: list[str] = []
    with progress_display() as listener:

        def on_event(event: Event) -> None:
            if isinstance(event, Notice):
                notices.append(event.message)
            else:
                listener(event)

        found = Engine(loaded, on_event=on_event).status()
        now = LiveStatus(loaded, listener) if live else None
    exit_status = now.exit_status(found.values()) if now else 0
    if as_json:
        instances = {
            name: asdict(each) | (now.as_json(name) if now else {}) for name, each in found.items()
        }
        print_json({"ok": exit_status != FAILED, "instances": instances, "notices": notices})
        return exit_status

    rows = [["INSTANCE", "UNIT", "STATE", *["HEALTH"] * live, ""]]
    for name, each in found.items():
        state = (
            "left the file" if each.left_the_file else each.state + ", edited" * bool(each.edits)
        )
        head = [name, each.unit, state, *([now.verdict(name)] if now else [])]
        fields = [f"{key}: {format_status_value(value)}" for key, value in each.status.items()]
        first, *rest = [*(now.remarks(name) if now else []), *fields] or [""]
        rows += [[*head, first], *([*[""] * len(head), field] for field in rest)]
    warnings = warning_lines((name, each.warnings) for name, each in found.items())
    click.echo("\n".join([*format_columns(rows), *warnings, *map(escape_controls, notices)]))
    if all(each.state == "not deployed" for each in found.values()):
        click.echo(f"Nothing is deployed in the environment '{loaded.environment}'.", err=True)
    return exit_status


@click.command(cls=Command)
@_graph_flags
@instances_option("--only", "Just this instance. May be repeated.")
@click.option("--show-secrets", is_flag=True, help="Print secrets in the clear.")
def outputs(
    graph: str,
    env: str | None,
    sandbox: bool,
    as_json: bool,
    only: tuple[str, ...],
    show_secrets: bool,
) -> None:
    """Print the entities that deployed instances yield, by instance and output."""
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
    """List the environments that have state, such as those that pull requests have left."""
    with progress_display() as listener:
        found = deployed_environments(load_graph(graph, None, sandbox=False), listener)
    if as_json:
        print_json({"ok": True, "environments": list(map(asdict, found))})
    elif found:
        rows = [
            [each.name, str(each.instances), each.declared_as or "(left the file)", each.backend]
            for each in found
        ]
        click.echo(
            "\n".join(format_columns([["ENVIRONMENT", "INSTANCES", "DECLARED AS", "STATE"], *rows]))
        )
    else:
        click.echo("No environment has state.", err=True)


# MERGED stackwire_designer.cli.history: The command that lists revisions and past runs, and compares revisions.


_LISTED_RUNS = 10


def _parse_revision_range(_: click.Context, __: click.Parameter, given: str | None) -> object:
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
    callback=_parse_revision_range,
    help="Show how two revisions differ. With one number, what that revision changed.",
)
def history(
    graph: str, env: str | None, sandbox: bool, as_json: bool, diff: tuple[int | None, int] | None
) -> None:
    """List the revisions in the backend, and the runs made from this folder, newest first.
    `logs --run` prints the logs of those runs.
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
    """Return None if the backend fails. The runs in this folder may then say why."""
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
        rows = [revision_columns(each) for each in revisions]
        click.echo(
            "\n".join(format_columns([list(rows[0]), *(list(each.values()) for each in rows)]))
        )
        click.echo()
    table = [["RUN", "COMMAND", "RESULT", "CHANGED"]]
    for run in runs[:_LISTED_RUNS]:
        changed = [name for name, step in run.instances.items() if step["action"] != "none"]
        table.append([run.id, run.command, run.result, abbreviated_list(changed)])
    if runs or not revisions:
        click.echo("\n".join(format_columns(table)))
