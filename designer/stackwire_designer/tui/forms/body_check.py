"""What checking an instance's body has found: its problems, and its expressions' values."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from stackwire import Args, Graph, Problem
from stackwire.graph.expressions.syntax import OPENING
from stackwire.graph.model import open_args_of
from stackwire.graph.written import as_written
from stackwire.values.tree import map_leaves
from stackwire_designer.tui.forms.rows import Row, RowPath, shown

_NOT_YET = "known in a run"


@dataclass(frozen=True)
class Values:
    """An instance's args in the environment in view. A loop's are those of its first member."""

    args: Any
    holes: Collection[RowPath] = ()
    """Where values are still missing."""
    member: str = ""

    @classmethod
    def of(cls, graph: Graph, name: str, settled: Args | None) -> "Values":
        instance = graph.declared[name]
        member = name.partition("/")[2]
        pending = open_args_of(instance)
        if settled is not None or pending is None:
            return cls(as_written(instance.args if settled is None else settled), (), member)
        return cls(
            as_written(instance.args), pending.holes if pending.has_samples else [()], member
        )

    def beside(self, row: Row) -> str:
        """Return the value of a row's expression. Empty if it has none."""
        if row.path[0] != "args" or not (isinstance(row.value, str) and OPENING in row.value):
            return ""
        path = row.path[1:]
        if any(path[: len(hole)] == hole or hole[: len(path)] == path for hole in self.holes):
            return _NOT_YET
        value = self.args
        try:
            for step in path:
                value = value[step]
        except (LookupError, TypeError):
            return ""
        if value == row.value:
            return _NOT_YET
        text = shown(map_leaves(value, _printable))
        return f"{text} (for {self.member})" if self.member else text


@dataclass(frozen=True)
class BodyCheck:
    problems: list[Problem]
    values: Values | None = None


def _printable(leaf: Any) -> Any:
    return leaf if isinstance(leaf, str | int | float | None) else str(leaf)
