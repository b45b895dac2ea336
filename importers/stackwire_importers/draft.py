"""The graph that an import is building, and its conversion to readable YAML."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, combinations, count
from typing import Any, NamedTuple

from stackwire import Secret
from stackwire.document.writing import Verbatim, document_text, entry_lines
from stackwire.graph.expand.expressions import OPENING, escaped
from stackwire.graph.model import FORMAT
from stackwire.graph.outline import wires_of
from stackwire.kit.names import CLUSTER_WIDE_KINDS

Manifest = dict[str, Any]
Args = dict[str, Any]
ArgPath = tuple[str, ...]
WORKLOAD_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")
CRD = "CustomResourceDefinition"
HOST_WORDS = re.compile(r"HOST|ADDR|SERVER|SERVICE|ENDPOINT|UR[LI]|BROKER", re.IGNORECASE)
"""Matches the names of environment variables that usually hold a host name."""
# The API group of each built-in kind. Other projects reuse these names: Knative has a Service,
# Istio a Gateway, and Calico a NetworkPolicy.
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

Labels = frozenset[tuple[str, str]]
_LABEL_ARGS = ("labels", "pod_labels", "selector")
_MIN_SAVED_CHARACTERS = 200
"""The number of characters that a YAML anchor must save to be worth adding."""
_MAX_ANCHORS = 12
_MAX_COMPARED_LABEL_SETS = 60


class UnsupportedObject(Exception):
    """A Kubernetes object cannot be expressed with the typed unit for its kind."""


class ObjectKey(NamedTuple):
    """The identity of a Kubernetes object among the imported manifests."""

    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, manifest: Manifest) -> "ObjectKey":
        kind = manifest["kind"]
        group = group_of(manifest)
        metadata = manifest["metadata"]
        namespace = "" if kind in CLUSTER_WIDE_KINDS else metadata.get("namespace", "")
        qualified = kind if _GROUP_OF.get(kind, group) == group else f"{kind}.{group}"
        return cls(qualified, str(namespace), metadata["name"])

    def sibling(self, kind: str, name: object) -> "ObjectKey":
        """Return the key of another object in the same namespace."""
        return ObjectKey(kind, "" if kind in CLUSTER_WIDE_KINDS else self.namespace, str(name))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}".replace(" /", " ")


@dataclass
class Fallbacks:
    """The objects and args that failed verification, to import differently in the next draft."""

    untyped: set[ObjectKey] = field(default_factory=set)
    """The objects to keep as plain manifests instead of typed instances."""
    separate: set[ObjectKey] = field(default_factory=set)
    """The objects that must not be merged into another object's instance."""
    omitted_args: dict[ObjectKey, set[ArgPath]] = field(default_factory=lambda: defaultdict(set))
    """For each workload, the args to leave out, so that its `patch` sets those fields instead."""


