"""stackwire_units.k8s.routes.programs"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import pulumi

from stackwire import Context, Late, StackwireError
from stackwire.dns import Zone
from stackwire.k8s import (
    Gateway,
    GatewayUnit,
    HttpRoute,
    HttpRouteUnit,
    IngressController,
    Quirks,
    RouteSettings,
    Service,
    TcpRoute,
    TcpRouteUnit,
    TlsIssuer,
)
from stackwire.k8s.args.exposure import MAIN_BACKEND, RouteInputs
from stackwire.net import L3Endpoint, L4Endpoint, L7Endpoint, visibility_of
from stackwire_units.dns.record import Records, address_records, publish, records_for
from stackwire_units.k8s import policies
from stackwire_units.k8s.network_policy import allow_route_ingress
from stackwire_units.k8s.routes import gateway_api as gateway
from stackwire_units.k8s.routes import ingress, openshift
from stackwire_units.k8s.routes.ingress import tcp_route_manifest
from stackwire_units.k8s.routes.route import (
    GATEWAY_GROUP,
    PathRule,
    Route,
    Upstream,
    controller_of,
    require_api,
)
from stackwire_units.k8s.waits import await_certificate, load_balancer_addresses
from stackwire_units.kit import (
    Api,
    Forbidden,
    Live,
    Manifest,
    Objects,
    Placement,
    look_up,
    manifest,
)

# MERGED stackwire_units.k8s.routes.names: The records that lead a route's hosts to its controller.


_TTL = 60
_DNS_PATIENCE_FACTOR = 4
"""As a multiple of the route's."""


def _publish_dns_records(
    objects: Objects, route: Route, via: str, zones: Sequence[Zone], served: pulumi.Output[Any]
) -> None:
    """Give the hosts their records once the route is served, so that no name leads to nothing."""
    # Unless an issuer may prove the names by HTTP: its gateway then serves them only afterwards.
    first = pulumi.Output.from_input("") if route.is_issued and via == "gateway" else served
    records: Late[Records]
    if controller := controller_of(route.gateway, objects.cluster):
        records = address_records(controller.addresses, _TTL)
    else:

        async def look(_: object) -> Any:
            if pulumi.runtime.is_dry_run():
                return pulumi.output.UNKNOWN
            return records_for(await asyncio.to_thread(_await_addresses, objects, route, via), _TTL)

        records = first.apply(look)
    ctx = objects.ctx
    patience = route.patience * _DNS_PATIENCE_FACTOR
    hosts = list(dict.fromkeys(route.hosts))
    publish(ctx, zones, hosts, records, patience=patience, holder=f"route/{ctx.id}", after=[first])


def _await_addresses(objects: Objects, route: Route, via: str) -> list[str]:
    """Return the addresses that someone else's controller has written into a status."""
    deadline = time.monotonic() + route.patience
    while not (addresses := _controller_addresses(objects, route, via)):
        if time.monotonic() > deadline:
            raise StackwireError(
                f"no controller has said at which address it serves {route.name}",
                "Wire a `traefik.controller`, raise `patience`, or use `dns.record`.",
            )
        objects.ctx.progress("waiting for the controller's address")
        time.sleep(1)
    return addresses


def _controller_addresses(objects: Objects, route: Route, via: str) -> list[str]:
    api = objects.api
    namespace = route.place.namespace
    if via == "gateway" and (gateway := route.gateway):
        live = (
            api.get(api.path(f"{GATEWAY_GROUP}/v1", "Gateway", gateway.namespace, gateway.name))
            or {}
        )
        return [each["value"] for each in live.get("status", {}).get("addresses", ())]
    if via == "openshift":
        live = api.get(api.path("route.openshift.io/v1", "Route", namespace, route.name)) or {}
        routers = live.get("status", {}).get("ingress") or ()
        return [host for each in routers if (host := each.get("routerCanonicalHostname"))][:1]
    path = api.path("networking.k8s.io/v1", "Ingress", namespace, route.name)
    return load_balancer_addresses(api.get(path) or {})


# MERGED stackwire_units.k8s.routes.proxies: Finds the proxies that serve a route, which an isolated namespace must let in.


_DEFAULT_CLASS = "ingressclass.kubernetes.io/is-default-class"
_APPLICATION_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/instance")
_PROXY_REMEDY = (
    "Set the cluster's quirk `ingress_namespace`, or `ingress_ranges` for a proxy that is outside "
    "the cluster or in its nodes' network. `ingress_ranges: [0.0.0.0/0]` lets everyone in."
)


