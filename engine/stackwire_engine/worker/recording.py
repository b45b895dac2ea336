"""Stores the records of a run, and keeps every resource back until its intent is safe."""

import pulumi

from stackwire_engine.worker.job import Job, PreviewJob


def record(resource_type: str, text: pulumi.Input[str]) -> pulumi.Resource:
    """Store a record as the input of a component, which Pulumi writes at once."""
    return pulumi.ComponentResource(resource_type, "record", {"record": text})


def confirm_stored(job: Job) -> None:
    """Fail unless the job's intent has reached the backend. A preview stores none."""
    if not isinstance(job, PreviewJob):
        job.target.backend.safeguard(job.target.stack, job.target.intent.attempt)


def hold_back_until(intent_stored: pulumi.Output[None]) -> None:
    """Keep every resource waiting until the intent is stored.

    Providers touch no object, and a program may need them early.
    """
    stored: pulumi.Output[list[pulumi.Resource]] = intent_stored.apply(lambda _: [])

    def hold_back(
        args: pulumi.ResourceTransformationArgs,
    ) -> pulumi.ResourceTransformationResult | None:
        if isinstance(args.resource, pulumi.ProviderResource):
            return None
        options = pulumi.ResourceOptions.merge(args.opts, pulumi.ResourceOptions(depends_on=stored))
        return pulumi.ResourceTransformationResult(args.props, options)

    pulumi.runtime.register_stack_transformation(hold_back)
