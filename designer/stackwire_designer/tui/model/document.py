"""Unsaved work, kept beside the state so that it outlasts a closed terminal."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from stackwire import Graph, GraphError, Invalid, Problem
from stackwire.document.files import TextError, TextFile, read_text, write_atomically
from stackwire.document.nodes import parse
from stackwire.graph.load import load_text
from stackwire.graph.model import FORMAT, review_of
from stackwire.graph.outline import Outline, outline_of
from stackwire.graph.read.reader import untyped
from stackwire_designer.formatting import graph_name_for
from stackwire_designer.layout_file import SavedLayout, layout_file
from stackwire_engine.system import ProcessId

# MERGED stackwire_designer.tui.model.drafts: Unsaved work, kept beside the state so that it outlasts a closed terminal.


class _Draft(NamedTuple):
    base: str
    """The file's text when the edits were made."""
    text: str
    drawing: SavedLayout


class _DraftFile:
    """This process's draft of a graph. Several designers may have the graph open."""

    def __init__(self, graph: Path) -> None:
        self._home = graph.parent / ".stackwire"
        self._file = self._home / "drafts" / graph.name / f"{os.getpid()}.json"

    def take_over(self) -> _Draft | None:
        """Return the newest work whose designer has ended, and make that this one's."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            files = self._file.parent.glob("*.json")
            left = [each for each in files if not _is_in_use(each)]
            newest = max(left, key=lambda each: each.stat().st_mtime)
            stored = json.loads(newest.rename(self._file).read_bytes())
            drawing = SavedLayout.from_json(json.loads(stored["drawing"]))
            work = _Draft(str(stored["base"]), str(stored["text"]), drawing)
            self.write(work)
            return work
        return None

    def write(self, work: _Draft) -> None:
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


# MERGED stackwire_designer.tui.model.merging: Merges two edits of one text, line by line.


class _Hunk(NamedTuple):
    """These lines take the place of the base's from `start` up to `stop`."""

    start: int
    stop: int
    lines: tuple[str, ...]

    def clashes_with(self, other: "_Hunk") -> bool:
        earlier, later = sorted((self, other))
        # Nothing says which of two additions in one place comes first, or what one belongs to.
        is_an_addition = earlier.start == earlier.stop or later.start == later.stop
        return later.start < earlier.stop or (later.start == earlier.stop and is_an_addition)


def _three_way_merge(base: str, own: str, outside: str, *, prefers_own: bool = False) -> str | None:
    """Return the base with both edits. Where they clash, it is None unless it `prefers_own`."""
    lines = base.splitlines(keepends=True)
    ours = _hunks(lines, own)
    theirs = [each for each in _hunks(lines, outside) if each not in ours]
    fitting = [each for each in theirs if not any(map(each.clashes_with, ours))]
    if fitting != theirs and not prefers_own:
        return None
    hunks = sorted([*ours, *fitting])
    for hunk in reversed(hunks):
        lines[hunk.start : hunk.stop] = hunk.lines
    return "".join(lines)


def _hunks(base: list[str], text: str) -> list[_Hunk]:
    lines = text.splitlines(keepends=True)
    return [
        _Hunk(start, stop, tuple(lines[first:last]))
        for verb, start, stop, first, last in SequenceMatcher(
            None, base, lines, False
        ).get_opcodes()
        if verb != "equal"
    ]


# MERGED stackwire_designer.tui.model.document: The graph's text and its drawing, with unlimited undo.


@dataclass(frozen=True)
class Snapshot:
    text: str
    drawing: SavedLayout


class _UndoStep(NamedTuple):
    """A way back, or forth again."""

    to: Snapshot
    is_outside_edit: bool = False


