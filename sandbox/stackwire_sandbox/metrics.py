"""Serves the metrics API from the kubelet's statistics, for autoscalers and `kubectl top`."""

import json
import re
import ssl
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from stackwire_sandbox.cluster import AdminApi
from stackwire_sandbox.layout import NODE_NAME, Layout

_PORT = 10251
_VERSION = "metrics.k8s.io/v1beta1"
_PODS = re.compile(rf"/apis/{_VERSION}(?P<scope>/namespaces/[^/]+)?/pods(?:/(?P<name>[^/]+))?")
_DISCOVERY = {
    "kind": "APIResourceList",
    "groupVersion": _VERSION,
    "resources": [
        {"name": "pods", "namespaced": True, "kind": "PodMetrics", "verbs": ["get", "list"]}
    ],
}


def serve_metrics(layout: Layout, api: AdminApi) -> None:
    """Listen for the API server's requests, and register the API once an autoscaler exists."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(layout.pki / "server.crt", layout.pki / "server.key")
    server = ThreadingHTTPServer(("127.0.0.1", _PORT), partial(_Handler, api))
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    Thread(target=server.serve_forever, daemon=True).start()
    api.follow("/apis/autoscaling/v2/horizontalpodautoscalers", lambda _: register_metrics(api))


def register_metrics(api: AdminApi) -> None:
    address = {"type": "ExternalName", "externalName": "localhost"}
    service = {"metadata": {"name": "metrics"}, "spec": address}
    api.ensure("/api/v1/namespaces/kube-system/services", service)
    group, version = _VERSION.split("/")
    spec = {
        "group": group,
        "version": version,
        "service": {"namespace": "kube-system", "name": "metrics", "port": _PORT},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    registration = {"metadata": {"name": f"{version}.{group}"}, "spec": spec}
    api.ensure("/apis/apiregistration.k8s.io/v1/apiservices", registration)


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, api: AdminApi, *args: Any) -> None:
        self._api = api
        super().__init__(*args)

    def do_GET(self) -> None:
        if not (document := self._document(*self.path.partition("?")[::2])):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document | {"apiVersion": _VERSION}).encode())

    def log_message(self, *_: Any) -> None:
        pass

    def _document(self, path: str, query: str) -> dict[str, Any] | None:
        if not (found := _PODS.fullmatch(path)):
            return _DISCOVERY if path == f"/apis/{_VERSION}" else None
        pods = self._api.get(f"/api/v1{found['scope'] or ''}/pods?{query}") or {"items": []}
        items = list(self._metrics_of(pods["items"]))
        if found["name"]:
            return next((item for item in items if item["metadata"]["name"] == found["name"]), None)
        return {"kind": "PodMetricsList", "metadata": {}, "items": items}

    def _metrics_of(self, pods: list[Any]) -> Iterator[dict[str, Any]]:
        path = f"/api/v1/nodes/{NODE_NAME}/proxy/stats/summary?only_cpu_and_memory=true"
        summary = self._api.get(path) or {}
        by_uid = {pod["podRef"]["uid"]: pod["containers"] for pod in summary.get("pods") or ()}
        for pod in pods:
            containers = by_uid.get(pod["metadata"]["uid"])
            if containers and all("usageNanoCores" in each.get("cpu", ()) for each in containers):
                kept = pod["metadata"].keys() & {"name", "namespace", "labels"}
                yield {
                    "kind": "PodMetrics",
                    "metadata": {key: pod["metadata"][key] for key in kept},
                    "timestamp": containers[0]["cpu"]["time"],
                    "window": "10s",
                    "containers": list(map(_usage, containers)),
                }


def _usage(container: Any) -> dict[str, Any]:
    cpu = f"{container['cpu']['usageNanoCores']}n"
    memory = str(container.get("memory", {}).get("workingSetBytes", 0))
    return {"name": container["name"], "usage": {"cpu": cpu, "memory": memory}}
