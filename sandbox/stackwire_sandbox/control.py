"""Starts, finds and stops the sandbox, and loads images and manifests into it."""

import os
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from secrets import token_hex
from typing import IO, NoReturn

import psutil

from stackwire import Invalid, StackwireError
from stackwire.document.files import write_atomically
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.system import ProcessId, file_lock, kill_session, sandbox_folder
from stackwire_engine.tools.catalogue import CONTROL_PLANE_TOOLS, KUBECTL
from stackwire_engine.tools.sources import ProgressCallback, SourceUnavailable, run_step
from stackwire_sandbox import container, images, isolation, launch
from stackwire_sandbox.cluster import AdminApi
from stackwire_sandbox.layout import LAYOUT_VERSION, STOP_GRACE_SECONDS, Layout, listen
from stackwire_sandbox.metrics import register_metrics

_PREFERRED_PORTS = {
    "api": 16443,
    "http": 18080,
    "https": 18443,
    "tcp": 19000,
    "proxy": 13128,
    "mirror": 15500,
}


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
    def unless_down(cls) -> "Sandbox | None":
        """Return the running sandbox, or None if there is no sandbox. Raise if it is stopped."""
        return cls.require() if is_created() else None

    @classmethod
    def require(cls) -> "Sandbox":
        sandbox = cls.find()
        if sandbox and sandbox.layout.version == LAYOUT_VERSION:
            return sandbox
        state = "stopped" if is_created() else "not up"
        state = "from an older Stackwire release" if sandbox else state
        raise StackwireError(f"the sandbox is {state}", "Start it with `stackwire sandbox up`.")

    def load(self, files: Sequence[Path], progress: ProgressCallback) -> None:
        """Load image archives into the node, and apply manifests such as CRDs."""
        archives = [file for file in files if file.is_file() and tarfile.is_tarfile(file)]
        for archive in archives:
            self._load_images(archive)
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
                self._await_ready()

    def load_control_plane_image(self, progress: ProgressCallback) -> None:
        """Build and load the control plane image that hosted clusters run.

        The image is large, so it is built only when a graph needs it.
        """
        folder = self.layout.folder
        if self.layout.container_engine:
            raise StackwireError(
                "the sandbox runs in a container, where it has no image for hosted clusters",
                "Give the hosted cluster its own `image`, or start the sandbox on Linux.",
            )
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

        if not self.layout.has_node or self.layout.is_rootless or self.layout.container_engine:
            raise StackwireError(
                "this graph creates machines, which need a sandbox that root has started on Linux",
                "Run the command as root on Linux, in a sandbox with a node.",
            )
        system = MACHINE_SYSTEM.ensure(progress).path
        with suppress(FileExistsError):
            self.layout.machine_system.symlink_to(system)

    def enable_metrics(self) -> None:
        if self.layout.has_node:
            with suppress(OSError, HTTPException):
                register_metrics(AdminApi(self.layout))

    def exec(self, command: Sequence[str], progress: ProgressCallback) -> NoReturn:
        """Replace this process with the command, using the sandbox's network and kubeconfig."""
        if prefix := container.exec_prefix(self.layout, tty=sys.stdin.isatty()):
            os.execvp(prefix[0], [*prefix, *container.entry_point(self.layout), *command])
        launch.exec_in_network(self.layout, command, progress)

    def _load_images(self, archive: Path) -> None:
        """Import an archive, and let pods pull its images, as the tag `latest` makes them do."""
        if not self.layout.has_node:
            raise StackwireError(f"cannot load {archive}. {no_node_notice(self.layout)}")
        try:
            with archive.open("rb") as content:
                report = self._ctr("images", "import", "-", stdin=content).decode()
            rows = [row.split() for row in self._ctr("images", "list").decode().splitlines()]
            for name, _, digest, *_ in rows[1:]:
                if digest in report:
                    manifest = self._ctr("content", "get", digest)
                    images.LocalImages(self.layout.images).add_manifest(name, manifest)
        except subprocess.CalledProcessError as error:
            raise Invalid(
                f"cannot load the image archive {archive}: {error.stderr.decode().strip()}",
                "Pass an OCI archive, or one from `docker save`.",
            ) from None

    def _ctr(self, *arguments: str, stdin: IO[bytes] | int = subprocess.DEVNULL) -> bytes:
        from stackwire_sandbox.cluster import ctr_command

        ctr = ctr_command(self.layout, f"/proc/{self.layout.init_pid_file.read_text()}/root")
        command = [*container.exec_prefix(self.layout), *ctr, *arguments]
        return subprocess.run(command, stdin=stdin, capture_output=True, check=True).stdout

    def _await_ready(self, progress: ProgressCallback = lambda _: None) -> None:
        """Wait for the supervisor, which exits if a part of the cluster is not ready in time."""
        while not self.layout.ready_marker.exists():
            if not self.find():
                log = (self.layout.folder / "supervisor.log").read_text(errors="replace")
                cause = "\n  ".join(["the sandbox did not start:", *log.splitlines()[-8:]])
                remedy = "To start only the control plane, run `stackwire sandbox up --no-node`."
                raise StackwireError(cause, remedy if self.layout.has_node else "Try again.")
            progress("Starting the sandbox")  # Raises if the command was cancelled.
            time.sleep(0.1)


