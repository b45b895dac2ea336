"""Foresees a run. Unknown values flow along the wires, and nothing is changed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from stackwire import Deferred, StackwireError
from stackwire._tree import Tree
from stackwire_engine import selection
from stackwire_engine.dag import Dag
from stackwire_engine.destroyer import Deletions, foresee_deletions
from stackwire_engine.drift import drift_of, summary_of
from stackwire_engine.events import FieldChange, ObjectChange, Started, Step
from stackwire_engine.guard import Guard
from stackwire_engine.needs import Need, Needs
from stackwire_engine.options import Options
from stackwire_engine.scheduler import work_through
from stackwire_engine.session import Session
from stackwire_engine.state import codec
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.values import Values
from stackwire_engine.worker.job import Deletion, Findings, Job, Mode


@dataclass
class Plan:
    dag: Dag
    options: Options
    steps: dict[str, Step] = field(default_factory=dict)
    claims: dict[str, list[StoredClaim]] = field(default_factory=dict)
    """Of every instance in the file: as planned, or else as recorded."""
    insistence: dict[str, str] = field(default_factory=dict)
    """Why an instance runs even if it is unchanged."""
    reviewed: dict[str, str] = field(default_factory=dict)
    """The fingerprint with which an instance was surveyed or previewed."""
    deletions: Deletions = field(default_factory=dict)
    """What each instance of the run would delete or replace, or pass on to another."""
    gaps: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Warnings of readers that are without an object for a while."""
    pruned: list[str] = field(default_factory=list)


