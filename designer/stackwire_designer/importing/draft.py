"""The graph as it takes shape: which object has become which instance."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stackwire import Secret
from stackwire.graph.dag import dag_of, with_descendants
from stackwire.kit.kinds import CLUSTER_WIDE_KINDS
from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.tui.model.links import wires_of

Args = dict[str, Any]


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, manifest: Manifest) -> "Key":
        namespace = (
            ""
            if manifest["kind"] in CLUSTER_WIDE_KINDS
            else manifest["metadata"].get("namespace", "")
        )
        return cls(manifest["kind"], str(namespace), manifest["metadata"]["name"])

    def beside(self, kind: str, name: object) -> "Key":
        return Key(kind, self.namespace, str(name))

    def __str__(self) -> str:
        return (
            f"{self.kind} {self.namespace}/{self.name}"
            if self.namespace
            else f"{self.kind} {self.name}"
        )


@dataclass
class Draft:
    objects: dict[Key, Manifest]
    untyped: Collection[Key]
    """Those that a typed unit has been found not to fit."""
    instances: dict[str, dict[str, Any]] = field(
        default_factory=lambda: {"cluster": {"unit": "k8s.existing-cluster"}}
    )
    names: dict[Key, str] = field(default_factory=dict)
    """Of the instances whose main object it is."""
    parts: dict[Key, str] = field(default_factory=dict)
    """Of the instances that make it on the side, as a workload makes its autoscaler."""
    secrets: dict[str, Secret] = field(default_factory=dict)

    def typable(self, *kinds: str) -> Iterator[tuple[Key, Manifest]]:
        return (
            (key, each)
            for key, each in self.objects.items()
            if key.kind in kinds and key not in self.untyped
        )

    def claim_part(self, key: Key, instance: str) -> Manifest | None:
        if key in self.objects and key not in self.untyped:
            self.parts[key] = instance
            return self.objects[key]
        return None

    def fresh_name(self, wanted: str, suffix: str) -> str:
        """Return a name that no instance has yet.

        Workloads come first for their plain names.
        """
        stem = re.sub(r"[^a-z0-9]+", "-", wanted.lower()).strip("-")[:44].rstrip("-") or "object"
        reserved = (
            {
                key.name
                for key in self.objects
                if key.kind in ("Deployment", "StatefulSet", "DaemonSet")
            }
            if suffix != "workload"
            else ()
        )
        choices = (
            stem,
            f"{stem}-{suffix}",
            *(f"{stem}-{suffix}-{number}" for number in range(2, len(self.objects) + 3)),
        )
        return next(name for name in choices if name not in self.instances and name not in reserved)

    def add(self, key: Key, unit: str, suffix: str, args: Args, inputs: Args | None = None) -> str:
        """Add an instance.

        Without inputs of its own, it is wired to its namespace or to the cluster.
        """
        name = self.fresh_name(key.name, suffix)
        metadata = self.objects[key]["metadata"]
        placed, where = self.placement(key.namespace) if inputs is None else (inputs, {})
        marks = {"labels": metadata.get("labels"), "annotations": metadata.get("annotations")}
        self.instances[name] = {
            "unit": unit,
            "inputs": placed,
            "args": present(
                {"name": None if name == key.name else key.name, **where, **args, **marks}
            ),
        }
        self.names[key] = name
        return name

    def placement(self, namespace: str) -> tuple[Args, Args]:
        """Return the inputs, and the args, that put an object there."""
        if instance := self.names.get(Key("Namespace", "", namespace)):
            return {"namespace": instance}, {}
        return {"cluster": "cluster"}, present({"namespace": namespace or None})

    def reads(self, reader: str, source: str) -> bool:
        """Whether the one lies downstream of the other."""
        edges = (
            (wire, name)
            for name, body in self.instances.items()
            for given in body.get("inputs", {}).values()
            for _, wire in wires_of(given)
        )
        return reader in with_descendants(dag_of(self.instances, edges), [source])


def present(fields: Args) -> Args:
    return {key: value for key, value in fields.items() if value not in (None, {}, [])}


def renamed(source: Manifest | None, **names: str) -> Args:
    """Return fields of the source under new names: `renamed(probe, period="periodSeconds")`."""
    return present({new: (source or {}).get(old) for new, old in names.items()})
