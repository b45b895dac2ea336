"""stackwire.kit.placement"""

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
"""The provider of Kubernetes objects, to list beside others in a unit's `providers`."""
Count = Annotated[int, Field(ge=0, lt=2**31)]
"""A whole number from 0 up, of a size that Kubernetes takes."""
Labels = dict[LabelKey, LabelValue]
"""An object's labels."""
Annotations = dict[LabelKey, Late[str]]
"""An object's annotations."""


class MarkedArgs(stackwire.Args):
    """The args that `Objects` merges into what a unit makes."""

    labels: Labels = {}
    """For all its objects. Those that others put there stay."""
    annotations: Annotations = {}
    """For its main object. Those that others put there stay."""
    patch: Annotated[dict[str, Any], MayBeSensitive] = {}
    """The last resort: merged into its main object. `null` removes a field. List items merge by
    `name`, unless one of them is `{$patch: replace}`.
    """


class InlineSecretArgs(MarkedArgs):
    """The args of a unit whose objects may have secrets in their own fields."""

    inline_secrets: dict[DataKey, Secret] = {}
    """Each takes the place of `<secret:NAME>` in any text of its objects. The state encrypts those
    texts, but whoever may read the objects sees them: prefer a Secret.
    """


def placeholder(name: str) -> str:
    """Return the text that stands for one of the `inline_secrets`."""
    return f"<secret:{name}>"


class ObjectArgs(MarkedArgs):
    """The args of a unit whose main object has a name of its own."""

    name: DnsName | None = None
    """The object's name. By default, the instance's id."""


class PlacedArgs(ObjectArgs):
    """The args of a unit whose objects lie in a namespace."""

    namespace: DnsLabel | None = None
    """An existing namespace, if none is wired. By default, the cluster's."""


class PlacedInputs(stackwire.Inputs):
    """The inputs of a unit whose objects lie in a namespace."""

    cluster: Cluster | None = None
    """Wire this or a namespace."""
    namespace: Namespace | None = None
    """Where its objects go."""
    after: list[Entity] = []
    """Anything that must be deployed first."""


def placement_faults(args: Any, inputs: PlacedInputs) -> Iterator[Invalid]:
    """Yield what `PlacedUnit` checks. It is for composites, which cannot derive from that."""
    if not (inputs.cluster or inputs.namespace):
        yield Invalid(
            "the input 'cluster' (k8s.cluster) is not wired",
            "Wire a cluster, or else a `namespace`.",
        )
    if inputs.namespace and getattr(args, "namespace", None):
        yield Invalid(
            "a namespace is both wired and named", "Remove one of the two.", ("namespace",)
        )


class PlacedUnit(stackwire.Unit, type="k8s.placed", providers=[KUBERNETES]):
    """The base of units whose objects need a cluster or a namespace."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        return placement_faults(args, inputs)


# MERGED stackwire.kit.patching: The rules by which the arg `patch` is merged.


REPLACE = {"$patch": "replace"}
"""As an item of a list, it makes the other items replace that list."""


def patched(base: Any, patch: Any) -> Any:
    """Merge as kubectl's strategic merge does: maps merge, `None` removes, and list items merge by
    what identifies them.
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
