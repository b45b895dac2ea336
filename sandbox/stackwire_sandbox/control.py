"""Starts, finds and stops the sandbox, and loads images and manifests into it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import NoReturn

import psutil

from stackwire import Invalid, StackwireError
from stackwire.document.files import write_atomically
from stackwire_engine.secrets.age import KEY_VARIABLE
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.system import ProcessId, file_lock, kill_session, sandbox_folder, tools_folder
from stackwire_engine.tools.catalogue import CONTROL_PLANE_TOOLS, KUBECTL, NODE_TOOLS
from stackwire_engine.tools.sources import ProgressCallback, SourceUnavailable, run_step
from stackwire_sandbox import images, isolation
from stackwire_sandbox.layout import Layout, listen

NO_NODE = (
    "The sandbox has no node, because a node needs root on Linux. Objects are stored, but pods "
    "stay Pending."
)
_PREFERRED_PORTS = {"api": 16443, "http": 18080, "https": 18443, "tcp": 19000, "proxy": 13128}


@dataclass(frozen=True)
class Sandbox:
    """A running sandbox."""

    layout: Layout
    supervisor: psutil.Process

    @classmethod
    def find(cls) -> "Sandbox | None":
        layout, supervisor = _read_sandbox_files()
        process = supervisor and supervisor.find()
        return cls(layout, process) if layout and process else None

    @classmethod
    def require(cls) -> "Sandbox":
        if sandbox := cls.find():
            return sandbox
        raise StackwireError("the sandbox is not up", "Start it with `stackwire sandbox up`.")

    def load(self, files: Sequence[Path], progress: ProgressCallback) -> None:
        """Load image archives into the node, and apply manifests such as CRDs."""
        from stackwire_sandbox.cluster import RUNTIME_SOCKET, import_command

        archives = [file for file in files if file.is_file() and tarfile.is_tarfile(file)]
        for archive in archives:
            command = import_command(
                self.layout, f"/proc/{self._init_process().pid}/root{RUNTIME_SOCKET}"
            )
            with archive.open("rb") as content:
                done = subprocess.run(command, stdin=content, capture_output=True, text=True)
            if done.returncode:
                raise Invalid(
                    f"cannot load the image archive {archive}: {done.stderr.strip()}",
                    "Pass an OCI archive, or one from `docker save`.",
                )
        if manifests := [f"--filename={file.absolute()}" for file in files if file not in archives]:
            kubectl = [str(KUBECTL.ensure(progress).path), f"--kubeconfig={self.layout.kubeconfig}"]
            kubectl.append(f"--cache-dir={self.layout.folder / 'kubectl-cache'}")
            try:
                run_step([*kubectl, "apply", "--server-side", *manifests], Path())
                if run_step([*kubectl, "get", "crd", "--output=name"], Path()):
                    run_step(
                        [*kubectl, "wait", "crd", "--all", "--for=condition=Established"], Path()
                    )
            except SourceUnavailable as error:
                raise Invalid(
                    str(error), "Pass image archives, manifests, or folders of manifests."
                ) from None
            if self.layout.has_node:
                self.layout.ready_marker.unlink(missing_ok=True)
                self._init_process().send_signal(signal.SIGHUP)
                self._await_ready()

    def load_control_plane_image(self, progress: ProgressCallback) -> None:
        """Build and load the control plane image that hosted clusters run.

        The image is large, so it is built only when a graph needs it.
        """
        folder = self.layout.folder
        with file_lock(folder / "image.lock"):
            if not (marker := folder / "control-plane.loaded").exists():
                progress("Building the control plane image")
                programs = [self.layout.programs[tool.name] for tool in CONTROL_PLANE_TOOLS]
                layer = images.busybox_layer(self.layout.programs["busybox"], programs)
                images.write_image(
                    archive := folder / "control-plane.tar",
                    [images.CONTROL_PLANE_IMAGE],
                    layer,
                    ["sh"],
                )
                self.load([archive], progress)
                archive.unlink()
                marker.touch()

    def allow_machines(self, progress: ProgressCallback) -> None:
        """Install the base file system for the sandbox's machines, when a graph first needs one."""
        from stackwire_sandbox.machines.system import MACHINE_SYSTEM

        if not self.layout.has_node:
            raise StackwireError(
                "this graph creates machines, but the sandbox was started without the node that "
                "runs them",
                "Run `stackwire sandbox down`, and start it again as root on Linux.",
            )
        if not self.layout.machine_server_socket.exists():
            raise StackwireError(
                "the running sandbox was started by an older Stackwire release that cannot "
                "create machines",
                "Run `stackwire sandbox down`, which deletes everything in the sandbox, and try "
                "again.",
            )
        system = MACHINE_SYSTEM.ensure(progress).path
        with suppress(FileExistsError):
            self.layout.machine_system.symlink_to(system)

    def exec(self, command: Sequence[str], progress: ProgressCallback) -> NoReturn:
        """Replace this process with the command, using the sandbox's network and kubeconfig."""
        folder = KUBECTL.ensure(progress).path.parent
        path = f"{folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        if self.layout.has_node:
            isolation.enter_network(self._init_process().pid, self.layout.folder / "resolv.conf")
        env = os.environ | {"KUBECONFIG": str(self.layout.kubeconfig), "PATH": path}
        env["CURL_CA_BUNDLE"] = f"{self.layout.authority}.crt"
        try:
            os.execvpe(command[0], list(command), env)
        except OSError as error:
            raise Invalid(
                f"cannot run the command {command[0]!r}: {error.strerror}",
                "Check that the program is installed and on PATH.",
            ) from None

    def _init_process(self) -> psutil.Process:
        if not self.layout.has_node:
            raise StackwireError(
                "the sandbox is running without a node, which loading images requires",
                "Run `stackwire sandbox down`, and start it again as root on Linux.",
            )
        return self.supervisor.children()[0]

    def _await_ready(self, progress: ProgressCallback = lambda _: None) -> None:
        deadline = time.monotonic() + 300
        while not self.layout.ready_marker.exists():
            if not self.find() or time.monotonic() > deadline:
                log = (
                    (self.layout.folder / "supervisor.log")
                    .read_text(errors="replace")
                    .splitlines()[-8:]
                )
                remedy = "To start only the control plane, run `stackwire sandbox up --no-node`."
                cause = "\n  ".join(["the sandbox did not start:", *log])
                raise StackwireError(cause, remedy if self.layout.has_node else "Try again.")
            progress("Starting the sandbox")  # Raises if the command was cancelled.
            time.sleep(0.1)


