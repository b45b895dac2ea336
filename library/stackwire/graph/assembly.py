"""Makes one environment's instances from their entries, and takes composites apart."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from stackwire.catalogue.overlay import deep_merged, overlaid
from stackwire.catalogue.shapes import as_written
from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.unit import Args, Composite, Unit
from stackwire.contract.wire import ORDER_PORT, VALUE_PORT, Wire, Wiring, wires_in
from stackwire.document.editing import node_data
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, from_data, parse
from stackwire.document.writing import flow_text
from stackwire.graph.check.args import ArgsChecker
from stackwire.graph.dag import Dag, cycles, dag_of, with_descendants
from stackwire.graph.expand.composites import YamlComposite, check_id, expand_composite
from stackwire.graph.expand.entries import Entry, EntryBuilder, Layer, apply_defaults
from stackwire.graph.expand.expressions import (
    OutputReference,
    Scope,
    StaticEvaluator,
    Var,
    pending_in,
    unset_value,
)
from stackwire.graph.expand.variables import Vars, external_scalar, external_value, layers_of
from stackwire.graph.link.linker import (
    GraphLoader,
    Imports,
    InstanceTable,
    Linker,
    Origin,
    imports_overlaid,
    read_exports,
)
from stackwire.graph.link.wiring import (
    SymbolTable,
    UnresolvedSource,
    WrittenInput,
    ports_of,
    read_inputs,
    source_names,
)
from stackwire.graph.model import (
    SANDBOX_ENVIRONMENT,
    Graph,
    GraphMetadata,
    Instance,
    UnresolvedArgs,
    VarUse,
    dag_among,
    unresolved_args_of,
    with_parent_names,
)
from stackwire.graph.read.environments import Environment, Overrides, added_by, section
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.settings import (
    DEFAULTS_KEYS,
    MAX_NESTING,
    Budget,
    EnvironmentSettings,
    GraphSettings,
    InstanceSettings,
    settings_in,
)
from stackwire.graph.read.source import GraphSource

# MERGED stackwire.graph.assembly: Makes one environment's instances from their entries, and takes composites apart.


InstanceBodies = Mapping[str, tuple[SourceLocation, YamlMap]]
"""The keys of an `instances` map, each with its place and its body."""


class _Assembler:
    """Collects the instances of one environment. Their wires may still end at composites."""

    def __init__(
        self, source: GraphSource, statics: StaticEvaluator, overrides: Overrides, top: Scope
    ):
        self._source = source
        self._statics = statics
        self._reader = statics.reader
        self._overrides = overrides
        self._top = top
        self._entries = EntryBuilder(source, statics, overrides, top)
        self.placed = InstanceTable()

    def add(
        self,
        written: InstanceBodies,
        defaults: YamlNode | None,
        scope: Scope,
        parent: Instance | None = None,
    ) -> None:
        """Add the graph's own instances, or else those of a YAML composite."""
        neighbours = scope.neighbours
        made = [
            entry
            for name, (spot, body) in written.items()
            for entry in self._entries.of(name, spot, body, scope)
        ]
        named = {entry.name: entry for entry in made if entry.name}
        neighbours.wholes = {
            name for name, entry in named.items() if _is_awaited_as_a_whole(entry.unit)
        }
        dag = dag_of(named, _edges(named, neighbours))
        if defaults and (
            known := self._statics.value(defaults, scope, SourceLocation() / "defaults")
        ):
            given = self._reader.mapping(known, SourceLocation() / "defaults", DEFAULTS_KEYS)
            apply_defaults(self._reader, given, made, neighbours, dag)
        self._check_cycles(dag, named)
        for entry in made:
            if entry.name:
                self._add_entry(entry, scope, parent)
            else:
                scratch = _Assembler(
                    self._source, StaticEvaluator(self._reader), self._overrides, self._top
                )
                scratch._add_entry(replace(entry, name="item"), scope, parent)

    def _check_cycles(self, dag: Dag, entries: Mapping[str, Entry]) -> None:
        for cycle in cycles(dag):
            cause = f"the wires form a cycle: {' → '.join([*cycle, cycle[0]])}"
            self._reader.report(entries[cycle[0]].spot, cause, "Remove one of these wires.")

    def _add_entry(self, entry: Entry, scope: Scope, parent: Instance | None) -> None:
        name = scope.neighbours.prefix + entry.name
        stem = entry.name.partition("/")[0]
        settings = self._settings(entry, parent)
        if entry.unit is None or settings is None:
            return
        parts = (parent.id if parent else None, settings.id or stem, entry.key)
        own_id = "-".join(filter(None, parts[1:] if settings.id else parts))
        try:
            if "/" in name:
                check_id(own_id, "its id")
        except Invalid as fault:
            self._reader.reject(fault, entry.spot)
            return
        blank = Instance(name, own_id, entry.unit, Args(), {}, settings.protect, settings.timeout)
        if instance := self._instance(blank, entry, scope.neighbours):
            if parent is None:
                self.placed.declared[name] = instance
            self._place(_after(instance, parent), entry, scope, depth=0)

    def _settings(self, entry: Entry, parent: Instance | None) -> InstanceSettings | None:
        if not (self._source.format == 1 or self._statics.is_known(entry.settings, entry.spot)):
            return None
        settings = self._reader.model(InstanceSettings, entry.settings, entry.spot)
        if settings is None or parent is None:
            return settings
        inherited = {"protect": parent.protect, "timeout": parent.timeout}
        unset = {key: value for key, value in inherited.items() if not entry.settings.get(key)}
        return settings.model_copy(update=unset)

    def _instance(self, blank: Instance, entry: Entry, neighbours: SymbolTable) -> Instance | None:
        """Return the instance with its wires and its args, or None if they have problems."""
        inputs = self._inputs(blank.unit, entry, neighbours)
        arguments = self._arguments(blank, entry, inputs)
        if issubclass(blank.unit, YamlComposite):
            checked = arguments.passed_on()
        else:
            checked = arguments.checked(may_be_pending=self._source.format > 1)
        if checked is None or inputs is None:
            return None
        if checked.open:
            self._statics.note_open_vars(entry.args)
        if checked.wires:
            inputs[VALUE_PORT] = checked.wires
        return replace(blank, args=checked.args, inputs=inputs, _unresolved=checked.open)

    def _inputs(
        self, unit: type[Unit], entry: Entry, neighbours: SymbolTable
    ) -> dict[str, Wiring] | None:
        at = entry.spot / "inputs"
        before = len(self._reader.problems)
        self._reader.mapping(YamlMap(keys=entry.input_keys), at, ports_of(unit))
        written = {
            port: each for port, each in entry.inputs.items() if isinstance(each, WrittenInput)
        }
        may_be_pending = written if self._source.format > 1 else {}
        known = [
            self._statics.is_known(each.node, at / port) for port, each in may_be_pending.items()
        ]
        if not all(known):
            return None
        inputs = read_inputs(self._reader, entry.spot, unit, entry.inputs, neighbours)
        return inputs if len(self._reader.problems) == before else None

    def _arguments(
        self, instance: Instance, entry: Entry, inputs: Mapping[str, Wiring] | None
    ) -> ArgsChecker:
        line = entry.args_line or entry.spot.line
        return ArgsChecker(
            self._reader, instance.unit, instance.id, entry.args, inputs, entry.spot, line
        )

    def _place(self, instance: Instance, entry: Entry, scope: Scope, depth: int) -> None:
        """Add an instance, or in place of a composite its children."""
        origin = Origin(entry.spot, entry.args, frozenset(entry.vars))
        self.placed.origins[instance.name] = origin
        if entry.has_own_args:
            self.placed.overridden.add(instance.name)
        if issubclass(instance.unit, YamlComposite):
            self._add_yaml_children(instance, entry, scope)
        elif issubclass(instance.unit, Composite):
            try:
                self._add_python_children(instance, entry, scope, depth)
            except Invalid as fault:
                origin.reject(self._reader, fault)
        else:
            self.placed.instances[instance.name] = instance

    def _add_yaml_children(self, composite: Instance, entry: Entry, outer: Scope) -> None:
        unit = composite.unit
        assert issubclass(unit, YamlComposite)
        definition = unit.definition
        instances = section(definition, "instances")
        outer.budget.spend(
            entry.spot.line,
            instances=len(instances.keys),
            values=definition.size,
            repeated=definition.length,
        )
        inputs = {
            name: (port, composite.inputs.get(name)) for name, port in unit.input_ports.items()
        }
        neighbours = SymbolTable(f"{composite.name}/", inputs=inputs)
        scope = Scope(outer.environment, outer.budget, neighbours)
        args = entry.args.values if isinstance(entry.args, YamlMap) else {}
        given = {name: Var(node) for name, node in args.items() if not node.is_null}
        defaults = {name: [node] for name, node in section(definition, "vars").values.items()}
        own_vars = Vars(self._reader, defaults, given, scope)
        written = {
            name: (
                SourceLocation(neighbours.prefix + name, key.line, entry.spot.instance),
                section(instances, name),
            )
            for name, key in instances.keys.items()
        }
        self.add(written, definition.get("defaults"), replace(scope, vars=own_vars), composite)
        for port, node in section(definition, "outputs").values.items():
            self.placed.outputs[Wire(composite.name, port)] = _output(neighbours, node)

    def _add_python_children(
        self, composite: Instance, entry: Entry, scope: Scope, depth: int
    ) -> None:
        if depth > MAX_NESTING:
            raise Invalid(f"the composite {composite.unit.unit_type} contains itself", "Repair it.")
        family = expand_composite(composite)
        self.placed.outputs |= family.outputs
        for child in family.children:
            own = replace(entry, has_own_args=False)
            layers = self._entries.layers(YamlMap(), self._top, entry.vars, child.name)[1:]
            if not self._entries.is_enabled(layers, entry.spot):
                self.placed.disabled.add(child.name)
                continue
            changed: Instance | None = child
            if layers:
                own = self._child_entry(child, child.args, entry, layers)
                changed = self._overridden(
                    child, own, partial(self._child_entry, child, parent=entry, layers=layers)
                )
            if changed:
                self._place(_after(changed, composite), own, scope, depth + 1)

    def _child_entry(
        self, child: Instance, args: Args, parent: Entry, layers: list[Layer]
    ) -> Entry:
        """Return a Python composite's child as if it had been written, with overrides laid on."""
        spot = replace(parent.spot, label=child.name).on(layers[-1].body.line)
        entry = Entry(child.name, spot, child.unit, from_data(as_written(args)), vars=parent.vars)
        entry.inputs = dict(child.inputs)
        return self._entries.laid(entry, layers)

    def _overridden(
        self, child: Instance, entry: Entry, entry_for: Callable[[Args], Entry]
    ) -> Instance | None:
        settings = self._settings(entry, child)
        if entry.unit is None or settings is None:
            return None
        blank = replace(child, unit=entry.unit, protect=settings.protect, timeout=settings.timeout)
        changed = self._instance(blank, entry, self._top.neighbours)
        inherited = unresolved_args_of(child)
        if changed is None or inherited is None:
            return changed
        inputs = dict(changed.inputs)

        def settled(values: Mapping[str, Any]) -> Args:
            return self._arguments(blank, entry_for(inherited.settled(values)), inputs).settled(
                values
            )

        own = unresolved_args_of(changed) or UnresolvedArgs(settled, (), has_placeholders=True)
        read = [each.inputs.get(VALUE_PORT) for each in (child, changed)]
        wires = {str(wire): wire for wire in wires_in(read)}
        return replace(
            changed,
            inputs=inputs | ({VALUE_PORT: wires} if wires else {}),
            _unresolved=replace(
                own, settled=settled, unknown_paths=own.unknown_paths + inherited.unknown_paths
            ),
        )