def up(progress: ProgressCallback, *, node: bool = True, policies: bool = True) -> Sandbox:
    """Start the sandbox if it is not running, wait until it is ready, and return it.

    A stopped sandbox starts with the data and the settings that it had.
    """
    with file_lock(_lock_file(), lambda: progress("Waiting for the sandbox")):
        earlier, _ = _read_sandbox_files()
        layout = earlier or _new_layout(node, policies)
        gains_node = bool(layout.no_node_remedy) and node and _enable_node(layout)
        sandbox = Sandbox.find()
        if sandbox and sandbox.layout.version == LAYOUT_VERSION and not gains_node:
            sandbox._await_ready(progress)
            return sandbox
        _stop()
        try:
            _start(layout, progress)._await_ready(progress)
        except BaseException:
            _stop() if earlier else _delete()
            raise
        return Sandbox.require()


def stop() -> bool:
    """Stop the sandbox, and keep its data. Return whether it was running."""
    with file_lock(_lock_file()):
        if sandbox := Sandbox.find():
            sandbox.layout.stop_marker.touch()
            deadline = time.monotonic() + 2 * STOP_GRACE_SECONDS
            while Sandbox.find() and time.monotonic() < deadline:
                time.sleep(0.05)
        _stop()
        return sandbox is not None


def down() -> bool:
    """Stop the sandbox and delete everything in it. Return whether there was a sandbox."""
    with file_lock(_lock_file()):
        existed = is_created()
        _delete()
        return existed


def is_created() -> bool:
    """Whether there is a sandbox, running or stopped."""
    return (sandbox_folder() / "layout.json").exists()


def why_no_node() -> str:
    """Return why this machine cannot run the sandbox's node, and the remedy. Else ''."""
    remedy = isolation.why_not_isolated()
    return "" if remedy and container.find_engine() else remedy


def no_node_notice(layout: Layout) -> str:
    remedy = layout.no_node_remedy or "It was started with --no-node."
    return f"The sandbox has no node, so objects are stored but pods stay Pending. {remedy}"


def _lock_file() -> Path:
    return sandbox_folder().with_name(f".{sandbox_folder().name}.lock")


def _read_sandbox_files() -> tuple[Layout | None, ProcessId | None]:
    layout = supervisor = None
    with suppress(FileNotFoundError):
        layout = Layout.read(sandbox_folder() / "layout.json")
        supervisor = ProcessId.model_validate_json(
            (sandbox_folder() / "supervisor.json").read_bytes()
        )
    return layout, supervisor


def _new_layout(node: bool, policies: bool) -> Layout:
    folder = sandbox_folder()
    if folder.exists() and any(folder.iterdir()):
        raise Invalid(
            f"cannot start the sandbox in {folder}, because that folder contains other files",
            "Set STACKWIRE_SANDBOX to an empty folder.",
        )
    layout = Layout(id=token_hex(4), folder=folder, has_node=False, enforces_policies=policies)
    if node and not _enable_node(layout) and (engine := container.find_engine()):
        layout.container_engine = engine
        layout.has_node = True
        layout.no_node_remedy = ""
    return layout


def _enable_node(layout: Layout) -> bool:
    """Give the layout a node if this machine can run the node directly. Return whether it can."""
    layout.no_node_remedy = isolation.why_not_isolated()
    layout.has_node = not layout.no_node_remedy
    return layout.has_node


def _start(layout: Layout, progress: ProgressCallback) -> Sandbox:
    from stackwire_sandbox.pki import write_credentials

    layout.version = LAYOUT_VERSION
    with ExitStack() as closing:
        # Without a node, the port is released until the API server binds it. Use a random port
        # then, because another sandbox could take a preferred one in that gap.
        wanted = _PREFERRED_PORTS | layout.ports if layout.has_node else {"api": 0}
        listeners = {name: closing.enter_context(listen(port)) for name, port in wanted.items()}
        layout.ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
        layout.save()
        layout.folder.chmod(0o700)
        for marker in (layout.ready_marker, layout.stop_marker, layout.enforcer_marker):
            marker.unlink(missing_ok=True)
        layout.zones.mkdir(exist_ok=True)
        layout.notices.touch()
        if not layout.state_key.exists():
            write_atomically(layout.state_key, StateKey().passphrase.encode(), mode=0o600)
        write_credentials(layout)
        if layout.container_engine or not layout.has_node:
            closing.close()  # The container engine or the API server binds the ports.
            listeners = {}
        with (layout.folder / "supervisor.log").open("w") as log:
            process = (
                container.start(layout, log, progress)
                if layout.container_engine
                else launch.start_supervisor(layout, listeners, log, progress)
            )
    write_atomically(
        layout.folder / "supervisor.json", ProcessId.of(process.pid).model_dump_json().encode()
    )
    return Sandbox(layout, psutil.Process(process.pid))


def _stop() -> None:
    """Kill the sandbox's processes, and release what they have left."""
    layout, supervisor = _read_sandbox_files()
    if layout and layout.container_engine:
        container.stop(layout)
    if supervisor and supervisor.may_own_session():
        kill_session(supervisor.pid)
    if layout and not layout.container_engine:
        isolation.remove_cgroups(layout.cgroups)


def _delete() -> None:
    _stop()
    if layout := _read_sandbox_files()[0]:
        if layout.container_engine:
            container.delete_data(layout)
        isolation.remove_folder(sandbox_folder())
