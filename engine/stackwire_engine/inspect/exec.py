"""Opens the terminal in which `stackwire exec` runs a command, with the unit's `exec` function."""

import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, cast

from stackwire import ExecContext, Instance, Invalid, Lookout, StackwireError, Terminal
from stackwire.contract.health import Watchtower
from stackwire.contract.unit import function_of
from stackwire.graph.model import catalogue_of
from stackwire.values.tree import from_tree
from stackwire_engine.inspect.port_forward import forward_to
from stackwire_engine.inspect.status import recorded_args
from stackwire_engine.reporting.events import Progress
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session


@contextmanager
def exec_terminal(session: Session, name: str, *, in_cluster: bool) -> Iterator[Terminal]:
    instance, function = _find_exec_function(session, name)
    resolver = Resolver(session)
    folders = catalogue_of(session.graph).folders
    outputs = resolver.with_credentials(resolver.recorded(instance.id))
    inputs = resolver.inputs(instance, resolver.recorded)
    watchtower = Watchtower(session.find_tool)

    def forward(connect: Callable[[], socket.socket], port: int) -> int:
        return watchtower.cleanup.enter_context(forward_to(connect, port, session.notify))

    last_message = ""

    def progress(message: str) -> None:
        nonlocal last_message
        if message != last_message:
            session.emit(Progress(instance.name, last_message := message))

    ctx: ExecContext[Any] = ExecContext(
        recorded_args(session, instance) or instance.args,
        from_tree(instance.unit.Inputs, inputs, folders),
        Lookout(watchtower, from_tree(instance.unit.Outputs, outputs, folders), lambda *_: None),
        in_cluster,
        progress,
        forward,
    )
    with watchtower.cleanup, cast(AbstractContextManager[Terminal], function(ctx)) as terminal:
        watchtower.cleanup.callback(watchtower.stopping.set)
        yield terminal


def _find_exec_function(session: Session, name: str) -> tuple[Instance, Callable[..., object]]:
    """Return the named instance, or a composite's last child that has an `exec` function."""
    meant = session.ids([name])
    for instance in reversed(session.instances.values()):
        if instance.id in meant and (function := function_of(instance.unit, "exec")):
            if not session.completion(instance.id):
                where = f"in the environment '{session.graph.environment}'"
                raise StackwireError(
                    f"'{name}' has not been deployed {where}", "Run the graph first."
                )
            return instance, function
    raise Invalid(
        f"'{name}' does not support `exec`",
        "Name a workload. For a shell or a client in another instance, use `stackwire terminal`.",
    )
