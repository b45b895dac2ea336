"""What the parts of one command share: the graph, its state, its keys and its workers."""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from threading import Semaphore
from typing import TypeVar

from stackwire import Busy, StackwireError
from stackwire.contract.errors import Throttled
from stackwire.graph.dag import Dag, in_order
from stackwire_engine.reporting.events import (
    Action,
    Finished,
    Interrupted,
    Listener,
    Logged,
    Notice,
    Outcome,
    Phase,
    PhaseBegan,
    PhaseEnded,
    Progress,
    Refused,
    Step,
)
from stackwire_engine.reporting.failures import explain
from stackwire_engine.secrets.keyring import Keyring
from stackwire_engine.secrets.state_key import KeyCopy, StateKey
from stackwire_engine.session.backends import Exporters
from stackwire_engine.session.code_digest import CodeDigests
from stackwire_engine.session.roster import Roster
from stackwire_engine.session.scheduler import stepping_aside, work_through
from stackwire_engine.session.state_location import StateLocation
from stackwire_engine.state.backend import Backend
from stackwire_engine.system.cancellation import Cancellation
from stackwire_engine.worker.job import Job, PreviewJob, SurveyJob
from stackwire_engine.worker.pool import Workers
from stackwire_engine.worker.replies import Reply, Say

T = TypeVar("T")

DEPARTED_TIMEOUT = 15 * 60
_TRIES_WHILE_BUSY = 5
_LONGEST_PAUSE = 15
_IDLE_WORKERS_PER_PLACE = 2
"""How many workers may wait without a place. Each still has the memory of a whole Pulumi."""


@dataclass(frozen=True)
class WayBack:
    """How a session that goes to an earlier revision differs. Instances go by id."""

    files: Mapping[str, Mapping[Path, Path]]
    """For each instance, where those of its paths are read whose content has changed since."""
    rerun: frozenset[str] = frozenset()
    """The instances that may do their one-off work again."""
    kept: frozenset[str] = frozenset()
    """The instances that do not run, even if their last run failed."""


class _Leave(ExitStack):
    """A waiting worker's leave from its place, which lasts until the context ends."""

    def __init__(self, permits: Semaphore) -> None:
        super().__init__()
        self._permits = permits
        self._is_taken = False

    def take(self) -> None:
        """Step aside, unless too many workers have done so already."""
        if not self._is_taken and self._permits.acquire(blocking=False):
            self._is_taken = True
            self.enter_context(stepping_aside())
            self.callback(self._permits.release)


