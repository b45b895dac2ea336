"""The program of `k8s.service`, which also creates the inline Service of a workload."""

from collections.abc import Iterator, Sequence

from stackwire import Context, Late, StackwireError, when_known
from stackwire.k8s import (
    ExposableWorkload,
    PortMapping,
    Service,
    ServicePort,
    ServiceSettings,
    ServiceUnit,
)
from stackwire.k8s.args.exposure import service_ports
from stackwire.k8s.entities import is_named
from stackwire.net import L4Endpoint, Visibility, visibility_of
from stackwire_units.k8s.network_policy import allow_ingress
from stackwire_units.k8s.waits import await_load_balancer, load_balancer_addresses
from stackwire_units.kit import Manifest, Objects, Placement, manifest, present

# Traefik reads this annotation from the Service, not from the Ingress, and applies it to all ports.
_TRAEFIK_SCHEME = "traefik.ingress.kubernetes.io/service.serversscheme"


def program(ctx: Context[ServiceUnit]) -> ServiceUnit.Outputs:
    workloads = ctx.inputs.workload
    service, endpoints = make_service(
        Objects(ctx, workloads[0].cluster, ctx.args), ctx.args, workloads, ctx.id
    )
    return ServiceUnit.Outputs(service=service, endpoints=endpoints)


def make_service(
    objects: Objects,
    args: ServiceSettings,
    workloads: Sequence[ExposableWorkload],
    default_name: str,
) -> tuple[Service, list[L4Endpoint]]:
    place = Placement.of(workloads[0])
    place.require(*workloads)
    kind = args.type or (
        place.cluster.quirks.external_service_type if args.external else "ClusterIP"
    )
    ports = service_ports(args, [workload.ports for workload in workloads])
    if kind == "LoadBalancer" and args.load_balancer.port:
        first = next(iter(ports))
        ports[first] = ports[first].model_copy(update={"port": args.load_balancer.port})
    selector = args.selector or _shared_selector(workloads)
    planned = Service(
        **place.located(args.name or default_name), type=kind, selector=selector, ports=ports
    )
    external_ips = _external_ips(args, place)

    applied = objects.main(_service_manifest(args, planned, external_ips))
    if place.isolated and (kind != "ClusterIP" or external_ips):
        allow_ingress(objects, planned, "from-outside", [])
    is_balanced = kind == "LoadBalancer" and args.wait and objects.waits
    live = (
        applied.live(lambda watch: await_load_balancer(watch, args.patience))
        if is_balanced
        else applied.live()
    )

    def node_port(index: int, name: str) -> Late[int | None]:
        fixed = args.port_map[name].node_port if name in args.port_map else None
        return fixed or (
            None
            if kind == "ClusterIP" or (kind == "LoadBalancer" and not args.load_balancer.node_ports)
            else live["spec"]["ports"][index].apply(lambda port: port.get("nodePort"))
        )

    after_deploy: dict[str, object] = {
        "ports": {
            name: port.model_copy(update={"node_port": node_port(index, name)})
            for index, (name, port) in enumerate(ports.items())
        },
        "cluster_ip": None if args.headless else live["spec"]["clusterIP"],
        "load_balancer_addresses": live.apply(load_balancer_addresses) if is_balanced else [],
    }
    service = planned.model_copy(update=after_deploy)
    endpoints = list(endpoints_of(service, external_ips, is_balanced=is_balanced))
    shown_type = "headless" if args.headless else kind
    objects.ctx.status("type", "paused" if args.paused else shown_type)
    objects.ctx.status("endpoints", [endpoint.text for endpoint in endpoints])
    return service, endpoints


