"""What each kind of job does to a stack."""

from collections.abc import Callable
from dataclasses import replace

from stackwire import Ownership
from stackwire.contract.read_cache import ReadCache
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.state.record import INTENT_TYPE
from stackwire_engine.worker.changes import changes_of, deletions_by_pulumi
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.data_jobs import perform_on_data
from stackwire_engine.worker.deletions import (
    DeletingJob,
    before_delete,
    delete_and_wait,
    described,
    detach_parts,
    dropped,
    forget_kept,
    missing_data,
    replaced_data,
    unblocking,
    wait_for_foreign_deletion,
)
from stackwire_engine.worker.direct_deletion import delete_directly, may_delete_directly
from stackwire_engine.worker.drift_search import (
    drift_by_claims,
    drift_by_refresh,
    resources_in_doubt,
    without_slow_claims,
)
from stackwire_engine.worker.job import (
    CleanupJob,
    DataJob,
    DestroyJob,
    DriftJob,
    Job,
    ListDeletionsJob,
    LookupJob,
    PreviewJob,
    ProgramJob,
    SurveyJob,
    UpdateJob,
)
from stackwire_engine.worker.logins import with_settings
from stackwire_engine.worker.lookups import look_up
from stackwire_engine.worker.moves import follow_providers
from stackwire_engine.worker.ownership import ObservedState, ownership_of, reconcile
from stackwire_engine.worker.pulumi_events import PulumiEvents
from stackwire_engine.worker.pulumi_program import NeedsPulumi, PulumiProgram, Superseded
from stackwire_engine.worker.pulumi_run import CutOff, run_pulumi
from stackwire_engine.worker.reach import Reach
from stackwire_engine.worker.recording import confirm_stored, record
from stackwire_engine.worker.replies import Deletion, Reply
from stackwire_engine.worker.stacks import Storer, refresh, scratch_copy, urns_of

_UP = ["up", "--yes", "--skip-preview"]


def perform(job: Job, channel: Channel) -> Reply:
    """Do a job, after holding the instance's claims against the world."""
    if isinstance(job, LookupJob):
        return look_up(job, channel)
    if isinstance(job, DataJob):
        return perform_on_data(job, channel)
    if isinstance(job, DriftJob):
        return _drift(job, channel)
    observed = _observed(job)
    match job:
        case SurveyJob():
            return _survey(job, observed, channel)
        case PreviewJob():
            return _preview(job, observed, channel)
        case UpdateJob():
            return _update(job, observed, channel)
        case ListDeletionsJob():
            return Reply(deletions=tuple(dropped(job.target, observed, ())))
        case DestroyJob():
            return _destroy(job, observed, channel)
        case CleanupJob():
            leaving = [it for it in observed.claims if it.key in job.permitted | job.retained]
            with unblocking(job, observed, channel):
                delete_and_wait(job, leaving, observed, channel)
            return Reply()
    raise TypeError(f"{type(job).__name__} is no operation")


def _observed(job: Job) -> ObservedState:
    observed = reconcile(job.target, is_destroying=isinstance(job, DestroyJob))
    observed.checkpoint = with_settings(observed.checkpoint, observed.by_id)
    return observed


def _survey(job: SurveyJob, observed: ObservedState, channel: Channel) -> Reply:
    program = PulumiProgram(job, observed, channel)
    try:
        program.survey()
    except NeedsPulumi:
        return Reply(needs_pulumi=True)
    deletions = _with_moves(program, [*_dropped_by(program), *replaced_data(program.claims)])
    return Reply(
        program.settled, program.stored_claims, deletions=deletions, orphans=program.orphans
    )


def _preview(job: PreviewJob, observed: ObservedState, channel: Channel) -> Reply:
    if job.flags.recreate:
        observed.checkpoint = Checkpoint()
    program, events = _run_program(
        job, observed, channel, ["preview"], lambda start: scratch_copy(job.target, start).cli
    )
    deletions = _with_moves(program, [*_dropped_by(program), *deletions_by_pulumi(program, events)])
    return Reply(program.settled, program.stored_claims, changes_of(program, events), deletions)


def _update(job: UpdateJob, observed: ObservedState, channel: Channel) -> Reply:
    target = job.target
    if job.flags.recreate and target.checkpoint:
        _empty(job, observed, channel)
        observed = ObservedState(target.backend.read(target.stack))
        target = replace(target, checkpoint=observed.checkpoint)
        job = replace(job, target=target, permitted=frozenset(), retained=frozenset())
    _prepare(job, observed, channel)
    forget_kept(job, observed)
    observed.forget(claim for claim in observed.claims if claim.key in job.postponed)
    args = [*_UP, "--refresh"] if job.flags.refresh and _may_refresh(observed) else _UP
    with unblocking(job, observed, channel):
        # The program may declare such an object again, to replace it.
        kept = [it for it in observed.claims if it.is_kept and it.key in job.permitted]
        delete_and_wait(job, kept, observed, channel)
        for claim in kept:
            del observed.ours[claim.key]
        try:
            program, events = _run_program(job, observed, channel, args, Storer(target, channel))
        except CutOff as failure:
            noted = target.backend.read(target.stack).without(()).with_cut_off(failure.resources)
            target.backend.write(target.stack, noted, channel.notify)
            if (stored := noted.record()) and stored.cut_off:
                remedy = stored.how_to_settle(target.intent.name, stored.cut_off[0])
                raise CutOff(failure.cause, remedy) from None
            raise
        delete_and_wait(job, program.unclaimed, observed, channel)
    target.backend.tidy(target.stack)
    changes = changes_of(program, events)
    return Reply(program.settled, program.stored_claims, changes, vigil=program.vigil)