def up(progress: ProgressCallback, *, node: bool = True, policies: bool = True) -> Sandbox:
    """Start the sandbox if it is not running, wait until it is ready, and return it."""
    with file_lock(_lock_file(), lambda: progress("Waiting for the sandbox")):
        if sandbox := Sandbox.find():
            sandbox._await_ready(progress)
            return sandbox
        _tear_down()
        try:
            sandbox = _start(node and isolation.can_isolate(), policies, progress)
            sandbox._await_ready(progress)
        except BaseException:
            _tear_down()
            raise
        return sandbox


def down() -> bool:
    """Stop the sandbox and delete everything in it. Return whether it was running."""
    with file_lock(_lock_file()):
        was_up = Sandbox.find() is not None
        _tear_down()
        return was_up


def _lock_file() -> Path:
    return sandbox_folder().with_name(f".{sandbox_folder().name}.lock")


def _read_sandbox_files() -> tuple[Layout | None, ProcessId | None]:
    layout = supervisor = None
    with suppress(FileNotFoundError):
        layout = Layout.model_validate_json((sandbox_folder() / "layout.json").read_bytes())
        supervisor = ProcessId.model_validate_json(
            (sandbox_folder() / "supervisor.json").read_bytes()
        )
    return layout, supervisor


def _start(has_node: bool, policies: bool, progress: ProgressCallback) -> Sandbox:
    tools = CONTROL_PLANE_TOOLS + (NODE_TOOLS if has_node else ())
    programs = {tool.name: tool.ensure(progress) for tool in tools}
    progress("Starting the sandbox")
    folder = sandbox_folder()
    sandbox_id = token_hex(4)
    if folder.exists() and any(folder.iterdir()):
        raise Invalid(
            f"cannot start the sandbox in {folder}, because that folder contains other files",
            "Set STACKWIRE_SANDBOX to an empty folder.",
        )
    path = [
        folder / "bin",
        *(program.path.parent for name, program in programs.items() if name != "bridge"),
    ]
    env = {"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
    env["GOGC"] = "300"  # Saves a fifth of the daemons' CPU time, which Pulumi also needs.
    env["PATH"] = os.pathsep.join([*map(str, dict.fromkeys(path)), "/usr/sbin:/usr/bin:/sbin:/bin"])
    for program in programs.values():
        env |= program.env
    with ExitStack() as closing:
        # Without a node, the port is released until the API server binds it. Use a random port
        # then, because another sandbox could take a preferred one in that gap.
        wanted = _PREFERRED_PORTS if has_node else {"api": 0}
        listeners = {name: closing.enter_context(listen(port)) for name, port in wanted.items()}
        membership = Path("/proc/self/cgroup").read_text() if has_node else ""
        layout = Layout(
            id=sandbox_id,
            folder=folder,
            has_node=has_node,
            ports={name: listener.getsockname()[1] for name, listener in listeners.items()},
            programs={name: program.path for name, program in programs.items()},
            cgroups=isolation.choose_cgroups(f"stackwire-{sandbox_id}", membership)
            if has_node
            else [],
            enforces_policies=has_node and policies,
        )
        write_atomically(folder / "layout.json", layout.model_dump_json().encode())
        folder.chmod(0o700)
        (folder / "bin").mkdir()
        write_atomically(layout.state_key, StateKey().passphrase.encode(), mode=0o600)
        # Without a node there is nothing to relay: the API server binds the port itself.
        inherited = {name: listener.fileno() for name, listener in listeners.items() if has_node}
        if has_node:
            inherited["fetcher"] = closing.enter_context(_start_fetcher(folder)).fileno()
        log = closing.enter_context((folder / "supervisor.log").open("w"))
        command = [
            sys.executable,
            "-Pm",
            "stackwire_sandbox.supervisor",
            str(folder / "layout.json"),
        ]
        process = subprocess.Popen(
            [*command, *(f"{name}={number}" for name, number in inherited.items())],
            cwd=folder,
            env=env
            | {name: value for name, value in os.environ.items() if name.startswith("PYTHON")},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=list(inherited.values()),
            start_new_session=True,
        )
    write_atomically(
        folder / "supervisor.json", ProcessId.of(process.pid).model_dump_json().encode()
    )
    return Sandbox(layout, psutil.Process(process.pid))


def _start_fetcher(folder: Path) -> socket.socket:
    """Start the fetcher process with the user's environment variables.

    The fetcher exits when the returned socket is closed.
    """
    ours, theirs = socket.socketpair()
    with theirs, (folder / "fetcher.log").open("w") as log:
        subprocess.Popen(
            [sys.executable, "-Pm", "stackwire_sandbox.fetcher", folder / "layout.json"],
            cwd="/",
            env={name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
            | {"STACKWIRE_TOOLS": str(tools_folder())},
            stdin=theirs.fileno(),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    return ours


def _tear_down() -> None:
    layout, supervisor = _read_sandbox_files()
    if supervisor and supervisor.may_own_session():
        kill_session(supervisor.pid)
    if layout:
        isolation.remove_cgroups(layout.cgroups)
        shutil.rmtree(sandbox_folder())
