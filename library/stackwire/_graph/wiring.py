"""Reads an instance's `inputs`, and checks each wire against the ports at its two ends."""

from collections.abc import Mapping as MappingType

from stackwire._errors import Invalid, suggest
from stackwire._graph.nodes import Mapping, Node, Scalar, Sequence
from stackwire._graph.reader import Reader
from stackwire._model import Entity
from stackwire._unit import Port, Unit
from stackwire._wire import Wire, Wiring

Units = MappingType[str, type[Unit] | None]
"""Each instance's unit; None where that is itself in error."""


def read_inputs(
    reader: Reader, name: str, node: Node | None, line: int, units: Units
) -> dict[str, Wiring]:
    unit = units[name]
    assert unit is not None
    given = reader.mapping(node, f"{name}.inputs", unit.input_ports)
    inputs: dict[str, Wiring] = {}
    for port in unit.input_ports.values():
        value = given.get(port.name)
        if value and not (isinstance(value, Sequence) and not value.items):
            wiring = _read_port(reader, f"{name}.inputs.{port.name}", value, port, units)
            if wiring is not None:
                inputs[port.name] = wiring
        elif port.required:
            cause = f"{name}: the input '{port.name}' ({port}) is not wired"
            reader.report(line, cause, _offer(port, units, reader_name=name))
    return inputs


def _read_port(reader: Reader, path: str, node: Node, port: Port, units: Units) -> Wiring | None:
    def read(item: Node) -> Wire | None:
        try:
            if not isinstance(item, Scalar):
                raise Invalid("this is not a wire", "Write `instance` or `instance.output`.")
            return resolve(item.text, port, units)
        except Invalid as error:
            reader.reject(error, item, path, item.line)
            return None

    if port.shape == "map":
        named = (
            node.values if isinstance(node, Mapping) else _named_after_sources(reader, path, node)
        )
        return {key: wire for key, item in named.items() if (wire := read(item))}
    if isinstance(node, Mapping):
        reader.report(
            node.line, f"{path} takes no named wires", "Write `instance` or `instance.output`."
        )
        return None
    items = node.items if isinstance(node, Sequence) else [node]
    if port.shape != "list" and len(items) != 1:
        reader.report(node.line, f"{path} takes one wire, not {len(items)}", "Give exactly one.")
        return None
    wires: list[Wire] = []
    for item in items:
        if (wire := read(item)) in wires:
            reader.report(item.line, f"{path}: '{wire}' is wired twice", "Remove one of them.")
        elif wire:
            wires.append(wire)
    return wires if port.shape == "list" else next(iter(wires), None)


def _named_after_sources(reader: Reader, path: str, node: Node) -> dict[str, Node]:
    """`[db, cache]` is short for `{db: db, cache: cache}`."""
    named: dict[str, Node] = {}
    for item in node.items if isinstance(node, Sequence) else [node]:
        name = item.text.partition(".")[0] if isinstance(item, Scalar) else ""
        if named.setdefault(name, item) is not item:
            reader.report(
                item.line, f"{path}: two wires would be named '{name}'", "Name them: {NAME: WIRE}."
            )
    return named


def resolve(text: str, port: Port, units: Units) -> Wire | None:
    """The wire that the text means, or None if its source is too broken to tell."""
    source, dot, output = text.partition(".")
    if source not in units:
        raise Invalid(f"there is no instance {source!r}", suggest(source, units))
    if (unit := units[source]) is None:
        return None
    outputs = unit.output_ports
    if dot and output not in outputs:
        raise Invalid(f"'{source}' has no output {output!r}", suggest(output, outputs))
    candidates = [outputs[output]] if dot else list(outputs.values())
    fitting = [Wire(source, each.name) for each in candidates if port.accepts(each)]
    if len(fitting) > 1 and port.entity is Entity:
        return fitting[0]  # Such a port only says what to run after.
    if len(fitting) > 1:
        raise Invalid(
            f"several outputs of '{source}' fit", f"Name one: {', '.join(map(str, fitting))}."
        )
    if not fitting:
        offered = ", ".join(f"{each.name} ({each})" for each in candidates) or "nothing"
        raise Invalid(
            f"this input takes {port}, but '{source}' gives {offered}", _offer(port, units)
        )
    return fitting[0]


def _offer(port: Port, units: Units, reader_name: str = "") -> str:
    fitting = [
        name
        for name, unit in units.items()
        if unit and name != reader_name and any(map(port.accepts, unit.output_ports.values()))
    ]
    if not fitting:
        return f"Add an instance that outputs {port.entity.entity_type}, and wire it here."
    return f"Wire one that fits, such as `{port.name}: {fitting[0]}`."
