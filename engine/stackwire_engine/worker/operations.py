"""What each kind of job does to a stack."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stackwire import Ownership
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.folder_backend import FolderBackend
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.state.record import INTENT_TYPE
from stackwire_engine.worker.changes import changes_of, deletions_by_pulumi
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.deletions import dropped, outwait, see_off, spare_parts, ushering
from stackwire_engine.worker.drift_search import drift_by_claims, drift_by_refresh
from stackwire_engine.worker.job import Job, Reply
from stackwire_engine.worker.ownership import Reconciled, ownership_of, reconcile
from stackwire_engine.worker.pulumi_events import PulumiEvents
from stackwire_engine.worker.pulumi_program import (
    NeedsPulumi,
    PulumiProgram,
    Superseded,
    confirm_stored,
    record,
)
from stackwire_engine.worker.pulumi_run import run_pulumi
from stackwire_engine.worker.reach import Reach
from stackwire_engine.worker.stored_claims import whole_of

_UP = ["up", "--yes", "--skip-preview"]


def perform(job: Job, channel: Channel) -> Reply:
    operations = {
        "survey": _survey,
        "preview": _preview,
        "up": _up,
        "appraise": _appraise,
        "destroy": _destroy,
        "drift": _drift,
    }
    return operations[job.mode](job, reconcile(job), channel)


def _survey(job: Job, reconciled: Reconciled, channel: Channel) -> Reply:
    assert job.call
    program = PulumiProgram(job, job.call, reconciled, channel)
    try:
        program.survey()
    except NeedsPulumi:
        return Reply(needs_pulumi=True)
    deletions = dropped(job, reconciled, () if job.recreate else program.claimed)
    return Reply(program.findings, program.holdings.claims, deletions=tuple(deletions))


def _preview(job: Job, reconciled: Reconciled, channel: Channel) -> Reply:
    if job.recreate:
        reconciled.checkpoint = Checkpoint()
    program, events = _run_program(
        job, reconciled, channel, ["preview"], lambda start: _scratch_copy(job, start).cli
    )
    deletions = dropped(job, reconciled, () if job.recreate else program.claimed)
    deletions += deletions_by_pulumi(program, events)
    return Reply(
        program.findings, program.holdings.claims, changes_of(program, events), tuple(deletions)
    )


def _up(job: Job, reconciled: Reconciled, channel: Channel) -> Reply:
    if job.recreate and job.checkpoint:
        _empty(job, reconciled, channel)
        reconciled = Reconciled(job.backend.read(job.stack))
        job = replace(job, checkpoint=reconciled.checkpoint)
    _prepare(job, reconciled, channel)
    refresh = ["--refresh"] if job.refresh and _may_refresh(reconciled) else []
    with ushering(
        [claim for claim in reconciled.claims if claim.key in job.permitted], job, channel
    ):
        program, events = _run_program(
            job, reconciled, channel, _UP + refresh, _Storer(job, channel)
        )
        see_off(program.unclaimed, reconciled, channel)
    job.backend.tidy(job.stack)
    return Reply(program.findings, program.holdings.claims, changes_of(program, events))


def _appraise(job: Job, reconciled: Reconciled, channel: Channel) -> Reply:
    return Reply(deletions=tuple(dropped(job, reconciled, ())))


def _destroy(job: Job, reconciled: Reconciled, channel: Channel) -> Reply:
    events = _empty(job, reconciled, channel)
    job.backend.remove(job.stack, channel.notify)
    claimed = {claim.resource for claim in job.intent.holdings.claims}
    removed = events.changes([], {}) if events else []
    return Reply(changes=tuple(change for resource, change in removed if resource not in claimed))


def _drift(job: Job, reconciled: Reconciled, channel: Channel) -> Reply:
    async def nothing() -> None:
        pass

    changes = list(drift_by_claims(reconciled, channel))
    present = reconciled.checkpoint.without(reconciled.expired)
    if any(present.objects()):
        scratch = _scratch_copy(job, present)
        before = scratch.read_with_secrets(job.stack)
        run_pulumi(scratch.cli, job.stack, ["refresh", "--yes", "--skip-preview"], nothing, channel)
        changes += drift_by_refresh(before, scratch.read_with_secrets(job.stack), channel)
    return Reply(changes=tuple(changes))


def _may_refresh(reconciled: Reconciled) -> bool:
    """Pulumi's refresh would have an expired object made again. It sees no parts, and would take a whole for sound."""
    return not (reconciled.expired or any(map(whole_of, [*reconciled.claims, *reconciled.lost])))


