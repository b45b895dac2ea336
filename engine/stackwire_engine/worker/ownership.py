"""Holds claims against the world: what is ours, what is gone, and what a killed run left behind."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from stackwire import Busy, Claim, Deferred, Ownership, StackwireError
from stackwire.contract.detailed_claim import Casualty, DetailedClaim, Standing
from stackwire.contract.resource_claim import ResourceClaim
from stackwire_engine.state.checkpoint import Checkpoint, resource_name
from stackwire_engine.state.record import Record, StoredClaim
from stackwire_engine.worker.job import Program, Target
from stackwire_engine.worker.pulumi_events import decoded
from stackwire_engine.worker.stored_claims import revived


@dataclass
class Reconciled:
    """What an instance really holds as a job begins."""

    checkpoint: Checkpoint
    """Without the objects that are gone, or are no longer this instance's."""
    ours: dict[str, Claim | None] = field(default_factory=dict)
    """By key, parts included. None where the claim's package is gone, and Pulumi's own state must
    do.
    """
    standings: dict[str, Standing] = field(default_factory=dict)
    lost: list[Claim] = field(default_factory=list)
    """Objects that are gone, or that someone else has taken."""
    ceded: set[str] = field(default_factory=set)
    """The keys of parts that are another's now, although their whole still lists them."""
    expired: set[str] = field(default_factory=set)
    """The resources whose objects have done their work and vanished. They stay recorded, or they
    would run again.
    """
    unrecorded: set[str] = field(default_factory=set)
    """The keys of objects that are ours, and that no resource of Pulumi's stands for."""
    others: Mapping[str, Casualty] = field(default_factory=dict)
    """The other instances' objects that go by id, by their identities."""
    lodgers: Mapping[str, list[Casualty]] = field(default_factory=dict)

    @property
    def claims(self) -> list[Claim]:
        return [claim for claim in self.ours.values() if claim]

    @property
    def by_id(self) -> list[ResourceClaim]:
        """The objects that only their providers can find."""
        return [claim for claim in self.claims if isinstance(claim, ResourceClaim)]

    def standing(self, key: str) -> Standing:
        return self.standings.get(key, Standing())

    def forget(self, claims: Iterable[Claim]) -> None:
        """Have Pulumi forget their resources. The objects stay, and stay ours."""
        for claim in claims:
            self.checkpoint = self.checkpoint.without({claim.resource})
            self.unrecorded.add(claim.key)

    def add(self, claim: Claim, target: Target) -> None:
        """Note an object that is ours, with its parts."""
        self.ours[claim.key] = claim
        if isinstance(claim, DetailedClaim):
            self.standings[claim.key] = claim.standing() or Standing()
        self.add_parts(claim, target)

    def add_parts(self, whole: Claim, target: Target) -> None:
        for part in whole.parts() if isinstance(whole, DetailedClaim) else ():
            ownership = (
                Ownership.FOREIGN if part.key in target.released else ownership_of(part, target)
            )
            if ownership is Ownership.OURS:
                self.add(part, target)
                self.unrecorded.add(part.key)
                continue
            if ownership is Ownership.FOREIGN:
                self.ceded.add(part.key)
            if part.applied and part.key not in target.released and not part.may_expire():
                self.lost.append(part)


