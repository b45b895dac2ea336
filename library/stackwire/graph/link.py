"""The third stage of loading a graph: resolves wires through composites, imports and exports."""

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
from stackwire.graph.model import (
    SANDBOX_ENVIRONMENT,
    Graph,
    Instance,
    graph_metadata_of,
    with_parent_names,
)
from stackwire.graph.read.environments import section
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.settings import ImportSettings, InstanceSettings, check_id, check_name
from stackwire.graph.read.wiring import SymbolTable, UnresolvedSource

GraphLoader = Callable[[str, str], Graph]
"""A function that loads another graph, given its path as written and an environment name."""

_CONFLICTING_KEYS = {"graph": ("backend", "name"), "backend": ("graph",)}


@dataclass(frozen=True)
class Origin:
    """Where an instance is declared in the file. A Python composite's child uses its parent's."""

    location: SourceLocation
    args: YamlNode | None = None
    vars: frozenset[str] = frozenset()

    def reject(self, reader: Reader, error: Invalid) -> None:
        reader.reject(error, replace(self.location, path=("args",) if error.at else ()), self.args)


@dataclass
class InstanceTable:
    """The instances of one environment by full name, before their wires are linked."""

    instances: dict[str, Instance] = field(default_factory=dict)
    declared: dict[str, Instance] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)
    """Where each instance is declared in the file, including the composites."""
    outputs: dict[Wire, Wire | None] = field(default_factory=dict)
    """Maps each composite's output to the child output that it exposes, or to None."""
    disabled: set[str] = field(default_factory=set)
    """The names of Python composites' children that the environment disables."""
    overridden: set[str] = field(default_factory=set)


@dataclass
class Linker:
    """Redirects wires that start at a composite or an import to the instances that really run."""

    reader: Reader
    table: InstanceTable
    imported: Callable[[Wire], tuple[Instance, Origin] | None]
    """Returns the lookup instance for a wire that starts at an import, or else None."""
    _lookups: dict[str, Instance] = field(default_factory=dict)

    def linked(self) -> dict[str, Instance]:
        """Return the instances that run, with wires resolved, and a lookup for each used import."""
        instances = {}
        for name, instance in self.table.instances.items():
            try:
                instances[name] = self._rewired(instance)
            except Invalid as error:
                self.table.origins[name].reject(self.reader, error)
        return self._lookups | instances

    def followed(self, wire: Wire) -> Wire | None:
        """Follow a wire through composites' outputs to its real source. None if there is none.

        The number of steps is bounded, so a cycle cannot hang this. Cycles are reported elsewhere.
        """
        outputs = self.table.outputs
        target: Wire | None = wire
        for _ in outputs:
            if target is None or target not in outputs:
                break
            target = outputs[target]
        if target is None or not self.table.disabled.isdisjoint(with_parent_names(target.instance)):
            return None
        return target

    def _rewired(self, instance: Instance) -> Instance:
        inputs = dict(instance.inputs)
        if order := inputs.pop(ORDER_PORT, None):
            inputs[ORDER_PORT] = self._expand_ordering_wires(order)
        inputs = map_wires(inputs, self._source)
        if inputs == instance.inputs:
            return instance
        for name, port in instance.unit.input_ports.items():
            for wire in wires_in(inputs.get(name)):
                source = self.table.instances.get(wire.instance)
                output = source and source.unit.output_ports.get(wire.output)
                if source and not (output and port.accepts(output)):
                    cause = f"{wire} does not fit the input '{name}' of {instance.name}"
                    raise Invalid(cause, f"The input takes {port}.")
        return replace(instance, inputs={port: wiring for port, wiring in inputs.items() if wiring})

    def _source(self, wire: Wire) -> Wire:
        target = self.followed(wire)
        if target is None:
            if not self.table.disabled.isdisjoint(with_parent_names(wire.instance)):
                remedy = "Enable that instance, or change the wire."
                raise Invalid(f"'{wire.instance}' is disabled", remedy)
            raise Invalid(
                f"'{wire.instance}' has no '{wire.output}' output with its current args",
                f"Change the args of '{wire.instance}', or wire another output.",
            )
        if found := self.imported(target):
            lookup, origin = found
            self.table.origins[lookup.name] = origin
            self._lookups[lookup.name] = lookup
            return Wire(lookup.name, IMPORTED)
        return target

    def _expand_ordering_wires(self, order: Wiring) -> list[Wire]:
        """Replace each `after` wire to a composite or a loop with one wire per instance in it."""
        wires: dict[Wire, None] = {}
        for wire in wires_in(order):
            parts = [Wire(name, "") for name in self._parts[wire.instance]]
            wires |= dict.fromkeys([wire] if wire.output else parts)
        return list(wires)

    @cached_property
    def _parts(self) -> dict[str, list[str]]:
        parts = defaultdict(list)
        for name in self.table.instances:
            for whole in with_parent_names(name):
                parts[whole].append(name)
        return parts