def _prepare(job: Job, reconciled: Reconciled, channel: Channel) -> None:
    """Clear what is in the way of the objects that stay. One that goes meanwhile is made anew."""
    for claim in reconciled.claims:
        claim.prepare(is_recorded=claim.key not in reconciled.unrecorded)
        standing = reconciled.standing(claim.key)
        if (standing.held_by or standing.has_failed) and claim.key not in job.permitted:
            outwait(claim, job, channel)
            if ownership_of(claim, job) is Ownership.ABSENT:
                reconciled.forget([claim])


def _run_program(
    job: Job,
    reconciled: Reconciled,
    channel: Channel,
    args: list[str],
    store: Callable[[Checkpoint], PulumiCli],
) -> tuple[PulumiProgram, PulumiEvents]:
    """`store` puts the checkpoint to start from where the CLI that it returns finds it."""
    assert job.call
    reach = Reach(job)
    job.backend.cli.configure(reach.pulumi_config)
    if (rehomed := reach.rehomed(reconciled.checkpoint)) != reconciled.checkpoint:
        # Its objects may be in another cluster, and only a refresh finds them missing from this one.
        reconciled.checkpoint, args = rehomed, [*args, "--refresh"]
    while True:
        start = (
            reconciled.checkpoint.distrusted(but=reconciled.expired)
            if job.reapply
            else reconciled.checkpoint
        )
        program = PulumiProgram(job, job.call, reconciled, channel)
        try:
            return program, run_pulumi(store(start), job.stack, args, program.run, channel)
        except Superseded as superseded:
            reconciled.forget(superseded.claims)


def _empty(job: Job, reconciled: Reconciled, channel: Channel) -> PulumiEvents | None:
    """Delete every object. Unlike `pulumi destroy`, this keeps the intent to the very end."""

    async def intent_alone() -> None:
        await record(INTENT_TYPE, job.intent.model_dump_json()).urn.future()
        confirm_stored(job)

    events = None
    spare_parts(reconciled, ())
    with ushering(reconciled.claims, job, channel):
        if job.recreate or any(reconciled.checkpoint.objects()):
            cli = _Storer(job, channel)(reconciled.checkpoint)
            events = run_pulumi(cli, job.stack, _UP, intent_alone, channel)
        see_off(reconciled.claims, reconciled, channel)
    return events


class _Storer:
    """Makes a checkpoint the one that the real backend has. Each write starts the CLI, so none is made in vain."""

    def __init__(self, job: Job, channel: Channel) -> None:
        self._job = job
        self._channel = channel
        self._stored = job.checkpoint

    def __call__(self, checkpoint: Checkpoint) -> PulumiCli:
        backend, stack = self._job.backend, self._job.stack
        if self._stored is None:
            backend.create(stack)
        backend.safeguard(stack)
        if self._stored is not None and checkpoint != self._stored:
            backend.write(stack, checkpoint, self._channel.notify)
        self._stored = checkpoint
        return backend.cli


def _scratch_copy(job: Job, checkpoint: Checkpoint) -> FolderBackend:
    """Reading commands work on a copy, and so neither lock nor write the real backend."""
    scratch = FolderBackend(replace(job.backend.cli, url=Path("scratch").absolute().as_uri()))
    scratch.create(job.stack, checkpoint)
    return scratch
