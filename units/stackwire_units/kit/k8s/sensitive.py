"""Finds the unencrypted values that must be treated as secret because they go into a Secret."""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from stackwire.values.redaction import contains_any_secret, secrets_found_in
from stackwire.values.tree import Tree, leaves
from stackwire_units.kit.k8s.manifests import Manifest

# A shorter value would match unrelated text by chance.
_SHORTEST_PART = 4
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])")
_PASSWORD = re.compile(r"(password|passwd|passphrase|token)s?")
_PUBLIC_WORD = re.compile(
    r"host|hostname|address|endpoint|server|domain|port|scheme|protocol|region|bucket"
    r"|database|dbname|namespace|user|username|name|override|repository|image|tag"
)
_NAME_OR_ADDRESS = re.compile(r"[\w./-]+(:[0-9]+)?")
_NEVER_SECRET = ("", "true", "false")


def sensitive_values(values: Tree, manifests: Iterable[Manifest]) -> set[str]:
    """Return the unencrypted Helm values that end up in a Secret among the manifests.

    A value under a key such as `password` always counts, since a template may hash it. A host, a
    port or a name never counts, although a Secret often stores those next to the password.
    """
    contents = [text for manifest in manifests for text in _secret_texts(manifest)]
    whole_values = {text.strip() for text in contents}
    candidates = [entry for entry in _values_with_keys(values, ()) if not _is_public(*entry)]
    parts = {text for _, text in candidates if len(text.strip()) >= _SHORTEST_PART}
    found = secrets_found_in(contents, parts) | {
        text for keys, text in candidates if text.strip() in whole_values or _is_password(keys)
    }
    # Add values that contain a sensitive value, such as a URL with the password.
    return found | {text for text in parts - found if contains_any_secret(text, found & parts)}


def plain_values_in(manifest: Manifest) -> set[str]:
    """Return a Secret's sensitive literal values, both as written and decoded from base64.

    The result is empty for other kinds.
    """
    if manifest["kind"] != "Secret":
        return set()
    found = set()
    for field in ("data", "stringData"):
        for keys, text in _values_with_keys(manifest.get(field), ()):
            decoded = _decoded(text) if field == "data" else text
            if not _is_public(keys, decoded):
                found |= {text, decoded}
    return found


def _secret_texts(manifest: Manifest) -> Iterator[str]:
    if manifest["kind"] == "Secret":
        for text in leaves([manifest.get("data"), manifest.get("stringData")]):
            if isinstance(text, str):
                yield from (text, _decoded(text))


def _values_with_keys(tree: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield (keys, text) for each string and number in the tree.

    In a `{name, value}` pair, such as an environment variable, the name counts as the value's key.
    """
    if isinstance(tree, dict):
        for key, item in tree.items():
            label = tree.get("name", key) if key == "value" else key
            yield from _values_with_keys(item, (*keys, str(label)))
    elif isinstance(tree, list):
        for item in tree:
            yield from _values_with_keys(item, keys)
    elif type(tree) in (str, int, float):
        yield keys, str(tree)


def _is_public(keys: tuple[str, ...], text: str) -> bool:
    if text.strip().lower() in _NEVER_SECRET:
        return True
    if _is_password(keys[:-1]):  # As in `passwords.database`.
        return False
    has_public_name = keys and _PUBLIC_WORD.fullmatch(_last_word(keys[-1]))
    return bool(has_public_name and _NAME_OR_ADDRESS.fullmatch(text))


def _is_password(keys: tuple[str, ...]) -> bool:
    return bool(keys and _PASSWORD.fullmatch(_last_word(keys[-1])))


def _last_word(key: str) -> str:
    return "".join(_WORD.findall(key)[-1:]).lower()


def _decoded(text: str) -> str:
    with suppress(ValueError):
        return b64decode(text).decode(errors="replace")
    return text
