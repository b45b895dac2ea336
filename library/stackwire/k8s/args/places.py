"""Where objects will be, as far as the graph's file tells.

A unit foresees its outputs' `cluster` and `namespace`, or the wire whose entity they lie `beside`.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stackwire import UNKNOWN, Invalid, Wire

Foresee = Callable[[Wire], Mapping[str, Any] | None]


@dataclass(frozen=True)
class Place:
    cluster: Wire | None = None
    """None if the file does not tell, and so is `namespace`."""
    namespace: str | None = None


def place_on(wire: Any, foresee: Foresee) -> Place:
    """Return where the object on a wire will be."""
    return place_of(foresee(wire) or {}, foresee)


def place_of(fields: Mapping[str, Any], foresee: Foresee) -> Place:
    """Return where an object with these foreseen fields will be."""
    if fields.get("beside"):
        return place_on(fields["beside"], foresee)
    if not (cluster := fields.get("cluster")):
        return Place()
    # A namespace has no `namespace`, but a `name`.
    namespace = fields["namespace"] if "namespace" in fields else fields["name"] or fields["id"]
    if namespace is None:
        namespace = (foresee(cluster) or {}).get("namespace")
    return Place(cluster, namespace if isinstance(namespace, str) else None)


def namespace_faults(place: Place, wires: list[Any], foresee: Foresee) -> Iterator[Invalid]:
    """Yield a fault for each wired object that is known to be elsewhere."""
    for wire in filter(None, wires):
        other = place_on(wire, foresee)
        if place.namespace and other.namespace and place.namespace != other.namespace:
            yield Invalid(
                f"'{wire.instance}' is in the namespace {other.namespace}, "
                f"and is needed in {place.namespace}",
                "Put both in one namespace.",
            )
        elif are_apart(place.cluster, other.cluster, foresee):
            yield Invalid(f"'{wire.instance}' is in another cluster", "Put both in one cluster.")


def are_apart(first: Wire | None, second: Wire | None, foresee: Foresee) -> bool:
    """Whether two wires are known to lead to different clusters."""
    logins = [_login(wire, foresee) for wire in (first, second) if wire]
    return len(logins) == 2 and all(logins) and logins[0] != logins[1]


def foreseen_place(args: Any, inputs: Any) -> dict[str, Any]:
    """Return the fields that tell where a unit with `PlacedInputs` puts its objects."""
    return {"beside": inputs.namespace, "cluster": inputs.cluster, "namespace": args.namespace}


def cluster_key(place: Place, foresee: Foresee) -> Hashable:
    """Return a value that is equal for places in one cluster. None if the file does not tell."""
    return place.cluster and (_login(place.cluster, foresee) or place.cluster)


def _login(cluster: Wire, foresee: Foresee) -> Hashable:
    """Return an existing cluster's kubeconfig and context, if both are known."""
    fields = foresee(cluster) or {}
    login = fields.get("kubeconfig", UNKNOWN), fields.get("context", UNKNOWN)
    return None if UNKNOWN in login else login
