"""The instances that a command knows of: those in the graph, and those in the state."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from stackwire import Graph, Instance, Wire
from stackwire.contract.wire import map_wires
from stackwire.graph.dag import Dag, relabelled
from stackwire.graph.model import matching
from stackwire_engine.reporting.events import Action, ObjectChange, Outcome, Result, Step
from stackwire_engine.state.record import Completion
from stackwire_engine.state.store import Store


@dataclass
class Roster:
    """A graph beside its state. Instances go by id here; names are what users type and read."""

    graph: Graph
    store: Store

    @cached_property
    def instances(self) -> dict[str, Instance]:
        """The graph's instances by id, with wires that go by id too."""

        def by_id(wire: Wire) -> Wire:
            return Wire(self.graph.instances[wire.instance].id, wire.output)

        return {
            each.id: replace(each, inputs=map_wires(each.inputs, by_id))
            for each in self.graph.instances.values()
        }

    @cached_property
    def dag(self) -> Dag:
        """The graph's DAG, by id."""
        ids = {name: each.id for name, each in self.graph.instances.items()}
        return relabelled(self.graph.dag, ids)

    @property
    def owner(self) -> str:
        """The mark on this environment's objects."""
        return f"{self.graph.name}/{self.graph.environment}/{self.store.state_id}"

    def departed(self) -> list[str]:
        """Return the instances that have a stack, and have left the file."""
        return sorted(self.store.stamps.keys() - self.instances.keys())

    def name(self, instance_id: str) -> str:
        if instance_id in self.instances:
            return self.instances[instance_id].name
        return f"{instance_id}.left" if instance_id in self.graph.declared else instance_id

    def names(self, instance_id: str) -> list[str]:
        """Return the instance's name, and the name that it had if it has left the file."""
        record = None if instance_id in self.instances else self.store.records.get(instance_id)
        is_free = record and record.intent.name not in self.graph.instances
        return [self.name(instance_id), *([record.intent.name] if record and is_free else [])]

    def ids(self, names: Iterable[str]) -> set[str]:
        """Return the instances that these names or patterns mean."""
        known = {self.name(each): each for each in (*self.instances, *self.departed())}
        return {known[name] for name in matching(names, known)}

    def is_protected(self, instance_id: str) -> bool:
        if instance_id in self.instances:
            return self.instances[instance_id].protect
        return instance_id in self.store.records and self.store.records[instance_id].intent.protect

    def unit_type(self, instance_id: str) -> str:
        if instance := self.instances.get(instance_id):
            return instance.unit.unit_type
        record = self.store.records.get(instance_id)
        return record.intent.unit if record else ""

    def completion(self, instance_id: str) -> Completion | None:
        """Return what the instance's last finished run has recorded."""
        record = self.store.records.get(instance_id)
        return record.completion if record else None

    def step(
        self,
        instance_id: str,
        action: Action,
        result: Result,
        reason: str,
        changes: tuple[ObjectChange, ...] = (),
    ) -> Step:
        name = self.name(instance_id)
        unit = self.unit_type(instance_id)
        has_left = instance_id not in self.instances
        return Step(name, unit, action, result, reason, changes, left_the_file=has_left)

    def outcome(self, steps: Mapping[str, Step]) -> Outcome:
        by_name = {step.instance: step for step in steps.values()}
        return Outcome(self.graph.name, self.graph.environment, by_name)
