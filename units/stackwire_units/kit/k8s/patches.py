"""Patches objects that someone else owns, and undoes a patch when its instance drops it."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import pulumi

from stackwire import Claim, Context, Credential, Deferred, Ownership, StackwireError
from stackwire.kit.placement import patched
from stackwire_units.kit.k8s.api import Live, api_for
from stackwire_units.kit.k8s.claim import await_workload, pause_workload, resume_workload
from stackwire_units.kit.k8s.health import LONG_RUNNING_KINDS
from stackwire_units.kit.k8s.managed_fields import with_shared_listeners_handed_over
from stackwire_units.kit.k8s.manifests import (
    Manifest,
    identity,
    is_subset,
    merged,
    projected,
    resource_of,
)
from stackwire_units.kit.k8s.objects import Applied, Objects, resolved_manifest
from stackwire_units.kit.k8s.waits import Watch


class PatchClaim(Claim, type="k8s.patch"):
    """The claim on fields that an instance has patched into someone else's object.

    The claim names no Pulumi resource, so the engine calls `remove` to undo the patch. Pulumi would
    only give up the patched fields, and the server would then delete them, even a container's
    image.
    """

    kubeconfig: Credential
    target: list[str]
    """The patched object's API version, kind, namespace and name."""
    manager: str

    def ownership(self, owner: str) -> Ownership:
        return Ownership.OURS if self._entries(self._live()) else Ownership.ABSENT

    def remove(self) -> None:
        if not (live := self._live()):
            return
        api_version, kind, namespace, name = self.target
        api = api_for(self.kubeconfig)
        bare = {"metadata": {"namespace": namespace, "name": name}}
        fields = merged(_originals(live, self.manager), bare) | {
            "apiVersion": api_version,
            "kind": kind,
        }
        if (entries := with_shared_listeners_handed_over(live, self.manager)) != live["metadata"][
            "managedFields"
        ]:
            change = {
                "managedFields": entries,
                "resourceVersion": live["metadata"]["resourceVersion"],
            }
            api.merge(self._path(), {"metadata": change}, self.manager)
        api.apply(self._path(), fields, self.manager)
        # Leave the restored fields without a manager, so that the object's owner gets no conflict.
        for index in self._entries(self._live()):
            at = f"/metadata/managedFields/{index}"
            api.edit(
                self._path(),
                [
                    {"op": "test", "path": f"{at}/manager", "value": self.manager},
                    {"op": "remove", "path": at},
                ],
            )

    def pause(self, progress: Callable[[str], None]) -> bool:
        if watch := self._workload(progress):
            pause_workload(watch)
        return bool(watch)

    def resume(self) -> None:
        if watch := self._workload(lambda _: None):
            resume_workload(watch, {})

    def wait_until_resumed(self, progress: Callable[[str], None]) -> None:
        if watch := self._workload(progress):
            await_workload(watch)

    def _workload(self, progress: Callable[[str], None]) -> Watch | None:
        is_workload = self.target[1] in LONG_RUNNING_KINDS
        return Watch(api_for(self.kubeconfig), self._path(), progress) if is_workload else None

    def _path(self) -> str:
        return api_for(self.kubeconfig).path(*self.target)

    def _live(self) -> Live | None:
        return api_for(self.kubeconfig).get(self._path())

    def _entries(self, live: Live | None) -> list[int]:
        entries = live["metadata"].get("managedFields", []) if live else []
        return [index for index, entry in enumerate(entries) if entry["manager"] == self.manager]


def patch_manager(ctx: Context[Any]) -> str:
    """Return the field manager under which this instance's patches are applied."""
    return f"stackwire-{hashlib.sha256(f'{ctx.owner} {ctx.id}'.encode()).hexdigest()[:10]}"


