"""Runs a worker's program in a Pulumi update that it shares with other workers.

`SharedUpdate` takes the place of Pulumi's resource monitor in the program's SDK. It keeps every
registration that has succeeded. If an update ends before the program has, because another member
failed or this program waited too long, the registrations are repeated in a later update, where they
change nothing. So the program runs only once.

The merged checkpoint is not durable. Instead, the intent record is stored in the instance's own
stack first, and only objects that a claim can find again are created in a shared update.
"""

from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from multiprocessing.connection import Client, Connection
from secrets import token_hex
from threading import Lock, RLock, Thread
from typing import Any, NoReturn
from uuid import uuid4

import pulumi

from stackwire import Claim, StackwireError
from stackwire_engine.state.backend import DirectBackend
from stackwire_engine.state.checkpoint import (
    EMPTY_MANIFEST,
    ROOT_TYPE,
    Checkpoint,
    Resource,
    is_default_provider,
)
from stackwire_engine.state.merging import StackMember, providers_in, reference_to
from stackwire_engine.state.record import COMPLETION_TYPE, INTENT_TYPE
from stackwire_engine.worker.protocol import Channel, Target
from stackwire_engine.worker.pulumi_events import PulumiEvents
from stackwire_engine.worker.pulumi_run import raise_failure
from stackwire_engine.worker.pulumi_sdk import (
    Registration,
    local_response,
    parse_response,
    run_with_monitor,
)
from stackwire_engine.worker.update_host import ADDRESS, Call, Ended, Join, Signal

_RECORD_TYPES = (ROOT_TYPE, INTENT_TYPE, COMPLETION_TYPE)
_MAX_SHARED_FAILURES = 2
_PROGRAM_THREADS = 32


class NeedsOwnUpdate(Exception):
    """The program does something that a shared update cannot do safely."""


class _UpdateEnded(Exception):
    """The update ended before Pulumi answered a call."""


def shareable_resources(claims: Collection[Claim]) -> set[str]:
    """Return the claims' Pulumi resources. Raise if a resource may not be in a shared update."""
    if not all(claim.may_share_update for claim in claims if claim.resource):
        raise NeedsOwnUpdate
    return {claim.resource for claim in claims}


@dataclass
class _Attempt:
    """The worker's connection to the host for one update."""

    connection: Connection
    started: Future[bytes] = field(default_factory=Future)
    ended: Future[Ended] = field(default_factory=Future)
    done: set[Registration] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._lock = Lock()
        self._numbers = count(1)
        self._answers = {0: self.started}
        self._is_closed = False

    def call(self, method: str, request: bytes) -> bytes:
        answer: Future[bytes] = Future()
        with self._lock:
            if self._is_closed:
                raise _UpdateEnded
            self._answers[number := next(self._numbers)] = answer
        self.send(Call(number, method, request))
        return answer.result()

    def send(self, message: Join | Call | Signal) -> None:
        with self._lock, suppress(OSError):
            self.connection.send(message)

    def listen(self, on_event: Callable[[str], None], on_end: Callable[[Ended], None]) -> None:
        ended = Ended(False, True, False, False, "the process for shared updates has exited", None)
        with suppress(EOFError, OSError):
            while not isinstance(message := self.connection.recv(), Ended):
                if isinstance(message, Call):
                    self._answers.pop(message.number).set_result(message.content)
                else:
                    on_event(message)
            ended = message
        on_end(ended)
        with self._lock:
            self._is_closed = True
            self.connection.close()
        self.ended.set_result(ended)
        for answer in self._answers.values():
            answer.set_exception(_UpdateEnded())


