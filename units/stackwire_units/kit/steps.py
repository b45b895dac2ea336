"""Work that no provider does, placed in a Pulumi program."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

import pulumi

from stackwire import Context, StackwireError

T = TypeVar("T")


def performed(ctx: Context[Any], work: Callable[[], T]) -> pulumi.Output[T]:
    """Do some work in the run, once the program's claims are stored.

    A preview skips it, and has an unknown result.
    """

    async def run(_: str) -> Any:
        return (
            pulumi.output.UNKNOWN if pulumi.runtime.is_dry_run() else await asyncio.to_thread(work)
        )

    step = pulumi.ComponentResource(
        "stackwire:units:Step", ctx.id, None, pulumi.ResourceOptions(parent=ctx.parent)
    )
    return step.urn.apply(run)


def require_engine(ctx: Context[Any]) -> None:
    """Refuse to run outside a graph. It is for programs whose work only their claims can undo."""
    if not (ctx.owner or ctx.is_offline):
        raise StackwireError(
            f"{ctx.id}: plain Pulumi could not destroy what this unit makes", "Run it in a graph."
        )
