"""What the state says of an environment as a whole: its vars, its exports and their readers.

This is a released format: see docs/state.md before changing it.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from hashlib import sha256
from typing import Any, TypeVar

from pydantic import ValidationError

from stackwire import StackwireError
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.record import Record, Stored

FORMAT = 1
_TYPE = "stackwire:index:Note"


class Note(Stored):
    """The one thing that a stack of notes holds."""

    format: int = FORMAT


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


class Notes(Note):
    vars: dict[str, DeployedVar] = {}
    exports: dict[str, Export] = {}


class Readership(Note):
    """What another graph's environment reads of this one's exports. That one writes it."""

    reader: str = ""
    exports: list[str] = []


N = TypeVar("N", bound=Note)


class Notebook:
    """One environment's notes. They are stacks too, so that every backend can hold them."""

    def __init__(self, backend: Backend, environment: str, stacks: Iterable[str]) -> None:
        self._backend = backend
        self._own = f"{environment}._notes.graph"
        self._readers = f"{environment}._reader."
        self._stacks = {each for each in stacks if each.startswith((self._own, self._readers))}

    @cached_property
    def notes(self) -> Notes:
        return self._read(self._own, Notes)

    @cached_property
    def readerships(self) -> list[Readership]:
        stacks = sorted(self._stacks - {self._own})
        return [self._read(stack, Readership) for stack in stacks]

    def deployed_vars(self, records: Mapping[str, Record]) -> dict[str, str]:
        """Return the value that each var was last deployed with, as YAML."""
        values = {name: each.deployed(records) for name, each in self.notes.vars.items()}
        return {name: value for name, value in values.items() if value is not None}

    def keep(self, notes: Notes, notify: Callable[[str], None]) -> None:
        if notes != self.notes:
            self._write(self._own, notes if notes != Notes() else None, notify)
            self.notes = notes

    def register(self, readership: Readership, notify: Callable[[str], None]) -> None:
        """Note what a reader reads. One that reads nothing is struck off."""
        stack = self._readers + sha256(readership.reader.encode()).hexdigest()[:16]
        if not readership.exports:
            self._write(stack, None, notify)
        elif readership != self._read(stack, Readership):
            self._write(stack, readership, notify)

    def clear(self, notify: Callable[[str], None]) -> None:
        for stack in sorted(self._stacks):
            self._write(stack, None, notify)
        self.notes = Notes()

    def _read(self, stack: str, kind: type[N]) -> N:
        resources = self._backend.read(stack).resources if stack in self._stacks else []
        try:
            text = resources[0]["inputs"]["record"] if resources else "{}"
            if Note.model_validate_json(text).format > FORMAT:
                cause = "the state is newer than this Stackwire reads"
                raise StackwireError(cause, "Upgrade Stackwire.")
            return kind.model_validate_json(text)
        except (ValidationError, KeyError, TypeError):
            remedy = "Remove it with `pulumi stack rm --force`. The next run writes it anew."
            raise StackwireError(f"the stack {stack} is damaged", remedy) from None

    def _write(self, stack: str, note: Note | None, notify: Callable[[str], None]) -> None:
        if note is None:
            if stack in self._stacks:
                self._backend.remove(stack, notify)
                self._stacks.remove(stack)
            return
        if stack not in self._stacks:
            self._backend.create(stack)
            self._stacks.add(stack)
        resource = {
            "urn": f"urn:pulumi:{stack}::{self._backend.cli.project}::{_TYPE}::note",
            "custom": False,
            "type": _TYPE,
            "inputs": {"record": note.model_dump_json()},
        }
        manifest = {"time": "0001-01-01T00:00:00Z", "magic": "", "version": ""}
        checkpoint = Checkpoint({"manifest": manifest, "resources": [resource]})
        self._backend.rewrite(stack, checkpoint, notify)
