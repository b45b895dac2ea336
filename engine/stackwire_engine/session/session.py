"""The session of one command: its graph, state, keys and workers.

`open_session` takes the lock and loads the state. `Session.phase` schedules work over the graph,
and `Session.perform` runs one job in a worker.
"""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from secrets import token_hex
from threading import Semaphore
from typing import Literal, TypeVar

from stackwire import Busy, Graph, Instance, StackwireError, Unit, Wire
from stackwire.contract.errors import Throttled
from stackwire.contract.modules import import_path, plain_name
from stackwire.contract.provider_adapter import ADAPTER_MODULES, has_adapter
from stackwire.contract.unit import function_of, providers_of
from stackwire.contract.wire import map_wires
from stackwire.graph.dag import Dag, in_order, relabelled
from stackwire.graph.model import catalogue_of, graph_metadata_of, matching, secret_files
from stackwire.values.tree import Tree
from stackwire_engine.reporting.events import (
    Action,
    Finished,
    Interrupted,
    Listener,
    Logged,
    Notice,
    ObjectChange,
    Outcome,
    Phase,
    PhaseBegan,
    PhaseEnded,
    Progress,
    Refused,
    Result,
    Step,
)
from stackwire_engine.reporting.failures import describe_error
from stackwire_engine.secrets.keyring import Keyring
from stackwire_engine.secrets.state_key import KeyCopy, StateKey
from stackwire_engine.session.code_digest import CodeDigests
from stackwire_engine.session.location import Exporters, StateLocation, open_backend
from stackwire_engine.session.scheduler import run_dag, slot_released
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.lock import EnvironmentLock
from stackwire_engine.state.metadata import ResolvedInstance
from stackwire_engine.state.pulumi_cli import BACKEND_VARIABLE, RUN_VARIABLE
from stackwire_engine.state.record import (
    Completion,
    Intent,
    Inventory,
)
from stackwire_engine.state.store import Store
from stackwire_engine.system import Cancellation
from stackwire_engine.tools.catalogue import find_tool, search_path_for
from stackwire_engine.tools.providers import ProviderInstaller
from stackwire_engine.tools.sources import progress_event
from stackwire_engine.worker.pool import WorkerPool, Workers
from stackwire_engine.worker.protocol import (
    DestroyJob,
    DiscoveryJob,
    Job,
    PreviewJob,
    Reply,
    Target,
    UpdateJob,
    WorkerMessage,
)

T = TypeVar("T")
REMOVED_INSTANCE_TIMEOUT = 15 * 60
Access = Literal["read", "look", "write"]
"""A command's access: `read` the state, also `look` at live objects, or `write` under the lock."""
_TRIES_WHILE_BUSY = 5
_MAX_BACKOFF_SECONDS = 15
_IDLE_WORKERS_PER_SLOT = 2
"""How many workers may wait without a slot, per slot. Each still uses a whole Pulumi's memory."""
_SHARING_WORKERS = 40
"""How many workers may wait for a shared update without a slot."""
_SHAREABLE_JOBS = (PreviewJob, UpdateJob, DestroyJob)


