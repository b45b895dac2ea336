"""Stacks that no program runs, and that each hold one note. So every backend can store them."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from stackwire import Content, Contents, StackwireError
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.record import Completion, Intent, Record, StoredModel

# MERGED stackwire_engine.state.note_stacks: Stacks that no program runs, and that each hold one note. So every backend can store them.


FORMAT = 1
_RESOURCE_TYPE = "stackwire:index:Note"


class MetadataDocument(StoredModel):
    """The one thing that such a stack holds."""

    format: int = FORMAT


D = TypeVar("D", bound=MetadataDocument)


def read_document(backend: Backend, stack: str, kind: type[D]) -> D:
    resources = backend.read(stack).resources
    try:
        text = resources[0]["inputs"]["record"] if resources else "{}"
        if MetadataDocument.model_validate_json(text).format > FORMAT:
            cause = "the state is newer than this Stackwire reads"
            raise StackwireError(cause, "Upgrade Stackwire.")
        return kind.model_validate_json(text)
    except (ValidationError, KeyError, TypeError):
        remedy = "Remove it with `pulumi stack rm --force`. The next run writes it anew."
        raise StackwireError(f"the stack {stack} is damaged", remedy) from None


def write_document(
    backend: Backend, stack: str, note: MetadataDocument, notify: Callable[[str], None]
) -> None:
    """Put the note into a stack that exists."""
    resource = {
        "urn": f"urn:pulumi:{stack}::{backend.cli.project}::{_RESOURCE_TYPE}::note",
        "custom": False,
        "type": _RESOURCE_TYPE,
        "inputs": {"record": note.model_dump_json()},
    }
    manifest = {"time": "0001-01-01T00:00:00Z", "magic": "", "version": ""}
    backend.rewrite(stack, Checkpoint({"manifest": manifest, "resources": [resource]}), notify)


# MERGED stackwire_engine.state.revisions: How revisions are stored. This is a released format: see docs/reference/formats.md.


RevisionResult = Literal["ok", "partial", "failed", "interrupted", "unfinished"]


class ResolvedInstance(StoredModel):
    """An instance, with vars, loops, composites and its environment's overrides worked out."""

    name: str
    unit: str
    code: str
    """The digest of its unit's code."""
    args: dict[str, Any]
    """A secret stands as the place that it is read from."""
    wires: dict[str, Any]
    """By port, as `ID.OUTPUT`."""
    protect: bool
    timeout: int
    is_overridden: bool = False
    files: dict[str, str] = {}
    """For each path in its args, the digest under which that file or folder is kept."""
    definition: str = ""
    """Of a generated unit: the digest under which its definition is kept."""
    texts: str = ""
    """Where its args wait for `from`: a key of the resolved graph's `texts`."""


class ResolvedVar(StoredModel):
    value: str
    users: list[str]
    """Their ids."""


class ResolvedGraph(StoredModel):
    """All that it takes to do a run again, but for secrets, kept files and the units' code."""

    instances: dict[str, ResolvedInstance] = {}
    """By id."""
    bystanders: list[str] = []
    """The ids of the other instances that were deployed, such as those that had left the file."""
    vars: dict[str, ResolvedVar] = {}
    exports: dict[str, str] = {}
    texts: dict[str, dict[str, Any]] = {}
    """By digest, what the graph was read from. Only that can say anew what `from` comes to."""

    @property
    def archives(self) -> set[str]:
        """The digests of the files and definitions that it needs."""
        needed = ([*each.files.values(), each.definition] for each in self.instances.values())
        return {digest for digests in needed for digest in digests if digest}


class StoredRevision(StoredModel):
    number: int
    command: str
    started: datetime
    user: str = ""
    commit: str = ""
    has_local_edits: bool = False
    result: RevisionResult = "unfinished"
    back_to: int | None = None
    """Of a rollback: the revision that it went to. 0 is what stood before a failed run."""
    vars: dict[str, str] = {}
    """Those that did not come from the file, as YAML."""
    changed: list[str] = []
    """The names of the instances that it set out to change."""
    missed: list[str] = []
    """The ids of those that may not be as its graph has them."""
    unsettled: list[str] = []
    """The ids of those that are as a failed run, this one or an earlier one, has left them."""
    adopters: list[str] = []
    """The ids of those that were let take over what existed before."""
    essence: str
    """Equal for two revisions that ask for the same, whatever their units' code."""
    archives: list[str] = []
    graph: str
    """Its resolved graph, compressed and sealed with the state's key."""


class RevisionHistory(MetadataDocument):
    revisions: list[StoredRevision] = []
    """Oldest first."""
    archive_sizes: dict[str, int] = {}
    """Of all the kept files, so that a run need not read those to know of them."""


class RevisionFiles(MetadataDocument):
    archives: dict[str, str] = {}
    """By digest, a file, a folder or a definition, compressed and sealed with the state's key."""


# MERGED stackwire_engine.state.notes: What the state says of an environment as a whole: its vars, exports and revisions.
# MERGED
# MERGED This is a released format: see docs/reference/formats.md.