def endpoints_of(
    service: Service, external_ips: Sequence[Late[str]], *, is_balanced: bool
) -> Iterator[L4Endpoint]:
    """Yield every address of every port of a Service, with the external addresses first."""
    outside = (
        [when_known(lambda addresses: str(addresses[0]), service.load_balancer_addresses)]
        if is_balanced
        else []
    )
    for port in service.ports.values():
        addresses_and_ports: list[tuple[Late[str], Late[int], Late[Visibility]]] = []
        addresses_and_ports += [
            (host, port.port, when_known(visibility_of, host)) for host in (*outside, *external_ips)
        ]
        if port.node_port is not None:
            addresses_and_ports += [
                (node.host, when_known(int, port.node_port), node.visibility)
                for node in service.cluster.endpoints
            ]
        addresses_and_ports.append((service.dns_name, port.port, "internal"))
        if service.cluster_ip is not None:
            addresses_and_ports.append((when_known(str, service.cluster_ip), port.port, "internal"))
        for host, number, visibility in addresses_and_ports:
            yield L4Endpoint(host=host, port=number, protocol=port.protocol, visibility=visibility)


def has_only_grpc_ports(service: Service) -> bool:
    return bool(service.ports) and all(port.grpc for port in service.ports.values())


def _shared_selector(workloads: Sequence[ExposableWorkload]) -> dict[str, str]:
    if len(workloads) == 1:
        return workloads[0].selector
    if shared := {
        key: value
        for key, value in workloads[0].labels.items()
        if all(workload.labels.get(key) == value for workload in workloads)
    }:
        return shared
    cause = f"the pods of {' and '.join(workload.name for workload in workloads)} share no label"
    raise StackwireError(
        cause, "Give the workloads a common label in `pod_labels`, such as {tier: web}."
    )


def _service_manifest(
    args: ServiceSettings, service: Service, external_ips: list[Late[str]]
) -> Manifest:
    spec: Manifest = {
        "type": service.type,
        "selector": {"stackwire/paused": "true"} if args.paused else service.selector,
        "ports": [
            _port_manifest(name, port, args.port_map.get(name, PortMapping()))
            for name, port in service.ports.items()
        ],
        "clusterIP": "None" if args.headless else args.cluster_ip,
        "ipFamilyPolicy": args.ip_family_policy,
        "ipFamilies": args.ip_families,
        "publishNotReadyAddresses": args.publish_not_ready or None,
        "externalIPs": external_ips,
        "externalTrafficPolicy": "Local" if args.local_traffic else None,
        "sessionAffinity": "ClientIP" if args.sticky else None,
        "sessionAffinityConfig": args.sticky_for
        and {"clientIP": {"timeoutSeconds": args.sticky_for}},
        "internalTrafficPolicy": "Local" if args.node_local else None,
        "trafficDistribution": args.traffic_distribution,
    }
    if service.type == "LoadBalancer":
        spec |= {
            "loadBalancerIP": args.load_balancer.ip,
            "loadBalancerSourceRanges": args.load_balancer.source_ranges,
            "loadBalancerClass": args.load_balancer.controller,
            "allocateLoadBalancerNodePorts": None if args.load_balancer.node_ports else False,
        }
    annotations = {
        "service.beta.openshift.io/serving-cert-secret-name": args.serving_certificate,
        _TRAEFIK_SCHEME: "h2c" if has_only_grpc_ports(service) else None,
    }
    metadata = present({"annotations": present(annotations)})
    return manifest(
        "v1", "Service", service.namespace, service.name, metadata=metadata, spec=present(spec)
    )


def _port_manifest(name: str, port: ServicePort, mapping: PortMapping) -> Manifest:
    return present(
        {
            "name": name if is_named(name) else None,
            "port": port.port,
            "protocol": port.protocol.upper(),
            "targetPort": port.target,
            "nodePort": mapping.node_port,
            "appProtocol": mapping.app_protocol or ("kubernetes.io/h2c" if port.grpc else None),
        }
    )


def _external_ips(args: ServiceSettings, place: Placement) -> list[Late[str]]:
    if args.external_ips != "cluster":
        return list(args.external_ips)
    if not place.cluster.endpoints:
        raise StackwireError(
            "`external_ips: cluster` is set, but the cluster has no external addresses",
            "Set the cluster's `external_ips` or `internal_ips_policy`.",
        )
    return [node.host for node in place.cluster.endpoints]
