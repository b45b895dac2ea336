"""Network policies."""

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import Args, Draft, Key, present, renamed


def add_network_policy(draft: Draft, key: Key, policy: Manifest) -> None:
    spec = policy["spec"]
    draft.add(
        key, "k8s.network-policy", "policy", renamed(spec["podSelector"], selector="matchLabels")
    )
    args = draft.args_of(key)
    for direction, side in (("ingress", "from"), ("egress", "to")):
        if direction.title() in spec["policyTypes"]:
            args[direction] = [_traffic(rule, side) for rule in spec.get(direction, ())]
    if "egress" in args:
        args["allow_dns"] = False


def _traffic(rule: Manifest, side: str) -> Args:
    ports = [(each["port"], each.get("protocol")) for each in rule.get("ports", ())]
    numbers = [
        f"{port}/udp" if it == "UDP" else port for port, it in ports if isinstance(port, int)
    ]
    return present(
        {
            "selectors": list(map(_selector, rule.get(side, ()))),
            "ports": numbers,
            "port_names": [port for port, _ in ports if isinstance(port, str)],
        }
    )


def _selector(peer: Manifest) -> Args:
    by_labels = {"pods": "podSelector", "namespaces": "namespaceSelector"}
    labels = {arg: peer[it].get("matchLabels", {}) for arg, it in by_labels.items() if it in peer}
    return labels | renamed(peer.get("ipBlock"), range="cidr", but="except")
