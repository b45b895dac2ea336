"""Builds the `Graph` of one environment, by running the expand, link and check stages."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from stackwire.catalogue.overlay import overlaid
from stackwire.catalogue.shapes import as_written
from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.unit import Args, Composite, Unit
from stackwire.contract.wire import ORDER_PORT, VALUE_PORT, Wire, Wiring, wires_in
from stackwire.document.editing import node_data
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, from_data, parse
from stackwire.document.writing import flow_text
from stackwire.graph.check.args import ArgsChecker
from stackwire.graph.dag import Dag, cycles, dag_of, with_descendants
from stackwire.graph.expand.composites import YamlComposite, expand_composite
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
from stackwire.graph.link import (
    GraphLoader,
    Imports,
    InstanceTable,
    Linker,
    Origin,
    imports_overlaid,
    read_exports,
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
    check_id,
    settings_in,
)
from stackwire.graph.read.source import GraphSource
from stackwire.graph.read.wiring import (
    SymbolTable,
    UnresolvedSource,
    WrittenInput,
    ports_of,
    read_inputs,
    source_names,
)

InstanceBodies = Mapping[str, tuple[SourceLocation, YamlMap]]
"""The entries of an `instances` map: each instance's location and YAML body, by name."""


@dataclass(frozen=True)
class ExternalVars:
    """Var values from outside the graph file: `--var`, environment variables and the state."""

    given: Mapping[str, str]
    deployed: Mapping[str, str]
    """The var values that the state stored at the last deploy, each as YAML."""
    is_replayed: bool = False
    """An earlier run is being replayed, so only `deployed` counts, and it overrides the file."""

    def value(self, name: str, in_file: YamlNode | None) -> YamlNode | None:
        """Return a var's value from outside the file, or None to use the file's value."""
        text = None if self.is_replayed else external_value(name, self.given)
        if text is not None:
            return external_scalar(text, in_file)
        if name in self.deployed and (self.is_replayed or in_file is None):
            return parse(self.deployed[name], [])[0]
        return None


