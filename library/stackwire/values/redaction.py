"""Keeps secrets out of what Stackwire shows and stores.

Masks known secrets in the output of programs and tools, guesses from a name whether a value is a
secret, and finds the copies of secrets that deployment tools leave in annotations.
"""

import html
import json
import re
from base64 import b64decode, b64encode, encodebytes, urlsafe_b64encode
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, unquote_plus

from stackwire.contract.secret import MASK, Credential, Secret, secret_text_of
from stackwire.values.tree import Tree, leaves, map_leaves

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"""(
        pass(words?|wd|phrase) | (db|pg)pass | token | secret | credentials?
        | _(pass|pwd?|pat|creds|salt|pepper)
        | (api|app|access|account|admin|auth|client|deploy|encryption|hmac|jwt|licen[cs]e|master
          |private|secret|session|signing|ssh|tls)_?key
    )
    (_(value|text|string|base|b|hex|hash|old|new|prod|production|staging|dev|test|ci))*
    (_for_.+)?$""",
    re.VERBOSE,
)
_SWITCH_NAME = re.compile(
    r"_(allow|create|disable|enable|generate|has|is|mount|no|require|rotate|use)_"
)
_OBJECT_NAME = re.compile(r"_existing_|_(ca|cert|certificate|pull|tls)_secret$")

# Masking anything shorter would garble every message, and hide nothing.
_SHORTEST_VALUE = 4
_SHORTEST_BASE64 = 7
_SHORTEST_LINE = 16
_LONGEST_IN_A_URL = 1024
_URL = re.compile(r"[A-Za-z][-+.:\w]*://(?:(?P<login>[^/\s]*)@)?[^/?#@\s]*(?P<rest>[/?#]\S*)?")
_PARAMETER = re.compile(r"\b(\w++)=([^\s&;]+)")

Redactor = Callable[[str], str]

