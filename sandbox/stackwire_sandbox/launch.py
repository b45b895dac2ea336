"""Starts the sandbox's processes on this machine, or inside the sandbox's container."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NoReturn

from stackwire import Invalid
from stackwire_engine.secrets.age import KEY_VARIABLE
from stackwire_engine.system import tools_folder
from stackwire_engine.tools.catalogue import CONTROL_PLANE_TOOLS, KUBECTL, NODE_TOOLS
from stackwire_engine.tools.sources import ProgressCallback
from stackwire_sandbox import isolation
from stackwire_sandbox.layout import Layout


def start_supervisor(
    layout: Layout,
    listeners: Mapping[str, socket.socket],
    log: IO[str],
    progress: ProgressCallback,
) -> "subprocess.Popen[bytes]":
    """Install the cluster's programs, complete and save the layout, and start the supervisor."""
    tools = CONTROL_PLANE_TOOLS + (NODE_TOOLS if layout.has_node else ())
    programs = {tool.name: tool.ensure(progress) for tool in tools}
    layout.programs = {name: program.path for name, program in programs.items()}
    layout.is_rootless = layout.has_node and not isolation.is_real_root()
    layout.cgroups = []
    if layout.has_node and not layout.is_rootless:
        membership = Path("/proc/self/cgroup").read_text()
        layout.cgroups = isolation.choose_cgroups(f"stackwire-{layout.id}", membership)
    layout.save()

    folders = (path.parent for name, path in layout.programs.items() if name != "bridge")
    path = [layout.data / "bin", *dict.fromkeys(folders), "/usr/sbin:/usr/bin:/sbin:/bin"]
    env = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    env |= {"HOME": str(layout.data), "KUBECONFIG": str(layout.kubeconfig)}
    env["GOGC"] = "300"  # Saves a fifth of the daemons' CPU time, which Pulumi also needs.
    env["PATH"] = os.pathsep.join(map(str, path))
    for program in programs.values():
        env |= program.env
    prefix = isolation.USER_NAMESPACE if layout.has_node and os.geteuid() else ()
    with ExitStack() as closing:
        inherited = {name: listener.fileno() for name, listener in listeners.items()}
        if layout.has_node:
            inherited["fetcher"] = closing.enter_context(_start_fetcher(layout)).fileno()
        command = [*prefix, sys.executable, "-Pm", "stackwire_sandbox.supervisor", str(layout.file)]
        return subprocess.Popen(
            [*command, *(f"{name}={number}" for name, number in inherited.items())],
            cwd=layout.data,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=list(inherited.values()),
            start_new_session=True,
        )


def exec_in_network(layout: Layout, command: Sequence[str], progress: ProgressCallback) -> NoReturn:
    """Replace this process with the command, using the sandbox's network and kubeconfig."""
    folder = KUBECTL.ensure(progress).path.parent
    path = f"{folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    if layout.has_node:
        isolation.enter_network(layout)
    env = os.environ | {"KUBECONFIG": str(layout.kubeconfig), "PATH": path}
    env["CURL_CA_BUNDLE"] = f"{layout.authority}.crt"
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        raise Invalid(
            f"cannot run the command {command[0]!r}: {error.strerror}",
            "Check that the program is installed and on PATH.",
        ) from None


def _start_fetcher(layout: Layout) -> socket.socket:
    """Start the fetcher process with the user's environment variables.

    The fetcher exits when the returned socket is closed.
    """
    ours, theirs = socket.socketpair()
    with theirs, (layout.data / "fetcher.log").open("w") as log:
        subprocess.Popen(
            [sys.executable, "-Pm", "stackwire_sandbox.fetcher", layout.file],
            cwd="/",
            env={name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
            | {"STACKWIRE_TOOLS": str(tools_folder())},
            stdin=theirs.fileno(),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    return ours
