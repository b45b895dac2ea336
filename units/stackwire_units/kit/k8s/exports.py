"""Makes manifests that people have saved fit to be applied."""

import pulumi

from stackwire.values.copies import telling_annotations, without_copies
from stackwire_units.kit.k8s.identity import annotations_of
from stackwire_units.kit.k8s.manifests import Manifest, merged, present

_SERVERS_OWN = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")


def as_declared(saved: Manifest) -> Manifest:
    """Return a manifest without what `kubectl get` adds, and with a Secret's values marked secret."""
    manifest = _with_secrets_marked(without_copies(saved)) if saved["kind"] == "Secret" else saved
    metadata = {key: each for key, each in manifest["metadata"].items() if key not in _SERVERS_OWN}
    return manifest | {"metadata": metadata}


def _with_secrets_marked(secret: Manifest) -> Manifest:
    parts = secret.keys() & {"data", "stringData"}
    values = {part: pulumi.Output.secret(secret[part]) for part in parts}
    annotations = {
        name: pulumi.Output.secret(annotations_of(secret)[name])
        for name in telling_annotations(secret)
    }
    return merged(secret | values, {"metadata": present({"annotations": annotations})})
