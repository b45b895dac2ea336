"""The thin Pulumi layer: a manifest becomes a resource, claimed as the instance's own."""

import asyncio
import re
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pulumi

from stackwire import Context, Deferred, Invalid, Secret, StackwireError
from stackwire.contract.late import refuse_stringified_outputs
from stackwire.contract.secret import SECRET_PLACEHOLDER
from stackwire.k8s import Cluster
from stackwire.kit.names import CLUSTER_WIDE_KINDS
from stackwire.kit.placement import InlineSecretArgs, MarkedArgs, patched, placeholder
from stackwire.values.redaction import leaking_annotations, without_manifest_copies
from stackwire.values.tree import leaves, map_leaves
from stackwire_units.kit.k8s.api import Api, Conflict, Live, Rejected, api_for, is_custom
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.dry_run import DryRun, DryRunResult, UpdateMethod
from stackwire_units.kit.k8s.job_runs import JobPlan, job_digest, plan_job
from stackwire_units.kit.k8s.manifests import (
    OWNER_ANNOTATION,
    Manifest,
    annotations_of,
    claim_fields,
    identity,
    is_subset,
    key_of,
    label_of,
    lifecycle_annotation,
    merged,
    present,
    refuse_inexact_numbers,
    resource_of,
    with_encoded_data,
)
from stackwire_units.kit.k8s.provider import FORCE_APPLY_ANNOTATIONS, cluster_provider
from stackwire_units.kit.k8s.secret_data import checksum_key_annotation
from stackwire_units.kit.k8s.sensitive import plain_values_in
from stackwire_units.kit.k8s.volume_moves import VolumeClaim
from stackwire_units.kit.k8s.waits import Watch, wait_for_object

# MERGED stackwire_units.kit.k8s.inline_secrets: Puts the values of the arg `inline_secrets` into a manifest.


def _with_inline_secrets(job: JobPlan, secrets: Mapping[str, Secret]) -> Manifest:
    """Return the planned manifest, in which each text with a secret is marked for Pulumi."""
    # Where secrets are not read, as in a plain `render`, the placeholders stay.
    values = {placeholder(name): it.reveal() for name, it in secrets.items()}
    values = {text: value for text, value in values.items() if value != SECRET_PLACEHOLDER}
    if not values:
        return job.manifest
    placeholders = re.compile("|".join(map(re.escape, values)))

    def filled(leaf: Any) -> Any:
        if isinstance(leaf, pulumi.Output):
            return leaf.apply(filled)
        if not (isinstance(leaf, str) and placeholders.search(leaf)):
            return leaf
        return pulumi.Output.secret(placeholders.sub(lambda found: values[found[0]], leaf))

    manifest: Manifest = map_leaves(job.manifest, filled)
    if job.ignored_fields:
        # The spec of a Job that stays may be the cluster's copy, which has the values in it.
        manifest["spec"] = manifest["spec"] | {
            "template": pulumi.Output.secret(manifest["spec"]["template"])
        }
    return manifest


# MERGED stackwire_units.kit.k8s.objects: The thin Pulumi layer: a manifest becomes a resource, claimed as the instance's own.


# For these kinds the provider skips the wait for deletion along with the wait for readiness. A
# condition that is always true skips only the second.
_SLOW_TO_DELETE = {"Namespace", "Pod", "Deployment", "StatefulSet", "DaemonSet", "Job"}


@dataclass(frozen=True)
class Applied:
    """An object that `Objects` makes. Pass it to a later call to make that one wait for it."""

    resource: pulumi.CustomResource
    manifest: Manifest
    _watch: Callable[[], Watch]

    def live(self, wait: Callable[[Watch], Live] = Watch.read) -> pulumi.Output[Live]:
        """Return the object as the cluster has it once the wait is over.

        The instance is not done until then. A preview does not wait: there the result is known
        only if the object will not change.
        """

        async def observe(manifest: Manifest) -> Any:
            if not pulumi.runtime.is_dry_run():
                return await asyncio.to_thread(wait, self._watch())
            # A dry run invents addresses, so its answer is never used.
            watch = self._watch()
            current = await asyncio.to_thread(watch.api.get, watch.path)
            return current if is_subset(manifest, current) else pulumi.output.UNKNOWN

        return resolved_manifest(self.manifest, self.resource.id).apply(observe)