def patch_object(
    objects: Objects, patch: Manifest, *after: Applied | None, only_adds: bool = False
) -> Applied:
    """Patch fields of someone else's object. The patch is undone when the instance drops it.

    The original values are saved in an annotation on the object. Set `only_adds` if the patch
    overwrites nothing, so that there is nothing to save.
    """
    ctx = objects.ctx
    (api_version, kind, namespace, name) = identity(patch)
    resource_type, resource_name = resource_of(patch)
    if ctx.is_offline:
        cause = (
            f"{ctx.id} patches the existing {kind} {resource_name}, which cannot be rendered as "
            "a manifest"
        )
        raise StackwireError(cause, "Use --only to select other instances.")
    manager = patch_manager(ctx)
    ctx.claim(
        PatchClaim(
            key=f"k8s/{objects.cluster.id}/{kind}/{resource_name}/{manager}",
            label=f"the patch of {kind} {resource_name}",
            kubeconfig=objects.cluster.kubeconfig,
            target=[api_version, kind, str(namespace), name],
            manager=manager,
        )
    )

    def with_originals(wanted: Manifest) -> Any:
        if not (live := objects.api.get(objects.api.path(*identity(patch)))):
            if pulumi.runtime.is_dry_run():
                return pulumi.output.UNKNOWN
            raise Deferred(
                f"there is no {kind} {resource_name} to patch", "Check the object's name."
            )
        # Fields that this manager already owns have patched values. Their originals are in the
        # annotation.
        unpatched = _without_managed(projected(live, wanted), _managed_fields(live, manager))
        originals = {} if only_adds else patched(unpatched, _originals(live, manager))
        saved_originals = {
            "metadata": {
                "annotations": {
                    _originals_annotation(manager): json.dumps(originals, sort_keys=True)
                }
            }
        }
        # A field that is no longer patched goes back to its original value, instead of being
        # deleted.
        return merged(patched(originals, wanted), saved_originals)

    full_patch = resolved_manifest(patch).apply(with_originals)
    settings = {
        "pulumi.com/patchForce": "true",
        "pulumi.com/patchFieldManager": manager,
        "pulumi.com/skipAwait": "true",
    }
    metadata = full_patch.apply(
        lambda fields: merged(fields["metadata"], {"annotations": settings})
    )
    props = {"apiVersion": api_version, "kind": kind, "spec": full_patch["spec"]}
    props["metadata"] = {
        "name": name,
        "namespace": namespace,
        "annotations": metadata["annotations"],
        "labels": metadata.apply(lambda fields: fields.get("labels", {})),
    }
    options = objects.options(*after).merge(
        pulumi.ResourceOptions(retain_on_delete=bool(ctx.owner))
    )
    resource = pulumi.CustomResource(
        f"{resource_type}Patch", f"{resource_name}/{ctx.id}", props, options
    )
    return Applied(resource, patch, lambda: objects.watch(patch))


def _originals_annotation(manager: str) -> str:
    return f"stackwire/before-{manager}"


def _originals(live: Live, manager: str) -> Manifest:
    return dict(
        json.loads(
            live["metadata"].get("annotations", {}).get(_originals_annotation(manager), "{}")
        )
    )


def _managed_fields(live: Live, manager: str) -> dict[str, Any]:
    entries = live["metadata"].get("managedFields", [])
    return next((entry["fieldsV1"] for entry in entries if entry["manager"] == manager), {})


def _without_managed(value: Any, managed: dict[str, Any]) -> Any:
    """Return the value without the fields that are in a `managedFields` tree.

    List items keep the keys that identify them.
    """
    if isinstance(value, dict):
        unmanaged = {key: item for key, item in value.items() if managed.get(f"f:{key}") != {}}
        rest = {
            key: _without_managed(item, managed.get(f"f:{key}", {}))
            for key, item in unmanaged.items()
        }
        return {key: item for key, item in rest.items() if item or item == value[key]}
    if not isinstance(value, list):
        return value
    entries = [
        (json.loads(name[2:]), tree) for name, tree in managed.items() if name.startswith("k:")
    ]
    items = []
    for item in value:
        key, tree = next((entry for entry in entries if is_subset(entry[0], item)), (None, {}))
        if key is None:
            items.append(item)
        elif rest := _without_managed(item, tree):
            items.append(key | rest)
    return items
