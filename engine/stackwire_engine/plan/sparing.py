"""Which of the instances that came after a revision a rollback removes, and which it spares."""

from collections.abc import Collection

from stackwire.graph.dag import with_ancestors
from stackwire_engine.plan import selection
from stackwire_engine.plan.plan import Fate
from stackwire_engine.plan.teardown import foresee_deletions
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.worker.replies import Deletion

_IS_NEWER = "not in that revision"


def fates_of_newer(
    session: Session,
    resolver: Resolver,
    staying: Collection[str],
    adopters: Collection[str],
    *,
    prune: bool,
) -> dict[str, Fate]:
    """Decide on each deployed instance that the graph lacks, except those that are `staying`.

    Without `prune`, one goes only if nothing is lost that a later run could not make again.
    """
    newer = [each for each in session.departed() if each not in staying]
    reasons = {}
    if not prune:
        deletions = foresee_deletions(session, resolver, newer)
        for each in newer:
            if worth := _worth(session, each, deletions[each], adopters):
                reasons[each] = f"{_IS_NEWER}, but {worth}; --prune destroys it"
    deployed = selection.as_deployed(session)
    for reader in [each for each in session.departed() if each in reasons or each in staying]:
        for source in with_ancestors(deployed, [reader]):
            reasons.setdefault(source, f"{_IS_NEWER}, but {session.name(reader)} depends on it")
    return {each: Fate(each not in reasons, reasons.get(each, _IS_NEWER)) for each in newer}


def _worth(
    session: Session, instance_id: str, deletions: tuple[Deletion, ...], adopters: Collection[str]
) -> str | None:
    """Return why an instance must not go unasked."""
    record = session.store.records.get(instance_id)
    if instance_id in session.store.damaged or (record and record.cut_off):
        return "nobody can tell what it holds"
    if session.is_protected(instance_id):
        return "it is protected"
    if instance_id in adopters:
        return "it has adopted objects"
    if any(each.change.holds_data or each.casualties for each in deletions):
        return "it holds data"
    # What was encrypted with one of them since would be lost too.
    if record and record.holds_generated_secrets:
        return "it holds generated secrets"
    return None
