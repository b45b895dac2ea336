"""The worker process that runs shared Pulumi updates for the other workers of a command.

Starting the Pulumi CLI and a provider costs far more than a typical instance's changes. So the host
collects the workers that are ready at the same time, merges their checkpoints in a temporary
backend, forwards their resource registrations to one CLI, and gives each worker its part back.
`shared_update.py` is the workers' side.
"""

import json
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from threading import Condition, Lock, Thread, Timer
from typing import Any, Literal, NoReturn

import psutil

from stackwire.document.files import private_files
from stackwire_engine.state.backend import FolderBackend
from stackwire_engine.state.checkpoint import Checkpoint, Resource, is_object
from stackwire_engine.state.merging import SHARED_STACK, member_of, merge, part_of, providers_in
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.worker.pulumi_sdk import RawMonitor, serve_monitor

ADDRESS = "../updates.sock"
"""The host's socket, relative to a worker's folder. Only the user can enter the parent folder."""
_MAX_MEMBERS = 32
_QUIET_SECONDS = 0.08
"""How long to wait for the engine to start another worker, if no worker is preparing."""
_STRAGGLER_SECONDS = 1.0
"""How long to wait for the next worker to join, while workers are preparing."""
_EXCLUSIVE_SECONDS = 3.0
"""How long a running update keeps the next one from starting, so that more workers can join."""
_IDLE_SECONDS = 1.0
"""How long finished members wait for a member that registers nothing."""
_SLOW_SECONDS = 5.0
"""How long the other members wait for a slow operation, such as a deletion."""
_CANCEL_SECONDS = 8.0
"""How long a cancelled Pulumi may take to exit. The engine gives a stopped worker 10 seconds."""
_MAX_LONE_UPDATES = 4


@dataclass(frozen=True)
class Join:
    """A worker's request to take part in the next update."""

    name: str
    cli: PulumiCli
    is_preview: bool
    resources: list[Resource]
    secrets_provider: Any
    has_secrets: bool
    """Whether the resources hold values that only `secrets_provider` can decrypt."""
    credentials: Mapping[str, str] = field(repr=False)
    is_alone: bool

    def fits(self, other: "Join") -> bool:
        needs_two_keys = (
            self.has_secrets
            and other.has_secrets
            and self.secrets_provider != other.secrets_provider
        )
        return (
            not (self.is_alone or other.is_alone or needs_two_keys)
            and (self.is_preview, self.cli.passphrase) == (other.is_preview, other.cli.passphrase)
            and all(
                other.credentials.get(name, text) == text for name, text in self.credentials.items()
            )
        )


@dataclass(frozen=True)
class Call:
    """A serialised request to Pulumi's resource monitor, or the response with the same number."""

    number: int
    method: str
    content: bytes


@dataclass(frozen=True)
class Ended:
    """The result of an update for one member."""

    has_succeeded: bool
    was_alone: bool
    was_detached: bool
    """Whether the update ended only so that some members need not wait for the others."""
    is_to_blame: bool
    """Whether the member's own error or slow operation ended the update."""
    stderr: str
    """The CLI's error output, only for a member that was alone."""
    part: Checkpoint | None
    """The member's resources. None after a preview, or if Pulumi stored no checkpoint."""


Signal = Literal["finished", "failed", "stop"]
"""What a member says of its program. `stop` also cancels the operations in progress."""


@dataclass(eq=False)
class _Member:
    connection: Connection
    join: Join
    update: "_Update | None" = None
    state: Signal | None = None
    has_own_error: bool = False
    was_slow: bool = False
    operations: set[str] = field(default_factory=set)
    """The URNs of the objects that the provider is working on."""
    _lock: Lock = field(default_factory=Lock)

    def send(self, message: Call | Ended | str) -> None:
        with self._lock, suppress(OSError):
            self.connection.send(message)


