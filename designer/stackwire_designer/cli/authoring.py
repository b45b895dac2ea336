"""The commands that read or write the graph's file."""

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
from stackwire_designer.formatting import escape_controls, graph_name_for
from stackwire_engine import SecretsFile


@click.command(cls=Command)
@click.argument(
    "folder", metavar="DIR", default=".", type=click.Path(file_okay=False, path_type=Path)
)
def init(folder: Path) -> None:
    """Write a starter graph, which serves a page, to DIR/graph.yaml."""
    path = new_graph_file(folder)
    starter = files("stackwire_designer").joinpath("starter.yaml").read_text(encoding="utf-8")
    write_atomically(
        folder / "graph.schema.json", json.dumps(graph_schema(Catalogue().units())).encode()
    )
    write_atomically(path, starter.replace("NAME", graph_name_for(folder)).encode())
    click.echo(
        escape_controls(
            f"Wrote {folder / 'graph.yaml'}. Try it:\n  stackwire run-graph "
            f"{shlex.quote(str(folder))} --sandbox"
        )
    )


@click.command(cls=Command)
@graph_argument
@environment_flags
@json_flag
def check(graph: str, env: str | None, sandbox: bool, as_json: bool) -> None:
    """Report every error in a graph and its environments, each with its line, cause and remedy.
    Works offline.
    """
    loaded = load_graph(graph, env, sandbox)
    # Finds a merge gone wrong, which takes no key.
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
        click.echo(f"{loaded.name} is valid: {len(loaded.instances)} instances, {wires} wires")
        for name in unset_vars:
            click.echo(f"The var {name} is open: a run takes --var, or what was last deployed.")


@click.command(cls=Command)
@click.argument("graph")
@click.argument("old")
@click.argument("new")
def rename(graph: str, old: str, new: str) -> None:
    """Rename an instance and its wires in the file. It keeps its id, so nothing is recreated."""
    rename_in_file(graph, old, new)
    click.echo(f"Renamed {old} to {new}. Its stack and its objects keep their names.")


@click.command(cls=Command)
@graph_argument
def upgrade(graph: str) -> None:
    """Rewrite a graph in the newest format. Its comments stay, and no plan changes."""
    has_changed = upgrade_file(graph)
    click.echo(f"The graph is {'now' if has_changed else 'already'} in format {FORMAT}.")


def new_graph_file(folder: Path) -> Path:
    for suffix in ("yaml", "yml", "json"):
        if (existing := folder / f"graph.{suffix}").exists():
            raise Invalid(f"{existing} already exists", "Choose another folder.")
    return folder / "graph.yaml"
