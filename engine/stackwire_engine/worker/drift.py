"""Compares an instance's objects with what was applied.

`before` is that, and `after` is what is there now.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import filterfalse

from stackwire import Claim, StackwireError
from stackwire.contract.provider_adapter import has_adapter
from stackwire.values.redaction import redactor
from stackwire_engine.reporting.diff import differences
from stackwire_engine.reporting.events import FieldChange, ObjectChange
from stackwire_engine.state.checkpoint import Checkpoint, Resource, label_of, resource_name
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.ownership import ObservedState
from stackwire_engine.worker.protocol import Channel, Target
from stackwire_engine.worker.pulumi_events import (
    PulumiEvents,
    decode_properties,
    spelling_of,
    visible_changes,
    with_provider_spelling,
)
from stackwire_engine.worker.stored_claims import load_claim


def claims_show_no_drift(target: Target, *, asks_providers: bool) -> bool:
    """Whether the claims alone can tell that nothing has drifted. The engine asks this itself.

    Any doubt is left to a worker, and to the providers.
    """
    resources = _resources_to_check(target.checkpoint or Checkpoint(), asks_providers)
    claims = [
        claim
        for claim in target.intent.holdings.claims
        if not claim.is_backup and (asks_providers or not claim.is_tracked_by_id)
    ]
    are_built_in = all(claim.location.startswith("stackwire_units.") for claim in claims)
    if not are_built_in or sorted(claim.resource for claim in claims) != sorted(resources):
        return False
    try:
        return all(_is_as_applied(load_claim(it, target), resources[it.resource]) for it in claims)
    except StackwireError:
        return False  # The worker meets it too, and knows which secrets to take out of it.


def without_slow_claims(target: Target) -> Target:
    """Return the target without the claims that a plain run does not look at."""

    def is_slow(stored: StoredClaim) -> bool:
        claim = load_claim(stored, target)
        return bool(claim and claim.needs_refresh)

    holdings = target.intent.holdings
    holdings = holdings.model_copy(update={"claims": list(filterfalse(is_slow, holdings.claims))})
    return replace(target, intent=target.intent.model_copy(update={"holdings": holdings}))


def resources_to_refresh(
    checkpoint: Checkpoint, observed: ObservedState, *, asks_providers: bool
) -> list[str]:
    """Return the resources that Pulumi must refresh, because no claim vouches for them."""
    claims = {claim.resource: claim for claim in observed.claims}
    resources = _resources_to_check(checkpoint, asks_providers).items()
    return [name for name, resource in resources if not _is_as_applied(claims.get(name), resource)]


def _resources_to_check(checkpoint: Checkpoint, asks_providers: bool) -> dict[str, Resource]:
    resources = {resource_name(each["urn"]): each for each in checkpoint.objects()}
    return {name: each for name, each in resources.items() if asks_providers or has_adapter(name)}


def _is_as_applied(claim: Claim | None, resource: Resource) -> bool:
    if claim is None:
        return False
    informed = claim.model_copy(update={"applied": decode_properties(resource.get("inputs"))})
    drift = informed.find_drift(decode_properties(resource.get("outputs")))
    return drift is not None and drift[0] == drift[1]


def drift_by_claims(observed: ObservedState, channel: Channel) -> Iterator[ObjectChange]:
    """Yield objects that are gone or going, and parts that have changed."""
    yield from (
        ObjectChange(claim.label, "delete", (), claim.holds_data) for claim in observed.lost
    )
    for claim in observed.claims:
        status = observed.status(claim.key)
        if status.has_lost_data:
            yield ObjectChange(claim.label, "delete", (), claim.holds_data)
        elif (holders := status.held_by) and not status.may_be_absent:
            yield ObjectChange(
                claim.label, "delete", (FieldChange("held by", None, holders),), claim.holds_data
            )
        elif fields := visible_changes(
            differences(*claim.find_drift(None) or (None, None)), redactor(channel.secrets)
        ):
            yield ObjectChange(claim.label, "update", fields)


def drift_by_refresh(
    before: Checkpoint,
    after: Checkpoint,
    events: PulumiEvents,
    claims: Iterable[StoredClaim],
    channel: Channel,
) -> Iterator[ObjectChange]:
    refreshed = {each["urn"]: each for each in after.objects()}
    by_resource = {claim.resource: claim for claim in claims}
    for old in before.objects():
        resource = resource_name(old["urn"])
        claim = by_resource.get(resource)
        label = claim.label if claim else label_of(old["urn"])
        if (new := refreshed.get(old["urn"])) is None:
            yield ObjectChange(label, "delete", (), bool(claim and claim.holds_data))
            continue
        # Beyond the declared fields, such a provider also holds the others to their defaults.
        reported = events.drifted.get(resource, []) if claim and claim.is_tracked_by_id else []
        changes = with_provider_spelling(_refreshed_changes(old, new, reported), spelling_of(claim))
        if fields := visible_changes(changes, redactor(channel.secrets)):
            yield ObjectChange(label, "update", fields)


def _refreshed_changes(old: Resource, new: Resource, reported: list[str]) -> Iterable[FieldChange]:
    """Return how a resource has changed. Its provider has `reported` some of its properties."""
    inputs, outputs = (
        list(differences(decode_properties(old.get(part)), decode_properties(new.get(part))))
        for part in ("inputs", "outputs")
    )
    # An input alone differs where the server only spells it differently; an output alone is its
    # own.
    moved = {change.path for change in outputs}
    changes = {change.path: change for change in inputs if change.path in moved}
    for change in outputs:
        if re.split(r"[.\[]", change.path)[0] in reported:
            changes.setdefault(change.path, change)
    return changes.values()
