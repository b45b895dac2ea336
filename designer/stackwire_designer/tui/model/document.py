"""The graph file being edited: undo, saving, crash-safe drafts and merging external edits."""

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


class _Draft(NamedTuple):
    base: str
    """The graph file's saved text, on which the unsaved edits are based."""
    text: str
    layout: SavedLayout


class _DraftFile:
    """The file in `.stackwire/drafts` that keeps unsaved edits if the terminal closes.

    Each designer process has its own file, because several may have the same graph open.
    """

    def __init__(self, graph: Path) -> None:
        self._home = graph.parent / ".stackwire"
        self._file = self._home / "drafts" / graph.name / f"{os.getpid()}.json"

    def take_over(self) -> _Draft | None:
        """Take over the newest draft whose designer process has exited, and return its content."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            files = self._file.parent.glob("*.json")
            orphaned = [file for file in files if not _is_in_use(file)]
            newest = max(orphaned, key=lambda file: file.stat().st_mtime)
            stored = json.loads(newest.rename(self._file).read_bytes())
            layout = SavedLayout.from_json(json.loads(stored["drawing"]))
            draft = _Draft(str(stored["base"]), str(stored["text"]), layout)
            self.write(draft)
            return draft
        return None

    def write(self, draft: _Draft) -> None:
        if not (ignore := self._home / ".gitignore").exists():
            write_atomically(ignore, b"*\n")
        stored = {"base": draft.base, "text": draft.text, "drawing": draft.layout.text}
        writer = {"designer": ProcessId.of(os.getpid()).model_dump()}
        write_atomically(self._file, json.dumps(stored | writer).encode(), mode=0o600)

    def remove(self) -> None:
        self._file.unlink(missing_ok=True)


class _Hunk(NamedTuple):
    """An edit that replaces the base text's lines `start:stop` with `lines`."""

    start: int
    stop: int
    lines: tuple[str, ...]

    def conflicts_with(self, other: "_Hunk") -> bool:
        earlier, later = sorted((self, other))
        # An insertion that touches another hunk conflicts, because their order is ambiguous.
        is_an_addition = earlier.start == earlier.stop or later.start == later.stop
        return later.start < earlier.stop or (later.start == earlier.stop and is_an_addition)


@dataclass(frozen=True)
class Snapshot:
    text: str
    layout: SavedLayout


class _UndoStep(NamedTuple):
    """An entry of the undo or redo stack: the snapshot that undo or redo restores."""

    to: Snapshot
    is_external_edit: bool = False


