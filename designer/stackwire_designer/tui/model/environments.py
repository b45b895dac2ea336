"""What a graph's text says of its environments, read leniently."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from stackwire import Graph, Instance
from stackwire.catalogue.shapes import as_written
from stackwire.contract.wire import port_label, wires_in
from stackwire.document.editing import node_data
from stackwire.document.nodes import YamlMap, parse
from stackwire.graph.model import graph_metadata_of, unresolved_args_of
from stackwire.graph.outline import Link, Outline, OutlinedInstance
from stackwire.graph.read.environments import BUILT_IN_ENVIRONMENTS, section
from stackwire_engine import InstanceStatus

# MERGED stackwire_designer.tui.model.environments: What a graph's text says of its environments, read leniently.


KeyPath = tuple[str, ...]


class WrittenEnvironments:
    def __init__(self, text: str) -> None:
        root = parse(text, [])[0]
        assert isinstance(root, YamlMap)
        self.base: dict[str, Any] = node_data(root)
        self.var_names = list(section(root, "vars").keys)
        declared = section(root, "environments")
        self.bodies: dict[str, Any] = {
            key: node_data(section(declared, key)) for key in declared.keys
        }

    def key_of(self, name: str) -> str:
        """Return what the file calls an environment: its name, or a pattern."""
        if name in self.bodies or name in BUILT_IN_ENVIRONMENTS:
            return name
        return next((key for key in self.bodies if fnmatchcase(name, key)), name)

    def chain(self, key: str) -> list[str]:
        """Return the environments that one extends, the furthest first, and then itself."""
        chain = [key]
        while (parent := str(self.bodies.get(chain[0], {}).get("extends"))) in self.bodies:
            if parent in chain:
                break
            chain.insert(0, parent)
        return chain

    def said(self, key: str | None, path: KeyPath) -> Any:
        """Return what one environment itself says at a path, or with None what the base does."""
        return value_at(self.base if key is None else self.bodies.get(key), path)

    def in_force(self, key: str, path: KeyPath) -> Any:
        said = (self.said(each, path) for each in (*self.chain(key)[::-1], None))
        return next((each for each in said if each is not None), None)

    def rewired_in(self, environment: str) -> set[str]:
        """Return the instances to which an environment gives inputs of its own."""
        overrides = (self.said(key, ("instances",)) for key in self.chain(self.key_of(environment)))
        return {
            name
            for each in overrides
            for name in (each if isinstance(each, dict) else ())
            if value_at(each, (name, "inputs")) is not None
        }

    def differences(self) -> list[KeyPath]:
        """Return the paths of all vars, and of all that any environment overrides."""
        overridden = (
            path
            for body in self.bodies.values()
            for path in _leaves(body.get("instances"), ("instances",))
        )
        return [*(("vars", name) for name in self.var_names), *sorted(set(overridden))]


def value_at(data: Any, path: tuple[str | int, ...]) -> Any:
    for step in path:
        if isinstance(data, dict):
            data = data.get(step)
        elif isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
        else:
            return None
    return data


def _leaves(data: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(data, dict) and data:
        for key, item in data.items():
            yield from _leaves(item, (*path, key))
    elif len(path) > 2:
        yield path


# MERGED stackwire_designer.tui.model.views: Outlines of what is not among the file's own instances: the parts of a composite or a loop, what
# MERGED an environment adds, and what has left.


def expanded_outline(graph: Graph, whole: str) -> Outline:
    """Return an outline of a composite's or a loop's parts, and of what they read from outside."""
    parts = {name: each for name, each in graph.instances.items() if name.startswith(f"{whole}/")}
    shown = {wire.instance for part in parts.values() for wire in part.wires()} | parts.keys()
    outline = Outline(graph.name)
    outline.nodes = {
        name: _outlined(each) for name, each in graph.instances.items() if name in shown
    }
    for name, part in parts.items():
        outline.nodes[name].links = _links_of(part)
    return outline


def top_level_names(graph: Graph) -> set[str]:
    """Return the instances of an environment as its file names them: a loop counts as one."""
    particulars = graph_metadata_of(graph)
    return {name.partition("/")[0] for name in (*graph.declared, *particulars.loops)}


def environment_wires(text: str, outline: Outline, graph: Graph) -> dict[str, list[Link]]:
    """Return the wires of the instances that only the environment has, or that it wires anew."""
    own = top_level_names(graph) - outline.nodes.keys()
    if outline.environments:
        own |= WrittenEnvironments(text).rewired_in(graph.environment)
    return {
        name: [
            replace(each, source=_top_level_name(each.source), target=name)
            for each in _links_of(first)
        ]
        for name in sorted(own)
        if (first := _first_instance_of(graph, name))
    }


def environment_outline(
    outline: Outline, graph: Graph | None, wires: Mapping[str, list[Link]]
) -> Outline:
    """Return the outline with its imports, and with the environment's own instances and wires."""
    nodes = outline.imports | outline.nodes
    for name, links in wires.items():
        if graph and (first := _first_instance_of(graph, name)):
            nodes[name] = replace(nodes.get(name) or _outlined(first), name=name, links=links)
    for node in nodes.values():
        node.links = [link for link in node.links if link.source in nodes]
    return replace(outline, nodes=nodes) if wires or outline.imports else outline


def with_removed_instances(outline: Outline, statuses: Mapping[str, InstanceStatus]) -> Outline:
    departed = {
        name: OutlinedInstance(name, each.unit, None)
        for name, each in statuses.items()
        if each.left_the_file
    }
    return (
        replace(
            outline,
            nodes=outline.nodes
            | {name: node for name, node in departed.items() if name not in outline.nodes},
        )
        if departed
        else outline
    )


def _first_instance_of(graph: Graph, name: str) -> Instance | None:
    return next(
        (each for each in graph.declared.values() if _top_level_name(each.name) == name), None
    )


def _outlined(instance: Instance) -> OutlinedInstance:
    # Args that wait for a run hold samples, which nobody should take for values.
    body = {} if unresolved_args_of(instance) else {"args": as_written(instance.args)}
    return OutlinedInstance(instance.name, instance.unit.unit_type, instance.unit, body)


def _links_of(instance: Instance) -> list[Link]:
    return [
        Link(wire.instance, wire.output, instance.name, port_label(port))
        for port, wiring in instance.inputs.items()
        for wire in wires_in(wiring)
    ]


def _top_level_name(name: str) -> str:
    return name.partition("/")[0]
