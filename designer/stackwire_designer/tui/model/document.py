"""The graph's text and its cards' positions, with unlimited undo."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stackwire import Graph, GraphError, Invalid, Problem
from stackwire.document.files import BadText, TextFile, read_text, write_atomically
from stackwire.document.nodes import parse
from stackwire.graph.load import load_text
from stackwire.graph.model import FORMAT, review_of
from stackwire.graph.reader import untyped
from stackwire_designer.layout import Point, layout_file, layout_text
from stackwire_designer.tui.model.outline import Outline, outline_of
from stackwire_designer.words import graph_name_for


@dataclass(frozen=True)
class Snapshot:
    text: str
    positions: dict[str, Point]


class Document:
    """A graph's file as it is being edited."""

    def __init__(self, path: Path, given_vars: Mapping[str, str] | None = None) -> None:
        self.path = path.absolute()
        self._given_vars = given_vars
        self._undo: list[Snapshot] = []
        self._redo: list[Snapshot] = []
        self._gesture: object = None
        self._unreadable: BadText | None = None
        self._file = self._read()
        self._stamp = self._stamp_on_disk()
        self._saved = self.now = Snapshot(self._file.text, _read_positions(layout_file(self.path)))
        self._outlined: tuple[str, Outline] | None = None

    @property
    def outline(self) -> Outline:
        if not self._outlined or self._outlined[0] is not self.now.text:
            self._outlined = self.now.text, outline_of(self.now.text, self.path.parent)
        return self._outlined[1]

    @property
    def is_modified(self) -> bool:
        return self.now != self._saved

    @property
    def has_unsaved_text(self) -> bool:
        return self.now.text != self._saved.text

    @property
    def saved_names(self) -> set[str]:
        return set(outline_of(self._saved.text).nodes)

    def check(
        self, environment: str, text: str | None = None
    ) -> tuple[Graph | None, list[Problem]]:
        try:
            if self._unreadable:
                raise self._unreadable
            text = self.now.text if text is None else text
            graph = load_text(text, self.path, environment, self._given_vars)
            return graph, review_of(graph).errors
        except BadText as error:
            return None, [
                Problem(str(self.path), error.line, error.cause, error.remedy, detail=error.cause)
            ]
        except GraphError as error:
            return None, error.problems

    def change(
        self,
        text: str | None = None,
        positions: dict[str, Point] | None = None,
        gesture: object = None,
    ) -> None:
        """Change the text or the positions.

        Changes that are part of one gesture, such as a drag, are undone together.
        """
        if text is not None and text != self.now.text and self.path.suffix == ".json":
            text = json.dumps(untyped(parse(text, [])[0]), indent=2, ensure_ascii=False) + "\n"
        changed = Snapshot(
            self.now.text if text is None else text,
            self.now.positions if positions is None else positions,
        )
        if changed != self.now:
            if gesture is None or gesture != self._gesture:
                self._undo.append(self.now)
            self.now = changed
            self._gesture = gesture
            self._redo.clear()

    def settle(self, positions: dict[str, Point]) -> None:
        """Keep the places that new cards were given. It is no edit of the user's."""
        if not self.is_modified:
            self._saved = replace(self._saved, positions=positions)
        self.now = replace(self.now, positions=positions)

    def undo(self) -> bool:
        return self._step(self._undo, self._redo)

    def redo(self) -> bool:
        return self._step(self._redo, self._undo)

    def save(self) -> None:
        if not self.outline.is_readable:
            raise Invalid(
                "a file that cannot be read is never overwritten",
                "Repair it in an editor; it reloads.",
            )
        if self.changed_on_disk():
            raise Invalid(
                "the file has changed on disk", "Reload it, or choose to keep your version."
            )
        if self.has_unsaved_text or not self.path.exists():
            write_atomically(self.path, self._file._replace(text=self.now.text).encoded())
        self._saved = replace(self._saved, text=self.now.text)
        self._stamp = self._stamp_on_disk()
        if placed := {
            name: at for name, at in self.now.positions.items() if name in self.outline.nodes
        }:
            write_atomically(layout_file(self.path), layout_text(placed).encode())
        self._saved = self.now

    def changed_on_disk(self) -> bool:
        """Whether the file has other content than when it was read or saved.

        A file that is missing is no change: editors remove it for a moment as they save.
        """
        stamp = self._stamp_on_disk()
        if stamp is None or stamp == self._stamp:
            return False
        with suppress(BadText):
            if read_text(self.path).text == self._saved.text:
                self._stamp = stamp
        return stamp != self._stamp

    def reload(self) -> None:
        """Take the file's content. Undo brings back what it replaces."""
        self.keep_own_version()
        self._undo.append(self.now)
        self._redo.clear()
        self.now = self._saved = replace(self._saved, positions=self.now.positions)

    def keep_own_version(self) -> None:
        self._stamp = self._stamp_on_disk()
        self._file = self._read()
        self._saved = replace(self._saved, text=self._file.text)

    def _step(self, source: list[Snapshot], sink: list[Snapshot]) -> bool:
        if not source:
            return False
        sink.append(self.now)
        self.now = source.pop()
        self._gesture = None
        return True

    def _read(self) -> TextFile:
        self._unreadable = None
        if not self.path.exists():
            name = graph_name_for(self.path.parent)
            return TextFile(f"format: {FORMAT}\nname: {name}\ninstances:\n")
        try:
            return read_text(self.path)
        except BadText as error:
            self._unreadable = error
            return TextFile("")

    def _stamp_on_disk(self) -> tuple[int, int, int] | None:
        with suppress(OSError):
            found = self.path.stat()
            return found.st_mtime_ns, found.st_size, found.st_ino
        return None


def _read_positions(file: Path) -> dict[str, Point]:
    """Read the cards' positions. If they cannot be read, the cards are laid out anew."""
    try:
        return {
            str(name): (int(x), int(y))
            for name, (x, y) in json.loads(file.read_bytes())["positions"].items()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return {}
