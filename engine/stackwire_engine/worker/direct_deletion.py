"""Destroys an instance through its claims, which spares starting Pulumi and its provider."""

import time
from collections.abc import Iterator

from stackwire.contract.detailed_claim import DetailedClaim
from stackwire_engine.state.checkpoint import Checkpoint, resource_name
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.deletions import holders_of, waiting_for, wind_up
from stackwire_engine.worker.job import Job
from stackwire_engine.worker.ownership import Reconciled

_OPTIONS_FOR_PULUMI = ("protect", "retainOnDelete", "deletedWith", "delete")
"""What a checkpoint may say about a resource's deletion, and only Pulumi carries out."""
_SECONDS_OF_A_LONG_WAIT = 2


def may_delete_directly(reconciled: Reconciled) -> bool:
    """Whether every object has a claim that deletes it just as Pulumi would."""
    claims = _plain_claims(reconciled)
    checkpoint = reconciled.checkpoint
    return (
        len(claims) == len(reconciled.ours)
        and checkpoint.ids().keys() <= {claim.resource for claim in claims}
        and not any(each.get(it) for each in checkpoint.resources for it in _OPTIONS_FOR_PULUMI)
    )


def delete_directly(job: Job, reconciled: Reconciled, channel: Channel) -> None:
    wind_up(job, reconciled, channel)
    target = job.target
    claims = _plain_claims(reconciled)
    if claims and target.checkpoint:
        # Or after a kill, the next run would take the instance for whole.
        target.backend.rewrite(target.stack, target.checkpoint.unfinished(), channel.notify)
    for wave in _waves(claims, reconciled.checkpoint):
        channel.raise_if_stopping()
        for claim in wave:
            claim.delete_wholly()
        _wait_until_gone(wave, channel)


def _plain_claims(reconciled: Reconciled) -> list[DetailedClaim]:
    return [it for it in reconciled.claims if isinstance(it, DetailedClaim) and it.is_plain()]


def _waves(claims: list[DetailedClaim], checkpoint: Checkpoint) -> Iterator[list[DetailedClaim]]:
    """Yield the objects in groups that go together: each once all that depends on it is gone."""
    turns: dict[str, int] = {}
    # A checkpoint lists each resource after those that it depends on.
    for resource in reversed(checkpoint.resources):
        turn = turns.setdefault(resource["urn"], 0)
        for urn in filter(None, [resource.get("parent"), *(resource.get("dependencies") or ())]):
            turns[urn] = max(turns.get(urn, 0), turn + 1)
    by_resource = {resource_name(urn): turn for urn, turn in turns.items()}
    for turn in sorted({0, *turns.values()}):
        yield [claim for claim in claims if by_resource.get(claim.resource, 0) == turn]


def _wait_until_gone(claims: list[DetailedClaim], channel: Channel) -> None:
    began = time.monotonic()
    for claim in claims:
        while holders := holders_of(claim):
            waited = time.monotonic() - began
            if waited > _SECONDS_OF_A_LONG_WAIT:
                channel.progress(waiting_for(claim, holders))
            channel.note_long_wait()
            time.sleep(min(0.1 + waited / 10, 1))
