"""The few API calls with which the sandbox sets itself up, and serves the cluster."""

import json
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from threading import Thread
from typing import Any

from stackwire_engine.sandbox.layout import Layout


class AdminApi:
    def __init__(self, layout: Layout) -> None:
        self._port = layout.ports["api"]
        self._tls = ssl.create_default_context(cafile=layout.pki / "ca.crt")
        self._tls.load_cert_chain(layout.pki / "admin.crt", layout.pki / "admin.key")

    def get(self, path: str) -> Any:
        """Return the answer, or None while the server cannot give one."""
        try:
            return self.call("GET", path)
        except (OSError, HTTPException):
            return None

    def follow(self, collection: str, handle: Callable[[Any], None]) -> None:
        """From now on, have each object handled as it is, and again whenever it changes."""

        def watch() -> None:
            with closing(HTTPSConnection("127.0.0.1", self._port, context=self._tls)) as connection:
                # Without a version, the server waits for its cache to be proven fresh. With an old
                # etcd that never happens, unless an object of this kind changes.
                connection.request("GET", f"{collection}?watch=true&resourceVersion=0")
                for change in map(json.loads, connection.getresponse()):
                    if change.get("type") in ("ADDED", "MODIFIED"):
                        handle(change["object"])

        def watch_forever() -> None:
            while True:
                # A new watch begins with every object, and so tries again what has failed.
                with suppress(OSError, HTTPException, ValueError):
                    watch()
                time.sleep(0.2)

        Thread(target=watch_forever, daemon=True).start()

    def call(self, method: str, path: str, body: object = None) -> Any:
        connection = HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=10)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            connection.request(
                method, path, json.dumps(body) if body else None, {"Content-Type": kind}
            )
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status >= 300:
            raise HTTPException(f"{method} {path}: {text}")
        return json.loads(text) if text.startswith("{") else text