class Planner:
    """With `diffs`, Pulumi previews every change. Without, only those that may destroy something precious."""

    def __init__(self, session: Session, options: Options, *, diffs: bool) -> None:
        self.session = session
        self.values = Values(session, accept_rebuilt=options.accept_rebuilt)
        self.needs = Needs(session, self.values)
        self._diffs = diffs
        self._findings: dict[str, Findings] = {}
        self._outputs: dict[str, Tree] = {}
        self._pending: set[str] = set()
        self._known = frozenset(session.store.claims())
        self.recreated = session.ids(options.recreate)
        self.surveyed: set[str] = set()
        self._adopting = session.ids(options.adopt)
        self.guard = Guard(session, session.ids(options.allow_data_loss), going=())
        only = [*options.only, *options.recreate] if options.only else []
        self.plan = Plan(selection.to_run(session, only, options.dependents), options)

    def make_plan(self) -> Plan:
        session, plan = self.session, self.plan
        self.values.read_secrets(session.instances[each] for each in plan.dag)
        self._insist()
        plan.steps = session.phase("plan", plan.dag, self._foresee, self.needs.usual_action)
        self._hold_back_refused_changes()
        if session.departed():
            self._list_departed()
        if any(plan.deletions.values()):
            self._survey_the_rest()
        for instance_id in session.instances.keys() - plan.claims.keys():
            record = session.store.records.get(instance_id)
            plan.claims[instance_id] = record.holdings.claims if record else []
        self.guard = self._guard_of_the_plan()
        for instance_id, deletions in plan.deletions.items():
            self._judge(instance_id, deletions)
        return plan

    def job(self, mode: Mode, instance_id: str, need: Need, **more: Any) -> Job:
        claims = self.session.store.claims()
        return self.session.job(
            mode,
            instance_id,
            self.values.credentials(instance_id, need.call.inputs),
            call=need.call,
            sources=self.values.sources(instance_id),
            known=self._known.union(claims),
            adopt=instance_id in self._adopting,
            reapply=need.distrusts_state,
            **more,
        )

    def needs_guarding(self, instance_id: str) -> bool:
        """Whether a replacement, which only Pulumi's preview shows, would need the user's consent."""
        record = self.session.store.records.get(instance_id)
        claims = record.holdings.claims if record else []
        return bool(record) and (
            self.session.is_protected(instance_id) or any(each.holds_data for each in claims)
        )

    def may_delete(self, instance_id: str) -> bool:
        """Whether it holds objects, or may take over a whole with parts."""
        record = self.session.store.records.get(instance_id)
        has_objects = record and (record.holdings.claims or not record.intent.is_lookup)
        return bool(has_objects) or not self.session.instances[instance_id].unit.is_lookup

    def unplanned(self) -> list[str]:
        """The instances whose claims may be other than the recorded ones, and that the plan has not got to."""
        session = self.session
        in_doubt: set[str] = set()
        if len(self._outputs) == len(session.instances):
            return []
        for instance_id in session.dag.in_order:
            if instance_id in self._outputs:
                is_in_doubt = self._has_new_outputs(instance_id)
            else:
                follows_doubt = not in_doubt.isdisjoint(session.dag.before[instance_id])
                is_in_doubt = follows_doubt or not self.needs.is_as_deployed(
                    session.instances[instance_id]
                )
            if is_in_doubt:
                in_doubt.add(instance_id)
        return [
            each for each in session.instances if each in in_doubt and each not in self._outputs
        ]

    def _insist(self) -> None:
        session, plan = self.session, self.plan
        if plan.options.force:
            plan.insistence = dict.fromkeys(session.ids(plan.options.only) or plan.dag, "forced")
        for instance_id in self.recreated & session.store.records.keys() & session.instances.keys():
            # What stood inside it may have gone with it.
            after = session.dag.with_descendants([instance_id])
            plan.insistence |= dict.fromkeys(after, f"{session.name(instance_id)} is recreated")
        plan.insistence |= dict.fromkeys(self.recreated, "recreated on request")

    def _has_new_outputs(self, instance_id: str) -> bool:
        record = self.session.store.records.get(instance_id)
        return not (record and record.completion) or self._outputs[
            instance_id
        ] != self.values.recorded(instance_id)

    def _hold_back_refused_changes(self) -> None:
        """A deployed reader that cannot be planned goes on living by the old values, so they must stay true."""
        session, steps = self.session, self.plan.steps
        for reader in [
            each
            for each in session.store.records
            if each in steps and steps[each].result == "failed"
        ]:
            for source in self.surveyed.intersection(self.plan.dag.before[reader]):
                if steps[source].action == "update" and self._has_new_outputs(source):
                    reason = f"{session.name(reader)} failed, and still uses what this would change; --only overrides"
                    steps[source] = replace(steps[source], result="blocked", reason=reason)

    def _foresee(self, instance_id: str) -> Step:
        session = self.session
        sources = session.dag.before[instance_id]
        if unplanned := [each for each in sources if each not in self._outputs]:
            return self._deferred(instance_id, f"waits for {session.name(unplanned[0])}")
        follows_change = not self._pending.isdisjoint(sources)
        if follows_change:
            self._pending.add(instance_id)
        try:
            return self._planned(instance_id, follows_change)
        except Deferred as error:
            # Any instance that is still to run may bring what is missing, but only one wired to it runs first.
            if follows_change:
                return self._deferred(instance_id, error.cause)
            raise

    def _planned(self, instance_id: str, follows_change: bool) -> Step:
        session, instance = self.session, self.session.instances[instance_id]
        is_in_the_run = instance_id in self.plan.dag
        drifted = self._drift(instance_id) if is_in_the_run else ()
        need = self.needs.of(instance, self._outputs, self.plan.insistence.get(instance_id, ""))
        if need.findings and (need.action == "none" or not self.may_delete(instance_id)):
            return self._concluded(instance_id, need, need.findings, ())
        if is_in_the_run:
            session.emit(Started(instance.name, need.action))
        self._pending.add(instance_id)
        mode: Mode = (
            "preview"
            if is_in_the_run and (self._diffs or self.needs_guarding(instance_id))
            else "survey"
        )
        may_open = follows_change and self.values.has_made_credentials(need.call.inputs)
        job = self.job(
            mode, instance_id, need, recreate=instance_id in self.recreated, way_may_open=may_open
        )
        # Of an instance that does not run, only the claims matter, and not whether it could take those objects.
        reply = session.perform(
            job if is_in_the_run else replace(job, is_only_asked=True)
        ).unless_failed()
        self.plan.claims[instance_id] = reply.claims
        self.surveyed.add(instance_id)
        if is_in_the_run:
            self.plan.reviewed[instance_id] = need.call.spec.fingerprint
            self.plan.deletions[instance_id] = reply.deletions
        self.values.foresee(instance_id, reply.findings.outputs)
        return self._concluded(
            instance_id, need, reply.findings, _with_repairs(reply.changes, drifted)
        )

    def _drift(self, instance_id: str) -> tuple[ObjectChange, ...]:
        if not self.plan.options.refresh:
            return ()
        if drifted := drift_of(self.session, self.values, instance_id):
            self.plan.insistence[instance_id] = summary_of(drifted)
        return drifted

    def _concluded(
        self, instance_id: str, need: Need, findings: Findings, changes: tuple[ObjectChange, ...]
    ) -> Step:
        self._findings[instance_id] = findings
        self._outputs[instance_id] = findings.outputs
        status, warnings = codec.displayable(findings.status), tuple(findings.warnings)
        return self.session.step(
            instance_id,
            need.action,
            "planned",
            need.reason,
            changes=changes,
            status=status,
            warnings=warnings,
        )

    def _deferred(self, instance_id: str, cause: str) -> Step:
        return self.session.step(instance_id, "deferred", "planned", cause)

    def _list_departed(self) -> None:
        session, plan = self.session, self.plan
        named = session.ids(plan.options.only)
        for instance_id in reversed(
            selection.as_deployed(session).restricted(session.departed()).in_order
        ):
            if plan.options.prune and (not named or instance_id in named):
                plan.pruned.append(instance_id)
                step = session.step(instance_id, "delete", "planned", "left the file")
            else:
                step = session.step(
                    instance_id, "none", "planned", "left the file; --prune destroys it"
                )
            plan.steps[instance_id] = step
        plan.deletions |= foresee_deletions(session, self.values, plan.pruned)

    def _survey_the_rest(self) -> None:
        """Under --only, an instance that does not run may still want what the run would delete."""
        session = self.session

        def survey(instance_id: str) -> bool:
            with suppress(StackwireError):  # It then counts as unplanned.
                session.patiently(instance_id, self._foresee)
            return True

        rest = session.dag.restricted(each for each in session.dag if each not in self.plan.dag)
        work_through(rest, survey, session.parallel, session.cancellation, session.cancel)

    def _guard_of_the_plan(self) -> Guard:
        plan, records = self.plan, self.session.store.records
        # A claim that a plan has seen counts for more than one that is only recorded.
        by_weight = sorted(plan.claims, key=self.surveyed.__contains__)
        makers = {claim.key: each for each in by_weight for claim in plan.claims[each]}
        users = {
            key: each for each, findings in self._findings.items() for key in findings.looked_up
        }
        for instance_id in self.session.instances.keys() - self._findings.keys():
            completion = records[instance_id].completion if instance_id in records else None
            users |= dict.fromkeys(completion.looked_up if completion else (), instance_id)
        idle = {
            each
            for each in self.session.instances
            if not (each in plan.dag and plan.steps[each].ok)
        }
        # One that is deferred is planned when the run gets to it, which is before the deletions.
        unplanned = [each for each in self.unplanned() if each in idle]
        return replace(
            self.guard,
            going=plan.pruned,
            makers=makers,
            users=users,
            idle=idle,
            unplanned=unplanned,
        )

    def _judge(self, instance_id: str, deletions: tuple[Deletion, ...]) -> None:
        """Put the guard's answer into the plan."""
        plan, guard = self.plan, self.guard
        step = plan.steps[instance_id]
        if not (deletions and step.ok):
            return
        if doubt := guard.doubt(instance_id, deletions):
            plan.steps[instance_id] = replace(step, result="blocked", reason=doubt)
            return
        deleted = guard.in_words(instance_id, deletions)
        changes = (
            deleted + step.changes if instance_id in self.recreated else step.changes + deleted
        )
        gaps = plan.gaps[instance_id] = tuple(
            self._gaps(instance_id) if deleted and instance_id in plan.dag else ()
        )
        plan.steps[instance_id] = replace(step, changes=changes, warnings=(*step.warnings, *gaps))
        for holder, reason in guard.bereaved(instance_id, deletions).items():
            if holder in plan.dag and plan.steps[holder].ok and plan.steps[holder].action == "none":
                plan.steps[holder] = replace(plan.steps[holder], action="update", reason=reason)

    def _gaps(self, instance_id: str) -> Iterator[str]:
        """An object that gets another name is deleted by its own instance, before its readers' turn has come."""
        session, record = self.session, self.session.store.records.get(instance_id)
        old = self.values.recorded(instance_id) if record and record.completion else {}
        for reader in filter(session.store.records.__contains__, session.dag.after[instance_id]):
            for wire in (
                wire for wire in session.instances[reader].wires() if wire.instance == instance_id
            ):
                was, now = (
                    _name_of(outputs.get(wire.output))
                    for outputs in (old, self._outputs[instance_id])
                )
                if was and was != now:
                    name = session.name(reader)
                    yield f"{name} still refers to {was} when that is deleted: expect a gap until {name} has followed"


def _name_of(entity: Tree) -> str:
    parts = (entity.get("namespace"), entity.get("name")) if isinstance(entity, dict) else ()
    return "/".join(part for part in parts if isinstance(part, str))


def _with_repairs(
    changes: tuple[ObjectChange, ...], drifted: tuple[ObjectChange, ...]
) -> tuple[ObjectChange, ...]:
    """A repair is the drift, read backwards. Pulumi's preview compares with the state, and cannot show it."""
    drift = {each.object: each.fields for each in drifted}

    def repaired(change: ObjectChange) -> ObjectChange:
        fields = {field.path: field for field in change.fields}
        for moved in drift.get(change.object, ()):
            declared = fields[moved.path].after if moved.path in fields else moved.before
            fields[moved.path] = FieldChange(moved.path, moved.after, declared)
        return replace(change, fields=tuple(fields.values()))

    return tuple(map(repaired, changes))
