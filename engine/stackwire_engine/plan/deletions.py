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
    session: Session, resolver: Resolver, going: Collection[str]
) -> dict[str, tuple[Deletion, ...]]:
    """Return what destroying each instance would delete.

    Where the world cannot be asked now, the state must do. The run asks again, and then fails that
    instance alone.
    """
    found = {instance_id: _recorded_deletions(session, instance_id) for instance_id in going}

    def look(instance_id: str) -> None:
        found[instance_id] = current_deletions(session, resolver, instance_id)

    session.for_each(dag_of(going), look)
    return found


def current_deletions(
    session: Session, resolver: Resolver, instance_id: str
) -> tuple[Deletion, ...]:
    """Return what destroying the instance would delete at this moment."""
    claims = session.store.claims_of(instance_id)
    if not any(each.holds_data or each.is_container or each.is_tracked_by_id for each in claims):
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
        return tuple(Deletion.unclaimed(label_of(each["urn"])) for each in resources)
    passed_on = session.store.held_by_others(instance_id)
    claims = (each for each in record.holdings.claims if each.key not in passed_on)
    return tuple(Deletion(each.content(session.owner)) for each in claims)


class ObjectIndex:
    """The objects that the state knows, and what contains each, as they were when planning began.

    `kept` has the keys that the file keeps although that is not deployed yet.
    """

    def __init__(self, session: Session, kept: Collection[str] = ()) -> None:
        self._session = session
        self._records = dict(session.store.records)
        self._kept = kept
        self.claims = session.store.claims()

    def completed(
        self, instance_id: str, deletions: Iterable[Deletion], emptied: Collection[str]
    ) -> tuple[Deletion, ...]:
        """Return an instance's deletions, with all that the state says is lost along with them."""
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
        # A backup may yet be taken into a folder that is empty now.
        recorded = (
            each for each in self._children[content.key] if each.is_backup or not is_complete
        )
        children = {each.key: each.content(owner) for each in (*recorded, *extra)}
        if not is_complete:
            children |= {
                each.key: each for each in self._noted[content.key] if each.key not in self.claims
            }
        for each in content.contents.objects:
            if is_complete or each.key not in children:
                children[each.key] = each
            if each.is_backup and each.key not in self.claims:  # Backups bear no mark.
                children |= {it.key: it for it in self._noted[content.key] if it.key == each.key}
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
        """Return the other instances' claims on the same resource of a provider."""
        identity = key in self.claims and self.claims[key][1].identity
        claims = self.claims.values() if identity else ()
        return [each for _, each in claims if each.identity == identity and each.key != key]

    def _reached_through(self, instance_id: str) -> list[StoredClaim]:
        """Return the data that other instances reach with this instance's credentials."""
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
    def _noted(self) -> defaultdict[str, list[Content]]:
        """By container, the objects that were left in place, and those of the importing graphs."""
        notebook = self._session.store.notebook
        imported = (each for readership in notebook.readerships for each in readership.objects)
        noted = defaultdict(list)
        for each in (*notebook.notes.retained, *imported):
            noted[each.parent_key].append(each.content())
        return noted
