"""Files, folders and definitions in the form in which revisions keep them: compressed and sealed."""

import io
import json
import os
import re
import subprocess
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import fields
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile, ZipInfo

from stackwire import Instance, Invalid, Secret, StackwireError
from stackwire.catalogue.definitions import Definition, reference_to
from stackwire.contract.wire import VALUE_PORT, map_wires, port_label
from stackwire.document.files import MAX_BYTES, files_under
from stackwire.graph.load import texts_of
from stackwire.graph.model import graph_metadata_of, is_overridden, unresolved_args_of
from stackwire.values.tree import Tree, leaves, leaves_by_path, map_leaves, to_tree
from stackwire_engine.inspect.status import recorded_args
from stackwire_engine.plan.exports import declared_exports
from stackwire_engine.reporting.diff import differences
from stackwire_engine.reporting.events import ObjectChange, Revision, Step
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.session.resolver import find_recorded_unit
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
from stackwire_engine.state.sensitive_args import decrypted_spec, maybe_sensitive_args
from stackwire_engine.system import ProcessId

# MERGED stackwire_engine.revisions: What each run stores of itself, and how an earlier graph is made from that again.


# MERGED stackwire_engine.revisions.archives: Files, folders and definitions in the form in which revisions keep them: compressed and sealed.
# MERGED
# MERGED A manifest or a values file may hold a secret, so all of it is sealed.


_ROOT = "content"


def _encrypt_archive(content: bytes, key: StateKey) -> str:
    return key.encrypt(b64encode(zlib.compress(content)).decode())


def _decrypt_archive(archive: str, key: StateKey) -> bytes:
    return zlib.decompress(b64decode(key.open(archive)))


def _pack_path(path: Path) -> bytes | None:
    """Return a file or a folder as one, or None if it is too large to keep."""
    files = list(files_under(path)) if path.is_dir() else [path]
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        return None
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        if path.is_dir():
            archive.mkdir(_ROOT)
        for file in files:
            archive.writestr(ZipInfo(str(_ROOT / file.relative_to(path))), file.read_bytes())
    return buffer.getvalue()


def unpack_path(content: bytes, path: Path) -> None:
    """Make the file or the folder again, in a folder that holds nothing else."""
    with ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(path.parent)
    (path.parent / _ROOT).rename(path)


def _pack_definition(definition: Definition) -> bytes:
    head = json.dumps([definition.type, definition.kind, definition.summary])
    return b"%s\n%s" % (head.encode(), definition.body)


def unpack_definition(content: bytes) -> Definition:
    head, _, body = content.partition(b"\n")
    unit_type, kind, summary = json.loads(head)
    return Definition(unit_type, kind, summary, body)


# MERGED stackwire_engine.revisions.authorship: Who runs a command, and from which commit.


_CI_USERS = ("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN")
_CI_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA")


class _Commit(NamedTuple):
    id: str
    has_local_edits: bool = False


def _current_user() -> str:
    """Return who started the CI job, or else the account and its machine."""
    me = ProcessId.of(os.getpid())
    return _first_set(_CI_USERS) or f"{me.user}@{me.host}"


def _commit_of(folder: Path) -> _Commit:
    """Return the commit that the folder is a checkout of. Its id is empty if there is none."""
    status = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno", "."]
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output(status, cwd=folder, stderr=subprocess.DEVNULL, timeout=10)
        if found := re.search(rb"^# branch\.oid ([0-9a-f]+)$", said, re.MULTILINE):
            is_edited = any(not line.startswith(b"#") for line in said.splitlines())
            return _Commit(found[1].decode(), is_edited)
    return _Commit(_first_set(_CI_COMMITS))


def _first_set(variables: tuple[str, ...]) -> str:
    return next(filter(None, map(os.environ.get, variables)), "")


# MERGED stackwire_engine.revisions.choosing: Which revision a rollback goes to, and which ones are worth their room.


KEPT_REVISIONS = 20
KEPT_BYTES = 32 << 20


