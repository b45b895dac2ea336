"""What has changed behind Stackwire's back. Looking changes nothing."""

from collections.abc import Collection
from dataclasses import replace

from stackwire.contract.claim import ReadCache
from stackwire.graph.dag import dag_of
from stackwire_engine.plan.decisions import AdoptionFlags
from stackwire_engine.reporting.events import FieldChange, ObjectChange, Started, Step
from stackwire_engine.session.resolver import Resolver, target_of
from stackwire_engine.session.session import Session
from stackwire_engine.worker.drift import claims_show_no_drift
from stackwire_engine.worker.protocol import DriftJob


def find_drift(session: Session, only: Collection[str]) -> dict[str, Step]:
    resolver = Resolver(session)
    cache = ReadCache()

    def look(instance_id: str) -> Step:
        if instance_id not in session.store.records and instance_id not in session.store.damaged:
            return session.step(instance_id, "none", "done", "not deployed")
        if doubt := AdoptionFlags(session).doubt(instance_id):
            raise doubt
        if changes := drift_of(session, resolver, instance_id, cache, asks_providers=True):
            return session.step(
                instance_id, "update", "planned", describe_drift(changes), changes=changes
            )
        completion = session.completion(instance_id)
        if completion and completion.needs_renewal:
            return session.step(instance_id, "update", "planned", "it is due for renewal")
        return session.step(instance_id, "none", "done", "no drift")

    wanted = session.ids(only)
    known = (*session.instances, *session.departed())
    unordered = dag_of(each for each in known if not only or each in wanted)
    return session.phase("drift", unordered, look, lambda _: "none")


def drift_of(
    session: Session,
    resolver: Resolver,
    instance_id: str,
    cache: ReadCache,
    *,
    asks_providers: bool,
) -> tuple[ObjectChange, ...]:
    """Return how an instance's objects have drifted.

    `before` is what was deployed and `after` what is there now. An object that is gone has the
    action `delete`.
    """
    record = session.store.records.get(instance_id)
    if not record:
        return ()
    # Without a claim, only a provider can tell. In a remote backend, a stack is slow to read.
    is_claimed = any(not claim.is_tracked_by_id for claim in record.holdings.claims)
    if not is_claimed and (record.intent.is_lookup or not asks_providers):
        return ()
    released = session.store.held_by_others(instance_id)
    target = target_of(session, resolver, instance_id, released=released)
    with cache.in_use():
        if claims_show_no_drift(target, asks_providers=asks_providers):
            return ()
    session.emit(Started(session.name(instance_id), "none"))
    return session.perform(DriftJob(target, asks_providers)).raise_if_failed().changes


def describe_drift(changes: tuple[ObjectChange, ...]) -> str:
    return "; ".join(map(_describe_change, changes))


def _describe_change(change: ObjectChange) -> str:
    if change.action != "delete":
        return f"{change.object} drifted: {', '.join(field.path for field in change.fields)}"
    if change.fields:
        return f"{change.object} is being deleted, and is held by {change.fields[0].after}"
    return f"{change.object} is gone"


def with_repairs(
    changes: tuple[ObjectChange, ...], drifted: tuple[ObjectChange, ...]
) -> tuple[ObjectChange, ...]:
    """Return a preview's changes with the repairs of drift added.

    A repair is the drift, read backwards. Pulumi compares with the state, and cannot show it.
    """
    drift = {each.object: each.fields for each in drifted}

    def repaired(change: ObjectChange) -> ObjectChange:
        fields = {field.path: field for field in change.fields}
        for moved in drift.get(change.object, ()):
            declared = fields[moved.path].after if moved.path in fields else moved.before
            fields[moved.path] = FieldChange(moved.path, moved.after, declared)
        return replace(change, fields=tuple(fields.values()))

    return tuple(map(repaired, changes))
