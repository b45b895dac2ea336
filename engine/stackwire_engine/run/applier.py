"""Carries out a plan. The policy reviews each deletion again, with the values that really come."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from stackwire import StackwireError
from stackwire.contract.context import ProgramResult
from stackwire.graph.dag import Dag, restricted, with_descendants, with_edges
from stackwire.values.redaction import redact
from stackwire.values.tree import Tree
from stackwire_engine.plan import decisions as selection
from stackwire_engine.plan import policy
from stackwire_engine.plan.decisions import Decider, Decision, step_from_result
from stackwire_engine.plan.deletions import current_deletions
from stackwire_engine.plan.planner import (
    Plan,
    affected_instances,
    deleted_objects,
    retention_warnings,
)
from stackwire_engine.plan.policy import Disposition, PolicyInput, Refusal, disposition_of
from stackwire_engine.reporting.events import (
    Action,
    Confirm,
    ObjectChange,
    Outcome,
    Progress,
    Refused,
    Started,
    Step,
)
from stackwire_engine.reporting.failures import describe_error, retry_class_of, timeout_message
from stackwire_engine.run.backups import BackupsBeforeLoss, PausedWorkloads
from stackwire_engine.run.state_edits import drop_postponed, mark_unfinished
from stackwire_engine.session.resolver import Resolver, target_of
from stackwire_engine.session.scheduler import slot_released
from stackwire_engine.session.session import Session
from stackwire_engine.worker.protocol import (
    CleanupJob,
    Deletion,
    DestroyJob,
    DiscoveryJob,
    Job,
    PendingReadiness,
    PreviewJob,
    ProgramJob,
    Reply,
    Target,
    UpdateJob,
)

# MERGED stackwire_engine.run.approval: What stands between a plan and its run: the policy's refusals, and the user's confirmation.


def refusal_text(refusals: Sequence[Refusal], command: str = "") -> str:
    """Return the causes and remedies, and then the flags that allow all, if there are such.

    `command` is the command that takes those flags, if the refused command does not.
    """
    lines = [line for each in refusals for line in (each.cause, each.remedy)]
    if all(each.flag for each in refusals):
        flags = " ".join(dict.fromkeys(each.flag for each in refusals))
        way = f"first run `{command} {flags}`" if command else f"add `{flags}`"
        lines.append(f"To accept the loss, {way}")
    return "\n".join(dict.fromkeys(filter(None, lines)))


def approve_plan(
    session: Session,
    planned: Outcome,
    refusals: Sequence[Refusal],
    confirm: Confirm | None,
    command: str = "",
) -> bool:
    """Refuse the plan or ask whether to go on, and keep the state's key if so.

    Return False if there is nothing to do.
    """
    is_asked = confirm is not None and session.is_interactive
    if not all(is_asked and each.is_confirmable for each in refusals):
        raise Refused(refusal_text(refusals, command), plan=planned)
    if not any(step.ok and step.action != "none" for step in planned.instances.values()):
        return False
    if confirm and not confirm(planned):
        raise Refused("not confirmed; nothing was changed")
    session.key_copy = session.keyring.keep(session.key)
    return True


def as_done(steps: Mapping[str, Step]) -> dict[str, Step]:
    """Return the steps of a plan that had nothing to do."""
    return {each: replace(step, result="done") if step.ok else step for each, step in steps.items()}


# MERGED stackwire_engine.run.vigils: Waits for an instance's objects once its worker has gone, and then records it as done.


def _wait_until_ready(session: Session, instance_id: str, vigil: PendingReadiness) -> None:
    """Finish an update that a worker has handed over. A failure leaves the instance unfinished."""
    # Meanwhile, the other instances' guards must know what this one has claimed.
    session.store.reload(instance_id)
    with slot_released():
        _run_waits(session, instance_id, vigil)
    _store_completion(session, instance_id, vigil.completion)


def _run_waits(session: Session, instance_id: str, vigil: PendingReadiness) -> None:
    last_said = ""

    def progress(message: str) -> None:
        nonlocal last_said
        if session.cancellation.stop.is_set():
            raise StackwireError("interrupted")
        if time.monotonic() > vigil.deadline:
            raise StackwireError(timeout_message(session.timeout(instance_id), message))
        if message != last_said:
            last_said = message
            session.emit(Progress(session.name(instance_id), redact(message, vigil.secrets)))

    try:
        for wait in vigil.waits:
            wait(progress)
    except Exception as error:
        raise retry_class_of(error)(redact(describe_error(error), vigil.secrets)) from None


def _store_completion(session: Session, instance_id: str, completion: str) -> None:
    """Store the completion, unless something else has written the stack during the wait."""
    store = session.store
    completed = store.reload(instance_id).completed(completion)
    if completed is None:
        raise StackwireError("its state was changed while it waited", "Run again.")
    session.backend.rewrite(store.stack_of(instance_id), completed, session.notify)
    store.note(instance_id, completed)


# MERGED stackwire_engine.run.applier: Carries out a plan. The policy reviews each deletion again, with the values that really come.


_LOST_OBJECTS_REASON = (
    "its objects went with another instance's\nRun again, or give it another place."
)


class _Blocked(StackwireError):
    """The graph still needs an object that the instance would delete."""


class Applier:
    """Applies one approved plan, once: first the updates, and then the deletions that wait."""

    def __init__(self, session: Session, resolver: Resolver, plan: Plan) -> None:
        self._session = session
        self._resolver = resolver
        self._plan = plan
        self._decider = Decider(session, resolver, plan.options)
        self._deployed = selection.deployed_dag(session)
        self._steps: dict[str, Step] = {}
        self._outputs: dict[str, Tree] = {}
        self._awaited = set(plan.deferred)
        """The instances that are still to run, and may turn out to want any object."""
        self._postponing: set[str] = set()
        """The instances that keep old objects until the updates are over."""
        self._users = dict(plan.facts.users)
        """Grows as instances that the plan had to defer say what they look up."""
        self._may_lose_objects = with_descendants(session.dag, plan.facts.recreated)
        self._backups = BackupsBeforeLoss(session, resolver, plan)
        self._paused = PausedWorkloads(session, resolver)
        self._moved = policy.moved_keys(plan.deletions)
        """While data moves, all deletions wait, so a container of that data may be approved."""
        consent = replace(plan.facts.consent, approved=plan.lost_keys() | self._moved)
        self._facts = replace(plan.facts, users=self._users, consent=consent)

    def apply(self) -> dict[str, Step]:
        """Return a step for each step of the plan."""
        steps = self._apply()
        if all(step.ok for step in steps.values()):
            self._paused.recover()
        else:
            self._paused.try_to_recover()
        return steps

    def _apply(self) -> dict[str, Step]:
        session = self._session
        plan = self._plan
        steps = self._steps
        self._resolver.forget_failed_lookups()
        if plan.dag:
            steps |= session.phase("apply", self._update_order(), self._bring_up, self._intended)
        if plan.options.atomic and not all(step.ok for step in steps.values()):
            for each in plan.facts.going:  # No rollback could bring back what these hold.
                steps[each] = session.step(
                    each, "delete", "blocked", "the run is atomic, and has failed"
                )
        elif self._postponing or plan.facts.going:
            steps |= self._delete_the_rest()
        steps |= {each: step for each, step in plan.steps.items() if not step.ok}
        steps |= dict(self._left_unfinished())
        return {
            each: steps.get(each) or replace(step, result="done")
            for each, step in plan.steps.items()
        }

    def _intended(self, instance_id: str) -> Action:
        action = self._plan.steps[instance_id].action
        return self._decider.usual_action(instance_id) if action == "deferred" else action

    def _containment(self) -> list[tuple[str, str]]:
        """Return an edge from each instance to those that have objects in what it deletes."""
        return [
            (deleter, holder)
            for deleter, own in self._plan.deletions.items()
            for holder in affected_instances(self._facts, {deleter: own})
        ]

    def _update_order(self) -> Dag:
        """An object's new instance runs before the old, and a container before its contents."""
        handovers = [
            (self._facts.makers.get(each.key, giver), giver)
            for giver, own in self._plan.deletions.items()
            for each in own
        ]
        return with_edges(self._plan.dag, [*self._containment(), *handovers])

    def _delete_the_rest(self) -> dict[str, Step]:
        """Destroy the instances that go, and delete the postponed objects, readers first."""
        self._facts = self._facts_after_updates()
        going = self._facts.going
        deleting = restricted(self._deployed, [*going, *self._postponing])
        order = with_edges(deleting, self._containment()).reverse()
        return self._session.phase(
            "destroy" if going else "apply", order, self._delete, self._intended
        )

    def _facts_after_updates(self) -> PolicyInput:
        """Return the plan's facts, corrected by what the instances have really come to."""
        session = self._session
        facts = self._facts
        succeeded = {each for each, step in self._steps.items() if step.ok}
        failed = self._steps.keys() - succeeded
        makers = {key: each for key, each in facts.makers.items() if each not in succeeded}
        for key, (holder, _) in session.store.claims().items():
            completion = session.completion(holder)
            if holder in succeeded and completion and key not in completion.postponed:
                makers[key] = holder
        deployed = selection.deployed_dag(session)
        return replace(
            facts,
            consent=replace(facts.consent, approved=self._plan.lost_keys()),
            makers=makers,
            readers={each: list(deployed.successors(each)) for each in deployed},
            recreated=(),
            idle={*facts.idle, *failed},
            unplanned=[*facts.unplanned, *(each for each in self._plan.deferred if each in failed)],
        )

    def _left_unfinished(self) -> Iterator[tuple[str, Step]]:
        """Yield the instances that had their turn before their objects went with another's."""
        for instance_id, step in self._steps.items():
            record = self._session.store.records.get(instance_id)
            has_run = instance_id in self._plan.dag and not self._session.is_kept(instance_id)
            if step.ok and has_run and record and not record.is_complete:
                yield (
                    instance_id,
                    replace(step, action="update", result="failed", reason=_LOST_OBJECTS_REASON),
                )

    def _bring_up(self, instance_id: str) -> Step:
        planned = self._plan.steps[instance_id]
        if not planned.ok:
            return planned
        forcing = self._plan.forecast.forcing.get(instance_id, "")
        decision = self._decider.decide(instance_id, self._outputs, forcing)
        if decision.action == "none":
            assert decision.result
            self._paused.start(instance_id)
            return self._done(instance_id, decision, decision.result)
        self._session.emit(Started(self._session.name(instance_id), decision.action))
        try:
            return self._update(instance_id, decision)
        except _Blocked as blocked:
            return self._session.step(instance_id, decision.action, "blocked", str(blocked))

    def _delete(self, instance_id: str) -> Step:
        goes = instance_id in self._facts.going
        try:
            return self._destroy(instance_id) if goes else self._clean_up(instance_id)
        except _Blocked as blocked:
            return self._session.step(
                instance_id, self._intended(instance_id), "blocked", str(blocked)
            )

    def _update(self, instance_id: str, decision: Decision) -> Step:
        session = self._session
        job = self._decider.job(self._target(instance_id, decision), decision)
        deletions = self._approve(instance_id, self._deletions_of(job))
        postponed = frozenset(each.key for each in deletions if self._must_wait(job, each))
        is_moving = any(each.is_moved and each.is_movable for each in deletions)
        deletions = [each for each in deletions if each.key not in postponed]
        self._mark_affected(instance_id, deletions)
        permitted = self._keys(instance_id, deletions, "lost")
        retained = self._keys(instance_id, deletions, "retained")
        update = UpdateJob(job.target, job.call, job.flags, permitted, retained, postponed)
        if is_moving:
            self._paused.begin(instance_id)
            self._paused.stop_users(instance_id)
        reply = self._perform(update)
        if reply.pending_readiness:
            _wait_until_ready(session, instance_id, reply.pending_readiness)
        else:
            session.store.reload(instance_id)

        if is_moving:
            self._paused.end(instance_id)
        self._paused.start(instance_id)
        if postponed:
            self._postponing.add(instance_id)
        self._resolver.harvest(instance_id, reply.result.outputs)
        deleted = deleted_objects(self._facts, {instance_id: deletions})
        changes = deleted + reply.changes if job.flags.recreate else reply.changes + deleted
        return replace(self._done(instance_id, decision, reply.result), changes=changes)

    def _clean_up(self, instance_id: str) -> Step:
        """Delete an instance's postponed objects, if all its readers have moved."""
        session = self._session
        step = self._steps[instance_id]
        if readers := list(filter(self._may_use_old_objects, self._facts.readers[instance_id])):
            names = ", ".join(sorted(map(session.name, readers)))
            warning = f"its old objects stay until these have run too: {names}"
            return replace(step, warnings=(*step.warnings, warning))
        keys = self._postponed(instance_id)
        found = [
            each
            for each in current_deletions(session, self._resolver, instance_id)
            if each.key in keys
        ]
        changes = self._remove(CleanupJob, instance_id, found)
        drop_postponed(session, instance_id)
        return replace(step, changes=step.changes + changes)

    def _may_use_old_objects(self, reader: str) -> bool:
        has_run = reader in self._plan.dag and reader not in self._facts.idle
        return reader not in self._facts.going and (not has_run or bool(self._postponed(reader)))

    def _postponed(self, instance_id: str) -> Sequence[str]:
        completion = self._session.completion(instance_id)
        return completion.postponed if completion else ()

    def _destroy(self, instance_id: str) -> Step:
        found = current_deletions(self._session, self._resolver, instance_id)
        changes = self._remove(DestroyJob, instance_id, found)
        self._session.store.drop(instance_id)
        planned = self._plan.steps[instance_id]
        reason = "destroyed" if self._facts.is_destroy else planned.reason
        return replace(planned, result="done", reason=reason, changes=changes)

    def _remove(
        self, kind: type[CleanupJob], instance_id: str, found: Sequence[Deletion]
    ) -> tuple[ObjectChange, ...]:
        session = self._session
        deletions = self._approve(instance_id, found)
        session.emit(Started(session.name(instance_id), self._intended(instance_id)))
        self._mark_affected(instance_id, deletions)
        released = {*session.store.held_by_others(instance_id), *self._made_by_others(instance_id)}
        target = target_of(session, self._resolver, instance_id, released=released)
        permitted = self._keys(instance_id, deletions, "lost", "moved")
        retained = self._keys(instance_id, deletions, "retained")
        reply = self._perform(kind(target, self._decider.flags(instance_id), permitted, retained))
        return deleted_objects(self._facts, {instance_id: deletions}) + reply.changes

    def _approve(self, instance_id: str, found: Sequence[Deletion]) -> list[Deletion]:
        """Review the deletions and take the backups. Return those that are not handovers."""
        facts = replace(self._facts, readers={instance_id: self._readers(instance_id)})
        emptied = {*facts.going, *facts.recreated}
        deletions = self._plan.inventory.completed(instance_id, found, emptied)
        if instance_id in self._may_lose_objects:
            facts = replace(facts, consent=replace(facts.consent, accept_rebuilt=True))
        if refusals := policy.review(facts, {instance_id: deletions}):
            is_refused = any(each.stops_command for each in refusals)
            raise (StackwireError if is_refused else _Blocked)(refusal_text(refusals))
        self._backups.take(instance_id, deletions)
        return [
            each for each in deletions if disposition_of(facts, instance_id, each) != "handed over"
        ]

    def _readers(self, instance_id: str) -> list[str]:
        """Return the instance's readers, without those that have let go of it in this run."""
        records = self._session.store.records
        return [
            each
            for each in self._facts.readers.get(instance_id, ())
            if each not in self._postponing or instance_id in records[each].holdings.depends_on
        ]

    def _must_wait(self, job: ProgramJob, deletion: Deletion) -> bool:
        """Whether an old object stays until the other instances have been updated."""
        instance_id = job.target.intent.id
        if job.flags.recreate or deletion.action != "delete" or not deletion.is_claimed:
            return False
        _, stored = self._plan.inventory.claims.get(deletion.key, (None, None))
        if stored and (stored.is_tracked_by_id or stored.is_backup):
            return False  # Only Pulumi can delete the former, and nothing deletes the latter.
        # A rollback must find the old data, and a workload must be pointed to moved data first.
        is_atomic = self._plan.options.atomic and deletion.object.holds_data
        if is_atomic or deletion.is_moved or self._moved:
            return True
        was_postponed = deletion.key in self._postponed(instance_id)
        forecast = self._plan.forecast
        is_foreseen = instance_id in forecast.claims and not was_postponed
        may_be_in_use = not is_foreseen or forecast.has_new_outputs(instance_id)
        has_readers = instance_id in self._deployed and self._deployed.out_degree(instance_id) > 0
        return bool(self._awaited - {instance_id}) or (has_readers and may_be_in_use)

    def _mark_affected(self, instance_id: str, deletions: Sequence[Deletion]) -> None:
        """Mark the instances that stay as unfinished, before their objects go with these."""
        claimed = self._session.store.claims() if deletions else {}
        lost = policy.lost_objects(self._facts, {instance_id: deletions})
        # An instance that has moved to other objects in this run loses nothing.
        affected = {
            claimed[it.object.key][0]
            for it in lost
            if it.container and it.holder and it.object.key in claimed
        } - {instance_id}
        inside = self._decider.may_go_with(instance_id, deletions)
        self._may_lose_objects.update(inside)
        mark_unfinished(self._session, {*affected, *inside}.difference(self._facts.going))

    def _keys(
        self, instance_id: str, deletions: Sequence[Deletion], *fates: Disposition
    ) -> frozenset[str]:
        present = (each for each in deletions if each.action != "missing")
        return frozenset(
            it.key for it in present if disposition_of(self._facts, instance_id, it) in fates
        )

    def _perform(self, job: Job) -> Reply:
        reply = self._session.perform(job)
        if reply.failure is not None:
            self._session.store.reload_if_possible(job.target.intent.id)
        return reply.raise_if_failed()

    def _made_by_others(self, instance_id: str) -> dict[str, str]:
        return {key: maker for key, maker in self._facts.makers.items() if maker != instance_id}

    def _target(self, instance_id: str, decision: Decision) -> Target:
        session = self._session
        plan = self._plan
        others = self._made_by_others(instance_id)
        released = session.store.held_by_others(instance_id)
        # An instance that was not surveyed has only its recorded claims, which may have passed on.
        if instance_id in plan.forecast.reviewed:
            released -= {claim.key for claim in plan.forecast.claims[instance_id]}
        inputs = decision.call.inputs
        target = target_of(
            session, self._resolver, instance_id, inputs=inputs, released=released.union(others)
        )
        reserved = {
            key: session.name(each) for key, each in others.items() if each not in plan.deferred
        }
        return replace(target, reserved=reserved)

    def _deletions_of(self, job: ProgramJob) -> tuple[Deletion, ...]:
        """Return what the update would delete.

        The worker looks again if the plan did not know the values, if the plan found deletions, or
        if the instance's data may have gone since.
        """
        instance_id = job.target.intent.id
        reviewed = self._plan.forecast.reviewed.get(instance_id)
        is_new = instance_id not in self._session.store.records
        is_foreseen = reviewed == job.call.spec.fingerprint or (reviewed and is_new)
        is_harmless = is_foreseen or not self._decider.may_delete(instance_id)
        if is_harmless and not self._plan.deletions.get(instance_id):
            return ()
        kind = PreviewJob if self._decider.needs_guarding(instance_id) else DiscoveryJob
        return (
            self._session.perform(kind(job.target, job.call, job.flags)).raise_if_failed().deletions
        )

    def _done(self, instance_id: str, decision: Decision, result: ProgramResult) -> Step:
        self._outputs[instance_id] = result.outputs
        self._awaited.discard(instance_id)
        self._users.update(dict.fromkeys(result.looked_up, instance_id))
        step = step_from_result(self._session, instance_id, decision, "done", result)
        deletions = self._plan.deletions.get(instance_id, ())
        notes = retention_warnings(self._facts, instance_id, deletions)
        secrets = self._decider.kept_secrets(instance_id, result)
        return replace(step, warnings=step.warnings + notes + secrets)