def find_revision(revisions: Sequence[StoredRevision], number: int) -> StoredRevision:
    if found := next((each for each in revisions if each.number == number), None):
        return found
    kept = ", ".join(str(each.number) for each in revisions)
    remedy = f"These are kept: {kept}." if kept else "No run has stored one yet."
    raise Invalid(f"there is no revision {number}", remedy)


def good_revisions(revisions: Sequence[StoredRevision]) -> Iterator[StoredRevision]:
    """Yield the revisions that succeeded, and that no rollback has taken back, newest first."""
    taken_back: set[int] = set()
    for each in reversed(revisions):
        if each.number not in taken_back:
            if each.result == "ok":
                yield each
            taken_back.update(range((each.back_to or each.number) + 1, each.number))


def default_rollback_target(revisions: Sequence[StoredRevision]) -> StoredRevision | None:
    """Return the last good revision to which a rollback would be a change."""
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
    """Return the revisions without the oldest. The newest and the last good one always stay."""
    kept = list(revisions)
    needed = (kept[-1], next(good_revisions(kept), None))

    def is_too_much() -> bool:
        archives = {digest for each in kept for digest in each.archives}
        return len(kept) > KEPT_REVISIONS or sum(sizes.get(it, 0) for it in archives) > KEPT_BYTES

    for oldest in revisions:
        if oldest not in needed and is_too_much():
            kept.remove(oldest)
    return kept


# MERGED stackwire_engine.revisions.resolving: Puts a graph, or what the state says is deployed, into the form that a revision has.


