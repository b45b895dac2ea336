"""Decides whether an instance must run, and why."""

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
from stackwire_engine.state.record import Record
from stackwire_engine.worker.protocol import Deletion, ProgramCall, ProgramJob, Target

# MERGED stackwire_engine.plan.selection: Which instances a command is about.


@dataclass(frozen=True)
class SelectedInstances:
    """The instances of one command, by id. The maps give the reason for each instance's step."""

    running: Dag
    wanted: Collection[str]
    """The instances of the graph that the command leads to, whether or not they run."""
    going: Mapping[str, str]
    staying: Mapping[str, str]
    is_destroy: bool = False
    spares: bool = False
    """An instance stays, and is not refused, if its destruction would need consent."""


def select_for_run(roster: GraphState, options: Options) -> SelectedInstances:
    """Select the named instances and all that they need, or else the whole graph."""
    refuse_unset_vars(roster.graph)
    dag = roster.dag
    if options.only:
        named = roster.ids([*options.only, *options.recreate, *options.rotate]) & set(dag)
        named = with_descendants(dag, named) if options.dependents else named
        dag = restricted(dag, with_ancestors(dag, named))
    departed = roster.departed()
    prunable = (roster.ids(options.only) or departed) if options.prune else ()
    going = {each: "left the file" for each in departed if each in prunable}
    staying = {each: "left the file; --prune destroys it" for each in departed if each not in going}
    return SelectedInstances(dag, roster.instances, going, staying)


def rotated_ids(session: Session, options: Options) -> set[str]:
    """Return the instances whose secrets are made anew.

    Only a run of the whole graph finishes an earlier rotation, since all readers must roll.
    """
    unfinished = () if options.only or session.way_back else session.store.notebook.notes.rotating
    return session.ids(options.rotate) | (session.instances.keys() & set(unfinished))


def select_for_rollback(
    roster: GraphState, newer: Collection[str], adopters: Collection[str], *, prune: bool
) -> SelectedInstances:
    """Select an earlier graph, which lacks the `newer` instances.

    Without `prune`, a newer instance goes only if a later run could make all of it again.
    """
    refuse_unset_vars(roster.graph)
    reason = "not in that revision"
    staying = {}
    for each in () if prune else newer:
        record = roster.store.records.get(each)
        if each in roster.store.damaged or (record and record.cut_off):
            staying[each] = f"{reason}, but its objects are not known"
        elif each in adopters or (record and record.holds_generated_secrets):
            worth = "adopted objects" if each in adopters else "generated secrets"
            staying[each] = f"{reason}, but it has {worth}; --prune destroys it"
    going = {each: reason for each in newer if each not in staying}
    return SelectedInstances(roster.dag, roster.instances, going, staying, spares=not prune)


def select_for_destroy(roster: GraphState, options: Options) -> SelectedInstances:
    """Select an empty graph, or the graph without the instances in `only`."""
    deployed = deployed_dag(roster)
    named = roster.ids(options.only) or {*roster.instances, *deployed}
    going = {each: "asked for" for each in deployed if each in named}
    for each in with_descendants(deployed, going) if options.dependents else ():
        going.setdefault(each, "depends on what is destroyed")
    staying = {each: "not deployed" for each in roster.instances if each in named - going.keys()}
    wanted = roster.instances.keys() - {*going, *named}
    return SelectedInstances(dag_of(()), wanted, going, staying, is_destroy=True)


def deployed_dag(roster: GraphState) -> Dag:
    """Return the DAG that the state records, which holds whatever has become of the file."""
    store = roster.store
    deployed = [each for each in (*roster.instances, *roster.departed()) if each in store.stamps]
    # A wire that was turned round in an unfinished run leaves edges both ways. The newer wins.
    newest_first = sorted(store.records.items(), key=lambda item: -item[1].intent.serial)
    recorded = [
        (source, each) for each, record in newest_first for source in record.holdings.depends_on
    ]
    # Of a damaged stack, only the file can tell.
    guessed = [edge for edge in roster.dag.edges if edge[1] in store.damaged]
    return with_edges(dag_of(deployed), [*recorded, *guessed])


# MERGED stackwire_engine.plan.settling: What the user says of resources that only an id can find: which to adopt, and which never came
# MERGED to be.


