"""Edits the state without touching live objects: forgetting, unlocking and updating records."""

from collections.abc import Callable, Collection, Iterable

from stackwire import Credential, Invalid
from stackwire_engine.reporting.events import Refused, Step
from stackwire_engine.session.session import Session
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.lock import lock_holders


def plan_forget(session: Session, names: Collection[str]) -> dict[str, Step]:
    store = session.store
    forgotten = sorted(session.ids(names))
    for instance_id in forgotten:
        if instance_id not in store.ids:
            raise Invalid(
                f"'{session.name(instance_id)}' is not in the state", "There is nothing to forget."
            )
    stranded = sorted(
        session.name(instance_id)
        for instance_id, record in store.records.items()
        if instance_id not in forgotten
        and any(Credential(name).issuer in forgotten for name in record.holdings.credentials)
    )
    if stranded:
        raise Refused(
            f"cannot forget that instance: {', '.join(stranded)} could then not be destroyed "
            "safely, for lack of its credentials",
            "Forget or destroy those instances as well.",
        )
    return {
        instance_id: session.step(instance_id, "delete", "planned", "forgotten; its objects stay")
        for instance_id in forgotten
    }


def forget_stacks(session: Session, instance_ids: Iterable[str]) -> None:
    store = session.store
    for instance_id in instance_ids:
        store.backend.remove(store.stack_of(instance_id), session.notify)
        store.drop(instance_id)


def unlock(
    backend: Backend, environment: str, confirm: Callable[[list[str]], bool] | None
) -> list[str]:
    stacks = [stack for stack in backend.stacks() if stack.startswith(f"{environment}.")]
    locks = {holder.stack: str(holder) for holder in lock_holders(environment, stacks)}
    if confirm and not confirm(list(locks.values())):
        raise Refused("the command was not confirmed, so nothing was changed")
    for stack in stacks:
        backend.unlock(stack)
        if stack in locks:
            backend.remove(stack, lambda _: None)
    return list(locks.values())


def mark_unfinished(session: Session, instance_ids: Iterable[str]) -> None:
    """Mark these instances as unfinished, so that the next run applies them again."""
    store = session.store
    for instance_id in instance_ids:
        if checkpoint := store.checkpoint(instance_id):
            stack = store.stack_of(instance_id)
            session.backend.rewrite(stack, checkpoint.unfinished(), session.notify)
            store.reload(instance_id)


def drop_postponed(session: Session, instance_id: str) -> None:
    """Remove the claims on an instance's postponed objects from its record, after deleting them."""
    store = session.store
    record = store.records[instance_id]
    checkpoint = store.checkpoint(instance_id)
    if not (checkpoint and record.completion and record.completion.declared and record.is_complete):
        return  # The next run will find that the objects are gone.
    update = {
        "holdings": record.completion.declared,
        "postponed": [],
        "moved": [],
        "declared": None,
    }
    text = record.completion.model_copy(update=update).model_dump_json()
    if completed := checkpoint.completed(text):
        session.backend.rewrite(store.stack_of(instance_id), completed, session.notify)
        store.update_record(instance_id, completed)
