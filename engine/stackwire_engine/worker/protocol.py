"""What the engine asks of a worker: one type of job for each operation."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Event, Lock
from typing import Literal

from stackwire import Backup, BackupReason, Content, Provider, RunFlags, StackwireError
from stackwire.catalogue.definitions import UnitReference
from stackwire.contract.context import ProgramResult, ReadinessWait
from stackwire.contract.wire import Wiring
from stackwire.values.redaction import redact
from stackwire.values.tree import Tree
from stackwire_engine.reporting.events import FieldChange, ObjectChange
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.state import codec
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.record import Intent, Spec, StoredClaim

# MERGED stackwire_engine.worker.job: What the engine asks of a worker: one type of job for each operation.


STOP = "stop"
"""Sent while a job runs, to end it cleanly."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """The instance that a job is about: its stack, and the way to its objects."""

    backend: Backend
    stack: str
    checkpoint: Checkpoint | None
    """None if the stack does not exist yet."""
    intent: Intent
    """With the holdings and the generated secrets of earlier runs."""
    key: StateKey
    owner: str
    folder: Path
    credentials: dict[str, str] = field(repr=False)
    sources: list[Tree]
    """The present outputs of the instances that it was deployed from."""
    released: frozenset[str]
    """The keys of objects that have passed to another instance."""
    providers: tuple[Provider, ...] = ()
    """Those that the state names, and then those that the unit declares now."""
    known: frozenset[str] = frozenset()
    """The keys of all claims in the state."""
    reserved: Mapping[str, str] = field(default_factory=dict)
    """The keys of objects that other instances of the graph make, with those instances' names."""
    other_objects: Mapping[str, str] = field(default_factory=dict)
    """The labels of the other instances' objects that go by id, by their identities."""
    is_claims_only: bool = False
    """The instance does not run. Only its claims matter, whoever holds those objects now."""
    access_may_be_repaired: bool = False
    """An instance that is still to run may repair the way to this one's objects."""
    key_outlasts_state: bool = True
    """The secrets file has the state's key."""

    def deployed_keys(self) -> set[str]:
        """Return the keys of the objects of the instance's last finished run."""
        record = self.checkpoint and self.checkpoint.record()
        claims = record.completion.holdings.claims if record and record.completion else []
        return {each.key for each in claims}

    def moved_keys(self) -> list[str]:
        """Return the keys of the old objects whose data an earlier run has moved."""
        record = self.checkpoint and self.checkpoint.record()
        return record.completion.moved if record and record.completion else []

    def recorded_outputs(self) -> Tree:
        """Return the outputs of the instance's last finished run. Empty if there was none."""
        record = self.checkpoint and self.checkpoint.record()
        if not (record and record.completion):
            return {}
        return codec.decode(record.completion.outputs, lambda: self.key)


@dataclass(frozen=True)
class ProgramCall:
    """A unit, with the values that its program is given."""

    unit: UnitReference
    args: Tree
    inputs: Tree
    spec: Spec
    depends_on: list[str]
    result: ProgramResult | None = None
    """A lookup has run already, and only these are to be recorded."""


@dataclass(frozen=True)
class Job:
    """The base of all jobs."""

    target: Target

    @property
    def credentials(self) -> dict[str, str]:
        return self.target.credentials


@dataclass(frozen=True)
class ProgramJob(Job):
    """The base of the jobs that run the unit's program."""

    call: ProgramCall
    flags: RunFlags


class DiscoveryJob(ProgramJob):
    """Run the program without Pulumi, for its claims and for the outputs that are known already."""


class PreviewJob(ProgramJob):
    """Have Pulumi say what the program would change."""


@dataclass(frozen=True)
class UpdateJob(ProgramJob):
    """Have Pulumi apply the program."""

    permitted: frozenset[str]
    """The keys of the objects that the policy lets the job delete."""
    retained: frozenset[str]
    """The keys of the objects that the job lets go of, and leaves in place."""
    postponed: frozenset[str]
    """The keys of objects that it no longer declares, and must hold on to for now."""


class ListDeletionsJob(Job):
    """Find what destroying the instance would delete."""


@dataclass(frozen=True)
class CleanupJob(Job):
    """Delete the postponed objects, or leave them in place. Pulumi has let go of them already."""

    flags: RunFlags
    permitted: frozenset[str]
    retained: frozenset[str]
    postponed: frozenset[str] = frozenset()


class DestroyJob(CleanupJob):
    """Delete all of the instance's objects, and then its stack."""


@dataclass(frozen=True)
class DriftJob(Job):
    """Compare the instance's objects with what was applied."""

    asks_providers: bool
    """Also read the resources that only their providers can find."""


class DataJob(Job):
    """The base of the jobs that back up, restore and pause."""


@dataclass(frozen=True)
class ListBackupsJob(DataJob):
    """List the backups that a backup instance can restore."""

    of_all_sets: bool


@dataclass(frozen=True)
class TakeBackupJob(DataJob):
    """Have a backup instance take a backup."""

    reason: BackupReason


@dataclass(frozen=True)
class BackupDataJob(DataJob):
    """The base of the jobs in which a backup instance works on the target's data."""

    backups: Target

    @property
    def credentials(self) -> dict[str, str]:
        return self.target.credentials | self.backups.credentials


@dataclass(frozen=True)
class CheckBackupJob(BackupDataJob):
    """See that a backup is whole and can be opened, and change nothing."""

    backup: Backup


@dataclass(frozen=True)
class VerifyBackupJob(BackupDataJob):
    """Load a backup into a scratch copy beside the data, and remove the copy."""

    backup: Backup


