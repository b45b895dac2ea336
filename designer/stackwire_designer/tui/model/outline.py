"""What a graph's text says, read leniently: a graph with errors must still be drawn, to be repaired."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stackwire import Entity, Invalid, Problem, Unit
from stackwire._catalogue import find_unit
from stackwire._files import BadText
from stackwire._graph.check import load_modules
from stackwire._graph.editing import written
from stackwire._graph.nodes import Mapping, parse
from stackwire._graph.reader import Reader
from stackwire._graph.wiring import resolve


@dataclass(frozen=True)
class Link:
    source: str
    output: str
    """Empty if the wire names no output that fits."""
    target: str
    port: str
    label: str | None = None
    """Its name, in a port that takes named wires."""


@dataclass
class Node:
    name: str
    unit_type: str
    unit: type[Unit] | None
    body: dict[str, Any] = field(default_factory=dict)
    line: int = 0
    links: list[Link] = field(default_factory=list)
    """Those that end here."""


@dataclass
class Outline:
    name: str = ""
    nodes: dict[str, Node] = field(default_factory=dict)
    environments: list[str] = field(default_factory=list)
    is_readable: bool = True
    last_line: int = 0
    """Of the instances."""

    def links(self) -> Iterator[Link]:
        return (link for node in self.nodes.values() for link in node.links)

    def reach(self, start: str, *, forward: bool) -> set[str]:
        """All that is downstream of the node, or else upstream."""
        onward: dict[str, list[str]] = {}
        for link in self.links():
            onward.setdefault(link.source if forward else link.target, []).append(
                link.target if forward else link.source
            )
        found: set[str] = set()
        pending = [start]
        while pending:
            fresh = set(onward.get(pending.pop(), ())) - found
            found |= fresh
            pending += fresh
        return found

    def owner_of(self, problem: Problem) -> str | None:
        """The instance that its words name, or else the one in whose lines it lies."""
        if (named := re.split(r"[.:\s]", problem.cause)[0]) in self.nodes:
            return named
        above = [
            name for name, node in self.nodes.items() if node.line <= problem.line <= self.last_line
        ]
        return above[-1] if above else None

    def entity_of(self, link: Link) -> type[Entity] | None:
        unit = self.nodes[link.source].unit
        return unit.output_ports[link.output].entity if unit and link.output else None


def outline_of(text: str, folder: Path | None = None) -> Outline:
    """Given the graph's folder, it loads the modules that the graph names."""
    try:
        [root] = parse(text, [])
    except (BadText, ValueError):
        return Outline(is_readable=False)
    if (
        not isinstance(root, Mapping)
        or "apiVersion" in root.keys
        or written(root.get("format")) not in (None, "1")
    ):
        return Outline(is_readable=False)
    instances, environments = root.get("instances") or Mapping(), root.get("environments")
    if not isinstance(instances, Mapping):
        return Outline(is_readable=False)
    if folder:
        load_modules(Reader(""), root, folder)
    outline = Outline(str(written(root.get("name")) or ""), last_line=instances.end.line)
    outline.environments = list(environments.keys) if isinstance(environments, Mapping) else []
    for name, node in instances.values.items():
        body = written(node) if isinstance(node, Mapping) else {}
        unit_type, unit = str(body.get("unit", "")), None
        with suppress(Invalid):
            unit = find_unit(unit_type)
        outline.nodes[name] = Node(name, unit_type, unit, body, instances.keys[name].line)
    units = {name: node.unit for name, node in outline.nodes.items()}
    for each in outline.nodes.values():
        each.links = list(_links(each, units))
    return outline


def wires_of(given: Any) -> list[tuple[str | None, str]]:
    """What a port is given, as pairs of a label and a wire."""
    if isinstance(given, dict):
        return [(label, wire) for label, wire in given.items() if isinstance(wire, str)]
    return [
        (None, wire)
        for wire in (given if isinstance(given, list) else [given])
        if isinstance(wire, str)
    ]


def _links(node: Node, units: dict[str, type[Unit] | None]) -> Iterator[Link]:
    inputs = node.body.get("inputs")
    for port_name, given in inputs.items() if isinstance(inputs, dict) else ():
        port = node.unit.input_ports.get(port_name) if node.unit else None
        for label, text in wires_of(given):
            source, wire = str(text.partition(".")[0]), None
            if source in units:
                with suppress(Invalid):
                    wire = port and resolve(text, port, units)
                yield Link(source, wire.output if wire else "", node.name, port_name, label)
