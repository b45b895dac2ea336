"""Resolves Pulumi outputs, and contains every use of the Pulumi SDK's private API.

The public Automation API starts the CLI six times for one update. Serving the program directly
starts it once.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import copy_context
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn, Protocol

import grpc
import pulumi
from google.protobuf.message import Message
from pulumi import ComponentResource
from pulumi.automation._server import LanguageServer
from pulumi.runtime.proto import engine_pb2, language_pb2, language_pb2_grpc, resource_pb2
from pulumi.runtime.settings import Settings, configure, reset_options, set_root_resource
from pulumi.runtime.stack import run_in_stack, wait_for_rpcs

from stackwire import UNKNOWN, Secret
from stackwire.values.tree import Tree, map_leaves, to_tree
from stackwire_engine.state.checkpoint import ROOT_TYPE, Resource
from stackwire_engine.state.merging import SHARED_STACK, StackMember, reference_to, root_urn

_MESSAGE_LIMIT = 400 * 1024 * 1024
_MONITOR_SERVICE = "/pulumirpc.ResourceMonitor"
_FEATURES = ("SECRETS", "RESOURCE_REFERENCES", "OUTPUT_VALUES", "ALIAS_SPECS", "DELETED_WITH")
# A request with any other field, such as an alias, an import or a hook, is not shared.
_PLAIN_FIELDS = {
    *("type", "name", "parent", "custom", "object", "provider", "protect", "retainOnDelete"),
    *("dependencies", "propertyDependencies", "ignoreChanges", "replaceOnChanges", "version"),
    *("deleteBeforeReplace", "deleteBeforeReplaceDefined", "additionalSecretOutputs"),
    *("acceptSecrets", "acceptResources", "accepts_byte_string", "aliasSpecs", "customTimeouts"),
    *("supportsPartialValues", "supportsResultReporting", "sourcePosition", "stackTrace"),
}


def serve_program(program: Callable[[], Awaitable[None]]) -> AbstractContextManager[str]:
    """Serve a Pulumi program over gRPC, and yield the address for the CLI's `--client` flag."""
    return _serving(LanguageServer(program), Path())


def serve_monitor(
    program: Callable[["RawMonitor"], bool], folder: Path
) -> AbstractContextManager[str]:
    """Like `serve_program`, for a program that calls the monitor itself and returns its success."""

    class Server(LanguageServer):
        def Run(self, request: Any, context: Any) -> Any:  # noqa: N802
            options = [("grpc.max_receive_message_length", _MESSAGE_LIMIT)]
            with grpc.insecure_channel(request.monitor_address, options) as channel:
                return language_pb2.RunResponse(bail=not program(RawMonitor(channel)))

    return _serving(Server(lambda: None), folder)


@contextmanager
def _serving(servicer: LanguageServer, folder: Path) -> Iterator[str]:
    """Serve on a Unix socket in `folder`, which must be the CLI's private working folder."""
    server = grpc.server(
        ThreadPoolExecutor(4), options=[("grpc.max_receive_message_length", _MESSAGE_LIMIT)]
    )
    language_pb2_grpc.add_LanguageRuntimeServicer_to_server(servicer, server)
    server.add_insecure_port(f"unix:{folder / 'program.sock'}")
    server.start()
    try:
        yield "unix:program.sock"
    finally:
        server.stop(0).wait(1)


class RawMonitor:
    """Sends serialised requests to the resource monitor of a running Pulumi CLI."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._channel = channel

    def register(self, resource: Resource) -> None:
        """Register a root or a provider exactly as a checkpoint has it."""
        request = resource_pb2.RegisterResourceRequest(
            type=resource["type"],
            name=resource["urn"].rpartition("::")[2],
            parent=resource.get("parent", ""),
            custom=resource["custom"],
        )
        request.object.update(resource.get("inputs", {}))
        self._method("RegisterResource")(request.SerializeToString())

    def call(self, method: str, request: bytes, answer: Callable[[bytes | None], None]) -> None:
        """Start a call. `answer` later gets the response, or None if the call has failed."""

        def done(future: Any) -> None:
            response = None if future.cancelled() or future.exception() else future.result()
            has_failed = (
                response and method == "RegisterResource" and parse_response(response).result
            )
            answer(None if has_failed else response)

        self._method(method).future(request).add_done_callback(done)

    def _method(self, name: str) -> Any:
        return self._channel.unary_unary(f"{_MONITOR_SERVICE}/{name}")


@dataclass(frozen=True, eq=False)
class Registration:
    """A program's request to register a resource, or the outputs of a component."""

    method: Literal["RegisterResource", "RegisterResourceOutputs"]
    request: Any

    @property
    def is_outputs(self) -> bool:
        return self.method == "RegisterResourceOutputs"

    def is_plain(self, providers: Collection[Resource]) -> bool:
        """Whether the resource uses one of these providers, and no option that needs own state."""
        request = self.request
        used = {
            field.name
            for field, value in request.ListFields()
            if not (isinstance(value, Message) and not value.ListFields())
        }
        return (
            used <= _PLAIN_FIELDS
            and (not request.custom or request.provider in map(reference_to, providers))
            and {request.parent, *request.dependencies}.isdisjoint(
                item["urn"] for item in providers
            )
        )

    def shared(self, member: StackMember, providers: Mapping[str, str]) -> bytes:
        """Serialise the request with the URNs and provider references of the merged checkpoint."""
        request = copy(self.request)
        if self.is_outputs:
            request.urn = member.shared_urn(request.urn)
        elif request.type == ROOT_TYPE:
            request.type = member.root_type
            request.parent = root_urn(member.project, SHARED_STACK)
        else:
            request.ClearField("stackTrace")  # It would be a third of the checkpoint.
            request.parent = member.shared_urn(request.parent)
            request.provider = request.provider and providers[request.provider]
            by_property = (item.urns for item in request.propertyDependencies.values())
            for urns in (request.dependencies, *by_property):
                urns[:] = list(map(member.shared_urn, urns))
        return bytes(request.SerializeToString())


