"""Makes manifests that people have saved fit to be applied."""

from typing import Any

import pulumi

from stackwire import Invalid
from stackwire.values.copies import telling_annotations, without_copies
from stackwire_units.kit.k8s.identity import annotations_of
from stackwire_units.kit.k8s.manifests import Manifest, merged, present

_SERVERS_OWN = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")


def as_declared(saved: Manifest) -> Manifest:
    """Return a manifest without what `kubectl get` adds, and with a Secret's values marked."""
    manifest = _with_secrets_marked(without_copies(saved)) if saved["kind"] == "Secret" else saved
    if manifest["kind"] == "CustomResourceDefinition":
        manifest = _with_bounds_as_floats(manifest)
    metadata = {key: each for key, each in manifest["metadata"].items() if key not in _SERVERS_OWN}
    if "uid" in saved["metadata"]:
        # They name the owners that it had then. With those gone, the cluster would delete it at
        # once.
        metadata.pop("ownerReferences", None)
    return manifest | {"metadata": metadata}


def _with_bounds_as_floats(node: Any) -> Any:
    """The server keeps a schema's bounds as floats, so a huge one loses nothing by Pulumi."""
    if isinstance(node, list):
        return list(map(_with_bounds_as_floats, node))
    if not isinstance(node, dict):
        return node
    bounds = (key for key in ("minimum", "maximum") if isinstance(node.get(key), int))
    huge = {key: float(node[key]) for key in bounds if abs(node[key]) > 2**53}
    return {key: _with_bounds_as_floats(each) for key, each in node.items()} | huge


def _with_secrets_marked(secret: Manifest) -> Manifest:
    parts = secret.keys() & {"data", "stringData"}
    for part in parts:
        # The server would quote the value in its refusal.
        if not isinstance(secret[part], dict) or not all(
            isinstance(each, str) for each in secret[part].values()
        ):
            cause = f"a value in the {part} of the Secret {secret['metadata']['name']} is not text"
            raise Invalid(cause, "Put each value in quotes.")
    values = {part: pulumi.Output.secret(secret[part]) for part in parts}
    annotations = {
        name: pulumi.Output.secret(annotations_of(secret)[name])
        for name in telling_annotations(secret)
    }
    return merged(secret | values, {"metadata": present({"annotations": annotations})})
