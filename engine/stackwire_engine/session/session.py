"""What the parts of one command share: the graph, its state, its keys and its workers."""

import json
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from threading import Semaphore
from typing import Literal, TypeVar

from stackwire import Busy, Graph, Instance, Secret, StackwireError, Unit, Wire
from stackwire.contract.errors import Throttled
from stackwire.contract.modules import import_path, plain_name
from stackwire.contract.provider import KUBERNETES
from stackwire.contract.provider_adapter import ADAPTER_MODULES
from stackwire.contract.secret import CHECKSUM_KEY
from stackwire.contract.unit import providers_of
from stackwire.contract.wire import map_wires
from stackwire.graph.dag import Dag, in_order, relabelled
from stackwire.graph.model import catalogue_of, graph_metadata_of, matching
from stackwire.values.tree import Tree, leaves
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
from stackwire_engine.reporting.history import erase_from_runs
from stackwire_engine.secrets.keyring import Keyring
from stackwire_engine.secrets.state_key import ExportCipher, KeyCopy, StateKey
from stackwire_engine.session.code_digest import CodeDigests
from stackwire_engine.session.location import Exporters, StateLocation, open_backend
from stackwire_engine.session.scheduler import run_dag, slot_released
from stackwire_engine.state import codec
from stackwire_engine.state import sensitive_args as leaks
from stackwire_engine.state.backend import Backend, FolderBackend
from stackwire_engine.state.checkpoint import Checkpoint, Resource
from stackwire_engine.state.lock import EnvironmentLock
from stackwire_engine.state.metadata import RecordSummary, RevisionFiles
from stackwire_engine.state.pulumi_cli import RUN_VARIABLE, PulumiCli
from stackwire_engine.state.record import (
    COMPLETION_TYPE,
    INTENT_TYPE,
    Completion,
    Intent,
    Inventory,
)
from stackwire_engine.state.store import Store
from stackwire_engine.system import Cancellation
from stackwire_engine.tools.catalogue import search_path_for
from stackwire_engine.tools.providers import ProviderInstaller
from stackwire_engine.tools.sources import progress_event
from stackwire_engine.worker.pool import WorkerPool, Workers
from stackwire_engine.worker.protocol import (
    DiscoveryJob,
    Job,
    PreviewJob,
    Reply,
    Target,
    WorkerMessage,
)

# MERGED stackwire_engine.session.roster: The instances that a command knows of: those in the graph, and those in the state.


@dataclass
class GraphState:
    """A graph beside its state. Instances go by id here; names are what users type and read."""

    graph: Graph
    store: Store

    @cached_property
    def instances(self) -> dict[str, Instance]:
        """The graph's instances by id, with wires that go by id too."""

        def by_id(wire: Wire) -> Wire:
            return Wire(self.graph.instances[wire.instance].id, wire.output)

        return {
            each.id: replace(each, inputs=map_wires(each.inputs, by_id))
            for each in self.graph.instances.values()
        }

    @cached_property
    def dag(self) -> Dag:
        """The graph's DAG, by id."""
        ids = {name: each.id for name, each in self.graph.instances.items()}
        return relabelled(self.graph.dag, ids)

    @property
    def owner(self) -> str:
        """The mark on this environment's objects."""
        return f"{self.graph.name}/{self.graph.environment}/{self.store.state_id}"

    def departed(self) -> list[str]:
        """Return the instances that have a stack, and have left the file."""
        return sorted(self.store.stamps.keys() - self.instances.keys())

    def name(self, instance_id: str) -> str:
        if instance_id in self.instances:
            return self.instances[instance_id].name
        return f"{instance_id}.left" if instance_id in self.graph.declared else instance_id

    def names(self, instance_id: str) -> list[str]:
        """Return the instance's name, and the name that it had if it has left the file."""
        record = None if instance_id in self.instances else self.store.records.get(instance_id)
        is_free = record and record.intent.name not in self.graph.instances
        return [self.name(instance_id), *([record.intent.name] if record and is_free else [])]

    def ids(self, names: Iterable[str]) -> set[str]:
        """Return the instances that these names or patterns mean."""
        known = {self.name(each): each for each in (*self.instances, *self.departed())}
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
        """Return what the instance's last finished run has recorded."""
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


