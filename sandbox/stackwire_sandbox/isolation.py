"""Isolates the sandbox's node in its own Linux namespaces and cgroups (v1 or v2).

The node has no route out, and does not write to the host's files or kernel settings. For an
ordinary user, the node runs in a user namespace, and stays in the user's cgroup.
"""

import ctypes
import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from stackwire import StackwireError
from stackwire.document.files import write_atomically
from stackwire_sandbox.layout import BALANCER_RANGE, NODE_IP, NODE_NAME, SERVICE_RANGE, Layout

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_NEEDED_CONTROLLERS = {"cpu", "memory", "pids"}

_MOUNTS = 0x20000
_CGROUP = 0x2000000
_UTS = 0x4000000
_IPC = 0x8000000
_PID = 0x20000000
_NET = 0x40000000
_READ_ONLY = 1
_REMOUNT = 0x20
_BIND = 0x1000
_RECURSIVE = 0x4000
_PRIVATE = 1 << 18
_SHARED = 1 << 20
_DETACH = 2
_SET_PARENT_DEATH_SIGNAL = 1

# The kubelet would write these settings to the host's kernel. To prevent that, files that already
# contain the values are mounted over them.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
USER_NAMESPACE = ("unshare", "--user", "--map-auto", "--map-root-user")
"""Runs a command as root of a new user namespace that also has the user's subordinate ids."""
_APPARMOR_RESTRICTION = "kernel.apparmor_restrict_unprivileged_userns"


def why_not_isolated() -> str:
    """Return why this process cannot create the node's namespaces, and the remedy. Else ''."""
    if sys.platform != "linux":
        return "Pods need Linux. Install and start Docker Desktop, or run `podman machine start`."
    if not shutil.which("unshare"):
        return "The program `unshare` is missing. Run `sudo apt install util-linux`."
    prefix = USER_NAMESPACE if os.geteuid() else ("unshare",)
    probe = [*prefix, "--net", "--pid", "--fork", "--mount-proc", "true"]
    done = subprocess.run(probe, capture_output=True, text=True)
    if done.returncode == 0:
        return ""
    restriction = Path("/proc/sys", *_APPARMOR_RESTRICTION.split("."))
    user = getpass.getuser()
    if os.geteuid() and not shutil.which("newuidmap"):
        return "The program `newuidmap` is missing. Run `sudo apt install uidmap`."
    if "/etc/sub" in done.stderr:
        ids = "1000000-1065535"
        return (
            f"The user {user} has no subordinate ids. Run "
            f"`sudo usermod --add-subuids {ids} --add-subgids {ids} {user}`."
        )
    if restriction.exists() and restriction.read_text().strip() == "1":
        return f"AppArmor restricts user namespaces. Run `sudo sysctl {_APPARMOR_RESTRICTION}=0`."
    cause = done.stderr.strip().partition("\n")[0]
    return f"Namespaces cannot be created ({cause}). Install and start Docker or Podman."


def is_real_root() -> bool:
    """Whether this process is the machine's root, and not only the root of a user namespace."""
    return os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split()[2] == str(2**32 - 1)


