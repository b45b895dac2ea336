"""stackwire_units.k8s.network_policy"""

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


def program(ctx: Context[NetworkPolicyUnit]) -> NetworkPolicyUnit.Outputs:
    args = ctx.args
    workload = ctx.inputs.workload
    wired = ctx.inputs.peers
    place = Placement.of(workload) if workload else Placement.ready(ctx)
    name = args.name or ctx.id

    def rule(direction: str, traffic: Traffic) -> Manifest:
        peers = [
            policies.pods(wired[each].namespace, wired[each].selector) for each in traffic.peers
        ]
        peers += [*map(policies.pods, traffic.namespaces), *policies.ranges(traffic.ranges)]
        peers += map(_selector_peer, traffic.selectors)
        ports = [policies.port(each.port, each.protocol) for each in traffic.ports]
        ports += [policies.port(name, "tcp") for name in traffic.port_names]
        return present({direction: peers, "ports": ports})

    ingress = None if args.ingress is None else [rule("from", each) for each in args.ingress]
    egress = (
        None
        if args.egress is None
        else [*policies.DNS_EGRESS * args.allow_dns, *(rule("to", each) for each in args.egress)]
    )
    selector = workload.selector if workload else args.selector
    Objects(ctx, place.cluster, args).main(
        policies.policy(place.namespace, name, selector, ingress=ingress, egress=egress)
    )
    return NetworkPolicyUnit.Outputs(policy=Namespaced(**place.located(name)))


def _selector_peer(selector: PeerSelector) -> Manifest:
    if selector.range:
        return {"ipBlock": present({"cidr": selector.range, "except": selector.but})}
    by_labels = {"podSelector": selector.pods, "namespaceSelector": selector.namespaces}
    return {
        field: present({"matchLabels": labels})
        for field, labels in by_labels.items()
        if labels is not None
    }


# MERGED stackwire_units.k8s.traffic: Network policy from the wires: what a workload may call, and who may call a service.


_ANYWHERE = ["0.0.0.0/0", "::/0"]


def apply_workload_policies(
    objects: Objects,
    workload: ExposableWorkload,
    args: WorkloadUnit.Args,
    inputs: WorkloadUnit.Inputs,
) -> list[Applied]:
    """Let the workload out to what is wired to it, and let it in wherever that is isolated."""
    connections = inputs.connections.values()
    services = [*inputs.services.values(), *(each.service for each in connections if each.service)]
    cluster = workload.cluster
    own_pods = policies.pods(workload.namespace, workload.selector)
    local = {
        (each.namespace, each.name): each for each in services if each.cluster.id == cluster.id
    }
    made = [
        allow_ingress(objects, service, f"from-{workload.namespace}.{workload.name}", [own_pods])
        for service in local.values()
        if service.isolated and service.selector
    ]
    containers = [args, *args.containers.values(), *args.init_containers.values()]
    allowed = [
        Destination.parse(text) for container in containers for text in container.allowed_endpoints
    ]
    if not (allowed or workload.isolated):
        return made
    if any(each.cluster.id != cluster.id for each in services):
        raise StackwireError(
            "a wired service is in another cluster", "Wire one of its `endpoints` instead."
        )
    for service in local.values():
        if not (service.selector or allowed or inputs.endpoints):
            raise StackwireError(
                f"the service {service.name} selects no pods, so no network policy can name it",
                "Allow what is behind the service with `allowed_endpoints`.",
            )
    egress = [
        {"to": [policies.pods(each.namespace, each.selector)], "ports": policies.target_ports(each)}
        for each in local.values()
        if each.selector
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
        made.append(
            objects.apply(
                policies.cilium_egress(
                    workload.namespace, workload.name, workload.selector, by_name
                )
            )
        )
    policy = policies.policy(
        workload.namespace, workload.name, workload.selector, ingress=ingress, egress=rules
    )
    return [*made, objects.apply(policy)]


def allow_ingress(
    objects: Objects,
    service: Service,
    suffix: str,
    peers: list[Manifest],
    ports: Iterable[str] | None = None,
) -> Applied:
    """Let the peers in to the service's pods. With no peers, anyone may come."""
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
    """Let the proxies in to the routed ports of the services that are isolated."""
    ports: dict[tuple[str, str], tuple[Service, list[str]]] = {}
    for service, port in backends:
        if service.isolated and service.selector:
            ports.setdefault((service.namespace, service.name), (service, []))[1].append(port)
    if ports and (proxies := find_proxies()) is not None:
        for service, names in ports.values():
            allow_ingress(objects, service, f"route-{route}", proxies, dict.fromkeys(names))


def _external_destinations(
    name: str, connection: Connection, *, allows_names: bool
) -> list[Destination]:
    """Return where a connection leads to outside the cluster."""
    if connection.service:
        return []
    places = connection.ranges or [connection.host]
    if not (allows_names or Destination(places[0]).cidr):
        raise StackwireError(
            f"without Cilium, a network policy cannot name {connection.host}, the host of '{name}'",
            "Give its server the `ranges` that the host's addresses lie in. "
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
    if (
        found := [fallback]
        if fallback
        else [each for each in known if each.visibility == "internal"]
    ):
        return found
    remedy = "Set the cluster's quirk `fallback_api_access`."
    raise StackwireError(
        "its account uses the API server, whose address for pods is not known", remedy
    )


def _ip_block_rules(destinations: Iterable[Destination], allow_any_host: bool) -> list[Manifest]:
    rules = []
    for each in destinations:
        if not each.cidr and not allow_any_host:
            raise StackwireError(
                f"without Cilium, a network policy cannot name the host {each.host}",
                "Give its addresses, or set `allow_any_host: "
                "true` to open its port to every address.",
            )
        peers = policies.ranges([each.cidr] if each.cidr else _ANYWHERE)
        rules.append(present({"to": peers, "ports": each.ports}))
    return rules
