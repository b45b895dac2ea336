"""Writes data as readable YAML: short values on one line, others as blocks, with few quotes."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from stackwire.document.nodes import Plain, Scalar, as_kubectl_reads

WIDTH = 120
EXPLICIT_NULL = Plain("null")
TAGGED_NULL = Plain("!!null null")
_PLAIN = re.compile(r"[A-Za-z0-9_/.$(+-][A-Za-z0-9_/.$()+=@*:; -]*(?<![: ])")
# Strings that need quotes, because YAML 1.1 and free-form fields read them as another type.
_NOT_TEXT = re.compile(
    r"(?i)y|n|yes|no|on|off|true|false|null|[-+]?\.?(inf|nan)|[-+]?[0-9_.:]+(e[-+]?[0-9]+)?|0[xob][0-9a-f_]+"
    r"|[0-9]{4}-[0-9]+-[0-9]+.*|---.*|\.\.\..*"
)
_UNPRINTABLE = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]")


class Verbatim(str):
    """A string of YAML source, such as an alias, that is written without quoting."""


def document_text(document: dict[str, Any]) -> str:
    """Return a graph document as YAML text, with each instance written as a block."""
    lines = []
    for key, value in document.items():
        if key == "instances" and value:
            lines.append("instances:")
            lines += (
                line
                for name, body in value.items()
                for line in entry_lines(name, body, 2, as_block=True)
            )
        else:
            lines += entry_lines(key, value, 0)
    return "\n".join([*lines, ""])


def entry_lines(key: str, value: Any, indent: int, *, as_block: bool = False) -> Iterator[str]:
    head = f"{' ' * indent}{_key_text(key)}:"
    if _is_literal_block(value):
        yield from _literal_lines(head, value, indent)
    elif not isinstance(value, dict | list) or not value or (not as_block and _fits(head, value)):
        yield f"{head} {flow_text(value)}"
    else:
        yield head
        yield from block_lines(value, indent + 2)


def block_lines(value: dict[str, Any] | list[Any], indent: int) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from entry_lines(key, item, indent)
        return
    for item in value:
        dash = f"{' ' * indent}-"
        if _is_literal_block(item):
            yield from _literal_lines(dash, item, indent)
        elif isinstance(item, dict | list) and item and not _fits(dash, item):
            first, *rest = block_lines(item, indent + 2)
            yield from (f"{dash} {first.lstrip()}", *rest)
        else:
            yield f"{dash} {flow_text(item)}"


def flow_text(value: Any) -> str:
    """Return a value as one line of YAML, like `{a: [1, 2]}`."""
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{_key_text(key)}: {flow_text(item)}" for key, item in value.items())
            + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(flow_text, value)) + "]"
    if value is TAGGED_NULL or isinstance(value, Verbatim):
        return str(value)
    is_safe = (
        isinstance(value, str) and _PLAIN.fullmatch(value) and not re.search(r": |^-( |$)", value)
    )
    if is_safe and (isinstance(value, Plain) or reads_as_text(value)):
        return str(value)
    text = json.dumps(value, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def reads_as_text(bare: str) -> bool:
    """Whether a string is still read as text if it is written without quotes."""
    return not _NOT_TEXT.fullmatch(bare) and as_kubectl_reads(Scalar(bare)) in (bare, None)


def _key_text(key: object) -> str:
    return flow_text(key if isinstance(key, Verbatim) else str(key))


def _fits(head: str, value: Any) -> bool:
    # This runs at every level of a tree, so rule out large values without serializing them.
    if _room_left(value, WIDTH - len(head)) < 0:
        return False
    line = f"{head} {flow_text(value)}"
    return len(line) <= WIDTH and "\\n" not in line


def _room_left(value: Any, room: int) -> int:
    """Return an upper bound on the columns left after writing a value on one line.

    Stops counting as soon as the result is negative.
    """
    if not isinstance(value, dict | list):
        return room - (len(value) if isinstance(value, str) else 1)
    for item in chain.from_iterable(value.items()) if isinstance(value, dict) else value:
        if room < 0:
            break
        room = _room_left(item, room - 1)
    return room


def _is_literal_block(value: Any) -> bool:
    """Whether a value is a multi-line string that a YAML `|` block can hold unchanged.

    A block would lose trailing blank lines and unprintable characters.
    """
    if not isinstance(value, str) or "\n" not in value:
        return False
    lines = value.removesuffix("\n").split("\n")
    return bool(lines[-1].strip()) and all(line.replace("\t", " ").isprintable() for line in lines)


def _literal_lines(head: str, text: str, indent: int) -> Iterator[str]:
    # A parser infers a block's indentation from its first line, unless the header states it.
    indentation = "2" if text[0].isspace() else ""
    chomping = "" if text.endswith("\n") else "-"
    yield f"{head} |{indentation}{chomping}"
    for line in text.removesuffix("\n").split("\n"):
        yield f"{' ' * (indent + 2)}{line}" if line else ""