class Document:
    """A graph's file as it is being edited."""

    def __init__(self, path: Path, given_vars: Mapping[str, str] | None = None) -> None:
        self.path = path.absolute()
        self._given_vars = given_vars
        self._undo: list[_UndoStep] = []
        self._redo: list[_UndoStep] = []
        self._gesture: object = None
        self._unreadable: TextError | None = None
        self._file = self._read()
        self._stamp = self._stamp_on_disk()
        self._saved = self.now = Snapshot(self._file.text, SavedLayout.read(layout_file(self.path)))
        self._draft_file = _DraftFile(self.path)
        self._drafted: _Draft | None = None
        self._is_behind = False
        """Whether a draft was made from an earlier text than the file has."""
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
        except TextError as error:
            return None, [
                Problem(str(self.path), error.line, error.cause, error.remedy, detail=error.cause)
            ]
        except GraphError as error:
            return None, error.problems

    def change(
        self,
        text: str | None = None,
        drawing: SavedLayout | None = None,
        gesture: object = None,
    ) -> None:
        """Change the text or the drawing.

        Changes that are part of one gesture, such as a drag, are undone together.
        """
        if text is not None and text != self.now.text and self.path.suffix == ".json":
            text = json.dumps(untyped(parse(text, [])[0]), indent=2, ensure_ascii=False) + "\n"
        changed = Snapshot(
            self.now.text if text is None else text,
            drawing or self.now.drawing,
        )
        if changed != self.now:
            if gesture is None or gesture != self._gesture:
                self._undo.append(_UndoStep(self.now))
            self.now = changed
            self._gesture = gesture
            self._redo.clear()

    @property
    def would_undo_outside_edit(self) -> bool:
        return bool(self._undo) and self._undo[-1].is_outside_edit

    def undo(self) -> str | None:
        """Undo the last change, and return it in words. None if there is none."""
        after = self.now
        return _describe_change(self.now, after) if self._step(self._undo, self._redo) else None

    def redo(self) -> str | None:
        before = self.now
        return _describe_change(before, self.now) if self._step(self._redo, self._undo) else None

    def take_up_draft(self) -> bool:
        """Go on with what an earlier designer left unsaved. Return whether there was any."""
        work = self._drafted = None if self._unreadable else self._draft_file.take_over()
        if work is None or Snapshot(work.text, work.drawing) == self.now:
            return False
        self.change(work.text, work.drawing)
        if work.base != self._saved.text:
            # The file has changed meanwhile, which is settled as any edit from outside is.
            self._saved = replace(self._saved, text=work.base)
            self._undo = [_UndoStep(self._saved)]
            self._is_behind = True
        return True

    def keep_draft(self) -> None:
        """Store what is unsaved, if that has changed."""
        work = _Draft(self._saved.text, self.now.text, self.now.drawing)
        if not self.is_modified:
            self.drop_draft()
        elif work != self._drafted:
            self._draft_file.write(work)
            self._drafted = work

    def drop_draft(self) -> None:
        if self._drafted:
            self._draft_file.remove()
            self._drafted = None

    def discard(self) -> None:
        """Give up what is unsaved."""
        self.now = self._saved
        self.drop_draft()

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
        if self.now.drawing != self._saved.drawing:
            write_atomically(layout_file(self.path), self.now.drawing.text.encode())
        self._saved = self.now
        self.drop_draft()

    def changed_on_disk(self) -> bool:
        """Whether the file has other content than when it was read or saved.

        A file that is missing is no change: editors remove it for a moment as they save.
        """
        if self._is_behind:
            return True
        stamp = self._stamp_on_disk()
        if stamp is None or stamp == self._stamp:
            return False
        with suppress(TextError):
            if read_text(self.path).text == self._saved.text:
                self._stamp = stamp
        return stamp != self._stamp

    def text_on_disk(self) -> str | None:
        """Return what the file has now, if it can be read."""
        with suppress(TextError, OSError):
            return read_text(self.path).text
        return None

    def merge_outside_edit(self, *, prefers_own: bool = False) -> bool:
        """Take the file's change, and keep the unsaved ones. Return False if that cannot be."""
        if not self.has_unsaved_text:
            self.reload()
            return True
        outside = self.text_on_disk()
        merged = outside and _three_way_merge(
            self._saved.text, self.now.text, outside, prefers_own=prefers_own
        )
        if not merged or not _is_valid_yaml(merged):
            return False
        self.keep_own_version()
        self._take_from_outside(merged)
        return True

    def reload(self) -> None:
        """Take the file's content. Undo brings back what it replaces."""
        self.keep_own_version()
        self._take_from_outside(self._saved.text)

    def keep_own_version(self) -> None:
        self._stamp = self._stamp_on_disk()
        self._file = self._read()
        self._saved = replace(self._saved, text=self._file.text)
        self._is_behind = False

    def _take_from_outside(self, text: str) -> None:
        self._undo.append(_UndoStep(self.now, is_outside_edit=True))
        self._redo.clear()
        self._gesture = None
        self.now = replace(self.now, text=text)

    def _step(self, source: list[_UndoStep], sink: list[_UndoStep]) -> bool:
        if not source:
            return False
        step = source.pop()
        sink.append(step._replace(to=self.now))
        self.now = step.to
        self._gesture = None
        return True

    def _read(self) -> TextFile:
        self._unreadable = None
        if not self.path.exists():
            name = graph_name_for(self.path.parent)
            return TextFile(f"format: {FORMAT}\nname: {name}\ninstances:\n")
        try:
            return read_text(self.path)
        except TextError as error:
            self._unreadable = error
            return TextFile("")

    def _stamp_on_disk(self) -> tuple[int, int, int] | None:
        with suppress(OSError):
            found = self.path.stat()
            return found.st_mtime_ns, found.st_size, found.st_ino
        return None


def _is_valid_yaml(text: str) -> bool:
    """Whether it is YAML, and has no key twice."""
    faults: list[TextError] = []
    with suppress(TextError):
        return bool(parse(text, faults)) and not faults
    return False


def _describe_change(before: Snapshot, after: Snapshot) -> str:
    old, new = (
        {name: node.body for name, node in outline_of(each.text).nodes.items()}
        for each in (before, after)
    )
    changed = {
        "adding": [name for name in new if name not in old],
        "deleting": [name for name in old if name not in new],
        "editing": [name for name in new if name in old and new[name] != old[name]],
    }
    words = [
        f"{verb} {', '.join(names[:5])}{', …' * (len(names) > 5)}"
        for verb, names in changed.items()
        if names
    ]
    if words or before.text != after.text:
        return "; ".join(words) or "editing the file"
    return "moving cards" if before.drawing.groups == after.drawing.groups else "grouping"
