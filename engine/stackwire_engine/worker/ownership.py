"""Holds claims against the world: what is ours, what is gone, and what a killed run left behind."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from stackwire import Claim, Credential, Deferred, Ownership, StackwireError
from stackwire._tree import map_leaves, to_tree, with_entities
from stackwire._unit import import_location, location_of
from stackwire_engine.state import codec
from stackwire_engine.state.checkpoint import Checkpoint, resource_name
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.job import Job


@dataclass(frozen=True)
class Reconciled:
    checkpoint: Checkpoint
    """Without the objects that are gone, or are no longer this instance's."""
    lost: list[StoredClaim]
    strays: list[Claim]
    """Objects that are ours, and that Pulumi never got to record."""
    ours: dict[str, Claim | None]


def reconcile(job: Job) -> Reconciled:
    checkpoint = job.checkpoint or Checkpoint()
    recorded = {resource_name(each["urn"]) for each in checkpoint.objects()}
    lost, strays, ours, kept = [], [], {}, set()
    for stored in job.intent.holdings.claims:
        claim = _revived(stored, job)
        if stored.key in job.released or (claim and not _is_ours(claim, job.owner)):
            lost.append(stored)
            continue
        ours[stored.key] = claim
        kept.add(stored.resource)
        # Two claims name one resource while it moves between clusters. Either may be the unrecorded one.
        shared = sum(other.resource == stored.resource for other in job.intent.holdings.claims) > 1
        if claim and (shared or stored.resource not in recorded):
            strays.append(claim)
    return Reconciled(checkpoint.without({stored.resource for stored in lost} - kept), lost, strays, ours)


def refuse_foreign(claims: Iterable[Claim], job: Job, checked: Collection[str]) -> None:
    """An object is ours if it bears our mark and the state claims it. One that was forgotten is not."""
    foreign = []
    for claim in claims:
        if claim.key in job.reserved:
            cause = f"'{job.reserved[claim.key]}' makes {claim.label} too"
            raise StackwireError(cause, "Give one of them another name or namespace.")
        if claim.key not in checked:
            ownership = claim.ownership(job.owner)
            if ownership is Ownership.FOREIGN or (ownership is Ownership.OURS and claim.key not in job.known):
                foreign.append(claim.label)
    if foreign and not job.adopt:
        raise StackwireError(
            f"{', '.join(foreign)} already exists, and does not belong to this graph",
            f"Give yours another name, or take it over with `--adopt {job.intent.name}`; destroy then deletes it.",
        )


def stored_claim(claim: Claim, job: Job) -> StoredClaim:
    fields = codec.encode(to_tree(claim), job.key)
    return StoredClaim(location=location_of(type(claim)), fields=fields, serial=job.intent.serial)


def _is_ours(claim: Claim, owner: str) -> bool:
    try:
        return claim.ownership(owner) is Ownership.OURS
    except Deferred:
        return False


def _revived(stored: StoredClaim, job: Job) -> Claim | None:
    """None if its package is gone. Pulumi's own state must then do."""

    def filled(leaf: Any) -> Any:
        return Credential(leaf.name, job.credentials.get(leaf.name)) if isinstance(leaf, Credential) else leaf

    try:
        claim_class: type[Claim] = import_location(stored.location)
    except (ImportError, AttributeError):
        return None
    return claim_class.model_validate(with_entities(map_leaves(codec.decode(stored.fields, lambda: job.key), filled)))
