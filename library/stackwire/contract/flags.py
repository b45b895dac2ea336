"""The options of one command, as they apply to one instance."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Operation = Literal["run", "adopt", "repair", "rollback", "rotate"]


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    """The command-line options that apply to one instance during a run."""

    operation: Operation = "run"
    """The kind of command that is running. `run` means a run without `--adopt` or `--refresh`."""
    adopt: bool = False
    """The instance may take over objects that already exist."""
    adopted_ids: Mapping[str, str] = field(default_factory=dict)
    """The provider ids of existing resources to import, by resource name. The name may be empty if
    the instance has only one resource.
    """
    accept_rebuilt: bool = False
    allow_data_loss: bool = False
    """`--allow-data-loss` names this instance, so even objects marked as kept may be deleted."""
    move_data: bool = False
    """Data that the update would replace is copied to the new object."""
    refresh: bool = False
    recreate: bool = False
    """The instance's objects are deleted, and then created again."""
    rotate: bool = False
    """The instance's generated secrets are regenerated."""
    reapply: bool = False
    """Every object is applied, even if the state says that it is unchanged."""
    is_unchanged: bool = False
    """The instance's last run finished, and had the same args and inputs as this run."""
    rerun: bool = False
    """The user has asked for one-off work, such as a Job, to run again."""
    is_protected: bool = False
    is_confined: bool = False
    """The instance runs in the sandbox, and must not reach anything outside it."""
