"""Converts models to plain trees, which can be compared, sent between processes and stored.

A tree is JSON data with four more kinds of leaf: secrets, credentials, paths and values that are
unknown until deploy.
"""

from collections.abc import Callable, Collection, Iterator
from enum import Enum
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from stackwire.contract.late import UNKNOWN, is_output
from stackwire.contract.model import ENTITIES, TYPE_KEY, Entity
from stackwire.contract.secret import Credential, Secret

Tree: TypeAlias = Any
M = TypeVar("M", bound=BaseModel)
_PLAIN = frozenset({type(None), str, int, bool, float})


def to_tree(value: object) -> Tree:
    """Convert a value to nested dicts and lists. A model's fields keep their Python names."""
    if type(value) in _PLAIN or value is UNKNOWN or is_output(value):
        return value
    if isinstance(value, Enum):
        return to_tree(value.value)
    if isinstance(value, str | int | float | Secret | Credential | Path):
        return value
    if isinstance(value, BaseModel) and value.__pydantic_root_model__:
        return to_tree(dict(value)["root"])
    if isinstance(value, BaseModel):
        tag = {TYPE_KEY: value.entity_type} if isinstance(value, Entity) else {}
        return tag | {name: to_tree(field) for name, field in value}
    if isinstance(value, dict):
        return {str(key): to_tree(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_tree(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(to_tree, value), key=repr)
    return to_jsonable_python(value)


def from_tree(model: type[M], tree: Tree, folders: Collection[Path] = ()) -> M:
    """Build a model from nested dicts and lists, restoring each entity's class from its tag.

    `folders` are where the graph's own modules are, for the entity classes that they define.
    """

    def revive(node: Tree) -> Any:
        if isinstance(node, list):
            return [revive(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = {key: revive(item) for key, item in node.items()}
        entity = ENTITIES.find(node.get(TYPE_KEY, ""), folders)
        return entity.model_validate(fields, by_name=True) if entity else fields

    return model.model_validate(revive(tree), by_name=True)


def map_leaves(tree: Tree, change: Callable[[Any], Any]) -> Tree:
    if isinstance(tree, dict):
        return {key: map_leaves(item, change) for key, item in tree.items()}
    if isinstance(tree, list):
        return [map_leaves(item, change) for item in tree]
    return change(tree)


def leaves(tree: Tree) -> Iterator[Any]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            pending += reversed(node.values())
        elif isinstance(node, list):
            pending += reversed(node)
        else:
            yield node


def leaves_by_path(
    tree: Tree, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(tree, dict | list):
        for step, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves_by_path(item, (*path, step))
    else:
        yield path, tree


def maps_in(tree: Tree, fits: Callable[[dict[str, Tree]], bool]) -> Iterator[dict[str, Tree]]:
    """Yield the outermost dicts in a tree for which `fits` returns True."""
    if isinstance(tree, dict) and fits(tree):
        yield tree
    elif isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from maps_in(item, fits)


def revealed(tree: Tree) -> Tree:
    """Return a copy of the tree with each `Secret` replaced by its plain text."""
    return map_leaves(tree, lambda leaf: leaf.reveal() if isinstance(leaf, Secret) else leaf)


def null_paths(tree: Tree) -> list[tuple[str | int, ...]]:
    """Return the paths of the keys whose value is null."""
    paths = (path for path, leaf in leaves_by_path(tree) if leaf is None)
    return [path for path in paths if path and isinstance(path[-1], str)]


def without_null_keys(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: without_null_keys(item) for key, item in tree.items() if item is not None}
    return list(map(without_null_keys, tree)) if isinstance(tree, list) else tree
