"""Builds and compares Kubernetes manifests, and reads their identity, owner and lifecycle."""

from base64 import b64encode
from typing import Any

from stackwire import Context, Invalid
from stackwire.kit.manifests import is_custom
from stackwire.kit.placement import merge_key
from stackwire.values.tree import leaves
from stackwire_units.kit.k8s.api import group_of

Manifest = dict[str, Any]
"""A declared Kubernetes object.

Any value but its kind, name and namespace may be a Pulumi output.
"""
LIFECYCLE_ANNOTATION = "stackwire/lifecycle"
RETAINED = "keep retained"
"""The lifecycle annotation's value on a kept object that a destroy has left in place."""
VOLUME_KINDS = ("PersistentVolume", "PersistentVolumeClaim")
CONTAINER_KINDS = ("CustomResourceDefinition", "Namespace", "StatefulSet")
_CONFIGURATION_GROUPS = (
    "cert-manager.io",
    "cilium.io",
    "gateway.networking.k8s.io",
    "route.openshift.io",
    "traefik.io",
)
"""The custom resources of these groups only configure routing, policies and certificates."""
OWNER_ANNOTATION = "stackwire/owner"
PLAIN_KEYS_ANNOTATION = "stackwire/plain-keys"
"""The annotation that lists, separated by commas, a Secret's keys whose values are not secret."""
HELD_ANNOTATION = "stackwire/held-by-rollback"
"""The annotation on a Job that a rollback or an adoption has suspended. Waits skip such a Job."""
FIELD_MANAGER = "stackwire"


def manifest(
    api_version: str, kind: str, namespace: str | None, name: str, /, **body: Any
) -> Manifest:
    """Return a manifest with these top-level fields, such as `spec`. Empty fields are left out."""
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": {"app.kubernetes.io/managed-by": "stackwire"},
    }
    return merged(
        {"apiVersion": api_version, "kind": kind, "metadata": present(metadata)}, present(body)
    )


def present(fields: Manifest) -> Manifest:
    """Return the fields without None, empty lists and empty maps. Zero and false are kept."""
    return {
        key: value
        for key, value in fields.items()
        if value is not None and not (isinstance(value, list | dict) and not value)
    }


def merged(base: Manifest, overlay: Manifest) -> Manifest:
    """Return `base` with `overlay` on top. Maps are merged, and anything else is replaced."""
    both = {
        key
        for key, value in overlay.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | overlay | {key: merged(base[key], overlay[key]) for key in both}


def projected(live: Any, shape: Any) -> Any:
    """Return the live object's values for only the fields that `shape` sets."""
    if isinstance(live, dict) and isinstance(shape, dict):
        return {key: projected(live[key], value) for key, value in shape.items() if key in live}
    if isinstance(live, list) and isinstance(shape, list) and (key := merge_key([*live, *shape])):
        wanted = {item[key]: item for item in shape}
        return [projected(item, wanted[item[key]]) for item in live if item[key] in wanted]
    return live


def is_subset(declared: Any, live: Any) -> bool:
    if isinstance(declared, dict):
        return isinstance(live, dict) and all(
            is_subset(item, live.get(key)) for key, item in declared.items()
        )
    if isinstance(declared, list):
        return (
            isinstance(live, list)
            and len(declared) == len(live)
            and all(map(is_subset, declared, live))
        )
    return bool(declared == live or (live is None and not declared))


def refuse_inexact_numbers(fields: Any, label: str) -> None:
    """Raise for an integer that a float cannot represent, since Pulumi would round it."""
    for leaf in leaves(fields):
        if isinstance(leaf, int) and abs(leaf) > 2**53:
            cause = f"{label} holds the number {leaf}, which Pulumi cannot represent exactly"
            raise Invalid(
                cause,
                f"Put the number in quotes if the field takes text, or keep it within {2**53}.",
            )


def with_encoded_data(manifest: Manifest) -> Manifest:
    """Return a Secret as the server stores it, with its `stringData` in its `data`."""
    texts = manifest.get("stringData")
    if manifest["kind"] != "Secret" or not isinstance(texts, dict):
        return manifest
    encoded = {key: b64encode(str(text).encode()).decode() for key, text in texts.items()}
    rest = {key: value for key, value in manifest.items() if key != "stringData"}
    return merged(rest, {"data": encoded})


def is_data(manifest: Manifest) -> bool:
    """Whether an object counts as holding data by default: volumes and most custom resources do."""
    api_version = manifest["apiVersion"]
    is_configuration = group_of(api_version) in _CONFIGURATION_GROUPS
    return manifest["kind"] in VOLUME_KINDS or (is_custom(api_version) and not is_configuration)


def lifecycle_annotation(
    ctx: Context[Any], *, holds_data: bool, is_kept: bool = False
) -> dict[str, str]:
    """Return the annotation that tells other graphs whether an object is protected or kept.

    An object that holds data always gets the annotation, since a missing annotation means that
    release 0.2.0 deployed the object.
    """
    words = ["protect"] * ctx.flags.is_protected + ["keep"] * is_kept
    is_needed = ctx.owner and (words or holds_data)
    return {LIFECYCLE_ANNOTATION: " ".join(words) or "default"} if is_needed else {}


def identity(manifest: Manifest) -> tuple[str, str, str | None, str]:
    return (
        manifest["apiVersion"],
        manifest["kind"],
        manifest["metadata"].get("namespace"),
        manifest["metadata"]["name"],
    )


def resource_of(manifest: Manifest) -> tuple[str, str]:
    """Return the type and the name of the Pulumi resource for a manifest."""
    group, _, version = manifest["apiVersion"].rpartition("/")
    return f"kubernetes:{group or 'core'}/{version}:{manifest['kind']}", _full_name(manifest)


def key_of(cluster_id: str, manifest: Manifest) -> str:
    """Return the key of the claim on an object, which is the same in every API version."""
    group = group_of(manifest["apiVersion"])
    return f"k8s/{cluster_id}/{group}/{manifest['kind']}/{_full_name(manifest)}"


def release_key(cluster_id: str, namespace: str, name: str) -> str:
    return f"helm/{cluster_id}/{namespace}/{name}"


def cluster_id_in(key: str) -> str:
    return key.split("/")[1]


def label_of(manifest: Manifest) -> str:
    return f"{manifest['kind']} {_full_name(manifest)}"


def annotations_of(manifest: Manifest) -> dict[str, Any]:
    return manifest["metadata"].get("annotations") or {}


def owner_of(live: Manifest) -> str:
    """Return an object's ownership marker: the `Context.owner` that applied it, or else empty."""
    return str(annotations_of(live).get(OWNER_ANNOTATION, ""))


def owner_mark(owner: str) -> dict[str, str]:
    """Return the ownership annotation for an object that is not created through `Objects`."""
    return {OWNER_ANNOTATION: owner}


def claim_fields(
    cluster_id: str, manifest: Manifest, *, holds_data: bool | None = None
) -> dict[str, Any]:
    """Return the fields of the claim on a manifest's object: its key, label, kind and so on."""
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
