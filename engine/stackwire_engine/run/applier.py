"""Gets a plan approved, and applies it: runs each instance, then deletes what is left.

The policy reviews each deletion again just before it happens, with the actual values.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from stackwire import StackwireError
from stackwire.contract.context import ProgramResult
from stackwire.graph.dag import Dag, restricted, with_descendants, with_edges
from stackwire.values.redaction import redact
from stackwire.values.tree import Tree
from stackwire_engine.plan import policy
from stackwire_engine.plan.decisions import Decider, Decision, deployed_dag, step_from_result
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

_LOST_OBJECTS_REASON = (
    "the instance's objects were deleted along with another instance's\nRun the graph again to "
    "recreate them, or move them out of the deleted container."
)


def approve_plan(
    session: Session,
    planned: Outcome,
    refusals: Sequence[Refusal],
    confirm: Confirm | None,
    command: str = "",
) -> bool:
    """Check a plan's refusals, ask for confirmation, and store the state's key.

    Raises `Refused` if the plan is refused or not confirmed. Returns False if there is nothing to
    do.
    """
    is_asked = confirm is not None and session.is_interactive
    if not all(is_asked and refusal.is_confirmable for refusal in refusals):
        raise Refused(refusal_text(refusals, command), plan=planned)
    if not any(step.ok and step.action != "none" for step in planned.instances.values()):
        return False
    if confirm and not confirm(planned):
        raise Refused("the command was not confirmed, so nothing was changed")
    session.key_copy = session.keyring.keep(session.key)
    return True


class Applier:
    """Applies one approved plan: first the updates, then the destroys and postponed deletions."""

    def __init__(self, session: Session, resolver: Resolver, plan: Plan) -> None:
        self._session = session
        self._resolver = resolver
        self._plan = plan
        self._decider = Decider(session, resolver, plan.options)
        self._deployed = deployed_dag(session)
        self._steps: dict[str, Step] = {}
        self._outputs: dict[str, Tree] = {}
        self._awaited = set(plan.deferred)
        """The deferred instances that have not run yet, and so may still claim any object."""
        self._postponing: set[str] = set()
        """The instances that keep their old objects until all updates are done."""
        self._users = dict(plan.facts.users)
        """The instance that looks up each object. Deferred instances add to this as they run."""
        self._may_lose_objects = with_descendants(session.dag, plan.facts.recreated)
        self._backups = BackupsBeforeLoss(session, resolver, plan)
        self._paused = PausedWorkloads(session, resolver)
        self._moved = policy.moved_keys(plan.deletions)
        """The keys of the objects whose data is moved.

        All deletions wait until the moves are done, so deleting a container of that data can be
        approved.
        """
        consent = replace(plan.facts.consent, approved=plan.lost_keys() | self._moved)
        self._facts = replace(plan.facts, users=self._users, consent=consent)

    def apply(self) -> dict[str, Step]:
        """Apply the plan, and return each instance's resulting step."""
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
            steps |= session.phase(
                "apply", self._update_order(), self._apply_instance, self._intended
            )
        if plan.options.atomic and not all(step.ok for step in steps.values()):
            # The rollback could not restore what these instances hold.
            for instance_id in plan.facts.to_destroy:
                steps[instance_id] = session.step(
                    instance_id,
                    "delete",
                    "blocked",
                    "not destroyed, because the atomic run has failed",
                )
        elif self._postponing or plan.facts.to_destroy:
            steps |= self._run_deletions()
        steps |= {instance_id: step for instance_id, step in plan.steps.items() if not step.ok}
        steps |= dict(self._left_unfinished())
        return {
            instance_id: steps.get(instance_id) or replace(step, result="done")
            for instance_id, step in plan.steps.items()
        }

    def _intended(self, instance_id: str) -> Action:
        action = self._plan.steps[instance_id].action
        return self._decider.create_or_update(instance_id) if action == "deferred" else action

    def _containment(self) -> list[tuple[str, str]]:
        """Return an edge from each instance to those that have objects inside what it deletes."""
        return [
            (deleter, holder)
            for deleter, own in self._plan.deletions.items()
            for holder in affected_instances(self._facts, {deleter: own})
        ]

    def _update_order(self) -> Dag:
        """Return the DAG of updates, with extra ordering edges.

        An instance that takes over an object runs before the previous owner, and a container's
        instance runs before the instances of its contents.
        """
        handovers = [
            (self._facts.future_holders.get(deletion.key, giver), giver)
            for giver, own in self._plan.deletions.items()
            for deletion in own
        ]
        return with_edges(self._plan.dag, [*self._containment(), *handovers])

    def _run_deletions(self) -> dict[str, Step]:
        """Destroy the removed instances, and delete the postponed objects, dependents first."""
        self._facts = self._facts_after_updates()
        to_destroy = self._facts.to_destroy
        deleting = restricted(self._deployed, [*to_destroy, *self._postponing])
        order = with_edges(deleting, self._containment()).reverse()
        return self._session.phase(
            "destroy" if to_destroy else "apply", order, self._delete, self._intended
        )

    def _facts_after_updates(self) -> PolicyInput:
        """Return the plan's policy input, corrected with the actual results of the updates."""
        session = self._session
        facts = self._facts
        succeeded = {instance_id for instance_id, step in self._steps.items() if step.ok}
        failed = self._steps.keys() - succeeded
        future_holders = {
            key: other_id
            for key, other_id in facts.future_holders.items()
            if other_id not in succeeded
        }
        for key, (holder, _) in session.store.claims().items():
            completion = session.completion(holder)
            if holder in succeeded and completion and key not in completion.postponed:
                future_holders[key] = holder
        deployed = deployed_dag(session)
        return replace(
            facts,
            consent=replace(facts.consent, approved=self._plan.lost_keys()),
            future_holders=future_holders,
            readers={
                instance_id: list(deployed.successors(instance_id)) for instance_id in deployed
            },
            recreated=(),
            idle={*facts.idle, *failed},
            unplanned=[
                *facts.unplanned,
                *(instance_id for instance_id in self._plan.deferred if instance_id in failed),
            ],
        )

    def _left_unfinished(self) -> Iterator[tuple[str, Step]]:
        """Yield a failed step for each instance whose objects were deleted after it had run.

        That happens when another instance deletes the objects' container.
        """
        for instance_id, step in self._steps.items():
            record = self._session.store.records.get(instance_id)
            has_run = instance_id in self._plan.dag and not self._session.is_kept(instance_id)
            if step.ok and has_run and record and not record.is_complete:
                yield (
                    instance_id,
                    replace(step, action="update", result="failed", reason=_LOST_OBJECTS_REASON),
                )

    def _apply_instance(self, instance_id: str) -> Step:
        planned = self._plan.steps[instance_id]
        if not planned.ok:
            return planned
        force_reasons = self._plan.forecast.force_reasons.get(instance_id, "")
        decision = self._decider.decide(instance_id, self._outputs, force_reasons)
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
        is_destroyed = instance_id in self._facts.to_destroy
        try:
            return self._destroy(instance_id) if is_destroyed else self._clean_up(instance_id)
        except _Blocked as blocked:
            return self._session.step(
                instance_id, self._intended(instance_id), "blocked", str(blocked)
            )

    def _update(self, instance_id: str, decision: Decision) -> Step:
        session = self._session
        job = self._decider.job(self._target(instance_id, decision), decision)
        deletions = self._approve(instance_id, self._deletions_of(job))
        postponed = frozenset(
            deletion.key for deletion in deletions if self._must_wait(job, deletion)
        )
        is_moving = any(deletion.is_moved and deletion.is_movable for deletion in deletions)
        deletions = [deletion for deletion in deletions if deletion.key not in postponed]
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
        self._resolver.remember_credentials(instance_id, reply.result.outputs)
        deleted = deleted_objects(self._facts, {instance_id: deletions})
        changes = deleted + reply.changes if job.flags.recreate else reply.changes + deleted
        return replace(self._done(instance_id, decision, reply.result), changes=changes)

    def _clean_up(self, instance_id: str) -> Step:
        """Delete an instance's postponed objects, if no dependent can still be using them."""
        session = self._session
        step = self._steps[instance_id]
        if readers := list(filter(self._may_use_old_objects, self._facts.readers[instance_id])):
            names = ", ".join(sorted(map(session.name, readers)))
            warning = (
                f"the instance's old objects stay until these dependents have run too: {names}"
            )
            return replace(step, warnings=(*step.warnings, warning))
        keys = self._postponed(instance_id)
        found = [
            deletion
            for deletion in current_deletions(session, self._resolver, instance_id)
            if deletion.key in keys
        ]
        changes = self._remove(CleanupJob, instance_id, found)
        drop_postponed(session, instance_id)
        return replace(step, changes=step.changes + changes)

    def _may_use_old_objects(self, reader: str) -> bool:
        has_run = reader in self._plan.dag and reader not in self._facts.idle
        return reader not in self._facts.to_destroy and (
            not has_run or bool(self._postponed(reader))
        )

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
        released = {
            *session.store.held_by_others(instance_id),
            *self._taken_over_by_others(instance_id),
        }
        target = target_of(session, self._resolver, instance_id, released=released)
        permitted = self._keys(instance_id, deletions, "lost", "moved")
        retained = self._keys(instance_id, deletions, "retained")
        reply = self._perform(kind(target, self._decider.flags(instance_id), permitted, retained))
        return deleted_objects(self._facts, {instance_id: deletions}) + reply.changes

    def _approve(self, instance_id: str, found: Sequence[Deletion]) -> list[Deletion]:
        """Review an instance's deletions with the policy, and back up the data to be deleted.

        Returns the deletions, without the objects that another instance takes over.
        """
        facts = replace(self._facts, readers={instance_id: self._readers(instance_id)})
        emptied = {*facts.to_destroy, *facts.recreated}
        deletions = self._plan.object_index.completed(instance_id, found, emptied)
        if instance_id in self._may_lose_objects:
            facts = replace(facts, consent=replace(facts.consent, accept_rebuilt=True))
        if refusals := policy.review(facts, {instance_id: deletions}):
            is_refused = any(refusal.stops_command for refusal in refusals)
            raise (StackwireError if is_refused else _Blocked)(refusal_text(refusals))
        self._backups.take(instance_id, deletions)
        return [
            deletion
            for deletion in deletions
            if disposition_of(facts, instance_id, deletion) != "handed over"
        ]

    def _readers(self, instance_id: str) -> list[str]:
        """Return the instance's dependents, except those that this run has wired elsewhere."""
        records = self._session.store.records
        return [
            dependent
            for dependent in self._facts.readers.get(instance_id, ())
            if dependent not in self._postponing
            or instance_id in records[dependent].holdings.depends_on
        ]

    def _must_wait(self, job: ProgramJob, deletion: Deletion) -> bool:
        """Whether deleting an old object must wait until the other instances have been updated."""
        instance_id = job.target.intent.id
        if job.flags.recreate or deletion.action != "delete" or not deletion.is_claimed:
            return False
        _, stored = self._plan.object_index.claims.get(deletion.key, (None, None))
        if stored and (stored.is_tracked_by_id or stored.is_backup):
            # Only Pulumi can delete a resource that is tracked by id, and backups are never
            # deleted.
            return False
        # An automatic rollback needs the old data, and workloads must be pointed to moved data
        # first.
        is_atomic = self._plan.options.atomic and deletion.object.holds_data
        if is_atomic or deletion.is_moved or self._moved:
            return True
        was_postponed = deletion.key in self._postponed(instance_id)
        forecast = self._plan.forecast
        was_planned = instance_id in forecast.claims and not was_postponed
        may_be_in_use = not was_planned or forecast.has_new_outputs(instance_id)
        has_readers = instance_id in self._deployed and self._deployed.out_degree(instance_id) > 0
        return bool(self._awaited - {instance_id}) or (has_readers and may_be_in_use)

    def _mark_affected(self, instance_id: str, deletions: Sequence[Deletion]) -> None:
        """Mark as unfinished the instances whose objects will be deleted with a container."""
        claimed = self._session.store.claims() if deletions else {}
        lost = policy.lost_objects(self._facts, {instance_id: deletions})
        # An instance that has already moved to other objects in this run loses nothing.
        affected = {
            claimed[loss.object.key][0]
            for loss in lost
            if loss.container and loss.holder and loss.object.key in claimed
        } - {instance_id}
        inside = self._decider.dependents_at_risk(instance_id, deletions)
        self._may_lose_objects.update(inside)
        mark_unfinished(self._session, {*affected, *inside}.difference(self._facts.to_destroy))

    def _keys(
        self, instance_id: str, deletions: Sequence[Deletion], *dispositions: Disposition
    ) -> frozenset[str]:
        present = (deletion for deletion in deletions if deletion.action != "missing")
        return frozenset(
            deletion.key
            for deletion in present
            if disposition_of(self._facts, instance_id, deletion) in dispositions
        )

    def _perform(self, job: Job) -> Reply:
        reply = self._session.perform(job)
        if reply.failure is not None:
            self._session.store.reload_if_possible(job.target.intent.id)
        return reply.raise_if_failed()

    def _taken_over_by_others(self, instance_id: str) -> dict[str, str]:
        return {
            key: future_holder
            for key, future_holder in self._facts.future_holders.items()
            if future_holder != instance_id
        }

    def _target(self, instance_id: str, decision: Decision) -> Target:
        session = self._session
        plan = self._plan
        others = self._taken_over_by_others(instance_id)
        released = session.store.held_by_others(instance_id)
        # If the program did not run during planning, only the recorded claims are known, and
        # another instance may have taken those over.
        if instance_id in plan.forecast.reviewed:
            released -= {claim.key for claim in plan.forecast.claims[instance_id]}
        inputs = decision.call.inputs
        target = target_of(
            session, self._resolver, instance_id, inputs=inputs, released=released.union(others)
        )
        reserved = {
            key: session.name(other_id)
            for key, other_id in others.items()
            if other_id not in plan.deferred
        }
        return replace(target, reserved=reserved)

    def _deletions_of(self, job: ProgramJob) -> tuple[Deletion, ...]:
        """Return what an instance's update would delete.

        A worker checks again if the plan had unknown values, if the plan found deletions, or if the
        instance's data may have disappeared since.
        """
        instance_id = job.target.intent.id
        reviewed = self._plan.forecast.reviewed.get(instance_id)
        is_new = instance_id not in self._session.store.records
        was_planned = reviewed == job.call.spec.fingerprint or (reviewed and is_new)
        is_harmless = was_planned or not self._decider.may_delete(instance_id)
        if is_harmless and not self._plan.deletions.get(instance_id):
            return ()
        kind = PreviewJob if self._decider.needs_preview(instance_id) else DiscoveryJob
        return (
            self._session.perform(kind(job.target, job.call, job.flags)).raise_if_failed().deletions
        )

    def _done(self, instance_id: str, decision: Decision, result: ProgramResult) -> Step:
        self._outputs[instance_id] = result.outputs
        self._awaited.discard(instance_id)
        self._users.update(dict.fromkeys(result.looked_up, instance_id))
        step = step_from_result(self._session, instance_id, decision, "done", result)
        deletions = self._plan.deletions.get(instance_id, ())
        retained = retention_warnings(self._facts, instance_id, deletions)
        secrets = self._decider.kept_secrets_warning(instance_id, result)
        return replace(step, warnings=step.warnings + retained + secrets)


