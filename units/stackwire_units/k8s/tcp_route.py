from stackwire import Context
from stackwire.k8s import TcpRoute, TcpRouteUnit
from stackwire.net import L3Endpoint, L4Endpoint
from stackwire_units.k8s.routes.route import Upstream, require_api
from stackwire_units.k8s.routes.traefik_tcp import tcp_route
from stackwire_units.k8s.traffic import admit_route
from stackwire_units.kit import Manifest, Objects, Placement


def program(ctx: Context[TcpRouteUnit]) -> TcpRouteUnit.Outputs:
    args = ctx.args
    service = ctx.inputs.service
    certificate = ctx.inputs.certificate
    place = Placement.of(service)
    name = args.name or ctx.id
    backend = Upstream.at(service, args.port)
    place.require(certificate)
    require_api(place.cluster, "traefik", "a TCP route")
    tls: Manifest | None = {"passthrough": True} if args.hosts else None
    if certificate:
        tls = {"secretName": certificate.name}
    objects = Objects(ctx, place.cluster, args)
    objects.main(tcp_route(name, backend, [args.entry_point], args.hosts, tls))
    admit_route(objects, name, [(service, backend.port_name)], [])
    hosts = list(map(L3Endpoint.parse, args.hosts)) or place.cluster.endpoints
    endpoints = [
        L4Endpoint(host=each.host, port=args.entry_port, visibility=each.visibility)
        for each in hosts
        if args.entry_port
    ]
    ctx.status("endpoints", [each.text for each in endpoints])
    return TcpRouteUnit.Outputs(route=TcpRoute(**place.located(name)), endpoints=endpoints)
