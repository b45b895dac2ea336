"""Trees as JSON. A leaf that JSON lacks becomes a marked map."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from stackwire import UNKNOWN, Credential, Secret
from stackwire.contract.secret import MASK, SecretSource
from stackwire.values.tree import Tree, leaves, map_leaves

_TAG = "$stackwire"


class Cipher(Protocol):
    """What secrets are stored under."""

    def encrypt(self, text: str) -> str: ...

    def open(self, sealed: str) -> str: ...


def encode_reference(leaf: Any) -> Any:
    """Return the leaf, with a secret as the place that it came from."""
    if isinstance(leaf, Secret):
        return {_TAG: "secret", "source": leaf.source and list(leaf.source)}
    if isinstance(leaf, Credential):
        return {_TAG: "credential", "name": leaf.name}
    if isinstance(leaf, Path):
        return {_TAG: "path", "path": str(leaf)}
    return leaf


def encode(tree: Tree, key: Cipher) -> Tree:
    def leaf(value: Any) -> Any:
        if isinstance(value, Secret):
            return {_TAG: "secret", "sealed": key.encrypt(value.reveal())}
        return None if value is UNKNOWN else encode_reference(value)

    return map_leaves(tree, leaf)


def decode(tree: Tree, key: Callable[[], Cipher] | None = None) -> Tree:
    """Return the tree that was stored.

    Without a key, secrets come back unread. The key is asked for only if there is one to open.
    """

    def leaf(stored: dict[str, Any]) -> Any:
        if stored[_TAG] == "credential":
            return Credential(stored["name"])
        if stored[_TAG] == "path":
            return Path(stored["path"])
        text = key().open(stored["sealed"]) if key and "sealed" in stored else None
        return Secret(
            text, source=SecretSource(*stored["source"]) if stored.get("source") else None
        )

    return map_tagged(tree, leaf)


def has_secrets(stored: Tree) -> bool:
    """Whether a stored tree has a secret in it."""
    return any(isinstance(leaf, Secret) for leaf in leaves(decode(stored)))


def is_tagged(stored: dict[str, Any]) -> bool:
    """Whether a map stands for a leaf that JSON lacks."""
    return _TAG in stored


def map_tagged(tree: Tree, change: Callable[[dict[str, Any]], Any]) -> Tree:
    if isinstance(tree, dict):
        return (
            change(tree)
            if _TAG in tree
            else {key: map_tagged(item, change) for key, item in tree.items()}
        )
    if isinstance(tree, list):
        return [map_tagged(item, change) for item in tree]
    return tree


def displayable(tree: Tree, secret: Callable[[Secret], Any] = lambda _: MASK) -> Tree:
    """Return plain JSON, for people and scripts."""

    def leaf(value: Any) -> Any:
        if isinstance(value, Secret):
            return secret(value)
        if isinstance(value, Credential):
            return value.name
        return str(value) if value is UNKNOWN or isinstance(value, Path) else value

    return map_leaves(tree, leaf)
