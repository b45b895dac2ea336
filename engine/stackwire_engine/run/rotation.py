"""Ensures that `stackwire rotate` deploys new secrets, and no other change."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from stackwire import Graph, Instance, StackwireError
from stackwire.graph.model import graph_metadata_of
from stackwire_engine.inspect.status import recorded_args
from stackwire_engine.plan.decisions import select_for_run
from stackwire_engine.plan.policy import Refusal
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.session import Session, session_for_graph
from stackwire_engine.session.spec import content_of, undeployed_edits
from stackwire_engine.state import codec
from stackwire_engine.state.record import Spec
from stackwire_engine.state.sensitive_args import decrypted_spec


def with_deployed_vars(session: Session, options: Options) -> AbstractContextManager[Session]:
    """Return a session with the var values that the selected instances were deployed with."""
    fewest = len(refusals_of_edits(session, options))
    best = None
    for graph in _with_earlier_vars(session) if fewest else ():
        with suppress(StackwireError):  # With those vars, the instance may not exist.
            count = len(refusals_of_edits(replace(session, graph=graph), options))
            if count < fewest:
                fewest = count
                best = graph
        if not fewest:
            break
    return session_for_graph(session, best, None) if best else nullcontext(session)


def refusals_of_edits(session: Session, options: Options) -> list[Refusal]:
    """Return a refusal for each selected instance that has undeployed changes in the graph file."""
    remedy = "A rotation changes only secrets. Run the graph first, and then rotate."
    refusals = []
    for instance_id in select_for_run(session, options).running:
        instance = session.instances[instance_id]
        changes = "it is new"
        if completion := session.completion(instance_id):
            edited = undeployed_edits(
                decrypted_spec(completion, session.key), instance, recorded_args(session, instance)
            )
            changes = "; ".join([*edited, *_edited_files(session, instance, completion.spec)])
        if changes and not instance.unit.is_lookup:
            cause = f"'{instance.name}' has changes that are not deployed: {changes}"
            refusals.append(Refusal(instance_id, cause, remedy))
    return refusals


def _edited_files(session: Session, instance: Instance, spec: Spec) -> Iterator[str]:
    with suppress(StackwireError):  # The plan reports files that cannot be read.
        if session.fingerprint(instance) != spec.source:
            yield "source files changed"
    stored: list[dict[str, str]] = []
    codec.map_tagged(spec.args, stored.append)
    for file in (reference for reference in stored if reference.keys() >= {"path", "digest"}):
        with suppress(StackwireError):  # The plan reports a file that cannot be read.
            content = content_of(session.graph.path.parent / Path(file["path"]).expanduser())
            if session.key.digest(content) != file["digest"]:
                yield f"{file['path']} changed"


def _with_earlier_vars(session: Session) -> Iterator[Graph]:
    """Yield the graph with the vars of each revision, newest first.

    After a failed run, or a run with `--only`, some instances were deployed with older vars than
    the newest revision's.
    """
    metadata = session.store.metadata
    read = graph_metadata_of(session.location.graph).with_earlier_vars
    remembered = metadata.deployed_vars(session.store.records)
    given = (tuple(revision.vars.items()) for revision in reversed(metadata.history.revisions))
    for values in dict.fromkeys(given) if read else ():
        assert read
        with suppress(StackwireError):  # The current graph file may reject those values.
            yield session.location.redirected(read(remembered | dict(values)))
