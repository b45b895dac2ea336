"""A loopback relay to a test server. A test can cut the relay, or edit what clients send."""

import socket
from contextlib import suppress
from threading import Thread


class Relay:
    def __init__(self, target_port, edit=bytes):
        self._edit = edit
        self._target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = []
        self.is_cut = False
        self.server = f"https://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._open.append(self._listener)
        self.cut()

    def cut(self):
        self.is_cut = True
        while self._open:
            with suppress(OSError), self._open.pop() as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                if self.is_cut:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._target_port))
                self._open += [client, server]
                for pair in ((client, server, self._edit), (server, client, bytes)):
                    Thread(target=_pump, args=pair, daemon=True).start()


def _pump(source, sink, edit):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(edit(data))
        sink.shutdown(socket.SHUT_WR)
