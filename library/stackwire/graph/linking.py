"""Leads each wire past composites and imports, to the instance that it really starts at."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from stackwire.contract.errors import Invalid
from stackwire.contract.imported import IMPORTED
from stackwire.contract.wire import ORDER_PORT, Wire, Wiring, map_wires, wires_in
from stackwire.document.nodes import YamlNode
from stackwire.graph.model import Instance, with_wholes
from stackwire.graph.reader import Reader
from stackwire.graph.spot import Spot


@dataclass(frozen=True)
class Origin:
    """Where an instance is written. That of a Python composite's child is the composite's."""

    spot: Spot
    args: YamlNode | None = None
    vars: frozenset[str] = frozenset()

    def reject(self, reader: Reader, fault: Invalid) -> None:
        reader.reject(fault, replace(self.spot, path=("args",) if fault.at else ()), self.args)


@dataclass
class Placed:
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
    placed: Placed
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
        if target is None or not self.placed.disabled.isdisjoint(with_wholes(target.instance)):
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
            if not self.placed.disabled.isdisjoint(with_wholes(wire.instance)):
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
            for whole in with_wholes(name):
                parts[whole].append(name)
        return parts
