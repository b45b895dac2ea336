"""Implements a route with an Ingress, or with a Traefik IngressRouteTCP for TCP and TLS
passthrough.
"""

import re
from typing import Any

import pulumi

from stackwire import StackwireError
from stackwire_units.k8s.routes.route import PathRule, Route, Upstream, require_api
from stackwire_units.k8s.service import has_only_grpc_ports
from stackwire_units.k8s.waits import await_ingress_address
from stackwire_units.kit import Manifest, Objects, manifest, present


def tcp_route_manifest(
    name: str, backend: Upstream, entry_points: list[str], hosts: list[str], tls: Manifest | None
) -> Manifest:
    """Return the manifest of a Traefik IngressRouteTCP.

    The hosts need no escaping in the match rule, because a valid host name cannot contain a
    backtick.
    """
    match = " || ".join(map(_sni_matcher, hosts)) or "HostSNI(`*`)"
    routes = [{"match": match, "services": [{"name": backend.service.name, "port": backend.port}]}]
    spec = present({"entryPoints": entry_points, "routes": routes, "tls": tls})
    return manifest(
        "traefik.io/v1alpha1", "IngressRouteTCP", backend.service.namespace, name, spec=spec
    )


def apply_ingress(objects: Objects, route: Route) -> pulumi.Output[Any]:
    route.place.require(*(backend.service for backend in route.backends))
    if route.tls == "passthrough":
        needed_for = "passthrough without a gateway or OpenShift"
        require_api(objects.cluster, "traefik", needed_for, route.gateway)
        passthrough = tcp_route_manifest(
            route.name, route.backends[0], [], route.hosts, {"passthrough": True}
        )
        return objects.main(passthrough).resource.id
    applied = objects.main(_ingress_manifest(route))
    if objects.waits:
        return applied.live(lambda watch: await_ingress_address(watch, route.patience))
    return applied.resource.id


def _sni_matcher(host: str) -> str:
    if host.startswith("*."):
        return "HostSNIRegexp(`^[^.]+" + host[1:].replace(".", r"\.") + "$`)"
    return f"HostSNI(`{host}`)"


def _ingress_manifest(route: Route) -> Manifest:
    paths = [
        {"path": rule.path, "pathType": rule.match, "backend": _backend(rule)}
        for rule in route.rules
    ]
    is_secure = route.tls == "terminate"
    spec = {
        "ingressClassName": route.ingress_class,
        "tls": [present({"hosts": route.hosts, "secretName": route.tls_secret})]
        if is_secure
        else None,
        "rules": [present({"host": host, "http": {"paths": paths}}) for host in route.hosts_or_any],
    }
    traefik_names = (
        re.sub(r"[^a-z0-9]+", "-", f"{middleware.namespace}-{middleware.name}")
        for middleware in route.middlewares
    )
    chain = ",".join(f"{name}@kubernetescrd" for name in traefik_names)
    annotations = {
        "traefik.ingress.kubernetes.io/router.middlewares": chain or None,
        # Traefik serves an Ingress over TLS only with this annotation, unless its entry point
        # enables TLS for all routes.
        "traefik.ingress.kubernetes.io/router.tls": "true" if is_secure else None,
    }
    metadata = present({"annotations": present(annotations)})
    return manifest(
        "networking.k8s.io/v1",
        "Ingress",
        route.place.namespace,
        route.name,
        metadata=metadata,
        spec=present(spec),
    )


def _backend(rule: PathRule) -> Manifest:
    if len(rule.backends) > 1:
        raise StackwireError(
            f"an Ingress cannot split the requests for {rule.path} between several backends",
            "Wire a `gateway`.",
        )
    [backend] = rule.backends
    if backend.service.ports[backend.port_name].grpc and not has_only_grpc_ports(backend.service):
        cause = (
            f"the service {backend.service.name} mixes gRPC and other ports, which an Ingress "
            "does not support"
        )
        raise StackwireError(cause, "Give the gRPC port its own Service, or wire a `gateway`.")
    port = {"number": backend.port} if backend.is_by_number else {"name": backend.port_name}
    return {"service": {"name": backend.service.name, "port": port}}
