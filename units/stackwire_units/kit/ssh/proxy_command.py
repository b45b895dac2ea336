"""The `ProxyCommand` for `ssh`: opens a connection through an HTTP proxy, and passes it to `ssh`.

The arguments are the proxy's host, the proxy's port and the server's `HOST:PORT`. The script runs
for every SSH command, so to start quickly it imports nothing from Stackwire.
"""

import socket
import sys


def _connect(proxy_host: str, proxy_port: str, target: str) -> socket.socket:
    proxy = socket.create_connection((proxy_host, int(proxy_port)), timeout=10)
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
    # Unbuffered, since the SSH server's greeting follows the proxy's response.
    with proxy.makefile("rb", buffering=0) as answer:
        status = answer.readline().decode(errors="replace").strip()
        while answer.readline().strip():
            pass
    if status.split()[1:2] != ["200"]:
        raise ConnectionError(f"the proxy cannot connect to the server ({status})")
    proxy.settimeout(None)
    return proxy


if __name__ == "__main__":
    try:
        connection = _connect(*sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
    socket.send_fds(socket.socket(fileno=sys.stdout.fileno()), [b"."], [connection.fileno()])
