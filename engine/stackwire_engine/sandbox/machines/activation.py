"""Starts the keeper of machines when the first one is asked for. Most sandboxes never have one."""

import select
import socket
import subprocess
import sys
from threading import Thread

from stackwire_engine.sandbox.layout import Layout


def start_keeper_on_first_need(layout: Layout) -> None:
    listener = socket.socket(socket.AF_UNIX)
    # From the working folder, since a socket's path has a low limit.
    listener.bind(layout.keeper_socket.name)
    listener.listen()

    def start() -> None:
        select.select([listener], [], [])
        command = [sys.executable, "-Pm", "stackwire_engine.sandbox.machines.keeper"]
        with listener:
            subprocess.Popen([*command, layout.folder / "layout.json"], stdin=listener.fileno())

    Thread(target=start, daemon=True).start()
