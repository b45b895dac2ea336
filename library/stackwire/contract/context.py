"""`Context`, the argument of every program, and the results that a program reports through it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from secrets import token_urlsafe
from typing import Any, Generic, TypeVar, cast

from stackwire.contract.claim import Claim, DataSource, deployment_of
from stackwire.contract.flags import RunFlags
from stackwire.contract.late import Late
from stackwire.contract.model import Model
from stackwire.contract.secret import Credential, Secret
from stackwire.contract.unit import Args, DeclaresArgs, DeclaresInputs, Inputs

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")
ReadinessWait = Callable[[Callable[[str], None]], object]
"""A function that blocks until an instance's objects are ready, or raises. Its argument is a
callback for progress messages.
"""


class TerminalCommand(Model):
    """The base of commands that an instance offers. They run from argument lists, not a shell."""

    env: Mapping[str, Credential | Secret | Late[str]] = {}
    """Extra environment variables. A credential becomes the path of a private file."""
    tools: list[str] = []
    """Programs from Stackwire's tool list to put on PATH, such as `kubectl`."""


class Terminal(TerminalCommand):
    """Describes how to open a shell, or run a command, in what an instance deployed.

    The command line is `prefix`, followed by the user's command or else by `shell`.
    """

    prefix: Sequence[Late[str]] = []
    tty_prefix: Sequence[Late[str]] | None = None
    """Used instead of `prefix` when the user's session has a TTY."""
    shell: list[str] = []
    """The command to run if the user gives none. By default, the user's own shell."""
    joins_command: bool = False
    """The prefix passes the command to a shell, as `ssh` does. The command is then shell-quoted,
    and no default shell is added.
    """
    target: str | None = None
    """The default value for `{target}` in the prefix. The user may pick another target."""
    list_targets: list[str] = []
    """A command that prints the targets to pick from, such as pods, one per line."""


class Logs(TerminalCommand):
    """A command that prints the logs of what an instance deployed."""

    command: Sequence[Late[str]]
    follow: list[str] = []
    """Extra arguments that make the command stream new log lines, such as `--follow`."""


class LiveField(TerminalCommand):
    """A field of `stackwire status` whose value is the output of a command, run each time."""

    command: Sequence[str]
    otherwise: str
    """The text to show if the command prints nothing."""


@dataclass
class ProgramResult:
    """Everything that one run of a program produces.

    A program fills the result through its `Context`. The worker then resolves Pulumi outputs to
    plain values, and sends the result to the engine.
    """

    outputs: Any = field(default_factory=dict)
    status: dict[str, Any] = field(default_factory=dict)
    terminals: dict[str, Any] = field(default_factory=dict)
    logs: Any = None
    live: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    looked_up: list[str] = field(default_factory=list)
    """The claim keys of objects that the program depends on but does not create."""
    rotatable: list[str] = field(default_factory=list)
    """The names of previously generated secrets that `stackwire rotate` would regenerate."""
    sensitive: list[Secret] = field(default_factory=list)
    """The plain values that the program passed to `Context.mark_sensitive`."""
    identity: dict[str, str] = field(default_factory=dict)
    due: datetime | None = None
    warn_from: datetime | None = None
    """The time from which `stackwire status` warns that the instance must run again soon."""
    claims: dict[str, Claim] = field(default_factory=dict)
    """The program's claims, by key. This field and the following ones stay in the worker."""
    generated: dict[str, Secret] = field(default_factory=dict)
    credentials: dict[str, Late[str]] = field(default_factory=dict)
    waits: list[ReadinessWait] = field(default_factory=list)
    waits_need_worker: bool = False
    """Whether any readiness wait must run in the worker, and not in the engine's process."""


