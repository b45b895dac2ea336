"""The `Graph` model. Every `Graph` has valid args, wires of matching types, and no cycle."""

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
from stackwire.contract.secret import Secret
from stackwire.contract.unit import Args, Unit
from stackwire.contract.wire import VALUE_PORT, Wire, Wiring, wires_in
from stackwire.graph.dag import Dag, dag_of
from stackwire.values.tree import leaves, to_tree

FORMAT = 2
DEFAULT_ENVIRONMENT = "default"
SANDBOX_ENVIRONMENT = "sandbox"


@dataclass(frozen=True)
class UnresolvedArgs:
    """Describes args that depend on other instances' outputs, or on vars with no value yet."""

    resolve: Callable[[Mapping[str, Any]], Args]
    """Returns the final args, given the value of each wire that the args read with `from`."""
    unknown_paths: tuple[tuple[str | int, ...], ...]
    """The paths within the args whose values are not known yet."""
    has_placeholders: bool
    """Whether `Instance.args` has the written args, with placeholders for the unknown values. If
    False, `Instance.args` has only the defaults.
    """


@dataclass(frozen=True)
class Instance:
    """One use of a unit in a graph, with its name, args and wires.

    In `args`, placeholders replace the values that are known only during a run.
    """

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
    """Return how to resolve an instance's args, or None if `instance.args` is already final."""
    return instance._unresolved


def resolved_args(instance: Instance, outputs_of: Callable[[str], Mapping[str, Any]]) -> Args:
    """Return an instance's final args, with `from` expressions filled in from other outputs."""
    if instance._unresolved is None:
        return instance.args
    wires = instance.inputs.get(VALUE_PORT, {})
    assert isinstance(wires, dict)
    return instance._unresolved.resolve(
        {text: outputs_of(wire.instance).get(wire.output) for text, wire in wires.items()}
    )


def with_args(instance: Instance, change: Callable[[Args], Args]) -> Instance:
    """Return a copy of the instance with `change` applied to its args, now and once resolved."""
    pending = instance._unresolved
    if pending:
        resolve = pending.resolve
        pending = replace(pending, resolve=lambda values: change(resolve(values)))
    return replace(instance, args=change(instance.args), _unresolved=pending)


def refuse_unset_vars(graph: Graph) -> None:
    if names := graph._metadata.unset_vars:
        raise unset_vars_error(names)


class UnsetVars(Invalid):
    """Vars that have no default, were not given, and were never deployed."""

    names: list[str]


def unset_vars_error(names: Iterable[str]) -> UnsetVars:
    first, *others = sorted(set(names))
    subject = f"the vars {', '.join([first, *others])} have" if others else f"the var {first} has"
    remedy = f"Pass `--var {first}=VALUE`. Later runs reuse the value that was deployed."
    error = UnsetVars(f"{subject} no value", remedy)
    error.names = [first, *others]
    return error


class VarUse(NamedTuple):
    """The value of a var with no default, which the state stores for later runs."""

    yaml: str
    users: frozenset[str]
    """The names of the instances that read the var."""


@dataclass(frozen=True)
class GraphMetadata:
    """Internal details of a loaded graph, which the engine, the CLI and the designer need."""

    pattern: str | None = None
    """The name pattern, like `pr-*`, that declares the graph's environment. None if it has none."""
    is_disposable: bool = False
    """Whether `destroy` and `--prune` delete the environment's data without `--allow-data-loss`."""
    backends: Mapping[str, str | None] = field(default_factory=dict)
    """The backend URL of every environment in the file, by environment name or pattern."""
    unset_vars: frozenset[str] = frozenset()
    """The vars that the graph needs but that have no value. The graph cannot run until they do."""
    vars: Mapping[str, VarUse] = field(default_factory=dict)
    with_deployed_vars: Callable[[Mapping[str, str]], Graph] | None = None
    """Reloads the graph with the last deployed values of its vars, each given as YAML."""
    with_earlier_vars: Callable[[Mapping[str, str]], Graph] | None = None
    """Reloads the graph with these var values, ignoring `--var` and environment variables."""
    outside_vars: Mapping[str, str] = field(default_factory=dict)
    """The values of the vars that were set from outside the graph file, each as YAML."""
    text: Callable[[], str] = str
    """Returns the YAML text that the graph was loaded from."""
    loops: Collection[str] = ()
    exports: Mapping[str, Wire] = field(default_factory=dict)
    export_to: tuple[str, ...] = ()
    load_exporter: Callable[[str, str], Graph] | None = None
    """Loads a graph that this graph imports from, given its path as written and an environment."""
    overridden: frozenset[str] = frozenset()
    """The names of the instances whose args this environment overrides directly."""


