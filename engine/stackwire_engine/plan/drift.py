"""Finds drift: changes made to live objects outside Stackwire. Nothing is modified."""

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

    def check(instance_id: str) -> Step:
        if instance_id not in session.store.records and instance_id not in session.store.damaged:
            return session.step(instance_id, "none", "done", "not deployed")
        if unresolved_create := AdoptionFlags(session).unresolved_create(instance_id):
            raise unresolved_create
        if changes := drift_of(session, resolver, instance_id, cache, asks_providers=True):
            return session.step(
                instance_id, "update", "planned", describe_drift(changes), changes=changes
            )
        completion = session.completion(instance_id)
        if completion and completion.needs_renewal:
            return session.step(instance_id, "update", "planned", "it is due for renewal")
        return session.step(instance_id, "none", "done", "no drift")

    wanted = session.ids(only)
    known = (*session.instances, *session.removed_ids())
    unordered = dag_of(other_id for other_id in known if not only or other_id in wanted)
    return session.phase("drift", unordered, check, lambda _: "none")


def drift_of(
    session: Session,
    resolver: Resolver,
    instance_id: str,
    cache: ReadCache,
    *,
    asks_providers: bool,
) -> tuple[ObjectChange, ...]:
    """Return how an instance's objects have drifted.

    In each field change, `before` is the deployed value and `after` the live value. A missing
    object has the action `delete`.
    """
    record = session.store.records.get(instance_id)
    if not record:
        return ()
    # Without claims, only a provider can find drift. Return early, as remote stacks are slow to
    # read.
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
    """Add the field changes that repair drift to a preview's changes.

    A repair is the drift reversed. Pulumi cannot show it, because Pulumi compares with the state
    and not with live objects.
    """
    drift = {change.object: change.fields for change in drifted}

    def repaired(change: ObjectChange) -> ObjectChange:
        fields = {field.path: field for field in change.fields}
        for drifted_field in drift.get(change.object, ()):
            declared = (
                fields[drifted_field.path].after
                if drifted_field.path in fields
                else drifted_field.before
            )
            fields[drifted_field.path] = FieldChange(
                drifted_field.path, drifted_field.after, declared
            )
        return replace(change, fields=tuple(fields.values()))

    return tuple(map(repaired, changes))
