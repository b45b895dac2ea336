"""The program of `k8s.network-policy`, and the network policies that are derived from wires."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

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
from stackwire.k8s.helm_release import ReleaseInputs
from stackwire.net import L3Endpoint
from stackwire_units.k8s import policies
from stackwire_units.k8s.policies import Destination
from stackwire_units.kit import Applied, Manifest, Objects, Placement, present

_ANYWHERE = ["0.0.0.0/0", "::/0"]
_Inputs = WorkloadUnit.Inputs | ReleaseInputs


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


@dataclass(frozen=True)
class Clients:
    """The pods of a workload or a chart, with what they may reach besides their wired inputs."""

    place: Placement
    name: str
    selectors: Mapping[str, Mapping[str, str]]
    """The labels of each group of pods, by the name of the group's policy."""
    allowed_endpoints: Sequence[str]
    allow_any_host: bool
    allow_peers: bool
    uses_api: bool


def apply_workload_policies(
    objects: Objects,
    workload: ExposableWorkload,
    args: WorkloadUnit.Args,
    inputs: WorkloadUnit.Inputs,
) -> list[Applied]:
    containers = [args, *args.containers.values(), *args.init_containers.values()]
    clients = Clients(
        Placement.of(workload),
        workload.name,
        {workload.name: workload.selector},
        [text for container in containers for text in container.allowed_endpoints],
        allow_any_host=args.allow_any_host,
        allow_peers=args.allow_peers,
        uses_api=bool(inputs.account and inputs.account.uses_api),
    )
    return apply_client_policies(objects, clients, inputs)


def apply_client_policies(objects: Objects, clients: Clients, inputs: _Inputs) -> list[Applied]:
    """Create the network policies that let pods reach their wired inputs.

    Each wired Service in an isolated namespace gets an ingress policy. The pods get an egress
    policy if their namespace is isolated or they have `allowed_endpoints`.
    """
    place = clients.place
    own_pods = [policies.pods(place.namespace, labels) for labels in clients.selectors.values()]
    if not own_pods:
        return []
    wired = _services_of(inputs.services.values(), inputs.connections.values())
    referenced = _services_of(inputs.referenced_services, inputs.referenced_connections)
    targets = {
        (service.namespace, service.name): service
        for service in (*wired, *referenced)
        if service.cluster.id == place.cluster.id and service.selector
    }.values()
    applied = [
        allow_ingress(objects, service, f"from-{place.namespace}.{clients.name}", own_pods)
        for service in targets
        if service.isolated
    ]
    if not (clients.allowed_endpoints or place.isolated):
        return applied
    _refuse_unreachable(wired, clients, inputs)
    egress = [*policies.DNS_EGRESS]
    for service in targets:
        peer = policies.pods(service.namespace, service.selector)
        egress.append({"to": [peer], "ports": policies.target_ports(service)})
    egress += [{"to": own_pods}] if clients.allow_peers else []
    ingress = [{"from": own_pods}] if clients.allow_peers and place.isolated else None
    external = _external_destinations(clients, inputs)
    rules: Late[list[Manifest]] = egress
    if place.cluster.cni != "cilium":
        rules = when_known(
            lambda *known: egress + _ip_block_rules(known, clients.allow_any_host), *external
        )
    elif external or clients.uses_api:
        by_name = when_known(
            lambda *known: policies.cilium_rules(known, api_server=clients.uses_api), *external
        )
        applied += [
            objects.apply(policies.cilium_egress(place.namespace, name, labels, by_name))
            for name, labels in clients.selectors.items()
        ]
    return applied + [
        objects.apply(policies.policy(place.namespace, name, labels, ingress=ingress, egress=rules))
        for name, labels in clients.selectors.items()
    ]


def _services_of(services: Iterable[Service], connections: Iterable[Connection]) -> list[Service]:
    return [*services, *(connection.service for connection in connections if connection.service)]


def _refuse_unreachable(services: list[Service], clients: Clients, inputs: _Inputs) -> None:
    for service in services:
        if service.cluster.id != clients.place.cluster.id:
            raise StackwireError(
                f"the wired Service {service.name} is in another cluster",
                "Wire one of the Service's `endpoints` instead.",
            )
        if not (service.selector or clients.allowed_endpoints or inputs.endpoints):
            raise StackwireError(
                f"the service {service.name} selects no pods, so a network policy cannot allow "
                "traffic to it",
                "Add the addresses behind the Service to `allowed_endpoints`.",
            )


def _external_destinations(clients: Clients, inputs: _Inputs) -> list[Late[Destination]]:
    cluster = clients.place.cluster
    allows_names = cluster.cni == "cilium" or clients.allow_any_host
    found: list[Late[Destination]] = list(map(Destination.parse, clients.allowed_endpoints))
    for name, connection in inputs.connections.items():
        found += _connection_destinations(name, connection, allows_names=allows_names)
    for connection in inputs.referenced_connections:
        # An expression may read a connection that the pods never use.
        with suppress(StackwireError):
            found += _connection_destinations("", connection, allows_names=allows_names)
    endpoints: list[L3Endpoint] = list(inputs.endpoints.values())
    if clients.uses_api and cluster.cni != "cilium":
        fallback = cluster.quirks.fallback_api_access
        endpoints += _internal_api_endpoints(cluster.api_endpoints, fallback)
    return [*found, *map(_destination, endpoints)]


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


def _connection_destinations(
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