def _destroy(job: DestroyJob, observed: ObservedState, channel: Channel) -> Reply:
    target = job.target
    if may_delete_directly(observed):
        delete_directly(job, observed, channel)
        target.backend.remove(target.stack, channel.notify)
        return Reply()
    events = _empty(job, observed, channel)
    target.backend.remove(target.stack, channel.notify)
    claimed = {claim.resource for claim in target.intent.holdings.claims}
    removed = events.changes([], {}) if events else []
    return Reply(changes=tuple(change for resource, change in removed if resource not in claimed))


def _drift(job: DriftJob, channel: Channel) -> Reply:
    target = job.target if job.asks_providers else without_slow_claims(job.target)
    with ReadCache().in_use():
        observed = _observed(replace(job, target=target))
        changes = list(drift_by_claims(observed, channel))
        present = observed.checkpoint.without(observed.expired)
        doubtful = resources_in_doubt(present, observed, asks_providers=job.asks_providers)
    if doubtful:
        scratch = scratch_copy(target, present)
        before = scratch.read_with_secrets(target.stack)
        events = refresh(scratch.cli, target.stack, urns_of(doubtful, present), channel)
        after = scratch.read_with_secrets(target.stack)
        changes += drift_by_refresh(before, after, events, target.intent.holdings.claims, channel)
    return Reply(changes=tuple(changes))


def _dropped_by(program: PulumiProgram) -> tuple[Deletion, ...]:
    kept = () if program.job.flags.recreate else program.claimed
    target = program.target
    gone = (
        ()
        if target.is_only_asked
        else tuple(missing_data(target, program.observed, program.claimed))
    )
    staying = {*kept, *(each.key for each in gone)}
    held = program.observed.ours.keys() | {each.key for each in target.intent.holdings.claims}
    has_new_data = any(
        it.holds_data and not it.is_backup and it.key not in held for it in program.claims
    )
    found = dropped(target, program.observed, staying)
    return (*(replace(each, has_successor=has_new_data) for each in found), *gone)


def _with_moves(program: PulumiProgram, deletions: list[Deletion]) -> tuple[Deletion, ...]:
    """Mark the deletions whose data can move. A move under the same key counts as a replacement."""
    movable = {move.old.key for move in program.possible_moves}
    moving = {move.old.key for move in program.moves}
    in_place = sorted(moving - {each.key for each in deletions})
    replaced = (
        Deletion(described(key, program.target, program.observed), "replace") for key in in_place
    )
    return tuple(
        replace(each, is_movable=each.key in movable, is_moved=each.is_moved or each.key in moving)
        for each in (*deletions, *replaced)
    )


def _may_refresh(observed: ObservedState) -> bool:
    """Whether Pulumi's refresh is safe for these objects.

    Pulumi's refresh would have an expired object made again. It sees no parts, and would take a
    whole for sound.
    """
    return not (
        observed.expired or any(each.part_of for each in (*observed.claims, *observed.lost))
    )


def _prepare(job: UpdateJob, observed: ObservedState, channel: Channel) -> None:
    """Clear what is in the way of the objects that stay. One that goes meanwhile is made anew."""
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
) -> tuple[PulumiProgram, PulumiEvents]:
    """Run the program under Pulumi.

    `store` puts the checkpoint to start from where the CLI that it returns finds it.
    """
    reach = Reach(job.call.inputs)
    job.target.backend.cli.configure(reach.pulumi_config)
    if (rehomed := reach.rehomed(observed.checkpoint)) != observed.checkpoint:
        # Its objects may be in another cluster, and only a refresh finds them missing from this
        # one.
        observed.checkpoint = rehomed
        args = [*args, "--refresh"]
    by_id = {claim.resource for claim in observed.by_id}
    in_doubt = follow_providers(job, observed, channel)
    if job.flags.reapply:
        in_doubt = by_id
    while True:
        start = observed.checkpoint
        if job.flags.reapply:
            start = start.distrusted(but=observed.expired | by_id)
        # Such a provider applies only what differs from the state, so the state must be right.
        unread = urns_of(in_doubt, start)
        cli = store(start.unfinished() if unread else start)
        if unread:
            refresh(cli, job.target.stack, unread, channel)
        program = PulumiProgram(job, observed, channel)
        try:
            return program, run_pulumi(cli, job.target.stack, args, program.run, channel)
        except Superseded as superseded:
            observed.forget(superseded.claims)


def _empty(job: DeletingJob, observed: ObservedState, channel: Channel) -> PulumiEvents | None:
    """Delete every object. Unlike `pulumi destroy`, this keeps the intent to the very end."""

    async def intent_alone() -> None:
        await record(INTENT_TYPE, job.target.intent.model_dump_json()).urn.future()
        confirm_stored(job)

    events = None
    before_delete(job, observed, channel)
    forget_kept(job, observed)
    detach_parts(job, observed, ())
    with unblocking(job, observed, channel):
        if isinstance(job, UpdateJob) or any(observed.checkpoint.objects()):
            cli = Storer(job.target, channel)(observed.checkpoint)
            # Many providers fail to delete what is gone already.
            args = [*_UP, "--refresh"] if observed.by_id else _UP
            events = run_pulumi(cli, job.target.stack, args, intent_alone, channel)
            for claim in observed.by_id:
                if claim.resource in events.vanished:
                    channel.notify(f"{claim.label} was not there to be deleted.")
        delete_and_wait(job, observed.claims, observed, channel)
    return events
