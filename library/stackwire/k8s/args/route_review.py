"""What `check` finds in a route by looking at its wires, and at the graph's other routes."""

from collections.abc import Iterator, Mapping
from typing import Any

from stackwire import Invalid, Remark
from stackwire.dns.review import Location, alias_among, host_remarks
from stackwire.k8s.args.exposure import MAIN_BACKEND, RouteInputs, RouteSettings
from stackwire.k8s.args.places import (
    Foresee,
    Place,
    cluster_key,
    namespace_faults,
    place_on,
)
from stackwire.k8s.args.ports import (
    chosen_port_faults,
    routed_port,
)


def route_remarks(
    route: RouteSettings,
    inputs: RouteInputs,
    services: Mapping[str, Any],
    foresee: Foresee,
    at: tuple[str, ...],
) -> Iterator[Remark]:
    """`services` are the wires to the route's backends, by name."""
    place = place_on(services[MAIN_BACKEND], foresee)
    gateway: Any = inputs.gateway
    via_gateway = bool(gateway) and route.via in (None, "gateway")
    local: list[Any] = [*inputs.middlewares] if via_gateway else [*services.values()]
    yield from map(Remark, namespace_faults(place, [inputs.certificate, *local], foresee))
    yield from map(Remark, _feature_faults(route, inputs, via_gateway, at))
    for target in route.targets.values():
        for name in target.weights.keys() & services.keys():
            wanted = target.port or route.port
            where = (*at, "paths" if target.port else "port")
            faults = chosen_port_faults(routed_port, services[name], wanted, foresee, where)
            yield from map(Remark, faults)
    alias = alias_among((foresee(gateway) or {}).get("addresses") if gateway else None)
    for index, host in enumerate(route.hosts if inputs.zones else ()):
        yield from host_remarks(host, inputs.zones, alias, foresee, (*at, "hosts", index))
    yield from _path_conflicts(route, inputs, place, foresee, at)


def _feature_faults(
    route: RouteSettings, inputs: RouteInputs, via_gateway: bool, at: tuple[str, ...]
) -> Iterator[Invalid]:
    """Yield a fault for each thing that the route's API cannot do."""
    if route.ingress_class and (via_gateway or route.via == "openshift"):
        cause = "`ingress_class` is for an Ingress, and this route is not one"
        yield Invalid(cause, "Set `via: ingress`.", (*at, "ingress_class"))
    has_certificate = inputs.issuer or inputs.certificate or route.tls_secret
    if via_gateway and route.tls == "terminate" and not has_certificate:
        cause = "a gateway has no certificate of its own"
        yield Invalid(cause, "Wire an issuer or a certificate.", (*at, "tls"))
    for path, target in route.paths.items():
        if len(target.weights) > 1 and not (via_gateway or route.via == "openshift"):
            cause = f"an Ingress cannot split {path} between backends"
            remedy = "Wire a `gateway`. On OpenShift, set `via: openshift`."
            yield Invalid(cause, remedy, (*at, "paths", path))


def _path_conflicts(
    route: RouteSettings, inputs: RouteInputs, place: Place, foresee: Foresee, at: tuple[str, ...]
) -> Iterator[Remark]:
    cluster = cluster_key(place, foresee)
    proxy = inputs.gateway or (cluster and (cluster, route.ingress_class))
    # Either can match requests by more than their host and path.
    is_narrowed = "spec" in route.patch or any(key.endswith("/canary") for key in route.annotations)
    gets_own_host = route.via == "openshift" and not route.hosts
    if is_narrowed or gets_own_host or not proxy:
        return
    has_certificate = bool(inputs.issuer or inputs.certificate or route.tls_secret)
    is_tls = route.tls != "none" if route.tls else has_certificate
    hosts: dict[str, Location] = {
        host: (*at, "hosts", index) for index, host in enumerate(route.hosts)
    }
    for host, host_at in (hosts or {"any host": (*at, "path")}).items():
        for path, target in route.targets.items():
            is_exact = target.type == "Exact"
            fault = Invalid(
                f"also routes the path {path} of {host}",
                "Give each route its own host or path. One route can weigh several `backends`.",
                host_at,
            )
            match = path if is_exact else path.rstrip("/")
            yield Remark(fault, conflict_key=("http", proxy, is_tls, host, match, is_exact))
