"""Runs a lookup's program in a Pulumi preview, so that the program can call providers."""

import pulumi

from stackwire import StackwireError
from stackwire.catalogue.definitions import unit_at
from stackwire.contract.context import ProgramResult
from stackwire_engine.state.checkpoint import Checkpoint, is_object
from stackwire_engine.worker.programs import call_program, resolved_result
from stackwire_engine.worker.protocol import (
    Channel,
    LookupJob,
    Reply,
)
from stackwire_engine.worker.pulumi_run import (
    run_pulumi,
    scratch_copy,
)
from stackwire_engine.worker.pulumi_sdk import resolve_outputs


def run_lookup(job: LookupJob, channel: Channel) -> Reply:
    target = job.target
    unit = unit_at(job.unit)
    result = ProgramResult()
    found: list[ProgramResult] = []
    channel.secrets += [job.args, job.inputs]

    async def program() -> None:
        pulumi.runtime.register_stack_transformation(_refuse_new_resource)
        pending = call_program(
            unit,
            target.intent.id,
            job.args,
            job.inputs,
            folder=target.folder,
            owner=target.owner,
            previous=ProgramResult(identity=job.known),
            result=result,
            on_progress=channel.progress,
        )
        concluded = await resolve_outputs(pending)
        channel.secrets.append(concluded)
        found.append(resolved_result(unit, concluded, result, channel.secrets))

    run_pulumi(scratch_copy(target, Checkpoint()).cli, target.stack, ["preview"], program, channel)
    return Reply(found[0])


def _refuse_new_resource(args: pulumi.ResourceTransformationArgs) -> None:
    is_read = args.opts.id is not None
    if isinstance(args.resource, pulumi.CustomResource) and is_object(args.type_) and not is_read:
        cause = f"a lookup unit may not create resources, but its program declares a {args.type_}"
        raise StackwireError(cause, "Remove the resource, or remove `lookup=True` from the unit.")
