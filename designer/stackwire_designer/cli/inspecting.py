"""The commands that read the state."""

from dataclasses import asdict

import click
import yaml

from stackwire.contract.secret import MASK
from stackwire.graph.model import matching
from stackwire.values.tree import to_tree
from stackwire_designer.cli.command import (
    FAILED,
    Command,
    environment_flags,
    flags,
    graph_argument,
    instances_option,
    json_flag,
    load_graph,
    print_json,
)
from stackwire_designer.cli.live import LiveStatus
from stackwire_designer.cli.progress import shown_progress
from stackwire_designer.reports import columns, warning_lines
from stackwire_designer.words import inert, status_value
from stackwire_engine import Engine, Event, Notice
from stackwire_engine.inspect.environments import deployed_environments
from stackwire_engine.state.codec import displayable

_common = flags(graph_argument, environment_flags, json_flag)


@click.command(cls=Command)
@_common
@click.option(
    "--live",
    is_flag=True,
    help="Also look how each is doing. Exits with 3 if any is unwell or gone.",
)
def status(graph: str, env: str | None, sandbox: bool, as_json: bool, live: bool) -> int:
    """Show what is deployed, as the state has it. For what would change, see `preview`."""
    loaded = load_graph(graph, env, sandbox)
    notices: list[str] = []
    with shown_progress() as listener:

        def hear(event: Event) -> None:
            if isinstance(event, Notice):
                notices.append(event.message)
            else:
                listener(event)

        found = Engine(loaded, on_event=hear).status()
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
        fields = [f"{key}: {status_value(value)}" for key, value in each.status.items()]
        first, *rest = [*(now.remarks(name) if now else []), *fields] or [""]
        rows += [[*head, first], *([*[""] * len(head), field] for field in rest)]
    warnings = warning_lines((name, each.warnings) for name, each in found.items())
    click.echo("\n".join([*columns(rows), *warnings, *map(inert, notices)]))
    if all(each.state == "not deployed" for each in found.values()):
        click.echo(f"Nothing is deployed in the environment '{loaded.environment}'.", err=True)
    return exit_status


@click.command(cls=Command)
@_common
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
    with shown_progress() as listener:
        found = Engine(loaded, on_event=listener).outputs(show_secrets=show_secrets)
    known = {**loaded.declared, **loaded.instances, **found}
    wanted = matching(only, known) if only else known
    tree = to_tree({name: found[name] for name in known if name in wanted and name in found})
    document = displayable(tree, lambda secret: secret.reveal() if show_secrets else MASK)
    if as_json:
        print_json({"ok": True, "instances": document})
    elif document:
        click.echo(inert(yaml.safe_dump(document, sort_keys=False)), nl=False)
    else:
        click.echo(f"Nothing is deployed in the environment '{loaded.environment}'.", err=True)


@click.command(cls=Command)
@graph_argument
@json_flag
def environments(graph: str, as_json: bool) -> None:
    """List the environments that have state, such as those that pull requests have left."""
    with shown_progress() as listener:
        found = deployed_environments(load_graph(graph, None, sandbox=False), listener)
    if as_json:
        print_json({"ok": True, "environments": list(map(asdict, found))})
    elif found:
        rows = [
            [each.name, str(each.instances), each.declared_as or "(left the file)", each.backend]
            for each in found
        ]
        click.echo(
            "\n".join(columns([["ENVIRONMENT", "INSTANCES", "DECLARED AS", "STATE"], *rows]))
        )
    else:
        click.echo("No environment has state.", err=True)
