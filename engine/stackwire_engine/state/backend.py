"""Stacks in any backend that Pulumi takes."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from stackwire_engine.state import leaks
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.pulumi_cli import PulumiCli, PulumiFailed

T = TypeVar("T")

SPARE_SUFFIX = "._spare"
# Pulumi Cloud has updates in place of locks, and refuses to cancel one that is not running.
_NOTHING_TO_CANCEL = re.compile(r"has never been updated|\[409\]")


@dataclass(frozen=True)
class Backend:
    cli: PulumiCli
    has_stamps: ClassVar[bool] = True
    """Whether a stack costs enough to read that its stamp is asked first."""

    def stacks(self) -> dict[str, str]:
        """Return every stack of the project, with a stamp that changes whenever it does.

        Empty where there is none.
        """
        listing = json.loads(self.cli.run("stack", "ls", "--json"))
        return {
            each["name"].rpartition("/")[2]: f"{each['lastUpdate']} {each.get('resourceCount')}"
            if "lastUpdate" in each
            else ""
            for each in listing
            # Pulumi Cloud lists other organisations' stacks too, and only those with the
            # organisation's name.
            if not (self.cli.is_cloud and "/" in each["name"])
        }

    def read(self, stack: str) -> Checkpoint:
        return self._export(stack)

    def map(self, read: Callable[[str], T], names: Iterable[str]) -> Iterator[T]:
        """Read several stacks at once, as each may start the CLI."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(4) as pool:
            yield from pool.map(read, names)

    def read_with_secrets(self, stack: str) -> Checkpoint:
        checkpoint = self.read(stack)
        return self._export(stack, "--show-secrets") if checkpoint.has_secrets else checkpoint

    def create(self, stack: str) -> None:
        self.cli.run("stack", "init", stack, "--no-select", "--secrets-provider=passphrase")

    def write(self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]) -> None:
        document = _document(checkpoint.stamped())
        self.cli.past_dead_locks(
            stack,
            lambda: self.cli.run("stack", "import", f"--stack={stack}", stdin=document),
            notify,
        )

    def rewrite(self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]) -> None:
        """Like `write`, from the engine's own process."""
        self.write(stack, checkpoint, notify)

    def clean(self, stack: str, notify: Callable[[str], None]) -> set[str]:
        """Take copies of Secrets out of a stack and its history.

        Returns the names of those Secrets.
        """
        checkpoint = self.read(stack)
        if found := leaks.leaked(checkpoint):
            self.replace_and_drop_history(stack, leaks.cleaned(checkpoint), notify)
        return found

    def replace_and_drop_history(
        self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]
    ) -> None:
        """Store a checkpoint, and delete all earlier versions of the stack."""
        # Only its removal clears a stack's history. Meanwhile a spare stack holds the state.
        spare = f"{stack}{SPARE_SUFFIX}"
        self.create(spare)
        self.cli.run("stack", "import", f"--stack={spare}", "--force", stdin=_document(checkpoint))
        self.restore(stack, notify)

    def restore(self, stack: str, notify: Callable[[str], None]) -> None:
        """Put a stack's spare in its place, also after a run that was killed while it cleaned that
        stack.
        """
        spare = f"{stack}{SPARE_SUFFIX}"
        if (checkpoint := self.read(spare)).resources:
            if stack in self.stacks():
                self.remove(stack, notify)
            self.create(stack)
            self.write(stack, checkpoint, notify)
        self.remove(spare, notify)

    def remove(self, stack: str, notify: Callable[[str], None]) -> None:
        backups = [] if self.cli.is_cloud else ["--remove-backups"]
        self.cli.past_dead_locks(
            stack, lambda: self.cli.run("stack", "rm", stack, "--force", "--yes", *backups), notify
        )

    def unlock(self, stack: str) -> None:
        try:
            self.cli.run("cancel", "--yes", f"--stack={stack}")
        except PulumiFailed as error:
            if not _NOTHING_TO_CANCEL.search(error.cause):
                raise

    def safeguard(self, stack: str, attempt: str = "") -> None:
        """Protect a stack's state from a failed write.

        Called before Pulumi starts, and again with the attempt once its intent is stored.

        A remote backend stores a checkpoint whole or not at all.
        """

    def tidy(self, stack: str) -> None:
        """Trim a stack's history after a successful update.

        A remote backend's own retention rules must do that.
        """

    def _export(self, stack: str, *flags: str) -> Checkpoint:
        return Checkpoint(
            json.loads(self.cli.run("stack", "export", f"--stack={stack}", *flags))["deployment"]
            or {}
        )


def _document(checkpoint: Checkpoint) -> str:
    return json.dumps({"version": 3, "deployment": checkpoint.deployment})
