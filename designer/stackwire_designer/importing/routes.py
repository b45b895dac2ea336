"""Ingresses, gateways and HTTP routes."""

from typing import Any

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import (
    WORKLOAD_KINDS,
    Args,
    Draft,
    Key,
    NoTypedHome,
    present,
)


def add_ingress(draft: Draft, key: Key, ingress: Manifest) -> None:
    spec = ingress["spec"]
    rules = spec.get("rules", ())
    if not rules or any(rule.get("http") != rules[0].get("http") for rule in rules):
        raise NoTypedHome
    paths = {
        each.get("path", "/"): (
            each.get("pathType", "Prefix"),
            {each["backend"]["service"]["name"]: 1},
            next(iter(each["backend"]["service"]["port"].values())),
        )
        for each in rules[0]["http"]["paths"]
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


def add_gateway(draft: Draft, key: Key, gateway: Manifest) -> None:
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


def add_http_route(draft: Draft, key: Key, route: Manifest) -> None:
    spec = route["spec"]
    parent = spec["parentRefs"][0]
    there = Key("Gateway", parent.get("namespace", key.namespace), parent["name"])
    if there not in draft.names:
        if there in draft.objects:
            raise NoTypedHome
        draft.add(there, "k8s.gateway", "gateway", {"existing": True})
    paths = {}
    for rule in spec["rules"]:
        match = rule.get("matches", [{}])[0].get("path", {})
        weights = {each["name"]: each.get("weight", 1) for each in rule["backendRefs"]}
        paths[match.get("value", "/")] = (
            "Exact" if match.get("type") == "Exact" else "Prefix",
            weights,
            rule["backendRefs"][0]["port"],
        )
    _add_route(draft, key, {"hosts": spec.get("hostnames")}, {"gateway": draft.names[there]}, paths)


def _add_route(
    draft: Draft,
    key: Key,
    args: Args,
    inputs: Args,
    paths: dict[str, tuple[str, dict[str, int], Any]],
) -> None:
    backends = {
        name: draft.names.get(key.beside("Service", name))
        for _, weights, _ in paths.values()
        for name in weights
    }
    if not backends or not all(backends.values()):
        raise NoTypedHome
    main, *others = backends
    targets = {
        path: present(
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
    service = key.beside("Service", main)
    if not others and (workload := _workload_to_join(draft, key, service)):
        draft.add_inline(key, workload, "route", args)
        draft.instances[draft.names[key]]["inputs"] |= inputs
        return
    wires = present({"service": backends[main], "backends": [backends[name] for name in others]})
    draft.add(key, "k8s.http-route", "route", args, wires | inputs)


def _workload_to_join(draft: Draft, route: Key, service: Key) -> Key | None:
    """Return the workload that has this service inline, if this is its only route."""
    if not (draft.is_inlining and service in draft.inline and draft.may_be_a_part(route)):
        return None
    owners = (key for key, name in draft.names.items() if name == draft.names[service])
    workload = next(key for key in owners if key.kind in WORKLOAD_KINDS)
    rivals = [
        key
        for key, each in draft.of_kinds("Ingress", "HTTPRoute")
        if key.namespace == route.namespace and service.name in _backend_names(each["spec"])
    ]
    return workload if rivals == [route] and draft.has_the_labels_of(route, workload) else None


def _backend_names(spec: Manifest) -> set[str]:
    rules = spec.get("rules", ())
    paths = (path for rule in rules for path in rule.get("http", {}).get("paths", ()))
    backends = [path.get("backend", {}).get("service", {}) for path in paths]
    backends += [each for rule in rules for each in rule.get("backendRefs", ())]
    return {each.get("name") for each in backends}
