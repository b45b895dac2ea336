"""Takes, lists, verifies and restores backups, and pauses workloads while their data changes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from threading import Lock, RLock

from stackwire import Backup, Invalid, StackwireError, suggest
from stackwire.graph.dag import dag_of, in_order, with_ancestors, with_descendants
from stackwire_engine.plan.decisions import deployed_dag
from stackwire_engine.plan.planner import Plan
from stackwire_engine.plan.policy import lost_objects
from stackwire_engine.reporting.events import Confirm, ObjectChange, Refused, Started, Step
from stackwire_engine.session.resolver import Resolver, target_of
from stackwire_engine.session.session import Session
from stackwire_engine.state.metadata import PauseState
from stackwire_engine.worker.protocol import (
    AwaitResumedJob,
    CheckBackupJob,
    CleanUpMoveJob,
    CleanUpRestoreJob,
    Deletion,
    Job,
    ListBackupsJob,
    PauseJob,
    RestoreJob,
    ResumeJob,
    TakeBackupJob,
    Target,
    VerifyBackupJob,
)

_SECONDS_TO_GET_READY = 60


class BackupsBeforeLoss:
    """Takes one backup with each backup instance whose source data the plan deletes or moves."""

    def __init__(self, session: Session, resolver: Resolver, plan: Plan) -> None:
        self._session = session
        self._resolver = resolver
        self._plan = plan
        self._lock = Lock()
        claims = plan.object_index.claims.values()
        self._sources = {backup_id: claim.restores for backup_id, claim in claims if claim.restores}

    def take(self, instance_id: str, deletions: Sequence[Deletion]) -> None:
        """Back up the data that is about to be lost. Call this before an instance is changed.

        The change may delete backed-up data, or stop a backup instance from covering that data.
        """
        with self._lock:
            if instance_id in self._plan.facts.to_destroy:
                # Destroying a backup instance takes a final backup anyway.
                self._sources.pop(instance_id, None)
            for backup_id, source in list(self._sources.items()):
                to_delete = (
                    self._plan.deletions if backup_id == instance_id else {instance_id: deletions}
                )
                unmoved = {
                    other_id: [replace(deletion, is_moved=False) for deletion in own]
                    for other_id, own in to_delete.items()
                }
                lost = lost_objects(self._plan.facts, unmoved)
                present = (
                    loss for loss in lost if loss.action != "missing" or loss.deletion.has_successor
                )
                if any(loss.object.key == source for loss in present):
                    self._take(backup_id)
                    del self._sources[backup_id]

    def _take(self, backup_id: str) -> None:
        session = self._session
        name = session.name(backup_id)
        try:
            target = target_of(session, self._resolver, backup_id)
            session.perform(TakeBackupJob(target, "before-loss")).raise_if_failed()
        except StackwireError as error:
            if name not in self._plan.options.allow_data_loss:
                remedy = (
                    f"Fix {name}, or add `--allow-data-loss {name}` to continue without a backup."
                )
                raise StackwireError(f"{name}: {error.cause}", remedy) from None
            session.notify(f"{name}: {error.cause}")


@dataclass(frozen=True)
class _BackupPair:
    """A backup instance, and the instance whose data it backs up."""

    backup_id: str
    data_id: str | None
    """The id of the instance that holds the data, or None if the data belongs to another graph."""
    label: str


class BackupCommands:
    """Lists, takes, verifies and restores backups.

    `name` is either the instance that holds the data, or its backup instance.
    """

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self._resolver = Resolver(session)
        self._paused = PausedWorkloads(session, self._resolver)
        self._pairs = _pairs_with(session, name)

    def listed(self, *, of_all_sets: bool) -> list[Backup]:
        job = ListBackupsJob(self._target(self._pair.backup_id), of_all_sets)
        return list(self._session.perform(job).raise_if_failed().backups)

    def take(self) -> dict[str, Step]:
        """Take a backup now, with every backup instance that matches the name."""

        def take(backup_id: str) -> str:
            job = TakeBackupJob(self._target(backup_id), "regular")
            backup_name = self._session.perform(job).raise_if_failed().backup_name
            return (
                f"took the backup {backup_name}"
                if backup_name
                else "the data is empty, so nothing is stored"
            )

        return self._perform([pair.backup_id for pair in self._pairs], take)

    def verify(self, name: str | None) -> dict[str, Step]:
        """Test the named backup, or else the newest, by restoring it into a temporary copy."""
        data_id = self._data_id
        backup_id = self._pair.backup_id
        backup = self._named(name) if name else self._candidates()[0]

        def verify(_: str) -> str:
            self._check(backup)
            with self._paused.recovering():
                self._paused.begin(data_id, backup_id)
                job = VerifyBackupJob(self._target(data_id), self._target(backup_id), backup)
                content = self._session.perform(job).raise_if_failed().verified
                self._paused.end(data_id)
            return f"the backup {backup.name} can be restored: {content}"

        return self._perform([backup_id], verify)

    def restore(
        self, name: str | None, allow_data_loss: Collection[str], confirm: Confirm | None
    ) -> dict[str, Step]:
        """Restore the named backup, or else the newest."""
        session = self._session
        data_id = self._data_id
        backup_id = self._pair.backup_id
        if session.is_protected(data_id):
            raise Refused(
                f"'{session.name(data_id)}' is protected, and a restore would replace its data",
                "Remove the instance's `protect: true` first.",
            )
        can_undo = session.ids(allow_data_loss).isdisjoint([data_id, backup_id])
        backup = self._named(name) if name else self._newest()
        reason = f"from the backup {backup.name}" + f" of {backup.source}" * (not backup.is_own)
        change = ObjectChange(self._pair.label, "replace", holds_data=True)
        step = session.step(data_id, "update", "planned", reason, (change,))
        if confirm and not confirm(session.outcome({data_id: step})):
            raise Refused("the restore was not confirmed, so nothing was changed")

        def restore(_: str) -> str:
            self._check(backup)
            with self._paused.recovering():
                self._paused.begin(data_id, backup_id)
                self._paused.stop_users(data_id)
                job = RestoreJob(self._target(data_id), self._target(backup_id), backup, can_undo)
                undo = session.perform(job).raise_if_failed().backup_name
                self._paused.end(data_id)
            return reason + f"\nTo undo this, restore with `--backup {undo}`." * can_undo

        [done] = self._perform([data_id], restore).values()
        return {data_id: replace(done, changes=step.changes if done.ok else ())}

    @property
    def _pair(self) -> _BackupPair:
        if len(self._pairs) > 1:
            names = ", ".join(sorted(self._session.name(pair.backup_id) for pair in self._pairs))
            raise Invalid(
                "this name matches several backup instances", f"Name one of them: {names}."
            )
        return self._pairs[0]

    @property
    def _data_id(self) -> str:
        if self._pair.data_id is None:
            raise Refused(
                f"'{self._session.name(self._pair.backup_id)}' backs up another graph's data, "
                "which cannot be restored or verified from this graph",
                "In the graph that owns the data, add a backup instance with the same bucket, "
                "and restore there with `--backup NAME`.",
            )
        return self._pair.data_id

    def _named(self, name: str) -> Backup:
        stored = {backup.name: backup for backup in self.listed(of_all_sets="/" in name)}
        if name not in stored:
            raise Invalid(f"{self._pair.label} has no backup {name!r}", suggest(name, stored))
        return stored[name]

    def _newest(self) -> Backup:
        """Return the newest backup. Refuse if the data was recreated, since that may be empty."""
        newest, *older = self._candidates()
        earlier = next(
            (backup for backup in older if backup.incarnation != newest.incarnation), None
        )
        if earlier and not newest.is_after_restore:
            raise Refused(
                f"{self._pair.label} was recreated, and its newest backup was taken after that, "
                "so the backup may lack the old data",
                f"Choose `--backup {earlier.name}` for the data from before, or "
                f"`--backup {newest.name}` for the newest.",
            )
        return newest

    def _candidates(self) -> list[Backup]:
        """Return the data's own regular backups, newest first.

        Raises if there is none, or if the newest may belong to another graph.
        """
        listed = self.listed(of_all_sets=False)
        regular = [backup for backup in listed if backup.is_own and not backup.is_before_restore]
        if not regular:
            raise StackwireError(
                f"there is no backup of {self._pair.label}",
                "`--list --all` shows other sources' backups, and `--backup NAME` restores one.",
            )
        if not regular[0].source and self._may_share_its_bucket():
            raise Refused(
                "the newest backup does not record its source, and may belong to another graph",
                f"If it is the right backup, restore it with `--backup {regular[0].name}`.",
            )
        return regular

    def _may_share_its_bucket(self) -> bool:
        store = self._session.store
        sets = [claim for claim in store.claims_of(self._pair.backup_id) if claim.is_backup]
        is_imported = any(claim.parent_key not in store.claims() for claim in sets)
        return is_imported or bool(store.metadata.consumers)

    def _check(self, backup: Backup) -> None:
        targets = self._target(self._data_id), self._target(self._pair.backup_id)
        self._session.perform(CheckBackupJob(*targets, backup)).raise_if_failed()

    def _perform(self, instance_ids: list[str], work: Callable[[str], str]) -> dict[str, Step]:
        """Call `work` for each instance in an apply phase. `work` returns the step's reason."""
        session = self._session

        def step_of(instance_id: str) -> Step:
            session.emit(Started(session.name(instance_id), "update"))
            return session.step(instance_id, "update", "done", work(instance_id))

        return session.phase("apply", dag_of(instance_ids), step_of, lambda _: "update")

    def _target(self, instance_id: str) -> Target:
        return target_of(self._session, self._resolver, instance_id)