class UpdateHost:
    """Accepts workers' connections, and starts an update for each group of waiting workers."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        Path(ADDRESS).unlink(missing_ok=True)
        self._listener = Listener(ADDRESS, "AF_UNIX", backlog=128)
        self._changed = Condition()
        self._preparing = 0
        self._waiting: list[_Member] = []
        self._last_change = 0.0
        self._running: dict[_Update, float] = {}

    def serve(self) -> NoReturn:
        Thread(target=self._start_updates, daemon=True).start()
        while True:
            Thread(target=self._serve_worker, args=[self._listener.accept()], daemon=True).start()

    def _serve_worker(self, connection: Connection) -> None:
        """Follow one connection. A worker connects when its job starts, and joins when ready."""
        member = None
        self._count_preparing(1)
        with suppress(EOFError, OSError):
            member = _Member(connection, connection.recv())
        self._count_preparing(-1, member)
        if member is None:
            return
        with suppress(EOFError, OSError):
            while True:
                self._handle(member, connection.recv())
        self._handle(member, "failed")

    def _count_preparing(self, change: int, joining: _Member | None = None) -> None:
        with self._changed:
            self._preparing += change
            self._waiting += [joining] if joining else []
            self._last_change = time.monotonic()
            self._changed.notify_all()

    def _handle(self, member: _Member, message: Call | Signal) -> None:
        with self._changed:
            if member in self._waiting:  # A waiting worker can only give up.
                self._waiting.remove(member)
                member.send(Ended(False, False, False, False, "", None))
        if member.update:
            member.update.handle(member, message)

    def _start_updates(self) -> None:
        for number in count():
            with self._changed:
                while (seconds := self._seconds_until_start()) is None or seconds > 0:
                    self._changed.wait(seconds)
                members: list[_Member] = []
                for candidate in self._waiting:
                    if all(candidate.join.fits(member.join) for member in members):
                        members.append(candidate)
                update = _Update(members[:_MAX_MEMBERS], self._folder / str(number))
                self._waiting = [member for member in self._waiting if not member.update]
                self._running[update] = time.monotonic()
            Thread(target=self._run, args=[update], daemon=True).start()

    def _seconds_until_start(self) -> float | None:
        if not self._waiting:
            return None
        patience = _STRAGGLER_SECONDS if self._preparing else _QUIET_SECONDS
        is_full = len(self._waiting) >= _MAX_MEMBERS
        moments = sorted(started + _EXCLUSIVE_SECONDS for started in self._running.values())
        if self._waiting[0].join.is_alone:
            moments = moments[: 1 - _MAX_LONE_UPDATES]
        return max([*moments, 0 if is_full else self._last_change + patience]) - time.monotonic()

    def _run(self, update: "_Update") -> None:
        try:
            update.run()
        finally:
            with self._changed:
                del self._running[update]
                self._changed.notify_all()


class _Update:
    """One `pulumi up` or `pulumi preview` on the merged checkpoints of some members.

    Pulumi deletes every resource that a successful program has not registered. So the program
    succeeds only if every member has said that its own program has finished.
    """

    def __init__(self, members: list[_Member], folder: Path) -> None:
        self._members = {member.join.name: member for member in members}
        self._is_alone = len(members) == 1
        self._folder = folder
        self._changed = Condition()
        self._monitor: RawMonitor | None = None
        self._process: subprocess.Popen[str] | None = None
        self._calls_in_flight = 0
        self._last_activity = 0.0
        self._is_aborted = False
        self._is_cancelled = False
        self._was_too_slow = False
        self._has_detached = False
        for member in members:
            member.update = self

    def run(self) -> None:
        status = 1
        stderr = ""
        result = None
        try:
            status, stderr, result = self._run_pulumi()
        except Exception as error:
            stderr = f"the shared Pulumi update could not run: {error}"
        shutil.rmtree(self._folder, ignore_errors=True)
        for name, member in self._members.items():
            is_waiting = self._has_detached and not (self._is_aborted or member.state)
            ended = Ended(
                has_succeeded=not status,
                was_alone=self._is_alone,
                was_detached=is_waiting or self._was_too_slow,
                is_to_blame=member.was_slow or (member.has_own_error and not self._is_cancelled),
                stderr=stderr if self._is_alone else "",
                part=result and part_of(result, name),
            )
            member.send(ended)

    def handle(self, member: _Member, message: Call | Signal) -> None:
        with self._changed:
            if not isinstance(message, Call):
                member.state = member.state or message
                if message == "stop":
                    self._cancel()
            elif self._monitor:
                self._calls_in_flight += 1
                self._monitor.call(
                    message.method, message.content, partial(self._answer, member, message)
                )
            self._last_activity = time.monotonic()
            self._changed.notify_all()

    def _cancel(self) -> None:
        """Make Pulumi stop cleanly. A second signal would end it without a final checkpoint."""
        if self._process and not self._is_cancelled:
            self._process.send_signal(signal.SIGINT)
            killer = Timer(_CANCEL_SECONDS, _kill_with_providers, [self._process])
            killer.daemon = True
            killer.start()
        self._is_cancelled = self._is_aborted = True

    def _cancel_if_slow(self, process: "subprocess.Popen[str]") -> None:
        """Cancel the update when some members' slow operations hold up the other members."""
        while process.poll() is None:
            time.sleep(_IDLE_SECONDS / 4)
            with self._changed:
                are_busy = {bool(member.operations) for member in self._members.values()}
                is_silent = time.monotonic() > self._last_activity + _SLOW_SECONDS
                if is_silent and len(are_busy) == 2 and not self._is_aborted:
                    self._was_too_slow = True
                    for member in self._members.values():
                        member.was_slow = bool(member.operations)
                    self._cancel()

    def _run_pulumi(self) -> tuple[int, str, Checkpoint | None]:
        joins = [member.join for member in self._members.values()]
        tools = tuple(dict.fromkeys(tool for join in joins for tool in join.cli.tools))
        url = (self._folder / "state").as_uri()
        cli = replace(joins[0].cli, url=url, tools=tools, is_durable=False).within(self._folder)
        keyed = max(joins, key=lambda join: (join.has_secrets, bool(join.secrets_provider)))
        merged = merge(cli.project, (join.resources for join in joins), keyed.secrets_provider)
        scratch = FolderBackend(cli)
        scratch.create(SHARED_STACK, merged)

        credentials = {name: text for join in joins for name, text in join.credentials.items()}
        command = ["preview"] if joins[0].is_preview else ["up", "--yes", "--skip-preview"]
        program = partial(self._run_program, merged)
        with (
            private_files(self._folder, credentials),
            serve_monitor(program, Path(self._folder.name)) as address,
        ):
            self._process = cli.start_program(SHARED_STACK, address, *command, "--parallel=64")
            Thread(target=self._cancel_if_slow, args=[self._process], daemon=True).start()
            status, stderr = cli.follow(self._process, self._route)
            self._abort()
        result = scratch.read(SHARED_STACK)
        return status, stderr, None if result == merged else result

    def _run_program(self, merged: Checkpoint, monitor: RawMonitor) -> bool:
        """Forward the members' calls until they are done. Return whether all have finished."""
        for resource in (merged.resources[0], *providers_in(merged)):
            monitor.register(resource)
        members = self._members.values()
        with self._changed:
            self._monitor = monitor
            self._last_activity = time.monotonic()
        for member in members:
            member.send(Call(0, "started", b""))
        with self._changed:
            while not self._is_aborted:
                states = [member.state for member in members]
                is_idle = time.monotonic() > self._last_activity + _IDLE_SECONDS
                if not self._calls_in_flight and (all(states) or (any(states) and is_idle)):
                    self._has_detached = not all(states)
                    break
                self._changed.wait(_IDLE_SECONDS / 4)
            self._monitor = None
            return not self._is_aborted and all(member.state == "finished" for member in members)

    def _answer(self, member: _Member, call: Call, response: bytes | None) -> None:
        if response is None:
            self._abort()
            return
        member.send(replace(call, content=response))
        with self._changed:
            self._calls_in_flight -= 1
            self._last_activity = time.monotonic()
            self._changed.notify_all()

    def _abort(self) -> None:
        with self._changed:
            self._is_aborted = self._is_aborted or self._monitor is not None
            self._changed.notify_all()

    def _route(self, line: str) -> None:
        """Send one of the CLI's events to the member that the event is about.

        A member sees errors only when alone, so that no error can appear under another member.
        """
        if self._is_alone:
            next(iter(self._members.values())).send(line)
            return
        try:
            event = json.loads(line)
        except ValueError:
            return
        kind = next((key for key in event if key.endswith("Event")), "")
        details = event.get(kind, {})
        urn = details.get("metadata", details).get("urn")
        if not (member := urn and self._members.get(member_of(urn) or "")):
            return
        with self._changed:
            self._last_activity = time.monotonic()
            if kind == "resourcePreEvent" and is_object(details["metadata"]["type"]):
                member.operations.add(urn)
            elif kind != "diagnosticEvent":
                member.operations.discard(urn)
        if kind == "diagnosticEvent" and details["severity"] == "error":
            member.has_own_error = True
        else:
            member.send(line)


def _kill_with_providers(cli: "subprocess.Popen[str]") -> None:
    """Kill a Pulumi CLI that still runs. The members find their objects again from their claims."""
    with suppress(psutil.NoSuchProcess):
        if cli.poll() is None:
            parent = psutil.Process(cli.pid)
            for process in (*parent.children(recursive=True), parent):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
