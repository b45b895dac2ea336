"""Stores a revision around each change, and selects among the stored revisions."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import fields
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from stackwire import Instance, Invalid, StackwireError
from stackwire.catalogue.definitions import Definition, reference_to
from stackwire.contract.unit import tracks_files
from stackwire.contract.wire import VALUE_PORT, map_wires
from stackwire.document.files import MAX_BYTES
from stackwire.graph.load import texts_of
from stackwire.graph.model import graph_metadata_of, is_overridden, unresolved_args_of
from stackwire.values.tree import Tree, leaves, map_leaves, to_tree
from stackwire_engine.inspect.status import recorded_args
from stackwire_engine.plan.exports import declared_exports
from stackwire_engine.reporting.events import Revision, Step
from stackwire_engine.revisions.archives import (
    decrypt_archive,
    encrypt_archive,
    pack_definition,
    pack_path,
)
from stackwire_engine.session.session import REMOVED_INSTANCE_TIMEOUT, Session
from stackwire_engine.session.spec import content_of, without_digests, without_nulls
from stackwire_engine.state import codec
from stackwire_engine.state.metadata import (
    ResolvedGraph,
    ResolvedInstance,
    ResolvedVar,
    RevisionFiles,
    RevisionHistory,
    RevisionResult,
    StoredRevision,
)
from stackwire_engine.state.record import Spec
from stackwire_engine.state.sensitive_args import decrypted_spec
from stackwire_engine.system import ProcessId

KEPT_BYTES = 32 << 20
_CI_USERS = ("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN")
_CI_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA")
_KEPT_REVISIONS = 20


class RevisionStore:
    """Reads an environment's revisions, and stores a new one for each command that changes it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._metadata = session.store.metadata
        self._graph_resolver = _GraphResolver(session)
        self._graphs: dict[str, ResolvedGraph] = {}
        self._too_large: set[str] = set()
        self.number: int | None = None
        """The number of the revision that this command last started."""
        if not session.store.ids:
            # With no stacks left, the key that encrypted the revisions may be gone too.
            self._metadata.history = RevisionHistory()

    @property
    def revisions(self) -> list[StoredRevision]:
        return self._metadata.history.revisions

    def graph_of(self, revision: StoredRevision) -> ResolvedGraph:
        if revision.graph not in self._graphs:
            content = decrypt_archive(revision.graph, self._session.key)
            self._graphs[revision.graph] = ResolvedGraph.model_validate_json(content)
        return self._graphs[revision.graph]

    def archive(self, digest: str) -> bytes | None:
        """Return an archived file or unit definition, or None if it was not stored."""
        if digest not in self._metadata.history.archive_sizes:
            return None
        archive = self._metadata.revision_files.archives.get(digest)
        return decrypt_archive(archive, self._session.key) if archive else None

    def intended(self, ids: Collection[str]) -> ResolvedGraph:
        """Return the graph that will be deployed once these instances have run."""
        others = self._session.instances.keys() - set(ids)
        return self.with_deployed(self._graph_resolver.intended(ids), others)

    def deployed(self, without: Collection[str] = ()) -> ResolvedGraph:
        """Return the graph that is deployed now."""
        ids = self._session.store.ids - set(without)
        if self.revisions:
            ids -= set(self.graph_of(self.revisions[-1]).bystanders)
        return self.with_deployed(self._graph_resolver.recorded(), ids, without)

    def with_deployed(
        self, graph: ResolvedGraph, ids: Collection[str], to_destroy: Collection[str] = ()
    ) -> ResolvedGraph:
        """Return the graph with the instances in `ids` replaced by their deployed versions.

        An instance in `ids` that has never been deployed is left out.
        """
        store = self._session.store
        instances = {
            instance_id: instance
            for instance_id, instance in graph.instances.items()
            if instance_id not in ids
        }
        texts = dict(graph.texts)
        for instance_id in sorted(ids):
            record = store.records.get(instance_id)
            if not (record and record.completion):
                continue
            reached = (
                revision
                for revision in reversed(self.revisions)
                if instance_id not in revision.missed
            )
            if last := next(
                (
                    revision_graph
                    for revision_graph in map(self.graph_of, reached)
                    if instance_id in revision_graph.instances
                ),
                None,
            ):
                instances[instance_id] = last.instances[instance_id]
                texts |= last.texts
            else:
                spec = decrypted_spec(record.completion, self._session.key)
                instances[instance_id] = self._graph_resolver.as_recorded(
                    instance_id, record.intent.name, spec
                )
        changes = {
            "instances": instances,
            "texts": {
                instance.texts: texts[instance.texts]
                for instance in instances.values()
                if instance.texts
            },
            "bystanders": sorted(store.ids - instances.keys() - set(to_destroy)),
        }
        return graph.model_copy(update=changes)

    def store_initial_revision(self) -> None:
        """If instances are deployed but no revision exists, store them as revision 1."""
        records = self._session.store.records
        finished = [record.completion.finished for record in records.values() if record.completion]
        if finished and not self.revisions:
            missed = sorted(
                instance_id for instance_id, record in records.items() if not record.is_complete
            )
            result = "unfinished" if missed else "ok"
            graph = self.deployed()
            facts = {"number": 1, "command": "found", "started": max(finished), "result": result}
            values = {name: var.value for name, var in graph.vars.items()}
            self._store([], graph, facts | {"missed": missed, "unsettled": missed, "vars": values})

    @contextmanager
    def revision(
        self,
        graph: Callable[[], ResolvedGraph],
        planned: Mapping[str, Step],
        settles: Collection[str],
        **facts: Any,
    ) -> Iterator[dict[str, Step]]:
        """Store a new revision on entry, and update it with the result on exit.

        The caller adds its steps to the yielded dict. `settles` has the instances that match the
        revision's graph if the command succeeds. `facts` are further fields of the revision.
        """
        self.store_initial_revision()
        earlier = self.revisions
        changing = [
            instance_id
            for instance_id, step in planned.items()
            if step.action != "none" or not step.ok
        ]
        inherited = set(earlier[-1].unsettled if earlier else ())
        commit = _commit_of(self._session.graph.path.parent)
        self.number = earlier[-1].number + 1 if earlier else 1
        facts |= {
            "number": self.number,
            "started": datetime.now(UTC),
            "user": _current_user(),
            "commit": commit.id,
            "has_local_edits": commit.has_local_edits,
            "changed": [planned[instance_id].instance for instance_id in changing],
            "missed": changing,
            "unsettled": sorted({*inherited, *changing}),
        }
        self._store(earlier, graph(), facts)
        steps: dict[str, Step] = {}
        try:
            yield steps
        except BaseException as error:
            with suppress(StackwireError, OSError):  # Report the original error, not this one.
                result = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
                self._store(earlier, graph(), facts | {"result": result})
            raise
        missed = [instance_id for instance_id, step in steps.items() if not step.ok]
        if not missed:
            facts["unsettled"] = sorted(inherited.difference(settles) & self._session.store.ids)
        facts |= {"result": self._result(missed, facts["unsettled"]), "missed": missed}
        # Resolve the graph again, because the values of `from` args are known only now.
        self._store(earlier, graph(), facts)

    def removal(
        self, command: str, planned: Mapping[str, Step]
    ) -> AbstractContextManager[dict[str, Step]]:
        """Store a revision around a command that only removes instances.

        If the command removes all instances, no revision is stored: the history is deleted with
        them.
        """
        store = self._session.store
        to_destroy = [
            instance_id for instance_id, step in planned.items() if step.action == "delete"
        ]
        if store.ids <= set(to_destroy):
            return nullcontext({})
        self.store_initial_revision()
        values = self.revisions[-1].vars if self.revisions else {}
        return self.revision(
            partial(self.deployed, to_destroy), planned, to_destroy, command=command, vars=values
        )

    def _result(self, missed: Collection[str], unsettled: Collection[str]) -> RevisionResult:
        if not missed:
            return "partial" if unsettled else "ok"
        return "interrupted" if self._session.cancellation.stop.is_set() else "failed"

    def _store(
        self, earlier: list[StoredRevision], graph: ResolvedGraph, facts: Mapping[str, Any]
    ) -> None:
        key = self._session.key
        metadata = self._metadata
        revision = StoredRevision(
            essence=key.digest(_desired_state(graph)),
            archives=sorted(graph.archives),
            graph=encrypt_archive(graph.model_dump_json().encode(), key),
            **facts,
        )
        had = metadata.history.archive_sizes
        new = dict(self._encrypted_archives(graph.archives - had.keys()))
        sizes = had | {digest: len(archive) for digest, archive in new.items()}
        revisions = apply_retention([*earlier, revision], sizes)
        needed = sizes.keys() & {digest for revision in revisions for digest in revision.archives}
        if new or needed != metadata.history.archive_sizes.keys():
            available = (metadata.revision_files.archives if had else {}) | new
            needed &= available.keys()
            kept = RevisionFiles(archives={digest: available[digest] for digest in sorted(needed)})
            metadata.save_files(kept, self._session.notify)
        history = RevisionHistory(
            revisions=revisions, archive_sizes={digest: sizes[digest] for digest in needed}
        )
        metadata.save_history(history, self._session.notify)

    def _encrypted_archives(self, digests: Collection[str]) -> Iterator[tuple[str, str]]:
        for digest in set(digests) & self._graph_resolver.to_archive.keys() - self._too_large:
            source = self._graph_resolver.to_archive[digest]
            content = pack_path(source) if isinstance(source, Path) else source
            if content is None:
                self._too_large.add(digest)
                self._session.notify(
                    f"{source!s} is larger than {MAX_BYTES >> 20} MiB, so it is not stored in the "
                    "revision, and a rollback cannot restore it."
                )
            else:
                yield digest, encrypt_archive(content, self._session.key)


