"""Opens a connection through an HTTP proxy, and hands it to `ssh`, whose `ProxyCommand` this is.

Arguments: the proxy's host and port, and the server's `HOST:PORT`. It runs for every command, so it
imports nothing of Stackwire's.
"""

import socket
import sys


def _connect(proxy_host: str, proxy_port: str, target: str) -> socket.socket:
    proxy = socket.create_connection((proxy_host, int(proxy_port)), timeout=10)
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
    # Unbuffered, since what follows the answer is the server's greeting.
    with proxy.makefile("rb", buffering=0) as answer:
        status = answer.readline().decode(errors="replace").strip()
        while answer.readline().strip():
            pass
    if status.split()[1:2] != ["200"]:
        raise ConnectionError(f"it does not answer the proxy ({status})")
    proxy.settimeout(None)
    return proxy


if __name__ == "__main__":
    try:
        connection = _connect(*sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
    socket.send_fds(socket.socket(fileno=sys.stdout.fileno()), [b"."], [connection.fileno()])
