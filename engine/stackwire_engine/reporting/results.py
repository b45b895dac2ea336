"""What the commands that only read return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class InstanceStatus:
    instance: str
    id: str
    unit: str
    state: Literal["not deployed", "deployed", "unfinished"]
    left_the_file: bool
    updated: str | None = None
    status: Mapping[str, Any] = field(default_factory=dict)
    terminals: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    edits: str = ""
    """How the file differs from what was deployed. Only a preview sees changes to secrets, files
    and inputs.
    """
    is_due: bool = False
    """Whether it has a certificate, or anything else that expires, that a run must renew."""


@dataclass(frozen=True)
class Revision:
    """One command that changed an environment, as its backend remembers it."""

    number: int
    command: str
    """`found` stands for what was deployed before any revision was kept."""
    started: str
    user: str
    commit: str
    """Empty outside a git checkout."""
    has_local_edits: bool
    """Whether the graph's folder differed from that commit."""
    result: Literal["ok", "partial", "failed", "interrupted", "unfinished"]
    """It is `partial` if it succeeded, and left some instances as a failed run had left them.
    It is `unfinished` while it runs, and if it was killed.
    """
    back_to: int | None
    """Of a rollback: the revision that it went to."""
    vars: Mapping[str, str]
    """Those that did not come from the file, each as YAML."""
    changed: tuple[str, ...]
    """The instances that it set out to change."""


@dataclass(frozen=True)
class Launch:
    """A program to start."""

    argv: list[str]
    env: dict[str, str] = field(repr=False)


def revision_in_words(number: int) -> str:
    return f"revision {number}" if number else "what was deployed before the run"
