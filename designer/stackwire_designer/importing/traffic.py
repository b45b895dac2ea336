"""Services, routes, and the calls that variables show."""

import re
from typing import Any

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import Args, Draft, Key, present, renamed
from stackwire_designer.importing.workloads import KINDS, template_of

_NAMES_A_HOST = re.compile(r"HOST|ADDR|SERVER|SERVICE|ENDPOINT|UR[LI]", re.IGNORECASE)


class NoTypedHome(Exception):
    pass


def add_service(draft: Draft, key: Key, service: Manifest) -> None:
    spec = service["spec"]
    selector = spec.get("selector", {})
    selected = [
        each
        for each in draft.names
        if each.kind in KINDS
        and each.namespace == key.namespace
        and selector
        and selector.items()
        <= template_of(draft.objects[each]).get("metadata", {}).get("labels", {}).items()
    ]
    if not selected:
        raise NoTypedHome
    workloads = [draft.names[each] for each in selected]
    own = draft.instances[workloads[0]]["args"]
    ports = {
        each.get("name"): _port(each, own.get("ports") if len(workloads) == 1 else None)
        for each in spec.get("ports", ())
    }
    args = {
        "type": spec.get("type"),
        "ports": list(ports.values()) if None in ports else ports,
        "selector": None if len(workloads) == 1 and selector == own["selector"] else selector,
        "headless": spec.get("clusterIP") == "None" or None,
        "local_traffic": spec.get("externalTrafficPolicy") == "Local" or None,
        "sticky": spec.get("sessionAffinity") == "ClientIP" or None,
        "load_balancer": renamed(
            spec, ip="loadBalancerIP", source_ranges="loadBalancerSourceRanges"
        ),
        **renamed(spec, publish_not_ready="publishNotReadyAddresses", external_ips="externalIPs"),
    }
    draft.add(
        key,
        "k8s.service",
        "service",
        args,
        {"workload": workloads if len(workloads) > 1 else workloads[0]},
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
        inputs, where = draft.placement(there.namespace)
        draft.names[there] = draft.fresh_name(there.name, "gateway")
        draft.instances[draft.names[there]] = {
            "unit": "k8s.gateway",
            "inputs": inputs,
            "args": {"name": there.name, "existing": True, **where},
        }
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


def wire_calls(draft: Draft) -> None:
    """Turn each variable that names a service into a wire, unless that would make a cycle."""
    services = {key: name for key, name in draft.names.items() if key.kind == "Service"}
    for key, name in draft.names.items():
        body = draft.instances[name]
        args = body["args"] if key.kind in KINDS else {}
        containers = [
            args,
            *args.get("containers", {}).values(),
            *args.get("init_containers", {}).values(),
        ]
        for env in (container.get("env", {}) for container in containers):
            for variable, value in env.items():
                for service, instance in services.items() if isinstance(value, str) else ():
                    source = (
                        _source(variable, value, key, service, draft.objects[service])
                        if service.name in value
                        else None
                    )
                    if source is not None and not draft.reads(instance, name):
                        body["inputs"]["services"] = list(
                            dict.fromkeys([*body["inputs"].get("services", ()), instance])
                        )
                        env[variable] = (
                            {"service": instance, **source} if isinstance(source, dict) else source
                        )
                        break


def _source(
    variable: str, value: str, caller: Key, service: Key, manifest: Manifest
) -> Args | str | None:
    """Return a variable's source, or the value itself if it spells the host in another way than the
    wire would.
    """
    domain = rf"\.{re.escape(service.namespace or 'default')}(\.svc(\.[a-z.]+)?)?"
    pattern = (
        rf"(?:^|(?<=//)|(?<=@)){re.escape(service.name)}"
        rf"(?P<domain>{domain})?(?::(?P<port>[0-9]+))?(?=$|/)"
    )
    match = re.search(pattern, value)
    if not match or not (match["domain"] or caller.namespace == service.namespace):
        return None
    if value == service.name and not _NAMES_A_HOST.search(variable):
        return None
    numbers = [str(port["port"]) for port in manifest["spec"].get("ports", ())]
    if match["domain"] or "{" in value:
        return value
    has_port = match["port"] in numbers
    form = (
        value[: match.start()]
        + ("{address}" if has_port else "{host}" + match[0][len(service.name) :])
        + value[match.end() :]
    )
    form = {"{address}": "", "{host}": "host", "http://{address}": "url"}.get(form, form)
    return present(
        {
            "port": int(match["port"]) if has_port and match["port"] != numbers[0] else None,
            "value": form or None,
        }
    )


def _port(port: Manifest, offered: Any) -> Any:
    number = port["port"]
    target = port.get("targetPort", port["port"])
    if more := renamed(port, node_port="nodePort", app_protocol="appProtocol"):
        return (
            {"port": number, "target": target}
            | ({"protocol": "udp"} if port.get("protocol") == "UDP" else {})
            | more
        )
    if port.get("protocol") == "UDP":
        return f"{number}:{target}/udp"
    is_implied = offered == [target] or (
        isinstance(offered, dict) and target == port.get("name") and target in offered
    )
    return number if is_implied else f"{number}:{target}"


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
    draft.add(
        key,
        "k8s.http-route",
        "route",
        args,
        present({"service": backends[main], "backends": [backends[name] for name in others]})
        | inputs,
    )
