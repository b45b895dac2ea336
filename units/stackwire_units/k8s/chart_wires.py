"""Installs a Helm release with the Secrets, network policies and restarts for its wires."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stackwire import Context, Late, Secret
from stackwire.k8s import Connection
from stackwire.k8s.entities import CONNECTION_PARTS
from stackwire.k8s.helm_release import (
    ReleaseArgs,
    ReleaseInputs,
    connection_errors,
    connection_placeholder,
    connection_secret_suffix,
)
from stackwire.kit import read_values
from stackwire_units.k8s.connections import require_same_cluster, trusted_certificates
from stackwire_units.k8s.network_policy import Clients, apply_client_policies
from stackwire_units.kit import (
    Applied,
    HelmRelease,
    InstalledRelease,
    Manifest,
    Objects,
    Placement,
    checksum,
    install_release,
    secret_manifest,
)

_POD_KINDS = {
    "v1": ("Pod",),
    "apps/v1": ("Deployment", "StatefulSet", "DaemonSet"),
    "batch/v1": ("Job", "CronJob"),
}
_PLAIN_KEYS = ("host", "port", "user", "username", "database")


def install_wired_release(
    ctx: Context[Any], place: Placement, release: HelmRelease
) -> InstalledRelease:
    """Install a release for a unit that has `ReleaseArgs` and `ReleaseInputs`."""
    args: ReleaseArgs = ctx.args
    inputs: ReleaseInputs = ctx.inputs
    require_same_cluster(inputs.connections, place.cluster)
    place.require(*inputs.config.values())
    for error in connection_errors(args, inputs, list(map(read_values, release.values_files))):
        raise error
    names = {
        wire: f"{release.name}-{connection_secret_suffix(wire)}" for wire in inputs.connections
    }
    data = {
        wire: _secret_data(connection, args.connection_keys.get(wire, {}))
        for wire, connection in inputs.connections.items()
    }
    watched: dict[str, Any] = {
        **{f"config {wire}": config.checksum for wire, config in inputs.config.items()},
        **{f"service {wire}": service.url for wire, service in inputs.services.items()},
        **{f"endpoint {wire}": endpoint.text for wire, endpoint in inputs.endpoints.items()},
        **{f"connection {wire} {key}": data[wire][key] for wire in data for key in data[wire]},
    }

    def prerequisites(objects: Objects, manifests: list[Manifest]) -> list[Applied]:
        secrets = (
            secret_manifest(place.namespace, names[wire], data[wire], plain_keys=_PLAIN_KEYS)
            for wire in data
        )
        clients = _clients(place, release.name, manifests, args)
        return [*map(objects.apply, secrets), *apply_client_policies(objects, clients, inputs)]

    placeholders = {connection_placeholder(wire): name for wire, name in names.items()}
    wired = replace(
        release, placeholders=placeholders, restarts_on=watched, prerequisites=prerequisites
    )
    return install_release(ctx, place, wired)


def _secret_data(connection: Connection, extra_keys: dict[str, str]) -> dict[str, Late[Secret]]:
    forms = {part: part for part in CONNECTION_PARTS} | {"username": "user"} | extra_keys
    data = {key: connection.text(form) for key, form in forms.items()}
    if connection.ca is not None:
        data["ca.crt"] = Secret(trusted_certificates(connection))
    return data


def _clients(place: Placement, name: str, manifests: list[Manifest], args: ReleaseArgs) -> Clients:
    local = [
        manifest
        for manifest in manifests
        if manifest["metadata"].get("namespace", place.namespace) == place.namespace
    ]
    # A hook's name may differ in each revision, so the policies are named after their selectors.
    selectors = {f"{name}-{str(checksum(labels))[:8]}": labels for labels in _selectors(local)}
    return Clients(
        place,
        name,
        selectors,
        args.allowed_endpoints,
        allow_any_host=args.allow_any_host,
        allow_peers=True,
        uses_api=any(manifest["kind"].endswith("RoleBinding") for manifest in local),
    )


def _selectors(manifests: list[Manifest]) -> Iterator[dict[str, str]]:
    """Yield labels that select the pods of each workload and hook."""
    for manifest in manifests:
        kind = manifest["kind"]
        if kind in _POD_KINDS.get(manifest["apiVersion"], ()):
            spec = manifest["spec"]
            spec = spec["jobTemplate"]["spec"] if kind == "CronJob" else spec
            pod = manifest if kind == "Pod" else spec["template"]
            by_job = {"job-name": manifest["metadata"]["name"]} if kind == "Job" else {}
            labels = spec.get("selector", {}).get("matchLabels")
            if labels := labels or pod.get("metadata", {}).get("labels") or by_job:
                yield {key: str(value) for key, value in labels.items()}
