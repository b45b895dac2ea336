from collections.abc import Mapping
from functools import partial
from typing import Literal

from stackwire import Context, StackwireError
from stackwire.k8s import (
    HttpRoute,
    HttpRouteUnit,
    Quirks,
    RouteSettings,
    Service,
    TlsIssuer,
)
from stackwire.k8s.args.exposure import MAIN_BACKEND, RouteInputs
from stackwire.net import L7Endpoint, visibility_of
from stackwire_units.k8s.routes import gateway, ingress, openshift
from stackwire_units.k8s.routes.names import name_hosts
from stackwire_units.k8s.routes.proxies import proxies_of
from stackwire_units.k8s.routes.route import PathRule, Route, Upstream, controller_of, require_api
from stackwire_units.k8s.traffic import admit_route
from stackwire_units.k8s.waits.routes import issued
from stackwire_units.kit import Manifest, Objects, Placement, manifest

_MAKERS = {"gateway": gateway.make, "openshift": openshift.make, "ingress": ingress.make}


def program(ctx: Context[HttpRouteUnit]) -> HttpRouteUnit.Outputs:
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
    route = _resolved(args, inputs, services, args.name or default_name)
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
        certificate = objects.apply(_certificate(route, inputs.issuer))
        # An Ingress does without its Secret meanwhile. A Route is refused, and a listener stays
        # invalid.
        if objects.waits and via != "ingress":
            objects = objects.after(certificate.live(lambda watch: issued(watch, args.patience)))
    served = _MAKERS[via](objects, route)
    if inputs.zones:
        name_hosts(objects, route, via, inputs.zones, served)
    proxies = partial(proxies_of, objects, via, inputs.gateway, route.ingress_class)
    admit_route(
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


def _resolved(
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


def _certificate(route: Route, issuer: TlsIssuer) -> Manifest:
    reference = {"group": "cert-manager.io", "kind": "ClusterIssuer", "name": issuer.name}
    spec = {"secretName": route.tls_secret, "dnsNames": route.hosts, "issuerRef": reference}
    return manifest(
        "cert-manager.io/v1", "Certificate", route.place.namespace, route.name, spec=spec
    )
