"""Leads each wire past composites and imports, to the instance that it really starts at."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from stackwire.catalogue.overlay import overlaid
from stackwire.contract.errors import GraphError, Invalid
from stackwire.contract.imported import IMPORTED, ImportUnit
from stackwire.contract.unit import Port
from stackwire.contract.wire import ORDER_PORT, Wire, Wiring, map_wires, wires_in
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, from_data
from stackwire.graph.expand.composites import check_id
from stackwire.graph.link.wiring import SymbolTable, UnresolvedSource
from stackwire.graph.model import (
    SANDBOX_ENVIRONMENT,
    Graph,
    Instance,
    graph_metadata_of,
    with_parent_names,
)
from stackwire.graph.read.environments import section
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.settings import ImportSettings, InstanceSettings, check_name

# MERGED stackwire.graph.linking: Leads each wire past composites and imports, to the instance that it really starts at.


@dataclass(frozen=True)
class Origin:
    """Where an instance is written. That of a Python composite's child is the composite's."""

    spot: SourceLocation
    args: YamlNode | None = None
    vars: frozenset[str] = frozenset()

    def reject(self, reader: Reader, fault: Invalid) -> None:
        reader.reject(fault, replace(self.spot, path=("args",) if fault.at else ()), self.args)


@dataclass
class InstanceTable:
    """The instances of one environment, by their full names."""

    instances: dict[str, Instance] = field(default_factory=dict)
    declared: dict[str, Instance] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)
    """Of composites too."""
    outputs: dict[Wire, Wire | None] = field(default_factory=dict)
    """For each output of a composite, the child's that it stands for, if any."""
    disabled: set[str] = field(default_factory=set)
    """The children of Python composites that an environment leaves out."""
    overridden: set[str] = field(default_factory=set)


@dataclass
class Linker:
    reader: Reader
    placed: InstanceTable
    imported: Callable[[Wire], tuple[Instance, Origin] | None]
    """Returns the lookup for a wire that starts at an import."""
    _lookups: dict[str, Instance] = field(default_factory=dict)

    def linked(self) -> dict[str, Instance]:
        """Return the instances that run: a lookup for each import that is read, then the rest."""
        instances = {}
        for name, instance in self.placed.instances.items():
            try:
                instances[name] = self._rewired(instance)
            except Invalid as fault:
                self.placed.origins[name].reject(self.reader, fault)
        return self._lookups | instances

    def followed(self, wire: Wire) -> Wire | None:
        """Follow a wire past composites. The steps are bounded: cycles are reported elsewhere."""
        outputs = self.placed.outputs
        target: Wire | None = wire
        for _ in outputs:
            if target is None or target not in outputs:
                break
            target = outputs[target]
        if target is None or not self.placed.disabled.isdisjoint(
            with_parent_names(target.instance)
        ):
            return None
        return target

    def _rewired(self, instance: Instance) -> Instance:
        inputs = dict(instance.inputs)
        if order := inputs.pop(ORDER_PORT, None):
            inputs[ORDER_PORT] = self._in_detail(order)
        inputs = map_wires(inputs, self._source)
        if inputs == instance.inputs:
            return instance
        for name, port in instance.unit.input_ports.items():
            for wire in wires_in(inputs.get(name)):
                source = self.placed.instances.get(wire.instance)
                output = source and source.unit.output_ports.get(wire.output)
                if source and not (output and port.accepts(output)):
                    cause = f"{wire} does not fit the input '{name}' of {instance.name}"
                    raise Invalid(cause, f"It takes {port}.")
        return replace(instance, inputs={port: each for port, each in inputs.items() if each})

    def _source(self, wire: Wire) -> Wire:
        target = self.followed(wire)
        if target is None:
            cause = f"'{wire.instance}' has no '{wire.output}' with its present args"
            if not self.placed.disabled.isdisjoint(with_parent_names(wire.instance)):
                cause = f"'{wire.instance}' is disabled"
            raise Invalid(cause, "Change them, or the wire.")
        if found := self.imported(target):
            lookup, origin = found
            self.placed.origins[lookup.name] = origin
            self._lookups[lookup.name] = lookup
            return Wire(lookup.name, IMPORTED)
        return target

    def _in_detail(self, order: Wiring) -> list[Wire]:
        """Replace each wire that waits for a whole by one for each instance in that."""
        wires: dict[Wire, None] = {}
        for wire in wires_in(order):
            parts = [Wire(name, "") for name in self._parts[wire.instance]]
            wires |= dict.fromkeys([wire] if wire.output else parts)
        return list(wires)

    @cached_property
    def _parts(self) -> dict[str, list[str]]:
        parts = defaultdict(list)
        for name in self.placed.instances:
            for whole in with_parent_names(name):
                parts[whole].append(name)
        return parts


