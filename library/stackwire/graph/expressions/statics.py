"""Reads the parts of a file that decide what there is, and so cannot wait for a run."""

from dataclasses import dataclass, field

from stackwire.contract.errors import Invalid
from stackwire.document.nodes import YamlNode
from stackwire.graph.expressions.pending import Flow, OpenVar, pending_in
from stackwire.graph.expressions.scope import Scope
from stackwire.graph.reader import Reader
from stackwire.graph.spot import Spot

ONLY_IN_ARGS = Invalid("`from` works only in args", "Use a var, or under `inputs` a plain wire.")


@dataclass
class Statics:
    """Reports what is wrong with expressions there, and notes the vars that they lack."""

    reader: Reader
    open_vars: set[str] = field(default_factory=set)
    is_undecided: bool = False
    """Whether something that decides what there is could not be told."""

    def value(self, node: YamlNode, scope: Scope, spot: Spot) -> YamlNode | None:
        """Return the node with its expressions' values, or None if one cannot be told."""
        filled = scope.filled(node)
        return filled if filled is node or self.is_known(filled, spot) else None

    def is_known(self, node: YamlNode | None, spot: Spot) -> bool:
        pending = list(pending_in(node))
        for each in pending:
            for part in each.parts:
                if isinstance(part, Invalid | Flow):
                    fault = ONLY_IN_ARGS if isinstance(part, Flow) else part
                    self.reader.reject(fault, spot.on(each.line))
        self.note_open_vars(node)
        self.is_undecided |= bool(pending)
        return not pending

    def note_open_vars(self, node: YamlNode | None) -> None:
        parts = (part for each in pending_in(node) for part in each.parts)
        self.open_vars.update(
            part.name for part in parts if isinstance(part, OpenVar) and part.name
        )
