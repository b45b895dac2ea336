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


@dataclass(frozen=True)
class Launch:
    """A program to start."""

    argv: list[str]
    env: dict[str, str] = field(repr=False)
