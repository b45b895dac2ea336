"""Goes back to an earlier revision: on request, or by itself when an atomic run has failed."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from stackwire import StackwireError
from stackwire.graph.model import is_meant_by, matching
from stackwire_engine.plan.exports import announced
from stackwire_engine.plan.plan import Plan
from stackwire_engine.plan.planner import Planner
from stackwire_engine.plan.policy import Refusal
from stackwire_engine.plan.selection import for_rollback
from stackwire_engine.reporting.events import Confirm, Interrupted, Outcome, Refused, Step
from stackwire_engine.reporting.options import Options, RollbackOptions
from stackwire_engine.reporting.results import revision_in_words
from stackwire_engine.revisions.choosing import before_the_present, good_ones, numbered
from stackwire_engine.revisions.chronicle import Chronicle
from stackwire_engine.revisions.rebuilding import EarlierGraph
from stackwire_engine.run.applier import Applier
from stackwire_engine.run.approval import as_done, is_approved
from stackwire_engine.run.notekeeper import Notekeeper
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session, WayBack
from stackwire_engine.session.startup import turned_back
from stackwire_engine.state.notes import LastRollback
from stackwire_engine.state.revisions import ResolvedGraph


@dataclass(frozen=True)
class _Destination:
    number: int
    graph: ResolvedGraph
    vars: Mapping[str, str] = field(default_factory=dict)


def roll_back(session: Session, options: RollbackOptions, confirm: Confirm | None) -> Outcome:
    chronicle = Chronicle(session)
    destination = _destination(session, chronicle, options.to)
    ids = {each.name: instance_id for instance_id, each in destination.graph.instances.items()}
    ids = {session.name(each): each for each in (*session.instances, *session.departed())} | ids
    kept = {ids[name]: "it is kept as it is" for name in matching(options.keep, ids)}
    rerun = frozenset(ids[name] for name in matching(options.rerun, ids))
    with _planned(session, chronicle, destination, options, kept, rerun, bool(confirm)) as retreat:
        return retreat.carry_out(confirm, list(retreat.refusals()))


class SafetyNet:
    """Is put up before an atomic run changes anything, and takes that back if it fails."""

    def __init__(
        self, session: Session, chronicle: Chronicle, plan: Plan, adopters: Collection[str]
    ) -> None:
        self._session = session
        self._chronicle = chronicle
        self._plan = plan
        # To go back would delete what they adopt, which was there before.
        self._kept = dict.fromkeys(adopters, "it is kept as it is, since it has adopted objects")
        chronicle.adopt_the_past()
        if good := next(good_ones(chronicle.revisions), None):
            self._destination = _Destination(good.number, chronicle.graph_of(good), good.vars)
        else:
            self._destination = _Destination(0, chronicle.deployed())

    def catch(self, failed: Outcome) -> Outcome:
        """Return the failed run's outcome, with that of the way back."""
        session = self._session
        number = self._destination.number
        touched = [each for each, step in self._plan.steps.items() if step.action != "none"]
        session.store.serial += 1  # Its claims must count as later than the failed run's.
        marker = LastRollback(to=number, serial=session.store.serial, awaited=touched)
        Notekeeper(session).note_rollback(marker)
        session.notify(f"The run has failed. Going back to {revision_in_words(number)}.")
        unplanned = Outcome(failed.graph, failed.environment, {}, back_to=number)
        try:
            return replace(failed, rollback=self._go_back())
        except KeyboardInterrupt as interrupt:
            reached = interrupt.outcome if isinstance(interrupt, Interrupted) else unplanned
            raise Interrupted(replace(failed, rollback=reached)) from None
        except StackwireError as error:
            step = Step("(rollback)", "", "update", "failed", str(error))
            return replace(failed, rollback=replace(unplanned, instances={step.instance: step}))

    def _go_back(self) -> Outcome:
        """Roll back all that can be. One instance that cannot must not hold up its readers."""
        kept = dict(self._kept)
        if self._plan.options.only:
            others = self._session.instances.keys() - set(self._plan.dag)
            kept = dict.fromkeys(others, "") | kept
        options = RollbackOptions(allow_data_loss=list(self._with_their_old_data()))
        while True:
            with _planned(
                self._session, self._chronicle, self._destination, options, kept
            ) as retreat:
                stuck = {each: why for each, why in retreat.stuck().items() if each not in kept}
                if not stuck:
                    return retreat.carry_out(None, [], left_behind=kept)
            kept |= {each: f"it cannot go back: {why}" for each, why in stuck.items()}

    def _with_their_old_data(self) -> Iterator[str]:
        """Yield the instances that were allowed to start empty, and still have their old data.

        Going back to that data deletes the new object, and the run's consent covers that.
        """
        session = self._session
        for instance_id, deletions in self._plan.deletions.items():
            completion = session.completion(instance_id)
            postponed = completion.postponed if completion else ()
            replaced = (it.object for it in deletions if it.has_successor and not it.is_moved)
            name = session.name(instance_id)
            is_named = any(is_meant_by(name, given) for given in self._plan.options.allow_data_loss)
            if is_named and any(it.key in postponed and not it.is_kept for it in replaced):
                yield name