def _is_awaited_as_a_whole(unit: type[Unit] | None) -> bool:
    return unit is not None and (issubclass(unit, YamlComposite) or not unit.output_ports)


def _edges(entries: Mapping[str, Entry], neighbours: SymbolTable) -> Iterable[tuple[str, str]]:
    """Yield the wires from their text, so that other errors do not hide a cycle."""
    for name, entry in entries.items():
        given = [each for each in entry.inputs.values() if isinstance(each, WrittenInput)]
        names = [
            source
            for each in given
            if each.neighbours is neighbours
            for source in source_names(each.node)
        ]
        flows = (
            part
            for each in pending_in(entry.args)
            for part in each.parts
            if isinstance(part, OutputReference)
        )
        names += [
            neighbours.with_member(flow.steps)[0]
            for flow in flows
            if flow.neighbours is neighbours and flow.steps
        ]
        yield from ((source, name) for source in neighbours.meant_by(names) if source in entries)


def _after(child: Instance, composite: Instance | None) -> Instance:
    """Return a child that also waits for what its composite does."""
    if composite is None or ORDER_PORT not in composite.inputs:
        return child
    wires = wires_in([child.inputs.get(ORDER_PORT), composite.inputs[ORDER_PORT]])
    return replace(child, inputs={**child.inputs, ORDER_PORT: list(wires)})


