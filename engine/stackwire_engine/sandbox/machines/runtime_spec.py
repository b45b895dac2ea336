"""What runc is told of a machine."""

from pathlib import Path
from typing import Any

from stackwire_engine.sandbox.isolation import KUBELET_SYSCTLS

OWN_DISKS = ("containerd", "kubelet")
"""Folders of /var/lib that must not lie on an overlay, as they hold overlays themselves."""
_PERIOD = 100_000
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


def spec_for(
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
            *(_bind(f"/var/lib/{each}", Path(each)) for each in OWN_DISKS),
            *(_bind(target, source, "ro") for target, source in shown.items()),
        ],
        "linux": {
            "cgroupsPath": f"/machine-{machine_id}",
            "namespaces": [{"type": kind} for kind in namespaces],
            "devices": [
                {"path": "/dev/kmsg", "type": "c", "major": 1, "minor": 11, "fileMode": 0o400}
            ],
            "resources": {
                "cpu": {"quota": cpus * _PERIOD, "period": _PERIOD},
                "memory": {"limit": memory},
                "devices": [{"allow": True, "access": "rwm"}],
            },
        },
    }


def _mount(target: str, kind: str, *options: str) -> dict[str, Any]:
    return {"destination": target, "type": kind, "source": kind, "options": options}


def _bind(target: str, source: Path, *options: str) -> dict[str, Any]:
    return _mount(target, "bind", "bind", *options) | {"source": str(source)}
