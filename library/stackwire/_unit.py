"""Unit declarations: the one source of validation, forms and docs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Union, get_args, get_origin

from pydantic import ValidatorFunctionWrapHandler, field_validator
from pydantic.fields import FieldInfo

from stackwire._errors import Invalid
from stackwire._model import Entity, Model, require_dotted
from stackwire._review import Foresee, Foresight, Remark
from stackwire._wire import wires_in

Shape = Literal["one", "optional", "list", "map"]


@dataclass(frozen=True)
class Port:
    name: str
    entity: type[Entity]
    shape: Shape
    required: bool

    @classmethod
    def declared(cls, name: str, field: FieldInfo) -> "Port":
        annotation: Any = field.annotation
        origin, members = get_origin(annotation), get_args(annotation)
        shape: Shape = "one"
        if origin is list:
            shape, annotation = "list", members[0]
        elif origin is dict and members[0] is str:
            shape, annotation = "map", members[1]
        elif origin in (Union, UnionType) and len(members) == 2 and NoneType in members:
            shape, annotation = (
                "optional",
                next(member for member in members if member is not NoneType),
            )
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
    """Where wires end: `T` takes one, `T | None` at most one, `list[T]` many, `dict[str, T]` named ones."""


class Outputs(_Ports):
    """Where wires start."""


class Unit:
    """Declares a unit, by three nested classes. Its program is an ordinary function.

    class Greeting(Unit, type="acme.greeting"):
        class Args(stackwire.Args):
            text: str = "hello"

    def program(ctx: Context[Greeting]) -> Greeting.Outputs: ...

    `program` names that function: `name` in the declaring module, or `module:name`. A `lookup` only reads the
    world. Its program makes no resources and runs, without Pulumi, at the start of every command.
    """

    unit_type: ClassVar[str]
    is_lookup: ClassVar[bool]
    program_location: ClassVar[str]
    input_ports: ClassVar[dict[str, Port]]
    output_ports: ClassVar[dict[str, Port]]
    _tools: ClassVar[tuple[str, ...]] = ()
    """Programs from Stackwire's tool list that its program finds on PATH."""

    Args: ClassVar[type[Args]] = Args
    Inputs: ClassVar[type[Inputs]] = Inputs
    Outputs: ClassVar[type[Outputs]] = Outputs

    def __init_subclass__(
        cls, *, type: str, program: str = "program", lookup: bool = False
    ) -> None:
        for base in (Args, Inputs, Outputs):
            if not issubclass(getattr(cls, base.__name__), base):
                raise TypeError(
                    f"{cls.__name__}.{base.__name__} must derive from stackwire.{base.__name__}"
                )
        cls.unit_type = require_dotted(type)
        cls.is_lookup = lookup
        cls.program_location = program if ":" in program else f"{cls.__module__}:{program}"
        cls.input_ports = _ports(cls.Inputs)
        cls.output_ports = _ports(cls.Outputs)

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterable[Invalid]:
        """Offline rules that involve the id, or which inputs are wired. `inputs` holds wires, not entities."""
        return ()

    @classmethod
    def _foresee(cls, output: str, args: Any, inputs: Any) -> Foresight:
        return {}

    @classmethod
    def _review(cls, args: Any, inputs: Any, foresee: Foresee) -> Iterable[Remark]:
        return ()


def _ports(model: type[Model]) -> dict[str, Port]:
    return {name: Port.declared(name, field) for name, field in model.model_fields.items()}


def wired(unit: type[Unit], wiring: Mapping[str, object]) -> Inputs:
    """The unit's inputs, with wires in place of entities."""
    blank: dict[str, Any] = {"one": None, "optional": None, "list": [], "map": {}}
    ports = unit.input_ports.values()
    return unit.Inputs.model_construct(
        None, **{port.name: wiring.get(port.name, blank[port.shape]) for port in ports}
    )


def location_of(declared: type) -> str:
    return f"{declared.__module__}:{declared.__qualname__}"


def import_location(location: str) -> Any:
    module, _, path = location.partition(":")
    found = import_module(module)
    for name in path.split("."):
        found = getattr(found, name)
    return found


def program_of(unit: type[Unit]) -> Callable[[Any], object]:
    module, _, name = unit.program_location.partition(":")
    if not hasattr(import_module(module), name.partition(".")[0]):
        cause = f"the module {module} has no function `{name}`, which is the program of {unit.unit_type}"
        raise Invalid(cause, 'Define it, or name another beside the type: `program="NAME"`.')
    program: Callable[[Any], object] = import_location(unit.program_location)
    return program
