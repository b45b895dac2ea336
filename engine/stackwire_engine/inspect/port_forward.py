"""Ports on this machine's loopback that lead to an instance, whichever of its pods is there."""

import socket
from collections.abc import Callable, Mapping
from contextlib import suppress

from stackwire import Health, Invalid, StackwireError, suggest
from stackwire.graph.dag import Dag
from stackwire_engine.system import relay_connections

_LOOPBACK = "127.0.0.1"


def instance_with_ports(name: str, dag: Dag, healths: Mapping[str, Health]) -> str:
    """Return the instance whose ports are meant.

    That is itself, a part of it, or what it only stands in front of, as a database's server.
    """
    candidates = [each for each in healths if each == name or each.startswith(f"{name}/")]
    own = healths.get(name)
    if name in dag and not (own and (own.members or own.restart or own.is_down)):
        candidates += dag.predecessors(name)
    if found := [each for each in candidates if each in healths and healths[each].ports]:
        return min(found, key=lambda each: (each != name, bool(healths[each].restart)))
    if own and own.cause:
        raise StackwireError(f"'{name}' cannot be reached: {own.cause}")
    raise Invalid(f"'{name}' has no TCP port that is deployed", "Name a workload or a service.")


class PortForward:
    """One local port. `asked` is `PORT` or `LOCAL:PORT`, where PORT is a number or a name."""

    def __init__(
        self, asked: str, health_now: Callable[[], Health | None], complain: Callable[[str], None]
    ) -> None:
        self._health_now = health_now
        self._complain = complain
        health = health_now()
        assert health
        local, colon, wanted = asked.rpartition(":")
        self.port = _port_in(health.ports, wanted)
        if colon and not ((local or "0").isdecimal() and int(local or 0) < 1 << 16):
            raise Invalid(
                f"{local!r} is not a local port", "Write PORT or LOCAL:PORT, like 8080:80."
            )
        self._listener = _listen(int(local or 0)) if colon else _listen_on_preferred(self.port)
        self.local_port: int = self._listener.getsockname()[1]
        relay_connections(self._listener, self._connect)

    def __str__(self) -> str:
        return f"{_LOOPBACK}:{self.local_port} → {self.port}"

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # It ends the wait for a connection.
        self._listener.close()

    def _connect(self, _: socket.socket) -> socket.socket:
        health = self._health_now()
        try:
            if not (health and health.connect):
                raise StackwireError((health and health.cause) or "it is not there")
            return health.connect(self.port)
        except StackwireError as error:
            self._complain(f"A connection to port {self.port} was dropped: {error.cause}")
            raise ConnectionError from error


def _port_in(ports: Mapping[str, int], wanted: str) -> int:
    known = {**ports, **{str(number): number for number in ports.values()}}
    if wanted not in known:
        raise Invalid(f"it has no TCP port {wanted!r}", suggest(wanted, known))
    return known[wanted]


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        why = str(error.strerror).partition(" (")[0].lower()
        raise StackwireError(
            f"the local port {port} cannot be used: {why}", "Give another."
        ) from None


def _listen_on_preferred(port: int) -> socket.socket:
    with suppress(StackwireError):
        return _listen(port)
    return _listen(0)
