"""Makes a plan: foresees what each instance does, and has the policy review the deletions."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from stackwire import Invalid, StackwireError, suggest
from stackwire.graph.dag import (
    Dag,
    dag_of,
    frozen,
    in_order,
    restricted,
    with_ancestors,
    with_descendants,
)
from stackwire.graph.model import is_meant_by, particulars_of, refuse_open_vars
from stackwire_engine.plan import policy, selection
from stackwire_engine.plan.deletions import Inventory, foresee_destroys
from stackwire_engine.plan.exports import announced, export_changes, exports_lost
from stackwire_engine.plan.forecast import Forecast
from stackwire_engine.plan.plan import Plan, affected_instances, deleted_objects
from stackwire_engine.plan.policy import Consent, Deletions, Facts, Refusal
from stackwire_engine.reporting.events import Refused, Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.replies import Deletion

_NOT_IN_REVISION = "not in that revision"


def plan_run(session: Session, resolver: Resolver, options: Options, *, diffs: bool) -> Plan:
    """Plan a run. With `diffs` Pulumi previews every change, else only those that may lose data."""
    planner = _Planner.running(session, resolver, options, diffs=diffs)
    named = session.ids(options.only)
    departed = session.departed()
    going = [each for each in departed if options.prune and (not named or each in named)]
    staying = {each: "left the file; --prune destroys it" for each in departed if each not in going}
    return planner.plan(dict.fromkeys(going, "left the file"), staying)


def plan_rollback(
    session: Session,
    resolver: Resolver,
    options: Options,
    *,
    diffs: bool,
    newer: Collection[str],
    adopters: Collection[str],
) -> Plan:
    """Plan the run of an earlier graph, which lacks the `newer` instances.

    Without `prune`, a newer instance goes only if a later run could make all of it again.
    """
    planner = _Planner.running(session, resolver, options, diffs=diffs)
    spared = {} if options.prune else planner.spared(newer, adopters)
    going = {each: _NOT_IN_REVISION for each in newer if each not in spared}
    staying = {each: f"{_NOT_IN_REVISION}, but {why}" for each, why in spared.items()}
    return planner.plan(going, staying)


def plan_destroy(session: Session, resolver: Resolver, options: Options) -> Plan:
    """Plan the run of an empty graph, or of the graph without the instances in `only`."""
    deployed = selection.as_deployed(session)
    named = session.ids(options.only) or {*session.instances, *deployed}
    selected = with_descendants(deployed, named) if options.dependents else named
    going = {
        each: "asked for" if each in named else "depends on what is destroyed"
        for each in deployed
        if each in selected
    }
    for instance_id in going:
        try:
            resolver.credentials(instance_id, None)
        except Refused:
            raise  # The cluster has become another.
        except StackwireError:
            pass  # A cluster that is only out of reach fails its own instances, later.
    absent = {each: "not deployed" for each in session.instances if each in named - going.keys()}
    planner = _Planner(session, resolver, options, dag_of(()), diffs=False, excluded=selected)
    return planner.plan(going, absent)


class _Planner:
    def __init__(
        self,
        session: Session,
        resolver: Resolver,
        options: Options,
        dag: Dag,
        *,
        diffs: bool,
        excluded: Collection[str] = (),
    ) -> None:
        """`dag` has the instances that run. A destroy treats the `excluded` as not in the file."""
        self._session = session
        self._resolver = resolver
        self._options = options
        self._dag = frozen(dag)
        self._is_destroy = bool(excluded)
        self._wanted = [each for each in session.instances if each not in excluded]
        self._recreated = frozenset(session.ids(options.recreate))
        self._forecast = Forecast(
            session, resolver, options, self._dag, self._forcing(), diffs=diffs
        )
        self._steps: dict[str, Step] = {}
        self._destroys: dict[str, tuple[Deletion, ...]] = {}

    @classmethod
    def running(
        cls, session: Session, resolver: Resolver, options: Options, *, diffs: bool
    ) -> "_Planner":
        """Return a planner that has foreseen the instances that run."""
        refuse_open_vars(session.graph)
        only = [*options.only, *options.recreate, *options.rotate] if options.only else []
        dag = selection.to_run(session, only, options.dependents)
        planner = cls(session, resolver, options, dag, diffs=diffs)
        forecast = planner._forecast
        resolver.read_secrets(session.instances[each] for each in dag if not session.is_kept(each))
        planner._steps = session.phase("plan", dag, forecast.foresee, forecast.decider.usual_action)
        planner._refuse_idle_rotations()
        planner._look_after_readers()
        return planner

    def plan(self, going: Mapping[str, str], staying: Mapping[str, str]) -> Plan:
        """Finish the plan. Both maps give the reason for each instance that does not run."""
        session = self._session
        forecast = self._forecast
        order = in_order(restricted(selection.as_deployed(session), going))[::-1] if going else []
        for instance_id in order:
            doubt = forecast.decider.settlements.doubt(instance_id)
            self._steps[instance_id] = session.step(
                instance_id,
                "delete",
                "blocked" if doubt else "planned",
                str(doubt or going[instance_id]),
            )
        self._steps |= {
            each: session.step(each, "none", "planned", why) for each, why in staying.items()
        }

        facts, inventory, deletions = self._gather([each for each in order if self._steps[each].ok])
        _require_known_names(facts, deletions)
        refusals = policy.review(facts, deletions)
        data_loss = policy.data_losses(facts, deletions)
        for refusal in (each for each in refusals if not each.stops_command):
            reason = str(StackwireError(refusal.cause, refusal.remedy))
            self._steps[refusal.instance] = replace(
                self._steps[refusal.instance], result="blocked", reason=reason
            )
        deletions = {each: own for each, own in deletions.items() if self._steps[each].ok}
        for instance_id in deletions:
            self._describe(facts, instance_id, deletions)

        exports = tuple(
            exports_lost(session, order)
            if self._is_destroy
            else export_changes(session, forecast.outputs)
        )
        unplanned = forecast.unplanned() if self._dag else ()
        return Plan(
            options=self._options,
            dag=self._dag,
            steps=announced(self._steps, exports),
            facts=replace(facts, going=[each for each in facts.going if each in deletions]),
            inventory=inventory,
            deletions=deletions,
            collisions=tuple(self._collisions()),
            refusals=tuple(each for each in refusals if each.stops_command),
            data_loss=tuple(data_loss),
            claims=forecast.all_claims(),
            reviewed=forecast.reviewed,
            forcing=forecast.forcing,
            deferred=tuple(each for each in unplanned if each not in facts.idle),
            same_outputs=frozenset(
                each for each in forecast.claims if not forecast.has_new_outputs(each)
            ),
            exports=exports,
        )

    def spared(self, newer: Collection[str], adopters: Collection[str]) -> dict[str, str]:
        """Return the instances that a rollback leaves although its graph lacks them, with why."""
        store = self._session.store
        spared = {}
        for each in newer:
            record = store.records.get(each)
            if each in store.damaged or (record and record.cut_off):
                spared[each] = "its objects are not known"
            elif each in adopters:
                spared[each] = "it has adopted objects; --prune destroys it"
            elif record and record.holds_generated_secrets:
                spared[each] = "it holds generated secrets; --prune destroys it"
        while True:
            facts, _, deletions = self._gather([each for each in newer if each not in spared])
            refusals = policy.review(
                replace(facts, consent=Consent()), {each: deletions[each] for each in facts.going}
            )
            if not refusals:
                return spared
            spared |= {each.instance: each.cause for each in reversed(refusals)}

    def _gather(self, going: Collection[str]) -> tuple[Facts, Inventory, Deletions]:
        """Collect what the policy needs, if these instances are destroyed."""
        session = self._session
        forecast = self._forecast
        unseen = [each for each in going if each not in self._destroys]
        self._destroys |= foresee_destroys(session, self._resolver, unseen)
        found = {each: own for each, own in forecast.deletions.items() if self._steps[each].ok}
        found |= {each: self._destroys[each] for each in going}
        if any(found.values()):
            self._survey_the_rest(going)
        kept = {claim.key for own in forecast.claims.values() for claim in own if claim.is_kept}
        inventory = Inventory(session, kept)
        deletions = {
            each: inventory.completed(
                each, own, is_emptied=each in going or each in self._recreated
            )
            for each, own in found.items()
        }
        return self._facts(going, inventory), inventory, deletions

    def _survey_the_rest(self, going: Collection[str]) -> None:
        """Foresee the instances that do not run, since they may want what would be deleted.

        An edited instance that is destroyed may have a `keep` that is not deployed yet.
        """
        session = self._session
        edited = [
            each
            for each in session.instances.keys() & set(going)
            if any(claim.holds_data for claim in session.store.claims_of(each))
            and not self._forecast.decider.is_as_deployed(session.instances[each])
        ]
        rest = with_ancestors(session.dag, [*self._wanted, *edited]) - {
            *self._dag,
            *self._forecast.outputs,
        }
        session.for_each(restricted(session.dag, rest), self._forecast.foresee)

    def _facts(self, going: Collection[str], inventory: Inventory) -> Facts:
        session = self._session
        forecast = self._forecast
        records = session.store.records
        known = [*session.instances, *session.departed()]
        running = {each for each in self._dag if self._steps[each].ok and not session.is_kept(each)}
        idle = set(self._wanted) - running
        users: dict[str, str] = {}
        for instance_id in self._wanted:
            result = forecast.results.get(instance_id) or session.completion(instance_id)
            users |= dict.fromkeys(result.looked_up if result else (), instance_id)
        # While an instance is in the file, its objects are its own, whatever the others would make.
        is_in_doubt = idle and not (self._is_destroy and session.instances.keys() >= set(going))
        deployed = selection.as_deployed(session) if going else dag_of(())
        new = {
            session.unit_type(each): each for each in reversed(self._wanted) if each not in records
        }
        return Facts(
            owner=session.owner,
            names={each: session.names(each) for each in known},
            consent=Consent(
                names=self._options.allow_data_loss,
                accept_rebuilt=self._options.accept_rebuilt,
                is_disposable=particulars_of(session.graph).is_disposable,
            ),
            is_destroy=self._is_destroy,
            going=going,
            recreated=self._recreated & records.keys(),
            protected={each for each in records if session.is_protected(each)},
            holders={key: holder for key, (holder, _) in inventory.claims.items()},
            parts={key for key, (_, claim) in inventory.claims.items() if claim.part_of},
            makers={claim.key: each for each, own in self._wanted_claims() for claim in own},
            users=users,
            readers={each: set(deployed.successors(each)) - set(self._dag) for each in going},
            successors={
                each: new[unit] for each in going if (unit := session.unit_type(each)) in new
            },
            idle=idle,
            unplanned=[
                each for each in (forecast.unplanned() if is_in_doubt else ()) if each in idle
            ],
            damaged=list(session.store.damaged),
        )

    def _wanted_claims(self) -> list[tuple[str, tuple[StoredClaim, ...]]]:
        wanted = set(self._wanted)
        return [each for each in self._forecast.all_claims().items() if each[0] in wanted]

    def _describe(self, facts: Facts, instance_id: str, deletions: Deletions) -> None:
        """Put an instance's deletions into its step, and into the steps of those they affect."""
        steps = self._steps
        step = steps[instance_id]
        own = {instance_id: deletions[instance_id]}
        deleted = deleted_objects(facts, own)
        changes = (
            deleted + step.changes if instance_id in self._recreated else step.changes + deleted
        )
        warnings = [
            f"{each.object.label} is left in place, and this graph's next run takes it back"
            for each in deletions[instance_id]
            if each.object.is_kept
            and not each.object.is_backup
            and policy.is_retained(facts, instance_id, each)
            and not policy.is_handed_over(facts, instance_id, each)
        ]
        record = self._session.store.records.get(instance_id)
        if (
            deleted
            and step.left_the_file
            and not self._is_destroy
            and record
            and record.holds_generated_secrets
        ):
            warnings.append("its generated secrets go with it, and no rollback brings them back")
        steps[instance_id] = replace(step, changes=changes, warnings=(*step.warnings, *warnings))
        for holder, reason in affected_instances(facts, own).items():
            if holder in self._dag and steps[holder].ok and steps[holder].action == "none":
                steps[holder] = replace(steps[holder], action="update", reason=reason)

    def _collisions(self) -> Iterator[Refusal]:
        """Yield a refusal for each object that two instances would make."""
        name = self._session.name
        makers: dict[str, str] = {}
        for instance_id, claims in self._wanted_claims() if self._dag else ():
            for claim in claims:
                first = makers.setdefault(claim.key, instance_id)
                # If only the state has both claims, a handover is under way.
                if first != instance_id and {first, instance_id} & self._forecast.claims.keys():
                    both = " and ".join(
                        f"'{name(each)}'" for each in self._wanted if each in (first, instance_id)
                    )
                    remedy = "Give one of them another name or namespace."
                    yield Refusal(instance_id, f"{both} would both make {claim.label}", remedy)

    def _forcing(self) -> dict[str, str]:
        """Return the instances that the options force to run, each with the reason."""
        session = self._session
        reasons: dict[str, str] = {}
        if self._options.force:
            reasons = dict.fromkeys(session.ids(self._options.only) or self._dag, "forced")
        for instance_id in self._recreated.intersection(session.store.records, session.instances):
            # The objects of its descendants may go with it.
            after = with_descendants(session.dag, [instance_id])
            reasons |= dict.fromkeys(after, f"{session.name(instance_id)} is recreated")
        if session.way_back:
            reasons |= dict.fromkeys(session.way_back.rerun, "run again on request")
        reasons |= dict.fromkeys(session.ids(self._options.rotate), "its secrets are made anew")
        return reasons | dict.fromkeys(self._recreated, "recreated on request")

    def _refuse_idle_rotations(self) -> None:
        for name in self._options.rotate:
            found = [self._forecast.results.get(each) for each in self._session.ids([name])]
            if all(each and not each.rotatable for each in found):
                raise Refused(
                    f"'{name}' has no generated secret to make anew",
                    "Run the graph first, if it is not deployed. "
                    "To change a secret that it is given, change that and run the graph.",
                )

    def _look_after_readers(self) -> None:
        """Block a change of outputs if a deployed reader has failed, and name those left out."""
        session = self._session
        steps = self._steps
        for source in self._dag:
            is_changing = steps[source].action == "update" and source in self._forecast.claims
            if not (is_changing and self._forecast.has_new_outputs(source)):
                continue
            readers = [
                each for each in session.dag.successors(source) if each in session.store.records
            ]
            for reader in (
                each for each in readers if each in steps and steps[each].result == "failed"
            ):
                name = session.name(reader)
                reason = f"{name} failed, and still uses what this would change; --only overrides"
                steps[source] = replace(steps[source], result="blocked", reason=reason)
            if left_out := [session.name(each) for each in readers if each not in self._dag]:
                session.notify(
                    f"These go on using the old values of {session.name(source)} until they run: "
                    f"{', '.join(left_out)}. --dependents runs them too."
                )


def _require_known_names(facts: Facts, deletions: Deletions) -> None:
    """Raise if `--allow-data-loss` names neither an instance nor an object of the plan."""
    if not facts.consent.names:
        return
    names = [name for each in facts.names.values() for name in each]
    objects = [each.object for own in deletions.values() for each in own]
    objects += (each.object for each in policy.lost_objects(facts, deletions))
    exact = {name for each in objects for name in policy.object_names(facts, each)}
    for given in facts.consent.names:
        if given not in exact and not any(is_meant_by(name, given) for name in names):
            raise Invalid(f"there is no instance {given!r}", suggest(given, set(names)))
