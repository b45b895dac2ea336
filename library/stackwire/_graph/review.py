"""Looks at a graph's instances together, for what the run would find only once it got there."""

from collections.abc import Iterator, Mapping

from stackwire._errors import Invalid
from stackwire._graph.model import Instance
from stackwire._review import Foresight, Remark
from stackwire._unit import wired
from stackwire._wire import Wire, wires_in


def remarks_on(instances: Mapping[str, Instance]) -> Iterator[tuple[str, Remark]]:
    """Each after the name of the instance that it is about."""

    def foresee(wire: Wire) -> Foresight:
        if not (source := instances.get(wire.instance)):
            return {}
        return source.unit._foresee(wire.output, source.args, wired(source.unit, source.inputs))

    for name, instance in instances.items():
        for port, wiring in instance.inputs.items():
            needs_a_value = instance.unit.input_ports[port].shape in ("one", "map")
            for wire in (
                wire for wire in wires_in(wiring) if needs_a_value and foresee(wire) is None
            ):
                cause = (
                    f"the input '{port}' needs a value, and {wire.instance} has no {wire.output}"
                )
                yield (
                    name,
                    Remark(
                        Invalid(
                            cause,
                            f"Add `{wire.output}:` to the args of {wire.instance}, or wire another.",
                        )
                    ),
                )
        for remark in instance.unit._review(
            instance.args, wired(instance.unit, instance.inputs), foresee
        ):
            yield name, remark
