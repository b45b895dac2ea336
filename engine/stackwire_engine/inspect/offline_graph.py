"""Runs a graph's programs with no cluster and no Pulumi CLI, in a process of their own."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Collection
from typing import Any

from stackwire import Args, Graph, Instance, Secret, StackwireError
from stackwire.catalogue.references import reference_to
from stackwire.contract.context import ProgramResult
from stackwire.contract.imported import IMPORTED, ImportUnit
from stackwire.contract.modules import import_path
from stackwire.contract.secret import LEFT_OUT
from stackwire.contract.wire import VALUE_PORT, wires_in
from stackwire.graph.dag import in_order, restricted, with_ancestors
from stackwire.graph.expressions.variables import variable_for
from stackwire.graph.model import catalogue_of, particulars_of, refuse_open_vars, settled_args
from stackwire.values.tree import Tree, leaves, map_leaves, to_tree
from stackwire_engine.tools.catalogue import path_for
from stackwire_engine.worker.job import OfflineCall
from stackwire_engine.worker.replies import Declared


def left_out(_: Secret) -> Secret:
    return Secret(LEFT_OUT)


def run_offline_graph(
    graph: Graph, names: Collection[str], resolve: Callable[[Secret], Secret]
) -> dict[str, Declared | str]:
    """Run these instances and all that they need. `resolve` gives each secret its value.

    An instance that fails has its cause for a result, and those that read it are left out.
    """
    refuse_open_vars(graph)
    return _OfflineRun(graph, resolve).results(names)


class _OfflineRun:
    """Goes in rounds, since args with `from` in them are settled here and not in that process."""

    def __init__(self, graph: Graph, resolve: Callable[[Secret], Secret]) -> None:
        self._graph = graph
        self._resolve = resolve
        self._results: dict[str, Declared | str] = {}

    def results(self, names: Collection[str]) -> dict[str, Declared | str]:
        dag = self._graph.dag
        needed = in_order(restricted(dag, with_ancestors(dag, names)))
        waiting = needed
        while waiting:
            waiting = self._round(waiting)
        return {name: self._results[name] for name in needed if name in self._results}

    def _round(self, names: list[str]) -> list[str]:
        """Run those that can be. Returns the ones that wait for their outputs."""
        outputs = {
            name: each.result.outputs
            for name, each in self._results.items()
            if isinstance(each, Declared)
        }
        calls: dict[str, OfflineCall] = {}
        later: list[str] = []
        for name in names:
            instance = self._graph.instances[name]
            sources = {wire.instance for wire in instance.wires()}
            read = {wire.instance for wire in wires_in(instance.inputs.get(VALUE_PORT))}
            if not (sources.isdisjoint(later) and read.isdisjoint(calls)):
                later.append(name)
            elif all(each in outputs or each in calls for each in sources):
                try:
                    if instance.unit is ImportUnit:
                        outputs[name] = {IMPORTED: self._exported(instance)}
                        self._results[name] = Declared(ProgramResult(outputs[name]), {}, False)
                        continue
                    args = settled_args(instance, outputs.__getitem__)
                except StackwireError as error:
                    self._results[name] = str(error)
                    continue
                calls[name] = self._call(instance, args)
        if calls:
            self._results |= self._in_another_process(list(calls.values()), outputs)
        return later

    def _exported(self, instance: Instance) -> Tree:
        """Return an export's value, from running the exporter offline too."""
        source = instance.args
        open_exporter = particulars_of(self._graph).open_exporter
        assert isinstance(source, ImportUnit.Args)
        if not (source.graph and open_exporter):
            remedy = "Import it with `graph: PATH`, or leave its readers out with --only."
            raise StackwireError("only the exporter's state tells this value", remedy)
        exporter = open_exporter(source.graph, source.environment)
        value = _offline_export(exporter, source.export)
        if self._resolve is not left_out and any(
            isinstance(each, Secret) for each in leaves(value)
        ):
            raise StackwireError("only a deploy reads an export's secrets", "Render without them.")
        return value

    def _call(self, instance: Instance, args: Args) -> OfflineCall:
        resolve = left_out if instance.unit.is_lookup else self._resolve

        def filled(leaf: Any) -> Any:
            return resolve(leaf) if isinstance(leaf, Secret) else leaf

        tree = map_leaves(to_tree(args), filled)
        unit = reference_to(instance.unit)
        return OfflineCall(instance.name, instance.id, unit, tree, dict(instance.inputs))

    def _in_another_process(
        self, calls: list[OfflineCall], outputs: dict[str, Tree]
    ) -> dict[str, Declared | str]:
        graph = self._graph
        units = (graph.instances[call.name].unit for call in calls)
        request = import_path(catalogue_of(graph).folders), calls, outputs, graph.path.parent
        done = subprocess.run(
            [sys.executable, "-Pm", "stackwire_engine.worker.offline"],
            input=pickle.dumps(request),
            env=os.environ | {"PATH": path_for(units, lambda _: None, is_offline=True)},
            capture_output=True,
        )
        if done.returncode:
            raise StackwireError(
                "a unit's program ended the process that ran it", "Find it with --only."
            )
        return dict(pickle.loads(done.stdout))


def _offline_export(exporter: Graph, export: str) -> Tree:
    particulars = particulars_of(exporter)
    wire = particulars.exports.get(export)
    wanted = exporter.instances.keys() & {wire.instance} if wire else ()
    results = _OfflineRun(exporter, left_out).results(wanted)
    if wire and isinstance(declared := results.get(wire.instance), Declared):
        return declared.result.outputs.get(wire.output)
    if variables := ", ".join(sorted(map(variable_for, particulars.open_vars))):
        raise StackwireError(f"{exporter.name} has vars with no value", f"Set {variables}.")
    faults = (f"{name}: {each}" for name, each in results.items() if isinstance(each, str))
    raise StackwireError(f"in {exporter.name}, {next(faults, 'the export is gone')}")
