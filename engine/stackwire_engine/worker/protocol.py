"""The messages between the engine and a worker: jobs, progress messages and replies."""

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

STOP = "stop"
"""The message that the engine sends to a worker to stop the running job cleanly."""
HOST_UPDATES = "host updates"
"""The message, in place of a job, that makes a worker the host of the shared updates."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """The instance that a job works on: its Pulumi stack, stored records and credentials."""

    backend: Backend
    stack: str
    checkpoint: Checkpoint | None
    """The stack's Pulumi state, or None if the stack does not exist yet."""
    intent: Intent
    """The record stored at the start of a run. It includes earlier claims and generated secrets."""
    key: StateKey
    owner: str
    folder: Path
    credentials: dict[str, str] = field(repr=False)
    sources: list[Tree]
    """The current outputs of the instances that this instance was wired to when last deployed."""
    released: frozenset[str]
    """The claim keys of objects that another instance has taken over."""
    providers: tuple[Provider, ...] = ()
    """The providers that the state names, followed by the providers that the unit declares."""
    known: frozenset[str] = frozenset()
    """The keys of all claims in the environment's state."""
    reserved: Mapping[str, str] = field(default_factory=dict)
    """For each object that another instance of the graph declares, that instance's name, by key."""
    other_objects: Mapping[str, str] = field(default_factory=dict)
    """The labels of other instances' resources that are tracked by provider id, by identity."""
    is_claims_only: bool = False
    """Whether the job only lists the program's claims, without checking who owns the objects."""
    access_may_be_repaired: bool = False
    """Whether an instance that has not run yet may restore access to this instance's objects."""
    key_outlasts_state: bool = True
    """Whether the secrets file has a copy of the state's encryption key."""

    def deployed_keys(self) -> set[str]:
        """Return the claim keys of the objects that the instance's last finished run deployed."""
        record = self.checkpoint and self.checkpoint.record()
        claims = record.completion.holdings.claims if record and record.completion else []
        return {claim.key for claim in claims}

    def moved_keys(self) -> list[str]:
        """Return the claim keys of old objects whose data an earlier run has moved."""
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
    """A unit, with the args and inputs to call its program with."""

    unit: UnitReference
    args: Tree
    inputs: Tree
    spec: Spec
    depends_on: list[str]
    result: ProgramResult | None = None
    """The result of a lookup that has already run. The worker only records this result."""
    earlier_outputs: Tree = None
    """In a rollback of a unit with a fingerprint, the outputs that the revision had."""


@dataclass(frozen=True)
class Job:
    """The base class of all jobs. A job is one operation that a worker does on one instance."""

    target: Target
    may_share: bool = field(default=False, kw_only=True)
    """Whether the job may share a Pulumi update with other jobs."""

    @property
    def credentials(self) -> dict[str, str]:
        return self.target.credentials


@dataclass(frozen=True)
class ProgramJob(Job):
    """The base class of the jobs that run the unit's program."""

    call: ProgramCall
    flags: RunFlags


class DiscoveryJob(ProgramJob):
    """Run the unit's program without Pulumi, to collect its claims and its known outputs."""


class PreviewJob(ProgramJob):
    """Run `pulumi preview` on the unit's program."""


@dataclass(frozen=True)
class UpdateJob(ProgramJob):
    """Run `pulumi up` on the unit's program."""

    permitted: frozenset[str]
    """The claim keys of the objects that the policy allows the job to delete."""
    retained: frozenset[str]
    """The claim keys of the objects that the job stops managing but does not delete."""
    postponed: frozenset[str]
    """The claim keys of objects that the program has dropped, and that a later job deletes."""


class ListDeletionsJob(Job):
    """List the objects that destroying the instance would delete."""


@dataclass(frozen=True)
class CleanupJob(Job):
    """Delete or retain the objects whose deletion an update has postponed.

    These objects are already removed from Pulumi's state.
    """

    flags: RunFlags
    permitted: frozenset[str]
    retained: frozenset[str]
    postponed: frozenset[str] = frozenset()


class DestroyJob(CleanupJob):
    """Delete all of the instance's objects, and then its stack."""


@dataclass(frozen=True)
class DriftJob(Job):
    """Compare the instance's live objects with what was last applied."""

    asks_providers: bool
    """Whether to also refresh the resources that only their Pulumi providers can read."""


class DataJob(Job):
    """The base class of the jobs that back up or restore data, and pause or resume workloads."""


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
    """The base class of the jobs in which the backup instance `backups` uses the target's data."""

    backups: Target

    @property
    def credentials(self) -> dict[str, str]:
        return self.target.credentials | self.backups.credentials


@dataclass(frozen=True)
class CheckBackupJob(BackupDataJob):
    """Check that a backup is complete and readable, without changing anything."""

    backup: Backup


