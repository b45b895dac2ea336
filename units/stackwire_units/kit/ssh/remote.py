"""Runs commands on a server with the system's `ssh`, and claims what those commands install.

Values are passed as quoted arguments or on standard input.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from stackwire import Claim, Late, Ownership, StackwireError, Terminal, when_known
from stackwire.compute import Compute, ComputeDriver
from stackwire.document.files import private_files
from stackwire.ssh import Server
from stackwire_units.kit.drivers import driver_class

_SSH_FAILED = 255
_OPTIONS = {
    "IdentityFile": "${STACKWIRE_SSH_KEY}",
    "IdentitiesOnly": "yes",
    "IdentityAgent": "none",
    "BatchMode": "yes",
    "HostKeyAlias": "server",
    "KnownHostsCommand": "/usr/bin/env printenv STACKWIRE_SSH_HOST",
    "UserKnownHostsFile": "none",
    "GlobalKnownHostsFile": "none",
    "StrictHostKeyChecking": "yes",
    "ConnectTimeout": "10",
    "ServerAliveInterval": "10",
    "LogLevel": "ERROR",
}
_WRITE = (
    'umask 077 && mkdir -p "${1%/*}" && cat > "$1.new" && chmod "$2" "$1.new" && mv "$1.new" "$1"'
)
_SYSTEM = """
[ ! -e /etc/os-release ] || . /etc/os-release
echo "${ID:-}|${VERSION_ID:-}|${PRETTY_NAME:-}"
"""
_OLDEST_SYSTEMS = {"debian": 12, "ubuntu": 22}
# cloud-init holds apt's locks during the first boot. An interrupted install must be finished first.
_INSTALL = """
missing=
for each; do
  [ "$(dpkg-query -Wf '${db:Status-Status}' "$each" 2>/dev/null)" = installed ] ||
    missing="$missing $each"
done
[ -n "$missing" ] || exit 0
! command -v cloud-init >/dev/null || cloud-init status --wait >/dev/null || true
export DEBIAN_FRONTEND=noninteractive
apt="apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3"
for try in 1 2 3; do
  if log=$({
    dpkg --configure -a || true
    $apt update || true
    $apt install --no-install-recommends $missing
  } 2>&1); then exit 0; fi
  [ $try = 3 ] || sleep 10
done
echo "$log" >&2
exit 1
"""


class Unreachable(StackwireError):
    """The server cannot be reached over SSH."""


class HostKeyMismatch(StackwireError):
    """The machine at the server's address does not have the pinned SSH host key."""


def server_terminal(server: Server) -> Terminal:
    """Return a terminal on the server, for `Context.terminal`."""
    env: dict[str, Any] = {
        "STACKWIRE_SSH_KEY": server.key,
        "STACKWIRE_SSH_HOST": when_known("server {}".format, server.host_key),
    }
    return Terminal(
        env=env,
        prefix=_ssh_command(server, "-T"),
        tty_prefix=_ssh_command(server, "-t"),
        joins_command=True,
    )


def is_reachable_yet(server: Server) -> bool:
    """Whether the server's address and SSH keys are known, so that a connection can be attempted.

    They are unknown offline, and in a preview of a server that does not exist yet.
    """
    late: list[Late[Any]] = [
        server.endpoint.host,
        server.endpoint.port,
        server.host_key,
        server.address,
    ]
    return server.key.is_issued and all(isinstance(value, str | int) for value in late)


@dataclass(frozen=True)
class Remote:
    """Runs commands on a server over SSH. Arguments are quoted, so no shell interprets them."""

    server: Server
    on_wait: Callable[[], None] = lambda: None
    """A callback that is called twice a second while a command runs.

    It may raise to stop waiting.
    """

    def run(self, *command: str, stdin: str = "") -> str:
        """Run a command as root, and return its output."""
        return self.run_as_user(
            *(() if self.server.user == "root" else ("sudo", "-n", "--")), *command, stdin=stdin
        )

    def script(self, text: str, *arguments: str, stdin: str = "") -> str:
        """Run a shell script as root, and return its output.

        `text` must be a constant. Pass variable values as `arguments`, which become `$1` and so on.
        """
        return self.run("sh", "-euc", text, "sh", *arguments, stdin=stdin)

    def read(self, path: str) -> str | None:
        """Return a file's text, or None if it is missing or empty."""
        return self.script('[ ! -e "$1" ] || cat "$1"', path) or None

    def write(self, path: str, content: str, mode: str = "600") -> None:
        """Replace a file atomically, and create its folder if necessary."""
        self.script(_WRITE, path, mode, stdin=content)

    def require(self, *programs: str) -> None:
        """Raise unless all these commands are installed on the server."""
        listing = self.script(
            'for each; do command -v "$each" >/dev/null || echo "$each"; done', *programs
        )
        if missing := listing.split():
            raise StackwireError(
                f"{self.server.name} lacks {', '.join(missing)}",
                "Install the missing commands on the server, and run again.",
            )

    def require_preparable(self) -> None:
        """Raise unless the server runs a Debian or Ubuntu version that `install` supports."""
        found = self.run_as_user("sh", "-c", _SYSTEM).splitlines()[-1]
        system, version, name = found.split("|", 2)
        major = version.partition(".")[0]  # Debian's testing has no version.
        if system not in _OLDEST_SYSTEMS or (major and int(major) < _OLDEST_SYSTEMS[system]):
            raise StackwireError(
                f"{self.server.name} runs {name or system or 'an unknown system'}, "
                "and only a recent Debian or Ubuntu can be prepared",
                "Use Debian 12, Ubuntu 22.04 or a later one. On an existing server, you can also "
                "install the required packages yourself, and leave `prepare` off.",
            )

    def install(self, *packages: str) -> None:
        """Install these apt packages on the server, unless they are already installed."""
        self.require_preparable()
        self.script(_INSTALL, *packages)

    def run_as_user(self, *command: str, stdin: str = "") -> str:
        """Run a command as the SSH user, without sudo, and return its output."""
        server = self.server
        with (
            tempfile.TemporaryDirectory() as folder,
            private_files(Path(folder), {"key": server.key.read()}),
        ):
            env = os.environ | {
                "STACKWIRE_SSH_KEY": f"{folder}/key",
                "STACKWIRE_SSH_HOST": f"server {server.host_key}",
            }
            status, output, errors = self._complete(
                [*map(str, _ssh_command(server, "-T")), shlex.join(command)], env, stdin
            )
        if status == _SSH_FAILED:
            raise _ssh_failure(server, errors)
        if status and errors.startswith("sudo:"):
            raise StackwireError(
                f"on {server.name}: {errors.strip()}",
                f"Let {server.user} use sudo with no password.",
            )
        if status:
            raise StackwireError(
                "\n  ".join([f"on {server.name}:", *(errors or output).strip().splitlines()[-15:]])
            )
        return output

    def _complete(self, argv: list[str], env: dict[str, str], stdin: str) -> tuple[int, str, str]:
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                argv, env=env, stdin=pipe, stdout=pipe, stderr=pipe, text=True, errors="replace"
            )
        except FileNotFoundError:
            raise StackwireError(
                "there is no `ssh` on PATH", "Install OpenSSH's client, 8.5 or later."
            ) from None
        unsent: str | None = stdin
        with process:
            try:
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        output, errors = process.communicate(unsent, timeout=0.5)
                        return process.returncode, output, errors
                    unsent = None
                    self.on_wait()
            finally:
                process.kill()


