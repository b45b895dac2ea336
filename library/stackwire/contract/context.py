"""What a program is given, and how it reports more than its outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from secrets import token_urlsafe
from typing import Any, Generic, Protocol, TypeVar, cast

from stackwire.contract.claim import Claim
from stackwire.contract.late import Late
from stackwire.contract.secret import Credential, Secret
from stackwire.contract.terminal import LiveField, Logs, Terminal
from stackwire.contract.unit import Args, Inputs

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")
LastWait = Callable[[Callable[[str], None]], object]
"""Returns once an instance's objects are ready, or raises. It is given the way to say progress."""


class _DeclaresArgs(Protocol[T_co]):
    @property
    def Args(self) -> type[T_co]: ...  # noqa: N802


class _DeclaresInputs(Protocol[T_co]):
    @property
    def Inputs(self) -> type[T_co]: ...  # noqa: N802


@dataclass
class Report:
    """Everything that a program tells its context."""

    status: dict[str, Any] = field(default_factory=dict)
    terminals: dict[str, Terminal] = field(default_factory=dict)
    logs: Logs | None = None
    live: dict[str, LiveField] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    looked_up: list[str] = field(default_factory=list)
    """The keys of objects that the program needs, and does not make."""
    generated: dict[str, Secret] = field(default_factory=dict)
    rotatable: list[str] = field(default_factory=list)
    """The names of the generated secrets from an earlier run that a rotation makes anew."""
    credentials: dict[str, Late[str]] = field(default_factory=dict)
    identity: dict[str, str] = field(default_factory=dict)
    due: datetime | None = None
    warn_from: datetime | None = None
    """From when `status` says that it will be due."""
    last_waits: list[LastWait] = field(default_factory=list)


@dataclass(frozen=True)
class Occasion:
    """What is special about one call of a program."""

    is_rotating: bool = False
    is_recreated: bool = False
    is_protected: bool = False
    is_confined: bool = False
    """It may reach nothing but the sandbox."""
    remaining: frozenset[str] = frozenset()
    """The keys of the instance's objects that exist, and that this run does not delete first."""
    repeats_no_work: bool = False
    """It goes back to an earlier revision, whose one-off work, such as a Job, has been done."""
    redoes_work: bool = False
    """It goes back too, and the user has asked for that work to be done again."""


@dataclass
class Setting:
    """Everything that the caller of a program provides."""

    id: str
    args: Args
    inputs: Inputs
    folder: Path = Path()
    owner: str = ""
    previous: Report = field(default_factory=Report)
    on_progress: Callable[[str], None] = lambda _: None
    is_offline: bool = False
    parent: Any = None
    occasion: Occasion = Occasion()
    earlier_outputs: Callable[[], Any] = dict
    on_long_wait: Callable[[], None] = lambda: None


