"""Lists the changes and deletions that one run of a program has made, or would make."""

from collections.abc import Iterator
from dataclasses import replace

from stackwire import Claim, Content
from stackwire.values.redaction import redactor
from stackwire.values.tree import Tree
from stackwire_engine.reporting.diff import declared_fields_of, differences
from stackwire_engine.reporting.events import ObjectChange
from stackwire_engine.worker.deletions import (
    describe_object,
    dropped_objects,
    missing_data,
    replaced_data,
)
from stackwire_engine.worker.protocol import (
    Deletion,
)
from stackwire_engine.worker.pulumi_events import PulumiEvents, visible_changes
from stackwire_engine.worker.pulumi_program import (
    PulumiProgram,
)
from stackwire_engine.worker.stored_claims import with_unknowns


def object_changes(program: PulumiProgram, events: PulumiEvents) -> tuple[ObjectChange, ...]:
    """Return the job's object changes, except deletions of claimed objects.

    The engine reports those deletions itself.
    """
    by_pulumi = (
        change
        for resource, change in _pulumi_changes(program, events)
        if not _deletes_claimed_object(resource, change, program)
    )
    indirect = (
        ObjectChange(deletion.object.label, "replace", (), True)
        for deletion in _indirect_replacements(program, events)
    )
    return (*by_pulumi, *_claim_changes(program), *indirect)


def previewed_deletions(program: PulumiProgram, events: PulumiEvents) -> Iterator[Deletion]:
    """Yield the deletions that only a Pulumi preview reveals.

    These are replacements, deletions of unclaimed resources, and data that its provider reports as
    missing.
    """
    target = program.target
    keys = {claim.resource: claim.key for claim in target.intent.holdings.claims}
    recorded = program.observed.checkpoint.ids()
    for resource, change in _pulumi_changes(program, events):
        key = keys.get(resource)
        if change.action == "create" and change.holds_data and resource in recorded:
            gone = Content(key=key or change.object, label=change.object, holds_data=True)
            yield Deletion(gone, "missing")
        elif change.action not in ("delete", "replace"):
            continue
        elif key is None:
            yield Deletion.unclaimed(change.object, change.action, holds_data=change.holds_data)
        # Pulumi also replaces an object that moves to another cluster. That object's old claim is
        # dropped, so the deletion is already reported.
        elif key in program.claimed:
            yield Deletion(describe_object(key, target, program.observed), "replace")
    yield from _indirect_replacements(program, events)


def _indirect_replacements(program: PulumiProgram, events: PulumiEvents) -> list[Deletion]:
    changing = events.changing
    return replaced_data(claim for claim in program.claims if claim.resource in changing)


def _pulumi_changes(program: PulumiProgram, events: PulumiEvents) -> list[tuple[str, ObjectChange]]:
    live_before = program.live_before
    taken = {
        claim.resource: live_before[claim.key]
        for claim in program.claims
        if claim.key in live_before
    }
    return events.changes([*program.target.intent.holdings.claims, *program.holdings.claims], taken)


def _deletes_claimed_object(resource: str, change: ObjectChange, program: PulumiProgram) -> bool:
    return change.action == "delete" and any(
        claim.resource == resource for claim in program.target.intent.holdings.claims
    )


def _claim_changes(program: PulumiProgram) -> Iterator[ObjectChange]:
    redact = redactor(program.channel.secrets)
    for claim in program.claims:
        if claim.declared is not None:
            declared = with_unknowns(claim.declared)
            before = _previous_fields(claim, declared, program)
            change = ObjectChange(
                claim.label, "create" if before is None else "update", (), claim.holds_data
            )
            if fields := visible_changes(differences(before, declared), redact):
                yield replace(change, fields=fields)


def _previous_fields(claim: Claim, declared: Tree, program: PulumiProgram) -> Tree:
    if claim.key in program.live_before:
        return declared_fields_of(program.live_before[claim.key], declared)
    earlier = None if program.job.flags.recreate else program.observed.ours.get(claim.key)
    if earlier and earlier.part_of:
        return earlier.applied
    return earlier.declared if earlier else None


def dropped_or_missing(program: PulumiProgram) -> tuple[Deletion, ...]:
    kept = () if program.job.flags.recreate else program.claimed
    target = program.target
    gone = (
        ()
        if target.is_claims_only
        else tuple(missing_data(target, program.observed, program.claimed))
    )
    staying = {*kept, *(deletion.key for deletion in gone)}
    held = program.observed.ours.keys() | {stored.key for stored in target.intent.holdings.claims}
    has_new_data = any(
        claim.holds_data and not claim.is_backup and claim.key not in held
        for claim in program.claims
    )
    found = dropped_objects(target, program.observed, staying)
    return (*(replace(deletion, has_successor=has_new_data) for deletion in found), *gone)


def with_moves(program: PulumiProgram, deletions: list[Deletion]) -> tuple[Deletion, ...]:
    """Flag the deletions whose data can be copied to a new object.

    A move between two objects with the same claim key is added as a replacement.
    """
    movable = {move.old.key for move in program.possible_moves}
    moving = {move.old.key for move in program.moves}
    in_place = sorted(moving - {deletion.key for deletion in deletions})
    replaced = (
        Deletion(describe_object(key, program.target, program.observed), "replace")
        for key in in_place
    )
    return tuple(
        replace(
            deletion,
            is_movable=deletion.key in movable,
            is_moved=deletion.is_moved or deletion.key in moving,
        )
        for deletion in (*deletions, *replaced)
    )
