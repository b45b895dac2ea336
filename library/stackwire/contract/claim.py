"""Claims are all that the engine knows about objects in the world."""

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
from stackwire.contract.provider import HARMLESS_PROVIDERS, ProviderSettings, provider_name_of

# MERGED stackwire.contract.claim: Claims are all that the engine knows about objects in the world.


CLAIMS: "Registry[Claim]" = Registry("claim")


class Ownership(Enum):
    """Whose an object is, as `Claim.ownership` finds it."""

    ABSENT = auto()
    OURS = auto()
    FOREIGN = auto()


@dataclass(frozen=True, kw_only=True)
class ObjectStatus:
    """What `Claim.observe` finds. The defaults describe a healthy object."""

    owner: str = ""
    """The `Context.owner` that the object is marked with. Empty if the object has no mark."""
    previous_key: str = ""
    """The key that the object was claimed under, if its mark shows that the key has changed."""
    is_kept: bool = False
    """The object stays when its instance is destroyed, even if the claim does not say so."""
    is_retained: bool = False
    """A destroy has left the object in place. The same environment may take it back."""
    may_be_absent: bool = False
    """A missing object is normal, as it is for a Job with a TTL."""
    has_failed: bool = False
    """The object's work has failed, and only a new object tries that work again."""
    has_lost_data: bool = False
    """The mark is there but the data is not, as when a database is dropped and its user is not."""
    is_outdated: bool = False
    """The Pulumi resource names the object in a way that no longer reaches it."""
    is_removable: bool = False
    """`Claim.remove` does all that the provider would, so a destroy need not start Pulumi."""
    held_by: str | None = None
    """What blocks the deletion, if the object is being deleted."""
    unblock: Callable[[str], None] | None = None
    """Stops whatever the given owner has that blocks the deletion, such as its pods."""


@dataclass(frozen=True)
class Contents:
    """What a container holds."""

    objects: "tuple[Content, ...]" = ()
    is_complete: bool = True
    """If False, the engine adds the objects whose `parent_key` is the container's key, from the
    state of this graph and of the graphs that import from it.
    """


@dataclass(frozen=True, kw_only=True)
class Content:
    """An object that is deleted with its container, such as a volume in a namespace."""

    key: str
    """The key that a claim on the object has, or would have."""
    label: str
    """The object's kind and name, like `Database orders`."""
    owner: str = ""
    """The `Context.owner` that the object is marked with. Empty if the object has no mark."""
    holds_data: bool = False
    is_protected: bool = False
    is_kept: bool = False
    is_backup: bool = False
    contents: Contents = Contents()


