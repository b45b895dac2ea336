"""Plans: finished values that say what a command would do. Instances go by id."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from stackwire.graph.dag import Dag
from stackwire_engine.plan.deletions import Inventory
from stackwire_engine.plan.exports import ExportChange
from stackwire_engine.plan.forecast import Forecast
from stackwire_engine.plan.policy import Deletions, Facts, Refusal, fate_of, lost_objects
from stackwire_engine.reporting.events import DataLoss, FieldChange, ObjectChange, Outcome, Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.roster import Roster
from stackwire_engine.worker.replies import Deletion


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
    forecast: Forecast
    deferred: Sequence[str]
    """The instances that can be planned only once the run gets to them. Deletions wait for them."""
    exports: Sequence[ExportChange]

    def outcome(self, roster: Roster, steps: Mapping[str, Step]) -> Outcome:
        return replace(roster.outcome(steps), data_loss=self.data_loss)

    def with_unchecked(self, roster: Roster, outcome: Outcome) -> Outcome:
        """Fail the skipped instances that could not be checked for drift.

        This comes last, so that a server that is down holds up no change of another instance.
        """
        steps = dict(outcome.instances)
        for instance_id, cause in self.forecast.unchecked.items():
            step = steps.get(roster.name(instance_id))
            if step and step.ok and step.action == "none":
                reason = f"it cannot be checked for drift: {cause}\n--no-refresh skips the check."
                steps[step.instance] = replace(step, result="failed", reason=reason)
        return replace(outcome, instances=steps)

    def lost_keys(self) -> set[str]:
        return {each.object.key for each in lost_objects(self.facts, self.deletions)}

    def retained(self) -> Iterator[str]:
        """Yield the keys of the objects that are left in place."""
        for instance_id, own in self.deletions.items():
            fates = ((each.key, fate_of(self.facts, instance_id, each)) for each in own)
            yield from (key for key, fate in fates if fate == "retained")


def deleted_objects(facts: Facts, deletions: Deletions) -> tuple[ObjectChange, ...]:
    """List the claimed objects that are deleted, and the contents that go with them."""
    changes: dict[str, ObjectChange] = {}
    for lost in sorted(lost_objects(facts, deletions), key=lambda each: bool(each.container)):
        fields = lost.deletion.fields
        if lost.container:
            fields = (FieldChange("goes with", None, lost.container.object.label),)
        if lost.container or (lost.action == "delete" and lost.deletion.is_claimed):
            change = ObjectChange(lost.object.label, "delete", fields, lost.object.holds_data)
            changes.setdefault(lost.object.key, change)
    moved = (each.object for own in deletions.values() for each in own if each.is_moved)
    how = (FieldChange("data", None, "copied and verified before the old copy goes"),)
    return (*changes.values(), *(ObjectChange(each.label, "update", how) for each in moved))


def affected_instances(facts: Facts, deletions: Deletions) -> dict[str, str]:
    """Return the other instances whose objects go with these objects, each with the reason."""
    return {
        lost.holder: f"{lost.object.label} goes with {lost.container.object.label}"
        for lost in lost_objects(facts, deletions)
        if lost.container and lost.holder and lost.holder != lost.instance
    }


def retention_notes(
    facts: Facts, instance_id: str, deletions: Iterable[Deletion]
) -> tuple[str, ...]:
    return tuple(
        f"{each.object.label} is left in place, and a run that declares it takes it back"
        for each in deletions
        if fate_of(facts, instance_id, each) == "retained" and not each.object.is_backup
    )
