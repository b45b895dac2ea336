"""Plans a destroy. It goes by the state alone, and needs neither the units nor their args."""

from collections.abc import Collection
from dataclasses import replace
from types import MappingProxyType

from stackwire import StackwireError
from stackwire.graph.dag import dag_of, in_order, restricted, with_descendants
from stackwire_engine.plan import selection
from stackwire_engine.plan.exports import announced, exports_lost
from stackwire_engine.plan.forecast import Forecast
from stackwire_engine.plan.guard import Guard
from stackwire_engine.plan.plan import Deletions, TeardownPlan, Wants
from stackwire_engine.plan.settling import Settlements
from stackwire_engine.reporting.events import ObjectChange, Refused, Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.session.targets import target_of
from stackwire_engine.state.checkpoint import Checkpoint, label_of
from stackwire_engine.worker.job import AppraisalJob
from stackwire_engine.worker.replies import Deletion


def plan_teardown(
    session: Session,
    resolver: Resolver,
    only: Collection[str],
    dependents: bool,
    consents: Collection[str],
    assume_absent: Collection[str] = (),
) -> TeardownPlan:
    """Plan to destroy the named instances, or else all."""
    deployed = selection.as_deployed(session)
    named = session.ids(only) or {*session.instances, *deployed}
    doomed = with_descendants(deployed, named)
    if doomed != named and not dependents:
        names = ", ".join(sorted(map(session.name, doomed - named)))
        raise Refused(
            f"these still depend on what would be destroyed: {names}",
            "Add --dependents to destroy them too.",
        )
    order = tuple(reversed(in_order(restricted(deployed, doomed))))
    for instance_id in order:
        _check_the_way_in(resolver, instance_id)
    wants = _wants(session, resolver, frozenset(session.ids(consents)), order, named)
    guard = Guard(session, wants)
    deletions = foresee_deletions(session, resolver, order)
    settlements = Settlements(session, assume_absent=assume_absent)
    steps: dict[str, Step] = {}
    for instance_id in order:
        reason = "asked for" if instance_id in named else "depends on what is destroyed"
        doubt = settlements.doubt(instance_id) or guard.doubt(instance_id, deletions[instance_id])
        readers = (steps[each] for each in deployed.successors(instance_id))
        held_up = next((each.reason for each in readers if not each.ok), None)
        if obstacle := doubt or held_up:
            steps[instance_id] = session.step(instance_id, "delete", "blocked", str(obstacle))
        else:
            changes = guard.in_words(instance_id, deletions[instance_id])
            steps[instance_id] = session.step(instance_id, "delete", "planned", reason, changes)
    for instance_id in session.instances:
        if instance_id in named and instance_id not in steps:
            steps[instance_id] = session.step(instance_id, "none", "planned", "not deployed")
    steps = announced(steps, exports_lost(session, order))
    return TeardownPlan(MappingProxyType(steps), wants, MappingProxyType(deletions))


def foresee_deletions(session: Session, resolver: Resolver, doomed: Collection[str]) -> Deletions:
    """Return what destroying each instance would delete.

    Where the world cannot be asked now, the record must do. The run asks again, and then fails
    that instance alone.
    """
    found = {instance_id: _as_recorded(session, instance_id) for instance_id in doomed}

    def look(instance_id: str) -> None:
        found[instance_id] = deletions_now(session, resolver, instance_id)

    session.for_each(dag_of(doomed), look)
    return found


def deletions_now(session: Session, resolver: Resolver, instance_id: str) -> tuple[Deletion, ...]:
    """Return what destroying the instance would delete at this moment."""
    recorded = _as_recorded(session, instance_id)
    record = session.store.records.get(instance_id)
    # Only an object that holds data takes others with it, and one that goes by id may be another's.
    if not (record and any(each.holds_data or each.goes_by_id for each in record.holdings.claims)):
        return recorded
    released = session.store.held_by_others(instance_id)
    target = target_of(session, resolver, instance_id, released=released)
    return session.perform(AppraisalJob(target)).unless_failed().deletions


def _wants(
    session: Session,
    resolver: Resolver,
    consents: frozenset[str],
    going: tuple[str, ...],
    named: set[str],
) -> Wants:
    """Return what the instances that stay in the file want of the objects that would go."""
    if not going or session.instances.keys() <= {*going, *named}:
        return Wants(consents=consents, going=going)
    forecast = Forecast(session, resolver, Options(), dag_of(()), {}, diffs=False)
    session.for_each(session.dag, forecast.foresee)
    wants = forecast.wants(consents, going, running=())
    # While an instance is in the file, its objects are its own, whatever the others would make.
    return wants if set(going) - session.instances.keys() else replace(wants, unplanned=())


def _as_recorded(session: Session, instance_id: str) -> tuple[Deletion, ...]:
    record = session.store.records.get(instance_id)
    if record is None:
        return ()
    if not (record.holdings.claims or record.intent.is_lookup):
        resources = (session.store.checkpoint(instance_id) or Checkpoint()).objects()
        labels = (label_of(each["urn"]) for each in resources)
        return tuple(Deletion("", ObjectChange(label, "delete")) for label in labels)
    passed_on = session.store.held_by_others(instance_id)
    return tuple(
        Deletion(claim.key, ObjectChange(claim.label, "delete", (), claim.holds_data))
        for claim in record.holdings.claims
        if claim.key not in passed_on
    )


def _check_the_way_in(resolver: Resolver, instance_id: str) -> None:
    """Refuse the command if the instance's cluster has become another.

    One that is only out of reach fails its own instances, later.
    """
    try:
        resolver.credentials(instance_id, None)
    except Refused:
        raise
    except StackwireError:
        pass
