"""Where an instance's objects go."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypedDict

from stackwire import Context, Deferred, StackwireError
from stackwire.k8s import Cluster, Namespaced
from stackwire.kit.placement import PlacedInputs
from stackwire_units.kit.k8s.api import Live, api_for
from stackwire_units.kit.k8s.manifests import key_of

# MERGED stackwire_units.kit.k8s.placement: Where an instance's objects go.


class Located(TypedDict):
    cluster: Cluster
    namespace: str
    name: str
    isolated: bool


@dataclass(frozen=True)
class Placement:
    """A namespace in a cluster."""

    cluster: Cluster
    namespace: str
    isolated: bool = False

    @classmethod
    def chosen(cls, ctx: Context[Any]) -> "Placement":
        """Return where a unit with `PlacedInputs` is wired to, or else its `namespace` arg."""
        inputs: PlacedInputs = ctx.inputs
        if inputs.namespace:
            return cls(inputs.namespace.cluster, inputs.namespace.name, inputs.namespace.isolated)
        if not inputs.cluster:
            raise StackwireError(
                "it is given neither a cluster nor a namespace", "Wire one of them."
            )
        return cls(inputs.cluster, getattr(ctx.args, "namespace", None) or inputs.cluster.namespace)

    @classmethod
    def ready(cls, ctx: Context[Any]) -> "Placement":
        """Like `chosen`, but fail at once if the namespace does not exist.

        The provider would wait a minute for it.
        """
        place = cls.chosen(ctx)
        kubeconfig = place.cluster.kubeconfig
        is_missing = False
        if ctx.owner and not ctx.is_offline and not ctx.inputs.namespace and kubeconfig.is_issued:
            with suppress(StackwireError):  # Many users may not read namespaces.
                is_missing = (
                    api_for(kubeconfig).get(f"/api/v1/namespaces/{place.namespace}") is None
                )
        if is_missing:
            cause = f"the cluster has no namespace '{place.namespace}'"
            raise Deferred(cause, "Add a `k8s.namespace`, and wire it in place of the cluster.")
        return place

    @classmethod
    def of(cls, entity: Namespaced) -> "Placement":
        """Return where a wired object is."""
        return cls(entity.cluster, entity.namespace, entity.isolated)

    def located(self, name: str) -> Located:
        """Return the fields that every entity of an object here begins with."""
        return Located(
            cluster=self.cluster, namespace=self.namespace, name=name, isolated=self.isolated
        )

    def holds(self, entity: Namespaced) -> bool:
        """Whether a wired object is here."""
        return (entity.cluster.id, entity.namespace) == (self.cluster.id, self.namespace)

    def require(self, *entities: Namespaced | None) -> None:
        """Raise unless each of these wired objects is here."""
        for entity in entities:
            if entity and not self.holds(entity):
                where = (
                    f"the namespace {entity.namespace}"
                    if entity.cluster.id == self.cluster.id
                    else "another cluster"
                )
                cause = (
                    f"the {entity.entity_type} '{entity.name}' is in {where}, "
                    f"and is needed in {self.namespace}"
                )
                raise StackwireError(cause, "Put both in one namespace.")


# MERGED stackwire_units.kit.k8s.lookups: Reads objects that the instance needs, and does not make.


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