# The annotations of kubectl, kapp, Rancher, Banzai Cloud and kopf. Some compress the copy.
_COPY_NAME = re.compile(
    r"/(last-applied(-configuration)?|original(-diff.*)?|applied|last-handled-configuration)$"
)
_BASE64_WORD = re.compile(r"[A-Za-z0-9+/]{8,}={0,2}")
_JSON_ESCAPES = re.compile(r'(\\(u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
# A shorter value, such as the user name `admin`, appears in other text by chance.
_SHORTEST_DISTINCTIVE = 8


def is_secret_name(name: str) -> bool:
    """Whether a name suggests that its value is a secret, like `db_password` or `apiKey`.

    The last noun decides, with exceptions: `token_ttl` is a setting, `use_token` is a switch, and
    `tls_secret` is the name of a Kubernetes Secret.
    """
    words = "".join(f"_{word.lower()}" for word in _WORD.findall(name))
    return bool(_SECRET_NAME.search(words)) and not (
        _SWITCH_NAME.match(words) or _OBJECT_NAME.search(words)
    )


def redact(text: str, holders: Tree) -> str:
    """Mask in `text` every secret and credential found in `holders`, plain or encoded."""
    return redactor(holders)(text)


def redact_tree(tree: Tree, holders: Tree) -> Tree:
    masked = redactor(holders)
    return map_leaves(tree, lambda leaf: masked(leaf) if isinstance(leaf, str) else leaf)


def redactor(holders: Tree) -> Redactor:
    """Return a function that masks the secrets that are in `holders` at the time of this call.

    This is faster than `redact` for many texts, because the secrets are collected only once.
    """
    secrets = (leaf for leaf in leaves(holders) if isinstance(leaf, Secret | Credential))
    parts = {part for leaf in secrets for part in _secret_parts(leaf)}
    values = {part for part in parts if len(part.strip()) >= _SHORTEST_VALUE}
    forms = {form for value in values for form in _forms(value)}
    longest_first = sorted(forms, key=len, reverse=True)

    def masked(text: str) -> str:
        may_be_encoded = "%" in text or "+" in text
        for form in longest_first:
            if may_be_encoded and len(form) <= _LONGEST_IN_A_URL and _may_be_in(text, form):
                text = re.sub(_in_any_url_encoding(form), MASK, text)
            else:
                text = text.replace(form, MASK)
        return text

    return masked


def is_manifest_copy(annotation: str, text: object) -> bool:
    """Whether a Kubernetes annotation holds a copy of its object, as `last-applied` ones do."""
    if _COPY_NAME.search(annotation):
        return True
    with suppress(ValueError, TypeError, AttributeError):
        return bool(json.loads(str(text)).keys() & {"data", "stringData"})
    return False


def without_manifest_copies(manifest: dict[str, Any]) -> dict[str, Any]:
    metadata = dict(manifest["metadata"])
    annotations = metadata.pop("annotations", None)
    if not isinstance(annotations, dict):
        return manifest
    if kept := {
        name: text for name, text in annotations.items() if not is_manifest_copy(name, text)
    }:
        metadata["annotations"] = kept
    return manifest | {"metadata": metadata}


def leaking_annotations(secret: dict[str, Any]) -> list[str]:
    """Return the names of a Kubernetes Secret's annotations that contain one of its values."""
    values = [
        *map(_decoded, (secret.get("data") or {}).values()),
        *(secret.get("stringData") or {}).values(),
    ]
    distinctive = [
        str(value).strip() for value in values if len(str(value).strip()) >= _SHORTEST_DISTINCTIVE
    ]
    return [
        name
        for name, text in (secret["metadata"].get("annotations") or {}).items()
        if contains_any_secret(text, distinctive)
    ]


def contains_any_secret(text: Tree, values: Collection[str]) -> bool:
    """Whether `text` contains any of the secret values, or one line of any, plain or encoded."""
    return bool(values and isinstance(text, str) and secrets_found_in([text], values))


def secrets_found_in(texts: Collection[str], values: Collection[str]) -> set[str]:
    """Return the secret values that appear in any of the texts, plain or encoded.

    One line of a multi-line value is enough to count.
    """
    decodings = "\n".join({_one_line(decoding) for text in texts for decoding in _decodings(text)})

    def is_found(value: str) -> bool:
        lines = (line for line in value.splitlines() if len(line.strip()) >= _SHORTEST_DISTINCTIVE)
        return any(_one_line(part) in decodings for part in (value, *lines))

    return set(filter(is_found, values))


def _secret_parts(leaf: object) -> Iterator[str]:
    """Yield the strings to mask for one secret or credential, such as the password in a URL."""
    if not (value := secret_text_of(leaf)):
        return
    if "\n" not in value.strip():
        for name, text in _PARAMETER.findall(value):
            if is_secret_name(name):
                yield from (text, unquote(text))
    if url := _URL.fullmatch(value.strip()):
        user, _, password = (url["login"] or "").partition(":")
        # A long user name without a password is probably a token.
        login = password or (user if len(user) >= _SHORTEST_LINE else "")
        yield from (login, unquote(login))
        # Mask the whole URL if the user declared it secret, or if it may be a webhook.
        is_declared = isinstance(leaf, Secret) and leaf.source is not None
        is_an_address = not url["login"] and url["rest"] in (None, "/")
        if not is_declared and (is_an_address or len(unquote(password)) >= _SHORTEST_VALUE):
            return
    yield value


def _forms(value: str) -> Iterator[str]:
    """Yield the common encodings of a secret: plain, escaped, base64, and its long lines."""
    content = value.encode(errors="replace")
    yield from (value.strip(), json.dumps(value)[1:-1], repr(value)[1:-1])
    for encode in (b64encode, urlsafe_b64encode):
        yield from (encode(content).decode(), encode(content).decode().rstrip("="))
        # Within a longer text, such as `user:password`, the value begins at one of three offsets.
        # Yield only the base64 characters that do not depend on the surrounding text.
        for offset in range(3):
            end = (offset + len(content)) * 4 // 3
            inner = encode(bytes(offset) + content)[offset + bool(offset) : end]
            if len(inner) >= _SHORTEST_BASE64:
                yield inner.decode()
    lines = (*value.splitlines(), *encodebytes(content).decode().splitlines())
    yield from (line.strip() for line in lines if len(line.strip()) >= _SHORTEST_LINE)


def _may_be_in(text: str, form: str) -> bool:
    """Whether `text` has every alphanumeric run of `form`: a cheap check before using a regex."""
    return all(run in text for run in re.findall(r"[A-Za-z0-9]+", form))


def _in_any_url_encoding(form: str) -> str:
    """Return a regex that matches `form` in any URL encoding.

    Encoders differ in which characters they escape, and in the case of hex digits.
    """

    def either(found: re.Match[str]) -> str:
        escaped = "".join(f"%(?:25)?{byte:02x}" for byte in found[0].encode(errors="replace"))
        literal = "[ +]" if found[0] == " " else re.escape(found[0])
        return f"(?:(?i:{escaped})|{literal})"

    return re.sub(r"[^A-Za-z0-9]", either, form)


def _decodings(text: str) -> Iterator[str]:
    """Yield the text itself, and the text decoded from base64, URL, HTML, YAML and JSON escapes."""
    for layer in (text, *map(_decoded, _BASE64_WORD.findall(text))):
        yield layer
        yield unquote(layer)
        yield unquote_plus(layer)
        yield html.unescape(layer)
        yield layer.replace("''", "'")
        yield _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), layer)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _decoded(word: object) -> str:
    try:
        return b64decode(f"{word}==").decode(errors="replace")
    except ValueError:
        return ""