def refusal_text(refusals: Sequence[Refusal], command: str = "") -> str:
    """Format refusals as one message: the causes, the remedies, and the flags that allow them.

    Pass `command` if the flags belong to another command than the refused one.
    """
    lines = [line for refusal in refusals for line in (refusal.cause, refusal.remedy)]
    if all(refusal.flag for refusal in refusals):
        flags = " ".join(dict.fromkeys(refusal.flag for refusal in refusals))
        way = f"first run `{command} {flags}`" if command else f"add `{flags}`"
        lines.append(f"To accept the loss, {way}")
    return "\n".join(dict.fromkeys(filter(None, lines)))


def as_done(steps: Mapping[str, Step]) -> dict[str, Step]:
    """Return the steps with every successful one marked `done`."""
    return {
        instance_id: replace(step, result="done") if step.ok else step
        for instance_id, step in steps.items()
    }


def _wait_until_ready(session: Session, instance_id: str, pending: PendingReadiness) -> None:
    """Wait for an instance's objects to become ready after its worker has exited.

    Then store the instance's completion record. If the wait fails, the instance stays unfinished.
    """
    # During the wait, other instances must be able to see this instance's claims.
    session.store.reload(instance_id)
    with slot_released():
        _run_waits(session, instance_id, pending)
    _store_completion(session, instance_id, pending.completion)


def _run_waits(session: Session, instance_id: str, pending: PendingReadiness) -> None:
    last_message = ""

    def progress(message: str) -> None:
        nonlocal last_message
        if session.cancellation.stop.is_set():
            raise StackwireError("interrupted")
        if time.monotonic() > pending.deadline:
            raise StackwireError(timeout_message(session.timeout(instance_id), message))
        if message != last_message:
            last_message = message
            session.emit(Progress(session.name(instance_id), redact(message, pending.secrets)))

    try:
        for wait in pending.waits:
            wait(progress)
    except Exception as error:
        raise retry_class_of(error)(redact(describe_error(error), pending.secrets)) from None


def _store_completion(session: Session, instance_id: str, completion: str) -> None:
    """Store the completion record, unless the stack was changed during the wait."""
    store = session.store
    completed = store.reload(instance_id).completed(completion)
    if completed is None:
        raise StackwireError(
            "the instance's state was changed by another process while waiting for readiness",
            "Run the graph again.",
        )
    session.backend.rewrite(store.stack_of(instance_id), completed, session.notify)
    store.update_record(instance_id, completed)


class _Blocked(StackwireError):
    """Raised if an instance would delete an object that the graph still needs."""