@dataclass(frozen=True)
class _Retreat:
    """A rollback that has been planned."""

    session: Session
    resolver: Resolver
    chronicle: Chronicle
    destination: _Destination
    earlier: EarlierGraph
    plan: Plan
    kept: Mapping[str, str]
    """Why each of these instances stays as it is, if that is worth a word."""

    def refusals(self) -> Iterator[Refusal]:
        """Yield why it must not be carried out as it is."""
        for each, cause in self.earlier.faults.items():
            if each not in self.kept:
                name = self.earlier.resolved.instances[each].name
                remedy = f"To leave it as it is, pass `--keep {name}`."
                yield Refusal(each, f"'{name}' cannot go back: {cause}", remedy)
        yield from self.plan.collisions
        for refusal in self.plan.refusals:
            yield replace(
                refusal, remedy=f"{refusal.remedy} `--keep` leaves an instance as it is.".strip()
            )

    def stuck(self) -> dict[str, str]:
        """Return the instances that could not go back, each with the cause."""
        plan = self.plan
        found = {each: step.reason for each, step in plan.steps.items() if step.result == "failed"}
        found |= {each.instance: each.cause for each in reversed(plan.refusals)}
        # Once one that cannot be made is kept, its readers may well go back.
        own = {each: why for each, why in self.earlier.own_faults.items() if each not in self.kept}
        causes = own or found | self.earlier.faults
        return {each: why.partition("\n")[0] for each, why in causes.items()}

    def outcome(self, steps: Mapping[str, Step]) -> Outcome:
        told = {each: self._with_caveats(each, step) for each, step in steps.items()}
        outcome = replace(self.plan.outcome(self.session, told), back_to=self.destination.number)
        return self.session.unless_interrupted(outcome)

    def carry_out(
        self, confirm: Confirm | None, refusals: list[Refusal], left_behind: Collection[str] = ()
    ) -> Outcome:
        """`left_behind` are the kept instances that nobody has chosen to keep."""
        session = self.session
        plan = self.plan
        planned = self.outcome(plan.steps)
        for each in self.kept.keys() - plan.steps.keys():
            if self.kept[each]:
                session.notify(f"{session.name(each)}: {self.kept[each]}")
        unsettled = (each for it in self.chronicle.revisions[-1:] for each in it.unsettled)
        behind = [each for each in unsettled if each in left_behind]
        notekeeper = Notekeeper(session)
        marker = LastRollback(
            to=self.destination.number,
            serial=session.store.serial,
            awaited=[
                *(each for each, step in plan.steps.items() if step.action != "none"),
                *behind,
            ],
            with_earlier_files=[each for each in plan.steps if session.earlier_files(each)],
        )
        has_work = is_approved(session, planned, refusals, confirm)
        if not (has_work or (planned.ok and self._mends_the_history())):
            return self.outcome(as_done(plan.steps))
        for step in planned.instances.values() if not confirm else ():
            for warning in step.warnings:
                session.notify(f"{step.instance}: {warning}")
        with self.chronicle.revision(
            lambda: self.chronicle.with_deployed(self.earlier.resolved, (), plan.facts.going),
            plan.steps,
            session.store.stamps.keys() - set(behind),
            command="rollback",
            back_to=marker.to,
            vars=self.destination.vars,
        ) as steps:
            notekeeper.note_rollback(marker)
            notekeeper.before_run()
            notekeeper.note_retained(plan.retained(), plan.lost_keys())
            steps |= announced(Applier(session, self.resolver, plan).apply(), plan.exports)
            notekeeper.after_run(steps)
            if all(step.ok for step in steps.values()) and not behind:
                notekeeper.note_rollback(marker.model_copy(update={"is_finished": True}))
        notekeeper.after_removal()
        return replace(self.outcome(steps), revision=self.chronicle.number)

    def _mends_the_history(self) -> bool:
        """Whether it has nothing to do only because a run was cut off before or after its work."""
        marker = self.session.store.notebook.notes.rollback
        is_cut_off = bool(marker and not marker.is_finished)
        return is_cut_off or any(each.result != "ok" for each in self.chronicle.revisions[-1:])

    def _with_caveats(self, instance_id: str, step: Step) -> Step:
        caveats = [self.kept.get(instance_id), *self.earlier.caveats.get(instance_id, ())]
        if step.left_the_file and step.action == "none":
            caveats.append(step.reason)  # It is spared.
        claims = self.plan.forecast.claims.get(instance_id, ())
        if step.action == "create" and any(each.holds_data for each in claims):
            caveats.append("a rollback does not bring back data that was deleted with the instance")
        return replace(step, warnings=(*step.warnings, *filter(None, caveats)), left_the_file=False)


