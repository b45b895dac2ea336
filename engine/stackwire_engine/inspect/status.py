"""Reports what the state says is deployed: instance statuses, outputs and environments.

Only live status fields need a cluster, and only they and secret outputs need the state's key.
"""

import subprocess
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from stackwire import Args, Graph, Instance, Outputs, StackwireError
from stackwire.contract.context import LiveField
from stackwire.graph.model import (
    SANDBOX_ENVIRONMENT,
    catalogue_of,
    graph_metadata_of,
    resolved_args,
)
from stackwire.values.tree import Tree, from_tree
from stackwire_engine.inspect.terminals import prepared_launch
from stackwire_engine.reporting.events import InstanceStatus, Listener, describe_revision
from stackwire_engine.session.imports import is_import
from stackwire_engine.session.location import StateLocation, open_backend
from stackwire_engine.session.session import GraphState, Session
from stackwire_engine.session.spec import undeployed_edits
from stackwire_engine.state import codec
from stackwire_engine.state.metadata import LastRollback
from stackwire_engine.state.record import Completion

_LIVE_FIELD_TIMEOUT_SECONDS = 5


def statuses(graph_state: GraphState) -> dict[str, InstanceStatus]:
    """Return the status of every instance in the graph file or in the state, by name."""
    found = (
        _status(graph_state, instance_id)
        for instance_id in (*graph_state.instances, *graph_state.removed_ids())
    )
    without_backup = _without_backup(graph_state)
    return {
        status.instance: replace(status, status={**status.status, "backup": "none"})
        if status.id in without_backup
        else status
        for status in found
    }


def pause_notice(graph_state: GraphState) -> str | None:
    """Return a notice if a restore or a data move is running or was interrupted."""
    pause = graph_state.store.metadata.document.pause
    if not (pause.unfinished or pause.stopped):
        return None
    names = ", ".join(map(graph_state.name, pause.stopped))
    return (
        "A restore or a data move has not finished. "
        + f"These may be stopped: {names}. " * bool(names)
        + "If it was interrupted, `stackwire run-graph` cleans up and starts the workloads."
    )


def unfinished_rollback_notice(graph_state: GraphState) -> str | None:
    """Return a notice if the environment's last rollback did not finish."""
    rollback = graph_state.store.metadata.document.rollback
    if rollback is None or rollback.is_finished:
        return None
    behind = (
        instance_id
        for instance_id in rollback.awaited
        if not _is_rolled_back(graph_state, instance_id, rollback)
    )
    names = ", ".join(map(graph_state.name, behind))
    finish = "`stackwire rollback` finishes the rollback, and a" if rollback.to else "A"
    return (
        f"A rollback to {describe_revision(rollback.to)} has not finished. "
        + f"These instances may not be rolled back yet: {names}. " * bool(names)
        + f"{finish} normal run deploys the current graph instead."
    )


def rollback_notice(graph_state: GraphState, unchanged: Collection[str] = ()) -> str | None:
    """Return a notice if the environment is rolled back, naming what a run would change.

    `unchanged` has the ids of instances that a plan has found to match their files again.
    """
    rollback = graph_state.store.metadata.document.rollback
    if rollback is None or not rollback.is_finished:
        return None
    revision = describe_revision(rollback.to)
    ahead = [
        name
        for name, status in statuses(graph_state).items()
        if status.edits
        or (status.id in rollback.with_earlier_files and status.id not in unchanged)
        or (
            status.id in rollback.awaited
            and (status.state == "not deployed" or status.left_the_file)
        )
    ]
    if not ahead:
        return (
            f"The environment was rolled back to {revision}, including its vars. The graph file "
            "is not ahead of what is deployed."
        )
    return (
        f"The environment was rolled back to {revision}, and the file is ahead of what is "
        f"deployed: {', '.join(ahead)}. A run would reapply the changes that were rolled back."
    )


def with_live_fields(
    session: Session, found: dict[str, InstanceStatus]
) -> dict[str, InstanceStatus]:
    """Add the status fields that are read from live objects, such as the last backup's time."""

    def completed(status: InstanceStatus) -> InstanceStatus:
        completion = session.completion(status.id)
        stored = completion.live if completion else {}
        live = {name: _read_live_field(session, command) for name, command in stored.items()}
        return replace(status, status={**status.status, **live})

    return {name: completed(status) for name, status in found.items()}


