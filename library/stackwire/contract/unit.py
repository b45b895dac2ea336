"""Unit declarations: the one source of validation, forms and docs."""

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
from stackwire.contract.wire import Wire, Wiring, wires_in

# MERGED stackwire.contract.review: Findings that `check` reports, and that do not keep a graph from being read.
# MERGED
# MERGED Release 0.1.0 took graphs with such mistakes, and may have deployed a part of them. `status` and
# MERGED `destroy` must still open those.


OWN_INSTANCE = Wire("", "")
"""In `Unit.review`, pass this to `foresee` for what is known of the reviewed instance itself."""


@dataclass(frozen=True)
class Remark:
    """One finding of `Unit.review`. Unless it is a warning, `check` fails."""

    fault: Invalid
    is_warning: bool = False
    conflict_key: Hashable = field(default=None, kw_only=True)
    """If set, the fault counts only when an earlier instance has a remark with the same key.

    That instance's name is put before the cause, and `preview` and `run-graph` refuse too.
    """
    conflict_value: Hashable = field(default=None, kw_only=True)
    """If set, instances that have the same value do not conflict."""


# MERGED stackwire.contract.unit: Unit declarations: the one source of validation, forms and docs.


Cardinality = Literal["one", "optional", "list", "map"]


@dataclass(frozen=True)
class Port:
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
        """Whether a wire from that output may end here. Several entities fit only into a list."""
        several = output.shape in ("list", "map")
        return issubclass(output.entity, self.entity) and (self.shape == "list" or not several)

    def __str__(self) -> str:
        form = {"one": "{}", "optional": "{} (optional)", "list": "list of {}", "map": "map of {}"}
        return form[self.shape].format(self.entity.entity_type)


class Args(Model):
    """What the graph file sets. A field of type `Secret` takes a reference to a secret."""


