import hashlib
import json
from collections.abc import Callable, Collection, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import pulumi

from stackwire import Context, Credential, Ownership, Secret
from stackwire._detailed_claim import DetailedClaim, Standing
from stackwire._files import files_under
from stackwire._tree import leaves, map_leaves
from stackwire.k8s import HelmReleaseUnit, Namespaced
from stackwire_units.k8s.access.api import api_for
from stackwire_units.k8s.helm import records
from stackwire_units.k8s.helm.chart_objects import objects_in, with_secrets_marked
from stackwire_units.k8s.helm.parts import PartClaim, hooks_of
from stackwire_units.k8s.helm.template import chart_of, rendered
from stackwire_units.k8s.identity import claim_fields, cluster_in, key_of, release_key, resource_of
from stackwire_units.k8s.manifests.manifest import Manifest, merged, present, refuse_inexact_numbers
from stackwire_units.k8s.objects import Objects
from stackwire_units.k8s.place import Place

_TYPE = "kubernetes:helm.sh/v3:Release"


class ReleaseClaim(DetailedClaim):
    """A Helm release, whose parts are its chart's objects. Stored state names this class by its module and name."""

    kubeconfig: Credential
    namespace: str
    name: str
    secret_paths: list[str] | None = None
    """Which of its values are secret. State from 0.1.0 does not say, and then all count as secret."""

    def ownership(self, owner: str) -> Ownership:
        if not (revisions := self._revisions()):
            return Ownership.ABSENT
        mark = records.mark_in(revisions)
        # A release that has only ever failed bears no mark. The engine takes it for ours only if the state claims it.
        is_unmarked_attempt = not mark and not any(each.has_succeeded for each in revisions)
        return Ownership.OURS if mark == owner or is_unmarked_attempt else Ownership.FOREIGN

    def standing(self) -> Standing | None:
        if not (revisions := self._revisions()):
            return None
        # An upgrade would skip the hooks of the install that never was.
        is_installed = any(each.has_succeeded for each in revisions) and not revisions[
            -1
        ].status.startswith("uninstall")
        return Standing(has_failed=not is_installed)

    def parts(self) -> list[PartClaim]:
        parts: dict[str, PartClaim] = {}
        for revision in records.in_force(self._revisions()):
            secrets = list(self._secrets_in(revision.release.get("config") or {}))
            for hook in hooks_of(revision):
                parts |= {
                    part.key: part for part in map(self.part, self._objects(hook["manifest"]))
                }
            for manifest in self._objects(revision.release.get("manifest", "")):
                part = self.part(manifest, applied=with_secrets_marked(manifest, secrets))
                parts[part.key] = part
        return list(parts.values())

    def part(self, manifest: Manifest, **fields: Any) -> PartClaim:
        named = claim_fields(cluster_in(self.key), manifest)
        return PartClaim(**named, part_of=self.key, kubeconfig=self.kubeconfig, **fields)

    def spare(self, keys: Collection[str]) -> None:
        """Helm deletes only what its record lists."""
        for revision in records.in_force(self._revisions()):
            listed = list(self._objects(revision.release.get("manifest", "")))
            kept = [each for each in listed if key_of(cluster_in(self.key), each) not in keys]
            if kept != listed:
                revision.rewrite(
                    manifest="".join(
                        f"---\n{json.dumps(each, ensure_ascii=False)}\n" for each in kept
                    )
                )

    def remove(self) -> None:
        for part in self.parts():
            part.delete()
        for revision in self._revisions():
            revision.drop()

    def prepare(self, *, is_recorded: bool) -> None:
        """Helm refuses to go on from a pending revision."""
        for revision in self._revisions():
            if revision.status.startswith("pending"):
                revision.drop()
        if not is_recorded:
            self.take_over()

    def take_over(self) -> None:
        """The provider can only install a release that it has no record of, and Helm allows that after a failure."""
        for latest in self._revisions()[-1:]:
            if latest.status != "failed":
                latest.rewrite(info=latest.release["info"] | {"status": "failed"})

    def _revisions(self) -> list[records.Revision]:
        return records.revisions_of(api_for(self.kubeconfig), self.namespace, self.name)

    def _objects(self, text: str) -> Iterator[Manifest]:
        return objects_in(text, self.namespace, api_for(self.kubeconfig))

    def _secrets_in(self, values: dict[str, Any]) -> Iterator[str]:
        def step(tree: Any, key: str) -> Any:
            return tree.get(key) if isinstance(tree, dict) else None

        paths = self.secret_paths
        secret = (
            values if paths is None else [reduce(step, path.split("."), values) for path in paths]
        )
        return (leaf for leaf in leaves(secret) if isinstance(leaf, str))


