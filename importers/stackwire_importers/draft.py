"""The graph as it takes shape: which object has become which instance."""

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
from stackwire_importers.manifests.cleaning import Manifest

# MERGED stackwire_designer.importing.draft: The graph as it takes shape: which object has become which instance.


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


class UnsupportedObject(Exception):
    """An object is one that its unit cannot make."""


class ObjectKey(NamedTuple):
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
        return ObjectKey(kind, "" if kind in CLUSTER_WIDE_KINDS else self.namespace, str(name))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}".replace(" /", " ")


@dataclass
class Fallbacks:
    """What earlier drafts have shown not to fit."""

    untyped: set[ObjectKey] = field(default_factory=set)
    separate: set[ObjectKey] = field(default_factory=set)
    """These cannot be a part of another object's instance."""
    omitted_args: dict[ObjectKey, set[ArgPath]] = field(default_factory=lambda: defaultdict(set))
    """Of each workload, the args that are left to its patch."""


@dataclass
class Draft:
    objects: dict[ObjectKey, Manifest] = field(default_factory=dict)
    fallbacks: Fallbacks = field(default_factory=Fallbacks)
    is_inlining: bool = True
    instances: dict[str, dict[str, Any]] = field(
        default_factory=lambda: {"cluster": {"unit": "k8s.existing-cluster"}}
    )
    names: dict[ObjectKey, str] = field(default_factory=dict)
    """Of the typed instances that make each object, or that look it up."""
    inline: dict[ObjectKey, str] = field(default_factory=dict)
    """For a service or a route that its workload makes, the arg that holds it."""
    parts: dict[ObjectKey, str] = field(default_factory=dict)
    """Of the instances that make an object on the side, as a workload makes its autoscaler."""
    plain: dict[ObjectKey, str] = field(default_factory=dict)
    """Of the instances that hold an object as a manifest."""
    sections: Args = field(default_factory=dict)
    """The graph's other keys, such as `sources`."""
    secrets: dict[str, Secret] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """By their paths from the graph's folder."""
    notes: list[str] = field(default_factory=list)

    def of_kinds(self, *kinds: str) -> Iterator[tuple[ObjectKey, Manifest]]:
        return ((key, each) for key, each in self.objects.items() if key.kind in kinds)

    def can_merge(self, key: ObjectKey) -> bool:
        is_taken = key in self.parts or key in self.fallbacks.untyped | self.fallbacks.separate
        return key in self.objects and not is_taken

    def instance_for(self, key: ObjectKey) -> str | None:
        return self.plain.get(key) or self.parts.get(key) or self.names.get(key)

    def args_of(self, key: ObjectKey) -> Args:
        args: Args = self.instances[self.names[key]]["args"]
        return args[self.inline[key]] if key in self.inline else args

    def fresh_name(self, wanted: str, suffix: str) -> str:
        """Return a name that no instance has yet. Workloads come first for their plain names."""
        stem = instance_name(wanted)
        rivals = () if suffix == "workload" else self.of_kinds(*WORKLOAD_KINDS)
        taken = {*self.instances, *(key.name for key, _ in rivals)}
        numbered = (f"{stem}-{suffix}-{number}" for number in count(2))
        return next(it for it in chain([stem, f"{stem}-{suffix}"], numbered) if it not in taken)

    def add(
        self, key: ObjectKey, unit: str, suffix: str, args: Args, inputs: Args | None = None
    ) -> str:
        """Add an instance. Without inputs of its own, it is wired to its namespace."""
        placed = self.placement(key.namespace) if inputs is None else inputs
        name = self.fresh_name(key.name, suffix)
        own_name = {"name": None if name == key.name else key.name}
        marks = labels_and_annotations(self.objects[key]) if key in self.objects else {}
        self.instances[name] = {
            "unit": unit,
            "inputs": placed,
            "args": non_empty(own_name | args | marks),
        }
        self.names[key] = name
        return name

    def add_inline(self, key: ObjectKey, workload: ObjectKey, arg: str, args: Args) -> None:
        """Have a workload make the object. Its labels must include the workload's."""
        outer = labels_and_annotations(self.objects[workload]).get("labels", {})
        marks = labels_and_annotations(self.objects[key])
        own = {name: it for name, it in marks.get("labels", {}).items() if outer.get(name) != it}
        own_name = {"name": None if key.name == workload.name else key.name}
        self.args_of(workload)[arg] = non_empty(own_name | args | marks | {"labels": own})
        self.names[key] = self.names[workload]
        self.inline[key] = arg

    def has_label_keys_of(self, key: ObjectKey, other: ObjectKey) -> bool:
        own, others = (
            labels_and_annotations(self.objects[each]).get("labels", {}) for each in (key, other)
        )
        return bool(own.keys() >= others.keys())

    def placement(self, namespace: str) -> Args:
        """Return the inputs that put an object there."""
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
        """Return the instance that gives a config map or a secret. It may have to look that up."""
        if key not in self.names:
            unit, suffix = _LOOKUPS[key.kind]
            name = self.add(key, unit, suffix, {"optional": True})
            for mark in ("labels", "annotations"):
                self.instances[name]["args"].pop(mark, None)
            if key not in self.objects:
                self.notes.append(f"{key}: something else must make it; {name} looks it up")
        return self.names[key]

    def is_typed(self, key: ObjectKey) -> bool:
        return key in self.names and key in self.objects and key not in self.fallbacks.untyped

    def wire(self, dependent: str, port: str, source: str) -> bool:
        """Add a wire to a port that takes several, unless that makes a cycle."""
        if self.depends_on(source, dependent):
            return False
        inputs = self.instances[dependent].setdefault("inputs", {})
        if port != "after" or not self.depends_on(dependent, source):
            inputs[port] = list(dict.fromkeys([*inputs.get(port, ()), source]))
        return True

    def depends_on(self, dependent: str, source: str) -> bool:
        """Whether the one is the other, or lies downstream of it."""
        seen = {dependent}
        pending = [dependent]
        while pending and source not in seen:
            given = self.instances[pending.pop()].get("inputs", {}).values()
            sources = {wire for each in given for _, wire in wires_of(each)}
            pending += sources - seen
            seen |= sources
        return source in seen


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
    """Return a pod's containers, in the order in which a workload's args have them."""
    return [*pod["containers"], *pod.get("initContainers", ())]


