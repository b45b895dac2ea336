"""Makes the plan for a command.

A `Forecast` predicts each instance's changes. The `Planner` collects the deletions, has the policy
review them, and returns the `Plan`.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from stackwire import Busy, Deferred, Invalid, StackwireError, suggest
from stackwire.contract.claim import ReadCache
from stackwire.contract.context import ProgramResult
from stackwire.graph.dag import Dag, dag_of, in_order, restricted, with_ancestors, with_descendants
from stackwire.graph.model import graph_metadata_of, matches_instance_pattern
from stackwire.values.tree import Tree
from stackwire_engine.plan import policy
from stackwire_engine.plan.decisions import (
    Decider,
    Decision,
    SelectedInstances,
    deployed_dag,
    rotated_ids,
    step_from_result,
)
from stackwire_engine.plan.deletions import ObjectIndex, plan_destroy_deletions
from stackwire_engine.plan.drift import describe_drift, drift_of, with_repairs
from stackwire_engine.plan.exports import (
    ExportChange,
    export_changes,
    exports_lost,
    with_export_changes,
)
from stackwire_engine.plan.policy import (
    Consent,
    Deletions,
    PolicyInput,
    Refusal,
    disposition_of,
    lost_objects,
)
from stackwire_engine.reporting.events import (
    DataLoss,
    FieldChange,
    ObjectChange,
    Outcome,
    Refused,
    Started,
    Step,
)
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.imports import is_import
from stackwire_engine.session.resolver import Resolver, target_of
from stackwire_engine.session.session import GraphState, Session
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.protocol import Deletion, DiscoveryJob, PreviewJob, Reply


class Forecast:
    """Plans each instance in dependency order, and collects the predicted outputs and claims.

    Unknown values propagate along the wires. Each instance is planned by one thread.
    """

    def __init__(
        self, session: Session, resolver: Resolver, options: Options, running: Dag, *, diffs: bool
    ) -> None:
        self._session = session
        self._resolver = resolver
        self._running = running
        self._options = options
        self._reads = ReadCache()
        self._diffs = diffs
        self._pending: set[str] = set()
        """The instances that will change, and their dependents."""
        self.decider = Decider(session, resolver, options)
        self.force_reasons = _forced(session, options, running)
        """For each instance that must run even if it is unchanged, the reason."""
        self.results: dict[str, ProgramResult] = {}
        self.outputs: dict[str, Tree] = {}
        self.claims: dict[str, tuple[StoredClaim, ...]] = {}
        """The claims of each instance whose program was run during planning."""
        self.unchecked: dict[str, str] = {}
        """For each instance whose live objects could not be checked for drift, the error."""
        self.orphans: list[str] = []
        self.reviewed: dict[str, str] = {}
        """The spec fingerprint with which each selected instance's program ran in planning."""
        self.deletions: dict[str, tuple[Deletion, ...]] = {}

    def plan_selected(self) -> dict[str, Step]:
        session = self._session
        to_run = (instance_id for instance_id in self._running if not session.is_kept(instance_id))
        self._resolver.read_secrets(session.instances[instance_id] for instance_id in to_run)
        return session.phase(
            "plan", self._running, self.plan_instance, self.decider.create_or_update
        )

    def kept_keys(self) -> set[str]:
        return {claim.key for own in self.claims.values() for claim in own if claim.is_kept}

    def plan_instance(self, instance_id: str) -> Step:
        """Plan one instance. Its dependencies must have been planned already."""
        session = self._session
        sources = list(session.dag.predecessors(instance_id))
        if unplanned := [source for source in sources if source not in self.outputs]:
            reason = f"waits for {session.name(unplanned[0])}"
            return session.step(instance_id, "deferred", "planned", reason)
        follows_change = not self._pending.isdisjoint(sources)
        if follows_change:
            self._pending.add(instance_id)
        try:
            return self._plan_step(instance_id, follows_change)
        except Deferred as error:
            # Any pending instance might create what is missing, but only a dependency is sure to
            # run first. An import waits for another graph's run instead.
            if follows_change or is_import(session.unit_type(instance_id)):
                return session.step(instance_id, "deferred", "planned", error.cause)
            raise

    def recorded_outputs(self, instance_id: str) -> Tree:
        """Return the outputs of the instance's last finished run, or None."""
        return (
            self._resolver.recorded(instance_id) if self._session.completion(instance_id) else None
        )

    def has_new_outputs(self, instance_id: str) -> bool:
        return bool(self.outputs[instance_id] != self.recorded_outputs(instance_id))

    def unplanned(self) -> list[str]:
        """Return the instances that were not planned, and whose recorded claims may be stale."""
        session = self._session
        if len(self.outputs) == len(session.instances):
            return []
        in_doubt: set[str] = set()
        for instance_id in in_order(session.dag):
            if instance_id in self.outputs:
                is_in_doubt = self.has_new_outputs(instance_id)
            elif in_doubt.isdisjoint(session.dag.predecessors(instance_id)):
                is_in_doubt = not self.decider.is_as_deployed(session.instances[instance_id])
            else:
                is_in_doubt = True
            if is_in_doubt:
                in_doubt.add(instance_id)
        return [
            instance_id
            for instance_id in session.instances
            if instance_id in in_doubt and instance_id not in self.outputs
        ]

    def all_claims(self) -> dict[str, tuple[StoredClaim, ...]]:
        """Return every instance's claims. Planned claims come last, to override recorded ones."""
        records = self._session.store.records
        recorded = {
            instance_id: tuple(records[instance_id].holdings.claims)
            if instance_id in records
            else ()
            for instance_id in self._session.instances
            if instance_id not in self.claims
        }
        return recorded | self.claims

    def _plan_step(self, instance_id: str, follows_change: bool) -> Step:
        drifted = self._drift(instance_id, follows_change)
        force_reasons = self.force_reasons.get(instance_id, "")
        decision = self.decider.decide(instance_id, self.outputs, force_reasons)
        needs_no_program = decision.action == "none" or not self.decider.may_delete(instance_id)
        if decision.result and needs_no_program:
            return self._record_result(instance_id, decision, decision.result)
        self._pending.add(instance_id)
        reply = self._run_program(instance_id, decision, follows_change)
        self.claims[instance_id] = tuple(reply.claims)
        self.orphans += reply.orphans
        if instance_id in self._running:
            self.reviewed[instance_id] = decision.call.spec.fingerprint
            self.deletions[instance_id] = reply.deletions
            for dependent in self.decider.dependents_at_risk(instance_id, reply.deletions):
                self.force_reasons.setdefault(
                    dependent, f"{self._session.name(instance_id)} is replaced"
                )
        self._resolver.remember_planned_credentials(instance_id, reply.result.outputs)
        step = self._record_result(instance_id, decision, reply.result)
        return replace(step, changes=with_repairs(reply.changes, drifted))

    def _run_program(self, instance_id: str, decision: Decision, follows_change: bool) -> Reply:
        session = self._session
        runs = instance_id in self._running
        if runs:
            session.emit(Started(session.name(instance_id), decision.action))
        inputs = decision.call.inputs
        target = replace(
            target_of(session, self._resolver, instance_id, inputs=inputs),
            is_claims_only=not runs,
            access_may_be_repaired=follows_change
            and (self._resolver.has_created_credentials(inputs) or self._has_parent(instance_id)),
        )
        job = self.decider.job(target, decision)
        needs_pulumi = runs and (self._diffs or self.decider.needs_preview(instance_id))
        kind = PreviewJob if needs_pulumi else DiscoveryJob
        return session.perform(kind(job.target, job.call, job.flags)).raise_if_failed()

    def _has_parent(self, instance_id: str) -> bool:
        """Whether the instance's objects are inside another's, like a database in a server."""
        claims = self._session.store.claims_of(instance_id)
        return any(claim.parent_key and not claim.is_backup for claim in claims)

    def _drift(self, instance_id: str, follows_change: bool) -> tuple[ObjectChange, ...]:
        """Check the instance's live objects for drift, and force it to run if they have drifted."""
        session = self._session
        refreshes = self._options.refresh
        # A rotation does not repair drift.
        is_rotation = self._options.rotate and self._options.only
        if (
            self._options.no_refresh
            or is_rotation
            or instance_id not in self._running
            or session.is_kept(instance_id)
        ):
            return ()
        if refreshes and follows_change and self._has_parent(instance_id):
            self.force_reasons[instance_id] = "the server that it is on changes"
            return ()
        try:
            drifted = drift_of(
                session, self._resolver, instance_id, self._reads, asks_providers=refreshes
            )
        except (Busy, Refused):
            raise
        except StackwireError as error:
            inputs = self._resolver.inputs(session.instances[instance_id], self.outputs.__getitem__)
            if follows_change and self._resolver.has_created_credentials(inputs):
                self.force_reasons[instance_id] = (
                    "it cannot be checked for drift until its dependencies have run"
                )
            elif refreshes:
                raise
            else:
                self.unchecked[instance_id] = error.cause
            return ()
        if drifted:
            self.force_reasons[instance_id] = describe_drift(drifted)
        return drifted

    def _record_result(self, instance_id: str, decision: Decision, result: ProgramResult) -> Step:
        self.results[instance_id] = result
        self.outputs[instance_id] = result.outputs
        step = step_from_result(self._session, instance_id, decision, "planned", result)
        kept = self.decider.kept_secrets_warning(instance_id, result)
        return replace(step, warnings=step.warnings + kept)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a run, a rollback or a destroy would do. Instances are identified by id."""

    options: Options
    dag: Dag
    """The instances that run, with their dependencies. Empty for a destroy."""
    steps: Mapping[str, Step]
    facts: PolicyInput
    object_index: ObjectIndex
    deletions: Deletions
    """The deletions of each instance that is not blocked."""
    collisions: tuple[Refusal, ...]
    """A refusal for each object that two instances would both create."""
    refusals: tuple[Refusal, ...]
    data_loss: tuple[DataLoss, ...]
    forecast: Forecast
    deferred: Sequence[str]
    """The instances that can be planned only during the run. Deletions wait until they have run."""
    exports: Sequence[ExportChange]

    def outcome(self, graph_state: GraphState, steps: Mapping[str, Step]) -> Outcome:
        return replace(graph_state.outcome(steps), data_loss=self.data_loss)

    def with_unchecked(self, graph_state: GraphState, outcome: Outcome) -> Outcome:
        """Mark as failed the unchanged instances that could not be checked for drift.

        This happens after the run, so that an unreachable server does not block changes to other
        instances.
        """
        steps = dict(outcome.instances)
        for instance_id, cause in self.forecast.unchecked.items():
            step = steps.get(graph_state.name(instance_id))
            if step and step.ok and step.action == "none":
                reason = (
                    f"{step.instance} cannot be checked for drift: {cause}\nPass --no-refresh to "
                    "skip the check."
                )
                steps[step.instance] = replace(step, result="failed", reason=reason)
        return replace(outcome, instances=steps)

    def lost_keys(self) -> set[str]:
        return {loss.object.key for loss in lost_objects(self.facts, self.deletions)}

    def retained(self) -> Iterator[str]:
        """Yield the keys of the objects that are released from their instance but not deleted."""
        for instance_id, own in self.deletions.items():
            dispositions = (
                (deletion.key, disposition_of(self.facts, instance_id, deletion))
                for deletion in own
            )
            yield from (key for key, disposition in dispositions if disposition == "retained")


class Planner:
    """Plans a run, a rollback or a destroy, which differ only in the instances they select."""

    def __init__(self, session: Session, resolver: Resolver, options: Options) -> None:
        self._session = session
        self._resolver = resolver
        self._options = options
        self._recreated = session.ids(options.recreate) & session.store.records.keys()
        self._steps: dict[str, Step] = {}

    def plan(self, selection: SelectedInstances, *, diffs: bool = False) -> Plan:
        """Make the plan.

        With `diffs`, Pulumi previews every change. Without it, Pulumi previews only the changes
        that may lose data.
        """
        session = self._session
        steps = self._steps
        dag = selection.running
        if self._options.refresh and self._options.no_refresh:
            raise Invalid(
                "--refresh and --no-refresh contradict each other", "Pass only one of them."
            )
        if self._options.move_data and self._recreated:
            raise Invalid(
                "--recreate and --move-data cannot be combined: data could be deleted before it "
                "is copied",
                "Pass them in separate runs.",
            )
        forecast = Forecast(session, self._resolver, self._options, dag, diffs=diffs)
        if dag:
            steps |= forecast.plan_selected()
            self._refuse_empty_rotations(forecast)
            self._protect_dependents(forecast)
        reasons = {**selection.to_destroy, **selection.untouched}
        deployed = deployed_dag(session) if reasons else dag_of(())
        for instance_id in dict.fromkeys(
            [*in_order(restricted(deployed, reasons))[::-1], *reasons]
        ):
            is_destroyed = instance_id in selection.to_destroy
            steps[instance_id] = session.step(
                instance_id, "delete" if is_destroyed else "none", "planned", reasons[instance_id]
            )
            if unresolved_create := is_destroyed and forecast.decider.adoption.unresolved_create(
                instance_id
            ):
                self._block(instance_id, str(unresolved_create))

        to_destroy = [
            instance_id
            for instance_id in steps
            if instance_id in selection.to_destroy and steps[instance_id].ok
        ]
        found = {
            instance_id: own
            for instance_id, own in forecast.deletions.items()
            if steps[instance_id].ok
        }
        found |= plan_destroy_deletions(session, self._resolver, to_destroy)
        if any(found.values()):
            self._plan_unselected(forecast, selection)
        object_index = ObjectIndex(session, forecast.kept_keys())
        emptied = {*to_destroy, *self._recreated}
        deletions = {
            instance_id: object_index.completed(instance_id, found[instance_id], emptied)
            for instance_id in found
        }
        readers = {
            instance_id: set(deployed.successors(instance_id)).difference(dag)
            for instance_id in to_destroy
        }
        facts = self._facts(forecast, selection, object_index, readers)
        _require_known_names(facts, deletions)
        if selection.keeps_unconsented:
            facts = self._keep_unconsented(facts, deletions)
        refusals = policy.review(facts, deletions)
        data_loss = policy.data_losses(facts, deletions)
        for refusal in refusals:
            if not refusal.stops_command:
                self._block(refusal.instance, f"{refusal.cause}\n{refusal.remedy}".strip())
        deletions = {
            instance_id: own for instance_id, own in deletions.items() if steps[instance_id].ok
        }
        for instance_id, own in deletions.items():
            self._describe(facts, instance_id, own)

        is_destroy = selection.is_destroy
        outputs = forecast.outputs
        exports = [
            *(exports_lost(session, to_destroy) if is_destroy else export_changes(session, outputs))
        ]
        return Plan(
            options=self._options,
            dag=dag,
            steps=with_export_changes(steps, exports),
            facts=replace(
                facts,
                to_destroy=[
                    instance_id for instance_id in facts.to_destroy if instance_id in deletions
                ],
            ),
            object_index=object_index,
            deletions=deletions,
            collisions=() if is_destroy else tuple(self._collisions(forecast)),
            refusals=tuple(refusal for refusal in refusals if refusal.stops_command),
            data_loss=tuple(data_loss),
            forecast=forecast,
            deferred=[
                instance_id
                for instance_id in dag and forecast.unplanned()
                if instance_id not in facts.idle
            ],
            exports=exports,
        )

    def _block(self, instance_id: str, reason: str) -> None:
        step = self._steps[instance_id]
        self._steps[instance_id] = replace(step, result="blocked", reason=reason)

    def _keep_unconsented(
        self, facts: PolicyInput, deletions: dict[str, tuple[Deletion, ...]]
    ) -> PolicyInput:
        """Take out of the plan each destroy that the policy would refuse without consent."""
        to_destroy = {instance_id: deletions[instance_id] for instance_id in facts.to_destroy}
        while refusals := policy.review(
            replace(facts, to_destroy=to_destroy, consent=Consent()), to_destroy
        ):
            kept_id = refusals[0].instance
            del to_destroy[kept_id], deletions[kept_id]
            step = self._steps[kept_id]
            reason = f"{step.reason}, but {refusals[0].cause}"
            self._steps[kept_id] = replace(step, action="none", reason=reason)
        return replace(facts, to_destroy=list(to_destroy))

    def _plan_unselected(self, forecast: Forecast, selection: SelectedInstances) -> None:
        """Also plan the unselected instances, since they may need an object that would be deleted.

        An edited instance that is being destroyed is planned too: the edit may mark its data as
        retained, and not be deployed yet.
        """
        session = self._session
        edited = [
            instance_id
            for instance_id in session.instances.keys() & selection.to_destroy
            if any(
                claim.holds_data or claim.is_container
                for claim in session.store.claims_of(instance_id)
            )
            and not forecast.decider.is_as_deployed(session.instances[instance_id])
        ]
        rest = with_ancestors(session.dag, [*selection.wanted, *edited]) - set(selection.running)
        session.for_each(restricted(session.dag, rest), forecast.plan_instance)

    def _facts(
        self,
        forecast: Forecast,
        selection: SelectedInstances,
        object_index: ObjectIndex,
        readers: Mapping[str, Collection[str]],
    ) -> PolicyInput:
        """Gather the input for the deletion policy. `readers` has a key per destroyed instance."""
        session = self._session
        options = self._options
        known = [*session.instances, *session.removed_ids()]
        running = {instance_id for instance_id in selection.running if self._steps[instance_id].ok}
        idle = {
            instance_id
            for instance_id in selection.wanted
            if instance_id not in running or session.is_kept(instance_id)
        }
        users: dict[str, str] = {}
        for instance_id in selection.wanted:
            result = forecast.results.get(instance_id) or session.completion(instance_id)
            users |= dict.fromkeys(result.looked_up if result else (), instance_id)
        # Destroying an instance that is still in the file deletes only its own objects, so other
        # instances that could not be planned do not block it.
        is_in_doubt = idle and not (selection.is_destroy and session.instances.keys() >= {*readers})
        claims = [entry for entry in forecast.all_claims().items() if entry[0] in selection.wanted]
        is_disposable = graph_metadata_of(session.graph).is_disposable
        return PolicyInput(
            owner=session.owner,
            names={instance_id: session.names(instance_id) for instance_id in known},
            consent=Consent(options.allow_data_loss, options.accept_rebuilt, is_disposable),
            is_destroy=selection.is_destroy,
            to_destroy=list(readers),
            recreated=self._recreated,
            protected=set(filter(session.is_protected, known)),
            holders={key: holder for key, (holder, _) in object_index.claims.items()},
            parts={key for key, (_, claim) in object_index.claims.items() if claim.part_of},
            future_holders={claim.key: instance_id for instance_id, own in claims for claim in own},
            users=users,
            readers=readers,
            idle=idle,
            unplanned=sorted(idle.intersection(forecast.unplanned() if is_in_doubt else ())),
            damaged=list(session.store.damaged),
        )

    def _describe(
        self, facts: PolicyInput, instance_id: str, deletions: tuple[Deletion, ...]
    ) -> None:
        """Add an instance's deletions to its step, and to the steps of affected instances."""
        steps = self._steps
        step = steps[instance_id]
        own = {instance_id: deletions}
        deleted = deleted_objects(facts, own)
        is_recreated = instance_id in self._recreated
        changes = deleted + step.changes if is_recreated else step.changes + deleted
        warnings = [*retention_warnings(facts, instance_id, deletions)]
        record = self._session.store.records.get(instance_id)
        is_pruned = step.action == "delete" and not facts.is_destroy
        if deleted and is_pruned and record and record.holds_generated_secrets:
            warnings.append(
                "the instance's generated secrets are deleted with it, and a rollback cannot "
                "restore them"
            )
        steps[instance_id] = replace(step, changes=changes, warnings=(*step.warnings, *warnings))
        for holder, reason in affected_instances(facts, own).items():
            if holder not in facts.idle and holder in steps and steps[holder].action == "none":
                steps[holder] = replace(steps[holder], action="update", reason=reason)

    def _collisions(self, forecast: Forecast) -> Iterator[Refusal]:
        """Yield a refusal for each object that two instances would both create."""
        name = self._session.name
        claims = forecast.all_claims()
        future_holders: dict[str, str] = {}
        for instance_id in self._session.instances:
            for claim in claims[instance_id]:
                first = future_holders.setdefault(claim.key, instance_id)
                # If both claims are only in the state, the object is being handed from one to the
                # other.
                if first != instance_id and {first, instance_id} & forecast.claims.keys():
                    cause = (
                        f"'{name(first)}' and '{name(instance_id)}' would both make {claim.label}"
                    )
                    yield Refusal(instance_id, cause, "Give one of them another name or namespace.")

    def _refuse_empty_rotations(self, forecast: Forecast) -> None:
        for name in self._options.rotate:
            found = [forecast.results.get(instance_id) for instance_id in self._session.ids([name])]
            if all(result and not result.rotatable for result in found):
                raise Refused(
                    f"'{name}' has no generated secret to rotate",
                    "If the instance is not deployed, run the graph first. To change a secret "
                    "that is passed in its args, change that secret and run the graph.",
                )

    def _protect_dependents(self, forecast: Forecast) -> None:
        """Protect the dependents of each instance whose outputs change.

        Blocks the change if a deployed dependent failed to plan, and warns about dependents that
        are not selected.
        """
        session = self._session
        for source in [
            instance_id for instance_id, step in self._steps.items() if step.action == "update"
        ]:
            if source not in forecast.claims or not forecast.has_new_outputs(source):
                continue
            left_out = []
            for reader in sorted(session.store.records.keys() & session.dag.successors(source)):
                name = session.name(reader)
                if reader not in self._steps:
                    left_out.append(name)
                elif self._steps[reader].result == "failed":
                    why = (
                        f"{name} failed, and still uses the outputs that this update would "
                        f"change; to update anyway, pass `--only {session.name(source)}`"
                    )
                    self._block(source, why)
            if left_out:
                session.notify(
                    f"These instances keep using the old outputs of {session.name(source)} until "
                    f"they run: {', '.join(left_out)}. Pass --dependents to run them too."
                )


