"""Decides whether a Kubernetes Job runs. A Job never runs as a side effect of another change."""

import hashlib
import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any

import pulumi

from stackwire import Context, Secret, StackwireError
from stackwire.migrations.markers import old_job_digests
from stackwire.values.tree import leaves
from stackwire_units.kit.k8s.api import Live, api_for
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.manifests import (
    HELD_ANNOTATION,
    Manifest,
    annotations_of,
    is_subset,
    merged,
)
from stackwire_units.kit.k8s.waits import condition, container_statuses

_DIGESTS_ANNOTATION = "stackwire/stands-for"
"""The annotation with the digests of the declared Jobs that a live Job counts as having run.

After an adoption, or a handover from another instance, the state does not have these digests.
"""
_CHECKSUM_ANNOTATION = "stackwire/checksum"
_MUTABLE_FIELDS = (
    "activeDeadlineSeconds",
    "backoffLimit",
    "parallelism",
    "suspend",
    "ttlSecondsAfterFinished",
)
_GENERATED_LABELS = ("controller-uid", "job-name")


@dataclass(frozen=True)
class JobPlan:
    """The manifest to apply for a declared Kubernetes Job, and how Pulumi must apply it."""

    manifest: Manifest
    in_place_of: str = ""
    """The declared Job's digest, if `manifest` is a different Job that counts as having run it."""
    ignored_fields: tuple[str, ...] = ()
    """The fields whose changes Pulumi must ignore."""
    deletes_first: bool = False
    """Whether the live Job must be deleted first, because it is not in Pulumi's state."""


def plan_job(ctx: Context[Any], declared: Manifest, claim: ObjectClaim) -> JobPlan:
    """Decide what to apply for a declared Job.

    The Job runs only if it is new or changed, is requested with a flag, or is retried after a
    failure.
    """
    if not ctx.owner or ctx.flags.recreate:
        return JobPlan(_with_digests(declared, declared) if ctx.owner else declared)
    previous = ctx.previous_claims.get(claim.key)
    live = claim.look() if claim.kubeconfig.is_issued else None
    job = _JobPlanner(
        ctx, declared, claim, previous if isinstance(previous, ObjectClaim) else None, live
    )
    return job.plan()


