"""The commands that describe the available units: units and schema."""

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
    help="Include this graph's own units. Default: only the generated units of the graph in "
    "the current folder.",
)


@click.command(cls=Command)
@click.argument("unit_type", metavar="[TYPE]", required=False)
@click.option(
    "--search",
    "-s",
    metavar="WORDS",
    help="List only units whose type or summary contains these words.",
)
@_graph_option
@json_flag
def units(unit_type: str | None, search: str | None, graph: str | None, as_json: bool) -> None:
    """List the available units, or show the args, inputs and outputs of the unit TYPE."""
    if unit_type and search:
        raise click.UsageError("Pass either TYPE or --search, not both.")
    catalogue = _catalogue(graph)
    words = re.split(r"[\s_]+", (search or "").lower())
    listed = [
        listing
        for listing in catalogue.listings(_warn)
        if all(word in f"{listing.type} {listing.summary}".lower() for word in words)
    ]
    if as_json:
        types = [unit_type] if unit_type else [listing.type for listing in listed]
        print_json({"ok": True, "units": [describe(catalogue.unit(name)) for name in types]})
    elif unit_type:
        click.echo("\n".join(_page(describe(catalogue.unit(unit_type)))))
    elif listed:
        rows = [[listing.type, escape_controls(listing.summary)] for listing in listed]
        click.echo("\n".join(format_columns(rows)))
    else:
        click.echo(
            "No unit matches. `stackwire add` generates units from providers, CRDs and charts.",
            err=True,
        )


@click.command(cls=Command)
@_graph_option
def schema(graph: str | None) -> None:
    """Print the JSON Schema for graph files, which editors use for completion."""
    print_json(graph_schema(_catalogue(graph).units(_warn)))


def _catalogue(graph: str | None) -> Catalogue:
    """Return the catalogue of units that the graph can use, even if the graph has errors."""
    catalogue = Catalogue()
    with suppress(GraphError, TextError):
        file = locate(Path(graph or "."))
        text = read_text(file).text
        if graph:
            return outline_of(text, file.parent).catalogue
        # Without --graph, do not import the graph's modules, because that would run their code.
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
