"""Looks at a graph's instances together, for what the run would find only once it got there."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from stackwire.contract.errors import Invalid
from stackwire.contract.review import Remark
from stackwire.contract.unit import wired
from stackwire.contract.wire import VALUE_PORT, Wire, wires_in
from stackwire.graph.linking import Origin
from stackwire.graph.model import Graph, Instance, Review, open_args_of
from stackwire.graph.reader import Reader


def review(reader: Reader, graphs: Iterable[tuple[Graph, Mapping[str, Origin]]]) -> Review:
    """Return the remarks on these graphs, each at the line where its instance is written."""
    errors = reader.fork()
    warnings = reader.fork()
    for graph, origins in graphs:
        for name, remark in remarks_on(graph.instances):
            origin = origins[name]
            spot = origin.spot / "args" if remark.fault.at else replace(origin.spot, label=name)
            (warnings if remark.is_warning else errors).reject(remark.fault, spot, origin.args)
    return Review(sorted(set(errors.problems)), sorted(set(warnings.problems)))


def remarks_on(instances: Mapping[str, Instance]) -> Iterator[tuple[str, Remark]]:
    """Yield each remark after the name of the instance that it is about."""

    def foresee(wire: Wire) -> Mapping[str, Any] | None:
        source = instances.get(wire.instance)
        if source is None or not _has_shape(source):
            return {}
        return source.unit.foresee(wire.output, source.args, wired(source.unit, source.inputs))

    for name, instance in instances.items():
        ports = instance.unit.input_ports.values()
        needing_a_value = [port.name for port in ports if port.shape in ("one", "map")]
        for port in (*needing_a_value, VALUE_PORT):
            for wire in wires_in(instance.inputs.get(port)):
                if foresee(wire) is None:
                    yield name, Remark(_missing_output(port, wire))
        if _has_shape(instance):
            remarks = instance.unit.review(
                instance.args, wired(instance.unit, instance.inputs), foresee
            )
            yield from ((name, each) for each in remarks if not _is_about_a_sample(each, instance))


def _has_shape(instance: Instance) -> bool:
    """Whether its args have the keys and the items that they will have in a run."""
    pending = open_args_of(instance)
    return pending is None or pending.has_samples


def _is_about_a_sample(remark: Remark, instance: Instance) -> bool:
    pending = open_args_of(instance)
    at = remark.fault.at
    holes = pending.holes if pending and at else ()
    return any(hole[: len(at)] == at[: len(hole)] for hole in holes)


def _missing_output(port: str, wire: Wire) -> Invalid:
    taker = "an expression" if port == VALUE_PORT else f"the input '{port}'"
    return Invalid(
        f"{taker} needs a value, and {wire.instance} has no {wire.output}",
        f"Add `{wire.output}:` to the args of {wire.instance}, or wire another.",
    )
