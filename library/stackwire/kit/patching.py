"""The rules by which the arg `patch` is merged."""

from typing import Any

REPLACE = {"$patch": "replace"}
"""As an item of a list, it makes the other items replace that list."""


def patched(base: Any, patch: Any) -> Any:
    """Merge as kubectl's strategic merge does: maps merge, `None` removes, and list items merge by
    what identifies them.
    """
    if isinstance(base, dict) and isinstance(patch, dict):
        both = base | {key: patched(base.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in both.items() if value is not None}
    if isinstance(patch, list) and REPLACE in patch:
        return [item for item in patch if item != REPLACE]
    if (
        isinstance(base, list)
        and isinstance(patch, list)
        and patch
        and (key := merge_key([*base, *patch]))
    ):
        changes = {item[key]: item for item in patch}
        kept = [patched(item, changes.pop(item[key], {})) for item in base]
        return kept + list(changes.values())
    return patched({}, patch) if isinstance(patch, dict) else patch


def merge_key(items: list[Any]) -> str | None:
    keys = ("mountPath", "containerPort", "name", "port")
    return next(
        (key for key in keys if all(isinstance(item, dict) and key in item for item in items)), None
    )
