"""Keeps a rollback from running a Job: what it did at that revision has been done already."""

from typing import Any

from stackwire import Context, Secret
from stackwire.contract.context import earlier_claim
from stackwire.values.tree import leaves
from stackwire_units.kit.k8s.access.api import api_for
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.identity import HELD_ANNOTATION, label_of
from stackwire_units.kit.k8s.manifests import Manifest, is_within, merged
from stackwire_units.kit.k8s.waits.pods import container_statuses
from stackwire_units.kit.k8s.waits.watch import condition


def without_a_rerun(ctx: Context[Any], job: Manifest, key: str) -> Manifest:
    """Return the manifest to apply in place of a Job's.

    One that has completed, or is at work, stays as it is. Any other is made suspended.
    """
    remedy = "`rollback --rerun` runs it as that revision has it"
    claim = earlier_claim(ctx, key)
    if isinstance(claim, ObjectClaim) and claim.applied and _has_run(claim):
        if not is_within(job["spec"], claim.applied["spec"]):
            ctx.warn(f"{label_of(job)} has run since, and what it did is not undone; {remedy}")
        # A secret in the state is encrypted, and so cannot be declared again from there.
        if not any(isinstance(leaf, Secret) for leaf in leaves(claim.applied)):
            return claim.applied
    ctx.warn(f"{label_of(job)} is left suspended, so that it does not run again; {remedy}")
    marked = merged(job, {"metadata": {"annotations": {HELD_ANNOTATION: "true"}}})
    return merged(marked, {"spec": {"suspend": True}})


def _has_run(claim: ObjectClaim) -> bool:
    """Whether a Job has completed, or any container of it is at work."""
    job = claim.look()
    # Its claim still stands, so if it is gone, its TTL has removed it.
    if job is None or condition(job, "Complete").get("status") == "True":
        return True
    selector = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
    pods = api_for(claim.kubeconfig).items(
        f"/api/v1/namespaces/{claim.namespace}/pods", labelSelector=selector
    )
    return any(
        "running" in each.get("state", {}) for pod in pods for each in container_statuses(pod)
    )
