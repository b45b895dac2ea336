"""Pulumi's Kubernetes provider, as Stackwire sets it up."""

from typing import Any

import pulumi

from stackwire import Context, Credential
from stackwire.k8s import Cluster
from stackwire_units.kit.k8s.identity import FIELD_MANAGER

OWN_FIELDS = {"pulumi.com/patchForce": "true", "pulumi.com/patchFieldManager": FIELD_MANAGER}
"""The annotations by which what a graph declares wins over anyone's edits."""


def cluster_provider(ctx: Context[Any], cluster: Cluster, name: str) -> pulumi.ProviderResource:
    settings = {
        "kubeconfig": _kubeconfig_setting(ctx, cluster.kubeconfig),
        "clusterIdentifier": cluster.id,
        "enableServerSideApply": "true",
        "enableConfigMapMutable": "true",
        "enableSecretMutable": "true",
        "deleteUnreachable": "false",
        # In a graph, claims decide what may be taken over, alike for every version of the provider.
        "upsertExistingObjects": "true" if ctx.owner else "false",
    }
    options = pulumi.ResourceOptions(parent=ctx.parent)
    return pulumi.ProviderResource("kubernetes", name, settings, options)


def _kubeconfig_setting(ctx: Context[Any], credential: Credential) -> Any:
    if not credential.is_issued:
        # The provider then contacts no cluster.
        return pulumi.Output.from_input(pulumi.output.UNKNOWN)
    # In a graph the credential is a file, and stays out of the state.
    return credential.name if ctx.owner else pulumi.Output.secret(credential.read())
