"""Puts a checkpoint where Pulumi finds it: in the real backend, or in a scratch copy."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from stackwire_engine.state.checkpoint import Checkpoint, resource_name
from stackwire_engine.state.folder_backend import FolderBackend
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.job import Target
from stackwire_engine.worker.pulumi_events import PulumiEvents
from stackwire_engine.worker.pulumi_run import run_pulumi


class Storer:
    """Makes a checkpoint the one that the real backend has.

    Each write starts the CLI, so none is made in vain.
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
        backend.safeguard(stack)
        if self._stored is not None and checkpoint != self._stored:
            backend.write(stack, checkpoint, self._channel.notify)
        self._stored = checkpoint
        return backend.cli


def scratch_copy(target: Target, checkpoint: Checkpoint) -> FolderBackend:
    """Copy a stack to a scratch folder, so that reading commands neither lock nor write the real
    backend.
    """
    scratch = FolderBackend(replace(target.backend.cli, url=Path("scratch").absolute().as_uri()))
    if checkpoint.has_plaintext:
        scratch.create(target.stack)
        scratch.write(target.stack, checkpoint, lambda _: None)
    else:
        scratch.create(target.stack, checkpoint)
    return scratch


def refresh(cli: PulumiCli, stack: str, urns: Collection[str], channel: Channel) -> PulumiEvents:
    """Have the providers read these objects into the stack's state. With none, read all."""

    async def nothing() -> None:
        pass

    args = ["refresh", "--yes", "--skip-preview", *(f"--target={urn}" for urn in urns)]
    return run_pulumi(cli, stack, args, nothing, channel)


def urns_of(resources: Collection[str], checkpoint: Checkpoint) -> list[str]:
    return [each["urn"] for each in checkpoint.objects() if resource_name(each["urn"]) in resources]
