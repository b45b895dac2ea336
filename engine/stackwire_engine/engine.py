"""The Python API. Each command that reads or changes state is one call of it."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import RLock

from stackwire import Graph, Invalid, Outputs, StackwireError
from stackwire.contract.backups import Backup
from stackwire.graph.model import SANDBOX_ENVIRONMENT, particulars_of
from stackwire_engine.inspect.outputs import deployed_outputs
from stackwire_engine.inspect.status import statuses, with_live_fields
from stackwire_engine.inspect.terminals import (
    find_terminal,
    launched,
    logs_command,
    targets_of,
    terminal_argv,
)
from stackwire_engine.plan import refusals
from stackwire_engine.plan.drift import find_drift
from stackwire_engine.plan.exports import announced
from stackwire_engine.plan.planner import make_plan
from stackwire_engine.plan.teardown import plan_teardown
from stackwire_engine.reporting.events import (
    Confirm,
    Event,
    Interrupted,
    Listener,
    Outcome,
    Preparing,
    Refused,
    Step,
)
from stackwire_engine.reporting.history import PastRun, Recorder, past_runs
from stackwire_engine.reporting.options import Options
from stackwire_engine.reporting.results import InstanceStatus, Launch
from stackwire_engine.run.applier import Applier
from stackwire_engine.run.destroyer import Destroyer
from stackwire_engine.run.notekeeper import Notekeeper
from stackwire_engine.run.restorer import backups_of, restore
from stackwire_engine.run.state_edits import forget, unlock
from stackwire_engine.session.backends import open_backend
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.session.startup import Access, open_session
from stackwire_engine.session.state_location import StateLocation
from stackwire_engine.system.cancellation import Cancellation

_DEFAULT_OPTIONS = Options()


class Engine:
    """Previews, runs and destroys one environment of a graph, one call at a time.

    engine = Engine(stackwire.load("deploy", "prod"), on_event=print)
    if engine.run().ok:
        print(engine.outputs()["site"].urls)

    An instance that fails shows in the outcome. A command that cannot begin raises `Invalid` or
    `Refused`, and one that is cancelled raises `Interrupted`. `on_event` is called from several
    threads, but never twice at once.
    """

    def __init__(
        self, graph: Graph, *, parallel: int | None = None, on_event: Listener | None = None
    ) -> None:
        if parallel is not None and parallel < 1:
            raise Invalid(f"parallel is {parallel}", "Give 1 or more.")
        self.graph = graph
        self._parallel = parallel or min(16, max(4, os.cpu_count() or 1))
        self._on_event = on_event
        self._recorder: Recorder | None = None
        self._event_lock = RLock()
        self._cancellation = Cancellation()

    def preview(self, options: Options = _DEFAULT_OPTIONS) -> Outcome:
        """Return what a run would do, and why. Changes nothing."""
        with self._session("look", start_sandbox=True) as session:
            resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
            plan = make_plan(session, resolver, options, diffs=True)
            outcome = self._outcome(session, plan.steps)
            _refuse(refusals.collisions(session, plan), outcome)
            for obstacle in dict.fromkeys(map(str, refusals.destruction(session, plan))):
                session.notify(f"A run would be refused: {obstacle}")
            return outcome

    def run(
        self, options: Options = _DEFAULT_OPTIONS, *, confirm: Confirm | None = None
    ) -> Outcome:
        """Bring the world to the graph. `confirm` is asked only if there is something to do."""

        def command(session: Session) -> dict[str, Step]:
            resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
            plan = make_plan(session, resolver, options, diffs=confirm is not None)
            outcome = self._outcome(session, plan.steps)
            faults = [*refusals.collisions(session, plan), *refusals.destruction(session, plan)]
            _refuse(faults, outcome)
            notekeeper = Notekeeper(session)
            steps = _as_done(plan.steps)
            if self._approved(session, outcome, confirm):
                notekeeper.before_run()
                steps = announced(Applier(session, resolver, plan).apply(), plan.exports)
            notekeeper.after_run(steps)
            return steps

        return self._change(
            "rotate" if options.rotate else "run-graph", command, start_sandbox=True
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

        def command(session: Session) -> dict[str, Step]:
            resolver = Resolver(session, accept_rebuilt=accept_rebuilt)
            plan = plan_teardown(
                session, resolver, only, dependents, allow_data_loss, assume_absent
            )
            outcome = self._outcome(session, plan.steps)
            _refuse(refusals.destruction(session, plan), outcome)
            steps = _as_done(plan.steps)
            notekeeper = Notekeeper(session)
            if self._approved(session, outcome, confirm):
                steps |= Destroyer(session, resolver, plan, "destroyed").destroy()
            notekeeper.after_removal()
            return steps

        return self._change("destroy", command)

    def backups(self, instance: str) -> list[Backup]:
        """Return the backups that an instance has taken, or that are of it, newest first."""
        with self._session("look") as session:
            return backups_of(session, instance)

    def restore(
        self, instance: str, backup: str | None = None, *, confirm: Confirm | None = None
    ) -> Outcome:
        """Replace a database's data by that of a backup, by default the newest."""
        return self._change("restore", lambda session: restore(session, instance, backup, confirm))

    def forget(self, instances: Collection[str], *, confirm: Confirm | None = None) -> Outcome:
        """Drop these from the state, and leave their objects where they are."""

        def command(session: Session) -> dict[str, Step]:
            notekeeper = Notekeeper(session)
            steps = forget(session, instances, confirm)
            notekeeper.after_removal()
            return steps

        return self._change("forget", command)

    def drift(self, only: Collection[str] = ()) -> Outcome:
        """Return what changed behind Stackwire's back.

        An instance that has drifted has the action `update`.
        """
        with self._session("look") as session:
            return self._outcome(session, find_drift(session, only))

    def cancel(self) -> None:
        """Stop the running call cleanly, or kill it if asked a second time. Any thread may ask."""
        self._cancellation.request()

    def status(self) -> dict[str, InstanceStatus]:
        with self._session("read") as session:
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

        Return where the other one is.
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

    def _session(
        self, access: Access, *, start_sandbox: bool = False
    ) -> AbstractContextManager[Session]:
        if access != "read":
            self._cancellation = Cancellation()
        emit = self._emit if access == "read" else self._emit_or_stop
        location = find_location(self.graph, emit, start_sandbox=start_sandbox)
        if location.sandbox_id and not location.sandbox_key:
            access = "read"  # The sandbox is down, and so holds nothing.
        return open_session(location, access, emit, self._cancellation, self._parallel)

    def _change(
        self,
        name: str,
        command: Callable[[Session], dict[str, Step]],
        *,
        start_sandbox: bool = False,
    ) -> Outcome:
        with self._session("write", start_sandbox=start_sandbox) as session:
            self._recorder = recorder = Recorder(StateLocation(self.graph).runs, name)
            try:
                outcome = self._outcome(session, command(session))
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

    def _approved(self, session: Session, plan: Outcome, confirm: Confirm | None) -> bool:
        """Ask whether to go on, and keep the state's key if so.

        Return False if there is nothing to do.
        """
        if not any(step.ok and step.action != "none" for step in plan.instances.values()):
            return False
        if confirm and not confirm(plan):
            raise Refused("not confirmed; nothing was changed")
        session.key_copy = session.keyring.keep(session.key)
        return True

    def _outcome(self, session: Session, steps: Mapping[str, Step]) -> Outcome:
        if self._cancellation.stop.is_set():
            raise Interrupted(session.outcome(steps))
        return session.outcome(steps)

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


def _refuse(faults: Iterable[StackwireError], plan: Outcome) -> None:
    if texts := list(dict.fromkeys(map(str, faults))):
        raise Refused("\n".join(texts), plan=plan)


def _as_done(steps: Mapping[str, Step]) -> dict[str, Step]:
    return {each: replace(step, result="done") if step.ok else step for each, step in steps.items()}
