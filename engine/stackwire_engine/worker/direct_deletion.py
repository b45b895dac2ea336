"""Destroys an instance through its claims, which spares starting Pulumi and its provider."""

from collections.abc import Iterator

from stackwire import Claim
from stackwire_engine.state.checkpoint import Checkpoint, resource_name
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.deletions import before_delete, wait_until_gone
from stackwire_engine.worker.job import DestroyJob
from stackwire_engine.worker.ownership import ObservedState

_OPTIONS_FOR_PULUMI = ("protect", "retainOnDelete", "deletedWith", "delete")
"""What a checkpoint may say about a resource's deletion, and only Pulumi carries out."""


def may_delete_directly(observed: ObservedState) -> bool:
    """Whether no data is at stake, and every claim deletes its object just as Pulumi would."""
    checkpoint = observed.checkpoint
    claims = [
        claim
        for claim in observed.claims
        if (observed.status(claim.key).is_removable or claim.resource in observed.expired)
        and not (claim.holds_data or claim.is_container or observed.is_kept(claim))
    ]
    return (
        len(claims) == len(observed.ours)
        and checkpoint.ids().keys() <= {claim.resource for claim in claims}
        and not any(each.get(it) for each in checkpoint.resources for it in _OPTIONS_FOR_PULUMI)
    )


def delete_directly(job: DestroyJob, observed: ObservedState, channel: Channel) -> None:
    before_delete(job, observed, channel)
    target = job.target
    if observed.claims and target.checkpoint:
        # Or after a kill, the next run would take the instance for whole.
        target.backend.rewrite(target.stack, target.checkpoint.unfinished(), channel.notify)
    for wave in _waves(observed.claims, observed.checkpoint):
        channel.raise_if_stopping()
        for claim in wave:
            claim.remove()
        wait_until_gone(wave, channel, channel.note_long_wait)


def _waves(claims: list[Claim], checkpoint: Checkpoint) -> Iterator[list[Claim]]:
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
