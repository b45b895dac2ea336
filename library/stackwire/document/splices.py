"""Replaces stretches of a text by their positions, and leaves all else as it is."""

import json
import re
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import NamedTuple

from stackwire.document.editing import source_lines
from stackwire.document.files import BadText
from stackwire.document.nodes import Position, Scalar, parse

_PROPERTIES = re.compile(r"(?:[&!]\S*\s*)*")
"""A node starts at its anchor or its tag, if it has one."""


class Splice(NamedTuple):
    start: Position
    end: Position
    text: str


class SourceText:
    def __init__(self, text: str) -> None:
        self._text = text
        self._starts = [0, *accumulate(map(len, source_lines(text)))]

    def between(self, start: Position, end: Position) -> str:
        return self._text[self._offset(start) : self._offset(end)]

    def respelt(self, node: Scalar, spelling: str) -> Splice:
        """Return the splice that writes a scalar anew. It keeps its anchor."""
        properties, _ = self._parts(node)
        anchors = [each for each in properties.split() if each.startswith("&")]
        before = self._text[: self._offset(node.start)]
        if node.start == node.end:
            # Nothing is written yet, and perhaps not even the colon after its key.
            anchors = [""] if before.endswith(":") else [":"]
        return Splice(node.start, node.end, " ".join([*anchors, spelling]))

    def reworded(self, node: Scalar, change: Callable[[str], str]) -> Splice:
        """Return the splice that changes a scalar's text, in its own style if that can be."""
        properties, spelling = self._parts(node)
        wanted = change(node.text)
        if spelling.startswith(("|", ">")):
            header, newline, body = spelling.partition("\n")
            return Splice(node.start, node.end, properties + header + newline + change(body))
        quote = spelling[0] if spelling[0] in "'\"" else ""
        changed = quote + change(spelling[len(quote) :])
        if _meaning(changed) != wanted:
            changed = json.dumps(wanted, ensure_ascii=False)
        return Splice(node.start, node.end, properties + changed)

    def with_splices(self, splices: Iterable[Splice]) -> str:
        text = self._text
        for start, end, new in sorted(set(splices), reverse=True):
            text = text[: self._offset(start)] + new + text[self._offset(end) :]
        return text

    def _parts(self, node: Scalar) -> tuple[str, str]:
        source = self.between(node.start, node.end)
        properties = _PROPERTIES.match(source)
        assert properties
        return properties[0], source[properties.end() :]

    def _offset(self, position: Position) -> int:
        return self._starts[position.line - 1] + position.column


def _meaning(spelling: str) -> str | None:
    try:
        [node] = parse(spelling, [])
    except (BadText, ValueError):
        return None
    return node.text if isinstance(node, Scalar) else None
