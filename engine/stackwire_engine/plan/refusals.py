"""What stops a whole command before it changes anything."""

from collections.abc import Iterable, Iterator

from stackwire import StackwireError
from stackwire_engine.plan.guard import Guard
from stackwire_engine.plan.plan import Plan, TeardownPlan
from stackwire_engine.session.roster import Roster


def collisions(roster: Roster, plan: Plan) -> Iterator[StackwireError]:
    """Yield a fault for each object that two instances would make."""
    makers: dict[str, str] = {}
    for instance_id in roster.instances:
        for claim in plan.claims[instance_id]:
            first = makers.setdefault(claim.key, instance_id)
            # Two that only the state says so of are in the middle of a handover.
            if first != instance_id and {first, instance_id} & plan.surveyed:
                both = f"'{roster.name(first)}' and '{roster.name(instance_id)}'"
                remedy = "Give one of them another name or namespace."
                yield StackwireError(f"{both} would both make {claim.label}", remedy)


def destruction(roster: Roster, plan: Plan | TeardownPlan) -> Iterator[StackwireError]:
    """Yield a fault for each loss that is forbidden, or that the user has not accepted."""
    recreated = plan.recreated if isinstance(plan, Plan) else ()
    yield from _protected(roster, [*plan.wants.going, *recreated])
    guard = Guard(roster, plan.wants)
    for instance_id, deletions in plan.deletions.items():
        if plan.steps[instance_id].ok:
            yield from guard.objections(instance_id, deletions)


def _protected(roster: Roster, instance_ids: Iterable[str]) -> Iterator[StackwireError]:
    for instance_id in instance_ids:
        if roster.is_protected(instance_id) and instance_id in roster.store.records:
            remedy = "Remove its `protect: true` first."
            if instance_id not in roster.instances:
                remedy = (
                    "Put it back without `protect: true` and run once, "
                    "or drop it with `stackwire forget`."
                )
            yield StackwireError(f"'{roster.name(instance_id)}' is protected", remedy)
