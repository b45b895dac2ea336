"""Runs the Pulumi CLI, isolated from the user's own Pulumi settings."""

import json
import os
import re
import socket
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from secrets import token_hex
from threading import Thread
from typing import TypeVar
from urllib.parse import parse_qs, urlsplit

import psutil

from stackwire import StackwireError
from stackwire_engine.secrets.age import KEY_VARIABLE
from stackwire_engine.tools.providers import PulumiBinaries

T = TypeVar("T")
RUN_VARIABLE = "STACKWIRE_RUN"
"""Set in every process of a run, so that the next run can kill processes left by a crash."""
BACKEND_VARIABLE = "STACKWIRE_WORKER_BACKEND"
"""Gives the backend's URL to the fork server."""

_SWITCHES = (
    "PULUMI_SKIP_UPDATE_CHECK",
    "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION",
    "PULUMI_DISABLE_REGISTRY_RESOLVE",
    "PULUMI_DIY_BACKEND_DISABLE_CHECKPOINT_BACKUPS",
    "PULUMI_ENABLE_STREAMING_JSON_PREVIEW",
    "PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER",
)
_STACK_LOCK = re.compile(
    r"created by (?P<user>\S*)@(?P<host>\S+) \(pid (?P<pid>\d+)\) at (?P<time>\S+)"
)


class PulumiFailed(StackwireError):
    """The Pulumi CLI exited with an error. `cause` is its error output."""


