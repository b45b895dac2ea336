from collections.abc import Iterator

from stackwire import Context, Late, StackwireError, when_known
from stackwire.k8s import Service, ServicePort, ServiceUnit
from stackwire.net import L4Endpoint
from stackwire.net.endpoints import Visibility, visibility_of
from stackwire_units.k8s.manifests.manifest import manifest
from stackwire_units.k8s.objects import Objects
from stackwire_units.k8s.waits.addresses import addresses_of, load_balanced


def program(ctx: Context[ServiceUnit]) -> ServiceUnit.Outputs:
    args, workload = ctx.args, ctx.inputs.workload
    cluster, name = workload.cluster, args.name or ctx.id
    kind = args.type or (cluster.quirks.external_service_type if args.external else "ClusterIP")
    if not workload.ports:
        raise StackwireError(f"the workload {workload.name} has no ports", "Add `ports` to it.")
    ports = [
        {"name": each, "port": port.port, "targetPort": each, "protocol": port.protocol.upper()}
        for each, port in workload.ports.items()
    ]
    spec = {"type": kind, "selector": workload.selector, "ports": ports}
    applied = Objects(ctx, cluster).apply(manifest("v1", "Service", workload.namespace, name, spec=spec))
    is_balanced = kind == "LoadBalancer" and cluster.quirks.runs_pods
    live = applied.live(lambda watch: load_balanced(watch, args.patience)) if is_balanced else applied.live()
    service = Service(
        cluster=cluster,
        namespace=workload.namespace,
        name=name,
        type=kind,
        ports={
            each: ServicePort(
                port=port.port,
                protocol=port.protocol,
                target=each,
                node_port=None if kind == "ClusterIP" else live["spec"]["ports"][index]["nodePort"],
            )
            for index, (each, port) in enumerate(workload.ports.items())
        },
        cluster_ip=live["spec"]["clusterIP"],
        load_balancer_addresses=live.apply(addresses_of) if is_balanced else [],
    )
    endpoints = [each for port in service.ports.values() for each in _endpoints(service, port, is_balanced)]
    ctx.status("type", kind)
    ctx.status("endpoints", [each.text for each in endpoints])
    return ServiceUnit.Outputs(service=service, endpoints=endpoints)


def _endpoints(service: Service, port: ServicePort, is_balanced: bool) -> Iterator[L4Endpoint]:
    def at(host: Late[str], number: Late[int], visibility: Late[Visibility]) -> L4Endpoint:
        return L4Endpoint(host=host, port=number, protocol=port.protocol, visibility=visibility)

    if is_balanced:
        address = when_known(lambda addresses: str(addresses[0]), service.load_balancer_addresses)
        yield at(address, port.port, when_known(visibility_of, address))
    if port.node_port is not None:
        yield from (
            at(node.host, when_known(int, port.node_port), node.visibility) for node in service.cluster.endpoints
        )
    yield at(service.dns_name, port.port, "internal")
    yield at(when_known(str, service.cluster_ip), port.port, "internal")
