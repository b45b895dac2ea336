"""Computes field-by-field differences between two trees of values, formatted for display."""

import json
import re
from collections.abc import Iterator

from stackwire import UNKNOWN, Secret
from stackwire.contract.secret import MASK
from stackwire.values.tree import Tree, leaves
from stackwire_engine.reporting.events import FieldChange


def differences(before: Tree, after: Tree, path: str = "") -> Iterator[FieldChange]:
    """Yield each field in which two trees differ.

    None counts as absent. If the old or the new value is a secret, both are masked.
    """
    if _are_both(dict, before, after):
        old = before or {}
        new = after or {}
        for key in {**new, **old}:
            yield from differences(old.get(key), new.get(key), _join_path(path, key))
    elif _are_both(list, before, after) and any(
        isinstance(item, dict) for item in (*(before or ()), *(after or ()))
    ):
        old = _by_label(before or [])
        new = _by_label(after or [])
        for label in {**new, **old}:
            yield from differences(old.get(label), new.get(label), f"{path}[{label}]")
        old_order = [label for label in old if label in new]
        new_order = [label for label in new if label in old]
        if old_order != new_order:
            yield FieldChange(f"{path} (order)", format_value(old_order), format_value(new_order))
    elif not _is_same(before, after):
        is_secret = any(isinstance(leaf, Secret) for leaf in leaves([before, after]))
        yield FieldChange(
            path,
            *(
                MASK if is_secret and side is not None else format_value(side)
                for side in (before, after)
            ),
        )


def declared_fields_of(live: Tree, declared: Tree) -> Tree:
    """Reduce a live object to the fields that were declared, so that the two can be compared.

    A declared list keeps all of its live items. A field that was declared as a secret stays secret.
    """
    if live is not None and isinstance(declared, Secret):
        return live if isinstance(live, Secret) else Secret(json.dumps(live))
    if isinstance(live, dict) and isinstance(declared, dict):
        return {key: declared_fields_of(live.get(key), item) for key, item in declared.items()}
    if isinstance(live, list) and isinstance(declared, list):
        wanted = _by_label(declared)
        return [
            declared_fields_of(item, wanted.get(label)) for label, item in _by_label(live).items()
        ]
    return live


def format_value(value: Tree) -> str | None:
    if value is None:
        return None
    if isinstance(value, Secret):
        return MASK
    if value is UNKNOWN:
        return str(UNKNOWN)
    return json.dumps(value, ensure_ascii=False, default=str)


def describe_change(change: FieldChange) -> str:
    if change.before == change.after or len(f"{change.before}{change.after}") > 80:
        return f"{change.path} changed"
    if change.after is None:
        return f"{change.path} removed"
    return f"{change.path} {change.before or 'unset'} → {change.after}"


def _is_same(before: Tree, after: Tree) -> bool:
    if isinstance(before, list) and isinstance(after, list):
        return len(before) == len(after) and all(map(_is_same, before, after))
    if isinstance(before, Secret) != isinstance(after, Secret):
        before, after = (
            Secret(side) if isinstance(side, str) else side for side in (before, after)
        )
    return bool(before == after) and isinstance(before, bool) == isinstance(after, bool)


def _are_both(kind: type, before: Tree, after: Tree) -> bool:
    return all(value is None or isinstance(value, kind) for value in (before, after)) and bool(
        before or after
    )


def _join_path(path: str, key: str) -> str:
    if not re.fullmatch(r"[\w-]+", key):
        return f"{path}[{json.dumps(key)}]"
    return f"{path}.{key}" if path else key


def _by_label(items: list[Tree]) -> dict[str, Tree]:
    """Key a list's items by their `name` if all names are unique, or else by index.

    With names as keys, an insertion does not show as a change to every later item.
    """
    names = [item.get("name") if isinstance(item, dict) else None for item in items]
    if all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
        return dict(zip(map(str, names), items, strict=True))
    return {str(index): item for index, item in enumerate(items)}
