"""The program of the units that are generated from Helm charts."""

from typing import Any

from stackwire import Context, Secret, when_known
from stackwire.generated.charts import ChartUnit, role_of
from stackwire.generated.schema import to_source
from stackwire.k8s import ExposableWorkload, Namespaced, Service
from stackwire.kit.charts import path_text
from stackwire.values.tree import leaves_by_path, map_leaves
from stackwire_units.k8s.chart_wires import install_wired_release
from stackwire_units.k8s.entities import service_from_manifest, workload_from_manifest
from stackwire_units.k8s.waits import load_balancer_addresses
from stackwire_units.kit import (
    HelmRelease,
    InstalledRelease,
    Manifest,
    Placement,
    offer_access,
)

_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_HTTP_PORTS = (80, 443, 3000, 8000, 8080, 8443)


def program(unit: type[ChartUnit], ctx: Context[Any]) -> object:
    details = unit.details
    place = Placement.chosen(ctx)
    release = _release(details, ctx)
    installed = install_wired_release(ctx, place, release)
    manifests = [
        manifest
        for manifest in installed.objects
        if manifest["metadata"].get("namespace") == place.namespace
    ]
    manifests.sort(
        key=lambda manifest: (len(manifest["metadata"]["name"]), manifest["metadata"]["name"])
    )
    services = [
        _service(place, manifest, installed)
        for manifest in manifests
        if _is_kind(manifest, "v1", "Service")
    ]
    workloads = [
        workload_from_manifest(place, manifest)
        for manifest in manifests
        if _is_kind(manifest, "apps/v1", *_WORKLOADS)
    ]
    by_role = {role_of(found.name, release.name, details["name"]): found for found in services}
    service = _main_service(services, by_role.get(""))
    workload = max(workloads, key=lambda found: _is_selected_by(found, service), default=None)
    if workload:
        offer_access(ctx, workload, {})
    ctx.status("chart", f"{details['name']} {details['version']}")
    ctx.status("services", [found.name for found in services])
    outputs = {
        "release": Namespaced(**place.located(release.name)),
        "service": service,
        "workload": workload,
        "services": {found.name: found for found in services},
        "workloads": {found.name: found for found in workloads},
        **{f"{role}_service": by_role.get(role) for role in details["services"]},
    }
    return unit.Outputs.model_validate(outputs)


def _release(details: dict[str, Any], ctx: Context[Any]) -> HelmRelease:
    args = ctx.args
    values = to_source(args.values) or {}
    secrets = {
        path_text(path): leaf for path, leaf in leaves_by_path(values) if isinstance(leaf, Secret)
    }
    is_local = "path" in details
    return HelmRelease(
        name=args.name or ctx.id,
        chart=ctx.folder / args.path.expanduser() if is_local else details["chart"],
        repository=details.get("repository"),
        version=None if is_local else details["version"],
        values=map_leaves(values, lambda leaf: "" if isinstance(leaf, Secret) else leaf),
        secret_values=secrets | args.secret_values,
        wait=args.wait,
        patience=args.patience,
    )


def _main_service(services: list[Service], namesake: Service | None) -> Service | None:
    """Return the Service that a route should point to, or None if that is unclear.

    `namesake` is the Service named after the release. A wrong guess could expose a database.
    """
    addressed = [service for service in services if service.cluster_ip is not None] or services
    if namesake and namesake.cluster_ip is not None:
        return namesake
    candidates = list(filter(_speaks_http, addressed)) if addressed[1:] else addressed
    return next(iter(candidates), None)


def _speaks_http(service: Service) -> bool:
    return any(
        name.startswith(("http", "web")) or port.port in _HTTP_PORTS
        for name, port in service.ports.items()
    )


def _is_kind(manifest: Manifest, api_version: str, *kinds: str) -> bool:
    return manifest["apiVersion"] == api_version and manifest["kind"] in kinds


def _is_selected_by(workload: ExposableWorkload, service: Service | None) -> bool:
    return bool(
        service and service.selector and service.selector.items() <= workload.labels.items()
    )


def _service(place: Placement, manifest: Manifest, installed: InstalledRelease) -> Service:
    """Return a chart's Service entity. Fields that the cluster assigns are known after deploy."""
    declared = service_from_manifest(place, manifest)
    spec = manifest["spec"]
    live = installed.live(manifest)
    given = when_known(lambda now: service_from_manifest(place, now), live)
    late: dict[str, Any] = {}
    if spec.get("clusterIP") != "None" and spec.get("type") != "ExternalName":
        late["cluster_ip"] = when_known(lambda now: now.cluster_ip, given)
    if declared.type == "LoadBalancer":
        late["load_balancer_addresses"] = when_known(load_balancer_addresses, live)
    if declared.type != "ClusterIP":
        late["ports"] = {
            name: port.model_copy(update={"node_port": when_known(_node_port, given, name)})
            for name, port in declared.ports.items()
        }
    return declared.model_copy(update=late)


def _node_port(service: Service, name: str) -> Any:
    return service.ports[name].node_port if name in service.ports else None
