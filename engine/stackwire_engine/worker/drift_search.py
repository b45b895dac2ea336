"""Compares an instance's objects with what was applied.

`before` is that, and `after` is what is there now.
"""

from collections.abc import Iterator

from stackwire.contract.detailed_claim import DetailedClaim
from stackwire_engine.reporting.differences import differences
from stackwire_engine.reporting.events import FieldChange, ObjectChange
from stackwire_engine.state.checkpoint import Checkpoint, label_of
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.ownership import Reconciled
from stackwire_engine.worker.pulumi_events import decoded, visible


def drift_by_claims(reconciled: Reconciled, channel: Channel) -> Iterator[ObjectChange]:
    """Yield objects that are gone or going, and parts that have changed."""
    yield from (
        ObjectChange(claim.label, "delete", (), claim.holds_data) for claim in reconciled.lost
    )
    for claim in reconciled.claims:
        if not isinstance(claim, DetailedClaim):
            continue
        if (holders := reconciled.standing(claim.key).held_by) and not claim.may_expire():
            yield ObjectChange(
                claim.label, "delete", (FieldChange("held by", None, holders),), claim.holds_data
            )
        elif fields := visible(differences(*claim.drift()), channel):
            yield ObjectChange(claim.label, "update", fields)


def drift_by_refresh(
    before: Checkpoint, after: Checkpoint, channel: Channel
) -> Iterator[ObjectChange]:
    refreshed = {each["urn"]: each for each in after.objects()}
    for old in before.objects():
        if (new := refreshed.get(old["urn"])) is None:
            yield ObjectChange(label_of(old["urn"]), "delete")
            continue
        inputs, outputs = (
            list(differences(decoded(old.get(part)), decoded(new.get(part))))
            for part in ("inputs", "outputs")
        )
        # An input alone differs where the server only spells it differently; an output alone is its
        # own.
        moved = {change.path for change in outputs}
        if fields := visible((change for change in inputs if change.path in moved), channel):
            yield ObjectChange(label_of(old["urn"]), "update", fields)