@dataclass
class GraphState:
    """A graph together with its deployed state.

    Methods take instance ids. Names are only for input from, and output to, the user.
    """

    graph: Graph
    store: Store

    @cached_property
    def instances(self) -> dict[str, Instance]:
        """The graph's instances by id. Their wires refer to ids too."""

        def by_id(wire: Wire) -> Wire:
            return Wire(self.graph.instances[wire.instance].id, wire.output)

        return {
            instance.id: replace(instance, inputs=map_wires(instance.inputs, by_id))
            for instance in self.graph.instances.values()
        }

    @cached_property
    def dag(self) -> Dag:
        """The graph's dependency DAG, with instance ids as nodes."""
        ids = {name: instance.id for name, instance in self.graph.instances.items()}
        return relabelled(self.graph.dag, ids)

    @property
    def owner(self) -> str:
        """The ownership marker that this environment puts on its objects."""
        return f"{self.graph.name}/{self.graph.environment}/{self.store.state_id}"

    def removed_ids(self) -> list[str]:
        """Return the ids of the instances that have a stack, but are not in the graph file."""
        return sorted(self.store.ids - self.instances.keys())

    def name(self, instance_id: str) -> str:
        if instance_id in self.instances:
            return self.instances[instance_id].name
        return f"{instance_id}.left" if instance_id in self.graph.declared else instance_id

    def names(self, instance_id: str) -> list[str]:
        """Return the instance's name, plus its deployed name if it is not in the graph file."""
        record = None if instance_id in self.instances else self.store.records.get(instance_id)
        is_free = record and record.intent.name not in self.graph.instances
        return [self.name(instance_id), *([record.intent.name] if record and is_free else [])]

    def ids(self, names: Iterable[str]) -> set[str]:
        """Return the ids of the instances that match these names or patterns."""
        known = {
            self.name(instance_id): instance_id
            for instance_id in (*self.instances, *self.removed_ids())
        }
        return {known[name] for name in matching(names, known)}

    def is_protected(self, instance_id: str) -> bool:
        if instance_id in self.instances:
            return self.instances[instance_id].protect
        return instance_id in self.store.records and self.store.records[instance_id].intent.protect

    def unit_type(self, instance_id: str) -> str:
        if instance := self.instances.get(instance_id):
            return instance.unit.unit_type
        record = self.store.records.get(instance_id)
        return record.intent.unit if record else ""

    def completion(self, instance_id: str) -> Completion | None:
        """Return the record of the instance's last finished run, or None."""
        record = self.store.records.get(instance_id)
        return record.completion if record else None

    def step(
        self,
        instance_id: str,
        action: Action,
        result: Result,
        reason: str,
        changes: tuple[ObjectChange, ...] = (),
    ) -> Step:
        name = self.name(instance_id)
        unit = self.unit_type(instance_id)
        has_left = instance_id not in self.instances
        return Step(name, unit, action, result, reason, changes, left_the_file=has_left)

    def outcome(self, steps: Mapping[str, Step]) -> Outcome:
        by_name = {step.instance: step for step in steps.values()}
        return Outcome(self.graph.name, self.graph.environment, by_name)


@dataclass(frozen=True)
class RollbackContext:
    """The extra settings of a session that rolls back to an earlier revision, by instance id."""

    files: Mapping[str, Mapping[Path, Path]]
    """For each instance, maps each changed file's path to the revision's unpacked copy."""
    instances: Mapping[str, ResolvedInstance]
    """The instances as the revision stores them."""
    rerun: frozenset[str] = frozenset()
    """The instances that may repeat their one-off work, such as Jobs and Helm hooks."""
    kept: frozenset[str] = frozenset()
    """The instances that the rollback leaves as they are, even if their last run failed."""


