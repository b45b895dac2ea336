"""The graph as it takes shape: which object has become which instance."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, NamedTuple

from stackwire import Secret
from stackwire.kit.kinds import CLUSTER_WIDE_KINDS
from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.tui.model.links import wires_of

Args = dict[str, Any]
ArgPath = tuple[str, ...]
WORKLOAD_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")
CRD = "CustomResourceDefinition"
# Others have kinds of these names too: Knative a Service, Istio a Gateway, Calico a NetworkPolicy.
_GROUP_OF = {
    **dict.fromkeys(("Namespace", "ServiceAccount", "ConfigMap", "Secret", "Service"), ""),
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet"), "apps"),
    **dict.fromkeys(("Job", "CronJob"), "batch"),
    **dict.fromkeys(("Ingress", "NetworkPolicy"), "networking.k8s.io"),
    **dict.fromkeys(("Gateway", "HTTPRoute"), "gateway.networking.k8s.io"),
    **dict.fromkeys(("Role", "RoleBinding"), "rbac.authorization.k8s.io"),
}
_LOOKUPS = {
    "Secret": ("k8s.existing-secret", "secret"),
    "ConfigMap": ("k8s.existing-config-map", "config"),
}


class NoTypedHome(Exception):
    """An object is one that its unit cannot make."""


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, manifest: Manifest) -> "Key":
        kind = manifest["kind"]
        group = group_of(manifest)
        metadata = manifest["metadata"]
        namespace = "" if kind in CLUSTER_WIDE_KINDS else metadata.get("namespace", "")
        qualified = kind if _GROUP_OF.get(kind, group) == group else f"{kind}.{group}"
        return cls(qualified, str(namespace), metadata["name"])

    def beside(self, kind: str, name: object) -> "Key":
        return Key(kind, "" if kind in CLUSTER_WIDE_KINDS else self.namespace, str(name))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}".replace(" /", " ")


@dataclass
class Concessions:
    """What earlier drafts have shown not to fit."""

    untyped: set[Key] = field(default_factory=set)
    apart: set[Key] = field(default_factory=set)
    """These cannot be a part of another object's instance."""
    unsaid: dict[Key, set[ArgPath]] = field(default_factory=lambda: defaultdict(set))
    """Of each workload, the args that are left to its patch."""


