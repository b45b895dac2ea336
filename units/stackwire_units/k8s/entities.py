"""Builds workload and Service entities from manifests that were written outside the graph."""

from typing import Any

from stackwire.k8s import (
    ContainerPort,
    Deployment,
    ExposableWorkload,
    Service,
    ServicePort,
    StatefulSet,
)
from stackwire_units.k8s.waits import load_balancer_addresses
from stackwire_units.kit import Manifest, Placement


def workload_from_manifest(place: Placement, manifest: Manifest) -> ExposableWorkload:
    """Return the entity of a workload, given its manifest or its live object."""
    spec = manifest["spec"]
    labels = _string_values(spec["template"].get("metadata", {}).get("labels"))
    containers = spec["template"]["spec"]["containers"]
    ports = [
        port for container in containers for port in container.get("ports") or () if _protocol(port)
    ]
    fields: dict[str, Any] = {
        **place.located(manifest["metadata"]["name"]),
        "kind": manifest["kind"],
        "selector": _string_values(spec["selector"].get("matchLabels")) or labels,
        "labels": labels,
        "containers": [container["name"] for container in containers],
        "ports": {
            port.get("name") or f"{port['containerPort']}/{_protocol(port)}": ContainerPort(
                port=port["containerPort"], protocol=_protocol(port)
            )
            for port in ports
        },
    }
    if manifest["kind"] == "StatefulSet":
        return StatefulSet(**fields, headless_service=spec.get("serviceName", ""))
    return Deployment(**fields) if manifest["kind"] == "Deployment" else ExposableWorkload(**fields)


def service_from_manifest(place: Placement, manifest: Manifest) -> Service:
    """Return the entity of a Service, given its manifest or its live object."""
    spec = manifest["spec"]
    return Service(
        **place.located(manifest["metadata"]["name"]),
        type=spec["type"] if spec.get("type") in ("NodePort", "LoadBalancer") else "ClusterIP",
        selector=_string_values(spec.get("selector")),
        ports={
            port.get("name") or str(port["port"]): ServicePort(
                port=port["port"],
                protocol=_protocol(port),
                target=port.get("targetPort") or port["port"],
                grpc=port.get("appProtocol") == "kubernetes.io/h2c",
                node_port=port.get("nodePort"),
            )
            for port in spec.get("ports") or ()
            if _protocol(port)
        },
        cluster_ip=None if spec.get("clusterIP") in (None, "", "None") else spec["clusterIP"],
        load_balancer_addresses=load_balancer_addresses(manifest),
    )


def _protocol(port: Manifest) -> Any:
    """Return a port's protocol as `tcp` or `udp`, or None for a protocol that entities do not
    support.
    """
    return {"TCP": "tcp", "UDP": "udp"}.get(port.get("protocol") or "TCP")


def _string_values(labels: Manifest | None) -> dict[str, str]:
    return {name: str(value) for name, value in (labels or {}).items()}
