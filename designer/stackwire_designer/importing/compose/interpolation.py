"""Compose's `${NAME:-default}`, and the files that give such variables their values."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from stackwire.document.files import MAX_BYTES, BadText, read_text
from stackwire.kit.documents import faults_of

UNSET = re.compile("\0([A-Za-z_][A-Za-z0-9_]*)\0")
"""How a variable that has no value stands in a text. YAML can hold no such character."""
_TOKEN = re.compile(
    r"\$(?:\$|(?P<bare>[A-Za-z_]\w*)|\{(?P<name>[A-Za-z_]\w*)(?P<operator>:?[-+?]|(?=\}))|\{)|\}",
    re.ASCII,
)


def unset(name: str) -> str:
    return f"\0{name}\0"


class Growth:
    """Counts the text that one file's variables make, as their values may double on every line."""

    def __init__(self) -> None:
        self.line = 0
        self._length = 0

    def counted(self, value: str) -> str:
        self._length += len(value)
        if self._length > MAX_BYTES:
            cause = f"variables make more than the limit of {MAX_BYTES >> 20} MiB of text"
            raise BadText(self.line, cause, "Make their values shorter, or use them less often.")
        return value


def interpolated(text: str, variables: Mapping[str, str], growth: Growth | None = None) -> str:
    """Fill in a text's variables. Raises `ValueError` if a `${` is malformed."""
    counted = (growth or Growth()).counted
    pieces = [""]
    """The text so far, and then that of each default which is still open."""
    opened: list[re.Match[str]] = []
    position = 0
    for token in _TOKEN.finditer(text):
        pieces[-1] += text[position : token.start()]
        position = token.end()
        if token[0] == "${":
            raise ValueError(text)
        if token["name"]:
            opened.append(token)
            pieces.append("")
        elif token["bare"]:
            pieces[-1] += counted(variables.get(token["bare"], unset(token["bare"])))
        elif token[0] == "}" and opened:
            inner = pieces.pop()
            pieces[-1] += counted(_value(opened.pop(), inner, variables))
        else:
            pieces[-1] += token[0][0]
    if opened:
        raise ValueError(text)
    return pieces[0] + text[position:]


def _value(token: re.Match[str], inner: str, variables: Mapping[str, str]) -> str:
    name = token["name"]
    operator = token["operator"]
    is_set = bool(variables.get(name)) if operator.startswith(":") else name in variables
    if operator.endswith("+"):
        return inner if is_set else ""
    if is_set:
        return variables[name]
    return inner if operator.endswith("-") else unset(name)


def read_variables(file: Path, known: Mapping[str, str]) -> dict[str, str]:
    """Return what an env file sets. A name by itself takes a known value, or stays unset."""
    found: dict[str, str] = {}
    growth = Growth()
    with faults_of(file):
        for binding in parse_stream(io.StringIO(read_text(file).text)):
            # The line is never quoted, as it may hold a secret.
            line = binding.original.line + _blank_lines_before(binding.original.string)
            fault = BadText(line, "this line is not NAME=VALUE", "Repair or remove it.")
            if binding.error or "\0" in binding.original.string:
                raise fault
            if binding.key is None:
                continue
            is_literal = binding.original.string.partition("=")[2].lstrip().startswith("'")
            try:
                text = f"${{{binding.key}}}" if binding.value is None else binding.value
                growth.line = line
                filled = text if is_literal else interpolated(text, {**known, **found}, growth)
                found[binding.key] = filled
            except BadText:
                raise
            except ValueError:
                raise fault from None
    return found


def _blank_lines_before(text: str) -> int:
    return text.removesuffix(text.lstrip()).count("\n")