# MERGED stackwire.graph.sharing: What a graph imports from other graphs, and what it exports to them.


GraphLoader = Callable[[str, str], Graph]
"""Reads another graph, given its path as written and an environment."""

_CONFLICTING_KEYS = {"graph": ("backend", "name"), "backend": ("graph",)}


@dataclass(frozen=True)
class _Exporter:
    output_ports: Mapping[str, Port]


class Imports:
    """Reads `imports`, and makes each a source that wires can name."""

    def __init__(self, reader: Reader, environment: str, open_graph: GraphLoader) -> None:
        self._reader = reader
        self._environment = environment
        self._open_graph = open_graph
        self._settings: dict[str, tuple[ImportSettings, SourceLocation]] = {}

    def read(self, written: YamlMap, taken: Mapping[str, object], neighbours: SymbolTable) -> None:
        for name, node in written.values.items():
            spot = (SourceLocation() / "imports" / name).on(written.keys[name].line)
            neighbours.sources[name] = None
            neighbours.imports[name] = True
            settings = self._reader.model(ImportSettings, node, spot)
            try:
                if check_name(name) in taken:
                    raise Invalid("an instance has this name too", "Rename one of the two.")
                if settings:
                    neighbours.sources[name] = _Exporter(self._ports(settings))
                    neighbours.imports[name] = settings.graph is not None
                    self._settings[name] = settings, spot
            except Invalid as fault:
                self._reader.reject(fault, spot)

    def lookup(self, wire: Wire) -> tuple[Instance, Origin] | None:
        """Return the instance that reads an export, if the wire starts at an import."""
        if wire.instance not in self._settings:
            return None
        settings, spot = self._settings[wire.instance]
        where = dict(settings) | {"environment": self._environment_of(settings)}
        args = ImportUnit.Args(export=check_name(wire.output), **where)
        name = f"{wire.instance}/{wire.output}"
        own_id = check_id(name.replace("/", "-"), "the id of its import")
        timeout = InstanceSettings().timeout
        return Instance(name, own_id, ImportUnit, args, {}, False, timeout), Origin(spot)

    def _environment_of(self, settings: ImportSettings) -> str:
        is_sandbox = self._environment == SANDBOX_ENVIRONMENT
        return self._environment if is_sandbox else settings.environment or self._environment

    def _ports(self, settings: ImportSettings) -> dict[str, Port]:
        if settings.graph is None:
            return {}
        try:
            exporter = self._open_graph(settings.graph, self._environment_of(settings))
        except GraphError as error:
            first = error.problems[0]
            place = f"{first.file}:{first.line}" if first.line else first.file
            cause = first.cause.removesuffix(f" (in {self._environment})")
            remedy = first.remedy
            if first.path == ("environments",):
                remedy += " Or give the import an `environment` of its own."
            raise Invalid(f"{place}: {cause}", remedy) from None
        return {
            name: replace(
                exporter.instances[wire.instance].unit.output_ports[wire.output], name=name
            )
            for name, wire in graph_metadata_of(exporter).exports.items()
            if wire.instance in exporter.instances
        }


def imports_overlaid(base: YamlNode | None, override: YamlNode) -> YamlNode:
    """Like `overlaid`, but an import that is given the other way to its graph loses the first."""
    if isinstance(base, YamlMap) and isinstance(override, YamlMap):
        for name in override.keys:
            said = section(override, name)
            gone = [key for way, keys in _CONFLICTING_KEYS.items() if said.get(way) for key in keys]
            base = overlaid(base, from_data({name: dict.fromkeys(gone)}))
    return overlaid(base, override)


def read_exports(
    reader: Reader, written: YamlMap, neighbours: SymbolTable, linker: Linker
) -> dict[str, Wire]:
    """Return the output behind each export. One whose instance is disabled is left out."""
    exports = {}
    for name, node in written.values.items():
        try:
            check_name(name)
            if not isinstance(node, Scalar):
                raise Invalid("this is not a wire", "Write `instance.output`.")
            source = node.text.partition(".")[0]
            if source in neighbours.imports:
                raise Invalid("an import cannot be exported again", "Let readers import it too.")
            if not (node.is_null or neighbours.is_disabled(source)):
                wire, _ = neighbours.single_output(node.text)
                target = linker.followed(wire)
                if target is None:
                    raise Invalid(
                        f"'{source}' has no '{wire.output}' with its present args", "Remove it."
                    )
                if target.instance in linker.placed.instances:
                    exports[name] = target
        except UnresolvedSource:
            pass
        except Invalid as fault:
            reader.reject(fault, (SourceLocation() / "exports" / name).on(written.keys[name].line))
    return exports
