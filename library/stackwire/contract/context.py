"""What a program is given, and how it reports more than its outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from secrets import token_urlsafe
from typing import Any, Generic, Protocol, TypeVar, cast

from stackwire.contract.claim import Claim, DataSource, deployment_of
from stackwire.contract.flags import RunFlags
from stackwire.contract.late import Late
from stackwire.contract.model import Model
from stackwire.contract.secret import Credential, Secret
from stackwire.contract.unit import Args, Inputs

# MERGED stackwire.contract.terminal: Commands that an instance offers to its users.
# MERGED
# MERGED They run from an argument list, never through a shell.


class TerminalCommand(Model):
    env: Mapping[str, Credential | Secret | Late[str]] = {}
    """Extra variables. A credential becomes the path of a private file."""
    tools: list[str] = []
    """Programs from Stackwire's tool list to put on PATH, such as `kubectl`."""


class Terminal(TerminalCommand):
    """A place to run commands. What runs is `prefix`, then the user's command or else `shell`."""

    prefix: Sequence[Late[str]] = []
    tty_prefix: Sequence[Late[str]] | None = None
    """Stands in for `prefix` when the user is at a terminal."""
    shell: list[str] = []
    """By default, the user's own shell."""
    joins_command: bool = False
    """The prefix hands the command to a shell, as `ssh` does. It is then quoted, and by default
    there is none.
    """
    target: str | None = None
    """Takes the place of the word `{target}` in the prefix, unless the user picks another."""
    list_targets: list[str] = []
    """A command that prints the targets to pick from, such as pods, one to a line."""


class Logs(TerminalCommand):
    """A command that prints the logs of what an instance deployed."""

    command: Sequence[Late[str]]
    follow: list[str] = []
    """Arguments that make it keep printing."""


class LiveField(TerminalCommand):
    """A command that prints a field of an instance's status."""

    command: Sequence[str]
    otherwise: str
    """What to show if it prints nothing."""


# MERGED stackwire.contract.context: What a program is given, and how it reports more than its outputs.


T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")
ReadinessWait = Callable[[Callable[[str], None]], object]
"""Returns once an instance's objects are ready, or raises. The argument reports progress."""


class _DeclaresArgs(Protocol[T_co]):
    @property
    def Args(self) -> type[T_co]: ...  # noqa: N802


class _DeclaresInputs(Protocol[T_co]):
    @property
    def Inputs(self) -> type[T_co]: ...  # noqa: N802


@dataclass
class ProgramResult:
    """Everything that one run of a program produces.

    A program fills the result through its `Context`. The worker then resolves the late values, and
    sends the same type to the engine.
    """

    outputs: Any = field(default_factory=dict)
    status: dict[str, Any] = field(default_factory=dict)
    terminals: dict[str, Any] = field(default_factory=dict)
    logs: Any = None
    live: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    looked_up: list[str] = field(default_factory=list)
    """The keys of objects that the program needs, and does not make."""
    rotatable: list[str] = field(default_factory=list)
    """The names of the generated secrets from an earlier run that a rotation makes anew."""
    sensitive: list[Secret] = field(default_factory=list)
    """The plain values that are secret by where they go."""
    identity: dict[str, str] = field(default_factory=dict)
    due: datetime | None = None
    warn_from: datetime | None = None
    """From when `status` says that a run will be due."""
    claims: dict[str, Claim] = field(default_factory=dict)
    """By key. This field and the following ones stay in the worker."""
    generated: dict[str, Secret] = field(default_factory=dict)
    credentials: dict[str, Late[str]] = field(default_factory=dict)
    waits: list[ReadinessWait] = field(default_factory=list)


