"""Helpers for testing units and graphs: give args and inputs, get objects and outputs.

No cluster and no Pulumi CLI is needed.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, cast, overload
from unittest.mock import patch

from stackwire import (
    Composite,
    Graph,
    GraphError,
    Outputs,
    Parts,
    Problem,
    StackwireError,
    Terminal,
    Unit,
)
from stackwire.contract.modules import graph_folder_of
from stackwire.contract.unit import A, Declaration, I, O
from stackwire.graph.model import review_of
from stackwire.values.tree import from_tree, revealed, to_tree
from stackwire_engine.inspect.render import Manifest, placeholder_secret, run_offline_graph
from stackwire_engine.inspect.status import typed_outputs
from stackwire_engine.tools.catalogue import search_path_for
from stackwire_engine.worker.offline import run_offline
from stackwire_engine.worker.protocol import OfflineResult

__all__ = ["Simulation", "simulate"]

T = TypeVar("T")


@dataclass(frozen=True)
class Simulation(Generic[T]):
    """The result of running a unit, a composite or a graph offline."""

    outputs: T
    """The outputs, by instance for a graph. Values known only after a deploy are `UNKNOWN`."""
    objects: dict[str, Manifest]
    """Each resource's inputs, by `KIND NAME`, like `Service default/web`. Secrets are revealed.

    If a later instance has an object of the same name, for example in another cluster, its key is
    `KIND NAME of INSTANCE`.
    """
    status: dict[str, Any]
    """The status fields that the program reported. For a composite or a graph, by instance name."""
    warnings: list[str]
    """The program's warnings. For a composite or a graph, each starts with the instance's name."""
    terminals: dict[str, Terminal] = field(default_factory=dict)
    """The terminals, by name. For a composite or a graph, by `INSTANCE/NAME`."""


@overload
def simulate(unit: Graph) -> Simulation[dict[str, Outputs]]: ...
@overload
def simulate(
    unit: type[Declaration[A, I, O]],
    args: A | None = None,
    inputs: I | None = None,
    *,
    id: str = "test",
    folder: Path = ...,
) -> Simulation[O]: ...
def simulate(
    unit: Any, args: Any = None, inputs: Any = None, *, id: str = "test", folder: Path = Path()
) -> Simulation[Any]:
    """Run a unit, a composite or a whole graph offline.

    Args that `check` would reject raise one error that lists every problem. A Helm release is
    expanded into its chart's objects. A graph's secrets are not read: each gets a placeholder.

    For example:

        cluster = simulate(ExistingClusterUnit).outputs.cluster
        inputs = WorkloadUnit.Inputs(cluster=cluster)
        web = simulate(WorkloadUnit, WorkloadUnit.Args(image="nginx"), inputs, id="web")
        assert web.objects["Deployment default/web"]["spec"]["replicas"] == 1
    """
    if isinstance(unit, Graph):
        return _simulate_graph(unit)
    declaration = cast(type[Unit], unit)
    args = args or declaration.Args()
    inputs = inputs or declaration.Inputs()
    problems = list(declaration.check(id, args, inputs))
    remarks = (
        () if problems else declaration.review(args, inputs, lambda _: {"id": id, "folder": folder})
    )
    errors = [remark.fault for remark in remarks if not (remark.is_warning or remark.conflict_key)]
    if problems := problems or errors:
        raise GraphError(
            Problem(unit.unit_type, 0, error.cause, error.remedy) for error in problems
        )
    if issubclass(declaration, Composite):
        children = _Children(id, "", folder=folder)
        outputs = declaration.compose(children, args, inputs)
        return _combined(outputs, children.simulations)
    with patch.dict(os.environ, PATH=search_path_for([declaration], lambda _: None)):
        declared = run_offline(declaration, id, to_tree(args), to_tree(inputs), folder)
    folders = list(filter(None, [graph_folder_of(declaration)]))
    return _instance_simulation(
        from_tree(declaration.Outputs, declared.result.outputs, folders), declared
    )


class _Objects(dict[str, Manifest]):
    """Simulated objects by label. A lookup by Pulumi resource name works too."""

    def __init__(self) -> None:
        self.aliases: dict[str, Manifest] = {}

    def __missing__(self, label: str) -> Manifest:
        return self.aliases[label]


@dataclass
class _Children(Parts):
    """Simulates each child of a composite as it is added."""

    folder: Path = Path()
    simulations: dict[str, Simulation[Any]] = field(default_factory=dict)

    def add(
        self,
        name: str,
        unit: type[Declaration[A, I, O]],
        args: A | None = None,
        inputs: I | None = None,
        *,
        id: str | None = None,
    ) -> O:
        child = simulate(unit, args, inputs, id=id or f"{self.id}-{name}", folder=self.folder)
        self.simulations[name] = child
        return child.outputs


def _simulate_graph(graph: Graph) -> Simulation[dict[str, Outputs]]:
    if errors := review_of(graph).errors:
        raise GraphError(errors)
    results = run_offline_graph(graph, graph.instances, placeholder_secret)
    if failures := [
        f"{name}: {result}" for name, result in results.items() if isinstance(result, str)
    ]:
        raise StackwireError("\n".join(failures))
    declared = cast(dict[str, OfflineResult], results)
    outputs = typed_outputs(
        graph, {name: result.result.outputs for name, result in declared.items()}
    )
    return _combined(
        outputs, {name: _instance_simulation(None, result) for name, result in declared.items()}
    )


def _instance_simulation(outputs: T, declared: OfflineResult) -> Simulation[T]:
    objects = _Objects()
    for (resource_type, name), fields in declared.resources.items():
        plain = f"{resource_type.rpartition(':')[2]} {name}"
        label = declared.labels.get(f"{resource_type}::{name}", plain)
        objects[label] = objects.aliases[plain] = revealed(fields)
    result = declared.result
    terminals = {
        name: Terminal.model_validate(terminal) for name, terminal in result.terminals.items()
    }
    return Simulation(outputs, objects, result.status, result.warnings, terminals)


def _combined(outputs: T, parts: dict[str, Simulation[Any]]) -> Simulation[T]:
    objects = _Objects()
    for instance, part in parts.items():
        objects.aliases = getattr(part.objects, "aliases", {}) | objects.aliases
        for label, fields in part.objects.items():
            objects[f"{label} of {instance}" if label in objects else label] = fields
    return Simulation(
        outputs,
        objects,
        {name: part.status for name, part in parts.items()},
        [f"{name}: {warning}" for name, part in parts.items() for warning in part.warnings],
        {
            f"{instance}/{name}": terminal
            for instance, part in parts.items()
            for name, terminal in part.terminals.items()
        },
    )
