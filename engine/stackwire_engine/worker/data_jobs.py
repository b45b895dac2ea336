"""The jobs that back up, restore and pause. They call claims, and start no Pulumi."""

import time

from stackwire import BackupClaim, Claim, StackwireError
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.job import (
    AwaitResumedJob,
    CheckBackupJob,
    CleanUpMoveJob,
    CleanUpRestoreJob,
    DataJob,
    ListBackupsJob,
    LoadingJob,
    PauseJob,
    RestoreJob,
    ResumeJob,
    TakeBackupJob,
    Target,
    VerifyBackupJob,
)
from stackwire_engine.worker.ownership import reconcile
from stackwire_engine.worker.replies import Reply
from stackwire_engine.worker.stored_claims import revived


def perform_on_data(job: DataJob, channel: Channel) -> Reply:
    target = job.target
    progress = channel.progress
    match job:
        case ListBackupsJob():
            return Reply(backups=tuple(_backups(target).backups(of_all_sets=job.of_all_sets)))
        case TakeBackupJob():
            return Reply(taken=_backups(target).take(job.reason, progress))
        case LoadingJob():
            return _load(job, channel)
        case PauseJob():
            paused = [claim.pause(progress) for claim in _live_claims(target)]
            return Reply(has_workloads=any(paused))
        case ResumeJob():
            for claim in _live_claims(target):
                if claim.key not in job.but:
                    claim.resume()
        case AwaitResumedJob():
            _await_resumed(job, channel)
        case CleanUpMoveJob():
            _clean_up_move(target, channel)
    return Reply()


def _load(job: LoadingJob, channel: Channel) -> Reply:
    backups = _backups(job.backups)
    data = _data(backups, job.target)
    progress = channel.progress
    match job:
        case RestoreJob():
            return Reply(taken=backups.restore(job.backup, data, progress, can_undo=job.can_undo))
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
            # No workload uses the unfinished copy, so none has to wait for it.
            channel.notify(f"The unfinished copy of {claim.label} is left: {error.cause}")


def _backups(target: Target) -> BackupClaim:
    # After an unfinished run, the newest claim is the last.
    return [each for each in _stored_claims(target) if isinstance(each, BackupClaim)][-1]


def _data(backups: BackupClaim, target: Target) -> Claim:
    for claim in _stored_claims(target):
        if claim.key == backups.restores:
            return claim
    raise StackwireError(f"the data of '{target.intent.name}' has moved", "Run the graph first.")


def _stored_claims(target: Target) -> list[Claim]:
    return list(filter(None, (revived(each, target) for each in target.intent.holdings.claims)))


def _live_claims(target: Target) -> list[Claim]:
    return reconcile(target, is_destroying=False).claims
