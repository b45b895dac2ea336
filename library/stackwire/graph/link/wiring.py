"""What a wire's text can name: an instance, a loop, an import, or a composite's input."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.model import Entity
from stackwire.contract.unit import Port, Unit
from stackwire.contract.wire import ORDER_PORT, Wire, Wiring, wires_in
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.read.reader import Reader, SourceLocation

# MERGED stackwire.graph.neighbours: What a wire's text can name: an instance, a loop, an import, or a composite's input.


AFTER = Port("after", Entity, "list", required=False)
"""The input that every unit takes, whether it declares it or not."""


class UnresolvedSource(Exception):
    """A source has problems of its own or depends on an open var, so nothing can be said of it."""


class WireSource(Protocol):
    """A unit, or an imported graph."""

    @property
    def output_ports(self) -> Mapping[str, Port]: ...


Sources = Mapping[str, WireSource | None]
"""By name. None where that is itself in error."""


@dataclass(eq=False)
class SymbolTable:
    """The instances that can name each other: a graph's, or those in one use of a composite."""

    prefix: str = ""
    """What their full names start with."""
    sources: dict[str, WireSource | None] = field(default_factory=dict)
    """A loop's members are here as `LOOP/KEY`."""
    loops: dict[str, list[str] | None] = field(default_factory=dict)
    """The members of each. None if they cannot be told."""
    disabled: set[str] = field(default_factory=set)
    imports: dict[str, bool] = field(default_factory=dict)
    """For each, whether the types of its exports are known."""
    wholes: set[str] = field(default_factory=set)
    """The instances that `after` waits for as a whole, and not by one of their outputs."""
    inputs: dict[str, tuple[Port, Wiring | None]] = field(default_factory=dict)
    """A composite's own, with what is wired to them."""

    def wires(self, text: str, port: Port, *, only_orders: bool = False) -> list[tuple[str, Wire]]:
        """Return the wires that a text means at that port, each after its usual name.

        At `after`, a wire with no output stands for all of an instance.
        """
        name, dot, output = text.partition(".")
        is_after = (port.name, port.entity, port.shape) == (AFTER.name, Entity, "list")
        if name in self.inputs:
            return self._passed_on(name, port)
        if is_after and self.is_disabled(name):
            return []
        self._require(name)
        if name in self.loops:
            if port.shape not in ("list", "map"):
                raise self._is_a_loop(name)
            return [
                (member.replace("/", "-"), wire)
                for member in self.loops[name] or ()
                for _, wire in self.wires(member + dot + output, port, only_orders=only_orders)
            ]
        if self.imports.get(name) is False:
            if not output:
                raise Invalid(f"this names no export of '{name}'", f"Write {name}.EXPORT.")
            return [(output, Wire(name, output))]
        is_whole = not dot and name not in self.imports and (only_orders or name in self.wholes)
        if is_after and is_whole:
            return [(name, Wire(self.prefix + name, ""))]
        wire = resolve_wire(text, port, self.sources)
        assert wire
        label = wire.output if name in self.imports else name.partition("/")[0]
        return [(label, Wire(self.prefix + name, wire.output))]

    def output(self, steps: tuple[str, ...]) -> tuple[Wire, Port | None, tuple[str, ...]]:
        """Return the wire that a `from` starts with, its port if known, and the other steps."""
        if not steps:
            raise Invalid("`from` names no instance", "Write from.INSTANCE.OUTPUT.FIELD.")
        name, *rest = self.with_member(steps)
        if name in self.inputs:
            return self._input(name, rest)
        members = self.loops.get(steps[0])
        if members and name != steps[0] and name not in members and not self.is_disabled(name):
            keys = [each.partition("/")[2] for each in members]
            remedy = f"Write from.{steps[0]}.KEY.OUTPUT. {suggest(steps[1], keys)}"
            raise Invalid(f"the loop '{steps[0]}' has no member {steps[1]!r}", remedy)
        self._require(name)
        if name in self.loops:
            raise self._is_a_loop(name)
        source = self.sources[name]
        ports = source.output_ports if source else {}
        if not rest:
            remedy = f"Write from.{name}.{next(iter(ports), 'OUTPUT')}.FIELD."
            raise Invalid(f"this names no output of '{name}'", remedy)
        if rest[0] not in ports and self.imports.get(name, True):
            raise Invalid(f"'{name}' has no output {rest[0]!r}", suggest(rest[0], ports))
        return Wire(self.prefix + name, rest[0]), ports.get(rest[0]), tuple(rest[1:])

    def single_output(self, text: str) -> tuple[Wire, Port | None]:
        """Return the output that `instance.output` names, or `instance` if it has just one."""
        name, dot, output = text.partition(".")
        source = self.sources.get(name)
        if not dot and source and len(source.output_ports) == 1:
            [output] = source.output_ports
        elif not dot and source:
            remedy = f"Name one: {', '.join(f'{name}.{each}' for each in source.output_ports)}."
            raise Invalid(f"this does not say which output of '{name}'", remedy)
        if name in self.loops:
            raise self._is_a_loop(name)
        wire, port, _ = self.output((name, output))
        return wire, port

    def with_member(self, steps: tuple[str, ...]) -> tuple[str, ...]:
        """Return a `from`'s steps, with a loop and the key after it as one name."""
        if len(steps) > 1 and steps[0] in self.loops:
            return (f"{steps[0]}/{steps[1]}", *steps[2:])
        return steps

    def meant_by(self, names: Iterable[str]) -> list[str]:
        """Return the instances that these names stand for. Unknown names are left out."""
        members = (self.loops.get(name) or [name] for name in names)
        return [name for each in members for name in each if name in self.sources]

    def is_disabled(self, name: str) -> bool:
        return name in self.disabled or name.partition("/")[0] in self.disabled

    def _require(self, name: str) -> None:
        if self.is_disabled(name):
            remedy = "Disable this one too, or give it another source in that environment."
            raise Invalid(f"'{name}' is disabled", remedy)
        if self.loops.get(name.partition("/")[0], []) is None:
            raise UnresolvedSource
        if name not in self.sources and name not in self.loops:
            known = [*self.sources, *self.loops, *self.inputs]
            raise Invalid(f"there is no instance {name!r}", suggest(name, known))
        if name in self.sources and self.sources[name] is None:
            raise UnresolvedSource

    def _is_a_loop(self, name: str) -> Invalid:
        example = next(iter(self.loops[name] or ()), f"{name}/KEY")
        return Invalid(f"'{name}' is a loop, and this takes one", f"Name one, like {example}.")

    def _passed_on(self, name: str, port: Port) -> list[tuple[str, Wire]]:
        own, wiring = self.inputs[name]
        takes_several = port.shape in ("list", "map")
        if not issubclass(own.entity, port.entity) or (
            own.shape in ("list", "map") and not takes_several
        ):
            raise Invalid(f"this input takes {port}, but '{name}' is {own}", "Wire another.")
        if isinstance(wiring, dict):
            return list(wiring.items())
        if isinstance(wiring, list):
            return [(wire.instance.replace("/", "-"), wire) for wire in wiring]
        return [(name, wire) for wire in wires_in(wiring)]

    def _input(self, name: str, steps: list[str]) -> tuple[Wire, Port | None, tuple[str, ...]]:
        port, wiring = self.inputs[name]
        if port.shape in ("list", "map"):
            raise Invalid(
                f"the input '{name}' takes several wires", "Read an input that takes one."
            )
        if not isinstance(wiring, Wire):
            raise Invalid(f"the input '{name}' is not wired", "Wire it, or make it required.")
        return wiring, port, tuple(steps)


