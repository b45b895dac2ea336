"""Renders a chart, installs it as a real Helm release, and claims each of its objects."""

import asyncio
import hashlib
import json
import re
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from itertools import filterfalse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import pulumi

from stackwire import (
    Context,
    Deferred,
    Late,
    Ownership,
    RunFlags,
    Secret,
    StackwireError,
    when_known,
)
from stackwire.document.files import files_under
from stackwire.document.nodes import as_kubectl_reads, parse
from stackwire.k8s import Cluster
from stackwire.kit.charts import (
    ValuePath,
    has_value_at,
    parse_path,
    path_text,
    resolved_path,
    with_value_at,
)
from stackwire.kit.manifests import is_custom, read_values
from stackwire.migrations.helm import description_to_apply
from stackwire.values.tree import (
    Tree,
    leaves_by_path,
    map_leaves,
    null_paths,
    revealed,
    without_null_keys,
)
from stackwire_units.kit.k8s.api import Api, Live, api_for, served_kinds
from stackwire_units.kit.k8s.helm.claims import (
    PartClaim,
    ReleaseClaim,
    parse_chart_objects,
    with_secrets_marked,
)
from stackwire_units.kit.k8s.helm.nulls import write_chart_with_nulls
from stackwire_units.kit.k8s.helm.post_renderer import with_checksum, write_script
from stackwire_units.kit.k8s.helm.records import HELM_MANAGER, revisions_of
from stackwire_units.kit.k8s.helm.server_checks import outdated_crds, refuse_invalid_objects
from stackwire_units.kit.k8s.manifests import (
    CONTAINER_KINDS,
    Manifest,
    annotations_of,
    identity,
    is_data,
    is_subset,
    label_of,
    lifecycle_annotation,
    merged,
    present,
    refuse_inexact_numbers,
    release_key,
    resource_of,
)
from stackwire_units.kit.k8s.objects import Applied, Objects
from stackwire_units.kit.k8s.placement import Placement
from stackwire_units.kit.k8s.secret_data import SecretValue, secret_checksum
from stackwire_units.kit.k8s.sensitive import sensitive_values
from stackwire_units.kit.providers import as_input

_RELEASE_TYPE = "kubernetes:helm.sh/v3:Release"
_FILES = Path(".stackwire")
"""The folder for files that the provider reads. It is relative, so that the state is portable."""
_HOOK_HINTS = {"rollback": ", and are not undone; `rollback --rerun` runs them"}


@dataclass(frozen=True, kw_only=True)
class HelmRelease:
    """A Helm chart and its values, to pass to `install_release`."""

    name: str
    chart: Path | str
    """A local chart's folder or archive, a chart name in `repository`, or an `oci://` address."""
    repository: str | None = None
    version: str | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    values_files: Sequence[Path] = ()
    """Files of Helm values. A later file overrides an earlier file, and `values` overrides all."""
    secret_values: Mapping[str, Secret] = field(default_factory=dict)
    """Secret Helm values, by a path as for `helm --set`: `auth.password`, or `env[0].value`."""
    wait: bool = True
    patience: int = 300
    """How many seconds Helm waits for the objects, and for each hook."""
    placeholders: Mapping[str, str] = field(default_factory=dict)
    """Texts in the values, each with the text that replaces it."""
    restarts_on: Mapping[str, SecretValue] = field(default_factory=dict)
    """Named values whose change restarts the chart's pods, as a change of a secret value does."""
    prerequisites: Callable[[Objects, list[Manifest]], Sequence[Applied]] = lambda *_: ()
    """Creates the objects that the release needs first, given the chart's objects and hooks."""


@dataclass(frozen=True)
class InstalledRelease:
    """The Helm release that `install_release` returns."""

    objects: list[Manifest]
    """The chart's objects, without hooks.

    Empty in plain Pulumi, where the chart is not rendered.
    """
    _cluster: Cluster
    _resource: pulumi.CustomResource | None = None

    def live(self, manifest: Manifest) -> pulumi.Output[Live]:
        """Return the live version of one of the chart's objects, once the release is installed."""

        def read() -> Any:
            api = api_for(self._cluster.kubeconfig)
            current = api.get(api.path(*identity(manifest)))
            if pulumi.runtime.is_dry_run() and not is_subset(manifest, current):
                return pulumi.output.UNKNOWN
            return current or manifest

        if self._resource is None:
            return pulumi.Output.from_input(cast(Any, pulumi.output.UNKNOWN))
        return self._resource.id.apply(lambda _: asyncio.to_thread(read))