class AdoptionFlags:
    """The answers that one command was given."""

    def __init__(
        self, roster: GraphState, adopt: Collection[str] = (), assume_absent: Collection[str] = ()
    ) -> None:
        self._roster = roster
        self._absent = roster.ids(assume_absent)
        self.adopting = roster.ids(each for each in adopt if "=" not in each)
        """The instances that may take over whatever their claims find."""
        self.ids: dict[str, dict[str, str]] = defaultdict(dict)
        """For each instance, by resource. An empty name means its only one."""
        for given in adopt:
            if "=" in given:
                self._add_id(given)

    def doubt(self, instance_id: str) -> StackwireError | None:
        """Return why nothing can be done to the instance until the user has looked, if so."""
        record = self._roster.store.records.get(instance_id)
        if not (record and record.cut_off) or instance_id in self._absent:
            return None
        ids = self.ids.get(instance_id, {})
        is_the_only = len(record.cut_off) == 1
        unsettled = [each for each in record.cut_off if each.partition("::")[2] not in ids]
        if not unsettled or (is_the_only and "" in ids):
            return None
        labels = {claim.resource: claim.label for claim in record.holdings.claims}
        things = " and ".join(labels.get(each, each) for each in unsettled)
        return StackwireError(
            f"a run stopped while creating {things}, which may exist and is not recorded",
            record.interrupted_create_remedy(self._roster.name(instance_id), unsettled[0]),
        )

    def _add_id(self, given: str) -> None:
        subject, _, resource_id = given.partition("=")
        name, _, resource = subject.partition(":")
        instances = self._roster.ids([name])
        if len(instances) > 1 or not instances <= self._roster.instances.keys():
            cause = f"'{name}' is not one instance of the file, and so can adopt no id"
            raise Invalid(cause, "Name the one that is to hold it.")
        if not resource_id:
            raise Invalid(f"`--adopt {given}` gives no id", "Write NAME=ID.")
        if self.ids[instances.pop()].setdefault(resource, resource_id) != resource_id:
            raise Invalid(f"'{subject}' is given two ids", "Write NAME:RESOURCE=ID for each.")


# MERGED stackwire_engine.plan.decisions: Decides whether an instance must run, and why.
# MERGED
# MERGED A plan asks with what it foresees, a run with what came.


_FOUND = "$found"
_LISTED_REASONS = 4


@dataclass(frozen=True)
class Decision:
    """Whether an instance runs, why, and with which values."""

    action: Action
    reason: str
    call: ProgramCall
    result: ProgramResult | None
    """Known without running: a lookup's, or an unchanged instance's."""
    distrusts_state: bool = False
    is_unchanged: bool = False


