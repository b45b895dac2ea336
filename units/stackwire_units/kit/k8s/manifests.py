from base64 import b64encode
from typing import Any

from stackwire import Invalid
from stackwire.kit.patching import merge_key
from stackwire.values.tree import leaves

Manifest = dict[str, Any]
"""An object as it is declared. Any value but its kind, name and namespace may be late."""


def manifest(
    api_version: str, kind: str, namespace: str | None, name: str, /, **body: Any
) -> Manifest:
    """Return a manifest with these top-level fields, such as `spec`. Empty ones are left out."""
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": {"app.kubernetes.io/managed-by": "stackwire"},
    }
    return merged(
        {"apiVersion": api_version, "kind": kind, "metadata": present(metadata)}, present(body)
    )


def present(fields: Manifest) -> Manifest:
    """Return the fields that are set and not empty. Zero and false are values, and stay."""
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
    """Return what the live object has in the fields that `shape` sets."""
    if isinstance(live, dict) and isinstance(shape, dict):
        return {key: projected(live[key], value) for key, value in shape.items() if key in live}
    if isinstance(live, list) and isinstance(shape, list) and (key := merge_key([*live, *shape])):
        wanted = {item[key]: item for item in shape}
        return [projected(item, wanted[item[key]]) for item in live if item[key] in wanted]
    return live


def is_within(declared: Any, live: Any) -> bool:
    if isinstance(declared, dict):
        return isinstance(live, dict) and all(
            is_within(item, live.get(key)) for key, item in declared.items()
        )
    if isinstance(declared, list):
        return (
            isinstance(live, list)
            and len(declared) == len(live)
            and all(map(is_within, declared, live))
        )
    return bool(declared == live or (live is None and not declared))


def refuse_inexact_numbers(fields: Any, label: str) -> None:
    """Refuse a whole number that a float cannot hold. Pulumi would send the nearest one instead."""
    for leaf in leaves(fields):
        if isinstance(leaf, int) and abs(leaf) > 2**53:
            cause = f"{label} holds the number {leaf}, which Pulumi cannot carry exactly"
            raise Invalid(
                cause, f"Put it in quotes if the field takes text, or keep it within {2**53}."
            )


def with_encoded_data(manifest: Manifest) -> Manifest:
    """Return a Secret as the server stores it, with its `stringData` in its `data`."""
    texts = manifest.get("stringData")
    if manifest["kind"] != "Secret" or not isinstance(texts, dict):
        return manifest
    encoded = {key: b64encode(str(text).encode()).decode() for key, text in texts.items()}
    rest = {key: value for key, value in manifest.items() if key != "stringData"}
    return merged(rest, {"data": encoded})
