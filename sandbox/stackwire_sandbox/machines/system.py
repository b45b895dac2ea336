"""Builds the base file system of the sandbox's machines: a minimal copy of the host's distribution.

Like a cloud VM image, it has no container runtime and no Kubernetes.
"""

import hashlib
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from stackwire_engine.tools.sources import (
    Debian,
    ProgressCallback,
    SourceUnavailable,
    ToolSource,
    run_step,
)
from stackwire_engine.tools.tool import Tool
from stackwire_sandbox.images import registry_hosts
from stackwire_sandbox.layout import MACHINES_FETCHER, MACHINES_GATEWAY, write_files

_INSTALLED = "systemd,openssh-server,sudo,curl,ca-certificates,iproute2,procps,mount"
_INSTALLABLE = "haproxy iptables conntrack"
"""The packages that apt can install from a local folder, as machines have no internet access."""
_PACKAGES = "srv/packages"
_HOOKS = (
    'chroot "$1" useradd --create-home --shell /bin/bash --password "*" stackwire',
    f'chroot "$1" apt-get -qq install --download-only --no-install-recommends {_INSTALLABLE}',
    f'mkdir -p "$1/{_PACKAGES}" && mv "$1"/var/cache/apt/archives/*.deb "$1/{_PACKAGES}"',
)
_UNITS = "usr/lib/systemd/system"
_FILES = {
    f"{_UNITS}/default.target": "[Unit]\nWants=multi-user.target\n",
    f"{_UNITS}/multi-user.target": "[Unit]\nWants=sshd.service\n",
    **{f"{_UNITS}/{name}.target": "[Unit]\n" for name in ("sysinit", "basic", "shutdown")},
    f"{_UNITS}/sshd.service": (
        "[Service]\nExecStart=/usr/sbin/sshd -D\nRuntimeDirectory=sshd\n"
        "KillMode=process\nRestart=always\n"
    ),
    f"{_UNITS}/service.d/log.conf": "[Service]\nStandardOutput=append:/var/log/services.log\n",
    # The default key exchange costs a tenth of a second of CPU for each SSH command.
    "etc/ssh/sshd_config": (
        "HostKey /etc/ssh/host_key\nAuthorizedKeysFile /etc/ssh/user_keys\n"
        "PasswordAuthentication no\nKexAlgorithms curve25519-sha256\nInclude /etc/ssh/cpus.conf\n"
    ),
    "etc/sudoers.d/stackwire": (
        "Defaults env_keep += OMP_NUM_THREADS\nstackwire ALL=(ALL) NOPASSWD: ALL\n"
    ),
    "etc/resolv.conf": f"nameserver {MACHINES_GATEWAY}\n",
    "etc/apt/sources.list": f"deb [trusted=yes] file:/{_PACKAGES} ./\n",
    **{
        f"etc/containerd/certs.d/{name}": text
        for name, text in registry_hosts(MACHINES_FETCHER).items()
    },
}
_MMDEBSTRAP = Tool("mmdebstrap", ("--version",), ("0.8", "2"), (Debian(("mmdebstrap",)),))


@dataclass(frozen=True)
class _Bootstrap(ToolSource):
    origin = "the distribution's packages"

    @property
    def folder_name(self) -> str:
        recipe = repr((_INSTALLED, _HOOKS, _FILES, _suite()))
        return f"machine-system-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"

    def program(self, folder: Path, name: str) -> Path:
        return folder / "root"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        if not (_suite() and shutil.which("apt-get")):
            raise SourceUnavailable("the host runs neither Debian nor Ubuntu")
        # The folder will contain setuid programs, which other users must not be able to run.
        staging.chmod(0o700)
        root = staging / "root"
        command = [
            # Use a separate mount namespace, so that an interruption leaves nothing mounted.
            *("unshare", "--mount", str(_MMDEBSTRAP.ensure(progress).path)),
            *("--variant=apt", f"--include={_INSTALLED}", "--dpkgopt=force-unsafe-io"),
            *(f"--customize-hook={hook}" for hook in _HOOKS),
        ]
        progress("installing, which takes a minute the first time")
        run_step([*command, _suite(), root], staging)
        _index_packages(root / _PACKAGES)
        # Remove the distribution's systemd units, because some would change the host's kernel.
        for name in (_UNITS, f"{_UNITS}-generators", "etc/systemd/system", "etc/init.d"):
            shutil.rmtree(root / name, ignore_errors=True)
            (root / name).mkdir()
        for key in root.glob("etc/ssh/ssh_host_*"):
            key.unlink()
        (root / "etc/resolv.conf").unlink(missing_ok=True)
        write_files(root, _FILES)


MACHINE_SYSTEM = Tool(
    "the base system of sandbox machines",
    (),
    None,
    (_Bootstrap(),),
    "The sandbox can create machines only on Debian and Ubuntu, and needs their package servers.",
)


def _suite() -> str:
    release = platform.freedesktop_os_release()
    return release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME", "")


def _index_packages(folder: Path) -> None:
    entries = []
    for package in sorted(folder.glob("*.deb")):
        # apt encodes a version's colon as %3a in file names, but would decode it in the index.
        file = package.rename(package.with_name(package.name.replace("%", "")))
        content = file.read_bytes()
        entries.append(
            run_step(["dpkg-deb", "--field", file], folder)
            + f"Filename: ./{file.name}\nSize: {len(content)}\n"
            + f"SHA256: {hashlib.sha256(content).hexdigest()}\n"
        )
    (folder / "Packages").write_text("\n".join(entries))
