"""Finds the copies of an object's content that deployment tools leave in its annotations."""

import html
import json
import re
from base64 import b64decode
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, unquote_plus

from stackwire.values.tree import Tree

# kubectl, kapp, Rancher, Banzai Cloud and kopf. Some of them compress the copy.
_COPY_NAME = re.compile(
    r"/(last-applied(-configuration)?|original(-diff.*)?|applied|last-handled-configuration)$"
)
_BASE64_WORD = re.compile(r"[A-Za-z0-9+/]{8,}={0,2}")
_JSON_ESCAPES = re.compile(r'(\\(u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
# A shorter value, such as the user name `admin`, turns up in other text by chance.
_SHORTEST_TELLING = 8


def is_copy(annotation: str, text: object) -> bool:
    """Whether an annotation holds a copy of its object."""
    if _COPY_NAME.search(annotation):
        return True
    with suppress(ValueError, TypeError, AttributeError):
        return bool(json.loads(str(text)).keys() & {"data", "stringData"})
    return False


def without_copies(manifest: dict[str, Any]) -> dict[str, Any]:
    metadata = dict(manifest["metadata"])
    annotations = metadata.pop("annotations", None)
    if not isinstance(annotations, dict):
        return manifest
    if kept := {name: text for name, text in annotations.items() if not is_copy(name, text)}:
        metadata["annotations"] = kept
    return manifest | {"metadata": metadata}


def telling_annotations(secret: dict[str, Any]) -> list[str]:
    """Return the names of a Secret's annotations that give one of its values away."""
    values = [
        *map(_decoded, (secret.get("data") or {}).values()),
        *(secret.get("stringData") or {}).values(),
    ]
    telling = [
        str(value).strip() for value in values if len(str(value).strip()) >= _SHORTEST_TELLING
    ]
    return [
        name
        for name, text in (secret["metadata"].get("annotations") or {}).items()
        if holds_any(text, telling)
    ]


def holds_any(text: Tree, values: Collection[str]) -> bool:
    """Whether the text holds one of the values, or a line of one, plain or encoded."""
    return bool(values and isinstance(text, str) and held_in([text], values))


def held_in(texts: Collection[str], values: Collection[str]) -> set[str]:
    """Return the values that one of the texts holds, whole or a line, plain or encoded."""
    readings = "\n".join({_one_line(each) for text in texts for each in _readings(text)})

    def is_held(value: str) -> bool:
        lines = (line for line in value.splitlines() if len(line.strip()) >= _SHORTEST_TELLING)
        return any(_one_line(part) in readings for part in (value, *lines))

    return set(filter(is_held, values))


def _readings(text: str) -> Iterator[str]:
    """Yield the text as it is, and with each of the usual encodings undone."""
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
