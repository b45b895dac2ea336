"""Outlines of what is not among the file's own instances: the parts of a composite or a loop, what
an environment adds, and what has left.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from stackwire import Graph, Instance
from stackwire.contract.wire import port_label, wires_in
from stackwire.graph.model import open_args_of, particulars_of
from stackwire.graph.written import as_written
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


def with_added(outline: Outline, graph: Graph | None, names: Iterable[str]) -> Outline:
    """Return the outline with its imports, and with these instances of the environment alone."""
    nodes = outline.imports | outline.nodes
    for name in names:
        members = graph.declared.values() if graph and name not in nodes else ()
        if first := next((each for each in members if _head(each.name) == name), None):
            links = [
                replace(each, source=_head(each.source), target=name) for each in _links_of(first)
            ]
            nodes[name] = replace(_outlined(first), name=name, links=links)
    for node in nodes.values():
        node.links = [link for link in node.links if link.source in nodes]
    return replace(outline, nodes=nodes) if nodes.keys() != outline.nodes.keys() else outline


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
