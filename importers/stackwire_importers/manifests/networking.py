"""Converts services, ingresses, gateways, HTTP routes and network policies to instances."""

from typing import Any

from stackwire_importers.draft import (
    WORKLOAD_KINDS,
    Args,
    Draft,
    Manifest,
    ObjectKey,
    UnsupportedObject,
    labels_and_annotations,
    non_empty,
    pick,
    pod_of,
    template_of,
)
from stackwire_importers.manifests.workloads import port_map


def add_service(draft: Draft, key: ObjectKey, service: Manifest) -> None:
    spec = service["spec"]
    typed = [
        workload for workload, _ in draft.of_kinds(*WORKLOAD_KINDS) if draft.is_typed(workload)
    ]
    selected = [workload for workload in typed if _selects(draft, key, workload)]
    # Ignore Jobs that merely share their labels with a server.
    selected = [workload for workload in selected if "Job" not in workload.kind] or selected
    if not selected or spec.get("type") == "ExternalName":
        raise UnsupportedObject
    if owner := _workload_for_inline_service(draft, key, selected):
        selected = [owner]
    is_single = len(selected) == 1
    has_same_selector = is_single and spec["selector"] == draft.args_of(selected[0]).get("selector")
    offered = _container_ports(draft.objects[selected[0]]) if is_single else {}
    args = _service_args(spec, offered) | {
        "selector": None if has_same_selector else spec["selector"]
    }
    if owner:
        draft.add_inline(key, owner, "service", args)
    else:
        workloads = [draft.names[workload] for workload in selected]
        draft.add(
            key,
            "k8s.service",
            "service",
            args,
            {"workload": workloads[0] if is_single else workloads},
        )


def add_ingress(draft: Draft, key: ObjectKey, ingress: Manifest) -> None:
    spec = ingress["spec"]
    rules = spec.get("rules", ())
    if not rules or any(rule.get("http") != rules[0].get("http") for rule in rules):
        raise UnsupportedObject
    paths = {
        entry.get("path", "/"): (
            entry.get("pathType", "Prefix"),
            {entry["backend"]["service"]["name"]: 1},
            next(iter(entry["backend"]["service"]["port"].values())),
        )
        for entry in rules[0]["http"]["paths"]
    }
    secure = spec.get("tls", [None])[0]
    args = {
        "hosts": [rule["host"] for rule in rules if "host" in rule],
        "via": "ingress",
        "ingress_class": spec.get("ingressClassName"),
    }
    if secure is not None:
        args |= (
            {"tls_secret": secure["secretName"]} if "secretName" in secure else {"tls": "terminate"}
        )
    _add_route(draft, key, args, {}, paths)


def add_gateway(draft: Draft, key: ObjectKey, gateway: Manifest) -> None:
    port = gateway["spec"]["listeners"][0]["port"]
    draft.add(
        key,
        "k8s.gateway",
        "gateway",
        {
            "gateway_class": gateway["spec"]["gatewayClassName"],
            "http_port": None if port == 80 else port,
        },
    )


def add_http_route(draft: Draft, key: ObjectKey, route: Manifest) -> None:
    spec = route["spec"]
    parent = spec["parentRefs"][0]
    gateway = ObjectKey("Gateway", parent.get("namespace", key.namespace), parent["name"])
    if gateway not in draft.names:
        if gateway in draft.objects:
            raise UnsupportedObject
        draft.add(gateway, "k8s.gateway", "gateway", {"existing": True})
    paths = {}
    for rule in spec["rules"]:
        match = rule.get("matches", [{}])[0].get("path", {})
        weights = {backend["name"]: backend.get("weight", 1) for backend in rule["backendRefs"]}
        paths[match.get("value", "/")] = (
            "Exact" if match.get("type") == "Exact" else "Prefix",
            weights,
            rule["backendRefs"][0]["port"],
        )
    _add_route(
        draft, key, {"hosts": spec.get("hostnames")}, {"gateway": draft.names[gateway]}, paths
    )


