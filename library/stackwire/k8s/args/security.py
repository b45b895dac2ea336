"""Whom containers run as, and what they may do."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from stackwire import Model
from stackwire.kit import Count, text_rule

_check_profile = text_rule(
    "the profile", r"localhost/\S+", 4096, "Write RuntimeDefault, Unconfined or localhost/NAME."
)
Profile = Literal["RuntimeDefault", "Unconfined"] | Annotated[str, AfterValidator(_check_profile)]


class RunAs(Model):
    user: Count | None = None
    """The numeric user. By default, the image's."""
    group: Count | None = None
    """The numeric group."""
    non_root: bool | None = None
    """Refuse to start as root."""
    seccomp: Profile | None = None
    """The filter on system calls. `localhost/NAME` is a profile on the node."""
    apparmor: Profile | None = None
    """The AppArmor profile, in the same form."""
    selinux: dict[Literal["user", "role", "type", "level"], str] | None = None
    """The SELinux label."""


class Security(RunAs):
    read_only_root: bool | None = None
    """Whether the root file system is read-only."""
    privileged: bool | None = None
    """Full access to the node."""
    allow_escalation: bool | None = None
    """Whether setuid programs may gain privileges."""
    add_capabilities: list[str] = []
    """Like `NET_ADMIN`."""
    drop_capabilities: list[str] | None = None
    """Like `NET_RAW`, or `ALL`."""
    proc_mount: Literal["Default", "Unmasked"] | None = None
    """Whether parts of /proc are hidden."""


class PodSecurity(RunAs):
    fs_group: Count | None = None
    """The group that owns its volumes."""
    default_fs_group: Count | None = None
    """The same, except on OpenShift, which chooses that group itself and refuses another."""
    fs_group_change: Literal["Always", "OnRootMismatch"] | None = None
    """When the files in a volume are given to that group."""
    supplemental_groups: list[Count] = []
    """Further groups of its processes."""
    supplemental_groups_policy: Literal["Merge", "Strict"] | None = None
    """Whether the image's groups count too."""
    sysctls: dict[str, str] = {}
    """Kernel settings, like `{net.core.somaxconn: 1024}`."""
