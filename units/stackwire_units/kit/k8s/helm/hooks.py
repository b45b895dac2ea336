"""Hooks are no part of a release. But Helm deletes a hook's old object before it makes the new."""

from stackwire_units.kit.k8s.access.api import Api
from stackwire_units.kit.k8s.identity import annotations_of, identity
from stackwire_units.kit.k8s.lifecycle import CONTAINER_KINDS, is_data
from stackwire_units.kit.k8s.manifests import Manifest


def is_hook(manifest: Manifest) -> bool:
    return "helm.sh/hook" in annotations_of(manifest)


def loses_data(api: Api, hook: Manifest, *, is_upgrade: bool) -> bool:
    """Whether running the hook now would delete an object that exists and holds data."""
    annotations = annotations_of(hook)
    operation = "upgrade" if is_upgrade else "install"
    policy = annotations.get("helm.sh/hook-delete-policy") or "before-hook-creation"
    is_made_anew = operation in annotations["helm.sh/hook"] and "before-hook-creation" in policy
    may_hold_data = is_data(hook) or hook["kind"] in CONTAINER_KINDS
    return is_made_anew and may_hold_data and bool(api.get(api.path(*identity(hook))))
