"""The sandbox's main process, which starts the cluster and runs until the sandbox is stopped.

The first argument is the layout file. The others are NAME=FD pairs: the listening sockets, and the
socket to the fetcher.
"""

import os
import select
import socket
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPException
from threading import Thread
from typing import Any

import psutil

from stackwire_sandbox import addons, cluster, isolation
from stackwire_sandbox.cluster import AdminApi, Daemons
from stackwire_sandbox.layout import FETCHER_PORT, STOP_GRACE_SECONDS, TRAEFIK_PORTS, Layout, listen
from stackwire_sandbox.metrics import serve_metrics
from stackwire_sandbox.relay import proxy, relay

_POD_RESTART_SECONDS = 60
_POLL_SECONDS = 0.2


def supervise(layout: Layout, listeners: dict[str, socket.socket]) -> None:
    daemons = Daemons(layout)
    api = AdminApi(layout)
    if layout.has_node:
        isolation.become_isolated_init(layout)
        _connect_host(layout, listeners)
        cluster.start_runtime(layout, daemons)
        _start_machine_server_on_demand(layout)
    cluster.start_control_plane(layout, daemons, api)
    if layout.has_node:
        addons.serve_volumes(layout, api)
        addons.serve_balancers(api)
        addons.create_ingress_class(api)
        serve_metrics(layout, api)
        addons.start_traefik(daemons, api)
        stopped_pods = _mark_pods_stopped(api)
        cluster.start_node(layout, daemons, api)
        if layout.enforces_policies:
            addons.enforce_on_first_policy(layout, api)
        _wait_for_pods(api, stopped_pods)
    daemons.wait_for(
        "the controllers", lambda: api.get("/api/v1/namespaces/default/serviceaccounts/default")
    )

    layout.ready_marker.touch()
    while not layout.stop_marker.exists():
        time.sleep(_POLL_SECONDS)
        with suppress(OSError, HTTPException):
            if layout.has_node and not layout.ready_marker.exists():
                addons.start_traefik(daemons, api)
                layout.ready_marker.touch()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass  # Process 1 inherits every orphan.
    if layout.has_node:
        _stop_containers(daemons)


def _connect_host(layout: Layout, listeners: dict[str, socket.socket]) -> None:
    """Serve the sockets that were bound on the host."""
    fetcher = listeners.pop("fetcher")
    with listen(FETCHER_PORT) as inside, listeners.pop("mirror") as mirror:
        socket.send_fds(fetcher, [b"."], [inside.fileno(), mirror.fileno()])
    fetcher.detach()  # The socket must stay open, or the fetcher exits.
    proxy(listeners.pop("proxy"))
    proxy(listen(layout.ports["proxy"]))
    for name, listener in listeners.items():
        relay(listener, TRAEFIK_PORTS.get(name, layout.ports[name]))
    for name, port in TRAEFIK_PORTS.items():
        # Makes the host's URLs work inside the sandbox too.
        relay(listen(layout.ports[name]), port)


def _start_machine_server_on_demand(layout: Layout) -> None:
    """Start the machine server if there are machines, or else on the first connection."""
    listener = socket.socket(socket.AF_UNIX)
    layout.machine_server_socket.unlink(missing_ok=True)
    # Bind a relative path, because the length of a socket's path is limited.
    listener.bind(layout.machine_server_socket.name)
    listener.listen()

    def start() -> None:
        if not any(layout.machines.glob("*")):
            select.select([listener], [], [])
        command = [sys.executable, "-Pm", "stackwire_sandbox.machines.server"]
        with listener:
            subprocess.Popen([*command, layout.file], stdin=listener.fileno())

    Thread(target=start, daemon=True).start()


def _mark_pods_stopped(api: AdminApi) -> list[str]:
    """Mark the pods that were ready before a stop as not ready, and return their paths."""
    pods = (pod["metadata"] for pod in api.call("GET", "/api/v1/pods")["items"] if _is_ready(pod))
    paths = [f"/api/v1/namespaces/{pod['namespace']}/pods/{pod['name']}/status" for pod in pods]
    for path in paths:
        with suppress(HTTPException):  # The pod has just been deleted.
            not_ready = {"type": "Ready", "status": "False"}
            api.call("PATCH", path, {"status": {"conditions": [not_ready]}})
    return paths


def _wait_for_pods(api: AdminApi, paths: list[str]) -> None:
    """Wait until the pods are ready or gone. A pod that stays broken is not the sandbox's fault."""
    deadline = time.monotonic() + _POD_RESTART_SECONDS
    for path in paths:
        while time.monotonic() < deadline and (pod := api.get(path)) and not _is_ready(pod):
            time.sleep(_POLL_SECONDS)


def _is_ready(pod: Any) -> bool:
    conditions = pod["status"].get("conditions", ())
    return any((entry["type"], entry["status"]) == ("Ready", "True") for entry in conditions)


def _stop_containers(daemons: Daemons) -> None:
    """Send SIGTERM to each container's main process, so that servers can save their data."""
    daemons.kill("kubelet")
    shims = (shim for shim in psutil.process_iter(["name"]) if "-shim" in shim.info["name"])
    containers = []
    for shim in shims:
        with suppress(psutil.Error):
            for container in shim.children():
                containers.append(container)
                container.terminate()
    psutil.wait_procs(containers, STOP_GRACE_SECONDS)


if __name__ == "__main__":
    descriptors = (argument.split("=") for argument in sys.argv[2:])
    supervise(
        Layout.read(sys.argv[1]),
        {name: socket.socket(fileno=int(number)) for name, number in descriptors},
    )