@dataclass
class Session(GraphState):
    """One command's graph and state, with the keys, workers and scheduler to work on them."""

    keyring: Keyring
    exporters: Exporters
    workers: Workers
    cancellation: Cancellation
    emit: Listener
    parallel: int
    location: StateLocation
    confined: frozenset[str] = frozenset()
    """The ids of the instances that must not reach anything outside the sandbox."""
    key_copy: KeyCopy = field(default_factory=lambda: KeyCopy(public="", sealed=""))
    code: CodeDigests = field(default_factory=CodeDigests)
    rollback: RollbackContext | None = None
    is_interactive: bool = False
    """Whether a person answers `confirm`, after seeing the plan's data loss."""

    def __post_init__(self) -> None:
        self._idle_workers = Semaphore(_IDLE_WORKERS_PER_SLOT * self.parallel)
        self._sharing_workers = Semaphore(_SHARING_WORKERS)
        self._fingerprints: dict[str, str] = {}

    @cached_property
    def key(self) -> StateKey:
        records = list(self.store.records.values())
        return self.keyring.state_key(record.intent.key for record in records)

    @property
    def backend(self) -> Backend:
        """The backend, configured with the state's passphrase, which is needed to write a stack."""
        backend = self.store.backend
        return replace(backend, cli=replace(backend.cli, passphrase=self.key.passphrase))

    def backend_of(self, instance_id: str) -> Backend:
        """Return the backend with the passphrase of one instance's stack, which may be older."""
        record = self.store.records.get(instance_id)
        passphrase = record and self.key.passphrase_for(record.intent.key)
        backend = self.store.backend
        return replace(
            backend, cli=replace(backend.cli, passphrase=passphrase or self.key.passphrase)
        )

    def notify(self, message: str) -> None:
        self.emit(Notice(message))

    def earlier_files(self, instance_id: str) -> Mapping[Path, Path]:
        return self.rollback.files.get(instance_id, {}) if self.rollback else {}

    def earlier_outputs(self, instance_id: str) -> Tree:
        """In a rollback, return the revision's outputs of an instance with a fingerprint."""
        return self.rollback.instances[instance_id].outputs if self.rollback else None

    def fingerprint(self, instance: Instance) -> str:
        """Return the result of the unit's `fingerprint` function, or '' if the unit has none.

        The function is called once in a command. A rollback reads no files.
        """
        if self.rollback:
            return self.rollback.instances[instance.id].fingerprint or ""
        if instance.id not in self._fingerprints:
            function = function_of(instance.unit, "fingerprint")
            folder = self.graph.path.parent
            digest = function(instance.args, folder, secret_files(self.graph)) if function else ""
            self._fingerprints[instance.id] = str(digest)
        return self._fingerprints[instance.id]

    def find_tool(self, name: str) -> Path:
        return find_tool(name, lambda step: self.emit(progress_event(step)))

    def is_kept(self, instance_id: str) -> bool:
        """Whether a rollback leaves the instance as it is. Lookups always run."""
        is_asked = self.rollback is not None and instance_id in self.rollback.kept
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
        """Run a job in a worker, and emit the worker's progress and log lines as events."""
        intent = job.target.intent
        slot = _SlotRelease()
        job = replace(job, may_share=self.parallel > 1 and isinstance(job, _SHAREABLE_JOBS))

        def on_message(message: WorkerMessage) -> None:
            match message.kind:
                case "notice":
                    self.notify(message.text)
                case "progress":
                    self.emit(Progress(intent.name, message.text))
                case "log":
                    self.emit(Logged(intent.name, message.text))
                case "waiting":
                    slot.take(self._idle_workers)
                case "sharing":
                    slot.take(self._sharing_workers)

        with slot:
            reply = self.workers.perform(job, self.timeout(intent.id), on_message)
        if reply.needs_pulumi and isinstance(job, DiscoveryJob):
            return self.perform(PreviewJob(job.target, job.call, job.flags))
        return reply

    def for_each(self, dag: Dag, work: Callable[[str], object]) -> None:
        """Call `work` for each instance in the DAG, without reporting steps. Errors are ignored."""

        def attempt(instance_id: str) -> bool:
            with suppress(StackwireError):
                self.with_retries(instance_id, work)
            return True

        run_dag(dag, attempt, self.parallel, self.cancellation, self.cancel)

    def with_retries(self, instance_id: str, work: Callable[[str], T]) -> T:
        """Call `work` for an instance, and retry with backoff while the server is busy."""
        deadline = time.monotonic() + self.timeout(instance_id)
        for tries in count(1):
            try:
                return work(instance_id)
            except Busy as error:
                pause = min(2**tries / 4, _MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)
                should_retry = isinstance(error, Throttled) or tries < _TRIES_WHILE_BUSY
                if not should_retry or time.monotonic() + pause > deadline:
                    raise
                self.emit(Logged(self.name(instance_id), error.cause))
                self.emit(Progress(self.name(instance_id), "the server is busy; trying again"))
                if self.cancellation.stop.wait(pause):
                    raise
        raise AssertionError("unreachable: the retry loop ends only by returning or raising")

    def timeout(self, instance_id: str) -> int:
        instance = self.instances.get(instance_id)
        return instance.timeout if instance else REMOVED_INSTANCE_TIMEOUT

    def phase(
        self, phase: Phase, dag: Dag, work: Callable[[str], Step], intended: Callable[[str], Action]
    ) -> dict[str, Step]:
        """Run one phase of a command: call `work` for each instance in the DAG, and emit events.

        Returns each instance's step, in dependency order.
        """
        order = in_order(dag)
        steps: dict[str, Step] = {}

        def attempt(instance_id: str) -> bool:
            began = time.monotonic()
            try:
                step = self.with_retries(instance_id, work)
            except Refused:
                raise
            except Exception as error:
                step = self.step(
                    instance_id, intended(instance_id), "failed", describe_error(error)
                )
            steps[instance_id] = step = replace(step, seconds=round(time.monotonic() - began, 2))
            self.emit(Finished(step))
            return step.ok

        self.emit(PhaseBegan(phase, tuple(map(self.name, order))))
        try:
            run_dag(dag, attempt, self.parallel, self.cancellation, self.cancel)
            for node in order:
                if node not in steps:
                    steps[node] = self.step(
                        node, intended(node), "blocked", _why_blocked(node, dag, steps)
                    )
                    self.emit(Finished(steps[node]))
        finally:
            self.emit(PhaseEnded(phase))
        return {node: steps[node] for node in order}