def non_empty(fields: Args) -> Args:
    return {key: value for key, value in fields.items() if value not in (None, {}, [])}


def pick(source: Manifest | None, **names: str) -> Args:
    """Return fields of the source under new names: `pick(probe, period="periodSeconds")`."""
    return non_empty({new: (source or {}).get(old) for new, old in names.items()})


# MERGED stackwire_designer.importing.writing: A draft as the text that a person would have written.


Labels = frozenset[tuple[str, str]]
_LABEL_ARGS = ("labels", "pod_labels", "selector")
_MIN_SAVED_CHARACTERS = 200
"""How many characters an anchor must save."""
_MAX_ANCHORS = 12
_MAX_COMPARED_LABEL_SETS = 60


class Expression(str):
    """A text whose `${{` is meant. In any other, it is the manifest's own."""


def graph_text(name: str, instances: dict[str, Args], sections: Args) -> str:
    bodies: dict[str, Args] = _escape_expressions(instances)
    anchors = dict(_share_labels(bodies))
    defaults = _share_placement(bodies)
    first = {key: value for key, value in sections.items() if key != "environments"}
    lines = document_text({"format": FORMAT, "name": name, **first, **defaults}).splitlines()
    for anchor, labels in anchors.items():
        head, *rest = entry_lines(f"x-{anchor}", labels, 0)
        lines += [head.replace(":", f": &{anchor}", 1), *rest]
    lines.append("instances:")
    for each, body in bodies.items():
        is_short = body["unit"] not in ("k8s.workload", "k8s.existing-cluster")
        lines += entry_lines(each, non_empty(body), 2, as_block=not is_short)
    last = {key: value for key, value in sections.items() if key == "environments"}
    return "\n".join(lines) + "\n" + document_text(last)


def _escape_expressions(data: Any) -> Any:
    if isinstance(data, dict):
        return {_escape_expressions(key): _escape_expressions(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_escape_expressions, data))
    is_mistakable = isinstance(data, str) and OPENING in data and not isinstance(data, Expression)
    return escaped(data) if is_mistakable else data


def _share_placement(bodies: dict[str, Args]) -> Args:
    """Move the commonest place into `defaults`."""
    placeable = [
        body["inputs"]
        for body in bodies.values()
        if "inputs" in body and not body["unit"].endswith("namespace")
    ]
    namespaces = Counter(("namespace", it["namespace"]) for it in placeable if "namespace" in it)
    clusters = Counter(("cluster", it["cluster"]) for it in placeable if "cluster" in it)
    for (port, source), number in (namespaces or clusters).most_common(1):
        if number > 1:
            for inputs in placeable:
                if inputs.get(port) == source:
                    del inputs[port]
            for body in bodies.values():
                if body["unit"].startswith("k8s.cluster-role"):
                    body["inputs"].pop("cluster", None)  # A namespace leads to its cluster too.
            return {"defaults": {"inputs": {port: source}}}
    return {}


def _share_labels(bodies: dict[str, Args]) -> Iterator[tuple[str, dict[str, str]]]:
    """Put an alias in the place of labels that many have. Yields each anchor and its labels."""
    holders = [body.get("args", {}) for body in bodies.values()]
    holders += [each[it] for each in holders for it in ("service", "route") if it in each]
    spots = [(each, arg) for each in holders for arg in _LABEL_ARGS if _are_labels(each.get(arg))]
    rests = [dict(each[arg]) for each, arg in spots]
    aliases: list[list[Verbatim]] = [[] for _ in spots]
    for number in range(1, _MAX_ANCHORS + 1):
        if not (shared := _most_shared([frozenset(each.items()) for each in rests])):
            break
        anchor = "labels" if number == 1 else f"labels-{number}"
        for index, rest in enumerate(rests):
            if shared <= rest.items():
                rests[index] = {key: it for key, it in rest.items() if (key, it) not in shared}
                aliases[index].append(Verbatim(f"*{anchor}"))
        yield anchor, dict(sorted(shared))
    for (holder, arg), rest, own in zip(spots, rests, aliases, strict=True):
        if len(own) == 1 and not rest:
            holder[arg] = own[0]
        elif own:
            holder[arg] = {Verbatim("<<"): own if own[1:] else own[0], **rest}


def _are_labels(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(each, str) for each in value.values())


def _most_shared(sets: list[Labels]) -> Labels | None:
    common = [each for each, _ in Counter(sets).most_common(_MAX_COMPARED_LABEL_SETS)]
    candidates = dict.fromkeys([*common, *(one & other for one, other in combinations(common, 2))])

    def saving(labels: Labels) -> int:
        size = sum(len(key) + len(value) + 4 for key, value in labels)
        return sum(labels <= each for each in sets) * (size - len("<<: *labels-2, ")) - size

    best = max(candidates, key=saving, default=None)
    return best if best and saving(best) >= _MIN_SAVED_CHARACTERS else None
