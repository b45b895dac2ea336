"""Tells a folder of state that was moved from one that was copied.

Two copies would delete each other's objects.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stackwire.document.files import write_atomically
from stackwire_engine.reporting.events import Refused


@dataclass(frozen=True)
class Home:
    """A note in a folder of state that says where one environment's state in it was last used."""

    folder: Path
    graph: str
    environment: str

    def refuse_if_copy(self, state_id: str) -> None:
        if original := self._original(state_id):
            remedy = (
                "To go on here instead, run `stackwire relocate`. "
                f"For a deployment of its own, delete {self.folder} and give its "
                "objects other names."
            )
            raise Refused(
                f"this state is a copy of the one in {original.folder}, which is still there",
                remedy,
            )

    def settle(self, state_id: str) -> None:
        """Note that the state is here."""
        self._write(self.folder, state_id)

    def leave(self) -> None:
        """Drop the note, once there is no state left."""
        self._file.unlink(missing_ok=True)

    def relocate(self, state_id: str) -> Path | None:
        """Make this the state that counts, and the original a copy.

        Returns the original's folder, if there is one.
        """
        if original := self._original(state_id):
            original._write(self.folder, state_id)
        self.settle(state_id)
        return original.folder if original else None

    def _original(self, state_id: str) -> "Home | None":
        with suppress(OSError, ValueError, KeyError, TypeError):
            there = replace(self, folder=Path(self._note()["folder"]))
            has_stacks = any(
                (there.folder / ".pulumi/stacks" / self.graph).glob(f"{self.environment}.*.json")
            )
            if (
                has_stacks
                and there._note()["state"] == state_id
                and not there.folder.samefile(self.folder)
            ):
                return there
        return None

    @property
    def _file(self) -> Path:
        return self.folder / "homes" / f"{self.graph}.{self.environment}.json"

    def _note(self) -> dict[str, str]:
        return dict(json.loads(self._file.read_bytes()))

    def _write(self, folder: Path, state_id: str) -> None:
        content = json.dumps({"folder": str(folder), "state": state_id}).encode()
        if not self._file.exists() or self._file.read_bytes() != content:
            write_atomically(self._file, content)
