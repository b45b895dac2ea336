"""Makes a plan: foresees what each instance does, and has the policy review the deletions."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from stackwire import Busy, Deferred, Invalid, StackwireError, suggest
from stackwire.contract.claim import ReadCache
from stackwire.contract.context import ProgramResult
from stackwire.contract.imported import ImportUnit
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
from stackwire_engine.session.resolver import Resolver, target_of
from stackwire_engine.session.session import GraphState, Session
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.protocol import Deletion, DiscoveryJob, PreviewJob, Reply

# MERGED stackwire_engine.plan.forecast: Foresees each instance in turn. Unknown values flow along the wires.


class Forecast:
    """What is learnt about the instances while a plan is made. Threads add to it, one each."""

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
        """The instances that will change, and those that come after them."""
        self.decider = Decider(session, resolver, options)
        self.forcing = _forced(session, options, running)
        """Why an instance runs even if it is unchanged."""
        self.results: dict[str, ProgramResult] = {}
        self.outputs: dict[str, Tree] = {}
        self.claims: dict[str, tuple[StoredClaim, ...]] = {}
        """Of the instances whose programs have been run."""
        self.unchecked: dict[str, str] = {}
        """Why an instance's live objects could not be read."""
        self.orphans: list[str] = []
        self.reviewed: dict[str, str] = {}
        """The fingerprint with which each running instance was surveyed or previewed."""
        self.deletions: dict[str, tuple[Deletion, ...]] = {}

    def foresee_running(self) -> dict[str, Step]:
        session = self._session
        to_run = (each for each in self._running if not session.is_kept(each))
        self._resolver.read_secrets(session.instances[each] for each in to_run)
        return session.phase("plan", self._running, self.foresee, self.decider.usual_action)

    def kept_keys(self) -> set[str]:
        return {claim.key for own in self.claims.values() for claim in own if claim.is_kept}

    def foresee(self, instance_id: str) -> Step:
        """Plan an instance whose sources have had their turn."""
        session = self._session
        sources = list(session.dag.predecessors(instance_id))
        if unplanned := [each for each in sources if each not in self.outputs]:
            reason = f"waits for {session.name(unplanned[0])}"
            return session.step(instance_id, "deferred", "planned", reason)
        follows_change = not self._pending.isdisjoint(sources)
        if follows_change:
            self._pending.add(instance_id)
        try:
            return self._planned(instance_id, follows_change)
        except Deferred as error:
            # Any instance that is still to run may bring what is missing, but only one that is
            # wired to this one runs first.
            # What an import waits for is another graph's run.
            if follows_change or session.instances[instance_id].unit is ImportUnit:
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
        """Return the instances that were not got to, and whose recorded claims may be outdated."""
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
        return [each for each in session.instances if each in in_doubt and each not in self.outputs]

    def all_claims(self) -> dict[str, tuple[StoredClaim, ...]]:
        """Return every instance's claims. The foreseen come last, as they count for more."""
        records = self._session.store.records
        recorded = {
            each: tuple(records[each].holdings.claims) if each in records else ()
            for each in self._session.instances
            if each not in self.claims
        }
        return recorded | self.claims

    def _planned(self, instance_id: str, follows_change: bool) -> Step:
        drifted = self._drift(instance_id, follows_change)
        forcing = self.forcing.get(instance_id, "")
        decision = self.decider.decide(instance_id, self.outputs, forcing)
        is_settled = decision.action == "none" or not self.decider.may_delete(instance_id)
        if decision.result and is_settled:
            return self._concluded(instance_id, decision, decision.result)
        self._pending.add(instance_id)
        reply = self._run_program(instance_id, decision, follows_change)
        self.claims[instance_id] = tuple(reply.claims)
        self.orphans += reply.orphans
        if instance_id in self._running:
            self.reviewed[instance_id] = decision.call.spec.fingerprint
            self.deletions[instance_id] = reply.deletions
            for each in self.decider.may_go_with(instance_id, reply.deletions):
                self.forcing.setdefault(each, f"{self._session.name(instance_id)} is replaced")
        self._resolver.foresee(instance_id, reply.result.outputs)
        step = self._concluded(instance_id, decision, reply.result)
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
            and (self._resolver.has_made_credentials(inputs) or self._has_parent(instance_id)),
        )
        job = self.decider.job(target, decision)
        needs_pulumi = runs and (self._diffs or self.decider.needs_guarding(instance_id))
        kind = PreviewJob if needs_pulumi else DiscoveryJob
        return session.perform(kind(job.target, job.call, job.flags)).raise_if_failed()

    def _has_parent(self, instance_id: str) -> bool:
        """Whether it is reached through another instance's objects, as a database is."""
        claims = self._session.store.claims_of(instance_id)
        return any(each.parent_key and not each.is_backup for each in claims)

    def _drift(self, instance_id: str, follows_change: bool) -> tuple[ObjectChange, ...]:
        """Look at the instance's live objects, and have the instance run if they have drifted."""
        session = self._session
        refreshes = self._options.refresh
        is_rotation = self._options.rotate and self._options.only  # That repairs nothing.
        if (
            self._options.no_refresh
            or is_rotation
            or instance_id not in self._running
            or session.is_kept(instance_id)
        ):
            return ()
        if refreshes and follows_change and self._has_parent(instance_id):
            self.forcing[instance_id] = "its server changes"
            return ()
        try:
            drifted = drift_of(
                session, self._resolver, instance_id, self._reads, asks_providers=refreshes
            )
        except (Busy, Refused):
            raise
        except StackwireError as error:
            inputs = self._resolver.inputs(session.instances[instance_id], self.outputs.__getitem__)
            if follows_change and self._resolver.has_made_credentials(inputs):
                self.forcing[instance_id] = (
                    "it cannot be checked for drift until its sources have run"
                )
            elif refreshes:
                raise
            else:
                self.unchecked[instance_id] = error.cause
            return ()
        if drifted:
            self.forcing[instance_id] = describe_drift(drifted)
        return drifted

    def _concluded(self, instance_id: str, decision: Decision, result: ProgramResult) -> Step:
        self.results[instance_id] = result
        self.outputs[instance_id] = result.outputs
        step = step_from_result(self._session, instance_id, decision, "planned", result)
        kept = self.decider.kept_secrets(instance_id, result)
        return replace(step, warnings=step.warnings + kept)


