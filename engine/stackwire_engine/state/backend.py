"""Reads and writes stacks in a Pulumi state backend, directly or through the CLI."""

import json
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from stackwire import StackwireError
from stackwire.document.files import write_atomically
from stackwire.migrations import leaks
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.pulumi_cli import PulumiCli, PulumiFailed
from stackwire_engine.state.storage import FolderStorage, Storage, storage_at

T = TypeVar("T")
SPARE_SUFFIX = "._spare"
# Pulumi Cloud has updates in place of locks, and refuses to cancel one that is not running.
_NOTHING_TO_CANCEL = re.compile(r"has never been updated|\[409\]")
_KEPT_HISTORY_FILES = 20
_STACK_FILE = re.compile(r"(.*)\.json(?:\.gz|\.zst)?")
_LAYOUT_KEY = ".pulumi/meta.yaml"
_LAYOUT = b"version: 1\n"


@dataclass(frozen=True)
class Backend:
    """A Pulumi state backend of any kind, accessed through the Pulumi CLI."""

    cli: PulumiCli
    is_direct: ClassVar[bool] = False
    """Whether stacks are read and written without starting the Pulumi CLI."""

    def stacks(self) -> list[str]:
        names = (entry["name"] for entry in json.loads(self.cli.run("stack", "ls", "--json")))
        # Pulumi Cloud also lists other organisations' stacks. Only those have the organisation
        # in their name.
        return [
            name.rpartition("/")[2] for name in names if not (self.cli.is_cloud and "/" in name)
        ]

    def read(self, stack: str) -> Checkpoint:
        return self._export(stack)

    def map(self, read: Callable[[str], T], names: Iterable[str]) -> Iterator[T]:
        """Read several stacks in parallel, because each read waits for a server or the CLI."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(4) as pool:
            yield from pool.map(read, names)

    def read_with_secrets(self, stack: str) -> Checkpoint:
        checkpoint = self.read(stack)
        return self._export(stack, "--show-secrets") if checkpoint.has_secrets else checkpoint

    def create(self, stack: str) -> None:
        self.cli.run("stack", "init", stack, "--no-select", "--secrets-provider=passphrase")

    def write(self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]) -> None:
        document = _import_document(checkpoint)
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


class DirectBackend(Backend):
    """A backend whose files Stackwire reads and writes itself, in Pulumi's own layout."""

    is_direct = True

    def stacks(self) -> list[str]:
        names = (key.rpartition("/")[2] for key in self._storage.keys(self._key("stacks", "")))
        return sorted({match[1] for name in names if (match := _STACK_FILE.fullmatch(name))})

    def read(self, stack: str) -> Checkpoint:
        key = self._key("stacks", f"{stack}.json")
        content = self._storage.read(key)
        if content is None:
            if packed := [name for name in self._storage.keys(key) if _STACK_FILE.fullmatch(name)]:
                raise StackwireError(
                    f"the state file {self._describe(packed[0])} is compressed, which Stackwire "
                    "cannot read",
                    "Decompress the file.",
                )
            return Checkpoint()
        document = _parsed(content) or _parsed(self._storage.read(f"{key}.spare"))
        if not isinstance(document.get("checkpoint"), dict):
            remedy = (
                "Restore the file from a backup or from an earlier version in "
                f"{self._describe(self._key('history', stack))}, or remove the instance from the "
                "state with `stackwire forget`."
            )
            raise StackwireError(f"the state file {self._describe(key)} is damaged", remedy)
        return Checkpoint(document["checkpoint"].get("latest") or {})

    def create(self, stack: str, initial: Checkpoint | None = None) -> None:
        if self._storage.read(_LAYOUT_KEY) is None:
            self._storage.write(_LAYOUT_KEY, _LAYOUT)
        self.rewrite(stack, initial or Checkpoint(), lambda _: None)

    def rewrite(self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]) -> None:
        self._storage.write(self._key("stacks", f"{stack}.json"), self._file(stack, checkpoint))

    def add_to_history(self, stack: str, checkpoint: Checkpoint) -> None:
        """Keep a copy of a checkpoint, where the Pulumi CLI keeps a copy after each update."""
        key = self._key("history", f"{stack}/{stack}-{time.time_ns()}.checkpoint.json")
        self._storage.write(key, self._file(stack, checkpoint))

    def clean(self, stack: str, notify: Callable[[str], None]) -> set[str]:
        found: set[str] = set()
        for key in (*self._earlier_versions(stack), self._key("stacks", f"{stack}.json")):
            document = _parsed(self._storage.read(key))
            checkpoint = Checkpoint(document.get("checkpoint", {}).get("latest") or {})
            if names := leaks.leaked_secret_names(checkpoint.objects()):
                cleaned = checkpoint.edited(leaks.without_secret_copies)
                document["checkpoint"]["latest"] = cleaned.deployment
                self._storage.write(key, json.dumps(document).encode())
                found |= names
        return found

    def replace_and_drop_history(
        self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]
    ) -> None:
        self._delete(self._earlier_versions(stack))
        self.create(stack, checkpoint)

    def remove(self, stack: str, notify: Callable[[str], None]) -> None:
        file = self._key("stacks", f"{stack}.json")
        self._delete([*self._earlier_versions(stack), file])
        self.unlock(stack)

    def unlock(self, stack: str) -> None:
        self._delete(self._locks(stack))

    def is_locked(self, stack: str) -> bool:
        """Whether a Pulumi CLI has locked the stack, and has not released the lock."""
        return bool(self._locks(stack))

    @property
    def _storage(self) -> Storage:
        storage = storage_at(self.cli.url)
        assert storage
        return storage

    def _key(self, area: str, name: str) -> str:
        return f".pulumi/{area}/{self.cli.project}/{name}"

    def _file(self, stack: str, checkpoint: Checkpoint) -> bytes:
        stored: dict[str, object] = {"stack": f"organization/{self.cli.project}/{stack}"}
        if checkpoint.deployment:
            stored["latest"] = checkpoint.deployment
        return json.dumps({"version": 3, "checkpoint": stored}).encode()

    def _describe(self, key: str) -> str:
        return key

    def _delete(self, keys: list[str]) -> None:
        self._storage.delete(keys)

    def _earlier_versions(self, stack: str) -> list[str]:
        file = self._key("stacks", f"{stack}.json")
        copies = {file + suffix for suffix in (".spare", ".bak", ".bak.attrs", ".attrs")}
        return [
            *copies.intersection(self._storage.keys(file)),
            *self._storage.keys(self._key("history", f"{stack}/")),
            *self._storage.keys(self._key("backups", f"{stack}/")),
        ]

    def _locks(self, stack: str) -> list[str]:
        return self._storage.keys(self._key("locks/organization", f"{stack}/"))