class Document:
    """A graph file being edited: its text and card layout, with unlimited undo."""

    def __init__(self, path: Path, given_vars: Mapping[str, str] | None = None) -> None:
        self.path = path.absolute()
        self._given_vars = dict(given_vars or {})
        self._answered_vars: dict[str, dict[str, str]] = {}
        self._undo: list[_UndoStep] = []
        self._redo: list[_UndoStep] = []
        self._gesture: object = None
        self._unreadable: TextError | None = None
        self._file = self._read()
        self._signature = self._signature_on_disk()
        self._saved = self.now = Snapshot(self._file.text, SavedLayout.read(layout_file(self.path)))
        self._draft_file = _DraftFile(self.path)
        self._written_draft: _Draft | None = None
        self._draft_is_stale = False
        """True if the restored draft is based on an older version of the graph file."""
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
            values = self._given_vars | self._answered_vars.get(environment, {})
            graph = load_text(text, self.path, environment, values)
            return graph, review_of(graph).errors
        except TextError as error:
            return None, [
                Problem(str(self.path), error.line, error.cause, error.remedy, detail=error.cause)
            ]
        except GraphError as error:
            return None, error.problems

    def answer_var(self, environment: str, name: str, value: str) -> None:
        """Give a var a value in one environment. Raise if the value makes the graph invalid."""
        earlier = self._answered_vars.get(environment, {})
        self._answered_vars[environment] = earlier | {name: value}
        if problems := self.check(environment)[1]:
            self._answered_vars[environment] = earlier
            raise Invalid(problems[0].cause, problems[0].remedy)

    def change(
        self,
        text: str | None = None,
        layout: SavedLayout | None = None,
        gesture: object = None,
    ) -> None:
        """Change the graph's text or its card layout, and record an undo step.

        Consecutive changes with the same `gesture`, such as one mouse drag, are undone together.
        """
        if text is not None and text != self.now.text and self.path.suffix == ".json":
            text = json.dumps(untyped(parse(text, [])[0]), indent=2, ensure_ascii=False) + "\n"
        changed = Snapshot(
            self.now.text if text is None else text,
            layout or self.now.layout,
        )
        if changed != self.now:
            if gesture is None or gesture != self._gesture:
                self._undo.append(_UndoStep(self.now))
            self.now = changed
            self._gesture = gesture
            self._redo.clear()

    @property
    def would_undo_external_edit(self) -> bool:
        return bool(self._undo) and self._undo[-1].is_external_edit

    def undo(self) -> str | None:
        """Undo the last change and return its description, or None if there is nothing to undo."""
        after = self.now
        return _describe_change(self.now, after) if self._step(self._undo, self._redo) else None

    def redo(self) -> str | None:
        before = self.now
        return _describe_change(before, self.now) if self._step(self._redo, self._undo) else None

    def restore_draft(self) -> bool:
        """Restore an earlier session's unsaved edits, and return True if there were any."""
        draft = self._written_draft = None if self._unreadable else self._draft_file.take_over()
        if draft is None or Snapshot(draft.text, draft.layout) == self.now:
            return False
        self.change(draft.text, draft.layout)
        if draft.base != self._saved.text:
            # The file changed after the draft was written. Handle that like any external edit.
            self._saved = replace(self._saved, text=draft.base)
            self._undo = [_UndoStep(self._saved)]
            self._draft_is_stale = True
        return True

    def write_draft(self) -> None:
        """Write the unsaved edits to the draft file, or delete that file if there are none."""
        draft = _Draft(self._saved.text, self.now.text, self.now.layout)
        if not self.is_modified:
            self.delete_draft()
        elif draft != self._written_draft:
            self._draft_file.write(draft)
            self._written_draft = draft

    def delete_draft(self) -> None:
        if self._written_draft:
            self._draft_file.remove()
            self._written_draft = None

    def discard(self) -> None:
        """Discard all unsaved edits, and delete the draft file."""
        self.now = self._saved
        self.delete_draft()

    def save(self) -> None:
        if not self.outline.is_readable:
            raise Invalid(
                f"cannot save {self.path.name}: it is not a readable graph",
                "Fix the file in a text editor. The designer reloads it automatically.",
            )
        if self.changed_on_disk():
            raise Invalid(
                f"cannot save {self.path.name}: another program has changed it",
                "Reload the file, or choose to keep your version.",
            )
        if self.has_unsaved_text or not self.path.exists():
            write_atomically(self.path, self._file._replace(text=self.now.text).encoded())
        self._saved = replace(self._saved, text=self.now.text)
        self._signature = self._signature_on_disk()
        if self.now.layout != self._saved.layout:
            write_atomically(layout_file(self.path), self.now.layout.text.encode())
        self._saved = self.now
        self.delete_draft()

    def changed_on_disk(self) -> bool:
        """Return True if the graph file's content changed since it was last read or saved.

        A missing file is not a change, because editors briefly remove a file when saving.
        """
        if self._draft_is_stale:
            return True
        signature = self._signature_on_disk()
        if signature is None or signature == self._signature:
            return False
        with suppress(TextError):
            if read_text(self.path).text == self._saved.text:
                self._signature = signature
        return signature != self._signature

    def text_on_disk(self) -> str | None:
        """Return the graph file's current content, or None if it cannot be read."""
        with suppress(TextError, OSError):
            return read_text(self.path).text
        return None

    def merge_external_edit(self, *, prefers_own: bool = False) -> bool:
        """Merge an external change to the graph file with the unsaved edits.

        Return False if they conflict, or if the result is invalid YAML. With `prefers_own`, the
        unsaved lines win a conflict.
        """
        if not self.has_unsaved_text:
            self.reload()
            return True
        external = self.text_on_disk()
        merged = external and _three_way_merge(
            self._saved.text, self.now.text, external, prefers_own=prefers_own
        )
        if not merged or not _is_valid_yaml(merged):
            return False
        self.keep_own_version()
        self._apply_external_text(merged)
        return True

    def forget_outline(self) -> None:
        """Make the next outline load the graph's own units again, whose files have changed."""
        self._outlined = None

    def reload(self) -> None:
        """Replace the edited text with the file's content on disk. This can be undone."""
        self.keep_own_version()
        self._apply_external_text(self._saved.text)

    def keep_own_version(self) -> None:
        """Accept the file on disk as the saved version, without changing the edited text."""
        self._signature = self._signature_on_disk()
        self._file = self._read()
        self._saved = replace(self._saved, text=self._file.text)
        self._draft_is_stale = False

    def _apply_external_text(self, text: str) -> None:
        self._undo.append(_UndoStep(self.now, is_external_edit=True))
        self._redo.clear()
        self._gesture = None
        self.now = replace(self.now, text=text)

    def _step(self, source: list[_UndoStep], destination: list[_UndoStep]) -> bool:
        if not source:
            return False
        step = source.pop()
        destination.append(step._replace(to=self.now))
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

    def _signature_on_disk(self) -> tuple[int, int, int] | None:
        with suppress(OSError):
            found = self.path.stat()
            return found.st_mtime_ns, found.st_size, found.st_ino
        return None


def _is_in_use(draft: Path) -> bool:
    """Return True if another designer process wrote the draft file and is still running."""
    designer = ProcessId.model_validate(json.loads(draft.read_bytes())["designer"])
    return designer.pid != os.getpid() and designer.find() is not None


def _three_way_merge(
    base: str, own: str, external: str, *, prefers_own: bool = False
) -> str | None:
    """Merge two edited versions of `base`, line by line.

    On a conflict, return None, or keep the lines of `own` if `prefers_own` is set.
    """
    lines = base.splitlines(keepends=True)
    ours = _hunks(lines, own)
    theirs = [hunk for hunk in _hunks(lines, external) if hunk not in ours]
    compatible = [hunk for hunk in theirs if not any(map(hunk.conflicts_with, ours))]
    if compatible != theirs and not prefers_own:
        return None
    hunks = sorted([*ours, *compatible])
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


def _is_valid_yaml(text: str) -> bool:
    """Return True if the text parses as YAML and has no duplicate keys."""
    errors: list[TextError] = []
    with suppress(TextError):
        return bool(parse(text, errors)) and not errors
    return False


def _describe_change(before: Snapshot, after: Snapshot) -> str:
    old, new = (
        {name: node.body for name, node in outline_of(snapshot.text).nodes.items()}
        for snapshot in (before, after)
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
    return "moving cards" if before.layout.groups == after.layout.groups else "grouping"
