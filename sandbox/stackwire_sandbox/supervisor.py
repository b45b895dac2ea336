"""The sandbox's main process, which starts the cluster and runs until the sandbox is stopped.

The first argument is the layout file. The others are NAME=FD pairs: the listening sockets, and the
socket to the fetcher.
"""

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

from stackwire_sandbox import addons, cluster, isolation
from stackwire_sandbox.cluster import AdminApi, Daemons
from stackwire_sandbox.layout import FETCHER_PORT, TRAEFIK_PORTS, Layout, listen
from stackwire_sandbox.pki import write_pki
from stackwire_sandbox.relay import proxy, relay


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
            # Makes the host's URLs work inside the sandbox too.
            relay(listen(layout.ports[name]), port)
        cluster.start_runtime(layout, daemons)
        _start_machine_server_on_demand(layout)
    cluster.start_control_plane(layout, daemons, api)
    if layout.has_node:
        addons.serve_volumes(layout, api)
        addons.serve_balancers(api)
        addons.create_ingress_class(api)
        addons.start_traefik(daemons, api)
        cluster.start_node(layout, daemons, api)
    if layout.enforces_policies:
        addons.enforce_on_first_policy(layout, api)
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
                addons.start_traefik(daemons, api)
                layout.ready_marker.touch()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass  # Process 1 inherits every orphan.


def _start_machine_server_on_demand(layout: Layout) -> None:
    """Start the machine server on the first connection. Most sandboxes never need it."""
    listener = socket.socket(socket.AF_UNIX)
    # Bind a relative path, because the length of a socket's path is limited.
    listener.bind(layout.machine_server_socket.name)
    listener.listen()

    def start() -> None:
        select.select([listener], [], [])
        command = [sys.executable, "-Pm", "stackwire_sandbox.machines.server"]
        with listener:
            subprocess.Popen([*command, layout.folder / "layout.json"], stdin=listener.fileno())

    Thread(target=start, daemon=True).start()


if __name__ == "__main__":
    descriptors = (argument.split("=") for argument in sys.argv[2:])
    supervise(
        Layout.model_validate_json(Path(sys.argv[1]).read_bytes()),
        {name: socket.socket(fileno=int(number)) for name, number in descriptors},
    )
