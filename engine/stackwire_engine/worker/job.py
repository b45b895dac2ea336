"""What the engine asks of a worker: one type of job for each operation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stackwire import Backup, BackupReason, Provider, RunFlags
from stackwire.catalogue.references import UnitReference
from stackwire.contract.context import ProgramResult
from stackwire.contract.wire import Wiring
from stackwire.values.tree import Tree
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.state import codec
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.record import Intent, Spec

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
    others: Mapping[str, str] = field(default_factory=dict)
    """The labels of the other instances' objects that go by id, by their identities."""
    is_only_asked: bool = False
    """The instance does not run. Only its claims matter, whoever holds those objects now."""
    way_may_open: bool = False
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
class Call:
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

    call: Call
    flags: RunFlags


class SurveyJob(ProgramJob):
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
class LoadingJob(DataJob):
    """The base of the jobs in which a backup instance works on the target's data."""

    backups: Target

    @property
    def credentials(self) -> dict[str, str]:
        return self.target.credentials | self.backups.credentials


@dataclass(frozen=True)
class CheckBackupJob(LoadingJob):
    """See that a backup is whole and can be opened, and change nothing."""

    backup: Backup


@dataclass(frozen=True)
class VerifyBackupJob(LoadingJob):
    """Load a backup into a scratch copy beside the data, and remove the copy."""

    backup: Backup


@dataclass(frozen=True)
class RestoreJob(LoadingJob):
    """Replace the data with a backup's."""

    backup: Backup
    can_undo: bool


class CleanUpRestoreJob(LoadingJob):
    """Clean up after a restore that has failed or was killed."""


class CleanUpMoveJob(DataJob):
    """Clean up after a move that has failed or was killed."""


class PauseJob(DataJob):
    """Stop the instance's workloads."""


@dataclass(frozen=True)
class ResumeJob(DataJob):
    """Start the instance's stopped workloads."""

    but: frozenset[str]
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
