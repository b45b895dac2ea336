"""What the state says is deployed. That needs no cluster and no key, but for live fields."""

import subprocess
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from stackwire import Args, Graph, Instance, Outputs, StackwireError
from stackwire.contract.context import LiveField
from stackwire.contract.imported import ImportUnit
from stackwire.graph.model import (
    SANDBOX_ENVIRONMENT,
    catalogue_of,
    graph_metadata_of,
    resolved_args,
)
from stackwire.values.tree import Tree, from_tree
from stackwire_engine.inspect.terminals import prepared_launch
from stackwire_engine.reporting.events import InstanceStatus, Listener, describe_revision
from stackwire_engine.session.location import StateLocation, open_backend
from stackwire_engine.session.session import GraphState, Session
from stackwire_engine.session.spec import undeployed_edits
from stackwire_engine.state import codec
from stackwire_engine.state.metadata import LastRollback
from stackwire_engine.state.record import Completion

# MERGED stackwire_engine.inspect.status: What the state says is deployed. That needs no cluster and no key, but for live fields.


_LIVE_FIELD_TIMEOUT_SECONDS = 5


def statuses(roster: GraphState) -> dict[str, InstanceStatus]:
    """Return the status of every instance in the file or in the state, by name."""
    found = (_status(roster, each) for each in (*roster.instances, *roster.departed()))
    unsaved = _without_backup(roster)
    return {
        each.instance: replace(each, status={**each.status, "backup": "none"})
        if each.id in unsaved
        else each
        for each in found
    }


def _without_backup(roster: GraphState) -> set[str]:
    """Return the instances that have data with no backup.

    A server is left out if it has databases or buckets, and so is a bucket of backups.
    """
    claims = roster.store.claims().values()
    covered = {key for _, claim in claims for key in (claim.restores, claim.parent_key)}
    return {holder for holder, claim in claims if claim.needs_backup and claim.key not in covered}


def pause_notice(roster: GraphState) -> str | None:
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


def unfinished_rollback_notice(roster: GraphState) -> str | None:
    """Return where things stand, if the last whole run was cut off on its way back."""
    rollback = roster.store.notebook.notes.rollback
    if rollback is None or rollback.is_finished:
        return None
    behind = (each for each in rollback.awaited if not _is_rolled_back(roster, each, rollback))
    names = ", ".join(map(roster.name, behind))
    finish = "`stackwire rollback` finishes it, and a" if rollback.to else "A"
    return (
        f"A rollback to {describe_revision(rollback.to)} has not finished. "
        + f"These may not be back yet: {names}. " * bool(names)
        + f"{finish} run goes forward instead."
    )


def rollback_notice(roster: GraphState, unchanged: Collection[str] = ()) -> str | None:
    """Return where things stand, if the last whole run went back, and got there.

    `unchanged` are the instances that a plan has found to match their files again.
    """
    rollback = roster.store.notebook.notes.rollback
    if rollback is None or not rollback.is_finished:
        return None
    revision = describe_revision(rollback.to)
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


def _is_rolled_back(roster: GraphState, instance_id: str, rollback: LastRollback) -> bool:
    record = roster.store.records.get(instance_id)
    return record is None or (record.is_complete and record.intent.serial >= rollback.serial)


def with_live_fields(
    session: Session, found: dict[str, InstanceStatus]
) -> dict[str, InstanceStatus]:
    """Add the fields that only the world can tell, such as when a backup last succeeded."""

    def completed(status: InstanceStatus) -> InstanceStatus:
        completion = session.completion(status.id)
        stored = completion.live if completion else {}
        live = {name: _read_live_field(session, command) for name, command in stored.items()}
        return replace(status, status={**status.status, **live})

    return {name: completed(status) for name, status in found.items()}


def _read_live_field(session: Session, stored: Tree) -> str:
    with suppress(StackwireError, subprocess.SubprocessError):
        field = LiveField.model_validate(codec.decode(stored, lambda: session.key))
        with prepared_launch(session, field, list(field.command)) as launch:
            printed = subprocess.check_output(
                launch.argv,
                env=launch.env,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                text=True,
                timeout=_LIVE_FIELD_TIMEOUT_SECONDS,
            )
        return printed.strip() or field.otherwise
    return "unknown: it could not be looked up"


def recorded_args(roster: GraphState, instance: Instance) -> Args | None:
    """Return an instance's args with what its sources last gave, if they have."""

    def outputs_of(source: str) -> Tree:
        completion = roster.completion(source)
        return codec.decode(completion.outputs) if completion else {}

    try:
        return resolved_args(instance, outputs_of)
    except StackwireError:
        return None


def _status(roster: GraphState, instance_id: str) -> InstanceStatus:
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
        edits="; ".join(
            undeployed_edits(completion.spec, instance, recorded_args(roster, instance))
        )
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


# MERGED stackwire_engine.inspect.outputs: The entities that instances yield, as their units' `Outputs`.


def deployed_outputs(session: Session, *, show_secrets: bool) -> dict[str, Outputs]:
    """Return the outputs that the state holds, by name."""
    key = (lambda: session.key) if show_secrets else None
    trees = {}
    for instance in session.instances.values():
        completion = session.completion(instance.id)
        if completion and completion.spec.unit == instance.unit.unit_type:
            trees[instance.name] = codec.decode(completion.outputs, key)
    return typed_outputs(session.graph, trees)


def typed_outputs(graph: Graph, trees: Mapping[str, Tree]) -> dict[str, Outputs]:
    """Return these instances' outputs, and those of each composite whose children they cover."""
    folders = catalogue_of(graph).folders
    typed = {
        name: from_tree(graph.instances[name].unit.Outputs, tree, folders)
        for name, tree in trees.items()
        if graph.instances[name].unit is not ImportUnit
    }
    for name, composite in graph.declared.items():
        ports = {wire.output: to for wire, to in graph.exports.items() if wire.instance == name}
        sources = {port: to for port, to in ports.items() if to}
        if ports and all(to.instance in typed for to in sources.values()):
            values = {port: getattr(typed[to.instance], to.output) for port, to in sources.items()}
            typed[name] = composite.unit.Outputs(**values)
    return typed


# MERGED stackwire_engine.inspect.environments: The environments that have state, whether the file still declares them or not.


@dataclass(frozen=True)
class DeployedEnvironment:
    name: str
    instances: int
    declared_as: str | None
    """Its own name or its pattern. None if the file no longer has it."""
    backend: str


def deployed_environments(graph: Graph, emit: Listener) -> list[DeployedEnvironment]:
    """Look into each backend that the file names."""
    backends = dict(graph_metadata_of(graph).backends)
    backends.pop(SANDBOX_ENVIRONMENT, None)
    locations = (StateLocation(replace(graph, backend=url)) for url in backends.values())
    found = []
    for url, location in {each.url: each for each in locations}.items():
        with open_backend(location, emit, runs_programs=False) as backend:
            stacks = [each.split(".") for each in backend.stacks()]
        for name, count in Counter(each[0] for each in stacks if len(each) == 2).items():
            patterns = (key for key in backends if fnmatchcase(name, key))
            declared_as = name if name in backends else next(patterns, None)
            found.append(DeployedEnvironment(name, count, declared_as, url))
    return sorted(found, key=lambda each: each.name)