class Review(NamedTuple):
    errors: list[Problem]
    warnings: list[Problem]


@dataclass(frozen=True)
class Graph:
    """A validated graph: the instances of one environment, with its overrides applied."""

    name: str
    path: Path
    """The path of the graph's file. State, secrets and relative paths are found in its folder."""
    environment: str
    backend: str | None
    instances: Mapping[str, Instance]
    """The instances that run, by name. A composite is replaced by its children, named
    `COMPOSITE/CHILD`.
    """
    declared: Mapping[str, Instance] = field(default_factory=dict)
    """The instances as the file declares them, with composites unexpanded. A loop is replaced by
    its members, named `LOOP/KEY`.
    """
    exports: Mapping[Wire, Wire | None] = field(default_factory=dict)
    """Maps each composite's output to the child output that it exposes, or to None."""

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
        """A networkx graph of instance names, with an edge from each instance to its dependents."""
        return dag_among(self.instances)


def dag_among(instances: Mapping[str, Instance]) -> Dag:
    """Return the dependency graph of these instances, with an edge for each wire."""
    edges = (
        (wire.instance, name) for name, instance in instances.items() for wire in instance.wires()
    )
    return dag_of(instances, edges)


def catalogue_of(graph: Graph) -> Catalogue:
    """Return the catalogue of the units that the graph can use."""
    return graph._catalogue


def graph_metadata_of(graph: Graph) -> GraphMetadata:
    return graph._metadata


def review_of(graph: Graph) -> Review:
    """Return the errors and warnings that do not stop a graph from loading, for `stackwire check`.

    The result covers all the environments in the graph's file.
    """
    return graph._review()


def is_overridden(graph: Graph, name: str) -> bool:
    """Whether the environment overrides the args of this instance, or of its composite or loop."""
    return not graph._metadata.overridden.isdisjoint(with_parent_names(name))


def with_parent_names(name: str) -> list[str]:
    """Return an instance's enclosing names and its own: `a/b` gives `a` and `a/b`."""
    return list(accumulate(name.split("/"), lambda whole, part: f"{whole}/{part}"))


def matches_instance_pattern(name: str, pattern: str) -> bool:
    """Whether an instance's name matches a glob, or is inside the named composite or loop."""
    return fnmatchcase(name, pattern) or name.startswith(f"{pattern}/")


def matching(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the instance names that match any pattern. Raises if a pattern matches none."""
    found: set[str] = set()
    for pattern in patterns:
        matches = [name for name in names if matches_instance_pattern(name, pattern)]
        if not matches:
            raise Invalid(f"there is no instance {pattern!r}", suggest(pattern, names))
        found.update(matches)
    return [name for name in names if name in found]


def secret_files(graph: Graph) -> set[Path]:
    """Return the files of `{file: …}` secrets, and the files that lookups log in with."""
    names: list[Path] = []
    for instance in graph.instances.values():
        for value in leaves(to_tree(instance.args)):
            if isinstance(value, Secret) and value.source and value.source.kind == "file":
                names.append(Path(value.source.name))
            elif isinstance(value, Path) and instance.unit.is_lookup:
                names.append(value)
    return {(graph.path.parent / name.expanduser()).resolve() for name in names}
