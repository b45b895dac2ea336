"""The programs of `k8s.http-route`, `k8s.tcp-route` and `k8s.gateway`.

They also publish a route's DNS records, and find the proxies that an isolated namespace must allow.
"""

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
from stackwire_units.k8s.routes import gateway_api, ingress, openshift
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

_TTL = 60
_DNS_PATIENCE_FACTOR = 4
"""How long to wait for a route's DNS records, as a multiple of the route's `patience`."""
_DEFAULT_CLASS = "ingressclass.kubernetes.io/is-default-class"
_APPLICATION_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/instance")
_PROXY_REMEDY = (
    "Set the cluster's `quirks.ingress_namespace`, or `quirks.ingress_ranges` for a proxy that is "
    "outside the cluster or on the host network. `ingress_ranges: [0.0.0.0/0]` allows everyone."
)
_APPLY_BY_API = {
    "gateway": gateway_api.apply_gateway_route,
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
    default_api: Literal["openshift", "ingress"] = (
        "openshift" if "openshift" in cluster.routing_apis else "ingress"
    )
    via = args.via or ("gateway" if inputs.gateway else default_api)
    require_api(cluster, via, f"`via: {via}`" if args.via else "the route", inputs.gateway)
    if args.ingress_class and via != "ingress":
        raise StackwireError(
            f"`ingress_class` applies only to an Ingress, and this route uses `via: {via}`",
            "Set `via: ingress`.",
        )
    if inputs.issuer and route.tls == "terminate":
        certificate = objects.apply(_certificate_manifest(route, inputs.issuer))
        # An Ingress works while its Secret is missing. An OpenShift Route is rejected and a gateway
        # listener stays invalid, so those wait for the certificate.
        if objects.waits and via != "ingress":
            objects = objects.after(
                certificate.live(lambda watch: await_certificate(watch, args.patience))
            )
    served = _APPLY_BY_API[via](objects, route)
    if inputs.zones:
        _publish_dns_records(objects, route, via, inputs.zones, served)
    proxies = partial(_proxy_peers, objects, via, inputs.gateway, route.ingress_class)
    allow_route_ingress(
        objects,
        route.name,
        ((backend.service, backend.port_name) for backend in route.backends),
        proxies,
    )

    # The ports in the cluster's quirks describe its own controller, not a controller that the graph
    # installs.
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
        raise StackwireError(cause, "Add the entry point to the controller's `entry_points`.")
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
        L4Endpoint(host=host.host, port=port, visibility=host.visibility) for host in hosts if port
    ]
    ctx.status("endpoints", [endpoint.text for endpoint in endpoints])
    return TcpRouteUnit.Outputs(route=TcpRoute(**place.located(name)), endpoints=endpoints)


def gateway(ctx: Context[GatewayUnit]) -> GatewayUnit.Outputs:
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


def _publish_dns_records(
    objects: Objects, route: Route, via: str, zones: Sequence[Zone], served: pulumi.Output[Any]
) -> None:
    """Create DNS records for a route's hosts once the route is served, so that no name resolves too
    early.
    """
    # A gateway route with an issuer is the exception: an HTTP challenge needs the records before
    # the route can be served.
    dependency = pulumi.Output.from_input("") if route.is_issued and via == "gateway" else served
    records: Late[Records]
    if controller := controller_of(route.gateway, objects.cluster):
        records = address_records(controller.addresses, _TTL)
    else:

        async def read_records(_: object) -> Any:
            if pulumi.runtime.is_dry_run():
                return pulumi.output.UNKNOWN
            return records_for(await asyncio.to_thread(_await_addresses, objects, route, via), _TTL)

        records = dependency.apply(read_records)
    ctx = objects.ctx
    patience = route.patience * _DNS_PATIENCE_FACTOR
    hosts = list(dict.fromkeys(route.hosts))
    publish(
        ctx, zones, hosts, records, patience=patience, holder=f"route/{ctx.id}", after=[dependency]
    )


def _await_addresses(objects: Objects, route: Route, via: str) -> list[str]:
    """Wait until a controller from outside the graph reports the route's addresses, and return
    them.
    """
    deadline = time.monotonic() + route.patience
    while not (addresses := _controller_addresses(objects, route, via)):
        if time.monotonic() > deadline:
            raise StackwireError(
                f"no controller has reported an address for the route {route.name}, so its DNS "
                "records cannot be created",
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
        return [address["value"] for address in live.get("status", {}).get("addresses", ())]
    if via == "openshift":
        live = api.get(api.path("route.openshift.io/v1", "Route", namespace, route.name)) or {}
        routers = live.get("status", {}).get("ingress") or ()
        return [host for router in routers if (host := router.get("routerCanonicalHostname"))][:1]
    path = api.path("networking.k8s.io/v1", "Ingress", namespace, route.name)
    return load_balancer_addresses(api.get(path) or {})


def _proxy_peers(
    objects: Objects, via: str, gateway: Gateway | None, ingress_class: str | None = None
) -> list[Manifest] | None:
    """Return the network policy peers that select a route's proxies.

    An empty list means everyone. None means that the cluster does not exist yet, so the proxies are
    unknown.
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
            "the route's proxy cannot be detected until the cluster exists, so no network policy "
            f"allows it yet. {_PROXY_REMEDY}"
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
        gateway_labels = {f"{GATEWAY_GROUP}/gateway-name": gateway.name}
        if peers := _peers_with_labels(
            api, gateway_labels, f"/api/v1/namespaces/{gateway.namespace}/pods"
        ):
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
    """Return the policy peers for the pods of the controller behind an IngressClass or
    GatewayClass.

    The pods are found by the application labels that a Helm chart puts on both the class and the
    pods.
    """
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
    # Trust the labels only in a single namespace, because anyone can copy them into another. No
    # selector matches pods on the host network.
    if len(namespaces) != 1 or any(pod["spec"].get("hostNetwork") for pod in pods):
        return []
    return [policies.pods(namespaces.pop(), labels)]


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
                Upstream.at(services[backend], target.port or args.port, weight)
                for backend, weight in target.weights.items()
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
