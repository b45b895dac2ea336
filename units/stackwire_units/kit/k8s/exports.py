"""Makes manifests that people have saved fit to be applied."""

import pulumi

from stackwire import Invalid
from stackwire.values.copies import telling_annotations, without_copies
from stackwire_units.kit.k8s.identity import annotations_of
from stackwire_units.kit.k8s.manifests import Manifest, merged, present

_SERVERS_OWN = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")


def as_declared(saved: Manifest) -> Manifest:
    """Return a manifest without what `kubectl get` adds, and with a Secret's values marked."""
    manifest = _with_secrets_marked(without_copies(saved)) if saved["kind"] == "Secret" else saved
    metadata = {key: each for key, each in manifest["metadata"].items() if key not in _SERVERS_OWN}
    if "uid" in saved["metadata"]:
        # They name the owners that it had then. With those gone, the cluster would delete it at
        # once.
        metadata.pop("ownerReferences", None)
    return manifest | {"metadata": metadata}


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
