"""Classes by their type names, which is how wires and the state refer to them."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Generic, TypeVar

from stackwire.contract.modules import graph_folder_of, location_of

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
