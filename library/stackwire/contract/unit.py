"""The base classes for declaring units and composites.

A unit's declaration is the single source of its validation, forms and documentation.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Protocol, TypeVar, Union, cast, get_args, get_origin

from pydantic import ValidatorFunctionWrapHandler, field_validator
from pydantic.fields import FieldInfo

from stackwire.contract.errors import Invalid
from stackwire.contract.model import Entity, Model, require_dotted
from stackwire.contract.modules import import_location, name_as_seen_from, plain_name
from stackwire.contract.provider import KUBERNETES, Provider
from stackwire.contract.sandbox import SandboxInfo
from stackwire.contract.wire import Wire, Wiring, wires_in

OWN_INSTANCE = Wire("", "")
"""In `Unit.review`, pass this to `foresee` to get the known fields of the reviewed instance."""

FROM_ARGS = object()
"""Marks a list field of `Inputs` that takes no wires: `Annotated[list[Service], FROM_ARGS]`. The
field gets the entities of its type that `from` expressions in the instance's args read.
"""

Cardinality = Literal["one", "optional", "list", "map"]
Role = Literal["workload", "store", "route", "infrastructure", "supporting"]
Colour = Literal["blue", "violet", "teal", "pink", "grey"]
"""The colours of units and wires. Green, amber and red are reserved for health."""

_ICONS: dict[Role, tuple[str, Colour]] = {
    "workload": ("◆", "blue"),
    "store": ("≡", "violet"),
    "route": ("»", "teal"),
    "infrastructure": ("■", "pink"),
    "supporting": ("▪", "grey"),
}


@dataclass(frozen=True)
class Remark:
    """An error or a warning from `Unit.review`. An error makes `stackwire check` fail.

    A remark does not stop the graph from loading, so `status` and `destroy` still work on a graph
    that was deployed with the mistake.
    """

    fault: Invalid
    is_warning: bool = False
    conflict_key: Hashable = field(default=None, kw_only=True)
    """If set, the remark is reported only if an earlier instance has a remark with the same key.

    The earlier instance's name is put before the cause, and `preview` and `run-graph` fail too.
    """
    conflict_value: Hashable = field(default=None, kw_only=True)
    """If set, instances with the same `conflict_key` and the same value do not conflict."""


@dataclass(frozen=True)
class Port:
    """One input or output of a unit: its name, its entity type, and how many entities it holds."""

    name: str
    entity: type[Entity]
    shape: Cardinality
    required: bool

    @classmethod
    def declared(cls, name: str, field: FieldInfo) -> "Port":
        annotation: Any = field.annotation
        origin = get_origin(annotation)
        members = get_args(annotation)
        shape: Cardinality = "one"
        if origin is list:
            shape = "list"
            annotation = members[0]
        elif origin is dict and members[0] is str:
            shape = "map"
            annotation = members[1]
        elif origin in (Union, UnionType) and len(members) == 2 and NoneType in members:
            shape = "optional"
            annotation = next(member for member in members if member is not NoneType)
        if not (isinstance(annotation, type) and issubclass(annotation, Entity)):
            raise TypeError(
                f"the port '{name}' must be T, T | None, list[T] or dict[str, T], for an entity T"
            )
        is_never_empty = any(getattr(rule, "min_length", 0) for rule in field.metadata)
        return cls(name, annotation, shape, shape == "one" or is_never_empty)

    def accepts(self, output: "Port") -> bool:
        """Whether an output can be wired to this input. A list or a map needs a list input."""
        several = output.shape in ("list", "map")
        return issubclass(output.entity, self.entity) and (self.shape == "list" or not several)

    def __str__(self) -> str:
        form = {"one": "{}", "optional": "{} (optional)", "list": "list of {}", "map": "map of {}"}
        return form[self.shape].format(self.entity.entity_type)


class Args(Model):
    """The base of a unit's args, which the graph file sets.

    A field of type `Secret` takes a reference to a secret.
    """

    def sandbox_overrides(self, sandbox: SandboxInfo) -> dict[str, Any]:
        """Return the args that get other values in the `sandbox` environment."""
        return {}


class _Ports(Model):
    @field_validator("*", mode="wrap")
    @classmethod
    def _admit_wires(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        return value if any(wires_in(value)) else validate(value)


class Inputs(_Ports):
    """The base of a unit's inputs. Each field takes entities from other instances' outputs.

    A field of type `T` takes one wire, `T | None` at most one, `list[T]` many, and `dict[str, T]`
    named wires.
    """


class Outputs(_Ports):
    """The base of a unit's outputs. Each field holds entities that other instances can use."""


