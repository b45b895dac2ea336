"""Every use of the Pulumi SDK's private parts.

The stock Automation API starts the CLI six times for one update. Serving the program ourselves
takes one.
"""

from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from pulumi import ComponentResource
from pulumi.automation._server import LanguageServer
from pulumi.runtime.proto import language_pb2_grpc
from pulumi.runtime.settings import Settings, configure, set_root_resource
from pulumi.runtime.stack import wait_for_rpcs

_MESSAGE_LIMIT = 400 * 1024 * 1024


@contextmanager
def served(program: Callable[[], Awaitable[None]]) -> Iterator[str]:
    """Serve a program, and yield the address for the CLI's `--client`: a socket in the private
    working folder.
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


async def all_settled() -> None:
    """Wait for every resource and every output so far, and raise the first failure among them."""
    await wait_for_rpcs()


def stand_in_for_the_stack() -> None:
    """Give a program that runs without Pulumi a root resource, which is where transformations are
    kept.
    """
    configure(Settings(project="survey", stack="survey", dry_run=True))
    set_root_resource(ComponentResource("pulumi:pulumi:Stack", "survey"))
