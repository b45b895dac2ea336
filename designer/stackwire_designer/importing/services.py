"""Services."""

from typing import Any

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.containers import port_map
from stackwire_designer.importing.draft import (
    WORKLOAD_KINDS,
    Args,
    Draft,
    Key,
    NoTypedHome,
    marks_of,
    pod_of,
    present,
    renamed,
    template_of,
)


def add_service(draft: Draft, key: Key, service: Manifest) -> None:
    spec = service["spec"]
    typed = [each for each, _ in draft.of_kinds(*WORKLOAD_KINDS) if draft.is_typed(each)]
    selected = [each for each in typed if _selects(draft, key, each)]
    # A Job that shares its labels with a server is not what the service is for.
    selected = [each for each in selected if "Job" not in each.kind] or selected
    if not selected or spec.get("type") == "ExternalName":
        raise NoTypedHome
    if host := _workload_to_join(draft, key, selected):
        selected = [host]
    is_one = len(selected) == 1
    has_its_selector = is_one and spec["selector"] == draft.args_of(selected[0]).get("selector")
    offered = _offered(draft.objects[selected[0]]) if is_one else {}
    args = _settings(spec, offered) | {"selector": None if has_its_selector else spec["selector"]}
    if host:
        draft.add_inline(key, host, "service", args)
    else:
        workloads = [draft.names[each] for each in selected]
        draft.add(
            key, "k8s.service", "service", args, {"workload": workloads[0] if is_one else workloads}
        )


def _selects(draft: Draft, service: Key, workload: Key) -> bool:
    selector = draft.objects[service].get("spec", {}).get("selector")
    labels = marks_of(template_of(draft.objects[workload])).get("labels", {})
    is_beside = service.namespace == workload.namespace
    return bool(is_beside and selector and selector.items() <= labels.items())


def _workload_to_join(draft: Draft, key: Key, selected: list[Key]) -> Key | None:
    """Return the workload that is to make the service along with its pods, if any."""
    free = [each for each in selected if "service" not in draft.args_of(each)]
    if not draft.may_be_a_part(key):
        return None
    # Its pods may need the names that this service gives them, before they get ready.
    for each in free:
        if draft.objects[each]["spec"].get("serviceName") == key.name:
            return each
    if not (draft.is_inlining and len(selected) == 1 and free):
        return None
    rivals = [other for other, _ in draft.of_kinds("Service") if _selects(draft, other, free[0])]
    return free[0] if rivals == [key] and draft.has_the_labels_of(key, free[0]) else None


def _offered(workload: Manifest) -> Args:
    pod = pod_of(workload)
    sidecars = [each for each in pod.get("initContainers", ()) if "restartPolicy" in each]
    return {
        name: it for each in (*pod["containers"], *sidecars) for name, it in port_map(each).items()
    }


def _settings(spec: Manifest, offered: Args) -> Args:
    balancer = renamed(
        spec,
        ip="loadBalancerIP",
        source_ranges="loadBalancerSourceRanges",
        controller="loadBalancerClass",
        node_ports="allocateLoadBalancerNodePorts",
    )
    is_headless = spec.get("clusterIP") == "None"
    return {
        "type": spec.get("type"),
        "ports": _ports(spec.get("ports", []), offered),
        "headless": is_headless or None,
        "cluster_ip": None if is_headless else spec.get("clusterIP"),
        "local_traffic": spec.get("externalTrafficPolicy") == "Local" or None,
        "node_local": spec.get("internalTrafficPolicy") == "Local" or None,
        "sticky": spec.get("sessionAffinity") == "ClientIP" or None,
        "sticky_for": spec.get("sessionAffinityConfig", {})
        .get("clientIP", {})
        .get("timeoutSeconds"),
        "load_balancer": balancer,
    } | renamed(
        spec,
        publish_not_ready="publishNotReadyAddresses",
        external_ips="externalIPs",
        ip_family_policy="ipFamilyPolicy",
        ip_families="ipFamilies",
        traffic_distribution="trafficDistribution",
    )


def _ports(listed: list[Manifest], offered: Args) -> Any:
    """Return a service's ports, or None if they are just those of its workload."""
    ports = {each.get("name"): _port(each, offered) for each in listed}
    if None in ports:
        [number, *_] = ports.values()
        return None if offered == {str(number): number} else list(ports.values())
    is_as_offered = list(ports.items()) == list(offered.items())
    return None if is_as_offered and all(isinstance(it, int) for it in ports.values()) else ports


def _port(port: Manifest, offered: Args) -> Any:
    number = port["port"]
    target = port.get("targetPort", number)
    is_udp = port.get("protocol") == "UDP"
    if more := renamed(port, node_port="nodePort", app_protocol="appProtocol"):
        return (
            present({"port": number, "target": target, "protocol": "udp" if is_udp else None})
            | more
        )
    if is_udp:
        return f"{number}:{target}/udp"
    if isinstance(offered.get(str(target)), str) or f"{target}/udp" in offered.values():
        return f"{number}:{target}/tcp"  # Or it would follow the container's UDP port.
    is_implied = list(offered) == [str(target)] or (
        target == port.get("name") and target in offered
    )
    return number if is_implied else f"{number}:{target}"
