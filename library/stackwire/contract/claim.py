"""Claims: a program's records of the live objects that it owns.

The engine observes, adopts, deletes, backs up and restores objects only through claims, so it needs
no knowledge of any particular system.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from threading import Lock
from typing import Any, ClassVar, Literal, Self

from stackwire.contract.flags import RunFlags
from stackwire.contract.health import Lookout
from stackwire.contract.model import Model, Registry
from stackwire.contract.provider import ProviderSettings, is_local_resource

CLAIMS: "Registry[Claim]" = Registry("claim")

BackupReason = Literal["regular", "before-loss", "before-restore"]
"""Why a backup is taken. Only a `regular` backup deletes older backups."""

RESOURCE_CLAIM = "provider.resource"

READ_CACHE: "ContextVar[ReadCache | None]" = ContextVar("read cache", default=None)


class Ownership(Enum):
    """Who owns a live object: nobody (it does not exist), this deployment, or someone else."""

    ABSENT = auto()
    OURS = auto()
    FOREIGN = auto()


@dataclass(frozen=True, kw_only=True)
class ObjectStatus:
    """The status of a live object, from `Claim.observe`. The defaults describe a healthy one."""

    owner: str = ""
    """The `Context.owner` in the object's ownership marker. Empty if the object has no marker."""
    previous_key: str = ""
    """The object's earlier claim key, if its ownership marker shows that the key has changed."""
    is_kept: bool = False
    """The object stays when its instance is destroyed, even if the claim does not say so."""
    is_retained: bool = False
    """A destroy left the object in place. The same environment may take the object back."""
    may_be_absent: bool = False
    """A missing object is normal, as it is for a Job with a TTL."""
    has_failed: bool = False
    """The object's work failed, as a Job's can. Only recreating the object retries the work."""
    has_lost_data: bool = False
    """The ownership marker exists but the data is gone, as when a database was dropped and its user
    was not.
    """
    is_outdated: bool = False
    """The Pulumi resource refers to the object in an outdated way that does not reach it."""
    held_by: str | None = None
    """What blocks the object's deletion. None unless the object is being deleted."""
    unblock: Callable[[str], None] | None = None
    """A function that takes an owner, and stops that owner's objects that block the deletion, such
    as its pods.
    """


@dataclass(frozen=True)
class Contents:
    """The objects inside a containing object, such as the volumes in a namespace."""

    objects: "tuple[Content, ...]" = ()
    is_complete: bool = True
    """Whether `objects` lists everything in the container.

    If False, the engine adds the objects whose `parent_key` is the container's key, from the state
    of this graph and of the graphs that import from it.
    """


@dataclass(frozen=True, kw_only=True)
class Content:
    """An object that is deleted with its container, such as a volume in a namespace."""

    key: str
    """The key that a claim on the object has, or would have."""
    label: str
    """The object's kind and name, like `Database orders`."""
    owner: str = ""
    """The `Context.owner` in the object's ownership marker. Empty if the object has no marker."""
    holds_data: bool = False
    is_protected: bool = False
    is_kept: bool = False
    is_backup: bool = False
    contents: Contents = Contents()


