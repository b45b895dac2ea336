"""The machine server: a process that creates and deletes the sandbox's machines, like a cloud API.

The server runs inside the sandbox, so all machines end with the sandbox. The only argument is the
layout file, and standard input is the socket to listen on. Each request and each response is one
line of JSON.
"""

import json
import socket
import sys
from contextlib import suppress
from ipaddress import ip_network
from itertools import cycle, islice
from typing import Any

from stackwire import StackwireError
from stackwire_sandbox.layout import (
    FETCHER_PORT,
    MACHINE_RANGE,
    MACHINES_FETCHER_PORT,
    MACHINES_GATEWAY,
    Layout,
)
from stackwire_sandbox.machines.container import MachineContainer, MachineSettings
from stackwire_sandbox.relay import relay

_ADDRESSES = [str(host) for host in ip_network(MACHINE_RANGE).hosts()]
_ADDRESSES.remove(MACHINES_GATEWAY)


class _MachineServer:
    """Handles machine requests one at a time, and finishes each even if its client is killed."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        # Round robin, so that a released address is not reused soon.
        self._addresses = cycle(_ADDRESSES)
        for folder in layout.machines.glob("*"):  # From before the sandbox was last stopped.
            with suppress(StackwireError, OSError):  # A run reports the stopped machine.
                MachineContainer(layout, folder.name).start()

    def answer(self, request: dict[str, Any]) -> object:
        verb = request.pop("verb")
        machine = MachineContainer(self._layout, request.pop("id"))
        if verb == "make" and not machine.exists():
            self._make(machine, request)
        elif not machine.exists():
            return None
        elif verb == "find":
            state = "running" if machine.process_id() else "stopped"
            return machine.settings().model_dump(include={"owner", "address"}) | {"state": state}
        elif verb == "start":
            machine.start()
        elif verb == "stop":
            machine.stop()
        elif verb == "remove":
            machine.remove()
        return None

    def _make(self, machine: MachineContainer, request: dict[str, Any]) -> None:
        host_key = request.pop("host_key")
        address = self._address(request["address"])
        settings = MachineSettings.model_validate(request | {"address": address})
        try:
            machine.install(settings, host_key)
            machine.start()
        except BaseException:
            machine.remove()
            raise

    def _address(self, wanted: str | None) -> str:
        others = (folder.name for folder in self._layout.machines.glob("*"))
        taken = {MachineContainer(self._layout, other).settings().address for other in others}
        for address in [wanted] if wanted else islice(self._addresses, len(_ADDRESSES)):
            if address not in taken:
                return address
        raise StackwireError(
            f"cannot create the sandbox machine: {wanted or 'every address'} is already in use"
        )


def _serve(server: _MachineServer, listener: socket.socket) -> None:
    while True:
        client, _ = listener.accept()
        with client, suppress(OSError), client.makefile("rb") as requests:
            try:
                answer = {"result": server.answer(json.loads(requests.readline()))}
            except Exception as error:
                answer = {"error": str(error)}
            client.sendall(json.dumps(answer).encode() + b"\n")


if __name__ == "__main__":
    relay(socket.create_server(("", MACHINES_FETCHER_PORT)), FETCHER_PORT)
    _serve(_MachineServer(Layout.read(sys.argv[1])), socket.socket(fileno=sys.stdin.fileno()))
