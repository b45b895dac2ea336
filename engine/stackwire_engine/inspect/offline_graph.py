"""Runs a graph's programs with no cluster and no Pulumi CLI, in a process of their own."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Collection
from typing import Any

from stackwire import Graph, Instance, Secret, StackwireError
from stackwire.contract.modules import import_path, location_of
from stackwire.graph.dag import in_order, restricted, with_ancestors
from stackwire.graph.model import catalogue_of
from stackwire.values.tree import map_leaves, to_tree
from stackwire_engine.tools.catalogue import path_for
from stackwire_engine.worker.job import OfflineCall
from stackwire_engine.worker.replies import Declared

LEFT_OUT = "c3RhY2t3aXJlLWxlZnQtb3V0"
"""Stands in for a secret that is not read. It is valid base64."""


def left_out(_: Secret) -> Secret:
    return Secret(LEFT_OUT)


def run_offline_graph(
    graph: Graph, names: Collection[str], resolve: Callable[[Secret], Secret]
) -> dict[str, Declared | str]:
    """Run these instances and all that they need. `resolve` gives each secret its value.

    An instance that fails has its cause for a result, and those that read it are left out.
    """
    needed = in_order(restricted(graph.dag, with_ancestors(graph.dag, names)))
    instances = [graph.instances[name] for name in needed]
    calls = [_call(each, left_out if each.unit.is_lookup else resolve) for each in instances]
    request = import_path(catalogue_of(graph).folders), calls, graph.path.parent
    done = subprocess.run(
        [sys.executable, "-Pm", "stackwire_engine.worker.offline"],
        input=pickle.dumps(request),
        env=os.environ | {"PATH": path_for((each.unit for each in instances), lambda _: None)},
        capture_output=True,
    )
    if done.returncode:
        raise StackwireError(
            "a unit's program ended the process that ran it", "Find it with --only."
        )
    return dict(pickle.loads(done.stdout))


def _call(instance: Instance, resolve: Callable[[Secret], Secret]) -> OfflineCall:
    def filled(leaf: Any) -> Any:
        return resolve(leaf) if isinstance(leaf, Secret) else leaf

    args = map_leaves(to_tree(instance.args), filled)
    unit = location_of(instance.unit)
    return OfflineCall(instance.name, instance.id, unit, args, dict(instance.inputs))
