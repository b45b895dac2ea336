"""Where objects will be, as far as the graph's file tells.

A unit foresees its outputs' `cluster` and `namespace`, or the wire whose entity they lie `beside`.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stackwire import UNKNOWN, Invalid, Wire

Foresee = Callable[[Wire], Mapping[str, Any] | None]


@dataclass(frozen=True)
class ObjectLocation:
    cluster: Wire | None = None
    """None if the file does not tell, and so is `namespace`."""
    namespace: str | None = None


def location_of_wire(wire: Any, foresee: Foresee) -> ObjectLocation:
    """Return where the object on a wire will be."""
    return location_of_fields(foresee(wire) or {}, foresee)


def location_of_fields(fields: Mapping[str, Any], foresee: Foresee) -> ObjectLocation:
    """Return where an object with these foreseen fields will be."""
    if fields.get("beside"):
        return location_of_wire(fields["beside"], foresee)
    if not (cluster := fields.get("cluster")):
        return ObjectLocation()
    # A namespace has no `namespace`, but a `name`.
    namespace = fields["namespace"] if "namespace" in fields else fields["name"] or fields["id"]
    if namespace is None:
        namespace = (foresee(cluster) or {}).get("namespace")
    return ObjectLocation(cluster, namespace if isinstance(namespace, str) else None)


def namespace_errors(
    place: ObjectLocation, wires: list[Any], foresee: Foresee
) -> Iterator[Invalid]:
    """Yield a fault for each wired object that is known to be elsewhere."""
    for wire in filter(None, wires):
        other = location_of_wire(wire, foresee)
        if place.namespace and other.namespace and place.namespace != other.namespace:
            yield Invalid(
                f"'{wire.instance}' is in the namespace {other.namespace}, "
                f"and is needed in {place.namespace}",
                "Put both in one namespace.",
            )
        elif are_different_clusters(place.cluster, other.cluster, foresee):
            yield Invalid(f"'{wire.instance}' is in another cluster", "Put both in one cluster.")


def are_different_clusters(first: Wire | None, second: Wire | None, foresee: Foresee) -> bool:
    """Whether two wires are known to lead to different clusters."""
    logins = [_kubeconfig_and_context(wire, foresee) for wire in (first, second) if wire]
    return len(logins) == 2 and all(logins) and logins[0] != logins[1]


def location_fields(args: Any, inputs: Any) -> dict[str, Any]:
    """Return the fields that tell where a unit with `PlacedInputs` puts its objects."""
    return {"beside": inputs.namespace, "cluster": inputs.cluster, "namespace": args.namespace}


def cluster_key(place: ObjectLocation, foresee: Foresee) -> Hashable:
    """Return a value that is equal for places in one cluster. None if the file does not tell."""
    return place.cluster and (_kubeconfig_and_context(place.cluster, foresee) or place.cluster)


def _kubeconfig_and_context(cluster: Wire, foresee: Foresee) -> Hashable:
    """Return an existing cluster's kubeconfig and context, if both are known."""
    fields = foresee(cluster) or {}
    login = fields.get("kubeconfig", UNKNOWN), fields.get("context", UNKNOWN)
    return None if UNKNOWN in login else login
