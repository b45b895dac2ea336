"""Plans: finished values that say what a command would do. Instances go by id."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from stackwire.graph.dag import Dag
from stackwire_engine.plan.deletions import Inventory
from stackwire_engine.plan.exports import ExportChange
from stackwire_engine.plan.policy import Deletions, Facts, Refusal, is_retained, lost_objects
from stackwire_engine.reporting.events import DataLoss, FieldChange, ObjectChange, Outcome, Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.roster import Roster
from stackwire_engine.state.record import StoredClaim


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a run, a rollback or a destroy would do."""

    options: Options
    dag: Dag
    """The instances that run. A destroy has none."""
    steps: Mapping[str, Step]
    facts: Facts
    inventory: Inventory
    deletions: Deletions
    """Of the instances that are not blocked."""
    collisions: tuple[Refusal, ...]
    """The objects that two instances would make."""
    refusals: tuple[Refusal, ...]
    data_loss: tuple[DataLoss, ...]
    claims: Mapping[str, tuple[StoredClaim, ...]]
    """Of every instance in the file: as planned, or else as recorded."""
    reviewed: Mapping[str, str]
    """Of those that run, the fingerprint with which each was surveyed or previewed."""
    forcing: Mapping[str, str]
    """Why an instance runs even if it is unchanged."""
    deferred: tuple[str, ...]
    """The instances that can be planned only once the run gets to them. Deletions wait for them."""
    same_outputs: frozenset[str]
    """The instances whose outputs are known not to change."""
    exports: tuple[ExportChange, ...]

    def outcome(self, roster: Roster, steps: Mapping[str, Step]) -> Outcome:
        return replace(roster.outcome(steps), data_loss=self.data_loss)

    def retained(self) -> Iterator[str]:
        """Yield the keys of the objects that are left in place."""
        for instance_id, own in self.deletions.items():
            yield from (each.key for each in own if is_retained(self.facts, instance_id, each))


def deleted_objects(facts: Facts, deletions: Deletions) -> tuple[ObjectChange, ...]:
    """List the claimed objects that are deleted, and the contents that go with them."""
    fields = {
        each.key: each.fields for own in deletions.values() for each in own if each.is_claimed
    }
    changes: dict[str, ObjectChange] = {}
    for lost in sorted(lost_objects(facts, deletions), key=lambda each: bool(each.container)):
        content = lost.object
        if lost.container:
            shown: tuple[FieldChange, ...] = (
                FieldChange("goes with", None, lost.container.object.label),
            )
        elif lost.action == "delete" and content.key in fields:
            shown = fields[content.key]
        else:
            continue
        changes.setdefault(
            content.key, ObjectChange(content.label, "delete", shown, content.holds_data)
        )
    return tuple(changes.values())


def affected_instances(facts: Facts, deletions: Deletions) -> dict[str, str]:
    """Return the other instances whose objects go with these objects, each with the reason."""
    return {
        lost.holder: f"{lost.object.label} goes with {lost.container.object.label}"
        for lost in lost_objects(facts, deletions)
        if lost.container and lost.holder and lost.holder != lost.instance
    }
