"""What makes two manifests the same object, whatever their API version, and whose object it is."""

from typing import Any

from stackwire_units.kit.k8s.access.discovery import group_of
from stackwire_units.kit.k8s.lifecycle import CONTAINER_KINDS, VOLUME_KINDS, is_data
from stackwire_units.kit.k8s.manifests import Manifest

OWNER_ANNOTATION = "stackwire/owner"
PLAIN_KEYS_ANNOTATION = "stackwire/plain-keys"
"""The keys of a Secret whose values are not secret, such as a host, with commas between."""
HELD_ANNOTATION = "stackwire/held-by-rollback"
"""On a Job that a rollback or an adoption has suspended. Nothing waits for it."""
FIELD_MANAGER = "stackwire"


def identity(manifest: Manifest) -> tuple[str, str, str | None, str]:
    return (
        manifest["apiVersion"],
        manifest["kind"],
        manifest["metadata"].get("namespace"),
        manifest["metadata"]["name"],
    )


def resource_of(manifest: Manifest) -> tuple[str, str]:
    """Return the type and the name of its Pulumi resource."""
    group, _, version = manifest["apiVersion"].rpartition("/")
    return f"kubernetes:{group or 'core'}/{version}:{manifest['kind']}", _full_name(manifest)


def key_of(cluster_id: str, manifest: Manifest) -> str:
    """Return the key of the claim on an object, which is the same in every API version."""
    group = group_of(manifest["apiVersion"])
    return f"k8s/{cluster_id}/{group}/{manifest['kind']}/{_full_name(manifest)}"


def release_key(cluster_id: str, namespace: str, name: str) -> str:
    return f"helm/{cluster_id}/{namespace}/{name}"


def cluster_in(key: str) -> str:
    return key.split("/")[1]


def label_of(manifest: Manifest) -> str:
    return f"{manifest['kind']} {_full_name(manifest)}"


def annotations_of(manifest: Manifest) -> dict[str, Any]:
    return manifest["metadata"].get("annotations") or {}


def owner_of(live: Manifest) -> str:
    """Return the `Context.owner` of the graph that applied an object. Empty if none did."""
    return str(annotations_of(live).get(OWNER_ANNOTATION, ""))


def owner_mark(owner: str) -> dict[str, str]:
    """Return the annotations that mark an object as that graph's, where `Objects` does not."""
    return {OWNER_ANNOTATION: owner}


def claim_fields(
    cluster_id: str, manifest: Manifest, *, holds_data: bool | None = None
) -> dict[str, Any]:
    """Return the fields with which a claim names the object."""
    api_version, kind, namespace, name = identity(manifest)
    return {
        "key": key_of(cluster_id, manifest),
        "label": label_of(manifest),
        "holds_data": is_data(manifest)
        if holds_data is None
        else holds_data or kind in VOLUME_KINDS,
        "needs_backup": kind == "PersistentVolumeClaim"
        or (kind == "StatefulSet" and _has_volumes(manifest)),
        "is_container": kind in CONTAINER_KINDS,
        "api_version": api_version,
        "kind": kind,
        "namespace": namespace,
        "name": name,
    }


def _has_volumes(stateful_set: Manifest) -> bool:
    spec = stateful_set.get("spec")
    return isinstance(spec, dict) and bool(spec.get("volumeClaimTemplates"))


def _full_name(manifest: Manifest) -> str:
    _, _, namespace, name = identity(manifest)
    return f"{namespace}/{name}" if namespace else name
