"""Which objects are data, and the annotation from which other graphs learn `protect` and `keep`."""

from typing import Any

from stackwire import Context
from stackwire_units.kit.k8s.access.discovery import group_of, is_custom
from stackwire_units.kit.k8s.manifests import Manifest

LIFECYCLE_ANNOTATION = "stackwire/lifecycle"
RETAINED = "keep retained"
"""The lifecycle of a kept object that a destroy has left in place."""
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


def is_data(manifest: Manifest) -> bool:
    """Whether an object is data, unless its unit says otherwise: a volume or a custom resource."""
    api_version = manifest["apiVersion"]
    is_configuration = group_of(api_version) in _CONFIGURATION_GROUPS
    return manifest["kind"] in VOLUME_KINDS or (is_custom(api_version) and not is_configuration)


def lifecycle_annotation(
    ctx: Context[Any], *, holds_data: bool, is_kept: bool = False
) -> dict[str, str]:
    """Return the annotation. Data always has one, which tells it from data of release 0.2.0."""
    words = ["protect"] * ctx.flags.is_protected + ["keep"] * is_kept
    is_needed = ctx.owner and (words or holds_data)
    return {LIFECYCLE_ANNOTATION: " ".join(words) or "default"} if is_needed else {}
