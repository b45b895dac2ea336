"""Implements a route with the Gateway API, and adds the route's TLS listeners to its gateway.

A gateway has one listener for each host and port, so routes for the same host share it. Each route
applies the same listener under its own field manager, and the API server keeps the listener while
any route still applies it.
"""

import hashlib
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import pulumi

from stackwire import Deferred, StackwireError
from stackwire.k8s import Gateway
from stackwire_units.k8s.routes.route import (
    GATEWAY_GROUP,
    PathRule,
    Route,
    Upstream,
    reference_grant,
)
from stackwire_units.k8s.waits import await_route_accepted
from stackwire_units.kit import (
    Applied,
    Live,
    Manifest,
    Objects,
    manifest,
    patch_manager,
    patch_object,
    present,
)

_NAMESPACE_LABEL = "kubernetes.io/metadata.name"


def apply_gateway_route(objects: Objects, route: Route) -> pulumi.Output[Any]:
    gateway = route.gateway
    namespace = route.place.namespace
    assert gateway
    route.place.require(*route.middlewares)
    kind = "TLSRoute" if route.tls == "passthrough" else "HTTPRoute"
    foreign_services = {
        (backend.service.namespace, backend.service.name)
        for backend in route.backends
        if not route.place.holds(backend.service)
    }
    dependencies = [
        objects.apply(
            reference_grant(
                service_namespace,
                f"{namespace}.{route.name}.{name}",
                (kind, namespace),
                ("Service", name),
            )
        )
        for service_namespace, name in sorted(foreign_services)
    ]
    parent = {"name": gateway.name} | (
        {} if route.place.holds(gateway) else {"namespace": gateway.namespace}
    )
    parents = [parent]
    if route.tls != "none":
        names, patch = _add_listeners(objects, route, gateway)
        dependencies += [patch] if patch else []
        parents = [parent | {"sectionName": name} for name in names]
    rules = [
        _http_rule(rule, route)
        if kind == "HTTPRoute"
        else {"backendRefs": _backend_refs(rule, route)}
        for rule in route.rules
    ]
    spec = present({"parentRefs": parents, "hostnames": route.hosts, "rules": rules})
    applied = objects.main(
        manifest(f"{GATEWAY_GROUP}/v1", kind, namespace, route.name, spec=spec), *dependencies
    )
    if objects.waits:
        return applied.live(lambda watch: await_route_accepted(watch, route.patience))
    return applied.resource.id


def _add_listeners(
    objects: Objects, route: Route, gateway: Gateway
) -> tuple[list[str], Applied | None]:
    """Add the gateway listeners for a route's hosts.

    Returns the listeners' names, and the patch that adds them, or None if the gateway's owner
    already has them all.
    """
    if route.tls == "terminate" and not route.tls_secret:
        raise StackwireError(
            "the route terminates TLS on a gateway, but has no certificate",
            "Wire an issuer or a certificate.",
        )
    live = _live_gateway(objects, gateway)
    names = []
    listeners = []
    for host in route.hosts_or_any:
        listener = _listener(route, gateway, host)
        if found := next(
            (
                existing
                for existing in live["spec"]["listeners"]
                if _listeners_overlap(existing, listener)
            ),
            None,
        ):
            others = _managers_of(live, found["name"]) - {patch_manager(objects.ctx)}
            if not all(manager.startswith("stackwire-") for manager in others):
                names.append(found["name"])  # The gateway's owner created this listener.
                continue
            listener = (
                _shared_listener(objects, route, listener, found)
                if others
                else listener | {"name": found["name"]}
            )
        names.append(listener["name"])
        listeners.append(listener)
    return names, _patch_gateway(objects, route, gateway, listeners) if listeners else None


def _live_gateway(objects: Objects, gateway: Gateway) -> Live:
    found = None
    if not objects.ctx.is_offline:
        with suppress(Deferred):
            found = objects.api.get(
                objects.api.path(f"{GATEWAY_GROUP}/v1", "Gateway", gateway.namespace, gateway.name)
            )
    return found or {"metadata": {}, "spec": {"listeners": []}}


