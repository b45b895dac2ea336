"""Gathers what a worker must know of an instance's stack."""

from collections.abc import Iterable
from secrets import token_hex

from stackwire.values.tree import Tree
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.state.record import Holdings, Intent
from stackwire_engine.worker.job import Target


def target_of(
    session: Session,
    resolver: Resolver,
    instance_id: str,
    *,
    inputs: Tree = None,
    released: Iterable[str] = (),
) -> Target:
    """Return the target of a job. It has the credentials in `inputs`, and the recorded ones."""
    return Target(
        credentials=resolver.credentials(instance_id, inputs),
        sources=resolver.sources(instance_id),
        backend=session.backend,
        stack=session.store.stack_of(instance_id),
        checkpoint=session.store.checkpoint(instance_id),
        intent=_intent(session, instance_id),
        key=session.key,
        owner=session.owner,
        folder=session.graph.path.parent,
        released=frozenset(released),
    )


def _intent(session: Session, instance_id: str) -> Intent:
    instance = session.instances.get(instance_id)
    record = session.store.records.get(instance_id)
    was_lookup = bool(record and record.intent.is_lookup)
    return Intent(
        id=instance_id,
        name=session.name(instance_id),
        unit=session.unit_type(instance_id),
        is_lookup=instance.unit.is_lookup if instance else was_lookup,
        protect=session.is_protected(instance_id),
        state_id=session.store.state_id,
        key=session.key_copy,
        serial=session.store.serial,
        attempt=token_hex(8),
        holdings=record.holdings if record else Holdings(),
        generated=record.intent.generated if record else {},
    )