class Decider:
    """Decides about the instances of one walk through the graph."""

    def __init__(self, session: Session, resolver: Resolver, options: Options) -> None:
        self._session = session
        self._resolver = resolver
        self._recreated = session.ids(options.recreate)
        self._rotated = rotated_ids(session, options)
        self._moved = session.ids(options.move_data)
        self._options = options
        self._operation = _operation_of(session, options)
        self.settlements = AdoptionFlags(session, options.adopt, options.assume_absent)
        self._claims = session.store.claims()
        """As they were when the walk began."""

    def usual_action(self, instance_id: str) -> Action:
        """Return what running the instance is called."""
        return "update" if self._session.completion(instance_id) else "create"

    def decide(self, instance_id: str, outputs: dict[str, Tree], forcing: str = "") -> Decision:
        """Decide whether the instance runs.

        `forcing` is a reason to, even if nothing changed.
        """
        session = self._session
        instance = session.instances[instance_id]
        if session.is_kept(instance_id):
            return self._left_alone(instance)
        if fault := session.store.damaged.get(instance_id) or self.settlements.doubt(instance_id):
            raise fault
        call = self._call(instance, outputs)
        record = session.store.records.get(instance_id)
        if record is None:
            return Decision("create", "new", call, call.result)
        doubts = [*filter(None, [forcing]), *self._doubts(instance_id, record)]
        if instance_id in self.settlements.ids:
            doubts.append("adopts by id")
        changes: list[str] = []
        if record.completion:
            old = with_new_defaults(record.completion.spec, call.spec, instance.args)
            changes = list(spec_changes(old, call.spec, instance.unit, session.key))
        if _FOUND in call.spec.inputs:
            changes = [each.replace(f"input {_FOUND}", "what it found") for each in changes]
        if not doubts and not changes:
            result = call.result or self._recorded(instance_id, record)
            return Decision("none", "unchanged", call, result)
        reason = _shortened(changes + doubts)
        is_unchanged = record.is_complete and not changes
        action = self.usual_action(instance_id)
        return Decision(action, reason, call, call.result, bool(doubts), is_unchanged)

    def job(self, target: Target, decision: Decision) -> ProgramJob:
        """Return what a worker is to run for this decision."""
        flags = replace(
            self.flags(target.intent.id),
            reapply=decision.distrusts_state,
            is_unchanged=decision.is_unchanged,
        )
        known = frozenset({*self._claims, *self._session.store.claims()})
        return ProgramJob(replace(target, known=known), decision.call, flags)

    def flags(self, instance_id: str) -> RunFlags:
        """Return what the command asks of the instance."""
        session = self._session
        return RunFlags(
            operation=self._operation_for(instance_id),
            adopt=instance_id in self.settlements.adopting,
            adopted_ids=self.settlements.ids.get(instance_id, {}),
            accept_rebuilt=self._options.accept_rebuilt,
            allow_data_loss=any(
                name in self._options.allow_data_loss for name in session.names(instance_id)
            ),
            move_data=instance_id in self._moved,
            refresh=self._options.refresh,
            recreate=instance_id in self._recreated,
            rotate=instance_id in self._rotated,
            rerun=bool(session.way_back and instance_id in session.way_back.rerun),
            is_protected=session.is_protected(instance_id),
            is_confined=instance_id in session.confined,
        )

    def kept_secrets(self, instance_id: str, result: ProgramResult) -> tuple[str, ...]:
        """Return a warning if the instance is recreated, and its generated secrets are not."""
        if instance_id not in self._recreated - self._rotated or not result.rotatable:
            return ()
        command = f"stackwire rotate GRAPH {self._session.name(instance_id)}"
        names = ", ".join(result.rotatable)
        return (f"its generated secrets are kept ({names}): `{command}` makes them anew",)

    def needs_guarding(self, instance_id: str) -> bool:
        """Whether a replacement, which only Pulumi's preview shows, would need consent."""
        store = self._session.store
        record = store.records.get(instance_id)
        if record is None or instance_id in self.settlements.ids:
            return instance_id in self.settlements.ids
        claims = record.holdings.claims
        if any(each.holds_data or each.is_container or each.is_tracked_by_id for each in claims):
            return True
        resources = (store.checkpoint(instance_id) or Checkpoint()).ids()
        unclaimed = resources.keys() - {each.resource for each in claims}
        is_unvouched = any(not (claims and has_adapter(each)) for each in unclaimed)
        return is_unvouched or self._session.is_protected(instance_id)

    def may_go_with(self, instance_id: str, deletions: Iterable[Deletion]) -> list[str]:
        """Return the instances whose objects may stand inside one that is replaced.

        A schema goes with its database, and no provider says so.
        """
        replaced = {each.key for each in deletions if each.action == "replace"}
        if replaced.isdisjoint(self._real_by_id(instance_id)):
            return []
        after = with_descendants(self._session.dag, [instance_id])
        return [each for each in after if each != instance_id and self._real_by_id(each)]

    def may_delete(self, instance_id: str) -> bool:
        """Whether the instance holds objects, or may take over a whole with parts."""
        record = self._session.store.records.get(instance_id)
        has_objects = record and (record.holdings.claims or not record.intent.is_lookup)
        return bool(has_objects) or not self._session.instances[instance_id].unit.is_lookup

    def is_as_deployed(self, instance: Instance) -> bool:
        """Whether its unit, args, files and wires are those of its last run, which finished."""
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
        """To a reader that has no edits, a run that finishes a rotation is that rotation."""
        options = self._options
        may_lose_data = options.recreate or options.allow_data_loss or options.accept_rebuilt
        if self._operation == "run" and self._rotated and not may_lose_data:
            instance = self._session.instances.get(instance_id)
            is_reader = instance_id in with_descendants(self._session.dag, self._rotated)
            if instance and is_reader and self.is_as_deployed(instance):
                return "rotate"
        return self._operation

    def _left_alone(self, instance: Instance) -> Decision:
        record = self._session.store.records[instance.id]
        assert record.completion
        call = ProgramCall(reference_to(instance.unit), {}, {}, record.completion.spec, [])
        return Decision("none", "kept", call, self._recorded(instance.id, record))

    def _real_by_id(self, instance_id: str) -> list[str]:
        """Return the keys of its claims that go by id, and are more than a line in the state."""
        return [each.key for each in self._session.store.claims_of(instance_id) if each.identity]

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
        if earlier:
            args = map_leaves(args, lambda leaf: _earlier_or_same(leaf, earlier))
        depends_on = sorted({wire.instance for wire in instance.wires()})
        call = ProgramCall(reference_to(instance.unit), args, inputs, spec, depends_on)
        if not instance.unit.is_lookup:
            return call
        if any(leaf is UNKNOWN for leaf in leaves([args, inputs])):
            raise Deferred("its inputs are known only after apply")
        result = self._resolver.look_up(instance, args, inputs)
        found = digest([result.outputs, result.identity.get("id")], session.key)
        spec = spec.model_copy(update={"inputs": spec.inputs | {_FOUND: found}})
        return replace(call, spec=spec, result=result)

    def _doubts(self, instance_id: str, record: Record) -> list[str]:
        if not record.is_complete:
            return ["its last run did not finish"]
        if (
            record.completion
            and record.completion.due
            and record.completion.due <= datetime.now(UTC)
        ):
            return ["it is due for renewal"]
        postponed = record.completion.postponed if record.completion else []
        if labels := [claim.label for claim in record.holdings.claims if claim.key in postponed]:
            return [f"it has yet to let go of {', '.join(labels)}"]
        holders = (
            (claim, self._claims.get(claim.key, (instance_id,))[0])
            for claim in record.holdings.claims
        )
        return [
            f"{claim.label} had passed to {self._session.name(holder)}"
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
    roster: GraphState, instance_id: str, decision: Decision, state: Result, result: ProgramResult
) -> Step:
    """Return the step of an instance whose program's result are known."""
    step = roster.step(instance_id, decision.action, state, decision.reason)
    status = codec.displayable(result.status)
    return replace(step, status=status, warnings=tuple(result.warnings))


def _operation_of(session: Session, options: Options) -> Operation:
    if session.way_back:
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