class _GraphResolver:
    """Resolves the instances of one session, and notes what must be kept along with them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.to_keep: dict[str, Path | bytes] = {}
        """By digest, the files and definitions that have been met."""

    def intended(self, ids: Iterable[str]) -> ResolvedGraph:
        """Return these instances as the graph has them, with its vars and exports."""
        session = self._session
        instances = {each: self._intended(session.instances[each]) for each in ids}
        has_flows = any(each.texts for each in instances.values())
        return ResolvedGraph(
            instances=instances,
            vars=self._vars(
                {
                    name: use.yaml
                    for name, use in graph_metadata_of(self._session.graph).vars.items()
                }
            ),
            exports={name: str(wire) for name, wire in declared_exports(session).items()},
            texts=dict([self._texts]) if has_flows else {},
        )

    def recorded(self) -> ResolvedGraph:
        """Return the vars and the exports that are deployed, with no instance."""
        notebook = self._session.store.notebook
        declared = declared_exports(self._session)
        return ResolvedGraph(
            vars=self._vars(notebook.deployed_vars(self._session.store.records)),
            exports={
                name: str(declared[name]) for name in notebook.notes.exports if name in declared
            },
        )

    def as_recorded(self, instance_id: str, name: str, spec: Spec) -> ResolvedInstance:
        """Return an instance as its last run was asked for. Files that are the same are kept."""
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
        )

    def _intended(self, instance: Instance) -> ResolvedInstance:
        session = self._session
        args = to_tree(recorded_args(session, instance) or instance.args)
        # A lookup's files are credentials, such as a kubeconfig. They are never stored.
        paths = (
            [] if instance.unit.is_lookup else [it for it in leaves(args) if isinstance(it, Path)]
        )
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
            definition=self._kept(reference) if isinstance(reference, Definition) else "",
            texts=self._texts[0] if unresolved_args_of(instance) else "",
        )

    def _digest(self, path: Path) -> str:
        file = self._session.graph.path.parent / path.expanduser()
        with suppress(StackwireError):  # Its instance fails, and says so.
            digest = self._session.key.digest(content_of(file))
            self.to_keep[digest] = file
            return digest
        return ""

    def _kept(self, definition: Definition) -> str:
        content = _pack_definition(definition)
        digest = self._session.key.digest(content)
        self.to_keep[digest] = content
        return digest

    def _vars(self, values: Mapping[str, str]) -> dict[str, ResolvedVar]:
        instances = self._session.graph.instances
        uses = graph_metadata_of(self._session.graph).vars
        users = {
            name: uses[name].users & instances.keys() if name in uses else () for name in values
        }
        return {
            name: ResolvedVar(value=value, users=sorted(instances[it].id for it in users[name]))
            for name, value in values.items()
        }

    @cached_property
    def _texts(self) -> tuple[str, dict[str, object]]:
        texts = texts_of(self._session.graph)
        return self._session.key.digest(texts.model_dump_json().encode()), texts.model_dump()


# MERGED stackwire_engine.revisions.chronicle: Reads an environment's revisions, and stores one around each command that changes it.


class RevisionStore:
    """The revisions of a session's environment."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._notebook = session.store.notebook
        self._resolving = _GraphResolver(session)
        self._graphs: dict[str, ResolvedGraph] = {}
        self._too_large: set[str] = set()
        self.number: int | None = None
        """Of the revision that it has last begun."""
        if not session.store.stamps:
            # With the last stack, the key that sealed any revisions may have gone too.
            self._notebook.history = RevisionHistory()

    @property
    def revisions(self) -> list[StoredRevision]:
        return self._notebook.history.revisions

    def graph_of(self, revision: StoredRevision) -> ResolvedGraph:
        if revision.graph not in self._graphs:
            content = _decrypt_archive(revision.graph, self._session.key)
            self._graphs[revision.graph] = ResolvedGraph.model_validate_json(content)
        return self._graphs[revision.graph]

    def archive(self, digest: str) -> bytes | None:
        """Return a kept file or definition, or None if it was not kept."""
        if digest not in self._notebook.history.archive_sizes:
            return None
        archive = self._notebook.kept_files.archives.get(digest)
        return _decrypt_archive(archive, self._session.key) if archive else None

    def intended(self, ids: Collection[str]) -> ResolvedGraph:
        """Return what is deployed once these instances have run."""
        others = self._session.instances.keys() - set(ids)
        return self.with_deployed(self._resolving.intended(ids), others)

    def deployed(self, without: Collection[str] = ()) -> ResolvedGraph:
        """Return what is deployed now."""
        ids = self._session.store.stamps.keys() - set(without)
        if self.revisions:
            ids -= set(self.graph_of(self.revisions[-1]).bystanders)
        return self.with_deployed(self._resolving.recorded(), ids, without)

    def with_deployed(
        self, graph: ResolvedGraph, ids: Collection[str], going: Collection[str] = ()
    ) -> ResolvedGraph:
        """Return the graph with these instances as last deployed, or else without them."""
        store = self._session.store
        instances = {each: it for each, it in graph.instances.items() if each not in ids}
        texts = dict(graph.texts)
        for each in sorted(ids):
            record = store.records.get(each)
            if not (record and record.completion):
                continue
            reached = (it for it in reversed(self.revisions) if each not in it.missed)
            if last := next(
                (it for it in map(self.graph_of, reached) if each in it.instances), None
            ):
                instances[each] = last.instances[each]
                texts |= last.texts
            else:
                spec = decrypted_spec(record.completion, self._session.key)
                instances[each] = self._resolving.as_recorded(each, record.intent.name, spec)
        changes = {
            "instances": instances,
            "texts": {it.texts: texts[it.texts] for it in instances.values() if it.texts},
            "bystanders": sorted(store.stamps.keys() - instances.keys() - set(going)),
        }
        return graph.model_copy(update=changes)

    def adopt_the_past(self) -> None:
        """Store what is deployed as the first revision, if no run has stored one."""
        records = self._session.store.records
        finished = [each.completion.finished for each in records.values() if each.completion]
        if finished and not self.revisions:
            missed = sorted(each for each, record in records.items() if not record.is_complete)
            ending = "unfinished" if missed else "ok"
            graph = self.deployed()
            facts = {"number": 1, "command": "found", "started": max(finished), "result": ending}
            values = {name: each.value for name, each in graph.vars.items()}
            self._store([], graph, facts | {"missed": missed, "unsettled": missed, "vars": values})

    @contextmanager
    def revision(
        self,
        graph: Callable[[], ResolvedGraph],
        planned: Mapping[str, Step],
        settles: Collection[str],
        **facts: Any,
    ) -> Iterator[dict[str, Step]]:
        """Store a revision before the context's work, and afterwards how that ended.

        The context puts its steps into what is yielded. If it succeeds, the instances that it
        `settles` are as its graph has them. `facts` are fields of the revision.
        """
        self.adopt_the_past()
        earlier = self.revisions
        changing = [each for each, step in planned.items() if step.action != "none" or not step.ok]
        inherited = set(earlier[-1].unsettled if earlier else ())
        commit = _commit_of(self._session.graph.path.parent)
        self.number = earlier[-1].number + 1 if earlier else 1
        facts |= {
            "number": self.number,
            "started": datetime.now(UTC),
            "user": _current_user(),
            "commit": commit.id,
            "has_local_edits": commit.has_local_edits,
            "changed": [planned[each].instance for each in changing],
            "missed": changing,
            "unsettled": sorted({*inherited, *changing}),
        }
        self._store(earlier, graph(), facts)
        steps: dict[str, Step] = {}
        try:
            yield steps
        except BaseException as error:
            with suppress(StackwireError, OSError):  # The first fault is the one to report.
                ending = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
                self._store(earlier, graph(), facts | {"result": ending})
            raise
        missed = [each for each, step in steps.items() if not step.ok]
        if not missed:
            facts["unsettled"] = sorted(
                inherited.difference(settles) & self._session.store.stamps.keys()
            )
        facts |= {"result": self._ending(missed, facts["unsettled"]), "missed": missed}
        # The graph is asked for again, as only now is it known what `from` has read.
        self._store(earlier, graph(), facts)

    def removal(
        self, command: str, planned: Mapping[str, Step]
    ) -> AbstractContextManager[dict[str, Step]]:
        """Like `revision`, for a command that only takes instances away.

        If it takes all, the history goes with them.
        """
        store = self._session.store
        going = [each for each, step in planned.items() if step.action == "delete"]
        if store.stamps.keys() <= set(going):
            return nullcontext({})
        self.adopt_the_past()
        values = self.revisions[-1].vars if self.revisions else {}
        return self.revision(
            partial(self.deployed, going), planned, going, command=command, vars=values
        )

    def _ending(self, missed: Collection[str], unsettled: Collection[str]) -> RevisionResult:
        if not missed:
            return "partial" if unsettled else "ok"
        return "interrupted" if self._session.cancellation.stop.is_set() else "failed"

    def _store(
        self, earlier: list[StoredRevision], graph: ResolvedGraph, facts: Mapping[str, Any]
    ) -> None:
        key = self._session.key
        notebook = self._notebook
        revision = StoredRevision(
            essence=key.digest(_desired_state(graph)),
            archives=sorted(graph.archives),
            graph=_encrypt_archive(graph.model_dump_json().encode(), key),
            **facts,
        )
        had = notebook.history.archive_sizes
        new = dict(self._sealed(graph.archives - had.keys()))
        sizes = had | {digest: len(archive) for digest, archive in new.items()}
        revisions = apply_retention([*earlier, revision], sizes)
        needed = sizes.keys() & {digest for each in revisions for digest in each.archives}
        if new or needed != notebook.history.archive_sizes.keys():
            at_hand = (notebook.kept_files.archives if had else {}) | new
            needed &= at_hand.keys()
            kept = RevisionFiles(archives={digest: at_hand[digest] for digest in sorted(needed)})
            notebook.keep_files(kept, self._session.notify)
        history = RevisionHistory(
            revisions=revisions, archive_sizes={it: sizes[it] for it in needed}
        )
        notebook.keep_history(history, self._session.notify)

    def _sealed(self, digests: Collection[str]) -> Iterator[tuple[str, str]]:
        for digest in set(digests) & self._resolving.to_keep.keys() - self._too_large:
            source = self._resolving.to_keep[digest]
            content = _pack_path(source) if isinstance(source, Path) else source
            if content is None:
                self._too_large.add(digest)
                self._session.notify(
                    f"{source!s} is larger than {MAX_BYTES >> 20} MiB, so no revision keeps it, "
                    "and no rollback can bring it back."
                )
            else:
                yield digest, _encrypt_archive(content, self._session.key)


