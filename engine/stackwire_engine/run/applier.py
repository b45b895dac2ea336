"""Carries out a plan. Each instance is judged again by the values that really reach it."""

from collections.abc import Iterator
from dataclasses import replace

from stackwire.graph.dag import Dag, restricted, with_edges
from stackwire.values.tree import Tree
from stackwire_engine.plan.decisions import Decider, Decision, concluded
from stackwire_engine.plan.guard import Guard
from stackwire_engine.plan.plan import Plan, TeardownPlan, Wants
from stackwire_engine.reporting.events import Action, Started, Step
from stackwire_engine.run.destroyer import Destroyer
from stackwire_engine.run.state_edits import mark_unfinished
from stackwire_engine.run.vigils import keep_vigil
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.session.targets import target_of
from stackwire_engine.worker.job import PreviewJob, Program, SurveyJob, Target, UpdateJob
from stackwire_engine.worker.replies import Deletion, Findings

_LOST_OBJECTS = "its objects went with another instance's\nRun again, or give it another place."


class Applier:
    """Applies one plan, once."""

    def __init__(self, session: Session, resolver: Resolver, plan: Plan) -> None:
        self._session = session
        self._resolver = resolver
        self._plan = plan
        self._decider = Decider(session, resolver, plan.options)
        self._outputs: dict[str, Tree] = {}
        self._awaited = set(plan.deferred)
        """The instances that are still to run, and may turn out to want any object."""
        self._postponed: set[str] = set()
        """The instances that hold on to objects until those have run."""
        self._users = dict(plan.wants.users)
        """Grows as instances that the plan had to defer say what they look up."""
        self._guard = Guard(session, replace(plan.wants, users=self._users))

    def apply(self) -> dict[str, Step]:
        """Bring the instances up, then prune. Returns a step for each one of the plan."""
        planned = self._plan.steps
        self._resolver.forget_failed_lookups()
        steps = self._session.phase("apply", self._order(), self._bring_up, self._intended)
        if postponing := [each for each in self._postponed if steps[each].ok]:
            steps |= self._finish_deleting(postponing, steps)
        if self._plan.options.atomic and not all(step.ok for step in steps.values()):
            # No rollback could bring back what these hold.
            reason = "the run is atomic, and has failed"
            for each in self._plan.pruned:
                steps[each] = self._session.step(each, "delete", "blocked", reason)
        elif self._plan.pruned:
            steps |= self._prune(steps)
        steps |= {each: step for each, step in planned.items() if step.result == "failed"}
        steps |= dict(self._left_wanting(steps))
        return {each: steps.get(each) or replace(planned[each], result="done") for each in planned}

    def _intended(self, instance_id: str) -> Action:
        action = self._plan.steps[instance_id].action
        return self._decider.usual_action(instance_id) if action == "deferred" else action

    def _order(self) -> Dag:
        """Return the plan's order, with the edges that deletions add to it.

        Whoever takes an object over runs before the instance that lets go of it. Whoever
        loses objects to another's deletion runs after that, and makes them again.
        """
        plan = self._plan
        edges = []
        for giver, deletions in plan.deletions.items():
            edges += [(giver, holder) for holder in self._guard.losers(giver, deletions)]
            edges += [(plan.wants.makers.get(each.key, giver), giver) for each in deletions]
        return with_edges(plan.dag, edges)

    def _finish_deleting(self, postponing: list[str], steps: dict[str, Step]) -> dict[str, Step]:
        """Run these again, now that it is known which of their old objects nobody wants."""
        session = self._session
        self._guard = Guard(session, self._wants_after(steps))
        self._decider = Decider(
            session, self._resolver, replace(self._plan.options, recreate=(), rotate=())
        )
        self._awaited = set()
        again = session.phase(
            "apply", restricted(self._plan.dag, postponing), self._bring_up, self._intended
        )
        merged = {
            each: replace(steps[each], changes=steps[each].changes + step.changes)
            for each, step in again.items()
            if step.ok
        }
        return again | merged

    def _prune(self, steps: dict[str, Step]) -> dict[str, Step]:
        teardown = TeardownPlan(self._plan.steps, self._wants_after(steps), self._plan.deletions)
        reason = "not in that revision" if self._session.way_back else "left the file"
        return Destroyer(self._session, self._resolver, teardown, reason).destroy()

    def _wants_after(self, steps: dict[str, Step]) -> Wants:
        """Return the plan's wants, corrected by what the instances have really come to."""
        plan = self._plan
        succeeded = {each for each, step in steps.items() if step.ok}
        failed = steps.keys() - succeeded
        makers = {key: each for key, each in plan.wants.makers.items() if each not in succeeded}
        for key, (holder, _) in self._session.store.claims().items():
            completion = self._session.completion(holder)
            if holder in succeeded and completion and key not in completion.postponed:
                makers[key] = holder
        return replace(
            plan.wants,
            makers=makers,
            users=self._users,
            idle={*plan.wants.idle, *failed},
            unplanned=[*plan.wants.unplanned, *(each for each in plan.deferred if each in failed)],
        )

    def _left_wanting(self, steps: dict[str, Step]) -> Iterator[tuple[str, Step]]:
        """Yield the instances that had their turn before their objects went with another's."""
        for instance_id, step in steps.items():
            record = self._session.store.records.get(instance_id)
            has_run = instance_id in self._plan.dag and not self._session.is_kept(instance_id)
            if step.ok and has_run and record and not record.is_complete:
                yield (
                    instance_id,
                    replace(step, action="update", result="failed", reason=_LOST_OBJECTS),
                )

    def _bring_up(self, instance_id: str) -> Step:
        planned = self._plan.steps[instance_id]
        if not planned.ok:
            return planned
        forcing = self._plan.forcing.get(instance_id, "")
        decision = self._decider.decide(instance_id, self._outputs, forcing)
        if decision.action == "none":
            assert decision.findings
            return self._done(instance_id, decision, decision.findings)
        self._session.emit(Started(self._session.name(instance_id), decision.action))
        return self._update(instance_id, decision)

    def _update(self, instance_id: str, decision: Decision) -> Step:
        session = self._session
        guard = self._guard
        must_wait = bool(self._awaited - {instance_id})
        target = self._target(instance_id, decision)
        program = self._program(instance_id, decision)
        deletions = guard.wants.remaining(instance_id, self._deletions(target, program))
        if doubt := guard.doubt(instance_id, deletions):
            return session.step(instance_id, decision.action, "blocked", doubt)
        guard.enforce(instance_id, deletions)
        postponed: frozenset[str] = frozenset()
        if must_wait and not program.recreate:
            claimed = (each for each in deletions if each.key)
            postponed = frozenset(each.key for each in claimed if each.change.action == "delete")
            deletions = tuple(each for each in deletions if each.key not in postponed)
        deleted = guard.in_words(instance_id, deletions)
        mark_unfinished(session, guard.losers_that_stay(instance_id, deletions))
        mark_unfinished(session, self._decider.may_go_with(instance_id, deletions))
        permitted = frozenset(each.key for each in deletions)
        reply = session.perform(
            UpdateJob(target, program, permitted, postponed, self._plan.options.refresh)
        )
        if reply.failure is not None:
            session.store.reload_if_possible(instance_id)
        reply.unless_failed()
        if reply.vigil:
            keep_vigil(session, instance_id, reply.vigil)
        else:
            session.store.reload(instance_id)
        if postponed:
            self._postponed.add(instance_id)
        self._resolver.harvest(instance_id, reply.findings.outputs)
        changes = deleted + reply.changes if program.recreate else reply.changes + deleted
        return replace(self._done(instance_id, decision, reply.findings), changes=changes)

    def _target(self, instance_id: str, decision: Decision) -> Target:
        plan = self._plan
        released = self._session.store.held_by_others(instance_id)
        # One that was not surveyed has only its recorded claims, which may have passed on since.
        if instance_id in plan.reviewed:
            released -= {claim.key for claim in plan.claims[instance_id]}
        released = released.union(self._guard.wants.made_by_others(instance_id))
        inputs = decision.call.inputs
        return target_of(
            self._session, self._resolver, instance_id, inputs=inputs, released=released
        )

    def _program(self, instance_id: str, decision: Decision) -> Program:
        reserved = {
            key: self._session.name(maker)
            for key, maker in self._guard.wants.made_by_others(instance_id).items()
            if maker not in self._plan.deferred
        }
        return replace(self._decider.program(instance_id, decision), reserved=reserved)

    def _deletions(self, target: Target, program: Program) -> tuple[Deletion, ...]:
        """Return what the update would delete.

        It is looked for again if the plan did not know the values, or if what goes with an object
        may have changed since.
        """
        instance_id = target.intent.id
        reviewed = self._plan.reviewed.get(instance_id)
        is_new = instance_id not in self._session.store.records
        is_foreseen = reviewed == program.call.spec.fingerprint or (reviewed and is_new)
        is_harmless = is_foreseen or not self._decider.may_delete(instance_id)
        if is_harmless and not (
            self._plan.deletions.get(instance_id) or instance_id in self._postponed
        ):
            return ()
        job = PreviewJob if self._decider.needs_guarding(instance_id) else SurveyJob
        return self._session.perform(job(target, program)).unless_failed().deletions

    def _done(self, instance_id: str, decision: Decision, findings: Findings) -> Step:
        self._outputs[instance_id] = findings.outputs
        self._awaited.discard(instance_id)
        self._users.update(dict.fromkeys(findings.looked_up, instance_id))
        step = concluded(self._session, instance_id, decision, "done", findings)
        kept = self._decider.kept_secrets(instance_id, findings)
        return replace(step, warnings=step.warnings + kept + self._plan.gaps.get(instance_id, ()))
