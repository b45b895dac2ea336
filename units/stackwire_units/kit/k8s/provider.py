"""Configures Pulumi's Kubernetes provider, and claims resources made without `Objects`."""

import os
from collections.abc import Mapping
from copy import copy
from typing import Any

import pulumi

from stackwire import Context, Credential, StackwireError
from stackwire.contract.claim import resource_claim
from stackwire.contract.errors import sandbox_violation
from stackwire.contract.late import when_known
from stackwire.contract.model import TYPE_KEY
from stackwire.k8s import Cluster
from stackwire.kit.manifests import is_custom
from stackwire.kit.names import CLUSTER_WIDE_KINDS
from stackwire.values.redaction import is_manifest_copy
from stackwire.values.tree import Tree, from_tree, maps_in
from stackwire_units.kit.k8s.api import api_for
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.manifests import (
    CONTAINER_KINDS,
    FIELD_MANAGER,
    Manifest,
    annotations_of,
    claim_fields,
    is_data,
    lifecycle_annotation,
    owner_mark,
)

FORCE_APPLY_ANNOTATIONS = {
    "pulumi.com/patchForce": "true",
    "pulumi.com/patchFieldManager": FIELD_MANAGER,
}
"""The annotations that make the provider overwrite other managers' edits to declared fields."""
_Args = pulumi.ResourceTransformationArgs
_MAY_INSTALL_CRDS = ("CustomResourceDefinition", "Release", "Chart", "ConfigFile", "ConfigGroup")


def cluster_provider(ctx: Context[Any], cluster: Cluster, name: str) -> pulumi.ProviderResource:
    settings = {
        "kubeconfig": _kubeconfig_setting(ctx, cluster.kubeconfig),
        "clusterIdentifier": cluster.id,
        "enableServerSideApply": "true",
        "enableConfigMapMutable": "true",
        "enableSecretMutable": "true",
        "deleteUnreachable": "false",
        # In a graph, claims decide which objects may be taken over, whatever the provider's
        # version.
        "upsertExistingObjects": "true" if ctx.owner else "false",
    }
    options = pulumi.ResourceOptions(parent=ctx.parent)
    return pulumi.ProviderResource("kubernetes", name, settings, options)


