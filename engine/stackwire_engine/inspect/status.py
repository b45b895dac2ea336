"""What the state says is deployed. Reading it needs no cluster, and no key."""

from dataclasses import replace

from stackwire import Args, Instance, StackwireError
from stackwire.graph.model import settled_args
from stackwire.values.tree import Tree
from stackwire_engine.reporting.results import InstanceStatus
from stackwire_engine.session.roster import Roster
from stackwire_engine.session.spec import edits
from stackwire_engine.state import codec


def statuses(roster: Roster) -> dict[str, InstanceStatus]:
    """Return the status of every instance in the file or in the state, by name."""
    found = (_status(roster, each) for each in (*roster.instances, *roster.departed()))
    return {status.instance: status for status in found}


def recorded_args(roster: Roster, instance: Instance) -> Args | None:
    """Return an instance's args with what its sources last gave, if they have."""

    def outputs_of(source: str) -> Tree:
        completion = roster.completion(source)
        return codec.decode(completion.outputs) if completion else {}

    try:
        return settled_args(instance, outputs_of)
    except StackwireError:
        return None


def _status(roster: Roster, instance_id: str) -> InstanceStatus:
    instance = roster.instances.get(instance_id)
    record = roster.store.records.get(instance_id)
    name = roster.name(instance_id)
    unit = roster.unit_type(instance_id)
    status = InstanceStatus(name, instance_id, unit, "unfinished", left_the_file=not instance)
    if damage := roster.store.damaged.get(instance_id):
        return replace(status, warnings=(str(damage),))
    if record is None:
        return replace(status, state="not deployed")
    completion = record.completion
    if completion is None:
        return status
    return replace(
        status,
        state="deployed" if record.is_complete else "unfinished",
        updated=completion.finished.isoformat(timespec="seconds"),
        status=codec.displayable(codec.decode(completion.status)),
        terminals=tuple(completion.terminals),
        warnings=tuple(completion.warnings),
        edits="; ".join(edits(completion.spec, instance, recorded_args(roster, instance)))
        if instance
        else "",
    )