def resolve_wire(text: str, port: Port, sources: Sources) -> Wire | None:
    """Return the wire that the text means, or None if its source is too broken to tell."""
    name, dot, output = text.partition(".")
    if name not in sources:
        raise Invalid(f"there is no instance {name!r}", suggest(name, sources))
    if (source := sources[name]) is None:
        return None
    outputs = source.output_ports
    if dot and output not in outputs:
        raise Invalid(f"'{name}' has no output {output!r}", suggest(output, outputs))
    candidates = [outputs[output]] if dot else list(outputs.values())
    fitting = [Wire(name, each.name) for each in candidates if port.accepts(each)]
    if len(fitting) > 1 and port.entity is Entity:
        return fitting[0]  # Such a port only says what to run after.
    if len(fitting) > 1:
        remedy = f"Name one: {', '.join(map(str, fitting))}."
        raise Invalid(f"several outputs of '{name}' fit", remedy)
    if not fitting:
        offered = ", ".join(f"{each.name} ({each})" for each in candidates) or "nothing"
        raise Invalid(
            f"this input takes {port}, but '{name}' gives {offered}", suggest_wire(port, sources)
        )
    return fitting[0]


def suggest_wire(port: Port, sources: Sources, reader_name: str = "") -> str:
    """Return the remedy for a port that lacks a fitting wire."""
    fitting = (
        name
        for name, source in sources.items()
        if source and name != reader_name and any(map(port.accepts, source.output_ports.values()))
    )
    if name := next(fitting, None):
        return f"Wire one that fits, such as `{port.name}: {name}`."
    return f"Add an instance that outputs {port.entity.entity_type}, and wire it here."


