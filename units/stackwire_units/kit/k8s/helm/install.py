"""Installs a chart as a real Helm release, and claims its objects one by one."""

import asyncio
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any, cast

import pulumi

from stackwire import Context, Ownership, RunFlags, Secret
from stackwire.document.files import files_under
from stackwire.k8s import Cluster
from stackwire.kit.charts import path_text
from stackwire.values.tree import Tree, leaves_by_path, map_leaves, revealed
from stackwire_units.kit.k8s.access.api import Live, api_for
from stackwire_units.kit.k8s.helm.chart_objects import objects_in, with_secrets_marked
from stackwire_units.kit.k8s.helm.claim import ReleaseClaim
from stackwire_units.kit.k8s.helm.hooks import is_hook, loses_data
from stackwire_units.kit.k8s.helm.parts import PartClaim
from stackwire_units.kit.k8s.helm.settings import HelmRelease
from stackwire_units.kit.k8s.helm.template import rendered
from stackwire_units.kit.k8s.helm.values import values_of
from stackwire_units.kit.k8s.identity import identity, label_of, release_key, resource_of
from stackwire_units.kit.k8s.lifecycle import lifecycle_annotation
from stackwire_units.kit.k8s.manifests import Manifest, is_within, present, refuse_inexact_numbers
from stackwire_units.kit.k8s.objects import Objects
from stackwire_units.kit.k8s.placement import Placement
from stackwire_units.kit.k8s.sensitive import sensitive_values
from stackwire_units.kit.providers import as_input

_TYPE = "kubernetes:helm.sh/v3:Release"
_HOOK_HINTS = {"rollback": ", and are not undone; `rollback --rerun` runs them"}


@dataclass(frozen=True)
class InstalledRelease:
    """A release that `install_release` makes."""

    objects: list[Manifest]
    """Its chart's, without the hooks. Empty outside a graph, where the chart is not rendered."""
    _cluster: Cluster
    _resource: pulumi.CustomResource | None = None

    def live(self, manifest: Manifest) -> pulumi.Output[Live]:
        """Return one of the objects as the cluster has it, once the release is installed."""

        def read() -> Any:
            api = api_for(self._cluster.kubeconfig)
            current = api.get(api.path(*identity(manifest)))
            if pulumi.runtime.is_dry_run() and not is_within(manifest, current):
                return pulumi.output.UNKNOWN
            return current or manifest

        if self._resource is None:
            return pulumi.Output.from_input(cast(Any, pulumi.output.UNKNOWN))
        return self._resource.id.apply(lambda _: asyncio.to_thread(read))


