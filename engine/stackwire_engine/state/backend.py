"""Stacks in any backend that Pulumi takes."""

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
from stackwire_engine.state import sensitive_args as leaks
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.pulumi_cli import PulumiCli, PulumiFailed

# MERGED stackwire_engine.state.backend: Stacks in any backend that Pulumi takes.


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
        document = _import_document(checkpoint.stamped())
        self.cli.retry_after_stale_lock(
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
        if found := leaks.leaked_secret_names(checkpoint):
            self.replace_and_drop_history(stack, leaks.without_leaks(checkpoint), notify)
        return found

    def replace_and_drop_history(
        self, stack: str, checkpoint: Checkpoint, notify: Callable[[str], None]
    ) -> None:
        """Store a checkpoint, and delete all earlier versions of the stack."""
        # Only its removal clears a stack's history. Meanwhile a spare stack holds the state.
        spare = f"{stack}{SPARE_SUFFIX}"
        self.create(spare)
        self.cli.run(
            "stack", "import", f"--stack={spare}", "--force", stdin=_import_document(checkpoint)
        )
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
        """Protect a stack's state from a failed write.

        Called before Pulumi starts, and again with the attempt once its intent is stored.

        A remote backend stores a checkpoint whole or not at all.
        """

    def trim_history(self, stack: str) -> None:
        """Trim a stack's history after a successful update.

        A remote backend's own retention rules must do that.
        """

    def _export(self, stack: str, *flags: str) -> Checkpoint:
        return Checkpoint(
            json.loads(self.cli.run("stack", "export", f"--stack={stack}", *flags))["deployment"]
            or {}
        )


def _import_document(checkpoint: Checkpoint) -> str:
    return json.dumps({"version": 3, "deployment": checkpoint.deployment})


# MERGED stackwire_engine.state.folder_backend: Stacks in a local folder. Reading its files spares a start of the CLI for every stack.


_KEPT_HISTORY_FILES = 20


class FolderBackend(Backend):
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
                (each for end in (".gz", ".zst") if (each := Path(f"{file}{end}")).exists()), None
            ):
                raise StackwireError(f"the state file {packed} is compressed", "Unpack it.")
            return Checkpoint()
        document = _read_json(file) or _read_json(self._spare(stack))
        if not isinstance(document.get("checkpoint"), dict):
            history = self._area("history") / stack
            remedy = (
                f"Restore it from the earlier versions in {history}, "
                "or drop it with `stackwire forget`."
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
            if names := leaks.leaked_secret_names(checkpoint):
                document["checkpoint"]["latest"] = leaks.without_leaks(checkpoint).deployment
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
        """Keep a spare of the stack's file, or fall back on it.

        On a full disk Pulumi puts half a file in place of a whole one.
        """
        file = self._file(stack)
        spare = self._spare(stack)
        if not attempt and not _read_json(file):
            spare.replace(file)
        content = file.read_bytes()
        if attempt.encode() not in content or not _read_json(file):
            raise StackwireError(
                f"the state file {file} could not be written", "Check that its disk has room."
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


def _read_json(file: Path) -> dict[str, Any]:
    """Read a JSON object. It is empty if the file is missing or holds something else."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}
