"""Tells a folder of state that was moved from one that was copied.

Two copies would delete each other's objects.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stackwire.document.files import write_atomically
from stackwire.graph.model import DEFAULT_ENVIRONMENT
from stackwire_engine.reporting.events import Refused


@dataclass(frozen=True)
class _Note:
    folder: Path
    inode: str | None
    """The folder's device and inode, which a rename keeps. Release 0.2.0 did not record them."""


@dataclass(frozen=True)
class Home:
    """A note in a folder of state that says where one environment's state in it was last used."""

    folder: Path
    graph: str
    environment: str

    def refuse_if_copy(self, state_id: str) -> None:
        flag = "" if self.environment == DEFAULT_ENVIRONMENT else f" --env {self.environment}"
        relocate = f"`stackwire relocate{flag}`"
        if original := self._original(state_id):
            raise Refused(
                f"this state is a copy of the one in {original.folder}, which is still there",
                f"To go on here instead, run {relocate}. For a deployment of its own, "
                f"delete {self.folder} and give its objects other names.",
            )
        if source := self._copied_from(state_id):
            raise Refused(
                f"the state in {self.folder} is a copy: it was last used in {source}, "
                "and the original may still be in use elsewhere",
                "Two copies would delete each other's objects. If this is the newest state, as "
                f"after a restore, a git clone or a move to another disk, run {relocate} "
                "and stop using any other copy. Otherwise, run the command where the original is.",
            )

    def settle(self, state_id: str) -> None:
        """Note that the state is here."""
        self._write(self.folder, state_id)

    def leave(self) -> None:
        """Drop the note, once there is no state left."""
        self._file.unlink(missing_ok=True)

    def relocate(self, state_id: str) -> Path | None:
        """Make this the state that counts, and the original a copy.

        Returns the folder that this state was copied from, if it is a copy.
        """
        source = self._copied_from(state_id)
        if original := self._original(state_id):
            original._write(self.folder, state_id)
        self.settle(state_id)
        return original.folder if original else source

    def _original(self, state_id: str) -> "Home | None":
        """Return the other folder that the note names, if the same state is still in it."""
        if note := self._note(state_id):
            there = replace(self, folder=note.folder)
            stacks = there.folder / ".pulumi/stacks" / self.graph
            with suppress(OSError):
                has_stacks = any(stacks.glob(f"{self.environment}.*.json"))
                if has_stacks and there._note(state_id) and not self._is_at(there.folder):
                    return there
        return None

    def _copied_from(self, state_id: str) -> Path | None:
        """Return where the state was last used, if this folder has another path and inode.

        The same path is enough, because CI restores its cache there as a new folder.
        """
        note = self._note(state_id)
        if not (note and note.inode) or self._is_at(note.folder):
            return None
        return None if note.inode == _inode_of(self.folder) else note.folder

    def _is_at(self, path: Path) -> bool:
        try:
            return path.samefile(self.folder)
        except OSError:
            return False

    @property
    def _file(self) -> Path:
        return self.folder / "homes" / f"{self.graph}.{self.environment}.json"

    def _note(self, state_id: str) -> _Note | None:
        """Return the note, unless it is missing, damaged or about another state."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            fields = dict(json.loads(self._file.read_bytes()))
            if fields["state"] == state_id:
                return _Note(Path(fields["folder"]), fields.get("inode"))
        return None

    def _write(self, folder: Path, state_id: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        fields = {"folder": str(folder), "state": state_id, "inode": _inode_of(folder)}
        content = json.dumps(fields).encode()
        if not self._file.exists() or self._file.read_bytes() != content:
            write_atomically(self._file, content)


def _inode_of(folder: Path) -> str:
    status = folder.stat()
    return f"{status.st_dev}:{status.st_ino}"