@dataclass
class Draft:
    """A graph under construction, which tracks the instance that each imported object became."""

    objects: dict[ObjectKey, Manifest] = field(default_factory=dict)
    fallbacks: Fallbacks = field(default_factory=Fallbacks)
    is_inlining: bool = True
    instances: dict[str, dict[str, Any]] = field(
        default_factory=lambda: {"cluster": {"unit": "k8s.existing-cluster"}}
    )
    names: dict[ObjectKey, str] = field(default_factory=dict)
    """The name of the typed instance that creates or looks up each object."""
    inline: dict[ObjectKey, str] = field(default_factory=dict)
    """For each service or route declared inside its workload, the name of the arg that holds it."""
    parts: dict[ObjectKey, str] = field(default_factory=dict)
    """For each object merged into another's instance, like an autoscaler, that instance's name."""
    plain: dict[ObjectKey, str] = field(default_factory=dict)
    """For each object kept as a plain manifest, the name of its `k8s.manifest` instance."""
    sections: Args = field(default_factory=dict)
    """The graph file's top-level sections other than `instances`, such as `sources`."""
    secrets: dict[str, Secret] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """The contents of the extra files to write, by path relative to the graph's folder."""
    notes: list[str] = field(default_factory=list)
    blockers: list[str] = field(default_factory=list)
    """What the user must do before the graph can work."""

    def of_kinds(self, *kinds: str) -> Iterator[tuple[ObjectKey, Manifest]]:
        return ((key, manifest) for key, manifest in self.objects.items() if key.kind in kinds)

    def can_merge(self, key: ObjectKey) -> bool:
        """Return whether the object may be merged into another object's instance."""
        is_taken = key in self.parts or key in self.fallbacks.untyped | self.fallbacks.separate
        return key in self.objects and not is_taken

    def instance_for(self, key: ObjectKey) -> str | None:
        return self.plain.get(key) or self.parts.get(key) or self.names.get(key)

    def args_of(self, key: ObjectKey) -> Args:
        args: Args = self.instances[self.names[key]]["args"]
        return args[self.inline[key]] if key in self.inline else args

    def fresh_name(self, wanted: str, suffix: str) -> str:
        """Return an unused instance name. Workloads have priority for names without a suffix."""
        stem = instance_name(wanted)
        workloads = () if suffix == "workload" else self.of_kinds(*WORKLOAD_KINDS)
        taken = {*self.instances, *(key.name for key, _ in workloads)}
        numbered = (f"{stem}-{suffix}-{number}" for number in count(2))
        return next(
            name for name in chain([stem, f"{stem}-{suffix}"], numbered) if name not in taken
        )

    def add(
        self, key: ObjectKey, unit: str, suffix: str, args: Args, inputs: Args | None = None
    ) -> str:
        """Add an instance for an object and return its name. `inputs` defaults to its namespace."""
        wires = self.placement(key.namespace) if inputs is None else inputs
        name = self.fresh_name(key.name, suffix)
        own_name = {"name": None if name == key.name else key.name}
        metadata = labels_and_annotations(self.objects[key]) if key in self.objects else {}
        self.instances[name] = {
            "unit": unit,
            "inputs": wires,
            "args": non_empty(own_name | args | metadata),
        }
        self.names[key] = name
        return name

    def add_placed(self, wanted: str, unit: str, args: Args) -> str:
        """Add an instance in the cluster's default namespace, and return its name."""
        name = self.fresh_name(wanted, unit.rpartition(".")[2])
        self.instances[name] = {"unit": unit, "inputs": {"cluster": "cluster"}, "args": args}
        return name

    def add_inline(self, key: ObjectKey, workload: ObjectKey, arg: str, args: Args) -> None:
        """Declare a service or route in its workload's args, instead of as a separate instance.

        The object must have all the label keys that the workload has.
        """
        inherited = labels_and_annotations(self.objects[workload]).get("labels", {})
        metadata = labels_and_annotations(self.objects[key])
        own = {
            name: value
            for name, value in metadata.get("labels", {}).items()
            if inherited.get(name) != value
        }
        own_name = {"name": None if key.name == workload.name else key.name}
        self.args_of(workload)[arg] = non_empty(own_name | args | metadata | {"labels": own})
        self.names[key] = self.names[workload]
        self.inline[key] = arg

    def has_label_keys_of(self, key: ObjectKey, other: ObjectKey) -> bool:
        own, others = (
            labels_and_annotations(self.objects[holder]).get("labels", {})
            for holder in (key, other)
        )
        return bool(own.keys() >= others.keys())

    def placement(self, namespace: str) -> Args:
        """Return the inputs that place an instance in a namespace.

        An empty `namespace` wires the instance directly to the cluster.
        """
        key = ObjectKey("Namespace", "", namespace)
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
                "args": non_empty(args),
            }
        return {"namespace": self.names[key]} if namespace else {"cluster": "cluster"}

    def config_source(self, key: ObjectKey) -> str:
        """Return the instance for a ConfigMap or Secret, adding a lookup if there is none yet."""
        if key not in self.names:
            unit, suffix = _LOOKUPS[key.kind]
            name = self.add(key, unit, suffix, {"optional": True})
            for part in ("labels", "annotations"):
                self.instances[name]["args"].pop(part, None)
            if key not in self.objects:
                self.notes.append(
                    f"{key}: is used but was not imported, so create it separately. The instance "
                    f"{name} looks it up"
                )
        return self.names[key]

    def is_typed(self, key: ObjectKey) -> bool:
        return key in self.names and key in self.objects and key not in self.fallbacks.untyped

    def wire(self, dependent: str, port: str, source: str) -> bool:
        """Add `source` to a list input of `dependent`. Return False if that would make a cycle."""
        if self.depends_on(source, dependent):
            return False
        inputs = self.instances[dependent].setdefault("inputs", {})
        if port != "after" or not self.depends_on(dependent, source):
            inputs[port] = list(dict.fromkeys([*inputs.get(port, ()), source]))
        return True

    def depends_on(self, dependent: str, source: str) -> bool:
        """Return whether `dependent` is `source`, or depends on it directly or indirectly."""
        seen = {dependent}
        pending = [dependent]
        while pending and source not in seen:
            given = self.instances[pending.pop()].get("inputs", {}).values()
            sources = {wire for value in given for _, wire in wires_of(value)}
            pending += sources - seen
            seen |= sources
        return source in seen


class Expression(str):
    """A string in which `${{` starts a graph expression. In other strings, `${{` gets escaped."""


def graph_text(name: str, instances: dict[str, Args], sections: Args) -> str:
    """Return the YAML text of a graph file, with repeated inputs and labels factored out."""
    bodies: dict[str, Args] = _escape_expressions(instances)
    anchors = dict(_share_labels(bodies))
    defaults = _share_placement(bodies)
    first = {key: value for key, value in sections.items() if key != "environments"}
    lines = document_text({"format": FORMAT, "name": name, **first, **defaults}).splitlines()
    for anchor, labels in anchors.items():
        head, *rest = entry_lines(f"x-{anchor}", labels, 0)
        lines += [head.replace(":", f": &{anchor}", 1), *rest]
    lines.append("instances:")
    for instance, body in bodies.items():
        is_short = body["unit"] not in ("k8s.workload", "k8s.existing-cluster")
        lines += entry_lines(instance, non_empty(body), 2, as_block=not is_short)
    last = {key: value for key, value in sections.items() if key == "environments"}
    return "\n".join(lines) + "\n" + document_text(last)


