"""Renders a graph as Kubernetes manifests, by running its units' programs offline."""

import os
import pickle
import subprocess
import sys
from base64 import b64encode
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from stackwire import UNKNOWN, Args, Graph, Instance, Secret, StackwireError
from stackwire.catalogue.definitions import reference_to
from stackwire.contract.context import ProgramResult
from stackwire.contract.imported import IMPORTED
from stackwire.contract.modules import import_path
from stackwire.contract.secret import SECRET_PLACEHOLDER
from stackwire.contract.wire import VALUE_PORT, wires_in
from stackwire.graph.dag import in_order, restricted, with_ancestors
from stackwire.graph.expand.variables import variable_for
from stackwire.graph.model import (
    catalogue_of,
    graph_metadata_of,
    matching,
    refuse_unset_vars,
    resolved_args,
)
from stackwire.values.tree import Tree, leaves, map_leaves, revealed, to_tree
from stackwire_engine.reporting.diff import differences
from stackwire_engine.secrets.keyring import Keyring
from stackwire_engine.session.imports import import_source, is_import
from stackwire_engine.tools.catalogue import search_path_for
from stackwire_engine.worker.protocol import OfflineCall, OfflineResult

Manifest = dict[str, Any]
_FIRST_KINDS = (
    "Namespace",
    "CustomResourceDefinition",
    "ServiceAccount",
    "Role",
    "ClusterRole",
    "Secret",
    "ConfigMap",
)


@dataclass
class Rendering:
    manifests: dict[str, list[Manifest]] = field(default_factory=dict)
    """Each instance's manifests, in an order in which they can be applied."""
    failures: dict[str, str] = field(default_factory=dict)
    """The error of each instance that cannot be rendered. Its dependents are left out entirely."""
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """Each instance's warnings about how its manifests differ from what a deploy would create."""


def render(graph: Graph, only: Collection[str] = (), *, show_secrets: bool = False) -> Rendering:
    """Return a graph's Kubernetes manifests.

    Needs no cluster, kubeconfig or Pulumi CLI. Without `show_secrets`, no encryption key is needed
    either, and Secrets are rendered without their data.
    """
    wanted = matching(only, graph.instances) if only else list(graph.instances)
    keyring = Keyring(graph, lambda _: None, None)
    results = run_offline_graph(
        graph, wanted, keyring.resolve if show_secrets else placeholder_secret
    )
    rendering = Rendering()
    for name, declared in results.items():
        try:
            if isinstance(declared, str):
                raise StackwireError(declared)
            if name in wanted:
                rendering.warnings[name] = declared.result.warnings
                rendering.manifests[name] = sorted(
                    _manifests_of(declared, secrets=show_secrets), key=_rank
                )
        except StackwireError as error:
            rendering.failures[name] = str(error)
    return rendering


def placeholder_secret(_: Secret) -> Secret:
    return Secret(SECRET_PLACEHOLDER)


def run_offline_graph(
    graph: Graph, names: Collection[str], resolve: Callable[[Secret], Secret]
) -> dict[str, OfflineResult | str]:
    """Run the programs of these instances and their dependencies, without a cluster or Pulumi.

    `resolve` supplies each secret's value. The result of a failed instance is its error message,
    and its dependents are left out.
    """
    refuse_unset_vars(graph)
    return _OfflineRun(graph, resolve).results(names)


class _OfflineRun:
    """Runs a graph's programs offline in a subprocess.

    The run takes several rounds, because args that use `from` are resolved in this process, from
    the outputs of earlier rounds.
    """

    def __init__(self, graph: Graph, resolve: Callable[[Secret], Secret]) -> None:
        self._graph = graph
        self._resolve = resolve
        self._results: dict[str, OfflineResult | str] = {}

    def results(self, names: Collection[str]) -> dict[str, OfflineResult | str]:
        dag = self._graph.dag
        needed = in_order(restricted(dag, with_ancestors(dag, names)))
        waiting = needed
        while waiting:
            waiting = self._round(waiting)
        return {name: self._results[name] for name in needed if name in self._results}

    def _round(self, names: list[str]) -> list[str]:
        """Run the instances whose args can be resolved. Return those left for the next round."""
        outputs = {
            name: result.result.outputs
            for name, result in self._results.items()
            if isinstance(result, OfflineResult)
        }
        calls: dict[str, OfflineCall] = {}
        later: list[str] = []
        for name in names:
            instance = self._graph.instances[name]
            sources = {wire.instance for wire in instance.wires()}
            read = {wire.instance for wire in wires_in(instance.inputs.get(VALUE_PORT))}
            if not (sources.isdisjoint(later) and read.isdisjoint(calls)):
                later.append(name)
            elif all(source in outputs or source in calls for source in sources):
                try:
                    if is_import(instance.unit.unit_type):
                        outputs[name] = {IMPORTED: self._exported(instance)}
                        self._results[name] = OfflineResult(ProgramResult(outputs[name]), {}, False)
                        continue
                    args = resolved_args(instance, outputs.__getitem__)
                except StackwireError as error:
                    self._results[name] = str(error)
                    continue
                calls[name] = self._call(instance, args)
        if calls:
            self._results |= self._in_another_process(list(calls.values()), outputs)
        return later

    def _exported(self, instance: Instance) -> Tree:
        """Return an imported value, by running the exporting graph offline too."""
        source = import_source(instance)
        load_exporter = graph_metadata_of(self._graph).load_exporter
        if not (source.graph and load_exporter):
            remedy = (
                "Write the import with `graph: PATH`, or leave out the instances that use it "
                "with --only."
            )
            raise StackwireError(
                "this import cannot be resolved offline: its value is only in the exporting "
                "graph's state",
                remedy,
            )
        exporter = load_exporter(source.graph, source.environment)
        value = _offline_export(exporter, source.export)
        if self._resolve is not placeholder_secret and any(
            isinstance(leaf, Secret) for leaf in leaves(value)
        ):
            raise StackwireError(
                "this import contains secrets, which only a deploy can read",
                "Render without --show-secrets.",
            )
        return value

    def _call(self, instance: Instance, args: Args) -> OfflineCall:
        resolve = placeholder_secret if instance.unit.is_lookup else self._resolve

        def filled(leaf: Any) -> Any:
            return resolve(leaf) if isinstance(leaf, Secret) else leaf

        tree = map_leaves(to_tree(args), filled)
        unit = reference_to(instance.unit)
        return OfflineCall(instance.name, instance.id, unit, tree, dict(instance.inputs))

    def _in_another_process(
        self, calls: list[OfflineCall], outputs: dict[str, Tree]
    ) -> dict[str, OfflineResult | str]:
        graph = self._graph
        units = (graph.instances[call.name].unit for call in calls)
        request = import_path(catalogue_of(graph).folders), calls, outputs, graph.path.parent
        done = subprocess.run(
            [sys.executable, "-Pm", "stackwire_engine.worker.offline"],
            input=pickle.dumps(request),
            env=os.environ | {"PATH": search_path_for(units, lambda _: None, is_offline=True)},
            capture_output=True,
        )
        if done.returncode:
            raise StackwireError(
                "a unit's program crashed the process that renders the graph",
                "Render the instances one at a time with --only, to find out which.",
            )
        return dict(pickle.loads(done.stdout))


