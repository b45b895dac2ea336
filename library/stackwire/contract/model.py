"""The pydantic bases of args and entities."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from stackwire.contract.errors import Invalid
from stackwire.contract.modules import graph_folder_of, location_of

# MERGED stackwire.contract.registry: Classes by their type names, which is how wires and the state refer to them.


T = TypeVar("T")

_DOTTED_NAME = re.compile(r"[a-z][a-z0-9-]*(\.[a-z][a-z0-9-]*)+")


class Registry(Generic[T]):
    """Gives each type name one class. Only the modules of two different graphs may share one."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._classes: dict[str, list[type[T]]] = {}

    def register(self, name: str, declared: type[T]) -> None:
        """Add a class. One that is defined again, as when its module is reloaded, is replaced.

        If an installed class comes after a graph's own, the clash is that graph's: see `clash_for`.
        """
        earlier = self._classes.get(require_dotted(name), [])
        others = [each for each in earlier if not _is_same_definition(each, declared)]
        for other in others:
            if graph_folder_of(other) in (None, graph_folder_of(declared)):
                raise TypeError(self._clash(name, other, declared))
        self._classes[name] = [*others, declared]

    def find(self, name: str, folders: Collection[Path] = ()) -> type[T] | None:
        """Return the class of that type, as the graph with modules in these folders means it."""
        classes = self._classes.get(name, [])
        return next(iter(_visible(classes, folders) if len(classes) > 1 else classes), None)

    def defined_in(self, folders: Collection[Path]) -> list[str]:
        """Return the type names that the modules in these folders define."""
        return [
            name
            for name, classes in self._classes.items()
            if any(graph_folder_of(each) in folders for each in classes)
        ]

    def clash_for(self, folders: Collection[Path]) -> str | None:
        """Say which type has two classes for the graph with modules in these folders, if any."""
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
        """Return the type name of exactly this class. Empty if it has none."""
        return next((name for name, classes in self._classes.items() if declared in classes), "")


def require_dotted(name: str) -> str:
    """Return a type name, or raise if it is not like `acme.database`."""
    if not _DOTTED_NAME.fullmatch(name):
        raise TypeError(
            f"the type name {name!r} must be dotted and in lower case, like 'acme.database'"
        )
    return name


def _visible(classes: list[type[T]], folders: Collection[Path]) -> list[type[T]]:
    return [each for each in classes if graph_folder_of(each) in (None, *folders)]


def _is_same_definition(one: type, other: type) -> bool:
    return (one.__module__, one.__qualname__) == (other.__module__, other.__qualname__)


# MERGED stackwire.contract.model: The pydantic bases of args and entities.


TYPE_KEY = "$type"
ENTITIES: "Registry[Entity]" = Registry("entity")


class Model(BaseModel):
    """A frozen record that refuses unknown fields. A string below a field documents it."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        validate_by_name=True,
    )


class Entity(Model):
    """A value that travels on a wire. It fits every input that takes its class or a base of it.

    For example:

        class Database(Entity, type="acme.database"):
            name: str
            address: Late[str]
    """

    entity_type: ClassVar[str] = "entity"

    def __init_subclass__(cls, *, type: str) -> None:
        super().__init_subclass__()
        cls.entity_type = type
        # Two versions of one schema may be loaded at once. Each is found through its unit's ports.
        if not vars(cls).get("__is_generated__"):
            ENTITIES.register(type, cls)

    @model_validator(mode="before")
    @classmethod
    def _read_as_base(cls, data: Any) -> Any:
        # A type tag is left only where its class is not loaded. Keep what this base knows.
        if isinstance(data, dict) and TYPE_KEY in data:
            return {name: value for name, value in data.items() if name in cls.model_fields}
        return data

    def _is_same_as(self, other: Self) -> bool:
        """Whether both stand for one thing, so that the credentials of either open it."""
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
"""Whole seconds, written as `90`, `90s`, `5m` or `1h30m`."""