class Claim(Model):
    """A program's record that it owns one live object.

    Claims are stored before anything is created. The engine uses them to avoid taking over someone
    else's object, to detect two instances that declare the same object, to transfer an object
    between instances, to find what a killed run left behind, and to protect data from deletion.

    Subclass `Claim` once for each kind of system, with a type name: `class BucketClaim(Claim,
    type="acme.bucket")`. The state finds the class by that name, so the class may move. A class
    without a type name must keep its module and its class name. Only `ownership` and `remove` are
    required.

    If a claim has no `resource`, and one of its fields holds a wired entity with an `id`, the
    engine updates that field when the entity changes.
    """

    key: str
    """The object's unique key. Two claims have the same key exactly when they are for the same
    object.
    """
    label: str
    """The object's kind and name, as plans and messages show them."""
    resource: str = ""
    """The Pulumi resource that creates the object, as `TYPE::NAME`. If empty, the engine deletes
    the object by calling `remove`.
    """
    declared: dict[str, Any] | None = None
    """The object's fields, for previews to show if no Pulumi resource creates the object."""
    applied: dict[str, Any] | None = None
    """The inputs that the Pulumi resource was last applied with. The engine sets this field."""
    holds_data: bool = False
    """The object holds data, so it is deleted or replaced only with the user's consent."""
    is_container: bool = False
    """The object holds no data itself, but the objects that `list_contents` finds in it may."""
    is_kept: bool = False
    """The object and its children are left in place when the instance is destroyed."""
    is_backup: bool = False
    """The object is a set of backups. It survives its instance, and is deleted with its parent
    object.
    """
    needs_backup: bool = False
    """`stackwire status` flags the object if no instance backs up its data."""
    parent_key: str = ""
    """The key of the object that contains this object, as a server's volume contains a database."""
    part_of: str = ""
    """The key of the claim whose Pulumi resource also creates this object, such as the claim on a
    Helm release.
    """
    replaces_data: list[str] = []
    """The labels of unclaimed objects that hold data and that every update of this object replaces.
    """
    needs_refresh: ClassVar[bool] = False
    """The object is checked for drift only by `drift` and `--refresh`, not by every run."""
    checks_drift_in_engine: ClassVar[bool] = False
    """Whether `find_drift` may run in the engine's process, which saves starting a worker.

    `find_drift` must then be thread-safe, and use neither Pulumi nor the worker's folder.
    """
    move_tools: ClassVar[tuple[str, ...]] = ()
    """The programs from Stackwire's tool list that `move_from` needs on PATH."""

    @property
    def may_share_update(self) -> bool:
        """Whether Pulumi may apply the resource in an update that is shared with other instances.

        The claim must find the object even if Pulumi's state never recorded it, and applying the
        resource must be quick and safe to repeat.
        """
        return False

    def __init_subclass__(cls, *, type: str | None = None) -> None:
        super().__init_subclass__()
        if type:
            CLAIMS.register(type, cls)

    @abstractmethod
    def ownership(self, owner: str) -> Ownership:
        """Return whether the live object is absent, ours or foreign.

        The object is ours if its ownership marker equals `owner`.
        """

    def observe(self) -> ObjectStatus:
        """Return the live object's status. The object may be absent or foreign."""
        return ObjectStatus()

    def look(self) -> dict[str, Any] | None:
        """Return the live object's fields, in the same structure as its Pulumi resource's inputs.

        A plan uses the result to show what adopting the object would change.
        """
        return None

    def find_drift(self, recorded: dict[str, Any] | None) -> tuple[Any, Any] | None:
        """Return the object's expected and actual fields, or None to let Pulumi check for drift.

        `recorded` has the Pulumi resource's outputs from the state, if there is a resource.
        """
        return None

    def watch_health(self, lookout: Lookout[Any]) -> None:
        """Start reporting the object's health through `lookout.report`, without blocking."""

    def list_contents(self) -> Contents:
        """Return the objects inside the live object, including those that others created.

        If this raises `StackwireError`, the engine treats the list as incomplete for an object that
        holds data, and fails the deletion of an object that `is_container`.
        """
        return Contents(is_complete=False)

    def list_parts(self) -> Iterable["Claim"]:
        """Return the claims that are `part_of` this claim, as they were last applied."""
        return ()

    def adopt(self) -> None:
        """Prepare an existing object for adoption, before Stackwire first applies it."""

    def prepare(self, *, is_recorded: bool) -> None:
        """Remove anything that would stop an object that we own from being applied again."""

    def before_delete(self, flags: RunFlags, progress: Callable[[str], None]) -> str:
        """Do final work, such as a backup, before the instance is destroyed or recreated.

        Returns a notice for the user, or an empty string. The engine calls this even if the object
        is already gone.
        """
        return ""

    def pause(self, progress: Callable[[str], None]) -> bool:
        """Stop the object's processes, because their data is about to be restored or moved.

        Blocks until the processes have stopped. Returns True if the object is a workload.
        """
        return False

    def resume(self) -> None:
        """Undo `pause`, if the object is paused. Another command may have paused the object."""

    def wait_until_resumed(self, progress: Callable[[str], None]) -> None:
        """Block until the object's processes are ready again after `resume`."""

    def can_move_from(self, old: "Claim") -> bool:
        """Whether this object would replace the `old` object, and `move_from` can keep the data.

        If both claims have the same key, return whether the object must be recreated.
        """
        return False

    def move_from(self, old: "Claim", progress: Callable[[str], None]) -> None:
        """Create this object with a verified copy of the old object's data, for `--move-data`.

        The engine has stopped the workloads, and has applied none of the program's resources. If
        the old object has a different key, the engine deletes it later.
        """
        raise NotImplementedError

    def clean_up_move(self, progress: Callable[[str], None]) -> None:
        """Remove the leftovers of a failed or killed data move from or to this object.

        If the move had begun to replace the old object, finish the move.
        """

    def leave_in_place(self) -> None:
        """Stop managing the live object, without deleting it."""

    @abstractmethod
    def remove(self) -> None:
        """Delete the live object. The engine calls this only if `ownership` returns `OURS`."""


def deployment_of(owner: str) -> str:
    """Return the `GRAPH/ENVIRONMENT` part of an ownership marker.

    That part stays the same even if the state is lost and created again.
    """
    return owner.rpartition("/")[0]


