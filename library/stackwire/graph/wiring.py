"""Reads an instance's `inputs`, and checks each wire against the ports at its two ends."""

from collections.abc import Mapping
from dataclasses import replace

from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.model import Entity
from stackwire.contract.unit import Port, Unit
from stackwire.contract.wire import Wire, Wiring
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.reader import Reader
from stackwire.graph.spot import Spot

_HOW_TO_WIRE = "Write `instance` or `instance.output`."

Units = Mapping[str, type[Unit] | None]
"""Each instance's unit; None where that is itself in error."""


def read_inputs(
    reader: Reader, spot: Spot, node: YamlNode | None, units: Units
) -> dict[str, Wiring]:
    """Return the wires of the instance at that spot, by port."""
    name = spot.label
    unit = units[name]
    assert unit is not None
    given = reader.mapping(node, spot / "inputs", unit.input_ports)
    inputs: dict[str, Wiring] = {}
    for port in unit.input_ports.values():
        value = given.get(port.name)
        at = spot / "inputs" / port.name
        if value and not (isinstance(value, YamlList) and not value.items):
            wiring = _read_port(reader, at.on(value.line), value, port, units)
            if wiring is not None:
                inputs[port.name] = wiring
        elif port.required:
            cause = f"the input '{port.name}' ({port}) is not wired"
            fault = Invalid(cause, _offer(port, units, reader_name=name))
            reader.reject(fault, replace(at, label=name))
    return inputs


def wire_nodes(node: YamlNode | None) -> list[Scalar]:
    """Return every wire below an instance's `inputs`."""
    if isinstance(node, YamlMap):
        return [wire for child in node.values.values() for wire in wire_nodes(child)]
    if isinstance(node, YamlList):
        return [wire for child in node.items for wire in wire_nodes(child)]
    return [node] if isinstance(node, Scalar) else []


def _read_port(
    reader: Reader, spot: Spot, node: YamlNode, port: Port, units: Units
) -> Wiring | None:
    def read(item: YamlNode) -> Wire | None:
        try:
            if not isinstance(item, Scalar):
                raise Invalid("this is not a wire", _HOW_TO_WIRE)
            return resolve(item.text, port, units)
        except Invalid as error:
            reader.reject(error, spot.on(item.line))
            return None

    def refuse(detail: str, remedy: str) -> None:
        reader.report(spot, f"{spot.label} {detail}", remedy, detail)

    if port.shape == "map":
        named = (
            node.values if isinstance(node, YamlMap) else _named_after_sources(reader, spot, node)
        )
        return {key: wire for key, item in named.items() if (wire := read(item))}
    if isinstance(node, YamlMap):
        refuse("takes no named wires", _HOW_TO_WIRE)
        return None
    items = node.items if isinstance(node, YamlList) else [node]
    if port.shape != "list" and len(items) != 1:
        refuse(f"takes one wire, not {len(items)}", "Give exactly one.")
        return None
    wires: dict[Wire, None] = {}
    for item in items:
        wire = read(item)
        if wire in wires:
            fault = Invalid(f"'{wire}' is wired twice", "Remove one of them.")
            reader.reject(fault, spot.on(item.line))
        elif wire:
            wires[wire] = None
    return list(wires) if port.shape == "list" else next(iter(wires), None)


def _named_after_sources(reader: Reader, spot: Spot, node: YamlNode) -> dict[str, YamlNode]:
    """Name each wire of a list after its source: `[db]` is short for `{db: db}`."""
    named: dict[str, YamlNode] = {}
    for item in node.items if isinstance(node, YamlList) else [node]:
        name = item.text.partition(".")[0] if isinstance(item, Scalar) else ""
        if named.setdefault(name, item) is not item:
            fault = Invalid(f"two wires would be named '{name}'", "Name them: {NAME: WIRE}.")
            reader.reject(fault, spot.on(item.line))
    return named


def resolve(text: str, port: Port, units: Units) -> Wire | None:
    """Return the wire that the text means, or None if its source is too broken to tell."""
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