def _listener(route: Route, gateway: Gateway, host: str | None) -> Manifest:
    namespace = route.place.namespace
    protocol = "HTTPS" if route.tls == "terminate" else "TLS"
    certificate = {"group": "", "kind": "Secret", "namespace": namespace, "name": route.tls_secret}
    terminate = {"mode": "Terminate", "certificateRefs": [certificate]}
    own_namespace = {"from": "Selector", "selector": {"matchLabels": {_NAMESPACE_LABEL: namespace}}}
    digest = hashlib.sha256(f"{namespace} {host}".encode()).hexdigest()
    return present(
        {
            "name": f"{protocol.lower()}-{digest[:8]}",
            "hostname": host,
            "port": gateway.https_port,
            "protocol": protocol,
            "tls": terminate if route.tls == "terminate" else {"mode": "Passthrough"},
            "allowedRoutes": {"namespaces": own_namespace},
        }
    )


def _managers_of(gateway: Live, listener: str) -> set[str]:
    step = f"k:{json.dumps({'name': listener}, separators=(',', ':'))}"
    return {
        entry["manager"]
        for entry in gateway["metadata"].get("managedFields", ())
        if step in entry["fieldsV1"].get("f:spec", {}).get("f:listeners", {})
    }


def _listeners_overlap(one: Manifest, other: Manifest) -> bool:
    return all(one.get(field) == other.get(field) for field in ("hostname", "port", "protocol"))


def _shared_listener(objects: Objects, route: Route, listener: Manifest, found: Live) -> Manifest:
    """Return the listener that this route applies when another route has already created it.

    If this route's certificate comes from an issuer, the listener keeps its current certificate.
    """
    if found["allowedRoutes"]["namespaces"] != listener["allowedRoutes"]["namespaces"]:
        cause = (
            "a route in another namespace already serves "
            f"{listener.get('hostname', 'any host')} on this gateway"
        )
        raise StackwireError(
            cause,
            "Put both routes in one namespace, or add a listener for that host to the gateway "
            "itself.",
        )
    if not route.is_issued:
        return listener | {"name": found["name"]}
    # If the other route is deleted, nothing renews its certificate. Rerun daily, so that this
    # route's certificate then replaces it.
    objects.ctx.rerun_after(datetime.now(UTC) + timedelta(days=1))
    return listener | {"name": found["name"], "tls": found["tls"]}


def _patch_gateway(
    objects: Objects, route: Route, gateway: Gateway, listeners: list[Manifest]
) -> Applied:
    grant = None
    if route.tls_secret and not route.place.holds(gateway):
        referrer = ("Gateway", gateway.namespace)
        secret = ("Secret", route.tls_secret)
        grant = objects.apply(
            reference_grant(route.place.namespace, f"{route.name}-tls", referrer, secret)
        )
    patch = {
        "apiVersion": f"{GATEWAY_GROUP}/v1",
        "kind": "Gateway",
        "spec": {"listeners": listeners},
    }
    metadata = {"namespace": gateway.namespace, "name": gateway.name}
    return patch_object(objects, patch | {"metadata": metadata}, grant, only_adds=True)


def _http_rule(rule: PathRule, route: Route) -> Manifest:
    filters = [
        {
            "type": "ExtensionRef",
            "extensionRef": {"group": "traefik.io", "kind": "Middleware", "name": middleware.name},
        }
        for middleware in route.middlewares
    ]
    match = {
        "path": {"type": "Exact" if rule.match == "Exact" else "PathPrefix", "value": rule.path}
    }
    return present(
        {"matches": [match], "filters": filters, "backendRefs": _backend_refs(rule, route)}
    )


def _backend_refs(rule: PathRule, route: Route) -> list[Manifest]:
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
