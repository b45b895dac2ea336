"""Stops the workloads that use some data while the data is restored or moved, and starts them.

The state notes each pause before it begins, so the next command ends a pause that a killed command
has left.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import RLock

from stackwire import StackwireError
from stackwire.graph.dag import in_order, with_ancestors, with_descendants
from stackwire_engine.plan.selection import as_deployed
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.session.targets import target_of
from stackwire_engine.state.notes import Pause
from stackwire_engine.worker.job import (
    AwaitResumedJob,
    CleanUpMoveJob,
    CleanUpRestoreJob,
    Job,
    PauseJob,
    ResumeJob,
    Target,
)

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
        deployed = as_deployed(self._session)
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
        if self._pause == Pause():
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
        startable = [each for each in in_order(as_deployed(session)) if each not in waiting]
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
    def _pause(self) -> Pause:
        return self._session.store.notebook.notes.pause

    def _users_of_moved_data(self) -> set[str]:
        session = self._session
        completions = {each: session.completion(each) for each in session.store.records}
        moved = [
            each for each, completion in completions.items() if completion and completion.moved
        ]
        return with_descendants(as_deployed(session), moved)

    def _clean_up(self, data_id: str, backup_id: str | None) -> None:
        records = self._session.store.records
        if data_id in records:
            job: Job = CleanUpMoveJob(self._target(data_id))
            if backup_id and backup_id in records:
                job = CleanUpRestoreJob(job.target, self._target(backup_id))
            self._session.perform(job).unless_failed()

    def _resume(self, instance_id: str) -> bool:
        """Start the workloads, unless their data is being worked on. Return whether they start."""
        session = self._session
        if instance_id not in self._pause.stopped:
            return False
        if not with_ancestors(as_deployed(session), [instance_id]).isdisjoint(
            self._pause.unfinished
        ):
            return False
        completion = session.completion(instance_id)
        is_user = instance_id in self._users_of_moved_data()
        old = frozenset(completion.postponed if completion and is_user else ())
        session.perform(ResumeJob(self._target(instance_id), old)).unless_failed()
        if not old:
            with self._lock:
                self._note(self._pause.unfinished, {*self._pause.stopped} - {instance_id})
        return True

    def _await(self, instance_id: str, seconds: float) -> None:
        self._session.perform(AwaitResumedJob(self._target(instance_id), seconds)).unless_failed()

    def _stop(self, instance_id: str) -> bool:
        """Return whether the instance has workloads."""
        if not self._session.store.claims_of(instance_id):
            return False
        job = PauseJob(self._target(instance_id))
        return self._session.perform(job).unless_failed().has_workloads

    def _target(self, instance_id: str) -> Target:
        return target_of(self._session, self._resolver, instance_id)

    def _note(self, unfinished: Mapping[str, str | None], stopped: Iterable[str]) -> None:
        notebook = self._session.store.notebook
        pause = Pause(unfinished=dict(unfinished), stopped=sorted(set(stopped)))
        notebook.keep(notebook.notes.model_copy(update={"pause": pause}), self._session.notify)