class SharedUpdate:
    """One instance's part in shared updates or previews. `run` can be called once."""

    def __init__(self, target: Target, channel: Channel, *, is_preview: bool) -> None:
        self._target = target
        self._channel = channel
        self._is_preview = is_preview
        self._member = StackMember(target.backend.cli.project, target.stack, f"m{token_hex(6)}")
        self._events = PulumiEvents(channel, is_preview)
        self._first_connection: Connection | None = Client(ADDRESS, "AF_UNIX")
        self._lock = RLock()
        self._attempt: _Attempt | None = None
        self._log: list[Registration] = []
        self._providers: dict[str, Resource] = {}
        self._has_unshareable_provider = False
        self._resources: Collection[str] | None = None
        """The objects that the program may register. None until `begin`."""
        self._failures = 0
        self._error: BaseException | None = None
        self.checkpoint = Checkpoint()
        self._has_begun = False
        """Whether the intent record is stored, so that the program may have changed objects."""

    def run(self, start: Checkpoint, program: Callable[[], Awaitable[None]]) -> PulumiEvents | None:
        """Run a program that calls `begin`, and store the resulting checkpoint in the stack.

        Returns None if the program needs an update of its own, and has changed nothing. If the
        program has already begun its changes, raises `NeedsOwnUpdate` instead.
        """
        self.checkpoint = start

        async def guarded() -> None:
            pulumi.runtime.register_stack_transformation(self._note_provider)
            try:
                await program()
            except BaseException as error:
                self._error = self._error or error
                raise

        threads = ThreadPoolExecutor(_PROGRAM_THREADS)
        self._channel.on_stop = self._stop
        self._events.cancel = self._stop_with_reported_error
        try:
            self._channel.raise_if_stopping()
            if not self._can_start():
                raise NeedsOwnUpdate
            run_with_monitor(self, guarded, self._member, self._is_preview, threads)
            self._finish()
        except BaseException as error:
            self._error = self._error or error
            if attempt := self._attempt:
                attempt.send("failed")
                attempt.ended.result()
            if isinstance(self._error, NeedsOwnUpdate):
                threads.shutdown()  # The program's next run must not overlap a step of this run.
                if not self._has_begun:
                    return None
            raise self._error from None
        finally:
            self._channel.on_stop = lambda: None
            self.close()
        return self._events

    def close(self) -> None:
        """Tell the host not to wait for this worker."""
        if self._first_connection:
            self._first_connection.close()

    def begin(self, intent: str, resources: Collection[str]) -> None:
        """Store the intent record. `resources` names the objects that may be in a shared update."""
        recorded = {provider["urn"]: provider for provider in providers_in(self.checkpoint)}
        shared = self._member.shared_reference
        has_changed_provider = any(
            shared(provider) != shared(recorded.get(urn, provider))
            for urn, provider in self._providers.items()
        )
        self._providers = {urn: recorded.get(urn, new) for urn, new in self._providers.items()}
        checkpoint = self._with_intent(intent, list((recorded | self._providers).values()))
        if (
            self._has_unshareable_provider
            or has_changed_provider
            or not checkpoint.ids().keys() <= set(resources)
            or not self._member.can_merge(checkpoint)
        ):
            raise NeedsOwnUpdate
        self._resources = resources
        self._store(checkpoint)
        self._has_begun = not self._is_preview

    def register(self, registration: Registration) -> Any:
        """Answer the SDK's request to register a resource or its outputs."""
        request = registration.request
        if registration.is_outputs:
            # After a failure, Pulumi keeps a stack's earlier outputs.
            self._log += [] if self._error else [registration]
            return None
        urn = self._member.urn(request.type, request.name)
        if provider := self._providers.get(urn):
            return local_response(request, urn, provider["id"])
        if request.type in _RECORD_TYPES:
            self._log.append(registration)
            return local_response(request, urn)
        is_unknown = self._resources is None or (
            request.custom and f"{request.type}::{request.name}" not in self._resources
        )
        if is_unknown or not registration.is_plain(self._providers.values()):
            self.refuse()
        while True:
            with suppress(_UpdateEnded):
                response = parse_response(self._send(self._joined(), registration))
                self._log.append(registration)
                response.urn = self._member.own_urn(response.urn)
                return response

    def log(self, severity: str, message: str) -> None:
        self._events.diagnose(severity, message)

    def refuse(self) -> NoReturn:
        self._error = self._error or NeedsOwnUpdate()
        raise self._error

    def _can_start(self) -> bool:
        backend = self._target.backend
        is_writable = self._is_preview or (
            isinstance(backend, DirectBackend) and not backend.is_locked(self._target.stack)
        )
        has_default_provider = any(
            is_default_provider(provider["urn"]) for provider in providers_in(self.checkpoint)
        )
        return is_writable and not (has_default_provider or self.checkpoint.has_plaintext)

    def _note_provider(self, args: pulumi.ResourceTransformationArgs) -> None:
        """Record each provider as the state would, so that `begin` can compare and merge it."""
        if not isinstance(args.resource, pulumi.ProviderResource):
            return
        settings = args.props
        is_plain = isinstance(settings, dict) and all(
            isinstance(value, str) for value in settings.values()
        )
        has_root_parent = args.opts.parent in (None, pulumi.runtime.get_root_resource())
        is_late = self._resources is not None
        if is_late or args.opts.version or not (is_plain and has_root_parent):
            self._has_unshareable_provider = True
            return
        urn = self._member.urn(args.type_, args.name)
        self._providers[urn] = {
            "urn": urn,
            "custom": True,
            "id": str(uuid4()),
            "type": args.type_,
            "inputs": dict(settings),
            "outputs": dict(settings),
            "parent": self._member.root,
            "propertyDependencies": {name: [] for name in settings},
        }

    def _with_intent(self, intent: str, providers: list[Resource]) -> Checkpoint:
        """Return the checkpoint as Pulumi stores it after registering the intent and providers."""
        root = {"urn": self._member.root, "custom": False, "type": ROOT_TYPE}
        record = {
            "urn": self._member.urn(INTENT_TYPE, "record"),
            "custom": False,
            "type": INTENT_TYPE,
            "inputs": {"record": intent},
            "parent": self._member.root,
        }
        # A checkpoint begins with its root.
        existing = self.checkpoint.resources or [root]
        first = {resource["urn"]: resource for resource in (existing[0], *providers, record)}
        others = (resource for resource in existing if resource["urn"] not in first)
        resources = [*first.values(), *others]
        return Checkpoint(
            {"manifest": EMPTY_MANIFEST} | self.checkpoint.deployment | {"resources": resources}
        )

    @property
    def _backend(self) -> DirectBackend:
        assert isinstance(self._target.backend, DirectBackend)
        return self._target.backend

    def _store(self, checkpoint: Checkpoint) -> None:
        if not self._is_preview:
            if self._has_begun or self._target.checkpoint:
                self._backend.rewrite(self._target.stack, checkpoint, self._channel.notify)
            else:
                self._backend.create(self._target.stack, checkpoint)
        self.checkpoint = checkpoint

    def _joined(self) -> _Attempt:
        """Return the running update, joined if necessary, with all earlier registrations sent."""
        with self._lock:
            if self._error:
                raise self._error
            if self._attempt is None or self._attempt.ended.done():
                self._attempt = self._join()
            attempt = self._attempt
            attempt.started.result()
            for registration in list(self._log):
                if registration not in attempt.done:
                    self._send(attempt, registration)
            return attempt

    def _join(self) -> _Attempt:
        attempt = _Attempt(self._first_connection or Client(ADDRESS, "AF_UNIX"))
        self._first_connection = None
        if self._is_preview and self._attempt:
            self._events = PulumiEvents(self._channel, is_preview=True)
        settings = [provider["inputs"] for provider in providers_in(self.checkpoint)]
        credentials = self._target.credentials
        attempt.send(
            Join(
                self._member.name,
                self._target.backend.cli,
                self._is_preview,
                self._member.to_shared(self.checkpoint),
                self.checkpoint.deployment.get("secrets_providers"),
                self.checkpoint.has_secrets,
                {
                    name: text
                    for name, text in credentials.items()
                    if any(name in values.values() for values in settings)
                },
                is_alone=self._failures >= _MAX_SHARED_FAILURES,
            )
        )
        self._channel.note_shared_wait()
        Thread(target=attempt.listen, args=[self._read_event, self._on_end], daemon=True).start()
        return attempt

    def _send(self, attempt: _Attempt, registration: Registration) -> bytes:
        member = self._member
        references = {
            reference_to(provider): member.shared_reference(provider)
            for provider in self._providers.values()
        }
        response = attempt.call(registration.method, registration.shared(member, references))
        attempt.done.add(registration)
        return response

    def _finish(self) -> None:
        """Take part in updates until one has stored, or previewed, everything."""
        while True:
            with suppress(_UpdateEnded):
                attempt = self._joined()
                attempt.send("finished")
                ended = attempt.ended.result()
                is_stored = ended.part is not None or self._is_preview
                if ended.has_succeeded or (is_stored and not self._has_leftovers(attempt)):
                    break
        if self._error:
            raise self._error
        unused = {provider["urn"] for provider in providers_in(self.checkpoint)} - {
            *self._providers
        }
        if unused:
            kept = [item for item in self.checkpoint.resources if item["urn"] not in unused]
            self._store(Checkpoint(self.checkpoint.deployment | {"resources": kept}))
        if self._has_begun and self.checkpoint.ids():
            self._backend.add_to_history(self._target.stack, self.checkpoint)

    def _has_leftovers(self, attempt: _Attempt) -> bool:
        """Whether the stack has resources that Pulumi deletes only when an update succeeds."""
        registered = sum(not registration.is_outputs for registration in attempt.done)
        resources = len(self.checkpoint.resources) - len(providers_in(self.checkpoint))
        return self._is_preview or resources != registered

    def _read_event(self, line: str) -> None:
        self._events.read(self._member.with_own_urns(line))

    def _on_end(self, ended: Ended) -> None:
        """Store the instance's part of the result, and decide how to go on after a failure."""
        try:
            if ended.part:
                providers = providers_in(self.checkpoint)
                resources = self._member.from_shared(ended.part.resources, providers)
                self._store(Checkpoint(ended.part.deployment | {"resources": resources}))
            if ended.was_alone and not (ended.has_succeeded or self._error):
                raise_failure(self._events, ended.stderr, [])
        except BaseException as error:
            self._error = self._error or error
        if ended.is_to_blame:
            self._failures = _MAX_SHARED_FAILURES
        elif not (ended.has_succeeded or ended.was_detached):
            self._failures += 1

    def _stop_with_reported_error(self) -> None:
        try:
            raise_failure(self._events, "", [])
        except StackwireError as error:
            self._error = self._error or error
        self._stop()

    def _stop(self) -> None:
        self._error = self._error or StackwireError("stopped")
        if self._attempt:
            self._attempt.send("stop")
