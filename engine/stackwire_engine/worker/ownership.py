"""Compares claims with live objects, to find which an instance owns, has lost or must adopt."""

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


@dataclass
class ObservedState:
    """The live objects that an instance owns at the start of a job."""

    checkpoint: Checkpoint
    """Pulumi's state, without the objects that are gone or have another owner."""
    ours: dict[str, Claim | None] = field(default_factory=dict)
    """The claims on the objects that the instance owns, including child objects, by key.

    A value is None if the claim's package is not installed. Pulumi's state is then used instead.
    """
    statuses: dict[str, ObjectStatus] = field(default_factory=dict)
    lost: list[Claim] = field(default_factory=list)
    """The claims on objects that no longer exist, or that someone else has taken over."""
    reassigned_parts: list[Claim] = field(default_factory=list)
    """The child objects that have a new owner, although their parent still lists them."""
    expired: set[str] = field(default_factory=set)
    """The resources whose objects have finished and been removed, such as Jobs with a TTL.

    They stay in Pulumi's state, since they would otherwise run again.
    """
    unrecorded: set[str] = field(default_factory=set)
    """The claim keys of objects that the instance owns, and that are not in Pulumi's state."""

    @property
    def claims(self) -> list[Claim]:
        return [claim for claim in self.ours.values() if claim]

    @property
    def by_id(self) -> list[ResourceClaim]:
        """The claims on resources that only their provider can read, by their id."""
        return [claim for claim in self.claims if isinstance(claim, ResourceClaim)]

    def status(self, key: str) -> ObjectStatus:
        return self.statuses.get(key, ObjectStatus())

    def is_kept(self, claim: Claim) -> bool:
        return claim.is_kept or self.status(claim.key).is_kept

    def forget(self, claims: Iterable[Claim]) -> None:
        """Remove the claims' resources from Pulumi's state. The instance still owns the objects."""
        for claim in claims:
            self.checkpoint = self.checkpoint.without({claim.resource})
            self.unrecorded.add(claim.key)

    def add(self, claim: Claim, target: Target) -> None:
        """Record that the instance owns an object and the object's children."""
        self.ours[claim.key] = claim
        self.statuses[claim.key] = claim.observe()
        self.add_parts(claim, target)

    def add_parts(self, parent: Claim, target: Target) -> None:
        for part in parent.list_parts():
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
    inputs = {
        resource_name(resource["urn"]): resource.get("inputs") for resource in checkpoint.objects()
    }
    parents = [stored for stored in target.intent.holdings.claims if not stored.part_of]
    observed = ObservedState(checkpoint)
    # Claims in state format 1 do not distinguish a Job from a later Job of the same name.
    completion = record.completion if record and record.intent.format > 1 else None
    completed = [stored.fields for stored in completion.holdings.claims] if completion else []
    claims_per_resource = Counter(stored.resource for stored in parents)
    kept = set()
    for stored in parents:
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
        # While an object moves between clusters, two claims name one resource. Either object may be
        # missing from Pulumi's state.
        if claims_per_resource[stored.resource] > 1 or stored.resource not in inputs:
            observed.unrecorded.add(stored.key)
    _add_postponed_parts(observed, record, target)
    named = {stored.resource for stored in parents}
    observed.checkpoint = checkpoint.without(
        (named - kept) | _api_version_aliases(inputs.keys() - named, parents)
    )
    for claim in observed.claims:
        status = observed.status(claim.key)
        if status.is_outdated or (status.has_failed and not is_destroying):
            observed.forget([claim])
    return observed


@dataclass
class Takeovers:
    """The existing objects that a program claims and that its instance does not own yet."""

    claims: list[Claim] = field(default_factory=list)
    foreign: list[Claim] = field(default_factory=list)
    """The claims on objects from outside this environment, which need `--adopt`."""
    previous_keys: dict[str, str] = field(default_factory=dict)
    """The old claim key of each object that the state has under another key, by new key."""