def _offline_export(exporter: Graph, export: str) -> Tree:
    graph_metadata = graph_metadata_of(exporter)
    wire = graph_metadata.exports.get(export)
    wanted = exporter.instances.keys() & {wire.instance} if wire else ()
    results = _OfflineRun(exporter, placeholder_secret).results(wanted)
    if wire and isinstance(declared := results.get(wire.instance), OfflineResult):
        return declared.result.outputs.get(wire.output)
    if variables := ", ".join(sorted(map(variable_for, graph_metadata.unset_vars))):
        raise StackwireError(
            f"the exporting graph {exporter.name} has vars with no value", f"Set {variables}."
        )
    errors = (f"{name}: {result}" for name, result in results.items() if isinstance(result, str))
    raise StackwireError(
        f"in the exporting graph {exporter.name}, {next(errors, 'the export does not exist')}"
    )


def _manifests_of(declared: OfflineResult, *, secrets: bool) -> Iterator[Manifest]:
    if secrets and declared.generates_secrets:
        raise StackwireError(
            "this instance has generated secrets, which only a deploy can make and store",
            "Render it without --show-secrets.",
        )
    for (resource_type, name), fields in declared.resources.items():
        if not {"apiVersion", "kind"} <= fields.keys():
            raise StackwireError(
                f"{resource_type} {name} is not a Kubernetes object, and cannot be rendered",
                "Leave this instance out, with --only.",
            )
        label = f"{fields['kind']} {name}"
        if not secrets and fields["kind"] == "Secret":
            fields = {
                key: value for key, value in fields.items() if key not in ("data", "stringData")
            }
        for change in differences(None, fields):
            if str(UNKNOWN) in str(change.after) and any(
                leaf is UNKNOWN for leaf in leaves(fields)
            ):
                raise StackwireError(
                    f"{change.path} of {label} is known only after a deploy",
                    "To render the object, write that value in the graph file.",
                )
        placeholders = (SECRET_PLACEHOLDER, b64encode(SECRET_PLACEHOLDER.encode()).decode())
        if not secrets and any(
            isinstance(leaf, Secret)
            or any(placeholder in str(leaf) for placeholder in placeholders)
            for leaf in leaves(fields)
        ):
            raise StackwireError(
                f"{label} holds a secret, and secrets are not rendered by default",
                "Pass --show-secrets.",
            )
        yield _normalized(revealed(fields))


def _rank(manifest: Manifest) -> int:
    return (
        _FIRST_KINDS.index(manifest["kind"])
        if manifest["kind"] in _FIRST_KINDS
        else len(_FIRST_KINDS)
    )


def _normalized(manifest: Manifest) -> Manifest:
    metadata = _with_sorted_keys(manifest.get("metadata", {}))
    if kept := {
        key: value
        for key, value in metadata.pop("annotations", {}).items()
        if not key.startswith("pulumi.com/")
    }:
        metadata["annotations"] = kept
    head = {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata}
    return head | {
        key: value for key, value in _with_sorted_keys(manifest).items() if key not in head
    }


def _with_sorted_keys(value: Tree) -> Tree:
    """Sort map keys, since Pulumi loses their order: `name` and `namespace` first, then A to Z."""
    if isinstance(value, dict):
        return {
            key: _with_sorted_keys(value[key])
            for key in sorted(value, key=lambda key: (key not in ("name", "namespace"), key))
        }
    return list(map(_with_sorted_keys, value)) if isinstance(value, list) else value
