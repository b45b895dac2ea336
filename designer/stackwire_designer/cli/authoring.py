"""The commands that create, validate and edit a graph file: init, check, rename and upgrade."""

import json
import shlex
from importlib.resources import files
from pathlib import Path

import click

from stackwire import GraphError, Invalid
from stackwire.catalogue.catalogue import Catalogue
from stackwire.document.files import write_atomically
from stackwire.graph.model import FORMAT, graph_metadata_of, review_of
from stackwire.graph.rewrite import rename as rename_in_file
from stackwire.graph.rewrite import upgrade as upgrade_file
from stackwire.graph.schema import graph_schema
from stackwire_designer.cli.command import (
    Command,
    environment_flags,
    graph_argument,
    json_flag,
    load_graph,
    print_json,
    problem_json,
)
from stackwire_designer.dockerfiles import DEFAULT_PORT, add_ignore_file, exposed_port
from stackwire_designer.formatting import counted, escape_controls, graph_name_for
from stackwire_engine import SecretsFile


@click.command(cls=Command)
@click.argument(
    "folder", metavar="DIR", default=".", type=click.Path(file_okay=False, path_type=Path)
)
def init(folder: Path) -> None:
    """Create DIR/graph.yaml, a starter graph that serves a web page.

    If DIR has a Dockerfile, the graph builds and runs that application.
    """
    path = new_graph_file(folder)
    dockerfile = folder / "Dockerfile"
    template = "starter_with_image.yaml" if dockerfile.is_file() else "starter.yaml"
    starter = files("stackwire_designer").joinpath(template).read_text(encoding="utf-8")
    lines = []
    if dockerfile.is_file():
        port = exposed_port(dockerfile)
        starter = starter.replace("NUMBER", str(port or DEFAULT_PORT))
        if not port:
            lines.append(
                f"The Dockerfile exposes no port, so the graph assumes {DEFAULT_PORT}. If the "
                "application listens on another port, change `ports`."
            )
        lines += filter(None, [add_ignore_file(folder)])
    write_atomically(
        folder / "graph.schema.json", json.dumps(graph_schema(Catalogue().units())).encode()
    )
    write_atomically(path, starter.replace("NAME", graph_name_for(folder)).encode())
    quoted = shlex.quote(str(folder))
    command = f"dev {quoted}" if dockerfile.is_file() else f"run-graph {quoted} --sandbox"
    click.echo(
        escape_controls("\n".join([*lines, f"Wrote {path}. Try it:\n  stackwire {command}"]))
    )


@click.command(cls=Command)
@graph_argument
@environment_flags
@json_flag
def check(graph: str, env: str | None, sandbox: bool, as_json: bool) -> None:
    """Validate a graph and all its environments, offline.

    Each error is reported with its line, its cause and how to fix it.
    """
    loaded = load_graph(graph, env, sandbox)
    # Detects a badly merged secrets file. Listing the names needs no key.
    SecretsFile(loaded.path, loaded.environment).names()
    errors, warnings = review_of(loaded)
    for warning in warnings:
        click.echo(
            f"{click.style('warning:', fg='yellow')} {escape_controls(str(warning))}", err=True
        )
    if errors:
        raise GraphError(errors)
    unset_vars = sorted(graph_metadata_of(loaded).unset_vars)
    if as_json:
        found = {"warnings": list(map(problem_json, warnings)), "open_vars": unset_vars}
        print_json({"ok": True, "problems": [], **found})
    else:
        wires = sum(1 for instance in loaded.instances.values() for _ in instance.wires())
        instances = counted(len(loaded.instances), "instance")
        click.echo(f"{loaded.name} is valid: {instances}, {counted(wires, 'wire')}")
        for name in unset_vars:
            click.echo(
                f"The var {name} has no value in the graph. A run uses --var {name}=VALUE, or "
                "the last deployed value."
            )


@click.command(cls=Command)
@click.argument("graph")
@click.argument("old")
@click.argument("new")
def rename(graph: str, old: str, new: str) -> None:
    """Rename the instance OLD to NEW in the graph file, and update the wires to it.

    The instance keeps its id, so nothing is recreated.
    """
    rename_in_file(graph, old, new)
    click.echo(f"Renamed {old} to {new}. Its Pulumi stack and deployed objects keep their names.")


@click.command(cls=Command)
@graph_argument
def upgrade(graph: str) -> None:
    """Convert a graph file to the newest format.

    Comments are kept, and the conversion does not change what is deployed.
    """
    has_changed = upgrade_file(graph)
    click.echo(f"The graph is {'now' if has_changed else 'already'} in format {FORMAT}.")


def new_graph_file(folder: Path) -> Path:
    """Return the path for a new graph file. Raises `Invalid` if the folder already has a graph."""
    for suffix in ("yaml", "yml", "json"):
        if (existing := folder / f"graph.{suffix}").exists():
            raise Invalid(f"{existing} already exists", "Choose another folder.")
    return folder / "graph.yaml"
