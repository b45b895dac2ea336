"""What a worker tells the engine."""

from dataclasses import dataclass, field
from typing import Literal

from stackwire import Backup, Content, StackwireError
from stackwire.contract.context import ProgramResult, ReadinessWait
from stackwire.values.tree import Tree
from stackwire_engine.reporting.events import FieldChange, ObjectChange
from stackwire_engine.state.record import StoredClaim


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
class Say:
    kind: Literal["progress", "log", "notice", "waiting"]
    text: str


@dataclass(frozen=True)
class Vigil:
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
    taken: str = ""
    """The name of the backup that the job has taken."""
    verified: str = ""
    """What a verified backup holds, in words."""
    has_workloads: bool = False
    vigil: Vigil | None = None
    needs_pulumi: bool = False
    """The program waits for a provider's answer, which a survey cannot give."""
    failure: str | None = None
    failure_type: type[StackwireError] = StackwireError

    def unless_failed(self) -> "Reply":
        if self.failure is not None:
            raise self.failure_type(self.failure)
        return self


@dataclass(frozen=True)
class Declared:
    """What a program comes to offline."""

    result: ProgramResult
    resources: dict[tuple[str, str], Tree]
    """By type and name, their inputs."""
    generates_secrets: bool
    labels: dict[str, str] = field(default_factory=dict)
    """What users call the objects that are claimed, by resource."""
