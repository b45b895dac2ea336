"""Goes back to an earlier revision: on request, or by itself when an atomic run has failed."""

import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

from pydantic import ValidationError

from stackwire import Graph, Instance, Secret, StackwireError, Wire
from stackwire.catalogue.definitions import Definition, unit_at
from stackwire.contract.wire import map_wires, wires_in
from stackwire.graph.dag import cycles
from stackwire.graph.load import GraphTexts, load_from_texts
from stackwire.graph.model import (
    VarUse,
    catalogue_of,
    graph_metadata_of,
    matches_instance_pattern,
    matching,
)
from stackwire.values.tree import from_tree, leaves, to_tree
from stackwire_engine import revisions as archives
from stackwire_engine.plan.decisions import select_for_rollback
from stackwire_engine.plan.exports import with_export_changes
from stackwire_engine.plan.planner import Plan, Planner
from stackwire_engine.plan.policy import Refusal
from stackwire_engine.reporting.events import (
    Confirm,
    Interrupted,
    Outcome,
    Refused,
    Step,
    describe_revision,
)
from stackwire_engine.reporting.options import Options, RollbackOptions
from stackwire_engine.revisions import (
    RevisionStore,
    default_rollback_target,
    find_revision,
    good_revisions,
)
from stackwire_engine.run.applier import Applier, approve_plan, as_done
from stackwire_engine.run.metadata_writer import MetadataWriter
from stackwire_engine.session.resolver import Resolver, find_recorded_unit
from stackwire_engine.session.session import RollbackContext, Session, session_for_graph
from stackwire_engine.session.spec import content_of
from stackwire_engine.state import codec
from stackwire_engine.state.metadata import LastRollback, ResolvedGraph, ResolvedInstance
from stackwire_engine.system import rollback_files_folder

# MERGED stackwire_engine.revisions.rebuilding: Makes the graph of an earlier revision again, with today's secrets and today's code.


