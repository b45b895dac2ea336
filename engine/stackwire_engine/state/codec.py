"""Converts trees of values to and from the JSON that is stored in the state.

A value that JSON cannot represent, such as a secret or a path, becomes a map with the tag
`$stackwire`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from stackwire import UNKNOWN, Credential, Secret
from stackwire.contract.secret import MASK, SecretSource
from stackwire.values.tree import Tree, leaves, map_leaves

_TAG = "$stackwire"


class Cipher(Protocol):
    """Encrypts and decrypts the secrets in a stored tree."""

    def encrypt(self, text: str) -> str: ...

    def decrypt(self, ciphertext: str) -> str: ...


def encode_reference(leaf: Any) -> Any:
    """Encode one value as JSON. A secret is encoded as its source only, never its value."""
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
    """Decode a tree that was stored in the state.

    Without `key`, secrets are returned without their values. `key` is called only if there is a
    secret to decrypt.
    """

    def leaf(stored: dict[str, Any]) -> Any:
        if stored[_TAG] == "credential":
            return Credential(stored["name"])
        if stored[_TAG] == "path":
            return Path(stored["path"])
        text = key().decrypt(stored["sealed"]) if key and "sealed" in stored else None
        return Secret(
            text, source=SecretSource(*stored["source"]) if stored.get("source") else None
        )

    return map_tagged(tree, leaf)


def has_secrets(stored: Tree) -> bool:
    """Whether a stored tree contains a secret."""
    return any(isinstance(leaf, Secret) for leaf in leaves(decode(stored)))


def is_tagged(stored: dict[str, Any]) -> bool:
    """Whether a stored map encodes a secret, a credential or a path."""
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
    """Convert a tree to plain JSON for display. By default, secrets are masked."""

    def leaf(value: Any) -> Any:
        if isinstance(value, Secret):
            return secret(value)
        if isinstance(value, Credential):
            return value.name
        return str(value) if value is UNKNOWN or isinstance(value, Path) else value

    return map_leaves(tree, leaf)
