"""Outlines of what is not among the file's own instances: the parts of a composite or a loop, what
an environment adds, and what has left.
"""

from collections.abc import Mapping
from dataclasses import replace

from stackwire import Graph, Instance
from stackwire.contract.wire import port_label, wires_in
from stackwire.graph.model import open_args_of, particulars_of
from stackwire.graph.written import as_written
from stackwire_designer.tui.model.environments import WrittenEnvironments
from stackwire_designer.tui.model.links import Link
from stackwire_designer.tui.model.outline import Outline, OutlinedInstance
from stackwire_engine import InstanceStatus


def inside_view(graph: Graph, whole: str) -> Outline:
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


def names_in(graph: Graph) -> set[str]:
    """Return the instances of an environment as its file names them: a loop counts as one."""
    particulars = particulars_of(graph)
    return {name.partition("/")[0] for name in (*graph.declared, *particulars.loops)}


def wires_of_the_environment(text: str, outline: Outline, graph: Graph) -> dict[str, list[Link]]:
    """Return the wires of the instances that only the environment has, or that it wires anew."""
    own = names_in(graph) - outline.nodes.keys()
    if outline.environments:
        own |= WrittenEnvironments(text).rewired_in(graph.environment)
    return {
        name: [replace(each, source=_head(each.source), target=name) for each in _links_of(first)]
        for name in sorted(own)
        if (first := _first_of(graph, name))
    }


def in_the_environment(
    outline: Outline, graph: Graph | None, wires: Mapping[str, list[Link]]
) -> Outline:
    """Return the outline with its imports, and with the environment's own instances and wires."""
    nodes = outline.imports | outline.nodes
    for name, links in wires.items():
        if graph and (first := _first_of(graph, name)):
            nodes[name] = replace(nodes.get(name) or _outlined(first), name=name, links=links)
    for node in nodes.values():
        node.links = [link for link in node.links if link.source in nodes]
    return replace(outline, nodes=nodes) if wires or outline.imports else outline


def with_departed(outline: Outline, statuses: Mapping[str, InstanceStatus]) -> Outline:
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


def _first_of(graph: Graph, name: str) -> Instance | None:
    return next((each for each in graph.declared.values() if _head(each.name) == name), None)


def _outlined(instance: Instance) -> OutlinedInstance:
    # Args that wait for a run hold samples, which nobody should take for values.
    body = {} if open_args_of(instance) else {"args": as_written(instance.args)}
    return OutlinedInstance(instance.name, instance.unit.unit_type, instance.unit, body)


def _links_of(instance: Instance) -> list[Link]:
    return [
        Link(wire.instance, wire.output, instance.name, port_label(port))
        for port, wiring in instance.inputs.items()
        for wire in wires_in(wiring)
    ]


def _head(name: str) -> str:
    return name.partition("/")[0]
