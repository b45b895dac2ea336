"""The instances and wires in a graph file, read leniently.

Unlike loading a graph, this works on a file with errors. The designer uses it to draw such a file
so that it can be fixed, and the importers use it to inspect their drafts.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import Invalid, Problem
from stackwire.contract.model import Entity
from stackwire.contract.unit import Composite, Unit
from stackwire.contract.wire import VALUE_PORT, port_label
from stackwire.document.editing import node_data
from stackwire.document.files import TextError
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, parse, walk
from stackwire.document.writing import EXPLICIT_NULL
from stackwire.graph.dag import Dag, dag_of, with_ancestors, with_descendants
from stackwire.graph.expand.entries import Entry, apply_defaults
from stackwire.graph.expand.expressions import OPENING, Reference, parts_of
from stackwire.graph.load import add_own_units
from stackwire.graph.read.environments import section
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.wiring import AFTER, SymbolTable, WrittenInput, ports_of, resolve_wire

FROM = port_label(VALUE_PORT)

Units = Mapping[str, type[Unit] | None]


@dataclass(frozen=True)
class Link:
    """A wire from one instance's output to another instance's input."""

    source: str
    output: str
    """The source's output name. Empty if the wire does not resolve to a compatible output."""
    target: str
    port: str
    label: str | None = None
    """The wire's key, if the input takes a map of named wires."""
    is_default: bool = False


def wires_of(given: Any) -> list[tuple[str | None, str]]:
    """Return the wires in an input's YAML value (string, list or map) as (label, wire) pairs."""
    if isinstance(given, list):
        return [pair for item in given for pair in wires_of(item)]
    pairs = given.items() if isinstance(given, dict) else [(None, given)]
    return [
        (label, wire)
        for label, wire in pairs
        if isinstance(wire, str) and wire is not EXPLICIT_NULL
    ]


def wires_to_input(pairs: list[tuple[str | None, str]], like: Any) -> Any:
    """Build an input's YAML value from (label, wire) pairs.

    The result keeps the form of the previous value `like`: a map, a list or a single wire.
    """
    if isinstance(like, dict):
        return {label or source_of(wire): wire for label, wire in pairs} or None
    items = [{label: wire} if label else wire for label, wire in pairs]
    return (items or None) if isinstance(like, list) or len(items) != 1 else items[0]


def source_of(wire: str) -> str:
    """Return the top-level instance name in a wire: `web` for `web.service` or `web/eu`."""
    return re.split(r"[./]", wire)[0]


@dataclass
class OutlinedInstance:
    """An instance as written in the graph file, whether or not it is valid."""

    name: str
    unit_type: str
    unit: type[Unit] | None
    body: dict[str, Any] = field(default_factory=dict)
    line: int = 0
    links: list[Link] = field(default_factory=list)
    """The wires into this instance."""

    @property
    def is_expandable(self) -> bool:
        """True for a composite or a `for_each` loop, which expands into several instances."""
        return "for_each" in self.body or bool(self.unit and issubclass(self.unit, Composite))


@dataclass
class Outline:
    """The instances and wires in a graph file, read without validating them."""

    name: str = ""
    nodes: dict[str, OutlinedInstance] = field(default_factory=dict)
    imports: dict[str, OutlinedInstance] = field(default_factory=dict)
    """The other graphs listed under `imports`, each represented as an instance."""
    environments: list[str] = field(default_factory=list)
    has_expressions: bool = True
    is_readable: bool = True
    last_line: int = 0
    """The line number at which the file's `instances` section ends."""
    catalogue: Catalogue = field(default_factory=Catalogue)

    def links(self) -> Iterator[Link]:
        return (link for node in self.nodes.values() for link in node.links)

    @cached_property
    def dag(self) -> Dag:
        """The dependency graph of the instances. It may have cycles if the file has errors."""
        return dag_of(self.nodes, ((link.source, link.target) for link in self.links()))

    def downstream(self, name: str) -> set[str]:
        """Return the named instance and all its direct and indirect dependents."""
        return with_descendants(self.dag, [name])

    def upstream(self, name: str) -> set[str]:
        """Return the named instance and all its direct and indirect dependencies."""
        return with_ancestors(self.dag, [name])

    def owner_of(self, problem: Problem) -> str | None:
        """Return the instance that a validation problem names, or whose YAML contains its line."""
        if problem.instance in self.nodes:
            return problem.instance
        above = [
            name for name, node in self.nodes.items() if node.line <= problem.line <= self.last_line
        ]
        return above[-1] if above else None

    def unit_of(self, name: str) -> type[Unit]:
        """Return an instance's unit class. Raise `Invalid` if the instance or unit is unknown."""
        if name not in self.nodes:
            raise Invalid(f"the instance {name} is not in the graph file")
        return self.catalogue.unit(self.nodes[name].unit_type)

    def entity_of(self, link: Link) -> type[Entity] | None:
        """Return the entity type that a wire carries, or None if the wire is invalid."""
        node = self.nodes.get(link.source)
        port = node.unit.output_ports.get(link.output) if node and node.unit else None
        if port:
            return port.entity
        is_untyped = link.port == AFTER.name or link.source.partition("/")[0] in self.imports
        return Entity if is_untyped else None


