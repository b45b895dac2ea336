"""Runs programs against Pulumi's mocks, without the Pulumi CLI, providers or a cluster.

Run with `python -m`, it runs a whole graph: pickled calls come on stdin, and results go to stdout.
"""

import asyncio
import contextvars
import pickle
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pulumi

from stackwire import UNKNOWN, Deferred, Secret, StackwireError, Unit
from stackwire.catalogue.definitions import unit_at
from stackwire.contract.context import ProgramResult
from stackwire.contract.modules import graph_folder_of
from stackwire.contract.provider_adapter import adapters_for
from stackwire.contract.wire import wires_in
from stackwire.values.redaction import redact
from stackwire.values.tree import Tree, leaves, map_leaves
from stackwire_engine.reporting.failures import describe_error
from stackwire_engine.state.checkpoint import SECRET_SIGNATURE, is_object
from stackwire_engine.worker.programs import call_program, resolved_result, wired_inputs
from stackwire_engine.worker.protocol import OfflineCall, OfflineResult
from stackwire_engine.worker.pulumi_sdk import as_pulumi_input, resolve_outputs, wait_for_resources
from stackwire_engine.worker.transformations import ResourceTracker


class _Recorder(pulumi.runtime.Mocks):
    """Pulumi mocks that record each resource's inputs, and leave all provider outputs unknown."""

    def __init__(self) -> None:
        self.resources: dict[tuple[str, str], Tree] = {}

    def new_resource(
        self, args: pulumi.runtime.MockResourceArgs
    ) -> tuple[str | None, dict[str, Any]]:
        if args.custom and is_object(args.typ):
            self.resources[args.typ, args.name] = _as_tree(args.inputs)
        return None, {}

    def call(
        self, args: pulumi.runtime.MockCallArgs
    ) -> tuple[dict[str, Any], list[tuple[str, str]] | None]:
        raise StackwireError(f"the provider function {args.token} cannot be called offline")


def run_offline(
    unit: type[Unit], instance_id: str, args: Tree, inputs: Tree, folder: Path
) -> OfflineResult:
    if unit.is_lookup and any(leaf is UNKNOWN for leaf in leaves([args, inputs])):
        raise Deferred(f"the lookup {instance_id} has inputs that are known only after a deploy")
    recorder = _Recorder()
    result = ProgramResult()
    folders = list(filter(None, [graph_folder_of(unit)]))

    async def run() -> Tree:
        # Otherwise the pending outputs of an earlier, failed program would be awaited forever.
        pulumi.runtime.reset_options()
        pulumi.runtime.set_mocks(recorder, preview=True)
        pending = call_program(
            unit,
            instance_id,
            map_leaves(args, as_pulumi_input),
            map_leaves(inputs, as_pulumi_input),
            folder=folder,
            result=result,
            is_offline=True,
            module_folders=folders,
            prepare=ResourceTracker(adapters_for(inputs), result).begin,
        )
        await wait_for_resources()
        return await resolve_outputs(pending)

    final = resolved_result(
        unit, contextvars.Context().run(asyncio.run, run()), result, [args, inputs], folders
    )
    resources = dict(sorted(recorder.resources.items()))
    labels = {claim.resource: claim.label for claim in result.claims.values()}
    return OfflineResult(final, resources, bool(result.generated), labels)


def _as_tree(value: Any, is_secret: bool = False) -> Tree:
    if isinstance(value, dict) and SECRET_SIGNATURE in value:
        return _as_tree(value["value"], is_secret=True)
    if isinstance(value, dict):
        return {key: _as_tree(item, is_secret) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_as_tree(item, is_secret) for item in value]
    if isinstance(value, pulumi.output.Unknown):
        return UNKNOWN
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return Secret(value) if is_secret and isinstance(value, str) else value


def _run_all(
    calls: list[OfflineCall], outputs: dict[str, Tree], folder: Path
) -> dict[str, OfflineResult | str]:
    """Run each instance's program offline, in order, starting from the given `outputs`.

    The result for an instance that fails is its error message. Its dependents are left out.
    """
    results: dict[str, OfflineResult | str] = {}
    for call in calls:
        if all(wire.instance in outputs for wire in wires_in(call.wiring)):
            try:
                unit = unit_at(call.unit)
                inputs = wired_inputs(unit, call.wiring, outputs.__getitem__, str)
                results[call.name] = declared = run_offline(
                    unit, call.id, call.args, inputs, folder
                )
                outputs[call.name] = declared.result.outputs
            except Exception as error:
                results[call.name] = redact(describe_error(error), [call.args, outputs])
    return results


if __name__ == "__main__":
    sys.path[:], calls, outputs, folder = pickle.load(sys.stdin.buffer)
    with redirect_stdout(None):
        results = _run_all(calls, outputs, folder)
    pickle.dump(results, sys.stdout.buffer)
