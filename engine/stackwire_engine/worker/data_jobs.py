"""The jobs that back up, restore and pause. They call claims, and start no Pulumi."""

from stackwire import BackupClaim, Claim, StackwireError
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.job import (
    CleanUpMoveJob,
    CleanUpRestoreJob,
    DataJob,
    ListBackupsJob,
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
            return Reply(summary=_backups(target).take(job.reason, progress))
        case RestoreJob():
            backups = _backups(job.backups)
            data = _data(backups, target)
            return Reply(summary=backups.restore(job.backup, data, progress, can_undo=job.can_undo))
        case VerifyBackupJob():
            backups = _backups(job.backups)
            return Reply(summary=backups.verify(job.backup, _data(backups, target), progress))
        case CleanUpRestoreJob():
            backups = _backups(job.backups)
            backups.clean_up(_data(backups, target), progress)
            return Reply()
        case CleanUpMoveJob():
            for claim in _stored_claims(target):
                if claim.key not in target.moved_keys():
                    claim.clean_up_move(progress)
            return Reply()
        case PauseJob():
            paused = [each.pause(progress) for each in _live_claims(target)]
            return Reply(has_workloads=any(paused))
        case ResumeJob():
            for claim in _live_claims(target):
                claim.resume(progress)
            return Reply()
    raise TypeError(f"{type(job).__name__} is no operation")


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
