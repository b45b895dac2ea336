"""The edits that an operator might make to a graph's file.

Each edit returns the new graph and a description, or None if the edit does not apply.
"""

import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from tests.campaign.data.model import HOME, HOSTS, NAMESPACE, Graph, Instance, Kind

Edited = tuple[Graph, str] | None

_MOST_INSTANCES = {"platform": 6, "team": 11}


@dataclass
class Editor:
    graph: Graph
    rng: random.Random
    numbers: Iterator[int]

    def add(self) -> Edited:
        if len(self.graph.instances) >= _MOST_INSTANCES[self.graph.role]:
            return None
        is_team = self.graph.role == "team"
        kind: Kind = self.rng.choice(["database", "volume"]) if is_team else "database"
        name = self._fresh(kind)
        instance = Instance(kind, name, name)
        if kind == "database":
            instance = replace(
                instance,
                is_external=is_team and self.rng.random() < 0.4,
                loop_keys=("a",) if self.rng.random() < 0.3 else None,
            )
        return replace(self.graph, instances=self.graph.instances | {name: instance}), f"add {name}"

    def remove(self) -> Edited:
        """Remove an instance, but never the last volume, loop or external database."""

        def is_spare(key: str) -> bool:
            rest = [body for other, body in self.graph.instances.items() if other != key]
            return self._is_unused(key) and _shapes(rest) == _shapes(self.graph.instances.values())

        if not (key := self._pick("database", "volume", where=is_spare)):
            return None
        instances = {other: body for other, body in self.graph.instances.items() if other != key}
        return replace(self.graph, instances=instances), f"remove {key}"

    def disable(self) -> Edited:
        instances = self.graph.instances
        disabled = [key for key, instance in instances.items() if not instance.enabled]
        if disabled and self.rng.random() < 0.7:
            key = self.rng.choice(disabled)
            return self.graph.changed(key, enabled=True), f"enable {key}"
        key = self._pick("database", "volume", "secret", "backup", "job", where=self._is_unused)
        return (self.graph.changed(key, enabled=False), f"disable {key}") if key else None

    def rename(self) -> Edited:
        """Rename an instance and keep its id, as `stackwire rename` does."""
        key = self._pick()
        name = self._fresh(self.graph.instances[key].kind)
        return self.graph.changed(key, name=name), f"rename {key} to {name}, with its id"

    def change_id(self) -> Edited:
        """Rename an instance by hand. The new instance declares the same object."""
        if not (key := self._pick("database", "volume", "bucket")):
            return None
        name = self._fresh(self.graph.instances[key].kind)
        instances = {
            name if other == key else other: (
                replace(instance, database=name) if instance.database == key else instance
            )
            for other, instance in self.graph.changed(key, name=name).instances.items()
        }
        return replace(self.graph, instances=instances), f"rename {key} to {name}, without its id"

    def rename_object(self) -> Edited:
        if not (key := self._pick("database", "volume", "bucket", "secret", "config")):
            return None
        name = self._fresh(self.graph.instances[key].kind)
        return self.graph.changed(key, object_name=name), f"give {key} the arg name={name}"

    def wrap(self) -> Edited:
        """Move a database into a composite, or out of its composite."""
        if not (key := self._pick("database", where=self._is_single)):
            return None
        instance = self.graph.instances[key]
        name = self.rng.choice([instance.object_name, self._fresh("database")])
        graph = self.graph.changed(key, is_composite=not instance.is_composite, object_name=name)
        return graph, f"{'unwrap' if instance.is_composite else 'wrap'} {key}, with name={name}"

    def move(self) -> Edited:
        if self.graph.role != "team":
            return None
        namespace = HOME if self.graph.namespace == NAMESPACE else NAMESPACE
        return replace(self.graph, namespace=namespace), f"move the volumes to {namespace}"

    def change_loop(self) -> Edited:
        if not (key := self._pick("database", where=lambda key: not self._is_single(key))):
            return None
        keys = tuple(sorted(self.rng.sample("abc", self.rng.randint(0, 2))))
        return self.graph.changed(key, loop_keys=keys), f"loop {key} over {list(keys)}"

    def rewire_database(self) -> Edited:
        if self.graph.role != "team" or not (key := self._pick("database", where=self._is_unused)):
            return None
        is_external = not self.graph.instances[key].is_external
        server = "the existing server" if is_external else "the platform's server"
        return self.graph.changed(key, is_external=is_external), f"wire {key} to {server}"

    def rewire_reader(self) -> Edited:
        def is_in_cluster(key: str) -> bool:
            return self._is_single(key) and not self.graph.instances[key].is_external

        key = self._pick("job", "app", "backup")
        database = self._pick("database", where=is_in_cluster)
        if not (key and database) or self.graph.instances[key].database == database:
            return None
        return self.graph.changed(key, database=database), f"wire {database} to {key}"

    def change_host(self) -> Edited:
        if not any(data.location.parent in HOSTS for data in self.graph.declarations()):
            return None
        [host] = (host for host in HOSTS if host != self.graph.host)
        return replace(self.graph, host=host), f"point the existing server to {host}"

    def release(self) -> Edited:
        """Give the app or the Job another version."""
        if not (key := self._pick("app", "job")):
            return None
        version = next(self.numbers)
        return self.graph.changed(key, version=version, fails=False), f"release {key} {version}"

    def break_job(self) -> Edited:
        if not (key := self._pick("job")):
            return None
        version = next(self.numbers)
        graph = self.graph.changed(key, version=version, fails=True)
        return graph, f"release {key} {version}, which fails"

    def toggle_protect(self) -> Edited:
        return self._toggle("protect", "database", "volume", "bucket")

    def toggle_keep(self) -> Edited:
        return self._toggle("keep", "database", "volume", "bucket", "server", "storage")

    def _toggle(self, setting: str, *kinds: Kind) -> Edited:
        """Clear the setting about as often as it is set, or soon nothing could be deleted."""
        key = self._pick(*kinds, where=lambda key: getattr(self.graph.instances[key], setting))
        if not key or self.rng.random() < 0.4:
            key = self._pick(*kinds)
        if not key:
            return None
        value = not getattr(self.graph.instances[key], setting)
        return self.graph.changed(key, **{setting: value}), f"set {setting}={value} on {key}"

    def _pick(self, *kinds: Kind, where: Callable[[str], bool] = lambda key: True) -> str:
        """Return the id of an enabled instance, or an empty text if none fits."""
        return self.rng.choice([key for key in self.graph.enabled(*kinds) if where(key)] or [""])

    def _is_unused(self, key: str) -> bool:
        return all(instance.database != key for instance in self.graph.instances.values())

    def _is_single(self, key: str) -> bool:
        return self.graph.instances[key].loop_keys is None

    def _fresh(self, kind: str) -> str:
        return f"{kind}{next(self.numbers)}"


def _shapes(instances: Collection[Instance]) -> tuple[bool, bool, bool]:
    """Return whether there is a volume, a loop, and a database on the existing server."""
    return (
        any(instance.kind == "volume" for instance in instances),
        any(instance.loop_keys is not None for instance in instances),
        any(instance.is_external for instance in instances),
    )