class PausedWorkloads:
    """Stops the workloads that use data while the data is restored or moved, and restarts them.

    Each pause is recorded in the state first, so that the next command can end a pause left by a
    killed command. Methods take instance ids.
    """

    def __init__(self, session: Session, resolver: Resolver) -> None:
        self._session = session
        self._resolver = resolver
        self._lock = RLock()

    def begin(self, data_id: str, backup_id: str | None = None) -> None:
        """Record that a restore from `backup_id` starts on an instance's data, or else a move."""
        with self._lock:
            self._save(self._pause.unfinished | {data_id: backup_id}, self._pause.stopped)

    def stop_users(self, data_id: str) -> None:
        """Stop the workloads that are wired to the data, directly or through other instances."""
        deployed = deployed_dag(self._session)
        with self._lock:
            stopped = list(self._pause.stopped)
            self._save(self._pause.unfinished, [*stopped, *with_descendants(deployed, [data_id])])
            users = list(dict.fromkeys(deployed.successors(data_id)))
            for user in users:
                if self._stop(user):
                    stopped.append(user)
                else:
                    users += (
                        dependent
                        for dependent in deployed.successors(user)
                        if dependent not in users
                    )
            if self._stop(data_id):  # A server stops after its clients.
                stopped.append(data_id)
            self._save(self._pause.unfinished, stopped)

    def end(self, data_id: str) -> None:
        """Record that the restore or move of the data has succeeded, and needs no cleanup."""
        with self._lock:
            unfinished = dict(self._pause.unfinished)
            del unfinished[data_id]
            self._save(unfinished, self._pause.stopped)

    def start(self, instance_id: str) -> None:
        """Restart an instance's stopped workloads, once they point to the moved data."""
        if self._resume(instance_id):
            self._await(instance_id, self._session.timeout(instance_id))

    def recover(self) -> None:
        """Clean up after unfinished restores and moves, and restart the stopped workloads."""
        session = self._session
        if self._pause == PauseState():
            return
        records = session.store.records
        self._save(self._pause.unfinished, records.keys() & self._pause.stopped)
        errors = []
        for data_id, backup_id in self._pause.unfinished.items():
            try:
                self._clean_up(data_id, backup_id)
                self.end(data_id)
            except StackwireError as error:
                errors.append(error)

        # The old copy of moved data is outdated, so a workload that still uses it must stay
        # stopped.
        waiting = self._users_of_moved_data()
        startable = [
            instance_id
            for instance_id in in_order(deployed_dag(session))
            if instance_id not in waiting
        ]
        for instance_id in list(filter(self._resume, startable)):
            try:
                self._await(instance_id, _SECONDS_TO_GET_READY)
            except StackwireError as error:
                session.notify(
                    f"{session.name(instance_id)} was restarted, but is not ready: {error.cause}"
                )
        if errors:
            raise errors[0]
        if names := ", ".join(map(session.name, self._pause.stopped)):
            raise StackwireError(
                "the old workloads of these instances stay stopped, because their data has "
                f"moved: {names}",
                "Run the graph to point them to the new copy and start them.",
            )

    def try_to_recover(self) -> None:
        """Call `recover`, and report a failure as a notice: the current command may be the fix."""
        try:
            self.recover()
        except StackwireError as error:
            self._session.notify(f"A restore or a data move is unfinished: {error}")

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Call `recover` when the block ends. If both fail, raise the block's own error."""
        try:
            yield
        except BaseException:
            self.try_to_recover()
            raise
        self.recover()

    @property
    def _pause(self) -> PauseState:
        return self._session.store.metadata.document.pause

    def _users_of_moved_data(self) -> set[str]:
        session = self._session
        completions = {
            instance_id: session.completion(instance_id) for instance_id in session.store.records
        }
        moved = [
            instance_id
            for instance_id, completion in completions.items()
            if completion and completion.moved
        ]
        return with_descendants(deployed_dag(session), moved)

    def _clean_up(self, data_id: str, backup_id: str | None) -> None:
        records = self._session.store.records
        if data_id in records:
            job: Job = CleanUpMoveJob(self._target(data_id))
            if backup_id and backup_id in records:
                job = CleanUpRestoreJob(job.target, self._target(backup_id))
            self._session.perform(job).raise_if_failed()

    def _resume(self, instance_id: str) -> bool:
        """Restart an instance's workloads, unless their data is still being restored or moved.

        Returns whether they were restarted.
        """
        session = self._session
        if instance_id not in self._pause.stopped:
            return False
        if not with_ancestors(deployed_dag(session), [instance_id]).isdisjoint(
            self._pause.unfinished
        ):
            return False
        completion = session.completion(instance_id)
        is_user = instance_id in self._users_of_moved_data()
        old = frozenset(completion.postponed if completion and is_user else ())
        session.perform(ResumeJob(self._target(instance_id), old)).raise_if_failed()
        if not old:
            with self._lock:
                self._save(self._pause.unfinished, {*self._pause.stopped} - {instance_id})
        return True

    def _await(self, instance_id: str, seconds: float) -> None:
        self._session.perform(AwaitResumedJob(self._target(instance_id), seconds)).raise_if_failed()

    def _stop(self, instance_id: str) -> bool:
        """Stop the instance's workloads. Return whether it has any."""
        if not self._session.store.claims_of(instance_id):
            return False
        job = PauseJob(self._target(instance_id))
        return self._session.perform(job).raise_if_failed().has_workloads

    def _target(self, instance_id: str) -> Target:
        return target_of(self._session, self._resolver, instance_id)

    def _save(self, unfinished: Mapping[str, str | None], stopped: Iterable[str]) -> None:
        metadata = self._session.store.metadata
        pause = PauseState(unfinished=dict(unfinished), stopped=sorted(set(stopped)))
        metadata.save(metadata.document.model_copy(update={"pause": pause}), self._session.notify)


def _pairs_with(session: Session, name: str) -> list[_BackupPair]:
    """Return the backup pairs in which the named instance is either the data or the backup."""
    meant = session.ids([name])
    claims = session.store.claims()
    pairs = []
    for backup_id, claim in claims.values():
        data_id, data = claims.get(claim.restores, (None, claim))
        if claim.restores and meant & {backup_id, data_id}:
            pairs.append(_BackupPair(backup_id, data_id, data.label))
    if not pairs:
        raise Invalid(
            f"'{name}' is not a deployed backup instance, and has no deployed backup instance",
            "Add a backup instance, wire it to the data, and run the graph.",
        )
    return pairs
