"""What the state says of an environment as a whole: its vars, exports and revisions.

This is a released format: see docs/reference/formats.md.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from hashlib import sha256
from typing import Any, TypeVar

from stackwire import Content, Contents
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.note_stacks import Note, read_note, write_note
from stackwire_engine.state.record import Completion, Intent, Record, Stored
from stackwire_engine.state.revisions import History, KeptFiles


class DeployedVar(Stored):
    """A var's value, as YAML. It is noted before a run, which may then be killed."""

    value: str
    earlier: str | None = None
    awaited: list[str] = []
    """The value counts once one of these instances has finished the run of that serial."""
    serial: int = 0

    def deployed(self, records: Mapping[str, Record]) -> str | None:
        awaited = [records[each] for each in self.awaited if each in records]
        has_run = any(each.is_complete and each.intent.serial == self.serial for each in awaited)
        return self.value if has_run or not self.awaited else self.earlier


class Export(Stored):
    instance: str
    """The id of the one whose output it is."""
    recipients: list[str]
    """Those who can open its secrets, if it has any."""
    content: dict[str, Any]
    """Its `value`, and under `access` the way to each credential in that."""


class LastRollback(Stored):
    """It is noted before a rollback begins, and stays until a run goes forward again."""

    to: int
    serial: int
    awaited: list[str]
    """The ids of the instances that it has to change."""
    with_earlier_files: list[str] = []
    """The ids of those that it gives files which the graph's folder no longer has."""
    is_finished: bool = False


class ContainedObject(Stored):
    """An object inside another. A plan reads this if the container cannot be asked."""

    key: str
    label: str
    parent_key: str
    owner: str
    is_protected: bool = False
    is_kept: bool = False
    is_backup: bool = False

    def content(self) -> Content:
        fields = self.model_dump(exclude={"parent_key"})
        return Content(**fields, holds_data=True, contents=Contents(is_complete=False))


class Pause(Stored):
    """Unfinished restores and moves. Instances go by id."""

    unfinished: dict[str, str | None] = {}
    """The instances whose data is being restored, each with its backup, or moved, with None."""
    stopped: list[str] = []
    """The instances whose workloads may be stopped."""


class Notes(Note):
    vars: dict[str, DeployedVar] = {}
    exports: dict[str, Export] = {}
    rollback: LastRollback | None = None
    retained: list[ContainedObject] = []
    """The objects that were left in their containers, and that no instance claims any more."""
    pause: Pause = Pause()
    rotating: list[str] = []
    """The ids of the instances whose rotation has begun, and has not finished."""


class Readership(Note):
    """What another graph's environment reads of this one's exports. That one writes it."""

    reader: str = ""
    exports: list[str] = []
    objects: list[ContainedObject] = []
    """The reader's data in containers that are not the reader's own."""


class SummarisedRecord(Stored):
    stamp: str
    """Its stack's, when it was copied. With any other, the copy does not count."""
    intent: Intent
    completion: Completion


class Summary(Note):
    """Copies of finished records, so that a fresh checkout need not read every stack."""

    records: dict[str, SummarisedRecord] = {}


N = TypeVar("N", bound=Note)


class Notebook:
    """One environment's notes. Each is read when it is first needed."""

    def __init__(self, backend: Backend, environment: str, stacks: Iterable[str]) -> None:
        self._backend = backend
        self._own = f"{environment}._notes.graph"
        self._history = f"{environment}._notes.history"
        self._files = f"{environment}._notes.files"
        self._summary = f"{environment}._notes.summary"
        self._readers = f"{environment}._reader."
        prefixes = f"{environment}._notes.", self._readers
        self._stacks = {each for each in stacks if each.startswith(prefixes)}

    @cached_property
    def notes(self) -> Notes:
        return self._read(self._own, Notes)

    @cached_property
    def readerships(self) -> list[Readership]:
        stacks = sorted(each for each in self._stacks if each.startswith(self._readers))
        return [self._read(stack, Readership) for stack in stacks]

    @cached_property
    def history(self) -> History:
        return self._read(self._history, History)

    @cached_property
    def kept_files(self) -> KeptFiles:
        return self._read(self._files, KeptFiles)

    @property
    def summary(self) -> Summary:
        return self._read(self._summary, Summary)

    def deployed_vars(self, records: Mapping[str, Record]) -> dict[str, str]:
        """Return the value that each var was last deployed with, as YAML."""
        values = {name: each.deployed(records) for name, each in self.notes.vars.items()}
        return {name: value for name, value in values.items() if value is not None}

    def keep(self, notes: Notes, notify: Callable[[str], None]) -> None:
        if notes != self.notes:
            self._write(self._own, notes if notes != Notes() else None, notify)
            self.notes = notes

    def keep_history(self, history: History, notify: Callable[[str], None]) -> None:
        self._write(self._history, history, notify)
        self.history = history

    def keep_files(self, files: KeptFiles, notify: Callable[[str], None]) -> None:
        self._write(self._files, files if files.archives else None, notify)
        self.kept_files = files

    def keep_summary(self, summary: Summary, notify: Callable[[str], None]) -> None:
        self._write(self._summary, summary, notify)

    def drop_summary(self, notify: Callable[[str], None]) -> None:
        self._write(self._summary, None, notify)

    def register(self, readership: Readership, notify: Callable[[str], None]) -> None:
        """Note what a reader reads. A reader with no imports and no objects is struck off."""
        stack = self._readers + sha256(readership.reader.encode()).hexdigest()[:16]
        if not (readership.exports or readership.objects):
            self._write(stack, None, notify)
        elif readership != self._read(stack, Readership):
            self._write(stack, readership, notify)

    def clear(self, notify: Callable[[str], None]) -> None:
        for stack in sorted(self._stacks):
            self._write(stack, None, notify)
        self.notes = Notes()
        self.history = History()
        self.kept_files = KeptFiles()

    def _read(self, stack: str, kind: type[N]) -> N:
        return read_note(self._backend, stack, kind) if stack in self._stacks else kind()

    def _write(self, stack: str, note: Note | None, notify: Callable[[str], None]) -> None:
        if note is None:
            if stack in self._stacks:
                self._backend.remove(stack, notify)
                self._stacks.remove(stack)
            return
        if stack not in self._stacks:
            self._backend.create(stack)
            self._stacks.add(stack)
        write_note(self._backend, stack, note, notify)
