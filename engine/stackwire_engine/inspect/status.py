"""What the state says is deployed. That needs no cluster and no key, but for live fields."""

import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from stackwire import Args, Instance, StackwireError
from stackwire.contract.terminal import LiveField
from stackwire.graph.model import settled_args
from stackwire.values.tree import Tree
from stackwire_engine.inspect.terminals import launched
from stackwire_engine.reporting.results import InstanceStatus, revision_in_words
from stackwire_engine.session.roster import Roster
from stackwire_engine.session.session import Session
from stackwire_engine.session.spec import edits
from stackwire_engine.state import codec
from stackwire_engine.state.notes import LastRollback
from stackwire_engine.state.record import Completion

_SECONDS_FOR_A_FIELD = 5


def statuses(roster: Roster) -> dict[str, InstanceStatus]:
    """Return the status of every instance in the file or in the state, by name."""
    found = (_status(roster, each) for each in (*roster.instances, *roster.departed()))
    unsaved = _without_backup(roster)
    return {
        each.instance: replace(each, status={**each.status, "backup": "none"})
        if each.id in unsaved
        else each
        for each in found
    }


def _without_backup(roster: Roster) -> set[str]:
    """Return the instances that have data with no backup.

    A server is left out if it has databases or buckets, and so is a bucket of backups.
    """
    claims = roster.store.claims().values()
    covered = {key for _, claim in claims for key in (claim.restores, claim.parent_key)}
    return {holder for holder, claim in claims if claim.needs_backup and claim.key not in covered}


def news_of_a_pause(roster: Roster) -> str | None:
    """Return where things stand, if a restore or a move is running or was cut off."""
    pause = roster.store.notebook.notes.pause
    if not (pause.unfinished or pause.stopped):
        return None
    names = ", ".join(map(roster.name, pause.stopped))
    return (
        "A restore or a move has not finished. "
        + f"These may be stopped: {names}. " * bool(names)
        + "If it was cut off, `stackwire run-graph` cleans up and starts the workloads."
    )


def news_of_an_unfinished_rollback(roster: Roster) -> str | None:
    """Return where things stand, if the last whole run was cut off on its way back."""
    rollback = roster.store.notebook.notes.rollback
    if rollback is None or rollback.is_finished:
        return None
    behind = (each for each in rollback.awaited if not _has_gone_back(roster, each, rollback))
    names = ", ".join(map(roster.name, behind))
    finish = "`stackwire rollback` finishes it, and a" if rollback.to else "A"
    return (
        f"A rollback to {revision_in_words(rollback.to)} has not finished. "
        + f"These may not be back yet: {names}. " * bool(names)
        + f"{finish} run goes forward instead."
    )


def news_of_a_rollback(roster: Roster, unchanged: Collection[str] = ()) -> str | None:
    """Return where things stand, if the last whole run went back, and got there.

    `unchanged` are the instances that a plan has found to match their files again.
    """
    rollback = roster.store.notebook.notes.rollback
    if rollback is None or not rollback.is_finished:
        return None
    revision = revision_in_words(rollback.to)
    ahead = [
        name
        for name, each in statuses(roster).items()
        if each.edits
        or (each.id in rollback.with_earlier_files and each.id not in unchanged)
        or (each.id in rollback.awaited and (each.state == "not deployed" or each.left_the_file))
    ]
    if not ahead:
        return f"It was rolled back to {revision}, vars too, so the file is not ahead of that."
    return (
        f"It was rolled back to {revision}, and the file is ahead of what is deployed: "
        f"{', '.join(ahead)}. A run would bring back what was taken back."
    )


def _has_gone_back(roster: Roster, instance_id: str, rollback: LastRollback) -> bool:
    record = roster.store.records.get(instance_id)
    return record is None or (record.is_complete and record.intent.serial >= rollback.serial)


def with_live_fields(
    session: Session, found: dict[str, InstanceStatus]
) -> dict[str, InstanceStatus]:
    """Add the fields that only the world can tell, such as when a backup last succeeded."""

    def completed(status: InstanceStatus) -> InstanceStatus:
        completion = session.completion(status.id)
        stored = completion.live if completion else {}
        live = {name: _asked(session, command) for name, command in stored.items()}
        return replace(status, status={**status.status, **live})

    return {name: completed(status) for name, status in found.items()}


def _asked(session: Session, stored: Tree) -> str:
    with suppress(StackwireError, subprocess.SubprocessError):
        field = LiveField.model_validate(codec.decode(stored, lambda: session.key))
        with launched(session, field, list(field.command)) as launch:
            printed = subprocess.check_output(
                launch.argv,
                env=launch.env,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                text=True,
                timeout=_SECONDS_FOR_A_FIELD,
            )
        return printed.strip() or field.otherwise
    return "unknown: it could not be looked up"


def recorded_args(roster: Roster, instance: Instance) -> Args | None:
    """Return an instance's args with what its sources last gave, if they have."""

    def outputs_of(source: str) -> Tree:
        completion = roster.completion(source)
        return codec.decode(completion.outputs) if completion else {}

    try:
        return settled_args(instance, outputs_of)
    except StackwireError:
        return None


def _status(roster: Roster, instance_id: str) -> InstanceStatus:
    instance = roster.instances.get(instance_id)
    record = roster.store.records.get(instance_id)
    name = roster.name(instance_id)
    unit = roster.unit_type(instance_id)
    status = InstanceStatus(name, instance_id, unit, "unfinished", left_the_file=not instance)
    if damage := roster.store.damaged.get(instance_id):
        return replace(status, warnings=(str(damage),))
    if record is None:
        return replace(status, state="not deployed")
    completion = record.completion
    if completion is None:
        return status
    return replace(
        status,
        state="deployed" if record.is_complete else "unfinished",
        updated=completion.finished.isoformat(timespec="seconds"),
        status=codec.displayable(codec.decode(completion.status)),
        terminals=tuple(completion.terminals),
        is_due=completion.needs_renewal,
        warnings=(*completion.warnings, *_renewal_warnings(completion)),
        edits="; ".join(edits(completion.spec, instance, recorded_args(roster, instance)))
        if instance
        else "",
    )


def _renewal_warnings(completion: Completion) -> Iterator[str]:
    now = datetime.now(UTC)
    if not (completion.due and completion.warn_from) or now < completion.warn_from:
        return
    day = f"{completion.due:%Y-%m-%d %H:%M} UTC"
    if now < completion.due:
        yield f"it is renewed only by a run: run the graph after {day}"
    else:
        yield f"it has been due for renewal since {day}: run the graph"
