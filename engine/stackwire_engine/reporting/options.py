from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to preview or run. Collections hold names of instances."""

    only: Collection[str] = ()
    """Just these, and what they need."""
    dependents: bool = False
    """With `only`: also what reads them."""
    force: bool = False
    """Apply even what has not changed: the instances in `only`, or else all."""
    recreate: Collection[str] = ()
    """Destroy these, and make them anew."""
    prune: bool = False
    """Destroy the instances that left the file."""
    refresh: bool = False
    """Also look for drift in providers' resources, and repair it."""
    no_refresh: bool = False
    """Trust the state, and look for no drift."""
    adopt: Collection[str] = ()
    """These may take over objects that exist and are someone else's.

    A provider's resource is named by its id: `NAME=ID`, or `NAME:RESOURCE=ID` among several.
    """
    assume_absent: Collection[str] = ()
    """What a run of these began to create, before it was cut off, is known not to exist."""
    allow_data_loss: Collection[str] = ()
    """The instances, patterns or objects whose data may be lost."""
    move_data: Collection[str] = ()
    """Where an update of these would replace data, copy the data to the new object."""
    accept_rebuilt: bool = False
    """Go on although data is missing, or a cluster or a provider's place has become another."""
    rotate: Collection[str] = ()
    """Make these instances' generated secrets anew. With `only`, nothing else may change."""
    atomic: bool = False
    """If an instance fails, roll back to the last good revision."""
    plan: str | None = None
    """The `digest` of a preview. The run is refused unless its plan is that one."""


@dataclass(frozen=True, kw_only=True)
class RollbackOptions:
    """How to go back to an earlier revision. Collections hold names of instances."""

    to: int | None = None
    """By default, the last good revision before the present one."""
    keep: Collection[str] = ()
    """Leave these as they are now."""
    rerun: Collection[str] = ()
    """Let the Jobs and the Helm hooks of these run, as the revision has them."""
    prune: bool = False
    """Destroy all instances that the revision does not have. Their data still needs consent."""
    allow_data_loss: Collection[str] = ()
    """The instances, patterns or objects whose data may be lost."""
    move_data: Collection[str] = ()
    """Where going back would replace the data of these, copy the data to the earlier object."""
    adopt: Collection[str] = ()
    """These may take over objects that exist, such as those of an instance that was forgotten."""
    accept_rebuilt: bool = False
    """Go on although data is missing."""
