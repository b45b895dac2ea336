"""Previews, updates and destroys an instance in a worker, and builds the reply for the engine."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from secrets import token_hex

from stackwire import Ownership
from stackwire.contract.claim import ReadCache
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.state.record import INTENT_TYPE
from stackwire_engine.worker.changes import (
    dropped_or_missing,
    object_changes,
    previewed_deletions,
    with_moves,
)
from stackwire_engine.worker.data_jobs import perform_data_job
from stackwire_engine.worker.deletions import (
    DeletingJob,
    before_delete,
    delete_and_wait,
    detach_parts,
    dropped_objects,
    forget_kept,
    replaced_data,
    unblock_deletions,
    wait_for_foreign_deletion,
)
from stackwire_engine.worker.drift import (
    drift_by_claims,
    drift_by_refresh,
    resources_to_refresh,
    without_slow_claims,
)
from stackwire_engine.worker.lookups import run_lookup
from stackwire_engine.worker.ownership import ObservedState, observe_instance, ownership_of
from stackwire_engine.worker.protocol import (
    Channel,
    CleanupJob,
    DataJob,
    DestroyJob,
    DiscoveryJob,
    DriftJob,
    Job,
    ListDeletionsJob,
    LookupJob,
    PreviewJob,
    ProgramJob,
    Reply,
    UpdateJob,
)
from stackwire_engine.worker.provider_settings import repoint_providers, with_provider_settings
from stackwire_engine.worker.pulumi_events import PulumiEvents
from stackwire_engine.worker.pulumi_program import (
    NeedsPulumi,
    PulumiProgram,
    ResourcesRenamed,
    confirm_intent_stored,
    store_record,
)
from stackwire_engine.worker.pulumi_run import (
    CheckpointWriter,
    CreationInterrupted,
    refresh,
    run_pulumi,
    scratch_copy,
    urns_of,
)
from stackwire_engine.worker.shared_update import NeedsOwnUpdate, SharedUpdate, shareable_resources
from stackwire_engine.worker.transformations import ProviderScope

_UP = ["up", "--yes", "--skip-preview"]


def perform(job: Job, channel: Channel) -> Reply:
    """Run a job in this worker process, and return the reply for the engine."""
    if isinstance(job, LookupJob):
        return run_lookup(job, channel)
    if isinstance(job, DataJob):
        return perform_data_job(job, channel)
    if isinstance(job, DriftJob):
        return _drift(job, channel)
    if not job.may_share:
        return _perform_on_objects(job, channel, None)
    shared = SharedUpdate(job.target, channel, is_preview=isinstance(job, PreviewJob))
    with closing(shared), suppress(NeedsOwnUpdate):
        return _perform_on_objects(job, channel, shared)
    # The shared update has stored some progress, so the job starts again from that state.
    record = shared.checkpoint.record()
    assert record
    intent = record.intent.model_copy(update={"attempt": token_hex(8)})
    target = replace(job.target, checkpoint=shared.checkpoint, intent=intent)
    assert isinstance(job, UpdateJob)
    flags = replace(job.flags, rotate=False)  # The stored intent has the new secrets.
    return _perform_on_objects(replace(job, target=target, flags=flags), channel, None)


def _perform_on_objects(job: Job, channel: Channel, shared: SharedUpdate | None) -> Reply:
    observed = _observe(job)
    match job:
        case DiscoveryJob():
            return _discover(job, observed, channel)
        case PreviewJob():
            return _preview(job, observed, channel, shared)
        case UpdateJob():
            return _update(job, observed, channel, shared)
        case ListDeletionsJob():
            return Reply(deletions=tuple(dropped_objects(job.target, observed, ())))
        case DestroyJob():
            return _destroy(job, observed, channel, shared)
        case CleanupJob():
            leaving = [
                claim for claim in observed.claims if claim.key in job.permitted | job.retained
            ]
            with unblock_deletions(job, observed, channel):
                delete_and_wait(job, leaving, observed, channel)
            return Reply()
    raise TypeError(f"a worker cannot run a {type(job).__name__}")


def _observe(job: Job) -> ObservedState:
    observed = observe_instance(job.target, is_destroying=isinstance(job, DestroyJob))
    observed.checkpoint = with_provider_settings(observed.checkpoint, observed.by_id)
    return observed


def _discover(job: DiscoveryJob, observed: ObservedState, channel: Channel) -> Reply:
    program = PulumiProgram(job, observed, channel)
    try:
        program.discover()
    except NeedsPulumi:
        return Reply(needs_pulumi=True)
    deletions = with_moves(program, [*dropped_or_missing(program), *replaced_data(program.claims)])
    return Reply(
        program.settled, program.stored_claims, deletions=deletions, orphans=program.orphans
    )


def _preview(
    job: PreviewJob, observed: ObservedState, channel: Channel, shared: SharedUpdate | None
) -> Reply:
    if job.flags.recreate:
        observed.checkpoint = Checkpoint()
    program, events = _run_program(
        job,
        observed,
        channel,
        ["preview"],
        lambda start: scratch_copy(job.target, start).cli,
        shared,
    )
    deletions = with_moves(
        program, [*dropped_or_missing(program), *previewed_deletions(program, events)]
    )
    return Reply(program.settled, program.stored_claims, object_changes(program, events), deletions)


def _update(
    job: UpdateJob, observed: ObservedState, channel: Channel, shared: SharedUpdate | None
) -> Reply:
    target = job.target
    if job.flags.recreate and target.checkpoint:
        _delete_all_objects(job, observed, channel, None)
        observed = ObservedState(target.backend.read(target.stack))
        target = replace(target, checkpoint=observed.checkpoint)
        job = replace(job, target=target, permitted=frozenset(), retained=frozenset())
    _prepare_objects(job, observed, channel)
    forget_kept(job, observed)
    observed.forget(claim for claim in observed.claims if claim.key in job.postponed)
    args = [*_UP, "--refresh"] if job.flags.refresh and _may_refresh(observed) else _UP
    with unblock_deletions(job, observed, channel):
        # Delete kept objects first, since the program may declare them again to replace them.
        kept = [claim for claim in observed.claims if claim.is_kept and claim.key in job.permitted]
        delete_and_wait(job, kept, observed, channel)
        for claim in kept:
            del observed.ours[claim.key]
        try:
            program, events = _run_program(
                job, observed, channel, args, CheckpointWriter(target, channel), shared
            )
        except CreationInterrupted as failure:
            interrupted = (
                target.backend.read(target.stack)
                .without(())
                .with_interrupted_creates(failure.resources)
            )
            target.backend.write(target.stack, interrupted, channel.notify)
            if (stored := interrupted.record()) and stored.cut_off:
                remedy = stored.interrupted_create_remedy(target.intent.name, stored.cut_off[0])
                raise CreationInterrupted(failure.cause, remedy) from None
            raise
        delete_and_wait(job, program.unclaimed, observed, channel)
    target.backend.trim_history(target.stack)
    changes = object_changes(program, events)
    return Reply(
        program.settled, program.stored_claims, changes, pending_readiness=program.pending_readiness
    )


def _destroy(
    job: DestroyJob, observed: ObservedState, channel: Channel, shared: SharedUpdate | None
) -> Reply:
    target = job.target
    events = _delete_all_objects(job, observed, channel, shared)
    target.backend.remove(target.stack, channel.notify)
    claimed = {claim.resource for claim in target.intent.holdings.claims}
    removed = events.changes([], {}) if events else []
    return Reply(changes=tuple(change for resource, change in removed if resource not in claimed))


def _drift(job: DriftJob, channel: Channel) -> Reply:
    target = job.target if job.asks_providers else without_slow_claims(job.target)
    with ReadCache().in_use():
        observed = _observe(replace(job, target=target))
        changes = list(drift_by_claims(observed, channel))
        present = observed.checkpoint.without(observed.expired)
        to_refresh = resources_to_refresh(present, observed, asks_providers=job.asks_providers)
    if to_refresh:
        scratch = scratch_copy(target, present)
        before = scratch.read_with_secrets(target.stack)
        events = refresh(scratch.cli, target.stack, urns_of(to_refresh, present), channel)
        after = scratch.read_with_secrets(target.stack)
        changes += drift_by_refresh(before, after, events, target.intent.holdings.claims, channel)
    return Reply(changes=tuple(changes))


def _may_refresh(observed: ObservedState) -> bool:
    """Whether `pulumi up --refresh` is safe for these objects.

    A refresh would recreate an expired object, such as a finished Job. It also does not see child
    objects, so it would treat a Helm release with drifted objects as unchanged.
    """
    return not (
        observed.expired or any(claim.part_of for claim in (*observed.claims, *observed.lost))
    )


def _prepare_objects(job: UpdateJob, observed: ObservedState, channel: Channel) -> None:
    """Call each claim's `prepare` hook, and wait for objects that someone else is deleting.

    Such an object is then removed from Pulumi's state, so that the update recreates it.
    """
    for claim in observed.claims:
        claim.prepare(is_recorded=claim.key not in observed.unrecorded)
        if observed.status(claim.key).held_by and claim.key not in job.permitted | job.postponed:
            wait_for_foreign_deletion(claim, job.target, channel)
            if ownership_of(claim, job.target) is Ownership.ABSENT:
                observed.forget([claim])


def _run_program(
    job: ProgramJob,
    observed: ObservedState,
    channel: Channel,
    args: list[str],
    store: Callable[[Checkpoint], PulumiCli],
    shared: SharedUpdate | None,
) -> tuple[PulumiProgram, PulumiEvents]:
    """Run the unit's program under the Pulumi CLI with `args`.

    `store` writes the starting checkpoint to a backend, and returns a CLI that uses that backend.
    """
    reach = ProviderScope(job.call.inputs)
    job.target.backend.cli.configure(reach.pulumi_config)
    if (
        with_wired_defaults := reach.with_wired_defaults(observed.checkpoint)
    ) != observed.checkpoint:
        # The objects may be in another cluster, and only a refresh detects that the wired cluster
        # lacks them.
        observed.checkpoint = with_wired_defaults
        args = [*args, "--refresh"]
    by_id = {claim.resource for claim in observed.by_id}
    to_refresh = repoint_providers(job, observed, channel)
    if job.flags.reapply:
        to_refresh = by_id
    while True:
        start = observed.checkpoint
        if job.flags.reapply:
            start = start.marked_for_reapply(but=observed.expired | by_id)
        # These providers apply only the differences from the state, so the state must be refreshed
        # first.
        stale_urns = urns_of(to_refresh, start)
        if shared and not (stale_urns or "--refresh" in args or _deletes_objects(job)):
            program = PulumiProgram(job, observed, channel, shared)
            with suppress(ResourcesRenamed):
                if events := shared.run(start, program.run):
                    return program, events
        if shared:
            shared.close()
            shared = None
        cli = store(start.unfinished() if stale_urns else start)
        if stale_urns:
            refresh(cli, job.target.stack, stale_urns, channel)
        program = PulumiProgram(job, observed, channel)
        try:
            return program, run_pulumi(cli, job.target.stack, args, program.run, channel)
        except ResourcesRenamed as renamed:
            observed.forget(renamed.claims)


def _deletes_objects(job: ProgramJob) -> bool:
    """Whether an update deletes objects, which may block until other instances have run."""
    return isinstance(job, UpdateJob) and bool(job.permitted or job.flags.recreate)


def _delete_all_objects(
    job: DeletingJob, observed: ObservedState, channel: Channel, shared: SharedUpdate | None
) -> PulumiEvents | None:
    """Delete all of the instance's objects.

    Unlike `pulumi destroy`, this keeps the stack's intent record, so that an interrupted deletion
    can be resumed.
    """

    intent = job.target.intent.model_dump_json()

    async def store_intent_only() -> None:
        await store_record(INTENT_TYPE, intent).urn.future()
        confirm_intent_stored(job)

    async def share_intent_only() -> None:
        assert shared
        shared.begin(intent, shareable_resources(observed.claims))
        store_record(INTENT_TYPE, intent)

    events = None
    before_delete(job, observed, channel)
    forget_kept(job, observed)
    detach_parts(job, observed, ())
    with unblock_deletions(job, observed, channel):
        needs_pulumi = isinstance(job, UpdateJob) or any(observed.checkpoint.objects())
        # Deleting data or a container may block until other instances have run.
        may_block = any(claim.holds_data or claim.is_container for claim in observed.claims)
        if shared and needs_pulumi and not may_block:
            events = shared.run(observed.checkpoint, share_intent_only)
        if shared:
            shared.close()
        if needs_pulumi and not events:
            cli = CheckpointWriter(job.target, channel)(observed.checkpoint)
            # Many providers fail when asked to delete a resource that no longer exists.
            args = [*_UP, "--refresh"] if observed.by_id else _UP
            events = run_pulumi(cli, job.target.stack, args, store_intent_only, channel)
            for claim in observed.by_id:
                if claim.resource in events.vanished:
                    channel.notify(f"{claim.label} did not exist, so there was nothing to delete.")
        delete_and_wait(job, observed.claims, observed, channel)
    return events