class Imports:
    """Reads a graph's `imports`, and registers each import as a name that wires can start at."""

    def __init__(self, reader: Reader, environment: str, load_graph: GraphLoader) -> None:
        self._reader = reader
        self._environment = environment
        self._load_graph = load_graph
        self._settings: dict[str, tuple[ImportSettings, SourceLocation]] = {}

    def read(self, written: YamlMap, taken: Mapping[str, object], symbols: SymbolTable) -> None:
        for name, node in written.values.items():
            location = (SourceLocation() / "imports" / name).on(written.keys[name].line)
            symbols.sources[name] = None
            symbols.imports[name] = True
            settings = self._reader.model(ImportSettings, node, location)
            try:
                if check_name(name) in taken:
                    raise Invalid(
                        "an instance has the same name as this import", "Rename one of the two."
                    )
                if settings:
                    symbols.sources[name] = _Exporter(self._ports(settings))
                    symbols.imports[name] = settings.graph is not None
                    self._settings[name] = settings, location
            except Invalid as error:
                self._reader.reject(error, location)

    def lookup(self, wire: Wire) -> tuple[Instance, Origin] | None:
        """Return a lookup instance that reads the export, if the wire starts at an import."""
        if wire.instance not in self._settings:
            return None
        settings, location = self._settings[wire.instance]
        where = dict(settings) | {"environment": self._environment_of(settings)}
        args = ImportUnit.Args(export=check_name(wire.output), **where)
        name = f"{wire.instance}/{wire.output}"
        own_id = check_id(name.replace("/", "-"), "the import's id")
        timeout = InstanceSettings().timeout
        return Instance(name, own_id, ImportUnit, args, {}, False, timeout), Origin(location)

    def _environment_of(self, settings: ImportSettings) -> str:
        is_sandbox = self._environment == SANDBOX_ENVIRONMENT
        return self._environment if is_sandbox else settings.environment or self._environment

    def _ports(self, settings: ImportSettings) -> dict[str, Port]:
        if settings.graph is None:
            return {}
        try:
            exporter = self._load_graph(settings.graph, self._environment_of(settings))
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
    """Merge an environment's `imports` into the graph's, like `overlaid`.

    An override that sets `graph` drops the inherited `backend` and `name`, and one that sets
    `backend` drops the inherited `graph`.
    """
    if isinstance(base, YamlMap) and isinstance(override, YamlMap):
        for name in override.keys:
            written = section(override, name)
            gone = [
                key for way, keys in _CONFLICTING_KEYS.items() if written.get(way) for key in keys
            ]
            base = overlaid(base, from_data({name: dict.fromkeys(gone)}))
    return overlaid(base, override)


def read_exports(
    reader: Reader, written: YamlMap, symbols: SymbolTable, linker: Linker
) -> dict[str, Wire]:
    """Return the output that each export refers to. Exports of disabled instances are skipped."""
    exports = {}
    for name, node in written.values.items():
        try:
            check_name(name)
            if not isinstance(node, Scalar):
                raise Invalid("an export must name one output", "Write `instance.output`.")
            source = node.text.partition(".")[0]
            if source in symbols.imports:
                raise Invalid(
                    "an import cannot be exported again",
                    "Import the original graph wherever the value is needed.",
                )
            if not (node.is_null or symbols.is_disabled(source)):
                wire, _ = symbols.single_output(node.text)
                target = linker.followed(wire)
                if target is None:
                    raise Invalid(
                        f"'{source}' has no '{wire.output}' output with its current args",
                        "Remove the export, or change the instance's args.",
                    )
                if target.instance in linker.table.instances:
                    exports[name] = target
        except UnresolvedSource:
            pass
        except Invalid as error:
            reader.reject(error, (SourceLocation() / "exports" / name).on(written.keys[name].line))
    return exports


@dataclass(frozen=True)
class _Exporter:
    output_ports: Mapping[str, Port]