class KubernetesAdapter:
    """Handles Kubernetes resources that name no provider, as those of the typed SDK usually do.

    Each resource is sent to the wired cluster, and gets a claim and an ownership marker, as with
    `Objects`. One adapter serves one run of a program, and `inputs` is the tree of that program's
    inputs.
    """

    def __init__(self, inputs: Tree) -> None:
        clusters = maps_in(inputs, lambda fields: fields.get(TYPE_KEY) == Cluster.entity_type)
        self._clusters = {cluster["id"]: cluster for cluster in clusters}
        self._provider: pulumi.ProviderResource | None = None
        self._may_install_crds = False
        self.has_own_waits = False

    def default_settings(self) -> dict[str, str]:
        if len(self._clusters) != 1:
            return {}
        [cluster] = self._clusters.values()
        return {"kubeconfig": cluster["kubeconfig"].name, "clusterIdentifier": cluster["id"]}

    def admit(self, ctx: Context[Any], resource: _Args) -> Any:
        if isinstance(resource.resource, pulumi.ProviderResource) or self._has_own_provider(
            resource
        ):
            return None
        if len(self._clusters) > 1:
            cause = (
                f"several clusters are wired to {ctx.id}, and its {resource.type_} names no "
                "provider"
            )
            remedy = "Give the resource a provider, or make it through `Objects`."
            raise StackwireError(cause, remedy)
        if not self._clusters:
            if not ctx.owner:
                return None  # In plain Pulumi, users expect the default provider.
            raise StackwireError(
                f"no cluster is wired to {ctx.id}, and its {resource.type_} names no provider",
                "Give the unit an input of the type `Cluster`, and wire a `k8s.existing-cluster`, "
                "which defaults to kubectl's current context. Or give the resource a provider.",
            )
        self.has_own_waits = True
        [wired] = self._clusters.values()
        cluster = from_tree(Cluster, wired)
        self._provider = self._provider or cluster_provider(ctx, cluster, f"{ctx.id}-wired")
        options = resource.opts.merge(pulumi.ResourceOptions(provider=self._provider))
        props = self._claimed(ctx, cluster, resource, options)
        self._may_install_crds |= resource.type_.endswith(_MAY_INSTALL_CRDS)
        return pulumi.ResourceTransformationResult(props, options)

    def confine(self, resource: _Args, credentials: Mapping[str, str]) -> None:
        def checked(kubeconfig: object) -> object:
            allowed = (None, os.environ["KUBECONFIG"], *credentials, *credentials.values())
            if kubeconfig not in allowed:
                raise sandbox_violation(
                    "the unit's Kubernetes provider has a kubeconfig of its own"
                )
            return kubeconfig

        if isinstance(resource.resource, pulumi.ProviderResource):
            settings = _fields_of(resource.props)
            settings["kubeconfig"] = when_known(checked, settings.get("kubeconfig"))

    def _has_own_provider(self, resource: _Args) -> bool:
        """Whether the program has given the resource, or its parent, a provider."""
        options = resource.opts
        inherited = options.parent and options.parent.get_provider(resource.type_)
        named = options.provider or inherited or self._provider
        return bool(options.providers) or named is not self._provider

    def _claimed(
        self, ctx: Context[Any], cluster: Cluster, resource: _Args, options: pulumi.ResourceOptions
    ) -> Any:
        """Claim a resource's object, and add a namespace and annotations to its properties."""
        _, group_version, kind = resource.type_.split(":")
        api_version = group_version.removeprefix("core/")
        is_unmanaged = options.id or options.urn or options.retain_on_delete
        if is_unmanaged or not isinstance(resource.resource, pulumi.CustomResource):
            return resource.props
        props = copy(resource.props or {})
        fields = _fields_of(props)
        is_one_object = not (kind.endswith(("Patch", "List")) or api_version.startswith("helm.sh/"))
        manifest = None
        if is_one_object and not isinstance(fields.get("metadata"), pulumi.Output):
            metadata = dict(_fields_of(fields.get("metadata")))
            fields["metadata"] = metadata
            manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
            self._place(ctx, cluster, manifest)
        if not (manifest and self._has_known_identity(manifest)):
            # The contents of a container with an unknown name cannot be listed, so assume that it
            # holds data.
            is_container = kind in (*CONTAINER_KINDS, "Release")
            holds_data = is_container or (
                is_one_object and is_data({"apiVersion": api_version, "kind": kind})
            )
            ctx.claim(resource_claim(ctx.id, resource.type_, resource.name, holds_data=holds_data))
            return props
        claim = ObjectClaim(
            **claim_fields(cluster.id, manifest),
            resource=f"{resource.type_}::{resource.name}",
            kubeconfig=cluster.kubeconfig,
        )
        ctx.claim(claim)
        if ctx.owner:
            lifecycle = lifecycle_annotation(ctx, holds_data=claim.holds_data)
            _annotate(manifest, FORCE_APPLY_ANNOTATIONS | owner_mark(ctx.owner) | lifecycle)
            if (
                kind == "Secret"
                and cluster.kubeconfig.is_issued
                and _has_values_in_annotations(claim)
            ):
                hidden = options.additional_secret_outputs or ()
                options.additional_secret_outputs = [*hidden, "metadata"]
        return props

    def _place(self, ctx: Context[Any], cluster: Cluster, manifest: Manifest) -> None:
        """Set the cluster's default namespace on a namespaced object that names no namespace."""
        metadata = manifest["metadata"]
        is_namespaced = manifest["kind"] not in CLUSTER_WIDE_KINDS
        if ctx.owner and cluster.kubeconfig.is_issued and not self._may_lack_crd(manifest):
            api = api_for(cluster.kubeconfig)
            is_namespaced = api.resource(manifest["apiVersion"], manifest["kind"])["namespaced"]
        if not is_namespaced:
            metadata.pop("namespace", None)
        elif metadata.get("namespace") is None:
            metadata["namespace"] = cluster.namespace
        if not (cluster.quirks.runs_pods or ctx.is_offline):
            _annotate(manifest, {"pulumi.com/skipAwait": "true"})

    def _has_known_identity(self, manifest: Manifest) -> bool:
        """Whether the object's name, namespace and scope are known before anything is created."""
        metadata = manifest["metadata"]
        names = metadata.get("name"), metadata.get("namespace", "")
        return all(isinstance(name, str) for name in names) and not self._may_lack_crd(manifest)

    def _may_lack_crd(self, manifest: Manifest) -> bool:
        return self._may_install_crds and is_custom(manifest["apiVersion"])


def _kubeconfig_setting(ctx: Context[Any], credential: Credential) -> Any:
    if not credential.is_issued:
        # With an unknown kubeconfig, the provider contacts no cluster.
        return pulumi.Output.from_input(pulumi.output.UNKNOWN)
    # In a graph the credential is a file, and stays out of the state.
    return credential.name if ctx.owner else pulumi.Output.secret(credential.read())


def _fields_of(props: Any) -> dict[str, Any]:
    """Return the mutable fields, not a copy, of a dict or of an SDK args object."""
    if props is None:
        return {}
    return props if isinstance(props, dict) else vars(props)


def _annotate(manifest: Manifest, annotations: dict[str, str]) -> None:
    metadata = manifest["metadata"]
    own = metadata.get("annotations") or {}
    metadata["annotations"] = when_known(lambda known: {**(known or {}), **annotations}, own)


def _has_values_in_annotations(claim: ObjectClaim) -> bool:
    """Whether a tool has copied a Secret's values into its annotations, which Pulumi stores."""
    live = claim.look()
    return bool(
        live and any(is_manifest_copy(*annotation) for annotation in annotations_of(live).items())
    )