def _output(children: SymbolTable, node: YamlNode) -> Wire | None:
    """Return the output of a child that a YAML composite passes on. A disabled child has none."""
    try:
        return children.single_output(getattr(node, "text", ""))[0]
    except (Invalid, UnresolvedSource):
        return None


# MERGED stackwire.graph.environment_graph: Makes the graph of one environment.


@dataclass(frozen=True)
class ExternalVars:
    """The values that a graph's vars get from outside its file."""

    given: Mapping[str, str]
    deployed: Mapping[str, str]
    """As YAML."""
    is_replayed: bool = False
    """`deployed` has every value that an earlier run got from outside, and no other counts."""

    def value(self, name: str, in_file: YamlNode | None) -> YamlNode | None:
        """Return what a var is given, if anything takes the place of what the file has."""
        text = None if self.is_replayed else external_value(name, self.given)
        if text is not None:
            return external_scalar(text, in_file)
        if name in self.deployed and (self.is_replayed or in_file is None):
            return parse(self.deployed[name], [])[0]
        return None


class EnvironmentBuilder:
    """Reads the file as one environment has it. Its problems go to the reader."""

    def __init__(
        self,
        source: GraphSource,
        reader: Reader,
        environment: Environment,
        outside: ExternalVars | None,
    ) -> None:
        self._source = source
        self._reader = reader
        self._environment = environment
        self._statics = StaticEvaluator(reader)
        self._overrides = Overrides(environment)
        self._without_default: list[str] = []
        self._from_outside: dict[str, YamlNode] = {}
        scope = Scope(environment.name, Budget(), SymbolTable(), has_expressions=source.format > 1)
        self._scope = replace(scope, vars=self._vars(scope, outside))
        self.origins: Mapping[str, Origin] = {}

    def read(self, instances: InstanceBodies, open_graph: GraphLoader) -> Graph:
        environment = self._environment
        neighbours = self._scope.neighbours
        added = {} if self._source.format == 1 else added_by(environment, instances)
        blank = {
            name: (SourceLocation.of_instance(name, key.line), YamlMap())
            for name, key in added.items()
        }
        instances = {**instances, **blank}
        imports = Imports(self._reader, environment.name, open_graph)
        imports.read(self._known_section("imports"), instances, neighbours)
        assembly = _Assembler(self._source, self._statics, self._overrides, self._scope)
        assembly.add(instances, self._section("defaults"), self._scope)
        placed = assembly.placed
        self.origins = placed.origins
        linker = Linker(self._reader, placed, imports.lookup)
        linked = linker.linked()
        self._check_together(linked)
        linked = _without_dangling_wires(linked)
        settings = self._settings()
        particulars = GraphMetadata(
            pattern=environment.key if "*" in environment.key else None,
            is_disposable=self._is_disposable(),
            exports=read_exports(self._reader, self._known_section("exports"), neighbours, linker),
            export_to=tuple(settings.export_to),
            load_exporter=open_graph,
            unset_vars=frozenset(self._statics.unset_vars),
            vars=self._to_remember(placed),
            outside_vars={
                name: flow_text(node_data(node)) for name, node in self._from_outside.items()
            },
            text=self._source.text,
            loops=tuple(neighbours.loops),
            overridden=frozenset(placed.overridden),
        )
        return Graph(
            settings.name,
            self._source.path,
            environment.name,
            settings.backend,
            linked,
            placed.declared,
            {wire: linker.followed(wire) for wire in placed.outputs},
            particulars,
            _catalogue=self._source.catalogue,
        )

    def _section(self, key: str) -> YamlNode | None:
        """Return a part of the file, with what the environment lays over it."""
        lay: Callable[[YamlNode | None, YamlNode], YamlNode] = deep_merged
        if self._source.format > 1:
            lay = imports_overlaid if key == "imports" else overlaid
        node = self._source.root.get(key)
        for layer in self._environment.layers:
            if key in layer.values:
                node = lay(node, layer.values[key])
        return None if node is None or node.is_null else node

    def _known_section(self, key: str) -> YamlMap:
        spot = SourceLocation() / key
        node = self._section(key)
        return self._reader.mapping(node and self._statics.value(node, self._scope, spot), spot)

    def _settings(self) -> GraphSettings:
        root = self._source.root
        nodes = settings_in(root, GraphSettings)
        for key in ("backend", "export_to"):
            nodes.values.pop(key, None)
            if node := self._section(key):
                nodes.keys[key] = Scalar(key, start=node.start)
                nodes.values[key] = self._needed_first(key, node)
        settings = self._reader.model(GraphSettings, nodes, SourceLocation(line=root.line))
        return settings or GraphSettings.model_construct(name="")

    def _is_disposable(self) -> bool:
        key = "disposable"
        node = self._section(key)
        if node is None:
            return self._environment.name == SANDBOX_ENVIRONMENT
        # Expressions are not filled, so that no var can turn off the guard on data.
        nodes = YamlMap({key: node}, {key: Scalar(key, start=node.start)}, start=node.start)
        settings = self._reader.model(EnvironmentSettings, nodes, SourceLocation(line=node.line))
        return settings is not None and settings.disposable

    def _needed_first(self, key: str, node: YamlNode) -> YamlNode:
        """Fill a setting that is needed to find the state, and so cannot take a var from there."""
        spot = (SourceLocation() / key).on(node.line)
        statics = StaticEvaluator(self._reader)
        known = statics.value(node, self._scope, spot)
        for name in statics.unset_vars:
            fault = Invalid(f"the var {name} has no value", "Here it needs one in the file.")
            self._reader.reject(fault, spot)
        return known or Scalar("")

    def _vars(self, scope: Scope, outside: ExternalVars | None) -> Vars:
        declared = section(self._source.root, "vars")
        own = self._reader.mapping(self._environment.own.get("vars"), SourceLocation() / "vars")
        at = SourceLocation() / "environments" / self._environment.key / "vars"
        self._reader.mapping(own, at, declared.keys)
        sections = [declared, *(section(layer, "vars") for layer in self._environment.layers)]
        in_file = {name: layers for name in declared.keys if (layers := layers_of(name, sections))}
        self._without_default = [
            name for name in declared.keys if not (name in in_file and declared.get(name))
        ]
        given: dict[str, YamlNode] = {}
        for name in declared.keys:
            usual = in_file[name][-1] if name in in_file else None
            if value := outside and outside.value(name, usual):
                given[name] = self._from_outside[name] = value
            elif usual is None:
                given[name] = unset_value(name)
        fixed = {name: Var(node, frozenset([name])) for name, node in given.items()}
        return Vars(self._reader, in_file, fixed, scope)

    def _to_remember(self, placed: InstanceTable) -> dict[str, VarUse]:
        values = {name: self._scope.vars[name].value for name in self._without_default}
        users = defaultdict(set)
        for name in placed.instances if values else ():
            # A composite's children read the graph's vars through its args.
            origin = next(
                placed.origins[each] for each in with_parent_names(name) if each in placed.origins
            )
            for var in origin.vars:
                users[var].add(name)
        return {
            name: VarUse(flow_text(node_data(node)), frozenset(users[name]))
            for name, node in values.items()
            if not any(pending_in(node))
        }

    def _check_together(self, instances: Mapping[str, Instance]) -> None:
        holders: dict[str, str] = {}
        for name, instance in instances.items():
            if (first := holders.setdefault(instance.id, name)) != name:
                cause = f"'{name}' and '{first}' both have the id '{instance.id}'"
                self._reader.report(
                    self.origins[name].spot, cause, "Give the newer one an `id` of its own."
                )
        if self._reader.problems or self._statics.is_undecided:
            return
        neighbours = self._scope.neighbours
        for key in self._overrides.unused():
            whole = key.text.partition("/")[0]
            if not (neighbours.is_disabled(whole) or neighbours.loops.get(whole) == []):
                fault = Invalid(
                    f"there is no instance {key.text!r}", suggest(key.text, self.origins)
                )
                spot = SourceLocation() / "environments" / self._environment.key / "instances"
                self._reader.reject(fault, spot.on(key.line))
        # Only an override of a child can close a cycle that the file's own wires do not show.
        for cycle in cycles(dag_among(instances)) if self._overrides.reach_children else ():
            cause = f"the wires form a cycle: {' → '.join([*cycle, cycle[0]])}"
            self._reader.report(self.origins[cycle[0]].spot, cause, "Remove one of these wires.")


def _without_dangling_wires(instances: dict[str, Instance]) -> dict[str, Instance]:
    """Leave out what is wired to an instance that could not be read, as for want of a var."""
    missing = {wire.instance for each in instances.values() for wire in each.wires()} - {*instances}
    loose = with_descendants(dag_among(instances), missing) if missing else set()
    return {name: each for name, each in instances.items() if name not in loose}
