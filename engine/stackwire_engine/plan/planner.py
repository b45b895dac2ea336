"""Makes a plan: foresees what each instance does, and has the policy review the deletions."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from stackwire import Invalid, suggest
from stackwire.graph.dag import dag_of, in_order, restricted, with_ancestors
from stackwire.graph.model import is_meant_by, particulars_of
from stackwire_engine.plan import policy
from stackwire_engine.plan.deletions import Inventory, foresee_destroys
from stackwire_engine.plan.exports import announced, export_changes, exports_lost
from stackwire_engine.plan.forecast import Forecast
from stackwire_engine.plan.plan import Plan, affected_instances, deleted_objects, retention_notes
from stackwire_engine.plan.policy import Consent, Deletions, Facts, Refusal
from stackwire_engine.plan.selection import SelectedInstances, as_deployed
from stackwire_engine.reporting.events import Refused, Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.worker.replies import Deletion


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
        deployed = as_deployed(session) if reasons else dag_of(())
        for each in dict.fromkeys([*in_order(restricted(deployed, reasons))[::-1], *reasons]):
            goes = each in selection.going
            steps[each] = session.step(each, "delete" if goes else "none", "planned", reasons[each])
            if doubt := goes and forecast.decider.settlements.doubt(each):
                self._block(each, str(doubt))

        going = [each for each in steps if each in selection.going and steps[each].ok]
        found = {each: own for each, own in forecast.deletions.items() if steps[each].ok}
        found |= foresee_destroys(session, self._resolver, going)
        if any(found.values()):
            self._survey_the_rest(forecast, selection)
        inventory = Inventory(session, forecast.kept_keys())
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
            steps=announced(steps, exports),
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

    def _spare(self, facts: Facts, deletions: dict[str, tuple[Deletion, ...]]) -> Facts:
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
        inventory: Inventory,
        readers: Mapping[str, Collection[str]],
    ) -> Facts:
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
        is_disposable = particulars_of(session.graph).is_disposable
        return Facts(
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

    def _describe(self, facts: Facts, instance_id: str, deletions: tuple[Deletion, ...]) -> None:
        """Put an instance's deletions into its step, and into the steps of those they affect."""
        steps = self._steps
        step = steps[instance_id]
        own = {instance_id: deletions}
        deleted = deleted_objects(facts, own)
        is_recreated = instance_id in self._recreated
        changes = deleted + step.changes if is_recreated else step.changes + deleted
        warnings = [*retention_notes(facts, instance_id, deletions)]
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


def _require_known_names(facts: Facts, deletions: Deletions) -> None:
    """Raise if `--allow-data-loss` names neither an instance nor an object of the plan."""
    names = {name for each in facts.names.values() for name in each}
    objects = (each.object for each in policy.lost_objects(facts, deletions))
    exact = {name for each in objects for name in policy.object_names(facts, each)}
    for given in facts.consent.names:
        if given not in exact and not any(is_meant_by(name, given) for name in names):
            raise Invalid(f"there is no instance {given!r}", suggest(given, names))