class FolderBackend(DirectBackend):
    """A backend in a local folder, where Pulumi's own writes are not atomic."""

    def map(self, read: Callable[[str], T], names: Iterable[str]) -> Iterator[T]:
        return map(read, names)

    def unlock(self, stack: str) -> None:
        shutil.rmtree(self._path(self._key("locks/organization", stack)), ignore_errors=True)

    def keep_recovery_copy(self, stack: str, attempt: str = "") -> None:
        """Keep a spare copy of the stack's file, and restore the spare if the file is damaged.

        On a full disk, Pulumi replaces a complete file with a truncated one.
        """
        file = self._path(self._key("stacks", f"{stack}.json"))
        spare = Path(f"{file}.spare")
        if not attempt and not _parsed(file.read_bytes()):
            spare.replace(file)
        content = file.read_bytes()
        if attempt.encode() not in content or not _parsed(content):
            raise StackwireError(
                f"the state file {file} could not be written", "Check that the disk has free space."
            )
        write_atomically(spare, content)
        self._storage.delete(
            [key for key in self._locks(stack) if not _parsed(self._storage.read(key))]
        )

    def trim_history(self, stack: str) -> None:
        history = sorted(self._storage.keys(self._key("history", f"{stack}/")))
        self._delete([self._key("stacks", f"{stack}.json.spare"), *history[:-_KEPT_HISTORY_FILES]])

    def _path(self, key: str) -> Path:
        assert isinstance(self._storage, FolderStorage)
        return self._storage.root / key

    def _describe(self, key: str) -> str:
        return str(self._path(key))

    def _delete(self, keys: list[str]) -> None:
        super()._delete(keys)
        for folder in {self._path(key).parent for key in keys if "/stacks/" not in key}:
            with suppress(OSError):
                folder.rmdir()


def remote_backend(cli: PulumiCli) -> Backend:
    """Return a direct backend if Stackwire knows the server and the layout, else a CLI backend."""
    storage = storage_at(cli.url)
    if storage is None:
        return Backend(cli)
    layout = storage.read(_LAYOUT_KEY)
    is_current = layout == _LAYOUT or (layout is None and not storage.keys(".pulumi/stacks/"))
    return DirectBackend(cli) if is_current else Backend(cli)


def _import_document(checkpoint: Checkpoint) -> str:
    return json.dumps({"version": 3, "deployment": checkpoint.deployment})


def _parsed(content: bytes | None) -> dict[str, Any]:
    """Parse a JSON object. Return an empty dict if the content is missing or invalid."""
    try:
        return dict(json.loads(content or ""))
    except (ValueError, TypeError):
        return {}
