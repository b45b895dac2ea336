"""A control group of the sandbox's own, in version 1 or 2."""

import os
import time
from contextlib import suppress
from pathlib import Path

from stackwire import StackwireError

ROOT = Path("/sys/fs/cgroup")
_NEEDED = {"cpu", "memory", "pids"}


def is_unified(root: Path = ROOT) -> bool:
    return (root / "cgroup.controllers").exists()


def hierarchies(membership: str) -> dict[str, str]:
    """Read each cgroup hierarchy's controllers, and this process's group in it."""
    rows = (line.split(":", 2) for line in membership.splitlines())
    return {controllers: group.lstrip("/") for _, controllers, group in rows}


def mount_name(controllers: str) -> str:
    return controllers.removeprefix("name=") or "unified"


def choose_groups(name: str, membership: str, root: Path = ROOT) -> list[Path]:
    """Return where to put the sandbox: as near to the caller as can be, so that the caller's limits
    still hold.
    """
    own = hierarchies(membership)
    if not is_unified(root):
        parents = (root / mount_name(controllers) / group for controllers, group in own.items())
        return [parent / name for parent in parents if parent.is_dir()]
    # In version 2, a group with processes of its own cannot hand controllers down.
    for parent in (root / own[""], *(root / own[""]).parents):
        if (
            parent.is_relative_to(root)
            and set((parent / "cgroup.subtree_control").read_text().split()) >= _NEEDED
        ):
            return [parent / name]
    raise StackwireError(
        "no control group here hands down the cpu, memory and pids controllers, which a node needs",
        "Run `stackwire sandbox up --no-node` for a control plane alone.",
    )


def join(groups: list[Path]) -> None:
    for group in groups:
        group.mkdir()
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if not is_unified() and (group / setting).exists():
                (group / setting).write_text((group.parent / setting).read_text())
        (group / "cgroup.procs").write_text(str(os.getpid()))


def make_room(group: Path) -> None:
    """Step aside into a leaf of a version 2 hierarchy, so that the kubelet can make groups beside
    it.
    """
    leaf = group / "supervisor"
    leaf.mkdir()
    (leaf / "cgroup.procs").write_text(str(os.getpid()))
    controllers = (group / "cgroup.controllers").read_text().split()
    (group / "cgroup.subtree_control").write_text(" ".join(f"+{each}" for each in controllers))


def remove(groups: list[Path]) -> None:
    deadline = time.monotonic() + 20
    while left := [group for group in groups if group.exists()]:
        if time.monotonic() > deadline:
            raise StackwireError(
                f"the control group {left[0]} is still in use", "Try again in a moment."
            )
        for group in left:
            for folder, _, _ in os.walk(group, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()
        time.sleep(0.05)
