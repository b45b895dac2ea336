"""Foresees each instance in turn. Unknown values flow along the wires."""

from dataclasses import replace

from stackwire import Busy, Deferred, StackwireError
from stackwire.contract.context import ProgramResult
from stackwire.contract.imported import ImportUnit
from stackwire.contract.read_cache import ReadCache
from stackwire.graph.dag import Dag, in_order, with_descendants
from stackwire.values.tree import Tree
from stackwire_engine.plan.decisions import Decider, Decision, concluded
from stackwire_engine.plan.drift import drift_of, summary_of, with_repairs
from stackwire_engine.plan.selection import rotated_ids
from stackwire_engine.reporting.events import ObjectChange, Refused, Started, Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.session.targets import target_of
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.job import PreviewJob, SurveyJob
from stackwire_engine.worker.replies import Deletion, Reply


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
            is_only_asked=not runs,
            way_may_open=follows_change
            and (self._resolver.has_made_credentials(inputs) or self._has_parent(instance_id)),
        )
        job = self.decider.job(target, decision)
        needs_pulumi = runs and (self._diffs or self.decider.needs_guarding(instance_id))
        kind = PreviewJob if needs_pulumi else SurveyJob
        return session.perform(kind(job.target, job.call, job.flags)).unless_failed()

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
            self.forcing[instance_id] = summary_of(drifted)
        return drifted

    def _concluded(self, instance_id: str, decision: Decision, result: ProgramResult) -> Step:
        self.results[instance_id] = result
        self.outputs[instance_id] = result.outputs
        step = concluded(self._session, instance_id, decision, "planned", result)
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
