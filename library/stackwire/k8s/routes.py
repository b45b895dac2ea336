"""Units for HTTP routes, TCP routes and gateways, and the checks of a route against its wires."""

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


def route_remarks(
    route: RouteSettings,
    inputs: RouteInputs,
    services: Mapping[str, Any],
    foresee: Foresee,
    at: tuple[str, ...],
) -> Iterator[Remark]:
    """Yield the problems that `check` finds in a route's wires, and its conflicts with other
    routes.

    `services` maps each backend's name to its wire.
    """
    location = location_of_wire(services[MAIN_BACKEND], foresee)
    gateway: Any = inputs.gateway
    via_gateway = bool(gateway) and route.via in (None, "gateway")
    same_namespace: list[Any] = [*inputs.middlewares] if via_gateway else [*services.values()]
    yield from map(
        Remark, namespace_errors(location, [inputs.certificate, *same_namespace], foresee)
    )
    yield from map(Remark, _unsupported_feature_errors(route, inputs, via_gateway, at))
    for target in route.targets.values():
        for name in target.weights.keys() & services.keys():
            wanted = target.port or route.port
            where = (*at, "paths" if target.port else "port")
            errors = port_reference_errors(route_port_name, services[name], wanted, foresee, where)
            yield from map(Remark, errors)
    alias = cname_target((foresee(gateway) or {}).get("addresses") if gateway else None)
    for index, host in enumerate(route.hosts if inputs.zones else ()):
        yield from review_host(host, inputs.zones, alias, foresee, (*at, "hosts", index))
    yield from _path_conflicts(route, inputs, location, foresee, at)


class HttpRouteUnit(
    Unit,
    type="k8s.http-route",
    category="Start here",
    program="stackwire_units.k8s.routes.programs:http_route",
    shows=["hosts"],
    role="route",
    essential=["hosts", "path", "port"],
):
    """Routes HTTP requests to Services, with an HTTPRoute, an OpenShift Route or an Ingress.

    Weights need a gateway or OpenShift, and middlewares need Traefik. On a gateway, a route with
    TLS adds its own listeners. Without a gateway or OpenShift, TLS passthrough uses a Traefik
    IngressRouteTCP.
    """

    class Args(RouteSettings):
        pass

    class Inputs(RouteInputs):
        service: Service
        """The Service that gets the requests. The route is created in this Service's namespace."""
        backends: dict[str, Service] = {}
        """Additional Services that `paths` can refer to by name."""

    class Outputs(stackwire.Outputs):
        route: HttpRoute
        urls: list[L7Endpoint]
        """The route's URLs: one for each path of each host, except wildcard hosts."""

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from route_errors(args, inputs, set(inputs.backends))
        for name in inputs.backends.keys() - {
            backend for target in args.targets.values() for backend in target.weights
        }:
            yield Invalid(
                f"the backend '{name}' is wired, but no path uses it",
                f"Add a path: `paths: {{/{name}: {name}}}`.",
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
    role="route",
):
    """Routes TCP connections from a Traefik entry point to a Service."""

    class Args(ObjectArgs):
        entry_point: str
        """The name of the entry point in Traefik's configuration. The sandbox has an entry point
        named `tcp`.
        """
        entry_port: PortNumber | None = None
        """The port at which clients reach the entry point. Without this port or a wired controller,
        the `endpoints` output is empty.
        """
        port: PortNumber | DnsLabel | None = None
        """The Service's port. Required only if the Service has several TCP ports."""
        hosts: list[DnsName] = []
        """Route only TLS connections for these host names. TLS is passed through to the Service,
        unless a certificate is wired.
        """

    class Inputs(stackwire.Inputs):
        service: Service
        certificate: SecretObject | None = None
        """A certificate with which Traefik terminates TLS."""
        controller: IngressController | None = None
        """The `traefik.controller` that has the entry point. It provides the port and the addresses
        for `endpoints`.
        """

    class Outputs(stackwire.Outputs):
        route: TcpRoute
        endpoints: list[L4Endpoint]

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        location = location_of_wire(inputs.service, foresee)
        yield from map(Remark, namespace_errors(location, [inputs.certificate], foresee))
        errors = port_reference_errors(
            route_port_name, inputs.service, args.port, foresee, ("port",)
        )
        yield from map(Remark, errors)
        controller: Any = inputs.controller
        known = (foresee(controller) or {}).get("entry_points") if controller else None
        if isinstance(known, dict) and args.entry_point not in known:
            cause = f"the controller has no entry point {args.entry_point!r}"
            yield Remark(
                Invalid(
                    cause,
                    "Add the entry point to the controller's `entry_points`.",
                    ("entry_point",),
                )
            )
        proxy = inputs.controller or cluster_key(location, foresee)
        for host in (args.hosts or ["any host"]) if proxy else ():
            error = Invalid(
                f"also routes {host} on the entry point {args.entry_point}",
                "Give each route its own `hosts` or `entry_point`.",
                ("hosts",) if args.hosts else ("entry_point",),
            )
            is_tls = bool(args.hosts or inputs.certificate)
            yield Remark(error, conflict_key=("tcp", proxy, args.entry_point, host, is_tls))


