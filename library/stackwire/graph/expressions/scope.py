"""Puts the values of vars, of the environment's name and of a loop's item into nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from stackwire.contract.errors import Invalid, suggest
from stackwire.document.nodes import MAX_DEPTH, Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.expressions.pending import Flow, OpenVar, Part, Pending
from stackwire.graph.expressions.syntax import OPENING, Reference, parts_of
from stackwire.graph.limits import Budget, TooLarge
from stackwire.graph.neighbours import Neighbours


@dataclass(frozen=True)
class Var:
    value: YamlNode
    uses: frozenset[str] = frozenset()
    """The graph's vars that the value is made of."""


@dataclass(frozen=True)
class Scope:
    """What expressions can refer to, at one place in a file."""

    environment: str
    budget: Budget
    neighbours: Neighbours
    vars: Mapping[str, Var] = field(default_factory=dict)
    each: YamlMap | None = None
    has_expressions: bool = True
    """False in format 1, where `${{` is plain text."""
    used: set[str] = field(default_factory=set)
    """Gains the names of the graph's vars as they are read."""

    def filled(self, node: YamlNode) -> YamlNode:
        """Return the node with its expressions' values. Those are never scanned again.

        What cannot be told yet, or is wrong, becomes `Pending`.
        """
        if not self.has_expressions:
            return node
        if isinstance(node, YamlList):
            items = list(map(self.filled, node.items))
            return node if items == node.items else _measured(replace(node, items=items), items)
        if isinstance(node, YamlMap):
            return self._filled_map(node)
        assert isinstance(node, Scalar)
        return self._filled_scalar(node) if OPENING in node.text else node

    def _filled_map(self, node: YamlMap) -> YamlNode:
        keys: dict[str, Scalar] = {}
        values: dict[str, YamlNode] = {}
        for written, value in node.values.items():
            key = self.filled(node.keys[written])
            if isinstance(key, Pending) and not any(isinstance(each, Flow) for each in key.parts):
                return replace(key, parts=tuple(_wanting(key.parts))[:1])
            if isinstance(key, Pending) or not isinstance(key, Scalar):
                fault = Invalid("a key must be a text that the file tells", "Use a var.")
                return _pending(node.keys[written], fault)
            if key.text in keys:
                return _pending(key, Invalid(f"the key {key.text!r} is given twice", "Remove one."))
            keys[key.text] = key
            values[key.text] = self.filled(value)
        if values == node.values:
            return node
        return _measured(replace(node, keys=keys, values=values), list(values.values()))

    def _filled_scalar(self, node: Scalar) -> YamlNode:
        try:
            written = parts_of(node.text)
            if len(written) == 1 and isinstance(written[0], Reference):
                value = self._value(written[0])
                self.budget.spend(node.line, values=value.size, repeated=value.length)
                is_an_arg = self.neighbours.prefix and written[0].root == "vars" and value.line
                if is_an_arg:
                    return replace(value, is_passed_in=True)
                return replace(value, start=node.start)
            parts = [part for each in written for part in self._as_text(each)]
        except TooLarge:
            raise
        except Invalid as fault:
            return _pending(node, fault)
        texts = [part for part in parts if isinstance(part, str)]
        self.budget.spend(node.line, values=len(parts), characters=sum(map(len, texts)))
        if len(texts) < len(parts):
            return _pending(node, *parts)
        return Scalar("".join(texts), plain=False, start=node.start)

    def _as_text(self, part: str | Reference) -> tuple[Part, ...]:
        if isinstance(part, str):
            return (part,)
        value = self._value(part)
        if isinstance(value, Pending):
            return value.parts
        if not isinstance(value, Scalar):
            raise Invalid(f"{part} is {_kind(value)}, and cannot stand in a text", "Go into it.")
        if value.is_null:
            raise Invalid(f"{part} is null, and cannot stand in a text", "Give it a value.")
        return (value.text,)

    def _value(self, reference: Reference) -> YamlNode:
        written = Scalar(f"${{{{ {reference} }}}}")
        steps: list[str] = []
        for step in reference.steps:
            parts = self._as_text(step)
            if wanting := _wanting(parts):
                if isinstance(wanting[0], Flow):
                    raise Invalid(f"{step} cannot choose a key", "Use a var, or `each.key`.")
                return _pending(written, wanting[0])
            steps.append("".join(map(str, parts)))
        if reference.root == "from":
            return _pending(written, Flow(tuple(steps), self.neighbours))
        label, node = self._start(reference.root, steps)
        for step in steps:
            node = _within(node, step, label)
            label += f".{step}"
        return node

    def _start(self, root: str, steps: list[str]) -> tuple[str, YamlNode]:
        """Return the label and the node that a reference starts at, and use up the steps to it."""
        if root == "environment":
            return root, Scalar(self.environment, plain=False)
        if root == "each":
            if self.each is None:
                raise Invalid("`each` has a value only in a loop", "Give the instance `for_each`.")
            return root, self.each
        if not steps:
            raise Invalid("`vars` names no var", "Write vars.NAME.")
        name = steps.pop(0)
        if name not in self.vars:
            remedy = suggest(name, self.vars) if self.vars else "Declare it under `vars:`."
            raise Invalid(f"there is no var {name!r}", remedy)
        var = self.vars[name]
        self.used.update(var.uses)
        return f"vars.{name}", var.value


def open_value(name: str) -> Pending:
    """Return the value of a var that has none yet."""
    return _pending(Scalar(f"${{{{ vars.{name} }}}}"), OpenVar(name))


def _within(node: YamlNode, step: str, label: str) -> YamlNode:
    if isinstance(node, Pending) and len(node.parts) == 1:
        [part] = node.parts
        deeper = replace(part, steps=(*part.steps, step)) if isinstance(part, Flow) else part
        return _pending(node, deeper)
    if isinstance(node, YamlMap):
        if step not in node.values:
            raise Invalid(f"{label} has no key {step!r}", suggest(step, node.values))
        return node.values[step]
    if isinstance(node, YamlList):
        if not (step.isdecimal() and int(step) < len(node.items)):
            cause = f"{label} has {len(node.items)} items, and none at {step!r}"
            raise Invalid(cause, "Indexes start at 0.")
        return node.items[int(step)]
    raise Invalid(f"{label} is a single value, and has no {step!r}", "Remove that step.")


def _pending(node: Scalar, *parts: Part) -> Pending:
    return Pending(node.text, plain=False, parts=parts, start=node.start)


def _wanting(parts: tuple[Part, ...]) -> list[Part]:
    return [part for part in parts if not isinstance(part, str)]


def _measured(node: YamlNode, children: list[YamlNode]) -> YamlNode:
    node.size = 1 + sum(child.size for child in children)
    node.length = sum(child.length for child in children)
    node.height = 1 + max(child.height for child in children)
    if node.height > MAX_DEPTH:
        raise TooLarge(node.line, f"with its vars, this nests more than {MAX_DEPTH} levels deep")
    return node


def _kind(node: YamlNode) -> str:
    return "a map" if isinstance(node, YamlMap) else "a list"
