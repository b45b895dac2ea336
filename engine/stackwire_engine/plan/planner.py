"""Makes the plan of a run: foresees every instance, then has the guard judge each deletion."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType

from stackwire.graph.dag import frozen, in_order, restricted, with_descendants
from stackwire.graph.model import refuse_open_vars
from stackwire.values.tree import Tree
from stackwire_engine.plan import selection
from stackwire_engine.plan.exports import announced, export_changes
from stackwire_engine.plan.forecast import Forecast
from stackwire_engine.plan.guard import Guard
from stackwire_engine.plan.plan import Fate, Plan
from stackwire_engine.plan.teardown import foresee_deletions
from stackwire_engine.reporting.events import Refused, Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.worker.replies import Deletion


def make_plan(
    session: Session,
    resolver: Resolver,
    options: Options,
    *,
    diffs: bool,
    fates: Mapping[str, Fate] | None = None,
) -> Plan:
    """Plan a run.

    With `diffs`, Pulumi previews every change. Without, it previews only those that may destroy
    something precious. `fates` says what becomes of the instances that the graph does not have,
    where `prune` is not to decide that.
    """
    refuse_open_vars(session.graph)
    return _Planner(session, resolver, options, diffs).plan(fates)


class _Planner:
    def __init__(self, session: Session, resolver: Resolver, options: Options, diffs: bool) -> None:
        self._session = session
        self._resolver = resolver
        self._options = options
        self._recreated = frozenset(session.ids(options.recreate))
        self._consents = frozenset(session.ids(options.allow_data_loss))
        only = [*options.only, *options.recreate, *options.rotate] if options.only else []
        self._dag = frozen(selection.to_run(session, only, options.dependents))
        forcing = self._forcing()
        self._forecast = Forecast(session, resolver, options, self._dag, forcing, diffs=diffs)
        self._steps: dict[str, Step] = {}
        self._gaps: dict[str, tuple[str, ...]] = {}

    def plan(self, fates: Mapping[str, Fate] | None) -> Plan:
        session = self._session
        forecast = self._forecast
        to_run = (each for each in self._dag if not session.is_kept(each))
        self._resolver.read_secrets(session.instances[each] for each in to_run)
        self._steps = session.phase(
            "plan", self._dag, forecast.foresee, forecast.decider.usual_action
        )
        self._refuse_idle_rotations()
        self._hold_back_refused_changes()
        self._tell_of_readers_left_behind()
        pruned = self._list_departed(self._fates() if fates is None else fates)
        deletions = {**forecast.deletions, **foresee_deletions(session, self._resolver, pruned)}
        if any(deletions.values()):
            # Under --only, an instance that does not run may still want what would be deleted.
            rest = restricted(session.dag, set(session.dag) - set(self._dag))
            session.for_each(rest, forecast.foresee)
        running = {each for each in self._dag if self._steps[each].ok and not session.is_kept(each)}
        wants = forecast.wants(self._consents, pruned, running)
        for instance_id, own in deletions.items():
            self._judge(Guard(session, wants), instance_id, own)
        if pruned:
            self._hold_back_what_is_still_read(pruned)
        exports = tuple(export_changes(session, forecast.outputs))
        return Plan(
            options=self._options,
            dag=self._dag,
            steps=MappingProxyType(announced(self._steps, exports)),
            wants=wants,
            deletions=MappingProxyType(deletions),
            claims=MappingProxyType(forecast.all_claims()),
            surveyed=frozenset(forecast.claims),
            reviewed=MappingProxyType(forecast.reviewed),
            forcing=MappingProxyType(forecast.forcing),
            gaps=MappingProxyType(self._gaps),
            deferred=tuple(each for each in forecast.unplanned() if each in running),
            recreated=self._recreated,
            pruned=pruned,
            exports=exports,
        )

    def _forcing(self) -> dict[str, str]:
        """Return the instances that the options force to run, each with the reason."""
        session = self._session
        reasons: dict[str, str] = {}
        if self._options.force:
            reasons = dict.fromkeys(session.ids(self._options.only) or self._dag, "forced")
        for instance_id in self._recreated.intersection(session.store.records, session.instances):
            # What stood inside it may have gone with it.
            after = with_descendants(session.dag, [instance_id])
            reasons |= dict.fromkeys(after, f"{session.name(instance_id)} is recreated")
        if session.way_back:
            reasons |= dict.fromkeys(session.way_back.rerun, "run again on request")
        reasons |= dict.fromkeys(session.ids(self._options.rotate), "its secrets are made anew")
        return reasons | dict.fromkeys(self._recreated, "recreated on request")

    def _refuse_idle_rotations(self) -> None:
        for name in self._options.rotate:
            found = [self._forecast.findings.get(each) for each in self._session.ids([name])]
            if all(each and not each.rotatable for each in found):
                raise Refused(
                    f"'{name}' has no generated secret to make anew",
                    "Run the graph first, if it is not deployed. "
                    "To change a secret that it is given, change that and run the graph.",
                )

    def _hold_back_refused_changes(self) -> None:
        """Block each change whose deployed reader failed, and so goes on using the old values."""
        steps = self._steps
        for source, reader in self._dag.edges:
            has_failed = steps[reader].result == "failed" and reader in self._session.store.records
            is_changing = steps[source].action == "update" and source in self._forecast.claims
            if has_failed and is_changing and self._forecast.has_new_outputs(source):
                name = self._session.name(reader)
                reason = f"{name} failed, and still uses what this would change; --only overrides"
                steps[source] = replace(steps[source], result="blocked", reason=reason)

    def _tell_of_readers_left_behind(self) -> None:
        """Name the deployed readers that `--only` leaves with values that are about to change."""
        session = self._session
        for source in self._dag:
            is_changing = self._steps[source].action == "update" and source in self._forecast.claims
            readers = [
                session.name(each)
                for each in session.dag.successors(source)
                if each not in self._dag and each in session.store.records
            ]
            if readers and is_changing and self._forecast.has_new_outputs(source):
                session.notify(
                    f"These go on using the old values of {session.name(source)} until they run: "
                    f"{', '.join(readers)}. --dependents runs them too."
                )

    def _fates(self) -> dict[str, Fate]:
        """Return what the options make of each instance that left the file."""
        named = self._session.ids(self._options.only)
        return {
            each: Fate(True, "left the file")
            if self._options.prune and (not named or each in named)
            else Fate(False, "left the file; --prune destroys it")
            for each in self._session.departed()
        }

    def _list_departed(self, fates: Mapping[str, Fate]) -> tuple[str, ...]:
        """Give a step to each of these instances. Returns those that are pruned."""
        session = self._session
        if not fates:
            return ()
        order = in_order(restricted(selection.as_deployed(session), fates))[::-1]
        for instance_id in order:
            goes, reason = fates[instance_id]
            step = session.step(instance_id, "delete" if goes else "none", "planned", reason)
            if doubt := goes and self._forecast.decider.settlements.doubt(instance_id):
                step = replace(step, result="blocked", reason=str(doubt))
            self._steps[instance_id] = step
        return tuple(each for each in order if fates[each].goes)

    def _judge(self, guard: Guard, instance_id: str, deletions: tuple[Deletion, ...]) -> None:
        """Put the guard's answer into the steps."""
        steps = self._steps
        step = steps[instance_id]
        if not (deletions and step.ok):
            return
        if doubt := guard.doubt(instance_id, deletions):
            steps[instance_id] = replace(step, result="blocked", reason=doubt)
            return
        deleted = guard.in_words(instance_id, deletions)
        is_recreated = instance_id in self._recreated
        changes = deleted + step.changes if is_recreated else step.changes + deleted
        if deleted and instance_id in self._dag:
            self._gaps[instance_id] = tuple(self._gaps_for_readers(instance_id))
        warnings = step.warnings + self._gaps.get(instance_id, ())
        record = self._session.store.records.get(instance_id)
        if deleted and step.action == "delete" and record and record.holds_generated_secrets:
            warnings += ("its generated secrets go with it, and no rollback brings them back",)
        steps[instance_id] = replace(step, changes=changes, warnings=warnings)
        for holder, reason in guard.losers(instance_id, deletions).items():
            if holder in self._dag and steps[holder].ok and steps[holder].action == "none":
                steps[holder] = replace(steps[holder], action="update", reason=reason)

    def _hold_back_what_is_still_read(self, pruned: tuple[str, ...]) -> None:
        """Block the pruning of each instance whose reader has left the file too, and stays."""
        session = self._session
        steps = self._steps
        departed = restricted(selection.as_deployed(session), session.departed())
        for source in pruned:
            for reader in departed.successors(source):
                if steps[source].ok and not (reader in pruned and steps[reader].ok):
                    reason = f"{session.name(reader)} still depends on it"
                    steps[source] = session.step(source, "delete", "blocked", reason)

    def _gaps_for_readers(self, instance_id: str) -> Iterator[str]:
        """Warn of each reader that still names an object when its instance renames that."""
        session = self._session
        before = self._forecast.recorded_outputs(instance_id) or {}
        after = self._forecast.outputs[instance_id]
        for reader in session.dag.successors(instance_id):
            wires = session.instances[reader].wires() if reader in session.store.records else ()
            for output in (wire.output for wire in wires if wire.instance == instance_id):
                old_name = _name_of(before.get(output))
                if old_name and old_name != _name_of(after.get(output)):
                    name = session.name(reader)
                    yield (
                        f"{name} still refers to {old_name} when that is deleted: "
                        f"expect a gap until {name} has followed"
                    )


def _name_of(entity: Tree) -> str:
    parts = (entity.get("namespace"), entity.get("name")) if isinstance(entity, dict) else ()
    return "/".join(part for part in parts if isinstance(part, str))
