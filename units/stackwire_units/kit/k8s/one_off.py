"""Keeps a rollback from running a Job: what it did at that revision has been done already."""

import hashlib
import json
from typing import Any, NamedTuple

import pulumi

from stackwire import Context, Secret
from stackwire.contract.context import earlier_claim, occasion_of
from stackwire.values.tree import leaves
from stackwire_units.kit.k8s.access.api import api_for
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.identity import HELD_ANNOTATION, label_of
from stackwire_units.kit.k8s.manifests import Manifest, is_within, merged
from stackwire_units.kit.k8s.waits.pods import container_statuses
from stackwire_units.kit.k8s.waits.watch import condition

_REMEDY = "`rollback --rerun` runs it as that revision has it"


class JobToApply(NamedTuple):
    manifest: Manifest
    in_place_of: str = ""
    """The digest of the declared Job, if `manifest` is a completed one that stays instead."""


def without_a_rerun(ctx: Context[Any], job: Manifest, key: str) -> JobToApply:
    """Return what to apply for a Job.

    In a rollback, one that has completed, or is at work, stays as it is. Any other is made
    suspended. A completed one goes on staying, until the declared Job changes.
    """
    occasion = occasion_of(ctx)
    earlier = earlier_claim(ctx, key)
    claim = earlier if isinstance(earlier, ObjectClaim) else None
    if occasion.repeats_no_work:
        return _on_the_way_back(ctx, job, claim)
    if occasion.redoes_work or occasion.is_recreated or not (claim and claim.applied):
        return JobToApply(job)
    has_stayed = claim.in_place_of and claim.in_place_of == _digest(job)
    if has_stayed and (claim.may_expire() or claim.look()):
        return JobToApply(claim.applied, claim.in_place_of)
    return JobToApply(job)


def _on_the_way_back(ctx: Context[Any], job: Manifest, claim: ObjectClaim | None) -> JobToApply:
    has_completed = bool(claim and _has_completed(claim))
    if claim and claim.applied and (has_completed or _is_at_work(claim)):
        earlier = claim.applied["spec"]
        if not (is_within(job["spec"], earlier) and is_within(earlier, job["spec"])):
            ctx.warn(f"{label_of(job)} has run since, and what it did is not undone; {_REMEDY}")
        # A secret in the state is encrypted, and so cannot be declared again from there.
        if not any(isinstance(leaf, Secret) for leaf in leaves(claim.applied)):
            # One that is at work may yet fail, and must not be what a later run makes again.
            return JobToApply(claim.applied, _digest(job) if has_completed else "")
    ctx.warn(f"{label_of(job)} is left suspended, so that it does not run again; {_REMEDY}")
    marked = merged(job, {"metadata": {"annotations": {HELD_ANNOTATION: "true"}}})
    return JobToApply(merged(marked, {"spec": {"suspend": True}}))


def _digest(job: Manifest) -> str:
    """Return a Job's digest. It is empty if a value is not known yet, and so may have changed."""
    if any(isinstance(leaf, pulumi.Output) for leaf in leaves(job)):
        return ""
    return hashlib.sha256(json.dumps(job, sort_keys=True, default=str).encode()).hexdigest()


def _has_completed(claim: ObjectClaim) -> bool:
    job = claim.look()
    # Its claim still stands, so if it is gone, its TTL has removed it.
    return job is None or condition(job, "Complete").get("status") == "True"


def _is_at_work(claim: ObjectClaim) -> bool:
    """Whether any container of a Job runs, or the Job has just ended and gone."""
    job = claim.look()
    if job is None:
        return True
    selector = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
    pods = api_for(claim.kubeconfig).items(
        f"/api/v1/namespaces/{claim.namespace}/pods", labelSelector=selector
    )
    return any(
        "running" in each.get("state", {}) for pod in pods for each in container_statuses(pod)
    )