def recorded_args(graph_state: GraphState, instance: Instance) -> Args | None:
    """Return an instance's args, with `from` references resolved against the recorded outputs.

    Returns None if a referenced output has not been deployed.
    """

    def outputs_of(source: str) -> Tree:
        completion = graph_state.completion(source)
        return codec.decode(completion.outputs) if completion else {}

    try:
        return resolved_args(instance, outputs_of)
    except StackwireError:
        return None


def deployed_outputs(session: Session, *, show_secrets: bool) -> dict[str, Outputs]:
    """Return the outputs recorded in the state, by instance name."""
    key = (lambda: session.key) if show_secrets else None
    trees = {}
    for instance in session.instances.values():
        completion = session.completion(instance.id)
        if completion and completion.spec.unit == instance.unit.unit_type:
            trees[instance.name] = codec.decode(completion.outputs, key)
    return typed_outputs(session.graph, trees)


def typed_outputs(graph: Graph, trees: Mapping[str, Tree]) -> dict[str, Outputs]:
    """Convert output trees to `Outputs` models.

    A composite's outputs are added if all the children that supply them are in `trees`.
    """
    folders = catalogue_of(graph).folders
    typed = {
        name: from_tree(graph.instances[name].unit.Outputs, tree, folders)
        for name, tree in trees.items()
        if not is_import(graph.instances[name].unit.unit_type)
    }
    for name, composite in graph.declared.items():
        ports = {wire.output: to for wire, to in graph.exports.items() if wire.instance == name}
        sources = {port: to for port, to in ports.items() if to}
        if ports and all(to.instance in typed for to in sources.values()):
            values = {port: getattr(typed[to.instance], to.output) for port, to in sources.items()}
            typed[name] = composite.unit.Outputs(**values)
    return typed


@dataclass(frozen=True)
class DeployedEnvironment:
    name: str
    instances: int
    declared_as: str | None
    """The environment's name or pattern in the graph file, or None if the file lacks it."""
    backend: str


def deployed_environments(graph: Graph, emit: Listener) -> list[DeployedEnvironment]:
    """List the environments that have state in any backend that the graph file names."""
    backends = dict(graph_metadata_of(graph).backends)
    backends.pop(SANDBOX_ENVIRONMENT, None)
    locations = (StateLocation(replace(graph, backend=url)) for url in backends.values())
    found = []
    for url, location in {location.url: location for location in locations}.items():
        with open_backend(location, emit, runs_programs=False) as backend:
            stacks = [stack.split(".") for stack in backend.stacks()]
        for name, count in Counter(parts[0] for parts in stacks if len(parts) == 2).items():
            patterns = (key for key in backends if fnmatchcase(name, key))
            declared_as = name if name in backends else next(patterns, None)
            found.append(DeployedEnvironment(name, count, declared_as, url))
    return sorted(found, key=lambda environment: environment.name)


def _without_backup(graph_state: GraphState) -> set[str]:
    """Return the ids of the instances whose data has no backup.

    A server that holds databases or buckets is not listed, nor is a bucket that holds backups.
    """
    claims = graph_state.store.claims().values()
    covered = {key for _, claim in claims for key in (claim.restores, claim.parent_key)}
    return {holder for holder, claim in claims if claim.needs_backup and claim.key not in covered}


def _is_rolled_back(graph_state: GraphState, instance_id: str, rollback: LastRollback) -> bool:
    record = graph_state.store.records.get(instance_id)
    return record is None or (record.is_complete and record.intent.serial >= rollback.serial)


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


def _status(graph_state: GraphState, instance_id: str) -> InstanceStatus:
    instance = graph_state.instances.get(instance_id)
    record = graph_state.store.records.get(instance_id)
    name = graph_state.name(instance_id)
    unit = graph_state.unit_type(instance_id)
    status = InstanceStatus(name, instance_id, unit, "unfinished", left_the_file=not instance)
    if damage := graph_state.store.damaged.get(instance_id):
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
            undeployed_edits(completion.spec, instance, recorded_args(graph_state, instance))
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
        yield f"renewal is not automatic: run the graph after {day} to renew this instance"
    else:
        yield f"it is due for renewal, since {day}: run the graph to renew it"