@contextmanager
def open_session(
    location: StateLocation,
    access: Access,
    emit: Listener,
    cancellation: Cancellation,
    parallel: int,
    *,
    backend: Backend | None = None,
    workers: Workers | None = None,
    lock_timeout: float = 0,
) -> Iterator[Session]:
    """Open a session: connect to the backend, take the lock for writing, and load the records.

    Tests can pass `backend` and `workers` to run without Pulumi.
    """
    environment = location.graph.environment
    with ExitStack() as resources:
        if backend is None:
            backend = resources.enter_context(
                open_backend(location, emit, runs_programs=access != "read")
            )
        if access == "write" or not location.state_folder:
            location.prepare()
        listing = None
        if access == "write":
            resources.enter_context(location.while_writing(emit))
            lock = EnvironmentLock(backend, environment, emit, cancellation.stop.set)
            listing = resources.enter_context(lock.held(lock_timeout))
        store = Store(backend, environment, listing)
        graph = location.graph_to_run(store)
        if workers is None:
            pool = _pool_for(graph, location, store, cancellation, emit, access)
            workers = resources.enter_context(closing(pool))
        session = Session(
            graph,
            store,
            Keyring(graph, emit, location.sandbox_key),
            Exporters(location, emit, resources),
            workers,
            cancellation,
            emit,
            parallel,
            location,
            location.confined(graph),
        )
        if access == "write" and (marker := location.location_marker):
            marker.refuse_if_copy(store.state_id)
            marker.mark_current(store.state_id)
        if access != "read":
            # If the key is missing, fail here, before any thread needs it.
            session.key  # noqa: B018
        yield session


@contextmanager
def session_for_graph(
    session: Session, graph: Graph, rollback: RollbackContext | None
) -> Iterator[Session]:
    """Yield a session for another version of the graph, under the same lock.

    The original session's workers are closed, so it cannot run jobs afterwards.
    """
    session.workers.close()
    location = session.location
    pool = _pool_for(graph, location, session.store, session.cancellation, session.emit, "write")
    with closing(pool):
        confined = location.confined(graph)
        other_session = replace(
            session, graph=graph, workers=pool, confined=confined, rollback=rollback
        )
        other_session.key = session.key
        yield other_session


