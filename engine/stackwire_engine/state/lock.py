"""One run at a time on an environment, in any backend.

The lock is a stack whose name says who holds it. So it is taken in one step, and needs nothing of a
backend that Pulumi does not offer. Whoever makes one and then sees another steps back. The holder
keeps writing the time into it, and so a run on any machine can tell when the holder is gone.
"""

import os
import random
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from secrets import token_hex
from threading import Event, Thread

from stackwire import StackwireError
from stackwire_engine.reporting.events import Listener, Notice, Preparing, Refused
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.metadata import MetadataDocument, read_document, write_document
from stackwire_engine.state.pulumi_cli import RUN_VARIABLE
from stackwire_engine.system import (
    ProcessId,
    kill_by_environment,
    rollback_files_folder,
    run_folder,
)

SECONDS_BETWEEN_RENEWALS = 10.0
SECONDS_TO_EXPIRE = 60.0
_POLL_SECONDS = 2
_CONTENTION_SECONDS = 3
_RENEWING_PREFIX = "r"
"""Begins the mark of a holder that renews its lock. Release 0.1.0 did not."""
_LOCK_NAME = (
    r"\._lock\.(?P<since>\d+)\.(?P<pid>\d+)\.(?P<tenths>\d+)"
    r"\.(?P<scope>\w+)\.(?P<mark>\w+)\.(?P<who>.*)"
)


class Renewal(MetadataDocument):
    at: float = 0


@dataclass(frozen=True)
class LockHolder:
    stack: str
    process: ProcessId
    since: int
    run_id: str

    @property
    def may_lapse(self) -> bool:
        """Whether only its renewals can tell that it lives."""
        return self.run_id.startswith(_RENEWING_PREFIX) and self.process.find() is None

    def __str__(self) -> str:
        minutes, seconds = divmod(max(0, int(time.time()) - self.since), 60)
        age = f"{minutes // 60}h {minutes % 60}m" if minutes >= 60 else f"{minutes}m {seconds}s"
        return f"{self.process.user}@{self.process.host} (pid {self.process.pid}) for {age}"


def new_run_id() -> str:
    return _RENEWING_PREFIX + token_hex(4)


def lock_holders(environment: str, stacks: Iterable[str]) -> Iterator[LockHolder]:
    for stack in stacks:
        if match := re.fullmatch(re.escape(environment) + _LOCK_NAME, stack):
            user, _, host = match["who"].partition(".")
            started = int(match["tenths"]) / 10
            process = ProcessId(
                pid=int(match["pid"]), started=started, scope=match["scope"], host=host, user=user
            )
            yield LockHolder(stack, process, int(match["since"]), match["mark"])