class EnvironmentBuilder:
    """Builds the `Graph` of one environment from the file, and reports problems to the reader."""

    def __init__(
        self,
        source: GraphSource,
        reader: Reader,
        environment: Environment,
        external: ExternalVars | None,
    ) -> None:
        self._source = source
        self._reader = reader
        self._environment = environment
        self._evaluator = StaticEvaluator(reader)
        self._overrides = Overrides(environment)
        self._without_default: list[str] = []
        self._external_values: dict[str, YamlNode] = {}
        scope = Scope(environment.name, Budget(), SymbolTable())
        self._scope = replace(scope, vars=self._vars(scope, external))
        self.origins: Mapping[str, Origin] = {}

    def read(self, instances: InstanceBodies, load_graph: GraphLoader) -> Graph:
        environment = self._environment
        symbols = self._scope.symbols
        added = added_by(environment, instances)
        blank = {
            name: (SourceLocation.of_instance(name, key.line), YamlMap())
            for name, key in added.items()
        }
        instances = {**instances, **blank}
        imports = Imports(self._reader, environment.name, load_graph)
        imports.read(self._known_section("imports"), instances, symbols)
        assembler = _Assembler(self._source, self._evaluator, self._overrides, self._scope)
        assembler.add(instances, self._section("defaults"), self._scope)
        table = assembler.table
        self.origins = table.origins
        linker = Linker(self._reader, table, imports.lookup)
        linked = linker.linked()
        self._check_across_instances(linked)
        linked = _without_dangling_wires(linked)
        settings = self._settings()
        metadata = GraphMetadata(
            pattern=environment.key if "*" in environment.key else None,
            is_disposable=self._is_disposable(),
            exports=read_exports(self._reader, self._known_section("exports"), symbols, linker),
            export_to=tuple(settings.export_to),
            load_exporter=load_graph,
            unset_vars=frozenset(self._evaluator.unset_vars),
            vars=self._vars_to_store(table),
            outside_vars={
                name: flow_text(node_data(node)) for name, node in self._external_values.items()
            },
            text=self._source.text,
            loops=tuple(symbols.loops),
            overridden=frozenset(table.overridden),
        )
        return Graph(
            settings.name,
            self._source.path,
            environment.name,
            settings.backend,
            linked,
            table.declared,
            {wire: linker.followed(wire) for wire in table.outputs},
            metadata,
            _catalogue=self._source.catalogue,
        )

    def _section(self, key: str) -> YamlNode | None:
        """Return a top-level section of the file, with the environment's overrides applied."""
        merge = imports_overlaid if key == "imports" else overlaid
        node = self._source.root.get(key)
        for layer in self._environment.layers:
            if key in layer.values:
                node = merge(node, layer.values[key])
        return None if node is None or node.is_null else node

    def _known_section(self, key: str) -> YamlMap:
        location = SourceLocation() / key
        node = self._section(key)
        return self._reader.mapping(
            node and self._evaluator.value(node, self._scope, location), location
        )

    def _settings(self) -> GraphSettings:
        root = self._source.root
        nodes = settings_in(root, GraphSettings)
        for key in ("backend", "export_to"):
            nodes.values.pop(key, None)
            if node := self._section(key):
                nodes.keys[key] = Scalar(key, start=node.start)
                nodes.values[key] = self._state_setting(key, node)
        settings = self._reader.model(GraphSettings, nodes, SourceLocation(line=root.line))
        return settings or GraphSettings.model_construct(name="")

    def _is_disposable(self) -> bool:
        key = "disposable"
        node = self._section(key)
        if node is None:
            return self._environment.name == SANDBOX_ENVIRONMENT
        # Expressions are not evaluated here, so that no var can turn off data protection.
        nodes = YamlMap({key: node}, {key: Scalar(key, start=node.start)}, start=node.start)
        settings = self._reader.model(EnvironmentSettings, nodes, SourceLocation(line=node.line))
        return settings is not None and settings.disposable

    def _state_setting(self, key: str, node: YamlNode) -> YamlNode:
        """Evaluate a setting that is needed before the state is opened, such as `backend`.

        Such a setting cannot use a var whose value is only in the state.
        """
        location = (SourceLocation() / key).on(node.line)
        evaluator = StaticEvaluator(self._reader)
        known = evaluator.value(node, self._scope, location)
        for name in evaluator.unset_vars:
            error = Invalid(
                f"the var {name} has no value",
                f"Give the var a value in the file: `{key}` is needed before the state is read.",
            )
            self._reader.reject(error, location)
        return known or Scalar("")

    def _vars(self, scope: Scope, external: ExternalVars | None) -> Vars:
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
            if value := external and external.value(name, usual):
                given[name] = self._external_values[name] = value
            elif usual is None:
                given[name] = unset_value(name)
        fixed = {name: Var(node, frozenset([name])) for name, node in given.items()}
        return Vars(self._reader, in_file, fixed, scope)

    def _vars_to_store(self, table: InstanceTable) -> dict[str, VarUse]:
        values = {name: self._scope.vars[name].value for name in self._without_default}
        users = defaultdict(set)
        for name in table.instances if values else ():
            # A composite's children read the graph's vars through its args.
            origin = next(
                table.origins[parent]
                for parent in with_parent_names(name)
                if parent in table.origins
            )
            for var in origin.vars:
                users[var].add(name)
        return {
            name: VarUse(flow_text(node_data(node)), frozenset(users[name]))
            for name, node in values.items()
            if not any(pending_in(node))
        }

    def _check_across_instances(self, instances: Mapping[str, Instance]) -> None:
        holders: dict[str, str] = {}
        for name, instance in instances.items():
            if (first := holders.setdefault(instance.id, name)) != name:
                cause = f"'{name}' and '{first}' both have the id '{instance.id}'"
                self._reader.report(
                    self.origins[name].location, cause, "Give the newer instance a different `id`."
                )
        if self._reader.problems or self._evaluator.has_unresolved:
            return
        symbols = self._scope.symbols
        for key in self._overrides.unused():
            whole = key.text.partition("/")[0]
            if not (symbols.is_disabled(whole) or symbols.loops.get(whole) == []):
                error = Invalid(
                    f"there is no instance {key.text!r}", suggest(key.text, self.origins)
                )
                location = SourceLocation() / "environments" / self._environment.key / "instances"
                self._reader.reject(error, location.on(key.line))
        # Other cycles were found earlier. Only an override of a child can add a new one.
        for cycle in cycles(dag_among(instances)) if self._overrides.reach_children else ():
            cause = f"the wires form a cycle: {' → '.join([*cycle, cycle[0]])}"
            self._reader.report(
                self.origins[cycle[0]].location, cause, "Remove one of these wires."
            )


