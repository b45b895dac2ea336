"""What stops a whole command before it changes anything."""

from collections.abc import Iterable, Iterator

from stackwire import StackwireError
from stackwire_engine.events import ObjectChange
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
                cause = f"'{planner.session.name(first)}' and '{name}' would both make {claim.label}"
                yield StackwireError(cause, "Give one of them another name or namespace.")


def destruction(planner: Planner) -> Iterator[StackwireError]:
    yield from protected(planner.session, [*planner.plan.pruned, *planner.recreated])
    for instance_id in planner.plan.dag:
        yield from losses(planner, instance_id, planner.plan.steps[instance_id].changes)


def protected(session: Session, instance_ids: Iterable[str]) -> Iterator[StackwireError]:
    for instance_id in instance_ids:
        if session.is_protected(instance_id) and instance_id in session.store.records:
            remedy = "Remove its `protect: true` first."
            if instance_id not in session.instances:
                remedy = "Put it back without `protect: true` and run once, or drop it with `stackwire forget`."
            yield StackwireError(f"'{session.name(instance_id)}' is protected", remedy)


def losses(planner: Planner, instance_id: str, changes: Iterable[ObjectChange]) -> Iterator[StackwireError]:
    name = planner.session.name(instance_id)
    for change in changes:
        if not change.is_destructive:
            continue
        if planner.session.is_protected(instance_id):
            cause = f"'{name}' is protected, and this would {change.action} {change.object}"
            yield StackwireError(cause, "Undo the change, or remove its `protect: true`.")
        elif change.holds_data and instance_id not in planner.may_lose_data:
            cause = f"this would {change.action} {change.object}, which holds data"
            yield StackwireError(cause, f"To accept the loss, pass `--allow-data-loss {name}`.")