def _desired_state(graph: ResolvedGraph) -> bytes:
    left_out = {"name", "code", "texts", "timeout", "is_overridden"}
    instances = {each: it.model_dump(exclude=left_out) for each, it in graph.instances.items()}
    return json.dumps([without_nulls(instances), graph.exports], sort_keys=True).encode()


# MERGED stackwire_engine.revisions.comparison: Revisions as users see them, and how two differ.


def public_revision(revision: StoredRevision) -> Revision:
    facts = {each.name: getattr(revision, each.name) for each in fields(Revision)}
    facts["started"] = revision.started.isoformat(timespec="seconds")
    facts["changed"] = tuple(revision.changed)
    return Revision(**facts)


def compare_revisions(session: Session, old: int | None, new: int) -> Iterator[ObjectChange]:
    """Yield a change for the vars, and one for each instance in which two revisions differ.

    Without `old`, it is the revision before. Of a file, only a digest is compared: it may hold
    secrets.
    """
    chronicle = RevisionStore(session)
    revisions = chronicle.revisions
    after = find_revision(revisions, new)
    before = next((each for each in reversed(revisions) if each.number < new), None)
    if old is not None:
        before = find_revision(revisions, old)
    if changed := tuple(differences(before.vars if before else {}, after.vars)):
        yield ObjectChange("(vars)", "update", changed)
    had = (chronicle.graph_of(before) if before else ResolvedGraph()).instances
    has = chronicle.graph_of(after).instances
    for each, instance in (had | has).items():
        if each not in had:
            yield ObjectChange(instance.name, "create")
        elif each not in has:
            yield ObjectChange(instance.name, "delete")
        elif had[each] != has[each]:
            sides = (
                _comparable(it[each], _shown_args(session, each, it[each])) for it in (had, has)
            )
            if changed := tuple(differences(next(sides), next(sides))):
                yield ObjectChange(instance.name, "update", changed)