def parse_response(content: bytes) -> Any:
    return resource_pb2.RegisterResourceResponse.FromString(content)


def local_response(request: Any, urn: str, resource_id: str = "") -> Any:
    """Return what Pulumi answers for a component or a provider."""
    outputs = request.object if request.custom else None
    return resource_pb2.RegisterResourceResponse(urn=urn, id=resource_id, object=outputs)


class Monitor(Protocol):
    """What `run_with_monitor` needs in place of the Pulumi CLI."""

    def register(self, registration: Registration) -> Any: ...

    def log(self, severity: str, message: str) -> None: ...

    def refuse(self) -> NoReturn:
        """Handle a request that is not a registration, such as a call to a provider function."""


class _MonitorStub:
    """Gives a `Monitor` the methods of the SDK's gRPC clients for the monitor and the engine."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def __getattr__(self, method: str) -> Callable[[Any], Any]:
        return partial(self._call, method)

    def _call(self, method: str, request: Any) -> Any:
        match method:
            case "RegisterResource" | "RegisterResourceOutputs":
                return self._monitor.register(Registration(method, request))
            case "GetDeploymentInfo":
                features = [
                    getattr(resource_pb2, f"RESOURCE_MONITOR_FEATURE_{name}") for name in _FEATURES
                ]
                return resource_pb2.DeploymentInfo(supportedFeatures=features)
            case "Log":
                severity = engine_pb2.LogSeverity.Name(request.severity).lower()
                return self._monitor.log(severity, request.message)
            case "SignalAndWaitForShutdown":
                return None
        return self._monitor.refuse()


def run_with_monitor(
    monitor: Monitor,
    program: Callable[[], Awaitable[None]],
    member: StackMember,
    is_preview: bool,
    threads: ThreadPoolExecutor,
) -> None:
    """Run a program in this process, as the SDK would run it for the CLI."""
    stub: Any = _MonitorStub(monitor)

    async def main() -> None:
        asyncio.get_running_loop().set_default_executor(threads)
        await run_in_stack(program)

    def run() -> None:
        reset_options(
            member.project,
            member.stack,
            engine_address=stub,
            monitor_address=stub,
            preview=is_preview,
            organization="organization",
        )
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # Errors are raised instead.
        loop = asyncio.new_event_loop()
        with closing(loop):
            loop.run_until_complete(main())

    copy_context().run(run)


async def wait_for_resources() -> None:
    """Wait for all resources and outputs declared so far, and raise the first failure."""
    await wait_for_rpcs()


def export(outputs: Mapping[str, Any]) -> None:
    """Set the stack's outputs. Nothing may be awaited between this call and the program's end."""
    for name, value in outputs.items():
        pulumi.export(name, value)
    # The SDK sends the outputs from a new task, and shuts down first if nothing else is pending.
    pending: Any = asyncio.sleep(0)
    pulumi.Output.from_input(pending)


def set_placeholder_stack() -> None:
    """Create a placeholder root resource for a program that runs without the Pulumi CLI.

    The SDK stores stack transformations on the root resource.
    """
    configure(Settings(project="survey", stack="survey", dry_run=True))
    set_root_resource(ComponentResource(ROOT_TYPE, "survey"))


def as_pulumi_input(leaf: Any) -> Any:
    return pulumi.Output.from_input(pulumi.output.UNKNOWN) if leaf is UNKNOWN else leaf


async def resolve_outputs(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: await resolve_outputs(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [await resolve_outputs(item) for item in tree]
    if not isinstance(tree, pulumi.Output):
        return tree
    if not await tree.is_known():
        return UNKNOWN
    value = await resolve_outputs(to_tree(await tree.future()))
    if await tree.is_secret():
        return map_leaves(value, lambda leaf: Secret(leaf) if isinstance(leaf, str) else leaf)
    return value
