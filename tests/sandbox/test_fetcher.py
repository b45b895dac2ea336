"""The fetcher streams a slow blob to several readers, from one download."""

import hashlib
import socket
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest

from stackwire_engine.tools.catalogue import CRANE
from stackwire_sandbox import fetcher, images
from stackwire_sandbox.layout import Layout, listen

HALF = b"x" * (1 << 21)
DIGEST = f"sha256:{hashlib.sha256(HALF * 2).hexdigest()}"


@pytest.mark.cluster
def test_a_slow_blob_is_streamed_and_the_host_gets_only_official_images(tmp_path, monkeypatch):
    CRANE.ensure(print)
    monkeypatch.setattr(images, "tools_folder", lambda: tmp_path)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    finish = Event()
    downloads = []

    class SlowRegistry(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            if DIGEST in self.path:
                downloads.append(self.path)
                self.wfile.write(HALF)
                finish.wait()
                self.wfile.write(HALF)

    def get(listener, path):
        connection = HTTPConnection(*listener.getsockname(), timeout=30)
        connection.request("GET", path)
        return connection.getresponse()

    ours, theirs = socket.socketpair()
    registry = ThreadingHTTPServer(("127.0.0.1", 0), SlowRegistry)
    with ours, theirs, registry, listen() as inside, listen() as on_host:
        Thread(target=registry.serve_forever, daemon=True).start()
        layout = Layout(id="test", folder=tmp_path, has_node=True)
        Thread(target=fetcher._serve, args=[layout, theirs], daemon=True).start()
        socket.send_fds(ours, [b"."], [inside.fileno(), on_host.fileno()])
        path = f"/v2/app/blobs/{DIGEST}?ns=127.0.0.1:{registry.server_port}"
        try:
            responses = [get(inside, path) for _ in range(2)]
            assert [response.read(1000) for response in responses] == [HALF[:1000]] * 2
        finally:
            finish.set()
        assert [len(response.read()) for response in responses] == [2 * len(HALF) - 1000] * 2
        assert get(inside, path).read() == HALF * 2
        assert len(downloads) == 1
        assert get(on_host, path).status == 404
        registry.shutdown()
