"""The Python API, with one method of `Engine` for each command that reads or changes state.

A run opens a `Session`, has the `Planner` make a plan, gets the plan approved, and hands it to the
`Applier`. `_run` has those steps.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from threading import RLock

from stackwire import Backup, Graph, Invalid, Outputs, StackwireError
from stackwire.contract.entry_points import registered
from stackwire.graph.check.review import refuse_empty_files_and_conflicts
from stackwire.graph.dag import dag_of
from stackwire.graph.model import SANDBOX_ENVIRONMENT, graph_metadata_of
from stackwire_engine.inspect.exec import exec_terminal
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
from stackwire_engine.revisions.comparison import compare_revisions
from stackwire_engine.revisions.store import RevisionStore, public_revision
from stackwire_engine.run.applier import Applier, approve_plan, as_done, refusal_text
from stackwire_engine.run.backups import BackupCommands, PausedWorkloads
from stackwire_engine.run.metadata_writer import MetadataWriter
from stackwire_engine.run.rollback import AutoRollback, roll_back
from stackwire_engine.run.rotation import refusals_of_edits, with_deployed_vars
from stackwire_engine.run.state_edits import forget_stacks, plan_forget, unlock
from stackwire_engine.session.location import StateLocation, open_backend
from stackwire_engine.session.maintenance import secrets_in_state, state_maintenance
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Access, Session, open_session
from stackwire_engine.system import Cancellation

_DEFAULT_OPTIONS = Options()
_DEFAULT_ROLLBACK_OPTIONS = RollbackOptions()


class Engine:
    """Previews, runs and destroys one environment of a graph, one call at a time.

        engine = Engine(stackwire.load("deploy", "prod"), on_event=print)
        if engine.run().ok:
            print(engine.outputs()["site"].urls)

    A failed instance is reported in the returned `Outcome`. A command that cannot start raises
    `Invalid` or `Refused`, and a cancelled command raises `Interrupted`.

    `on_event` is called from several threads, but never concurrently. `lock_timeout` is how many
    seconds to wait for another command to release the environment's lock. Set `is_interactive` if
    `confirm` shows the plan's `data_loss` to a person: confirming then accepts that loss, as
    `allow_data_loss` would.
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
            raise Invalid(f"`parallel` must be at least 1, but is {parallel}", "Pass 1 or more.")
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
        """Deploy the graph. `confirm` is called with the plan, unless there is nothing to do."""
        name = "rotate" if options.rotate else "run-graph"

        def command(session: Session) -> Outcome:
            refuse_empty_files_and_conflicts(session.graph)
            if not (options.rotate and options.only):
                return _run(session, options, confirm, name)
            with with_deployed_vars(session, options) as deployed:
                return _run(deployed, options, confirm, name)

        return self._run_change(name, command, start_sandbox=True)

    def rollback(
        self,
        options: RollbackOptions = _DEFAULT_ROLLBACK_OPTIONS,
        *,
        confirm: Confirm | None = None,
    ) -> Outcome:
        """Deploy an earlier revision again. The graph's files are not changed."""
        return self._run_change(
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
        """Destroy the deployed instances, dependents first.

        This includes instances that were removed from the graph file.
        """

        options = Options(
            only=only,
            dependents=dependents,
            accept_rebuilt=accept_rebuilt,
            allow_data_loss=allow_data_loss,
            assume_absent=assume_absent,
        )
        return self._run_change("destroy", lambda session: _destroy(session, options, confirm))

    def backups(self, instance: str, *, of_all_sets: bool = False) -> list[Backup]:
        """Return the backups of an instance's data, newest first.

        `instance` names either the instance that holds the data, or its backup instance. With
        `of_all_sets`, include other instances' backups of the same kind in the same bucket.
        """
        with self._session("look") as session:
            return BackupCommands(session, instance).listed(of_all_sets=of_all_sets)

    def backup(self, instance: str) -> Outcome:
        """Back up the instance's data now."""
        return self._run_change(
            "backup", lambda session: session.outcome(BackupCommands(session, instance).take())
        )

    def verify(self, instance: str, backup: str | None = None) -> Outcome:
        """Test a backup, by default the newest, by restoring it into a temporary copy."""
        return self._run_change(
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
        """Replace an instance's data with a backup, by default the newest.

        The current data is backed up first, unless `allow_data_loss` names the instance.
        """

        def command(session: Session) -> Outcome:
            backups = BackupCommands(session, instance)
            return session.outcome(backups.restore(backup, allow_data_loss, confirm))

        return self._run_change("restore", command)

    def forget(self, instances: Collection[str], *, confirm: Confirm | None = None) -> Outcome:
        """Remove these instances from the state without deleting their objects."""
        return self._run_change("forget", lambda session: _forget(session, instances, confirm))

    def drift(self, only: Collection[str] = ()) -> Outcome:
        """Return how the live objects differ from what was deployed.

        An instance that has drifted has the action `update`.
        """
        with self._session("look") as session:
            return session.unless_interrupted(session.outcome(find_drift(session, only)))

    def cancel(self) -> None:
        """Stop the running command cleanly. A second call kills it. Any thread may call this."""
        self._cancellation.request()

    def status(self) -> dict[str, InstanceStatus]:
        with self._session("read") as session:
            if notice := unfinished_rollback_notice(session) or rollback_notice(session):
                session.notify(notice)
            if notice := pause_notice(session):
                session.notify(notice)
            return with_live_fields(session, statuses(session))

    def outputs(self, *, show_secrets: bool = False) -> dict[str, Outputs]:
        """Return the outputs of every deployed instance.

        Secrets in the outputs can be revealed only if `show_secrets` is set.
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
        """Yield the process to start to run a command, or a shell, in an instance's terminal.

        The process's credential files exist only until the context ends.
        """
        with self._session("read") as session:
            terminal = find_terminal(session, instance, name)
            with prepared_launch(
                session, terminal, terminal_argv(session, terminal, target, command, tty)
            ) as launch:
                yield launch

    @contextmanager
    def exec(
        self,
        instance: str,
        command: Sequence[str] = (),
        *,
        in_cluster: bool = False,
        tty: bool = False,
    ) -> Iterator[Launch]:
        """Yield the process to start to run a command, or a shell, with a workload's variables.

        The process runs locally, or with `in_cluster` in a one-off pod. The forwarded ports and the
        pod exist only until the context ends.
        """
        with (
            self._session("read") as session,
            exec_terminal(session, instance, in_cluster=in_cluster) as terminal,
        ):
            argv = terminal_argv(session, terminal, None, command, tty)
            with prepared_launch(session, terminal, argv) as launch:
                yield launch

    def terminal_targets(self, instance: str, *, name: str | None = None) -> list[str]:
        """Return the places where the terminal can open, such as a workload's running pods."""
        with self._session("read") as session:
            return targets_of(session, find_terminal(session, instance, name))

    @contextmanager
    def logs(self, instance: str, *, follow: bool = False) -> Iterator[Launch]:
        """Yield the process to start to print the logs of an instance's workload."""
        with (
            self._session("read") as session,
            prepared_launch(session, *logs_command(session, instance, follow)) as launch,
        ):
            yield launch

    def history(self) -> list[PastRun]:
        """Return the runs that were started from this checkout, newest first."""
        return list(past_runs(StateLocation(self.graph).runs))

    def revisions(self) -> list[Revision]:
        """Return the revisions stored in the backend, newest first. No encryption key is needed."""
        with self._session("read") as session:
            return [
                public_revision(revision) for revision in reversed(RevisionStore(session).revisions)
            ]

    def compare(self, old: int | None, new: int) -> list[ObjectChange]:
        """Return how two revisions differ, by instance. `old` defaults to the one before `new`."""
        with self._session("read") as session:
            return list(compare_revisions(session, old, new))

    def unlock(self, *, confirm: Callable[[list[str]], bool] | None = None) -> list[str]:
        """Forcibly release the environment's locks.

        Returns a description of each lock's holder. `confirm` is called with the same list first.
        """
        with open_backend(
            find_location(self.graph, self._emit), self._emit, runs_programs=False
        ) as backend:
            return unlock(backend, self.graph.environment, confirm)

    def relocate(self) -> Path | None:
        """Mark a copied local state folder as the authoritative one.

        Returns the folder that the state was copied from, or None if the state is not a copy.
        """
        with self._session("read") as session:
            marker = find_location(self.graph, self._emit).location_marker
            return (
                marker.relocate(session.store.state_id)
                if marker and session.store.records
                else None
            )

    def passphrase(self) -> str:
        """Return the passphrase that the plain `pulumi` CLI needs to open the stacks."""
        with self._session("read") as session:
            if not session.store.records:
                raise StackwireError(
                    "this environment has no state passphrase yet, because nothing is deployed",
                    "Run the graph first.",
                )
            return session.key.passphrase

    def reencrypt(self) -> list[str]:
        """Re-encrypt the state with a new passphrase, if a removed recipient knows the old one.

        Returns one line for each secret in the state, since that recipient could have read them
        all.
        """
        with self._session("read") as session:
            if not session.store.records:
                return []
        with self._session("write") as session:
            return secrets_in_state(session)

    @contextmanager
    def _session(self, access: Access, *, start_sandbox: bool = False) -> Iterator[Session]:
        if access != "read":
            self._cancellation = Cancellation()
        emit = self._emit if access == "read" else self._emit_or_stop
        location = find_location(self.graph, emit, start_sandbox=start_sandbox)
        if location.sandbox_id and not location.sandbox_key:
            access = "read"  # The sandbox is not running, so it has nothing to change.
        opening = open_session(
            location,
            access,
            emit,
            self._cancellation,
            self._parallel,
            lock_timeout=self._lock_timeout,
        )
        with opening as session, state_maintenance(session) if access == "write" else nullcontext():
            yield session

    def _run_change(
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
            # Environments that match a pattern, such as `pr-*`, are many and short-lived.
            if graph_metadata_of(self.graph).pattern and outcome.ok and not session.store.ids:
                StateLocation(self.graph).remove_local_files()
            return outcome

    def _emit_or_stop(self, event: Event) -> None:
        """Emit an event, or raise `Interrupted` if the command was cancelled while preparing.

        While a command waits for the sandbox or a tool, no scheduler is running that would notice
        the cancellation.
        """
        if isinstance(event, Preparing) and self._cancellation.stop.is_set():
            raise Interrupted(Outcome(self.graph.name, self.graph.environment, {}))
        self._emit(event)

    def _emit(self, event: Event) -> None:
        with self._event_lock:
            if self._recorder:
                self._recorder.record(event)
            if self._on_event:
                self._on_event(event)


def find_location(graph: Graph, emit: Listener, *, start_sandbox: bool = False) -> StateLocation:
    """Return where the environment's state is stored.

    For the sandbox environment, the location also redirects the graph to the sandbox.
    """
    if graph.environment != SANDBOX_ENVIRONMENT:
        return StateLocation(graph)
    [entry] = registered("environments")[SANDBOX_ENVIRONMENT]
    location: StateLocation = entry.load()(graph, emit, start=start_sandbox)
    return location


def _run(session: Session, options: Options, confirm: Confirm | None, command: str) -> Outcome:
    """Plan a run, get the plan approved, and apply it as a new revision."""
    resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
    diffs = confirm is not None or options.plan is not None
    plan, planned = _plan_run(session, resolver, options, diffs=diffs)
    refusals = [*plan.collisions, *plan.refusals]
    if options.rotate and options.only:
        refusals += refusals_of_edits(session, options)
    if options.atomic:
        failed = ((instance_id, step) for instance_id, step in plan.steps.items() if not step.ok)
        refusals += (
            Refusal(instance_id, f"{step.instance}: {step.reason}") for instance_id, step in failed
        )

    metadata_writer = MetadataWriter(session)
    if not approve_plan(session, planned, refusals, confirm, "run-graph" if options.rotate else ""):
        if planned.ok and not options.only:
            metadata_writer.record_rollback(None)
        metadata_writer.after_run(as_done(plan.steps))
        PausedWorkloads(session, resolver).recover()
        return plan.with_unchecked(session, session.outcome(as_done(plan.steps)))

    rotated = rotated_ids(session, options)
    metadata_writer.record_rotation(begun=rotated & _succeeded_ids(plan.steps))
    revision_store = RevisionStore(session)
    adoption = AdoptionFlags(session, options.adopt)
    adopters = sorted({*adoption.adopting, *adoption.ids})
    auto_rollback = (
        AutoRollback(session, revision_store, plan, adopters) if options.atomic else None
    )
    with revision_store.revision(
        lambda: revision_store.intended(plan.dag),
        plan.steps,
        plan.dag if options.only else plan.steps,
        command=command,
        vars=graph_metadata_of(session.graph).outside_vars,
        adopters=adopters,
    ) as steps:
        if not options.only:
            metadata_writer.record_rollback(None)
        metadata_writer.before_run()
        metadata_writer.record_retained(plan.retained(), plan.lost_keys())
        steps |= with_export_changes(Applier(session, resolver, plan).apply(), plan.exports)
        metadata_writer.record_rotation(finished=rotated & _succeeded_ids(steps))
        metadata_writer.after_run(steps)
    outcome = session.unless_interrupted(
        replace(plan.outcome(session, steps), revision=revision_store.number)
    )
    if auto_rollback and not outcome.ok:
        return auto_rollback.roll_back(outcome)
    return plan.with_unchecked(session, outcome)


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


def _plan_run(
    session: Session, resolver: Resolver, options: Options, *, diffs: bool
) -> tuple[Plan, Outcome]:
    if options.plan is not None:
        validate_digest(options.plan)
    if notice := unfinished_rollback_notice(session):
        session.notify(notice)
    plan = Planner(session, resolver, options).plan(select_for_run(session, options), diffs=diffs)
    outcome = session.unless_interrupted(plan.outcome(session, plan.steps))
    unchanged = [
        instance_id for instance_id, step in plan.steps.items() if step.ok and step.action == "none"
    ]
    if notice := rollback_notice(session, unchanged):
        session.notify(notice)
    if options.plan is not None:
        require_same_plan(options.plan, plan_digest(session, resolver, plan))
    return plan, outcome


def _succeeded_ids(steps: Mapping[str, Step]) -> set[str]:
    return {instance_id for instance_id, step in steps.items() if step.ok}


def _destroy(session: Session, options: Options, confirm: Confirm | None) -> Outcome:
    resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
    selection = select_for_destroy(session, options)
    for instance_id in selection.to_destroy:
        try:
            resolver.credentials(instance_id, None)
        except Refused:
            raise  # The cluster is not the one that was deployed to.
        except StackwireError:
            pass  # An unreachable cluster fails only its own instances, later.
    plan = Planner(session, resolver, options).plan(selection)
    planned = session.unless_interrupted(plan.outcome(session, plan.steps))
    if not session.store.ids:
        _require_nothing_deployed(session, resolver)
    metadata_writer = MetadataWriter(session)
    revision_store = RevisionStore(session)
    steps = as_done(plan.steps)
    if approve_plan(session, planned, plan.refusals, confirm):
        with revision_store.removal("destroy", plan.steps) as done:
            metadata_writer.record_retained(plan.retained(), plan.lost_keys())
            done |= Applier(session, resolver, plan).apply()
        steps |= done
    metadata_writer.after_removal()
    return replace(plan.outcome(session, steps), revision=revision_store.number)


def _require_nothing_deployed(session: Session, resolver: Resolver) -> None:
    """Report that the environment has no state. Raise if live objects have its ownership marker."""
    location = session.location
    graph = session.graph
    notice = f"there is no state of the environment '{graph.environment}' of '{graph.name}'"
    forecast = Forecast(session, resolver, Options(), dag_of(()), diffs=False)
    # A sandbox that is not running has no objects.
    if location.sandbox_key or not location.sandbox_id:
        session.for_each(session.dag, forecast.plan_instance)
    if forecast.orphans:
        raise Refused(
            f"{notice}, but these objects have its ownership marker: "
            f"{', '.join(sorted(forecast.orphans))}",
            "Destroy the environment from the checkout or the backend that has its state. If the "
            "state is lost, first run the graph with `--adopt '*'`.",
        )
    session.notify(f"Nothing to destroy: {notice}. Check the name, and the graph's `backend`.")


def _forget(session: Session, names: Collection[str], confirm: Confirm | None) -> Outcome:
    metadata_writer = MetadataWriter(session)
    revision_store = RevisionStore(session)
    planned = plan_forget(session, names)
    if confirm and not confirm(session.outcome(planned)):
        raise Refused("the command was not confirmed, so nothing was changed")
    with revision_store.removal("forget", planned) as done:
        claims = session.store.claims().items()
        metadata_writer.record_retained(key for key, (holder, _) in claims if holder in planned)
        forget_stacks(session, planned)
        done |= as_done(planned)
    metadata_writer.after_removal()
    return replace(session.outcome(done), revision=revision_store.number)
