from stackwire import Context, StackwireError
from stackwire.k8s import HttpRoute, HttpRouteUnit, Service
from stackwire.net import L7Endpoint
from stackwire.net.endpoints import visibility_of
from stackwire_units.k8s.manifests.manifest import manifest, present
from stackwire_units.k8s.objects import Objects
from stackwire_units.k8s.waits.addresses import admitted


def program(ctx: Context[HttpRouteUnit]) -> HttpRouteUnit.Outputs:
    args, service = ctx.args, ctx.inputs.service
    cluster, name = service.cluster, args.name or ctx.id
    backend = {"service": {"name": service.name, "port": {"name": _port(service, args.port)}}}
    paths = [{"path": args.path, "pathType": "Prefix", "backend": backend}]
    spec = {
        "ingressClassName": args.ingress_class,
        "rules": [{"host": host, "http": {"paths": paths}} for host in args.hosts],
    }
    ingress = manifest("networking.k8s.io/v1", "Ingress", service.namespace, name, spec=present(spec))
    applied = Objects(ctx, cluster).apply(ingress)
    if cluster.quirks.runs_pods:
        applied.live(admitted)
    urls = [
        L7Endpoint(
            scheme="http", host=host, port=cluster.quirks.http_port, path=args.path, visibility=visibility_of(host)
        )
        for host in args.hosts
        if not host.startswith("*")
    ]
    ctx.status("url", [url.text for url in urls])
    return HttpRouteUnit.Outputs(
        route=HttpRoute(cluster=cluster, namespace=service.namespace, name=name, urls=urls), urls=urls
    )


def _port(service: Service, wanted: int | str | None) -> str:
    tcp = {name: port.port for name, port in service.ports.items() if port.protocol == "tcp"}
    fitting = [name for name, number in tcp.items() if wanted in (None, name, number)]
    if len(fitting) != 1:
        problem = "has several TCP ports" if fitting else f"has no TCP port {wanted or ''}".rstrip()
        raise StackwireError(f"the service {service.name} {problem}", f"Set `port` to one of: {', '.join(tcp)}.")
    return fitting[0]
