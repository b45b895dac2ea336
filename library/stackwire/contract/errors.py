"""Errors that a user can act on. Each has a cause and a remedy."""

from collections.abc import Iterable
from dataclasses import dataclass, field


class StackwireError(Exception):
    """The base of every expected error. The CLI and the designer show it without a traceback."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}" if self.remedy else self.cause


class Invalid(StackwireError, ValueError):
    """The error for invalid user input.

    When raised from a validator, `at` can give the path to the nested field that is invalid.
    """

    def __init__(self, cause: str, remedy: str = "", at: tuple[str | int, ...] = ()) -> None:
        super().__init__(cause, remedy)
        self.at = at


class Deferred(StackwireError):
    """The error for something that is missing, but that an earlier instance may still create.

    In a preview, it marks the instance as deferred. In a real run, it fails the instance.
    """


class Busy(StackwireError):
    """A transient error. The engine retries the instance a few times."""


class Throttled(Busy):
    """A rate-limit error from a server. The engine retries the instance until its timeout."""


@dataclass(frozen=True, order=True)
class Problem:
    """One error or warning about a file, with its line, cause and remedy."""

    file: str
    line: int
    cause: str
    remedy: str
    instance: str | None = field(default=None, compare=False)
    """The name in the file of the instance that has the problem, if any."""
    path: tuple[str | int, ...] = field(default=(), compare=False)
    """The keys that lead to the invalid field, from the instance or else from the top of the file.
    """
    detail: str = field(default="", compare=False)
    """The cause without its location prefix, for display next to the field itself."""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.cause}\n  {self.remedy}"


class GraphError(Invalid):
    """The error for an invalid graph. `problems` lists all that was found, in file order."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


def closest_match(word: str, choices: Iterable[str], percent_alike: int = 60) -> str | None:
    """Return the choice most similar to `word`, ignoring case. None if no choice is close."""
    # difflib would take a minute for thousands of misspelt names.
    from rapidfuzz import fuzz, process

    names = list(choices)  # Given a map, rapidfuzz would compare its values.
    best = process.extractOne(
        word[:100], names, scorer=fuzz.ratio, processor=str.lower, score_cutoff=percent_alike
    )
    return best[0] if best else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a remedy for a misspelt name: "Did you mean …?", or else the list of choices."""
    names = sorted(choices)
    if closest := closest_match(word, names):
        return f"Did you mean '{closest}'?"
    if not names:
        return "There are no valid choices here, so remove this entry."
    return f"Choose from: {', '.join(names[:12])}{', …' if len(names) > 12 else ''}."


def sandbox_violation(why: str) -> StackwireError:
    """Return the error for an instance that would reach real infrastructure from the sandbox."""
    remedy = (
        "Under `environments: {sandbox: …}`, set args that say where the instance may deploy, on "
        "its provider's instance or else on the instance itself. Or disable the instance there."
    )
    return StackwireError(f"the sandbox must not touch real infrastructure, but {why}", remedy)
