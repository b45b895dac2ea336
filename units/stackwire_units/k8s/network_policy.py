from stackwire import Context
from stackwire.k8s import Namespaced, NetworkPolicyUnit, PeerSelector, Traffic
from stackwire_units.k8s.manifests import policies
from stackwire_units.kit import Manifest, Objects, Placement, present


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
        peers += map(_selected, traffic.selectors)
        ports = [policies.port(each.port, each.protocol) for each in traffic.ports]
        ports += [policies.port(name, "tcp") for name in traffic.port_names]
        return present({direction: peers, "ports": ports})

    ingress = None if args.ingress is None else [rule("from", each) for each in args.ingress]
    egress = (
        None
        if args.egress is None
        else [*policies.DNS * args.allow_dns, *(rule("to", each) for each in args.egress)]
    )
    selector = workload.selector if workload else args.selector
    Objects(ctx, place.cluster, args).main(
        policies.policy(place.namespace, name, selector, ingress=ingress, egress=egress)
    )
    return NetworkPolicyUnit.Outputs(policy=Namespaced(**place.located(name)))


def _selected(selector: PeerSelector) -> Manifest:
    if selector.range:
        return {"ipBlock": present({"cidr": selector.range, "except": selector.but})}
    by_labels = {"podSelector": selector.pods, "namespaceSelector": selector.namespaces}
    return {
        field: present({"matchLabels": labels})
        for field, labels in by_labels.items()
        if labels is not None
    }
