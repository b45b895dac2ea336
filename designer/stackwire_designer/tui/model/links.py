"""The wires in a graph's text, found leniently: in inputs, in expressions and in defaults."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stackwire import Invalid, Unit
from stackwire.contract.wire import VALUE_PORT, port_label
from stackwire.document.editing import written
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, walk
from stackwire.document.writing import SPELT_NULL
from stackwire.graph.dag import dag_of
from stackwire.graph.defaults import apply_defaults
from stackwire.graph.entries import Entry
from stackwire.graph.environments import section
from stackwire.graph.expressions.syntax import OPENING, Reference, parts_of
from stackwire.graph.neighbours import Neighbours, resolve
from stackwire.graph.reader import Reader
from stackwire.graph.spot import Spot
from stackwire.graph.wiring import Given, ports_of

FROM = port_label(VALUE_PORT)

Units = Mapping[str, type[Unit] | None]


@dataclass(frozen=True)
class Link:
    """A wire, with both of its ends."""

    source: str
    output: str
    """Empty if the wire names no output that fits."""
    target: str
    port: str
    label: str | None = None
    """Its name, in a port that takes named wires."""
    is_default: bool = False


def links_in(root: YamlMap, units: Units) -> list[Link]:
    """Return the wires that end at the file's own instances."""
    instances = section(root, "instances")
    bodies = {name: section(instances, name) for name in instances.keys}
    links = [
        link
        for name, body in bodies.items()
        for port, node in section(body, "inputs").values.items()
        for link in _at_port(name, port, node, units)
    ]
    if written(root.get("format")) == "1":
        return links
    for name, body in bodies.items():
        links += dict.fromkeys(_in_expressions(name, body.get("args"), units))
    return [*_by_default(section(root, "defaults"), bodies, links, units), *links]


def wires_of(given: Any) -> list[tuple[str | None, str]]:
    """Return what a port is given, as pairs of a label and a wire."""
    if isinstance(given, list):
        return [pair for item in given for pair in wires_of(item)]
    pairs = given.items() if isinstance(given, dict) else [(None, given)]
    return [
        (label, wire) for label, wire in pairs if isinstance(wire, str) and wire is not SPELT_NULL
    ]


def as_given(pairs: list[tuple[str | None, str]], like: Any) -> Any:
    """Return wires in the form that the port had: a map, a list, or one alone."""
    if isinstance(like, dict):
        return {label or source_of(wire): wire for label, wire in pairs} or None
    items = [{label: wire} if label else wire for label, wire in pairs]
    return (items or None) if isinstance(like, list) or len(items) != 1 else items[0]


def source_of(wire: str) -> str:
    """Return the card that a wire starts at. A loop's members share one."""
    return re.split(r"[./]", wire)[0]


def _at_port(
    target: str, port_name: str, node: YamlNode, units: Units, *, is_default: bool = False
) -> Iterator[Link]:
    unit = units[target]
    port = ports_of(unit).get(port_name) if unit else None
    for label, text in wires_of(written(node)):
        source = source_of(text)
        if source not in units:
            continue
        _, dot, output = re.sub(r"\$\{\{.*?\}\}", "", text).partition(".")
        wire = None
        with suppress(Invalid):
            wire = port and resolve(source + dot + output, port, units)
        if units[source]:
            output = wire.output if wire else ""
        yield Link(source, output, target, port_name, label, is_default)


def _in_expressions(target: str, args: YamlNode | None, units: Units) -> Iterator[Link]:
    for reference in _references(args):
        source = source_of(str(reference.steps[0]))
        if source in units and source != target:
            unit = units[source]
            # In a loop, the member's key comes before the output.
            steps = map(str, reference.steps[1:3])
            output = next((each for each in steps if not unit or each in unit.output_ports), "")
            yield Link(source, output, target, FROM)


def _references(args: YamlNode | None) -> Iterator[Reference]:
    for node in walk(args):
        with suppress(Invalid):
            parts = parts_of(node.text) if isinstance(node, Scalar) and OPENING in node.text else ()
            references = (part for part in parts if isinstance(part, Reference))
            yield from (each for each in references if each.root == FROM and each.steps)


def _by_default(
    defaults: YamlMap, bodies: Mapping[str, YamlMap], links: list[Link], units: Units
) -> Iterator[Link]:
    if not defaults.get("inputs"):
        return
    neighbours = Neighbours(sources=dict(units))
    entries = [Entry(name, Spot(), units[name], body.get("args")) for name, body in bodies.items()]
    for entry in entries:
        given = section(bodies[entry.name], "inputs").values
        entry.inputs = {port: Given(node, neighbours) for port, node in given.items()}
    dag = dag_of(units, ((link.source, link.target) for link in links))
    apply_defaults(Reader(""), defaults, entries, neighbours, dag)
    for entry in entries:
        for port, each in entry.inputs.items():
            if isinstance(each, Given) and each.is_default:
                yield from _at_port(entry.name, port, each.node, units, is_default=True)