@dataclass(frozen=True)
class _JobPlanner:
    ctx: Context[Any]
    declared: Manifest
    claim: ObjectClaim
    previous: ObjectClaim | None
    live: Live | None

    def plan(self) -> JobPlan:
        flags = self.ctx.flags
        if flags.rerun:
            return self._run_again()
        if flags.operation == "rollback":
            return self._roll_back()
        if flags.adopt and not self.previous:
            return self._adopt()
        if self._has_failed and flags.operation == "run":
            return self._run()
        if self.live and not self.previous:
            # Another instance has handed the Job over.
            digest = job_digest(self.declared) if flags.operation == "run" else ""
            is_same = (digest or job_digest(self.declared, args_only=True)) in self._live_digests
            if self._live_digests and not is_same:
                return replace(self._run(), deletes_first=True)
            return self._keep_existing()
        if self._is_done_already:
            return self._keep_existing()
        if flags.operation != "rotate":
            return self._run()
        if job_digest(self.declared, args_only=True) not in self._args_digests:
            raise StackwireError(
                f"{self.claim.label} has changes that have not run, and a rotation runs no Job",
                "Run the graph first, and then rotate.",
            )
        return self._keep_existing()

    def _run(self) -> JobPlan:
        return JobPlan(_with_digests(self.declared, self.declared), deletes_first=self._has_failed)

    def _run_again(self) -> JobPlan:
        """Run the declared Job again. A new annotation makes Pulumi replace an identical Job."""
        template = {"metadata": {"annotations": {"stackwire/run": token_hex(4)}}}
        job = merged(_with_digests(self.declared, self.declared), {"spec": {"template": template}})
        return JobPlan(job, job_digest(self.declared), deletes_first=self._has_failed)

    def _roll_back(self) -> JobPlan:
        remedy = "`rollback --rerun` runs the target revision's Job"
        if not self.previous or self._has_failed or self._cannot_start:
            self.ctx.warn(f"{self.claim.label} is left suspended, and does not run; {remedy}")
            return self._suspend()
        if not self._is_done_already:
            self.ctx.warn(
                f"{self.claim.label} has run since the target revision, and its effects are not "
                f"undone; {remedy}"
            )
        return self._keep_existing()

    def _adopt(self) -> JobPlan:
        label = self.claim.label
        if not self.live:
            self.ctx.warn(
                f"{label} is created suspended, because an adoption runs no Job; `--recreate` "
                "runs it"
            )
            return self._suspend()
        digests = self._live_digests
        if digests and job_digest(self.declared, args_only=True) not in digests:
            self.ctx.warn(
                f"{label} has changes, but an adoption runs no Job; the next run will run it"
            )
            self.ctx.rerun_after(datetime.now(UTC))
            return JobPlan(self._existing, ignored_fields=("spec",))
        return self._keep_existing()

    def _suspend(self) -> JobPlan:
        held = {"metadata": {"annotations": {HELD_ANNOTATION: "true"}}, "spec": {"suspend": True}}
        job = merged(_with_digests(self.declared, self.declared), held)
        return JobPlan(job, job_digest(self.declared), deletes_first=self._has_failed)

    def _keep_existing(self) -> JobPlan:
        """Plan no new run: keep the existing Job, or the record of a finished and deleted Job."""
        if self._has_failed:
            self.ctx.warn(f"{self.claim.label} has failed, and only a plain `run-graph` retries it")
        existing = self._existing
        is_held = HELD_ANNOTATION in annotations_of(existing)
        is_declared = self._is_as_applied and not is_held
        if self.live and is_declared:
            # Mutable fields are updated in place.
            return JobPlan(_with_digests(self.declared, self.declared))
        ignored = ("spec",) if self.live else ("spec", "metadata")
        in_place_of = "" if is_declared else job_digest(self.declared)
        return JobPlan(_with_digests(existing, self.declared), in_place_of, ignored)

    @property
    def _applied(self) -> Manifest | None:
        return self.previous.applied if self.previous else None

    @property
    def _existing(self) -> Manifest:
        """A manifest with the declared Job's metadata and the previously applied Job's spec."""
        applied = self._applied
        # A secret in the state is encrypted, so such a spec cannot be applied again from the state.
        if applied and not any(isinstance(leaf, Secret) for leaf in leaves(applied)):
            job = applied
        else:
            job = _without_generated_fields(self.live) if self.live else self.declared
        names = annotations_of(job).keys() & {HELD_ANNOTATION, _DIGESTS_ANNOTATION}
        metadata = {"annotations": {name: annotations_of(job)[name] for name in names}}
        return merged(self.declared, {"metadata": metadata}) | {"spec": job["spec"]}

    @property
    def _live_digests(self) -> list[str]:
        annotation: str = (
            annotations_of(self.live).get(_DIGESTS_ANNOTATION, "") if self.live else ""
        )
        return annotation.split()

    @property
    def _args_digests(self) -> list[str]:
        if not self.previous:
            return []
        existing = self._existing
        annotation: str = annotations_of(existing).get(_DIGESTS_ANNOTATION, "")
        return [job_digest(existing, args_only=True), *annotation.split()]

    @property
    def _is_as_applied(self) -> bool:
        declared = _immutable_spec(self.declared)
        if self._applied and any(isinstance(leaf, Secret) for leaf in leaves(self._applied)):
            # A spec with `inline_secrets` is encrypted in the state, so only digests can be
            # compared.
            annotation = annotations_of(self._applied).get(_DIGESTS_ANNOTATION, "")
            is_copied = self.previous and self.previous.in_place_of
            return not is_copied and annotation.split()[-1:] == [job_digest(self.declared)]
        applied = self._applied and _immutable_spec(self._applied)
        return bool(applied and is_subset(declared, applied) and is_subset(applied, declared))

    @property
    def _is_done_already(self) -> bool:
        covered_digest = self.previous.in_place_of if self.previous else ""
        digest = job_digest(self.declared)
        is_covered = (
            covered_digest
            and digest
            and covered_digest in (digest, *old_job_digests(self.declared))
        )
        return bool(is_covered or self._is_as_applied)

    @property
    def _has_failed(self) -> bool:
        return bool(self.live and condition(self.live, "Failed").get("status") == "True")

    @property
    def _cannot_start(self) -> bool:
        """Whether the live Job has neither finished nor started a container."""
        live = self.live
        if not live or live.get("status", {}).get("succeeded"):
            return False
        pods = api_for(self.claim.kubeconfig).items(
            f"/api/v1/namespaces/{self.claim.namespace}/pods",
            labelSelector=f"batch.kubernetes.io/controller-uid={live['metadata']['uid']}",
        )
        states = (
            container.get("state", {}) for pod in pods for container in container_statuses(pod)
        )
        return not any(state.keys() & {"running", "terminated"} for state in states)


def _with_digests(job: Manifest, declared: Manifest) -> Manifest:
    """Return the Job, annotated with the digests of the declared Job that it counts as."""
    first = annotations_of(job).get(_DIGESTS_ANNOTATION, "").split()[:1]
    latest = [job_digest(declared, args_only=True), job_digest(declared)]
    digests = " ".join(dict.fromkeys([*first, *latest]))
    return merged(job, {"metadata": {"annotations": {_DIGESTS_ANNOTATION: digests}}})


def _immutable_spec(job: Manifest) -> Manifest:
    return {name: value for name, value in job["spec"].items() if name not in _MUTABLE_FIELDS}


def job_digest(job: Manifest, *, args_only: bool = False) -> str:
    """Return a digest of the Job's immutable spec fields. Empty if a value is not known yet.

    With `args_only`, the checksum of the Job's config and connections is left out.
    """
    spec = _immutable_spec(job)
    if args_only:
        template = spec.get("template", {})
        annotations = dict(template.get("metadata", {}).get("annotations") or {})
        annotations.pop(_CHECKSUM_ANNOTATION, None)
        spec["template"] = [template.get("spec"), annotations]
    if any(isinstance(leaf, pulumi.Output) for leaf in leaves(spec)):
        return ""
    return hashlib.sha256(json.dumps(spec, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _without_generated_fields(live: Live) -> Manifest:
    """Return a live Job without the selector and the labels that the API server has generated."""
    spec = live["spec"]
    if spec.get("manualSelector"):
        return live
    metadata = spec["template"].get("metadata", {})
    labels = metadata.get("labels", {})
    own = {name: text for name, text in labels.items() if not name.endswith(_GENERATED_LABELS)}
    kept = {name: value for name, value in metadata.items() if value} | {"labels": own}
    rest = {name: value for name, value in spec.items() if name != "selector"}
    return live | {"spec": rest | {"template": spec["template"] | {"metadata": kept}}}
