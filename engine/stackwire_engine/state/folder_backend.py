"""Stacks in a local folder. Reading its files spares a start of the CLI for every stack."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from stackwire import StackwireError
from stackwire._files import write_atomically
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.checkpoint import Checkpoint

_KEPT_HISTORY_FILES = 20


class FolderBackend(Backend):
    def stacks(self) -> dict[str, str]:
        folder = self._area("stacks")
        names = [file.name.removesuffix(".gz") for file in folder.iterdir()] if folder.exists() else []
        return {name.removesuffix(".json"): "" for name in sorted(names) if name.endswith(".json")}

    def read(self, stack: str) -> Checkpoint:
        file = self._file(stack)
        try:
            return Checkpoint(json.loads(file.read_bytes())["checkpoint"].get("latest") or {})
        except FileNotFoundError:
            if file.with_suffix(".json.gz").exists():
                raise StackwireError(f"{file}.gz is compressed", "Unpack it with gunzip.") from None
            return Checkpoint()
        except (ValueError, KeyError, TypeError, AttributeError):
            remedy = f"Restore it: Pulumi keeps earlier versions in {self._area('history') / stack}."
            raise StackwireError(f"the state file {file} is damaged", remedy) from None

    def create(self, stack: str, initial: Checkpoint | None = None) -> None:
        if not (layout := self._root / ".pulumi" / "meta.yaml").exists():
            write_atomically(layout, b"version: 1\n")
        checkpoint: dict[str, object] = {"stack": f"organization/{self.cli.project}/{stack}"}
        if initial and initial.deployment:
            checkpoint["latest"] = initial.deployment
        write_atomically(self._file(stack), json.dumps({"version": 3, "checkpoint": checkpoint}).encode())

    def remove(self, stack: str, notify: Callable[[str], None]) -> None:
        for suffix in (".bak.attrs", ".bak", ".attrs", ""):
            Path(f"{self._file(stack)}{suffix}").unlink(missing_ok=True)
        for area in ("history", "backups"):
            shutil.rmtree(self._area(area) / stack, ignore_errors=True)
        self.unlock(stack)

    def unlock(self, stack: str) -> None:
        shutil.rmtree(self._root / ".pulumi/locks/organization" / self.cli.project / stack, ignore_errors=True)

    def trim_history(self, stack: str) -> None:
        for file in sorted((self._area("history") / stack).glob("*"))[:-_KEPT_HISTORY_FILES]:
            file.unlink()

    @property
    def _root(self) -> Path:
        return Path(unquote(self.cli.url.removeprefix("file://").partition("?")[0]))

    def _area(self, name: str) -> Path:
        return self._root / ".pulumi" / name / self.cli.project

    def _file(self, stack: str) -> Path:
        return self._area("stacks") / f"{stack}.json"
