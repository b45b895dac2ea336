"""What each kind of job does to a stack."""

from collections.abc import Callable
from dataclasses import replace

from stackwire import Ownership, StackwireError
from stackwire.contract.backups import BackupClaim
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.pulumi_cli import PulumiCli, PulumiFailed
from stackwire_engine.state.record import INTENT_TYPE
from stackwire_engine.worker.changes import changes_of, deletions_by_pulumi
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.deletions import (
    dropped,
    outwait,
    remade,
    see_off,
    spare_parts,
    ushering,
    wind_up,
)
from stackwire_engine.worker.direct_deletion import delete_directly, may_delete_directly
from stackwire_engine.worker.drift_search import drift_by_claims, drift_by_refresh
from stackwire_engine.worker.foreign_objects import remedy_for_failed_creations
from stackwire_engine.worker.job import (
    AppraisalJob,
    BackupJob,
    DestroyJob,
    DriftJob,
    Job,
    LookupJob,
    PreviewJob,
    ProgramJob,
    SurveyJob,
    Target,
    UpdateJob,
)
from stackwire_engine.worker.logins import with_settings
from stackwire_engine.worker.lookups import look_up
from stackwire_engine.worker.moves import follow_providers
from stackwire_engine.worker.ownership import Reconciled, ownership_of, reconcile
from stackwire_engine.worker.pulumi_events import PulumiEvents
from stackwire_engine.worker.pulumi_program import NeedsPulumi, PulumiProgram, Superseded
from stackwire_engine.worker.pulumi_run import CutOff, NotCreated, run_pulumi
from stackwire_engine.worker.reach import Reach
from stackwire_engine.worker.recording import confirm_stored, record
from stackwire_engine.worker.replies import Deletion, Reply
from stackwire_engine.worker.stacks import Storer, refresh, scratch_copy, urns_of
from stackwire_engine.worker.stored_claims import whole_of

_UP = ["up", "--yes", "--skip-preview"]


def perform(job: Job, channel: Channel) -> Reply:
    """Do a job, after holding the instance's claims against the world."""
    if isinstance(job, LookupJob):
        return look_up(job, channel)
    reconciled = reconcile(job.target, is_destroying=isinstance(job, DestroyJob))
    reconciled.checkpoint = with_settings(reconciled.checkpoint, reconciled.by_id)
    match job:
        case SurveyJob():
            return _survey(job, reconciled, channel)
        case PreviewJob():
            return _preview(job, reconciled, channel)
        case UpdateJob():
            return _update(job, reconciled, channel)
        case AppraisalJob():
            return Reply(deletions=tuple(dropped(job.target, reconciled, ())))
        case DestroyJob():
            return _destroy(job, reconciled, channel)
        case BackupJob():
            return _backups(job, reconciled, channel)
        case DriftJob():
            return _drift(job.target, reconciled, channel)
    raise TypeError(f"{type(job).__name__} is no operation")


def _survey(job: SurveyJob, reconciled: Reconciled, channel: Channel) -> Reply:
    program = PulumiProgram(job, reconciled, channel)
    try:
        program.survey()
    except NeedsPulumi:
        return Reply(needs_pulumi=True)
    deletions = (*_dropped_by(program), *remade(program.report.claims))
    return Reply(program.findings, program.holdings.claims, deletions=deletions)


def _preview(job: PreviewJob, reconciled: Reconciled, channel: Channel) -> Reply:
    if job.program.recreate:
        reconciled.checkpoint = Checkpoint()
    program, events = _run_program(
        job, reconciled, channel, ["preview"], lambda start: scratch_copy(job.target, start).cli
    )
    deletions = (*_dropped_by(program), *deletions_by_pulumi(program, events))
    return Reply(program.findings, program.holdings.claims, changes_of(program, events), deletions)


def _update(job: UpdateJob, reconciled: Reconciled, channel: Channel) -> Reply:
    target = job.target
    if job.program.recreate and target.checkpoint:
        _empty(job, reconciled, channel)
        reconciled = Reconciled(target.backend.read(target.stack))
        target = replace(target, checkpoint=reconciled.checkpoint)
        job = replace(job, target=target)
    _prepare(job, reconciled, channel)
    reconciled.forget(claim for claim in reconciled.claims if claim.key in job.postponed)
    args = [*_UP, "--refresh"] if job.refresh and _may_refresh(reconciled) else _UP
    leaving = [claim for claim in reconciled.claims if claim.key in job.permitted]
    with ushering(leaving, job, channel):
        try:
            program, events = _run_program(job, reconciled, channel, args, Storer(target, channel))
        except CutOff as failure:
            noted = target.backend.read(target.stack).without(()).with_cut_off(failure.resources)
            target.backend.write(target.stack, noted, channel.notify)
            raise
        except NotCreated as failure:
            remedy = remedy_for_failed_creations(failure.resources, target)
            raise PulumiFailed(failure.cause, remedy) from None
        see_off(program.unclaimed, reconciled, channel)
    target.backend.tidy(target.stack)
    changes = changes_of(program, events)
    return Reply(program.findings, program.holdings.claims, changes, vigil=program.vigil)