# MERGED stackwire_engine.session.session: What the parts of one command share: the graph, its state, its keys and its workers.


T = TypeVar("T")

REMOVED_INSTANCE_TIMEOUT = 15 * 60
_TRIES_WHILE_BUSY = 5
_MAX_BACKOFF_SECONDS = 15
_IDLE_WORKERS_PER_SLOT = 2
"""How many workers may wait without a place. Each still has the memory of a whole Pulumi."""


@dataclass(frozen=True)
class RollbackContext:
    """How a session that goes to an earlier revision differs. Instances go by id."""

    files: Mapping[str, Mapping[Path, Path]]
    """For each instance, where those of its paths are read whose content has changed since."""
    rerun: frozenset[str] = frozenset()
    """The instances that may do their one-off work again."""
    kept: frozenset[str] = frozenset()
    """The instances that do not run, even if their last run failed."""


class _SlotRelease(ExitStack):
    """A waiting worker's leave from its place, which lasts until the context ends."""

    def __init__(self, permits: Semaphore) -> None:
        super().__init__()
        self._permits = permits
        self._is_taken = False

    def take(self) -> None:
        """Step aside, unless too many workers have done so already."""
        if not self._is_taken and self._permits.acquire(blocking=False):
            self._is_taken = True
            self.enter_context(slot_released())
            self.callback(self._permits.release)


@dataclass
class Session(GraphState):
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
    way_back: RollbackContext | None = None
    is_interactive: bool = False
    """A person answers `confirm`, and is shown the plan's data loss first."""

    def __post_init__(self) -> None:
        self._idle_workers = Semaphore(_IDLE_WORKERS_PER_SLOT * self.parallel)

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
        leave = _SlotRelease(self._idle_workers)

        def hear(said: WorkerMessage) -> None:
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
        if reply.needs_pulumi and isinstance(job, DiscoveryJob):
            return self.perform(PreviewJob(job.target, job.call, job.flags))
        return reply

    def for_each(self, dag: Dag, work: Callable[[str], object]) -> None:
        """Do the work for every instance of the DAG, and report nothing. Faults are ignored."""

        def attempt(instance_id: str) -> bool:
            with suppress(StackwireError):
                self.patiently(instance_id, work)
            return True

        run_dag(dag, attempt, self.parallel, self.cancellation, self.cancel)

    def patiently(self, instance_id: str, work: Callable[[str], T]) -> T:
        """Do the work, again and again while its faults are of the passing kind."""
        deadline = time.monotonic() + self.timeout(instance_id)
        for tries in count(1):
            try:
                return work(instance_id)
            except Busy as error:
                pause = min(2**tries / 4, _MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)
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
        return instance.timeout if instance else REMOVED_INSTANCE_TIMEOUT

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


def _why_blocked(node: str, dag: Dag, steps: dict[str, Step]) -> str:
    culprit = next((steps[each] for each in dag.predecessors(node) if not steps[each].ok), None)
    if culprit is None or culprit.reason == "interrupted":
        return "interrupted"
    return f"{culprit.instance} failed" if culprit.result == "failed" else culprit.reason


# MERGED stackwire_engine.session.bare_target: What a worker must know of an instance, as far as the session alone can tell.


def base_target(session: Session, instance_id: str, credentials: dict[str, str]) -> Target:
    """Return the target of a job that needs nothing of the instance's stack."""
    intent = _new_intent(session, instance_id)
    instance = session.instances.get(instance_id)
    declared = providers_of(instance.unit) if instance and not intent.is_lookup else ()
    providers = (*intent.holdings.providers, *declared)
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
        other_objects=_ids_claimed_by_others(session, instance_id)
        if set(providers) - {KUBERNETES}
        else {},
    )


