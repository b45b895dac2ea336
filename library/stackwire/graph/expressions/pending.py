"""What is left of an expression whose value the file alone does not tell."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stackwire.contract.errors import Invalid
from stackwire.document.nodes import Scalar, YamlNode, walk

if TYPE_CHECKING:
    from stackwire.graph.neighbours import Neighbours


@dataclass(frozen=True)
class OpenVar:
    """A var that has no value yet. With no name, it is the item of a loop that has none."""

    name: str


@dataclass(frozen=True)
class Flow:
    """A `from` reference."""

    steps: tuple[str, ...]
    neighbours: "Neighbours"
    """The instances among which it was written."""

    def __str__(self) -> str:
        return ".".join(("from", *self.steps))


Part = str | OpenVar | Flow | Invalid


@dataclass(eq=False)
class Pending(Scalar):
    """A value that is made of parts, not all of them text. A single part keeps its type.

    A fault is a part too. It counts only if no environment replaces the value.
    """

    parts: tuple[Part, ...] = field(kw_only=True)


def pending_in(node: YamlNode | None) -> Iterator[Pending]:
    return (each for each in walk(node) if isinstance(each, Pending))