class Claim(Model):
    """A program's statement that it makes a certain object.

    Claims are stored before anything is created. With them the engine refuses to take over someone
    else's object, sees two instances collide, hands an object from one instance to another, finds
    what a killed run left behind, and applies the rule for data. Subclass `Claim` once for each
    kind of system, with a type name: `class BucketClaim(Claim, type="acme.bucket")`. The state
    finds the class by that name, so the class may move. A class without a type name must stay in
    its module, under its name. Only `ownership` and `remove` are required.

    Where a claim has no `resource`, a field that holds a wired entity with an `id` follows that
    entity's changes.
    """

    key: str
    """Equal for two claims exactly when they mean the same object."""
    label: str
    """What users call the object: its kind and its name."""
    resource: str = ""
    """`TYPE::NAME` of the Pulumi resource that makes the object. Without a resource, `remove`
    deletes the object.
    """
    declared: dict[str, Any] | None = None
    """The fields that previews show, if the program makes the object without a resource."""
    applied: dict[str, Any] | None = None
    """The inputs that the resource was last applied with. The engine fills them in."""
    holds_data: bool = False
    """The object is data, which is deleted or replaced only with the user's consent."""
    is_container: bool = False
    """The object is not data itself, but what `list_contents` finds may be."""
    is_kept: bool = False
    """The object, and each object whose parent it is, stays when its instance is destroyed."""
    is_backup: bool = False
    """The object is a set of backups, which outlasts its instance and goes with its parent."""
    needs_backup: bool = False
    """The object is data that `stackwire status` marks if no instance backs it up."""
    parent_key: str = ""
    """The key of the object that contains this object, as a server's volume contains a database."""
    part_of: str = ""
    """The key of the claim whose resource also makes this object, as a Helm release does."""
    replaces_data: list[str] = []
    """The labels of unclaimed objects with data that each update of this object replaces."""
    needs_refresh: ClassVar[bool] = False
    """Only `drift` and `--refresh` look for the object's drift, as for a provider's resource."""
    move_tools: ClassVar[tuple[str, ...]] = ()
    """The programs from Stackwire's tool list that `move_from` needs on PATH."""

    def __init_subclass__(cls, *, type: str | None = None) -> None:
        super().__init_subclass__()
        if type:
            CLAIMS.register(type, cls)

    @abstractmethod
    def ownership(self, owner: str) -> Ownership:
        """Look at the live object. The object is ours if it bears the mark `owner`."""

    def observe(self) -> ObjectStatus:
        """Return the live object's status. The object may be absent or foreign."""
        return ObjectStatus()

    def look(self) -> dict[str, Any] | None:
        """Return the live object, in the shape of its resource's inputs.

        A plan uses the result to show what an adoption changes.
        """
        return None

    def find_drift(self, recorded: dict[str, Any] | None) -> tuple[Any, Any] | None:
        """Return the object's fields as expected and as found, or None to leave that to Pulumi.

        `recorded` is the resource's outputs in the state, if there is a resource.
        """
        return None

    def watch_health(self, lookout: Lookout[Any]) -> None:
        """Start reporting the object's health to the lookout, and return."""

    def list_contents(self) -> Contents:
        """Return what the live object contains, whoever made it.

        A `StackwireError` counts as an incomplete answer for data, and fails the deletion of an
        object that `is_container`.
        """
        return Contents(is_complete=False)

    def list_parts(self) -> Iterable["Claim"]:
        """Return the claims that are `part_of` this claim, as they were last applied."""
        return ()

    def adopt(self) -> None:
        """Prepare an object that someone else has made, before it is first applied."""

    def prepare(self, *, is_recorded: bool) -> None:
        """Clear whatever is in the way of an object that is ours, before it is applied again."""

    def before_delete(self, flags: RunFlags, progress: Callable[[str], None]) -> str:
        """Do any last work before the instance is destroyed or recreated. Return a notice or "".

        The engine calls this even if the object has vanished.
        """
        return ""

    def pause(self, progress: Callable[[str], None]) -> bool:
        """Stop the object's processes, because their data is about to be restored or moved.

        Return once they have stopped, with True if the object is a workload.
        """
        return False

    def resume(self) -> None:
        """Undo `pause`, if the object is paused. Another command may have paused the object."""

    def wait_until_resumed(self, progress: Callable[[str], None]) -> None:
        """Return once the object's processes are ready again."""

    def can_move_from(self, old: "Claim") -> bool:
        """Whether this object would replace the `old` object, and `move_from` can keep the data.

        If both claims have the same key, the question is whether the object must be made anew.
        """
        return False

    def move_from(self, old: "Claim", progress: Callable[[str], None]) -> None:
        """Make this object with a verified copy of the old object's data, for `--move-data`.

        The engine has stopped the workloads, and has applied none of the program's resources. The
        engine deletes an old object with another key later.
        """
        raise NotImplementedError

    def clean_up_move(self, progress: Callable[[str], None]) -> None:
        """Remove what a failed or killed move from or to this object has left.

        If the move had begun to replace the old object, finish the move.
        """

    def leave_in_place(self) -> None:
        """Let go of the object without deleting it."""

    @abstractmethod
    def remove(self) -> None:
        """Delete the live object. The engine calls this only for an object that is ours."""


def deployment_of(owner: str) -> str:
    """Return `GRAPH/ENVIRONMENT`: the part of an owner's mark that outlasts the state."""
    return owner.rpartition("/")[0]


# MERGED stackwire.contract.backups: How the engine lists, takes and restores backups without knowing their kind.


BackupReason = Literal["regular", "before-loss", "before-restore"]
"""Why a backup is taken. Only a `regular` backup deletes older backups."""


class DataSource(Model):
    """The instance that some data belongs to."""

    graph: str
    environment: str
    instance: str
    """The instance's id."""

    def __str__(self) -> str:
        return f"{self.graph}/{self.environment}/{self.instance}"


