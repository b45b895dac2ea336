from typing import Any

Manifest = dict[str, Any]
"""Any value in it may be a Pulumi output, except for its kind, name and namespace."""


def manifest(api_version: str, kind: str, namespace: str | None, name: str, /, **body: Any) -> Manifest:
    metadata = {"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/managed-by": "stackwire"}}
    return merged({"apiVersion": api_version, "kind": kind, "metadata": present(metadata)}, present(body))


def present(fields: Manifest) -> Manifest:
    """Without the fields that are unset or empty. Zero and false are values, and stay."""
    return {
        key: value
        for key, value in fields.items()
        if value is not None and not (isinstance(value, list | dict) and not value)
    }


def merged(base: Manifest, overlay: Manifest) -> Manifest:
    both = {key for key, value in overlay.items() if isinstance(value, dict) and isinstance(base.get(key), dict)}
    return base | overlay | {key: merged(base[key], overlay[key]) for key in both}
