"""Errors that a user can act on. Each says why, and what to do."""

from collections.abc import Iterable
from dataclasses import dataclass, field


class StackwireError(Exception):
    """The base of every expected error. Front ends show it without a traceback."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}" if self.remedy else self.cause


class Invalid(StackwireError, ValueError):
    """Bad input.

    Raise it from a validator; `at` is the path to the field at fault, if that is deeper.
    """

    def __init__(self, cause: str, remedy: str = "", at: tuple[str | int, ...] = ()) -> None:
        super().__init__(cause, remedy)
        self.at = at


class Deferred(StackwireError):
    """Something is missing that an earlier instance may yet make.

    It defers a preview, and fails a run.
    """


class Busy(StackwireError):
    """A fault that passes by itself. The engine tries the instance again, a few times."""


class Throttled(Busy):
    """A server has asked for patience. The engine tries the instance again until its timeout."""


@dataclass(frozen=True, order=True)
class Problem:
    """One thing wrong with a file."""

    file: str
    line: int
    cause: str
    remedy: str
    instance: str | None = field(default=None, compare=False)
    """The instance that it is about, as the file names it."""
    path: tuple[str | int, ...] = field(default=(), compare=False)
    """The keys that lead to the field at fault, from that instance or else from the top."""
    detail: str = field(default="", compare=False)
    """The cause, without the words that say where."""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.cause}\n  {self.remedy}"


class GraphError(Invalid):
    """Everything that is wrong with a graph, in file order."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


def closest_match(word: str, choices: Iterable[str], percent_alike: int = 60) -> str | None:
    """Return the choice that is most like a word, whatever their case, if one is alike enough."""
    # Not difflib, with which thousands of misspelt names take a minute.
    from rapidfuzz import fuzz, process

    names = list(choices)  # Given a map, rapidfuzz would compare its values.
    best = process.extractOne(
        word[:100], names, scorer=fuzz.ratio, processor=str.lower, score_cutoff=percent_alike
    )
    return best[0] if best else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a remedy for a misspelt name: the nearest choice, or else the choices."""
    names = sorted(choices)
    if meant := closest_match(word, names):
        return f"Did you mean '{meant}'?"
    if not names:
        return "There is none to choose from; remove it."
    return f"Choose from: {', '.join(names[:12])}{', …' if len(names) > 12 else ''}."


def sandbox_violation(why: str) -> StackwireError:
    remedy = (
        "Under `environments: {sandbox: …}`, give args that say where it may go to its provider's "
        "instance, or else to itself. Or leave it out."
    )
    return StackwireError(f"the sandbox touches nothing real, and {why}", remedy)
