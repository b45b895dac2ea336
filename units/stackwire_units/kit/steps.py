"""Work that no provider does, placed in a Pulumi program."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

import pulumi

from stackwire import Context, StackwireError

T = TypeVar("T")


def performed(ctx: Context[Any], work: Callable[..., T], *values: Any) -> pulumi.Output[T]:
    """Do some work in the run, once the program's claims are stored.

    It waits for the late `values`, and is given them. A preview skips it: its result is unknown.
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
    """Refuse to run outside a graph. It is for programs whose work only their claims can undo."""
    if not (ctx.owner or ctx.is_offline):
        raise StackwireError(
            f"{ctx.id}: plain Pulumi could not destroy what this unit makes", "Run it in a graph."
        )
