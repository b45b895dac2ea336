"""What a typed unit does not say of an object, as a patch."""

from typing import Any

from stackwire.kit.patching import REPLACE, merge_key, patched

_SAME = object()
_OWN_LABELS = {"app.kubernetes.io/managed-by": "stackwire"}


def residue(original: dict[str, Any], rendered: dict[str, Any]) -> dict[str, Any]:
    """Return the patch that turns the second into the first.

    Stackwire's own label, and a Secret's data, do not count.
    """
    ignored = ("data", "stringData") if original["kind"] == "Secret" else ()
    sides = []
    for manifest in (original, rendered):
        metadata = {
            key: value
            for key, value in manifest["metadata"].items()
            if key not in ("namespace", "labels")
        }
        metadata["labels"] = {
            key: value
            for key, value in manifest["metadata"].get("labels", {}).items()
            if _OWN_LABELS.get(key) != value
        }
        sides.append(
            {key: value for key, value in manifest.items() if key not in ignored}
            | {"metadata": metadata}
        )
    patch = _difference(*sides)
    return {} if patch is _SAME else dict(patch)


def _difference(wanted: Any, found: Any) -> Any:
    if wanted == found:
        return _SAME
    if isinstance(wanted, dict) and isinstance(found, dict):
        changes = {key: _difference(wanted.get(key), found.get(key)) for key in {**wanted, **found}}
        return {key: change for key, change in changes.items() if change is not _SAME}
    if (
        isinstance(wanted, list)
        and isinstance(found, list)
        and (key := merge_key([*wanted, *found]))
    ):
        known = {item[key]: item for item in found}
        changes = {item[key]: _difference(item, known.get(item[key])) for item in wanted}
        patch = [{key: name} | change for name, change in changes.items() if change is not _SAME]
        return patch if patch and patched(found, patch) == wanted else [REPLACE, *wanted]
    return wanted


def replaces_anything(patch: Any, rendered: Any) -> bool:
    """Whether a patch puts another value in the place of one that the args have made."""
    if isinstance(patch, dict) and isinstance(rendered, dict):
        return any(replaces_anything(value, rendered.get(key)) for key, value in patch.items())
    if isinstance(patch, list) and isinstance(rendered, list) and REPLACE not in patch:
        return not merge_key([*patch, *rendered])
    return patch is not None and rendered is not None
