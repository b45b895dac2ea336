"""Compose's `${NAME:-default}`, and the files that give such variables their values."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from stackwire.document.files import BadText, read_text
from stackwire.kit.documents import faults_of

UNSET = re.compile("\0([A-Za-z_][A-Za-z0-9_]*)\0")
"""How a variable that has no value stands in a text. YAML can hold no such character."""
_TOKEN = re.compile(
    r"\$(?:\$|(?P<bare>[A-Za-z_]\w*)|\{(?P<name>[A-Za-z_]\w*)(?P<operator>:?[-+?]|(?=\}))|\{)|\}",
    re.ASCII,
)


def unset(name: str) -> str:
    return f"\0{name}\0"


def interpolated(text: str, variables: Mapping[str, str]) -> str:
    """Fill in a text's variables. Raises `ValueError` if a `${` is malformed."""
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
            pieces[-1] += variables.get(token["bare"], unset(token["bare"]))
        elif token[0] == "}" and opened:
            inner = pieces.pop()
            pieces[-1] += _value(opened.pop(), inner, variables)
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
                found[binding.key] = text if is_literal else interpolated(text, {**known, **found})
            except ValueError:
                raise fault from None
    return found


def _blank_lines_before(text: str) -> int:
    return text.removesuffix(text.lstrip()).count("\n")
