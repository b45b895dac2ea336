from stackwire import Context
from stackwire.k8s import TcpRoute, TcpRouteUnit
from stackwire.net import L3Endpoint, L4Endpoint
from stackwire_units.k8s.manifests.manifest import Manifest
from stackwire_units.k8s.objects import Objects
from stackwire_units.k8s.place import Place
from stackwire_units.k8s.routes.route import Backend, require_api
from stackwire_units.k8s.routes.traefik_tcp import tcp_route
from stackwire_units.k8s.traffic import admit_route


def program(ctx: Context[TcpRouteUnit]) -> TcpRouteUnit.Outputs:
    args, service, certificate = ctx.args, ctx.inputs.service, ctx.inputs.certificate
    place, name, backend = Place.of(service), args.name or ctx.id, Backend.at(service, args.port)
    place.require(certificate)
    require_api(place.cluster, "traefik", "a TCP route")
    tls: Manifest | None = (
        {"secretName": certificate.name}
        if certificate
        else {"passthrough": True}
        if args.hosts
        else None
    )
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