@dataclass
class Session(Roster):
    """A roster, with all that it takes to work on its instances."""

    keyring: Keyring
    exporters: Exporters
    workers: Workers
    cancellation: Cancellation
    emit: Listener
    parallel: int
    location: StateLocation
    confined: frozenset[str] = frozenset()
    """The instances that may reach nothing but the sandbox."""
    key_copy: KeyCopy = field(default_factory=lambda: KeyCopy(public="", sealed=""))
    code: CodeDigests = field(default_factory=CodeDigests)
    way_back: WayBack | None = None
    is_interactive: bool = False
    """A person answers `confirm`, and is shown the plan's data loss first."""

    def __post_init__(self) -> None:
        self._idle_workers = Semaphore(_IDLE_WORKERS_PER_PLACE * self.parallel)

    @cached_property
    def key(self) -> StateKey:
        records = list(self.store.records.values())
        return self.keyring.state_key(record.intent.key for record in records)

    @property
    def backend(self) -> Backend:
        """The backend with the state's key, which it takes to write a stack."""
        backend = self.store.backend
        return replace(backend, cli=replace(backend.cli, passphrase=self.key.passphrase))

    def backend_of(self, instance_id: str) -> Backend:
        """Return the backend with the passphrase of one stack, which may be an earlier one."""
        record = self.store.records.get(instance_id)
        passphrase = record and self.key.passphrase_for(record.intent.key)
        backend = self.store.backend
        return replace(
            backend, cli=replace(backend.cli, passphrase=passphrase or self.key.passphrase)
        )

    def notify(self, message: str) -> None:
        self.emit(Notice(message))

    def earlier_files(self, instance_id: str) -> Mapping[Path, Path]:
        return self.way_back.files.get(instance_id, {}) if self.way_back else {}

    def is_kept(self, instance_id: str) -> bool:
        """Whether a rollback leaves the instance as it is. A lookup still looks."""
        is_asked = self.way_back is not None and instance_id in self.way_back.kept
        instance = self.instances.get(instance_id)
        return bool(
            is_asked and instance and not instance.unit.is_lookup and self.completion(instance_id)
        )

    def unless_interrupted(self, outcome: Outcome) -> Outcome:
        if self.cancellation.stop.is_set():
            raise Interrupted(outcome)
        return outcome

    def cancel(self) -> None:
        self.cancellation.request()
        killing = self.cancellation.kill.is_set()
        self.notify(
            "Killing what still runs." if killing else "Stopping cleanly. Interrupt again to kill."
        )

    def perform(self, job: Job) -> Reply:
        """Have a worker do the job, and pass on what it says meanwhile."""
        intent = job.target.intent
        leave = _Leave(self._idle_workers)

        def hear(said: Say) -> None:
            match said.kind:
                case "notice":
                    self.notify(said.text)
                case "progress":
                    self.emit(Progress(intent.name, said.text))
                case "log":
                    self.emit(Logged(intent.name, said.text))
                case "waiting":
                    leave.take()

        with leave:
            reply = self.workers.perform(job, self.timeout(intent.id), hear)
        if reply.needs_pulumi and isinstance(job, SurveyJob):
            return self.perform(PreviewJob(job.target, job.call, job.flags))
        return reply

    def for_each(self, dag: Dag, work: Callable[[str], object]) -> None:
        """Do the work for every instance of the DAG, and report nothing. Faults are ignored."""

        def attempt(instance_id: str) -> bool:
            with suppress(StackwireError):
                self.patiently(instance_id, work)
            return True

        work_through(dag, attempt, self.parallel, self.cancellation, self.cancel)

    def patiently(self, instance_id: str, work: Callable[[str], T]) -> T:
        """Do the work, again and again while its faults are of the passing kind."""
        deadline = time.monotonic() + self.timeout(instance_id)
        for tries in count(1):
            try:
                return work(instance_id)
            except Busy as error:
                pause = min(2**tries / 4, _LONGEST_PAUSE) * random.uniform(0.5, 1)
                is_worth_it = isinstance(error, Throttled) or tries < _TRIES_WHILE_BUSY
                if not is_worth_it or time.monotonic() + pause > deadline:
                    raise
                self.emit(Logged(self.name(instance_id), error.cause))
                self.emit(Progress(self.name(instance_id), "the server is busy; trying again"))
                if self.cancellation.stop.wait(pause):
                    raise
        raise AssertionError("the tries never end")

    def timeout(self, instance_id: str) -> int:
        instance = self.instances.get(instance_id)
        return instance.timeout if instance else DEPARTED_TIMEOUT

    def phase(
        self, phase: Phase, dag: Dag, work: Callable[[str], Step], intended: Callable[[str], Action]
    ) -> dict[str, Step]:
        """Do the work for every instance in the DAG. Returns a step for each, in order."""
        order = in_order(dag)
        steps: dict[str, Step] = {}

        def attempt(instance_id: str) -> bool:
            began = time.monotonic()
            try:
                step = self.patiently(instance_id, work)
            except Refused:
                raise
            except Exception as error:
                step = self.step(instance_id, intended(instance_id), "failed", explain(error))
            steps[instance_id] = step = replace(step, seconds=round(time.monotonic() - began, 2))
            self.emit(Finished(step))
            return step.ok

        self.emit(PhaseBegan(phase, tuple(map(self.name, order))))
        try:
            work_through(dag, attempt, self.parallel, self.cancellation, self.cancel)
            for node in order:
                if node not in steps:
                    steps[node] = self.step(
                        node, intended(node), "blocked", _why_blocked(node, dag, steps)
                    )
                    self.emit(Finished(steps[node]))
        finally:
            self.emit(PhaseEnded(phase))
        return {node: steps[node] for node in order}


def _why_blocked(node: str, dag: Dag, steps: dict[str, Step]) -> str:
    culprit = next((steps[each] for each in dag.predecessors(node) if not steps[each].ok), None)
    if culprit is None or culprit.reason == "interrupted":
        return "interrupted"
    return f"{culprit.instance} failed" if culprit.result == "failed" else culprit.reason
