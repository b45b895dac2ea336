"""Reads objects that the instance needs, and does not make."""

from typing import Any

from stackwire import Context, Deferred, StackwireError
from stackwire_units.kit.k8s.access.api import Live, api_for
from stackwire_units.kit.k8s.identity import key_of
from stackwire_units.kit.k8s.placement import Placement


def look_up(ctx: Context[Any], place: Placement, api_version: str, kind: str, name: str) -> Live:
    """Return an object that must exist. While this instance needs it, no other deletes it."""
    if ctx.is_offline:
        raise StackwireError(
            f"only the cluster can tell about the existing {kind} {name}",
            "Leave it out, with --only.",
        )
    api = api_for(place.cluster.kubeconfig)
    if live := api.get(api.path(api_version, kind, place.namespace, name)):
        ctx.require(key_of(place.cluster.id, live))
        return live
    remedy = "Check its name. If an instance makes it, wire that to `after`."
    raise Deferred(f"there is no {kind} {place.namespace}/{name}".replace(" /", " "), remedy)
