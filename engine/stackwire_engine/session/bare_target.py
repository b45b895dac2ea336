"""What a worker must know of an instance, as far as the session alone can tell."""

from secrets import token_hex

from stackwire.contract.provider import KUBERNETES
from stackwire.contract.unit import providers_of
from stackwire.graph.model import particulars_of
from stackwire_engine.session.session import Session
from stackwire_engine.state.record import Holdings, Intent
from stackwire_engine.worker.job import Target


def bare_target(session: Session, instance_id: str, credentials: dict[str, str]) -> Target:
    """Return the target of a job that needs nothing of the instance's stack."""
    intent = _intent(session, instance_id)
    instance = session.instances.get(instance_id)
    declared = providers_of(instance.unit) if instance and not intent.is_lookup else ()
    providers = (*intent.holdings.providers, *declared)
    return Target(
        credentials=credentials,
        sources=[],
        backend=session.backend_of(instance_id),
        stack=session.store.stack_of(instance_id),
        checkpoint=None,
        intent=intent,
        key=session.key,
        owner=session.owner,
        folder=session.graph.path.parent,
        released=frozenset(),
        providers=providers,
        key_outlasts_state=not particulars_of(session.graph).pattern,
        others=_others(session, instance_id) if set(providers) - {KUBERNETES} else {},
    )


def _others(session: Session, instance_id: str) -> dict[str, str]:
    claims = session.store.claims().values()
    return {
        each.identity: each.label
        for holder, each in claims
        if holder != instance_id and each.identity
    }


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
        holdings=record.holdings if record else Holdings(providers=[]),
        generated=record.intent.generated if record else {},
        cut_off=record.cut_off if record else [],
    )
