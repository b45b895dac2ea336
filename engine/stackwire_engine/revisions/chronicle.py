"""Reads an environment's revisions, and stores one around each command that changes it."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from stackwire import StackwireError
from stackwire.document.files import MAX_BYTES
from stackwire_engine.reporting.events import Step
from stackwire_engine.revisions import archives
from stackwire_engine.revisions.authorship import commit_of, present_user
from stackwire_engine.revisions.choosing import within_bounds
from stackwire_engine.revisions.resolving import Resolving
from stackwire_engine.session.session import Session
from stackwire_engine.session.spec import without_blanks
from stackwire_engine.state.revisions import (
    Ending,
    History,
    KeptFiles,
    ResolvedGraph,
    StoredRevision,
)
from stackwire_engine.state.sensitive_args import whole_spec


class Chronicle:
    """The revisions of a session's environment."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._notebook = session.store.notebook
        self._resolving = Resolving(session)
        self._graphs: dict[str, ResolvedGraph] = {}
        self._too_large: set[str] = set()
        self.number: int | None = None
        """Of the revision that it has last begun."""
        if not session.store.stamps:
            # With the last stack, the key that sealed any revisions may have gone too.
            self._notebook.history = History()

    @property
    def revisions(self) -> list[StoredRevision]:
        return self._notebook.history.revisions

    def graph_of(self, revision: StoredRevision) -> ResolvedGraph:
        if revision.graph not in self._graphs:
            content = archives.opened(revision.graph, self._session.key)
            self._graphs[revision.graph] = ResolvedGraph.model_validate_json(content)
        return self._graphs[revision.graph]

    def archive(self, digest: str) -> bytes | None:
        """Return a kept file or definition, or None if it was not kept."""
        if digest not in self._notebook.history.archive_sizes:
            return None
        archive = self._notebook.kept_files.archives.get(digest)
        return archives.opened(archive, self._session.key) if archive else None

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
                spec = whole_spec(record.completion, self._session.key)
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
        commit = commit_of(self._session.graph.path.parent)
        self.number = earlier[-1].number + 1 if earlier else 1
        facts |= {
            "number": self.number,
            "started": datetime.now(UTC),
            "user": present_user(),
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

    def _ending(self, missed: Collection[str], unsettled: Collection[str]) -> Ending:
        if not missed:
            return "partial" if unsettled else "ok"
        return "interrupted" if self._session.cancellation.stop.is_set() else "failed"

    def _store(
        self, earlier: list[StoredRevision], graph: ResolvedGraph, facts: Mapping[str, Any]
    ) -> None:
        key = self._session.key
        notebook = self._notebook
        revision = StoredRevision(
            essence=key.digest(_essence(graph)),
            archives=sorted(graph.archives),
            graph=archives.sealed(graph.model_dump_json().encode(), key),
            **facts,
        )
        had = notebook.history.archive_sizes
        new = dict(self._sealed(graph.archives - had.keys()))
        sizes = had | {digest: len(archive) for digest, archive in new.items()}
        revisions = within_bounds([*earlier, revision], sizes)
        needed = sizes.keys() & {digest for each in revisions for digest in each.archives}
        if new or needed != notebook.history.archive_sizes.keys():
            at_hand = (notebook.kept_files.archives if had else {}) | new
            needed &= at_hand.keys()
            kept = KeptFiles(archives={digest: at_hand[digest] for digest in sorted(needed)})
            notebook.keep_files(kept, self._session.notify)
        history = History(revisions=revisions, archive_sizes={it: sizes[it] for it in needed})
        notebook.keep_history(history, self._session.notify)

    def _sealed(self, digests: Collection[str]) -> Iterator[tuple[str, str]]:
        for digest in set(digests) & self._resolving.to_keep.keys() - self._too_large:
            source = self._resolving.to_keep[digest]
            content = archives.packed(source) if isinstance(source, Path) else source
            if content is None:
                self._too_large.add(digest)
                self._session.notify(
                    f"{source!s} is larger than {MAX_BYTES >> 20} MiB, so no revision keeps it, "
                    "and no rollback can bring it back."
                )
            else:
                yield digest, archives.sealed(content, self._session.key)


def _essence(graph: ResolvedGraph) -> bytes:
    left_out = {"name", "code", "texts", "timeout", "is_overridden"}
    instances = {each: it.model_dump(exclude=left_out) for each, it in graph.instances.items()}
    return json.dumps([without_blanks(instances), graph.exports], sort_keys=True).encode()