@dataclass(frozen=True)
class VerifyBackupJob(BackupDataJob):
    """Test a backup by restoring it into a temporary copy next to the target's data."""

    backup: Backup


@dataclass(frozen=True)
class RestoreJob(BackupDataJob):
    """Replace the target's data with the contents of a backup."""

    backup: Backup
    can_undo: bool


class CleanUpRestoreJob(BackupDataJob):
    """Clean up after a restore that has failed or was killed."""


class CleanUpMoveJob(DataJob):
    """Clean up after a `--move-data` copy that has failed or was killed."""


class PauseJob(DataJob):
    """Stop the instance's workloads."""


@dataclass(frozen=True)
class ResumeJob(DataJob):
    """Start the instance's stopped workloads."""

    excluded_keys: frozenset[str]
    """The claim keys of old workloads that must stay stopped."""


@dataclass(frozen=True)
class AwaitResumedJob(DataJob):
    """Wait at most `seconds` until the instance's resumed workloads are ready."""

    seconds: float


@dataclass(frozen=True)
class LookupJob(Job):
    """Run a lookup unit that calls provider functions, and therefore needs Pulumi."""

    unit: UnitReference
    args: Tree
    inputs: Tree
    known: dict[str, str]
    """The identifying facts of the object that the lookup found in its last run."""


@dataclass(frozen=True)
class OfflineCall:
    """An instance whose program is to run without a cluster, as for `stackwire render`."""

    name: str
    id: str
    unit: UnitReference
    args: Tree
    wiring: dict[str, Wiring]


@dataclass(frozen=True)
class Deletion:
    """An object that a job would delete or replace, or data that the job finds missing."""

    object: Content
    action: Literal["delete", "replace", "missing"] = "delete"
    fields: tuple[FieldChange, ...] = ()
    """The fields that a plan shows to identify the object, if its label is not enough."""
    is_claimed: bool = True
    has_successor: bool = False
    """Whether the instance creates a new data object in place of this object."""
    is_movable: bool = False
    """Whether `--move-data` can copy the data to the object that replaces this object."""
    is_moved: bool = False
    """Whether this job copies the data to the new object, or an earlier run has copied it."""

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
    kind: Literal["progress", "log", "notice", "waiting", "sharing"]
    text: str


@dataclass(frozen=True)
class PendingReadiness:
    """The remaining readiness waits of an update whose objects are all applied.

    The engine runs the waits itself, so that the worker, the Pulumi CLI and the providers can exit.
    """

    waits: list[ReadinessWait]
    completion: str
    """The completion record to store in the stack when all waits have succeeded."""
    secrets: Tree = field(repr=False)
    """The secrets to redact from the waits' progress messages and errors."""
    deadline: float = 0
    """When the update times out, on the engine's monotonic clock. The worker pool sets this."""


@dataclass(frozen=True)
class Reply:
    result: ProgramResult = field(default_factory=ProgramResult)
    claims: list[StoredClaim] = field(default_factory=list)
    changes: tuple[ObjectChange, ...] = ()
    deletions: tuple[Deletion, ...] = ()
    orphans: tuple[str, ...] = ()
    """The labels of objects with this environment's ownership marker, if its state is empty."""
    backups: tuple[Backup, ...] = ()
    backup_name: str = ""
    """The name of the backup that the job has taken."""
    verified: str = ""
    """A description of the verified backup's contents, for the user."""
    has_workloads: bool = False
    pending_readiness: PendingReadiness | None = None
    needs_pulumi: bool = False
    """Whether the program waits for a provider's answer, and so cannot run without Pulumi."""
    failure: str | None = None
    failure_type: type[StackwireError] = StackwireError

    def raise_if_failed(self) -> "Reply":
        if self.failure is not None:
            raise self.failure_type(self.failure)
        return self


@dataclass(frozen=True)
class OfflineResult:
    """The outputs and resources that a program declares when it runs without a cluster."""

    result: ProgramResult
    resources: dict[tuple[str, str], Tree]
    """The inputs of each Pulumi resource, by resource type and name."""
    generates_secrets: bool
    labels: dict[str, str] = field(default_factory=dict)
    """The display name of each claimed object, by Pulumi resource."""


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

    def note_shared_wait(self) -> None:
        self.send(WorkerMessage("sharing", ""))

    def raise_if_stopping(self) -> None:
        if self.stopping.is_set():
            raise StackwireError("stopped")


class LogStream(io.TextIOBase):
    """A replacement for stdout that sends a program's printed lines to the instance's log."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._pending = ""

    def write(self, text: str) -> int:
        complete_lines, _, self._pending = (self._pending + text).rpartition("\n")
        if complete_lines:
            self._channel.report("log", complete_lines)
        return len(text)
