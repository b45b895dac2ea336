"""Names processes safely, and ends those that Stackwire started."""

import getpass
import hashlib
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import BaseModel


class ProcessId(BaseModel):
    """A process, told apart from any later one with the same number, here or on another machine."""

    pid: int
    started: float
    """In seconds after boot, which no change of the clock shifts."""
    scope: str
    """The boot and the PID namespace in which the number means something."""
    host: str
    user: str

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        started = _started(psutil.Process(pid))
        return cls(
            pid=pid, started=started, scope=_scope(), host=socket.gethostname(), user=_user()
        )

    def find(self) -> psutil.Process | None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            if (
                self.scope == _scope()
                and abs(_started(process) - self.started) < 0.5
                and _is_alive(process)
            ):
                return process
        return None

    def is_provably_dead(self) -> bool:
        return self.scope == _scope() and self.find() is None

    def may_lead_session(self) -> bool:
        """Whether a session with this number is this process's.

        A number is not reused while one lasts.
        """
        with suppress(psutil.NoSuchProcess):
            if abs(_started(psutil.Process(self.pid)) - self.started) >= 0.5:
                return False
        return self.scope == _scope()


def kill_session(leader: int) -> None:
    """Kill every other process in a session.

    Providers leave their process group, but not their session.
    """
    _kill_until_gone(lambda pid: os.getsid(pid) == leader)


def kill_marked(variable: str, value: str) -> None:
    """Kill the processes that were started with this value in their environment."""
    _kill_until_gone(lambda pid: psutil.Process(pid).environ().get(variable) == value)


def _kill_until_gone(matches: Callable[[int], bool]) -> None:
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        found = False
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                # Asked twice: the handle, which is slow to get, guards against a number that has
                # been reused.
                if (
                    pid != os.getpid()
                    and matches(pid)
                    and _is_alive(process := psutil.Process(pid))
                    and matches(pid)
                ):
                    process.kill()
                    found = True
        if not found:
            return
        time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    return process.status() != psutil.STATUS_ZOMBIE


def _started(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _scope() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        scope = f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        scope = f"{socket.gethostname()} {round(psutil.boot_time())}"
    return hashlib.sha256(scope.encode()).hexdigest()[:10]


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
