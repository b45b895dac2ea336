"""Reads and edits `managedFields`, the API server's record of who has set each field.

An apply removes a dropped field only if no other manager also owns that field. So to be sure of
removing a field, Stackwire first becomes its only manager. That changes nothing else in the object,
and restarts no pod.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from stackwire_units.kit.k8s.api import Live
from stackwire_units.kit.k8s.manifests import merged

FieldSet = dict[str, Any]
"""A tree in `fieldsV1` notation: `f:NAME` selects a field, and `k:KEY` selects a list item."""
FieldPath = tuple[str, ...]

# Any manager may add keys to these maps. Removing Stackwire's last key must not remove the other
# keys.
_SHARED_MAPS = ("metadata", "labels", "annotations", "data", "binaryData")


def entries_of(live: Live) -> list[Live]:
    return list(live["metadata"].get("managedFields", ()))


def extra_fields(have: Any, keep: Any, live: Live) -> Iterator[FieldPath]:
    """Yield the paths of the outermost fields and list items that are in `have` but not in `keep`.

    The live object's `managedFields` say which keys identify list items.
    """
    all_fields: FieldSet = {}
    for entry in entries_of(live):
        all_fields = merged(all_fields, entry["fieldsV1"])
    return _extra_fields(have, keep, all_fields, ())


def is_held_by_others(path: FieldPath, live: Live, manager: str) -> bool:
    return any(
        _subtree(entry["fieldsV1"], path) is not None
        for entry in entries_of(live)
        if _can_take_from(entry, manager)
    )


def with_fields_taken_over(paths: Iterable[FieldPath], live: Live, manager: str) -> list[Live]:
    """Return the object's `managedFields`, with the fields at `paths` transferred to `manager`."""
    entries = entries_of(live)
    own = next((entry for entry in entries if _is_own(entry, manager)), None)
    own = own or {
        "manager": manager,
        "operation": "Apply",
        "apiVersion": live["apiVersion"],
        "fieldsType": "FieldsV1",
    }
    fields = own.get("fieldsV1", {})
    others = [entry for entry in entries if entry is not own]
    for path in paths:
        fields = merged(fields, _field_set_for(path))
        others = [
            entry | {"fieldsV1": _without(entry["fieldsV1"], path)}
            if _can_take_from(entry, manager)
            else entry
            for entry in others
        ]
    return [own | {"fieldsV1": fields}, *(entry for entry in others if entry["fieldsV1"])]


def with_shared_listeners_handed_over(live: Live, manager: str) -> list[Live]:
    """Return `managedFields` in which other patches also own `manager`'s shared Gateway listeners.

    A listener that two instances have patched in then stays complete when one patch is removed.
    """
    entries = entries_of(live)
    own = next((_listeners(entry) for entry in entries if entry["manager"] == manager), {})

    def inherited(entry: Live) -> Live:
        shared = {step: own[step] for step in own if step in _listeners(entry)}
        if not (shared and entry["manager"].startswith("stackwire-")):
            return entry
        return merged(entry, {"fieldsV1": {"f:spec": {"f:listeners": shared}}})

    return list(map(inherited, entries))


def _listeners(entry: Live) -> FieldSet:
    return _subtree(entry["fieldsV1"], ("f:spec", "f:listeners")) or {}


def field_names(path: FieldPath) -> tuple[str, ...]:
    """Return the path's field names, without the list items between them."""
    return tuple(step.removeprefix("f:") for step in path if step.startswith("f:"))


def _extra_fields(
    have: Any, keep: Any, known_fields: FieldSet, path: FieldPath
) -> Iterator[FieldPath]:
    if isinstance(have, dict) and isinstance(keep, dict):
        for name, value in have.items():
            step = f"f:{name}"
            if name in keep or (name in _SHARED_MAPS and isinstance(value, dict)):
                yield from _extra_fields(
                    value, keep.get(name, {}), known_fields.get(step, {}), (*path, step)
                )
            else:
                yield (*path, step)
    elif isinstance(have, list) and isinstance(keep, list):
        for step in (step for step in known_fields if step.startswith("k:")):
            had = _find_item(have, step)
            kept = _find_item(keep, step)
            if had is not None and kept is None:
                yield (*path, step)
            else:
                yield from _extra_fields(had, kept, known_fields[step], (*path, step))


def _find_item(items: list[Any], step: str) -> Any:
    """Find the list item that a `k:KEY` step of `fieldsV1` selects.

    A manifest may omit part of the key, such as a port's protocol, which the server defaults.
    """
    key = json.loads(step.removeprefix("k:"))
    records = (item for item in items if isinstance(item, dict) and item.keys() & key.keys())
    return next(
        (
            item
            for item in records
            if all(item.get(name, value) == value for name, value in key.items())
        ),
        None,
    )


def _is_own(entry: Live, manager: str) -> bool:
    return (
        entry["manager"] == manager and entry["operation"] == "Apply" and "subresource" not in entry
    )


def _can_take_from(entry: Live, manager: str) -> bool:
    """Whether `manager` may take fields from this `managedFields` entry.

    An autoscaler keeps its `replicas` field, and another instance's patch keeps its fields.
    """
    return not (
        _is_own(entry, manager)
        or "subresource" in entry
        or entry["manager"].startswith("stackwire-")
    )


def _subtree(fields: FieldSet, path: FieldPath) -> FieldSet | None:
    if not path:
        return fields
    return _subtree(fields[path[0]], path[1:]) if path[0] in fields else None


def _field_set_for(path: FieldPath) -> FieldSet:
    return {path[0]: _field_set_for(path[1:])} if path else {".": {}}


def _without(fields: FieldSet, path: FieldPath) -> FieldSet:
    step, *deeper = path
    if not fields.get(step) and (deeper or step not in fields):
        return fields
    rest = {name: tree for name, tree in fields.items() if name != step}
    remaining = _without(fields[step], tuple(deeper)) if deeper else {}
    return rest | ({step: remaining} if remaining else {})
