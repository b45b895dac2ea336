"""What `check` finds in a route by looking at its wires, and at the graph's other routes."""

from collections.abc import Iterator
from typing import Any

from stackwire import Invalid, Remark
from stackwire.dns.review import Location, alias_among, host_remarks
from stackwire.k8s.args.exposure import RouteInputs, RouteSettings
from stackwire.k8s.args.places import Foresee, Place, cluster_key, namespace_faults


def route_remarks(
    route: RouteSettings, inputs: RouteInputs, place: Place, foresee: Foresee, at: tuple[str, ...]
) -> Iterator[Remark]:
    yield from map(Remark, namespace_faults(place, [inputs.certificate], foresee))
    gateway: Any = inputs.gateway
    addresses = (foresee(gateway) or {}).get("addresses") if gateway else None
    alias = alias_among(addresses)
    for index, host in enumerate(route.hosts if inputs.zones else ()):
        yield from host_remarks(host, inputs.zones, alias, foresee, (*at, "hosts", index))
    yield from _path_conflicts(route, inputs, place, foresee, at)
    is_http_route = gateway and route.via in (None, "gateway")
    if is_http_route and route.ingress_class:
        cause = "`ingress_class` is for an Ingress, and this route goes via its gateway"
        yield Remark(Invalid(cause, "Set `via: ingress`.", (*at, "ingress_class")))


def _path_conflicts(
    route: RouteSettings, inputs: RouteInputs, place: Place, foresee: Foresee, at: tuple[str, ...]
) -> Iterator[Remark]:
    cluster = cluster_key(place, foresee)
    proxy = inputs.gateway or (cluster and (cluster, route.ingress_class))
    # Either can match requests by more than their host and path.
    is_narrowed = "spec" in route.patch or any(key.endswith("/canary") for key in route.annotations)
    if is_narrowed or not proxy:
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