@dataclass(frozen=True)
class RestoreJob(BackupDataJob):
    """Replace the data with a backup's."""

    backup: Backup
    can_undo: bool


class CleanUpRestoreJob(BackupDataJob):
    """Clean up after a restore that has failed or was killed."""


class CleanUpMoveJob(DataJob):
    """Clean up after a move that has failed or was killed."""


class PauseJob(DataJob):
    """Stop the instance's workloads."""


@dataclass(frozen=True)
class ResumeJob(DataJob):
    """Start the instance's stopped workloads."""

    excluded_keys: frozenset[str]
    """The keys of old workloads that must stay stopped."""


@dataclass(frozen=True)
class AwaitResumedJob(DataJob):
    """Wait until the instance's workloads are ready, for at most that many seconds."""

    seconds: float


@dataclass(frozen=True)
class LookupJob(Job):
    """Run a lookup that asks providers."""

    unit: UnitReference
    args: Tree
    inputs: Tree
    known: dict[str, str]
    """The identity of what it has found before."""


@dataclass(frozen=True)
class OfflineCall:
    """An instance whose program is to run with no cluster, as for `render`."""

    name: str
    id: str
    unit: UnitReference
    args: Tree
    wiring: dict[str, Wiring]


# MERGED stackwire_engine.worker.replies: What a worker tells the engine.


@dataclass(frozen=True)
class Deletion:
    """An object that a job would delete or replace, or data that the job finds missing."""

    object: Content
    action: Literal["delete", "replace", "missing"] = "delete"
    fields: tuple[FieldChange, ...] = ()
    """What a plan shows of a deleted object whose label does not tell which object it is."""
    is_claimed: bool = True
    has_successor: bool = False
    """The instance makes new data, which takes this object's place."""
    is_movable: bool = False
    """The data can be copied to the object that takes this object's place."""
    is_moved: bool = False
    """The job copies the data, or an earlier run has copied it."""

    @classmethod
    def unclaimed(
        cls,
        label: str,
        action: Literal["delete", "replace"] = "delete",
        *,
        holds_data: bool = False,
    ) -> "Deletion":
        return cls(Content(key=label, label=label, holds_data=holds_data), action, is_claimed=False)

    @property
    def key(self) -> str:
        return self.object.key


@dataclass(frozen=True)
class WorkerMessage:
    kind: Literal["progress", "log", "notice", "waiting"]
    text: str


@dataclass(frozen=True)
class PendingReadiness:
    """What is left of an update whose objects are applied, and not yet ready.

    The engine keeps it itself, so that no worker, CLI or provider is alive meanwhile.
    """

    waits: list[ReadinessWait]
    completion: str
    """The record to store once they have passed."""
    secrets: Tree = field(repr=False)
    """To take out of what the waits say."""
    deadline: float = 0
    """Of the update, by the engine's monotonic clock. The pool sets it."""


@dataclass(frozen=True)
class Reply:
    result: ProgramResult = field(default_factory=ProgramResult)
    claims: list[StoredClaim] = field(default_factory=list)
    changes: tuple[ObjectChange, ...] = ()
    deletions: tuple[Deletion, ...] = ()
    orphans: tuple[str, ...] = ()
    """The labels of objects that bear this environment's mark, although its state is empty."""
    backups: tuple[Backup, ...] = ()
    backup_name: str = ""
    """The name of the backup that the job has taken."""
    verified: str = ""
    """What a verified backup holds, in words."""
    has_workloads: bool = False
    pending_readiness: PendingReadiness | None = None
    needs_pulumi: bool = False
    """The program waits for a provider's answer, which a survey cannot give."""
    failure: str | None = None
    failure_type: type[StackwireError] = StackwireError

    def raise_if_failed(self) -> "Reply":
        if self.failure is not None:
            raise self.failure_type(self.failure)
        return self


@dataclass(frozen=True)
class OfflineResult:
    """What a program comes to offline."""

    result: ProgramResult
    resources: dict[tuple[str, str], Tree]
    """By type and name, their inputs."""
    generates_secrets: bool
    labels: dict[str, str] = field(default_factory=dict)
    """What users call the objects that are claimed, by resource."""


# MERGED stackwire_engine.worker.channel: A worker's line to the engine. All text leaves through it, with secrets taken out.


class Channel:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = Lock()
        self._last_progress = ""
        self.secrets: list[Tree] = []
        self.stopping = Event()
        self.on_stop: Callable[[], None] = lambda: None

    def send(self, message: WorkerMessage | Reply) -> None:
        with self._lock:
            self._connection.send(message)

    def report(self, kind: Literal["progress", "log", "notice"], text: str) -> None:
        self.send(WorkerMessage(kind, self.redact(text)))

    def redact(self, text: str) -> str:
        return redact(text, self.secrets)

    def notify(self, text: str) -> None:
        self.report("notice", text)

    def progress(self, message: str) -> None:
        self.raise_if_stopping()
        if message != self._last_progress:
            self._last_progress = message
            self.report("progress", message)

    def note_long_wait(self) -> None:
        self.send(WorkerMessage("waiting", ""))

    def raise_if_stopping(self) -> None:
        if self.stopping.is_set():
            raise StackwireError("stopped")


class LogStream(io.TextIOBase):
    """Takes what a program prints to the instance's log."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._pending = ""

    def write(self, text: str) -> int:
        whole, _, self._pending = (self._pending + text).rpartition("\n")
        if whole:
            self._channel.report("log", whole)
        return len(text)