def _proxy_peers(
    objects: Objects, via: str, gateway: Gateway | None, ingress_class: str | None = None
) -> list[Manifest] | None:
    """Return a policy's peers for a route's proxies. An empty list is everyone.

    Returns None where there is no cluster to ask yet.
    """
    if via == "openshift":
        return [policies.pods("openshift-ingress"), *policies.OPENSHIFT_ROUTERS]
    if isinstance(gateway, IngressController):
        return [policies.pods(gateway.namespace, gateway.selector)]
    if via == "gateway" and gateway and gateway.proxy_namespace:
        return [policies.pods(gateway.proxy_namespace)]
    quirks = objects.cluster.quirks
    if any(cidr.endswith("/0") for cidr in quirks.ingress_ranges):
        return []
    named = [policies.pods(quirks.ingress_namespace)] if quirks.ingress_namespace else []
    if peers := [*named, *policies.ranges(quirks.ingress_ranges)]:
        return peers
    if not objects.cluster.kubeconfig.is_issued:
        objects.ctx.warn(
            f"no proxy is let in until the cluster can be asked for it. {_PROXY_REMEDY}"
        )
        return None
    with suppress(Forbidden):
        if peers := _detect_proxy_peers(objects.api, via, gateway, ingress_class):
            return peers
    cause = "the namespace is isolated, and the pods of the route's controller cannot be found"
    raise StackwireError(cause, _PROXY_REMEDY)


def _detect_proxy_peers(
    api: Api, via: str, gateway: Gateway | None, ingress_class: str | None
) -> list[Manifest]:
    if via == "gateway" and gateway:
        own = {f"{GATEWAY_GROUP}/gateway-name": gateway.name}
        if peers := _peers_with_labels(api, own, f"/api/v1/namespaces/{gateway.namespace}/pods"):
            return peers
        live = api.get(api.path(f"{GATEWAY_GROUP}/v1", "Gateway", gateway.namespace, gateway.name))
        path = (
            live and f"/apis/{GATEWAY_GROUP}/v1/gatewayclasses/{live['spec']['gatewayClassName']}"
        )
        return _peers_of_class(api, (api.get(path) if path else None) or {})
    classes = api.items("/apis/networking.k8s.io/v1/ingressclasses")
    serving = [found for found in classes if _class_serves_route(found, via, ingress_class)]
    return [peer for found in serving for peer in _peers_of_class(api, found)]


def _class_serves_route(ingress_class: Live, via: str, wanted: str | None) -> bool:
    metadata = ingress_class["metadata"]
    if via == "traefik":
        return bool(ingress_class["spec"]["controller"].startswith("traefik.io/"))
    if wanted:
        return bool(metadata["name"] == wanted)
    return bool(metadata.get("annotations", {}).get(_DEFAULT_CLASS) == "true")


def _peers_of_class(api: Api, controller_class: Live) -> list[Manifest]:
    """Return the pods that have the class's application labels, as a chart gives them to both."""
    metadata = controller_class.get("metadata", {})
    labels = metadata.get("labels", {})
    if not all(name in labels for name in _APPLICATION_LABELS):
        return []
    namespace = metadata.get("annotations", {}).get("meta.helm.sh/release-namespace")
    path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
    return _peers_with_labels(api, {name: labels[name] for name in _APPLICATION_LABELS}, path)


def _peers_with_labels(api: Api, labels: dict[str, str], path: str) -> list[Manifest]:
    selector = ",".join(f"{name}={value}" for name, value in labels.items())
    pods = api.items(path, labelSelector=selector)
    namespaces = {pod["metadata"]["namespace"] for pod in pods}
    # Anyone can copy labels into another namespace, and no selector matches a node's network.
    if len(namespaces) != 1 or any(pod["spec"].get("hostNetwork") for pod in pods):
        return []
    return [policies.pods(namespaces.pop(), labels)]


_APPLY_BY_API = {
    "gateway": gateway.apply_gateway_route,
    "openshift": openshift.apply_openshift_routes,
    "ingress": ingress.apply_ingress,
}


def http_route(ctx: Context[HttpRouteUnit]) -> HttpRouteUnit.Outputs:
    inputs = ctx.inputs
    objects = Objects(ctx, inputs.service.cluster, ctx.args)
    route = make_route(
        objects, ctx.args, inputs, inputs.backends | {MAIN_BACKEND: inputs.service}, ctx.id
    )
    return HttpRouteUnit.Outputs(route=route, urls=route.urls)


def make_route(
    objects: Objects,
    args: RouteSettings,
    inputs: RouteInputs,
    services: Mapping[str, Service],
    default_name: str,
) -> HttpRoute:
    route = _resolve_route(args, inputs, services, args.name or default_name)
    cluster = route.place.cluster
    usual: Literal["openshift", "ingress"] = (
        "openshift" if "openshift" in cluster.routing_apis else "ingress"
    )
    via = args.via or ("gateway" if inputs.gateway else usual)
    require_api(cluster, via, f"`via: {via}`" if args.via else "the route", inputs.gateway)
    if args.ingress_class and via != "ingress":
        raise StackwireError(
            f"`ingress_class` is for an Ingress, and this route goes via {via}",
            "Set `via: ingress`.",
        )
    if inputs.issuer and route.tls == "terminate":
        certificate = objects.apply(_certificate_manifest(route, inputs.issuer))
        # An Ingress does without its Secret meanwhile. A Route is refused, and a listener stays
        # invalid.
        if objects.waits and via != "ingress":
            objects = objects.after(
                certificate.live(lambda watch: await_certificate(watch, args.patience))
            )
    served = _APPLY_BY_API[via](objects, route)
    if inputs.zones:
        _publish_dns_records(objects, route, via, inputs.zones, served)
    proxies = partial(_proxy_peers, objects, via, inputs.gateway, route.ingress_class)
    allow_route_ingress(
        objects, route.name, ((each.service, each.port_name) for each in route.backends), proxies
    )

    # The cluster's quirks tell of its own controller, and not of one that the graph installs.
    quirks = Quirks() if controller_of(inputs.gateway, cluster) else cluster.quirks
    scheme = "http" if route.tls == "none" else "https"
    port = quirks.http_port if route.tls == "none" else quirks.https_port
    urls = [
        L7Endpoint(
            scheme=scheme, host=host, port=port, path=rule.path, visibility=visibility_of(host)
        )
        for host in route.hosts
        for rule in route.rules
        if not host.startswith("*")
    ]
    objects.ctx.status("urls", [url.text for url in urls])
    return HttpRoute(**route.place.located(route.name), urls=urls)


