from stackwire_units.k8s.routes.route import Upstream
from stackwire_units.kit import Manifest, manifest, present


def tcp_route(
    name: str, backend: Upstream, entry_points: list[str], hosts: list[str], tls: Manifest | None
) -> Manifest:
    """Return an IngressRouteTCP.

    Host names hold no character that could end the quotes in a rule.
    """
    match = " || ".join(map(_matcher, hosts)) or "HostSNI(`*`)"
    routes = [{"match": match, "services": [{"name": backend.service.name, "port": backend.port}]}]
    spec = present({"entryPoints": entry_points, "routes": routes, "tls": tls})
    return manifest(
        "traefik.io/v1alpha1", "IngressRouteTCP", backend.service.namespace, name, spec=spec
    )


def _matcher(host: str) -> str:
    if host.startswith("*."):
        return "HostSNIRegexp(`^[^.]+" + host[1:].replace(".", r"\.") + "$`)"
    return f"HostSNI(`{host}`)"
