"""Runs Python code as a step of a Pulumi update, for work that no provider does."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

import pulumi

from stackwire import Context, StackwireError

T = TypeVar("T")


def performed(ctx: Context[Any], work: Callable[..., T], *values: Any) -> pulumi.Output[T]:
    """Call `work` as a step of the Pulumi update, after the program's claims are stored.

    The step waits for `values`, which may be Pulumi outputs, and passes them to `work`. A preview
    skips the step, and the result is then unknown.
    """

    async def run(known: list[Any]) -> Any:
        if pulumi.runtime.is_dry_run():
            return pulumi.output.UNKNOWN
        return await asyncio.to_thread(work, *known[1:])

    step = pulumi.ComponentResource(
        "stackwire:units:Step", ctx.id, None, pulumi.ResourceOptions(parent=ctx.parent)
    )
    return pulumi.Output.all(step.urn, *values).apply(run)


def require_engine(ctx: Context[Any]) -> None:
    """Raise if the program runs in plain Pulumi, without the Stackwire engine.

    Use this in a program whose work can be undone only by its claims.
    """
    if not (ctx.owner or ctx.is_offline):
        raise StackwireError(
            f"{ctx.id} cannot run in plain Pulumi, which could not destroy what the unit creates",
            "Run the unit in a Stackwire graph.",
        )
