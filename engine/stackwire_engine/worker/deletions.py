"""Finds the objects that a job would delete, and deletes those that Pulumi does not."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from stackwire import Busy, Claim, Content, Contents, Ownership, StackwireError
from stackwire.contract.claim import ResourceClaim
from stackwire_engine.reporting.diff import differences
from stackwire_engine.reporting.events import FieldChange
from stackwire_engine.worker.ownership import ObservedState, ownership_of
from stackwire_engine.worker.protocol import (
    Channel,
    CleanupJob,
    Deletion,
    DestroyJob,
    Target,
    UpdateJob,
)
from stackwire_engine.worker.pulumi_events import with_provider_spelling
from stackwire_engine.worker.stored_claims import load_claim

DeletingJob = UpdateJob | CleanupJob
_POLL_SECONDS = 0.3
_LONG_WAIT_SECONDS = 2
# Long enough for a pod's default grace period.
_FOREIGN_DELETION_SECONDS = 35


def dropped_objects(
    target: Target, observed: ObservedState, claimed: Collection[str]
) -> list[Deletion]:
    """Return a deletion for each of the instance's objects whose key is not in `claimed`."""
    moved = target.moved_keys()
    return [
        Deletion(
            describe_object(key, target, observed),
            fields=_identifying_fields(claim),
            is_moved=key in moved,
        )
        for key, claim in observed.ours.items()
        if key not in claimed and not _is_leftover(claim)
    ]


def missing_data(
    target: Target, observed: ObservedState, wanted: Collection[str]
) -> Iterator[Deletion]:
    """Yield each data object in `wanted` that an earlier run created and that no longer exists."""
    record = target.checkpoint and target.checkpoint.record()
    if not (target.checkpoint and record):
        return
    completed = (
        {made.key for made in record.completion.holdings.claims} if record.completion else ()
    )
    resources = target.checkpoint.ids()
    for stored in target.intent.holdings.claims:
        was_made = stored.key in completed or stored.resource in resources
        if not (stored.holds_data and was_made and stored.key in wanted):
            continue
        if stored.key in observed.ours:
            is_gone = observed.status(stored.key).has_lost_data
        else:
            claim = None if stored.key in target.released else load_claim(stored, target)
            is_gone = bool(
                claim and ownership_of(claim, target, Ownership.ABSENT) is Ownership.ABSENT
            )
        if is_gone:
            yield Deletion(Content(key=stored.key, label=stored.label, holds_data=True), "missing")


def replaced_data(claims: Iterable[Claim]) -> list[Deletion]:
    """Return the data objects that are replaced as a side effect of updating these claims."""
    labels = (label for claim in claims for label in claim.replaces_data)
    return [Deletion.unclaimed(label, "replace", holds_data=True) for label in labels]


def describe_object(key: str, target: Target, observed: ObservedState) -> Content:
    """Describe one of the instance's objects for the policy, including what the object contains."""
    claim = observed.ours.get(key)
    if claim is None:
        [stored] = (
            candidate for candidate in target.intent.holdings.claims if candidate.key == key
        )
        return stored.content(target.owner)
    contents = Contents(is_complete=False)
    if claim.holds_data or claim.is_container:
        try:
            contents = claim.list_contents()
        except Busy:
            raise
        except StackwireError:
            if claim.is_container:
                raise  # The state does not record what others have put into a container.
    return Content(
        key=key,
        label=claim.label,
        owner=target.owner,
        holds_data=claim.holds_data,
        is_kept=observed.is_kept(claim),
        is_backup=claim.is_backup,
        contents=contents,
    )


def before_delete(job: DeletingJob, observed: ObservedState, channel: Channel) -> None:
    """Call each claim's `before_delete` hook, before all of the instance's objects are deleted."""
    record = job.target.checkpoint and job.target.checkpoint.record()
    # After an interrupted run, objects may be missing because they were never created or are
    # already deleted.
    vanished = observed.lost if record and record.is_complete else []
    for claim in (*observed.claims, *vanished):
        if notice := claim.before_delete(job.flags, channel.progress):
            channel.notify(notice)