class GatewayUnit(
    PlacedUnit,
    type="k8s.gateway",
    category="Traffic and TLS",
    program="stackwire_units.k8s.routes.programs:gateway",
    role="route",
    icon=("⋔", "teal"),
):
    """A Gateway API gateway, new or existing. Routes with TLS add their own listeners to the
    gateway.
    """

    class Args(PlacedArgs):
        existing: bool = False
        """Use the existing Gateway with this name instead of creating one."""
        gateway_class: DnsName | None = None
        """The GatewayClass of a new gateway, which selects its controller."""
        http_port: PortNumber = 80
        """The port of a new gateway's HTTP listener. For Traefik, use the port of its entry point,
        which is 8000 in its Helm chart.
        """
        https_port: PortNumber = 443
        """The port of the TLS listeners that routes add. For Traefik's Helm chart, use 8443."""
        shared: bool = False
        """Let routes from every namespace use a new gateway's HTTP listener."""
        proxy_namespace: DnsLabel | None = None
        """The namespace of the gateway's proxy pods, for network policies. By default, the
        cluster's `quirks.ingress_namespace`.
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
                "'gateway_class' is required for a new gateway",
                "Set `gateway_class`, or set `existing: true`.",
                ("gateway_class",),
            )
        for name in ("gateway_class", "http_port", "shared", "labels", "annotations", "patch"):
            if args.existing and name in args.model_fields_set:
                yield Invalid(
                    f"`{name}` cannot be set, because Stackwire does not change an existing "
                    "gateway",
                    f"Remove `{name}`.",
                    (name,),
                )


def _unsupported_feature_errors(
    route: RouteSettings, inputs: RouteInputs, via_gateway: bool, at: tuple[str, ...]
) -> Iterator[Invalid]:
    """Yield an error for each setting that the route's API does not support, or that it needs."""
    if route.ingress_class and (via_gateway or route.via == "openshift"):
        cause = "`ingress_class` applies only to an Ingress, and this route is not an Ingress"
        yield Invalid(cause, "Set `via: ingress`.", (*at, "ingress_class"))
    has_certificate = inputs.issuer or inputs.certificate or route.tls_secret
    if via_gateway and route.tls == "terminate" and not has_certificate:
        cause = "the route terminates TLS on a gateway, but has no certificate"
        yield Invalid(cause, "Wire an issuer or a certificate.", (*at, "tls"))
    for path, target in route.paths.items():
        if len(target.weights) > 1 and not (via_gateway or route.via == "openshift"):
            cause = f"an Ingress cannot split the requests for {path} between several backends"
            remedy = "Wire a `gateway`. On OpenShift, set `via: openshift`."
            yield Invalid(cause, remedy, (*at, "paths", path))


def _path_conflicts(
    route: RouteSettings,
    inputs: RouteInputs,
    location: ObjectLocation,
    foresee: Foresee,
    at: tuple[str, ...],
) -> Iterator[Remark]:
    cluster = cluster_key(location, foresee)
    proxy = inputs.gateway or (cluster and (cluster, route.ingress_class))
    # A patched spec or a canary annotation can match requests on more than host and path.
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
            error = Invalid(
                f"also routes the path {path} of {host}",
                "Give each route its own host or path. To split traffic, use one route with "
                "weighted `backends`.",
                host_at,
            )
            match = path if is_exact else path.rstrip("/")
            yield Remark(error, conflict_key=("http", proxy, is_tls, host, match, is_exact))
