"""Reads an instance's `inputs`: resolves each wire's text, and checks its entity type."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.model import Entity
from stackwire.contract.unit import Port, Unit
from stackwire.contract.wire import ORDER_PORT, Wire, Wiring, wires_in
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.read.reader import Reader, SourceLocation

AFTER = Port("after", Entity, "list", required=False)
"""The `after` input, which sets the run order. Every unit accepts it without declaring it."""

_HOW_TO_WIRE = "Write `instance` or `instance.output`."


class UnresolvedSource(Exception):
    """Raised to skip a wire whose source has its own errors, or depends on an unset var."""


class WireSource(Protocol):
    """Anything with outputs that a wire can start at: a unit or an imported graph."""

    @property
    def output_ports(self) -> Mapping[str, Port]: ...


Sources = Mapping[str, WireSource | None]
"""Maps the names that wires can start at to their sources. None marks a source with errors."""


@dataclass(eq=False)
class SymbolTable:
    """The names that wires can refer to in one scope: the graph, or one instance of a composite.

    A name is an instance, a loop, an import, or one of the composite's own inputs.
    """

    prefix: str = ""
    """The prefix of full instance names in this scope: empty, or `COMPOSITE/`."""
    sources: dict[str, WireSource | None] = field(default_factory=dict)
    """The instances and imports by name. A loop's members are named `LOOP/KEY`."""
    loops: dict[str, list[str] | None] = field(default_factory=dict)
    """The names of each loop's members. None if the loop's items are not known."""
    disabled: set[str] = field(default_factory=set)
    imports: dict[str, bool] = field(default_factory=dict)
    """For each import, whether the types of its exports are known."""
    awaited_as_a_whole: set[str] = field(default_factory=set)
    """The instances that `after` waits for entirely, instead of through one of their outputs."""
    inputs: dict[str, tuple[Port, Wiring | None]] = field(default_factory=dict)
    """Inside a composite, the composite's own inputs, each with what is wired to it."""

    def wires(
        self, text: str, port: Port, *, is_ordering_only: bool = False
    ) -> list[tuple[str, Wire]]:
        """Resolve text like `db` or `db.service` to wires for an input, each with its default name.

        For the `after` input, a wire with an empty output refers to the whole instance.
        """
        name, dot, output = text.partition(".")
        is_after = (port.name, port.entity, port.shape) == (AFTER.name, Entity, "list")
        if name in self.inputs:
            return self._composite_input_wires(name, port)
        if is_after and self.is_disabled(name):
            return []
        self._require(name)
        if name in self.loops:
            if port.shape not in ("list", "map"):
                raise self._loop_error(name)
            return [
                (member.replace("/", "-"), wire)
                for member in self.loops[name] or ()
                for _, wire in self.wires(
                    member + dot + output, port, is_ordering_only=is_ordering_only
                )
            ]
        if self.imports.get(name) is False:
            if not output:
                raise Invalid(
                    f"the wire names no export of the import '{name}'", f"Write {name}.EXPORT."
                )
            return [(output, Wire(name, output))]
        is_whole = (
            not dot
            and name not in self.imports
            and (is_ordering_only or name in self.awaited_as_a_whole)
        )
        if is_after and is_whole:
            return [(name, Wire(self.prefix + name, ""))]
        wire = resolve_wire(text, port, self.sources)
        assert wire
        label = wire.output if name in self.imports else name.partition("/")[0]
        return [(label, Wire(self.prefix + name, wire.output))]

    def output(self, steps: tuple[str, ...]) -> tuple[Wire, Port | None, tuple[str, ...]]:
        """Resolve a `from.…` path to a wire, its port if known, and the remaining steps."""
        if not steps:
            raise Invalid("`from` names no instance", "Write from.INSTANCE.OUTPUT.FIELD.")
        name, *rest = self.with_member(steps)
        if name in self.inputs:
            return self._input(name, rest)
        members = self.loops.get(steps[0])
        if members and name != steps[0] and name not in members and not self.is_disabled(name):
            keys = [member.partition("/")[2] for member in members]
            remedy = f"Write from.{steps[0]}.KEY.OUTPUT. {suggest(steps[1], keys)}"
            raise Invalid(f"the loop '{steps[0]}' has no member {steps[1]!r}", remedy)
        self._require(name)
        if name in self.loops:
            raise self._loop_error(name)
        source = self.sources[name]
        ports = source.output_ports if source else {}
        if not rest:
            remedy = f"Write from.{name}.{next(iter(ports), 'OUTPUT')}.FIELD."
            raise Invalid(f"the reference names no output of '{name}'", remedy)
        if rest[0] not in ports and self.imports.get(name, True):
            raise Invalid(f"'{name}' has no output {rest[0]!r}", suggest(rest[0], ports))
        return Wire(self.prefix + name, rest[0]), ports.get(rest[0]), tuple(rest[1:])

    def single_output(self, text: str) -> tuple[Wire, Port | None]:
        """Resolve `instance.output`, or just `instance` if it has only one output."""
        name, dot, output = text.partition(".")
        source = self.sources.get(name)
        if not dot and source and len(source.output_ports) == 1:
            [output] = source.output_ports
        elif not dot and source:
            remedy = f"Name one: {', '.join(f'{name}.{output}' for output in source.output_ports)}."
            raise Invalid(f"it is not clear which output of '{name}' is meant", remedy)
        if name in self.loops:
            raise self._loop_error(name)
        wire, port, _ = self.output((name, output))
        return wire, port

    def with_member(self, steps: tuple[str, ...]) -> tuple[str, ...]:
        """Return the steps of a `from.…` path, with a leading loop and key joined as `LOOP/KEY`."""
        if len(steps) > 1 and steps[0] in self.loops:
            return (f"{steps[0]}/{steps[1]}", *steps[2:])
        return steps

    def instances_named(self, names: Iterable[str]) -> list[str]:
        """Return the instances with these names, with loops expanded and unknown names skipped."""
        members = (self.loops.get(name) or [name] for name in names)
        return [name for group in members for name in group if name in self.sources]

    def is_disabled(self, name: str) -> bool:
        return name in self.disabled or name.partition("/")[0] in self.disabled

    def _require(self, name: str) -> None:
        if self.is_disabled(name):
            remedy = "In that environment, disable this instance too, or wire it to another source."
            raise Invalid(f"'{name}' is disabled", remedy)
        if self.loops.get(name.partition("/")[0], []) is None:
            raise UnresolvedSource
        if name not in self.sources and name not in self.loops:
            known = [*self.sources, *self.loops, *self.inputs]
            raise Invalid(f"there is no instance {name!r}", suggest(name, known))
        if name in self.sources and self.sources[name] is None:
            raise UnresolvedSource

    def _loop_error(self, name: str) -> Invalid:
        example = next(iter(self.loops[name] or ()), f"{name}/KEY")
        return Invalid(
            f"'{name}' is a loop, but a single instance is needed here",
            f"Name one member, like {example}.",
        )

    def _composite_input_wires(self, name: str, port: Port) -> list[tuple[str, Wire]]:
        own, wiring = self.inputs[name]
        takes_several = port.shape in ("list", "map")
        if not issubclass(own.entity, port.entity) or (
            own.shape in ("list", "map") and not takes_several
        ):
            raise Invalid(
                f"this input takes {port}, but '{name}' is {own}",
                "Wire a source of the right type.",
            )
        if isinstance(wiring, dict):
            return list(wiring.items())
        if isinstance(wiring, list):
            return [(wire.instance.replace("/", "-"), wire) for wire in wiring]
        return [(name, wire) for wire in wires_in(wiring)]

    def _input(self, name: str, steps: list[str]) -> tuple[Wire, Port | None, tuple[str, ...]]:
        port, wiring = self.inputs[name]
        if port.shape in ("list", "map"):
            raise Invalid(
                f"`from` cannot read the input '{name}', which takes several wires",
                "Read an input that takes one wire.",
            )
        if not isinstance(wiring, Wire):
            raise Invalid(
                f"the input '{name}' is not wired", "Wire the input, or declare it as required."
            )
        return wiring, port, tuple(steps)


