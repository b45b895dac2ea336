"""Holds claims against the world: what is ours, what is gone, and what a killed run left behind."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from stackwire import Busy, Claim, Deferred, ObjectStatus, Ownership, StackwireError, deployment_of
from stackwire.contract.claim import ResourceClaim
from stackwire_engine.state.checkpoint import Checkpoint, resource_name
from stackwire_engine.state.record import Record, StoredClaim
from stackwire_engine.worker.protocol import Target
from stackwire_engine.worker.pulumi_events import decode_properties
from stackwire_engine.worker.stored_claims import load_claim

# MERGED stackwire_engine.worker.ownership: Holds claims against the world: what is ours, what is gone, and what a killed run left behind.


@dataclass
class ObservedState:
    """What an instance really holds as a job begins."""

    checkpoint: Checkpoint
    """Without the objects that are gone, or are no longer this instance's."""
    ours: dict[str, Claim | None] = field(default_factory=dict)
    """By key, parts included. None where the claim's package is gone, and Pulumi's own state must
    do.
    """
    statuses: dict[str, ObjectStatus] = field(default_factory=dict)
    lost: list[Claim] = field(default_factory=list)
    """Objects that are gone, or that someone else has taken."""
    reassigned_parts: list[Claim] = field(default_factory=list)
    """The parts that are another's now, although their whole still lists them."""
    expired: set[str] = field(default_factory=set)
    """The resources whose objects have done their work and vanished. They stay recorded, or they
    would run again.
    """
    unrecorded: set[str] = field(default_factory=set)
    """The keys of objects that are ours, and that no resource of Pulumi's stands for."""

    @property
    def claims(self) -> list[Claim]:
        return [claim for claim in self.ours.values() if claim]

    @property
    def by_id(self) -> list[ResourceClaim]:
        """The objects that only their providers can find."""
        return [claim for claim in self.claims if isinstance(claim, ResourceClaim)]

    def status(self, key: str) -> ObjectStatus:
        return self.statuses.get(key, ObjectStatus())

    def is_kept(self, claim: Claim) -> bool:
        return claim.is_kept or self.status(claim.key).is_kept

    def forget(self, claims: Iterable[Claim]) -> None:
        """Have Pulumi forget their resources. The objects stay, and stay ours."""
        for claim in claims:
            self.checkpoint = self.checkpoint.without({claim.resource})
            self.unrecorded.add(claim.key)

    def add(self, claim: Claim, target: Target) -> None:
        """Note an object that is ours, with its parts."""
        self.ours[claim.key] = claim
        self.statuses[claim.key] = claim.observe()
        self.add_parts(claim, target)

    def add_parts(self, whole: Claim, target: Target) -> None:
        for part in whole.list_parts():
            ownership = (
                Ownership.FOREIGN if part.key in target.released else ownership_of(part, target)
            )
            if ownership is Ownership.OURS:
                self.add(part, target)
                self.unrecorded.add(part.key)
                continue
            if ownership is Ownership.FOREIGN:
                self.reassigned_parts.append(part)
            if (
                part.applied
                and part.key not in target.released
                and not part.observe().may_be_absent
            ):
                self.lost.append(part)


def observe_instance(target: Target, *, is_destroying: bool) -> ObservedState:
    """Compare an instance's stored claims with the live objects."""
    checkpoint = target.checkpoint or Checkpoint()
    record = checkpoint.record()
    has_finished = bool(record and record.is_complete)
    inputs = {resource_name(each["urn"]): each.get("inputs") for each in checkpoint.objects()}
    wholes = [stored for stored in target.intent.holdings.claims if not stored.part_of]
    observed = ObservedState(checkpoint)
    # A format 1 claim does not tell one Job from the next.
    completion = record.completion if record and record.intent.format > 1 else None
    completed = [each.fields for each in completion.holdings.claims] if completion else []
    claimants = Counter(stored.resource for stored in wholes)
    kept = set()
    for stored in wholes:
        claim = _load_required_claim(stored, target)
        if claim and stored.resource in inputs:
            claim = claim.model_copy(update={"applied": decode_properties(inputs[stored.resource])})
        if stored.key in target.released:
            continue
        ownership = (
            ownership_of(claim, target, if_deferred=Ownership.ABSENT) if claim else Ownership.OURS
        )
        if claim is None:
            observed.ours[stored.key] = None
        elif ownership is Ownership.OURS:
            observed.add(claim, target)
        elif (
            ownership is Ownership.ABSENT
            and (has_finished or stored.fields in completed or not claim.resource)
            and claim.observe().may_be_absent
        ):
            observed.ours[claim.key] = claim
            observed.expired.update(filter(None, [claim.resource]))
            kept.add(stored.resource)
            continue
        else:
            observed.lost.append(claim)
            continue
        kept.add(stored.resource)
        # Two claims name one resource while it moves between clusters. Either may be the unrecorded
        # one.
        if claimants[stored.resource] > 1 or stored.resource not in inputs:
            observed.unrecorded.add(stored.key)
    _add_postponed_parts(observed, record, target)
    named = {stored.resource for stored in wholes}
    observed.checkpoint = checkpoint.without(
        (named - kept) | _api_version_aliases(inputs.keys() - named, wholes)
    )
    for claim in observed.claims:
        status = observed.status(claim.key)
        if status.is_outdated or (status.has_failed and not is_destroying):
            observed.forget([claim])
    return observed


