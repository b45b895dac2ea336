"""What has changed behind Stackwire's back. Looking changes nothing."""

from collections.abc import Collection

from stackwire_engine.dag import Dag
from stackwire_engine.events import ObjectChange, Started, Step
from stackwire_engine.session import Session
from stackwire_engine.values import Values


def find_drift(session: Session, only: Collection[str]) -> dict[str, Step]:
    values = Values(session)

    def look(instance_id: str) -> Step:
        if instance_id not in session.store.records and instance_id not in session.store.damaged:
            return session.step(instance_id, "none", "done", "not deployed")
        if changes := drift_of(session, values, instance_id):
            return session.step(
                instance_id, "update", "planned", summary_of(changes), changes=changes
            )
        return session.step(instance_id, "none", "done", "no drift")

    wanted = session.ids(only)
    unordered = Dag(
        {
            each: ()
            for each in (*session.instances, *session.departed())
            if not only or each in wanted
        }
    )
    return session.phase("drift", unordered, look, lambda _: "none")


def drift_of(session: Session, values: Values, instance_id: str) -> tuple[ObjectChange, ...]:
    """`before` is what was deployed and `after` what is there now. An object that is gone has the action `delete`."""
    record, checkpoint = (
        session.store.records.get(instance_id),
        session.store.checkpoint(instance_id),
    )
    if not (record and checkpoint and (record.holdings.claims or any(checkpoint.objects()))):
        return ()
    session.emit(Started(session.name(instance_id), "none"))
    released = session.store.held_by_others(instance_id)
    credentials, sources = values.credentials(instance_id), values.sources(instance_id)
    job = session.job("drift", instance_id, credentials, sources=sources, released=released)
    return session.perform(job).unless_failed().changes


def summary_of(changes: tuple[ObjectChange, ...]) -> str:
    return "; ".join(map(_in_words, changes))


def _in_words(change: ObjectChange) -> str:
    if change.action != "delete":
        return f"{change.object} drifted: {', '.join(field.path for field in change.fields)}"
    if change.fields:
        return f"{change.object} is being deleted, and is held by {change.fields[0].after}"
    return f"{change.object} is gone"
