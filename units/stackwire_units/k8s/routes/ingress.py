"""stackwire_units.k8s.routes.ingress"""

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
    """Return an IngressRouteTCP.

    Host names hold no character that could end the quotes in a rule.
    """
    match = " || ".join(map(_sni_matcher, hosts)) or "HostSNI(`*`)"
    routes = [{"match": match, "services": [{"name": backend.service.name, "port": backend.port}]}]
    spec = present({"entryPoints": entry_points, "routes": routes, "tls": tls})
    return manifest(
        "traefik.io/v1alpha1", "IngressRouteTCP", backend.service.namespace, name, spec=spec
    )


def _sni_matcher(host: str) -> str:
    if host.startswith("*."):
        return "HostSNIRegexp(`^[^.]+" + host[1:].replace(".", r"\.") + "$`)"
    return f"HostSNI(`{host}`)"


def apply_ingress(objects: Objects, route: Route) -> pulumi.Output[Any]:
    route.place.require(*(backend.service for backend in route.backends))
    if route.tls == "passthrough":
        needed_for = "passthrough without a gateway or OpenShift"
        require_api(objects.cluster, "traefik", needed_for, route.gateway)
        passing = tcp_route_manifest(
            route.name, route.backends[0], [], route.hosts, {"passthrough": True}
        )
        return objects.main(passing).resource.id
    applied = objects.main(_ingress_manifest(route))
    if objects.waits:
        return applied.live(lambda watch: await_ingress_address(watch, route.patience))
    return applied.resource.id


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
    known_to_traefik = (
        re.sub(r"[^a-z0-9]+", "-", f"{each.namespace}-{each.name}") for each in route.middlewares
    )
    chain = ",".join(f"{name}@kubernetescrd" for name in known_to_traefik)
    annotations = {
        "traefik.ingress.kubernetes.io/router.middlewares": chain or None,
        # Traefik serves an Ingress over TLS only when told, unless its entry point is set up to do
        # so for all.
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
            f"an Ingress cannot split {rule.path} between backends", "Wire a `gateway`."
        )
    [backend] = rule.backends
    if backend.service.ports[backend.port_name].grpc and not has_only_grpc_ports(backend.service):
        cause = (
            f"behind an Ingress, all ports of the service {backend.service.name} must be gRPC, "
            "or none"
        )
        raise StackwireError(cause, "Give the gRPC port a service of its own, or wire a `gateway`.")
    port = {"number": backend.port} if backend.is_by_number else {"name": backend.port_name}
    return {"service": {"name": backend.service.name, "port": port}}
