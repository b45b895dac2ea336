"""What a job does to each object, or would do, whether Pulumi, a claim or a whole that it is part
of does it.
"""

from collections.abc import Iterator
from dataclasses import replace

from stackwire import Claim, Content
from stackwire.values.redaction import redactor
from stackwire.values.tree import Tree
from stackwire_engine.reporting.differences import counterpart, differences
from stackwire_engine.reporting.events import ObjectChange
from stackwire_engine.worker.deletions import described, replaced_data
from stackwire_engine.worker.pulumi_events import PulumiEvents, visible
from stackwire_engine.worker.pulumi_program import PulumiProgram
from stackwire_engine.worker.replies import Deletion
from stackwire_engine.worker.stored_claims import foreseen


def changes_of(program: PulumiProgram, events: PulumiEvents) -> tuple[ObjectChange, ...]:
    """Return all but the deletions of claimed objects, which the engine reports."""
    by_pulumi = (
        change
        for resource, change in _by_pulumi(program, events)
        if not _is_dropped(resource, change, program)
    )
    on_the_side = (
        ObjectChange(each.object.label, "replace", (), True) for each in _remade(program, events)
    )
    return (*by_pulumi, *_by_claims(program), *on_the_side)


def deletions_by_pulumi(program: PulumiProgram, events: PulumiEvents) -> Iterator[Deletion]:
    """Yield what only Pulumi's preview can tell: replacements, deletions of resources that have no
    claim, and data that only its provider can find missing.
    """
    target = program.target
    keys = {claim.resource: claim.key for claim in target.intent.holdings.claims}
    recorded = program.observed.checkpoint.ids()
    for resource, change in _by_pulumi(program, events):
        key = keys.get(resource)
        if change.action == "create" and change.holds_data and resource in recorded:
            gone = Content(key=key or change.object, label=change.object, holds_data=True)
            yield Deletion(gone, "missing")
        elif change.action not in ("delete", "replace"):
            continue
        elif key is None:
            yield Deletion.unclaimed(change.object, change.action, holds_data=change.holds_data)
        # An object that moves to another cluster is replaced too, but its old claim is dropped.
        elif key in program.claimed:
            yield Deletion(described(key, target, program.observed), "replace")
    yield from _remade(program, events)


def _remade(program: PulumiProgram, events: PulumiEvents) -> list[Deletion]:
    changing = events.changing
    return replaced_data(claim for claim in program.claims if claim.resource in changing)


def _by_pulumi(program: PulumiProgram, events: PulumiEvents) -> list[tuple[str, ObjectChange]]:
    were = program.as_they_were
    taken = {claim.resource: were[claim.key] for claim in program.claims if claim.key in were}
    return events.changes([*program.target.intent.holdings.claims, *program.holdings.claims], taken)


def _is_dropped(resource: str, change: ObjectChange, program: PulumiProgram) -> bool:
    return change.action == "delete" and any(
        claim.resource == resource for claim in program.target.intent.holdings.claims
    )


def _by_claims(program: PulumiProgram) -> Iterator[ObjectChange]:
    redact = redactor(program.channel.secrets)
    for claim in program.claims:
        if claim.declared is not None:
            declared = foreseen(claim.declared)
            before = _before(claim, declared, program)
            change = ObjectChange(
                claim.label, "create" if before is None else "update", (), claim.holds_data
            )
            if fields := visible(differences(before, declared), redact):
                yield replace(change, fields=fields)


def _before(claim: Claim, declared: Tree, program: PulumiProgram) -> Tree:
    if claim.key in program.as_they_were:
        return counterpart(program.as_they_were[claim.key], declared)
    earlier = None if program.job.flags.recreate else program.observed.ours.get(claim.key)
    if earlier and earlier.part_of:
        return earlier.applied
    return earlier.declared if earlier else None
