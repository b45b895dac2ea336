"""Finds what instances would delete, and adds what the state knows about those objects."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property

from stackwire import Content, Contents, Credential
from stackwire.graph.dag import dag_of
from stackwire_engine.session.resolver import Resolver, target_of
from stackwire_engine.session.session import Session
from stackwire_engine.state.checkpoint import Checkpoint, label_of
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.protocol import Deletion, ListDeletionsJob


def plan_destroy_deletions(
    session: Session, resolver: Resolver, to_destroy: Collection[str]
) -> dict[str, tuple[Deletion, ...]]:
    """Return what destroying each instance would delete.

    If an instance's live objects cannot be read, its recorded claims are used. The applier reads
    them again, and then fails only that instance.
    """
    found = {instance_id: _recorded_deletions(session, instance_id) for instance_id in to_destroy}

    def read_deletions(instance_id: str) -> None:
        found[instance_id] = current_deletions(session, resolver, instance_id)

    session.for_each(dag_of(to_destroy), read_deletions)
    return found


def current_deletions(
    session: Session, resolver: Resolver, instance_id: str
) -> tuple[Deletion, ...]:
    """Return what destroying the instance would delete right now."""
    claims = session.store.claims_of(instance_id)
    if not any(
        claim.holds_data or claim.is_container or claim.is_tracked_by_id for claim in claims
    ):
        return _recorded_deletions(session, instance_id)
    released = session.store.held_by_others(instance_id)
    target = target_of(session, resolver, instance_id, released=released)
    return session.perform(ListDeletionsJob(target)).raise_if_failed().deletions


def _recorded_deletions(session: Session, instance_id: str) -> tuple[Deletion, ...]:
    record = session.store.records.get(instance_id)
    if record is None:
        return ()
    if not (record.holdings.claims or record.intent.is_lookup):
        resources = (session.store.checkpoint(instance_id) or Checkpoint()).objects()
        return tuple(Deletion.unclaimed(label_of(resource["urn"])) for resource in resources)
    taken_over = session.store.held_by_others(instance_id)
    claims = (claim for claim in record.holdings.claims if claim.key not in taken_over)
    return tuple(Deletion(claim.content(session.owner)) for claim in claims)


class ObjectIndex:
    """An index of the objects in the state, and their containers, at the start of planning.

    `kept` has the keys of objects that the graph file marks as retained, even if that setting is
    not deployed yet.
    """

    def __init__(self, session: Session, kept: Collection[str] = ()) -> None:
        self._session = session
        self._records = dict(session.store.records)
        self._kept = kept
        self.claims = session.store.claims()

    def completed(
        self, instance_id: str, deletions: Iterable[Deletion], emptied: Collection[str]
    ) -> tuple[Deletion, ...]:
        """Return an instance's deletions, each with the contents that the state says it has."""
        # A cluster's data is lost with the cluster.
        inside = self._reached_through(instance_id) if instance_id in emptied else []
        completed = []
        for deletion in deletions:
            content = deletion.object
            extra = self._same_objects(content.key)
            if content.holds_data and deletion.action != "missing":
                extra += inside
                inside = []
            content = self._completed(content, extra)
            is_kept = content.is_kept or deletion.object.is_kept
            completed.append(replace(deletion, object=replace(content, is_kept=is_kept)))
        return tuple(completed)

    def _completed(self, content: Content, extra: Iterable[StoredClaim] = ()) -> Content:
        owner = self._session.owner
        is_complete = content.contents.is_complete
        # A backup folder that is empty now may still get a backup before it is deleted.
        recorded = (
            claim for claim in self._children[content.key] if claim.is_backup or not is_complete
        )
        children = {claim.key: claim.content(owner) for claim in (*recorded, *extra)}
        if not is_complete:
            children |= {
                child.key: child
                for child in self._contained[content.key]
                if child.key not in self.claims
            }
        for child in content.contents.objects:
            if is_complete or child.key not in children:
                children[child.key] = child
            if (
                child.is_backup and child.key not in self.claims
            ):  # Backups have no ownership marker.
                children |= {
                    noted.key: noted
                    for noted in self._contained[content.key]
                    if noted.key == child.key
                }
        contents = Contents(tuple(map(self._completed, children.values())))
        if content.key not in self.claims or content.owner not in ("", owner):
            return replace(content, contents=contents)
        _, claim = self.claims[content.key]
        is_kept = self._is_kept(claim.key) or bool(claim.part_of and content.is_kept)
        return replace(
            content, owner=owner, holds_data=claim.holds_data, is_kept=is_kept, contents=contents
        )

    def _is_kept(self, key: str) -> bool:
        if key not in self.claims:
            return False
        _, claim = self.claims[key]
        return claim.is_kept or key in self._kept or self._is_kept(claim.parent_key)

    def _same_objects(self, key: str) -> list[StoredClaim]:
        """Return other instances' claims on the same provider resource."""
        identity = key in self.claims and self.claims[key][1].identity
        claims = self.claims.values() if identity else ()
        return [claim for _, claim in claims if claim.identity == identity and claim.key != key]

    def _reached_through(self, instance_id: str) -> list[StoredClaim]:
        """Return the claims on data that other instances reach with this instance's credentials."""
        return [
            claim
            for other, record in self._records.items()
            if other != instance_id
            and any(Credential(name).issuer == instance_id for name in record.holdings.credentials)
            for claim in record.holdings.claims
            if claim.holds_data and not claim.parent_key and claim.resource
        ]

    @cached_property
    def _children(self) -> defaultdict[str, list[StoredClaim]]:
        children = defaultdict(list)
        for _, claim in self.claims.values():
            children[claim.parent_key].append(claim)
        return children

    @cached_property
    def _contained(self) -> defaultdict[str, list[Content]]:
        """The retained objects, and the objects of importing graphs, by their container's key."""
        metadata = self._session.store.metadata
        imported = (contained for consumer in metadata.consumers for contained in consumer.objects)
        noted = defaultdict(list)
        for contained in (*metadata.document.retained, *imported):
            noted[contained.parent_key].append(contained.content())
        return noted