def _shown_args(session: Session, instance_id: str, instance: ResolvedInstance) -> Tree:
    """Return an instance's args, masked where they may be sensitive.

    A revision does not say which values were. So only those show that the last run has found not
    to be, or that stand at their paths. A list's items may have moved, so their paths do not count.
    """
    args = codec.decode(instance.args)
    try:
        names = maybe_sensitive_args(find_recorded_unit(session, instance.unit))
    except StackwireError:
        names = set(args)
    last = session.completion(instance_id)
    known = codec.decode(last.spec.args) if last and last.sealed_args is not None else {}
    plain = {path: leaf for path, leaf in leaves_by_path(known) if not isinstance(leaf, Secret)}

    def masked(tree: Tree, path: tuple[str, ...] | None) -> Tree:
        if isinstance(tree, dict):
            return {key: masked(item, path and (*path, key)) for key, item in tree.items()}
        if isinstance(tree, list):
            return [masked(item, None) for item in tree]
        is_shown = type(tree) not in (str, int, float) or path in plain or tree in plain.values()
        return tree if is_shown else Secret(str(tree))

    return {name: masked(arg, (name,)) if name in names else arg for name, arg in args.items()}


def _comparable(instance: ResolvedInstance, args: Tree) -> Tree:
    def described(leaf: Any) -> Any:
        if isinstance(leaf, Secret):
            return ": ".join(leaf.source) if leaf.source else leaf
        if isinstance(leaf, Path):
            return {"path": str(leaf), "digest": instance.files.get(str(leaf), "")[:8] or None}
        return leaf

    wires = map_wires(instance.wires, lambda wire: wire.removesuffix("."))
    if VALUE_PORT in wires:
        wires[VALUE_PORT] = sorted(set(wires[VALUE_PORT].values()))
    return {
        "name": instance.name,
        "unit": instance.unit,
        "code": instance.code[:8],
        "protect": instance.protect,
        "inputs": {port_label(port): wiring for port, wiring in wires.items()},
        "args": map_leaves(args, described),
    }
