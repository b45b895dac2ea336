from typing import Any

import pulumi

from stackwire_units.k8s.routes.grants import GROUP, reference_grant
from stackwire_units.k8s.routes.listeners import add_listeners
from stackwire_units.k8s.routes.route import PathRule, Route, Upstream
from stackwire_units.k8s.waits.routes import accepted
from stackwire_units.kit import Manifest, Objects, manifest, present


def make(objects: Objects, route: Route) -> pulumi.Output[Any]:
    gateway = route.gateway
    namespace = route.place.namespace
    assert gateway
    route.place.require(*route.middlewares)
    kind = "TLSRoute" if route.tls == "passthrough" else "HTTPRoute"
    elsewhere = {
        (each.service.namespace, each.service.name)
        for each in route.backends
        if not route.place.holds(each.service)
    }
    first = [
        objects.apply(
            reference_grant(
                there, f"{namespace}.{route.name}.{name}", (kind, namespace), ("Service", name)
            )
        )
        for there, name in sorted(elsewhere)
    ]
    parent = {"name": gateway.name} | (
        {} if route.place.holds(gateway) else {"namespace": gateway.namespace}
    )
    parents = [parent]
    if route.tls != "none":
        names, patch = add_listeners(objects, route, gateway)
        first += [patch] if patch else []
        parents = [parent | {"sectionName": name} for name in names]
    rules = [
        _rule(rule, route) if kind == "HTTPRoute" else {"backendRefs": _references(rule, route)}
        for rule in route.rules
    ]
    spec = present({"parentRefs": parents, "hostnames": route.hosts, "rules": rules})
    applied = objects.main(manifest(f"{GROUP}/v1", kind, namespace, route.name, spec=spec), *first)
    if objects.waits:
        return applied.live(lambda watch: accepted(watch, route.patience))
    return applied.resource.id


def _rule(rule: PathRule, route: Route) -> Manifest:
    filters = [
        {
            "type": "ExtensionRef",
            "extensionRef": {"group": "traefik.io", "kind": "Middleware", "name": each.name},
        }
        for each in route.middlewares
    ]
    match = {
        "path": {"type": "Exact" if rule.match == "Exact" else "PathPrefix", "value": rule.path}
    }
    return present(
        {"matches": [match], "filters": filters, "backendRefs": _references(rule, route)}
    )


def _references(rule: PathRule, route: Route) -> list[Manifest]:
    def reference(backend: Upstream) -> Manifest:
        namespace = None if route.place.holds(backend.service) else backend.service.namespace
        return present(
            {
                "name": backend.service.name,
                "namespace": namespace,
                "port": backend.port,
                "weight": backend.weight,
            }
        )

    return list(map(reference, rule.backends))
