from functools import partial

from stackwire import Context, StackwireError
from stackwire.k8s import TcpRoute, TcpRouteUnit
from stackwire.net import L3Endpoint, L4Endpoint
from stackwire_units.k8s.routes.proxies import proxies_of
from stackwire_units.k8s.routes.route import Upstream, require_api
from stackwire_units.k8s.routes.traefik_tcp import tcp_route
from stackwire_units.k8s.traffic import admit_route
from stackwire_units.kit import Manifest, Objects, Placement


def program(ctx: Context[TcpRouteUnit]) -> TcpRouteUnit.Outputs:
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
    objects.main(tcp_route(name, backend, [args.entry_point], args.hosts, tls))
    proxies = partial(proxies_of, objects, "traefik", controller)
    admit_route(objects, name, [(service, backend.port_name)], proxies)
    addresses = controller.addresses if controller else place.cluster.endpoints
    hosts = list(map(L3Endpoint.parse, args.hosts)) or addresses
    port = args.entry_port or (controller.entry_points[args.entry_point] if controller else None)
    endpoints = [
        L4Endpoint(host=each.host, port=port, visibility=each.visibility) for each in hosts if port
    ]
    ctx.status("endpoints", [each.text for each in endpoints])
    return TcpRouteUnit.Outputs(route=TcpRoute(**place.located(name)), endpoints=endpoints)