def _ids_claimed_by_others(session: Session, instance_id: str) -> dict[str, str]:
    claims = session.store.claims().values()
    return {
        each.identity: each.label
        for holder, each in claims
        if holder != instance_id and each.identity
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


# MERGED stackwire_engine.session.leak_cleanup: Takes the secrets out of state in which an earlier run stored them in the clear.


def clean_leaked_annotations(session: Session) -> bool:
    """Clean every stack that needs it. Returns whether any has changed."""
    store = session.store
    backend = session.backend
    for stack in store.half_cleaned:
        backend.restore(stack, session.notify)
    exposed: set[str] = set()
    for instance_id in store.suspects:
        if names := backend.clean(store.stack_of(instance_id), session.notify):
            store.drop_cached(instance_id)
            exposed |= names
    for name in sorted(exposed):
        session.notify(
            f"The state held the values of the Secret {name} in the clear, in an annotation. "
            "It is clean now, but "
            "its backups and other checkouts' caches are not: rotate those values."
        )
    return bool(exposed or store.half_cleaned)


def clean_sensitive_values(session: Session) -> None:
    """Clean the stacks whose programs have found a sensitive value stored in the clear."""
    store = session.store
    for instance_id, record in list(store.records.items()):
        if not (record.completion and record.completion.leaked):
            continue
        values = json.loads(session.key.open(record.completion.leaked))
        name = session.name(instance_id)
        session.notify(
            f"The state held plain values of {name} that go into a Secret or a sensitive "
            "attribute. They are encrypted now, and the earlier versions of its stack and its logs "
            "are deleted. Backups, other checkouts and old previews may still have them: "
            "rotate those values."
        )
        erase_from_runs(StateLocation(session.graph).runs, name)
        store.notebook.drop_summary(session.notify)
        stack = store.stack_of(instance_id)
        checkpoint = leaks.with_values_encrypted(session.backend.read(stack), values)
        if checkpoint.has_plaintext:
            checkpoint = _encrypted_by_pulumi(session, stack, checkpoint)
        session.backend.replace_and_drop_history(stack, checkpoint, session.notify)
        store.drop_cached(instance_id)
        store.reload(instance_id)


def _encrypted_by_pulumi(session: Session, stack: str, checkpoint: Checkpoint) -> Checkpoint:
    """Have Pulumi encrypt a checkpoint's new secrets, by storing it in a scratch folder."""
    with TemporaryDirectory(prefix="stackwire-") as folder:
        url = Path(folder).as_uri()
        cli = replace(session.backend.cli, url=url, passphrase=session.key.passphrase)
        scratch = FolderBackend(cli.within(Path(folder, "project")))
        scratch.create(stack)
        scratch.write(stack, checkpoint, session.notify)
        return scratch.read(stack)


# MERGED stackwire_engine.session.reencryption: Encrypts the state under a new passphrase, once a recipient has been removed.
# MERGED
# MERGED Each stack and each note is replaced in one write, and the key keeps its earlier passphrases. So a
# MERGED state that is half done opens, and the next command that takes the lock finishes it.


def reencrypt_state(session: Session) -> bool:
    """Bring the whole state under the newest passphrase. Return whether a stack has changed."""
    store = session.store
    key = session.key = session.keyring.renewed(session.key)
    if not (key.earlier and store.records):
        return False
    behind = [each for each, it in store.records.items() if it.intent.key.public != key.public]
    if behind:
        session.notify("Encrypting the state under a new passphrase, as a recipient was removed.")
        copy = session.keyring.keep(key)
        # A run that was killed may have left an empty stack, which takes only the old passphrase.
        for instance_id in store.stamps.keys() - store.records.keys() - store.damaged.keys():
            store.backend.remove(store.stack_of(instance_id), session.notify)
        if store.notebook.summary.records:
            store.notebook.keep_summary(RecordSummary(), session.notify)
        with ThreadPoolExecutor(session.parallel) as pool:
            list(pool.map(partial(_reencrypt_stack, session, copy), behind))
    # The notes come last: in a pattern's environment, only the stacks hold the new passphrase.
    _reencrypt_metadata(session)
    return bool(behind)


def secrets_in_state(session: Session) -> list[str]:
    """Return a line for each secret that the state shows to a recipient, with how to change it."""
    lines = []
    for instance_id, record in sorted(session.store.records.items()):
        name = session.name(instance_id)
        if generated := sorted(record.intent.generated.keys() - {CHECKSUM_KEY}):
            lines.append(f"{name}: generated {', '.join(generated)}; see `stackwire rotate {name}`")
        if not record.completion or record.intent.is_lookup:
            continue
        lines += [f"{name}: the credential {each}" for each in record.completion.issued]
        args = leaves(codec.decode(record.completion.spec.args))
        sources = {leaf.source for leaf in args if isinstance(leaf, Secret) and leaf.source}
        lines += [f"{name}: {{{kind}: {source}}}" for kind, source in sorted(sources)]
        if record.completion.sealed_args:
            lines.append(f"{name}: the plain values in its args that go into a Secret")
        if any(claim.is_backup for claim in record.holdings.claims):
            lines.append(f"{name}: the key of its backups, if encrypted; change the bucket's login")
    return lines


def _reencrypt_stack(session: Session, copy: KeyCopy, instance_id: str) -> None:
    store = session.store
    stack = store.stack_of(instance_id)
    checkpoint = store.backend.read(stack)
    if checkpoint.deployment.get("pending_operations"):
        checkpoint = checkpoint.unfinished().without(())
    checkpoint = _with_passphrase(
        session.backend_of(instance_id).cli, stack, checkpoint, session.key
    )
    checkpoint = checkpoint.edited(partial(_with_record_reencrypted, session.key, copy))
    store.drop_cached(instance_id)
    session.backend.replace_and_drop_history(stack, checkpoint, session.notify)


def _with_passphrase(
    old: PulumiCli, stack: str, checkpoint: Checkpoint, key: StateKey
) -> Checkpoint:
    """Have Pulumi change the passphrase of a scratch copy, since that takes it several writes."""
    with TemporaryDirectory(prefix="stackwire-") as folder:
        cli = replace(old, url=Path(folder, "state").as_uri()).within(Path(folder))
        scratch = FolderBackend(cli)
        scratch.create(stack, checkpoint)
        command = "stack", "change-secrets-provider", "passphrase", f"--stack={stack}"
        cli.run(*command, stdin=f"{key.passphrase}\n")
        return scratch.read(stack)


def _with_record_reencrypted(key: StateKey, copy: KeyCopy, resource: Resource) -> Resource:
    if resource["type"] not in (INTENT_TYPE, COMPLETION_TYPE):
        return resource
    record = _reencrypted_tree(json.loads(resource["inputs"]["record"]), key, key)
    if resource["type"] == INTENT_TYPE:
        record["key"] = asdict(copy)
    for name in ("sealed_args", "leaked"):
        if record.get(name):
            record[name] = _reencrypted_text(record[name], key, key)
    return resource | {"inputs": {"record": json.dumps(record)}}


def _reencrypted_tree(stored: Tree, key: StateKey, sealer: codec.Cipher) -> Tree:
    def again(marked: Tree) -> Tree:
        if "sealed" not in marked:
            return marked
        return marked | {"sealed": _reencrypted_text(marked["sealed"], key, sealer)}

    return codec.map_tagged(stored, again)


def _reencrypted_text(sealed: str, key: StateKey, sealer: codec.Cipher) -> str:
    return sealed if key.is_newest_for(sealed) else sealer.encrypt(key.open(sealed))


def _reencrypt_metadata(session: Session) -> None:
    notebook = session.store.notebook
    key = session.key
    gone = session.keyring.former_recipients()
    exports = {}
    for name, export in notebook.notes.exports.items():
        recipients = [each for each in export.recipients if each not in gone]
        content = _reencrypted_tree(export.content, key, ExportCipher(key, recipients))
        changes = {"content": content, "recipients": recipients}
        exports[name] = export if content == export.content else export.model_copy(update=changes)
    notebook.keep(notebook.notes.model_copy(update={"exports": exports}), session.notify)
    history = notebook.history
    revisions = [
        each.model_copy(update={"graph": _reencrypted_text(each.graph, key, key)})
        for each in history.revisions
    ]
    if revisions != history.revisions:
        archives = {
            name: _reencrypted_text(it, key, key)
            for name, it in notebook.kept_files.archives.items()
        }
        notebook.keep_files(RevisionFiles(archives=archives), session.notify)
        notebook.keep_history(history.model_copy(update={"revisions": revisions}), session.notify)


# MERGED stackwire_engine.session.startup: Opens a session: finds the state, fetches the tools, and takes the lock.


Access = Literal["read", "look", "write"]
"""To read the state; to look at the world with Pulumi too; or to change either, under the lock."""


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
    """Open a session. With a backend and workers handed in, it needs no Pulumi."""
    environment = location.graph.environment
    with ExitStack() as held:
        if backend is None:
            backend = held.enter_context(
                open_backend(location, emit, runs_programs=access != "read")
            )
        if access == "write" or not location.state_folder:
            location.prepare()
        listing = None
        if access == "write":
            held.enter_context(location.accompanied(emit))
            lock = EnvironmentLock(backend, environment, emit, cancellation.stop.set)
            listing = held.enter_context(lock.held(lock_timeout))
        store = Store(backend, environment, location.cache, listing)
        graph = location.graph_to_run(store)
        if workers is None:
            pool = _pool_for(graph, location, store, cancellation, emit, access)
            workers = held.enter_context(closing(pool))
        session = Session(
            graph,
            store,
            Keyring(graph, emit, location.sandbox_key),
            Exporters(location, emit, held),
            workers,
            cancellation,
            emit,
            parallel,
            location,
            location.confined(graph),
        )
        if access == "write" and (home := location.state_home):
            home.refuse_if_copy(store.state_id)
            home.settle(store.state_id)
        if access != "read":
            # A lost key stops the command here, before any thread asks for it.
            session.key  # noqa: B018
        if (
            access == "write"
            and (store.half_cleaned or store.suspects)
            and clean_leaked_annotations(session)
        ):
            session.store = Store(backend, environment, location.cache)
        if access == "write" and reencrypt_state(session):
            session.store = Store(backend, environment, location.cache)
        if access == "write":
            clean_sensitive_values(session)  # The last run may have been killed.
        yield session
        if access == "write":
            clean_sensitive_values(session)


@contextmanager
def session_for_graph(
    session: Session, graph: Graph, way_back: RollbackContext | None
) -> Iterator[Session]:
    """Yield a session for an earlier graph, under the same lock. The first does no more jobs."""
    session.workers.close()
    location = session.location
    pool = _pool_for(graph, location, session.store, session.cancellation, session.emit, "write")
    with closing(pool):
        confined = location.confined(graph)
        turned = replace(session, graph=graph, workers=pool, confined=confined, way_back=way_back)
        turned.key = session.key
        yield turned


def _units_of(graph: Graph) -> set[type[Unit]]:
    return {instance.unit for instance in graph.instances.values()}


def _recorded_units(graph: Graph, store: Store) -> set[type[Unit]]:
    """Return the units that are deployed and no longer used. Their claims may need their tools."""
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
    variables = location.variables | {RUN_VARIABLE: store.backend.cli.run_id}
    if access != "read":
        units = _units_of(graph) | _recorded_units(graph, store)
        variables["PATH"] = search_path_for(units, lambda step: emit(progress_event(step)))
    declarations = [plain_name(unit.__module__) for unit in _units_of(graph)]
    programs = [unit.program_location.partition(":")[0] for unit in _units_of(graph)]
    path = import_path(catalogue_of(graph).folders)
    preload = [*declarations, *programs, *ADAPTER_MODULES]
    return WorkerPool(variables, path, preload, ProviderInstaller(graph.path.parent), cancellation)
