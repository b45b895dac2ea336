"""The sandbox's one process outside its network. It fetches images and programs for the nodes.

Its argument is the layout file. On its standard input, a socket, the supervisor hands it a listener
that lies inside the sandbox. It ends when that line closes.
"""

import json
import os
import re
import shutil
import socket
import sys
from collections.abc import Callable
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import unquote

from stackwire import StackwireError
from stackwire_engine.sandbox.enforcer import ENFORCER_PATH, fetch_enforcer
from stackwire_engine.sandbox.image_cache import ImageCache
from stackwire_engine.sandbox.layout import Layout
from stackwire_engine.sandbox.machines.mirror import MIRROR_PATH, mirrored
from stackwire_engine.sandbox.news import tell
from stackwire_engine.sandbox.pulls import Puller
from stackwire_engine.system.processes import kill_session

# How containerd asks a mirror. It names the real registry in `ns`.
_PULL = re.compile(
    r"/v2/(?P<name>[a-z0-9][-\w./]*)/(?P<part>manifests|blobs)"
    r"/(?P<reference>sha256:[0-9a-f]{64}|\w[-\w.]*)\?ns=(?P<registry>\w[-\w.:]*)"
)


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, layout: Layout, *request: Any) -> None:
        self._layout = layout
        self._tell = partial(tell, layout)
        super().__init__(*request)

    def do_GET(self) -> None:
        try:
            if self.path == ENFORCER_PATH:
                self._send_enforcer()
            elif self.path.startswith(f"{MIRROR_PATH}/"):
                self._send_download(self.path.removeprefix(MIRROR_PATH))
            elif asked := _PULL.fullmatch(unquote(self.path)):
                self._send_part(asked)
            else:
                self.send_error(404)
        except StackwireError as error:
            # Of an answer, containerd reports only the status line.
            why = " ".join(str(error).split()).encode("ascii", "replace").decode()
            self.send_error(424, why)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _send_part(self, asked: re.Match[str]) -> None:
        puller = Puller(ImageCache(), self._tell_each_topic_once())
        is_manifest = asked["part"] == "manifests"
        find = puller.manifest if is_manifest else puller.blob
        digest = find(f"{asked['registry']}/{asked['name']}", asked["reference"])
        file = puller.cache.blob(digest)
        self.send_response(200)
        self.send_header("Docker-Content-Digest", digest)
        if is_manifest:
            self.send_header("Content-Type", _media_type_of(json.loads(file.read_bytes())))
        self._send_content(file)

    def _send_download(self, path: str) -> None:
        if file := mirrored(path, self._layout, self._tell_each_topic_once()):
            self.send_response(200)
            self._send_content(file)
        else:
            self.send_error(404)

    def _send_content(self, file: Path) -> None:
        self.send_header("Content-Length", str(file.stat().st_size))
        self.end_headers()
        if self.command == "GET":
            with file.open("rb") as content:
                shutil.copyfileobj(content, self.wfile, 1 << 20)

    def _tell_each_topic_once(self) -> Callable[[str], None]:
        """Return a way to report steps that leaves out those which only count on."""
        said: set[str] = set()

        def say_once(step: str) -> None:
            if (topic := step.partition(" (")[0]) not in said:
                said.add(topic)
                self._tell(topic)

        return say_once

    def _send_enforcer(self) -> None:
        found = fetch_enforcer(self._tell_each_topic_once())
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(found).encode())


def _media_type_of(manifest: dict[str, Any]) -> str:
    kind = "index" if "manifests" in manifest else "manifest"
    return str(manifest.get("mediaType", f"application/vnd.oci.image.{kind}.v1+json"))


def _serve(layout: Layout, line: socket.socket) -> None:
    _, descriptors, _, _ = socket.recv_fds(line, 1, 1)
    for descriptor in descriptors:
        server = ThreadingHTTPServer(("", 0), partial(_Handler, layout), bind_and_activate=False)
        server.socket = socket.socket(fileno=descriptor)
        Thread(target=server.serve_forever, daemon=True).start()
    line.recv(1)


if __name__ == "__main__":
    try:
        _serve(Layout.model_validate_json(Path(sys.argv[1]).read_bytes()), socket.socket(fileno=0))
    finally:
        kill_session(os.getpid())
