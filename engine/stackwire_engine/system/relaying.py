"""Carries each connection to a listening socket on to another."""

import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

Connect = Callable[[socket.socket], socket.socket]
"""Is given a client, and returns the connection to carry its bytes to."""


def carry(listener: socket.socket, connect: Connect) -> None:
    """Serve in the background, until the listener is closed."""

    def accept() -> None:
        while listener.fileno() != -1:
            with suppress(OSError):
                Thread(target=_serve, args=(listener.accept()[0], connect), daemon=True).start()

    Thread(target=accept, daemon=True).start()


def _serve(client: socket.socket, connect: Connect) -> None:
    with client, suppress(OSError), connect(client) as server:
        upstream = Thread(target=_copy, args=(client, server), daemon=True)
        upstream.start()
        _copy(server, client)
        upstream.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
