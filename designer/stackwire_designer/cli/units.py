"""The catalogue."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import fill

import click

from stackwire import GraphError, Invalid
from stackwire.catalogue.catalogue import Catalogue, FieldDescription, UnitDescription, describe
from stackwire.document.files import TextError, read_text
from stackwire.document.nodes import parse
from stackwire.graph.load import locate
from stackwire.graph.outline import outline_of
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.source import load_sources
from stackwire.graph.schema import graph_schema
from stackwire_designer.cli.command import Command, json_flag, print_json
from stackwire_designer.formatting import escape_controls, format_columns

_graph_option = click.option(
    "--graph",
    metavar="GRAPH",
    type=click.Path(exists=True),
    help="Include this graph's own units. By default, those generated for the current folder's.",
)


@click.command(cls=Command)
@click.argument("unit_type", metavar="[TYPE]", required=False)
@click.option("--search", "-s", metavar="WORDS", help="Just those whose type or summary has these.")
@_graph_option
@json_flag
def units(unit_type: str | None, search: str | None, graph: str | None, as_json: bool) -> None:
    """List the units, or describe one: its args, inputs and outputs."""
    if unit_type and search:
        raise click.UsageError("Give a TYPE or --search, not both.")
    catalogue = _catalogue(graph)
    words = re.split(r"[\s_]+", (search or "").lower())
    listed = [
        each
        for each in catalogue.listings(_warn)
        if all(word in f"{each.type} {each.summary}".lower() for word in words)
    ]
    if as_json:
        types = [unit_type] if unit_type else [each.type for each in listed]
        print_json({"ok": True, "units": [describe(catalogue.unit(each)) for each in types]})
    elif unit_type:
        click.echo("\n".join(_page(describe(catalogue.unit(unit_type)))))
    elif listed:
        click.echo(
            "\n".join(
                format_columns([[each.type, escape_controls(each.summary)] for each in listed])
            )
        )
    else:
        click.echo("No unit fits. `stackwire add` makes more.", err=True)


@click.command(cls=Command)
@_graph_option
def schema(graph: str | None) -> None:
    """Print the graph file's JSON Schema, which gives editors completion."""
    print_json(graph_schema(_catalogue(graph).units(_warn)))


def _catalogue(graph: str | None) -> Catalogue:
    """Return the graph's units. One with errors still names its modules."""
    catalogue = Catalogue()
    with suppress(GraphError, TextError):
        file = locate(Path(graph or "."))
        text = read_text(file).text
        if graph:
            return outline_of(text, file.parent).catalogue
        # Unasked, none of a graph's code is run.
        for root in parse(text, []):
            load_sources(
                Reader(""), Reader("").mapping(root, SourceLocation()), file.parent, catalogue
            )
    return catalogue


def _warn(error: Invalid) -> None:
    click.echo(escape_controls(f"warning: {error.cause}. {error.remedy}"), err=True)


def _page(unit: UnitDescription) -> Iterator[str]:
    yield f"{click.style(unit['type'], bold=True)}\n\n{escape_controls(unit['doc'])}"
    sections = {
        "Inputs": unit["inputs"],
        "Args": unit["args"],
        "Outputs": unit["outputs"],
        **unit["records"],
    }
    for title, fields in sections.items():
        if fields:
            yield f"\n{click.style(title, bold=True)}"
            yield from (
                line for field in fields for line in _field_lines(field, title == "Outputs")
            )


def _field_lines(field: FieldDescription, is_output: bool) -> Iterator[str]:
    note = ", required" if field["required"] and not is_output else ""
    if field["default"] not in (None, {}, []):
        note = f", default {json.dumps(field['default'])}"
    yield (
        f"  {click.style(escape_controls(field['name']), fg='cyan')}  "
        f"{click.style(escape_controls(field['type'] + note), dim=True)}"
    )
    if field["doc"]:
        yield fill(
            escape_controls(field["doc"]), 100, initial_indent="      ", subsequent_indent="      "
        )
