"""The catalogue."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import fill

import click

from stackwire import GraphError, Invalid
from stackwire.catalogue.catalogue import Catalogue
from stackwire.catalogue.describe import FieldDescription, UnitDescription, describe, summary_of
from stackwire.document.files import BadText, read_text
from stackwire.graph.load import locate
from stackwire.graph.schema import graph_schema
from stackwire_designer.cli.command import Command, json_flag, print_json
from stackwire_designer.reports import columns
from stackwire_designer.tui.model.outline import outline_of
from stackwire_designer.words import inert

_graph_option = click.option(
    "--graph",
    metavar="GRAPH",
    type=click.Path(exists=True),
    help="Include the units in this graph's `modules`.",
)


@click.command(cls=Command)
@click.argument("unit_type", metavar="[TYPE]", required=False)
@_graph_option
@json_flag
def units(unit_type: str | None, graph: str | None, as_json: bool) -> None:
    """List the installed units, or describe one: its args, inputs and outputs."""
    catalogue = _catalogue(graph)
    every = list(catalogue.units(_warn))
    described = list(map(describe, [catalogue.unit(unit_type)] if unit_type else every))
    if as_json:
        print_json({"ok": True, "units": described})
    elif unit_type:
        click.echo("\n".join(_page(described[0])))
    else:
        click.echo(
            "\n".join(columns([[each["type"], summary_of(each["doc"])] for each in described]))
        )


@click.command(cls=Command)
@_graph_option
def schema(graph: str | None) -> None:
    """Print the graph file's JSON Schema, which gives editors completion."""
    print_json(graph_schema(_catalogue(graph).units(_warn)))


def _catalogue(graph: str | None) -> Catalogue:
    """Return the graph's units. One with errors still names its modules."""
    if graph:
        with suppress(GraphError, BadText):
            file = locate(Path(graph))
            return outline_of(read_text(file).text, file.parent).catalogue
    return Catalogue()


def _warn(error: Invalid) -> None:
    click.echo(inert(f"warning: {error.cause}. {error.remedy}"), err=True)


def _page(unit: UnitDescription) -> Iterator[str]:
    yield f"{click.style(unit['type'], bold=True)}\n\n{inert(unit['doc'])}"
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
        f"  {click.style(field['name'], fg='cyan')}  "
        f"{click.style(inert(field['type'] + note), dim=True)}"
    )
    if field["doc"]:
        yield fill(inert(field["doc"]), 100, initial_indent="      ", subsequent_indent="      ")