def reconcile(target: Target, *, is_destroying: bool) -> Reconciled:
    """Compare an instance's stored claims with the live objects."""
    checkpoint = target.checkpoint or Checkpoint()
    record = checkpoint.record()
    has_finished = bool(record and record.is_complete)
    inputs = {resource_name(each["urn"]): each.get("inputs") for each in checkpoint.objects()}
    wholes = [stored for stored in target.intent.holdings.claims if not stored.part_of]
    reconciled = Reconciled(checkpoint, others=target.others, lodgers=target.lodgers)
    claimants = Counter(stored.resource for stored in wholes)
    kept = set()
    for stored in wholes:
        claim = _loaded(stored, target)
        if isinstance(claim, DetailedClaim) and stored.resource in inputs:
            claim = claim.model_copy(update={"applied": decoded(inputs[stored.resource])})
        if stored.key in target.released:
            continue
        if isinstance(claim, DetailedClaim) and claim.is_notional():
            reconciled.add(claim, target)
            continue
        ownership = (
            ownership_of(claim, target, if_deferred=Ownership.ABSENT) if claim else Ownership.OURS
        )
        if claim is None:
            reconciled.ours[stored.key] = None
        elif ownership is Ownership.OURS:
            reconciled.add(claim, target)
        elif (
            ownership is Ownership.ABSENT
            and has_finished
            and isinstance(claim, DetailedClaim)
            and claim.may_expire()
        ):
            reconciled.ours[claim.key] = claim
            reconciled.expired.add(claim.resource)
        else:
            reconciled.lost.append(claim)
            continue
        kept.add(stored.resource)
        # Two claims name one resource while it moves between clusters. Either may be the unrecorded
        # one.
        if claimants[stored.resource] > 1 or stored.resource not in inputs:
            reconciled.unrecorded.add(stored.key)
    _add_postponed_parts(reconciled, record, target)
    named = {stored.resource for stored in wholes}
    reconciled.checkpoint = checkpoint.without(
        (named - kept) | _other_names(inputs.keys() - named, wholes, target)
    )
    for claim in reconciled.claims:
        standing = reconciled.standing(claim.key)
        if standing.is_outdated or (standing.has_failed and not has_finished and not is_destroying):
            reconciled.forget([claim])
    return reconciled


def _add_postponed_parts(reconciled: Reconciled, record: Record | None, target: Target) -> None:
    """Note the parts that their whole no longer lists, and that are yet to be deleted."""
    postponed = record.completion.postponed if record and record.completion else []
    for stored in target.intent.holdings.claims:
        is_settled = stored.key in reconciled.ours or stored.key in target.released
        if stored.part_of and stored.key in postponed and not is_settled:
            part = revived(stored, target)
            if part and ownership_of(part, target) is Ownership.OURS:
                # Having been applied, it is no leftover, and so goes only past the guard.
                reconciled.add(part.model_copy(update={"applied": {}}), target)
                reconciled.unrecorded.add(stored.key)


def existing_elsewhere(
    claims: Iterable[Claim], target: Target, program: Program, checked: Collection[str]
) -> dict[str, bool]:
    """Return the keys of the objects that exist and are not yet this instance's, each with whether
    it must be adopted.

    An object is the graph's if it bears its mark and the state claims it, so not once it has been
    forgotten. One that was deployed before its unit claimed it has no mark, and is in the state.
    """
    claimed = {stored.resource for stored in target.intent.holdings.claims}
    ids = (target.checkpoint or Checkpoint()).ids()
    unclaimed = {resource: each for resource, each in ids.items() if resource not in claimed}
    found = {}
    for claim in claims:
        if claim.key in program.reserved:
            cause = f"'{program.reserved[claim.key]}' makes {claim.label} too"
            raise StackwireError(cause, "Give one of them another name or namespace.")
        if (
            claim.key not in checked
            and (ownership := ownership_of(claim, target)) is not Ownership.ABSENT
        ):
            is_strange = ownership is Ownership.FOREIGN or claim.key not in program.known
            is_recorded = claim.key.endswith(f"/{unclaimed.get(claim.resource)}")
            was_kept = isinstance(claim, DetailedClaim) and claim.is_left_for(target.owner)
            found[claim.key] = is_strange and not (is_recorded or was_kept)
    return found


def ownership_of(claim: Claim, target: Target, if_deferred: Ownership | None = None) -> Ownership:
    try:
        return claim.ownership(target.owner)
    except Deferred:
        if if_deferred is None:
            raise
        return if_deferred
    except StackwireError as error:
        if target.way_may_open and not isinstance(error, Busy):
            raise Deferred(error.cause, error.remedy) from None
        raise


def _loaded(stored: StoredClaim, target: Target) -> Claim | None:
    claim = revived(stored, target)
    if not (claim or stored.resource):
        cause = (
            f"only {stored.type or stored.location} can look after {stored.label}, "
            "and it cannot be loaded"
        )
        raise StackwireError(
            cause, "Install its package again, or drop the instance with `stackwire forget`."
        )
    return claim


def _other_names(unclaimed: Collection[str], wholes: list[StoredClaim], target: Target) -> set[str]:
    """Return resources that stand for a claimed object under an earlier name.

    To delete one would delete that object.
    """
    claims = [revived(stored, target) for stored in wholes] if unclaimed else []
    detailed = [claim for claim in claims if isinstance(claim, DetailedClaim)]
    return {
        resource for resource in unclaimed if any(claim.is_made_by(resource) for claim in detailed)
    }
