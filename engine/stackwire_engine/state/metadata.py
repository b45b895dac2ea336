"""An environment's stored metadata: its vars, exports, importers and revisions.

This is a released format: see docs/reference/formats.md.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from stackwire import Content, Contents, StackwireError
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.checkpoint import EMPTY_MANIFEST, Checkpoint
from stackwire_engine.state.record import Record, StoredModel

FORMAT = 1
RevisionResult = Literal["ok", "partial", "failed", "interrupted", "unfinished"]
_RESOURCE_TYPE = "stackwire:index:Note"


class MetadataDocument(StoredModel):
    """A JSON document that is stored in a Pulumi stack of its own, so any backend can hold it."""

    format: int = FORMAT


D = TypeVar("D", bound=MetadataDocument)


def read_document(backend: Backend, stack: str, kind: type[D]) -> D:
    resources = backend.read(stack).resources
    try:
        text = resources[0]["inputs"]["record"] if resources else "{}"
        if MetadataDocument.model_validate_json(text).format > FORMAT:
            cause = "the state was written by a newer version of Stackwire"
            raise StackwireError(cause, "Upgrade Stackwire.")
        return kind.model_validate_json(text)
    except (ValidationError, KeyError, TypeError):
        remedy = "Remove the stack with `pulumi stack rm --force`. The next run recreates it."
        raise StackwireError(f"the metadata stack {stack} is damaged", remedy) from None


def write_document(
    backend: Backend, stack: str, document: MetadataDocument, notify: Callable[[str], None]
) -> None:
    """Store a metadata document in an existing stack."""
    resource = {
        "urn": f"urn:pulumi:{stack}::{backend.cli.project}::{_RESOURCE_TYPE}::note",
        "custom": False,
        "type": _RESOURCE_TYPE,
        "inputs": {"record": document.model_dump_json()},
    }
    backend.rewrite(
        stack, Checkpoint({"manifest": EMPTY_MANIFEST, "resources": [resource]}), notify
    )


class ResolvedInstance(StoredModel):
    """An instance with its vars, loops, composites and environment overrides already applied."""

    name: str
    unit: str
    code: str
    """The digest of the unit's code."""
    args: dict[str, Any]
    """The instance's args. A secret is stored as its source only, never its value."""
    wires: dict[str, Any]
    """The wires into each input, as `ID.OUTPUT`."""
    protect: bool
    timeout: int
    is_overridden: bool = False
    files: dict[str, str] = {}
    """For each path in the args, the digest under which the file or folder is archived."""
    definition: str = ""
    """For a generated unit, the digest under which the unit's definition is archived."""
    texts: str = ""
    """If the args use other instances' outputs through `from`, a key of `ResolvedGraph.texts`."""
    fingerprint: str | None = None
    """The result of the unit's `fingerprint` function."""
    outputs: dict[str, Any] | None = None
    """What a unit with a fingerprint has built from those files. Secrets are masked."""


class ResolvedVar(StoredModel):
    value: str
    users: list[str]
    """The ids of the instances that use the var."""


class ResolvedGraph(StoredModel):
    """Everything needed to repeat a run, except secrets, archived files and the units' code."""

    instances: dict[str, ResolvedInstance] = {}
    """The instances, by id."""
    bystanders: list[str] = []
    """The ids of deployed instances outside this graph, such as those removed from the file."""
    vars: dict[str, ResolvedVar] = {}
    exports: dict[str, str] = {}
    texts: dict[str, dict[str, Any]] = {}
    """The graph's source texts, by digest. They are needed to evaluate `from` args again."""

    @property
    def archives(self) -> set[str]:
        """The digests of the archived files and unit definitions that the graph needs."""
        needed = (
            [*instance.files.values(), instance.definition] for instance in self.instances.values()
        )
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
    """The revision that a rollback returned to. 0 means the state before a failed run."""
    vars: dict[str, str] = {}
    """The vars whose values came from outside the graph file, as YAML."""
    changed: list[str] = []
    """The names of the instances that the command planned to change."""
    missed: list[str] = []
    """The ids of the instances that the command may not have brought in line with its graph."""
    unsettled: list[str] = []
    """The ids of the instances that this run or an earlier one left failed or unfinished."""
    adopters: list[str] = []
    """The ids of the instances that were allowed to adopt existing objects."""
    essence: str
    """A digest of the desired state. It ignores the units' code."""
    archives: list[str] = []
    graph: str
    """The revision's resolved graph, compressed and encrypted with the state's key."""


class RevisionHistory(MetadataDocument):
    revisions: list[StoredRevision] = []
    """The stored revisions, oldest first."""
    archive_sizes: dict[str, int] = {}
    """The size of each archive by digest, so that a run need not read the archives to list them."""


class RevisionFiles(MetadataDocument):
    archives: dict[str, str] = {}
    """Each archived file, folder or unit definition by digest, compressed and encrypted."""


class DeployedVar(StoredModel):
    """A var's value, as YAML. It is stored before the run, which may then fail or be killed."""

    value: str
    earlier: str | None = None
    awaited: list[str] = []
    """`value` counts as deployed once one of these instances has finished the run `serial`."""
    serial: int = 0

    def deployed(self, records: Mapping[str, Record]) -> str | None:
        awaited = [records[instance_id] for instance_id in self.awaited if instance_id in records]
        has_run = any(
            record.is_complete and record.intent.serial == self.serial for record in awaited
        )
        return self.value if has_run or not self.awaited else self.earlier


