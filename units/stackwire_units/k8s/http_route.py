from stackwire import Context
from stackwire.k8s import HttpRoute, HttpRouteUnit
from stackwire.net import L7Endpoint
from stackwire_units.k8s.manifests.manifest import manifest
from stackwire_units.k8s.objects import Objects
from stackwire_units.k8s.waits.addresses import admitted


def program(ctx: Context[HttpRouteUnit]) -> HttpRouteUnit.Outputs:
    args, service = ctx.args, ctx.inputs.service
    cluster, name = service.cluster, args.name or ctx.id
    backend = {"service": {"name": service.name, "port": {"name": next(iter(service.ports))}}}
    rules = [
        {"host": host, "http": {"paths": [{"path": args.path, "pathType": "Prefix", "backend": backend}]}}
        for host in args.hosts
    ]
    Objects(ctx, cluster).apply(
        manifest("networking.k8s.io/v1", "Ingress", service.namespace, name, spec={"rules": rules})
    ).live(admitted)
    urls = [
        L7Endpoint(scheme="http", host=host, port=cluster.quirks.http_port, path=args.path)
        for host in args.hosts
    ]
    ctx.status("url", [url.text for url in urls])
    return HttpRouteUnit.Outputs(
        route=HttpRoute(cluster=cluster, namespace=service.namespace, name=name, urls=urls), urls=urls
    )
