"""What a worker tells the engine."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from stackwire import StackwireError
from stackwire.contract.backups import Backup
from stackwire.contract.context import LastWait
from stackwire.contract.detailed_claim import Casualty
from stackwire.values.tree import Tree
from stackwire_engine.reporting.events import ObjectChange
from stackwire_engine.state.record import StoredClaim


@dataclass(frozen=True)
class Findings:
    """What a program came to, with its late values settled."""

    outputs: Tree = field(default_factory=dict)
    status: Tree = field(default_factory=dict)
    terminals: Tree = field(default_factory=dict)
    logs: Tree = None
    live: Tree = field(default_factory=dict)
    rotatable: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    identity: dict[str, str] = field(default_factory=dict)
    due: datetime | None = None
    warn_from: datetime | None = None
    looked_up: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Deletion:
    """An object that a job would delete or replace."""

    key: str
    """Of its claim. Empty for a resource that has none."""
    change: ObjectChange
    casualties: tuple[Casualty, ...] = ()


@dataclass(frozen=True)
class Say:
    kind: Literal["progress", "log", "notice", "waiting"]
    text: str


@dataclass(frozen=True)
class Vigil:
    """What is left of an update whose objects are applied, and not yet ready.

    The engine keeps it itself, so that no worker, CLI or provider is alive meanwhile.
    """

    waits: list[LastWait]
    completion: str
    """The record to store once they have passed."""
    secrets: Tree = field(repr=False)
    """To take out of what the waits say."""
    deadline: float = 0
    """Of the update, by the engine's monotonic clock. The pool sets it."""


@dataclass(frozen=True)
class Reply:
    findings: Findings = field(default_factory=Findings)
    claims: list[StoredClaim] = field(default_factory=list)
    changes: tuple[ObjectChange, ...] = ()
    deletions: tuple[Deletion, ...] = ()
    backups: tuple[Backup, ...] = ()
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

    findings: Findings
    resources: dict[tuple[str, str], Tree]
    """By type and name, their inputs."""
    generates_secrets: bool
    labels: dict[str, str] = field(default_factory=dict)
    """What users call the objects that are claimed, by resource."""