def resolve_wire(text: str, port: Port, sources: Sources) -> Wire | None:
    """Resolve `instance` or `instance.output` to the wire that fits an input.

    Returns None if the source instance has errors of its own. Raises if no single output fits.
    """
    name, dot, output = text.partition(".")
    if name not in sources:
        raise Invalid(f"there is no instance {name!r}", suggest(name, sources))
    if (source := sources[name]) is None:
        return None
    outputs = source.output_ports
    if dot and output not in outputs:
        raise Invalid(f"'{name}' has no output {output!r}", suggest(output, outputs))
    candidates = [outputs[output]] if dot else list(outputs.values())
    fitting = [Wire(name, candidate.name) for candidate in candidates if port.accepts(candidate)]
    if len(fitting) > 1 and port.entity is Entity:
        return fitting[0]  # An input that takes any entity only sets the run order.
    if len(fitting) > 1:
        remedy = f"Name one: {', '.join(map(str, fitting))}."
        raise Invalid(f"several outputs of '{name}' fit this input", remedy)
    if not fitting:
        offered = (
            ", ".join(f"{candidate.name} ({candidate})" for candidate in candidates) or "nothing"
        )
        raise Invalid(
            f"this input takes {port}, but '{name}' gives {offered}", suggest_wire(port, sources)
        )
    return fitting[0]


def suggest_wire(port: Port, sources: Sources, reader_name: str = "") -> str:
    """Return a remedy for an input that has no valid wire, naming an instance that would fit."""
    fitting = (
        name
        for name, source in sources.items()
        if source and name != reader_name and any(map(port.accepts, source.output_ports.values()))
    )
    if name := next(fitting, None):
        return f"Wire an instance that fits, such as `{port.name}: {name}`."
    return f"Add an instance that outputs {port.entity.entity_type}, and wire it here."


