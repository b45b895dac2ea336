"""Tears instances down, readers first. It goes by the state alone, and needs neither their units nor their args."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from stackwire import StackwireError
from stackwire_engine import selection
from stackwire_engine.dag import Dag
from stackwire_engine.events import ObjectChange, Refused, Started, Step
from stackwire_engine.guard import Guard
from stackwire_engine.scheduler import work_through
from stackwire_engine.session import Session
from stackwire_engine.state.checkpoint import Checkpoint, label_of
from stackwire_engine.values import Values
from stackwire_engine.worker.job import Deletion, Job, Mode

Deletions = dict[str, tuple[Deletion, ...]]


def plan_destroy(
    session: Session,
    values: Values,
    only: Collection[str],
    dependents: bool,
    consents: Collection[str],
) -> tuple[dict[str, Step], Guard, Deletions]:
    deployed = selection.as_deployed(session)
    named = session.ids(only) or {*session.instances, *deployed}
    doomed = deployed.with_descendants(named)
    if doomed != named and not dependents:
        readers = ", ".join(sorted(map(session.name, doomed - named)))
        raise Refused(
            f"these still depend on what would be destroyed: {readers}",
            "Add --dependents to destroy them too.",
        )
    order = list(reversed(deployed.restricted(doomed).in_order))
    for instance_id in order:
        _check_the_way_in(values, instance_id)
    guard, deletions = (
        Guard(session, session.ids(consents), order),
        foresee_deletions(session, values, order),
    )
    steps = {}
    for instance_id in order:
        reason = "asked for" if instance_id in named else "depends on what is destroyed"
        changes = guard.in_words(instance_id, deletions[instance_id])
        steps[instance_id] = session.step(instance_id, "delete", "planned", reason, changes=changes)
    absent = (each for each in session.instances if each in named and each not in steps)
    return (
        steps | {each: session.step(each, "none", "planned", "not deployed") for each in absent},
        guard,
        deletions,
    )


def foresee_deletions(session: Session, values: Values, doomed: Collection[str]) -> Deletions:
    """What destroying each instance would delete. Where the world cannot be asked now, its record must do."""
    found = {instance_id: _as_recorded(session, instance_id) for instance_id in doomed}

    def look(instance_id: str) -> bool:
        with suppress(StackwireError):  # The run asks again, and then fails this instance alone.
            found[instance_id] = session.patiently(
                instance_id, partial(_deletions_now, session, values)
            )
        return True

    work_through(
        Dag(dict.fromkeys(doomed, ())), look, session.parallel, session.cancellation, session.cancel
    )
    return found


def tear_down(
    session: Session,
    values: Values,
    guard: Guard,
    planned: Deletions,
    reason: str,
    held_up: Mapping[str, str],
) -> dict[str, Step]:
    """Destroy the guard's `going` instances, except those that are held up, each for the reason given."""
    deployed = selection.as_deployed(session)
    doomed = guard.going
    # What is inside a namespace goes before it, wired or not.
    contained = [
        (each, holder) for each in doomed for holder in guard.bereaved(each, planned.get(each, ()))
    ]
    order = deployed.restricted(doomed).with_edges(contained).reversed()
    guard = replace(guard, going=[each for each in doomed if each not in held_up])

    def destroy(instance_id: str) -> Step:
        readers = [session.name(each) for each in deployed.after[instance_id] if each not in doomed]
        if obstacle := held_up.get(instance_id) or (
            readers and f"{readers[0]} still depends on it"
        ):
            return session.step(instance_id, "delete", "blocked", obstacle)
        deletions = _deletions_now(session, values, instance_id)
        if doubt := guard.doubt(instance_id, deletions):
            return session.step(instance_id, "delete", "blocked", doubt)
        guard.insist(instance_id, deletions)
        session.emit(Started(session.name(instance_id), "delete"))
        changes = guard.in_words(instance_id, deletions)
        guard.unsettle(guard.bereaved(instance_id, deletions))
        passed_on = [key for key, maker in guard.makers.items() if maker != instance_id]
        reply = session.perform(_job(session, values, "destroy", instance_id, passed_on))
        if reply.failure is not None:
            session.store.reload_if_possible(instance_id)
        changes += reply.unless_failed().changes
        step = session.step(instance_id, "delete", "done", reason, changes=changes)
        session.store.drop(instance_id)
        return step

    return session.phase("destroy", order, destroy, lambda _: "delete")


def _deletions_now(session: Session, values: Values, instance_id: str) -> tuple[Deletion, ...]:
    """Only an object that holds data takes others with it, so the world is asked only about an instance with one."""
    recorded = _as_recorded(session, instance_id)
    if not any(each.change.holds_data for each in recorded):
        return recorded
    return session.perform(_job(session, values, "appraise", instance_id)).unless_failed().deletions


def _as_recorded(session: Session, instance_id: str) -> tuple[Deletion, ...]:
    record, passed_on = (
        session.store.records.get(instance_id),
        session.store.held_by_others(instance_id),
    )
    if record and not (record.holdings.claims or record.intent.is_lookup):
        resources = (session.store.checkpoint(instance_id) or Checkpoint()).objects()
        return tuple(
            Deletion("", ObjectChange(label_of(each["urn"]), "delete")) for each in resources
        )
    held = [
        claim for claim in (record.holdings.claims if record else ()) if claim.key not in passed_on
    ]
    return tuple(
        Deletion(claim.key, ObjectChange(claim.label, "delete", (), claim.holds_data))
        for claim in held
    )


def _job(
    session: Session, values: Values, mode: Mode, instance_id: str, passed_on: Collection[str] = ()
) -> Job:
    released = session.store.held_by_others(instance_id).union(passed_on)
    credentials, sources = values.credentials(instance_id), values.sources(instance_id)
    return session.job(mode, instance_id, credentials, sources=sources, released=released)


def _check_the_way_in(values: Values, instance_id: str) -> None:
    """Another cluster refuses the whole command. One that is out of reach fails only its own instances, later."""
    try:
        values.credentials(instance_id)
    except Refused:
        raise
    except StackwireError:
        pass