class Context(Generic[T_co]):
    """The one parameter of a program.

    `Context[MyUnit]` types `args` and `inputs` from the declaration.
    """

    def __init__(self, setting: Setting, report: Report) -> None:
        self._setting = setting
        self._report = report

    @property
    def id(self) -> str:
        """The instance's identity. Name objects after it: it survives a rename."""
        return self._setting.id

    @property
    def args(self: "Context[_DeclaresArgs[T]]") -> T:
        """The instance's args, checked, and with their secrets read."""
        return cast(T, self._setting.args)

    @property
    def inputs(self: "Context[_DeclaresInputs[T]]") -> T:
        """The entities on the instance's wires."""
        return cast(T, self._setting.inputs)

    @property
    def folder(self) -> Path:
        """The graph's folder, which relative paths in args start from."""
        return self._setting.folder

    @property
    def owner(self) -> str:
        """A mark to put on claimed objects.

        It differs for every graph and environment, and is empty outside one.
        """
        return self._setting.owner

    @property
    def is_offline(self) -> bool:
        """Whether the program is only being rendered or tested.

        It must then reach out to nothing.
        """
        return self._setting.is_offline

    @property
    def is_rotating(self) -> bool:
        """Whether `stackwire rotate` has asked for the instance's secrets to be made anew."""
        return self._setting.occasion.is_rotating

    @property
    def parent(self) -> Any:
        """The Pulumi resource to make resources under.

        None in a graph, where the stack is the instance's own.
        """
        return self._setting.parent

    @property
    def last_found(self) -> Mapping[str, str]:
        """The facts that a lookup gave `identify` in its last recorded run."""
        return {
            name: fact for name, fact in self._setting.previous.identity.items() if name != "id"
        }

    def status(self, name: str, value: Late[object]) -> None:
        """Add a field to what `stackwire status` shows. A list is shown as its items."""
        self._report.status[name] = value

    def terminal(self, name: str, terminal: Terminal) -> None:
        """Offer a terminal. The first is the default."""
        self._report.terminals[name] = terminal

    def logs(self, logs: Logs) -> None:
        """Offer the command behind `stackwire logs`."""
        self._report.logs = logs

    def progress(self, message: str) -> None:
        """Say what the instance is waiting for.

        Call it in every round: it raises once the run must stop.
        """
        self._setting.on_progress(message)

    def warn(self, message: str) -> None:
        """Add a warning to the instance's step, in plans and in runs."""
        self._report.warnings.append(message)

    def claim(self, claim: Claim) -> None:
        """Say that the program makes an object. `Objects` does this for Kubernetes."""
        self._report.claims.append(claim)

    def credential(self, label: str, content: Late[str]) -> Credential:
        """Return a credential to put in the outputs, for the instances downstream."""
        name = f"{self.id}.{label}"
        self._report.credentials[name] = content
        return Credential(name, content if isinstance(content, str) else None)

    def generated(
        self,
        name: str,
        make: Callable[[], str] = token_urlsafe,
        *,
        keep: Callable[[str], bool] = lambda _: True,
        lasting: bool = False,
    ) -> Secret:
        """Return a secret that is made on the first run, and is the same on every later one.

        It is made anew once `keep` is false of it, and by `stackwire rotate`. One that nothing
        could follow, such as a key that data is encrypted with, is `lasting`: no rotation takes it.
        """
        if name not in self._report.generated:
            earlier = self._setting.previous.generated.get(name)
            if earlier and not lasting:
                self._report.rotatable.append(name)
            if not earlier or (self.is_rotating and not lasting) or not keep(earlier.reveal()):
                earlier = Secret(make())
            self._report.generated[name] = earlier
        return self._report.generated[name]

    def rerun_after(self, moment: datetime, *, warn_from: datetime | None = None) -> None:
        """Have every run from this moment on run the instance, even if unchanged.

        It is for things that expire. From `warn_from` on, `stackwire status` says so.
        """
        if warn_from:
            self._report.warn_from = min(warn_from, self._report.warn_from or warn_from)
        self._report.due = min(moment, self._report.due or moment)

    def identify(self, facts: Mapping[str, str], new_id: str) -> str:
        """Say what a lookup has found. The engine refuses a run if that has become another thing.

        `facts` go from most to least telling; the first that both runs know decides. Returns the id
        that the thing was given when it was first seen, or `new_id` if it is new.
        """
        known = self._setting.previous.identity
        shared = next((name for name in facts if name in known), None)
        same = shared is not None and facts[shared] == known[shared]
        self._report.identity = {**known, **facts} if same else {"id": new_id, **facts}
        return self._report.identity["id"]


def earlier_claim(ctx: Context[Any], key: str) -> Claim | None:
    """Return the instance's last claim on that object, if the object is still its own."""
    return next((claim for claim in ctx._setting.previous.claims if claim.key == key), None)


def earlier_claims(ctx: Context[Any]) -> list[Claim]:
    """Return the instance's claims on the objects that it has, and that no recreate takes."""
    remaining = ctx._setting.occasion.remaining
    return [claim for claim in ctx._setting.previous.claims if claim.key in remaining]


def earlier_outputs(ctx: Context[Any]) -> dict[str, Any]:
    """Return the outputs of the instance's last finished run, as plain values. It may have none."""
    return {} if ctx._setting.occasion.is_recreated else dict(ctx._setting.earlier_outputs())


def rely_on(ctx: Context[Any], key: str) -> None:
    """Say that the program needs another's object, so that no instance deletes it."""
    ctx._report.looked_up.append(key)


def wait_last(ctx: Context[Any], wait: LastWait) -> None:
    """Have the instance wait once all its resources are applied. It is not done until then."""
    ctx._report.last_waits.append(wait)


def note_long_wait(ctx: Context[Any]) -> None:
    """Say that the program now mostly waits, so that another instance may have its place."""
    ctx._setting.on_long_wait()


def occasion_of(ctx: Context[Any]) -> Occasion:
    return ctx._setting.occasion


def amend_claim(ctx: Context[Any], key: str, amend: Callable[[Any], Claim]) -> None:
    """Put a claim that knows more in the place of the one that the program has made."""
    claims = ctx._report.claims
    claims[:] = [amend(claim) if claim.key == key else claim for claim in claims]


def ask_in_status(ctx: Context[Any], name: str, live: LiveField) -> None:
    """Add a field to what `stackwire status` shows, which it finds out each time."""
    ctx._report.live[name] = live
