"""Splits a text into its literal parts and its references."""

import re
from dataclasses import dataclass
from functools import lru_cache

from stackwire.contract.errors import Invalid, suggest

OPENING = "${{"
ROOTS = ("vars", "environment", "each", "from")

_MAX_LENGTH = 500
_EXPRESSION = re.compile(r"\$\$\{\{|\$\{\{(?:(?P<reference>.*?)\}\})?", re.DOTALL)
_WORD = re.compile(r"\s*([\w/-]+)")
_FIELD = re.compile(r"\.([\w/-]+)")
_KEY = re.compile(r"""\[\s*(?:"([^"]*)"|'([^']*)'|([0-9]+))\s*\]""")
_CLOSING_BRACKET = re.compile(r"\s*\]")
_HOW_TO_ESCAPE = "For the text itself, write `$${{`."


@dataclass(frozen=True)
class Reference:
    root: str
    steps: "tuple[str | Reference, ...]"
    """Fields, keys and indexes. A reference among them stands for its value."""

    def __str__(self) -> str:
        steps = (f".{each}" if isinstance(each, str) else f"[{each}]" for each in self.steps)
        return self.root + "".join(steps)


@lru_cache(maxsize=4096)
def parts_of(text: str) -> tuple[str | Reference, ...]:
    """Return the parts of a text, none of them empty. Raises if an expression is malformed."""
    parts: list[str | Reference] = []
    position = 0
    for match in _EXPRESSION.finditer(text):
        parts.append(text[position : match.start()])
        position = match.end()
        if not match[0].startswith(OPENING):
            parts.append(OPENING)
        elif match["reference"] is None:
            raise Invalid("`${{` is never closed", f"End it with `}}}}`. {_HOW_TO_ESCAPE}")
        else:
            parts.append(_whole_reference(match["reference"].strip()))
    return tuple(part for part in (*parts, text[position:]) if part)


def escaped(text: str) -> str:
    """Return the text that is read as this one, with no expression in it."""
    return text.replace(OPENING, f"${OPENING}")


def with_source_renamed(text: str, old: str, new: str) -> str:
    """Return the text with another instance's name in each `from` that names the old one."""
    mention = re.compile(rf"""(^\s*from(?:\.|\[\s*\\?["'])){re.escape(old)}(?![\w-])""")

    def reworded(match: re.Match[str]) -> str:
        if match["reference"] is None:
            return match[0]
        return OPENING + mention.sub(rf"\g<1>{new}", match["reference"]) + "}}"

    return _EXPRESSION.sub(reworded, text)


def _whole_reference(text: str) -> Reference:
    if len(text) > _MAX_LENGTH:
        raise Invalid(f"an expression is longer than {_MAX_LENGTH} characters", _HOW_TO_ESCAPE)
    reference, end = _reference(text, 0)
    if end < len(text):
        raise _malformed(text)
    return reference


def _reference(text: str, start: int) -> tuple[Reference, int]:
    """Return the reference that starts there, and where it ends."""
    root = _WORD.match(text, start)
    if not root:
        raise _malformed(text)
    if root[1] not in ROOTS:
        remedy = f"{suggest(root[1], ROOTS)} {_HOW_TO_ESCAPE}"
        raise Invalid(f"an expression cannot start with {root[1]!r}", remedy)
    steps: list[str | Reference] = []
    position = root.end()
    while True:
        if step := _FIELD.match(text, position) or _KEY.match(text, position):
            steps.append(step[step.lastindex or 0])
        elif text.startswith("[", position):
            inner, end = _reference(text, position + 1)
            steps.append(inner)
            step = _CLOSING_BRACKET.match(text, end)
        else:
            return Reference(root[1], tuple(steps)), position
        if not step:
            raise _malformed(text)
        position = step.end()


def _malformed(text: str) -> Invalid:
    return Invalid(
        f"{text!r} is not a reference, and there are no functions or operators",
        "Write vars.NAME, environment, each.key, each.value or from.INSTANCE.OUTPUT, "
        f"then fields, keys or indexes. {_HOW_TO_ESCAPE}",
    )