@contextmanager
def _planned(
    present: Session,
    chronicle: Chronicle,
    destination: _Destination,
    options: RollbackOptions,
    kept: Mapping[str, str],
    rerun: frozenset[str] = frozenset(),
    diffs: bool = False,
) -> Iterator[_Retreat]:
    earlier = EarlierGraph(present, chronicle, destination.graph, kept)
    with (
        earlier.files() as files,
        turned_back(present, earlier.graph(), WayBack(files, rerun, frozenset(kept))) as session,
    ):
        resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
        staying = {*kept, *earlier.faults, *destination.graph.bystanders}
        later = (each for each in chronicle.revisions if each.number > destination.number)
        adopters = {each for revision in later for each in revision.adopters}
        newer = [each for each in session.departed() if each not in staying]
        flags = Options(
            allow_data_loss=options.allow_data_loss,
            move_data=options.move_data,
            adopt=options.adopt,
            accept_rebuilt=options.accept_rebuilt,
        )
        selection = for_rollback(session, newer, adopters, prune=options.prune)
        plan = Planner(session, resolver, flags).plan(selection, diffs=diffs)
        yield _Retreat(session, resolver, chronicle, destination, earlier, plan, kept)


def _destination(session: Session, chronicle: Chronicle, number: int | None) -> _Destination:
    marker = session.store.notebook.notes.rollback
    if number is None and marker and marker.to and not marker.is_finished:
        number = marker.to
    revisions = chronicle.revisions
    revision = before_the_present(revisions) if number is None else numbered(revisions, number)
    if revision is None:
        remedy = "`stackwire history` lists the revisions, and `--to` takes any of them."
        where = f"in the environment '{session.graph.environment}'"
        raise Refused(f"there is no earlier good revision to go back to {where}", remedy)
    if revision.result != "ok":
        session.notify(f"Revision {revision.number} did not succeed: it is {revision.result}.")
    return _Destination(revision.number, chronicle.graph_of(revision), revision.vars)
