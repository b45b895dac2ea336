"""Runs one sandbox machine as a runc container: its files, hardware description and network."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryFile
from typing import Any, Literal

from pydantic import BaseModel

from stackwire import StackwireError
from stackwire_sandbox.isolation import KUBELET_SYSCTLS
from stackwire_sandbox.layout import MACHINE_RANGE, MACHINES_GATEWAY, Layout, write_files

_NON_OVERLAY_FOLDERS = ("containerd", "kubelet")
"""The folders in /var/lib that contain overlay mounts, and so cannot be on an overlay."""
_CPU_PERIOD = 100_000
# The capabilities that systemd and a container runtime need. None allows loading a kernel module or
# setting the clock.
_CAPABILITIES = [
    *("AUDIT_WRITE", "BPF", "CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID"),
    *("IPC_LOCK", "IPC_OWNER", "KILL", "MKNOD", "NET_ADMIN", "NET_BIND_SERVICE", "NET_RAW"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_ADMIN", "SYS_CHROOT", "SYS_NICE"),
    *("SYS_PTRACE", "SYSLOG"),
]
# Makes the kernel settings read-only, except those of the machine's own network. The systemd flag
# stops it from adding a v2 hierarchy under cgroup v1, which all machines would share.
_BOOT = """
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting; do
  name=${setting%=*}
  echo "${setting#*=}" >"/run/${name##*/}"
  mount --bind "/run/${name##*/}" "/proc/sys/$name"
done
mount --make-rshared /
exec /lib/systemd/systemd systemd.legacy_systemd_cgroup_controller=yes
"""

_HARDWARE_PATHS = (
    "proc/cpuinfo",
    "proc/meminfo",
    "proc/swaps",
    "sys/devices/system/cpu",
    "sys/devices/system/node",
)


class MachineSettings(BaseModel):
    """The settings that a sandbox machine was created with."""

    owner: str
    name: str
    cpus: int
    memory: int
    address: str
    user_key: str


@dataclass(frozen=True)
class MachineContainer:
    """A handle on the sandbox machine with this id, which may not exist yet."""

    layout: Layout
    id: str

    @property
    def folder(self) -> Path:
        return self.layout.machines / self.id

    def exists(self) -> bool:
        return self.folder.exists()

    def settings(self) -> MachineSettings:
        return MachineSettings.model_validate_json((self.folder / "settings.json").read_bytes())

    def process_id(self) -> int | None:
        """Return the PID of the machine's systemd, or None if the machine is stopped."""
        listing = json.loads(self._runc("list", "--format=json")) or []
        running = {entry["id"]: entry["pid"] for entry in listing if entry["status"] != "stopped"}
        return running.get(self.id)

    def install(self, settings: MachineSettings, host_key: str) -> None:
        folder = self.folder
        for name in ("root", "changes", "work", *_NON_OVERLAY_FOLDERS):
            (folder / name).mkdir(parents=True)
        (folder / "settings.json").write_text(settings.model_dump_json())
        (folder / "system").symlink_to(self.layout.machine_system)
        self._mount_root()
        (folder / "root").chmod(0o755)
        (folder / "root/etc/ssh/host_key").touch(0o600)
        files = {
            "etc/machine-id": f"{token_hex(16)}\n",
            "etc/hostname": f"{settings.name}\n",
            "etc/hosts": f"127.0.0.1 localhost\n{settings.address} {settings.name}\n",
            "etc/ssh/host_key": host_key,
            "etc/ssh/user_keys": f"{settings.user_key}\n",
            # `nproc` prefers this variable to the kernel's CPU count, which is the host's.
            "etc/ssh/cpus.conf": f"SetEnv OMP_NUM_THREADS={settings.cpus}\n",
        }
        write_files(folder / "root", files)
        hardware = _write_hardware_files(folder / "hardware", settings.cpus, settings.memory)
        spec = _runtime_spec(self.id, settings.name, settings.cpus, settings.memory, hardware)
        (folder / "config.json").write_text(json.dumps(spec))

    def start(self) -> None:
        if self.process_id():
            return
        self.stop()
        self._mount_root()
        self._runc("create", self.id)
        self._link("ADD")
        self._runc("start", self.id)

    def stop(self) -> None:
        """Kill the machine without a clean shutdown."""
        if self.process_id():
            # Half-closed sockets would keep the network namespace alive and answering.
            self._link("DEL")
        self._runc("delete", "--force", self.id)

    def remove(self) -> None:
        self.stop()
        if (self.folder / "root").is_mount():
            self._run("busybox", "umount", "-l", "root")
        shutil.rmtree(self.folder)

    def _mount_root(self) -> None:
        # Use relative paths, because a comma or colon in the sandbox's path would break the option.
        layers = "lowerdir=system,upperdir=changes,workdir=work"
        if not (self.folder / "root").is_mount():
            self._run("busybox", "mount", "-t", "overlay", "-o", layers, "overlay", "root")

    def _link(self, command: Literal["ADD", "DEL"]) -> None:
        """Attach the machine to the bridge with an address and a default route, or detach it."""
        address = f"{self.settings().address}/{ip_network(MACHINE_RANGE).prefixlen}"
        network = {
            "cniVersion": "0.4.0",
            "name": "machines",
            "type": "bridge",
            "bridge": "machines",
            "isDefaultGateway": True,
            "ipam": {
                "type": "static",
                "addresses": [{"address": address, "gateway": MACHINES_GATEWAY}],
            },
        }
        variables = {
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": self.id,
            "CNI_NETNS": f"/proc/{self.process_id()}/ns/net",
            "CNI_IFNAME": "eth0",
            "CNI_PATH": str(self.layout.programs["bridge"].parent),
        }
        self._run("bridge", stdin=json.dumps(network), variables=variables)

    def _runc(self, *args: str) -> str:
        return self._run("runc", "--root=/run/machines", *args)

    def _run(
        self, program: str, *args: str, stdin: str = "", variables: dict[str, str] | None = None
    ) -> str:
        # Write to a file, because a container would inherit a pipe and keep it open.
        with TemporaryFile("w+", dir=self.folder) as output:
            done = subprocess.run(
                [self.layout.programs[program], *args],
                cwd=self.folder,
                env=os.environ | (variables or {}),
                input=stdin.encode(),
                stdout=output,
                stderr=output,
            )
            output.seek(0)
            if done.returncode:
                raise StackwireError(
                    f"{program} failed for the sandbox machine {self.id}: {output.read().strip()}"
                )
            return output.read()