def deleted_objects(facts: PolicyInput, deletions: Deletions) -> tuple[ObjectChange, ...]:
    """Return a change for each object that the instances delete, and for the object's contents.

    An object whose data is moved elsewhere is listed as an update.
    """
    changes: dict[str, ObjectChange] = {}
    for lost in sorted(lost_objects(facts, deletions), key=lambda loss: bool(loss.container)):
        fields = lost.deletion.fields
        if lost.container:
            fields = (FieldChange("goes with", None, lost.container.object.label),)
        if lost.container or (lost.action == "delete" and lost.deletion.is_claimed):
            change = ObjectChange(lost.object.label, "delete", fields, lost.object.holds_data)
            changes.setdefault(lost.object.key, change)
    moved = (deletion.object for own in deletions.values() for deletion in own if deletion.is_moved)
    how = (FieldChange("data", None, "copied and verified before the old copy is deleted"),)
    return (*changes.values(), *(ObjectChange(content.label, "update", how) for content in moved))


def affected_instances(facts: PolicyInput, deletions: Deletions) -> dict[str, str]:
    """Return the other instances whose objects are inside the deleted ones, each with a reason."""
    return {
        lost.holder: f"{lost.object.label} is deleted with {lost.container.object.label}"
        for lost in lost_objects(facts, deletions)
        if lost.container and lost.holder and lost.holder != lost.instance
    }