def detach_parts(job: DeletingJob, observed: ObservedState, claims: Iterable[Claim]) -> None:
    """Detach child objects from their parent, such as a Helm release, so that they outlive it.

    This applies to children that have a new owner, are retained, or are to be deleted later.
    """
    parent_keys = {claim.key: claim.part_of for claim in claims}
    staying = {*parent_keys, *job.retained, *job.postponed}
    leaving = (
        claim
        for claim in observed.claims
        if claim.part_of and parent_keys.get(claim.key) != claim.part_of
    )
    for part in (*observed.reassigned_parts, *(child for child in leaving if child.key in staying)):
        part.leave_in_place()


def forget_kept(job: DeletingJob, observed: ObservedState) -> None:
    """Remove from Pulumi's state the kept objects that the job retains or deletes.

    Pulumi itself would never delete a kept object.
    """
    observed.forget(
        claim
        for claim in observed.claims
        if claim.key in job.retained or (claim.key in job.permitted and observed.is_kept(claim))
    )


def delete_and_wait(
    job: DeletingJob, claims: Iterable[Claim], observed: ObservedState, channel: Channel
) -> None:
    """Delete or retain the objects that are not in Pulumi's state, and wait for all deletions."""
    leaving = list(claims)
    for claim in reversed(leaving):
        if claim.key not in observed.unrecorded:
            continue
        if claim.key in job.retained or (
            observed.is_kept(claim) and claim.key not in job.permitted
        ):
            claim.leave_in_place()
        else:
            if not claim.part_of:
                channel.progress(f"deleting {claim.label}")
            claim.remove()
        observed.unrecorded.remove(claim.key)  # Prevents a second deletion.
    started = time.monotonic()
    for claim in leaving:
        while blockers := claim.observe().held_by:
            waited = time.monotonic() - started
            if waited > _LONG_WAIT_SECONDS:
                channel.progress(_waiting_message(claim, blockers))
            time.sleep(min(0.1 + waited / 10, 1))


def wait_for_foreign_deletion(claim: Claim, target: Target, channel: Channel) -> None:
    """Wait for a deletion that someone else has started of an object that the instance declares.

    Raises if the object still exists after a timeout.
    """
    deadline = time.monotonic() + _FOREIGN_DELETION_SECONDS
    while blockers := claim.observe().held_by:
        if time.monotonic() > deadline:
            name = target.intent.name
            consent = f" --allow-data-loss {name}" if claim.holds_data or claim.is_container else ""
            raise StackwireError(
                f"{claim.label} is being deleted, and is held by {blockers}",
                "A deletion cannot be cancelled. Save any data that you need from the object, "
                f"then recreate it with `--recreate {name}{consent}`.",
            )
        channel.progress(_waiting_message(claim, blockers))
        time.sleep(_POLL_SECONDS)


@contextmanager
def unblock_deletions(
    job: DeletingJob, observed: ObservedState, channel: Channel
) -> Iterator[None]:
    """In the background, report what blocks the job's deletions, and stop the blocking pods.

    Only this environment's pods are stopped. A destroy stops no pod: the instance's dependents are
    already destroyed, and any other pod could never start again.
    """
    watched = [
        claim
        for claim in observed.claims
        if claim.key in job.permitted and (claim.holds_data or claim.is_container)
    ]
    done = Event()

    def watch() -> None:
        while watched and not done.wait(_POLL_SECONDS):
            for claim in watched:
                # The thread that deletes the object reports any server error.
                with suppress(StackwireError):
                    status = claim.observe()
                    if status.held_by:
                        channel.progress(_waiting_message(claim, status.held_by))
                    if status.unblock and not isinstance(job, DestroyJob):
                        status.unblock(job.target.owner)

    Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _identifying_fields(claim: Claim | None) -> tuple[FieldChange, ...]:
    """Return the fields that identify a deleted provider resource, since its label does not."""
    if not isinstance(claim, ResourceClaim):
        return ()
    fields = {"id": claim.id or None} | (claim.applied or {})
    return tuple(with_provider_spelling(differences(fields, None), claim.spelling))


def _is_leftover(claim: Claim | None) -> bool:
    """Whether the object is an undeclared child, such as a Job left by a Helm hook."""
    return bool(claim and claim.part_of and claim.applied is None)


def _waiting_message(claim: Claim, blockers: str) -> str:
    return f"waiting for the deletion of {claim.label}, which is blocked by {blockers}"
