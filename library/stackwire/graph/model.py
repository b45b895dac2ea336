"""A checked graph. If you hold one, its args are valid, its wires fit and it has no cycle."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import Invalid, Problem, suggest
from stackwire.contract.unit import Args, Unit
from stackwire.contract.wire import Wire, Wiring, wires_in
from stackwire.graph.dag import Dag, dag_of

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
    _review: Callable[[], Review] = field(default=lambda: Review([], []), repr=False, compare=False)
    _catalogue: Catalogue = field(default_factory=Catalogue, repr=False, compare=False)

    def instance(self, name: str) -> Instance:
        if found := self.instances.get(name) or self.declared.get(name):
            return found
        raise Invalid(
            f"there is no instance {name!r}", suggest(name, {*self.instances, *self.declared})
        )

    @cached_property
    def dag(self) -> Dag:
        """Instance names as a networkx graph, with an edge from each to those that read it."""
        return dag_among(self.instances)


def dag_among(instances: Mapping[str, Instance]) -> Dag:
    """Return the DAG that these instances' wires form."""
    edges = ((wire.instance, name) for name, each in instances.items() for wire in each.wires())
    return dag_of(instances, edges)


def catalogue_of(graph: Graph) -> Catalogue:
    """Return the units that the graph can use."""
    return graph._catalogue


def review_of(graph: Graph) -> Review:
    """Return what only `check` reports, for all of the file's environments."""
    return graph._review()


def is_overridden(graph: Graph, name: str) -> bool:
    """Whether the environment gives other args to this instance, or to its composite."""
    return name.partition("/")[0] in graph._overridden


def matching(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the names that these patterns mean.

    The name of a composite stands for all its children, and `*` for any text.
    """
    found: set[str] = set()
    for pattern in patterns:
        meant = [
            name for name in names if fnmatchcase(name, pattern) or name.startswith(f"{pattern}/")
        ]
        if not meant:
            raise Invalid(f"there is no instance {pattern!r}", suggest(pattern, names))
        found.update(meant)
    return [name for name in names if name in found]
