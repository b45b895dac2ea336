"""Checks args offline although some of their values are not known yet.

Each such value is replaced by a sample. A problem is real if it remains whichever sample is tried.
"""

from collections import Counter
from collections.abc import Callable

from stackwire.catalogue.shapes import (
    NULL,
    SECRET,
    FixedValues,
    ListOf,
    MapOf,
    RecordOf,
    Shape,
    Single,
    alternatives,
)
from stackwire.contract.errors import Problem
from stackwire.contract.secret import Secret
from stackwire.contract.unit import Args
from stackwire.document.nodes import Plain, Scalar, YamlNode, from_data
from stackwire.graph.expressions.pending import Pending
from stackwire.graph.reader import Settle
from stackwire.graph.spot import Location, Spot

Attempt = Callable[[Settle], tuple[Args | None, list[Problem]]]
"""Reads the args, with their pending values settled in that way."""

_TEXTS = ("x", "2", "192.0.2.1", "1Gi", "/x", "x.example:80", "http://x.example", "0 0 * * *", "y")
_INTEGERS = (2, 30_000, 0, 1)


class StandIns:
    """Finds samples with which one instance's args are valid."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._turns: Counter[Location] = Counter()
        self._has_collection = False
        self.holes: dict[Location, tuple[Pending, Shape, Spot]] = {}
        """Where the pending values are."""

    def search(self) -> tuple[Args | None, list[Problem]]:
        """Return valid args, or else the real problems. There may be neither."""
        everywhere: list[set[Problem]] = []
        past_the_holes: list[set[Problem]] = []
        for _ in range(2 * len(_TEXTS)):
            args, problems = self._attempt(self._settle)
            if not problems:
                return args, []
            refused = {hole for each in problems if (hole := self._hole_at(each.path))}
            elsewhere = {each for each in problems if not self._hole_at(each.path)}
            everywhere.append(elsewhere)
            # Rules about several fields are only reached once each field is valid.
            if not (refused or self._has_collection):
                past_the_holes.append(elsewhere)
            self._turns.update(refused or self.holes.keys())
        return None, sorted(set.intersection(*(past_the_holes or everywhere)))

    def _hole_at(self, path: Location) -> Location | None:
        return next((hole for hole in self.holes if path[: len(hole)] == hole), None)

    def _settle(self, node: Scalar, shape: Shape, spot: Spot) -> YamlNode:
        if not isinstance(node, Pending):
            return node
        self.holes[spot.path] = node, shape, spot
        turn = self._turns[spot.path]
        choice = next(each for each in alternatives(shape) if each != NULL)
        if choice == SECRET:
            return from_data(Secret(""))
        if len(node.parts) > 1:
            text = _TEXTS[turn % len(_TEXTS)]
            return from_data(
                "".join(each if isinstance(each, str) else text for each in node.parts)
            )
        samples = self._samples(choice, list(self.holes).index(spot.path))
        return from_data(samples[turn % len(samples)])

    def _samples(self, shape: Shape, number: int) -> list[object]:
        """Return values to try. Holes get different integers, as those may have to be unique."""
        integers: list[object] = [each + number for each in _INTEGERS]
        match shape:
            case FixedValues(values):
                return list(values)
            case Single() if shape.type in (int, float):
                return integers
            case Single() if shape.type is bool:
                return [False, True]
            case RecordOf() if shape.has_shorthand:
                return [Plain(integers[0]), *_TEXTS, {}]
            case ListOf() | MapOf() | RecordOf():
                # No sample can stand for all collections, so the last one is refused outright.
                self._has_collection = True
                return [["x"], [], ...] if isinstance(shape, ListOf) else [{}, ...]
        return list(_TEXTS)