@dataclass(frozen=True)
class EnvironmentLock:
    backend: Backend
    environment: str
    emit: Listener
    on_loss: Callable[[], None]
    """Is called, from another thread, if someone breaks the lock while it is held."""

    @contextmanager
    def held(self, patience: float = 0) -> Iterator[dict[str, str] | None]:
        """Take the lock, and wait for up to that many seconds while another run has it.

        Yields the backend's stacks, unless another run's may have changed since they were listed.
        """
        deadline = time.monotonic() + patience
        contentions = 0
        while True:
            with self._own_stack() as own:
                stacks = self.backend.stacks()
                others = [
                    each for each in lock_holders(self.environment, stacks) if each.stack != own
                ]
                if not (rival := self._rival(others, own)):
                    yield None if others else stacks
                    return
            # Two that start together both step back. Then each tries again, at another moment.
            is_contention = time.time() - rival.since <= _CONTENTION_SECONDS
            contentions += is_contention
            if not (is_contention and contentions < 3):
                self._outwait(rival, deadline)
            time.sleep(random.uniform(0.05, 0.8))

    @contextmanager
    def _own_stack(self) -> Iterator[str]:
        own = _stack_name(self.environment, self.backend.cli.run_id)
        self.backend.create(own)
        is_over = Event()
        renewer = Thread(target=self._keep_renewing, args=[own, is_over], daemon=True)
        try:
            renewer.start()
            yield own
        finally:
            is_over.set()
            renewer.join()
            self._remove(own)

    def _keep_renewing(self, own: str, is_over: Event) -> None:
        while not is_over.wait(SECONDS_BETWEEN_RENEWALS):
            # A backend that fails may be back for the next try. If not, the run itself says so.
            with suppress(StackwireError, OSError):
                if own not in self.backend.stacks():
                    self._notify("This run's lock was broken, so it stops: another may have begun.")
                    self.on_loss()
                    return
                write_document(self.backend, own, Renewal(at=time.time()), self._notify)

    def _rival(self, others: list[LockHolder], own: str) -> LockHolder | None:
        """Return another holder that lives. If there is none, clear the locks of the others."""
        doubtful = [each for each in others if not self._cleared_if_dead(each)]
        if rival := next((each for each in doubtful if not self._seems_lapsed(each)), None):
            return rival
        for holder in doubtful:
            if not self._stays_silent(holder):
                return holder
            self._clear_lapsed(holder, own)
        return None

    def _outwait(self, rival: LockHolder, deadline: float) -> None:
        """Return once the lock is worth another try, or raise at the deadline."""
        while time.monotonic() < deadline:
            self.emit(Preparing(f"Waiting for the lock: it is held by {rival}"))
            time.sleep(_POLL_SECONDS)
            is_gone = rival not in self._holders() or rival.process.is_provably_dead()
            if is_gone or self._seems_lapsed(rival):
                return
        remedy = "If that run is gone for good, run `stackwire unlock`."
        if rival.may_lapse:
            remedy = (
                f"It was last renewed {max(0, time.time() - self._renewed(rival)):.0f}s ago, "
                f"and lapses by itself after {SECONDS_TO_EXPIRE:.0f}s."
            )
        cause = f"this environment is locked by {rival}"
        raise Refused(cause, f"Wait for it, as with `--lock-timeout 10m`. {remedy}")

    def _cleared_if_dead(self, holder: LockHolder) -> bool:
        if not holder.process.is_provably_dead():
            return False
        kill_by_environment(RUN_VARIABLE, holder.run_id)
        for folder in (run_folder(holder.run_id), rollback_files_folder(holder.run_id)):
            shutil.rmtree(folder, ignore_errors=True)
        self._remove(holder.stack)
        pid = holder.process.pid
        self._notify(f"Cleared the lock of an earlier run: its holder, pid {pid}, is dead.")
        return True

    def _seems_lapsed(self, holder: LockHolder) -> bool:
        return holder.may_lapse and time.time() - self._renewed(holder) > SECONDS_TO_EXPIRE

    def _stays_silent(self, holder: LockHolder) -> bool:
        """Watch for a renewal, since the holder's clock may merely be behind this one."""
        last = self._renewed(holder)
        for _ in range(10):
            self.emit(Preparing(f"Making sure that a run is gone: {holder}"))
            time.sleep(SECONDS_BETWEEN_RENEWALS / 4)
        return self._renewed(holder) == last

    def _clear_lapsed(self, holder: LockHolder, own: str) -> None:
        # Pulumi's own locks name a process on that other machine too. They go first, as only the
        # lapsed lock tells that they are dead.
        stacks = [each for each in self.backend.stacks() if each.startswith(f"{self.environment}.")]
        list(self.backend.map(self.backend.unlock, set(stacks) - {own}))
        self._remove(holder.stack)
        self._notify(f"Cleared the lock of {holder}: it is no longer renewed.")

    def _renewed(self, holder: LockHolder) -> float:
        try:
            return read_document(self.backend, holder.stack, Renewal).at or holder.since
        except StackwireError:
            return time.time()  # It may just have been released, and is no reason to break it.

    def _remove(self, stack: str) -> None:
        try:
            self.backend.remove(stack, self._notify)
        except StackwireError:
            if stack in self.backend.stacks():
                raise

    def _holders(self) -> list[LockHolder]:
        return list(lock_holders(self.environment, self.backend.stacks()))

    def _notify(self, message: str) -> None:
        self.emit(Notice(message))


def _stack_name(environment: str, run_id: str) -> str:
    me = ProcessId.of(os.getpid())
    user = re.sub(r"[^A-Za-z0-9_-]", "-", me.user)[:12]
    host = re.sub(r"[^A-Za-z0-9_.-]", "-", me.host)
    parts = (
        environment,
        "_lock",
        int(time.time()),
        me.pid,
        round(me.started * 10),
        me.scope,
        run_id,
        user,
        host,
    )
    return ".".join(map(str, parts))[:100]
