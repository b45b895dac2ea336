"""Rolls back to an earlier revision, on request or automatically after a failed atomic run."""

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
from stackwire_engine.revisions.archives import unpack_definition, unpack_path
from stackwire_engine.revisions.store import (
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


def roll_back(session: Session, options: RollbackOptions, confirm: Confirm | None) -> Outcome:
    revision_store = RevisionStore(session)
    destination = _find_target(session, revision_store, options.to)
    ids = {
        instance.name: instance_id for instance_id, instance in destination.graph.instances.items()
    }
    ids = {
        session.name(instance_id): instance_id
        for instance_id in (*session.instances, *session.removed_ids())
    } | ids
    kept = {ids[name]: "not rolled back, because of --keep" for name in matching(options.keep, ids)}
    rerun = frozenset(ids[name] for name in matching(options.rerun, ids))
    with _plan_rollback(
        session, revision_store, destination, options, kept, rerun, bool(confirm)
    ) as planned:
        return planned.apply(confirm, list(planned.refusals()))


class AutoRollback:
    """Rolls back an atomic run if it fails. Create it before the run changes anything."""

    def __init__(
        self, session: Session, revision_store: RevisionStore, plan: Plan, adopters: Collection[str]
    ) -> None:
        self._session = session
        self._revision_store = revision_store
        self._plan = plan
        # Rolling back these instances would delete the pre-existing objects that they adopt.
        self._kept = dict.fromkeys(
            adopters, "not rolled back, because the instance has adopted objects"
        )
        revision_store.store_initial_revision()
        if good := next(good_revisions(revision_store.revisions), None):
            self._destination = _RollbackTarget(
                good.number, revision_store.graph_of(good), good.vars
            )
        else:
            self._destination = _RollbackTarget(0, revision_store.deployed())

    def roll_back(self, failed: Outcome) -> Outcome:
        """Roll back, and return the failed run's outcome with the rollback's outcome attached."""
        session = self._session
        number = self._destination.number
        touched = [
            instance_id for instance_id, step in self._plan.steps.items() if step.action != "none"
        ]
        # The rollback's claims must count as newer than the failed run's.
        session.store.serial += 1
        marker = LastRollback(to=number, serial=session.store.serial, awaited=touched)
        MetadataWriter(session).record_rollback(marker)
        session.notify(f"The run has failed. Rolling back to {describe_revision(number)}.")
        unplanned = Outcome(failed.graph, failed.environment, {}, back_to=number)
        try:
            return replace(failed, rollback=self._roll_back_all())
        except KeyboardInterrupt as interrupt:
            reached = interrupt.outcome if isinstance(interrupt, Interrupted) else unplanned
            raise Interrupted(replace(failed, rollback=reached)) from None
        except StackwireError as error:
            step = Step("(rollback)", "", "update", "failed", str(error))
            return replace(failed, rollback=replace(unplanned, instances={step.instance: step}))

    def _roll_back_all(self) -> Outcome:
        """Roll back as many instances as possible.

        An instance that cannot be rolled back stays as it is, and does not block its dependents.
        """
        kept = dict(self._kept)
        if self._plan.options.only:
            others = self._session.instances.keys() - set(self._plan.dag)
            kept = dict.fromkeys(others, "") | kept
        options = RollbackOptions(allow_data_loss=list(self._instances_with_old_data()))
        while True:
            with _plan_rollback(
                self._session, self._revision_store, self._destination, options, kept
            ) as planned:
                stuck = {
                    instance_id: why
                    for instance_id, why in planned.stuck().items()
                    if instance_id not in kept
                }
                if not stuck:
                    return planned.apply(None, [], left_behind=kept)
            kept |= {
                instance_id: f"it cannot be rolled back: {why}"
                for instance_id, why in stuck.items()
            }

    def _instances_with_old_data(self) -> Iterator[str]:
        """Yield the instances that were allowed to start empty, but still have their old data.

        Rolling back to the old data deletes the new object, which the run's `--allow-data-loss`
        covers.
        """
        session = self._session
        for instance_id, deletions in self._plan.deletions.items():
            completion = session.completion(instance_id)
            postponed = completion.postponed if completion else ()
            replaced = (
                deletion.object
                for deletion in deletions
                if deletion.has_successor and not deletion.is_moved
            )
            name = session.name(instance_id)
            is_named = any(
                matches_instance_pattern(name, given)
                for given in self._plan.options.allow_data_loss
            )
            if is_named and any(
                content.key in postponed and not content.is_kept for content in replaced
            ):
                yield name


class _RevisionGraph:
    """Rebuilds the graph of an earlier revision, with the current secrets and unit code.

    `kept` has the ids of the instances that stay as they are deployed now.
    """

    def __init__(
        self,
        session: Session,
        revision_store: RevisionStore,
        target: ResolvedGraph,
        kept: Collection[str],
    ) -> None:
        self._session = session
        self._revision_store = revision_store
        self._replays: dict[str, Graph] = {}
        self.resolved = self._with_sources(target, set(kept))
        self.errors: dict[str, str] = {}
        """The error of each instance that cannot be rebuilt, and so is left out of the graph."""
        self.caveats: dict[str, list[str]] = defaultdict(list)
        """For each instance, warnings about what the rollback cannot restore exactly."""
        self._instances: dict[str, Instance] = {}
        for instance_id, resolved in self.resolved.instances.items():
            try:
                instance = self._instance(instance_id, resolved)
                if instance_id not in kept:
                    self._require_secrets(instance)
                self._instances[instance_id] = instance
            except (StackwireError, ValidationError) as error:
                self.errors[instance_id] = str(error).partition("\n")[0]
        self.own_errors = dict(self.errors)
        """Like `errors`, but without the instances that fail only because a dependency does."""
        self._drop_broken_dependents()
        self._warn_of_changed_code()

    def graph(self) -> Graph:
        present = self._session.graph
        names = self._names()

        def named(wire: Wire) -> Wire:
            return Wire(names[wire.instance], wire.output)

        instances = {
            names[instance_id]: replace(
                instance, name=names[instance_id], inputs=map_wires(instance.inputs, named)
            )
            for instance_id, instance in self._instances.items()
        }
        exports = {name: _wire(text) for name, text in self.resolved.exports.items()}
        overridden = (
            instance_id
            for instance_id in names
            if self.resolved.instances[instance_id].is_overridden
        )
        graph_metadata = replace(
            graph_metadata_of(present),
            unset_vars=frozenset(),
            vars={
                name: VarUse(
                    var.value, frozenset(names[user] for user in var.users if user in names)
                )
                for name, var in self.resolved.vars.items()
            },
            exports={name: named(wire) for name, wire in exports.items() if wire.instance in names},
            overridden=frozenset(names[instance_id] for instance_id in overridden),
        )
        graph = replace(present, instances=instances, declared={}, _metadata=graph_metadata)
        if cycle := next(iter(cycles(graph.dag)), None):
            cause = (
                "the kept and the rolled-back instances would form a dependency cycle: "
                f"{' → '.join(cycle)}"
            )
            raise Refused(cause, "Pass all of these instances to `--keep`, or none.")
        return graph

    @contextmanager
    def files(self) -> Iterator[dict[str, dict[Path, Path]]]:
        """Unpack the revision's copies of changed files into a temporary folder.

        Yields, for each instance, a map from the path in its args to the unpacked copy.
        """
        folder = rollback_files_folder(self._session.backend.cli.run_id)
        folder.mkdir(mode=0o700)
        try:
            found = {
                instance_id: dict(self._earlier_files(instance_id, folder))
                for instance_id in self._instances
            }
            yield {instance_id: files for instance_id, files in found.items() if files}
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _with_sources(self, target: ResolvedGraph, kept: set[str]) -> ResolvedGraph:
        """Return the revision's graph plus the kept instances and their newer dependencies."""
        while True:
            graph = self._revision_store.with_deployed(target, kept)
            wires = (map_wires(instance.wires, _wire) for instance in graph.instances.values())
            read = {wire.instance for wiring in wires for wire in wires_in(wiring)}
            if not (missing := read - graph.instances.keys() - kept):
                return graph
            kept |= missing

    def _instance(self, instance_id: str, resolved: ResolvedInstance) -> Instance:
        session = self._session
        catalogue = catalogue_of(session.graph)
        if resolved.texts:
            replay = self._replay(resolved.texts).instances.values()
            base = next(instance for instance in replay if instance.id == instance_id)
        else:
            definition = self._definition(resolved)
            unit = unit_at(definition) if definition else find_recorded_unit(session, resolved.unit)
            tree = codec.decode(resolved.args)
            # The unit's current version may reject the old args.
            from_tree(unit.Args, tree, catalogue.folders)
            # Validation may normalise a value, which would count as a change.
            args = unit.Args.model_construct(None, **tree)
            base = Instance(resolved.name, instance_id, unit, args, {}, False, resolved.timeout)
        record = session.store.records.get(instance_id)
        is_protected = session.is_protected(instance_id) or bool(record and record.intent.protect)
        inputs = map_wires(resolved.wires, _wire)
        return replace(base, inputs=inputs, protect=resolved.protect or is_protected)

    def _require_secrets(self, instance: Instance) -> None:
        for leaf in leaves(to_tree(instance.args)):
            if isinstance(leaf, Secret):
                self._session.keyring.resolve(leaf)

    def _replay(self, texts: str) -> Graph:
        if texts not in self._replays:
            session = self._session
            read_there = (
                instance
                for instance in self.resolved.instances.values()
                if instance.texts in (texts, "")
            )
            definitions = {
                definition.type: definition
                for definition in map(self._definition, read_there)
                if definition
            }
            stored = GraphTexts.model_validate(self.resolved.texts[texts])
            graph = load_from_texts(stored, definitions, session.graph)
            self._replays[texts] = session.location.redirected(graph)
        return self._replays[texts]

    def _definition(self, resolved: ResolvedInstance) -> Definition | None:
        content = self._revision_store.archive(resolved.definition)
        return unpack_definition(content) if content else None

    def _drop_broken_dependents(self) -> None:
        while broken := {
            instance_id: wire.instance
            for instance_id, instance in self._instances.items()
            for wire in instance.wires()
            if wire.instance not in self._instances
        }:
            for instance_id, source in broken.items():
                del self._instances[instance_id]
                self.errors[instance_id] = f"it depends on {source}, which cannot be rolled back"

    def _warn_of_changed_code(self) -> None:
        changed = {
            instance.unit.unit_type: instance_id
            for instance_id, instance in self._instances.items()
            if self._session.code.of(instance.unit) != self.resolved.instances[instance_id].code
        }
        for unit_type, instance_id in changed.items():
            caveat = (
                f"the code of {unit_type} has changed since that revision, and the rollback runs "
                "the current code"
            )
            self.caveats[instance_id].append(caveat)

    def _names(self) -> dict[str, str]:
        """Return each instance's name. If two have the same name, one becomes `ID.earlier`."""
        holders = {
            self.resolved.instances[instance_id].name: instance_id
            for instance_id in self._instances
        }
        names = {instance_id: name for name, instance_id in holders.items()}
        return {
            instance_id: names.get(instance_id, f"{instance_id}.earlier")
            for instance_id in self._instances
        }

    def _earlier_files(self, instance_id: str, folder: Path) -> Iterator[tuple[Path, Path]]:
        session = self._session
        for written, digest in self.resolved.instances[instance_id].files.items():
            present = session.graph.path.parent / Path(written).expanduser()
            with suppress(StackwireError):
                if session.key.digest(content_of(present)) == digest:
                    continue
            if content := self._revision_store.archive(digest):
                # Keep the file's name, which may matter: a ConfigMap uses it as a key.
                earlier = Path(mkdtemp(dir=folder), Path(os.path.normpath(present)).name)
                unpack_path(content, earlier)
                yield Path(written), earlier
            else:
                caveat = f"the revision has no copy of {written}, so the current file is used"
                self.caveats[instance_id].append(caveat)


def _wire(text: str) -> Wire:
    instance, _, output = text.partition(".")
    return Wire(instance, output)


@dataclass(frozen=True)
class _RollbackTarget:
    number: int
    graph: ResolvedGraph
    vars: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _PlannedRollback:
    """A planned rollback, ready to be applied."""

    session: Session
    resolver: Resolver
    revision_store: RevisionStore
    destination: _RollbackTarget
    earlier: _RevisionGraph
    plan: Plan
    kept: Mapping[str, str]
    """The instances that are not rolled back, each with a reason to show, which may be empty."""

    def refusals(self) -> Iterator[Refusal]:
        """Yield the reasons why the rollback must not be applied as planned."""
        for instance_id, cause in self.earlier.errors.items():
            if instance_id not in self.kept:
                name = self.earlier.resolved.instances[instance_id].name
                remedy = f"To leave that instance as it is, pass `--keep {name}`."
                yield Refusal(instance_id, f"'{name}' cannot be rolled back: {cause}", remedy)
        yield from self.plan.collisions
        for refusal in self.plan.refusals:
            yield replace(
                refusal, remedy=f"{refusal.remedy} `--keep` leaves an instance as it is.".strip()
            )

    def stuck(self) -> dict[str, str]:
        """Return the instances that cannot be rolled back, each with the cause."""
        plan = self.plan
        found = {
            instance_id: step.reason
            for instance_id, step in plan.steps.items()
            if step.result == "failed"
        }
        found |= {refusal.instance: refusal.cause for refusal in reversed(plan.refusals)}
        # Once an instance that cannot be rebuilt is kept, its dependents may be able to roll back.
        own = {
            instance_id: why
            for instance_id, why in self.earlier.own_errors.items()
            if instance_id not in self.kept
        }
        causes = own or found | self.earlier.errors
        return {instance_id: why.partition("\n")[0] for instance_id, why in causes.items()}

    def outcome(self, steps: Mapping[str, Step]) -> Outcome:
        with_warnings = {
            instance_id: self._with_caveats(instance_id, step)
            for instance_id, step in steps.items()
        }
        outcome = replace(
            self.plan.outcome(self.session, with_warnings), back_to=self.destination.number
        )
        return self.session.unless_interrupted(outcome)

    def apply(
        self, confirm: Confirm | None, refusals: list[Refusal], left_behind: Collection[str] = ()
    ) -> Outcome:
        """Approve and apply the rollback.

        `left_behind` has the instances that are kept automatically, and not at the user's request.
        """
        session = self.session
        plan = self.plan
        planned = self.outcome(plan.steps)
        for instance_id in self.kept.keys() - plan.steps.keys():
            if self.kept[instance_id]:
                session.notify(f"{session.name(instance_id)}: {self.kept[instance_id]}")
        unsettled = (
            instance_id
            for revision in self.revision_store.revisions[-1:]
            for instance_id in revision.unsettled
        )
        behind = [instance_id for instance_id in unsettled if instance_id in left_behind]
        metadata_writer = MetadataWriter(session)
        marker = LastRollback(
            to=self.destination.number,
            serial=session.store.serial,
            awaited=[
                *(instance_id for instance_id, step in plan.steps.items() if step.action != "none"),
                *behind,
            ],
            with_earlier_files=[
                instance_id for instance_id in plan.steps if session.earlier_files(instance_id)
            ],
        )
        has_work = approve_plan(session, planned, refusals, confirm)
        if not (has_work or (planned.ok and self._must_record_revision())):
            return self.outcome(as_done(plan.steps))
        for step in planned.instances.values() if not confirm else ():
            for warning in step.warnings:
                session.notify(f"{step.instance}: {warning}")
        with self.revision_store.revision(
            lambda: self.revision_store.with_deployed(
                self.earlier.resolved, (), plan.facts.to_destroy
            ),
            plan.steps,
            session.store.ids - set(behind),
            command="rollback",
            back_to=marker.to,
            vars=self.destination.vars,
        ) as steps:
            metadata_writer.record_rollback(marker)
            metadata_writer.before_run()
            metadata_writer.record_retained(plan.retained(), plan.lost_keys())
            steps |= with_export_changes(
                Applier(session, self.resolver, plan).apply(), plan.exports
            )
            metadata_writer.after_run(steps)
            if all(step.ok for step in steps.values()) and not behind:
                metadata_writer.record_rollback(marker.model_copy(update={"is_finished": True}))
        metadata_writer.after_removal()
        return replace(self.outcome(steps), revision=self.revision_store.number)

    def _must_record_revision(self) -> bool:
        """Whether the last run did not succeed, so even a no-op rollback needs a revision."""
        marker = self.session.store.metadata.document.rollback
        is_cut_off = bool(marker and not marker.is_finished)
        return is_cut_off or any(
            revision.result != "ok" for revision in self.revision_store.revisions[-1:]
        )

    def _with_caveats(self, instance_id: str, step: Step) -> Step:
        caveats = [self.kept.get(instance_id), *self.earlier.caveats.get(instance_id, ())]
        if step.left_the_file and step.action == "none":
            # The instance is newer than the revision, and is not destroyed.
            caveats.append(step.reason)
        claims = self.plan.forecast.claims.get(instance_id, ())
        if step.action == "create" and any(claim.holds_data for claim in claims):
            caveats.append("a rollback does not restore data that was deleted with the instance")
        return replace(step, warnings=(*step.warnings, *filter(None, caveats)), left_the_file=False)


@contextmanager
def _plan_rollback(
    present: Session,
    revision_store: RevisionStore,
    destination: _RollbackTarget,
    options: RollbackOptions,
    kept: Mapping[str, str],
    rerun: frozenset[str] = frozenset(),
    diffs: bool = False,
) -> Iterator[_PlannedRollback]:
    earlier = _RevisionGraph(present, revision_store, destination.graph, kept)
    with (
        earlier.files() as files,
        session_for_graph(
            present,
            earlier.graph(),
            RollbackContext(files, earlier.resolved.instances, rerun, frozenset(kept)),
        ) as session,
    ):
        resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
        untouched = {*kept, *earlier.errors, *destination.graph.bystanders}
        later = (
            revision
            for revision in revision_store.revisions
            if revision.number > destination.number
        )
        adopters = {instance_id for revision in later for instance_id in revision.adopters}
        newer = [
            instance_id for instance_id in session.removed_ids() if instance_id not in untouched
        ]
        flags = Options(
            allow_data_loss=options.allow_data_loss,
            move_data=options.move_data,
            adopt=options.adopt,
            accept_rebuilt=options.accept_rebuilt,
        )
        selection = select_for_rollback(session, newer, adopters, prune=options.prune)
        plan = Planner(session, resolver, flags).plan(selection, diffs=diffs)
        yield _PlannedRollback(session, resolver, revision_store, destination, earlier, plan, kept)


def _find_target(
    session: Session, revision_store: RevisionStore, number: int | None
) -> _RollbackTarget:
    marker = session.store.metadata.document.rollback
    if number is None and marker and marker.to and not marker.is_finished:
        number = marker.to
    revisions = revision_store.revisions
    revision = (
        default_rollback_target(revisions) if number is None else find_revision(revisions, number)
    )
    if revision is None:
        remedy = "`stackwire history` lists the revisions. Choose one with `--to`."
        where = f"in the environment '{session.graph.environment}'"
        raise Refused(f"there is no earlier good revision to roll back to {where}", remedy)
    if revision.result != "ok":
        session.notify(
            f"Revision {revision.number} did not succeed: its result is `{revision.result}`."
        )
    return _RollbackTarget(revision.number, revision_store.graph_of(revision), revision.vars)
