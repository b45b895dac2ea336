"""stackwire.k8s.routes"""

from collections.abc import Iterator, Mapping
from typing import Any

import stackwire
from stackwire import Invalid, Remark, Unit
from stackwire.dns.zone import Location, cname_target, review_host
from stackwire.k8s.args.exposure import (
    MAIN_BACKEND,
    RouteInputs,
    RouteSettings,
    port_reference_errors,
    route_errors,
    route_port_name,
)
from stackwire.k8s.args.locations import (
    Foresee,
    ObjectLocation,
    cluster_key,
    location_of_wire,
    namespace_errors,
)
from stackwire.k8s.entities import (
    Gateway,
    HttpRoute,
    IngressController,
    SecretObject,
    Service,
    TcpRoute,
)
from stackwire.kit import DnsLabel, DnsName, ObjectArgs, PlacedArgs, PlacedInputs, PlacedUnit
from stackwire.net import L4Endpoint, L7Endpoint, PortNumber

# MERGED stackwire.k8s.args.route_review: What `check` finds in a route by looking at its wires, and at the graph's other routes.


def route_remarks(
    route: RouteSettings,
    inputs: RouteInputs,
    services: Mapping[str, Any],
    foresee: Foresee,
    at: tuple[str, ...],
) -> Iterator[Remark]:
    """`services` are the wires to the route's backends, by name."""
    place = location_of_wire(services[MAIN_BACKEND], foresee)
    gateway: Any = inputs.gateway
    via_gateway = bool(gateway) and route.via in (None, "gateway")
    local: list[Any] = [*inputs.middlewares] if via_gateway else [*services.values()]
    yield from map(Remark, namespace_errors(place, [inputs.certificate, *local], foresee))
    yield from map(Remark, _unsupported_feature_errors(route, inputs, via_gateway, at))
    for target in route.targets.values():
        for name in target.weights.keys() & services.keys():
            wanted = target.port or route.port
            where = (*at, "paths" if target.port else "port")
            faults = port_reference_errors(route_port_name, services[name], wanted, foresee, where)
            yield from map(Remark, faults)
    alias = cname_target((foresee(gateway) or {}).get("addresses") if gateway else None)
    for index, host in enumerate(route.hosts if inputs.zones else ()):
        yield from review_host(host, inputs.zones, alias, foresee, (*at, "hosts", index))
    yield from _path_conflicts(route, inputs, place, foresee, at)


def _unsupported_feature_errors(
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
    route: RouteSettings,
    inputs: RouteInputs,
    place: ObjectLocation,
    foresee: Foresee,
    at: tuple[str, ...],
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


class HttpRouteUnit(
    Unit,
    type="k8s.http-route",
    category="Start here",
    program="stackwire_units.k8s.routes.programs:http_route",
    shows=["hosts"],
):
    """Sends HTTP requests for some hosts to services: an HTTPRoute, an OpenShift Route or an
    Ingress.

    Weights need a gateway or OpenShift, and middlewares need Traefik. On a gateway, a route with
    TLS adds its own listeners. On an Ingress, passthrough is a Traefik IngressRouteTCP.
    """

    class Args(RouteSettings):
        pass

    class Inputs(RouteInputs):
        service: Service
        """The route lies in its namespace."""
        backends: dict[str, Service] = {}
        """Further services, for `paths`."""

    class Outputs(stackwire.Outputs):
        route: HttpRoute
        urls: list[L7Endpoint]
        """One for each path of each host that is not a wildcard."""

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from route_errors(args, inputs, set(inputs.backends))
        for name in inputs.backends.keys() - {
            each for target in args.targets.values() for each in target.weights
        }:
            yield Invalid(
                f"no path leads to the backend '{name}'", f"Add one: `paths: {{/{name}: {name}}}`."
            )

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        services = inputs.backends | {MAIN_BACKEND: inputs.service}
        return route_remarks(args, inputs, services, foresee, ())


class TcpRouteUnit(
    Unit,
    type="k8s.tcp-route",
    category="Traffic and TLS",
    program="stackwire_units.k8s.routes.programs:tcp_route",
    shows=["hosts"],
):
    """Sends TCP connections from one of Traefik's entry points to a service."""

    class Args(ObjectArgs):
        entry_point: str
        """As Traefik's configuration names it. The sandbox has `tcp`."""
        entry_port: PortNumber | None = None
        """The port at which clients reach that entry point. Without it, there are no `endpoints`.
        """
        port: PortNumber | DnsLabel | None = None
        """The service's port. Needed only if it has several TCP ports."""
        hosts: list[DnsName] = []
        """Only TLS connections for these names. They are passed through, unless a certificate is
        wired.
        """

    class Inputs(stackwire.Inputs):
        service: Service
        certificate: SecretObject | None = None
        """Ends TLS at Traefik."""
        controller: IngressController | None = None
        """A `traefik.controller` with that entry point. It tells the port and the addresses."""

    class Outputs(stackwire.Outputs):
        route: TcpRoute
        endpoints: list[L4Endpoint]

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        place = location_of_wire(inputs.service, foresee)
        yield from map(Remark, namespace_errors(place, [inputs.certificate], foresee))
        faults = port_reference_errors(
            route_port_name, inputs.service, args.port, foresee, ("port",)
        )
        yield from map(Remark, faults)
        controller: Any = inputs.controller
        known = (foresee(controller) or {}).get("entry_points") if controller else None
        if isinstance(known, dict) and args.entry_point not in known:
            cause = f"the controller has no entry point {args.entry_point!r}"
            yield Remark(Invalid(cause, "Add it to its `entry_points`.", ("entry_point",)))
        proxy = inputs.controller or cluster_key(place, foresee)
        for host in (args.hosts or ["any host"]) if proxy else ():
            fault = Invalid(
                f"also routes {host} on the entry point {args.entry_point}",
                "Give each route its own `hosts` or `entry_point`.",
                ("hosts",) if args.hosts else ("entry_point",),
            )
            is_tls = bool(args.hosts or inputs.certificate)
            yield Remark(fault, conflict_key=("tcp", proxy, args.entry_point, host, is_tls))


class GatewayUnit(
    PlacedUnit,
    type="k8s.gateway",
    category="Traffic and TLS",
    program="stackwire_units.k8s.routes.programs:gateway_program",
):
    """A Gateway API gateway, new or existing. Routes with TLS add their own listeners to it."""

    class Args(PlacedArgs):
        existing: bool = False
        """Use the gateway of this name, and make none."""
        gateway_class: DnsName | None = None
        """Which controller serves a new one."""
        http_port: PortNumber = 80
        """Of a new one's HTTP listener. Traefik wants its entry point's port, which in its Helm
        chart is 8000.
        """
        https_port: PortNumber = 443
        """Of the listeners that routes add. In Traefik's Helm chart, 8443."""
        shared: bool = False
        """Let routes from every namespace use a new one's HTTP listener."""
        proxy_namespace: DnsLabel | None = None
        """Where its proxy's pods run, for network policies. By default, the cluster's
        `ingress_namespace`.
        """

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        gateway: Gateway

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        if not args.existing and not args.gateway_class:
            yield Invalid(
                "'gateway_class' is required",
                "Name one, or set `existing: true`.",
                ("gateway_class",),
            )
        for name in ("gateway_class", "http_port", "shared", "labels", "annotations", "patch"):
            if args.existing and name in args.model_fields_set:
                yield Invalid("an existing gateway is not changed", "Remove this.", (name,))
