"""Runs the sandbox in one Docker or Podman container, for machines that cannot run it directly.

The container shares the sandbox's folder with the host, and keeps the cluster's data in a volume.
This module is also the container's entry point. Its arguments are the layout file and, for
`sandbox exec`, a command.
"""

import os
import shutil
import socket
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path
from typing import IO

import stackwire
import stackwire_engine
import stackwire_sandbox
from stackwire import StackwireError
from stackwire_engine.tools.sources import ProgressCallback, short_digest
from stackwire_sandbox import isolation
from stackwire_sandbox.launch import exec_in_network, start_supervisor
from stackwire_sandbox.layout import CONTAINER_DATA, Layout, write_files

_DOCKERFILE = """FROM docker.io/library/python:3.13-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends curl && rm -rf /var/lib/apt/lists
COPY requirements.txt /
RUN pip install --no-cache-dir --requirement /requirements.txt
ENV STACKWIRE_TOOLS=/tools PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
"""
_TOOLS_VOLUME = "stackwire-tools"


def find_engine() -> str:
    """Return `docker` or `podman` if that engine is installed and answers, or else ''."""
    installed = filter(shutil.which, ("docker", "podman"))
    return next((engine for engine in installed if _run(engine, "info").returncode == 0), "")


def start(layout: Layout, log: IO[str], progress: ProgressCallback) -> "subprocess.Popen[bytes]":
    """Start the container. The returned process is the engine's client, which ends with it."""
    # The code is copied, because an engine on macOS can mount only some of the host's folders.
    code = layout.folder / "code"
    shutil.rmtree(code, ignore_errors=True)
    for package in (stackwire, stackwire_engine, stackwire_sandbox):
        shutil.copytree(package.__path__[0], code / package.__name__)
    image = _build_image(layout, progress)
    layout.save()
    options = [
        *("--rm", "--privileged", f"--name={_name(layout)}", f"--env=PYTHONPATH={code}"),
        *(f"--publish=127.0.0.1:{port}:{port}" for port in layout.ports.values()),
        f"--volume={layout.folder}:{layout.folder}",
        f"--volume={_name(layout)}:{CONTAINER_DATA}",
        f"--volume={_TOOLS_VOLUME}:/tools",
        *(["--env=STACKWIRE_REGISTRIES"] if "STACKWIRE_REGISTRIES" in os.environ else []),
    ]
    return subprocess.Popen(
        [layout.container_engine, "run", *options, image, *entry_point(layout)],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )


def stop(layout: Layout) -> None:
    _remove(layout, "container")


def delete_data(layout: Layout) -> None:
    _remove(layout, "volume")


def exec_prefix(layout: Layout, *, tty: bool = False) -> list[str]:
    """Return the words that run a command where the sandbox's processes are."""
    if not layout.container_engine:
        return []
    return [layout.container_engine, "exec", "-it" if tty else "-i", _name(layout)]


def entry_point(layout: Layout) -> list[str]:
    return ["python3", "-Pm", "stackwire_sandbox.container", str(layout.file)]


def _name(layout: Layout) -> str:
    return f"stackwire-{layout.id}"


def _build_image(layout: Layout, progress: ProgressCallback) -> str:
    files = {"Dockerfile": _DOCKERFILE, "requirements.txt": "\n".join(requires("stackwire") or ())}
    image = f"localhost/stackwire-sandbox:{short_digest(repr(files))}"
    engine = layout.container_engine
    if _run(engine, "image", "inspect", image).returncode:
        progress(f"Building the sandbox's image with {engine}. This happens only once.")
        write_files(context := layout.folder / "code" / "image", files)
        if (build := _run(engine, "build", f"--tag={image}", context)).returncode:
            last_lines = build.stdout.splitlines()[-8:]
            cause = "\n  ".join([f"{engine} could not build the sandbox's image:", *last_lines])
            raise StackwireError(cause, "Check the network, and run again.")
    return image


def _remove(layout: Layout, kind: str) -> None:
    engine = layout.container_engine
    removal = _run(engine, kind, "rm", "--force", _name(layout))
    listing = _run(engine, kind, "ls", "--quiet", f"--filter=name={_name(layout)}")
    if removal.returncode and (listing.returncode or listing.stdout):
        raise StackwireError(
            f"{engine} could not remove the sandbox's {kind}: {removal.stdout.strip()}",
            f"Check that {engine} is running, and try again.",
        )


def _run(*command: str | Path) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def _supervise(layout: Layout) -> int:
    if isolation.is_real_root():
        isolation.delegate_controllers()
    listeners = {name: socket.create_server(("", port)) for name, port in layout.ports.items()}
    return start_supervisor(layout, listeners, sys.stdout, print).wait()


if __name__ == "__main__":
    try:
        if command := sys.argv[2:]:
            exec_in_network(Layout.read(sys.argv[1]), command, lambda _: None)
        sys.exit(_supervise(Layout.read(sys.argv[1])))
    except StackwireError as error:
        sys.exit(str(error))