def base_target(session: Session, instance_id: str, credentials: dict[str, str]) -> Target:
    """Build the target for a worker job that does not need the instance's checkpoint."""
    intent = _new_intent(session, instance_id)
    instance = session.instances.get(instance_id)
    declared = providers_of(instance.unit) if instance and not intent.is_lookup else ()
    providers = (*intent.holdings.providers, *declared)
    tracks_by_id = any(not has_adapter(provider.name) for provider in providers)
    return Target(
        credentials=credentials,
        sources=[],
        backend=session.backend_of(instance_id),
        stack=session.store.stack_of(instance_id),
        checkpoint=None,
        intent=intent,
        key=session.key,
        owner=session.owner,
        folder=session.graph.path.parent,
        released=frozenset(),
        providers=providers,
        key_outlasts_state=not graph_metadata_of(session.graph).pattern,
        other_objects=_ids_claimed_by_others(session, instance_id) if tracks_by_id else {},
    )


class _SlotRelease(ExitStack):
    """Releases a worker's concurrency slot while it waits, and takes a slot back on exit."""

    def __init__(self) -> None:
        super().__init__()
        self._is_taken = False

    def take(self, waiting_limit: Semaphore) -> None:
        """Release the slot, unless too many workers are already waiting without one."""
        if not self._is_taken and waiting_limit.acquire(blocking=False):
            self._is_taken = True
            self.enter_context(slot_released())
            self.callback(waiting_limit.release)


def _why_blocked(node: str, dag: Dag, steps: dict[str, Step]) -> str:
    failed_source = next(
        (steps[predecessor] for predecessor in dag.predecessors(node) if not steps[predecessor].ok),
        None,
    )
    if failed_source is None or failed_source.reason == "interrupted":
        return "interrupted"
    return (
        f"{failed_source.instance} failed"
        if failed_source.result == "failed"
        else failed_source.reason
    )


def _ids_claimed_by_others(session: Session, instance_id: str) -> dict[str, str]:
    claims = session.store.claims().values()
    return {
        claim.identity: claim.label
        for holder, claim in claims
        if holder != instance_id and claim.identity
    }


def _new_intent(session: Session, instance_id: str) -> Intent:
    instance = session.instances.get(instance_id)
    record = session.store.records.get(instance_id)
    was_lookup = bool(record and record.intent.is_lookup)
    return Intent(
        id=instance_id,
        name=session.name(instance_id),
        unit=session.unit_type(instance_id),
        is_lookup=instance.unit.is_lookup if instance else was_lookup,
        protect=session.is_protected(instance_id),
        state_id=session.store.state_id,
        key=session.key_copy,
        serial=session.store.serial,
        attempt=token_hex(8),
        holdings=record.holdings if record else Inventory(providers=[]),
        generated=record.intent.generated if record else {},
        cut_off=record.cut_off if record else [],
    )


def _units_of(graph: Graph) -> set[type[Unit]]:
    return {instance.unit for instance in graph.instances.values()}


def _recorded_units(graph: Graph, store: Store) -> set[type[Unit]]:
    """Return the deployed units that the graph no longer uses. Their claims may need tools."""
    types = {record.intent.unit for record in store.records.values()}
    units = set()
    for unit_type in types - {unit.unit_type for unit in _units_of(graph)}:
        with suppress(StackwireError):
            units.add(catalogue_of(graph).unit(unit_type))
    return units


def _pool_for(
    graph: Graph,
    location: StateLocation,
    store: Store,
    cancellation: Cancellation,
    emit: Listener,
    access: Access,
) -> WorkerPool:
    cli = store.backend.cli
    variables = location.variables | {RUN_VARIABLE: cli.run_id, BACKEND_VARIABLE: cli.url}
    if access != "read":
        units = _units_of(graph) | _recorded_units(graph, store)
        variables["PATH"] = search_path_for(units, lambda step: emit(progress_event(step)))
    declarations = [plain_name(unit.__module__) for unit in _units_of(graph)]
    programs = [unit.program_location.partition(":")[0] for unit in _units_of(graph)]
    path = import_path(catalogue_of(graph).folders)
    preload = [*declarations, *programs, *ADAPTER_MODULES]
    return WorkerPool(variables, path, preload, ProviderInstaller(graph.path.parent), cancellation)