def _ports(model: type[Model], *, from_args: bool = False) -> dict[str, Port]:
    return {
        name: Port.declared(name, field)
        for name, field in model.model_fields.items()
        if (FROM_ARGS in field.metadata) == from_args
    }


class Unit:
    """Declares a unit, with nested `Args`, `Inputs` and `Outputs` classes.

    The unit's program is an ordinary function. For example:

        class Greeting(Unit, type="acme.greeting"):
            class Args(stackwire.Args):
                text: str = "hello"

        def program(ctx: Context[Greeting]) -> Greeting.Outputs: ...

    The class keywords are:

    - `program`: the program's function, as `name` in the declaring module or as `module:name`.
    - `lookup`: the unit only reads existing objects. Its program creates no resources, and runs
      without Pulumi at the start of every command.
    - `category`: the heading under which the designer lists the unit.
    - `tools`: programs from Stackwire's tool list, such as `helm`, to put on the program's PATH.
    - `providers`: the providers of the unit's resources, by default only Kubernetes. A lookup may
      query them.
    - `shows`: the args to show on the instance's card in the designer, like `route.hosts`.
    - `essential`: the args that the designer's form lists first. By default, those in `shows`.
    - `role`: the unit's place in an architecture diagram: `workload`, `store`, `route`,
      `infrastructure` (the default), or `supporting`. The designer folds a supporting instance into
      the card that the instance serves.
    - `icon`: the glyph and colour of the card, like `("◆", "blue")`. By default, those of the role.
    - `health`: a function that takes a `Lookout`, named in the same way as `program`. Kubernetes
      objects are watched without such a function.
    - `fingerprint`: a function that takes the args, the graph's folder and the files of the graph's
      secrets, and returns a digest of the files that the program builds from. The instance reruns
      when the digest changes. The engine then neither reads nor archives the paths in the args.
    - `exec`: a function that takes an `ExecContext`, and implements `stackwire exec`.
    """

    unit_type: ClassVar[str]
    is_lookup: ClassVar[bool]
    program_location: ClassVar[str]
    input_ports: ClassVar[dict[str, Port]]
    output_ports: ClassVar[dict[str, Port]]
    unit_category: ClassVar[str]
    unit_tools: ClassVar[tuple[str, ...]]
    unit_shows: ClassVar[tuple[str, ...]] = ()
    unit_essential: ClassVar[tuple[str, ...]] = ()
    unit_role: ClassVar[Role] = "infrastructure"
    unit_icon: ClassVar[tuple[str, Colour]] = _ICONS["infrastructure"]
    _function_locations: ClassVar[dict[str, str]] = {}
    _providers: ClassVar[tuple[Provider, ...] | None] = None

    Args: ClassVar[type[Args]] = Args
    Inputs: ClassVar[type[Inputs]] = Inputs
    Outputs: ClassVar[type[Outputs]] = Outputs

    sandbox_unit: ClassVar[str | None] = None
    """The unit, as `MODULE:CLASS`, that runs instead of this unit in the sandbox."""

    def __init_subclass__(
        cls,
        *,
        type: str,
        program: str = "program",
        lookup: bool = False,
        category: str | None = None,
        tools: Iterable[str] = (),
        providers: Iterable[Provider] | None = None,
        shows: Iterable[str] = (),
        essential: Iterable[str] = (),
        role: Role | None = None,
        icon: tuple[str, Colour] | None = None,
        health: str | None = None,
        fingerprint: str | None = None,
        exec: str | None = None,
    ) -> None:
        for base in (Args, Inputs, Outputs):
            if not issubclass(getattr(cls, base.__name__), base):
                raise TypeError(
                    f"{cls.__name__}.{base.__name__} must derive from stackwire.{base.__name__}"
                )
        cls.unit_type = require_dotted(type)
        cls.is_lookup = lookup
        cls.unit_category = category or f"More from {type.partition('.')[0]}"
        cls.unit_tools = (*getattr(cls, "unit_tools", ()), *tools)
        if providers is not None:
            cls._providers = (*(cls._providers or ()), *providers)
        own_module = plain_name(cls.__module__)
        cls.program_location = program if ":" in program else f"{own_module}:{program}"
        cls.unit_shows = tuple(shows) or cls.unit_shows
        cls.unit_essential = tuple(essential) or cls.unit_essential
        cls.unit_role = role or cls.unit_role
        cls.unit_icon = icon or (_ICONS[role] if role else cls.unit_icon)
        functions = {"health": health, "fingerprint": fingerprint, "exec": exec}
        cls._function_locations = cls._function_locations | {
            keyword: name if ":" in name else f"{own_module}:{name}"
            for keyword, name in functions.items()
            if name
        }
        cls.input_ports = _ports(cls.Inputs)
        cls.output_ports = _ports(cls.Outputs)

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterable[Invalid]:
        """Yield validation errors that depend on the instance's id or on which inputs are wired.

        This method runs offline, so `inputs` holds wires and not entities.
        """
        return ()

    @classmethod
    def foresee(cls, output: str, args: Any, inputs: Any) -> Mapping[str, Any] | None:
        """Return the fields of an output that are known from the graph file, before any deploy.

        Returns None if the instance will not produce the output with these args.
        """
        return {}

    @classmethod
    def review(
        cls, args: Any, inputs: Any, foresee: Callable[[Wire], Mapping[str, Any] | None]
    ) -> Iterable[Remark]:
        """Yield errors and warnings for `stackwire check` that do not stop the graph from loading.

        `foresee` takes a wire from `inputs`, and returns the fields of its entity that are known
        before deploy, plus the source instance's `id` and the graph's `folder`. A field is
        `UNKNOWN` while the arg of the same name has no value.
        """
        return ()


