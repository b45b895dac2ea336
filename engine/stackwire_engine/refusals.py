"""What stops a whole command before it changes anything."""

from collections.abc import Iterable, Iterator

from stackwire import StackwireError
from stackwire_engine.planner import Planner
from stackwire_engine.session import Session


def collisions(planner: Planner) -> Iterator[StackwireError]:
    makers: dict[str, str] = {}
    for instance_id in planner.session.instances:
        name = planner.session.name(instance_id)
        for claim in planner.plan.claims[instance_id]:
            first = makers.setdefault(claim.key, instance_id)
            # Two that only the state says so of are in the middle of a handover.
            if first != instance_id and {first, instance_id} & planner.surveyed:
                cause = (
                    f"'{planner.session.name(first)}' and '{name}' would both make {claim.label}"
                )
                yield StackwireError(cause, "Give one of them another name or namespace.")


def destruction(planner: Planner) -> Iterator[StackwireError]:
    plan = planner.plan
    yield from protected(planner.session, [*plan.pruned, *planner.recreated])
    for instance_id, deletions in plan.deletions.items():
        if plan.steps[instance_id].ok:
            yield from planner.guard.objections(instance_id, deletions)


def protected(session: Session, instance_ids: Iterable[str]) -> Iterator[StackwireError]:
    for instance_id in instance_ids:
        if session.is_protected(instance_id) and instance_id in session.store.records:
            remedy = "Remove its `protect: true` first."
            if instance_id not in session.instances:
                remedy = "Put it back without `protect: true` and run once, or drop it with `stackwire forget`."
            yield StackwireError(f"'{session.name(instance_id)}' is protected", remedy)
