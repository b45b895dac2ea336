"""Takes backups before a loss and on request, and lists, verifies and restores backups."""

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

# MERGED stackwire_engine.run.pausing: Stops the workloads that use some data while the data is restored or moved, and starts them.
# MERGED
# MERGED The state notes each pause before it begins, so the next command ends a pause that a killed command
# MERGED has left.


_SECONDS_TO_GET_READY = 60


class PausedWorkloads:
    """The environment's stopped workloads, and the data that they wait for. Instances go by id."""

    def __init__(self, session: Session, resolver: Resolver) -> None:
        self._session = session
        self._resolver = resolver
        self._lock = RLock()

    def begin(self, data_id: str, backup_id: str | None = None) -> None:
        """Note that work on an instance's data begins: a move, or a restore by that backup."""
        with self._lock:
            self._note(self._pause.unfinished | {data_id: backup_id}, self._pause.stopped)

    def stop_users(self, data_id: str) -> None:
        """Stop the workloads that are wired to the data, directly or through other objects."""
        deployed = deployed_dag(self._session)
        with self._lock:
            stopped = list(self._pause.stopped)
            self._note(self._pause.unfinished, [*stopped, *with_descendants(deployed, [data_id])])
            users = list(dict.fromkeys(deployed.successors(data_id)))
            for user in users:
                if self._stop(user):
                    stopped.append(user)
                else:
                    users += (each for each in deployed.successors(user) if each not in users)
            if self._stop(data_id):  # A server stops after its clients.
                stopped.append(data_id)
            self._note(self._pause.unfinished, stopped)

    def end(self, data_id: str) -> None:
        """Note that the work on the data has succeeded, and has left nothing to clean up."""
        with self._lock:
            unfinished = dict(self._pause.unfinished)
            del unfinished[data_id]
            self._note(unfinished, self._pause.stopped)

    def start(self, instance_id: str) -> None:
        """Start an instance's stopped workloads once a run has pointed them to the moved data."""
        if self._resume(instance_id):
            self._await(instance_id, self._session.timeout(instance_id))

    def recover(self) -> None:
        """Clean up after unfinished work on data, and start the stopped workloads."""
        session = self._session
        if self._pause == PauseState():
            return
        records = session.store.records
        self._note(self._pause.unfinished, records.keys() & self._pause.stopped)
        errors = []
        for data_id, backup_id in self._pause.unfinished.items():
            try:
                self._clean_up(data_id, backup_id)
                self.end(data_id)
            except StackwireError as error:
                errors.append(error)

        # The old copy of moved data is outdated, so a workload that still points there must wait.
        waiting = self._users_of_moved_data()
        startable = [each for each in in_order(deployed_dag(session)) if each not in waiting]
        for instance_id in list(filter(self._resume, startable)):
            try:
                self._await(instance_id, _SECONDS_TO_GET_READY)
            except StackwireError as error:
                session.notify(
                    f"{session.name(instance_id)} is started, and not ready: {error.cause}"
                )
        if errors:
            raise errors[0]
        if names := ", ".join(map(session.name, self._pause.stopped)):
            raise StackwireError(
                f"the old workloads of these stay stopped, because their data has moved: {names}",
                "Run the graph, which points them to the new copy and starts them.",
            )

    def try_to_recover(self) -> None:
        """Like `recover`, but only report a failure. The command may be the failure's repair."""
        try:
            self.recover()
        except StackwireError as error:
            self._session.notify(f"A restore or a move is unfinished: {error}")

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Recover at the end of the context. An error of the context itself comes first."""
        try:
            yield
        except BaseException:
            self.try_to_recover()
            raise
        self.recover()

    @property
    def _pause(self) -> PauseState:
        return self._session.store.notebook.notes.pause

    def _users_of_moved_data(self) -> set[str]:
        session = self._session
        completions = {each: session.completion(each) for each in session.store.records}
        moved = [
            each for each, completion in completions.items() if completion and completion.moved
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
        """Start the workloads, unless their data is being worked on. Return whether they start."""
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
                self._note(self._pause.unfinished, {*self._pause.stopped} - {instance_id})
        return True

    def _await(self, instance_id: str, seconds: float) -> None:
        self._session.perform(AwaitResumedJob(self._target(instance_id), seconds)).raise_if_failed()

    def _stop(self, instance_id: str) -> bool:
        """Return whether the instance has workloads."""
        if not self._session.store.claims_of(instance_id):
            return False
        job = PauseJob(self._target(instance_id))
        return self._session.perform(job).raise_if_failed().has_workloads

    def _target(self, instance_id: str) -> Target:
        return target_of(self._session, self._resolver, instance_id)

    def _note(self, unfinished: Mapping[str, str | None], stopped: Iterable[str]) -> None:
        notebook = self._session.store.notebook
        pause = PauseState(unfinished=dict(unfinished), stopped=sorted(set(stopped)))
        notebook.keep(notebook.notes.model_copy(update={"pause": pause}), self._session.notify)


# MERGED stackwire_engine.run.backups: Takes backups before a loss and on request, and lists, verifies and restores backups.


class BackupsBeforeLoss:
    """Has each backup instance take one backup, if the plan deletes or moves its source."""

    def __init__(self, session: Session, resolver: Resolver, plan: Plan) -> None:
        self._session = session
        self._resolver = resolver
        self._plan = plan
        self._lock = Lock()
        claims = plan.inventory.claims.values()
        self._sources = {taker: claim.restores for taker, claim in claims if claim.restores}

    def take(self, instance_id: str, deletions: Sequence[Deletion]) -> None:
        """Call this before an instance changes: it may delete a source, or stop backing one up."""
        with self._lock:
            if instance_id in self._plan.facts.going:
                self._sources.pop(instance_id, None)  # Its claim takes a last backup.
            for taker, source in list(self._sources.items()):
                doomed = self._plan.deletions if taker == instance_id else {instance_id: deletions}
                unmoved = {
                    each: [replace(it, is_moved=False) for it in own]
                    for each, own in doomed.items()
                }
                lost = lost_objects(self._plan.facts, unmoved)
                present = (it for it in lost if it.action != "missing" or it.deletion.has_successor)
                if any(each.object.key == source for each in present):
                    self._take(taker)
                    del self._sources[taker]

    def _take(self, taker: str) -> None:
        session = self._session
        name = session.name(taker)
        try:
            target = target_of(session, self._resolver, taker)
            session.perform(TakeBackupJob(target, "before-loss")).raise_if_failed()
        except StackwireError as error:
            if name not in self._plan.options.allow_data_loss:
                remedy = f"Fix {name}, or add `--allow-data-loss {name}` to go on without."
                raise StackwireError(f"{name}: {error.cause}", remedy) from None
            session.notify(f"{name}: {error.cause}")


@dataclass(frozen=True)
class _BackupPair:
    """An instance that takes backups, and the instance that has the data."""

    backup_id: str
    data_id: str | None
    """None if the data is another graph's."""
    label: str


