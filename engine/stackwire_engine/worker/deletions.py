"""Finds what a job would delete, and sees that it really goes."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from stackwire import Claim, StackwireError
from stackwire.contract.detailed_claim import DetailedClaim
from stackwire.contract.resource_claim import ResourceClaim
from stackwire_engine.reporting.differences import differences
from stackwire_engine.reporting.events import FieldChange, ObjectChange
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.job import Job, Target, UpdateJob
from stackwire_engine.worker.ownership import Reconciled
from stackwire_engine.worker.pulumi_events import respelt
from stackwire_engine.worker.replies import Deletion
from stackwire_engine.worker.stored_claims import whole_of

_SECONDS_BETWEEN_LOOKS = 0.3
# Long enough for a pod's default grace period.
_SECONDS_FOR_OTHERS_DELETIONS = 35


def dropped(target: Target, reconciled: Reconciled, claimed: Collection[str]) -> list[Deletion]:
    """Return the deletions of the instance's objects, other than those with these keys."""
    deletions = []
    for key, claim in reconciled.ours.items():
        if key in claimed or reconciled.standing(key).is_kept or _is_leftover(claim):
            continue
        named = claim or next(
            stored for stored in target.intent.holdings.claims if stored.key == key
        )
        change = ObjectChange(named.label, "delete", _fields_lost(claim), named.holds_data)
        deletions.append(appraised(key, change, reconciled))
    return deletions


def remade(claims: Iterable[Claim]) -> list[Deletion]:
    """Return the replacements that applying these claims' objects brings about on the side."""
    labels = [
        each for claim in claims if isinstance(claim, DetailedClaim) for each in claim.remakes()
    ]
    return [Deletion("", ObjectChange(label, "replace", (), holds_data=True)) for label in labels]


def appraised(key: str, change: ObjectChange, reconciled: Reconciled) -> Deletion:
    claim = reconciled.ours.get(key)
    if isinstance(claim, ResourceClaim) and claim.identity in reconciled.others:
        return Deletion(key, change, (reconciled.others[claim.identity],))
    casualties = list(claim.casualties()) if isinstance(claim, DetailedClaim) else []
    for lost in [key, *(each.key for each in casualties)]:
        casualties += reconciled.lodgers.get(lost, ())
    return Deletion(key, change, tuple(casualties))


def wind_up(job: Job, reconciled: Reconciled, channel: Channel) -> None:
    """Let each object do its last work before the instance is emptied, and name those that stay."""
    record = job.target.checkpoint and job.target.checkpoint.record()
    # After a run that was cut off, objects are missing that were never made or are seen off.
    vanished = reconciled.lost if record and record.is_complete else []
    is_recreated = isinstance(job, UpdateJob)
    for claim in (*reconciled.claims, *vanished):
        if not isinstance(claim, DetailedClaim) or claim.part_of:
            continue
        if news := claim.wind_up(channel.progress, is_recreated=is_recreated):
            channel.notify(news)
        if reconciled.standing(claim.key).is_kept:
            channel.notify(
                f"{claim.label} is left in place. "
                "Unless what holds it is deleted, this graph's next run takes it back."
            )


def spare_parts(
    reconciled: Reconciled, claims: Iterable[Claim], postponed: Collection[str] = ()
) -> None:
    """Keep each whole from deleting the parts that have passed to something else, or are to be
    kept.
    """
    makers = {claim.key: whole_of(claim) for claim in claims}
    for whole in reconciled.claims:
        parts = [part.key for part in reconciled.claims if whole_of(part) == whole.key]
        leaving = [key for key in parts if makers.get(key) != whole.key]
        spared = reconciled.ceded | {
            key
            for key in leaving
            if key in makers or key in postponed or reconciled.standing(key).is_kept
        }
        if isinstance(whole, DetailedClaim) and spared:
            whole.spare(spared)


def see_off(claims: Iterable[Claim], reconciled: Reconciled, channel: Channel) -> None:
    """Remove those that no resource stands for, and wait until none of the objects is still on its
    way out.
    """
    leaving = list(claims)
    for claim in reversed(leaving):
        if claim.key in reconciled.unrecorded:
            if not whole_of(claim):
                channel.progress(f"deleting {claim.label}")
            claim.remove()
            reconciled.unrecorded.remove(claim.key)  # Or it would be removed again.
    for claim in leaving:
        while holders := holders_of(claim):
            channel.progress(waiting_for(claim, holders))
            time.sleep(_SECONDS_BETWEEN_LOOKS)


def outwait(claim: Claim, target: Target, channel: Channel) -> None:
    """Wait a while for an object that is wanted, and that something else is deleting.

    What holds it may be its data.
    """
    deadline = time.monotonic() + _SECONDS_FOR_OTHERS_DELETIONS
    while holders := holders_of(claim):
        if time.monotonic() > deadline:
            name = target.intent.name
            consent = f" --allow-data-loss {name}" if claim.holds_data else ""
            raise StackwireError(
                f"{claim.label} is being deleted, and is held by {holders}",
                "That cannot be undone. Save what you need of it, "
                f"then finish with `--recreate {name}{consent}`.",
            )
        channel.progress(waiting_for(claim, holders))
        time.sleep(_SECONDS_BETWEEN_LOOKS)


@contextmanager
def ushering(claims: Iterable[Claim], job: Job, channel: Channel) -> Iterator[None]:
    """Say what holds these objects once their deletion has begun, and stop their readers, while the
    context lasts.

    A destroy stops none: its readers have gone before it, and any other would never start again.
    """
    watched = [claim for claim in claims if isinstance(claim, DetailedClaim) and claim.holds_data]
    done = Event()

    def usher() -> None:
        while watched and not done.wait(_SECONDS_BETWEEN_LOOKS):
            for claim in watched:
                # Whoever deletes the object reports a server that fails.
                with suppress(StackwireError):
                    if holders := holders_of(claim):
                        channel.progress(waiting_for(claim, holders))
                        if isinstance(job, UpdateJob):
                            claim.hasten(job.target.owner)

    Thread(target=usher, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _fields_lost(claim: Claim | None) -> tuple[FieldChange, ...]:
    """Return the fields of an object whose label does not tell which it is."""
    if not isinstance(claim, ResourceClaim):
        return ()
    fields = {"id": claim.id or None} | (claim.applied or {})
    return tuple(respelt(differences(fields, None), claim.spelling))


def _is_leftover(claim: Claim | None) -> bool:
    """Whether it is a part that nothing has declared, such as the Job of a chart's hook."""
    return isinstance(claim, DetailedClaim) and bool(claim.part_of) and claim.applied is None


def holders_of(claim: Claim) -> str | None:
    standing = claim.standing() if isinstance(claim, DetailedClaim) else None
    return standing.held_by if standing else None


def waiting_for(claim: Claim, holders: str) -> str:
    return f"waiting for {claim.label} to go: it is held by {holders}"