def _forced(session: Session, options: Options, running: Dag) -> dict[str, str]:
    """Return the instances that the options force to run, each with the reason."""
    recreated = session.ids(options.recreate)
    reasons = dict.fromkeys(session.ids(options.only) or running, "forced") if options.force else {}
    for instance_id in recreated.intersection(session.store.records, session.instances):
        # The objects of its descendants may go with it.
        after = with_descendants(session.dag, [instance_id])
        reasons |= dict.fromkeys(after, f"{session.name(instance_id)} is recreated")
    if session.way_back:
        reasons |= dict.fromkeys(session.way_back.rerun, "run again on request")
    reasons |= dict.fromkeys(rotated_ids(session, options), "its secrets are made anew")
    return reasons | dict.fromkeys(recreated, "recreated on request")


# MERGED stackwire_engine.plan.plan: Plans: finished values that say what a command would do. Instances go by id.


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a run, a rollback or a destroy would do."""

    options: Options
    dag: Dag
    """The instances that run. A destroy has none."""
    steps: Mapping[str, Step]
    facts: PolicyInput
    inventory: ObjectIndex
    deletions: Deletions
    """Of the instances that are not blocked."""
    collisions: tuple[Refusal, ...]
    """The objects that two instances would make."""
    refusals: tuple[Refusal, ...]
    data_loss: tuple[DataLoss, ...]
    forecast: Forecast
    deferred: Sequence[str]
    """The instances that can be planned only once the run gets to them. Deletions wait for them."""
    exports: Sequence[ExportChange]

    def outcome(self, roster: GraphState, steps: Mapping[str, Step]) -> Outcome:
        return replace(roster.outcome(steps), data_loss=self.data_loss)

    def with_unchecked(self, roster: GraphState, outcome: Outcome) -> Outcome:
        """Fail the skipped instances that could not be checked for drift.

        This comes last, so that a server that is down holds up no change of another instance.
        """
        steps = dict(outcome.instances)
        for instance_id, cause in self.forecast.unchecked.items():
            step = steps.get(roster.name(instance_id))
            if step and step.ok and step.action == "none":
                reason = f"it cannot be checked for drift: {cause}\n--no-refresh skips the check."
                steps[step.instance] = replace(step, result="failed", reason=reason)
        return replace(outcome, instances=steps)

    def lost_keys(self) -> set[str]:
        return {each.object.key for each in lost_objects(self.facts, self.deletions)}

    def retained(self) -> Iterator[str]:
        """Yield the keys of the objects that are left in place."""
        for instance_id, own in self.deletions.items():
            fates = ((each.key, disposition_of(self.facts, instance_id, each)) for each in own)
            yield from (key for key, fate in fates if fate == "retained")


def deleted_objects(facts: PolicyInput, deletions: Deletions) -> tuple[ObjectChange, ...]:
    """List the claimed objects that are deleted, and the contents that go with them."""
    changes: dict[str, ObjectChange] = {}
    for lost in sorted(lost_objects(facts, deletions), key=lambda each: bool(each.container)):
        fields = lost.deletion.fields
        if lost.container:
            fields = (FieldChange("goes with", None, lost.container.object.label),)
        if lost.container or (lost.action == "delete" and lost.deletion.is_claimed):
            change = ObjectChange(lost.object.label, "delete", fields, lost.object.holds_data)
            changes.setdefault(lost.object.key, change)
    moved = (each.object for own in deletions.values() for each in own if each.is_moved)
    how = (FieldChange("data", None, "copied and verified before the old copy goes"),)
    return (*changes.values(), *(ObjectChange(each.label, "update", how) for each in moved))


def affected_instances(facts: PolicyInput, deletions: Deletions) -> dict[str, str]:
    """Return the other instances whose objects go with these objects, each with the reason."""
    return {
        lost.holder: f"{lost.object.label} goes with {lost.container.object.label}"
        for lost in lost_objects(facts, deletions)
        if lost.container and lost.holder and lost.holder != lost.instance
    }


def retention_warnings(
    facts: PolicyInput, instance_id: str, deletions: Iterable[Deletion]
) -> tuple[str, ...]:
    return tuple(
        f"{each.object.label} is left in place, and a run that declares it takes it back"
        for each in deletions
        if disposition_of(facts, instance_id, each) == "retained" and not each.object.is_backup
    )


# MERGED stackwire_engine.plan.planner: Makes a plan: foresees what each instance does, and has the policy review the deletions.


class Planner:
    """Plans a run, a rollback or a destroy. They differ only in their selection."""

    def __init__(self, session: Session, resolver: Resolver, options: Options) -> None:
        self._session = session
        self._resolver = resolver
        self._options = options
        self._recreated = session.ids(options.recreate) & session.store.records.keys()
        self._steps: dict[str, Step] = {}

    def plan(self, selection: SelectedInstances, *, diffs: bool = False) -> Plan:
        """With `diffs` Pulumi previews every change, and else only those that may lose data."""
        session = self._session
        steps = self._steps
        dag = selection.running
        if self._options.refresh and self._options.no_refresh:
            raise Invalid("--refresh and --no-refresh contradict each other", "Give only one.")
        if self._options.move_data and self._recreated:
            raise Invalid(
                "--recreate could delete data before --move-data copies it", "Use two runs."
            )
        forecast = Forecast(session, self._resolver, self._options, dag, diffs=diffs)
        if dag:
            steps |= forecast.foresee_running()
            self._refuse_idle_rotations(forecast)
            self._look_after_readers(forecast)
        reasons = {**selection.going, **selection.staying}
        deployed = deployed_dag(session) if reasons else dag_of(())
        for each in dict.fromkeys([*in_order(restricted(deployed, reasons))[::-1], *reasons]):
            goes = each in selection.going
            steps[each] = session.step(each, "delete" if goes else "none", "planned", reasons[each])
            if doubt := goes and forecast.decider.settlements.doubt(each):
                self._block(each, str(doubt))

        going = [each for each in steps if each in selection.going and steps[each].ok]
        found = {each: own for each, own in forecast.deletions.items() if steps[each].ok}
        found |= plan_destroy_deletions(session, self._resolver, going)
        if any(found.values()):
            self._survey_the_rest(forecast, selection)
        inventory = ObjectIndex(session, forecast.kept_keys())
        emptied = {*going, *self._recreated}
        deletions = {each: inventory.completed(each, found[each], emptied) for each in found}
        readers = {each: set(deployed.successors(each)).difference(dag) for each in going}
        facts = self._facts(forecast, selection, inventory, readers)
        _require_known_names(facts, deletions)
        if selection.spares:
            facts = self._spare(facts, deletions)
        refusals = policy.review(facts, deletions)
        data_loss = policy.data_losses(facts, deletions)
        for refusal in refusals:
            if not refusal.stops_command:
                self._block(refusal.instance, f"{refusal.cause}\n{refusal.remedy}".strip())
        deletions = {each: own for each, own in deletions.items() if steps[each].ok}
        for instance_id, own in deletions.items():
            self._describe(facts, instance_id, own)

        is_destroy = selection.is_destroy
        outputs = forecast.outputs
        exports = [
            *(exports_lost(session, going) if is_destroy else export_changes(session, outputs))
        ]
        return Plan(
            options=self._options,
            dag=dag,
            steps=with_export_changes(steps, exports),
            facts=replace(facts, going=[each for each in facts.going if each in deletions]),
            inventory=inventory,
            deletions=deletions,
            collisions=() if is_destroy else tuple(self._collisions(forecast)),
            refusals=tuple(each for each in refusals if each.stops_command),
            data_loss=tuple(data_loss),
            forecast=forecast,
            deferred=[each for each in dag and forecast.unplanned() if each not in facts.idle],
            exports=exports,
        )

    def _block(self, instance_id: str, reason: str) -> None:
        step = self._steps[instance_id]
        self._steps[instance_id] = replace(step, result="blocked", reason=reason)

    def _spare(self, facts: PolicyInput, deletions: dict[str, tuple[Deletion, ...]]) -> PolicyInput:
        """Let each instance stay that the policy would not let go without consent."""
        going = {each: deletions[each] for each in facts.going}
        while refusals := policy.review(replace(facts, going=going, consent=Consent()), going):
            spared = refusals[0].instance
            del going[spared], deletions[spared]
            step = self._steps[spared]
            reason = f"{step.reason}, but {refusals[0].cause}"
            self._steps[spared] = replace(step, action="none", reason=reason)
        return replace(facts, going=list(going))

    def _survey_the_rest(self, forecast: Forecast, selection: SelectedInstances) -> None:
        """Foresee the instances that do not run, since they may want what would be deleted.

        An edited instance that is destroyed may have a `keep` that is not deployed yet.
        """
        session = self._session
        edited = [
            each
            for each in session.instances.keys() & selection.going
            if any(it.holds_data or it.is_container for it in session.store.claims_of(each))
            and not forecast.decider.is_as_deployed(session.instances[each])
        ]
        rest = with_ancestors(session.dag, [*selection.wanted, *edited]) - set(selection.running)
        session.for_each(restricted(session.dag, rest), forecast.foresee)

    def _facts(
        self,
        forecast: Forecast,
        selection: SelectedInstances,
        inventory: ObjectIndex,
        readers: Mapping[str, Collection[str]],
    ) -> PolicyInput:
        """`readers` has a key for each instance that goes."""
        session = self._session
        options = self._options
        known = [*session.instances, *session.departed()]
        running = {each for each in selection.running if self._steps[each].ok}
        idle = {each for each in selection.wanted if each not in running or session.is_kept(each)}
        users: dict[str, str] = {}
        for instance_id in selection.wanted:
            result = forecast.results.get(instance_id) or session.completion(instance_id)
            users |= dict.fromkeys(result.looked_up if result else (), instance_id)
        # While an instance is in the file, its objects are its own, whatever the others would make.
        is_in_doubt = idle and not (selection.is_destroy and session.instances.keys() >= {*readers})
        claims = [each for each in forecast.all_claims().items() if each[0] in selection.wanted]
        is_disposable = graph_metadata_of(session.graph).is_disposable
        return PolicyInput(
            owner=session.owner,
            names={each: session.names(each) for each in known},
            consent=Consent(options.allow_data_loss, options.accept_rebuilt, is_disposable),
            is_destroy=selection.is_destroy,
            going=list(readers),
            recreated=self._recreated,
            protected=set(filter(session.is_protected, known)),
            holders={key: holder for key, (holder, _) in inventory.claims.items()},
            parts={key for key, (_, claim) in inventory.claims.items() if claim.part_of},
            makers={claim.key: each for each, own in claims for claim in own},
            users=users,
            readers=readers,
            idle=idle,
            unplanned=sorted(idle.intersection(forecast.unplanned() if is_in_doubt else ())),
            damaged=list(session.store.damaged),
        )

    def _describe(
        self, facts: PolicyInput, instance_id: str, deletions: tuple[Deletion, ...]
    ) -> None:
        """Put an instance's deletions into its step, and into the steps of those they affect."""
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
            warnings.append("its generated secrets go with it, and no rollback brings them back")
        steps[instance_id] = replace(step, changes=changes, warnings=(*step.warnings, *warnings))
        for holder, reason in affected_instances(facts, own).items():
            if holder not in facts.idle and holder in steps and steps[holder].action == "none":
                steps[holder] = replace(steps[holder], action="update", reason=reason)

    def _collisions(self, forecast: Forecast) -> Iterator[Refusal]:
        """Yield a refusal for each object that two instances would make."""
        name = self._session.name
        claims = forecast.all_claims()
        makers: dict[str, str] = {}
        for instance_id in self._session.instances:
            for claim in claims[instance_id]:
                first = makers.setdefault(claim.key, instance_id)
                # If only the state has both claims, a handover is under way.
                if first != instance_id and {first, instance_id} & forecast.claims.keys():
                    cause = (
                        f"'{name(first)}' and '{name(instance_id)}' would both make {claim.label}"
                    )
                    yield Refusal(instance_id, cause, "Give one of them another name or namespace.")

    def _refuse_idle_rotations(self, forecast: Forecast) -> None:
        for name in self._options.rotate:
            found = [forecast.results.get(each) for each in self._session.ids([name])]
            if all(each and not each.rotatable for each in found):
                raise Refused(
                    f"'{name}' has no generated secret to make anew",
                    "Run the graph first, if it is not deployed. "
                    "To change a secret that it is given, change that and run the graph.",
                )

    def _look_after_readers(self, forecast: Forecast) -> None:
        """Block a change of outputs if a deployed reader has failed, and name those left out."""
        session = self._session
        for source in [each for each, step in self._steps.items() if step.action == "update"]:
            if source not in forecast.claims or not forecast.has_new_outputs(source):
                continue
            left_out = []
            for reader in sorted(session.store.records.keys() & session.dag.successors(source)):
                name = session.name(reader)
                if reader not in self._steps:
                    left_out.append(name)
                elif self._steps[reader].result == "failed":
                    why = f"{name} failed, and still uses what this would change; --only overrides"
                    self._block(source, why)
            if left_out:
                session.notify(
                    f"These go on using the old values of {session.name(source)} until they run: "
                    f"{', '.join(left_out)}. --dependents runs them too."
                )


def _require_known_names(facts: PolicyInput, deletions: Deletions) -> None:
    """Raise if `--allow-data-loss` names neither an instance nor an object of the plan."""
    names = {name for each in facts.names.values() for name in each}
    objects = (each.object for each in policy.lost_objects(facts, deletions))
    exact = {name for each in objects for name in policy.object_names(facts, each)}
    for given in facts.consent.names:
        if given not in exact and not any(matches_instance_pattern(name, given) for name in names):
            raise Invalid(f"there is no instance {given!r}", suggest(given, names))
