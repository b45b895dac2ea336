"""The Python API. Each command that reads or changes state is one call of it."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from threading import RLock

from stackwire import Backup, Graph, Invalid, Outputs, StackwireError
from stackwire.graph.model import SANDBOX_ENVIRONMENT, particulars_of
from stackwire.graph.review import refuse_empty_files_and_conflicts
from stackwire_engine.inspect.outputs import deployed_outputs
from stackwire_engine.inspect.status import (
    news_of_a_pause,
    news_of_a_rollback,
    news_of_an_unfinished_rollback,
    statuses,
    with_live_fields,
)
from stackwire_engine.inspect.terminals import (
    find_terminal,
    launched,
    logs_command,
    targets_of,
    terminal_argv,
)
from stackwire_engine.plan.drift import find_drift
from stackwire_engine.reporting.events import (
    Confirm,
    Event,
    Interrupted,
    Listener,
    ObjectChange,
    Outcome,
    Preparing,
)
from stackwire_engine.reporting.history import PastRun, Recorder, past_runs
from stackwire_engine.reporting.options import Options, RollbackOptions
from stackwire_engine.reporting.results import InstanceStatus, Launch, Revision
from stackwire_engine.revisions.chronicle import Chronicle
from stackwire_engine.revisions.comparison import as_shown, compared
from stackwire_engine.run import commands
from stackwire_engine.run.backups import BackupCommands
from stackwire_engine.run.pausing import PausedWorkloads
from stackwire_engine.run.rollback import roll_back
from stackwire_engine.run.rotation import with_deployed_vars
from stackwire_engine.run.state_edits import unlock
from stackwire_engine.session.backends import open_backend
from stackwire_engine.session.reencryption import secrets_in_state
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.session.startup import Access, open_session
from stackwire_engine.session.state_location import StateLocation
from stackwire_engine.system.cancellation import Cancellation

_DEFAULT_OPTIONS = Options()
_TO_THE_LAST_GOOD = RollbackOptions()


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
        self._recorder: Recorder | None = None
        self._event_lock = RLock()
        self._cancellation = Cancellation()

    def preview(self, options: Options = _DEFAULT_OPTIONS) -> Outcome:
        """Return what a run would do, and why. Changes nothing."""
        with self._session("look", start_sandbox=True) as session:
            refuse_empty_files_and_conflicts(session.graph)
            return commands.preview(session, options)

    def run(
        self, options: Options = _DEFAULT_OPTIONS, *, confirm: Confirm | None = None
    ) -> Outcome:
        """Bring the world to the graph. `confirm` is asked only if there is something to do."""
        name = "rotate" if options.rotate else "run-graph"

        def command(session: Session) -> Outcome:
            refuse_empty_files_and_conflicts(session.graph)
            if not (options.rotate and options.only):
                return commands.run(session, options, confirm, name)
            with with_deployed_vars(session, options) as deployed:
                return commands.run(deployed, options, confirm, name)

        return self._change(name, command, start_sandbox=True)

    def rollback(
        self, options: RollbackOptions = _TO_THE_LAST_GOOD, *, confirm: Confirm | None = None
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
        return self._change("destroy", lambda session: commands.destroy(session, options, confirm))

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
        return self._change("forget", lambda session: commands.forget(session, instances, confirm))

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
            if news := news_of_an_unfinished_rollback(session) or news_of_a_rollback(session):
                session.notify(news)
            if news := news_of_a_pause(session):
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
            with launched(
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
            launched(session, *logs_command(session, instance, follow)) as launch,
        ):
            yield launch

    def history(self) -> list[PastRun]:
        """Return the runs made from this folder, newest first."""
        return list(past_runs(StateLocation(self.graph).runs))

    def revisions(self) -> list[Revision]:
        """Return the revisions that the backend keeps, newest first. That needs no key."""
        with self._session("read") as session:
            return [as_shown(each) for each in reversed(Chronicle(session).revisions)]

    def compare(self, old: int | None, new: int) -> list[ObjectChange]:
        """Return how two revisions differ, by instance. Without `old`, it is the one before."""
        with self._session("read") as session:
            return list(compared(session, old, new))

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

    def encrypt_anew(self) -> list[str]:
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
            self._recorder = recorder = Recorder(StateLocation(self.graph).runs, name)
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
            if particulars_of(self.graph).pattern and outcome.ok and not session.store.stamps:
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
    from stackwire_engine.sandbox.environment import in_sandbox  # Slow to import.

    return in_sandbox(graph, emit, start=start_sandbox)