def _resolve_route(
    args: RouteSettings, inputs: RouteInputs, services: Mapping[str, Service], name: str
) -> Route:
    place = Placement.of(services[MAIN_BACKEND])
    place.require(inputs.certificate)
    rules = [
        PathRule(
            path,
            target.type,
            [
                Upstream.at(services[each], target.port or args.port, weight)
                for each, weight in target.weights.items()
            ],
        )
        for path, target in args.targets.items()
    ]
    controller = controller_of(inputs.gateway, place.cluster)
    issued_secret = f"{name}-tls" if inputs.issuer else None
    secret = inputs.certificate.name if inputs.certificate else args.tls_secret or issued_secret
    tls = args.tls or ("terminate" if secret else "none")
    return Route(
        place,
        name,
        args.hosts,
        rules,
        tls,
        secret,
        inputs.middlewares,
        inputs.gateway,
        args.ingress_class or (controller.ingress_class if controller else None),
        args.patience,
        is_issued=bool(inputs.issuer),
    )


def _certificate_manifest(route: Route, issuer: TlsIssuer) -> Manifest:
    reference = {"group": "cert-manager.io", "kind": "ClusterIssuer", "name": issuer.name}
    spec = {"secretName": route.tls_secret, "dnsNames": route.hosts, "issuerRef": reference}
    return manifest(
        "cert-manager.io/v1", "Certificate", route.place.namespace, route.name, spec=spec
    )


def tcp_route(ctx: Context[TcpRouteUnit]) -> TcpRouteUnit.Outputs:
    args = ctx.args
    service = ctx.inputs.service
    certificate = ctx.inputs.certificate
    controller = ctx.inputs.controller
    place = Placement.of(service)
    name = args.name or ctx.id
    backend = Upstream.at(service, args.port)
    place.require(certificate)
    require_api(place.cluster, "traefik", "a TCP route", controller)
    if controller and args.entry_point not in controller.entry_points:
        cause = f"the controller {controller.name} has no entry point {args.entry_point!r}"
        raise StackwireError(cause, "Add it to its `entry_points`.")
    tls: Manifest | None = {"passthrough": True} if args.hosts else None
    if certificate:
        tls = {"secretName": certificate.name}
    objects = Objects(ctx, place.cluster, args)
    objects.main(tcp_route_manifest(name, backend, [args.entry_point], args.hosts, tls))
    proxies = partial(_proxy_peers, objects, "traefik", controller)
    allow_route_ingress(objects, name, [(service, backend.port_name)], proxies)
    addresses = controller.addresses if controller else place.cluster.endpoints
    hosts = list(map(L3Endpoint.parse, args.hosts)) or addresses
    port = args.entry_port or (controller.entry_points[args.entry_point] if controller else None)
    endpoints = [
        L4Endpoint(host=each.host, port=port, visibility=each.visibility) for each in hosts if port
    ]
    ctx.status("endpoints", [each.text for each in endpoints])
    return TcpRouteUnit.Outputs(route=TcpRoute(**place.located(name)), endpoints=endpoints)


def gateway_program(ctx: Context[GatewayUnit]) -> GatewayUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    require_api(place.cluster, "gateway", "a gateway")
    if not args.existing:
        routes = {"namespaces": {"from": "All" if args.shared else "Same"}}
        listener = {
            "name": "http",
            "protocol": "HTTP",
            "port": args.http_port,
            "allowedRoutes": routes,
        }
        spec = {"gatewayClassName": args.gateway_class, "listeners": [listener]}
        Objects(ctx, place.cluster, args).main(
            manifest(f"{GATEWAY_GROUP}/v1", "Gateway", place.namespace, name, spec=spec)
        )
        ctx.status("class", args.gateway_class)
    elif not ctx.is_offline:
        ctx.status(
            "class",
            look_up(ctx, place, f"{GATEWAY_GROUP}/v1", "Gateway", name)["spec"]["gatewayClassName"],
        )
    gateway = Gateway(
        **place.located(name), https_port=args.https_port, proxy_namespace=args.proxy_namespace
    )
    return GatewayUnit.Outputs(gateway=gateway)
