"""Puts the values of the arg `inline_secrets` into a manifest."""

import re
from collections.abc import Mapping
from typing import Any

import pulumi

from stackwire import Secret
from stackwire.contract.secret import LEFT_OUT
from stackwire.kit.placement import placeholder
from stackwire.values.tree import map_leaves
from stackwire_units.kit.k8s.job_runs import JobPlan
from stackwire_units.kit.k8s.manifests import Manifest


def with_inline_secrets(job: JobPlan, secrets: Mapping[str, Secret]) -> Manifest:
    """Return the planned manifest, in which each text with a secret is marked for Pulumi."""
    # Where secrets are not read, as in a plain `render`, the placeholders stay.
    values = {placeholder(name): it.reveal() for name, it in secrets.items()}
    values = {text: value for text, value in values.items() if value != LEFT_OUT}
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