def add_network_policy(draft: Draft, key: ObjectKey, policy: Manifest) -> None:
    spec = policy["spec"]
    draft.add(
        key, "k8s.network-policy", "policy", pick(spec["podSelector"], selector="matchLabels")
    )
    args = draft.args_of(key)
    for direction, side in (("ingress", "from"), ("egress", "to")):
        if direction.title() in spec["policyTypes"]:
            args[direction] = [_traffic(rule, side) for rule in spec.get(direction, ())]
    if "egress" in args:
        args["allow_dns"] = False


def _selects(draft: Draft, service: ObjectKey, workload: ObjectKey) -> bool:
    selector = draft.objects[service].get("spec", {}).get("selector")
    labels = labels_and_annotations(template_of(draft.objects[workload])).get("labels", {})
    is_same_namespace = service.namespace == workload.namespace
    return bool(is_same_namespace and selector and selector.items() <= labels.items())


def _workload_for_inline_service(
    draft: Draft, key: ObjectKey, selected: list[ObjectKey]
) -> ObjectKey | None:
    """Return the workload in whose args the service should be declared, or None."""
    free = [workload for workload in selected if "service" not in draft.args_of(workload)]
    if not draft.can_merge(key):
        return None
    # A StatefulSet's pods may need their service's DNS names before they can become ready.
    for workload in free:
        if draft.objects[workload]["spec"].get("serviceName") == key.name:
            return workload
    if not (draft.is_inlining and len(selected) == 1 and free):
        return None
    services = [other for other, _ in draft.of_kinds("Service") if _selects(draft, other, free[0])]
    return free[0] if services == [key] and draft.has_label_keys_of(key, free[0]) else None


def _container_ports(workload: Manifest) -> Args:
    pod = pod_of(workload)
    sidecars = [
        container for container in pod.get("initContainers", ()) if "restartPolicy" in container
    ]
    return {
        name: port
        for container in (*pod["containers"], *sidecars)
        for name, port in port_map(container).items()
    }


def _service_args(spec: Manifest, offered: Args) -> Args:
    balancer = pick(
        spec,
        ip="loadBalancerIP",
        source_ranges="loadBalancerSourceRanges",
        controller="loadBalancerClass",
        node_ports="allocateLoadBalancerNodePorts",
    )
    is_headless = spec.get("clusterIP") == "None"
    return {
        "type": spec.get("type"),
        "ports": _service_ports(spec.get("ports", []), offered),
        "headless": is_headless or None,
        "cluster_ip": None if is_headless else spec.get("clusterIP"),
        "local_traffic": spec.get("externalTrafficPolicy") == "Local" or None,
        "node_local": spec.get("internalTrafficPolicy") == "Local" or None,
        "sticky": spec.get("sessionAffinity") == "ClientIP" or None,
        "sticky_for": spec.get("sessionAffinityConfig", {})
        .get("clientIP", {})
        .get("timeoutSeconds"),
        "load_balancer": balancer,
    } | pick(
        spec,
        publish_not_ready="publishNotReadyAddresses",
        external_ips="externalIPs",
        ip_family_policy="ipFamilyPolicy",
        ip_families="ipFamilies",
        traffic_distribution="trafficDistribution",
    )


def _service_ports(listed: list[Manifest], offered: Args) -> Any:
    """Return a service's `ports` arg, or None if the ports equal those of its workload."""
    ports = {port.get("name"): _service_port(port, offered) for port in listed}
    if None in ports:
        [number, *_] = ports.values()
        return None if offered == {str(number): number} else list(ports.values())
    is_as_offered = list(ports.items()) == list(offered.items())
    return (
        None if is_as_offered and all(isinstance(port, int) for port in ports.values()) else ports
    )