@dataclass(frozen=True)
class Backup:
    """One stored copy of some data."""

    name: str
    taken: datetime
    size: int
    """In bytes."""
    is_before_restore: bool = False
    """A restore took this backup, to allow an undo. Such a backup is loaded only by name."""
    source: DataSource | None = None
    """None if release 0.2.0 took the backup."""
    server_version: str = ""
    checksum: str = ""
    """The SHA-256 of the dump."""
    is_own: bool = True
    """The backup is of the data that a restore would replace, and not of another source."""
    is_current: bool = True
    """The data has not been made anew since the backup was taken."""
    incarnation: str = ""
    """Equal for two backups if the data was not made anew between them."""
    is_after_restore: bool = False
    """Since the data was last made anew, a restore had succeeded before this backup was taken."""


class BackupClaim(Claim):
    """A claim on something that takes backups.

    Each method that has a `data` parameter is given the claim whose key is `restores`.
    """

    restores: str
    """The key of the claim whose object is backed up."""

    @abstractmethod
    def backups(self, *, of_all_sets: bool = False) -> list[Backup]:
        """Return the backups in the instance's own set, or in all sets nearby, newest first."""

    @abstractmethod
    def take(self, reason: BackupReason, progress: Callable[[str], None]) -> str:
        """Take a backup now, and return its name. Empty if no backup is needed."""

    @abstractmethod
    def check(self, backup: Backup, data: Claim, progress: Callable[[str], None]) -> None:
        """Raise if the backup is damaged or cannot be opened. This comes before any change."""

    @abstractmethod
    def restore(
        self, backup: Backup, data: Claim, progress: Callable[[str], None], *, can_undo: bool
    ) -> str:
        """Replace the data with the backup's, whole or not at all.

        With `can_undo`, take a backup first, and return its name. The engine has stopped the
        workloads that use the data.
        """

    @abstractmethod
    def verify(self, backup: Backup, data: Claim, progress: Callable[[str], None]) -> str:
        """Load the backup into a scratch copy, and return in words what the copy holds."""

    @abstractmethod
    def clean_up(self, data: Claim, progress: Callable[[str], None]) -> None:
        """Remove what a failed or killed `restore` or `verify` has left.

        If the restore had begun to switch to the backup's data, finish that switch.
        """


# MERGED stackwire.contract.resource_claim: The default claim for a Pulumi resource, tracked by its provider id.


RESOURCE_CLAIM = "provider.resource"


class ResourceClaim(Claim, type=RESOURCE_CLAIM):
    """Such an object bears no mark and is known by its id alone, so Pulumi's state must vouch."""

    settings: ProviderSettings | None = None
    """Those that its provider was wired."""
    spelling: dict[str, str] = {}
    """For each field that Pulumi has renamed, what the provider's own docs call it."""
    id: str = ""
    """The provider's name for it, once it has been made."""
    identity: str = ""
    """Equal for two claims whose objects have one type, one id and one place."""

    def with_resource_id(self, resource_id: str) -> Self:
        """Return the claim on the object with that id."""
        resource_type = self.resource.partition("::")[0]
        place = self.settings.place if self.settings else {}
        identity = json.dumps([resource_type, resource_id, place], sort_keys=True)
        is_real = resource_id and provider_name_of(resource_type) not in HARMLESS_PROVIDERS
        return self.model_copy(update={"id": resource_id, "identity": identity if is_real else ""})

    def ownership(self, owner: str) -> Ownership:
        return Ownership.ABSENT if self.applied is None else Ownership.OURS

    def remove(self) -> None:
        """Only Pulumi can, and there is no object for this claim unless Pulumi knows of it."""


def resource_claim(
    instance_id: str, resource_type: str, name: str, *, holds_data: bool = True
) -> ResourceClaim:
    """Return an instance's claim on one of its resources."""
    resource = f"{resource_type}::{name}"
    return ResourceClaim(
        key=f"resource/{instance_id}/{resource}",
        label=f"{resource_type.rpartition(':')[2]} {name}",
        resource=resource,
        holds_data=holds_data and provider_name_of(resource_type) not in HARMLESS_PROVIDERS,
    )


# MERGED stackwire.contract.read_cache: Lets claims share what they read while a command only looks, so that they can read in bulk.


READ_CACHE: "ContextVar[ReadCache | None]" = ContextVar("read cache", default=None)


@dataclass
class ReadCache:
    """Whatever claims store here, under keys of their own. Hold the lock to use `entries`."""

    entries: dict[object, Any] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = READ_CACHE.set(self)
        try:
            yield
        finally:
            READ_CACHE.reset(token)
