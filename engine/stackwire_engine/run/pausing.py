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
    CleanUpMoveJob,
    CleanUpRestoreJob,
    Job,
    PauseJob,
    ResumeJob,
    Target,
)


class PausedWorkloads:
    """The environment's stopped workloads, and the data that they wait for. Instances go by id."""

    def __init__(self, session: Session, resolver: Resolver) -> None:
        self._session = session
        self._resolver = resolver
        self._lock = RLock()

    def begin(self, data_id: str, backup_id: str = "") -> None:
        """Note that work on an instance's data begins: a move, or a restore by that backup."""
        with self._lock:
            self._note(self._pause.data | {data_id: backup_id}, self._pause.stopped)

    def stop_users(self, data_id: str) -> None:
        """Stop the workloads that are wired to the data, directly or through other objects."""
        deployed = as_deployed(self._session)
        with self._lock:
            stopped = list(self._pause.stopped)
            self._note(self._pause.data, [*stopped, *with_descendants(deployed, [data_id])])
            users = list(dict.fromkeys(deployed.successors(data_id)))
            for user in users:
                if self._stop(user):
                    stopped.append(user)
                else:
                    users += (each for each in deployed.successors(user) if each not in users)
            if self._stop(data_id):  # A server stops after its clients.
                stopped.append(data_id)
            self._note(self._pause.data, stopped)

    def end(self, data_id: str) -> None:
        """Note that the work on the data has succeeded, and has left nothing to clean up."""
        with self._lock:
            data = {each: it for each, it in self._pause.data.items() if each != data_id}
            self._note(data, self._pause.stopped)

    def start(self, instance_id: str) -> None:
        """Start an instance's stopped workloads, unless their data is still being worked on."""
        if instance_id not in self._pause.stopped:
            return
        sources = with_ancestors(as_deployed(self._session), [instance_id])
        if sources.isdisjoint(self._pause.data):
            self._session.perform(ResumeJob(self._target(instance_id))).unless_failed()
            with self._lock:
                self._note(self._pause.data, {*self._pause.stopped} - {instance_id})

    def recover(self) -> None:
        """Clean up after unfinished work on data, and start the stopped workloads."""
        session = self._session
        if self._pause == Pause():
            return
        records = session.store.records
        for data_id, backup_id in self._pause.data.items():
            if data_id in records:
                job: Job = CleanUpMoveJob(self._target(data_id))
                if backup_id in records:
                    job = CleanUpRestoreJob(job.target, self._target(backup_id))
                session.perform(job).unless_failed()
            self.end(data_id)
        self._note({}, records.keys() & self._pause.stopped)

        # The old copy of moved data is outdated, so a workload that still points there must wait.
        deployed = as_deployed(session)
        moved = [each for each, it in records.items() if it.completion and it.completion.moved]
        waiting = with_descendants(deployed, moved)
        for instance_id in in_order(deployed):
            if instance_id not in waiting:
                self.start(instance_id)
        if names := ", ".join(map(session.name, self._pause.stopped)):
            raise StackwireError(
                f"these stay stopped, because their data has moved: {names}",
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

    def _stop(self, instance_id: str) -> bool:
        """Return whether the instance has workloads."""
        if not self._session.store.claims_of(instance_id):
            return False
        job = PauseJob(self._target(instance_id))
        return self._session.perform(job).unless_failed().has_workloads

    def _target(self, instance_id: str) -> Target:
        return target_of(self._session, self._resolver, instance_id)

    def _note(self, data: Mapping[str, str], stopped: Iterable[str]) -> None:
        notebook = self._session.store.notebook
        pause = Pause(data=dict(data), stopped=sorted(set(stopped)))
        notebook.keep(notebook.notes.model_copy(update={"pause": pause}), self._session.notify)
