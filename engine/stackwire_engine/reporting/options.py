from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Options:
    """Options for a preview or a run. The collections hold instance names."""

    only: Collection[str] = ()
    """Run only these instances and their dependencies."""
    dependents: bool = False
    """With `only`: also run the instances that depend on the selected ones."""
    force: bool = False
    """Apply instances even if they are unchanged: those in `only`, or else all."""
    recreate: Collection[str] = ()
    """Destroy these instances and create them again."""
    prune: bool = False
    """Destroy the instances that were removed from the graph file."""
    refresh: bool = False
    """Also ask the Pulumi providers to check their resources for drift, and repair it."""
    no_refresh: bool = False
    """Trust the state, and skip the check for drift."""
    adopt: Collection[str] = ()
    """Let these instances take over existing objects that they do not own.

    For a provider's resource, give its id: `NAME=ID`, or `NAME:RESOURCE=ID` if the instance has
    several resources.
    """
    assume_absent: Collection[str] = ()
    """For these instances, assume that resources whose creation was interrupted do not exist."""
    allow_data_loss: Collection[str] = ()
    """Allow losing the data of these instances, name patterns or objects."""
    move_data: Collection[str] = ()
    """Where an update of these instances would replace data, copy the data to the new object."""
    accept_rebuilt: bool = False
    """Proceed even if data is missing, or the cluster or account is not the one deployed to."""
    rotate: Collection[str] = ()
    """Regenerate these instances' generated secrets. With `only`, nothing else may change."""
    atomic: bool = False
    """If an instance fails, roll back to the last good revision."""
    plan: str | None = None
    """The `digest` of a preview. The run is refused if its plan differs from the previewed one."""


@dataclass(frozen=True, kw_only=True)
class RollbackOptions:
    """Options for a rollback. The collections hold instance names."""

    to: int | None = None
    """The revision to return to. The default is the last successful one before the current one."""
    keep: Collection[str] = ()
    """Leave these instances as they are now."""
    rerun: Collection[str] = ()
    """Run these instances' Jobs and Helm hooks again, as the revision defines them."""
    prune: bool = False
    """Destroy all instances that the revision lacks. Losing their data still needs consent."""
    allow_data_loss: Collection[str] = ()
    """Allow losing the data of these instances, name patterns or objects."""
    move_data: Collection[str] = ()
    """Where the rollback would replace these instances' data, copy it to the earlier object."""
    adopt: Collection[str] = ()
    """Let these instances take over existing objects, such as those of a forgotten instance."""
    accept_rebuilt: bool = False
    """Proceed even though data is missing."""
