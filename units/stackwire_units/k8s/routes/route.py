"""A route with its backends and TLS settings resolved, whichever API implements it."""

from dataclasses import dataclass
from typing import Literal

from stackwire import StackwireError
from stackwire.k8s import Cluster, Gateway, IngressController, Service
from stackwire.k8s.args.exposure import route_port_name
from stackwire.k8s.entities import Middleware, RoutingApi, is_named
from stackwire_units.kit import Manifest, Placement, manifest

_API_NAMES = {
    "ingress": "Ingress",
    "gateway": "the Gateway API",
    "openshift": "OpenShift routes",
    "traefik": "Traefik's CRDs",
}
GATEWAY_GROUP = "gateway.networking.k8s.io"


@dataclass(frozen=True)
class Upstream:
    service: Service
    port_name: str
    weight: int = 1
    is_by_number: bool = False

    @classmethod
    def at(cls, service: Service, wanted: int | str | None, weight: int = 1) -> "Upstream":
        name = route_port_name(service.name, service.ports, wanted)
        return cls(service, name, weight, isinstance(wanted, int) or not is_named(name))

    @property
    def port(self) -> int:
        return self.service.ports[self.port_name].port


@dataclass(frozen=True)
class PathRule:
    path: str
    match: str
    backends: list[Upstream]


@dataclass(frozen=True)
class Route:
    place: Placement
    name: str
    hosts: list[str]
    rules: list[PathRule]
    tls: Literal["terminate", "passthrough", "none"]
    tls_secret: str | None
    middlewares: list[Middleware]
    gateway: Gateway | None
    ingress_class: str | None
    patience: int
    is_issued: bool
    """Whether the route's certificate comes from an issuer, so that any other certificate for the
    same host would work too.
    """

    @property
    def hosts_or_any(self) -> list[str | None]:
        return [*self.hosts] or [None]

    @property
    def backends(self) -> list[Upstream]:
        return [backend for rule in self.rules for backend in rule.backends]


def controller_of(gateway: Gateway | None, cluster: Cluster) -> IngressController | None:
    """Return the wired gateway if it is a controller that the graph installs. Raises if the gateway
    is in another cluster.
    """
    if gateway and gateway.cluster.id != cluster.id:
        cause = f"the gateway {gateway.name} is in another cluster"
        raise StackwireError(cause, "Wire a gateway in the same cluster as the Service.")
    return gateway if isinstance(gateway, IngressController) else None


def require_api(
    cluster: Cluster, api: RoutingApi, needed_for: str, gateway: Gateway | None = None
) -> None:
    controller = controller_of(gateway, cluster)
    if api not in (*cluster.routing_apis, *(controller.routing_apis if controller else ())):
        raise StackwireError(
            f"{needed_for} needs {_API_NAMES[api]}, which is not in the cluster's `routing_apis`",
            "Install the API and list it in `routing_apis`, or wire a `traefik.controller`.",
        )


def reference_grant(
    namespace: str, name: str, referrer: tuple[str, str], target: tuple[str, str]
) -> Manifest:
    """Return a ReferenceGrant that allows references from another namespace to one object in
    `namespace`.

    `referrer` is a `(kind, namespace)` pair, and `target` is a `(kind, name)` pair.
    """
    spec = {
        "from": [{"group": GATEWAY_GROUP, "kind": referrer[0], "namespace": referrer[1]}],
        "to": [{"group": "", "kind": target[0], "name": target[1]}],
    }
    return manifest(f"{GATEWAY_GROUP}/v1beta1", "ReferenceGrant", namespace, name, spec=spec)
