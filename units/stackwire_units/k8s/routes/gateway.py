import hashlib

from stackwire import StackwireError
from stackwire.k8s import Gateway
from stackwire_units.k8s.manifests.manifest import Manifest, manifest, present
from stackwire_units.k8s.objects import Applied, Objects
from stackwire_units.k8s.patches import patch_object
from stackwire_units.k8s.routes.route import Backend, Route, Rule
from stackwire_units.k8s.waits.routes import accepted

GROUP = "gateway.networking.k8s.io"


def make(objects: Objects, route: Route) -> None:
    gateway, namespace = route.gateway, route.place.namespace
    assert gateway
    if gateway.cluster.id != objects.cluster.id:
        raise StackwireError(f"the gateway {gateway.name} is in another cluster", "Wire one in the service's.")
    route.place.require(*route.middlewares)
    kind = "TLSRoute" if route.tls == "passthrough" else "HTTPRoute"
    elsewhere = {
        (each.service.namespace, each.service.name) for each in route.backends if not route.place.holds(each.service)
    }
    first = [
        objects.apply(_grant(there, f"{namespace}.{route.name}.{name}", (kind, namespace), ("Service", name)))
        for there, name in sorted(elsewhere)
    ]
    parent = {"name": gateway.name} | ({} if route.place.holds(gateway) else {"namespace": gateway.namespace})
    parents = [parent]
    if route.tls != "none":
        listeners = [_listener(route, gateway, host) for host in route.hosts_or_any]
        first.append(_add_listeners(objects, route, gateway, listeners))
        parents = [parent | {"sectionName": listener["name"]} for listener in listeners]
    rules = [
        _rule(rule, route) if kind == "HTTPRoute" else {"backendRefs": _references(rule, route)} for rule in route.rules
    ]
    spec = present({"parentRefs": parents, "hostnames": route.hosts, "rules": rules})
    applied = objects.main(manifest(f"{GROUP}/v1", kind, namespace, route.name, spec=spec), *first)
    if objects.waits:
        applied.live(lambda watch: accepted(watch, route.patience))


def _rule(rule: Rule, route: Route) -> Manifest:
    filters = [
        {"type": "ExtensionRef", "extensionRef": {"group": "traefik.io", "kind": "Middleware", "name": each.name}}
        for each in route.middlewares
    ]
    match = {"path": {"type": "Exact" if rule.match == "Exact" else "PathPrefix", "value": rule.path}}
    return present({"matches": [match], "filters": filters, "backendRefs": _references(rule, route)})


def _references(rule: Rule, route: Route) -> list[Manifest]:
    def reference(backend: Backend) -> Manifest:
        namespace = None if route.place.holds(backend.service) else backend.service.namespace
        return present(
            {"name": backend.service.name, "namespace": namespace, "port": backend.port, "weight": backend.weight}
        )

    return list(map(reference, rule.backends))


def _listener(route: Route, gateway: Gateway, host: str | None) -> Manifest:
    namespace = route.place.namespace
    if route.tls == "terminate" and not route.tls_secret:
        raise StackwireError("a gateway has no certificate of its own", "Wire an issuer or a certificate.")
    certificate = {
        "certificateRefs": [{"group": "", "kind": "Secret", "namespace": namespace, "name": route.tls_secret}]
    }
    digest = hashlib.sha256(f"{namespace} {route.name} {host}".encode()).hexdigest()
    only_here = {"from": "Selector", "selector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    return present(
        {
            "name": f"{route.name[:40].rstrip('-.')}-{digest[:8]}",
            "hostname": host,
            "port": gateway.https_port,
            "protocol": "HTTPS" if route.tls == "terminate" else "TLS",
            "tls": {"mode": "Terminate", **certificate} if route.tls == "terminate" else {"mode": "Passthrough"},
            "allowedRoutes": {"namespaces": only_here},
        }
    )


def _add_listeners(objects: Objects, route: Route, gateway: Gateway, listeners: list[Manifest]) -> Applied:
    grant = None
    if route.tls_secret and not route.place.holds(gateway):
        reader, secret = ("Gateway", gateway.namespace), ("Secret", route.tls_secret)
        grant = objects.apply(_grant(route.place.namespace, f"{route.name}-tls", reader, secret))
    patch = {"apiVersion": f"{GROUP}/v1", "kind": "Gateway", "spec": {"listeners": listeners}}
    return patch_object(objects, patch | {"metadata": {"namespace": gateway.namespace, "name": gateway.name}}, grant)


def _grant(namespace: str, name: str, reader: tuple[str, str], target: tuple[str, str]) -> Manifest:
    spec = {
        "from": [{"group": GROUP, "kind": reader[0], "namespace": reader[1]}],
        "to": [{"group": "", "kind": target[0], "name": target[1]}],
    }
    return manifest(f"{GROUP}/v1beta1", "ReferenceGrant", namespace, name, spec=spec)
