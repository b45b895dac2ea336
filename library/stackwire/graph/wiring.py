"""Reads an instance's `inputs`, and checks each wire against the ports at its two ends."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from stackwire.contract.errors import Invalid
from stackwire.contract.unit import Port, Unit
from stackwire.contract.wire import ORDER_PORT, Wire, Wiring, wires_in
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.neighbours import AFTER, Neighbours, Undecided, offer
from stackwire.graph.reader import Reader
from stackwire.graph.spot import Spot

_HOW_TO_WIRE = "Write `instance` or `instance.output`."


class Given(NamedTuple):
    """What is written at a port."""

    node: YamlNode
    neighbours: Neighbours
    """Those that its wires name."""
    is_default: bool = False


def ports_of(unit: type[Unit]) -> dict[str, Port]:
    """Return the inputs that a graph can give a unit: its own, and `after`."""
    return unit.input_ports | {AFTER.name: unit.input_ports.get(AFTER.name, AFTER)}


def read_inputs(
    reader: Reader,
    spot: Spot,
    unit: type[Unit],
    given: Mapping[str, Given | Wiring],
    neighbours: Neighbours,
) -> dict[str, Wiring] | None:
    """Return the wires of the instance at that spot by port, or None if any is at fault.

    What a composite has wired for a child is given as wires already.
    """
    inputs: dict[str, Wiring] = {}
    is_sound = True
    for port in ports_of(unit).values():
        at = spot / "inputs" / port.name
        wiring = given.get(port.name)
        if isinstance(wiring, Given):
            if wiring.is_default:
                at = Spot() / "defaults" / "inputs" / port.name
            port_reader = _PortReader(reader, at, port, wiring, port.name not in unit.input_ports)
            wiring = port_reader.wiring()
            if not port_reader.is_sound:
                is_sound = False
                continue
        if wiring:
            inputs[port.name] = wiring
        elif port.required:
            cause = f"the input '{port.name}' ({port}) is not wired"
            remedy = offer(port, neighbours.sources, spot.label.removeprefix(neighbours.prefix))
            reader.reject(Invalid(cause, remedy), replace(at, label=spot.label))
            is_sound = False
    return _with_order_apart(inputs, unit) if is_sound else None


def wire_nodes(node: YamlNode | None) -> list[Scalar]:
    """Return every wire below an instance's `inputs`."""
    if isinstance(node, YamlMap):
        return [wire for child in node.values.values() for wire in wire_nodes(child)]
    if isinstance(node, YamlList):
        return [wire for child in node.items for wire in wire_nodes(child)]
    return [node] if isinstance(node, Scalar) else []


def source_names(node: YamlNode | None) -> list[str]:
    """Return the names that these wires start with."""
    return [wire.text.partition(".")[0] for wire in wire_nodes(node)]


def _with_order_apart(inputs: dict[str, Wiring], unit: type[Unit]) -> dict[str, Wiring]:
    """Take the wires that the unit's program is not to get out of `after`."""
    after = list(wires_in(inputs.get(AFTER.name)))
    is_declared = AFTER.name in unit.input_ports
    for_program = [wire for wire in after if wire.output and is_declared]
    if len(for_program) == len(after):
        return inputs
    del inputs[AFTER.name]
    if for_program:
        inputs[AFTER.name] = for_program
    return inputs | {ORDER_PORT: [wire for wire in after if wire not in for_program]}


class _PortReader:
    def __init__(
        self, reader: Reader, spot: Spot, port: Port, given: Given, only_orders: bool
    ) -> None:
        self._reader = reader
        self._spot = spot.on(given.node.line)
        self._port = port
        self._given = given
        self._only_orders = only_orders
        self.is_sound = True

    def wiring(self) -> Wiring | None:
        node = self._given.node
        items = node.items if isinstance(node, YamlList) else [node]
        if node.is_null or not items:
            return None
        if self._port.shape == "map":
            return self._named(node) if isinstance(node, YamlMap) else self._self_named(items)
        if isinstance(node, YamlMap):
            self._refuse("takes no named wires", _HOW_TO_WIRE)
            return None
        if self._port.shape != "list" and len(items) != 1:
            self._refuse(f"takes one wire, not {len(items)}", "Give exactly one.")
            return None
        wires: dict[Wire, None] = {}
        for item, _, wire in self._wires(items, self._port):
            if wire in wires:
                self._reject(Invalid(f"'{wire}' is wired twice", "Remove one of them."), item)
            wires[wire] = None
        return list(wires) if self._port.shape == "list" else next(iter(wires), None)

    def _named(self, node: YamlMap) -> dict[str, Wire]:
        single = replace(self._port, shape="one")
        return {
            name: wire
            for name, item in node.values.items()
            for _, _, wire in self._wires([item], single)
        }

    def _self_named(self, items: list[YamlNode]) -> dict[str, Wire]:
        """Name each wire of a list after its source: `[db]` is short for `[{db: db}]`."""
        named: dict[str, Wire] = {}
        for item in items:
            if isinstance(item, YamlMap):
                pairs = list(self._named(item).items())
            else:
                pairs = [(name, wire) for _, name, wire in self._wires([item], self._port)]
            for name, wire in pairs:
                if name in named:
                    remedy = "Name them: {NAME: WIRE}."
                    self._reject(Invalid(f"two wires would be named '{name}'", remedy), item)
                named[name] = wire
        return named

    def _wires(self, items: list[YamlNode], port: Port) -> Iterator[tuple[YamlNode, str, Wire]]:
        neighbours = self._given.neighbours
        for item in items:
            try:
                if not isinstance(item, Scalar):
                    raise Invalid("this is not a wire", _HOW_TO_WIRE)
                for name, wire in neighbours.wires(item.text, port, only_orders=self._only_orders):
                    yield item, name, wire
            except Undecided:
                self.is_sound = False
            except Invalid as fault:
                self._reject(fault, item)

    def _reject(self, fault: Invalid, item: YamlNode) -> None:
        self._reader.reject(fault, self._spot.on(item.line))
        self.is_sound = False

    def _refuse(self, detail: str, remedy: str) -> None:
        self._reader.report(self._spot, f"{self._spot.label} {detail}", remedy, detail)
        self.is_sound = False