class DataSource(Model):
    """Identifies the instance whose data a backup holds."""

    graph: str
    environment: str
    instance: str
    """The instance's id."""

    def __str__(self) -> str:
        return f"{self.graph}/{self.environment}/{self.instance}"


@dataclass(frozen=True)
class Backup:
    """One stored backup of an instance's data."""

    name: str
    taken: datetime
    size: int
    """The backup's size in bytes."""
    is_before_restore: bool = False
    """The backup was taken just before a restore, so that the restore can be undone. Such a backup
    is restored only if the user names it.
    """
    source: DataSource | None = None
    """The instance that was backed up. None if release 0.2.0 took the backup."""
    server_version: str = ""
    checksum: str = ""
    """The SHA-256 of the dump."""
    is_own: bool = True
    """The backup is of the same instance that a restore would overwrite."""
    is_current: bool = True
    """The backed-up object has not been recreated since the backup was taken."""
    incarnation: str = ""
    """An id that changes whenever the backed-up object is recreated."""
    is_after_restore: bool = False
    """This backup was taken after a successful restore into the same incarnation of the data."""


class BackupClaim(Claim):
    """A claim on an object that backs up another object. It lists, takes and restores backups.

    A method's `data` parameter is the claim on the backed-up object, whose key is `restores`.
    """

    restores: str
    """The key of the claim whose object is backed up."""

    @abstractmethod
    def backups(self, *, of_all_sets: bool = False) -> list[Backup]:
        """Return the instance's backups, newest first.

        With `of_all_sets`, include the other sets of backups that are stored in the same place.
        """

    @abstractmethod
    def take(self, reason: BackupReason, progress: Callable[[str], None]) -> str:
        """Take a backup now and return its name, or an empty string if no backup is needed."""

    @abstractmethod
    def check(self, backup: Backup, data: Claim, progress: Callable[[str], None]) -> None:
        """Raise if the backup is damaged or cannot be opened. Runs before any data changes."""

    @abstractmethod
    def restore(
        self, backup: Backup, data: Claim, progress: Callable[[str], None], *, can_undo: bool
    ) -> str:
        """Replace the live data with the backup's data, atomically.

        With `can_undo`, take a backup first, and return its name. The engine has stopped the
        workloads that use the data.
        """

    @abstractmethod
    def verify(self, backup: Backup, data: Claim, progress: Callable[[str], None]) -> str:
        """Restore the backup into a temporary copy, and return a description of its contents."""

    @abstractmethod
    def clean_up(self, data: Claim, progress: Callable[[str], None]) -> None:
        """Remove the leftovers of a failed or killed `restore` or `verify`.

        If the restore had begun to switch to the backup's data, finish that switch.
        """


class ResourceClaim(Claim, type=RESOURCE_CLAIM):
    """The default claim for a Pulumi resource, tracked by its provider id.

    The object has no ownership marker, so it counts as ours only if Pulumi's state has it.
    """

    settings: ProviderSettings | None = None
    """The provider settings that were wired to the resource's instance."""
    spelling: dict[str, str] = {}
    """Maps each field that Pulumi has renamed to its name in the provider's own documentation."""
    id: str = ""
    """The provider's id for the object. Empty until the object is created."""
    identity: str = ""
    """The object's type, id and provider location, used to detect two claims on one object."""

    def with_resource_id(self, resource_id: str) -> Self:
        """Return a copy of this claim with the provider's id for the object filled in."""
        resource_type = self.resource.partition("::")[0]
        place = self.settings.place if self.settings else {}
        identity = json.dumps([resource_type, resource_id, place], sort_keys=True)
        is_real = resource_id and not is_local_resource(resource_type)
        return self.model_copy(update={"id": resource_id, "identity": identity if is_real else ""})

    def ownership(self, owner: str) -> Ownership:
        return Ownership.ABSENT if self.applied is None else Ownership.OURS

    def remove(self) -> None:
        """Do nothing: only Pulumi can delete a resource that is tracked by its provider id."""


def resource_claim(
    instance_id: str, resource_type: str, name: str, *, holds_data: bool = True
) -> ResourceClaim:
    """Return the default claim for one of an instance's Pulumi resources."""
    resource = f"{resource_type}::{name}"
    return ResourceClaim(
        key=f"resource/{instance_id}/{resource}",
        label=f"{resource_type.rpartition(':')[2]} {name}",
        resource=resource,
        holds_data=holds_data and not is_local_resource(resource_type),
    )


@dataclass
class ReadCache:
    """A cache that claims share while a command only reads, so that they can read in bulk.

    Claims choose their own keys. Hold `lock` while using `entries`.
    """

    entries: dict[object, Any] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = READ_CACHE.set(self)
        try:
            yield
        finally:
            READ_CACHE.reset(token)