def _add_postponed_parts(observed: ObservedState, record: Record | None, target: Target) -> None:
    """Note the parts that their whole no longer lists, and that are yet to be deleted."""
    postponed = record.completion.postponed if record and record.completion else []
    for stored in target.intent.holdings.claims:
        is_settled = stored.key in observed.ours or stored.key in target.released
        if stored.part_of and stored.key in postponed and not is_settled:
            part = load_claim(stored, target)
            if part and ownership_of(part, target) is Ownership.OURS:
                # Having been applied, it is no leftover, and so goes only past the policy.
                observed.add(part.model_copy(update={"applied": {}}), target)
                observed.unrecorded.add(stored.key)


@dataclass
class Takeovers:
    """The objects that a program claims, that exist, and that the instance does not hold yet."""

    claims: list[Claim] = field(default_factory=list)
    foreign: list[Claim] = field(default_factory=list)
    """Those that must be adopted."""
    previous_keys: dict[str, str] = field(default_factory=dict)
    """For each object that the state has under another key, that key."""


def find_takeovers(claims: Iterable[Claim], target: Target, held: Collection[str]) -> Takeovers:
    """Look for the claimed objects, except those that are `held`.

    An object is the graph's if it bears the graph's mark and the state claims it, and so not once
    it has been forgotten. An object that was deployed before its unit claimed it has no mark, and
    is in Pulumi's state.
    """
    claimed = {stored.resource for stored in target.intent.holdings.claims}
    ids = (target.checkpoint or Checkpoint()).ids()
    unclaimed = {resource: each for resource, each in ids.items() if resource not in claimed}
    found = Takeovers()
    for claim in claims:
        if claim.key in target.reserved:
            cause = f"'{target.reserved[claim.key]}' makes {claim.label} too"
            raise StackwireError(cause, "Give one of them another name or namespace.")
        if claim.key in held or (ownership := ownership_of(claim, target)) is Ownership.ABSENT:
            continue
        found.claims.append(claim)
        if ownership is Ownership.OURS and claim.key in target.known:
            continue
        status = claim.observe()
        is_retained = status.is_retained and deployment_of(status.owner) == deployment_of(
            target.owner
        )
        if status.owner == target.owner and status.previous_key in target.known:
            found.previous_keys[claim.key] = status.previous_key
        elif not (is_retained or claim.key.endswith(f"/{unclaimed.get(claim.resource)}")):
            found.foreign.append(claim)
    return found


def orphans_among(claims: Iterable[Claim], target: Target) -> list[str]:
    """Return the labels of the objects that another state of this environment has deployed."""
    existing = (
        each
        for each in claims
        if ownership_of(each, target, Ownership.ABSENT) is not Ownership.ABSENT
    )
    statuses = ((each.label, each.observe()) for each in existing)
    return [
        label
        for label, status in statuses
        if deployment_of(status.owner) == deployment_of(target.owner) and not status.is_retained
    ]


def ownership_of(claim: Claim, target: Target, if_deferred: Ownership | None = None) -> Ownership:
    try:
        return claim.ownership(target.owner)
    except Deferred:
        if if_deferred is None:
            raise
        return if_deferred
    except StackwireError as error:
        if target.access_may_be_repaired and not isinstance(error, Busy):
            raise Deferred(error.cause, error.remedy) from None
        raise


def _load_required_claim(stored: StoredClaim, target: Target) -> Claim | None:
    claim = load_claim(stored, target)
    if not (claim or stored.resource):
        cause = (
            f"only {stored.type or stored.location} can look after {stored.label}, "
            "and it cannot be loaded"
        )
        raise StackwireError(
            cause, "Install its package again, or drop the instance with `stackwire forget`."
        )
    return claim


def _api_version_aliases(unclaimed: Collection[str], wholes: list[StoredClaim]) -> set[str]:
    """Return the resources that stand for a claimed object under another API version.

    To delete such a resource would delete that object.
    """

    def without_module(resource: str) -> list[str]:
        return resource.split(":", 2)[::2]

    claimed = [without_module(stored.resource) for stored in wholes] if unclaimed else []
    return {resource for resource in unclaimed if without_module(resource) in claimed}


# MERGED stackwire_engine.worker.foreign_objects: What is said of objects that an instance would make, and that are there already.


def foreign_objects_error(foreign: Sequence[Claim], target: Target) -> StackwireError:
    cause = f"{_labels(foreign)} already exists, and does not belong to this graph"
    if makers := _describe_owners(foreign, target.owner):
        cause += f": it was made by {makers}"
    remedy = (
        "Give yours another name or namespace, or take it over with "
        f"`--adopt {target.intent.name}`. Do not take it if it is another environment's."
    )
    return StackwireError(cause, remedy)


def adoption_notice(foreign: Sequence[Claim], target: Target) -> str:
    news = f"{target.intent.name} takes over {_labels(foreign)}."
    makers = _describe_owners(foreign, target.owner)
    return f"{news} It was made by {makers}." if makers else news


def _labels(claims: Sequence[Claim]) -> str:
    return ", ".join(claim.label for claim in claims)


def _describe_owners(claims: Sequence[Claim], owner: str) -> str:
    """Return in words whose marks the objects bear. Empty if they bear none."""
    marks = {claim.observe().owner for claim in claims}
    return " and ".join(
        sorted({_describe_owner(mark, owner) for mark in marks if deployment_of(mark)})
    )


def _describe_owner(mark: str, owner: str) -> str:
    if mark == owner:
        return "an instance that has been forgotten"
    if deployment_of(mark) == deployment_of(owner):
        return "this environment, from a state that has been destroyed, is lost or lies elsewhere"
    graph, _, environment = deployment_of(mark).partition("/")
    return f"the graph '{graph}' in the environment '{environment}'"
