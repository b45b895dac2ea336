"""Carries out a plan. Each instance is judged again by the values that really reach it."""

from collections.abc import Iterator
from dataclasses import replace

from stackwire import StackwireError
from stackwire._tree import Tree
from stackwire_engine.dag import Dag
from stackwire_engine.destroyer import tear_down
from stackwire_engine.events import Action, Started, Step
from stackwire_engine.needs import Need
from stackwire_engine.planner import Planner
from stackwire_engine.state import codec
from stackwire_engine.worker.job import Deletion, Findings, Job, Mode


class Applier:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._session = planner.session
        self._plan = planner.plan
        self._guard = planner.guard
        self._outputs: dict[str, Tree] = {}
        self._looked_up: dict[str, str] = dict(planner.guard.users)
        self._deferred = [each for each in planner.unplanned() if each not in planner.guard.idle]

    def apply(self) -> dict[str, Step]:
        self._planner.values.forget_failed_lookups()
        steps = self._session.phase("apply", self._order(), self._bring_up, self._intended)
        if self._plan.pruned:
            steps |= self._prune(steps)
        steps |= {each: step for each, step in self._plan.steps.items() if step.result == "failed"}
        steps |= dict(self._left_wanting(steps))
        return {
            each: steps.get(each) or replace(step, result="done")
            for each, step in self._plan.steps.items()
        }

    def _intended(self, instance_id: str) -> Action:
        action = self._plan.steps[instance_id].action
        return self._planner.needs.usual_action(instance_id) if action == "deferred" else action

    def _order(self) -> Dag:
        """The plan's order, with what deletions add to it. An edge that would close a cycle is left out.

        Whoever takes an object over, or might, runs before the instance that lets go of it. Whoever loses objects to
        another's deletion runs after that, and makes them again.
        """
        edges = []
        for giver, deletions in self._plan.deletions.items():
            edges += [(giver, holder) for holder in self._guard.bereaved(giver, deletions)]
            edges += [(self._guard.makers.get(each.key, giver), giver) for each in deletions]
            edges += [(each, giver) for each in self._deferred if deletions]
        return self._plan.dag.with_edges(edges) if edges else self._plan.dag

    def _prune(self, steps: dict[str, Step]) -> dict[str, Step]:
        failed = {each for each, step in steps.items() if not step.ok}
        # What has run holds its objects by now, and may have found that it makes others than the plan foresaw.
        done = {
            key: each
            for key, (each, _) in self._session.store.claims().items()
            if each in steps.keys() - failed
        }
        waiting = {
            key: each
            for key, each in self._guard.makers.items()
            if each in failed or each not in steps
        }
        guard = replace(
            self._guard,
            makers=waiting | done,
            users=self._looked_up,
            idle={*self._guard.idle, *failed},
            unplanned=[
                *self._guard.unplanned,
                *(each for each in self._deferred if each in failed),
            ],
        )
        held_up = {
            each: step.reason
            for each in self._plan.pruned
            if not (step := self._plan.steps[each]).ok
        }
        return tear_down(
            self._session,
            self._planner.values,
            guard,
            self._plan.deletions,
            "left the file",
            held_up,
        )

    def _left_wanting(self, steps: dict[str, Step]) -> Iterator[tuple[str, Step]]:
        """The instances that had their turn before their objects went with another's."""
        for instance_id, step in steps.items():
            record = self._session.store.records.get(instance_id)
            if step.ok and instance_id in self._plan.dag and record and not record.is_complete:
                reason = (
                    "its objects went with another instance's\nRun again, or give it another place."
                )
                yield instance_id, replace(step, action="update", result="failed", reason=reason)

    def _bring_up(self, instance_id: str) -> Step:
        session, instance = self._session, self._session.instances[instance_id]
        if not (planned := self._plan.steps[instance_id]).ok:
            return planned
        need = self._planner.needs.of(
            instance, self._outputs, self._plan.insistence.get(instance_id, "")
        )
        if need.action == "none":
            assert need.findings
            return self._done(instance_id, need, need.findings)
        session.emit(Started(instance.name, need.action))
        job = self._job(instance_id, need)
        deletions = self._guard.remaining(instance_id, self._deletions(job, need))
        guard = replace(self._guard, users=self._looked_up)
        if doubt := guard.doubt(instance_id, deletions):
            raise StackwireError(doubt)
        guard.insist(instance_id, deletions)
        deleted = guard.in_words(instance_id, deletions)
        guard.unsettle(guard.bereaved(instance_id, deletions))
        reply = session.perform(replace(job, permitted=frozenset(each.key for each in deletions)))
        if reply.failure is not None:
            session.store.reload_if_possible(instance_id)
        reply.unless_failed()
        session.store.reload(instance_id)
        self._planner.values.harvest(instance_id, reply.findings.outputs)
        changes = deleted + reply.changes if job.recreate else reply.changes + deleted
        return replace(self._done(instance_id, need, reply.findings), changes=changes)

    def _job(self, instance_id: str, need: Need) -> Job:
        others = {key: maker for key, maker in self._guard.makers.items() if maker != instance_id}
        passed_on = self._session.store.held_by_others(instance_id)
        # One that is deferred was not surveyed, and what it was recorded with may have passed to another since.
        own = (
            {claim.key for claim in self._plan.claims[instance_id]}
            if instance_id in self._plan.reviewed
            else set()
        )
        return self._planner.job(
            "up",
            instance_id,
            need,
            released=passed_on.union(others) - (own - others.keys()),
            reserved={
                key: self._session.name(maker)
                for key, maker in others.items()
                if maker not in self._deferred
            },
            refresh=self._plan.options.refresh,
            recreate=instance_id in self._planner.recreated,
        )

    def _deletions(self, job: Job, need: Need) -> tuple[Deletion, ...]:
        """Looked for again if the plan did not know the values, or if what goes with an object may have changed."""
        planner, instance_id = self._planner, job.intent.id
        planned = self._plan.deletions.get(instance_id, ())
        reviewed = self._plan.reviewed.get(instance_id)
        is_new = instance_id not in self._session.store.records
        is_foreseen = reviewed == need.call.spec.fingerprint or (reviewed and is_new)
        if not planned and (is_foreseen or not planner.may_delete(instance_id)):
            return ()
        mode: Mode = "preview" if planner.needs_guarding(instance_id) else "survey"
        return self._session.perform(replace(job, mode=mode)).unless_failed().deletions

    def _done(self, instance_id: str, need: Need, findings: Findings) -> Step:
        self._outputs[instance_id] = findings.outputs
        self._looked_up |= dict.fromkeys(findings.looked_up, instance_id)
        status, warnings = codec.displayable(findings.status), tuple(findings.warnings)
        gaps = self._plan.gaps.get(instance_id, ())
        return self._session.step(
            instance_id, need.action, "done", need.reason, status=status, warnings=warnings + gaps
        )
