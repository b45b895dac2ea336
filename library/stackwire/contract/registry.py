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
        """Add a class. One that is defined again, as when its module is reloaded, is replaced."""
        earlier = self._classes.get(require_dotted(name), [])
        others = [each for each in earlier if not _is_same_definition(each, declared)]
        for other in others:
            folders = {graph_folder_of(other), graph_folder_of(declared)}
            if len(folders) == 1 or None in folders:
                raise TypeError(
                    f"the {self._noun} type '{name}' is defined by both "
                    f"{location_of(other)} and {location_of(declared)}"
                )
        self._classes[name] = [*others, declared]

    def find(self, name: str, folders: Collection[Path] = ()) -> type[T] | None:
        """Return the class of that type, as the graph with modules in these folders means it."""
        classes = self._classes.get(name, [])
        if len(classes) > 1:
            classes = [each for each in classes if graph_folder_of(each) in folders]
        return classes[0] if classes else None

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


def _is_same_definition(one: type, other: type) -> bool:
    return (one.__module__, one.__qualname__) == (other.__module__, other.__qualname__)