class Objects:
    """Makes an instance's objects in one cluster. A program needs just one.

    Each object is claimed, and so is planned, guarded, adopted and recovered as the built-in units'
    are. `marks` are the unit's args, for their labels, annotations and patch.
    """

    def __init__(
        self, ctx: Context[Any], cluster: Cluster, marks: MarkedArgs | None = None
    ) -> None:
        self.ctx = ctx
        self.cluster = cluster
        self._marks = marks or MarkedArgs()
        self._labels = self._marks.labels
        self._inline_secrets = marks.inline_secrets if isinstance(marks, InlineSecretArgs) else {}
        self._first: tuple[pulumi.Output[Any], ...] = ()
        self._keeps = False
        self._provider = cluster_provider(ctx, cluster, ctx.id)

    @property
    def api(self) -> Api:
        """The cluster's API."""
        return api_for(self.cluster.kubeconfig)

    @property
    def waits(self) -> bool:
        """Whether the cluster runs pods and controllers. If not, a wait would never end."""
        return self.cluster.quirks.runs_pods

    def marked_by(self, marks: MarkedArgs) -> Self:
        """Return a copy that takes its labels, annotations and patch from these args."""
        part = copy(self)
        part._marks = marks
        part._labels = self._labels | marks.labels
        return part

    def after(self, step: pulumi.Output[Any]) -> Self:
        """Return a copy whose objects all wait for that step."""
        later = copy(self)
        later._first = (*self._first, step)
        return later

    def keeping(self, keeps: bool = True) -> Self:
        """Return a copy whose objects outlast the instance. A later run takes them back."""
        keeper = copy(self)
        keeper._keeps = keeps
        return keeper

    def customised(self, manifest: Manifest) -> Manifest:
        """Return the manifest with the user's labels, annotations and patch."""
        metadata = present({"labels": self._labels, "annotations": self._marks.annotations})
        return dict(patched(merged(manifest, {"metadata": metadata}), self._marks.patch))

    def main(
        self,
        manifest: Manifest,
        *after: Applied | pulumi.Output[Any] | None,
        brings_its_kind: bool = False,
        holds_data: bool | None = None,
    ) -> Applied:
        """Make the object that the user's annotations and patch are for.

        `brings_its_kind` says that the same instance installs the object's CRD. `holds_data` says
        whether the object is data. By default, volumes and custom resources are.
        """
        return self._make(self.customised(manifest), after, brings_its_kind, holds_data)

    def apply(self, manifest: Manifest, *after: Applied | pulumi.Output[Any] | None) -> Applied:
        """Make an object, by default in the cluster's namespace."""
        metadata = present({"labels": self._labels})
        if not manifest["metadata"].get("namespace") and self.is_namespaced(manifest):
            metadata["namespace"] = self.cluster.namespace
        return self._make(merged(manifest, {"metadata": metadata}), after)

    def has_made(self, manifest: Manifest) -> bool:
        """Whether the instance made this object in an earlier run, and it is still its own."""
        return key_of(self.cluster.id, manifest) in self.ctx.previous_claims

    def is_namespaced(self, manifest: Manifest) -> bool:
        """Whether objects of the manifest's kind lie in a namespace."""
        if self.ctx.is_offline:
            return manifest["kind"] not in CLUSTER_WIDE_KINDS
        return bool(self.api.resource(manifest["apiVersion"], manifest["kind"])["namespaced"])

    def options(self, *after: Applied | pulumi.Output[Any] | None) -> pulumi.ResourceOptions:
        """Return the options that put a raw Pulumi resource in this cluster. It gets no claim."""
        resources = [each.resource for each in after if isinstance(each, Applied)]
        steps = [each for each in (*self._first, *after) if isinstance(each, pulumi.Output)]
        depends_on = pulumi.Output.all(*steps).apply(lambda _: resources) if steps else resources
        return pulumi.ResourceOptions(
            provider=self._provider,
            parent=self.ctx.parent,
            depends_on=depends_on,
            retain_on_delete=self._keeps or None,
        )

    def watch(self, manifest: Manifest) -> Watch:
        """Return a watch on the object that the manifest names. It needs the cluster."""
        path = self.api.path(*identity(manifest))
        return Watch(self.api, path, self.ctx.progress, _on_long_wait=self.ctx.release_slot)

    def finish_with(self, applied: Applied, wait: Callable[[Watch], Live]) -> None:
        """Like `Applied.live`, for a wait that nothing in the program comes after."""
        if self.ctx.owner:
            self.ctx.wait_until_ready(
                partial(wait_for_object, self.cluster.kubeconfig, identity(applied.manifest), wait)
            )
        else:
            applied.live(wait)  # In plain Pulumi there is no engine to take the wait over.

    def _make(
        self,
        manifest: Manifest,
        after: tuple[Any, ...],
        brings_its_kind: bool = False,
        holds_data: bool | None = None,
    ) -> Applied:
        refuse_inexact_numbers(manifest, label_of(manifest))
        refuse_stringified_outputs(leaves(manifest))
        if any(isinstance(leaf, Secret) for leaf in leaves(manifest)):
            remedy = "Put it in a Secret with `secret_manifest`, and refer to that."
            raise StackwireError(f"the unit puts a secret into {label_of(manifest)}", remedy)
        for value in plain_values_in(manifest):
            self.ctx.mark_sensitive(value)
        resource_type, resource_name = resource_of(manifest)
        claim = ObjectClaim(
            **claim_fields(self.cluster.id, manifest, holds_data=holds_data),
            resource=f"{resource_type}::{resource_name}",
            kubeconfig=self.cluster.kubeconfig,
            brings_its_kind=brings_its_kind,
            is_kept=self._keeps,
            secret_keys=_secret_keys(manifest),
        )
        job = JobPlan(manifest)
        if claim.is_job:
            job = plan_job(self.ctx, manifest, claim)
            fields = {"digest": job_digest(manifest), "in_place_of": job.in_place_of}
            claim = claim.model_copy(update=fields)
        manifest = _with_inline_secrets(job, self._inline_secrets)
        self.ctx.claim(claim)
        annotations: dict[str, Any] = _provider_annotations(claim.kind, forced=bool(self.ctx.owner))
        annotations |= lifecycle_annotation(
            self.ctx, holds_data=claim.holds_data, is_kept=claim.is_kept
        )
        if claim.kind == "Secret" and self.ctx.owner:
            annotations |= checksum_key_annotation(self.ctx)
        marked = merged({"metadata": {"annotations": annotations}}, manifest)
        options = self.options(*after)
        verdict = None
        if self.ctx.owner:
            verdict = self._rehearsed(claim, manifest, after, job.deletes_first)
            marked = merged(
                marked, {"metadata": {"annotations": {OWNER_ANNOTATION: verdict.apply(self._mark)}}}
            )
            options = options.merge(self._options_in_a_graph(claim, job))
        if self._inline_secrets:
            # kubectl leaves a copy of the object in an annotation.
            options = options.merge(pulumi.ResourceOptions(additional_secret_outputs=["metadata"]))
        resource = pulumi.CustomResource(resource_type, resource_name, marked, options)
        if verdict is not None and pulumi.runtime.is_dry_run():
            # In a preview, only an object that is to be updated in place has an id.
            pulumi.Output.all(verdict, resource.id).apply(
                lambda both: self._refuse_if_only_anew(claim, both[0])
            )
        return Applied(resource, manifest, lambda: self.watch(manifest))

    def _earlier(self, claim: ObjectClaim) -> ObjectClaim:
        earlier = self.ctx.previous_claims.get(claim.key)
        return earlier if isinstance(earlier, ObjectClaim) else claim

    def _options_in_a_graph(self, claim: ObjectClaim, job: JobPlan) -> pulumi.ResourceOptions:
        if claim.kind == "Secret":
            # The provider stores all of the live metadata, where any tool may have left a copy of
            # the values.
            return pulumi.ResourceOptions(additional_secret_outputs=["metadata"])
        if job.ignored_fields:
            return pulumi.ResourceOptions(ignore_changes=list(job.ignored_fields))
        if claim.is_job and claim.key in self.ctx.previous_claims and claim.look() is None:
            return pulumi.ResourceOptions(replace_on_changes=["*"], delete_before_replace=True)
        return pulumi.ResourceOptions()

    def _rehearsed(
        self, claim: ObjectClaim, manifest: Manifest, after: tuple[Any, ...], deletes_first: bool
    ) -> pulumi.Output[DryRunResult]:
        """Rehearse an object's change.

        In a run, also clear the way, once all that comes before the object is there.
        """
        is_preview = pulumi.runtime.is_dry_run()

        def rehearse(declared: Manifest) -> DryRunResult:
            rehearsal = DryRun(
                self.api, with_encoded_data(declared), self.ctx.owner, self._earlier(claim).applied
            )
            if is_preview:
                return (
                    DryRunResult(UpdateMethod.AFTER_CLEARING_FIELDS)
                    if deletes_first
                    else self._foreseen(claim, rehearsal)
                )
            if deletes_first:
                claim.remove_and_wait(self.ctx.progress)
            if claim.brings_its_kind:
                rehearsal.wait_for_kind()
            rehearsal.prepare_apply()
            return DryRunResult(UpdateMethod.IN_PLACE)

        awaited = () if is_preview else (*self._first, *after)
        first = [each.resource.id if isinstance(each, Applied) else each for each in awaited]
        ready = _without_dependencies(resolved_manifest(manifest, *first))
        return ready.apply(lambda declared: asyncio.to_thread(rehearse, declared))

    def _foreseen(self, claim: ObjectClaim, rehearsal: DryRun) -> DryRunResult:
        try:
            return (
                rehearsal.predict()
                if self.cluster.kubeconfig.is_issued
                else DryRunResult(UpdateMethod.IN_PLACE)
            )
        except Deferred:
            return DryRunResult(UpdateMethod.IN_PLACE)  # Its CRD is yet to come.
        except Conflict:
            # It has changed between two dry runs, and only the run can tell.
            return DryRunResult(UpdateMethod.AFTER_CLEARING_FIELDS)
        except Rejected as refusal:
            if claim.brings_its_kind and claim.look():
                return DryRunResult(
                    UpdateMethod.AFTER_CLEARING_FIELDS
                )  # By the CRD as it is now, which is applied first.
            if is_custom(claim.api_version) and getattr(self.ctx.inputs, "after", None):
                # An earlier instance may change its CRD.
                raise Deferred(refusal.cause, refusal.remedy) from None
            raise

    def _mark(self, verdict: DryRunResult) -> Any:
        """Return the owner's mark, or an unknown value.

        That has the provider skip its own dry run, which would fail.
        """
        return self.ctx.owner if verdict.way is UpdateMethod.IN_PLACE else pulumi.output.UNKNOWN

    def _refuse_if_only_anew(self, claim: ObjectClaim, verdict: DryRunResult) -> None:
        if verdict.way is UpdateMethod.RECREATE:
            remedy = "Undo the change, or have the instance made anew with --recreate."
            if isinstance(self.ctx.claims[claim.key], VolumeClaim):
                remedy = f"To keep the files, add `--move-data {self.ctx.name}`. {remedy}"
            raise StackwireError(
                f"{claim.label} cannot be changed in place: {verdict.refusal}", remedy
            )


