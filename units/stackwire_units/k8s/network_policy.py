"""The program of `k8s.network-policy`, and the network policies that are derived from wires."""

from collections.abc import Callable, Iterable

from stackwire import Context, Late, StackwireError, when_known
from stackwire.k8s import (
    Connection,
    ExposableWorkload,
    Namespaced,
    NetworkPolicyUnit,
    PeerSelector,
    Service,
    Traffic,
    WorkloadUnit,
)
from stackwire.net import L3Endpoint
from stackwire_units.k8s import policies
from stackwire_units.k8s.policies import Destination
from stackwire_units.kit import Applied, Manifest, Objects, Placement, present

_ANYWHERE = ["0.0.0.0/0", "::/0"]


def program(ctx: Context[NetworkPolicyUnit]) -> NetworkPolicyUnit.Outputs:
    args = ctx.args
    workload = ctx.inputs.workload
    wired = ctx.inputs.peers
    place = Placement.of(workload) if workload else Placement.ready(ctx)
    name = args.name or ctx.id

    def rule(direction: str, traffic: Traffic) -> Manifest:
        peers = [
            policies.pods(wired[peer].namespace, wired[peer].selector) for peer in traffic.peers
        ]
        peers += [*map(policies.pods, traffic.namespaces), *policies.ranges(traffic.ranges)]
        peers += map(_selector_peer, traffic.selectors)
        ports = [policies.port(port.port, port.protocol) for port in traffic.ports]
        ports += [policies.port(name, "tcp") for name in traffic.port_names]
        return present({direction: peers, "ports": ports})

    ingress = None if args.ingress is None else [rule("from", traffic) for traffic in args.ingress]
    egress = (
        None
        if args.egress is None
        else [
            *policies.DNS_EGRESS * args.allow_dns,
            *(rule("to", traffic) for traffic in args.egress),
        ]
    )
    selector = workload.selector if workload else args.selector
    Objects(ctx, place.cluster, args).main(
        policies.policy(place.namespace, name, selector, ingress=ingress, egress=egress)
    )
    return NetworkPolicyUnit.Outputs(policy=Namespaced(**place.located(name)))


def apply_workload_policies(
    objects: Objects,
    workload: ExposableWorkload,
    args: WorkloadUnit.Args,
    inputs: WorkloadUnit.Inputs,
) -> list[Applied]:
    """Create the network policies that let a workload reach its wired inputs.

    Each wired Service in an isolated namespace gets an ingress policy. The workload gets an egress
    policy if its namespace is isolated or it has `allowed_endpoints`.
    """
    connections = inputs.connections.values()
    services = [
        *inputs.services.values(),
        *(connection.service for connection in connections if connection.service),
    ]
    cluster = workload.cluster
    own_pods = policies.pods(workload.namespace, workload.selector)
    local = {
        (service.namespace, service.name): service
        for service in services
        if service.cluster.id == cluster.id
    }
    applied = [
        allow_ingress(objects, service, f"from-{workload.namespace}.{workload.name}", [own_pods])
        for service in local.values()
        if service.isolated and service.selector
    ]
    containers = [args, *args.containers.values(), *args.init_containers.values()]
    allowed = [
        Destination.parse(text) for container in containers for text in container.allowed_endpoints
    ]
    if not (allowed or workload.isolated):
        return applied
    if any(service.cluster.id != cluster.id for service in services):
        raise StackwireError(
            "a Service wired to the workload is in another cluster",
            "Wire one of the Service's `endpoints` instead.",
        )
    for service in local.values():
        if not (service.selector or allowed or inputs.endpoints):
            raise StackwireError(
                f"the service {service.name} selects no pods, so a network policy cannot allow "
                "traffic to it",
                "Add the addresses behind the Service to `allowed_endpoints`.",
            )
    egress = [
        {
            "to": [policies.pods(service.namespace, service.selector)],
            "ports": policies.target_ports(service),
        }
        for service in local.values()
        if service.selector
    ]
    egress = [*policies.DNS_EGRESS, *egress, *([{"to": [own_pods]}] if args.allow_peers else [])]
    ingress = [{"from": [own_pods]}] if args.allow_peers and workload.isolated else None
    for name, connection in inputs.connections.items():
        allows_names = cluster.cni == "cilium" or args.allow_any_host
        allowed += _external_destinations(name, connection, allows_names=allows_names)
    uses_api = bool(inputs.account and inputs.account.uses_api)
    endpoints: list[L3Endpoint] = list(inputs.endpoints.values())
    rules: Late[list[Manifest]] = egress
    if cluster.cni != "cilium":
        if uses_api:
            endpoints += _internal_api_endpoints(
                cluster.api_endpoints, cluster.quirks.fallback_api_access
            )
        rules = when_known(
            lambda *wired: egress + _ip_block_rules([*allowed, *wired], args.allow_any_host),
            *map(_destination, endpoints),
        )
    elif allowed or endpoints or uses_api:
        by_name = when_known(
            lambda *wired: policies.cilium_rules([*allowed, *wired], api_server=uses_api),
            *map(_destination, endpoints),
        )
        applied.append(
            objects.apply(
                policies.cilium_egress(
                    workload.namespace, workload.name, workload.selector, by_name
                )
            )
        )
    policy = policies.policy(
        workload.namespace, workload.name, workload.selector, ingress=ingress, egress=rules
    )
    return [*applied, objects.apply(policy)]