def install_release(ctx: Context[Any], place: Placement, release: HelmRelease) -> InstalledRelease:
    """Install or upgrade a Helm release. The unit must be declared with `tools=["helm"]`."""
    values = values_of(release)
    refuse_inexact_numbers(values, "`values`")
    secrets = {each.reveal() for each in release.secret_values.values()}
    _mark(ctx, sensitive_values(values, ()))  # Helm's errors may quote them.
    if ctx.is_offline:
        # For `render` and `simulate`, the chart's objects stand for the release.
        standing_in = list(filterfalse(is_hook, _chart_objects(ctx, place, release, values)))
        for manifest in standing_in:
            fields = map_leaves(with_secrets_marked(manifest, secrets), as_input)
            pulumi.CustomResource(*resource_of(manifest), fields)
        return InstalledRelease(standing_in, place.cluster)
    objects = Objects(ctx, place.cluster)
    resource_name = f"{place.namespace}/{release.name}"
    claim = ReleaseClaim(
        key=release_key(place.cluster.id, place.namespace, release.name),
        label=f"Release {resource_name}",
        resource=f"{_TYPE}::{resource_name}",
        is_container=True,
        kubeconfig=place.cluster.kubeconfig,
        namespace=place.namespace,
        name=release.name,
        secret_paths=[path_text(at) for at, it in leaves_by_path(values) if isinstance(it, Secret)],
    )
    manifests = list(_chart_objects(ctx, place, release, values)) if ctx.owner else []
    sensitive = sensitive_values(revealed(values), manifests)
    _mark(ctx, sensitive)
    parts = [
        claim.part(each, declared=with_secrets_marked(each, secrets | sensitive))
        for each in filterfalse(is_hook, manifests)
    ]
    # Only a release that is this instance's own is upgraded. Any other is installed over.
    is_deployed = claim.key in ctx.previous_claims
    if is_deployed:
        _mark(ctx, claim.sensitive_values())  # A plan shows the values that are taken away, too.
    is_upgrade = is_deployed and not claim.observe().has_failed
    hooks = list(filter(is_hook, manifests))
    skips_hooks = bool(hooks) and _is_side_effect(ctx.flags, claim, is_deployed=is_deployed)
    if skips_hooks:
        ctx.warn(f"the chart's hooks do not run{_HOOK_HINTS.get(ctx.flags.operation, '')}")
    remade = [
        label_of(hook)
        for hook in hooks
        if not skips_hooks and loses_data(objects.api, hook, is_upgrade=is_upgrade)
    ]
    for each in (claim.model_copy(update={"replaces_data": remade}), *parts):
        ctx.claim(each)
    settings = {
        "name": release.name,
        "namespace": place.namespace,
        "chart": str(release.chart),
        "version": release.version,
        "repositoryOpts": release.repository and {"repo": release.repository},
        "values": map_leaves(values, partial(_as_input, sensitive if ctx.owner else None)),
        # Else older providers drop empty lists, which override a chart's defaults.
        "allowNullValues": True,
        # Given no values, Helm would keep the last ones.
        "resetValues": True,
        # Installs over a failed release. It is no reason for an upgrade.
        "replace": bool(ctx.owner) or None,
        "timeout": release.patience,
        "description": _description(ctx.owner, release.chart, claim, parts) or None,
        "skipAwait": not (release.wait and objects.waits),
        "maxHistory": 10,
        # The provider has one name for `--no-hooks` in an install, and another in an upgrade.
        "disableWebhooks": skips_hooks or None,
        "disableCRDHooks": skips_hooks or None,
    }
    options = objects.options().merge(pulumi.ResourceOptions(ignore_changes=["replace"]))
    resource = pulumi.CustomResource(_TYPE, resource_name, present(settings), options)
    if ctx.owner and not pulumi.runtime.is_dry_run():
        lifecycle = lifecycle_annotation(ctx, holds_data=True)
        resource.id.apply(lambda _: claim.annotate(lifecycle))
    return InstalledRelease(list(filterfalse(is_hook, manifests)), place.cluster, resource)


def _is_side_effect(flags: RunFlags, claim: ReleaseClaim, *, is_deployed: bool) -> bool:
    """Whether the chart's hooks would run only as a side effect of the command."""
    if flags.rerun or flags.recreate:
        return False
    if not is_deployed:
        return flags.adopt and claim.ownership("") is Ownership.FOREIGN
    return flags.operation in ("rollback", "rotate") or flags.is_unchanged


def _chart_objects(
    ctx: Context[Any], place: Placement, release: HelmRelease, values: Tree
) -> Iterator[Manifest]:
    api = None if ctx.is_offline else api_for(place.cluster.kubeconfig)
    return objects_in(rendered(ctx, place, release, values), place.namespace, api)


def _mark(ctx: Context[Any], values: Iterable[str]) -> None:
    for value in values:
        ctx.mark_sensitive(value)


def _as_input(sensitive: set[str] | None, leaf: Any) -> Any:
    """Return a value as Pulumi takes it. Where the chart is not rendered, any may be sensitive."""
    if type(leaf) in (str, int, float) and (sensitive is None or str(leaf) in sensitive):
        return pulumi.Output.secret(leaf)
    return as_input(leaf)


def _description(owner: str, chart: Path | str, claim: ReleaseClaim, parts: list[PartClaim]) -> str:
    """Return the graph's mark, with digests of a local chart.

    The provider goes by a chart's version alone, and would miss an edit to a local one.
    """
    if not isinstance(chart, Path):
        return owner
    files = list(files_under(chart)) if chart.is_dir() else [chart]
    by_content = f"{owner} {_digest(file.name.encode() + file.read_bytes() for file in files)}"
    # Release 0.1.0 left the paths out. To add them would upgrade a release that has not changed.
    if not owner or claim.is_as_installed(by_content, parts):
        return by_content.strip()
    return f"{by_content} {_digest(bytes(file.relative_to(chart)) for file in files)}"


def _digest(pieces: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()[:16]
