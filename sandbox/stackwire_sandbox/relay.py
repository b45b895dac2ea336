"""Forwards connections from a listening socket into the sandbox's network.

A socket stays in the network namespace in which it was created. Listeners inherited from the host
are therefore the only way into the sandbox, and they provide no way out.
"""

import re
import socket
from ipaddress import ip_address, ip_network

from stackwire_engine.system import relay_connections
from stackwire_sandbox.layout import BALANCER_RANGE, MACHINE_RANGE, NODE_IP, SERVICE_RANGE

_PROXIED = [ip_network(cidr) for cidr in (NODE_IP, SERVICE_RANGE, BALANCER_RANGE, MACHINE_RANGE)]


def relay(listener: socket.socket, port: int) -> None:
    relay_connections(listener, lambda _: socket.create_connection(("127.0.0.1", port)))


def proxy(listener: socket.socket) -> None:
    """Serve an HTTP CONNECT proxy that reaches only the sandbox's node, services and machines."""
    relay_connections(listener, _handle_connect)


def _handle_connect(client: socket.socket) -> socket.socket:
    with client.makefile("rb", buffering=0) as request:
        asked = re.fullmatch(
            rb"CONNECT ([0-9.]+):([0-9]{1,5}) HTTP/1\.[01]\r\n", request.readline(100)
        )
        while request.readline(1000).strip():
            pass
    try:
        if not asked or not any(ip_address(asked[1].decode()) in network for network in _PROXIED):
            raise ValueError("the proxy only connects to addresses inside the sandbox")
        server = socket.create_connection((asked[1].decode(), int(asked[2])), timeout=3)
    except (OSError, ValueError, OverflowError) as error:
        client.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        raise ConnectionError from error
    server.settimeout(None)
    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    return server
