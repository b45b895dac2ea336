"""What the parts of one command share: the graph, its state, its keys and its workers."""

import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from secrets import token_hex
from typing import Any, TypeVar

from stackwire import Graph, Instance, Wire
from stackwire._errors import Busy, Throttled
from stackwire._graph.model import matching
from stackwire._wire import map_wires
from stackwire_engine.cancellation import Cancellation
from stackwire_engine.dag import Dag
from stackwire_engine.events import (
    Action,
    Finished,
    Listener,
    Logged,
    Notice,
    Outcome,
    Phase,
    PhaseBegan,
    PhaseEnded,
    Progress,
    Refused,
    Result,
    Step,
)
from stackwire_engine.failures import explain
from stackwire_engine.scheduler import work_through
from stackwire_engine.secrets.keyring import Keyring
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.record import Holdings, Intent, KeyCopy
from stackwire_engine.state.store import Store
from stackwire_engine.worker.job import Job, Mode, Reply, Say
from stackwire_engine.worker.pool import WorkerPool

T = TypeVar("T")

DEPARTED_TIMEOUT = 15 * 60
_TRIES_WHILE_BUSY = 5
_LONGEST_PAUSE = 15


@dataclass
class Session:
    """Within a session instances go by id. Names are for what users type and read."""

    graph: Graph
    store: Store
    keyring: Keyring
    workers: WorkerPool
    cancellation: Cancellation
    emit: Listener
    parallel: int
    confined: frozenset[str] = frozenset()
    """The instances that may reach nothing but the sandbox."""
    key_copy: KeyCopy = field(default_factory=lambda: KeyCopy(public="", sealed=""))

    @cached_property
    def instances(self) -> dict[str, Instance]:
        def by_id(wire: Wire) -> Wire:
            return Wire(self.graph.instances[wire.instance].id, wire.output)

        return {
            each.id: replace(each, inputs=map_wires(each.inputs, by_id))
            for each in self.graph.instances.values()
        }

    @cached_property
    def dag(self) -> Dag:
        return Dag(
            {each.id: (wire.instance for wire in each.wires()) for each in self.instances.values()}
        )

    @cached_property
    def key(self) -> StateKey:
        return self.keyring.state_key(
            record.intent.key for record in list(self.store.records.values())
        )

    @property
    def owner(self) -> str:
        return f"{self.graph.name}/{self.graph.environment}/{self.store.state_id}"

    @property
    def backend(self) -> Backend:
        """With the key, which it takes to write a stack."""
        return replace(
            self.store.backend, cli=replace(self.store.backend.cli, passphrase=self.key.passphrase)
        )

    def departed(self) -> list[str]:
        return sorted(self.store.stamps.keys() - self.instances.keys())

    def name(self, instance_id: str) -> str:
        if instance_id in self.instances:
            return self.instances[instance_id].name
        return f"{instance_id}.left" if instance_id in self.graph.declared else instance_id

    def ids(self, names: Iterable[str]) -> set[str]:
        known = {self.name(each): each for each in (*self.instances, *self.departed())}
        return {known[name] for name in matching(names, known)}

    def is_protected(self, instance_id: str) -> bool:
        if instance_id in self.instances:
            return self.instances[instance_id].protect
        return instance_id in self.store.records and self.store.records[instance_id].intent.protect

    def step(
        self, instance_id: str, action: Action, result: Result, reason: str, **more: Any
    ) -> Step:
        instance, record = self.instances.get(instance_id), self.store.records.get(instance_id)
        unit = instance.unit.unit_type if instance else record.intent.unit if record else ""
        return Step(
            self.name(instance_id), unit, action, result, reason, left_the_file=not instance, **more
        )

    def outcome(self, steps: dict[str, Step]) -> Outcome:
        return Outcome(
            self.graph.name,
            self.graph.environment,
            {step.instance: step for step in steps.values()},
        )

    def notify(self, message: str) -> None:
        self.emit(Notice(message))

    def cancel(self) -> None:
        self.cancellation.request()
        killing = self.cancellation.kill.is_set()
        self.notify(
            "Killing what still runs." if killing else "Stopping cleanly. Interrupt again to kill."
        )

    def job(self, mode: Mode, instance_id: str, credentials: dict[str, str], **more: Any) -> Job:
        instance, record = self.instances.get(instance_id), self.store.records.get(instance_id)
        recorded = record and record.intent
        intent = Intent(
            id=instance_id,
            name=self.name(instance_id),
            unit=instance.unit.unit_type if instance else recorded.unit if recorded else "",
            is_lookup=instance.unit.is_lookup
            if instance
            else bool(recorded and recorded.is_lookup),
            protect=self.is_protected(instance_id),
            state_id=self.store.state_id,
            key=self.key_copy,
            serial=self.store.serial,
            attempt=token_hex(8),
            holdings=record.holdings if record else Holdings(),
            generated=recorded.generated if recorded else {},
        )
        stack, checkpoint = self.store.stack_of(instance_id), self.store.checkpoint(instance_id)
        folder = self.graph.path.parent
        more["is_confined"] = instance_id in self.confined
        return Job(
            mode,
            self.backend,
            stack,
            checkpoint,
            intent,
            self.key,
            self.owner,
            folder,
            credentials,
            **more,
        )

    def perform(self, job: Job) -> Reply:
        def hear(said: Say) -> None:
            if said.kind == "notice":
                self.notify(said.text)
            else:
                self.emit(
                    (Progress if said.kind == "progress" else Logged)(job.intent.name, said.text)
                )

        reply = self.workers.perform(job, self._timeout(job.intent.id), hear)
        if reply.needs_pulumi:
            return self.perform(replace(job, mode="preview"))
        return reply

    def patiently(self, instance_id: str, work: Callable[[str], T]) -> T:
        """Do the work, again and again while its faults are of the passing kind."""
        deadline = time.monotonic() + self._timeout(instance_id)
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

    def _timeout(self, instance_id: str) -> int:
        instance = self.instances.get(instance_id)
        return instance.timeout if instance else DEPARTED_TIMEOUT

    def phase(
        self, phase: Phase, dag: Dag, work: Callable[[str], Step], intended: Callable[[str], Action]
    ) -> dict[str, Step]:
        """Do the work for every instance in the DAG. Returns a step for each, in order."""
        order = dag.in_order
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
    culprit = next((steps[each] for each in dag.before[node] if not steps[each].ok), None)
    if culprit is None or culprit.reason == "interrupted":
        return "interrupted"
    return f"{culprit.instance} failed" if culprit.result == "failed" else culprit.reason