class Context(Generic[T_co]):
    """The one parameter of a program.

    `Context[MyUnit]` types `args` and `inputs` from the declaration.
    """

    def __init__(
        self,
        instance_id: str,
        args: Args,
        inputs: Inputs,
        result: ProgramResult,
        *,
        previous: ProgramResult | None = None,
        flags: RunFlags | None = None,
        name: str = "",
        folder: Path = Path(),
        owner: str = "",
        is_offline: bool = False,
        parent: Any = None,
        derive_key: Callable[[str, bool], str] | None = None,
        key_outlasts_state: bool = True,
        on_progress: Callable[[str], None] = lambda _: None,
        on_long_wait: Callable[[], None] = lambda: None,
    ) -> None:
        self._id = instance_id
        self._name = name or instance_id
        self._args = args
        self._inputs = inputs
        self._result = result
        self._previous = previous or ProgramResult()
        self._flags = flags or RunFlags()
        self._folder = folder
        self._owner = owner
        self._is_offline = is_offline
        self._parent = parent
        self._derive_key = derive_key
        self._key_outlasts_state = key_outlasts_state
        self._on_progress = on_progress
        self._on_long_wait = on_long_wait

    @property
    def id(self) -> str:
        """The instance's identity. Name objects after it: it survives a rename."""
        return self._id

    @property
    def name(self) -> str:
        """What commands call the instance. Use this only in messages."""
        return self._name

    @property
    def args(self: "Context[_DeclaresArgs[T]]") -> T:
        """The instance's args, checked, and with their secrets read."""
        return cast(T, self._args)

    @property
    def inputs(self: "Context[_DeclaresInputs[T]]") -> T:
        """The entities on the instance's wires."""
        return cast(T, self._inputs)

    @property
    def folder(self) -> Path:
        """The graph's folder, which relative paths in args start from."""
        return self._folder

    @property
    def owner(self) -> str:
        """A mark to put on claimed objects.

        It differs for every graph and environment, and is empty outside one.
        """
        return self._owner

    @property
    def source(self) -> DataSource | None:
        """The instance, as a backup of its data records it. None outside a graph."""
        graph, _, environment = deployment_of(self._owner).partition("/")
        return DataSource(graph=graph, environment=environment, instance=self.id) if graph else None

    @property
    def is_offline(self) -> bool:
        """Whether the program is only being rendered or tested.

        It must then reach out to nothing.
        """
        return self._is_offline

    @property
    def is_rotating(self) -> bool:
        """Whether `stackwire rotate` has asked for the instance's secrets to be made anew."""
        return self._flags.rotate

    @property
    def parent(self) -> Any:
        """The Pulumi resource to make resources under.

        None in a graph, where the stack is the instance's own.
        """
        return self._parent

    @property
    def last_found(self) -> Mapping[str, str]:
        """The facts that a lookup gave `identify` in its last recorded run."""
        return {name: fact for name, fact in self._previous.identity.items() if name != "id"}

    @property
    def flags(self) -> RunFlags:
        """What the command asks of this instance."""
        return self._flags

    @property
    def claims(self) -> Mapping[str, Claim]:
        """The claims that the program has made so far, by key."""
        return self._result.claims

    @property
    def previous_claims(self) -> Mapping[str, Claim]:
        """The instance's stored claims on the objects that it still has, by key."""
        return self._previous.claims

    @property
    def previous_outputs(self) -> Mapping[str, Any]:
        """The outputs of the last finished run, as plain values. Empty if there was no such run,
        or if the instance is being recreated.
        """
        return dict(self._previous.outputs)

    def status(self, name: str, value: Late[object]) -> None:
        """Add a field to what `stackwire status` shows.

        A list is shown as its items. A `LiveField` is read again by each `stackwire status`.
        """
        fields = self._result.live if isinstance(value, LiveField) else self._result.status
        fields[name] = value

    def terminal(self, name: str, terminal: Terminal) -> None:
        """Offer a terminal. The first is the default."""
        self._result.terminals[name] = terminal

    def logs(self, logs: Logs) -> None:
        """Offer the command behind `stackwire logs`."""
        self._result.logs = logs

    def progress(self, message: str) -> None:
        """Say what the instance is waiting for.

        Call it in every round: it raises once the run must stop.
        """
        self._on_progress(message)

    def mark_sensitive(self, value: str | float) -> None:
        """Treat a plain value as a secret, because it goes into a Secret or the like.

        Messages and plans then mask the value, and the instance's record encrypts it. A resource
        that takes the value still needs `pulumi.Output.secret`.
        """
        if (secret := Secret(str(value))) not in self._result.sensitive:
            self._result.sensitive.append(secret)

    def warn(self, message: str) -> None:
        """Add a warning to the instance's step, in plans and in runs."""
        self._result.warnings.append(message)

    def claim(self, claim: Claim) -> None:
        """Say that the program makes an object. `Objects` does this for Kubernetes.

        A later claim with the same key replaces the earlier claim.
        """
        self._result.claims[claim.key] = claim

    def require(self, key: str) -> None:
        """Say that the program needs an object that it does not make, so that no instance deletes
        the object.
        """
        self._result.looked_up.append(key)

    def wait_until_ready(self, wait: ReadinessWait) -> None:
        """Call `wait` once all resources are applied. The instance is done when `wait` returns."""
        self._result.waits.append(wait)

    def release_slot(self) -> None:
        """Say that the program now mostly waits, so that another instance may start."""
        self._on_long_wait()

    def credential(self, label: str, content: Late[str]) -> Credential:
        """Return a credential to put in the outputs, for the instances downstream."""
        name = f"{self.id}.{label}"
        self._result.credentials[name] = content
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
        if name not in self._result.generated:
            earlier = self._previous.generated.get(name)
            if earlier and not lasting:
                self._result.rotatable.append(name)
            if not earlier or (self.is_rotating and not lasting) or not keep(earlier.reveal()):
                earlier = Secret(make())
            self._result.generated[name] = earlier
        return self._result.generated[name]

    def derived_secret(self, name: str, *, outlasts_state: bool = True) -> Secret | None:
        """Return a secret that the secrets file alone determines, so that it outlasts the state.

        None where there is no such file: offline, in plain Pulumi, and in a pattern's environment.
        Without `outlasts_state`, a pattern's environment has one too, and the secret changes when a
        recipient is removed. All instances get the same secret.
        """
        if outlasts_state and not self._key_outlasts_state:
            return None
        return self._derive_key and Secret(self._derive_key(name, outlasts_state))

    def rerun_after(self, moment: datetime, *, warn_from: datetime | None = None) -> None:
        """Have every run from this moment on run the instance, even if unchanged.

        It is for things that expire. From `warn_from` on, `stackwire status` says so. With
        `warn_from`, `drift` and `status --live` also exit with 3 once the moment has come.
        """
        if warn_from:
            self._result.warn_from = min(warn_from, self._result.warn_from or warn_from)
        self._result.due = min(moment, self._result.due or moment)

    def identify(self, facts: Mapping[str, str], new_id: str) -> str:
        """Say what a lookup has found. The engine refuses a run if that has become another thing.

        `facts` go from most to least telling; the first that both runs know decides. Returns the id
        that the thing was given when it was first seen, or `new_id` if it is new.
        """
        known = self._previous.identity
        shared = next((name for name in facts if name in known), None)
        same = shared is not None and facts[shared] == known[shared]
        self._result.identity = {**known, **facts} if same else {"id": new_id, **facts}
        return self._result.identity["id"]
