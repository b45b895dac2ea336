"""A checked graph. If you hold one, its args are valid, its wires fit and it has no cycle."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import Invalid, Problem, suggest
from stackwire.contract.unit import Args, Unit
from stackwire.contract.wire import VALUE_PORT, Wire, Wiring, wires_in
from stackwire.graph.dag import Dag, dag_of

FORMAT = 2
DEFAULT_ENVIRONMENT = "default"
SANDBOX_ENVIRONMENT = "sandbox"


@dataclass(frozen=True)
class UnresolvedArgs:
    """What is known of args that wait for `from` wires, or for vars that have no value yet."""

    settled: Callable[[Mapping[str, Any]], Args]
    """Returns the real args, given the value on each of the instance's `VALUE_PORT` wires."""
    unknown_paths: tuple[tuple[str | int, ...], ...]
    """Where the missing values go."""
    has_placeholders: bool
    """Whether the instance's `args` are the written ones with samples, and not just defaults."""


@dataclass(frozen=True)
class Instance:
    """One use of a unit. In its `args`, samples stand for values that only a run can tell."""

    name: str
    id: str
    unit: type[Unit]
    args: Args
    inputs: Mapping[str, Wiring]
    protect: bool
    timeout: int
    _unresolved: UnresolvedArgs | None = field(default=None, repr=False, compare=False)

    def wires(self) -> Iterator[Wire]:
        return wires_in(dict(self.inputs))


def unresolved_args_of(instance: Instance) -> UnresolvedArgs | None:
    """Return the way to an instance's real args, unless its `args` are those already."""
    return instance._unresolved


def resolved_args(instance: Instance, outputs_of: Callable[[str], Mapping[str, Any]]) -> Args:
    """Return an instance's real args, given the outputs of the instances that it is wired to."""
    if instance._unresolved is None:
        return instance.args
    wires = instance.inputs.get(VALUE_PORT, {})
    assert isinstance(wires, dict)
    return instance._unresolved.settled(
        {text: outputs_of(wire.instance).get(wire.output) for text, wire in wires.items()}
    )


def with_args(instance: Instance, change: Callable[[Args], Args]) -> Instance:
    """Return the instance with its args changed, also those that are yet to be settled."""
    pending = instance._unresolved
    if pending:
        settled = pending.settled
        pending = replace(pending, settled=lambda values: change(settled(values)))
    return replace(instance, args=change(instance.args), _unresolved=pending)


def refuse_unset_vars(graph: Graph) -> None:
    if names := graph._metadata.unset_vars:
        raise unset_vars_error(names)


def unset_vars_error(names: Iterable[str]) -> Invalid:
    first, *others = sorted(set(names))
    subject = f"the vars {', '.join([first, *others])} have" if others else f"the var {first} has"
    remedy = f"Pass `--var {first}=VALUE`. Later runs then take the value that was deployed."
    return Invalid(f"{subject} no value", remedy)


class VarUse(NamedTuple):
    """The value of a var that has no default, for the state to remember."""

    yaml: str
    users: frozenset[str]
    """The names of the instances that read it."""


@dataclass(frozen=True)
class GraphMetadata:
    """What the engine and the front ends know of a graph beyond its public fields."""

    pattern: str | None = None
    """The name pattern that its environment is declared by."""
    is_disposable: bool = False
    """Whether `destroy` and `--prune` delete the environment's data without `--allow-data-loss`."""
    backends: Mapping[str, str | None] = field(default_factory=dict)
    """Of all the file's environments, by name or pattern."""
    unset_vars: frozenset[str] = frozenset()
    """Those that it needs, and that have no value. It cannot run like this."""
    vars: Mapping[str, VarUse] = field(default_factory=dict)
    with_deployed_vars: Callable[[Mapping[str, str]], Graph] | None = None
    """Reads the graph again, with the values that were last deployed, each as YAML."""
    with_earlier_vars: Callable[[Mapping[str, str]], Graph] | None = None
    """Reads the graph again, with these values in place of all that come from outside."""
    outside_vars: Mapping[str, str] = field(default_factory=dict)
    """The values that did not come from the file, each as YAML."""
    text: Callable[[], str] = str
    """Returns the document that it was read from."""
    loops: Collection[str] = ()
    exports: Mapping[str, Wire] = field(default_factory=dict)
    export_to: tuple[str, ...] = ()
    load_exporter: Callable[[str, str], Graph] | None = None
    """Reads a graph that this one imports from, given its path as written and an environment."""
    overridden: frozenset[str] = frozenset()
    """The instances to which the environment itself gives other args."""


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
    """As the file has them. A loop is replaced by its members, which are named `LOOP/KEY`."""
    exports: Mapping[Wire, Wire | None] = field(default_factory=dict)
    """For each output of a composite, the output of a child that it stands for, if any."""

    _metadata: GraphMetadata = field(default=GraphMetadata(), repr=False, compare=False)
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


def graph_metadata_of(graph: Graph) -> GraphMetadata:
    return graph._metadata


def review_of(graph: Graph) -> Review:
    """Return what only `check` reports, for all of the file's environments."""
    return graph._review()


def is_overridden(graph: Graph, name: str) -> bool:
    """Whether the environment gives other args to this instance, or to its composite."""
    return not graph._metadata.overridden.isdisjoint(with_parent_names(name))


def with_parent_names(name: str) -> list[str]:
    """Return the names of the loops and composites that an instance is in, and then its own."""
    return list(accumulate(name.split("/"), lambda whole, part: f"{whole}/{part}"))


def matches_instance_pattern(name: str, pattern: str) -> bool:
    """The name of a composite or a loop stands for all that is in it, and `*` for any text."""
    return fnmatchcase(name, pattern) or name.startswith(f"{pattern}/")


def matching(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the names that these patterns mean. Raise if a pattern means none."""
    found: set[str] = set()
    for pattern in patterns:
        meant = [name for name in names if matches_instance_pattern(name, pattern)]
        if not meant:
            raise Invalid(f"there is no instance {pattern!r}", suggest(pattern, names))
        found.update(meant)
    return [name for name in names if name in found]
