"""For the authors of units: args and entities in, objects and outputs out. It needs no cluster and no Pulumi CLI."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, cast
from unittest.mock import patch

from stackwire import GraphError, Problem, Secret, Unit
from stackwire._composite import A, Declaration, I, O
from stackwire._tree import map_leaves, to_tree, with_entities
from stackwire_engine.rendering import Manifest
from stackwire_engine.tools.catalogue import path_for
from stackwire_engine.worker.offline import run_offline

__all__ = ["Simulation", "simulate"]


@dataclass(frozen=True)
class Simulation(Generic[O]):
    outputs: O
    """What only a deploy can tell is `UNKNOWN`. Pass them on as another unit's inputs."""
    objects: dict[str, Manifest]
    """The inputs of each resource, by `KIND NAME`, such as `Service default/web`. Secrets are in the clear."""
    status: dict[str, Any]
    warnings: list[str]


def simulate(
    unit: type[Declaration[A, I, O]],
    args: A | None = None,
    inputs: I | None = None,
    *,
    id: str = "test",
    folder: Path = Path(),
) -> Simulation[O]:
    """Run a unit's program offline. What `check` would refuse is refused here too, all at once.

    cluster = simulate(ExistingClusterUnit).outputs.cluster
    web = simulate(WorkloadUnit, WorkloadUnit.Args(image="nginx"), WorkloadUnit.Inputs(cluster=cluster), id="web")
    assert web.objects["Deployment default/web"]["spec"]["replicas"] == 1
    """
    declaration = cast(type[Unit], unit)
    given_args, given_inputs = args or declaration.Args(), inputs or declaration.Inputs()
    if faults := list(declaration.check(id, given_args, given_inputs)):
        raise GraphError(
            Problem(declaration.unit_type, 0, fault.cause, fault.remedy) for fault in faults
        )
    with patch.dict(os.environ, PATH=path_for([declaration], lambda _: None)):
        declared = run_offline(declaration, id, to_tree(given_args), to_tree(given_inputs), folder)
    objects = {
        f"{resource_type.rpartition(':')[2]} {name}": map_leaves(
            fields, lambda leaf: leaf.reveal() if isinstance(leaf, Secret) else leaf
        )
        for (resource_type, name), fields in declared.resources.items()
    }
    outputs = declaration.Outputs.model_validate(with_entities(declared.findings.outputs))
    return Simulation(
        cast(O, outputs), objects, declared.findings.status, declared.findings.warnings
    )
