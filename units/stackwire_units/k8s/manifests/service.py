from collections.abc import Sequence

from stackwire import Late, StackwireError
from stackwire.k8s import (
    ExposableWorkload,
    PortMapping,
    Service,
    ServicePort,
    ServiceSettings,
)
from stackwire.k8s.entities.workloads import is_named
from stackwire_units.kit import Manifest, manifest, present

# Traefik reads this from the Service, not from the Ingress, and applies it to all of its ports.
_TRAEFIK_SCHEME = "traefik.ingress.kubernetes.io/service.serversscheme"


def shared_selector(workloads: Sequence[ExposableWorkload]) -> dict[str, str]:
    if len(workloads) == 1:
        return workloads[0].selector
    if shared := {
        key: value
        for key, value in workloads[0].labels.items()
        if all(each.labels.get(key) == value for each in workloads)
    }:
        return shared
    cause = f"the pods of {' and '.join(each.name for each in workloads)} share no label"
    raise StackwireError(cause, "Give them the same `pod_labels`, such as {tier: web}.")


def service_manifest(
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
        _TRAEFIK_SCHEME: "h2c" if speaks_only_grpc(service) else None,
    }
    metadata = present({"annotations": present(annotations)})
    return manifest(
        "v1", "Service", service.namespace, service.name, metadata=metadata, spec=present(spec)
    )


def speaks_only_grpc(service: Service) -> bool:
    return bool(service.ports) and all(port.grpc for port in service.ports.values())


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