def providers_of(unit: type[Unit]) -> tuple[Provider, ...]:
    return (KUBERNETES,) if unit._providers is None else unit._providers


def ports_from_args(unit: type[Unit]) -> dict[str, Port]:
    return _ports(unit.Inputs, from_args=True)


def lookup_providers(lookup: type[Unit]) -> list[Provider]:
    """Return the providers that a lookup may query. Kubernetes is queried directly instead."""
    return [provider for provider in providers_of(lookup) if provider != KUBERNETES]


def wired_inputs(unit: type[Unit], wiring: Mapping[str, object]) -> Inputs:
    """Return an `Inputs` object for the unit that holds wires in place of entities."""
    blank: dict[str, Any] = {"one": None, "optional": None, "list": [], "map": {}}
    ports = unit.input_ports.values()
    return unit.Inputs.model_construct(
        None, **{port.name: wiring.get(port.name, blank[port.shape]) for port in ports}
    )


def program_of(unit: type[Unit]) -> Callable[[Any], object]:
    """Import a unit's program."""
    program = _function(unit, unit.program_location, "program")
    # All generated units of one kind share a program, which takes the unit as its first argument.
    return partial(program, unit) if vars(unit).get("__is_generated__") else program


def function_of(
    unit: type[Unit], keyword: Literal["health", "fingerprint", "exec"]
) -> Callable[..., object] | None:
    """Import and return the function that a class keyword names. None if the unit has none."""
    location = unit._function_locations.get(keyword)
    return _function(unit, location, keyword) if location else None


def tracks_files(unit: type[Unit]) -> bool:
    """Whether the engine digests and archives the paths in the unit's args.

    A lookup's files are credentials, and a unit with a fingerprint decides which files count.
    """
    return not (unit.is_lookup or "fingerprint" in unit._function_locations)


A = TypeVar("A", bound=Args)
I = TypeVar("I", bound=Inputs)  # noqa: E741
O = TypeVar("O", bound=Outputs)  # noqa: E741
T_co = TypeVar("T_co", covariant=True)
A_co = TypeVar("A_co", bound=Args, covariant=True)
I_co = TypeVar("I_co", bound=Inputs, covariant=True)
O_co = TypeVar("O_co", bound=Outputs, covariant=True)


