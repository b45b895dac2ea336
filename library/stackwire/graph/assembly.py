"""Makes one environment's instances from their entries, and takes composites apart."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from stackwire.contract.composite import Composite
from stackwire.contract.errors import Invalid
from stackwire.contract.unit import Args, Unit
from stackwire.contract.wire import ORDER_PORT, VALUE_PORT, Wire, Wiring, wires_in
from stackwire.document.nodes import YamlMap, YamlNode, from_data
from stackwire.graph.arguments import Arguments
from stackwire.graph.dag import Dag, cycles, dag_of
from stackwire.graph.defaults import apply_defaults
from stackwire.graph.entries import Entries, Entry, Layer
from stackwire.graph.environments import section
from stackwire.graph.expansion import check_id, family_of
from stackwire.graph.expressions.pending import Flow, pending_in
from stackwire.graph.expressions.scope import Scope, Var
from stackwire.graph.expressions.statics import Statics
from stackwire.graph.expressions.variables import Vars
from stackwire.graph.limits import MAX_NESTING
from stackwire.graph.linking import Origin, Placed
from stackwire.graph.model import Instance, OpenArgs, open_args_of
from stackwire.graph.neighbours import Neighbours, Undecided
from stackwire.graph.overrides import Overrides
from stackwire.graph.settings import DEFAULTS_KEYS, InstanceSettings
from stackwire.graph.source import GraphSource
from stackwire.graph.spot import Spot
from stackwire.graph.wiring import Given, ports_of, read_inputs, source_names
from stackwire.graph.written import as_written
from stackwire.graph.yaml_units import YamlComposite

Written = Mapping[str, tuple[Spot, YamlMap]]
"""The keys of an `instances` map, each with its place and its body."""


class Assembly:
    """Collects the instances of one environment. Their wires may still end at composites."""

    def __init__(self, source: GraphSource, statics: Statics, overrides: Overrides, top: Scope):
        self._source = source
        self._statics = statics
        self._reader = statics.reader
        self._overrides = overrides
        self._top = top
        self._entries = Entries(source, statics, overrides, top)
        self.placed = Placed()

    def add(
        self,
        written: Written,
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
        neighbours.wholes = {name for name, entry in named.items() if _is_whole(entry.unit)}
        dag = dag_of(named, _edges(named, neighbours))
        if defaults and (known := self._statics.value(defaults, scope, Spot() / "defaults")):
            given = self._reader.mapping(known, Spot() / "defaults", DEFAULTS_KEYS)
            apply_defaults(self._reader, given, made, neighbours, dag)
        self._check_cycles(dag, named)
        for entry in made:
            if entry.name:
                self._add_entry(entry, scope, parent)
            else:
                scratch = Assembly(self._source, Statics(self._reader), self._overrides, self._top)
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

    def _instance(self, blank: Instance, entry: Entry, neighbours: Neighbours) -> Instance | None:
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
        return replace(blank, args=checked.args, inputs=inputs, _open=checked.open)

    def _inputs(
        self, unit: type[Unit], entry: Entry, neighbours: Neighbours
    ) -> dict[str, Wiring] | None:
        at = entry.spot / "inputs"
        before = len(self._reader.problems)
        self._reader.mapping(YamlMap(keys=entry.input_keys), at, ports_of(unit))
        written = {port: each for port, each in entry.inputs.items() if isinstance(each, Given)}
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
    ) -> Arguments:
        line = entry.args_line or entry.spot.line
        return Arguments(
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
        neighbours = Neighbours(f"{composite.name}/", inputs=inputs)
        scope = Scope(outer.environment, outer.budget, neighbours)
        args = entry.args.values if isinstance(entry.args, YamlMap) else {}
        given = {name: Var(node) for name, node in args.items() if not node.is_null}
        defaults = {name: [node] for name, node in section(definition, "vars").values.items()}
        own_vars = Vars(self._reader, defaults, given, scope)
        written = {
            name: (
                Spot(neighbours.prefix + name, key.line, entry.spot.instance),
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
        family = family_of(composite)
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
        inherited = open_args_of(child)
        if changed is None or inherited is None:
            return changed
        inputs = dict(changed.inputs)

        def settled(values: Mapping[str, Any]) -> Args:
            return self._arguments(blank, entry_for(inherited.settled(values)), inputs).settled(
                values
            )

        own = open_args_of(changed) or OpenArgs(settled, (), has_samples=True)
        read = [each.inputs.get(VALUE_PORT) for each in (child, changed)]
        wires = {str(wire): wire for wire in wires_in(read)}
        return replace(
            changed,
            inputs=inputs | ({VALUE_PORT: wires} if wires else {}),
            _open=replace(own, settled=settled, holes=own.holes + inherited.holes),
        )


def _is_whole(unit: type[Unit] | None) -> bool:
    return unit is not None and (issubclass(unit, YamlComposite) or not unit.output_ports)


def _edges(entries: Mapping[str, Entry], neighbours: Neighbours) -> Iterable[tuple[str, str]]:
    """Yield the wires from their text, so that other errors do not hide a cycle."""
    for name, entry in entries.items():
        given = [each for each in entry.inputs.values() if isinstance(each, Given)]
        names = [
            source
            for each in given
            if each.neighbours is neighbours
            for source in source_names(each.node)
        ]
        flows = (
            part for each in pending_in(entry.args) for part in each.parts if isinstance(part, Flow)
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


def _output(children: Neighbours, node: YamlNode) -> Wire | None:
    """Return the output of a child that a YAML composite passes on. A disabled child has none."""
    try:
        return children.single_output(getattr(node, "text", ""))[0]
    except (Invalid, Undecided):
        return None
