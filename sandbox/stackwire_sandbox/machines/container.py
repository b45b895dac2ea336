"""One machine: its files, its container and its link to the bridge."""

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
from stackwire_sandbox.layout import MACHINE_RANGE, MACHINES_GATEWAY, Layout
from stackwire_sandbox.machines.system import write_files

# MERGED stackwire_engine.sandbox.machines.runtime_spec: What runc is told of a machine.


_NON_OVERLAY_FOLDERS = ("containerd", "kubelet")
"""Folders of /var/lib that must not lie on an overlay, as they hold overlays themselves."""
_CPU_PERIOD = 100_000
# Those that systemd and a container runtime need. None loads a module, or sets the clock.
_CAPABILITIES = [
    *("AUDIT_WRITE", "BPF", "CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID"),
    *("IPC_LOCK", "IPC_OWNER", "KILL", "MKNOD", "NET_ADMIN", "NET_BIND_SERVICE", "NET_RAW"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_ADMIN", "SYS_CHROOT", "SYS_NICE"),
    *("SYS_PTRACE", "SYSLOG"),
]
# The kernel's settings are made read-only, but for those of the machine's own network.
# Under cgroup v1, systemd would else add a v2 hierarchy, which all the machines would share.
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


def _runtime_spec(
    machine_id: str, name: str, cpus: int, memory: int, shown: dict[str, Path]
) -> dict[str, Any]:
    """Return the container's spec. `shown` has files to put over the kernel's, by their paths."""
    capabilities = [f"CAP_{each}" for each in _CAPABILITIES]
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
            *(_bind(f"/var/lib/{each}", Path(each)) for each in _NON_OVERLAY_FOLDERS),
            *(_bind(target, source, "ro") for target, source in shown.items()),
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


# MERGED stackwire_engine.sandbox.machines.hardware: The files from which programs learn a machine's size. The kernel's own would tell the host's.


_HARDWARE_PATHS = (
    "proc/cpuinfo",
    "proc/meminfo",
    "proc/swaps",
    "sys/devices/system/cpu",
    "sys/devices/system/node",
)


def _write_hardware_files(folder: Path, cpus: int, memory: int) -> dict[str, Path]:
    """Write the files, and return each by the path that it is to be shown at."""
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
    # With no topology: the kubelet would pin pods to the CPUs in one, which the host may lack.
    for number in range(cpus):
        (folder / f"sys/devices/system/cpu/cpu{number}").mkdir(parents=True)
    (folder / "sys/devices/system/node").mkdir()
    write_files(folder, files)
    return {f"/{name}": folder / name for name in _HARDWARE_PATHS if Path("/", name).exists()}


def _as_cpu(description: str, number: int) -> str:
    return (
        re.sub(r"(?m)^(processor|core id)(\s*): [0-9]+", rf"\1\2: {number}", description) + "\n\n"
    )


# MERGED stackwire_engine.sandbox.machines.container: One machine: its files, its container and its link to the bridge.


class MachineSettings(BaseModel):
    """What a machine was ordered with."""

    owner: str
    name: str
    cpus: int
    memory: int
    address: str
    user_key: str


@dataclass(frozen=True)
class MachineContainer:
    """A machine by its id, whether or not it exists."""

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
        """Return that of its systemd, or None if it is stopped."""
        listing = json.loads(self._runc("list", "--format=json")) or []
        running = {each["id"]: each["pid"] for each in listing if each["status"] != "stopped"}
        return running.get(self.id)

    def install(self, settings: MachineSettings, host_key: str) -> None:
        folder = self.folder
        for name in ("root", "changes", "work", *_NON_OVERLAY_FOLDERS):
            (folder / name).mkdir(parents=True)
        (folder / "settings.json").write_text(settings.model_dump_json())
        (folder / "system").symlink_to(self.layout.machine_system)
        # By relative paths, which no comma or colon in the sandbox's own can break.
        layers = "lowerdir=system,upperdir=changes,workdir=work"
        self._run("busybox", "mount", "-t", "overlay", "-o", layers, "overlay", "root")
        (folder / "root").chmod(0o755)
        (folder / "root/etc/ssh/host_key").touch(0o600)
        files = {
            "etc/machine-id": f"{token_hex(16)}\n",
            "etc/hostname": f"{settings.name}\n",
            "etc/hosts": f"127.0.0.1 localhost\n{settings.address} {settings.name}\n",
            "etc/ssh/host_key": host_key,
            "etc/ssh/user_keys": f"{settings.user_key}\n",
            # `nproc` goes by this before it asks the kernel, which is the host's.
            "etc/ssh/cpus.conf": f"SetEnv OMP_NUM_THREADS={settings.cpus}\n",
        }
        write_files(folder / "root", files)
        shown = _write_hardware_files(folder / "hardware", settings.cpus, settings.memory)
        spec = _runtime_spec(self.id, settings.name, settings.cpus, settings.memory, shown)
        (folder / "config.json").write_text(json.dumps(spec))

    def start(self) -> None:
        if self.process_id():
            return
        self.stop()
        self._runc("create", self.id)
        self._link("ADD")
        self._runc("start", self.id)

    def stop(self) -> None:
        """Stop it as a power cut would."""
        if self.process_id():
            # Half-closed sockets would keep its network alive, and answering at its address.
            self._link("DEL")
        self._runc("delete", "--force", self.id)

    def remove(self) -> None:
        self.stop()
        if (self.folder / "root").is_mount():
            self._run("busybox", "umount", "-l", "root")
        shutil.rmtree(self.folder)

    def _link(self, command: Literal["ADD", "DEL"]) -> None:
        """Give it an address and a default route that ends at the bridge, or take those away."""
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
        # Not to a pipe, which a container would inherit and keep open.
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
                raise StackwireError(f"{program}: {output.read().strip()}")
            return output.read()
