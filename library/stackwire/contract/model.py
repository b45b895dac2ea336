"""The pydantic base classes of args and entities, and the registry of classes by type name."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from stackwire.contract.errors import Invalid
from stackwire.contract.modules import graph_folder_of, location_of

T = TypeVar("T")

_DOTTED_NAME = re.compile(r"[a-z][a-z0-9-]*(\.[a-z][a-z0-9-]*)+")

TYPE_KEY = "$type"


class Registry(Generic[T]):
    """Maps type names like `acme.database` to classes, for wires and the state to refer to.

    A name belongs to one class, except that two graphs' own modules may use the same name.
    """

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._classes: dict[str, list[type[T]]] = {}

    def register(self, name: str, declared: type[T]) -> None:
        """Register a class under a type name. Reloading a module replaces its classes.

        If an installed class takes a name that a graph's module already uses, this does not raise:
        `clash_for` reports the conflict for that graph alone.
        """
        earlier = self._classes.get(require_dotted(name), [])
        others = [other for other in earlier if not _is_same_definition(other, declared)]
        for other in others:
            if graph_folder_of(other) in (None, graph_folder_of(declared)):
                raise TypeError(self._clash(name, other, declared))
        self._classes[name] = [*others, declared]

    def find(self, name: str, folders: Collection[Path] = ()) -> type[T] | None:
        """Return the class with this type name, for the graph whose modules are in `folders`."""
        classes = self._classes.get(name, [])
        return next(iter(_visible(classes, folders) if len(classes) > 1 else classes), None)

    def defined_in(self, folders: Collection[Path]) -> list[str]:
        """Return the type names that the modules in these folders define."""
        return [
            name
            for name, classes in self._classes.items()
            if any(graph_folder_of(declared) in folders for declared in classes)
        ]

    def clash_for(self, folders: Collection[Path]) -> str | None:
        """Return an error message if two classes have the same type name, or else None.

        Only installed classes and those of the modules in `folders` count.
        """
        for name, classes in self._classes.items():
            if len(classes) > 1 and len(visible := _visible(classes, folders)) > 1:
                return self._clash(name, *visible[:2])
        return None

    def _clash(self, name: str, one: type, other: type) -> str:
        both = f"{location_of(one)} and {location_of(other)}"
        return f"the {self._noun} type '{name}' is defined by both {both}"

    def names(self) -> list[str]:
        return sorted(self._classes)

    def name_of(self, declared: type[T]) -> str:
        """Return the type name under which this exact class is registered, or an empty string."""
        return next((name for name, classes in self._classes.items() if declared in classes), "")


def require_dotted(name: str) -> str:
    """Return the type name unchanged. Raises unless it is dotted, like `acme.database`."""
    if not _DOTTED_NAME.fullmatch(name):
        raise TypeError(
            f"the type name {name!r} must be dotted and in lower case, like 'acme.database'"
        )
    return name


ENTITIES: "Registry[Entity]" = Registry("entity")


class Model(BaseModel):
    """An immutable pydantic model that rejects unknown fields.

    A string literal below a field is that field's documentation.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        validate_by_name=True,
    )


class Entity(Model):
    """A typed value that one instance outputs and another takes as an input.

    An entity can be wired to any input whose type is the entity's class or a base class. For
    example:

        class Database(Entity, type="acme.database"):
            name: str
            address: Late[str]
    """

    entity_type: ClassVar[str] = "entity"

    sandbox_source: ClassVar[str | None] = None
    """The unit, as `MODULE:CLASS`, that replaces every source of this entity in the sandbox."""
    sandbox_input: ClassVar["type[Entity] | None"] = None
    """If set, the sandbox refuses a source of this entity that does not take that input."""

    def __init_subclass__(cls, *, type: str) -> None:
        super().__init_subclass__()
        cls.entity_type = type
        # Generated entities stay unregistered, as two versions of a schema may be loaded at once.
        if not vars(cls).get("__is_generated__"):
            ENTITIES.register(type, cls)

    @model_validator(mode="before")
    @classmethod
    def _read_as_base(cls, data: Any) -> Any:
        # The tag remains only if its subclass is not loaded. Keep the fields of this base class.
        if isinstance(data, dict) and TYPE_KEY in data:
            return {name: value for name, value in data.items() if name in cls.model_fields}
        return data

    def _is_same_as(self, other: Self) -> bool:
        """Whether both entities describe the same object, so either's credentials work for it."""
        return bool(getattr(self, "id", None) == getattr(other, "id", object()))


def _to_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(?:(\d{1,6})h)?(?:(\d{1,8})m)?(?:(\d{1,9})s?)?", value)
    if not value or not match:
        raise Invalid(
            f"{value!r} is not a duration", "Write whole seconds, or a time like 90s, 5m or 1h30m."
        )
    hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return hours * 3600 + minutes * 60 + seconds


Duration = Annotated[int, Field(ge=0), BeforeValidator(_to_seconds)]
"""A duration in whole seconds, written as `90`, `90s`, `5m` or `1h30m`."""


def _visible(classes: list[type[T]], folders: Collection[Path]) -> list[type[T]]:
    return [declared for declared in classes if graph_folder_of(declared) in (None, *folders)]


def _is_same_definition(one: type, other: type) -> bool:
    return (one.__module__, one.__qualname__) == (other.__module__, other.__qualname__)