class WrittenInput(NamedTuple):
    """The YAML that is written for one input, before it is resolved to wires."""

    node: YamlNode
    symbols: SymbolTable
    """The scope in which the input's instance names are resolved."""
    is_default: bool = False


def ports_of(unit: type[Unit]) -> dict[str, Port]:
    """Return the inputs that a unit accepts: those that it declares, and `after`."""
    return unit.input_ports | {AFTER.name: unit.input_ports.get(AFTER.name, AFTER)}


def read_inputs(
    reader: Reader,
    location: SourceLocation,
    unit: type[Unit],
    given: Mapping[str, WrittenInput | Wiring],
    symbols: SymbolTable,
) -> dict[str, Wiring] | None:
    """Resolve an instance's inputs to wires, by input name. None if any input is invalid.

    Inputs that a Python composite has set for its child are already wires in `given`.
    """
    inputs: dict[str, Wiring] = {}
    is_valid = True
    for port in ports_of(unit).values():
        at = location / "inputs" / port.name
        wiring = given.get(port.name)
        if isinstance(wiring, WrittenInput):
            if wiring.is_default:
                at = SourceLocation() / "defaults" / "inputs" / port.name
            port_reader = _PortReader(reader, at, port, wiring, port.name not in unit.input_ports)
            wiring = port_reader.wiring()
            if not port_reader.is_valid:
                is_valid = False
                continue
        if wiring:
            inputs[port.name] = wiring
        elif port.required:
            cause = f"the input '{port.name}' ({port}) is not wired"
            remedy = suggest_wire(
                port, symbols.sources, location.label.removeprefix(symbols.prefix)
            )
            reader.reject(Invalid(cause, remedy), replace(at, label=location.label))
            is_valid = False
    return _split_ordering_wires(inputs, unit) if is_valid else None


def wire_nodes(node: YamlNode | None) -> list[Scalar]:
    """Return the scalar node of every wire in an `inputs` value, at any depth."""
    if isinstance(node, YamlMap):
        return [wire for child in node.values.values() for wire in wire_nodes(child)]
    if isinstance(node, YamlList):
        return [wire for child in node.items for wire in wire_nodes(child)]
    return [node] if isinstance(node, Scalar) else []


def source_names(node: YamlNode | None) -> list[str]:
    """Return the name of the instance or import that each wire in an `inputs` value starts at."""
    return [wire.text.partition(".")[0] for wire in wire_nodes(node)]


class _PortReader:
    def __init__(
        self,
        reader: Reader,
        location: SourceLocation,
        port: Port,
        given: WrittenInput,
        is_ordering_only: bool,
    ) -> None:
        self._reader = reader
        self._location = location.on(given.node.line)
        self._port = port
        self._given = given
        self._is_ordering_only = is_ordering_only
        self.is_valid = True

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
            self._refuse(f"takes one wire, not {len(items)}", "Give exactly one wire.")
            return None
        wires: dict[Wire, None] = {}
        for item, _, wire in self._wires(items, self._port):
            if wire in wires:
                self._reject(
                    Invalid(f"'{wire}' is wired twice", "Remove one of the two wires."), item
                )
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
                    remedy = "Give each wire its own name: {NAME: WIRE}."
                    self._reject(Invalid(f"two wires would be named '{name}'", remedy), item)
                named[name] = wire
        return named

    def _wires(self, items: list[YamlNode], port: Port) -> Iterator[tuple[YamlNode, str, Wire]]:
        symbols = self._given.symbols
        for item in items:
            try:
                if not isinstance(item, Scalar):
                    raise Invalid("a wire must be text, not a map or a list", _HOW_TO_WIRE)
                for name, wire in symbols.wires(
                    item.text, port, is_ordering_only=self._is_ordering_only
                ):
                    yield item, name, wire
            except UnresolvedSource:
                self.is_valid = False
            except Invalid as error:
                self._reject(error, item)

    def _reject(self, error: Invalid, item: YamlNode) -> None:
        self._reader.reject(error, self._location.on(item.line))
        self.is_valid = False

    def _refuse(self, detail: str, remedy: str) -> None:
        self._reader.report(self._location, f"{self._location.label} {detail}", remedy, detail)
        self.is_valid = False


def _split_ordering_wires(inputs: dict[str, Wiring], unit: type[Unit]) -> dict[str, Wiring]:
    """Move the `after` wires that only set the run order to the hidden `ORDER_PORT` input."""
    after = list(wires_in(inputs.get(AFTER.name)))
    is_declared = AFTER.name in unit.input_ports
    for_program = [wire for wire in after if wire.output and is_declared]
    if len(for_program) == len(after):
        return inputs
    del inputs[AFTER.name]
    if for_program:
        inputs[AFTER.name] = for_program
    return inputs | {ORDER_PORT: [wire for wire in after if wire not in for_program]}