class _Assembler:
    """Collects one environment's instances, and expands composites. Wires are not linked yet."""

    def __init__(
        self, source: GraphSource, evaluator: StaticEvaluator, overrides: Overrides, top: Scope
    ):
        self._source = source
        self._evaluator = evaluator
        self._reader = evaluator.reader
        self._overrides = overrides
        self._top = top
        self._entries = EntryBuilder(source, evaluator, overrides, top)
        self.table = InstanceTable()

    def add(
        self,
        written: InstanceBodies,
        defaults: YamlNode | None,
        scope: Scope,
        parent: Instance | None = None,
    ) -> None:
        """Add the instances in `written`: the graph's own, or the children of a YAML composite."""
        symbols = scope.symbols
        made = [
            entry
            for name, (location, body) in written.items()
            for entry in self._entries.of(name, location, body, scope)
        ]
        named = {entry.name: entry for entry in made if entry.name}
        symbols.awaited_as_a_whole = {
            name for name, entry in named.items() if _is_awaited_as_a_whole(entry.unit)
        }
        dag = dag_of(named, _edges(named, symbols))
        if defaults and (
            known := self._evaluator.value(defaults, scope, SourceLocation() / "defaults")
        ):
            given = self._reader.mapping(known, SourceLocation() / "defaults", DEFAULTS_KEYS)
            apply_defaults(self._reader, given, made, symbols, dag)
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
            self._reader.report(entries[cycle[0]].location, cause, "Remove one of these wires.")

    def _add_entry(self, entry: Entry, scope: Scope, parent: Instance | None) -> None:
        name = scope.symbols.prefix + entry.name
        stem = entry.name.partition("/")[0]
        settings = self._settings(entry, parent)
        if entry.unit is None or settings is None:
            return
        parts = (parent.id if parent else None, settings.id or stem, entry.key)
        own_id = "-".join(filter(None, parts[1:] if settings.id else parts))
        try:
            if "/" in name:
                check_id(own_id, "the instance id")
        except Invalid as error:
            self._reader.reject(error, entry.location)
            return
        blank = Instance(name, own_id, entry.unit, Args(), {}, settings.protect, settings.timeout)
        if instance := self._instance(blank, entry, scope.symbols):
            if parent is None:
                self.table.declared[name] = instance
            self._place(_after(instance, parent), entry, scope, depth=0)

    def _settings(self, entry: Entry, parent: Instance | None) -> InstanceSettings | None:
        if not self._evaluator.is_known(entry.settings, entry.location):
            return None
        settings = self._reader.model(InstanceSettings, entry.settings, entry.location)
        if settings is None or parent is None:
            return settings
        inherited = {"protect": parent.protect, "timeout": parent.timeout}
        unset = {key: value for key, value in inherited.items() if not entry.settings.get(key)}
        return settings.model_copy(update=unset)

    def _instance(self, blank: Instance, entry: Entry, symbols: SymbolTable) -> Instance | None:
        """Return the instance with its inputs and args validated, or None if they have errors."""
        inputs = self._inputs(blank.unit, entry, symbols)
        arguments = self._arguments(blank, entry, inputs)
        if issubclass(blank.unit, YamlComposite):
            checked = arguments.check_yaml_composite()
        else:
            checked = arguments.checked()
        if checked is None or inputs is None:
            return None
        if checked.unresolved:
            self._evaluator.record_unset_vars(entry.args)
        if checked.wires:
            inputs[VALUE_PORT] = checked.wires
        return replace(blank, args=checked.args, inputs=inputs, _unresolved=checked.unresolved)

    def _inputs(
        self, unit: type[Unit], entry: Entry, symbols: SymbolTable
    ) -> dict[str, Wiring] | None:
        at = entry.location / "inputs"
        before = len(self._reader.problems)
        self._reader.mapping(YamlMap(keys=entry.input_keys), at, ports_of(unit))
        known = [
            self._evaluator.is_known(wiring.node, at / port)
            for port, wiring in entry.inputs.items()
            if isinstance(wiring, WrittenInput)
        ]
        if not all(known):
            return None
        inputs = read_inputs(self._reader, entry.location, unit, entry.inputs, symbols)
        return inputs if len(self._reader.problems) == before else None

    def _arguments(
        self, instance: Instance, entry: Entry, inputs: Mapping[str, Wiring] | None
    ) -> ArgsChecker:
        line = entry.args_line or entry.location.line
        return ArgsChecker(
            self._reader,
            instance.unit,
            instance.id,
            entry.args,
            inputs,
            entry.location,
            line,
            entry.args_type,
        )

    def _place(self, instance: Instance, entry: Entry, scope: Scope, depth: int) -> None:
        """Add an instance to the table. For a composite, add its children instead."""
        origin = Origin(entry.location, entry.args, frozenset(entry.vars))
        self.table.origins[instance.name] = origin
        if entry.has_own_args:
            self.table.overridden.add(instance.name)
        if issubclass(instance.unit, YamlComposite):
            self._add_yaml_children(instance, entry, scope)
        elif issubclass(instance.unit, Composite):
            try:
                self._add_python_children(instance, entry, scope, depth)
            except Invalid as error:
                origin.reject(self._reader, error)
        else:
            self.table.instances[instance.name] = instance

    def _add_yaml_children(self, composite: Instance, entry: Entry, outer: Scope) -> None:
        unit = composite.unit
        assert issubclass(unit, YamlComposite)
        definition = unit.definition
        instances = section(definition, "instances")
        outer.budget.spend(
            entry.location.line,
            instances=len(instances.keys),
            values=definition.size,
            repeated=definition.length,
        )
        inputs = {
            name: (port, composite.inputs.get(name)) for name, port in unit.input_ports.items()
        }
        symbols = SymbolTable(f"{composite.name}/", inputs=inputs)
        scope = Scope(outer.environment, outer.budget, symbols)
        args = entry.args.values if isinstance(entry.args, YamlMap) else {}
        given = {name: Var(node) for name, node in args.items() if not node.is_null}
        defaults = {name: [node] for name, node in section(definition, "vars").values.items()}
        own_vars = Vars(self._reader, defaults, given, scope)
        written = {
            name: (
                SourceLocation(symbols.prefix + name, key.line, entry.location.instance),
                section(instances, name),
            )
            for name, key in instances.keys.items()
        }
        self.add(written, definition.get("defaults"), replace(scope, vars=own_vars), composite)
        for port, node in section(definition, "outputs").values.items():
            self.table.outputs[Wire(composite.name, port)] = _output(symbols, node)

    def _add_python_children(
        self, composite: Instance, entry: Entry, scope: Scope, depth: int
    ) -> None:
        if depth > MAX_NESTING:
            raise Invalid(
                f"the composite {composite.unit.unit_type} contains itself",
                "Remove the recursion from its `compose` method.",
            )
        expansion = expand_composite(composite)
        self.table.outputs |= expansion.outputs
        for child in expansion.children:
            own = replace(entry, has_own_args=False)
            layers = self._entries.layers(YamlMap(), self._top, entry.vars, child.name)[1:]
            if not self._entries.is_enabled(layers, entry.location):
                self.table.disabled.add(child.name)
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
        """Return an entry for a Python composite's child, with its overrides applied."""
        location = replace(parent.location, label=child.name).on(layers[-1].body.line)
        entry = Entry(
            child.name, location, child.unit, from_data(as_written(args)), vars=parent.vars
        )
        entry.inputs = dict(child.inputs)
        entry.args_type = type(args)
        return self._entries.apply_layers(entry, layers)

    def _overridden(
        self, child: Instance, entry: Entry, entry_for: Callable[[Args], Entry]
    ) -> Instance | None:
        settings = self._settings(entry, child)
        if entry.unit is None or settings is None:
            return None
        blank = replace(child, unit=entry.unit, protect=settings.protect, timeout=settings.timeout)
        changed = self._instance(blank, entry, self._top.symbols)
        inherited = unresolved_args_of(child)
        if changed is None or inherited is None:
            return changed
        inputs = dict(changed.inputs)

        def resolve(values: Mapping[str, Any]) -> Args:
            return self._arguments(blank, entry_for(inherited.resolve(values)), inputs).resolve(
                values
            )

        own = unresolved_args_of(changed) or UnresolvedArgs(resolve, (), has_placeholders=True)
        read = [instance.inputs.get(VALUE_PORT) for instance in (child, changed)]
        wires = {str(wire): wire for wire in wires_in(read)}
        return replace(
            changed,
            inputs=inputs | ({VALUE_PORT: wires} if wires else {}),
            _unresolved=replace(
                own, resolve=resolve, unknown_paths=own.unknown_paths + inherited.unknown_paths
            ),
        )


