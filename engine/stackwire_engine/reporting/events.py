"""What a command reports as it goes, and what it comes to."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from stackwire import StackwireError

# MERGED stackwire_engine.reporting.events: What a command reports as it goes, and what it comes to.


Action = Literal["create", "update", "delete", "none", "deferred"]
Result = Literal["planned", "done", "failed", "blocked"]
Phase = Literal["plan", "apply", "destroy", "drift"]


@dataclass(frozen=True)
class FieldChange:
    """Values are as users see them, with secrets masked.

    None stands for a field that is not there.
    """

    path: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class ObjectChange:
    object: str
    action: Literal["create", "update", "replace", "delete"]
    fields: tuple[FieldChange, ...] = ()
    holds_data: bool = False

    @property
    def is_destructive(self) -> bool:
        return self.action in ("replace", "delete")


@dataclass(frozen=True)
class DataLoss:
    """Data that a plan deletes or replaces, or that is missing and would be made anew."""

    instance: str
    """The instance whose step loses the data."""
    object: str
    action: str
    """`delete`, `replace` or `missing`."""
    flag: str
    """The flag that allows the loss. Empty if the data is protected."""
    is_allowed: bool
    """The command's flags allow the loss already, or the environment is disposable."""
    move_flag: str = ""
    """The flag that would move the data instead. Empty if the data cannot be moved."""


@dataclass(frozen=True)
class Step:
    """What a command does to one instance. If it failed or was blocked, `reason` says why."""

    instance: str
    unit: str
    action: Action
    result: Result
    reason: str
    changes: tuple[ObjectChange, ...] = ()
    warnings: tuple[str, ...] = ()
    status: Mapping[str, Any] = field(default_factory=dict)
    left_the_file: bool = False
    seconds: float = 0

    @property
    def ok(self) -> bool:
        return self.result in ("planned", "done")


@dataclass(frozen=True)
class Outcome:
    graph: str
    environment: str
    instances: Mapping[str, Step]
    revision: int | None = None
    """The number of the revision that the command made, if it changed something."""
    back_to: int | None = None
    """Of a rollback: the revision that it goes to. 0 is what stood before a failed run."""
    rollback: "Outcome | None" = None
    """Of an atomic run that failed: its way back."""
    digest: str | None = None
    """Of a preview: what `Options.plan` takes, to run this plan and no other."""
    objections: tuple[str, ...] = ()
    """Of a preview: why a run would be refused."""
    data_loss: tuple[DataLoss, ...] = ()
    """The data that the plan loses."""

    @property
    def ok(self) -> bool:
        return all(step.ok for step in self.instances.values())

    @property
    def has_changes(self) -> bool:
        return any(step.action != "none" for step in self.instances.values())

    def to_json(self) -> dict[str, Any]:
        """Return its JSON, without the keys that do not apply to its command."""
        document = {"data_loss": (), **asdict(self)} | {
            "objections": self.objections if self.digest else None,
            "rollback": self.rollback and self.rollback.to_json(),
            "ok": self.ok,
        }
        return {key: value for key, value in document.items() if value is not None}


@dataclass(frozen=True)
class Notice:
    """Something that the user should know, about no one instance."""

    message: str


@dataclass(frozen=True)
class Preparing:
    """What the command is waiting for before it can begin, such as a tool."""

    message: str


@dataclass(frozen=True)
class PhaseBegan:
    phase: Phase
    instances: tuple[str, ...]


@dataclass(frozen=True)
class Started:
    """An instance has work to do. One that is skipped only finishes."""

    instance: str
    action: Action


@dataclass(frozen=True)
class Progress:
    instance: str
    message: str


@dataclass(frozen=True)
class Logged:
    """A line for the instance's run log."""

    instance: str
    line: str


@dataclass(frozen=True)
class Finished:
    step: Step


@dataclass(frozen=True)
class PhaseEnded:
    phase: Phase


Event = Notice | Preparing | PhaseBegan | Started | Progress | Logged | Finished | PhaseEnded
Listener = Callable[[Event], None]
Confirm = Callable[[Outcome], bool]
"""Is shown the plan, and says whether to go on."""


class Refused(StackwireError):
    """The command did not begin, and nothing was changed.

    `plan` is what it had in mind, if it got that far.
    """

    def __init__(self, cause: str, remedy: str = "", plan: Outcome | None = None) -> None:
        super().__init__(cause, remedy)
        self.plan = plan


class Interrupted(KeyboardInterrupt):
    """The command was cancelled, and has stopped. `outcome` is how far it got."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome


# MERGED stackwire_engine.reporting.results: What the commands that only read return.


@dataclass(frozen=True)
class InstanceStatus:
    instance: str
    id: str
    unit: str
    state: Literal["not deployed", "deployed", "unfinished"]
    left_the_file: bool
    updated: str | None = None
    status: Mapping[str, Any] = field(default_factory=dict)
    terminals: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    edits: str = ""
    """How the file differs from what was deployed. Only a preview sees changes to secrets, files
    and inputs.
    """
    is_due: bool = False
    """Whether it has a certificate, or anything else that expires, that a run must renew."""


@dataclass(frozen=True)
class Revision:
    """One command that changed an environment, as its backend remembers it."""

    number: int
    command: str
    """`found` stands for what was deployed before any revision was kept."""
    started: str
    user: str
    commit: str
    """Empty outside a git checkout."""
    has_local_edits: bool
    """Whether the graph's folder differed from that commit."""
    result: Literal["ok", "partial", "failed", "interrupted", "unfinished"]
    """It is `partial` if it succeeded, and left some instances as a failed run had left them.
    It is `unfinished` while it runs, and if it was killed.
    """
    back_to: int | None
    """Of a rollback: the revision that it went to."""
    vars: Mapping[str, str]
    """Those that did not come from the file, each as YAML."""
    changed: tuple[str, ...]
    """The instances that it set out to change."""


@dataclass(frozen=True)
class Launch:
    """A program to start."""

    argv: list[str]
    env: dict[str, str] = field(repr=False)


def describe_revision(number: int) -> str:
    return f"revision {number}" if number else "what was deployed before the run"
