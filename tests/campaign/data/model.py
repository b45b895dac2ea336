"""The two graphs as the campaign edits them, and the data that each graph declares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

Role = Literal["platform", "team"]
Kind = Literal[
    "server", "storage", "bucket", "backup", "database", "volume", "secret", "config", "app", "job"
]

SERVER = "db"
STORAGE = "storage"
NAMESPACE = "space"
"""The team's own namespace. The servers are in the home namespace, which no graph makes."""
HOME = "home"
HOSTS = ("host-a", "host-b")
"""The two servers on loopback that the team's `postgres.existing-server` may point to."""


class Location(NamedTuple):
    """The location of a live piece of data, independent of the instance that declares the data."""

    kind: Literal["Database", "Bucket", "Backups", "PersistentVolumeClaim", "Secret"]
    parent: str
    """A server or a namespace: one of this module's constants."""
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.parent}/{self.name}"


@dataclass(frozen=True)
class Instance:
    kind: Kind
    name: str
    object_name: str
    protect: bool = False
    keep: bool = False
    enabled: bool = True
    is_external: bool = False
    """The database is on the existing server, and not on the platform's server."""
    loop_keys: tuple[str, ...] | None = None
    is_composite: bool = False
    """The database is the child of a composite."""
    database: str = ""
    """The id of the database that is wired to this backup, app or Job."""
    version: int = 1
    fails: bool = False
    retries: int | None = None


@dataclass(frozen=True)
class Declaration:
    """One instance's data. Each member of a loop has a declaration of its own."""

    id: str
    instance: str
    group: str
    """The name of the loop or composite, or else of the instance itself."""
    location: Location
    protect: bool
    keep: bool
    backup: str
    """The name of this data's set of backups, or an empty string if the data has no backup."""


@dataclass(frozen=True)
class Graph:
    role: Role
    instances: dict[str, Instance]
    """The graph's instances, by id."""
    host: str = HOSTS[0]
    namespace: str = NAMESPACE
    """The namespace of the app, its volumes and its config map."""

    def changed(self, instance_id: str, **fields: Any) -> "Graph":
        instance = replace(self.instances[instance_id], **fields)
        return replace(self, instances=self.instances | {instance_id: instance})

    def enabled(self, *kinds: Kind) -> dict[str, Instance]:
        return {
            instance_id: instance
            for instance_id, instance in self.instances.items()
            if instance.enabled and (not kinds or instance.kind in kinds)
        }

    def declarations(self) -> Iterator[Declaration]:
        backups = {
            backup.database: backup.object_name for backup in self.enabled("backup").values()
        }
        for instance_id, instance in self.enabled().items():
            if not (location := self.location(instance_id)):
                continue
            members = {"/data" if instance.is_composite else "": location}
            if instance.loop_keys is not None:
                members = {
                    f"/{key}": location._replace(name=f"{location.name}-{key}")
                    for key in instance.loop_keys
                }
            for suffix, member in members.items():
                yield Declaration(
                    id=instance_id + suffix,
                    instance=instance.name + suffix,
                    group=instance.name,
                    location=member,
                    protect=instance.protect,
                    keep=instance.keep,
                    backup=backups.get(instance_id, ""),
                )

    def location(self, instance_id: str) -> Location | None:
        instance = self.instances[instance_id]
        name = instance.object_name
        match instance.kind:
            case "database":
                return Location("Database", self.host if instance.is_external else SERVER, name)
            case "bucket":
                return Location("Bucket", STORAGE, name)
            case "backup":
                return Location("Backups", STORAGE, name)
            case "volume":
                return Location("PersistentVolumeClaim", self.namespace, name)
            case "secret":
                return Location("Secret", HOME, name)
        return None

    def protected(self) -> set[tuple[str, Location]]:
        return {(data.id, data.location) for data in self.declarations() if data.protect}

    def has_failing_job(self) -> bool:
        return any(job.fails for job in self.enabled("job").values())


def first_graphs() -> dict[Role, Graph]:
    def instance(kind: Kind, name: str, **fields: Any) -> Instance:
        return Instance(kind, name, name, **fields)

    platform = [
        instance("server", SERVER),
        instance("storage", STORAGE),
        instance("bucket", "files"),
        instance("database", "accounts"),
        instance("backup", "nightly", database="accounts"),
    ]
    team = [
        instance("database", "orders"),
        instance("database", "tenants", loop_keys=("a", "b")),
        instance("database", "archive", is_external=True, is_composite=True),
        instance("backup", "weekly", database="orders"),
        instance("volume", "uploads"),
        instance("secret", "token"),
        instance("config", "settings"),
        instance("app", "app", database="orders"),
        instance("job", "migrate", database="orders"),
    ]
    return {
        "platform": Graph("platform", {instance.name: instance for instance in platform}),
        "team": Graph("team", {instance.name: instance for instance in team}),
    }
