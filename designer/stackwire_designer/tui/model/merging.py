"""Merges two edits of one text, line by line."""

from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple


class _Hunk(NamedTuple):
    """These lines take the place of the base's from `start` up to `stop`."""

    start: int
    stop: int
    lines: tuple[str, ...]


def merged_text(base: str, one: str, other: str) -> str | None:
    """Return the base with both edits, or None if they clash."""
    lines = base.splitlines(keepends=True)
    hunks = sorted({*_hunks(lines, one), *_hunks(lines, other)})
    for earlier, later in pairwise(hunks):
        # Nothing says which of two additions in one place comes first, or what one belongs to.
        is_an_addition = earlier.start == earlier.stop or later.start == later.stop
        if later.start < earlier.stop or (later.start == earlier.stop and is_an_addition):
            return None
    for hunk in reversed(hunks):
        lines[hunk.start : hunk.stop] = hunk.lines
    return "".join(lines)


def _hunks(base: list[str], text: str) -> list[_Hunk]:
    lines = text.splitlines(keepends=True)
    return [
        _Hunk(start, stop, tuple(lines[first:last]))
        for verb, start, stop, first, last in SequenceMatcher(
            None, base, lines, False
        ).get_opcodes()
        if verb != "equal"
    ]
