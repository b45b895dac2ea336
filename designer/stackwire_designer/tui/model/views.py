"""Outlines of things that are not in the file: a composite's children, and instances that have
left.
"""

from collections.abc import Mapping
from dataclasses import replace

from stackwire import Graph
from stackwire.contract.wire import wires_in
from stackwire.graph.written import as_written
from stackwire_designer.tui.model.outline import Link, Outline, OutlinedInstance
from stackwire_engine import InstanceStatus


def composite_view(graph: Graph, composite: str) -> Outline:
    """Return an outline of a composite's children, and of what they read from outside."""
    children = {
        name: each for name, each in graph.instances.items() if name.startswith(f"{composite}/")
    }
    shown = {
        wire.instance for child in children.values() for wire in child.wires()
    } | children.keys()
    outline = Outline(graph.name)
    for name, instance in graph.instances.items():
        if name in shown:
            outline.nodes[name] = OutlinedInstance(
                name, instance.unit.unit_type, instance.unit, {"args": as_written(instance.args)}
            )
    for name, child in children.items():
        outline.nodes[name].links = [
            Link(wire.instance, wire.output, name, port)
            for port, wiring in child.inputs.items()
            for wire in wires_in(wiring)
        ]
    return outline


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
