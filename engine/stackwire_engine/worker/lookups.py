"""Runs a lookup under Pulumi, so that it can ask providers. Its stack is an empty scratch one."""

import pulumi

from stackwire import StackwireError
from stackwire.catalogue.references import unit_at
from stackwire.contract.context import ProgramResult
from stackwire_engine.state.checkpoint import Checkpoint, is_object
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.job import LookupJob
from stackwire_engine.worker.late_values import settled
from stackwire_engine.worker.programs import call_program, settled_result
from stackwire_engine.worker.pulumi_run import run_pulumi
from stackwire_engine.worker.replies import Reply
from stackwire_engine.worker.stacks import scratch_copy


def look_up(job: LookupJob, channel: Channel) -> Reply:
    target = job.target
    unit = unit_at(job.unit)
    result = ProgramResult()
    found: list[ProgramResult] = []
    channel.secrets += [job.args, job.inputs]

    async def program() -> None:
        pulumi.runtime.register_stack_transformation(_refuse_to_make)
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
        concluded = await settled(pending)
        channel.secrets.append(concluded)
        found.append(settled_result(unit, concluded, result, channel.secrets))

    run_pulumi(scratch_copy(target, Checkpoint()).cli, target.stack, ["preview"], program, channel)
    return Reply(found[0])


def _refuse_to_make(args: pulumi.ResourceTransformationArgs) -> None:
    is_read = args.opts.id is not None
    if isinstance(args.resource, pulumi.CustomResource) and is_object(args.type_) and not is_read:
        cause = f"a lookup makes nothing, and this one declares a {args.type_}"
        raise StackwireError(cause, "Remove `lookup=True` from its unit.")
