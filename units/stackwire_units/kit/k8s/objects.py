"""Turns Kubernetes manifests into Pulumi resources, each with a claim by the instance."""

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
from stackwire.kit.manifests import is_custom
from stackwire.kit.names import CLUSTER_WIDE_KINDS
from stackwire.kit.placement import InlineSecretArgs, MarkedArgs, patched, placeholder
from stackwire.values.redaction import leaking_annotations, without_manifest_copies
from stackwire.values.tree import leaves, map_leaves, null_paths
from stackwire_units.kit.k8s.api import Api, Conflict, Live, Rejected, api_for
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.dry_run import DryRun, DryRunResult, UpdateMethod
from stackwire_units.kit.k8s.job_runs import JobPlan, job_digest, plan_job
from stackwire_units.kit.k8s.manifests import (
    FIELD_MANAGER,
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
from stackwire_units.kit.k8s.secret_data import checksum, checksum_key_annotation
from stackwire_units.kit.k8s.sensitive import plain_values_in
from stackwire_units.kit.k8s.volume_moves import VolumeClaim
from stackwire_units.kit.k8s.waits import Watch, wait_for_object

# For these kinds, `skipAwait` makes the provider skip the wait for deletion as well as the wait for
# readiness. A `waitFor` condition that is always true skips only the wait for readiness.
_SLOW_TO_DELETE = {"Namespace", "Pod", "Deployment", "StatefulSet", "DaemonSet", "Job"}
_NULLS_ANNOTATION = "stackwire/nulls"
"""Changes with a custom resource's null fields, whose change the provider would not notice."""
_SERVER_SET_METADATA = (
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "generation",
    "managedFields",
)


@dataclass(frozen=True)
class Applied:
    """An object that `Objects` has declared.

    Pass it to a later call to create that object after it.
    """

    resource: pulumi.CustomResource
    manifest: Manifest
    _watch: Callable[[], Watch]

    def live(self, wait: Callable[[Watch], Live] = Watch.read) -> pulumi.Output[Live]:
        """Run `wait` after the object is applied, and return the live object as a Pulumi output.

        The instance is not done until the wait ends. A preview does not wait, and its result is
        known only if the object will not change.
        """

        async def observe(manifest: Manifest) -> Any:
            if not pulumi.runtime.is_dry_run():
                return await asyncio.to_thread(wait, self._watch())
            # A dry run returns made-up IP addresses, so the current object is read instead.
            watch = self._watch()
            current = await asyncio.to_thread(watch.api.get, watch.path)
            return current if is_subset(manifest, current) else pulumi.output.UNKNOWN

        return resolved_manifest(self.manifest, self.resource.id).apply(observe)


class Objects:
    """Creates an instance's Kubernetes objects in one cluster. A program needs only one `Objects`.

    Each object gets a claim, so it is planned, protected, adopted and recovered like the objects of
    built-in units. `marks` are the unit's args, which provide labels, annotations and a patch.
    """

    def __init__(
        self, ctx: Context[Any], cluster: Cluster, marks: MarkedArgs | None = None
    ) -> None:
        self.ctx = ctx
        self.cluster = cluster
        self._marks = marks or MarkedArgs()
        self._labels = self._marks.labels
        self._inline_secrets = marks.inline_secrets if isinstance(marks, InlineSecretArgs) else {}
        self._prerequisites: tuple[pulumi.Output[Any], ...] = ()
        self._keeps = False
        self._provider = cluster_provider(ctx, cluster, ctx.id)

    @property
    def api(self) -> Api:
        """The client for the cluster's API."""
        return api_for(self.cluster.kubeconfig)

    @property
    def waits(self) -> bool:
        """Whether the cluster runs pods and controllers.

        If not, a readiness wait would never end.
        """
        return self.cluster.quirks.runs_pods

    def marked_by(self, marks: MarkedArgs) -> Self:
        """Return a copy of this `Objects` that takes labels, annotations and patch from `marks`."""
        part = copy(self)
        part._marks = marks
        part._labels = self._labels | marks.labels
        return part

    def after(self, step: pulumi.Output[Any]) -> Self:
        """Return a copy of this `Objects` that creates objects only after `step` resolves."""
        later = copy(self)
        later._prerequisites = (*self._prerequisites, step)
        return later

    def keeping(self, keeps: bool = True) -> Self:
        """Return a copy of this `Objects` whose objects are not deleted with the instance.

        A later run takes the kept objects back.
        """
        keeping = copy(self)
        keeping._keeps = keeps
        return keeping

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
        """Create the unit's main object, which gets the user's annotations and patch.

        Set `brings_its_kind` if the same instance installs the object's CRD. `holds_data` says
        whether deleting the object loses data. By default, that is assumed for volumes and custom
        resources.
        """
        return self._make(self.customised(manifest), after, brings_its_kind, holds_data)

    def apply(self, manifest: Manifest, *after: Applied | pulumi.Output[Any] | None) -> Applied:
        """Create or update an object, by default in the cluster's default namespace."""
        metadata = present({"labels": self._labels})
        if not manifest["metadata"].get("namespace") and self.is_namespaced(manifest):
            metadata["namespace"] = self.cluster.namespace
        return self._make(merged(manifest, {"metadata": metadata}), after)

    def has_made(self, manifest: Manifest) -> bool:
        """Whether the instance created this object in an earlier run, and still owns it."""
        return key_of(self.cluster.id, manifest) in self.ctx.previous_claims

    def is_namespaced(self, manifest: Manifest) -> bool:
        """Whether the manifest's kind is namespaced."""
        if self.ctx.is_offline:
            return manifest["kind"] not in CLUSTER_WIDE_KINDS
        return bool(self.api.resource(manifest["apiVersion"], manifest["kind"])["namespaced"])

    def options(self, *after: Applied | pulumi.Output[Any] | None) -> pulumi.ResourceOptions:
        """Return options that put a raw Pulumi resource in this cluster.

        They add no object claim.
        """
        resources = [dependency.resource for dependency in after if isinstance(dependency, Applied)]
        steps = [
            dependency
            for dependency in (*self._prerequisites, *after)
            if isinstance(dependency, pulumi.Output)
        ]
        depends_on = pulumi.Output.all(*steps).apply(lambda _: resources) if steps else resources
        return pulumi.ResourceOptions(
            provider=self._provider,
            parent=self.ctx.parent,
            depends_on=depends_on,
            retain_on_delete=self._keeps or None,
        )

    def watch(self, manifest: Manifest) -> Watch:
        """Return a `Watch` that polls the manifest's object. The cluster must be reachable."""
        path = self.api.path(*identity(manifest))
        return Watch(self.api, path, self.ctx.progress, _on_long_wait=self.ctx.release_slot)

    def finish_with(
        self, applied: Applied, wait: Callable[[Watch], Live], *, in_engine: bool = False
    ) -> None:
        """Make `wait` a readiness wait: the instance is done when the wait on this object ends.

        Use this instead of `Applied.live` when nothing in the program depends on the result.
        `in_engine` is passed to `Context.wait_until_ready`.
        """
        if self.ctx.owner:
            self.ctx.wait_until_ready(
                partial(wait_for_object, self.cluster.kubeconfig, identity(applied.manifest), wait),
                in_engine=in_engine,
            )
        else:
            applied.live(wait)  # In plain Pulumi, no engine can run the wait.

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
            remedy = (
                "Put the secret in a Kubernetes Secret with `secret_manifest`, and refer to "
                "that Secret."
            )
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
        if nulls := is_custom(claim.api_version) and null_paths(manifest.get("spec")):
            annotations[_NULLS_ANNOTATION] = checksum({"paths": repr(nulls)})
        marked = merged({"metadata": {"annotations": annotations}}, manifest)
        options = self.options(*after)
        outcome = None
        if self.ctx.owner:
            outcome = self._with_dry_run(claim, manifest, after, job.deletes_first)
            marked = merged(
                marked,
                {
                    "metadata": {
                        "annotations": {OWNER_ANNOTATION: outcome.apply(self._owner_or_unknown)}
                    }
                },
            )
            options = options.merge(self._options_in_a_graph(claim, job))
        if self._inline_secrets:
            # kubectl leaves a copy of the object in an annotation.
            options = options.merge(pulumi.ResourceOptions(additional_secret_outputs=["metadata"]))
        resource = pulumi.CustomResource(resource_type, resource_name, marked, options)
        if outcome is not None and pulumi.runtime.is_dry_run():
            # In a preview, only an object that is to be updated in place has an id.
            pulumi.Output.all(outcome, resource.id).apply(
                lambda both: self._refuse_if_immutable(claim, both[0])
            )
        elif nulls and self.ctx.owner:
            self._apply_with_nulls(marked, resource)
        return Applied(resource, manifest, lambda: self.watch(manifest))

    def _apply_with_nulls(self, manifest: Manifest, resource: pulumi.CustomResource) -> None:
        """Apply a custom resource again after the provider, which drops null fields."""

        def apply(declared: Manifest) -> None:
            path = self.api.path(*identity(declared))
            # An apply is refused for a null in a typed field, whereas a patch drops such a null.
            nulls = null_paths({"spec": declared["spec"]})
            additions = [{"op": "add", "path": _pointer(null), "value": None} for null in nulls]
            for null in set(nulls) - set(null_paths(self.api.try_edit(path, additions))):
                parent: Any = declared
                for step in null[:-1]:
                    parent = parent[step]
                del parent[null[-1]]
            self.api.apply(path, declared, FIELD_MANAGER)

        applied = resolved_manifest(manifest, resource.id)
        _: pulumi.Output[None] = applied.apply(lambda known: asyncio.to_thread(apply, known))

    def _previous_claim(self, claim: ObjectClaim) -> ObjectClaim:
        earlier = self.ctx.previous_claims.get(claim.key)
        return earlier if isinstance(earlier, ObjectClaim) else claim

    def _options_in_a_graph(self, claim: ObjectClaim, job: JobPlan) -> pulumi.ResourceOptions:
        if claim.kind == "Secret":
            # The provider stores all live metadata in the state, and any tool may have copied the
            # Secret's values there.
            return pulumi.ResourceOptions(additional_secret_outputs=["metadata"])
        if job.ignored_fields:
            return pulumi.ResourceOptions(ignore_changes=list(job.ignored_fields))
        if claim.is_job and claim.key in self.ctx.previous_claims and claim.look() is None:
            return pulumi.ResourceOptions(replace_on_changes=["*"], delete_before_replace=True)
        return pulumi.ResourceOptions()

    def _with_dry_run(
        self, claim: ObjectClaim, manifest: Manifest, after: tuple[Any, ...], deletes_first: bool
    ) -> pulumi.Output[DryRunResult]:
        """In a preview, predict with dry runs how the object can be updated.

        In a real run, wait for the object's dependencies, and then prepare the object for the
        apply.
        """
        is_preview = pulumi.runtime.is_dry_run()

        def run_dry_run(declared: Manifest) -> DryRunResult:
            dry_run = DryRun(
                self.api,
                with_encoded_data(declared),
                self.ctx.owner,
                self._previous_claim(claim).applied,
            )
            if is_preview:
                return (
                    DryRunResult(UpdateMethod.AFTER_CLEARING_FIELDS)
                    if deletes_first
                    else self._predict(claim, dry_run)
                )
            if deletes_first:
                claim.remove_and_wait(self.ctx.progress)
            if claim.brings_its_kind:
                dry_run.wait_for_kind()
            dry_run.prepare_apply()
            return DryRunResult(UpdateMethod.IN_PLACE)

        awaited = () if is_preview else (*self._prerequisites, *after)
        first = [
            dependency.resource.id if isinstance(dependency, Applied) else dependency
            for dependency in awaited
        ]
        ready = _without_dependencies(resolved_manifest(manifest, *first))
        return ready.apply(lambda declared: asyncio.to_thread(run_dry_run, declared))

    def _predict(self, claim: ObjectClaim, dry_run: DryRun) -> DryRunResult:
        try:
            return (
                dry_run.predict()
                if self.cluster.kubeconfig.is_issued
                else DryRunResult(UpdateMethod.IN_PLACE)
            )
        except Deferred:
            return DryRunResult(UpdateMethod.IN_PLACE)  # The object's CRD is not installed yet.
        except Conflict:
            # The object has changed between two dry runs, so only the real run can decide.
            return DryRunResult(UpdateMethod.AFTER_CLEARING_FIELDS)
        except Rejected as refusal:
            if claim.brings_its_kind and claim.look():
                return DryRunResult(
                    UpdateMethod.AFTER_CLEARING_FIELDS
                )  # The current CRD rejects the object, but the run updates the CRD first.
            if is_custom(claim.api_version) and getattr(self.ctx.inputs, "after", None):
                # An earlier instance may update the object's CRD.
                raise Deferred(refusal.cause, refusal.remedy) from None
            raise

    def _owner_or_unknown(self, outcome: DryRunResult) -> Any:
        """Return the ownership marker, or an unknown value if a plain apply would be rejected.

        An unknown value makes the provider skip its own dry run, which would fail.
        """
        return self.ctx.owner if outcome.method is UpdateMethod.IN_PLACE else pulumi.output.UNKNOWN

    def _refuse_if_immutable(self, claim: ObjectClaim, outcome: DryRunResult) -> None:
        if outcome.method is UpdateMethod.RECREATE:
            remedy = (
                "Undo the change, or delete and recreate the instance's objects with --recreate."
            )
            if isinstance(self.ctx.claims[claim.key], VolumeClaim):
                remedy = f"To keep the files, add `--move-data {self.ctx.name}`. {remedy}"
            raise StackwireError(
                f"{claim.label} cannot be changed in place: {outcome.refusal}", remedy
            )


def _pointer(path: tuple[str | int, ...]) -> str:
    return "".join(f"/{str(step).replace('~', '~0').replace('/', '~1')}" for step in path)


def resolved_manifest(manifest: Manifest, *awaited: Any) -> pulumi.Output[Manifest]:
    """Return the manifest as one Pulumi output, which resolves after its values and `awaited`.

    The result is not marked as secret, so values derived from it must not contain its secrets.
    Never pass the result to `Output.all`, which creates an output for each field and takes seconds
    for a large CRD.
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


def as_declared(saved: Manifest) -> Manifest:
    """Prepare a saved manifest for applying: drop server-set metadata, and mark Secret values.

    The values of a Secret become Pulumi secrets.
    """
    manifest = (
        _with_secrets_marked(without_manifest_copies(saved)) if saved["kind"] == "Secret" else saved
    )
    if manifest["kind"] == "CustomResourceDefinition":
        manifest = _with_bounds_as_floats(manifest)
    metadata = {
        key: value for key, value in manifest["metadata"].items() if key not in _SERVER_SET_METADATA
    }
    if "uid" in saved["metadata"]:
        # The references name the owners at the time of export. If those are gone, the cluster would
        # garbage-collect the object at once.
        metadata.pop("ownerReferences", None)
    return manifest | {"metadata": metadata}


def _with_inline_secrets(job: JobPlan, secrets: Mapping[str, Secret]) -> Manifest:
    """Return the manifest with the placeholders of `inline_secrets` replaced by Pulumi secrets."""
    # Where secrets are not read, as in a plain `render`, the placeholders stay.
    values = {placeholder(name): secret.reveal() for name, secret in secrets.items()}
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
        # An unchanged Job's spec may be copied from the cluster, and then contains the secret
        # values.
        manifest["spec"] = manifest["spec"] | {
            "template": pulumi.Output.secret(manifest["spec"]["template"])
        }
    return manifest


def _secret_keys(manifest: Manifest) -> list[str] | None:
    """Return a Secret's keys. None for any other object, or if the keys are not known yet."""
    parts = [manifest.get(name) or {} for name in ("data", "stringData")]
    is_secret = (manifest["apiVersion"], manifest["kind"]) == ("v1", "Secret")
    if is_secret and all(isinstance(part, dict) for part in parts):
        return sorted(key for part in parts for key in part)
    return None


def _without_dependencies(output: pulumi.Output[Any]) -> pulumi.Output[Any]:
    """Return the output without its resource dependencies.

    Pulumi replaces an object along with any resource that one of the object's fields depends on.
    """
    return pulumi.Output(set(), output.future(), output.is_known(), output.is_secret())


def _provider_annotations(kind: str, *, forced: bool) -> dict[str, str]:
    settings = {"pulumi.com/skipAwait": "true"}
    if kind in _SLOW_TO_DELETE:
        settings = {"pulumi.com/waitFor": "jsonpath={.metadata.name}"}
    if forced:
        settings |= FORCE_APPLY_ANNOTATIONS
    return settings


def _with_bounds_as_floats(node: Any) -> Any:
    """Convert a CRD schema's huge `minimum` and `maximum` values to floats, which Pulumi can send.

    The API server stores these bounds as floats, so no precision is lost.
    """
    if isinstance(node, list):
        return list(map(_with_bounds_as_floats, node))
    if not isinstance(node, dict):
        return node
    bounds = (key for key in ("minimum", "maximum") if isinstance(node.get(key), int))
    huge = {key: float(node[key]) for key in bounds if abs(node[key]) > 2**53}
    return {key: _with_bounds_as_floats(value) for key, value in node.items()} | huge


def _with_secrets_marked(secret: Manifest) -> Manifest:
    parts = secret.keys() & {"data", "stringData"}
    for part in parts:
        # The API server's error would quote the secret value.
        if not isinstance(secret[part], dict) or not all(
            isinstance(value, str) for value in secret[part].values()
        ):
            cause = f"a value in the {part} of the Secret {secret['metadata']['name']} is not text"
            raise Invalid(cause, "Put each value in quotes.")
    values = {part: pulumi.Output.secret(secret[part]) for part in parts}
    annotations = {
        name: pulumi.Output.secret(annotations_of(secret)[name])
        for name in leaking_annotations(secret)
    }
    return merged(secret | values, {"metadata": present({"annotations": annotations})})
