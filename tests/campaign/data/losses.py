"""Decides whether a command was allowed to delete, recreate or leave each piece of data.

After a failure or a kill, the campaign cannot know whether an edit of `protect` or `keep` was
deployed. A record therefore has each value that may be in force, and a check applies only if it
holds for all of those values.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from tests.campaign.data.commands import Result
from tests.campaign.data.model import (
    HOME,
    HOSTS,
    NAMESPACE,
    SERVER,
    STORAGE,
    Declaration,
    Graph,
    Location,
    Role,
)
from tests.campaign.data.world import Snapshot

Keep = Literal["no", "itself", "by its server"]


@dataclass
class Record:
    """The names and settings that the graphs have declared for one piece of data."""

    role: Role
    ids: set[str] = field(default_factory=set)
    instances: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    protect: set[bool] = field(default_factory=set)
    keep: set[Keep] = field(default_factory=set)
    backups: set[str] = field(default_factory=set)


class Ledger:
    """Tracks the rows and files that must still exist, and which commands may delete them."""

    def __init__(self) -> None:
        self.contents: dict[Location, set[str]] = {}
        self._records: dict[Location, Record] = {}
        self._deployed: dict[Role, dict[str, Location]] = {"platform": {}, "team": {}}
        """The data that each graph's state certainly records, by instance id."""
        self._container_names = defaultdict[str, set[str]](set, {NAMESPACE: {NAMESPACE}})
        self._kept_servers: set[str] = set()

    def has_protected_data(self) -> bool:
        """Whether any data may be protected, in either graph."""
        return any(True in record.protect for record in self._records.values())

    def note_attempt(self, graph: Graph) -> None:
        """Record that any part of this graph may have been deployed."""
        for server_id, server in graph.enabled("server", "storage").items():
            self._container_names[server_id].add(server.name)
            self._kept_servers -= {server_id}
            self._kept_servers |= {server_id} if server.keep else set()
            for location, record in self._records.items():
                if location.parent == server_id and record.keep != {"itself"}:
                    record.keep.add("by its server" if server.keep else "no")
        declared = list(graph.declarations())
        for data in declared:
            self._records.setdefault(data.location, Record(graph.role)).ids.add(data.id)
            # An instance's settings may also count for the data that the instance had before.
            for record in self._records.values():
                if record.role == graph.role and data.id in record.ids:
                    # An instance that was removed from the file is named by its id, with a suffix
                    # if another instance in the file has that name.
                    by_id = data.id.replace("/", "-")
                    record.instances |= {data.instance, by_id, f"{by_id}.left"}
                    record.groups.add(data.group)
                    record.protect.add(data.protect)
                    record.keep |= self._keep(graph.role, data)
            self._records[data.location].backups.add(data.backup)
        ids = {data.id for data in declared}
        deployed = self._deployed[graph.role]
        self._deployed[graph.role] = {key: deployed[key] for key in deployed.keys() & ids}

    def note_success(self, graph: Graph) -> None:
        """Record that exactly this graph is deployed."""
        for data in graph.declarations():
            record = self._records[data.location]
            record.protect = {data.protect}
            record.keep = self._keep(graph.role, data)
            record.backups = {data.backup}
        self._deployed[graph.role] = {data.id: data.location for data in graph.declarations()}

    def forget_state(self, role: Role) -> None:
        self._deployed[role] = {}
        for record in self._records.values():
            if record.role == role:
                record.backups.add("")

    def check(self, result: Result, before: Snapshot, after: Snapshot) -> list[str]:
        """Return the command's violations, and take `after` as the new expected contents."""
        violations = [
            *self._recreated(result, before, after),
            *self._lost(result, before, after),
            *self._left_over(result, after),
        ]
        role = result.command.graph.role
        has_run = result.outcome != "refused"
        declared = {data.location for data in result.command.graph.declarations()}
        for location, record in self._records.items():
            if has_run and record.role == role and location not in declared:
                record.backups.add("")  # The backup may have moved on to another database.
        if has_run and result.command.has("--accept-rebuilt"):
            self._deployed[role] = {}
        self._deployed[role] = {
            key: location
            for key, location in self._deployed[role].items()
            if not (has_run and self._is_named(location, result))
        }
        # What happened to a stopped server's data shows only when the server runs again.
        self.contents = {
            location: contents
            for location, contents in self.contents.items()
            if location.parent in after.stopped
            and (not has_run or self._objection(location, result, before, after))
        } | {location: set(contents) for location, contents in after.data.items()}
        return violations

    def _lost(self, result: Result, before: Snapshot, after: Snapshot) -> Iterator[str]:
        for location, contents in self.contents.items():
            lost = contents - after.data.get(location, set())
            if not lost or location.parent in after.stopped:
                continue
            if objection := self._objection(location, result, before, after):
                yield f"{location} has lost {', '.join(sorted(lost))}, although {objection}"
            elif self._lacks_last_backup(location, result, before, after):
                yield f"{location} was deleted, and its wired backup was not taken first"

    def _objection(
        self, location: Location, result: Result, before: Snapshot, after: Snapshot
    ) -> str | None:
        """Return why the command may not delete the data, or None if the command may."""
        record = self._records[location]
        names = set(result.command.values("--allow-data-loss"))
        if record.protect == {True}:
            return "the data is protected"
        if self._is_named_exactly(location, result):
            return None
        if location.kind == "Backups":
            buckets = (other for other in self._records if other.kind == "Bucket")
            if any(self._is_named_exactly(bucket, result) for bucket in buckets):
                return None
            return "neither the backup nor its bucket was named exactly"
        if "no" not in record.keep:
            if "by its server" in record.keep and names & self._container_names[location.parent]:
                return None
            return "the data is kept, and was not named exactly"
        if self._is_named_by_instance(location, result):
            return None
        if not self._is_named_by_container(location, result):
            return "the command did not name the data"
        container = ("PersistentVolumeClaim", HOME, location.parent)
        if location.parent == NAMESPACE:
            container = ("Namespace", "", NAMESPACE)
        if result.status == 0 and before.uid(*container) == after.uid(*container):
            return "the command named only a container that is still there"
        return None

    def _lacks_last_backup(
        self, location: Location, result: Result, before: Snapshot, after: Snapshot
    ) -> bool:
        record = self._records[location]
        if len(record.backups) != 1 or record.role != result.command.graph.role:
            return False
        [name] = record.backups
        backups = Location("Backups", STORAGE, name)
        if not name or STORAGE in after.stopped:
            return False
        if not self._objection(backups, result, before, after):
            return False
        return after.data.get(backups, set()) <= before.data.get(backups, set())

    def _recreated(self, result: Result, before: Snapshot, after: Snapshot) -> Iterator[str]:
        command = result.command
        for data in command.graph.declarations():
            old, new = self._deployed[command.graph.role].get(data.id), data.location
            if not old or new.kind == "Backups" or not (before.lacks(new) and new in after.data):
                continue
            was_missing = old == new or {old.parent, new.parent} == set(HOSTS)
            if was_missing and not (command.has("--accept-rebuilt") or self._is_named(old, result)):
                yield f"{data.instance} was recreated empty as {new}; its data was in {old}"

    def _left_over(self, result: Result, after: Snapshot) -> Iterator[str]:
        command = result.command
        graph = command.graph
        deletes = command.verb == "destroy" or (
            command.verb == "run-graph" and command.has("--prune")
        )
        if result.status != 0 or not deletes or command.has("--only"):
            return
        declared = {data.location for data in graph.declarations() if command.verb != "destroy"}
        for location in after.data.keys() - declared:
            record = self._records[location]
            is_out_of_reach = location.parent in HOSTS and location.parent != graph.host
            holds_backups = location.parent == STORAGE and any(
                other.kind == "Backups" for other in after.data
            )
            may_stay = record.keep != {"no"} or is_out_of_reach or holds_backups
            if record.role == graph.role and not may_stay:
                yield f"exit 0, and {location} is left over"

    def _is_named(self, location: Location, result: Result) -> bool:
        return (
            self._is_named_exactly(location, result)
            or self._is_named_by_instance(location, result)
            or self._is_named_by_container(location, result)
        )

    def _is_named_exactly(self, location: Location, result: Result) -> bool:
        record = self._records[location]
        own = record.instances if record.role == result.command.graph.role else set()
        exact = {*own, f"{location.kind}/{location.name}"}
        return not exact.isdisjoint(result.command.values("--allow-data-loss"))

    def _is_named_by_instance(self, location: Location, result: Result) -> bool:
        record = self._records[location]
        is_own = record.role == result.command.graph.role
        return is_own and _matches(record.instances | record.groups, result)

    def _is_named_by_container(self, location: Location, result: Result) -> bool:
        owner = "platform" if location.parent in (SERVER, STORAGE) else "team"
        is_own = owner == result.command.graph.role
        return is_own and _matches(self._container_names[location.parent], result)

    def _keep(self, role: Role, data: Declaration) -> set[Keep]:
        if data.keep:
            return {"itself"}
        if data.location.parent not in self._kept_servers:
            return {"no"}
        return {"by its server"} if role == "platform" else {"by its server", "no"}


def _matches(names: set[str], result: Result) -> bool:
    patterns = result.command.values("--allow-data-loss")
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)