def become_isolated_init(layout: Layout) -> None:
    """Fork into new namespaces. Returns only in the child, which is PID 1 there.

    All processes in the namespaces end when that child exits.
    """
    _join_cgroups(layout.cgroups)
    _libc("unshare", _MOUNTS | _UTS | _IPC | _PID | _NET | (_CGROUP if layout.cgroups else 0))
    if layout.cgroups:
        delegate_controllers(layout.cgroups[0])
    if child := os.fork():
        write_atomically(layout.init_pid_file, str(child).encode())
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    _libc("prctl", _SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
    _mount(None, "/", flags=_RECURSIVE | _PRIVATE)
    _mount("proc", "/proc", "proc")
    _mount_private_folders(layout.data)
    if not layout.is_rootless:  # A user namespace cannot change the host's kernel anyway.
        _mount_own_sys()
        _protect_sysctls(layout.data / "sysctl")
    _mount(None, "/", flags=_RECURSIVE | _SHARED)
    socket.sethostname(NODE_NAME)
    _set_up_network(layout.programs["busybox"])


def enter_network(layout: Layout) -> None:
    """Move this process into the node's network namespace, and use the cluster's DNS."""
    for name in ("user", "net"):
        namespace = Path("/proc", layout.init_pid_file.read_text(), "ns", name)
        if not namespace.samefile(f"/proc/self/ns/{name}"):
            with namespace.open() as file:
                _libc("setns", file.fileno(), 0)
    _libc("unshare", _MOUNTS)
    _mount(None, "/", flags=_RECURSIVE | _PRIVATE)
    if Path("/etc/resolv.conf").exists():
        _mount(layout.data / "resolv.conf", "/etc/resolv.conf", flags=_BIND)


def remove_folder(folder: Path) -> None:
    """Delete a folder, including the files that pods created under the user's subordinate ids."""
    try:
        shutil.rmtree(folder)
    except PermissionError:
        command = [*USER_NAMESPACE, "rm", "-rf", "--", str(folder)]
        if subprocess.run(command, capture_output=True).returncode:
            raise


def choose_cgroups(name: str, membership: str, root: Path = _CGROUP_ROOT) -> list[Path]:
    """Return the cgroup paths to create for the sandbox.

    The paths are as close to the caller's cgroup as possible, so that its limits still apply.
    """
    own = _cgroup_hierarchies(membership)
    if not _is_cgroup_v2(root):
        parents = (
            root / _cgroup_mount_name(controllers) / group for controllers, group in own.items()
        )
        return [parent / name for parent in parents if parent.is_dir()]
    # In cgroup v2, a group that contains processes cannot delegate controllers.
    for parent in (root / own[""], *(root / own[""]).parents):
        if (
            parent.is_relative_to(root)
            and set((parent / "cgroup.subtree_control").read_text().split()) >= _NEEDED_CONTROLLERS
        ):
            return [parent / name]
    # systemd enables a controller only once a unit needs it. The root cgroup can always delegate.
    with suppress(OSError):
        if set((root / "cgroup.controllers").read_text().split()) >= _NEEDED_CONTROLLERS:
            _enable_controllers(root, _NEEDED_CONTROLLERS)
            return [root / name]
    raise StackwireError(
        "the sandbox's node needs the cpu, memory and pids cgroup controllers, but no parent "
        "cgroup delegates them",
        "To start only the control plane, run `stackwire sandbox up --no-node`.",
    )


def delegate_controllers(group: Path = _CGROUP_ROOT) -> None:
    """Move a v2 cgroup's only process to a leaf, so that child groups can use the controllers."""
    if _is_cgroup_v2():
        leaf = group / "supervisor"
        leaf.mkdir()
        (leaf / "cgroup.procs").write_text(str(os.getpid()))
        _enable_controllers(group, (group / "cgroup.controllers").read_text().split())


def remove_cgroups(groups: list[Path]) -> None:
    deadline = time.monotonic() + 20
    while left := [group for group in groups if group.exists()]:
        if time.monotonic() > deadline:
            raise StackwireError(
                f"cannot remove the sandbox's cgroup {left[0]}, because it is still in use",
                "Try again in a moment.",
            )
        for group in left:
            for folder, _, _ in os.walk(group, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()
        time.sleep(0.05)


def filters_bridged_traffic() -> bool:
    setting = Path("/proc/sys/net/bridge/bridge-nf-call-iptables")
    return setting.exists() and setting.read_text().strip() == "1"


def _enable_controllers(group: Path, controllers: Iterable[str]) -> None:
    (group / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def _is_cgroup_v2(root: Path = _CGROUP_ROOT) -> bool:
    return (root / "cgroup.controllers").exists()


def _cgroup_hierarchies(membership: str) -> dict[str, str]:
    """Parse the text of /proc/self/cgroup into each hierarchy's cgroup path, by controllers."""
    rows = (line.split(":", 2) for line in membership.splitlines())
    return {controllers: group.lstrip("/") for _, controllers, group in rows}


def _cgroup_mount_name(controllers: str) -> str:
    return controllers.removeprefix("name=") or "unified"


def _join_cgroups(groups: list[Path]) -> None:
    for group in groups:
        group.mkdir()
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if not _is_cgroup_v2() and (group / setting).exists():
                (group / setting).write_text((group.parent / setting).read_text())
        (group / "cgroup.procs").write_text(str(os.getpid()))


def _mount_private_folders(folder: Path) -> None:
    resolv_conf = folder / "resolv.conf"
    resolv_conf.write_text(
        f"nameserver {NODE_IP}\nsearch default.svc.cluster.local svc.cluster.local\n"
    )
    if Path("/etc/resolv.conf").exists():
        _mount(resolv_conf, "/etc/resolv.conf", flags=_BIND)
    _mount("tmpfs", "/run", "tmpfs")
    for name in ("var/lib", "var/log"):
        (folder / name).mkdir(parents=True, exist_ok=True)
        _mount(folder / name, f"/{name}", flags=_BIND)


def _mount_own_sys() -> None:
    unified = _is_cgroup_v2()
    mounted = {path.name for path in _CGROUP_ROOT.iterdir()}
    _libc("umount2", b"/sys", _DETACH)
    _mount("sysfs", "/sys", "sysfs", _READ_ONLY)
    if unified:
        _mount("cgroup2", _CGROUP_ROOT, "cgroup2")
        return
    _mount("tmpfs", _CGROUP_ROOT, "tmpfs")
    for controllers in _cgroup_hierarchies(Path("/proc/self/cgroup").read_text()):
        target = _CGROUP_ROOT / _cgroup_mount_name(controllers)
        if controllers and target.name in mounted:
            target.mkdir()
            _mount(
                "cgroup",
                target,
                "cgroup",
                data=f"none,{controllers}" if "=" in controllers else controllers,
            )
            for alias in controllers.split(",") if "," in controllers else ():
                target.with_name(alias).symlink_to(target.name)


def _protect_sysctls(folder: Path) -> None:
    _mount("/proc/sys", "/proc/sys", flags=_BIND)
    # Network settings belong to the namespace, so they stay writable.
    _mount("/proc/sys/net", "/proc/sys/net", flags=_BIND)
    _mount(None, "/proc/sys", flags=_REMOUNT | _BIND | _READ_ONLY)
    folder.mkdir(exist_ok=True)
    for name, value in KUBELET_SYSCTLS.items():
        shown = folder / Path(name).name
        shown.write_text(f"{value}\n")
        _mount(shown, f"/proc/sys/{name}", flags=_BIND)


def _set_up_network(busybox: Path) -> None:
    # An empty bridge holds the node's address, because not every kernel has dummy links. No default
    # route is set.
    for step in (
        ["link", "set", "lo", "up"],
        ["link", "add", "node0", "type", "bridge"],
        ["addr", "add", f"{NODE_IP}/32", "dev", "node0"],
        ["link", "set", "node0", "up"],
        ["route", "add", SERVICE_RANGE, "dev", "node0", "src", NODE_IP],
        ["route", "add", BALANCER_RANGE, "dev", "node0", "src", NODE_IP],
    ):
        subprocess.run([busybox, "ip", *step], check=True)
    for name in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):
        if (setting := Path("/proc/sys/net", name)).exists():
            setting.write_text("1")


def _mount(
    source: str | Path | None, target: str | Path, kind: str = "", flags: int = 0, data: str = ""
) -> None:
    arguments = os.fsencode(source or "none"), os.fsencode(target), kind.encode() or None
    _libc("mount", *arguments, ctypes.c_ulong(flags), data.encode() or None)


def _libc(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}{arguments}: {os.strerror(number)}")