class BackupCommands:
    """The commands for the backups of one instance, which is the data's or the backup's."""

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self._resolver = Resolver(session)
        self._paused = PausedWorkloads(session, self._resolver)
        self._pairs = _pairs_with(session, name)

    def listed(self, *, of_all_sets: bool) -> list[Backup]:
        job = ListBackupsJob(self._target(self._pair.backup_id), of_all_sets)
        return list(self._session.perform(job).raise_if_failed().backups)

    def take(self) -> dict[str, Step]:
        """Have each of the instance's backups take a backup."""

        def take(backup_id: str) -> str:
            job = TakeBackupJob(self._target(backup_id), "regular")
            backup_name = self._session.perform(job).raise_if_failed().backup_name
            return (
                f"took the backup {backup_name}"
                if backup_name
                else "the data is empty, so nothing is stored"
            )

        return self._perform([each.backup_id for each in self._pairs], take)

    def verify(self, name: str | None) -> dict[str, Step]:
        """Load the backup of that name, or else the newest, into a scratch copy."""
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
        """Restore the backup of that name, or else the newest."""
        session = self._session
        data_id = self._data_id
        backup_id = self._pair.backup_id
        if session.is_protected(data_id):
            raise Refused(
                f"'{session.name(data_id)}' is protected, and this would replace its data",
                "Remove its `protect: true` first.",
            )
        can_undo = session.ids(allow_data_loss).isdisjoint([data_id, backup_id])
        backup = self._named(name) if name else self._newest()
        reason = f"from the backup {backup.name}" + f" of {backup.source}" * (not backup.is_own)
        change = ObjectChange(self._pair.label, "replace", holds_data=True)
        step = session.step(data_id, "update", "planned", reason, (change,))
        if confirm and not confirm(session.outcome({data_id: step})):
            raise Refused("not confirmed; nothing was changed")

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
            names = ", ".join(sorted(self._session.name(each.backup_id) for each in self._pairs))
            raise Invalid("there are several sets of backups", f"Name one of: {names}.")
        return self._pairs[0]

    @property
    def _data_id(self) -> str:
        if self._pair.data_id is None:
            raise Refused(
                f"'{self._session.name(self._pair.backup_id)}' backs up another graph's data",
                "Wire a backup with the same bucket in that graph, and restore there by name.",
            )
        return self._pair.data_id

    def _named(self, name: str) -> Backup:
        stored = {each.name: each for each in self.listed(of_all_sets="/" in name)}
        if name not in stored:
            raise Invalid(f"{self._pair.label} has no backup {name!r}", suggest(name, stored))
        return stored[name]

    def _newest(self) -> Backup:
        """Return the newest backup, unless that may be of data that a loss has emptied."""
        newest, *older = self._candidates()
        earlier = next((each for each in older if each.incarnation != newest.incarnation), None)
        if earlier and not newest.is_after_restore:
            raise Refused(
                f"{self._pair.label} has been made anew, and the newest backup is from after that",
                f"Choose `--backup {earlier.name}` for the data from before, or "
                f"`--backup {newest.name}` for the newest.",
            )
        return newest

    def _candidates(self) -> list[Backup]:
        """Return the data's regular backups, newest first. The first may be loaded unnamed."""
        listed = self.listed(of_all_sets=False)
        regular = [each for each in listed if each.is_own and not each.is_before_restore]
        if not regular:
            raise StackwireError(
                f"there is no backup of {self._pair.label}",
                "`--list --all` shows other sources' backups, and `--backup NAME` restores one.",
            )
        if not regular[0].source and self._may_share_its_bucket():
            raise Refused(
                "the newest backup records no source, and may be another graph's",
                f"If it is the right one, restore it with `--backup {regular[0].name}`.",
            )
        return regular

    def _may_share_its_bucket(self) -> bool:
        store = self._session.store
        sets = [each for each in store.claims_of(self._pair.backup_id) if each.is_backup]
        is_imported = any(each.parent_key not in store.claims() for each in sets)
        return is_imported or bool(store.notebook.readerships)

    def _check(self, backup: Backup) -> None:
        targets = self._target(self._data_id), self._target(self._pair.backup_id)
        self._session.perform(CheckBackupJob(*targets, backup)).raise_if_failed()

    def _perform(self, instance_ids: list[str], work: Callable[[str], str]) -> dict[str, Step]:
        """Do the work for each instance. The work returns the reason in the instance's step."""
        session = self._session

        def step_of(instance_id: str) -> Step:
            session.emit(Started(session.name(instance_id), "update"))
            return session.step(instance_id, "update", "done", work(instance_id))

        return session.phase("apply", dag_of(instance_ids), step_of, lambda _: "update")

    def _target(self, instance_id: str) -> Target:
        return target_of(self._session, self._resolver, instance_id)


def _pairs_with(session: Session, name: str) -> list[_BackupPair]:
    """Return the pairs that have the instance, on either side."""
    meant = session.ids([name])
    claims = session.store.claims()
    pairs = []
    for backup_id, claim in claims.values():
        data_id, data = claims.get(claim.restores, (None, claim))
        if claim.restores and meant & {backup_id, data_id}:
            pairs.append(_BackupPair(backup_id, data_id, data.label))
    if not pairs:
        raise Invalid(
            f"'{name}' is neither a backup that is deployed, nor data that has a backup",
            "Wire a backup unit to the data, and run the graph.",
        )
    return pairs