def install_release(ctx: Context[Any], place: Placement, release: HelmRelease) -> InstalledRelease:
    """Install or upgrade a Helm release. The unit must be declared with `tools=["helm"]`."""
    values = _release_values(release)
    refuse_inexact_numbers(values, "`values`")
    secrets = {secret.reveal() for secret in release.secret_values.values()}
    _mark_sensitive(ctx, sensitive_values(values, ()))  # Helm's errors may quote these values.
    objects = Objects(ctx, place.cluster)
    if ctx.is_offline:
        # `render` and `simulate` show the chart's objects in place of the release.
        crds, manifests = _render_chart(ctx, place, release, values)
        release.prerequisites(objects, manifests)
        chart_objects = [*crds, *filterfalse(_is_hook, manifests)]
        for manifest in chart_objects:
            fields = map_leaves(with_secrets_marked(manifest, secrets), as_input)
            pulumi.CustomResource(*resource_of(manifest), fields)
        return InstalledRelease(chart_objects, place.cluster)
    resource_name = f"{place.namespace}/{release.name}"
    claim = ReleaseClaim(
        key=release_key(place.cluster.id, place.namespace, release.name),
        label=f"Release {resource_name}",
        resource=f"{_RELEASE_TYPE}::{resource_name}",
        is_container=True,
        kubeconfig=place.cluster.kubeconfig,
        namespace=place.namespace,
        name=release.name,
        secret_paths=[
            path_text(path) for path, value in leaves_by_path(values) if isinstance(value, Secret)
        ],
    )
    crds, manifests = _render_chart(ctx, place, release, values) if ctx.owner else ([], [])
    first = release.prerequisites(objects, manifests)
    restart = _restart_checksum(ctx, release, claim)
    shown = restart if isinstance(restart, str) else "(known after apply)"
    manifests = [
        manifest if _is_hook(manifest) else with_checksum(manifest, shown) for manifest in manifests
    ]
    sensitive = sensitive_values(revealed(values), manifests)
    _mark_sensitive(ctx, sensitive)
    parts = [
        claim.part(manifest, declared=with_secrets_marked(manifest, secrets | sensitive))
        for manifest in filterfalse(_is_hook, manifests)
    ]
    # Only a release that this instance owns is upgraded. Any other release is installed over.
    is_deployed = claim.key in ctx.previous_claims
    if is_deployed:
        _mark_sensitive(ctx, claim.sensitive_values())  # A plan also shows the old values.
    is_upgrade = is_deployed and not claim.observe().has_failed
    hooks = list(filter(_is_hook, manifests))
    skips_hooks = bool(hooks) and _should_skip_hooks(ctx.flags, claim, is_deployed=is_deployed)
    if skips_hooks:
        ctx.warn(f"the chart's hooks do not run{_HOOK_HINTS.get(ctx.flags.operation, '')}")
    recreated = [
        label_of(hook)
        for hook in hooks
        if not skips_hooks and _hook_loses_data(objects.api, hook, is_upgrade=is_upgrade)
    ]
    for new_claim in (claim.model_copy(update={"replaces_data": recreated}), *parts):
        ctx.claim(new_claim)
    if ctx.owner and place.cluster.kubeconfig.is_issued:
        _check_and_upgrade_crds(ctx, objects.api, crds, manifests, is_upgrade=is_upgrade)
    as_input_value = partial(_as_input, sensitive if ctx.owner else None)
    settings = {
        "name": release.name,
        "namespace": place.namespace,
        **_chart_settings(release, null_paths(values)),
        "values": map_leaves(without_null_keys(values), as_input_value),
        "postrender": when_known(
            lambda known: write_script(_FILES, known) if known else None, restart
        ),
        # Otherwise older providers drop empty lists, which must override a chart's defaults.
        "allowNullValues": True,
        # Without values, Helm would otherwise reuse the previous values.
        "resetValues": True,
        # Allows an install over a failed release. A change of this setting is ignored below.
        "replace": bool(ctx.owner) or None,
        "timeout": release.patience,
        "description": _description(ctx.owner, release.chart, claim, parts) or None,
        "skipAwait": not (release.wait and objects.waits),
        "maxHistory": 10,
        # The provider has one name for `--no-hooks` in an install, and another in an upgrade.
        "disableWebhooks": skips_hooks or None,
        "disableCRDHooks": skips_hooks or None,
    }
    options = objects.options(*first).merge(pulumi.ResourceOptions(ignore_changes=["replace"]))
    resource = pulumi.CustomResource(_RELEASE_TYPE, resource_name, present(settings), options)
    if ctx.owner and not pulumi.runtime.is_dry_run():
        lifecycle = lifecycle_annotation(ctx, holds_data=True)
        resource.id.apply(lambda _: claim.annotate(lifecycle))
    return InstalledRelease(list(filterfalse(_is_hook, manifests)), place.cluster, resource)


def _is_hook(manifest: Manifest) -> bool:
    return "helm.sh/hook" in annotations_of(manifest)