def instance_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:44].rstrip("-") or "object"


def group_of(manifest: Manifest) -> str:
    return str(manifest["apiVersion"].rpartition("/")[0])


def labels_and_annotations(holder: Manifest) -> Args:
    return pick(holder.get("metadata"), labels="labels", annotations="annotations")


def template_of(workload: Manifest) -> Manifest:
    spec = workload["spec"]
    template: Manifest = spec.get("jobTemplate", {}).get("spec", spec)["template"]
    return template


def pod_of(workload: Manifest) -> Manifest:
    pod: Manifest = template_of(workload)["spec"]
    return pod


def containers_of(pod: Manifest) -> list[Manifest]:
    """Return a pod's containers, followed by its init containers."""
    return [*pod["containers"], *pod.get("initContainers", ())]


def non_empty(fields: Args) -> Args:
    return {key: value for key, value in fields.items() if value not in (None, {}, [])}


def pick(source: Manifest | None, **names: str) -> Args:
    """Return the non-empty fields of `source` under new names.

    For example, `pick(probe, period="periodSeconds")` returns `{"period": 10}`.
    """
    return non_empty({new: (source or {}).get(old) for new, old in names.items()})


def _escape_expressions(data: Any) -> Any:
    if isinstance(data, dict):
        return {_escape_expressions(key): _escape_expressions(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_escape_expressions, data))
    needs_escaping = isinstance(data, str) and OPENING in data and not isinstance(data, Expression)
    return escaped(data) if needs_escaping else data


def _share_placement(bodies: dict[str, Args]) -> Args:
    """Remove the most common namespace or cluster input, and return it as a `defaults` section."""
    placeable = [
        body["inputs"]
        for body in bodies.values()
        if "inputs" in body and not body["unit"].endswith("namespace")
    ]
    namespaces = Counter(
        ("namespace", inputs["namespace"]) for inputs in placeable if "namespace" in inputs
    )
    clusters = Counter(
        ("cluster", inputs["cluster"]) for inputs in placeable if "cluster" in inputs
    )
    for (port, source), number in (namespaces or clusters).most_common(1):
        if number > 1:
            for inputs in placeable:
                if inputs.get(port) == source:
                    del inputs[port]
            for body in bodies.values():
                if body["unit"].startswith("k8s.cluster-role"):
                    # A namespace input also provides the cluster.
                    body["inputs"].pop("cluster", None)
            return {"defaults": {"inputs": {port: source}}}
    return {}


def _share_labels(bodies: dict[str, Args]) -> Iterator[tuple[str, dict[str, str]]]:
    """Replace frequently repeated labels with YAML aliases. Yield each anchor and its labels."""
    holders = [body.get("args", {}) for body in bodies.values()]
    holders += [holder[arg] for holder in holders for arg in ("service", "route") if arg in holder]
    label_args = [
        (holder, arg) for holder in holders for arg in _LABEL_ARGS if _are_labels(holder.get(arg))
    ]
    remaining = [dict(holder[arg]) for holder, arg in label_args]
    aliases: list[list[Verbatim]] = [[] for _ in label_args]
    for number in range(1, _MAX_ANCHORS + 1):
        if not (shared := _most_shared([frozenset(labels.items()) for labels in remaining])):
            break
        anchor = "labels" if number == 1 else f"labels-{number}"
        for index, rest in enumerate(remaining):
            if shared <= rest.items():
                remaining[index] = {
                    key: value for key, value in rest.items() if (key, value) not in shared
                }
                aliases[index].append(Verbatim(f"*{anchor}"))
        yield anchor, dict(sorted(shared))
    for (holder, arg), rest, own in zip(label_args, remaining, aliases, strict=True):
        if len(own) == 1 and not rest:
            holder[arg] = own[0]
        elif own:
            holder[arg] = {Verbatim("<<"): own if own[1:] else own[0], **rest}


def _are_labels(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(label, str) for label in value.values())


def _most_shared(sets: list[Labels]) -> Labels | None:
    common = [labels for labels, _ in Counter(sets).most_common(_MAX_COMPARED_LABEL_SETS)]
    candidates = dict.fromkeys([*common, *(one & other for one, other in combinations(common, 2))])

    def saving(labels: Labels) -> int:
        size = sum(len(key) + len(value) + 4 for key, value in labels)
        return (
            sum(labels <= label_set for label_set in sets) * (size - len("<<: *labels-2, ")) - size
        )

    best = max(candidates, key=saving, default=None)
    return best if best and saving(best) >= _MIN_SAVED_CHARACTERS else None