class Export(StoredModel):
    instance: str
    """The id of the instance whose output is exported."""
    recipients: list[str]
    """The public keys that can decrypt the export's secrets."""
    content: dict[str, Any]
    """The exported `value`, and under `access` how an importer gets each credential in it."""


class LastRollback(StoredModel):
    """The latest rollback. Stored before the rollback starts, and cleared by the next full run."""

    to: int
    serial: int
    awaited: list[str]
    """The ids of the instances that the rollback has to change."""
    with_earlier_files: list[str] = []
    """The ids of the instances that use the revision's copy of a file that has changed since."""
    is_finished: bool = False


class ContainedObject(StoredModel):
    """An object inside a container, such as a volume in a namespace.

    A plan uses this entry when the container's live contents cannot be listed.
    """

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
    """The unfinished restores and data moves, and the workloads that are stopped for them."""

    unfinished: dict[str, str | None] = {}
    """Maps each instance being restored to its backup instance, and each being moved to None."""
    stopped: list[str] = []
    """The instances whose workloads may be stopped."""


class EnvironmentMetadata(MetadataDocument):
    vars: dict[str, DeployedVar] = {}
    exports: dict[str, Export] = {}
    rollback: LastRollback | None = None
    retained: list[ContainedObject] = []
    """The objects that were left in their containers, and that no instance claims any longer."""
    pause: PauseState = PauseState()
    rotating: list[str] = []
    """The ids of the instances whose secret rotation has started but not finished."""


class ExportConsumer(MetadataDocument):
    """Records which of this environment's exports another graph imports. The importer writes it."""

    reader: str = ""
    exports: list[str] = []
    objects: list[ContainedObject] = []
    """The importer's data that is inside containers which the importer does not own."""


class MetadataStore:
    """Reads and writes an environment's metadata documents. Each is read on first use."""

    def __init__(self, backend: Backend, environment: str, stacks: Iterable[str]) -> None:
        self._backend = backend
        self._document_stack = f"{environment}._notes.graph"
        self._history_stack = f"{environment}._notes.history"
        self._files_stack = f"{environment}._notes.files"
        self._summary_stack = f"{environment}._notes.summary"
        self._consumer_prefix = f"{environment}._reader."
        prefixes = f"{environment}._notes.", self._consumer_prefix
        self._stacks = {stack for stack in stacks if stack.startswith(prefixes)}

    @cached_property
    def document(self) -> EnvironmentMetadata:
        return self._read(self._document_stack, EnvironmentMetadata)

    @cached_property
    def consumers(self) -> list[ExportConsumer]:
        stacks = sorted(stack for stack in self._stacks if stack.startswith(self._consumer_prefix))
        return [self._read(stack, ExportConsumer) for stack in stacks]

    @cached_property
    def history(self) -> RevisionHistory:
        return self._read(self._history_stack, RevisionHistory)

    @cached_property
    def revision_files(self) -> RevisionFiles:
        return self._read(self._files_stack, RevisionFiles)

    def deployed_vars(self, records: Mapping[str, Record]) -> dict[str, str]:
        """Return the value that each var was last deployed with, as YAML."""
        values = {name: var.deployed(records) for name, var in self.document.vars.items()}
        return {name: value for name, value in values.items() if value is not None}

    def save(self, document: EnvironmentMetadata, notify: Callable[[str], None]) -> None:
        if document != self.document:
            self._write(
                self._document_stack,
                document if document != EnvironmentMetadata() else None,
                notify,
            )
            self.document = document

    def save_history(self, history: RevisionHistory, notify: Callable[[str], None]) -> None:
        self._write(self._history_stack, history, notify)
        self.history = history

    def save_files(self, files: RevisionFiles, notify: Callable[[str], None]) -> None:
        self._write(self._files_stack, files if files.archives else None, notify)
        self.revision_files = files

    def drop_summary(self, notify: Callable[[str], None]) -> None:
        """Delete the copies of records that release 0.2.0 kept, which may hold old secrets."""
        self._write(self._summary_stack, None, notify)

    def register(self, consumer: ExportConsumer, notify: Callable[[str], None]) -> None:
        """Store what an importing graph uses, or remove its entry if it uses nothing."""
        stack = self._consumer_prefix + sha256(consumer.reader.encode()).hexdigest()[:16]
        if not (consumer.exports or consumer.objects):
            self._write(stack, None, notify)
        elif consumer != self._read(stack, ExportConsumer):
            self._write(stack, consumer, notify)

    def clear(self, notify: Callable[[str], None]) -> None:
        for stack in sorted(self._stacks):
            self._write(stack, None, notify)
        self.document = EnvironmentMetadata()
        self.history = RevisionHistory()
        self.revision_files = RevisionFiles()

    def _read(self, stack: str, kind: type[D]) -> D:
        return read_document(self._backend, stack, kind) if stack in self._stacks else kind()

    def _write(
        self, stack: str, document: MetadataDocument | None, notify: Callable[[str], None]
    ) -> None:
        if document is None:
            if stack in self._stacks:
                self._backend.remove(stack, notify)
                self._stacks.remove(stack)
            return
        if stack not in self._stacks:
            self._backend.create(stack)
            self._stacks.add(stack)
        write_document(self._backend, stack, document, notify)
