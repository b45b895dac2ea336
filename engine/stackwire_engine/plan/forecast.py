"""Foresees each instance in turn. Unknown values flow along the wires."""

from dataclasses import replace

from stackwire import Busy, Deferred, StackwireError
from stackwire.contract.context import ProgramResult
from stackwire.contract.imported import ImportUnit
from stackwire.graph.dag import Dag, in_order
from stackwire.values.tree import Tree
from stackwire_engine.plan.decisions import Decider, Decision, concluded
from stackwire_engine.plan.drift import drift_of, summary_of, with_repairs
from stackwire_engine.reporting.events import ObjectChange, Refused, Started, Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.session.targets import target_of
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.job import MissingDataJob, PreviewJob, SurveyJob
from stackwire_engine.worker.replies import Deletion, Reply


class Forecast:
    """What is learnt about the instances while a plan is made. Threads add to it, one each."""

    def __init__(
        self,
        session: Session,
        resolver: Resolver,
        options: Options,
        running: Dag,
        forcing: dict[str, str],
        *,
        diffs: bool,
    ) -> None:
        self._session = session
        self._resolver = resolver
        self._running = running
        self._refresh = options.refresh
        self._diffs = diffs
        self._pending: set[str] = set()
        """The instances that will change, and those that come after them."""
        self.decider = Decider(session, resolver, options)
        self.forcing = forcing
        self.results: dict[str, ProgramResult] = {}
        self.outputs: dict[str, Tree] = {}
        self.claims: dict[str, tuple[StoredClaim, ...]] = {}
        """Of the instances whose programs have been run."""
        self.orphans: list[str] = []
        self.reviewed: dict[str, str] = {}
        self.deletions: dict[str, tuple[Deletion, ...]] = {}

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
        if decision.action == "none" and (gone := self._missing_data(instance_id, follows_change)):
            self.forcing[instance_id] = gone
            decision = self.decider.decide(instance_id, self.outputs, gone)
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

    def _missing_data(self, instance_id: str, follows_change: bool) -> str:
        """Look for the data of an unchanged instance. Return in words what is gone."""
        session = self._session
        claims = session.store.claims_of(instance_id)
        data = [
            each for each in claims if each.holds_data and not (each.goes_by_id or each.is_backup)
        ]
        if not data or instance_id not in self._running or session.is_kept(instance_id):
            return ""
        try:
            target = target_of(
                session,
                self._resolver,
                instance_id,
                released=session.store.held_by_others(instance_id),
            )
            holdings = target.intent.holdings.model_copy(update={"claims": data})
            target = replace(target, intent=target.intent.model_copy(update={"holdings": holdings}))
            gone = session.perform(MissingDataJob(target)).unless_failed().deletions
        except (Busy, Refused):
            raise
        except StackwireError as error:
            # A server that is down must not hold up the change that repairs it, or any other.
            if not follows_change:
                session.notify(
                    f"The data of {session.name(instance_id)} could not be checked: {error.cause}"
                )
            return ""
        return "; ".join(f"{each.object.label} is gone" for each in gone)

    def _has_parent(self, instance_id: str) -> bool:
        """Whether it is reached through another instance's objects, as a database is."""
        claims = self._session.store.claims_of(instance_id)
        return any(each.parent_key and not each.is_backup for each in claims)

    def _drift(self, instance_id: str, follows_change: bool) -> tuple[ObjectChange, ...]:
        if not (self._refresh and instance_id in self._running):
            return ()
        if follows_change and self._has_parent(instance_id):
            self.forcing[instance_id] = "its server changes"
            return ()
        try:
            drifted = drift_of(self._session, self._resolver, instance_id)
        except Refused:
            raise
        except StackwireError:
            instance = self._session.instances[instance_id]
            inputs = self._resolver.inputs(instance, self.outputs.__getitem__)
            if not (follows_change and self._resolver.has_made_credentials(inputs)):
                raise
            self.forcing[instance_id] = "it is out of reach until what it stands on has run"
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
