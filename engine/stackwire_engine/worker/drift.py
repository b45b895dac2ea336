"""Finds drift: differences between an instance's live objects and what was last applied.

In each reported change, `before` is the applied value and `after` is the live value.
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
    """Whether the instance's claims can confirm, without Pulumi, that nothing has drifted.

    This runs in the engine's process. If the result is False, a worker does the full check.
    """
    resources = _resources_to_check(target.checkpoint or Checkpoint(), asks_providers)
    claims = [
        claim
        for claim in target.intent.holdings.claims
        if not claim.is_backup and (asks_providers or not claim.is_tracked_by_id)
    ]
    if sorted(claim.resource for claim in claims) != sorted(resources):
        return False
    try:
        loaded = (load_claim(claim, target) for claim in claims)
        return all(
            claim is not None
            and claim.checks_drift_in_engine
            and _is_as_applied(claim, resources[claim.resource])
            for claim in loaded
        )
    except StackwireError:
        return False  # The worker will hit the same error, and can redact secrets from it.


def without_slow_claims(target: Target) -> Target:
    """Return the target without the claims that are too slow to check without `--refresh`."""

    def is_slow(stored: StoredClaim) -> bool:
        claim = load_claim(stored, target)
        return bool(claim and claim.needs_refresh)

    holdings = target.intent.holdings
    holdings = holdings.model_copy(update={"claims": list(filterfalse(is_slow, holdings.claims))})
    return replace(target, intent=target.intent.model_copy(update={"holdings": holdings}))


def resources_to_refresh(
    checkpoint: Checkpoint, observed: ObservedState, *, asks_providers: bool
) -> list[str]:
    """Return the resources that Pulumi must refresh, because no claim confirms them unchanged."""
    claims = {claim.resource: claim for claim in observed.claims}
    resources = _resources_to_check(checkpoint, asks_providers).items()
    return [name for name, resource in resources if not _is_as_applied(claims.get(name), resource)]


def _resources_to_check(checkpoint: Checkpoint, asks_providers: bool) -> dict[str, Resource]:
    resources = {resource_name(resource["urn"]): resource for resource in checkpoint.objects()}
    return {
        name: resource
        for name, resource in resources.items()
        if asks_providers or has_adapter(name)
    }


def _is_as_applied(claim: Claim | None, resource: Resource) -> bool:
    if claim is None:
        return False
    with_inputs = claim.model_copy(update={"applied": decode_properties(resource.get("inputs"))})
    drift = with_inputs.find_drift(decode_properties(resource.get("outputs")))
    return drift is not None and drift[0] == drift[1]


def drift_by_claims(observed: ObservedState, channel: Channel) -> Iterator[ObjectChange]:
    """Yield the drift that claims detect: deleted or terminating objects, and changed children."""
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
    refreshed = {resource["urn"]: resource for resource in after.objects()}
    by_resource = {claim.resource: claim for claim in claims}
    for old in before.objects():
        resource = resource_name(old["urn"])
        claim = by_resource.get(resource)
        label = claim.label if claim else label_of(old["urn"])
        if (new := refreshed.get(old["urn"])) is None:
            yield ObjectChange(label, "delete", (), bool(claim and claim.holds_data))
            continue
        # For a resource tracked by id, the provider also reports undeclared fields that differ from
        # their defaults.
        reported = events.drifted.get(resource, []) if claim and claim.is_tracked_by_id else []
        changes = with_provider_spelling(_refreshed_changes(old, new, reported), spelling_of(claim))
        if fields := visible_changes(changes, redactor(channel.secrets)):
            yield ObjectChange(label, "update", fields)


def _refreshed_changes(old: Resource, new: Resource, reported: list[str]) -> Iterable[FieldChange]:
    """Return the fields of a resource that a refresh has changed.

    `reported` lists the top-level properties that the provider has reported as different.
    """
    inputs, outputs = (
        list(differences(decode_properties(old.get(part)), decode_properties(new.get(part))))
        for part in ("inputs", "outputs")
    )
    # A change only in the inputs means that the server formats the value differently. A change only
    # in the outputs is in a field that the server sets.
    changed_outputs = {change.path for change in outputs}
    changes = {change.path: change for change in inputs if change.path in changed_outputs}
    for change in outputs:
        if re.split(r"[.\[]", change.path)[0] in reported:
            changes.setdefault(change.path, change)
    return changes.values()
