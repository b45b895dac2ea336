"""The options of one command, as they apply to one instance."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Operation = Literal["run", "adopt", "repair", "rollback", "rotate"]


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    """What the command asks of one instance."""

    operation: Operation = "run"
    """What the whole command is. `run` is a run without `--adopt` or `--refresh`."""
    adopt: bool = False
    """The instance may take over objects that already exist."""
    adopted_ids: Mapping[str, str] = field(default_factory=dict)
    """The ids of the provider's resources to import, by name. An only resource needs no name."""
    accept_rebuilt: bool = False
    allow_data_loss: bool = False
    """`--allow-data-loss` names the instance itself, so even its kept objects may be deleted."""
    move_data: bool = False
    """Data that the update would replace is copied to the new object."""
    refresh: bool = False
    recreate: bool = False
    """The instance's objects are deleted first."""
    rotate: bool = False
    """The instance's generated secrets are made anew."""
    reapply: bool = False
    """Every object is applied, even if the state says that it is unchanged."""
    is_unchanged: bool = False
    """The instance's last run finished, with the same args and inputs."""
    rerun: bool = False
    """The user has asked for one-off work, such as a Job, to run again."""
    is_protected: bool = False
    is_confined: bool = False
    """The instance may reach nothing but the sandbox."""
