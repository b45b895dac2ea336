"""Reads and writes stacks in a Pulumi state backend, remote or in a local folder."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar
from urllib.parse import unquote

from stackwire import StackwireError
from stackwire.document.files import write_atomically
from stackwire.migrations import leaks
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.pulumi_cli import PulumiCli, PulumiFailed

T = TypeVar("T")
SPARE_SUFFIX = "._spare"
# Pulumi Cloud has updates in place of locks, and refuses to cancel one that is not running.
_NOTHING_TO_CANCEL = re.compile(r"has never been updated|\[409\]")
_KEPT_HISTORY_FILES = 20


@dataclass(frozen=True)
class Backend:
    """A Pulumi state backend of any kind, accessed through the Pulumi CLI."""

    cli: PulumiCli
    has_stamps: ClassVar[bool] = True
    """Whether reading a stack is slow enough to justify caching it under its version stamp."""

    def stacks(self) -> dict[str, str]:
        """Return each stack's name, with a version stamp that changes whenever the stack does.

        The stamp is empty if the backend has none for the stack.
        """
        listing = json.loads(self.cli.run("stack", "ls", "--json"))
        return {
            entry["name"].rpartition("/")[2]: f"{entry['lastUpdate']} {entry.get('resourceCount')}"
            if "lastUpdate" in entry
            else ""
            for entry in listing
            # Pulumi Cloud also lists other organisations' stacks. Only those have the organisation
            # in their name.
            if not (self.cli.is_cloud and "/" in entry["name"])
        }

    def read(self, stack: str) -> Checkpoint:
        return self._export(stack)

    def map(self, read: Callable[[str], T], names: Iterable[str]) -> Iterator[T]:
        """Read several stacks in parallel, because each read may start the Pulumi CLI."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(4) as pool:
            yield from pool.map(read, names)

    def read_with_secrets(self, stack: str) -> Checkpoint:
        checkpoint = self.read(stack)
        return self._export(stack, "--show-secrets") if checkpoint.has_secrets else checkpoint

    def create(self, stack: str) -> None:
        self.cli.run("stack", "init", stack, "--no-select", "--secrets-provider=passphrase")

    def write(self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]) -> None:
        document = _import_document(checkpoint.stamped())
        self.cli.retry_after_stale_lock(
            stack,
            lambda: self.cli.run("stack", "import", f"--stack={stack}", stdin=document),
            notify,
        )

    def rewrite(self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]) -> None:
        """Store a checkpoint, like `write`, from the engine's process instead of a worker's."""
        self.write(stack, checkpoint, notify)

    def clean(self, stack: str, notify: Callable[[str], None]) -> set[str]:
        """Remove leaked plaintext copies of Kubernetes Secrets from a stack and its history.

        Returns the names of those Secrets.
        """
        checkpoint = self.read(stack)
        if found := leaks.leaked_secret_names(checkpoint.objects()):
            self.replace_and_drop_history(
                stack, checkpoint.edited(leaks.without_secret_copies), notify
            )
        return found

    def replace_and_drop_history(
        self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]
    ) -> None:
        """Store a checkpoint, and delete all earlier versions of the stack."""
        # Pulumi clears a stack's history only when the stack is removed. Meanwhile, a spare stack
        # holds the state.
        spare = f"{stack}{SPARE_SUFFIX}"
        self.create(spare)
        self.cli.run(
            "stack", "import", f"--stack={spare}", "--force", stdin=_import_document(checkpoint)
        )
        self.restore(stack, notify)

    def restore(self, stack: str, notify: Callable[[str], None]) -> None:
        """Replace a stack with its spare stack, and remove the spare.

        This also completes a replacement that was interrupted.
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
        self.cli.retry_after_stale_lock(
            stack, lambda: self.cli.run("stack", "rm", stack, "--force", "--yes", *backups), notify
        )

    def unlock(self, stack: str) -> None:
        try:
            self.cli.run("cancel", "--yes", f"--stack={stack}")
        except PulumiFailed as error:
            if not _NOTHING_TO_CANCEL.search(error.cause):
                raise

    def keep_recovery_copy(self, stack: str, attempt: str = "") -> None:
        """Protect a stack's state against a partial write by Pulumi.

        Called before Pulumi starts, and again with the attempt's id once the intent record is
        stored. A remote backend writes atomically, so it needs nothing.
        """

    def trim_history(self, stack: str) -> None:
        """Delete a stack's old versions after a successful update.

        A remote backend leaves this to its own retention rules.
        """

    def _export(self, stack: str, *flags: str) -> Checkpoint:
        return Checkpoint(
            json.loads(self.cli.run("stack", "export", f"--stack={stack}", *flags))["deployment"]
            or {}
        )


class FolderBackend(Backend):
    """A backend in a local folder. Accessing its files directly avoids starting the Pulumi CLI."""

    has_stamps = False

    def stacks(self) -> dict[str, str]:
        folder = self._area("stacks")
        names = (
            [file.name.removesuffix(".gz").removesuffix(".zst") for file in folder.iterdir()]
            if folder.exists()
            else []
        )
        return {name.removesuffix(".json"): "" for name in sorted(names) if name.endswith(".json")}

    def read(self, stack: str) -> Checkpoint:
        file = self._file(stack)
        if not file.exists():
            if packed := next(
                (path for end in (".gz", ".zst") if (path := Path(f"{file}{end}")).exists()), None
            ):
                raise StackwireError(
                    f"the state file {packed} is compressed, which Stackwire cannot read",
                    "Decompress the file.",
                )
            return Checkpoint()
        document = _read_json(file) or _read_json(self._spare(stack))
        if not isinstance(document.get("checkpoint"), dict):
            history = self._area("history") / stack
            remedy = (
                f"Restore the file from an earlier version in {history}, or remove the instance "
                "from the state with `stackwire forget`."
            )
            raise StackwireError(f"the state file {file} is damaged", remedy)
        return Checkpoint(document["checkpoint"].get("latest") or {})

    def map(self, read: Callable[[str], T], names: Iterable[str]) -> Iterator[T]:
        return map(read, names)

    def create(self, stack: str, initial: Checkpoint | None = None) -> None:
        if not (layout := self._root / ".pulumi" / "meta.yaml").exists():
            write_atomically(layout, b"version: 1\n")
        checkpoint: dict[str, object] = {"stack": f"organization/{self.cli.project}/{stack}"}
        if initial and initial.deployment:
            checkpoint["latest"] = initial.deployment
        write_atomically(
            self._file(stack), json.dumps({"version": 3, "checkpoint": checkpoint}).encode()
        )

    def rewrite(self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]) -> None:
        self.create(stack, checkpoint)

    def clean(self, stack: str, notify: Callable[[str], None]) -> set[str]:
        found: set[str] = set()
        versions = [
            *self._area("stacks").glob(f"{stack}.json*"),
            *(self._area("history") / stack).glob("*"),
        ]
        for file in (*versions, *(self._area("backups") / stack).glob("*")):
            document = _read_json(file)
            checkpoint = Checkpoint(document.get("checkpoint", {}).get("latest") or {})
            if names := leaks.leaked_secret_names(checkpoint.objects()):
                cleaned = checkpoint.edited(leaks.without_secret_copies)
                document["checkpoint"]["latest"] = cleaned.deployment
                write_atomically(file, json.dumps(document).encode())
                found |= names
        return found

    def replace_and_drop_history(
        self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]
    ) -> None:
        self._drop_history(stack)
        self.create(stack, checkpoint)

    def remove(self, stack: str, notify: Callable[[str], None]) -> None:
        self._drop_history(stack)
        self._file(stack).unlink(missing_ok=True)
        self.unlock(stack)

    def unlock(self, stack: str) -> None:
        shutil.rmtree(self._locks(stack), ignore_errors=True)

    def keep_recovery_copy(self, stack: str, attempt: str = "") -> None:
        """Keep a spare copy of the stack's file, and restore the spare if the file is damaged.

        On a full disk, Pulumi replaces a complete file with a truncated one.
        """
        file = self._file(stack)
        spare = self._spare(stack)
        if not attempt and not _read_json(file):
            spare.replace(file)
        content = file.read_bytes()
        if attempt.encode() not in content or not _read_json(file):
            raise StackwireError(
                f"the state file {file} could not be written", "Check that the disk has free space."
            )
        write_atomically(spare, content)
        for lock in self._locks(stack).glob("*"):
            if not _read_json(lock):
                lock.unlink(missing_ok=True)

    def trim_history(self, stack: str) -> None:
        self._spare(stack).unlink(missing_ok=True)
        for file in sorted((self._area("history") / stack).glob("*"))[:-_KEPT_HISTORY_FILES]:
            file.unlink()

    def _drop_history(self, stack: str) -> None:
        for suffix in (".spare", ".bak.attrs", ".bak", ".attrs"):
            Path(f"{self._file(stack)}{suffix}").unlink(missing_ok=True)
        for area in ("history", "backups"):
            shutil.rmtree(self._area(area) / stack, ignore_errors=True)

    @cached_property
    def _root(self) -> Path:
        return Path(unquote(self.cli.url.removeprefix("file://").partition("?")[0]))

    def _area(self, name: str) -> Path:
        return self._root.joinpath(".pulumi", name, self.cli.project)

    def _file(self, stack: str) -> Path:
        return self._area("stacks") / f"{stack}.json"

    def _spare(self, stack: str) -> Path:
        return Path(f"{self._file(stack)}.spare")

    def _locks(self, stack: str) -> Path:
        return self._root / ".pulumi/locks/organization" / self.cli.project / stack


def _import_document(checkpoint: Checkpoint) -> str:
    return json.dumps({"version": 3, "deployment": checkpoint.deployment})


def _read_json(file: Path) -> dict[str, Any]:
    """Read a JSON object from a file. Return an empty dict if the file is missing or invalid."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}
