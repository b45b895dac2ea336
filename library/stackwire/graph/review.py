"""Looks at a graph's instances together, for what the run would find only once it got there."""

from collections.abc import Iterator, Mapping
from typing import Any

from stackwire.contract.errors import Invalid
from stackwire.contract.review import Remark
from stackwire.contract.unit import wired
from stackwire.contract.wire import Wire, wires_in
from stackwire.graph.model import Instance


def remarks_on(instances: Mapping[str, Instance]) -> Iterator[tuple[str, Remark]]:
    """Yield each remark after the name of the instance that it is about."""

    def foresee(wire: Wire) -> Mapping[str, Any] | None:
        source = instances.get(wire.instance)
        if source is None:
            return {}
        return source.unit.foresee(wire.output, source.args, wired(source.unit, source.inputs))

    for name, instance in instances.items():
        for port, wiring in instance.inputs.items():
            needs_a_value = instance.unit.input_ports[port].shape in ("one", "map")
            for wire in wires_in(wiring):
                if needs_a_value and foresee(wire) is None:
                    yield name, Remark(_missing_output(port, wire))
        inputs = wired(instance.unit, instance.inputs)
        for remark in instance.unit.review(instance.args, inputs, foresee):
            yield name, remark


def _missing_output(port: str, wire: Wire) -> Invalid:
    return Invalid(
        f"the input '{port}' needs a value, and {wire.instance} has no {wire.output}",
        f"Add `{wire.output}:` to the args of {wire.instance}, or wire another.",
    )
