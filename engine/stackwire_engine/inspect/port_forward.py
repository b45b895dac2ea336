"""Forwards local ports to a deployed instance. Each connection goes to a currently running pod."""

import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from stackwire import Health, Invalid, StackwireError, suggest
from stackwire.graph.dag import Dag
from stackwire_engine.system import relay_connections

_LOOPBACK = "127.0.0.1"


def instance_with_ports(name: str, dag: Dag, healths: Mapping[str, Health]) -> str:
    """Return the instance whose ports to forward when the user names `name`.

    That is the named instance, one of its children, or, if it runs nothing itself, a dependency:
    for a database, its server.
    """
    candidates = [
        instance_name
        for instance_name in healths
        if instance_name == name or instance_name.startswith(f"{name}/")
    ]
    own = healths.get(name)
    if name in dag and not (own and (own.members or own.restart or own.is_down)):
        candidates += dag.predecessors(name)
    if found := [
        instance_name
        for instance_name in candidates
        if instance_name in healths and healths[instance_name].ports
    ]:
        return min(
            found,
            key=lambda instance_name: (instance_name != name, bool(healths[instance_name].restart)),
        )
    if own and own.cause:
        raise StackwireError(f"'{name}' cannot be reached: {own.cause}")
    raise Invalid(
        f"'{name}' has no TCP port that is deployed", "Name a deployed workload or service."
    )


class PortForward:
    """Forwards one local port. `asked` is `PORT` or `LOCAL:PORT`. PORT may be a port's name."""

    def __init__(
        self,
        asked: str,
        current_health: Callable[[], Health | None],
        on_error: Callable[[str], None],
    ) -> None:
        self._current_health = current_health
        health = current_health()
        assert health
        local, colon, wanted = asked.rpartition(":")
        self.port = _port_in(health.ports, wanted)
        if colon and not ((local or "0").isdecimal() and int(local or 0) < 1 << 16):
            raise Invalid(
                f"{local!r} is not a valid local port number",
                "Write PORT or LOCAL:PORT, like 8080:80.",
            )
        self._resources = ExitStack()
        forward = forward_to(
            self._connect, int(local or 0) if colon else self.port, on_error, is_exact=bool(colon)
        )
        self.local_port = self._resources.enter_context(forward)

    def __str__(self) -> str:
        return f"{_LOOPBACK}:{self.local_port} → {self.port}"

    def close(self) -> None:
        self._resources.close()

    def _connect(self) -> socket.socket:
        health = self._current_health()
        if not (health and health.connect):
            raise StackwireError((health and health.cause) or "the instance is not running")
        return health.connect(self.port)


@contextmanager
def forward_to(
    connect: Callable[[], socket.socket],
    port: int,
    on_error: Callable[[str], None],
    *,
    is_exact: bool = False,
) -> Iterator[int]:
    """Relay a loopback port to a server, and yield the port: `port`, or else any free port."""

    def connect_or_report(_: socket.socket) -> socket.socket:
        try:
            return connect()
        except StackwireError as error:
            on_error(f"A connection to port {local_port} was dropped: {error.cause}")
            raise ConnectionError from error

    with _listen(port) if is_exact else _listen_on_preferred(port) as listener:
        local_port = listener.getsockname()[1]
        relay_connections(listener, connect_or_report)
        try:
            yield local_port
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # Unblocks the thread that waits in `accept`.


def _port_in(ports: Mapping[str, int], wanted: str) -> int:
    known = {**ports, **{str(number): number for number in ports.values()}}
    if wanted not in known:
        raise Invalid(f"the instance has no TCP port {wanted!r}", suggest(wanted, known))
    return known[wanted]


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        why = str(error.strerror).partition(" (")[0].lower()
        raise StackwireError(
            f"the local port {port} cannot be used: {why}", "Choose another one with LOCAL:PORT."
        ) from None


def _listen_on_preferred(port: int) -> socket.socket:
    with suppress(StackwireError):
        return _listen(port)
    return _listen(0)
