"""Installs a chart as a real Helm release, and claims its objects one by one."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pulumi

from stackwire import Context, Secret
from stackwire.document.files import files_under
from stackwire.values.tree import map_leaves
from stackwire_units.kit.k8s.access.api import api_for
from stackwire_units.kit.k8s.helm.chart_objects import objects_in, with_secrets_marked
from stackwire_units.kit.k8s.helm.claim import ReleaseClaim
from stackwire_units.kit.k8s.helm.settings import HelmRelease, values_of
from stackwire_units.kit.k8s.helm.template import rendered
from stackwire_units.kit.k8s.identity import release_key, resource_of
from stackwire_units.kit.k8s.manifests import Manifest, present, refuse_inexact_numbers
from stackwire_units.kit.k8s.objects import Objects
from stackwire_units.kit.k8s.placement import Placement

_TYPE = "kubernetes:helm.sh/v3:Release"


def install_release(ctx: Context[Any], place: Placement, release: HelmRelease) -> None:
    """Install or upgrade a Helm release. The unit must be declared with `tools=["helm"]`."""
    refuse_inexact_numbers(dict(release.values), "`values`")
    if ctx.is_offline:
        # For `render` and `simulate`, the chart's objects stand for the release.
        for manifest in _chart_objects(ctx, place, release):
            pulumi.CustomResource(*resource_of(manifest), map_leaves(manifest, _as_input))
        return
    objects = Objects(ctx, place.cluster)
    resource_name = f"{place.namespace}/{release.name}"
    claim = ReleaseClaim(
        key=release_key(place.cluster.id, place.namespace, release.name),
        label=f"Release {resource_name}",
        resource=f"{_TYPE}::{resource_name}",
        holds_data=True,
        kubeconfig=place.cluster.kubeconfig,
        namespace=place.namespace,
        name=release.name,
        secret_paths=list(release.secret_values),
    )
    ctx.claim(claim)
    for manifest in _chart_objects(ctx, place, release) if ctx.owner else ():
        ctx.claim(claim.part(manifest, declared=manifest))
    # The provider goes by a chart's version alone, and would miss an edit to a local one.
    content = _digest(release.chart) if isinstance(release.chart, Path) else ""
    settings = {
        "name": release.name,
        "namespace": place.namespace,
        "chart": str(release.chart),
        "version": release.version,
        "repositoryOpts": release.repository and {"repo": release.repository},
        "values": values_of(release, _as_input),
        # Else the provider drops empty lists, which override a chart's defaults.
        "allowNullValues": True,
        # Given no values, Helm would keep the last ones.
        "resetValues": True,
        # Installs over a failed release. It is no reason for an upgrade.
        "replace": bool(ctx.owner) or None,
        "timeout": release.patience,
        "description": f"{ctx.owner} {content}".strip() or None,
        "skipAwait": not (release.wait and objects.waits),
        "maxHistory": 10,
    }
    options = objects.options().merge(pulumi.ResourceOptions(ignore_changes=["replace"]))
    pulumi.CustomResource(_TYPE, resource_name, present(settings), options)


def _chart_objects(ctx: Context[Any], place: Placement, release: HelmRelease) -> Iterator[Manifest]:
    """Yield the objects that the chart would make, with their secrets marked."""
    api = None if ctx.is_offline else api_for(place.cluster.kubeconfig)
    secrets = [secret.reveal() for secret in release.secret_values.values()]
    for manifest in objects_in(rendered(ctx, place, release), place.namespace, api):
        yield with_secrets_marked(manifest, secrets)


def _as_input(leaf: Any) -> Any:
    return pulumi.Output.secret(leaf.reveal()) if isinstance(leaf, Secret) else leaf


def _digest(chart: Path) -> str:
    files = files_under(chart) if chart.is_dir() else [chart]
    content = b"\0".join(file.name.encode() + file.read_bytes() for file in files)
    return hashlib.sha256(content).hexdigest()[:16]
