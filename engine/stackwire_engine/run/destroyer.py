"""Carries out a teardown, readers first."""

from dataclasses import replace

from stackwire.graph.dag import Dag, restricted, with_edges
from stackwire_engine.plan import selection
from stackwire_engine.plan.guard import Guard
from stackwire_engine.plan.plan import TeardownPlan
from stackwire_engine.plan.teardown import deletions_now
from stackwire_engine.reporting.events import Started, Step
from stackwire_engine.run.state_edits import mark_unfinished
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.session.targets import target_of
from stackwire_engine.worker.job import DestroyJob


class Destroyer:
    """Destroys the instances that a plan has as going, except those that it has blocked."""

    def __init__(
        self, session: Session, resolver: Resolver, plan: TeardownPlan, reason: str
    ) -> None:
        self._session = session
        self._resolver = resolver
        self._plan = plan
        self._reason = reason
        self._deployed = selection.as_deployed(session)
        unblocked = [each for each in plan.wants.going if plan.steps[each].ok]
        self._guard = Guard(session, replace(plan.wants, going=unblocked))

    def destroy(self) -> dict[str, Step]:
        return self._session.phase("destroy", self._order(), self._take_down, lambda _: "delete")

    def _order(self) -> Dag:
        """Return the order of deletion. What is inside a namespace goes before it, wired or not."""
        doomed = self._plan.wants.going
        contained = [
            (each, holder)
            for each in doomed
            for holder in self._guard.losers(each, self._plan.deletions.get(each, ()))
        ]
        return with_edges(restricted(self._deployed, doomed), contained).reverse()

    def _obstacle(self, instance_id: str) -> str | None:
        planned = self._plan.steps[instance_id]
        if not planned.ok:
            return planned.reason
        for reader in self._deployed.successors(instance_id):
            if reader not in self._plan.wants.going:
                return f"{self._session.name(reader)} still depends on it"
        return None

    def _take_down(self, instance_id: str) -> Step:
        session = self._session
        guard = self._guard
        if obstacle := self._obstacle(instance_id):
            return session.step(instance_id, "delete", "blocked", obstacle)
        deletions = deletions_now(session, self._resolver, instance_id)
        if doubt := guard.doubt(instance_id, deletions):
            return session.step(instance_id, "delete", "blocked", doubt)
        guard.enforce(instance_id, deletions)
        session.emit(Started(session.name(instance_id), "delete"))
        changes = guard.in_words(instance_id, deletions)
        mark_unfinished(session, guard.losers_that_stay(instance_id, deletions))
        passed_on = guard.wants.made_by_others(instance_id)
        released = session.store.held_by_others(instance_id).union(passed_on)
        target = target_of(session, self._resolver, instance_id, released=released)
        reply = session.perform(DestroyJob(target))
        if reply.failure is not None:
            session.store.reload_if_possible(instance_id)
        changes += reply.unless_failed().changes
        step = session.step(instance_id, "delete", "done", self._reason, changes)
        step = replace(step, warnings=self._plan.steps[instance_id].warnings)
        session.store.drop(instance_id)
        return step