@dataclass
class Draft:
    objects: dict[Key, Manifest] = field(default_factory=dict)
    concessions: Concessions = field(default_factory=Concessions)
    is_inlining: bool = True
    instances: dict[str, dict[str, Any]] = field(
        default_factory=lambda: {"cluster": {"unit": "k8s.existing-cluster"}}
    )
    names: dict[Key, str] = field(default_factory=dict)
    """Of the typed instances that make each object, or that look it up."""
    inline: dict[Key, str] = field(default_factory=dict)
    """For a service or a route that its workload makes, the arg that holds it."""
    parts: dict[Key, str] = field(default_factory=dict)
    """Of the instances that make an object on the side, as a workload makes its autoscaler."""
    plain: dict[Key, str] = field(default_factory=dict)
    """Of the instances that hold an object as a manifest."""
    sections: Args = field(default_factory=dict)
    """The graph's other keys, such as `sources`."""
    secrets: dict[str, Secret] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """By their paths from the graph's folder."""
    notes: list[str] = field(default_factory=list)

    def of_kinds(self, *kinds: str) -> Iterator[tuple[Key, Manifest]]:
        return ((key, each) for key, each in self.objects.items() if key.kind in kinds)

    def may_be_a_part(self, key: Key) -> bool:
        is_taken = key in self.parts or key in self.concessions.untyped | self.concessions.apart
        return key in self.objects and not is_taken

    def maker(self, key: Key) -> str | None:
        return self.plain.get(key) or self.parts.get(key) or self.names.get(key)

    def args_of(self, key: Key) -> Args:
        args: Args = self.instances[self.names[key]]["args"]
        return args[self.inline[key]] if key in self.inline else args

    def fresh_name(self, wanted: str, suffix: str) -> str:
        """Return a name that no instance has yet. Workloads come first for their plain names."""
        stem = as_a_name(wanted)
        rivals = () if suffix == "workload" else self.of_kinds(*WORKLOAD_KINDS)
        taken = {*self.instances, *(key.name for key, _ in rivals)}
        numbered = (f"{stem}-{suffix}-{number}" for number in count(2))
        return next(it for it in chain([stem, f"{stem}-{suffix}"], numbered) if it not in taken)

    def add(self, key: Key, unit: str, suffix: str, args: Args, inputs: Args | None = None) -> str:
        """Add an instance. Without inputs of its own, it is wired to its namespace."""
        placed = self.placement(key.namespace) if inputs is None else inputs
        name = self.fresh_name(key.name, suffix)
        own_name = {"name": None if name == key.name else key.name}
        marks = marks_of(self.objects[key]) if key in self.objects else {}
        self.instances[name] = {
            "unit": unit,
            "inputs": placed,
            "args": present(own_name | args | marks),
        }
        self.names[key] = name
        return name

    def add_inline(self, key: Key, workload: Key, arg: str, args: Args) -> None:
        """Have a workload make the object. Its labels must include the workload's."""
        outer = marks_of(self.objects[workload]).get("labels", {})
        marks = marks_of(self.objects[key])
        own = {name: it for name, it in marks.get("labels", {}).items() if outer.get(name) != it}
        own_name = {"name": None if key.name == workload.name else key.name}
        self.args_of(workload)[arg] = present(own_name | args | marks | {"labels": own})
        self.names[key] = self.names[workload]
        self.inline[key] = arg

    def has_the_labels_of(self, key: Key, other: Key) -> bool:
        own, others = (marks_of(self.objects[each]).get("labels", {}) for each in (key, other))
        return bool(own.keys() >= others.keys())

    def placement(self, namespace: str) -> Args:
        """Return the inputs that put an object there."""
        key = Key("Namespace", "", namespace)
        if namespace and key not in self.names:
            name = self.names[key] = self.fresh_name(namespace, "namespace")
            is_built_in = namespace in ("default", "kube-system", "kube-public")
            args = {
                "name": None if name == namespace else namespace,
                "create": None if is_built_in or key in self.objects else True,
            }
            self.instances[name] = {
                "unit": "k8s.existing-namespace",
                "inputs": {"cluster": "cluster"},
                "args": present(args),
            }
        return {"namespace": self.names[key]} if namespace else {"cluster": "cluster"}

    def config_source(self, key: Key) -> str:
        """Return the instance that gives a config map or a secret. It may have to look that up."""
        if key not in self.names:
            unit, suffix = _LOOKUPS[key.kind]
            name = self.add(key, unit, suffix, {"optional": True})
            for mark in ("labels", "annotations"):
                self.instances[name]["args"].pop(mark, None)
            if key not in self.objects:
                self.notes.append(f"{key}: something else must make it; {name} looks it up")
        return self.names[key]

    def is_typed(self, key: Key) -> bool:
        return key in self.names and key in self.objects and key not in self.concessions.untyped

    def wire(self, reader: str, port: str, source: str) -> bool:
        """Add a wire to a port that takes several, unless that makes a cycle."""
        if self.reads(source, reader):
            return False
        inputs = self.instances[reader].setdefault("inputs", {})
        if port != "after" or not self.reads(reader, source):
            inputs[port] = list(dict.fromkeys([*inputs.get(port, ()), source]))
        return True

    def reads(self, reader: str, source: str) -> bool:
        """Whether the one is the other, or lies downstream of it."""
        seen = {reader}
        pending = [reader]
        while pending and source not in seen:
            given = self.instances[pending.pop()].get("inputs", {}).values()
            sources = {wire for each in given for _, wire in wires_of(each)}
            pending += sources - seen
            seen |= sources
        return source in seen


def as_a_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:44].rstrip("-") or "object"


def group_of(manifest: Manifest) -> str:
    return str(manifest["apiVersion"].rpartition("/")[0])


def marks_of(holder: Manifest) -> Args:
    return renamed(holder.get("metadata"), labels="labels", annotations="annotations")


def template_of(workload: Manifest) -> Manifest:
    spec = workload["spec"]
    template: Manifest = spec.get("jobTemplate", {}).get("spec", spec)["template"]
    return template


def pod_of(workload: Manifest) -> Manifest:
    pod: Manifest = template_of(workload)["spec"]
    return pod


def containers_of(pod: Manifest) -> list[Manifest]:
    """Return a pod's containers, in the order in which a workload's args have them."""
    return [*pod["containers"], *pod.get("initContainers", ())]


def present(fields: Args) -> Args:
    return {key: value for key, value in fields.items() if value not in (None, {}, [])}


def renamed(source: Manifest | None, **names: str) -> Args:
    """Return fields of the source under new names: `renamed(probe, period="periodSeconds")`."""
    return present({new: (source or {}).get(old) for new, old in names.items()})