def _hook_loses_data(api: Api, hook: Manifest, *, is_upgrade: bool) -> bool:
    """Whether running the Helm hook would delete an existing object that holds data.

    By default, Helm deletes a hook's old object before it creates the new object.
    """
    annotations = annotations_of(hook)
    operation = "upgrade" if is_upgrade else "install"
    policy = annotations.get("helm.sh/hook-delete-policy") or "before-hook-creation"
    is_recreated = operation in annotations["helm.sh/hook"] and "before-hook-creation" in policy
    may_hold_data = is_data(hook) or hook["kind"] in CONTAINER_KINDS
    return is_recreated and may_hold_data and bool(api.get(api.path(*identity(hook))))


def _restart_checksum(ctx: Context[Any], release: HelmRelease, claim: ReleaseClaim) -> Late[str]:
    """Return the checksum for the chart's pods, or an empty string if the pods need none.

    Without wires, the pods get no checksum until a secret value changes. Until then, the objects
    are exactly those of the chart, and an adoption restarts nothing.
    """
    secrets = {secret.reveal() for secret in release.secret_values.values()}
    is_deployed = claim.key in ctx.previous_claims
    if release.restarts_on or (secrets and is_deployed and claim.needs_checksum(secrets)):
        return secret_checksum(ctx, {**release.restarts_on, **release.secret_values})
    return ""


def _check_and_upgrade_crds(
    ctx: Context[Any],
    api: Api,
    crds: list[Manifest],
    manifests: list[Manifest],
    *,
    is_upgrade: bool,
) -> None:
    """In a preview, try the chart's objects on the server. In a run, upgrade the chart's CRDs."""
    # An older CRD could make the server drop fields from existing objects.
    upgrades = is_upgrade and ctx.flags.operation != "rollback"
    outdated = outdated_crds(api, filter(_is_crd, crds)) if upgrades else []
    for crd in outdated:
        ctx.warn(f"the release also upgrades {label_of(crd)}")
        if not pulumi.runtime.is_dry_run():
            api.apply(api.path(*identity(crd)), crd, HELM_MANAGER)
    if pulumi.runtime.is_dry_run():
        # A CRD may change before its custom resources are applied.
        crds_change = getattr(ctx.inputs, "after", None) or any(map(_is_crd, outdated + manifests))
        tried = (
            manifest
            for manifest in filterfalse(_is_hook, manifests)
            if not (crds_change and is_custom(manifest["apiVersion"]))
        )
        refuse_invalid_objects(api, tried)


def _is_crd(manifest: Manifest) -> bool:
    return bool(manifest["kind"] == "CustomResourceDefinition")


def _chart_settings(release: HelmRelease, nulls: list[ValuePath]) -> dict[str, Any]:
    """Return the provider's settings that locate the chart, or its copy if there are nulls."""
    if not nulls:
        repository = release.repository and {"repo": release.repository}
        return {
            "chart": str(release.chart),
            "version": release.version,
            "repositoryOpts": repository,
        }
    # The provider compares only the path, so the path must change with the chart and the nulls.
    origin = None if isinstance(release.chart, Path) else (release.chart, release.repository)
    copy = _FILES / f"{release.name}-{_digest([json.dumps([origin, nulls]).encode()])}.tgz"
    _FILES.mkdir(exist_ok=True)
    with TemporaryDirectory() as folder:
        archive = release.chart
        if not (isinstance(archive, Path) and archive.is_file()):
            verb = "package" if isinstance(archive, Path) else "pull"
            _read_chart(release, verb, f"--destination={folder}")
            [archive] = Path(folder).iterdir()
        write_chart_with_nulls(archive, nulls, copy)
    return {"chart": str(copy)}