def _is_awaited_as_a_whole(unit: type[Unit] | None) -> bool:
    return unit is not None and (issubclass(unit, YamlComposite) or not unit.output_ports)


def _edges(entries: Mapping[str, Entry], symbols: SymbolTable) -> Iterable[tuple[str, str]]:
    """Yield dependency edges from the wires' raw text, so that other errors do not hide a cycle."""
    for name, entry in entries.items():
        given = [wiring for wiring in entry.inputs.values() if isinstance(wiring, WrittenInput)]
        names = [
            source
            for wiring in given
            if wiring.symbols is symbols
            for source in source_names(wiring.node)
        ]
        references = (
            part
            for pending in pending_in(entry.args)
            for part in pending.parts
            if isinstance(part, OutputReference)
        )
        names += [
            symbols.with_member(reference.steps)[0]
            for reference in references
            if reference.symbols is symbols and reference.steps
        ]
        yield from (
            (source, name) for source in symbols.instances_named(names) if source in entries
        )


def _after(child: Instance, composite: Instance | None) -> Instance:
    """Return the child instance with its composite's `after` wires added to its own."""
    if composite is None or ORDER_PORT not in composite.inputs:
        return child
    wires = wires_in([child.inputs.get(ORDER_PORT), composite.inputs[ORDER_PORT]])
    return replace(child, inputs={**child.inputs, ORDER_PORT: list(wires)})


def _output(children: SymbolTable, node: YamlNode) -> Wire | None:
    """Return the child output that a YAML composite exposes. None if the child is disabled."""
    try:
        return children.single_output(getattr(node, "text", ""))[0]
    except (Invalid, UnresolvedSource):
        return None


def _without_dangling_wires(instances: dict[str, Instance]) -> dict[str, Instance]:
    """Drop the instances that depend on one that could not be built, as with an unset var."""
    sources = {wire.instance for instance in instances.values() for wire in instance.wires()}
    missing = sources - instances.keys()
    loose = with_descendants(dag_among(instances), missing) if missing else set()
    return {name: instance for name, instance in instances.items() if name not in loose}