def find_revision(revisions: Sequence[StoredRevision], number: int) -> StoredRevision:
    if found := next((revision for revision in revisions if revision.number == number), None):
        return found
    kept = ", ".join(str(revision.number) for revision in revisions)
    remedy = f"The stored revisions are: {kept}." if kept else "No run has stored a revision yet."
    raise Invalid(f"there is no revision {number}", remedy)


def good_revisions(revisions: Sequence[StoredRevision]) -> Iterator[StoredRevision]:
    """Yield the revisions that succeeded and were not undone by a rollback, newest first."""
    undone: set[int] = set()
    for revision in reversed(revisions):
        if revision.number not in undone:
            if revision.result == "ok":
                yield revision
            undone.update(range((revision.back_to or revision.number) + 1, revision.number))


def default_rollback_target(revisions: Sequence[StoredRevision]) -> StoredRevision | None:
    """Return the newest successful revision that differs from what is deployed now."""
    if not revisions:
        return None
    present = revisions[-1]

    def is_a_change(other: StoredRevision) -> bool:
        is_the_same = other.essence == present.essence or other.number == present.back_to
        return present.result != "ok" or not is_the_same

    return next(filter(is_a_change, good_revisions(revisions)), None)


def apply_retention(
    revisions: Sequence[StoredRevision], sizes: Mapping[str, int]
) -> list[StoredRevision]:
    """Drop the oldest revisions until the limits on count and size are met.

    The newest revision and the last successful one are always kept.
    """
    kept = list(revisions)
    needed = (kept[-1], next(good_revisions(kept), None))

    def is_too_much() -> bool:
        archives = {digest for revision in kept for digest in revision.archives}
        return (
            len(kept) > _KEPT_REVISIONS
            or sum(sizes.get(digest, 0) for digest in archives) > KEPT_BYTES
        )

    for oldest in revisions:
        if oldest not in needed and is_too_much():
            kept.remove(oldest)
    return kept


