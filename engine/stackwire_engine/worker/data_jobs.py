"""Runs the jobs for backups, restores and data moves, which call claims and not Pulumi."""

import time

from stackwire import BackupClaim, Claim, StackwireError
from stackwire_engine.worker.ownership import observe_instance
from stackwire_engine.worker.protocol import (
    AwaitResumedJob,
    BackupDataJob,
    Channel,
    CheckBackupJob,
    CleanUpMoveJob,
    CleanUpRestoreJob,
    DataJob,
    ListBackupsJob,
    PauseJob,
    Reply,
    RestoreJob,
    ResumeJob,
    TakeBackupJob,
    Target,
    VerifyBackupJob,
)
from stackwire_engine.worker.stored_claims import load_claim


def perform_data_job(job: DataJob, channel: Channel) -> Reply:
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
