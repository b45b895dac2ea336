"""The Python API. Each command that reads or changes state is one call of it."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import RLock

from stackwire import Backup, Graph, Invalid, Outputs, StackwireError
from stackwire.graph.check.review import refuse_empty_files_and_conflicts
from stackwire.graph.dag import dag_of
from stackwire.graph.model import SANDBOX_ENVIRONMENT, graph_metadata_of
from stackwire_engine.inspect.status import (
    deployed_outputs,
    pause_notice,
    rollback_notice,
    statuses,
    unfinished_rollback_notice,
    with_live_fields,
)
from stackwire_engine.inspect.terminals import (
    find_terminal,
    logs_command,
    prepared_launch,
    targets_of,
    terminal_argv,
)
from stackwire_engine.plan.decisions import (
    AdoptionFlags,
    rotated_ids,
    select_for_destroy,
    select_for_run,
)
from stackwire_engine.plan.digest import plan_digest, require_same_plan, validate_digest
from stackwire_engine.plan.drift import find_drift
from stackwire_engine.plan.exports import with_export_changes
from stackwire_engine.plan.planner import Forecast, Plan, Planner
from stackwire_engine.plan.policy import Refusal
from stackwire_engine.reporting.events import (
    Confirm,
    Event,
    InstanceStatus,
    Interrupted,
    Launch,
    Listener,
    ObjectChange,
    Outcome,
    Preparing,
    Refused,
    Revision,
    Step,
)
from stackwire_engine.reporting.history import PastRun, RunRecorder, past_runs
from stackwire_engine.reporting.options import Options, RollbackOptions
from stackwire_engine.revisions import RevisionStore, compare_revisions, public_revision
from stackwire_engine.run.applier import Applier, approve_plan, as_done, refusal_text
from stackwire_engine.run.backups import BackupCommands, PausedWorkloads
from stackwire_engine.run.metadata_writer import MetadataWriter
from stackwire_engine.run.rollback import AutoRollback, roll_back
from stackwire_engine.run.rotation import refusals_of_edits, with_deployed_vars
from stackwire_engine.run.state_edits import forget_stacks, plan_forget, unlock
from stackwire_engine.session.location import StateLocation, open_backend
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Access, Session, open_session, secrets_in_state
from stackwire_engine.system import Cancellation

# MERGED stackwire_engine.run.commands: The commands that plan or change a whole environment, each from its plan to its outcome.


def _preview(session: Session, options: Options) -> Outcome:
    resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
    plan, outcome = _plan_run(session, resolver, options, diffs=True)
    if plan.collisions:
        raise Refused(refusal_text(plan.collisions), plan=outcome)
    objections = (refusal_text(plan.refusals),) if plan.refusals else ()
    for objection in objections:
        session.notify(f"A run would be refused: {objection}")
    outcome = plan.with_unchecked(session, outcome)
    return replace(outcome, digest=plan_digest(session, resolver, plan), objections=objections)


def _run(session: Session, options: Options, confirm: Confirm | None, command: str) -> Outcome:
    resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
    diffs = confirm is not None or options.plan is not None
    plan, planned = _plan_run(session, resolver, options, diffs=diffs)
    refusals = [*plan.collisions, *plan.refusals]
    if options.rotate and options.only:
        refusals += refusals_of_edits(session, options)
    if options.atomic:
        failed = ((each, step) for each, step in plan.steps.items() if not step.ok)
        refusals += (Refusal(each, f"{step.instance}: {step.reason}") for each, step in failed)

    notekeeper = MetadataWriter(session)
    if not approve_plan(session, planned, refusals, confirm, "run-graph" if options.rotate else ""):
        if planned.ok and not options.only:
            notekeeper.note_rollback(None)
        notekeeper.after_run(as_done(plan.steps))
        PausedWorkloads(session, resolver).recover()
        return plan.with_unchecked(session, session.outcome(as_done(plan.steps)))

    rotated = rotated_ids(session, options)
    notekeeper.note_rotation(begun=rotated & _succeeded_ids(plan.steps))
    chronicle = RevisionStore(session)
    settlements = AdoptionFlags(session, options.adopt)
    adopters = sorted({*settlements.adopting, *settlements.ids})
    net = AutoRollback(session, chronicle, plan, adopters) if options.atomic else None
    with chronicle.revision(
        lambda: chronicle.intended(plan.dag),
        plan.steps,
        plan.dag if options.only else plan.steps,
        command=command,
        vars=graph_metadata_of(session.graph).outside_vars,
        adopters=adopters,
    ) as steps:
        if not options.only:
            notekeeper.note_rollback(None)
        notekeeper.before_run()
        notekeeper.note_retained(plan.retained(), plan.lost_keys())
        steps |= with_export_changes(Applier(session, resolver, plan).apply(), plan.exports)
        notekeeper.note_rotation(finished=rotated & _succeeded_ids(steps))
        notekeeper.after_run(steps)
    outcome = session.unless_interrupted(
        replace(plan.outcome(session, steps), revision=chronicle.number)
    )
    return net.catch(outcome) if net and not outcome.ok else plan.with_unchecked(session, outcome)


def _succeeded_ids(steps: Mapping[str, Step]) -> set[str]:
    return {instance_id for instance_id, step in steps.items() if step.ok}


def _destroy(session: Session, options: Options, confirm: Confirm | None) -> Outcome:
    resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
    selection = select_for_destroy(session, options)
    for instance_id in selection.going:
        try:
            resolver.credentials(instance_id, None)
        except Refused:
            raise  # The cluster has become another.
        except StackwireError:
            pass  # A cluster that is only out of reach fails its own instances, later.
    plan = Planner(session, resolver, options).plan(selection)
    planned = session.unless_interrupted(plan.outcome(session, plan.steps))
    if not session.store.stamps:
        _require_nothing_deployed(session, resolver)
    notekeeper = MetadataWriter(session)
    chronicle = RevisionStore(session)
    steps = as_done(plan.steps)
    if approve_plan(session, planned, plan.refusals, confirm):
        with chronicle.removal("destroy", plan.steps) as done:
            notekeeper.note_retained(plan.retained(), plan.lost_keys())
            done |= Applier(session, resolver, plan).apply()
        steps |= done
    notekeeper.after_removal()
    return replace(plan.outcome(session, steps), revision=chronicle.number)


def _require_nothing_deployed(session: Session, resolver: Resolver) -> None:
    """Say that the environment has no state, and raise if objects bear its mark even so."""
    location = session.location
    graph = session.graph
    news = f"there is no state of the environment '{graph.environment}' of '{graph.name}'"
    forecast = Forecast(session, resolver, Options(), dag_of(()), diffs=False)
    if location.sandbox_key or not location.sandbox_id:  # A sandbox that is down holds nothing.
        session.for_each(session.dag, forecast.foresee)
    if forecast.orphans:
        raise Refused(
            f"{news}, but these objects bear its mark: {', '.join(sorted(forecast.orphans))}",
            "Destroy it from the checkout or the backend that has its state. "
            "If that is lost, first run the graph with `--adopt '*'`.",
        )
    session.notify(f"Nothing to destroy: {news}. Check the name, and the graph's `backend`.")


def _forget(session: Session, names: Collection[str], confirm: Confirm | None) -> Outcome:
    notekeeper = MetadataWriter(session)
    chronicle = RevisionStore(session)
    planned = plan_forget(session, names)
    if confirm and not confirm(session.outcome(planned)):
        raise Refused("not confirmed; nothing was changed")
    with chronicle.removal("forget", planned) as done:
        claims = session.store.claims().items()
        notekeeper.note_retained(key for key, (holder, _) in claims if holder in planned)
        forget_stacks(session, planned)
        done |= as_done(planned)
    notekeeper.after_removal()
    return replace(session.outcome(done), revision=chronicle.number)


def _plan_run(
    session: Session, resolver: Resolver, options: Options, *, diffs: bool
) -> tuple[Plan, Outcome]:
    if options.plan is not None:
        validate_digest(options.plan)
    if news := unfinished_rollback_notice(session):
        session.notify(news)
    plan = Planner(session, resolver, options).plan(select_for_run(session, options), diffs=diffs)
    outcome = session.unless_interrupted(plan.outcome(session, plan.steps))
    unchanged = [each for each, step in plan.steps.items() if step.ok and step.action == "none"]
    if news := rollback_notice(session, unchanged):
        session.notify(news)
    if options.plan is not None:
        require_same_plan(options.plan, plan_digest(session, resolver, plan))
    return plan, outcome


# MERGED stackwire_engine.engine: The Python API. Each command that reads or changes state is one call of it.


_DEFAULT_OPTIONS = Options()
_DEFAULT_ROLLBACK_OPTIONS = RollbackOptions()


class Engine:
    """Previews, runs and destroys one environment of a graph, one call at a time.

    engine = Engine(stackwire.load("deploy", "prod"), on_event=print)
    if engine.run().ok:
        print(engine.outputs()["site"].urls)

    An instance that fails shows in the outcome. A command that cannot begin raises `Invalid` or
    `Refused`, and one that is cancelled raises `Interrupted`. `on_event` is called from several
    threads, but never twice at once. `lock_timeout` is how many seconds a command waits while
    another holds the environment. Set `is_interactive` if `confirm` shows the plan's `data_loss` to
    a person: a yes then accepts that loss, as `allow_data_loss` would.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        parallel: int | None = None,
        on_event: Listener | None = None,
        lock_timeout: float = 0,
        is_interactive: bool = False,
    ) -> None:
        if parallel is not None and parallel < 1:
            raise Invalid(f"parallel is {parallel}", "Give 1 or more.")
        self.graph = graph
        self._parallel = parallel or min(16, max(4, os.cpu_count() or 1))
        self._on_event = on_event
        self._lock_timeout = lock_timeout
        self._is_interactive = is_interactive
        self._recorder: RunRecorder | None = None
        self._event_lock = RLock()
        self._cancellation = Cancellation()

    def preview(self, options: Options = _DEFAULT_OPTIONS) -> Outcome:
        """Return what a run would do, and why. Changes nothing."""
        with self._session("look", start_sandbox=True) as session:
            refuse_empty_files_and_conflicts(session.graph)
            return _preview(session, options)

    def run(
        self, options: Options = _DEFAULT_OPTIONS, *, confirm: Confirm | None = None
    ) -> Outcome:
        """Bring the world to the graph. `confirm` is asked only if there is something to do."""
        name = "rotate" if options.rotate else "run-graph"

        def command(session: Session) -> Outcome:
            refuse_empty_files_and_conflicts(session.graph)
            if not (options.rotate and options.only):
                return _run(session, options, confirm, name)
            with with_deployed_vars(session, options) as deployed:
                return _run(deployed, options, confirm, name)

        return self._change(name, command, start_sandbox=True)

    def rollback(
        self,
        options: RollbackOptions = _DEFAULT_ROLLBACK_OPTIONS,
        *,
        confirm: Confirm | None = None,
    ) -> Outcome:
        """Bring the world to an earlier revision. The graph's files are left alone."""
        return self._change(
            "rollback", lambda session: roll_back(session, options, confirm), start_sandbox=True
        )

    def destroy(
        self,
        only: Collection[str] = (),
        *,
        dependents: bool = False,
        accept_rebuilt: bool = False,
        allow_data_loss: Collection[str] = (),
        assume_absent: Collection[str] = (),
        confirm: Confirm | None = None,
    ) -> Outcome:
        """Tear down all that is deployed, instances that left the file included, readers first."""

        options = Options(
            only=only,
            dependents=dependents,
            accept_rebuilt=accept_rebuilt,
            allow_data_loss=allow_data_loss,
            assume_absent=assume_absent,
        )
        return self._change("destroy", lambda session: _destroy(session, options, confirm))

    def backups(self, instance: str, *, of_all_sets: bool = False) -> list[Backup]:
        """Return the backups of some data, newest first. `instance` is the data, or its backup.

        With `of_all_sets`, add the backups of the same kind that others keep in the same bucket.
        """
        with self._session("look") as session:
            return BackupCommands(session, instance).listed(of_all_sets=of_all_sets)

    def backup(self, instance: str) -> Outcome:
        """Take a backup now."""
        return self._change(
            "backup", lambda session: session.outcome(BackupCommands(session, instance).take())
        )

    def verify(self, instance: str, backup: str | None = None) -> Outcome:
        """Load a backup, by default the newest, into a scratch copy, and remove the copy."""
        return self._change(
            "verify",
            lambda session: session.outcome(BackupCommands(session, instance).verify(backup)),
        )

    def restore(
        self,
        instance: str,
        backup: str | None = None,
        *,
        confirm: Confirm | None = None,
        allow_data_loss: Collection[str] = (),
    ) -> Outcome:
        """Replace some data with a backup's, by default the newest.

        A backup is taken first, unless `allow_data_loss` names the instance.
        """

        def command(session: Session) -> Outcome:
            backups = BackupCommands(session, instance)
            return session.outcome(backups.restore(backup, allow_data_loss, confirm))

        return self._change("restore", command)

    def forget(self, instances: Collection[str], *, confirm: Confirm | None = None) -> Outcome:
        """Drop these from the state, and leave their objects where they are."""
        return self._change("forget", lambda session: _forget(session, instances, confirm))

    def drift(self, only: Collection[str] = ()) -> Outcome:
        """Return what changed behind Stackwire's back.

        An instance that has drifted has the action `update`.
        """
        with self._session("look") as session:
            return session.unless_interrupted(session.outcome(find_drift(session, only)))

    def cancel(self) -> None:
        """Stop the running call cleanly, or kill it if asked a second time. Any thread may ask."""
        self._cancellation.request()

    def status(self) -> dict[str, InstanceStatus]:
        with self._session("read") as session:
            if news := unfinished_rollback_notice(session) or rollback_notice(session):
                session.notify(news)
            if news := pause_notice(session):
                session.notify(news)
            return with_live_fields(session, statuses(session))

    def outputs(self, *, show_secrets: bool = False) -> dict[str, Outputs]:
        """Return the outputs of every deployed instance.

        Their secrets can be revealed only if asked for.
        """
        with self._session("read") as session:
            return deployed_outputs(session, show_secrets=show_secrets)

    @contextmanager
    def terminal(
        self,
        instance: str,
        command: Sequence[str] = (),
        *,
        name: str | None = None,
        target: str | None = None,
        tty: bool = False,
    ) -> Iterator[Launch]:
        """Return what to start for a command, or a shell, in an instance's terminal.

        It works within the context.
        """
        with self._session("read") as session:
            terminal = find_terminal(session, instance, name)
            with prepared_launch(
                session, terminal, terminal_argv(session, terminal, target, command, tty)
            ) as launch:
                yield launch

    def terminal_targets(self, instance: str, *, name: str | None = None) -> list[str]:
        """Return where the terminal can be opened: for a workload, its running pods."""
        with self._session("read") as session:
            return targets_of(session, find_terminal(session, instance, name))

    @contextmanager
    def logs(self, instance: str, *, follow: bool = False) -> Iterator[Launch]:
        """Return what to start for the logs of what an instance deployed."""
        with (
            self._session("read") as session,
            prepared_launch(session, *logs_command(session, instance, follow)) as launch,
        ):
            yield launch

    def history(self) -> list[PastRun]:
        """Return the runs made from this folder, newest first."""
        return list(past_runs(StateLocation(self.graph).runs))

    def revisions(self) -> list[Revision]:
        """Return the revisions that the backend keeps, newest first. That needs no key."""
        with self._session("read") as session:
            return [public_revision(each) for each in reversed(RevisionStore(session).revisions)]

    def compare(self, old: int | None, new: int) -> list[ObjectChange]:
        """Return how two revisions differ, by instance. Without `old`, it is the one before."""
        with self._session("read") as session:
            return list(compare_revisions(session, old, new))

    def unlock(self, *, confirm: Callable[[list[str]], bool] | None = None) -> list[str]:
        """Break the environment's locks.

        Returns who held them, which is also what `confirm` is shown.
        """
        with open_backend(
            find_location(self.graph, self._emit), self._emit, runs_programs=False
        ) as backend:
            return unlock(backend, self.graph.environment, confirm)

    def relocate(self) -> Path | None:
        """Make this copy of a folder of state the one that counts.

        Return the folder that it was copied from, or None if it is no copy.
        """
        with self._session("read") as session:
            home = find_location(self.graph, self._emit).state_home
            return home.relocate(session.store.state_id) if home and session.store.records else None

    def passphrase(self) -> str:
        """Return the passphrase with which stock `pulumi` opens the environment's stacks."""
        with self._session("read") as session:
            if not session.store.records:
                raise StackwireError(
                    "nothing is deployed, so there is no passphrase yet", "Run the graph first."
                )
            return session.key.passphrase

    def reencrypt(self) -> list[str]:
        """Give the state a new passphrase if a former recipient knows it, as a run would.

        Return a line for each secret in the state, all of which that recipient could read.
        """
        with self._session("read") as session:
            if not session.store.records:
                return []
        with self._session("write") as session:
            return secrets_in_state(session)

    def _session(
        self, access: Access, *, start_sandbox: bool = False
    ) -> AbstractContextManager[Session]:
        if access != "read":
            self._cancellation = Cancellation()
        emit = self._emit if access == "read" else self._emit_or_stop
        location = find_location(self.graph, emit, start_sandbox=start_sandbox)
        if location.sandbox_id and not location.sandbox_key:
            access = "read"  # The sandbox is down, and so holds nothing.
        return open_session(
            location,
            access,
            emit,
            self._cancellation,
            self._parallel,
            lock_timeout=self._lock_timeout,
        )

    def _change(
        self,
        name: str,
        command: Callable[[Session], Outcome],
        *,
        start_sandbox: bool = False,
    ) -> Outcome:
        with self._session("write", start_sandbox=start_sandbox) as session:
            session.is_interactive = self._is_interactive
            self._recorder = recorder = RunRecorder(StateLocation(self.graph).runs, name)
            try:
                PausedWorkloads(session, Resolver(session)).try_to_recover()
                outcome = session.unless_interrupted(command(session))
            except KeyboardInterrupt as error:
                recorder.finish(
                    "interrupted", error.outcome if isinstance(error, Interrupted) else None
                )
                raise
            except StackwireError:
                recorder.finish("refused", None)
                raise
            finally:
                self._recorder = None
            recorder.finish("ok" if outcome.ok else "failed", outcome)
            # A pattern's environments come and go by the hundred.
            if graph_metadata_of(self.graph).pattern and outcome.ok and not session.store.stamps:
                StateLocation(self.graph).remove_traces()
            return outcome

    def _emit_or_stop(self, event: Event) -> None:
        """Pass an event on, or stop if the command is cancelled.

        While a command waits for the sandbox or a tool, no scheduler runs that would notice a
        cancellation.
        """
        if isinstance(event, Preparing) and self._cancellation.stop.is_set():
            raise Interrupted(Outcome(self.graph.name, self.graph.environment, {}))
        self._emit(event)

    def _emit(self, event: Event) -> None:
        with self._event_lock:
            if self._recorder:
                self._recorder.hear(event)
            if self._on_event:
                self._on_event(event)


def find_location(graph: Graph, emit: Listener, *, start_sandbox: bool = False) -> StateLocation:
    """Return where the environment's state lies. In the sandbox, its graph is pointed at that."""
    if graph.environment != SANDBOX_ENVIRONMENT:
        return StateLocation(graph)
    from stackwire_sandbox.environment import in_sandbox  # Slow to import.

    return in_sandbox(graph, emit, start=start_sandbox)