class _Ports(Model):
    @field_validator("*", mode="wrap")
    @classmethod
    def _admit_wires(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        return value if any(wires_in(value)) else validate(value)


class Inputs(_Ports):
    """Where wires end.

    `T` takes one, `T | None` at most one, `list[T]` many, and `dict[str, T]` named ones.
    """


class Outputs(_Ports):
    """Where wires start."""


class Unit:
    """Declares a unit, by three nested classes. Its program is an ordinary function.

    For example:

        class Greeting(Unit, type="acme.greeting"):
            class Args(stackwire.Args):
                text: str = "hello"

        def program(ctx: Context[Greeting]) -> Greeting.Outputs: ...

    `program` names that function: `name` in the declaring module, or `module:name`. A `lookup` only
    reads the world. Its program makes no resources and runs, without Pulumi, at the start of every
    command. `category` is the heading under which the designer offers the unit. `tools` names
    programs from Stackwire's tool list, such as `helm`, that the program then finds on PATH.
    `providers` are those of its resources, by default Kubernetes alone. A lookup may ask them.

    `shows` names the args that its card in the designer has, like `image` or `route.hosts`.
    `health` names a function, as `program` does, that is given a `Lookout`. The Kubernetes objects
    that a unit makes are watched without one.
    """

    unit_type: ClassVar[str]
    is_lookup: ClassVar[bool]
    program_location: ClassVar[str]
    input_ports: ClassVar[dict[str, Port]]
    output_ports: ClassVar[dict[str, Port]]
    unit_category: ClassVar[str]
    unit_tools: ClassVar[tuple[str, ...]]
    unit_shows: ClassVar[tuple[str, ...]] = ()
    _health_location: ClassVar[str | None] = None
    _providers: ClassVar[tuple[Provider, ...] | None] = None

    Args: ClassVar[type[Args]] = Args
    Inputs: ClassVar[type[Inputs]] = Inputs
    Outputs: ClassVar[type[Outputs]] = Outputs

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
        health: str | None = None,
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
        if health:
            cls._health_location = health if ":" in health else f"{own_module}:{health}"
        cls.input_ports = _ports(cls.Inputs)
        cls.output_ports = _ports(cls.Outputs)

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterable[Invalid]:
        """Yield the faults that involve the id, or which inputs are wired.

        It runs offline, and `inputs` holds wires, not entities.
        """
        return ()

    @classmethod
    def foresee(cls, output: str, args: Any, inputs: Any) -> Mapping[str, Any] | None:
        """Return the fields of an output that the file alone tells. None if it will be missing."""
        return {}

    @classmethod
    def review(
        cls, args: Any, inputs: Any, foresee: Callable[[Wire], Mapping[str, Any] | None]
    ) -> Iterable[Remark]:
        """Yield what `check` reports although the graph can be read.

        `foresee` tells what is known beforehand of the entity on one of the wires in `inputs`,
        with its instance's `id` and the graph's `folder`. A field is `UNKNOWN` while the arg of the
        same name has no value.
        """
        return ()


def _ports(model: type[Model]) -> dict[str, Port]:
    return {name: Port.declared(name, field) for name, field in model.model_fields.items()}


def providers_of(unit: type[Unit]) -> tuple[Provider, ...]:
    return (KUBERNETES,) if unit._providers is None else unit._providers


def lookup_providers(lookup: type[Unit]) -> list[Provider]:
    """Return the providers that a lookup may ask. Kubernetes' API is asked without its provider."""
    return [each for each in providers_of(lookup) if each != KUBERNETES]


def wired_inputs(unit: type[Unit], wiring: Mapping[str, object]) -> Inputs:
    """Return the unit's inputs, with wires in place of entities."""
    blank: dict[str, Any] = {"one": None, "optional": None, "list": [], "map": {}}
    ports = unit.input_ports.values()
    return unit.Inputs.model_construct(
        None, **{port.name: wiring.get(port.name, blank[port.shape]) for port in ports}
    )


def program_of(unit: type[Unit]) -> Callable[[Any], object]:
    """Import a unit's program."""
    program = _function(unit, unit.program_location, "program")
    # One program serves all the generated units of a kind, and is told which it runs for.
    return partial(program, unit) if vars(unit).get("__is_generated__") else program


def health_function_of(unit: type[Unit]) -> Callable[[Any], object] | None:
    """Import the function that watches a unit's health, if it has one."""
    return _function(unit, unit._health_location, "health") if unit._health_location else None


def _function(unit: type[Unit], location: str, role: str) -> Callable[..., object]:
    plain, _, name = location.partition(":")
    module = name_as_seen_from(unit.__module__, plain)
    if not hasattr(import_module(module), name.partition(".")[0]):
        cause = (
            f"the module {plain} has no function `{name}`, which is the {role} of {unit.unit_type}"
        )
        raise Invalid(cause, f'Define it, or name another beside the type: `{role}="NAME"`.')
    function: Callable[..., object] = import_location(f"{module}:{name}")
    return function


# MERGED stackwire.contract.composite: Composites: units whose body adds and wires other instances.


A = TypeVar("A", bound=Args)
I = TypeVar("I", bound=Inputs)  # noqa: E741
O = TypeVar("O", bound=Outputs)  # noqa: E741
A_co = TypeVar("A_co", bound=Args, covariant=True)
I_co = TypeVar("I_co", bound=Inputs, covariant=True)
O_co = TypeVar("O_co", bound=Outputs, covariant=True)


class Declaration(Protocol[A_co, I_co, O_co]):
    """A unit, as a type checker sees it."""

    @property
    def Args(self) -> type[A_co]: ...  # noqa: N802
    @property
    def Inputs(self) -> type[I_co]: ...  # noqa: N802
    @property
    def Outputs(self) -> type[O_co]: ...  # noqa: N802


@dataclass(frozen=True)
class Part:
    id: str | None
    unit: type[Unit]
    args: Args | None
    inputs: dict[str, Wiring]


@dataclass
class Parts:
    """Collects a composite's children."""

    id: str
    """The composite's id. A child's is by default `ID-NAME`."""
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
        """Add a child. Its outputs are references, to pass on as inputs or outputs."""
        return add_part(
            self._added, self._prefix + name, unit, args, inputs, id or f"{self.id}-{name}"
        )


class Composite(Unit, type="stackwire.composite"):
    """A unit made of others. Its children are planned, skipped and pruned as any instance is.

    `compose` runs when the graph is read, so `inputs` holds references: it can pass them on, and
    see which are wired.
    """

    @classmethod
    def compose(cls, parts: Parts, args: Any, inputs: Any) -> Outputs:
        """Add the children to `parts`, and return those of their outputs that are passed on."""
        raise Invalid(f"the composite {cls.unit_type} has no `compose` method", "Give it one.")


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
        raise Invalid(f"there already is an instance {name!r}", "Choose another name.")
    for given, expected in ((args, unit.Args), (inputs, unit.Inputs)):
        if given is not None and not isinstance(given, expected):
            raise Invalid(
                f"{name}: {type(given).__qualname__} is not for {unit.unit_type}",
                f"Pass {expected.__qualname__}.",
            )
    wiring = {port: value for port, value in inputs or () if value}
    for port, value in wiring.items():
        listed = value if isinstance(value, list) else [value]
        items = value.values() if isinstance(value, dict) else listed
        if not all(isinstance(item, Wire) for item in items):
            raise Invalid(
                f"{name}: the input '{port}' is given a value",
                "Give it an output of another instance.",
            )
    added[name] = Part(id, unit, args, wiring)
    references: dict[str, Any] = {port: Wire(name, port) for port in unit.output_ports}
    return cast(O, unit.Outputs.model_construct(None, **references))