class _RevisionGraph:
    """A revision's graph, in which the `kept` instances are as they are now. They go by id."""

    def __init__(
        self,
        session: Session,
        chronicle: RevisionStore,
        target: ResolvedGraph,
        kept: Collection[str],
    ) -> None:
        self._session = session
        self._chronicle = chronicle
        self._replays: dict[str, Graph] = {}
        self.resolved = self._with_sources(target, set(kept))
        self.faults: dict[str, str] = {}
        """The instances that cannot be made again, each with the cause. The graph lacks them."""
        self.caveats: dict[str, list[str]] = defaultdict(list)
        """What will not be as it was."""
        self._instances: dict[str, Instance] = {}
        for each, resolved in self.resolved.instances.items():
            try:
                instance = self._instance(each, resolved)
                if each not in kept:
                    self._require_its_secrets(instance)
                self._instances[each] = instance
            except (StackwireError, ValidationError) as error:
                self.faults[each] = str(error).partition("\n")[0]
        self.own_faults = dict(self.faults)
        """The same, without those that only read a faulty one."""
        self._drop_loose_ends()
        self._note_changed_code()

    def graph(self) -> Graph:
        present = self._session.graph
        names = self._names()

        def named(wire: Wire) -> Wire:
            return Wire(names[wire.instance], wire.output)

        instances = {
            names[each]: replace(it, name=names[each], inputs=map_wires(it.inputs, named))
            for each, it in self._instances.items()
        }
        exports = {name: _wire(text) for name, text in self.resolved.exports.items()}
        overridden = (each for each in names if self.resolved.instances[each].is_overridden)
        particulars = replace(
            graph_metadata_of(present),
            unset_vars=frozenset(),
            vars={
                name: VarUse(var.value, frozenset(names[it] for it in var.users if it in names))
                for name, var in self.resolved.vars.items()
            },
            exports={name: named(wire) for name, wire in exports.items() if wire.instance in names},
            overridden=frozenset(names[each] for each in overridden),
        )
        graph = replace(present, instances=instances, declared={}, _metadata=particulars)
        if cycle := next(iter(cycles(graph.dag)), None):
            cause = f"what is kept and what goes back would form a cycle: {' → '.join(cycle)}"
            raise Refused(cause, "Keep all of these, or none.")
        return graph

    @contextmanager
    def files(self) -> Iterator[dict[str, dict[Path, Path]]]:
        """Unpack the files that have changed since, away from the graph's folder.

        Yields, for each instance, where its paths are to be read instead.
        """
        folder = rollback_files_folder(self._session.backend.cli.run_id)
        folder.mkdir(mode=0o700)
        try:
            found = {each: dict(self._earlier_files(each, folder)) for each in self._instances}
            yield {each: files for each, files in found.items() if files}
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _with_sources(self, target: ResolvedGraph, kept: set[str]) -> ResolvedGraph:
        """Return the graph with the kept instances, and with the newer ones that those read."""
        while True:
            graph = self._chronicle.with_deployed(target, kept)
            wires = (map_wires(each.wires, _wire) for each in graph.instances.values())
            read = {wire.instance for each in wires for wire in wires_in(each)}
            if not (missing := read - graph.instances.keys() - kept):
                return graph
            kept |= missing

    def _instance(self, instance_id: str, resolved: ResolvedInstance) -> Instance:
        session = self._session
        catalogue = catalogue_of(session.graph)
        if resolved.texts:
            replay = self._replay(resolved.texts).instances.values()
            base = next(each for each in replay if each.id == instance_id)
        else:
            definition = self._definition(resolved)
            unit = unit_at(definition) if definition else find_recorded_unit(session, resolved.unit)
            tree = codec.decode(resolved.args)
            from_tree(unit.Args, tree, catalogue.folders)  # Today's unit may refuse them.
            # Validation may respell a value, which would count as a change.
            args = unit.Args.model_construct(None, **tree)
            base = Instance(resolved.name, instance_id, unit, args, {}, False, resolved.timeout)
        record = session.store.records.get(instance_id)
        is_protected = session.is_protected(instance_id) or bool(record and record.intent.protect)
        inputs = map_wires(resolved.wires, _wire)
        return replace(base, inputs=inputs, protect=resolved.protect or is_protected)

    def _require_its_secrets(self, instance: Instance) -> None:
        for leaf in leaves(to_tree(instance.args)):
            if isinstance(leaf, Secret):
                self._session.keyring.resolve(leaf)

    def _replay(self, texts: str) -> Graph:
        if texts not in self._replays:
            session = self._session
            read_there = (it for it in self.resolved.instances.values() if it.texts in (texts, ""))
            definitions = {each.type: each for each in map(self._definition, read_there) if each}
            stored = GraphTexts.model_validate(self.resolved.texts[texts])
            graph = load_from_texts(stored, definitions, session.graph)
            self._replays[texts] = session.location.redirected(graph)
        return self._replays[texts]

    def _definition(self, resolved: ResolvedInstance) -> Definition | None:
        content = self._chronicle.archive(resolved.definition)
        return archives.unpack_definition(content) if content else None

    def _drop_loose_ends(self) -> None:
        while loose := {
            each: wire.instance
            for each, instance in self._instances.items()
            for wire in instance.wires()
            if wire.instance not in self._instances
        }:
            for each, source in loose.items():
                del self._instances[each]
                self.faults[each] = f"it reads {source}, which does not go back"

    def _note_changed_code(self) -> None:
        changed = {
            instance.unit.unit_type: each
            for each, instance in self._instances.items()
            if self._session.code.of(instance.unit) != self.resolved.instances[each].code
        }
        for unit_type, each in changed.items():
            caveat = f"the code of {unit_type} has changed since, and a rollback runs today's"
            self.caveats[each].append(caveat)

    def _names(self) -> dict[str, str]:
        """Return each instance's name. A kept one may have taken that of another since."""
        holders = {self.resolved.instances[each].name: each for each in self._instances}
        names = {each: name for name, each in holders.items()}
        return {each: names.get(each, f"{each}.earlier") for each in self._instances}

    def _earlier_files(self, instance_id: str, folder: Path) -> Iterator[tuple[Path, Path]]:
        session = self._session
        for written, digest in self.resolved.instances[instance_id].files.items():
            present = session.graph.path.parent / Path(written).expanduser()
            with suppress(StackwireError):
                if session.key.digest(content_of(present)) == digest:
                    continue
            if content := self._chronicle.archive(digest):
                # Its name may count, as that of a config map's file does.
                earlier = Path(mkdtemp(dir=folder), Path(os.path.normpath(present)).name)
                archives.unpack_path(content, earlier)
                yield Path(written), earlier
            else:
                caveat = f"the revision has no copy of {written}, so today's is used"
                self.caveats[instance_id].append(caveat)


def _wire(text: str) -> Wire:
    instance, _, output = text.partition(".")
    return Wire(instance, output)


# MERGED stackwire_engine.run.rollback: Goes back to an earlier revision: on request, or by itself when an atomic run has failed.


@dataclass(frozen=True)
class _RollbackTarget:
    number: int
    graph: ResolvedGraph
    vars: Mapping[str, str] = field(default_factory=dict)


