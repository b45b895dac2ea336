"""Starts the Pulumi CLI, with nothing left to the user's own Pulumi settings."""

import json
import os
import re
import socket
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from secrets import token_hex
from typing import TypeVar
from urllib.parse import parse_qs, urlsplit

import psutil

from stackwire import StackwireError
from stackwire_engine.secrets.age import KEY_VARIABLE
from stackwire_engine.tools.providers import PulumiBinaries

T = TypeVar("T")
RUN_VARIABLE = "STACKWIRE_RUN"
"""Marks every process of a run, so that the next one can end what a kill left over."""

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
    """The CLI ended with an error, which is the cause."""


@dataclass(frozen=True)
class PulumiCli:
    project: str
    url: str
    folder: Path
    """A private folder, in which the CLI runs."""
    run_id: str
    tools: tuple[Path, ...] = ()
    """The CLI itself, then its plug-ins."""
    passphrase: str = field(default_factory=token_hex, repr=False)
    bridged: Mapping[str, Path] = field(default_factory=dict)
    """The folder of each provider that the bridge runs, by its place in the bridge's cache."""

    @property
    def is_cloud(self) -> bool:
        return self.url.startswith("http")

    def with_tools(self, binaries: PulumiBinaries) -> "PulumiCli":
        return replace(self, tools=binaries.tools, bridged=binaries.bridged)

    def within(self, folder: Path) -> "PulumiCli":
        """Make the folder a Pulumi project, and run there."""
        (folder / "home").mkdir(parents=True)
        if self.is_cloud and (
            organization := parse_qs(urlsplit(self.url).query).get("organization")
        ):
            # Each user has a default of their own, and with it would have their own state and their
            # own lock.
            settings = {"backends": {self._backend_url: {"defaultOrg": organization[0]}}}
            (folder / "home" / "config.json").write_text(json.dumps(settings))
        plugins = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi", "plugins")
        if os.path.isdir(plugins):  # noqa: PTH112 - unlike Path, it does not raise where access is denied.
            (folder / "home" / "plugins").symlink_to(plugins)
        # With each in its cache, the bridge downloads nothing that has not been checked.
        for place, provider in self.bridged.items():
            (folder / "bridged" / place).parent.mkdir(parents=True, exist_ok=True)
            (folder / "bridged" / place).symlink_to(provider)
        inside = replace(self, folder=folder)
        inside.configure({})
        return inside

    def configure(self, settings: Mapping[str, str]) -> None:
        """Write the project's file, with settings for default providers."""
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

    def run(self, *args: str, stdin: str = "", seconds: int = 300) -> str:
        # In a group of its own, so that Ctrl-C at the terminal does not cut a write short.
        with self.start(*args, own_group=True) as process:
            try:
                output, errors = process.communicate(stdin, timeout=seconds)
            except subprocess.TimeoutExpired:
                raise PulumiFailed(
                    f"the backend {self.url} did not answer", "Check that it is up."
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
        """Do something that takes Pulumi's own lock on the stack, which a killed CLI leaves."""
        try:
            return operation()
        except PulumiFailed as error:
            holders = list(_STACK_LOCK.finditer(error.cause))
            if not holders:
                raise
        for holder in holders:
            if holder["host"] != socket.gethostname() or _is_running(int(holder["pid"])):
                who = "{user}@{host} (pid {pid}) since {time}".format_map(holder.groupdict())
                remedy = "Wait for it. If it is gone for good, run `stackwire unlock`."
                raise StackwireError(f"the stack {stack} is locked by {who}", remedy)
        self.run("cancel", "--yes", f"--stack={stack}")
        notify(
            f"Cleared the lock on the stack {stack}: its holder, pid {holders[0]['pid']}, is dead."
        )
        return operation()

    @property
    def _backend_url(self) -> str:
        if self.url.startswith("file:"):
            # Pulumi's side files are not written in one step, and an empty one makes the stack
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
            # With more readers than its pool has connections, Pulumi's listing of stacks deadlocks.
            inherited["PULUMI_DIY_BACKEND_PARALLEL"] = "1"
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
                # These processes are short-lived: collecting less saves a fifth of their time.
                "GOGC": "400",
            }
        )


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