def retention_warnings(
    facts: PolicyInput, instance_id: str, deletions: Iterable[Deletion]
) -> tuple[str, ...]:
    return tuple(
        f"{deletion.object.label} is left in place, and a later run that declares it adopts it "
        "again"
        for deletion in deletions
        if disposition_of(facts, instance_id, deletion) == "retained"
        and not deletion.object.is_backup
    )


def _forced(session: Session, options: Options, running: Dag) -> dict[str, str]:
    """Return the instances that the options force to run, each with the reason."""
    recreated = session.ids(options.recreate)
    reasons = dict.fromkeys(session.ids(options.only) or running, "forced") if options.force else {}
    for instance_id in recreated.intersection(session.store.records, session.instances):
        # Recreating an instance may also delete its dependents' objects.
        after = with_descendants(session.dag, [instance_id])
        reasons |= dict.fromkeys(after, f"{session.name(instance_id)} is recreated")
    if session.rollback:
        reasons |= dict.fromkeys(session.rollback.rerun, "run again on request")
    reasons |= dict.fromkeys(rotated_ids(session, options), "its secrets are regenerated")
    return reasons | dict.fromkeys(recreated, "recreated on request")


def _require_known_names(facts: PolicyInput, deletions: Deletions) -> None:
    """Raise if `--allow-data-loss` names neither an instance nor an object of the plan."""
    names = {name for instance_names in facts.names.values() for name in instance_names}
    objects = (loss.object for loss in policy.lost_objects(facts, deletions))
    exact = {name for content in objects for name in policy.object_names(facts, content)}
    for given in facts.consent.names:
        if given not in exact and not any(matches_instance_pattern(name, given) for name in names):
            raise Invalid(f"there is no instance {given!r}", suggest(given, names))