def roll_back(session: Session, options: RollbackOptions, confirm: Confirm | None) -> Outcome:
    chronicle = RevisionStore(session)
    destination = _find_target(session, chronicle, options.to)
    ids = {each.name: instance_id for instance_id, each in destination.graph.instances.items()}
    ids = {session.name(each): each for each in (*session.instances, *session.departed())} | ids
    kept = {ids[name]: "it is kept as it is" for name in matching(options.keep, ids)}
    rerun = frozenset(ids[name] for name in matching(options.rerun, ids))
    with _plan_rollback(
        session, chronicle, destination, options, kept, rerun, bool(confirm)
    ) as retreat:
        return retreat.carry_out(confirm, list(retreat.refusals()))


class AutoRollback:
    """Is put up before an atomic run changes anything, and takes that back if it fails."""

    def __init__(
        self, session: Session, chronicle: RevisionStore, plan: Plan, adopters: Collection[str]
    ) -> None:
        self._session = session
        self._chronicle = chronicle
        self._plan = plan
        # To go back would delete what they adopt, which was there before.
        self._kept = dict.fromkeys(adopters, "it is kept as it is, since it has adopted objects")
        chronicle.adopt_the_past()
        if good := next(good_revisions(chronicle.revisions), None):
            self._destination = _RollbackTarget(good.number, chronicle.graph_of(good), good.vars)
        else:
            self._destination = _RollbackTarget(0, chronicle.deployed())

    def catch(self, failed: Outcome) -> Outcome:
        """Return the failed run's outcome, with that of the way back."""
        session = self._session
        number = self._destination.number
        touched = [each for each, step in self._plan.steps.items() if step.action != "none"]
        session.store.serial += 1  # Its claims must count as later than the failed run's.
        marker = LastRollback(to=number, serial=session.store.serial, awaited=touched)
        MetadataWriter(session).note_rollback(marker)
        session.notify(f"The run has failed. Going back to {describe_revision(number)}.")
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
            with _plan_rollback(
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
            is_named = any(
                matches_instance_pattern(name, given)
                for given in self._plan.options.allow_data_loss
            )
            if is_named and any(it.key in postponed and not it.is_kept for it in replaced):
                yield name


@dataclass(frozen=True)
class _PlannedRollback:
    """A rollback that has been planned."""

    session: Session
    resolver: Resolver
    chronicle: RevisionStore
    destination: _RollbackTarget
    earlier: _RevisionGraph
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
        notekeeper = MetadataWriter(session)
        marker = LastRollback(
            to=self.destination.number,
            serial=session.store.serial,
            awaited=[
                *(each for each, step in plan.steps.items() if step.action != "none"),
                *behind,
            ],
            with_earlier_files=[each for each in plan.steps if session.earlier_files(each)],
        )
        has_work = approve_plan(session, planned, refusals, confirm)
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
            steps |= with_export_changes(
                Applier(session, self.resolver, plan).apply(), plan.exports
            )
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
def _plan_rollback(
    present: Session,
    chronicle: RevisionStore,
    destination: _RollbackTarget,
    options: RollbackOptions,
    kept: Mapping[str, str],
    rerun: frozenset[str] = frozenset(),
    diffs: bool = False,
) -> Iterator[_PlannedRollback]:
    earlier = _RevisionGraph(present, chronicle, destination.graph, kept)
    with (
        earlier.files() as files,
        session_for_graph(
            present, earlier.graph(), RollbackContext(files, rerun, frozenset(kept))
        ) as session,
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
        selection = select_for_rollback(session, newer, adopters, prune=options.prune)
        plan = Planner(session, resolver, flags).plan(selection, diffs=diffs)
        yield _PlannedRollback(session, resolver, chronicle, destination, earlier, plan, kept)


def _find_target(session: Session, chronicle: RevisionStore, number: int | None) -> _RollbackTarget:
    marker = session.store.notebook.notes.rollback
    if number is None and marker and marker.to and not marker.is_finished:
        number = marker.to
    revisions = chronicle.revisions
    revision = (
        default_rollback_target(revisions) if number is None else find_revision(revisions, number)
    )
    if revision is None:
        remedy = "`stackwire history` lists the revisions, and `--to` takes any of them."
        where = f"in the environment '{session.graph.environment}'"
        raise Refused(f"there is no earlier good revision to go back to {where}", remedy)
    if revision.result != "ok":
        session.notify(f"Revision {revision.number} did not succeed: it is {revision.result}.")
    return _RollbackTarget(revision.number, chronicle.graph_of(revision), revision.vars)
