"""The events that a command emits while it runs, and the results that commands return."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from stackwire import StackwireError

Action = Literal["create", "update", "delete", "none", "deferred"]
Result = Literal["planned", "done", "failed", "blocked"]
Phase = Literal["plan", "apply", "destroy", "drift"]


@dataclass(frozen=True)
class FieldChange:
    """One changed field, with its values formatted for display and secrets masked.

    None means that the field is absent.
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
    """Data that a plan deletes or replaces, or that is missing and would be recreated empty."""

    instance: str
    """The instance whose step loses the data."""
    object: str
    action: str
    """How the data is lost: `delete`, `replace` or `missing`."""
    flag: str
    """The flag that allows the loss. Empty if the data is protected."""
    is_allowed: bool
    """Whether the command's flags already allow the loss, or the environment is disposable."""
    move_flag: str = ""
    """The flag that would move the data instead. Empty if the data cannot be moved."""


@dataclass(frozen=True)
class Step:
    """What a command does to one instance. If the step failed or was blocked, `reason` says why."""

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
    """The number of the revision that the command created, if it changed something."""
    back_to: int | None = None
    """The revision that a rollback returns to. 0 means the state before a failed run."""
    rollback: "Outcome | None" = None
    """The outcome of the automatic rollback, if this was an atomic run that failed."""
    digest: str | None = None
    """The digest of a previewed plan. Pass it as `Options.plan` to run exactly that plan."""
    objections: tuple[str, ...] = ()
    """The reasons why running the previewed plan would be refused."""
    data_loss: tuple[DataLoss, ...] = ()
    """The data that the plan loses."""

    @property
    def ok(self) -> bool:
        return all(step.ok for step in self.instances.values())

    @property
    def has_changes(self) -> bool:
        return any(step.action != "none" for step in self.instances.values())

    def to_json(self) -> dict[str, Any]:
        """Return the outcome as JSON, without the keys that do not apply to the command."""
        document = {"data_loss": (), **asdict(self)} | {
            "objections": self.objections if self.digest else None,
            "rollback": self.rollback and self.rollback.to_json(),
            "ok": self.ok,
        }
        return {key: value for key, value in document.items() if value is not None}


@dataclass(frozen=True)
class Notice:
    """A message for the user that is not about a particular instance."""

    message: str


@dataclass(frozen=True)
class Preparing:
    """Reports what the command is waiting for before it can start, such as a tool download."""

    message: str


@dataclass(frozen=True)
class PhaseBegan:
    phase: Phase
    instances: tuple[str, ...]


@dataclass(frozen=True)
class Started:
    """Work on an instance has started. A skipped instance emits only `Finished`."""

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
"""A callback that receives the plan, and returns whether to proceed."""


class Refused(StackwireError):
    """The command was refused before it changed anything.

    `plan` is the command's plan, if planning had finished.
    """

    def __init__(self, cause: str, remedy: str = "", plan: Outcome | None = None) -> None:
        super().__init__(cause, remedy)
        self.plan = plan


class Interrupted(KeyboardInterrupt):
    """The command was cancelled and has stopped. `outcome` says what was done until then."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome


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
    """How the instance in the graph file differs from what was deployed.

    Changes to secrets, files and input values are not included: only a preview finds those.
    """
    is_due: bool = False
    """Whether a run must renew something of the instance that expires, such as a certificate."""


@dataclass(frozen=True)
class Revision:
    """The stored summary of one command that changed an environment."""

    number: int
    command: str
    """The command's name, or `found` for what was already deployed before the first revision."""
    started: str
    user: str
    commit: str
    """The git commit that the command ran from. Empty outside a git checkout."""
    has_local_edits: bool
    """Whether the graph's folder had uncommitted changes."""
    result: Literal["ok", "partial", "failed", "interrupted", "unfinished"]
    """How the command ended.

    `partial` means that it succeeded, but skipped instances that an earlier run left failed.
    `unfinished` means that it is still running, or was killed.
    """
    back_to: int | None
    """The revision that a rollback returned to."""
    vars: Mapping[str, str]
    """The vars whose values came from outside the graph file, each as YAML."""
    changed: tuple[str, ...]
    """The names of the instances that the command planned to change."""


@dataclass(frozen=True)
class Launch:
    """The arguments and environment variables of a process to start."""

    argv: list[str]
    env: dict[str, str] = field(repr=False)


def describe_revision(number: int) -> str:
    return f"revision {number}" if number else "what was deployed before the run"
