"""A loopback proxy to a test cluster's API server, which answers a share of the requests with an
error instead.
"""

import json
import random
import ssl
import time
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, Self
from urllib.parse import urlsplit

from stackwire_units.kit.k8s.kubeconfig import Kubeconfig, load_kubeconfig

Fault = Callable[[str, str], int | None]
"""Is given a request's method and path. Returns the status to answer with, or None to pass the
request on.
"""

# In the API server's own words.
_STATUSES = {
    403: ("Forbidden", "forbidden"),
    429: ("TooManyRequests", "Too many requests, please try again later."),
    503: ("ServiceUnavailable", "the server is currently unable to handle the request"),
}
_HOP_HEADERS = ("connection", "content-length", "host", "transfer-encoding")


def no_fault(method: str, path: str) -> None:
    return None


def at_random(status: int, share: float, seed: int) -> Fault:
    rng = random.Random(seed)
    return lambda method, path: status if rng.random() < share else None


class FaultyApi(ThreadingHTTPServer):
    """Set `fault` at any time. `faults` counts the errors that it has answered with."""

    request_queue_size = 128

    def __init__(self, kubeconfig: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.fault: Fault = no_fault
        self.faults = 0
        self.latency = 0.0
        """Seconds by which every request is held up."""
        self.retry_after: str | None = "0"
        config = load_kubeconfig(kubeconfig, None, Path())
        self.target = urlsplit(config.server).netloc
        self.tls = _tls_of(config)

    def __enter__(self) -> Self:
        Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.socket.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore a connection that breaks.

        Clients hang up as they please.
        """

    def kubeconfig(self) -> str:
        return Kubeconfig(
            "faulty", "default", {"server": f"http://127.0.0.1:{self.server_port}"}, {}
        ).text()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FaultyApi

    def setup(self) -> None:
        super().setup()
        self._upstream = HTTPSConnection(self.server.target, context=self.server.tls)

    def finish(self) -> None:
        self._upstream.close()
        super().finish()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(self.server.latency)
        if status := self.server.fault(self.command, self.path):
            self.server.faults += 1
            self._refuse(status)
            return
        with suppress(OSError, HTTPException):
            self._pass_on(body)
            return
        self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _answer  # noqa: N815

    def _refuse(self, status: int) -> None:
        reason, message = _STATUSES[status]
        fields = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": status}
        body = json.dumps(fields | {"reason": reason, "message": message}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == 429 and self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(body)

    def _pass_on(self, body: bytes) -> None:
        headers = {
            name: value for name, value in self.headers.items() if name.lower() not in _HOP_HEADERS
        }
        self._upstream.request(self.command, self.path, body or None, headers)
        response = self._upstream.getresponse()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in _HOP_HEADERS:
                self.send_header(name, value)
        if response.length == 0:
            self.send_header("Content-Length", "0")
            self.end_headers()
            response.read()
            return
        self.send_header("Transfer-Encoding", "chunked")  # A watch has no end.
        self.end_headers()
        while chunk := response.read1(1 << 16):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        response.close()
        self.wfile.write(b"0\r\n\r\n")


def _tls_of(config: Kubeconfig) -> ssl.SSLContext:
    tls = ssl.create_default_context(
        cadata=b64decode(config.cluster["certificate-authority-data"]).decode()
    )
    with TemporaryDirectory() as folder:
        pem = Path(folder, "admin.pem")
        pem.write_bytes(
            b"\n".join(
                b64decode(config.user[f"client-{part}-data"]) for part in ("certificate", "key")
            )
        )
        tls.load_cert_chain(pem)
    return tls
