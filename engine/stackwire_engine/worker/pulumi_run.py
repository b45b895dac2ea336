"""Runs the Pulumi CLI on a stack, in the real backend or in a temporary copy."""

import os
import re
import signal
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import pulumi

from stackwire import Busy, StackwireError
from stackwire.contract.errors import Throttled
from stackwire.contract.provider_adapter import has_adapter
from stackwire_engine.state.backend import FolderBackend
from stackwire_engine.state.checkpoint import Checkpoint, resource_name
from stackwire_engine.state.pulumi_cli import PulumiCli, PulumiFailed
from stackwire_engine.system import kill_session
from stackwire_engine.worker.protocol import Channel, Target
from stackwire_engine.worker.pulumi_events import PulumiEvents
from stackwire_engine.worker.pulumi_sdk import serve_program

_PROGRAM_FAILED = "the program failed"
# Providers report errors only as text. These patterns match what the Kubernetes API and its client
# say for HTTP 429, and for 502 to 504.
_TRANSIENT_ERRORS = {
    Throttled: re.compile(r"too ?many ?requests", re.IGNORECASE),
    Busy: re.compile(
        r"unable to handle the request|service ?unavailable|bad gateway|time allotted",
        re.IGNORECASE,
    ),
}
_NO_PLUGIN = re.compile(r"no resource plugin '?pulumi-resource-([\w-]+)")


class CreationInterrupted(PulumiFailed):
    """Pulumi failed while creating resources, so objects may exist that the state lacks."""

    def __init__(self, cause: str, remedy: str = "", resources: Collection[str] = ()) -> None:
        super().__init__(cause, remedy)
        self.resources = resources


def run_pulumi(
    cli: PulumiCli,
    stack: str,
    args: list[str],
    program: Callable[[], Awaitable[None]],
    channel: Channel,
) -> PulumiEvents:
    return cli.retry_after_stale_lock(
        stack, lambda: _run_once(cli, stack, args, program, channel), channel.notify
    )


class CheckpointWriter:
    """Writes checkpoints to an instance's stack in the real backend.

    Each write starts the Pulumi CLI, so an unchanged checkpoint is not written.
    """

    def __init__(self, target: Target, channel: Channel) -> None:
        self._target = target
        self._channel = channel
        self._stored = target.checkpoint

    def __call__(self, checkpoint: Checkpoint) -> PulumiCli:
        backend = self._target.backend
        stack = self._target.stack
        if self._stored is None:
            backend.create(stack)
        backend.keep_recovery_copy(stack)
        if self._stored is not None and checkpoint != self._stored:
            backend.write(stack, checkpoint, self._channel.notify)
        self._stored = checkpoint
        return backend.cli


def scratch_copy(target: Target, checkpoint: Checkpoint) -> FolderBackend:
    """Copy a stack to a temporary backend, so that reading does not lock or change the real one."""
    scratch = FolderBackend(replace(target.backend.cli, url=Path("scratch").absolute().as_uri()))
    if checkpoint.has_plaintext:
        scratch.create(target.stack)
        scratch.write(target.stack, checkpoint, lambda _: None)
    else:
        scratch.create(target.stack, checkpoint)
    return scratch


def refresh(cli: PulumiCli, stack: str, urns: Collection[str], channel: Channel) -> PulumiEvents:
    """Run `pulumi refresh` on the resources with these URNs, or on all if `urns` is empty."""

    async def nothing() -> None:
        pass

    args = ["refresh", "--yes", "--skip-preview", *(f"--target={urn}" for urn in urns)]
    return run_pulumi(cli, stack, args, nothing, channel)


def urns_of(resources: Collection[str], checkpoint: Checkpoint) -> list[str]:
    return [
        resource["urn"]
        for resource in checkpoint.objects()
        if resource_name(resource["urn"]) in resources
    ]


def _run_once(
    cli: PulumiCli,
    stack: str,
    args: list[str],
    program: Callable[[], Awaitable[None]],
    channel: Channel,
) -> PulumiEvents:
    raised: list[BaseException] = []

    async def guarded() -> None:
        try:
            await program()
        except BaseException as error:
            # The error's text may contain a secret, which the CLI would write to its own log.
            raised.append(error)
            raise pulumi.RunError(_PROGRAM_FAILED) from None

    events = PulumiEvents(channel, is_preview=args[0] == "preview")
    with serve_program(guarded) as address:
        channel.raise_if_stopping()
        process = cli.start_program(stack, address, *args)
        channel.on_stop = events.cancel = lambda: process.send_signal(signal.SIGINT)
        status, stderr = cli.follow(process, events.read)
        if status:
            kill_session(os.getpid())
    if events.mismatched_imports:
        raise StackwireError(
            "the resource cannot be adopted: nothing has the given id, or the existing resource "
            "differs from the args so much that it would have to be replaced",
            "Check the id, and set the instance's args to match the existing resource.",
        )
    if status:
        raise_failure(events, stderr, raised)
    return events


def raise_failure(events: PulumiEvents, stderr: str, raised: Sequence[BaseException]) -> NoReturn:
    """Raise the most useful error for a failed Pulumi CLI. `raised` has the program's own error."""
    from_pulumi = [error for error in events.errors if _PROGRAM_FAILED not in error]
    cause = "\n".join(dict.fromkeys(from_pulumi)) or stderr.strip().removeprefix("error: ")
    interrupted = [resource for resource in events.creating if not has_adapter(resource)]
    if interrupted:
        raise CreationInterrupted(cause or "stopped", resources=interrupted)
    if missing := _NO_PLUGIN.search(f"{cause} {raised[0] if raised else ''}"):
        raise StackwireError(
            f"the unit uses the provider {missing[1]}, but does not declare it",
            f'Give the unit `providers=[Provider.plugin("{missing[1]}@VERSION")]`.',
        )
    if raised and (
        isinstance(raised[0], StackwireError) or not _is_secondary_error(raised[0], from_pulumi)
    ):
        raise raised[0]
    for kind, pattern in _TRANSIENT_ERRORS.items():
        if pattern.search(cause):
            raise kind(cause, "Run again.")
    raise PulumiFailed(cause or "Pulumi failed without an error message")


def _is_secondary_error(error: BaseException, from_pulumi: list[str]) -> bool:
    """Whether the SDK raised this error only because the Pulumi CLI had failed.

    The CLI's own message is then more useful.
    """
    return type(error) in (Exception, pulumi.RunError) and bool(from_pulumi)
