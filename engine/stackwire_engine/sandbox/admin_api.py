"""The few API calls with which the sandbox sets itself up."""

import json
import ssl
from http.client import HTTPException, HTTPSConnection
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
