"""The process that is the sandbox."""

import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from threading import Event, Thread

from stackwire_sandbox import addons as traefik
from stackwire_sandbox import addons as volumes
from stackwire_sandbox import cluster as node
from stackwire_sandbox import isolation
from stackwire_sandbox.addons import enforce_on_first_policy, serve_balancers
from stackwire_sandbox.cluster import AdminApi, Daemons, start_control_plane
from stackwire_sandbox.layout import FETCHER_PORT, TRAEFIK_PORTS, Layout, listen
from stackwire_sandbox.pki import write_pki
from stackwire_sandbox.relay import proxy, relay

# MERGED stackwire_engine.sandbox.machines.activation: Starts the keeper of machines when the first one is asked for. Most sandboxes never have one.


def _start_machine_server_on_demand(layout: Layout) -> None:
    listener = socket.socket(socket.AF_UNIX)
    # From the working folder, since a socket's path has a low limit.
    listener.bind(layout.machine_server_socket.name)
    listener.listen()

    def start() -> None:
        select.select([listener], [], [])
        command = [sys.executable, "-Pm", "stackwire_sandbox.machines.server"]
        with listener:
            subprocess.Popen([*command, layout.folder / "layout.json"], stdin=listener.fileno())

    Thread(target=start, daemon=True).start()


# MERGED stackwire_engine.sandbox.supervisor: The process that is the sandbox.
# MERGED
# MERGED Arguments: its layout file, then its listening sockets and its line to the fetcher, as NAME=FD.


def supervise(layout: Layout, listeners: dict[str, socket.socket]) -> None:
    write_pki(layout)
    daemons = Daemons(layout)
    api = AdminApi(layout)
    if layout.has_node:
        isolation.become_isolated_init(layout)
        fetcher = listeners.pop("fetcher")
        with listen(FETCHER_PORT) as inside:
            socket.send_fds(fetcher, [b"."], [inside.fileno()])
        proxy(listeners.pop("proxy"))
        proxy(listen(layout.ports["proxy"]))
        for name, listener in listeners.items():
            relay(listener, TRAEFIK_PORTS.get(name, layout.ports[name]))
        for name, port in TRAEFIK_PORTS.items():
            relay(listen(layout.ports[name]), port)  # So that the same URLs work inside.
        node.start_runtime(layout, daemons)
        _start_machine_server_on_demand(layout)
    start_control_plane(layout, daemons, api)
    if layout.has_node:
        volumes.serve_volumes(layout, api)
        serve_balancers(api)
        traefik.create_ingress_class(api)
        traefik.start_traefik(daemons, api)
        node.start_node(layout, daemons, api)
    if layout.enforces_policies:
        enforce_on_first_policy(layout, api)
    daemons.wait_for(
        "the controllers", lambda: api.get("/api/v1/namespaces/default/serviceaccounts/default")
    )

    crds_loaded = Event()
    signal.signal(signal.SIGHUP, lambda *_: crds_loaded.set())
    layout.ready_marker.touch()
    while True:
        with suppress(OSError, HTTPException):
            if crds_loaded.wait(timeout=3):
                crds_loaded.clear()
                traefik.start_traefik(daemons, api)
                layout.ready_marker.touch()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass  # Process 1 inherits every orphan.


if __name__ == "__main__":
    descriptors = (argument.split("=") for argument in sys.argv[2:])
    supervise(
        Layout.model_validate_json(Path(sys.argv[1]).read_bytes()),
        {name: socket.socket(fileno=int(number)) for name, number in descriptors},
    )
