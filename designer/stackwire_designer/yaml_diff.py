"""Formats an object's changed fields as a diff of its YAML."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import unified_diff

from stackwire_engine import FieldChange

_STEP = re.compile(r'\[("(?:[^"\\]|\\.)*")\]|\[([^]]*)\]|([^.[]+)')
_MAX_VALUE_LENGTH = 200
_MAX_TEXT_LINES = 60


def yaml_diff(fields: Iterable[FieldChange]) -> Iterator[tuple[str, str]]:
    """Yield each line as a sign and a text. A space marks the keys that lead to a changed field."""
    shown: list[str] = []
    for field in fields:
        *parents, key = _keys(field.path) or ["value:"]
        for depth, parent in enumerate(parents):
            if shown[: depth + 1] != parents[: depth + 1]:
                yield " ", "  " * depth + parent
        shown = parents
        indent = "  " * len(parents)
        for sign, text in _value_lines(key, field.before, field.after):
            yield sign, indent + text


def shortened(text: str) -> str:
    is_short = len(text) <= _MAX_VALUE_LENGTH
    return text if is_short else f"{text[:_MAX_VALUE_LENGTH]}… ({len(text)} characters)"


def _keys(path: str) -> list[str]:
    """Split a path like `containers[web].image` into the lines that lead to it in YAML."""
    return [_key_line(*step) for step in _STEP.findall(path)]


def _key_line(quoted: str, label: str, key: str) -> str:
    if not label:
        return f"{json.loads(quoted) if quoted else key.strip()}:"
    return f"- # item {int(label) + 1}" if label.isdecimal() else f"- name: {label}"


def _value_lines(key: str, before: str | None, after: str | None) -> Iterator[tuple[str, str]]:
    old, new = map(_lines_in, (before, after))
    if len(old) > 1 and len(new) > 1 and old != new:
        yield " ", f"{key} |"
        lines = list(unified_diff(old, new, n=1, lineterm=""))[3:]
        for line in lines[:_MAX_TEXT_LINES]:
            yield (" ", "  …") if line.startswith("@@") else (line[0], f"  {shortened(line[1:])}")
        if len(lines) > _MAX_TEXT_LINES:
            yield " ", f"  … and {len(lines) - _MAX_TEXT_LINES} more lines"
    else:
        sides = ("-", before), ("+", after)
        yield from ((sign, f"{key} {shortened(text)}") for sign, text in sides if text is not None)


def _lines_in(value: str | None) -> list[str]:
    with suppress(ValueError):
        if value and value.startswith('"'):
            return str(json.loads(value)).splitlines()
    return []