@dataclass(frozen=True)
class PulumiCli:
    project: str
    url: str
    folder: Path
    """The CLI's private working directory."""
    run_id: str
    tools: tuple[Path, ...] = ()
    """The path of the Pulumi CLI, followed by the paths of its plug-ins."""
    passphrase: str = field(default_factory=token_hex, repr=False)
    bridged: Mapping[str, Path] = field(default_factory=dict)
    """The folder of each bridged Terraform provider, by its path in the bridge's cache."""
    is_durable: bool = True
    """Whether Pulumi stores a checkpoint after every step, and not only at the end."""

    @property
    def is_cloud(self) -> bool:
        return self.url.startswith("http")

    def with_tools(self, binaries: PulumiBinaries) -> "PulumiCli":
        return replace(self, tools=binaries.tools, bridged=binaries.bridged)

    def within(self, folder: Path) -> "PulumiCli":
        """Set up the folder as a Pulumi project, and return a CLI that runs in it."""
        (folder / "home").mkdir(parents=True)
        if self.is_cloud and (
            organization := parse_qs(urlsplit(self.url).query).get("organization")
        ):
            # Without this, each user's default organisation would have its own state and its own
            # lock.
            settings = {"backends": {self._backend_url: {"defaultOrg": organization[0]}}}
            (folder / "home" / "config.json").write_text(json.dumps(settings))
        plugins = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi", "plugins")
        if os.path.isdir(plugins):  # noqa: PTH112 - unlike Path, it does not raise where access is denied.
            (folder / "home" / "plugins").symlink_to(plugins)
        # With every provider already in its cache, the bridge downloads nothing unverified.
        for place, provider in self.bridged.items():
            (folder / "bridged" / place).parent.mkdir(parents=True, exist_ok=True)
            (folder / "bridged" / place).symlink_to(provider)
        inside = replace(self, folder=folder)
        inside.configure({})
        return inside

    def configure(self, settings: Mapping[str, str]) -> None:
        """Write `Pulumi.yaml`, with these settings for the default providers."""
        config = {name: {"value": value} for name, value in settings.items()}
        (self.folder / "Pulumi.yaml").write_text(
            json.dumps({"name": self.project, "runtime": "python", "config": config})
        )

    def start(self, *args: str, own_group: bool = False) -> "subprocess.Popen[str]":
        return subprocess.Popen(
            [self.tools[0], "--non-interactive", "--color=never", *args],
            cwd=self.folder,
            env=self._environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            process_group=0 if own_group else None,
        )

    def start_program(self, stack: str, address: str, *args: str) -> "subprocess.Popen[str]":
        """Start a command, such as `up`, on the program that is served at `address`."""
        flags = f"--stack={stack}", f"--client={address}", "--exec-kind=auto.inline", "--json"
        return self.start(*args, *flags)

    @staticmethod
    def follow(
        process: "subprocess.Popen[str]", on_event: Callable[[str], None]
    ) -> tuple[int, str]:
        """Pass on each line of output. Return the exit status and the error output."""
        assert process.stdout and process.stderr  # noqa: PT018
        stderr: list[str] = []
        reader = Thread(target=stderr.extend, args=[process.stderr], daemon=True)
        reader.start()
        for line in process.stdout:
            on_event(line)
        status = process.wait()
        reader.join(1)  # A provider that outlives the CLI keeps the pipe open.
        return status, "".join(stderr)

    def run(self, *args: str, stdin: str = "", seconds: int = 300) -> str:
        # Use a separate process group, so that Ctrl-C in the terminal does not interrupt a write.
        with self.start(*args, own_group=True) as process:
            try:
                output, errors = process.communicate(stdin, timeout=seconds)
            except subprocess.TimeoutExpired:
                raise PulumiFailed(
                    f"the state backend {self.url} did not answer within {seconds}s",
                    "Check that the backend is running and reachable.",
                ) from None
            finally:
                process.kill()
        if process.returncode:
            raise PulumiFailed(
                errors.strip().removeprefix("error: "), f"Check the backend {self.url}."
            )
        return output

    def retry_after_stale_lock(
        self, stack: str, operation: Callable[[], T], notify: Callable[[str], None]
    ) -> T:
        """Run a Pulumi operation. If a dead local process locked the stack, unlock and retry."""
        try:
            return operation()
        except PulumiFailed as error:
            holders = list(_STACK_LOCK.finditer(error.cause))
            if not holders:
                raise
        for holder in holders:
            if holder["host"] != socket.gethostname() or _is_running(int(holder["pid"])):
                who = "{user}@{host} (pid {pid}) since {time}".format_map(holder.groupdict())
                remedy = "Wait for that process to finish. If it is dead, run `stackwire unlock`."
                raise StackwireError(f"the stack {stack} is locked by {who}", remedy)
        self.run("cancel", "--yes", f"--stack={stack}")
        notify(
            f"Cleared the lock on the stack {stack}: its holder, pid {holders[0]['pid']}, is dead."
        )
        return operation()

    @property
    def _backend_url(self) -> str:
        if self.url.startswith("file:"):
            # Pulumi does not write its `.attrs` files atomically, and an empty one makes the stack
            # unreadable.
            return f"{self.url}?metadata=skip"
        return re.sub(r"/?\?organization=[^&]*$", "", self.url) if self.is_cloud else self.url

    def _environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name == "PULUMI_ACCESS_TOKEN"
            or not (name.startswith("PULUMI_") or name == KEY_VARIABLE)
        }
        if self.url.startswith("postgres"):
            # Pulumi's listing of stacks deadlocks with more readers than database connections.
            inherited["PULUMI_DIY_BACKEND_PARALLEL"] = "1"
        if not self.is_durable:
            inherited["PULUMI_SKIP_CHECKPOINTS"] = "true"
        path = [
            *(str(tool.parent) for tool in reversed(self.tools)),
            os.environ.get("PATH", os.defpath),
        ]
        return (
            inherited
            | dict.fromkeys(_SWITCHES, "true")
            | {
                RUN_VARIABLE: self.run_id,
                "PULUMI_BACKEND_URL": self._backend_url,
                "TMPDIR": str(self.folder),
                "PULUMI_CONFIG_PASSPHRASE": self.passphrase,
                "PULUMI_HOME": str(self.folder / "home"),
                "PULUMI_DYNAMIC_TF_PLUGIN_CACHE_DIR": str(self.folder / "bridged"),
                "PATH": os.pathsep.join(path),
                # These processes are short-lived: less garbage collection saves a fifth of their
                # time.
                "GOGC": "400",
            }
        )


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
