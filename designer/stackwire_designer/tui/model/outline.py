"""What a graph's text says, read leniently: a graph with errors must still be drawn, to be
repaired.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from stackwire import Composite, Entity, Invalid, Problem, Unit
from stackwire.catalogue.catalogue import Catalogue
from stackwire.document.editing import written
from stackwire.document.files import BadText
from stackwire.document.nodes import YamlMap, parse
from stackwire.document.writing import SPELT_NULL
from stackwire.graph.check import add_own_units
from stackwire.graph.dag import Dag, dag_of, with_ancestors, with_descendants
from stackwire.graph.environments import section
from stackwire.graph.neighbours import AFTER
from stackwire.graph.reader import Reader
from stackwire_designer.tui.model.links import Link, links_in


@dataclass
class OutlinedInstance:
    """An instance as it is written, whether it is valid or not."""

    name: str
    unit_type: str
    unit: type[Unit] | None
    body: dict[str, Any] = field(default_factory=dict)
    line: int = 0
    links: list[Link] = field(default_factory=list)
    """Those that end here."""

    @property
    def opens(self) -> bool:
        """Whether it stands for several instances."""
        return "for_each" in self.body or bool(self.unit and issubclass(self.unit, Composite))


@dataclass
class Outline:
    name: str = ""
    nodes: dict[str, OutlinedInstance] = field(default_factory=dict)
    imports: dict[str, OutlinedInstance] = field(default_factory=dict)
    """The graphs that it imports from."""
    environments: list[str] = field(default_factory=list)
    has_expressions: bool = True
    is_readable: bool = True
    last_line: int = 0
    """Of the instances."""
    catalogue: Catalogue = field(default_factory=Catalogue)

    def links(self) -> Iterator[Link]:
        return (link for node in self.nodes.values() for link in node.links)

    @cached_property
    def dag(self) -> Dag:
        """The instances and their wires. While the graph has errors, it may have cycles."""
        return dag_of(self.nodes, ((link.source, link.target) for link in self.links()))

    def downstream(self, name: str) -> set[str]:
        """Return the instance, and all that read it, however indirectly."""
        return with_descendants(self.dag, [name])

    def upstream(self, name: str) -> set[str]:
        """Return the instance, and all that it reads, however indirectly."""
        return with_ancestors(self.dag, [name])

    def owner_of(self, problem: Problem) -> str | None:
        """Return the instance that a problem is about, or else the one in whose lines it lies."""
        if problem.instance in self.nodes:
            return problem.instance
        above = [
            name for name, node in self.nodes.items() if node.line <= problem.line <= self.last_line
        ]
        return above[-1] if above else None

    def unit_of(self, name: str) -> type[Unit]:
        """Return an instance's unit. Raises if it is not in the file, or its unit is unknown."""
        if name not in self.nodes:
            raise Invalid(f"{name} has left the file.")
        return self.catalogue.unit(self.nodes[name].unit_type)

    def entity_of(self, link: Link) -> type[Entity] | None:
        """Return what a wire carries, or None if it is at fault."""
        node = self.nodes.get(link.source)
        port = node.unit.output_ports.get(link.output) if node and node.unit else None
        if port:
            return port.entity
        is_untyped = link.port == AFTER.name or link.source.partition("/")[0] in self.imports
        return Entity if is_untyped else None


def outline_of(text: str, folder: Path | None = None) -> Outline:
    """Read a graph's text. Given the graph's folder, also load the modules that it names."""
    try:
        [root] = parse(text, [])
    except (BadText, ValueError):
        return Outline(is_readable=False)
    if (
        not isinstance(root, YamlMap)
        or "apiVersion" in root.keys
        or written(root.get("format")) not in (None, "1", "2")
    ):
        return Outline(is_readable=False)
    instances = root.get("instances") or YamlMap()
    environments = root.get("environments")
    if not isinstance(instances, YamlMap):
        return Outline(is_readable=False)
    outline = Outline(str(written(root.get("name")) or ""), last_line=instances.end.line)
    if folder:
        with suppress(Invalid):
            add_own_units(Reader(""), root, folder, outline.catalogue)
    outline.has_expressions = written(root.get("format")) != "1"
    outline.environments = list(environments.keys) if isinstance(environments, YamlMap) else []
    for name, node in instances.values.items():
        body = body_of(written(node))
        unit_type = str(body.get("unit", ""))
        unit = None
        with suppress(Invalid):
            unit = outline.catalogue.unit(unit_type)
        outline.nodes[name] = OutlinedInstance(
            name, unit_type, unit, body, instances.keys[name].line
        )
    outline.imports = {
        name: OutlinedInstance(name, "import", None, {"args": written(node)})
        for name, node in section(root, "imports").values.items()
    }
    units = {name: node.unit for name, node in (outline.imports | outline.nodes).items()}
    for link in links_in(root, units):
        outline.nodes[link.target].links.append(link)
    return outline


def body_of(data: Any) -> dict[str, Any]:
    """Return an instance's keys. Among these, a null is the same as none."""
    entries = data.items() if isinstance(data, dict) else ()
    return {key: value for key, value in entries if value is not SPELT_NULL}