class DeclaresArgs(Protocol[T_co]):
    @property
    def Args(self) -> type[T_co]: ...  # noqa: N802


class DeclaresInputs(Protocol[T_co]):
    @property
    def Inputs(self) -> type[T_co]: ...  # noqa: N802


class DeclaresOutputs(Protocol[T_co]):
    @property
    def Outputs(self) -> type[T_co]: ...  # noqa: N802


class Declaration(
    DeclaresArgs[A_co], DeclaresInputs[I_co], DeclaresOutputs[O_co], Protocol[A_co, I_co, O_co]
):
    """A protocol that lets type checkers infer a unit's `Args`, `Inputs` and `Outputs` types."""


@dataclass(frozen=True)
class Part:
    """An instance that was added to a composite or a `GraphBuilder`, before it is validated."""

    id: str | None
    unit: type[Unit]
    args: Args | None
    inputs: dict[str, Wiring]


@dataclass
class Parts:
    """The argument of `Composite.compose`, which collects the composite's child instances."""

    id: str
    """The composite's id. A child's id defaults to `ID-NAME`."""
    _prefix: str
    _added: dict[str, Part] = field(default_factory=dict)

    def add(
        self,
        name: str,
        unit: type[Declaration[A, I, O]],
        args: A | None = None,
        inputs: I | None = None,
        *,
        id: str | None = None,
    ) -> O:
        """Add a child instance. Returns wires to its outputs, to use as inputs or outputs."""
        return add_part(
            self._added, self._prefix + name, unit, args, inputs, id or f"{self.id}-{name}"
        )


class Composite(Unit, type="stackwire.composite"):
    """A unit that expands into child instances, which are planned and run like any others.

    `compose` runs when the graph is loaded, so its `inputs` holds wires and not entities. It can
    pass the wires to children, and check which inputs are wired.
    """

    @classmethod
    def compose(cls, parts: Parts, args: Any, inputs: Any) -> Outputs:
        """Add the children to `parts`, and return the child outputs that the composite exposes."""
        raise Invalid(
            f"the composite {cls.unit_type} has no `compose` method",
            "Define `compose` as a class method.",
        )


def add_part(
    added: dict[str, Part],
    name: str,
    declared: type[Declaration[A, I, O]],
    args: A | None,
    inputs: I | None,
    id: str | None,
) -> O:
    unit = cast(type[Unit], declared)
    if name in added:
        raise Invalid(f"an instance named {name!r} already exists", "Choose another name.")
    for given, expected in ((args, unit.Args), (inputs, unit.Inputs)):
        if given is not None and not isinstance(given, expected):
            raise Invalid(
                f"{name}: {type(given).__qualname__} does not belong to the unit {unit.unit_type}",
                f"Pass {expected.__qualname__}.",
            )
    wiring = {port: value for port, value in inputs or () if value}
    for port, value in wiring.items():
        listed = value if isinstance(value, list) else [value]
        items = value.values() if isinstance(value, dict) else listed
        if not all(isinstance(item, Wire) for item in items):
            raise Invalid(
                f"{name}: the input '{port}' is given a literal value, but takes only wires",
                "Pass an output of another instance.",
            )
    added[name] = Part(id, unit, args, wiring)
    references: dict[str, Any] = {port: Wire(name, port) for port in unit.output_ports}
    return cast(O, unit.Outputs.model_construct(None, **references))


def _function(unit: type[Unit], location: str, role: str) -> Callable[..., object]:
    plain, _, name = location.partition(":")
    module = name_as_seen_from(unit.__module__, plain)
    if not hasattr(import_module(module), name.partition(".")[0]):
        cause = (
            f"the module {plain} has no function `{name}`, which is the {role} of {unit.unit_type}"
        )
        remedy = f'Define `{name}`, or name another function in the unit\'s class: `{role}="NAME"`.'
        raise Invalid(cause, remedy)
    function: Callable[..., object] = import_location(f"{module}:{name}")
    return function
