"""The lock that allows only one run at a time on an environment, in any backend.

The lock is a Pulumi stack whose name identifies its holder, so taking it is one step and works in
every backend. A run that creates its lock stack and then sees another one releases its own. The
holder regularly writes the time into its stack, so that a run on any machine can detect a dead
holder.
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
"""Prefixes the run id of a holder that renews its lock. Release 0.1.0 did not renew locks."""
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
    def may_expire(self) -> bool:
        """Whether the lock can expire: its holder renews it, and is not a live local process."""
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
    """Called from another thread if someone breaks the lock while it is held."""

    @contextmanager
    def held(self, timeout: float = 0) -> Iterator[list[str] | None]:
        """Hold the lock, after waiting up to `timeout` seconds for another run to release it.

        Yields the backend's list of stacks, or None if another run may have changed the stacks
        since they were listed.
        """
        deadline = time.monotonic() + timeout
        contentions = 0
        while True:
            with self._own_stack() as own:
                stacks = self.backend.stacks()
                others = [
                    holder
                    for holder in lock_holders(self.environment, stacks)
                    if holder.stack != own
                ]
                if not (other_holder := self._live_holder(others, own)):
                    yield None if others else stacks
                    return
            # Two runs that start together both back off. Each then retries after a random delay.
            is_contention = time.time() - other_holder.since <= _CONTENTION_SECONDS
            contentions += is_contention
            if not (is_contention and contentions < 3):
                self._wait_for_release(other_holder, deadline)
            time.sleep(random.uniform(0.05, 0.8))

    @contextmanager
    def _own_stack(self) -> Iterator[str]:
        own = _stack_name(self.environment, self.backend.cli.run_id)
        self.backend.create(own)
        released = Event()
        renewer = Thread(target=self._keep_renewing, args=[own, released], daemon=True)
        try:
            renewer.start()
            yield own
        finally:
            released.set()
            renewer.join()
            self._remove(own)

    def _keep_renewing(self, own: str, released: Event) -> None:
        renewed = time.time()  # Unlike the monotonic clock, this clock runs while a laptop sleeps.
        while not released.wait(SECONDS_BETWEEN_RENEWALS):
            is_broken = False
            last_renewed = renewed
            with suppress(StackwireError, OSError):  # The backend may recover before the next try.
                if not (is_broken := own not in self.backend.stacks()):
                    renewed = self._renew(own)
            # A late renewal may have recreated a lock that another run had cleared as expired.
            if is_broken or time.time() - last_renewed > SECONDS_TO_EXPIRE:
                self._notify(
                    "Stopping, because this run's lock was broken or has expired, and another run "
                    "may have started."
                )
                self.on_loss()
                return

    def _renew(self, own: str) -> float:
        renewal = Renewal(at=time.time())
        write_document(self.backend, own, renewal, self._notify)
        return renewal.at

    def _live_holder(self, others: list[LockHolder], own: str) -> LockHolder | None:
        """Return another live holder of the lock. If there is none, remove the stale locks."""
        not_proven_dead = [holder for holder in others if not self._cleared_if_dead(holder)]
        if other_holder := next(
            (holder for holder in not_proven_dead if not self._seems_expired(holder)), None
        ):
            return other_holder
        for holder in not_proven_dead:
            if not self._is_not_renewing(holder):
                return holder
            self._clear_expired(holder, own)
        return None

    def _wait_for_release(self, other_holder: LockHolder, deadline: float) -> None:
        """Wait until the other holder is gone or its lock has expired. Raise at the deadline."""
        while time.monotonic() < deadline:
            self.emit(Preparing(f"Waiting for the lock: it is held by {other_holder}"))
            time.sleep(_POLL_SECONDS)
            is_gone = other_holder not in self._holders() or other_holder.process.is_provably_dead()
            if is_gone or self._seems_expired(other_holder):
                return
        remedy = "If that run is dead, run `stackwire unlock`."
        if other_holder.may_expire:
            remedy = (
                "The lock was last renewed "
                f"{max(0, time.time() - self._last_renewal(other_holder)):.0f}s ago, and expires "
                f"{SECONDS_TO_EXPIRE:.0f}s after its last renewal."
            )
        cause = f"this environment is locked by {other_holder}"
        raise Refused(
            cause, f"Wait for that run to finish, for example with `--lock-timeout 10m`. {remedy}"
        )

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

    def _seems_expired(self, holder: LockHolder) -> bool:
        return holder.may_expire and time.time() - self._last_renewal(holder) > SECONDS_TO_EXPIRE

    def _is_not_renewing(self, holder: LockHolder) -> bool:
        """Wait, and return whether the holder has not renewed its lock meanwhile.

        A lock can look expired merely because the holder's clock is behind.
        """
        last = self._last_renewal(holder)
        for _ in range(10):
            self.emit(Preparing(f"Checking whether the lock's holder is still running: {holder}"))
            time.sleep(SECONDS_BETWEEN_RENEWALS / 4)
        return self._last_renewal(holder) == last

    def _clear_expired(self, holder: LockHolder, own: str) -> None:
        # Pulumi's own stack locks belong to the same dead run. Remove them first, because only the
        # expired lock proves that they are stale.
        stacks = [
            stack for stack in self.backend.stacks() if stack.startswith(f"{self.environment}.")
        ]
        list(self.backend.map(self.backend.unlock, set(stacks) - {own}))
        self._remove(holder.stack)
        self._notify(f"Cleared the lock of {holder}: it is no longer renewed.")

    def _last_renewal(self, holder: LockHolder) -> float:
        try:
            return read_document(self.backend, holder.stack, Renewal).at or holder.since
        except StackwireError:
            # The lock may have just been released. That is no reason to break it.
            return time.time()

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
