"""Merges two edits of one text, line by line."""

from difflib import SequenceMatcher
from typing import NamedTuple


class _Hunk(NamedTuple):
    """These lines take the place of the base's from `start` up to `stop`."""

    start: int
    stop: int
    lines: tuple[str, ...]

    def clashes_with(self, other: "_Hunk") -> bool:
        earlier, later = sorted((self, other))
        # Nothing says which of two additions in one place comes first, or what one belongs to.
        is_an_addition = earlier.start == earlier.stop or later.start == later.stop
        return later.start < earlier.stop or (later.start == earlier.stop and is_an_addition)


def merged_text(base: str, own: str, outside: str, *, prefers_own: bool = False) -> str | None:
    """Return the base with both edits. Where they clash, it is None unless it `prefers_own`."""
    lines = base.splitlines(keepends=True)
    ours = _hunks(lines, own)
    theirs = [each for each in _hunks(lines, outside) if each not in ours]
    fitting = [each for each in theirs if not any(map(each.clashes_with, ours))]
    if fitting != theirs and not prefers_own:
        return None
    hunks = sorted([*ours, *fitting])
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
