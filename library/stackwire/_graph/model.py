"""A checked graph. If you hold one, its args are valid, its wires fit and it has no cycle."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stackwire._errors import Invalid, Problem, suggest
from stackwire._unit import Args, Unit
from stackwire._wire import Wire, Wiring, wires_in

if TYPE_CHECKING:
    import networkx as nx

FORMAT = 1
DEFAULT_ENVIRONMENT = "default"
SANDBOX_ENVIRONMENT = "sandbox"


@dataclass(frozen=True)
class Instance:
    name: str
    id: str
    unit: type[Unit]
    args: Args
    inputs: Mapping[str, Wiring]
    protect: bool
    timeout: int

    def wires(self) -> Iterator[Wire]:
        return wires_in(dict(self.inputs))


class Review(NamedTuple):
    errors: list[Problem]
    warnings: list[Problem]


@dataclass(frozen=True)
class Graph:
    """The instances of one environment, with its overrides applied."""

    name: str
    path: Path
    """The graph's file. State, secrets and relative paths are found beside it."""
    environment: str
    backend: str | None
    instances: Mapping[str, Instance]
    """All that runs. A composite is replaced by its children, which are named `COMPOSITE/CHILD`."""
    declared: Mapping[str, Instance] = field(default_factory=dict)
    """As the file has them."""
    exports: Mapping[Wire, Wire | None] = field(default_factory=dict)
    """For each output of a composite, the output of a child that it stands for, if any."""

    _overridden: frozenset[str] = field(default=frozenset(), repr=False)
    """The declared instances that the environment gives other args."""
    _review: Callable[[], Review] = field(default=lambda: Review([], []), repr=False, compare=False)
    """Finds what only `check` reports, in all of the file's environments."""

    def instance(self, name: str) -> Instance:
        if found := self.instances.get(name) or self.declared.get(name):
            return found
        raise Invalid(
            f"there is no instance {name!r}", suggest(name, {*self.instances, *self.declared})
        )

    @cached_property
    def dag(self) -> nx.DiGraph[str]:
        """Instance names, with an edge from each instance to those that read it."""
        import networkx as nx  # Slow to import, and `--help` never needs it.

        dag: nx.DiGraph[str] = nx.DiGraph()
        dag.add_nodes_from(self.instances)
        dag.add_edges_from(
            (wire.instance, name)
            for name, instance in self.instances.items()
            for wire in instance.wires()
        )
        return dag


def matching(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """The name of a composite stands for all its children, and `*` for any text."""
    found: set[str] = set()
    for pattern in patterns:
        if not (
            meant := [
                name
                for name in names
                if fnmatchcase(name, pattern) or name.startswith(f"{pattern}/")
            ]
        ):
            raise Invalid(f"there is no instance {pattern!r}", suggest(pattern, names))
        found.update(meant)
    return [name for name in names if name in found]
