"""Carries connections from a listening socket to a port on this process's loopback.

A socket stays in the network namespace where it was made, so one that was inherited from outside is the
sandbox's only door, and it opens inwards.
"""

import socket
from contextlib import suppress
from threading import Thread


def relay(listener: socket.socket, port: int) -> None:
    def accept() -> None:
        while True:
            with suppress(OSError):
                Thread(target=_serve, args=(listener.accept()[0], port), daemon=True).start()

    Thread(target=accept, daemon=True).start()


def _serve(client: socket.socket, port: int) -> None:
    with client, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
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
