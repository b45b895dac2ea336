"""Puts a unit of the sandbox's own in the place of each instance that brings a kind of entity."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from stackwire import Graph, Instance, Invalid, Wire
from stackwire.catalogue.references import unit_at
from stackwire.contract.unit import Port
from stackwire.contract.wire import map_wires
from stackwire.graph.dag import in_order


def bringers_of(entity_type: str, graph: Graph) -> list[str]:
    """Return the names of the instances that output such an entity, and do not just pass one on."""
    return [
        name
        for name, each in graph.instances.items()
        if carries(each.unit.output_ports.values(), entity_type)
        and not carries(each.unit.input_ports.values(), entity_type)
    ]


def carries(ports: Iterable[Port], entity_type: str) -> bool:
    bases = (base for port in ports for base in port.entity.__mro__)
    return any(getattr(base, "entity_type", "") == entity_type for base in bases)


def substituted(
    graph: Graph, entity_type: str, location: str, args_for: Callable[[Instance], dict[str, object]]
) -> Graph:
    """Return the graph with the unit at `location` for each bringer, and without what only those
    needed.
    """
    if not (replaced := bringers_of(entity_type, graph)):
        return graph
    unit = unit_at(location)
    [output] = unit.output_ports

    def rewired(wire: Wire) -> Wire:
        if wire.instance not in replaced or not wire.output:
            return wire
        if not carries(
            [graph.instances[wire.instance].unit.output_ports[wire.output]], entity_type
        ):
            cause = f"the sandbox stands in for '{wire.instance}', and has no `{wire.output}`"
            raise Invalid(cause, "Wire something else in the environment `sandbox`.")
        return Wire(wire.instance, output)

    unused = only_needed_by(replaced, graph)
    instances = {}
    for name, instance in graph.instances.items():
        if name in replaced:
            args = unit.Args.model_validate(args_for(instance))
            instances[name] = replace(instance, unit=unit, args=args, inputs={}, _open=None)
        elif name not in unused:
            instances[name] = replace(instance, inputs=map_wires(dict(instance.inputs), rewired))
    return replace(graph, instances=instances)


def only_needed_by(names: list[str], graph: Graph) -> set[str]:
    """Return the instances, such as a login or a network, that nothing but these reads."""
    unused: set[str] = set()
    for name in reversed(in_order(graph.dag)):
        readers = set(graph.dag.successors(name))
        if readers and readers <= {*names, *unused} and name not in names:
            unused.add(name)
    return unused