def _secret_keys(manifest: Manifest) -> list[str] | None:
    """Return a Secret's keys. None for any other object, or if the keys are not known yet."""
    parts = [manifest.get(name) or {} for name in ("data", "stringData")]
    is_secret = (manifest["apiVersion"], manifest["kind"]) == ("v1", "Secret")
    if is_secret and all(isinstance(part, dict) for part in parts):
        return sorted(key for part in parts for key in part)
    return None


def _without_dependencies(output: pulumi.Output[Any]) -> pulumi.Output[Any]:
    """Return an output that Pulumi takes to come from no resource.

    It replaces an object along with any that one of its fields was computed from.
    """
    return pulumi.Output(set(), output.future(), output.is_known(), output.is_secret())


def resolved_manifest(manifest: Manifest, *awaited: Any) -> pulumi.Output[Manifest]:
    """Return the manifest once its late values have come, and the awaited ones.

    What is derived from it must not hold its secrets. Never hand it to `Output.all`, which would
    make an output of each of its fields: that takes seconds for a large CRD.
    """

    def filled(values: list[Any]) -> Any:
        remaining = iter(values)
        return map_leaves(
            manifest, lambda leaf: next(remaining) if isinstance(leaf, pulumi.Output) else leaf
        )

    late = [leaf for leaf in leaves(manifest) if isinstance(leaf, pulumi.Output)]
    return pulumi.Output.unsecret(pulumi.Output.all(None, *late, *awaited)).apply(
        lambda values: filled(values[1:])
    )


