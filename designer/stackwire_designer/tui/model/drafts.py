"""Unsaved work, kept beside the state so that it outlasts a closed terminal."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stackwire.document.files import write_atomically
from stackwire_designer.layout_file import Drawing
from stackwire_engine.system.processes import ProcessId


class UnsavedWork(NamedTuple):
    base: str
    """The file's text when the edits were made."""
    text: str
    drawing: Drawing


class DraftFile:
    """This process's draft of a graph. Several designers may have the graph open."""

    def __init__(self, graph: Path) -> None:
        self._home = graph.parent / ".stackwire"
        self._file = self._home / "drafts" / graph.name / f"{os.getpid()}.json"

    def take_over(self) -> UnsavedWork | None:
        """Return the newest work whose designer has ended, and make that this one's."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            files = self._file.parent.glob("*.json")
            left = [each for each in files if not _is_in_use(each)]
            newest = max(left, key=lambda each: each.stat().st_mtime)
            stored = json.loads(newest.rename(self._file).read_bytes())
            drawing = Drawing.from_json(json.loads(stored["drawing"]))
            work = UnsavedWork(str(stored["base"]), str(stored["text"]), drawing)
            self.write(work)
            return work
        return None

    def write(self, work: UnsavedWork) -> None:
        if not (ignore := self._home / ".gitignore").exists():
            write_atomically(ignore, b"*\n")
        stored = {"base": work.base, "text": work.text, "drawing": work.drawing.text}
        writer = {"designer": ProcessId.of(os.getpid()).model_dump()}
        write_atomically(self._file, json.dumps(stored | writer).encode(), mode=0o600)

    def remove(self) -> None:
        self._file.unlink(missing_ok=True)


def _is_in_use(draft: Path) -> bool:
    """Whether another designer has written it, and still runs."""
    designer = ProcessId.model_validate(json.loads(draft.read_bytes())["designer"])
    return designer.pid != os.getpid() and designer.find() is not None