class Context(Generic[T_co]):
    """The argument of a unit's program: gives it args and inputs, and collects what it reports.

    `Context[MyUnit]` takes the types of `args` and `inputs` from the unit's declaration.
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
        fingerprint: str = "",
        find_tool: Callable[[str], Path] = Path,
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
        self._fingerprint = fingerprint
        self._find_tool = find_tool

    @property
    def id(self) -> str:
        """The instance's stable id. Name objects after the id, which survives a rename."""
        return self._id

    @property
    def name(self) -> str:
        """The instance's name in the graph. Use it only in messages, since it can be renamed."""
        return self._name

    @property
    def args(self: "Context[DeclaresArgs[T]]") -> T:
        """The instance's validated args, with their secrets loaded."""
        return cast(T, self._args)

    @property
    def inputs(self: "Context[DeclaresInputs[T]]") -> T:
        """The entities that are wired to the instance's inputs."""
        return cast(T, self._inputs)

    @property
    def folder(self) -> Path:
        """The graph's folder, which relative paths in args start from."""
        return self._folder

    @property
    def fingerprint(self) -> str:
        """The result of the unit's `fingerprint` function. In a rollback, the revision's result.

        Empty outside a run of a graph.
        """
        return self._fingerprint

    @property
    def owner(self) -> str:
        """The ownership marker to put on claimed objects.

        The marker is unique to the graph and environment. It is empty outside a graph.
        """
        return self._owner

    @property
    def source(self) -> DataSource | None:
        """The graph, environment and instance id to record in backups. None outside a graph."""
        graph, _, environment = deployment_of(self._owner).partition("/")
        return DataSource(graph=graph, environment=environment, instance=self.id) if graph else None

    @property
    def is_offline(self) -> bool:
        """Whether the program is only being rendered or tested.

        An offline program must not contact any cluster or server.
        """
        return self._is_offline

    @property
    def is_rotating(self) -> bool:
        """Whether `stackwire rotate` has asked for the instance's secrets to be regenerated."""
        return self._flags.rotate

    @property
    def parent(self) -> Any:
        """The Pulumi resource to use as the parent of the program's resources.

        None in a graph, where each instance has its own stack.
        """
        return self._parent

    @property
    def last_found(self) -> Mapping[str, str]:
        """The facts that this lookup passed to `identify` in its last recorded run."""
        return {name: fact for name, fact in self._previous.identity.items() if name != "id"}

    @property
    def flags(self) -> RunFlags:
        """The command-line options that apply to this instance."""
        return self._flags

    @property
    def claims(self) -> Mapping[str, Claim]:
        """The claims that the program has made so far, by key."""
        return self._result.claims

    @property
    def previous_claims(self) -> Mapping[str, Claim]:
        """The stored claims from earlier runs on objects that the instance still owns, by key."""
        return self._previous.claims

    @property
    def previous_outputs(self) -> Mapping[str, Any]:
        """The outputs of the instance's last finished run, as plain values.

        Empty if there was no such run, or if the instance is being recreated. In a rollback of a
        unit with a `fingerprint`, these are the revision's outputs, with their secrets masked.
        """
        return dict(self._previous.outputs)

    def find_tool(self, name: str) -> Path:
        """Return the path of a program from Stackwire's tool list, and install it if necessary.

        Use this instead of the unit's `tools` for a program that is not always needed.
        """
        return self._find_tool(name)

    def status(self, name: str, value: Late[object]) -> None:
        """Add a field to what `stackwire status` shows.

        A list is shown as its items. A `LiveField` is read again by each `stackwire status`.
        """
        fields = self._result.live if isinstance(value, LiveField) else self._result.status
        fields[name] = value

    def terminal(self, name: str, terminal: Terminal) -> None:
        """Register a terminal that users can open in the instance. The first is the default."""
        self._result.terminals[name] = terminal

    def logs(self, logs: Logs) -> None:
        """Register the command that `stackwire logs` runs for the instance."""
        self._result.logs = logs

    def progress(self, message: str) -> None:
        """Show the user what the instance is waiting for.

        Call this on every iteration of a polling loop: it raises when the run must stop.
        """
        self._on_progress(message)

    def mark_sensitive(self, value: str | float) -> None:
        """Treat a plain value as a secret, for example because it goes into a Kubernetes Secret.

        Messages and plans then mask the value, and the instance's record encrypts it. A resource
        that takes the value still needs `pulumi.Output.secret`.
        """
        if (secret := Secret(str(value))) not in self._result.sensitive:
            self._result.sensitive.append(secret)

    def warn(self, message: str) -> None:
        """Add a warning to the instance's step, in plans and in runs."""
        self._result.warnings.append(message)

    def claim(self, claim: Claim) -> None:
        """Record that the program owns an object. `Objects` does this for Kubernetes objects.

        A later claim with the same key replaces the earlier claim.
        """
        self._result.claims[claim.key] = claim

    def require(self, key: str) -> None:
        """Record that the program depends on an object that it does not create.

        No instance may then delete the object with this claim key.
        """
        self._result.looked_up.append(key)

    def wait_until_ready(self, wait: ReadinessWait, *, in_engine: bool = False) -> None:
        """Call `wait` once all resources are applied. The instance is done when `wait` returns.

        With `in_engine`, the engine's process may run the wait, so that the worker and Pulumi can
        exit first. `wait` must then be picklable, and use neither Pulumi nor the worker's folder.
        """
        self._result.waits.append(wait)
        self._result.waits_need_worker |= not in_engine

    def release_slot(self) -> None:
        """Free the instance's concurrency slot during a long wait, so that another can start."""
        self._on_long_wait()

    def credential(self, label: str, content: Late[str]) -> Credential:
        """Wrap secret file content, such as a kubeconfig, as a `Credential` for the outputs."""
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
        """Return a secret that `make` generates on the first run, and that later runs reuse.

        The secret is regenerated when `keep` returns False for it, and by `stackwire rotate`. Pass
        `lasting` for a secret that must never be rotated, such as a key that encrypts data.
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
        """Return a secret derived from the secrets file, so that it survives loss of the state.

        All instances get the same secret for the same name. Returns None if there is no secrets
        file: offline, in plain Pulumi, and in an environment that is declared by a name pattern.
        With `outlasts_state=False`, such an environment gets a secret too, and the secret changes
        when a recipient is removed from the secrets file.
        """
        if outlasts_state and not self._key_outlasts_state:
            return None
        return self._derive_key and Secret(self._derive_key(name, outlasts_state))

    def rerun_after(self, moment: datetime, *, warn_from: datetime | None = None) -> None:
        """Make any run after `moment` rerun the instance, even if the instance is unchanged.

        Use this for things that expire, such as certificates. From `warn_from` on,
        `stackwire status` shows a warning. With `warn_from`, `drift` and `status --live` also exit
        with 3 once `moment` has passed.
        """
        if warn_from:
            self._result.warn_from = min(warn_from, self._result.warn_from or warn_from)
        self._result.due = min(moment, self._result.due or moment)

    def identify(self, facts: Mapping[str, str], new_id: str) -> str:
        """Record facts that identify the object a lookup found, and return a stable id for it.

        The engine refuses a later run that finds a different object, such as another cluster. List
        `facts` from most to least reliable: the first fact that both runs have decides. Returns the
        id that the object got when it was first seen, or `new_id` if it is new.
        """
        known = self._previous.identity
        shared = next((name for name in facts if name in known), None)
        same = shared is not None and facts[shared] == known[shared]
        self._result.identity = {**known, **facts} if same else {"id": new_id, **facts}
        return self._result.identity["id"]
