from stackwire import Context, StackwireError
from stackwire.k8s import Service, ServicePort, ServiceUnit
from stackwire.net import L4Endpoint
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
        {"name": n, "port": p.port, "targetPort": n, "protocol": p.protocol.upper()}
        for n, p in workload.ports.items()
    ]
    applied = Objects(ctx, cluster).apply(
        manifest(
            "v1",
            "Service",
            workload.namespace,
            name,
            spec={"type": kind, "selector": workload.selector, "ports": ports},
        )
    )
    balanced = kind == "LoadBalancer" and cluster.quirks.runs_pods
    live = applied.live(lambda watch: load_balanced(watch, args.patience)) if balanced else applied.live()
    service = Service(
        cluster=cluster,
        namespace=workload.namespace,
        name=name,
        type=kind,
        ports={
            n: ServicePort(
                port=p.port,
                protocol=p.protocol,
                target=n,
                node_port=None if kind == "ClusterIP" else live["spec"]["ports"][i]["nodePort"],
            )
            for i, (n, p) in enumerate(workload.ports.items())
        },
        cluster_ip=live["spec"]["clusterIP"],
        load_balancer_addresses=live.apply(addresses_of) if balanced else [],
    )
    endpoints = [
        L4Endpoint(host=service.dns_name, port=p.port, protocol=p.protocol, visibility="internal")
        for p in service.ports.values()
    ]
    ctx.status("cluster_ip", service.cluster_ip)
    return ServiceUnit.Outputs(service=service, endpoints=endpoints)