def _runtime_spec(
    machine_id: str, name: str, cpus: int, memory: int, hardware: dict[str, Path]
) -> dict[str, Any]:
    """Return a machine's OCI runtime spec. `hardware` maps /proc and /sys paths to replacements."""
    capabilities = [f"CAP_{capability}" for capability in _CAPABILITIES]
    settings = [f"{setting}={value}" for setting, value in KUBELET_SYSCTLS.items()]
    namespaces = ("pid", "network", "ipc", "uts", "mount", "cgroup")
    return {
        "ociVersion": "1.0.2",
        "hostname": name,
        "root": {"path": "root"},
        "process": {
            "args": ["/bin/sh", "-euc", _BOOT, "boot", *settings],
            "cwd": "/",
            "env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "container=runc"],
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
        },
        "mounts": [
            _mount("/proc", "proc"),
            _mount("/dev", "tmpfs", "mode=755"),
            _mount("/dev/pts", "devpts", "newinstance", "ptmxmode=0666"),
            _mount("/sys", "sysfs", "ro"),
            _mount("/sys/fs/cgroup", "cgroup", "rw"),
            _mount("/run", "tmpfs", "mode=755"),
            *(_bind(f"/var/lib/{folder}", Path(folder)) for folder in _NON_OVERLAY_FOLDERS),
            *(_bind(target, source, "ro") for target, source in hardware.items()),
        ],
        "linux": {
            "cgroupsPath": f"/machine-{machine_id}",
            "namespaces": [{"type": kind} for kind in namespaces],
            "devices": [
                {"path": "/dev/kmsg", "type": "c", "major": 1, "minor": 11, "fileMode": 0o400}
            ],
            "resources": {
                "cpu": {"quota": cpus * _CPU_PERIOD, "period": _CPU_PERIOD},
                "memory": {"limit": memory},
                "devices": [{"allow": True, "access": "rwm"}],
            },
        },
    }


def _mount(target: str, kind: str, *options: str) -> dict[str, Any]:
    return {"destination": target, "type": kind, "source": kind, "options": options}


def _bind(target: str, source: Path, *options: str) -> dict[str, Any]:
    return _mount(target, "bind", "bind", *options) | {"source": str(source)}


def _write_hardware_files(folder: Path, cpus: int, memory: int) -> dict[str, Path]:
    """Write /proc and /sys files that report the machine's CPUs and memory, not the host's.

    Return the files keyed by the path to mount them at.
    """
    first_cpu = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    amounts = dict.fromkeys(("MemTotal", "MemFree", "MemAvailable"), memory // 1024)
    amounts |= dict.fromkeys(("Buffers", "Cached", "SwapTotal", "SwapFree"), 0)
    files = {
        "proc/cpuinfo": "".join(_as_cpu(first_cpu, number) for number in range(cpus)),
        "proc/meminfo": "".join(f"{name}: {amount:>15} kB\n" for name, amount in amounts.items()),
        "proc/swaps": "Filename\tType\tSize\tUsed\tPriority\n",
    }
    for name in ("online", "possible", "present"):
        files[f"sys/devices/system/cpu/{name}"] = f"0-{cpus - 1}\n"
    # Omit the topology: the kubelet would pin pods to CPUs that the host may not have.
    for number in range(cpus):
        (folder / f"sys/devices/system/cpu/cpu{number}").mkdir(parents=True)
    (folder / "sys/devices/system/node").mkdir()
    write_files(folder, files)
    return {f"/{name}": folder / name for name in _HARDWARE_PATHS if Path("/", name).exists()}


def _as_cpu(description: str, number: int) -> str:
    return (
        re.sub(r"(?m)^(processor|core id)(\s*): [0-9]+", rf"\1\2: {number}", description) + "\n\n"
    )