def driver_of(compute: Compute) -> ComputeDriver:
    driver: type[ComputeDriver] = driver_class(compute.driver)
    return driver(compute)


def is_compute_deployed(compute: Compute) -> bool:
    """Whether the location for machines exists. It does not in a preview of a new network."""
    return all(isinstance(value, str) for value in compute.place.values())


class ServerMark(NamedTuple):
    """The ownership marker that is stored with something installed on a server."""

    owner: str
    server_id: str


class ServerClaim(Claim):
    """The base class of claims on software or files that a program installs over SSH."""

    needs_refresh = True
    server: Server

    def is_server_gone(self) -> bool:
        """Whether the graph created the server, and its cloud provider has since deleted it."""
        compute = self.server.compute
        if not (compute and is_compute_deployed(compute) and is_reachable_yet(self.server)):
            return False
        machine = driver_of(compute).find(self.server.id)
        return machine is None or machine.state == "going"

    def ownership(self, owner: str) -> Ownership:
        if self.is_server_gone():
            return Ownership.ABSENT
        try:
            mark = self.mark(Remote(self.server)) if is_reachable_yet(self.server) else None
        except HostKeyMismatch:
            # The server's own instance has accepted the new host key, so the old machine is gone.
            mark = None
        if mark is None:
            return Ownership.ABSENT
        return Ownership.OURS if mark.owner == owner else Ownership.FOREIGN

    def remove(self) -> None:
        if self.is_server_gone():
            return
        # A machine accepted as rebuilt has a new id, and a claim with that id may have adopted this
        # installation.
        mark = self.mark(Remote(self.server))
        if mark is None or mark.server_id == self.server.id:
            self.take_down()

    @abstractmethod
    def mark(self, remote: Remote) -> ServerMark | None:
        """Read the installation's ownership marker from the server.

        None if nothing is installed.
        """

    @abstractmethod
    def take_down(self) -> None:
        """Uninstall the claimed software or files from the server."""


def _ssh_command(server: Server, tty_flag: str) -> list[Late[str]]:
    options = [f"-o{name}={value}" for name, value in _OPTIONS.items()]
    endpoint = server.endpoint
    if proxy := server.proxy:
        script = Path(__file__).with_name("proxy_command.py")
        command = shlex.join([sys.executable, "-IS", str(script), str(proxy.host), str(proxy.port)])
        options += [f"-oProxyCommand={command.replace('%', '%%')} %h:%p", "-oProxyUseFdpass=yes"]
    return [
        "ssh",
        "-Fnone",
        tty_flag,
        *options,
        "-l",
        server.user,
        "-p",
        when_known(str, endpoint.port),
        "--",
        endpoint.host,
    ]


def _ssh_failure(server: Server, errors: str) -> StackwireError:
    where = f"{server.name} ({server.user}@{server.endpoint})"
    if "Host key verification failed" in errors:
        remedy = (
            "If the server was reinstalled, update `host_key`. If not, a different machine is "
            "answering at the server's address."
        )
        return HostKeyMismatch(f"{where} does not have the pinned host key", remedy)
    if "Permission denied" in errors:
        return StackwireError(
            f"{where} does not accept the key", "Check `user`, and that `key` has no passphrase."
        )
    lines = [line for line in errors.strip().splitlines() if not line.startswith("proxy dialer")]
    detail = lines[-1:] or ["the connection was lost"]
    return Unreachable(
        f"{where} cannot be reached: {detail[0]}",
        "Check the server and the network, then run again.",
    )