def _provider_annotations(kind: str, *, forced: bool) -> dict[str, str]:
    settings = {"pulumi.com/skipAwait": "true"}
    if kind in _SLOW_TO_DELETE:
        settings = {"pulumi.com/waitFor": "jsonpath={.metadata.name}"}
    if forced:
        settings |= FORCE_APPLY_ANNOTATIONS
    return settings


# MERGED stackwire_units.kit.k8s.exports: Makes manifests that people have saved fit to be applied.


_SERVER_SET_METADATA = (
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "generation",
    "managedFields",
)


def as_declared(saved: Manifest) -> Manifest:
    """Return a manifest without what `kubectl get` adds, and with a Secret's values marked."""
    manifest = (
        _with_secrets_marked(without_manifest_copies(saved)) if saved["kind"] == "Secret" else saved
    )
    if manifest["kind"] == "CustomResourceDefinition":
        manifest = _with_bounds_as_floats(manifest)
    metadata = {
        key: each for key, each in manifest["metadata"].items() if key not in _SERVER_SET_METADATA
    }
    if "uid" in saved["metadata"]:
        # They name the owners that it had then. With those gone, the cluster would delete it at
        # once.
        metadata.pop("ownerReferences", None)
    return manifest | {"metadata": metadata}


def _with_bounds_as_floats(node: Any) -> Any:
    """The server keeps a schema's bounds as floats, so a huge one loses nothing by Pulumi."""
    if isinstance(node, list):
        return list(map(_with_bounds_as_floats, node))
    if not isinstance(node, dict):
        return node
    bounds = (key for key in ("minimum", "maximum") if isinstance(node.get(key), int))
    huge = {key: float(node[key]) for key in bounds if abs(node[key]) > 2**53}
    return {key: _with_bounds_as_floats(each) for key, each in node.items()} | huge


def _with_secrets_marked(secret: Manifest) -> Manifest:
    parts = secret.keys() & {"data", "stringData"}
    for part in parts:
        # The server would quote the value in its refusal.
        if not isinstance(secret[part], dict) or not all(
            isinstance(each, str) for each in secret[part].values()
        ):
            cause = f"a value in the {part} of the Secret {secret['metadata']['name']} is not text"
            raise Invalid(cause, "Put each value in quotes.")
    values = {part: pulumi.Output.secret(secret[part]) for part in parts}
    annotations = {
        name: pulumi.Output.secret(annotations_of(secret)[name])
        for name in leaking_annotations(secret)
    }
    return merged(secret | values, {"metadata": present({"annotations": annotations})})
