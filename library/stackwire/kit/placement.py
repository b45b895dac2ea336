"""Base classes for units that create Kubernetes objects, and the merge rules for `patch`."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

import stackwire
from stackwire import Entity, Invalid, Late, Secret
from stackwire.contract import provider
from stackwire.contract.secret import MayBeSensitive
from stackwire.k8s.entities import Cluster, Namespace
from stackwire.kit.names import DataKey, DnsLabel, DnsName, LabelKey, LabelValue

KUBERNETES = provider.KUBERNETES
"""The Kubernetes provider. List it in a unit's `providers` if the unit also uses other providers.
"""
Count = Annotated[int, Field(ge=0, lt=2**31)]
"""A non-negative integer that fits Kubernetes' 32-bit fields."""
Labels = dict[LabelKey, LabelValue]
"""The labels of a Kubernetes object."""
Annotations = dict[LabelKey, Late[str]]
"""The annotations of a Kubernetes object."""
REPLACE = {"$patch": "replace"}
"""A list item that makes a patch's list replace the original list, instead of merging with it."""


class MarkedArgs(stackwire.Args):
    """The args `labels`, `annotations` and `patch`, which `Objects` merges into manifests."""

    labels: Labels = {}
    """Labels for all objects of the instance. Labels that other tools add are kept."""
    annotations: Annotations = {}
    """Annotations for the instance's main object. Annotations that other tools add are kept."""
    patch: Annotated[dict[str, Any], MayBeSensitive] = {}
    """A patch that is merged into the instance's main object, for fields that have no arg. `null`
    removes a field. List items merge by `name`, unless the list contains `{$patch: replace}`.
    """


class InlineSecretArgs(MarkedArgs):
    """The args of a unit whose manifests may contain secret values in ordinary fields."""

    inline_secrets: dict[DataKey, Secret] = {}
    """Secrets that replace `<secret:NAME>` in any string of the instance's manifests. The state
    encrypts those strings, but anyone who can read the objects sees them, so prefer a Secret.
    """


def placeholder(name: str) -> str:
    """Return the placeholder that marks where an entry of `inline_secrets` goes in a manifest."""
    return f"<secret:{name}>"


class ObjectArgs(MarkedArgs):
    """The args of a unit whose main Kubernetes object can be given a name."""

    name: DnsName | None = None
    """The object's name. By default, the instance's id."""


class PlacedArgs(ObjectArgs):
    """The args of a unit that creates objects in a namespace."""

    namespace: DnsLabel | None = None
    """An existing namespace to use if no namespace is wired. By default, the cluster's default
    namespace.
    """


class PlacedInputs(stackwire.Inputs):
    """The inputs of a unit that creates objects in a namespace."""

    cluster: Cluster | None = None
    """The cluster for the instance's objects. Wire either a cluster or a namespace."""
    namespace: Namespace | None = None
    """The namespace for the instance's objects."""
    after: list[Entity] = []
    """Instances that must be deployed before this instance."""


def placement_faults(args: Any, inputs: PlacedInputs) -> Iterator[Invalid]:
    """Yield an error if neither a cluster nor a namespace is wired, or if a namespace is both wired
    and named.

    `PlacedUnit` runs this check itself. Call it from composites, which cannot derive from
    `PlacedUnit`.
    """
    if not (inputs.cluster or inputs.namespace):
        yield Invalid(
            "the input 'cluster' (k8s.cluster) is not wired",
            "Wire the input `cluster` or the input `namespace`.",
        )
    if inputs.namespace and getattr(args, "namespace", None):
        yield Invalid(
            "a namespace is both wired and named in the args",
            "Remove the `namespace` arg or the wire.",
            ("namespace",),
        )


class PlacedUnit(stackwire.Unit, type="k8s.placed", providers=[KUBERNETES]):
    """The base class of units that need a wired cluster or namespace for their objects."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        return placement_faults(args, inputs)


def patched(base: Any, patch: Any) -> Any:
    """Return `base` with `patch` applied, like kubectl's strategic merge.

    Maps merge, `None` removes a key, and list items merge by an identifying key such as `name`.
    """
    if isinstance(base, dict) and isinstance(patch, dict):
        both = base | {key: patched(base.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in both.items() if value is not None}
    if isinstance(patch, list) and REPLACE in patch:
        return [item for item in patch if item != REPLACE]
    if (
        isinstance(base, list)
        and isinstance(patch, list)
        and patch
        and (key := merge_key([*base, *patch]))
    ):
        changes = {item[key]: item for item in patch}
        kept = [patched(item, changes.pop(item[key], {})) for item in base]
        return kept + list(changes.values())
    return patched({}, patch) if isinstance(patch, dict) else patch


def merge_key(items: list[Any]) -> str | None:
    keys = ("mountPath", "containerPort", "name", "port")
    return next(
        (key for key in keys if all(isinstance(item, dict) and key in item for item in items)), None
    )