def public_revision(revision: StoredRevision) -> Revision:
    facts = {field.name: getattr(revision, field.name) for field in fields(Revision)}
    facts["started"] = revision.started.isoformat(timespec="seconds")
    facts["changed"] = tuple(revision.changed)
    return Revision(**facts)


class _Commit(NamedTuple):
    id: str
    has_local_edits: bool = False


def _current_user() -> str:
    """Return the user who started the CI job, or else `user@host`."""
    me = ProcessId.of(os.getpid())
    return _first_set(_CI_USERS) or f"{me.user}@{me.host}"


def _commit_of(folder: Path) -> _Commit:
    """Return the git commit that the folder is checked out at. The id is empty outside git."""
    status = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno", "."]
    with suppress(OSError, subprocess.SubprocessError):
        output = subprocess.check_output(status, cwd=folder, stderr=subprocess.DEVNULL, timeout=10)
        if found := re.search(rb"^# branch\.oid ([0-9a-f]+)$", output, re.MULTILINE):
            is_edited = any(not line.startswith(b"#") for line in output.splitlines())
            return _Commit(found[1].decode(), is_edited)
    return _Commit(_first_set(_CI_COMMITS))


def _first_set(variables: tuple[str, ...]) -> str:
    return next(filter(None, map(os.environ.get, variables)), "")


