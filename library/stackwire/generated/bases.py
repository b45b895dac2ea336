"""What all generated units have in common."""

from collections.abc import Mapping
from types import new_class
from typing import Any, ClassVar, TypeVar

import stackwire
from stackwire import Entity, Unit
from stackwire.catalogue.references import Definition

T = TypeVar("T")


class GeneratedUnit(Unit, type="stackwire.generated"):
    """The base of the units that are built from a definition."""

    generated_from: ClassVar[Definition]
    details: ClassVar[dict[str, Any]]
    """The definition's body."""


class DataArgs(stackwire.Args):
    holds_data: bool = True
    """Whether replacing or dropping it may lose data, and so needs `--allow-data-loss`."""


def subclass(base: type[T], name: str, namespace: Mapping[str, Any], **keywords: Any) -> type[T]:
    """Return a class as `class NAME(BASE, **keywords)` would."""
    whole = {"__module__": base.__module__, "__is_generated__": True, **namespace}
    return new_class(name, (base,), keywords, lambda body: body.update(whole))


def outputs_of(**entities: type[Entity]) -> type[stackwire.Outputs]:
    return subclass(stackwire.Outputs, "Outputs", {"__annotations__": entities})


def declared(
    base: type[GeneratedUnit],
    definition: Definition,
    details: dict[str, Any],
    parts: Mapping[str, Any],
    **keywords: Any,
) -> type[Unit]:
    """Return a definition's unit, given its `Args`, `Inputs` and `Outputs`."""
    namespace = {
        "__doc__": "\n\n".join(filter(None, [definition.summary, details.get("doc")])),
        "generated_from": definition,
        "details": details,
        **parts,
    }
    return subclass(base, definition.type, namespace, type=definition.type, **keywords)