def _render_chart(
    ctx: Context[Any], place: Placement, release: HelmRelease, values: Tree
) -> tuple[list[Manifest], list[Manifest]]:
    """Return the objects of the chart's `crds` folders, and those of its templates and hooks."""
    can_query = place.cluster.kubeconfig.is_issued and not ctx.is_offline
    settings = {
        "namespace": place.namespace,
        "repo": release.repository,
        "version": release.version,
        "kube-version": place.cluster.version,
        "values": "-",
    }
    flags = [f"--{flag}={value}" for flag, value in settings.items() if value]
    flags += _cluster_flags(place, release.name) if can_query else []
    command = ["helm", "template", "--include-crds", *flags, "--", release.name, str(release.chart)]
    done = subprocess.run(
        command,
        input=json.dumps(revealed(values), ensure_ascii=False),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        message = done.stderr.rpartition("Error: ")[2].partition("\nUse --debug")[0].strip()
        # The chart may `lookup` an object that an earlier instance has not created yet.
        error = Deferred if getattr(ctx.inputs, "after", None) or not can_query else StackwireError
        raise error(f"Helm cannot render the chart: {message}", "Check the chart and its values.")
    api = None if ctx.is_offline else api_for(place.cluster.kubeconfig)
    found = re.search(r"(?m)^# Source: \S*/templates/", done.stdout)
    boundary = found.start() if found else len(done.stdout)
    crds, templates = (
        list(parse_chart_objects(text, place.namespace, api))
        for text in (done.stdout[:boundary], done.stdout[boundary:])
    )
    return crds, templates


def _cluster_flags(place: Placement, name: str) -> list[str]:
    """Return the `helm template` flags that let templates query the cluster.

    They provide the served kinds, the `lookup` function and `.Release.IsUpgrade`.
    """
    api = api_for(place.cluster.kubeconfig)
    served = {
        form
        for version, resource in served_kinds(api)
        for form in (version, f"{version}/{resource['kind']}")
    }
    flags = ["--dry-run=server", f"--kubeconfig={place.cluster.kubeconfig.name}"]
    flags += [f"--api-versions={api_version}" for api_version in sorted(served)]
    if any(revision.has_succeeded for revision in revisions_of(api, place.namespace, name)):
        flags.append("--is-upgrade")
    return flags


def _release_values(release: HelmRelease) -> dict[str, Any]:
    """Return the release's merged Helm values, with each secret inserted at its path."""
    given = reduce(merged, [*map(read_values, release.values_files), dict(release.values)])
    replace = partial(_with_placeholders_replaced, release.placeholders)
    values: dict[str, Any] = map_leaves(given, replace)
    defaults = cache(partial(_chart_defaults, release))
    for text, secret in release.secret_values.items():
        path = parse_path(text)
        is_given = len(path) == 1 or has_value_at(values, path)
        known = values if is_given else merged(defaults(), values)
        values = with_value_at(values, resolved_path(known, path), secret, known)
    return values


def _with_placeholders_replaced(placeholders: Mapping[str, str], leaf: Any) -> Any:
    for placeholder, text in placeholders.items() if isinstance(leaf, str) else ():
        leaf = leaf.replace(placeholder, text)
    return leaf


def _read_chart(release: HelmRelease, *words: str) -> str:
    """Run a Helm command on the release's chart, and return the command's output."""
    settings = {"repo": release.repository, "version": release.version}
    flags = [f"--{flag}={value}" for flag, value in settings.items() if value]
    command = ["helm", *words, *flags, "--", str(release.chart)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        message = done.stderr.rpartition("Error: ")[2].strip()
        raise StackwireError(f"Helm cannot read the chart: {message}", "Check the chart.")
    return done.stdout


def _chart_defaults(release: HelmRelease) -> dict[str, Any]:
    nodes = parse(_read_chart(release, "show", "values"), [], last_key_wins=True)
    defaults = as_kubectl_reads(nodes[0], keeps_nulls=True) if nodes else None
    return defaults if isinstance(defaults, dict) else {}


def _should_skip_hooks(flags: RunFlags, claim: ReleaseClaim, *, is_deployed: bool) -> bool:
    """Whether to skip the chart's hooks, because the user has not asked for a new deployment.

    That is so in an adoption, a rollback, a rotation and a run of an unchanged instance.
    """
    if flags.rerun or flags.recreate:
        return False
    if not is_deployed:
        return flags.adopt and claim.ownership("") is Ownership.FOREIGN
    return flags.operation in ("rollback", "rotate") or flags.is_unchanged


def _mark_sensitive(ctx: Context[Any], values: Iterable[str]) -> None:
    for value in values:
        ctx.mark_sensitive(value)


def _as_input(sensitive: set[str] | None, leaf: Any) -> Any:
    """Convert a Helm value to a Pulumi input, as a secret if it is in `sensitive`.

    `sensitive` is None if the chart was not rendered. Every value is then treated as secret.
    """
    if type(leaf) in (str, int, float) and (sensitive is None or str(leaf) in sensitive):
        return pulumi.Output.secret(leaf)
    return as_input(leaf)


def _description(owner: str, chart: Path | str, claim: ReleaseClaim, parts: list[PartClaim]) -> str:
    """Return the release's description: the ownership marker, and digests of a local chart.

    The provider compares only a chart's version, and without the digests would miss an edit to a
    local chart.
    """
    if not isinstance(chart, Path):
        return owner
    files = list(files_under(chart)) if chart.is_dir() else [chart]
    content_digest = _digest(file.name.encode() + file.read_bytes() for file in files)
    if not owner:
        return content_digest
    path_digest = _digest(bytes(file.relative_to(chart)) for file in files)
    return description_to_apply(
        f"{owner} {content_digest} {path_digest}", partial(claim.is_as_installed, parts=parts)
    )


def _digest(pieces: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()[:16]