# MERGED stackwire.graph.wiring: Reads an instance's `inputs`, and checks each wire against the ports at its two ends.


_HOW_TO_WIRE = "Write `instance` or `instance.output`."


class WrittenInput(NamedTuple):
    """What is written at a port."""

    node: YamlNode
    neighbours: SymbolTable
    """Those that its wires name."""
    is_default: bool = False


def ports_of(unit: type[Unit]) -> dict[str, Port]:
    """Return the inputs that a graph can give a unit: its own, and `after`."""
    return unit.input_ports | {AFTER.name: unit.input_ports.get(AFTER.name, AFTER)}


def read_inputs(
    reader: Reader,
    spot: SourceLocation,
    unit: type[Unit],
    given: Mapping[str, WrittenInput | Wiring],
    neighbours: SymbolTable,
) -> dict[str, Wiring] | None:
    """Return the wires of the instance at that spot by port, or None if any is at fault.

    What a composite has wired for a child is given as wires already.
    """
    inputs: dict[str, Wiring] = {}
    is_sound = True
    for port in ports_of(unit).values():
        at = spot / "inputs" / port.name
        wiring = given.get(port.name)
        if isinstance(wiring, WrittenInput):
            if wiring.is_default:
                at = SourceLocation() / "defaults" / "inputs" / port.name
            port_reader = _PortReader(reader, at, port, wiring, port.name not in unit.input_ports)
            wiring = port_reader.wiring()
            if not port_reader.is_sound:
                is_sound = False
                continue
        if wiring:
            inputs[port.name] = wiring
        elif port.required:
            cause = f"the input '{port.name}' ({port}) is not wired"
            remedy = suggest_wire(
                port, neighbours.sources, spot.label.removeprefix(neighbours.prefix)
            )
            reader.reject(Invalid(cause, remedy), replace(at, label=spot.label))
            is_sound = False
    return _split_ordering_wires(inputs, unit) if is_sound else None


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


def _split_ordering_wires(inputs: dict[str, Wiring], unit: type[Unit]) -> dict[str, Wiring]:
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
        self,
        reader: Reader,
        spot: SourceLocation,
        port: Port,
        given: WrittenInput,
        only_orders: bool,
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
            except UnresolvedSource:
                self.is_sound = False
            except Invalid as fault:
                self._reject(fault, item)

    def _reject(self, fault: Invalid, item: YamlNode) -> None:
        self._reader.reject(fault, self._spot.on(item.line))
        self.is_sound = False

    def _refuse(self, detail: str, remedy: str) -> None:
        self._reader.report(self._spot, f"{self._spot.label} {detail}", remedy, detail)
        self.is_sound = False
