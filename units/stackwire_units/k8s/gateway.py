from stackwire import Context
from stackwire.k8s import Gateway, GatewayUnit
from stackwire_units.k8s.routes.grants import GROUP
from stackwire_units.k8s.routes.route import require_api
from stackwire_units.kit import Objects, Placement, look_up, manifest


def program(ctx: Context[GatewayUnit]) -> GatewayUnit.Outputs:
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
            manifest(f"{GROUP}/v1", "Gateway", place.namespace, name, spec=spec)
        )
        ctx.status("class", args.gateway_class)
    elif not ctx.is_offline:
        ctx.status(
            "class", look_up(ctx, place, f"{GROUP}/v1", "Gateway", name)["spec"]["gatewayClassName"]
        )
    gateway = Gateway(
        **place.located(name), https_port=args.https_port, proxy_namespace=args.proxy_namespace
    )
    return GatewayUnit.Outputs(gateway=gateway)
