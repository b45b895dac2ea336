"""Chooses the cluster and namespace of an instance's objects, and looks up objects there."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypedDict

from stackwire import Context, Deferred, StackwireError
from stackwire.k8s import Cluster, Namespaced
from stackwire.kit.placement import PlacedInputs
from stackwire_units.kit.k8s.api import Live, api_for
from stackwire_units.kit.k8s.manifests import key_of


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
        """Return the wired namespace, or else the wired cluster with the `namespace` arg.

        The unit's inputs must derive from `PlacedInputs`.
        """
        inputs: PlacedInputs = ctx.inputs
        if inputs.namespace:
            return cls(inputs.namespace.cluster, inputs.namespace.name, inputs.namespace.isolated)
        if not inputs.cluster:
            raise StackwireError(
                f"{ctx.id} has neither a cluster nor a namespace",
                "Wire its `cluster` or `namespace` input.",
            )
        return cls(inputs.cluster, getattr(ctx.args, "namespace", None) or inputs.cluster.namespace)

    @classmethod
    def ready(cls, ctx: Context[Any]) -> "Placement":
        """Like `chosen`, but raise at once if the namespace does not exist.

        The Pulumi provider would wait a minute for the namespace.
        """
        place = cls.chosen(ctx)
        kubeconfig = place.cluster.kubeconfig
        is_missing = False
        if ctx.owner and not ctx.is_offline and not ctx.inputs.namespace and kubeconfig.is_issued:
            with suppress(StackwireError):  # Many users lack permission to read namespaces.
                is_missing = (
                    api_for(kubeconfig).get(f"/api/v1/namespaces/{place.namespace}") is None
                )
        if is_missing:
            cause = f"the cluster has no namespace '{place.namespace}'"
            raise Deferred(cause, "Add a `k8s.namespace`, and wire it in place of the cluster.")
        return place

    @classmethod
    def of(cls, entity: Namespaced) -> "Placement":
        """Return the cluster and namespace of an input entity."""
        return cls(entity.cluster, entity.namespace, entity.isolated)

    def located(self, name: str) -> Located:
        """Return the location fields for the entity of an object in this namespace."""
        return Located(
            cluster=self.cluster, namespace=self.namespace, name=name, isolated=self.isolated
        )

    def holds(self, entity: Namespaced) -> bool:
        """Whether an input entity is in this cluster and namespace."""
        return (entity.cluster.id, entity.namespace) == (self.cluster.id, self.namespace)

    def require(self, *entities: Namespaced | None) -> None:
        """Raise unless each of these input entities is in this cluster and namespace."""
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
                raise StackwireError(cause, "Put both instances in the same cluster and namespace.")


def look_up(ctx: Context[Any], place: Placement, api_version: str, kind: str, name: str) -> Live:
    """Return an existing object that the instance needs, or raise if the object is missing.

    While this instance needs the object, no other instance may delete it.
    """
    if ctx.is_offline:
        raise StackwireError(
            f"the existing {kind} {name} cannot be looked up without a cluster",
            "Use --only to select other instances.",
        )
    api = api_for(place.cluster.kubeconfig)
    if live := api.get(api.path(api_version, kind, place.namespace, name)):
        ctx.require(key_of(place.cluster.id, live))
        return live
    remedy = (
        "Check the object's name. If another instance creates the object, wire that instance to "
        "`after`."
    )
    raise Deferred(f"there is no {kind} {place.namespace}/{name}".replace(" /", " "), remedy)