def program(ctx: Context[HelmReleaseUnit]) -> HelmReleaseUnit.Outputs:
    args, place = ctx.args, Place.chosen(ctx.args, ctx.inputs)
    name = args.name or ctx.id
    refuse_inexact_numbers(args.values, "`values`")
    if ctx.is_offline:
        _declare_objects(ctx, place, name)
    else:
        _install(ctx, place, name)
    ctx.status("chart", f"{args.chart} {args.version}" if args.chart else str(args.path))
    return HelmReleaseUnit.Outputs(release=Namespaced(**place.located(name)))


def _install(ctx: Context[HelmReleaseUnit], place: Place, name: str) -> None:
    args, objects = ctx.args, Objects(ctx, place.cluster)
    resource_name = f"{place.namespace}/{name}"
    release = ReleaseClaim(
        key=release_key(place.cluster.id, place.namespace, name),
        label=f"Release {resource_name}",
        resource=f"{_TYPE}::{resource_name}",
        holds_data=True,
        kubeconfig=place.cluster.kubeconfig,
        namespace=place.namespace,
        name=name,
        secret_paths=list(args.secret_values),
    )
    ctx.claim(release)
    for manifest in _chart_objects(ctx, place, name) if ctx.owner else ():
        secrets = [secret.reveal() for secret in args.secret_values.values()]
        ctx.claim(release.part(manifest, declared=with_secrets_marked(manifest, secrets)))
    # The provider goes by a chart's version alone, and would miss an edit to a local one.
    content = _digest(Path(chart_of(ctx))) if args.path else ""
    settings = {
        "name": name,
        "namespace": place.namespace,
        "chart": chart_of(ctx),
        "version": args.version,
        "repositoryOpts": args.repository and {"repo": args.repository},
        "values": _values(args, lambda secret: pulumi.Output.secret(secret.reveal())),
        "allowNullValues": True,  # Else the provider drops empty lists, which override a chart's defaults.
        "resetValues": True,  # Given no values, Helm would keep the last ones.
        "replace": bool(ctx.owner)
        or None,  # Installs over a failed release. It is no reason for an upgrade.
        "timeout": args.patience,
        "description": f"{ctx.owner} {content}".strip() or None,
        "skipAwait": not (args.wait and objects.waits),
        "maxHistory": 10,
    }
    pulumi.CustomResource(
        _TYPE, resource_name, present(settings), objects.options(ignore_changes=["replace"])
    )


def _declare_objects(ctx: Context[HelmReleaseUnit], place: Place, name: str) -> None:
    """For `render` and `simulate`: the chart's objects stand for the release."""
    secrets = [secret.reveal() for secret in ctx.args.secret_values.values()]
    for manifest in _chart_objects(ctx, place, name):
        fields = map_leaves(
            with_secrets_marked(manifest, secrets),
            lambda leaf: pulumi.Output.secret(leaf.reveal()) if isinstance(leaf, Secret) else leaf,
        )
        pulumi.CustomResource(*resource_of(manifest), fields)


def _chart_objects(ctx: Context[HelmReleaseUnit], place: Place, name: str) -> Iterator[Manifest]:
    api = None if ctx.is_offline else api_for(place.cluster.kubeconfig)
    return objects_in(
        rendered(ctx, place, name, _values(ctx.args, Secret.reveal)), place.namespace, api
    )


def _values(args: HelmReleaseUnit.Args, as_value: Callable[[Secret], Any]) -> dict[str, Any]:
    values = args.values
    for path, secret in args.secret_values.items():
        nested = as_value(secret)
        for key in reversed(path.split(".")):
            nested = {key: nested}
        values = merged(values, nested)
    return values


def _digest(chart: Path) -> str:
    files = files_under(chart) if chart.is_dir() else [chart]
    return hashlib.sha256(
        b"\0".join(file.name.encode() + file.read_bytes() for file in files)
    ).hexdigest()[:16]