def _destroy(job: DestroyJob, reconciled: Reconciled, channel: Channel) -> Reply:
    target = job.target
    if may_delete_directly(reconciled):
        delete_directly(job, reconciled, channel)
        target.backend.remove(target.stack, channel.notify)
        return Reply()
    events = _empty(job, reconciled, channel)
    target.backend.remove(target.stack, channel.notify)
    claimed = {claim.resource for claim in target.intent.holdings.claims}
    removed = events.changes([], {}) if events else []
    return Reply(changes=tuple(change for resource, change in removed if resource not in claimed))


def _drift(target: Target, reconciled: Reconciled, channel: Channel) -> Reply:
    changes = list(drift_by_claims(reconciled, channel))
    present = reconciled.checkpoint.without(reconciled.expired)
    if any(present.objects()):
        scratch = scratch_copy(target, present)
        before = scratch.read_with_secrets(target.stack)
        events = refresh(scratch.cli, target.stack, (), channel)
        after = scratch.read_with_secrets(target.stack)
        changes += drift_by_refresh(before, after, events, target.intent.holdings.claims, channel)
    return Reply(changes=tuple(changes))


def _backups(job: BackupJob, reconciled: Reconciled, channel: Channel) -> Reply:
    claim = next((each for each in reconciled.claims if isinstance(each, BackupClaim)), None)
    if claim is None:
        raise StackwireError(
            f"the objects of '{job.target.intent.name}' are gone", "Run the graph with --refresh."
        )
    if job.restore:
        claim.restore(job.restore, channel.progress)
        return Reply()
    return Reply(backups=tuple(claim.backups()))


def _dropped_by(program: PulumiProgram) -> tuple[Deletion, ...]:
    kept = () if program.job.program.recreate else program.claimed
    return tuple(dropped(program.target, program.reconciled, kept))


def _may_refresh(reconciled: Reconciled) -> bool:
    """Whether Pulumi's refresh is safe for these objects.

    Pulumi's refresh would have an expired object made again. It sees no parts, and would take a
    whole for sound.
    """
    return not (reconciled.expired or any(map(whole_of, [*reconciled.claims, *reconciled.lost])))


def _prepare(job: UpdateJob, reconciled: Reconciled, channel: Channel) -> None:
    """Clear what is in the way of the objects that stay. One that goes meanwhile is made anew."""
    for claim in reconciled.claims:
        claim.prepare(is_recorded=claim.key not in reconciled.unrecorded)
        standing = reconciled.standing(claim.key)
        if (
            standing.held_by or standing.has_failed
        ) and claim.key not in job.permitted | job.postponed:
            outwait(claim, job.target, channel)
            if ownership_of(claim, job.target) is Ownership.ABSENT:
                reconciled.forget([claim])


def _run_program(
    job: ProgramJob,
    reconciled: Reconciled,
    channel: Channel,
    args: list[str],
    store: Callable[[Checkpoint], PulumiCli],
) -> tuple[PulumiProgram, PulumiEvents]:
    """Run the program under Pulumi.

    `store` puts the checkpoint to start from where the CLI that it returns finds it.
    """
    reach = Reach(job.program.call.inputs)
    job.target.backend.cli.configure(reach.pulumi_config)
    if (rehomed := reach.rehomed(reconciled.checkpoint)) != reconciled.checkpoint:
        # Its objects may be in another cluster, and only a refresh finds them missing from this
        # one.
        reconciled.checkpoint = rehomed
        args = [*args, "--refresh"]
    by_id = {claim.resource for claim in reconciled.by_id}
    in_doubt = follow_providers(job, reconciled, channel)
    if job.program.reapply:
        in_doubt = by_id
    while True:
        start = reconciled.checkpoint
        if job.program.reapply:
            start = start.distrusted(but=reconciled.expired | by_id)
        # Such a provider applies only what differs from the state, so the state must be right.
        unread = urns_of(in_doubt, start)
        cli = store(start.unfinished() if unread else start)
        if unread:
            refresh(cli, job.target.stack, unread, channel)
        program = PulumiProgram(job, reconciled, channel)
        try:
            return program, run_pulumi(cli, job.target.stack, args, program.run, channel)
        except Superseded as superseded:
            reconciled.forget(superseded.claims)


def _empty(job: Job, reconciled: Reconciled, channel: Channel) -> PulumiEvents | None:
    """Delete every object. Unlike `pulumi destroy`, this keeps the intent to the very end."""

    async def intent_alone() -> None:
        await record(INTENT_TYPE, job.target.intent.model_dump_json()).urn.future()
        confirm_stored(job)

    events = None
    wind_up(job, reconciled, channel)
    spare_parts(reconciled, ())
    with ushering(reconciled.claims, job, channel):
        if isinstance(job, UpdateJob) or any(reconciled.checkpoint.objects()):
            cli = Storer(job.target, channel)(reconciled.checkpoint)
            # Many providers fail to delete what is gone already.
            args = [*_UP, "--refresh"] if reconciled.by_id else _UP
            events = run_pulumi(cli, job.target.stack, args, intent_alone, channel)
            for claim in reconciled.by_id:
                if claim.resource in events.vanished:
                    channel.notify(f"{claim.label} was not there to be deleted.")
        see_off(reconciled.claims, reconciled, channel)
    return events
