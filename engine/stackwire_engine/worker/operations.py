"""Carries out each type of job in a worker, and builds the reply for the engine."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from secrets import token_hex

import pulumi

from stackwire import BackupClaim, Claim, Content, Ownership, StackwireError
from stackwire.catalogue.definitions import unit_at
from stackwire.contract.claim import ReadCache
from stackwire.contract.context import ProgramResult
from stackwire.values.redaction import redactor
from stackwire.values.tree import Tree
from stackwire_engine.reporting.diff import declared_fields_of, differences
from stackwire_engine.reporting.events import ObjectChange
from stackwire_engine.state.checkpoint import Checkpoint, is_object
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.state.record import INTENT_TYPE
from stackwire_engine.worker.deletions import (
    DeletingJob,
    before_delete,
    delete_and_wait,
    describe_object,
    detach_parts,
    dropped_objects,
    forget_kept,
    missing_data,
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
from stackwire_engine.worker.ownership import ObservedState, observe_instance, ownership_of
from stackwire_engine.worker.programs import call_program, resolved_result
from stackwire_engine.worker.protocol import (
    AwaitResumedJob,
    BackupDataJob,
    Channel,
    CheckBackupJob,
    CleanupJob,
    CleanUpMoveJob,
    CleanUpRestoreJob,
    DataJob,
    Deletion,
    DestroyJob,
    DiscoveryJob,
    DriftJob,
    Job,
    ListBackupsJob,
    ListDeletionsJob,
    LookupJob,
    PauseJob,
    PreviewJob,
    ProgramJob,
    Reply,
    RestoreJob,
    ResumeJob,
    TakeBackupJob,
    Target,
    UpdateJob,
    VerifyBackupJob,
)
from stackwire_engine.worker.provider_settings import repoint_providers, with_provider_settings
from stackwire_engine.worker.pulumi_events import PulumiEvents, visible_changes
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
from stackwire_engine.worker.pulumi_sdk import resolve_outputs
from stackwire_engine.worker.shared_update import NeedsOwnUpdate, SharedUpdate, shareable_resources
from stackwire_engine.worker.stored_claims import load_claim, with_unknowns
from stackwire_engine.worker.transformations import ProviderScope

_UP = ["up", "--yes", "--skip-preview"]


def perform(job: Job, channel: Channel) -> Reply:
    """Run a job in this worker process, and return the reply for the engine."""
    if isinstance(job, LookupJob):
        return _run_lookup(job, channel)
    if isinstance(job, DataJob):
        return _perform_data_job(job, channel)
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


def _object_changes(program: PulumiProgram, events: PulumiEvents) -> tuple[ObjectChange, ...]:
    """Return the job's object changes, except deletions of claimed objects.

    The engine reports those deletions itself.
    """
    by_pulumi = (
        change
        for resource, change in _pulumi_changes(program, events)
        if not _deletes_claimed_object(resource, change, program)
    )
    indirect = (
        ObjectChange(deletion.object.label, "replace", (), True)
        for deletion in _indirect_replacements(program, events)
    )
    return (*by_pulumi, *_claim_changes(program), *indirect)


def _previewed_deletions(program: PulumiProgram, events: PulumiEvents) -> Iterator[Deletion]:
    """Yield the deletions that only a Pulumi preview reveals.

    These are replacements, deletions of unclaimed resources, and data that its provider reports as
    missing.
    """
    target = program.target
    keys = {claim.resource: claim.key for claim in target.intent.holdings.claims}
    recorded = program.observed.checkpoint.ids()
    for resource, change in _pulumi_changes(program, events):
        key = keys.get(resource)
        if change.action == "create" and change.holds_data and resource in recorded:
            gone = Content(key=key or change.object, label=change.object, holds_data=True)
            yield Deletion(gone, "missing")
        elif change.action not in ("delete", "replace"):
            continue
        elif key is None:
            yield Deletion.unclaimed(change.object, change.action, holds_data=change.holds_data)
        # Pulumi also replaces an object that moves to another cluster. That object's old claim is
        # dropped, so the deletion is already reported.
        elif key in program.claimed:
            yield Deletion(describe_object(key, target, program.observed), "replace")
    yield from _indirect_replacements(program, events)


def _indirect_replacements(program: PulumiProgram, events: PulumiEvents) -> list[Deletion]:
    changing = events.changing
    return replaced_data(claim for claim in program.claims if claim.resource in changing)


def _pulumi_changes(program: PulumiProgram, events: PulumiEvents) -> list[tuple[str, ObjectChange]]:
    live_before = program.live_before
    taken = {
        claim.resource: live_before[claim.key]
        for claim in program.claims
        if claim.key in live_before
    }
    return events.changes([*program.target.intent.holdings.claims, *program.holdings.claims], taken)


def _deletes_claimed_object(resource: str, change: ObjectChange, program: PulumiProgram) -> bool:
    return change.action == "delete" and any(
        claim.resource == resource for claim in program.target.intent.holdings.claims
    )


def _claim_changes(program: PulumiProgram) -> Iterator[ObjectChange]:
    redact = redactor(program.channel.secrets)
    for claim in program.claims:
        if claim.declared is not None:
            declared = with_unknowns(claim.declared)
            before = _previous_fields(claim, declared, program)
            change = ObjectChange(
                claim.label, "create" if before is None else "update", (), claim.holds_data
            )
            if fields := visible_changes(differences(before, declared), redact):
                yield replace(change, fields=fields)


def _previous_fields(claim: Claim, declared: Tree, program: PulumiProgram) -> Tree:
    if claim.key in program.live_before:
        return declared_fields_of(program.live_before[claim.key], declared)
    earlier = None if program.job.flags.recreate else program.observed.ours.get(claim.key)
    if earlier and earlier.part_of:
        return earlier.applied
    return earlier.declared if earlier else None


def _perform_data_job(job: DataJob, channel: Channel) -> Reply:
    target = job.target
    progress = channel.progress
    match job:
        case ListBackupsJob():
            return Reply(backups=tuple(_backup_claim(target).backups(of_all_sets=job.of_all_sets)))
        case TakeBackupJob():
            return Reply(backup_name=_backup_claim(target).take(job.reason, progress))
        case BackupDataJob():
            return _perform_backup_data_job(job, channel)
        case PauseJob():
            paused = [claim.pause(progress) for claim in _live_claims(target)]
            return Reply(has_workloads=any(paused))
        case ResumeJob():
            for claim in _live_claims(target):
                if claim.key not in job.excluded_keys:
                    claim.resume()
        case AwaitResumedJob():
            _await_resumed(job, channel)
        case CleanUpMoveJob():
            _clean_up_move(target, channel)
    return Reply()


def _perform_backup_data_job(job: BackupDataJob, channel: Channel) -> Reply:
    backups = _backup_claim(job.backups)
    data = _data_claim(backups, job.target)
    progress = channel.progress
    match job:
        case RestoreJob():
            return Reply(
                backup_name=backups.restore(job.backup, data, progress, can_undo=job.can_undo)
            )
        case VerifyBackupJob():
            return Reply(verified=backups.verify(job.backup, data, progress))
        case CheckBackupJob():
            backups.check(job.backup, data, progress)
        case CleanUpRestoreJob():
            backups.clean_up(data, progress)
    return Reply()


def _await_resumed(job: AwaitResumedJob, channel: Channel) -> None:
    deadline = time.monotonic() + job.seconds

    def progress(message: str) -> None:
        if time.monotonic() > deadline:
            raise StackwireError(message)
        channel.progress(message)

    for claim in _live_claims(job.target):
        claim.wait_until_resumed(progress)


def _clean_up_move(target: Target, channel: Channel) -> None:
    for claim in _stored_claims(target):
        try:
            if claim.key not in target.moved_keys():
                claim.clean_up_move(channel.progress)
        except StackwireError as error:
            if claim.key in target.deployed_keys():
                raise
            # No workload uses the unfinished copy, so the failure need not keep any workload
            # stopped.
            channel.notify(
                f"The unfinished copy of {claim.label} could not be removed: {error.cause}"
            )


def _backup_claim(target: Target) -> BackupClaim:
    # An unfinished run leaves several claims, and the last is the newest.
    return [claim for claim in _stored_claims(target) if isinstance(claim, BackupClaim)][-1]


def _data_claim(backups: BackupClaim, target: Target) -> Claim:
    for claim in _stored_claims(target):
        if claim.key == backups.restores:
            return claim
    raise StackwireError(
        f"the backup instance refers to data that '{target.intent.name}' has since moved",
        "Run the graph first, to update the backup instance.",
    )


def _stored_claims(target: Target) -> list[Claim]:
    return list(
        filter(None, (load_claim(stored, target) for stored in target.intent.holdings.claims))
    )


def _live_claims(target: Target) -> list[Claim]:
    return observe_instance(target, is_destroying=False).claims


def _run_lookup(job: LookupJob, channel: Channel) -> Reply:
    target = job.target
    unit = unit_at(job.unit)
    result = ProgramResult()
    found: list[ProgramResult] = []
    channel.secrets += [job.args, job.inputs]

    async def program() -> None:
        pulumi.runtime.register_stack_transformation(_refuse_new_resource)
        pending = call_program(
            unit,
            target.intent.id,
            job.args,
            job.inputs,
            folder=target.folder,
            owner=target.owner,
            previous=ProgramResult(identity=job.known),
            result=result,
            on_progress=channel.progress,
        )
        concluded = await resolve_outputs(pending)
        channel.secrets.append(concluded)
        found.append(resolved_result(unit, concluded, result, channel.secrets))

    run_pulumi(scratch_copy(target, Checkpoint()).cli, target.stack, ["preview"], program, channel)
    return Reply(found[0])


def _refuse_new_resource(args: pulumi.ResourceTransformationArgs) -> None:
    is_read = args.opts.id is not None
    if isinstance(args.resource, pulumi.CustomResource) and is_object(args.type_) and not is_read:
        cause = f"a lookup unit may not create resources, but its program declares a {args.type_}"
        raise StackwireError(cause, "Remove the resource, or remove `lookup=True` from the unit.")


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
    deletions = _with_moves(
        program, [*_dropped_or_missing(program), *replaced_data(program.claims)]
    )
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
    deletions = _with_moves(
        program, [*_dropped_or_missing(program), *_previewed_deletions(program, events)]
    )
    return Reply(
        program.settled, program.stored_claims, _object_changes(program, events), deletions
    )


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
    changes = _object_changes(program, events)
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


def _dropped_or_missing(program: PulumiProgram) -> tuple[Deletion, ...]:
    kept = () if program.job.flags.recreate else program.claimed
    target = program.target
    gone = (
        ()
        if target.is_claims_only
        else tuple(missing_data(target, program.observed, program.claimed))
    )
    staying = {*kept, *(deletion.key for deletion in gone)}
    held = program.observed.ours.keys() | {stored.key for stored in target.intent.holdings.claims}
    has_new_data = any(
        claim.holds_data and not claim.is_backup and claim.key not in held
        for claim in program.claims
    )
    found = dropped_objects(target, program.observed, staying)
    return (*(replace(deletion, has_successor=has_new_data) for deletion in found), *gone)


def _with_moves(program: PulumiProgram, deletions: list[Deletion]) -> tuple[Deletion, ...]:
    """Flag the deletions whose data can be copied to a new object.

    A move between two objects with the same claim key is added as a replacement.
    """
    movable = {move.old.key for move in program.possible_moves}
    moving = {move.old.key for move in program.moves}
    in_place = sorted(moving - {deletion.key for deletion in deletions})
    replaced = (
        Deletion(describe_object(key, program.target, program.observed), "replace")
        for key in in_place
    )
    return tuple(
        replace(
            deletion,
            is_movable=deletion.key in movable,
            is_moved=deletion.is_moved or deletion.key in moving,
        )
        for deletion in (*deletions, *replaced)
    )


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
