"""The engine's side of the workers: starts a process for each job, and kills it afterwards."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Lock
from typing import Protocol

from stackwire import StackwireError
from stackwire_engine.reporting.failures import timeout_message
from stackwire_engine.secrets.age import KEY_VARIABLE
from stackwire_engine.system import Cancellation, kill_session
from stackwire_engine.tools.providers import ProviderInstaller
from stackwire_engine.tools.sources import ProgressNotice
from stackwire_engine.worker.protocol import (
    HOST_UPDATES,
    STOP,
    CleanUpMoveJob,
    CleanUpRestoreJob,
    DataJob,
    DiscoveryJob,
    Job,
    ListDeletionsJob,
    Reply,
    ResumeJob,
    WorkerMessage,
)

_STOP_GRACE_SECONDS = 10
_PROGRESS_INTERVAL_SECONDS = 15
_DYNAMIC_PROVIDER = Path(__file__).with_name("plugins") / "pulumi-resource-pulumi-python"


class Workers(Protocol):
    """The interface through which a session runs jobs. Tests substitute their own workers."""

    def perform(
        self, job: Job, timeout: int, on_message: Callable[[WorkerMessage], None]
    ) -> Reply: ...

    def close(self) -> None: ...


class WorkerPool:
    """Runs each job in a new worker process.

    The first job starts the fork server, so a command without jobs starts no process.
    """

    def __init__(
        self,
        variables: dict[str, str],
        import_path: list[str],
        preload: Iterable[str],
        installer: ProviderInstaller,
        cancellation: Cancellation,
    ) -> None:
        self._preload = sorted(set(preload))
        self._variables = variables | {
            "STACKWIRE_PYTHON": sys.executable,
            "STACKWIRE_PYTHON_PATH": os.pathsep.join(import_path),
        }
        self._installer = installer
        self._cancellation = cancellation
        self._lock = Lock()
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._host_lock = Lock()
        self._host: Connection | None = None
        self._host_ids: list[int] = []

    def perform(self, job: Job, timeout: int, on_message: Callable[[WorkerMessage], None]) -> Reply:
        job = self._with_providers(job, on_message)
        worker = None
        try:
            if job.may_share:
                self._start_host()
            with self._connect() as connection:
                worker = connection.recv()
                connection.send(job)
                # These clean-up jobs still run after an interrupt. Only a second interrupt ends
                # them.
                may_stop = not isinstance(job, CleanUpMoveJob | CleanUpRestoreJob | ResumeJob)
                return self._wait_for_reply(connection, timeout, on_message, may_stop)
        except (EOFError, ConnectionError):
            return Reply(
                failure=f"the worker process for {job.target.intent.name} exited unexpectedly: "
                "it was killed, or it crashed\nRun again."
            )
        finally:
            if worker:
                kill_session(worker)

    def close(self) -> None:
        if self._host:
            self._host.close()
        if self._server:
            process, control = self._server
            control.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_GRACE_SECONDS)
            process.kill()
            process.wait()
        for host in self._host_ids:  # A host that was killed has left its providers running.
            kill_session(host)

    def _start_host(self) -> None:
        """Start the worker that hosts shared updates, unless that worker is running."""
        with self._host_lock:
            # The host sends nothing once it listens, so a readable connection means an exit.
            if self._host is None or self._host.poll():
                self._host = self._connect()
                self._host_ids.append(self._host.recv())
                self._host.send(HOST_UPDATES)
                self._host.recv()

    def _with_providers(self, job: Job, on_message: Callable[[WorkerMessage], None]) -> Job:
        """Install any missing providers for the job, and return the job set up to use them."""

        reported_at: dict[str, float] = {}

        def progress(step: str) -> None:
            if self._cancellation.stop.is_set():
                raise StackwireError("interrupted")
            topic = step.partition(":")[0]
            if isinstance(step, ProgressNotice):
                on_message(WorkerMessage("notice", step))
            elif (
                topic not in reported_at
                or time.monotonic() - reported_at[topic] > _PROGRESS_INTERVAL_SECONDS
            ):
                reported_at[topic] = time.monotonic()
                on_message(WorkerMessage("progress", step))

        if isinstance(job, DiscoveryJob | ListDeletionsJob | DataJob):
            return job  # These jobs do not start Pulumi.
        target = job.target
        binaries = self._installer.binaries(target.providers, progress)
        binaries = replace(binaries, tools=(*binaries.tools, _DYNAMIC_PROVIDER))
        backend = replace(target.backend, cli=target.backend.cli.with_tools(binaries))
        return replace(job, target=replace(target, backend=backend))

    def _wait_for_reply(
        self,
        connection: Connection,
        timeout: int,
        on_message: Callable[[WorkerMessage], None],
        may_stop: bool,
    ) -> Reply:
        deadline = time.monotonic() + timeout
        stop_reason = None
        waiting_for = ""
        while (
            not self._cancellation.kill.is_set()
            and time.monotonic() < deadline + _STOP_GRACE_SECONDS
        ):
            if may_stop and not stop_reason and self._cancellation.stop.is_set():
                stop_reason = "interrupted"
                connection.send(STOP)
            elif not stop_reason and time.monotonic() > deadline:
                stop_reason = timeout_message(timeout, waiting_for)
                connection.send(STOP)
            if connection.poll(0.1):
                message = connection.recv()
                if isinstance(message, Reply) and message.pending_readiness:
                    return replace(
                        message,
                        pending_readiness=replace(message.pending_readiness, deadline=deadline),
                    )
                if isinstance(message, Reply):
                    return (
                        Reply(failure=stop_reason) if stop_reason and message.failure else message
                    )
                waiting_for = message.text if message.kind == "progress" else waiting_for
                on_message(message)
        return Reply(failure=stop_reason or "interrupted")

    def _connect(self) -> Connection:
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            self._server = self._server or self._start()
            socket.send_fds(self._server[1], [b"."], [theirs.fileno()])
        return Connection(ours.detach())

    def _start(self) -> tuple["subprocess.Popen[bytes]", socket.socket]:
        ours, theirs = socket.socketpair()
        env = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
        env |= self._variables
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-Pm", "stackwire_engine.worker.fork_server", *self._preload],
                env=env,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        return process, ours
