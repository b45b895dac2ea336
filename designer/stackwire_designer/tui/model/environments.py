"""Reads the parts of a graph that the designer shows besides the file's base instances.

These are environment overrides, the children of composites and loops, and instances that are
deployed but no longer in the file.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from stackwire import Args, Graph, Instance
from stackwire.catalogue.shapes import as_written
from stackwire.contract.wire import port_label, wires_in
from stackwire.document.editing import node_data
from stackwire.document.nodes import YamlMap, parse
from stackwire.graph.model import graph_metadata_of, unresolved_args_of
from stackwire.graph.outline import Link, Outline, OutlinedInstance
from stackwire.graph.read.environments import BUILT_IN_ENVIRONMENTS, section
from stackwire_engine import InstanceStatus

KeyPath = tuple[str, ...]


class WrittenEnvironments:
    """The vars and environment overrides in a graph's text, read without validating them."""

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
        """Return the key in `environments` that matches this name: the name, or a wildcard."""
        if name in self.bodies or name in BUILT_IN_ENVIRONMENTS:
            return name
        return next((key for key in self.bodies if fnmatchcase(name, key)), name)

    def chain(self, key: str) -> list[str]:
        """Return an environment's `extends` chain, from the root ancestor to the environment."""
        chain = [key]
        while (parent := str(self.bodies.get(chain[0], {}).get("extends"))) in self.bodies:
            if parent in chain:
                break
            chain.insert(0, parent)
        return chain

    def declared_value(self, key: str | None, path: KeyPath) -> Any:
        """Return the value that an environment sets directly at a path, ignoring inheritance.

        If `key` is None, return the value in the base graph.
        """
        return value_at(self.base if key is None else self.bodies.get(key), path)

    def effective(self, key: str, path: KeyPath) -> Any:
        values = (self.declared_value(layer, path) for layer in (*self.chain(key)[::-1], None))
        return next((value for value in values if value is not None), None)

    def rewired_in(self, environment: str) -> set[str]:
        """Return the names of the instances whose inputs the environment overrides."""
        overrides = (
            self.declared_value(key, ("instances",)) for key in self.chain(self.key_of(environment))
        )
        return {
            name
            for instances in overrides
            for name in (instances if isinstance(instances, dict) else ())
            if value_at(instances, (name, "inputs")) is not None
        }

    def differences(self) -> list[KeyPath]:
        """Return the YAML paths of all vars, and of every value that an environment overrides."""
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


def expanded_outline(graph: Graph, parent: str) -> Outline:
    """Return an outline of the children of a composite or loop, and their dependencies."""
    parts = {
        name: instance
        for name, instance in graph.instances.items()
        if name.startswith(f"{parent}/")
    }
    shown = {wire.instance for part in parts.values() for wire in part.wires()} | parts.keys()
    outline = Outline(graph.name)
    outline.nodes = {
        name: _outlined(instance) for name, instance in graph.instances.items() if name in shown
    }
    for name, part in parts.items():
        outline.nodes[name].links = _links_of(part)
    return outline


def top_level_names(graph: Graph) -> set[str]:
    """Return the graph's instance names as in the file. A loop or composite has one name."""
    return {_top_level_name(name) for name in (*graph.declared, *graph_metadata_of(graph).loops)}


def environment_wires(text: str, outline: Outline, graph: Graph) -> dict[str, list[Link]]:
    """Return the wires into each instance that the graph's environment adds or rewires."""
    own = top_level_names(graph) - outline.nodes.keys()
    if outline.environments:
        own |= WrittenEnvironments(text).rewired_in(graph.environment)
    return {
        name: [
            replace(link, source=_top_level_name(link.source), target=name)
            for link in _links_of(first)
        ]
        for name in sorted(own)
        for first in instances_of(graph, name)[:1]
    }


def environment_outline(
    outline: Outline, graph: Graph | None, wires: Mapping[str, list[Link]]
) -> Outline:
    """Return the outline plus its imports and the instances and wires an environment adds."""
    nodes = outline.imports | outline.nodes
    for name, links in wires.items():
        for first in instances_of(graph, name)[:1] if graph else ():
            nodes[name] = replace(nodes.get(name) or _outlined(first), name=name, links=links)
    for node in nodes.values():
        node.links = [link for link in node.links if link.source in nodes]
    return replace(outline, nodes=nodes) if wires or outline.imports else outline


def with_removed_instances(outline: Outline, statuses: Mapping[str, InstanceStatus]) -> Outline:
    removed = {
        name: OutlinedInstance(name, status.unit, None)
        for name, status in statuses.items()
        if status.left_the_file and name not in outline.nodes
    }
    return replace(outline, nodes=outline.nodes | removed) if removed else outline


def _leaves(data: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(data, dict) and data:
        for key, item in data.items():
            yield from _leaves(item, (*path, key))
    elif len(path) > 2:
        yield path


def instances_of(graph: Graph, name: str) -> list[Instance]:
    """Return the instance with this name, or the members of the loop with this name."""
    if name in graph.declared:
        return [graph.declared[name]]
    return [each for each in graph.declared.values() if _top_level_name(each.name) == name]


def known_args(instance: Instance, written: OutlinedInstance, deployed: Args | None) -> Any:
    """Return an instance's evaluated args. An arg whose value is not known yet stays as written."""
    pending = unresolved_args_of(instance)
    if deployed or not pending:
        return as_written(deployed or instance.args)
    args = written.body.get("args")
    if not (pending.has_placeholders and isinstance(args, dict)):
        return args
    unknown = args.keys() & {path[0] for path in pending.unknown_paths if path}
    return as_written(instance.args) | {key: args[key] for key in unknown}


def _outlined(instance: Instance) -> OutlinedInstance:
    # Args with values known only after deploy contain placeholders, so do not show them.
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
