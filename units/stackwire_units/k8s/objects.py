"""The thin Pulumi layer: a manifest becomes a resource, claimed and marked as the instance's own."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import pulumi

from stackwire import Context
from stackwire.k8s import Cluster
from stackwire_units.k8s.access.api import Api, Live, api_for
from stackwire_units.k8s.claim import OWNER_ANNOTATION, ObjectClaim
from stackwire_units.k8s.manifests.manifest import Manifest, merged
from stackwire_units.k8s.waits.watch import Watch

T = TypeVar("T")

_HOLDS_DATA = {"Namespace", "PersistentVolume", "PersistentVolumeClaim", "StatefulSet", "CustomResourceDefinition"}
# The provider skips the wait for their deletion along with the wait for readiness. A condition that is
# always true skips only the second.
_SLOW_TO_DELETE = {"Namespace", "Pod", "Deployment", "StatefulSet", "DaemonSet", "Job"}
# The server rejects a dry run that changes their fixed fields, in words that the provider does not recognise.
_NO_DRY_RUN_OF_REPLACEMENT = {"PersistentVolumeClaim", "StatefulSet", "RoleBinding", "ClusterRoleBinding", "Pod"}


@dataclass(frozen=True)
class Applied:
    resource: pulumi.CustomResource
    manifest: Manifest
    _watch: Callable[[], Watch]

    def live(self, wait: Callable[[Watch], Live] = Watch.read) -> pulumi.Output[Live]:
        """The object as the cluster has it once the wait is over. In a preview, known only if it will not change."""

        async def observe(manifest: Manifest) -> Any:
            if not pulumi.runtime.is_dry_run():
                return await asyncio.to_thread(wait, self._watch())
            # A dry run invents addresses, so its answer is never used.
            current = await asyncio.to_thread(self._watch().read)
            return current if _is_within(manifest, current) else pulumi.output.UNKNOWN

        known = pulumi.Output.unsecret(pulumi.Output.from_input(self.manifest))
        return pulumi.Output.all(known, self.resource.id).apply(lambda values: observe(values[0]))


class Objects:
    """Makes an instance's objects in one cluster."""

    def __init__(self, ctx: Context[Any], cluster: Cluster) -> None:
        self.cluster = cluster
        self._ctx = ctx
        settings = {
            "kubeconfig": cluster.kubeconfig.name,
            "clusterIdentifier": cluster.id,
            "enableServerSideApply": "true",
            "enableConfigMapMutable": "true",
            "enableSecretMutable": "true",
            "deleteUnreachable": "false",
            # Claims decide what may be taken over, alike for every version of the provider.
            "upsertExistingObjects": "true",
        }
        self._provider = pulumi.ProviderResource("kubernetes", "cluster", settings)

    @property
    def api(self) -> Api:
        return api_for(self.cluster.kubeconfig)

    def apply(self, manifest: Manifest, *after: Applied | None) -> Applied:
        api_version, kind, metadata = manifest["apiVersion"], manifest["kind"], manifest["metadata"]
        namespace, name = metadata.get("namespace"), metadata["name"]
        group, _, version = api_version.rpartition("/")
        resource_type = f"kubernetes:{group or 'core'}/{version}:{kind}"
        resource_name = f"{namespace}/{name}" if namespace else name
        self._ctx.claim(
            ObjectClaim(
                key=f"k8s/{self.cluster.id}/{group}/{kind}/{resource_name}",
                label=f"{kind} {resource_name}",
                resource=f"{resource_type}::{resource_name}",
                holds_data=kind in _HOLDS_DATA,
                kubeconfig=self.cluster.kubeconfig,
                api_version=api_version,
                kind=kind,
                namespace=namespace,
                name=name,
            )
        )
        options = pulumi.ResourceOptions(provider=self._provider, depends_on=[each.resource for each in after if each])
        marked = merged({"metadata": {"annotations": _provider_settings(kind)}}, manifest)
        marked = merged(marked, {"metadata": {"annotations": {OWNER_ANNOTATION: self._owner_mark(manifest)}}})
        resource = pulumi.CustomResource(resource_type, resource_name, marked, options)

        def watch() -> Watch:
            return Watch(self.api, self.api.path(api_version, kind, namespace, name), self._ctx.progress)

        return Applied(resource, manifest, watch)

    def _owner_mark(self, manifest: Manifest) -> pulumi.Input[str]:
        """The provider skips its dry run of an object that holds an unknown value. Some changes need that."""
        if manifest["kind"] not in _NO_DRY_RUN_OF_REPLACEMENT or not pulumi.runtime.is_dry_run():
            return self._ctx.owner

        def mark(known: Manifest) -> Any:
            place = known["metadata"].get("namespace"), known["metadata"]["name"]
            live = self.api.get(self.api.path(known["apiVersion"], known["kind"], *place))
            return self._ctx.owner if live is None or _is_within(known, live) else pulumi.output.UNKNOWN

        return pulumi.Output.unsecret(pulumi.Output.from_input(manifest)).apply(mark)


def _provider_settings(kind: str) -> dict[str, str]:
    no_wait = {"pulumi.com/skipAwait": "true"}
    if kind in _SLOW_TO_DELETE:
        no_wait = {"pulumi.com/waitFor": "jsonpath={.metadata.name}"}
    return no_wait | {"pulumi.com/patchForce": "true", "pulumi.com/patchFieldManager": "stackwire"}


def _is_within(declared: Any, live: Any) -> bool:
    if isinstance(declared, dict):
        return isinstance(live, dict) and all(_is_within(item, live.get(key)) for key, item in declared.items())
    if isinstance(declared, list):
        return isinstance(live, list) and len(declared) == len(live) and all(map(_is_within, declared, live))
    return bool(declared == live or (live is None and not declared))
