"""Stacks in a local folder. Reading its files spares a start of the CLI for every stack."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from stackwire import StackwireError
from stackwire.document.files import write_atomically
from stackwire_engine.state import leaks
from stackwire_engine.state.backend import Backend, T
from stackwire_engine.state.checkpoint import Checkpoint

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
        document = _whole(file) or _whole(self._spare(stack))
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
            document = _whole(file)
            checkpoint = Checkpoint(document.get("checkpoint", {}).get("latest") or {})
            if names := leaks.leaked(checkpoint):
                document["checkpoint"]["latest"] = leaks.cleaned(checkpoint).deployment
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

    def safeguard(self, stack: str, attempt: str = "") -> None:
        """Keep a spare of the stack's file, or fall back on it.

        On a full disk Pulumi puts half a file in place of a whole one.
        """
        file = self._file(stack)
        spare = self._spare(stack)
        if not attempt and not _whole(file):
            spare.replace(file)
        content = file.read_bytes()
        if attempt.encode() not in content or not _whole(file):
            raise StackwireError(
                f"the state file {file} could not be written", "Check that its disk has room."
            )
        write_atomically(spare, content)
        for lock in self._locks(stack).glob("*"):
            if not _whole(lock):
                lock.unlink(missing_ok=True)

    def tidy(self, stack: str) -> None:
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


def _whole(file: Path) -> dict[str, Any]:
    """Read a JSON object. It is empty if the file is missing or holds something else."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}