def allow_ingress(
    objects: Objects,
    service: Service,
    suffix: str,
    peers: list[Manifest],
    ports: Iterable[str] | None = None,
) -> Applied:
    """Create a network policy that lets `peers` connect to a Service's pods. An empty list allows
    everyone.
    """
    rule = present({"from": peers, "ports": policies.target_ports(service, ports)})
    return objects.apply(
        policies.policy(
            service.namespace, f"{service.name}.{suffix}", service.selector, ingress=[rule]
        )
    )


def allow_route_ingress(
    objects: Objects,
    route: str,
    backends: Iterable[tuple[Service, str]],
    find_proxies: Callable[[], list[Manifest] | None],
) -> None:
    """Create network policies that let a route's proxies reach its backend Services in isolated
    namespaces.
    """
    ports: dict[tuple[str, str], tuple[Service, list[str]]] = {}
    for service, port in backends:
        if service.isolated and service.selector:
            ports.setdefault((service.namespace, service.name), (service, []))[1].append(port)
    if ports and (proxies := find_proxies()) is not None:
        for service, names in ports.values():
            allow_ingress(objects, service, f"route-{route}", proxies, dict.fromkeys(names))


def _selector_peer(selector: PeerSelector) -> Manifest:
    if selector.range:
        return {"ipBlock": present({"cidr": selector.range, "except": selector.but})}
    by_labels = {"podSelector": selector.pods, "namespaceSelector": selector.namespaces}
    return {
        field: present({"matchLabels": labels})
        for field, labels in by_labels.items()
        if labels is not None
    }


def _external_destinations(
    name: str, connection: Connection, *, allows_names: bool
) -> list[Destination]:
    """Return the destinations of a connection whose server is outside the cluster, or [] if it has
    a Service.
    """
    if connection.service:
        return []
    places = connection.ranges or [connection.host]
    if not (allows_names or Destination(places[0]).cidr):
        raise StackwireError(
            f"without Cilium, a network policy cannot match {connection.host}, the host of the "
            f"connection '{name}'",
            "Set `ranges` on the connection's server to the host's address ranges. "
            f"`ranges: [0.0.0.0/0, '::/0']` opens the port {connection.port} to every address.",
        )
    return [Destination(place, connection.port) for place in places]


def _destination(endpoint: L3Endpoint) -> Late[Destination]:
    port = getattr(endpoint, "port", None)
    protocol = getattr(endpoint, "protocol", "tcp")
    return when_known(lambda host, number: Destination(host, number, protocol), endpoint.host, port)


def _internal_api_endpoints(
    known: Iterable[L3Endpoint], fallback: L3Endpoint | None
) -> list[L3Endpoint]:
    internal = [endpoint for endpoint in known if endpoint.visibility == "internal"]
    if found := [fallback] if fallback else internal:
        return found
    remedy = "Set the cluster's `quirks.fallback_api_access`."
    raise StackwireError(
        "the workload's service account uses the API server, but the API server's address for "
        "pods is not known",
        remedy,
    )


def _ip_block_rules(destinations: Iterable[Destination], allow_any_host: bool) -> list[Manifest]:
    rules = []
    for destination in destinations:
        if not destination.cidr and not allow_any_host:
            raise StackwireError(
                f"without Cilium, a network policy cannot match the host {destination.host}",
                "Use the host's IP addresses instead, or set `allow_any_host: true` to open its "
                "port to every address.",
            )
        peers = policies.ranges([destination.cidr] if destination.cidr else _ANYWHERE)
        rules.append(present({"to": peers, "ports": destination.ports}))
    return rules
