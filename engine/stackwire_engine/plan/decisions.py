"""Selects the instances that a command affects, and decides whether each must run, and why."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from stackwire import UNKNOWN, Deferred, Instance, Invalid, RunFlags, StackwireError
from stackwire.catalogue.definitions import reference_to
from stackwire.contract.context import ProgramResult
from stackwire.contract.flags import Operation
from stackwire.contract.provider_adapter import has_adapter
from stackwire.graph.dag import (
    Dag,
    dag_of,
    restricted,
    with_ancestors,
    with_descendants,
    with_edges,
)
from stackwire.graph.model import refuse_unset_vars
from stackwire.values.tree import Tree, leaves, map_leaves
from stackwire_engine.reporting.events import Action, Result, Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import GraphState, Session
from stackwire_engine.session.spec import digest, spec_changes, spec_of, with_new_defaults
from stackwire_engine.state import codec
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.record import SOURCE_INPUT, Record
from stackwire_engine.worker.protocol import Deletion, ProgramCall, ProgramJob, Target

_FOUND = "$found"
_LISTED_REASONS = 4


@dataclass(frozen=True)
class SelectedInstances:
    """The instances that one command affects, by id.

    `to_destroy` and `untouched` map each instance's id to the reason shown in its step.
    """

    running: Dag
    wanted: Collection[str]
    """The instances that should exist after the command, whether or not they run."""
    to_destroy: Mapping[str, str]
    untouched: Mapping[str, str]
    is_destroy: bool = False
    keeps_unconsented: bool = False
    """Whether an instance whose destruction needs consent is left in place instead of refused."""


def select_for_run(graph_state: GraphState, options: Options) -> SelectedInstances:
    """Select the named instances and all that they need, or else the whole graph."""
    refuse_unset_vars(graph_state.graph)
    dag = graph_state.dag
    if options.only:
        named = graph_state.ids([*options.only, *options.recreate, *options.rotate]) & set(dag)
        named = with_descendants(dag, named) if options.dependents else named
        dag = restricted(dag, with_ancestors(dag, named))
    removed_ids = graph_state.removed_ids()
    prunable = (graph_state.ids(options.only) or removed_ids) if options.prune else ()
    to_destroy = {
        instance_id: "left the file" for instance_id in removed_ids if instance_id in prunable
    }
    untouched = {
        instance_id: "left the file; --prune destroys it"
        for instance_id in removed_ids
        if instance_id not in to_destroy
    }
    return SelectedInstances(dag, graph_state.instances, to_destroy, untouched)


def rotated_ids(session: Session, options: Options) -> set[str]:
    """Return the ids of the instances whose generated secrets this command regenerates.

    An interrupted rotation is included only in a run of the whole graph, because all dependents
    must get the new secrets.
    """
    unfinished = (
        () if options.only or session.rollback else session.store.metadata.document.rotating
    )
    return session.ids(options.rotate) | (session.instances.keys() & set(unfinished))


def select_for_rollback(
    graph_state: GraphState, newer: Collection[str], adopters: Collection[str], *, prune: bool
) -> SelectedInstances:
    """Select the instances for a rollback. `newer` are those that the target revision lacks.

    Without `prune`, a newer instance is destroyed only if a later run could fully recreate it.
    """
    refuse_unset_vars(graph_state.graph)
    reason = "not in that revision"
    untouched = {}
    for instance_id in () if prune else newer:
        record = graph_state.store.records.get(instance_id)
        if instance_id in graph_state.store.damaged or (record and record.cut_off):
            untouched[instance_id] = f"{reason}, but its objects are not known"
        elif instance_id in adopters or (record and record.holds_generated_secrets):
            at_risk = "adopted objects" if instance_id in adopters else "generated secrets"
            untouched[instance_id] = f"{reason}, but it has {at_risk}; --prune destroys it"
    to_destroy = {instance_id: reason for instance_id in newer if instance_id not in untouched}
    return SelectedInstances(
        graph_state.dag, graph_state.instances, to_destroy, untouched, keeps_unconsented=not prune
    )


def select_for_destroy(graph_state: GraphState, options: Options) -> SelectedInstances:
    """Select the instances to destroy: those in `options.only`, or else all."""
    deployed = deployed_dag(graph_state)
    named = graph_state.ids(options.only) or {*graph_state.instances, *deployed}
    to_destroy = {instance_id: "requested" for instance_id in deployed if instance_id in named}
    for instance_id in with_descendants(deployed, to_destroy) if options.dependents else ():
        to_destroy.setdefault(instance_id, "depends on what is destroyed")
    untouched = {
        instance_id: "not deployed"
        for instance_id in graph_state.instances
        if instance_id in named - to_destroy.keys()
    }
    wanted = graph_state.instances.keys() - {*to_destroy, *named}
    return SelectedInstances(dag_of(()), wanted, to_destroy, untouched, is_destroy=True)


def deployed_dag(graph_state: GraphState) -> Dag:
    """Return the dependency DAG that the state records, regardless of the current graph file."""
    store = graph_state.store
    deployed = [
        instance_id
        for instance_id in (*graph_state.instances, *graph_state.removed_ids())
        if instance_id in store.ids
    ]
    # A wire that was reversed in an unfinished run leaves edges both ways. The newer edge wins.
    newest_first = sorted(store.records.items(), key=lambda item: -item[1].intent.serial)
    recorded = [
        (source, instance_id)
        for instance_id, record in newest_first
        for source in record.holdings.depends_on
    ]
    # For a damaged stack, only the graph file has the dependencies.
    guessed = [edge for edge in graph_state.dag.edges if edge[1] in store.damaged]
    return with_edges(dag_of(deployed), [*recorded, *guessed])


class AdoptionFlags:
    """Parses `--adopt` and `--assume-absent`, and checks them against interrupted creations."""

    def __init__(
        self,
        graph_state: GraphState,
        adopt: Collection[str] = (),
        assume_absent: Collection[str] = (),
    ) -> None:
        self._graph_state = graph_state
        self._absent = graph_state.ids(assume_absent)
        self.adopting = graph_state.ids(value for value in adopt if "=" not in value)
        """The instances that may adopt any existing object that their claims match."""
        self.ids: dict[str, dict[str, str]] = defaultdict(dict)
        """The provider ids to adopt, by instance and resource name.

        An empty resource name means the instance's only resource.
        """
        for given in adopt:
            if "=" in given:
                self._add_id(given)

    def unresolved_create(self, instance_id: str) -> StackwireError | None:
        """Return an error if an interrupted run may have created a resource that is not recorded.

        Returns None if `--adopt` or `--assume-absent` says what happened to each such resource.
        """
        record = self._graph_state.store.records.get(instance_id)
        if not (record and record.cut_off) or instance_id in self._absent:
            return None
        ids = self.ids.get(instance_id, {})
        is_the_only = len(record.cut_off) == 1
        unresolved = [
            resource for resource in record.cut_off if resource.partition("::")[2] not in ids
        ]
        if not unresolved or (is_the_only and "" in ids):
            return None
        labels = {claim.resource: claim.label for claim in record.holdings.claims}
        subjects = " and ".join(labels.get(resource, resource) for resource in unresolved)
        return StackwireError(
            f"a run was interrupted while creating {subjects}, which may exist but is not recorded",
            record.interrupted_create_remedy(self._graph_state.name(instance_id), unresolved[0]),
        )

    def _add_id(self, given: str) -> None:
        subject, _, resource_id = given.partition("=")
        name, _, resource = subject.partition(":")
        instances = self._graph_state.ids([name])
        if len(instances) > 1 or not instances <= self._graph_state.instances.keys():
            cause = (
                f"cannot adopt an id for '{name}': it does not name exactly one instance in the "
                "graph file"
            )
            raise Invalid(
                cause, "In `--adopt NAME=ID`, name the one instance that should own the resource."
            )
        if not resource_id:
            raise Invalid(f"`--adopt {given}` has no id after the `=`", "Write `--adopt NAME=ID`.")
        if self.ids[instances.pop()].setdefault(resource, resource_id) != resource_id:
            raise Invalid(
                f"`--adopt` gives '{subject}' two different ids",
                "To adopt several resources, write `--adopt NAME:RESOURCE=ID` for each.",
            )


@dataclass(frozen=True)
class Decision:
    """Whether an instance runs, why, and with which args and inputs."""

    action: Action
    reason: str
    call: ProgramCall
    result: ProgramResult | None
    """The result, if it is known without running Pulumi: for a lookup or an unchanged instance."""
    reapply: bool = False
    is_unchanged: bool = False


class Decider:
    """Decides whether each instance must run, during one pass over the graph.

    The planner calls it with predicted outputs, and the applier with the actual ones.
    """

    def __init__(self, session: Session, resolver: Resolver, options: Options) -> None:
        self._session = session
        self._resolver = resolver
        self._recreated = session.ids(options.recreate)
        self._rotated = rotated_ids(session, options)
        self._moved = session.ids(options.move_data)
        self._options = options
        self._operation = _operation_of(session, options)
        self.adoption = AdoptionFlags(session, options.adopt, options.assume_absent)
        self._claims = session.store.claims()
        """The state's claims at the start of the pass."""

    def create_or_update(self, instance_id: str) -> Action:
        """Return `update` if the instance has been deployed before, or else `create`."""
        return "update" if self._session.completion(instance_id) else "create"

    def decide(
        self, instance_id: str, outputs: dict[str, Tree], force_reason: str = ""
    ) -> Decision:
        """Decide whether the instance runs.

        A non-empty `force_reason` is a reason to run the instance even if nothing changed.
        """
        session = self._session
        instance = session.instances[instance_id]
        if session.is_kept(instance_id):
            return self._kept_decision(instance)
        if error := session.store.damaged.get(instance_id) or self.adoption.unresolved_create(
            instance_id
        ):
            raise error
        call = self._call(instance, outputs)
        record = session.store.records.get(instance_id)
        if record is None:
            return Decision("create", "new", call, call.result)
        rerun_reasons = [*filter(None, [force_reason]), *self._rerun_reasons(instance_id, record)]
        if instance_id in self.adoption.ids:
            rerun_reasons.append("adopts a resource by id")
        changes: list[str] = []
        if record.completion:
            old = with_new_defaults(record.completion.spec, call.spec, instance.args)
            changes = list(spec_changes(old, call.spec, instance.unit, session.key))
        if _FOUND in call.spec.inputs:
            changes = [change.replace(f"input {_FOUND}", "lookup result") for change in changes]
        if not rerun_reasons and not changes:
            result = call.result or self._recorded(instance_id, record)
            return Decision("none", "unchanged", call, result)
        reason = _shortened(changes + rerun_reasons)
        is_unchanged = record.is_complete and not changes
        action = self.create_or_update(instance_id)
        return Decision(action, reason, call, call.result, bool(rerun_reasons), is_unchanged)

    def job(self, target: Target, decision: Decision) -> ProgramJob:
        """Build the worker job that runs the instance's program for this decision."""
        flags = replace(
            self.flags(target.intent.id),
            reapply=decision.reapply,
            is_unchanged=decision.is_unchanged,
        )
        known = frozenset({*self._claims, *self._session.store.claims()})
        return ProgramJob(replace(target, known=known), decision.call, flags)

    def flags(self, instance_id: str) -> RunFlags:
        """Return the command's options as they apply to one instance."""
        session = self._session
        return RunFlags(
            operation=self._operation_for(instance_id),
            adopt=instance_id in self.adoption.adopting,
            adopted_ids=self.adoption.ids.get(instance_id, {}),
            accept_rebuilt=self._options.accept_rebuilt,
            allow_data_loss=any(
                name in self._options.allow_data_loss for name in session.names(instance_id)
            ),
            move_data=instance_id in self._moved,
            refresh=self._options.refresh,
            recreate=instance_id in self._recreated,
            rotate=instance_id in self._rotated,
            rerun=bool(session.rollback and instance_id in session.rollback.rerun),
            is_protected=session.is_protected(instance_id),
            is_confined=instance_id in session.confined,
        )

    def kept_secrets_warning(self, instance_id: str, result: ProgramResult) -> tuple[str, ...]:
        """Return a warning if the instance is recreated but keeps its generated secrets."""
        if instance_id not in self._recreated - self._rotated or not result.rotatable:
            return ()
        command = f"stackwire rotate GRAPH {self._session.name(instance_id)}"
        names = ", ".join(result.rotatable)
        return (
            f"the instance's generated secrets are kept ({names}): `{command}` regenerates them",
        )

    def needs_preview(self, instance_id: str) -> bool:
        """Whether the instance needs a Pulumi preview, because a replacement would need consent."""
        store = self._session.store
        record = store.records.get(instance_id)
        if record is None or instance_id in self.adoption.ids:
            return instance_id in self.adoption.ids
        claims = record.holdings.claims
        if any(
            claim.holds_data or claim.is_container or claim.is_tracked_by_id for claim in claims
        ):
            return True
        resources = (store.checkpoint(instance_id) or Checkpoint()).ids()
        unclaimed = resources.keys() - {claim.resource for claim in claims}
        has_unknown_resources = any(
            not (claims and has_adapter(resource)) for resource in unclaimed
        )
        return has_unknown_resources or self._session.is_protected(instance_id)

    def dependents_at_risk(self, instance_id: str, deletions: Iterable[Deletion]) -> list[str]:
        """Return the dependents whose resources may be inside a resource that is being replaced.

        For example, a schema is deleted with its database, and the provider does not report that.
        """
        replaced = {deletion.key for deletion in deletions if deletion.action == "replace"}
        if replaced.isdisjoint(self._keys_tracked_by_id(instance_id)):
            return []
        after = with_descendants(self._session.dag, [instance_id])
        return [
            dependent
            for dependent in after
            if dependent != instance_id and self._keys_tracked_by_id(dependent)
        ]

    def may_delete(self, instance_id: str) -> bool:
        """Whether running the instance could delete anything. A lookup with no claims cannot."""
        record = self._session.store.records.get(instance_id)
        has_objects = record and (record.holdings.claims or not record.intent.is_lookup)
        return bool(has_objects) or not self._session.instances[instance_id].unit.is_lookup

    def is_as_deployed(self, instance: Instance) -> bool:
        """Whether the instance's last run finished, with the same unit, args, files and wires."""
        session = self._session
        record = session.store.records.get(instance.id)
        if not (record and record.completion and record.is_complete):
            return False
        old = record.completion.spec
        try:
            new = spec_of(
                instance,
                self._resolver.args(instance, self._resolver.recorded),
                {},
                old.code,
                session.graph.path.parent,
                session.key,
                session.earlier_files(instance.id),
            )
        except StackwireError:
            return False
        return new.wires == old.wires and not any(
            spec_changes(
                old, new.model_copy(update={"inputs": old.inputs}), instance.unit, session.key
            )
        )

    def _operation_for(self, instance_id: str) -> Operation:
        """Return the operation that the instance's program is told it is part of.

        If a run finishes an interrupted rotation, then for an unedited dependent of the rotated
        instance the operation is `rotate`.
        """
        options = self._options
        may_lose_data = options.recreate or options.allow_data_loss or options.accept_rebuilt
        if self._operation == "run" and self._rotated and not may_lose_data:
            instance = self._session.instances.get(instance_id)
            is_reader = instance_id in with_descendants(self._session.dag, self._rotated)
            if instance and is_reader and self.is_as_deployed(instance):
                return "rotate"
        return self._operation

    def _kept_decision(self, instance: Instance) -> Decision:
        record = self._session.store.records[instance.id]
        assert record.completion
        call = ProgramCall(reference_to(instance.unit), {}, {}, record.completion.spec, [])
        return Decision("none", "kept", call, self._recorded(instance.id, record))

    def _keys_tracked_by_id(self, instance_id: str) -> list[str]:
        """Return the keys of the instance's claims on remote resources that are tracked by id."""
        return [claim.key for claim in self._session.store.claims_of(instance_id) if claim.identity]

    def _call(self, instance: Instance, outputs: dict[str, Tree]) -> ProgramCall:
        session = self._session
        inputs = self._resolver.inputs(instance, outputs.__getitem__)
        args = self._resolver.args(instance, outputs.__getitem__)
        earlier = session.earlier_files(instance.id)
        spec = spec_of(
            instance,
            args,
            inputs,
            session.code.of(instance.unit),
            session.graph.path.parent,
            session.key,
            earlier,
        )
        if fingerprint := session.fingerprint(instance):
            spec = spec.model_copy(update={"inputs": spec.inputs | {SOURCE_INPUT: fingerprint}})
        if earlier:
            args = map_leaves(args, lambda leaf: _earlier_or_same(leaf, earlier))
        depends_on = sorted({wire.instance for wire in instance.wires()})
        call = ProgramCall(reference_to(instance.unit), args, inputs, spec, depends_on)
        if not instance.unit.is_lookup:
            return replace(call, earlier_outputs=session.earlier_outputs(instance.id))
        if any(leaf is UNKNOWN for leaf in leaves([args, inputs])):
            raise Deferred("the lookup's inputs are known only after apply")
        result = self._resolver.look_up(instance, args, inputs)
        found = digest([result.outputs, result.identity.get("id")], session.key)
        spec = spec.model_copy(update={"inputs": spec.inputs | {_FOUND: found}})
        return replace(call, spec=spec, result=result)

    def _rerun_reasons(self, instance_id: str, record: Record) -> list[str]:
        if not record.is_complete:
            return ["its last run did not finish"]
        if (
            record.completion
            and record.completion.due
            and record.completion.due <= datetime.now(UTC)
        ):
            return ["it is due for renewal"]
        earlier = self._session.earlier_outputs(instance_id)
        if earlier and record.completion and earlier != record.completion.masked_outputs:
            return ["the revision has another build"]
        postponed = record.completion.postponed if record.completion else []
        if labels := [claim.label for claim in record.holdings.claims if claim.key in postponed]:
            return [f"old objects are still to be removed: {', '.join(labels)}"]
        holders = (
            (claim, self._claims.get(claim.key, (instance_id,))[0])
            for claim in record.holdings.claims
        )
        return [
            f"{claim.label} was taken over by {self._session.name(holder)}"
            for claim, holder in holders
            if holder != instance_id
        ]

    def _recorded(self, instance_id: str, record: Record) -> ProgramResult:
        assert record.completion
        status = codec.decode(record.completion.status)
        return ProgramResult(
            self._resolver.recorded(instance_id),
            status,
            warnings=record.completion.warnings,
            looked_up=record.completion.looked_up,
        )


def step_from_result(
    graph_state: GraphState,
    instance_id: str,
    decision: Decision,
    state: Result,
    result: ProgramResult,
) -> Step:
    """Build an instance's step, with the status and the warnings of its program's result."""
    step = graph_state.step(instance_id, decision.action, state, decision.reason)
    status = codec.displayable(result.status)
    return replace(step, status=status, warnings=tuple(result.warnings))


def _operation_of(session: Session, options: Options) -> Operation:
    if session.rollback:
        return "rollback"
    if options.rotate:
        return "rotate"
    if options.adopt:
        return "adopt"
    return "repair" if options.refresh else "run"


def _earlier_or_same(leaf: Tree, earlier: Mapping[Path, Path]) -> Tree:
    return earlier.get(leaf, leaf) if isinstance(leaf, Path) else leaf


def _shortened(why: list[str]) -> str:
    unlisted = len(why) - _LISTED_REASONS
    return "; ".join([*why[:_LISTED_REASONS], f"and {unlisted} more"] if unlisted > 0 else why)
