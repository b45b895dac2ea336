"""Resolves Pulumi outputs, and contains every use of the Pulumi SDK's private API.

The public Automation API starts the CLI six times for one update. Serving the program directly
starts it once.
"""

from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
import pulumi
from pulumi import ComponentResource
from pulumi.automation._server import LanguageServer
from pulumi.runtime.proto import language_pb2_grpc
from pulumi.runtime.settings import Settings, configure, set_root_resource
from pulumi.runtime.stack import wait_for_rpcs

from stackwire import UNKNOWN, Secret
from stackwire.values.tree import Tree, map_leaves, to_tree

_MESSAGE_LIMIT = 400 * 1024 * 1024


@contextmanager
def serve_program(program: Callable[[], Awaitable[None]]) -> Iterator[str]:
    """Serve a Pulumi program over gRPC, and yield the address for the CLI's `--client` flag.

    The address is a Unix socket in the worker's private working folder.
    """
    server = grpc.server(
        ThreadPoolExecutor(4), options=[("grpc.max_receive_message_length", _MESSAGE_LIMIT)]
    )
    language_pb2_grpc.add_LanguageRuntimeServicer_to_server(LanguageServer(program), server)
    address = "unix:program.sock"
    server.add_insecure_port(address)
    server.start()
    try:
        yield address
    finally:
        server.stop(0).wait(1)


async def wait_for_resources() -> None:
    """Wait for all resources and outputs declared so far, and raise the first failure."""
    await wait_for_rpcs()


def set_placeholder_stack() -> None:
    """Create a placeholder root resource for a program that runs without the Pulumi CLI.

    The SDK stores stack transformations on the root resource.
    """
    configure(Settings(project="survey", stack="survey", dry_run=True))
    set_root_resource(ComponentResource("pulumi:pulumi:Stack", "survey"))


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