def outline_of(text: str, folder: Path | None = None) -> Outline:
    """Parse a graph's text into an outline, tolerating errors.

    If the graph's `folder` is given, the graph's own units are loaded from it too.
    """
    try:
        [root] = parse(text, [])
    except (TextError, ValueError):
        return Outline(is_readable=False)
    if (
        not isinstance(root, YamlMap)
        or "apiVersion" in root.keys
        or node_data(root.get("format")) not in (None, "1", "2")
    ):
        return Outline(is_readable=False)
    instances = root.get("instances") or YamlMap()
    environments = root.get("environments")
    if not isinstance(instances, YamlMap):
        return Outline(is_readable=False)
    outline = Outline(str(node_data(root.get("name")) or ""), last_line=instances.end.line)
    if folder:
        with suppress(Invalid):
            add_own_units(Reader(""), root, folder, outline.catalogue)
    outline.has_expressions = node_data(root.get("format")) != "1"
    outline.environments = list(environments.keys) if isinstance(environments, YamlMap) else []
    for name, node in instances.values.items():
        body = body_of(node_data(node))
        unit_type = str(body.get("unit", ""))
        unit = None
        with suppress(Invalid):
            unit = outline.catalogue.unit(unit_type)
        outline.nodes[name] = OutlinedInstance(
            name, unit_type, unit, body, instances.keys[name].line
        )
    outline.imports = {
        name: OutlinedInstance(name, "import", None, {"args": node_data(node)})
        for name, node in section(root, "imports").values.items()
    }
    units = {name: node.unit for name, node in (outline.imports | outline.nodes).items()}
    for link in _links_in(root, units):
        outline.nodes[link.target].links.append(link)
    return outline


def body_of(data: Any) -> dict[str, Any]:
    """Return an instance's YAML map without the top-level keys that are set to null."""
    entries = data.items() if isinstance(data, dict) else ()
    return {key: value for key, value in entries if value is not EXPLICIT_NULL}


def _links_in(root: YamlMap, units: Units) -> list[Link]:
    """Return all wires into the file's instances: from inputs, expressions and defaults."""
    instances = section(root, "instances")
    bodies = {name: section(instances, name) for name in instances.keys}
    links = [
        link
        for name, body in bodies.items()
        for port, node in section(body, "inputs").values.items()
        for link in _port_links(name, port, node, units)
    ]
    if node_data(root.get("format")) == "1":
        return links
    for name, body in bodies.items():
        links += dict.fromkeys(_expression_links(name, body.get("args"), units))
    return [*_default_links(section(root, "defaults"), bodies, links, units), *links]


def _port_links(
    target: str, port_name: str, node: YamlNode, units: Units, *, is_default: bool = False
) -> Iterator[Link]:
    unit = units[target]
    port = ports_of(unit).get(port_name) if unit else None
    for label, text in wires_of(node_data(node)):
        source = source_of(text)
        if source not in units:
            continue
        _, dot, output = re.sub(r"\$\{\{.*?\}\}", "", text).partition(".")
        wire = None
        with suppress(Invalid):
            wire = port and resolve_wire(source + dot + output, port, units)
        if units[source]:
            output = wire.output if wire else ""
        yield Link(source, output, target, port_name, label, is_default)


def _expression_links(target: str, args: YamlNode | None, units: Units) -> Iterator[Link]:
    for reference in _references(args):
        source = source_of(str(reference.steps[0]))
        if source in units and source != target:
            unit = units[source]
            # In a reference to a `for_each` instance, the member's key precedes the output.
            steps = map(str, reference.steps[1:3])
            output = next((step for step in steps if not unit or step in unit.output_ports), "")
            yield Link(source, output, target, FROM)


def _references(args: YamlNode | None) -> Iterator[Reference]:
    for node in walk(args):
        with suppress(Invalid):
            parts = parts_of(node.text) if isinstance(node, Scalar) and OPENING in node.text else ()
            references = (part for part in parts if isinstance(part, Reference))
            yield from (
                reference for reference in references if reference.root == FROM and reference.steps
            )


def _default_links(
    defaults: YamlMap, bodies: Mapping[str, YamlMap], links: list[Link], units: Units
) -> Iterator[Link]:
    if not defaults.get("inputs"):
        return
    symbols = SymbolTable(sources=dict(units))
    entries = [
        Entry(name, SourceLocation(), units[name], body.get("args"))
        for name, body in bodies.items()
    ]
    for entry in entries:
        given = section(bodies[entry.name], "inputs").values
        entry.inputs = {port: WrittenInput(node, symbols) for port, node in given.items()}
    dag = dag_of(units, ((link.source, link.target) for link in links))
    apply_defaults(Reader(""), defaults, entries, symbols, dag)
    for entry in entries:
        for port, wiring in entry.inputs.items():
            if isinstance(wiring, WrittenInput) and wiring.is_default:
                yield from _port_links(entry.name, port, wiring.node, units, is_default=True)