def find_takeovers(claims: Iterable[Claim], target: Target, held: Collection[str]) -> Takeovers:
    """Find which claimed objects already exist, ignoring the keys in `held`.

    An object belongs to this environment if it has the environment's ownership marker and the state
    has a claim on it. After `stackwire forget`, the claim is gone and the object is foreign. An
    object that was deployed before its unit declared a claim has no marker, and is recognised from
    Pulumi's state.
    """
    claimed = {stored.resource for stored in target.intent.holdings.claims}
    ids = (target.checkpoint or Checkpoint()).ids()
    unclaimed = {
        resource: resource_id for resource, resource_id in ids.items() if resource not in claimed
    }
    found = Takeovers()
    for claim in claims:
        if claim.key in target.reserved:
            cause = f"the instance '{target.reserved[claim.key]}' also declares {claim.label}"
            raise StackwireError(cause, "Give one of the two objects another name or namespace.")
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
    """Return the labels of objects that this environment has deployed from a different state."""
    existing = (
        claim
        for claim in claims
        if ownership_of(claim, target, Ownership.ABSENT) is not Ownership.ABSENT
    )
    statuses = ((claim.label, claim.observe()) for claim in existing)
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


def foreign_objects_error(foreign: Sequence[Claim], target: Target) -> StackwireError:
    cause = f"{_labels(foreign)} already exists, and does not belong to this graph"
    if owners := _describe_owners(foreign, target.owner):
        cause += f": it was made by {owners}"
    remedy = (
        "Give your object another name or namespace, or take over the existing object with "
        f"`--adopt {target.intent.name}`. Do not adopt an object that another environment "
        "manages."
    )
    return StackwireError(cause, remedy)


def adoption_notice(foreign: Sequence[Claim], target: Target) -> str:
    notice = f"{target.intent.name} takes over {_labels(foreign)}."
    owners = _describe_owners(foreign, target.owner)
    return f"{notice} It was made by {owners}." if owners else notice


def _add_postponed_parts(observed: ObservedState, record: Record | None, target: Target) -> None:
    """Add the child objects that their parent has dropped, and whose deletion is postponed."""
    postponed = record.completion.postponed if record and record.completion else []
    for stored in target.intent.holdings.claims:
        is_settled = stored.key in observed.ours or stored.key in target.released
        if stored.part_of and stored.key in postponed and not is_settled:
            part = load_claim(stored, target)
            if part and ownership_of(part, target) is Ownership.OURS:
                # With `applied` set, the child does not count as a hook's leftover, so the policy
                # must allow its deletion.
                observed.add(part.model_copy(update={"applied": {}}), target)
                observed.unrecorded.add(stored.key)


def _load_required_claim(stored: StoredClaim, target: Target) -> Claim | None:
    claim = load_claim(stored, target)
    if not (claim or stored.resource):
        name = stored.type or stored.location
        cause = f"the claim class {name}, which manages {stored.label}, cannot be loaded"
        raise StackwireError(
            cause,
            "Reinstall the package that defines the class, or remove the instance from the "
            "state with `stackwire forget`.",
        )
    return claim


def _api_version_aliases(unclaimed: Collection[str], parents: list[StoredClaim]) -> set[str]:
    """Return the unclaimed resources that are a claimed object under another API version.

    Deleting such a resource would delete the claimed object.
    """

    def without_module(resource: str) -> list[str]:
        return resource.split(":", 2)[::2]

    claimed = [without_module(stored.resource) for stored in parents] if unclaimed else []
    return {resource for resource in unclaimed if without_module(resource) in claimed}


def _labels(claims: Sequence[Claim]) -> str:
    return ", ".join(claim.label for claim in claims)


def _describe_owners(claims: Sequence[Claim], owner: str) -> str:
    """Describe who created the objects, from their ownership markers. Empty if there are none."""
    markers = {claim.observe().owner for claim in claims}
    return " and ".join(
        sorted({_describe_owner(marker, owner) for marker in markers if deployment_of(marker)})
    )


def _describe_owner(marker: str, owner: str) -> str:
    if marker == owner:
        return "an instance that was removed with `stackwire forget`"
    if deployment_of(marker) == deployment_of(owner):
        return "this environment, with a state that was destroyed, is lost or is stored elsewhere"
    graph, _, environment = deployment_of(marker).partition("/")
    return f"the graph '{graph}' in the environment '{environment}'"
