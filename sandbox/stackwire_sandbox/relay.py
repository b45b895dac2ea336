"""Carries connections from a listening socket into this process's network.

A socket stays in the network namespace where it was made, so one that was inherited from outside is
the sandbox's only door, and it opens inwards.
"""

import re
import socket
from ipaddress import ip_address, ip_network

from stackwire_engine.system import relay_connections
from stackwire_sandbox.layout import BALANCER_RANGE, MACHINE_RANGE, NODE_IP, SERVICE_RANGE

_PROXIED = [ip_network(each) for each in (NODE_IP, SERVICE_RANGE, BALANCER_RANGE, MACHINE_RANGE)]


def relay(listener: socket.socket, port: int) -> None:
    relay_connections(listener, lambda _: socket.create_connection(("127.0.0.1", port)))


def proxy(listener: socket.socket) -> None:
    """Serve as an HTTP proxy that only CONNECTs, and only to the node, services and machines."""
    relay_connections(listener, _connect_as_asked)


def _connect_as_asked(client: socket.socket) -> socket.socket:
    with client.makefile("rb", buffering=0) as request:
        asked = re.fullmatch(
            rb"CONNECT ([0-9.]+):([0-9]{1,5}) HTTP/1\.[01]\r\n", request.readline(100)
        )
        while request.readline(1000).strip():
            pass
    try:
        if not asked or not any(ip_address(asked[1].decode()) in each for each in _PROXIED):
            raise ValueError("not in the sandbox")
        server = socket.create_connection((asked[1].decode(), int(asked[2])), timeout=3)
    except (OSError, ValueError, OverflowError) as error:
        client.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        raise ConnectionError from error
    server.settimeout(None)
    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    return server
