"""How revisions are stored. This is a released format: see docs/reference/formats.md."""

from datetime import datetime
from typing import Any, Literal

from stackwire_engine.state.note_stacks import Note
from stackwire_engine.state.record import Stored

Ending = Literal["ok", "partial", "failed", "interrupted", "unfinished"]


class ResolvedInstance(Stored):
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


class RememberedVar(Stored):
    value: str
    users: list[str]
    """Their ids."""


class ResolvedGraph(Stored):
    """All that it takes to do a run again, but for secrets, kept files and the units' code."""

    instances: dict[str, ResolvedInstance] = {}
    """By id."""
    bystanders: list[str] = []
    """The ids of the other instances that were deployed, such as those that had left the file."""
    vars: dict[str, RememberedVar] = {}
    exports: dict[str, str] = {}
    texts: dict[str, dict[str, Any]] = {}
    """By digest, what the graph was read from. Only that can say anew what `from` comes to."""

    @property
    def archives(self) -> set[str]:
        """The digests of the files and definitions that it needs."""
        needed = ([*each.files.values(), each.definition] for each in self.instances.values())
        return {digest for digests in needed for digest in digests if digest}


class StoredRevision(Stored):
    number: int
    command: str
    started: datetime
    user: str = ""
    commit: str = ""
    has_local_edits: bool = False
    result: Ending = "unfinished"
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


class History(Note):
    revisions: list[StoredRevision] = []
    """Oldest first."""
    archive_sizes: dict[str, int] = {}
    """Of all the kept files, so that a run need not read those to know of them."""


class KeptFiles(Note):
    archives: dict[str, str] = {}
    """By digest, a file, a folder or a definition, compressed and sealed with the state's key."""