class _GraphResolver:
    """Converts a session's instances to the form stored in revisions, and collects their files."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.to_archive: dict[str, Path | bytes] = {}
        """The files and unit definitions to archive with the revision, by digest."""

    def intended(self, ids: Iterable[str]) -> ResolvedGraph:
        """Resolve these instances, the vars and the exports as the graph file defines them."""
        session = self._session
        instances = {
            instance_id: self._intended(session.instances[instance_id]) for instance_id in ids
        }
        uses_from = any(instance.texts for instance in instances.values())
        return ResolvedGraph(
            instances=instances,
            vars=self._vars(
                {
                    name: use.yaml
                    for name, use in graph_metadata_of(self._session.graph).vars.items()
                }
            ),
            exports={name: str(wire) for name, wire in declared_exports(session).items()},
            texts=dict([self._texts]) if uses_from else {},
        )

    def recorded(self) -> ResolvedGraph:
        """Return a graph with only the deployed vars and exports, and no instances."""
        metadata = self._session.store.metadata
        declared = declared_exports(self._session)
        return ResolvedGraph(
            vars=self._vars(metadata.deployed_vars(self._session.store.records)),
            exports={
                name: str(declared[name]) for name in metadata.document.exports if name in declared
            },
        )

    def as_recorded(self, instance_id: str, name: str, spec: Spec) -> ResolvedInstance:
        """Resolve an instance from its recorded spec, and archive its unchanged files."""
        session = self._session
        present = session.instances.get(instance_id)
        files = {}

        def note_file(stored: dict[str, str]) -> None:
            if "path" in stored and "digest" in stored:
                files[stored["path"]] = stored["digest"]
                self._digest(Path(stored["path"]))

        codec.map_tagged(spec.args, note_file)
        wires = dict(spec.wires)
        if VALUE_PORT in wires:
            wires[VALUE_PORT] = {wire: wire for wire in wires[VALUE_PORT]}
        return ResolvedInstance(
            name=name,
            unit=spec.unit,
            code=spec.code,
            args=without_digests(spec.args),
            wires=wires,
            protect=spec.protect,
            timeout=present.timeout if present else REMOVED_INSTANCE_TIMEOUT,
            is_overridden=bool(present and is_overridden(session.graph, present.name)),
            files=files,
            fingerprint=spec.source or None,
            outputs=self._built_outputs(instance_id, spec.source),
        )

    def _intended(self, instance: Instance) -> ResolvedInstance:
        session = self._session
        args = to_tree(recorded_args(session, instance) or instance.args)
        tracked = leaves(args) if tracks_files(instance.unit) else ()
        paths = [leaf for leaf in tracked if isinstance(leaf, Path)]
        fingerprint = ""
        with suppress(StackwireError):  # The instance itself reports unreadable files.
            fingerprint = session.fingerprint(instance)
        reference = reference_to(instance.unit)
        return ResolvedInstance(
            name=instance.name,
            unit=instance.unit.unit_type,
            code=session.code.of(instance.unit),
            args=map_leaves(args, codec.encode_reference),
            wires=map_wires(dict(instance.inputs), str),
            protect=instance.protect,
            timeout=instance.timeout,
            is_overridden=is_overridden(session.graph, instance.name),
            files={str(path): self._digest(path) for path in paths},
            definition=self._archive_definition(reference)
            if isinstance(reference, Definition)
            else "",
            texts=self._texts[0] if unresolved_args_of(instance) else "",
            fingerprint=fingerprint or None,
            outputs=self._built_outputs(instance.id, fingerprint),
        )

    def _built_outputs(self, instance_id: str, fingerprint: str) -> Tree:
        """Return the instance's outputs, if they were built from files with this fingerprint."""
        completion = self._session.completion(instance_id)
        if fingerprint and completion and completion.spec.source == fingerprint:
            return completion.masked_outputs
        return None

    def _digest(self, path: Path) -> str:
        file = self._session.graph.path.parent / path.expanduser()
        with suppress(StackwireError):  # The instance itself reports the unreadable file.
            digest = self._session.key.digest(content_of(file))
            self.to_archive[digest] = file
            return digest
        return ""

    def _archive_definition(self, definition: Definition) -> str:
        content = pack_definition(definition)
        digest = self._session.key.digest(content)
        self.to_archive[digest] = content
        return digest

    def _vars(self, values: Mapping[str, str]) -> dict[str, ResolvedVar]:
        instances = self._session.graph.instances
        uses = graph_metadata_of(self._session.graph).vars
        users = {
            name: uses[name].users & instances.keys() if name in uses else () for name in values
        }
        return {
            name: ResolvedVar(value=value, users=sorted(instances[user].id for user in users[name]))
            for name, value in values.items()
        }

    @cached_property
    def _texts(self) -> tuple[str, dict[str, object]]:
        texts = texts_of(self._session.graph)
        return self._session.key.digest(texts.model_dump_json().encode()), texts.model_dump()


def _desired_state(graph: ResolvedGraph) -> bytes:
    left_out = {"name", "code", "texts", "timeout", "is_overridden"}
    instances = {
        instance_id: instance.model_dump(exclude=left_out)
        for instance_id, instance in graph.instances.items()
    }
    return json.dumps([without_nulls(instances), graph.exports], sort_keys=True).encode()
