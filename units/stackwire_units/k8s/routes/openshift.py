import hashlib
from itertools import product
from typing import Any

import pulumi

from stackwire import StackwireError
from stackwire.k8s import Rule
from stackwire.k8s.entities import is_named
from stackwire_units.k8s.rbac import grant
from stackwire_units.k8s.routes.route import PathRule, Route
from stackwire_units.k8s.waits import await_router_admission
from stackwire_units.kit import Manifest, Objects, manifest, present

_ROUTER = {"kind": "ServiceAccount", "name": "router", "namespace": "openshift-ingress"}


def apply_openshift_routes(objects: Objects, route: Route) -> pulumi.Output[Any]:
    """Create one OpenShift Route for each combination of host and path, because a Route has only
    one of each.
    """
    route.place.require(*(backend.service for backend in route.backends))
    if route.middlewares:
        raise StackwireError(
            "OpenShift routes do not support Traefik middlewares",
            "Set `via: ingress`, or unwire the middlewares.",
        )
    access = None
    if route.tls == "terminate" and route.tls_secret:
        read_rule = Rule(
            verbs=["get", "list", "watch"], resources=["secrets"], names=[route.tls_secret]
        )
        access = grant(
            objects, _ROUTER, route.place.namespace, f"{route.name}-tls-reader", [read_rule]
        )
    outputs: list[pulumi.Output[Any]] = []
    for index, (host, rule) in enumerate(product(route.hosts_or_any, route.rules)):
        name = (
            f"{route.name}-{hashlib.sha256(f'{host}{rule.path}'.encode()).hexdigest()[:6]}"
            if index
            else route.name
        )
        applied = objects.main(_route_manifest(route, name, host, rule), access)
        outputs.append(applied.resource.id)
        if objects.waits:
            outputs.append(
                applied.live(lambda watch: await_router_admission(watch, route.patience))
            )
    return pulumi.Output.all(*outputs)


def _route_manifest(route: Route, name: str, host: str | None, rule: PathRule) -> Manifest:
    if rule.match == "Exact":
        raise StackwireError(
            f"OpenShift routes cannot match the path {rule.path} exactly",
            "Set `via: ingress`, or give the path `type: Prefix`.",
        )
    if len(rule.backends) > 4:
        raise StackwireError(
            "an OpenShift route can have at most four backends",
            "Use fewer backends, or wire a `gateway`.",
        )
    first, *others = (
        {"kind": "Service", "name": backend.service.name, "weight": backend.weight}
        for backend in rule.backends
    )
    port_name = rule.backends[0].port_name
    service = rule.backends[0].service
    tls: Manifest | None = {"termination": "passthrough"} if route.tls == "passthrough" else None
    if route.tls == "terminate":
        certificate = route.tls_secret and {"name": route.tls_secret}
        tls = present(
            {
                "termination": "edge",
                "insecureEdgeTerminationPolicy": "Redirect",
                "externalCertificate": certificate,
            }
        )
    is_wildcard = bool(host and host.startswith("*."))
    spec = {
        "host": host and host.replace("*", "wildcard"),
        "wildcardPolicy": "Subdomain" if is_wildcard else None,
        "path": None if rule.path == "/" else rule.path,
        "to": first,
        "alternateBackends": others,
        # OpenShift takes either the Service port's name or the pod port's number.
        "port": {
            "targetPort": port_name if is_named(port_name) else service.ports[port_name].target
        },
        "tls": tls,
    }
    return manifest(
        "route.openshift.io/v1", "Route", route.place.namespace, name, spec=present(spec)
    )
