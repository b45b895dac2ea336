"""Operating system helpers: per-user folders, file locks, processes, cancellation and sockets."""

import fcntl
import getpass
import hashlib
import os
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import psutil
from pydantic import BaseModel

Connect = Callable[[socket.socket], socket.socket]
"""Takes a client's socket, and returns the socket to relay the client's bytes to."""


class Cancellation:
    """Signals that a command must stop.

    After the first request, nothing new starts and running instances are asked to stop. The second
    request kills them.
    """

    def __init__(self) -> None:
        self.stop = Event()
        self.kill = Event()

    def request(self) -> None:
        (self.kill if self.stop.is_set() else self.stop).set()


@contextmanager
def file_lock(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait for an exclusive lock on a file. The kernel releases it even if the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def tools_folder() -> Path:
    return _user_path("STACKWIRE_TOOLS", "XDG_CACHE_HOME", ".cache", "tools")


def sandbox_folder() -> Path:
    return _user_path("STACKWIRE_SANDBOX", "XDG_STATE_HOME", ".local/state", "sandbox")


def key_file() -> Path:
    return _user_path("STACKWIRE_KEY_FILE", "XDG_CONFIG_HOME", ".config", "key.txt")


def theme_file() -> Path:
    return _user_path("STACKWIRE_THEME_FILE", "XDG_CONFIG_HOME", ".config", "theme")


def run_folder(run_id: str) -> Path:
    """Return the private temporary folder for a run's workers.

    The folder is in memory where possible, because providers copy kubeconfigs into it.
    """
    memory = Path("/dev/shm")
    return (
        memory if os.access(memory, os.W_OK) else Path(tempfile.gettempdir())
    ) / f"stackwire-{run_id}"


def rollback_files_folder(run_id: str) -> Path:
    """Return the private folder into which a rollback unpacks the revision's files."""
    return run_folder(f"{run_id}-files")


class ProcessId(BaseModel):
    """Identifies a process uniquely, even across machines and after its PID is reused."""

    pid: int
    started: float
    """The process's start time in seconds after boot, so that clock changes do not affect it."""
    scope: str
    """A hash of the boot id and the PID namespace in which the PID is valid."""
    host: str
    user: str

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        started = _start_time(psutil.Process(pid))
        return cls(
            pid=pid,
            started=started,
            scope=_pid_scope(),
            host=socket.gethostname(),
            user=_user_name(),
        )

    def find(self) -> psutil.Process | None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            if (
                self.scope == _pid_scope()
                and abs(_start_time(process) - self.started) < 0.5
                and _is_alive(process)
            ):
                return process
        return None

    def is_provably_dead(self) -> bool:
        return self.scope == _pid_scope() and self.find() is None

    def may_own_session(self) -> bool:
        """Whether a Unix session whose id equals this PID belongs to this process.

        The kernel does not reuse a PID while a session with that id exists.
        """
        with suppress(psutil.NoSuchProcess):
            if abs(_start_time(psutil.Process(self.pid)) - self.started) >= 0.5:
                return False
        return self.scope == _pid_scope()


def kill_session(leader: int) -> None:
    """Kill every process in a Unix session, except the calling process.

    Pulumi providers leave their process group, but stay in the session.
    """
    _kill_until_gone(lambda pid: os.getsid(pid) == leader)


def kill_by_environment(variable: str, value: str) -> None:
    """Kill the processes that have this value for the environment variable."""
    _kill_until_gone(lambda pid: psutil.Process(pid).environ().get(variable) == value)


def relay_connections(listener: socket.socket, connect: Connect) -> None:
    """Relay each connection to a listening socket in the background, until it is closed."""

    def accept() -> None:
        while listener.fileno() != -1:
            with suppress(OSError):
                Thread(
                    target=_relay_connection, args=(listener.accept()[0], connect), daemon=True
                ).start()

    Thread(target=accept, daemon=True).start()


def _user_path(own_variable: str, xdg_variable: str, xdg_default: str, name: str) -> Path:
    if chosen := os.environ.get(own_variable):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get(xdg_variable) or Path.home() / xdg_default, "stackwire", name)


def _kill_until_gone(matches: Callable[[int], bool]) -> None:
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        found = False
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                # Match again after getting the handle, which is slow to get, in case the PID was
                # reused in between.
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


def _start_time(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _pid_scope() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        scope = f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        scope = f"{socket.gethostname()} {round(psutil.boot_time())}"
    return hashlib.sha256(scope.encode()).hexdigest()[:10]


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


def _relay_connection(client: socket.socket, connect: Connect) -> None:
    with client, suppress(OSError), connect(client) as server:
        upstream = Thread(target=_copy_bytes, args=(client, server), daemon=True)
        upstream.start()
        _copy_bytes(server, client)
        upstream.join()


def _copy_bytes(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
