"""What the engine and a worker say to each other."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from stackwire import StackwireError
from stackwire._detailed_claim import Casualty
from stackwire._tree import Tree
from stackwire._wire import Wiring
from stackwire_engine.events import ObjectChange
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.record import Intent, Spec, StoredClaim

Mode = Literal["survey", "preview", "up", "appraise", "destroy", "drift"]
"""A survey runs the program without Pulumi, for its claims and for what of its outputs is known beforehand.
An appraisal finds what a destroy would delete."""


@dataclass(frozen=True)
class Findings:
    """What a program came to, with its late values settled."""

    outputs: Tree = field(default_factory=dict)
    status: Tree = field(default_factory=dict)
    terminals: Tree = field(default_factory=dict)
    logs: Tree = None
    warnings: list[str] = field(default_factory=list)
    identity: dict[str, str] = field(default_factory=dict)
    due: datetime | None = None
    looked_up: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Deletion:
    """An object that a job would delete or replace."""

    key: str
    """Of its claim. Empty for a resource that has none."""
    change: ObjectChange
    casualties: tuple[Casualty, ...] = ()


@dataclass(frozen=True)
class Call:
    """A program to run."""

    unit: str
    args: Tree
    inputs: Tree
    spec: Spec
    depends_on: list[str]
    findings: Findings | None = None
    """A lookup has run already, and only these are to be recorded."""


@dataclass(frozen=True)
class Job:
    mode: Mode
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
    call: Call | None = None
    sources: list[Tree] = field(default_factory=list)
    """What the instances that it was deployed from give now."""
    known: frozenset[str] = frozenset()
    """The keys of all claims in the state."""
    released: frozenset[str] = frozenset()
    """The keys of objects that have passed to another instance."""
    reserved: dict[str, str] = field(default_factory=dict)
    """The keys of objects that other instances of the graph make, with their names."""
    permitted: frozenset[str] = frozenset()
    """The keys of the objects that the guard lets an update delete."""
    is_confined: bool = False
    """It may reach nothing but the sandbox."""
    is_only_asked: bool = False
    """The instance does not run. Its survey is for its claims alone, whoever holds those objects now."""
    adopt: bool = False
    reapply: bool = False
    refresh: bool = False
    recreate: bool = False
    way_may_open: bool = False
    """An instance that is still to run may repair the way to this one's objects."""


@dataclass(frozen=True)
class Say:
    kind: Literal["progress", "log", "notice"]
    text: str


@dataclass(frozen=True)
class Reply:
    findings: Findings = field(default_factory=Findings)
    claims: list[StoredClaim] = field(default_factory=list)
    changes: tuple[ObjectChange, ...] = ()
    deletions: tuple[Deletion, ...] = ()
    needs_pulumi: bool = False
    """The program waits for a provider's answer, which a survey cannot give."""
    failure: str | None = None
    failure_type: type[StackwireError] = StackwireError

    def unless_failed(self) -> "Reply":
        if self.failure is not None:
            raise self.failure_type(self.failure)
        return self


@dataclass(frozen=True)
class OfflineCall:
    name: str
    id: str
    unit: str
    args: Tree
    wiring: dict[str, Wiring]


@dataclass(frozen=True)
class Declared:
    """What a program comes to offline."""

    findings: Findings
    resources: dict[tuple[str, str], Tree]
    """By type and name, their inputs."""
    generates_secrets: bool


STOP = "stop"
