"""Works out from the graph file which cluster and namespace an object will be in.

`check` uses this to find wires that cross namespaces or clusters. A unit's `foresee` returns either
`cluster` and `namespace`, or `beside`: a wire to an object in the same location.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stackwire import UNKNOWN, Invalid, Wire

Foresee = Callable[[Wire], Mapping[str, Any] | None]


@dataclass(frozen=True)
class ObjectLocation:
    """The cluster and namespace of an object. None means that the graph file does not say."""

    cluster: Wire | None = None
    namespace: str | None = None


def location_of_wire(wire: Any, foresee: Foresee) -> ObjectLocation:
    """Return the cluster and namespace of the object that a wire refers to."""
    return location_of_fields(foresee(wire) or {}, foresee)


def location_of_fields(fields: Mapping[str, Any], foresee: Foresee) -> ObjectLocation:
    """Return the cluster and namespace of an object, given the fields from its unit's `foresee`."""
    if fields.get("beside"):
        return location_of_wire(fields["beside"], foresee)
    if not (cluster := fields.get("cluster")):
        return ObjectLocation()
    # The fields of a Namespace have its `name` instead of a `namespace`.
    namespace = fields["namespace"] if "namespace" in fields else fields["name"] or fields["id"]
    if namespace is None:
        namespace = (foresee(cluster) or {}).get("namespace")
    return ObjectLocation(cluster, namespace if isinstance(namespace, str) else None)


def namespace_errors(
    location: ObjectLocation, wires: list[Any], foresee: Foresee
) -> Iterator[Invalid]:
    """Yield an error for each wired object that is known to be in another namespace or cluster than
    `location`.
    """
    for wire in filter(None, wires):
        other = location_of_wire(wire, foresee)
        if location.namespace and other.namespace and location.namespace != other.namespace:
            yield Invalid(
                f"'{wire.instance}' is in the namespace {other.namespace}, "
                f"and is needed in {location.namespace}",
                "Put both instances in the same namespace.",
            )
        elif are_different_clusters(location.cluster, other.cluster, foresee):
            yield Invalid(
                f"the wired instance '{wire.instance}' is in another cluster",
                "Put both instances in the same cluster.",
            )


def are_different_clusters(first: Wire | None, second: Wire | None, foresee: Foresee) -> bool:
    """Return whether two wires are known to refer to different clusters."""
    identities = [_kubeconfig_and_context(wire, foresee) for wire in (first, second) if wire]
    return len(identities) == 2 and all(identities) and identities[0] != identities[1]


def location_fields(args: Any, inputs: Any) -> dict[str, Any]:
    """Return the `foresee` fields that give the cluster and namespace of a unit with
    `PlacedInputs`.
    """
    return {"beside": inputs.namespace, "cluster": inputs.cluster, "namespace": args.namespace}


def cluster_key(location: ObjectLocation, foresee: Foresee) -> Hashable:
    """Return a key that is equal for locations in the same cluster, or None if the cluster is
    unknown.
    """
    return location.cluster and (
        _kubeconfig_and_context(location.cluster, foresee) or location.cluster
    )


def _kubeconfig_and_context(cluster: Wire, foresee: Foresee) -> Hashable:
    """Return an existing cluster's kubeconfig and context, if both are known."""
    fields = foresee(cluster) or {}
    identity = fields.get("kubeconfig", UNKNOWN), fields.get("context", UNKNOWN)
    return None if UNKNOWN in identity else identity