class DeployedVar(StoredModel):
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


class Export(StoredModel):
    instance: str
    """The id of the one whose output it is."""
    recipients: list[str]
    """Those who can open its secrets, if it has any."""
    content: dict[str, Any]
    """Its `value`, and under `access` the way to each credential in that."""


class LastRollback(StoredModel):
    """It is noted before a rollback begins, and stays until a run goes forward again."""

    to: int
    serial: int
    awaited: list[str]
    """The ids of the instances that it has to change."""
    with_earlier_files: list[str] = []
    """The ids of those that it gives files which the graph's folder no longer has."""
    is_finished: bool = False


class ContainedObject(StoredModel):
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


class PauseState(StoredModel):
    """Unfinished restores and moves. Instances go by id."""

    unfinished: dict[str, str | None] = {}
    """The instances whose data is being restored, each with its backup, or moved, with None."""
    stopped: list[str] = []
    """The instances whose workloads may be stopped."""


class EnvironmentMetadata(MetadataDocument):
    vars: dict[str, DeployedVar] = {}
    exports: dict[str, Export] = {}
    rollback: LastRollback | None = None
    retained: list[ContainedObject] = []
    """The objects that were left in their containers, and that no instance claims any more."""
    pause: PauseState = PauseState()
    rotating: list[str] = []
    """The ids of the instances whose rotation has begun, and has not finished."""


class ExportConsumer(MetadataDocument):
    """What another graph's environment reads of this one's exports. That one writes it."""

    reader: str = ""
    exports: list[str] = []
    objects: list[ContainedObject] = []
    """The reader's data in containers that are not the reader's own."""


class SummarisedRecord(StoredModel):
    stamp: str
    """Its stack's, when it was copied. With any other, the copy does not count."""
    intent: Intent
    completion: Completion


class RecordSummary(MetadataDocument):
    """Copies of finished records, so that a fresh checkout need not read every stack."""

    records: dict[str, SummarisedRecord] = {}


N = TypeVar("N", bound=MetadataDocument)


class MetadataStore:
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
    def notes(self) -> EnvironmentMetadata:
        return self._read(self._own, EnvironmentMetadata)

    @cached_property
    def readerships(self) -> list[ExportConsumer]:
        stacks = sorted(each for each in self._stacks if each.startswith(self._readers))
        return [self._read(stack, ExportConsumer) for stack in stacks]

    @cached_property
    def history(self) -> RevisionHistory:
        return self._read(self._history, RevisionHistory)

    @cached_property
    def kept_files(self) -> RevisionFiles:
        return self._read(self._files, RevisionFiles)

    @property
    def summary(self) -> RecordSummary:
        return self._read(self._summary, RecordSummary)

    def deployed_vars(self, records: Mapping[str, Record]) -> dict[str, str]:
        """Return the value that each var was last deployed with, as YAML."""
        values = {name: each.deployed(records) for name, each in self.notes.vars.items()}
        return {name: value for name, value in values.items() if value is not None}

    def keep(self, notes: EnvironmentMetadata, notify: Callable[[str], None]) -> None:
        if notes != self.notes:
            self._write(self._own, notes if notes != EnvironmentMetadata() else None, notify)
            self.notes = notes

    def keep_history(self, history: RevisionHistory, notify: Callable[[str], None]) -> None:
        self._write(self._history, history, notify)
        self.history = history

    def keep_files(self, files: RevisionFiles, notify: Callable[[str], None]) -> None:
        self._write(self._files, files if files.archives else None, notify)
        self.kept_files = files

    def keep_summary(self, summary: RecordSummary, notify: Callable[[str], None]) -> None:
        self._write(self._summary, summary, notify)

    def drop_summary(self, notify: Callable[[str], None]) -> None:
        self._write(self._summary, None, notify)

    def register(self, readership: ExportConsumer, notify: Callable[[str], None]) -> None:
        """Note what a reader reads. A reader with no imports and no objects is struck off."""
        stack = self._readers + sha256(readership.reader.encode()).hexdigest()[:16]
        if not (readership.exports or readership.objects):
            self._write(stack, None, notify)
        elif readership != self._read(stack, ExportConsumer):
            self._write(stack, readership, notify)

    def clear(self, notify: Callable[[str], None]) -> None:
        for stack in sorted(self._stacks):
            self._write(stack, None, notify)
        self.notes = EnvironmentMetadata()
        self.history = RevisionHistory()
        self.kept_files = RevisionFiles()

    def _read(self, stack: str, kind: type[N]) -> N:
        return read_document(self._backend, stack, kind) if stack in self._stacks else kind()

    def _write(
        self, stack: str, note: MetadataDocument | None, notify: Callable[[str], None]
    ) -> None:
        if note is None:
            if stack in self._stacks:
                self._backend.remove(stack, notify)
                self._stacks.remove(stack)
            return
        if stack not in self._stacks:
            self._backend.create(stack)
            self._stacks.add(stack)
        write_document(self._backend, stack, note, notify)