def _service_port(port: Manifest, offered: Args) -> Any:
    number = port["port"]
    target = port.get("targetPort", number)
    is_udp = port.get("protocol") == "UDP"
    if more := pick(port, node_port="nodePort", app_protocol="appProtocol"):
        return (
            non_empty({"port": number, "target": target, "protocol": "udp" if is_udp else None})
            | more
        )
    if is_udp:
        return f"{number}:{target}/udp"
    if isinstance(offered.get(str(target)), str) or f"{target}/udp" in offered.values():
        return f"{number}:{target}/tcp"  # Otherwise the port would inherit UDP from the container.
    is_implied = list(offered) == [str(target)] or (
        target == port.get("name") and target in offered
    )
    return number if is_implied else f"{number}:{target}"


def _add_route(
    draft: Draft,
    key: ObjectKey,
    args: Args,
    inputs: Args,
    paths: dict[str, tuple[str, dict[str, int], Any]],
) -> None:
    backends = {
        name: draft.names.get(key.sibling("Service", name))
        for _, weights, _ in paths.values()
        for name in weights
    }
    if not backends or not all(backends.values()):
        raise UnsupportedObject
    main, *others = backends
    targets = {
        path: non_empty(
            {
                "to": {
                    "service" if name == main else backends[name]: weight
                    for name, weight in weights.items()
                },
                "port": port,
                "type": None if match == "Prefix" else match,
            }
        )
        for path, (match, weights, port) in paths.items()
    }
    [(path, first), *_] = targets.items()
    is_simple = len(targets) == 1 and first == {"to": {"service": 1}, "port": first["port"]}
    if is_simple:
        args |= {"path": None if path == "/" else path, "port": first["port"]}
    else:
        args["paths"] = targets
    service = key.sibling("Service", main)
    if not others and (workload := _workload_for_inline_route(draft, key, service)):
        draft.add_inline(key, workload, "route", args)
        draft.instances[draft.names[key]]["inputs"] |= inputs
        return
    wires = non_empty({"service": backends[main], "backends": [backends[name] for name in others]})
    draft.add(key, "k8s.http-route", "route", args, wires | inputs)


def _workload_for_inline_route(
    draft: Draft, route: ObjectKey, service: ObjectKey
) -> ObjectKey | None:
    """Return the workload that declares `service` inline, if `route` is the only route to it."""
    if not (draft.is_inlining and service in draft.inline and draft.can_merge(route)):
        return None
    owners = (key for key, name in draft.names.items() if name == draft.names[service])
    workload = next(key for key in owners if key.kind in WORKLOAD_KINDS)
    routes = [
        key
        for key, manifest in draft.of_kinds("Ingress", "HTTPRoute")
        if key.namespace == route.namespace and service.name in _backend_names(manifest["spec"])
    ]
    return workload if routes == [route] and draft.has_label_keys_of(route, workload) else None


def _backend_names(spec: Manifest) -> set[str]:
    rules = spec.get("rules", ())
    paths = (path for rule in rules for path in rule.get("http", {}).get("paths", ()))
    backends = [path.get("backend", {}).get("service", {}) for path in paths]
    backends += [backend for rule in rules for backend in rule.get("backendRefs", ())]
    return {backend.get("name") for backend in backends}


def _traffic(rule: Manifest, side: str) -> Args:
    ports = [(port["port"], port.get("protocol")) for port in rule.get("ports", ())]
    numbers = [
        f"{port}/udp" if protocol == "UDP" else port
        for port, protocol in ports
        if isinstance(port, int)
    ]
    return non_empty(
        {
            "selectors": list(map(_selector, rule.get(side, ()))),
            "ports": numbers,
            "port_names": [port for port, _ in ports if isinstance(port, str)],
        }
    )


def _selector(peer: Manifest) -> Args:
    by_labels = {"pods": "podSelector", "namespaces": "namespaceSelector"}
    labels = {
        arg: peer[field].get("matchLabels", {}) for arg, field in by_labels.items() if field in peer
    }
    return labels | pick(peer.get("ipBlock"), range="cidr", but="except")
