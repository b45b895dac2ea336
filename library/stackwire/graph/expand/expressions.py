"""Splits a text into its literal parts and its references."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from stackwire.contract.errors import Invalid, suggest
from stackwire.document.nodes import MAX_DEPTH, Scalar, YamlList, YamlMap, YamlNode, walk
from stackwire.graph.link.wiring import SymbolTable
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.settings import Budget, TooLarge

# MERGED stackwire.graph.expressions.syntax: Splits a text into its literal parts and its references.


OPENING = "${{"
ROOTS = ("vars", "environment", "each", "from")

_MAX_LENGTH = 500
_EXPRESSION = re.compile(r"\$\$\{\{|\$\{\{(?:(?P<reference>.*?)\}\})?", re.DOTALL)
_WORD = re.compile(r"\s*([\w/-]+)")
_FIELD = re.compile(r"\.([\w/-]+)")
_KEY = re.compile(r"""\[\s*(?:"([^"]*)"|'([^']*)'|([0-9]+))\s*\]""")
_CLOSING_BRACKET = re.compile(r"\s*\]")
_HOW_TO_ESCAPE = "For the text itself, write `$${{`."


@dataclass(frozen=True)
class Reference:
    root: str
    steps: "tuple[str | Reference, ...]"
    """Fields, keys and indexes. A reference among them stands for its value."""

    def __str__(self) -> str:
        steps = (f".{each}" if isinstance(each, str) else f"[{each}]" for each in self.steps)
        return self.root + "".join(steps)


@lru_cache(maxsize=4096)
def parts_of(text: str) -> tuple[str | Reference, ...]:
    """Return the parts of a text, none of them empty. Raises if an expression is malformed."""
    parts: list[str | Reference] = []
    position = 0
    for match in _EXPRESSION.finditer(text):
        parts.append(text[position : match.start()])
        position = match.end()
        if not match[0].startswith(OPENING):
            parts.append(OPENING)
        elif match["reference"] is None:
            raise Invalid("`${{` is never closed", f"End it with `}}}}`. {_HOW_TO_ESCAPE}")
        else:
            parts.append(_whole_reference(match["reference"].strip()))
    return tuple(part for part in (*parts, text[position:]) if part)


def escaped(text: str) -> str:
    """Return the text that is read as this one, with no expression in it."""
    return text.replace(OPENING, f"${OPENING}")


def with_source_renamed(text: str, old: str, new: str) -> str:
    """Return the text with another instance's name in each `from` that names the old one."""
    mention = re.compile(rf"""(^\s*from(?:\.|\[\s*\\?["'])){re.escape(old)}(?![\w-])""")

    def reworded(match: re.Match[str]) -> str:
        if match["reference"] is None:
            return match[0]
        return OPENING + mention.sub(rf"\g<1>{new}", match["reference"]) + "}}"

    return _EXPRESSION.sub(reworded, text)


def _whole_reference(text: str) -> Reference:
    if len(text) > _MAX_LENGTH:
        raise Invalid(f"an expression is longer than {_MAX_LENGTH} characters", _HOW_TO_ESCAPE)
    reference, end = _reference(text, 0)
    if end < len(text):
        raise _malformed(text)
    return reference


def _reference(text: str, start: int) -> tuple[Reference, int]:
    """Return the reference that starts there, and where it ends."""
    root = _WORD.match(text, start)
    if not root:
        raise _malformed(text)
    if root[1] not in ROOTS:
        remedy = f"{suggest(root[1], ROOTS)} {_HOW_TO_ESCAPE}"
        raise Invalid(f"an expression cannot start with {root[1]!r}", remedy)
    steps: list[str | Reference] = []
    position = root.end()
    while True:
        if step := _FIELD.match(text, position) or _KEY.match(text, position):
            steps.append(step[step.lastindex or 0])
        elif text.startswith("[", position):
            inner, end = _reference(text, position + 1)
            steps.append(inner)
            step = _CLOSING_BRACKET.match(text, end)
        else:
            return Reference(root[1], tuple(steps)), position
        if not step:
            raise _malformed(text)
        position = step.end()


def _malformed(text: str) -> Invalid:
    return Invalid(
        f"{text!r} is not a reference, and there are no functions or operators",
        "Write vars.NAME, environment, each.key, each.value or from.INSTANCE.OUTPUT, "
        f"then fields, keys or indexes. {_HOW_TO_ESCAPE}",
    )


# MERGED stackwire.graph.expressions.pending: What is left of an expression whose value the file alone does not tell.


if TYPE_CHECKING:
    from stackwire.graph.link.wiring import SymbolTable


@dataclass(frozen=True)
class UnsetVar:
    """A var that has no value yet. With no name, it is the item of a loop that has none."""

    name: str


@dataclass(frozen=True)
class OutputReference:
    """A `from` reference."""

    steps: tuple[str, ...]
    neighbours: "SymbolTable"
    """The instances among which it was written."""

    def __str__(self) -> str:
        return ".".join(("from", *self.steps))


ValuePart = str | UnsetVar | OutputReference | Invalid


@dataclass(eq=False)
class PendingValue(Scalar):
    """A value that is made of parts, not all of them text. A single part keeps its type.

    A fault is a part too. It counts only if no environment replaces the value.
    """

    parts: tuple[ValuePart, ...] = field(kw_only=True)


def pending_in(node: YamlNode | None) -> Iterator[PendingValue]:
    return (each for each in walk(node) if isinstance(each, PendingValue))


# MERGED stackwire.graph.expressions.scope: Puts the values of vars, of the environment's name and of a loop's item into nodes.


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
    neighbours: SymbolTable
    vars: Mapping[str, Var] = field(default_factory=dict)
    each: YamlMap | None = None
    has_expressions: bool = True
    """False in format 1, where `${{` is plain text."""
    used: set[str] = field(default_factory=set)
    """Gains the names of the graph's vars as they are read."""

    def filled(self, node: YamlNode) -> YamlNode:
        """Return the node with its expressions' values. Those are never scanned again.

        What cannot be told yet, or is wrong, becomes `PendingValue`.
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
            if isinstance(key, PendingValue) and not any(
                isinstance(each, OutputReference) for each in key.parts
            ):
                return replace(key, parts=tuple(_unresolved_parts(key.parts))[:1])
            if isinstance(key, PendingValue) or not isinstance(key, Scalar):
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

    def _as_text(self, part: str | Reference) -> tuple[ValuePart, ...]:
        if isinstance(part, str):
            return (part,)
        value = self._value(part)
        if isinstance(value, PendingValue):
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
            if wanting := _unresolved_parts(parts):
                if isinstance(wanting[0], OutputReference):
                    raise Invalid(f"{step} cannot choose a key", "Use a var, or `each.key`.")
                return _pending(written, wanting[0])
            steps.append("".join(map(str, parts)))
        if reference.root == "from":
            return _pending(written, OutputReference(tuple(steps), self.neighbours))
        label, node = self._start(reference.root, steps)
        for step in steps:
            node = _step_into(node, step, label)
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


def unset_value(name: str) -> PendingValue:
    """Return the value of a var that has none yet."""
    return _pending(Scalar(f"${{{{ vars.{name} }}}}"), UnsetVar(name))


def _step_into(node: YamlNode, step: str, label: str) -> YamlNode:
    if isinstance(node, PendingValue) and len(node.parts) == 1:
        [part] = node.parts
        deeper = (
            replace(part, steps=(*part.steps, step)) if isinstance(part, OutputReference) else part
        )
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


def _pending(node: Scalar, *parts: ValuePart) -> PendingValue:
    return PendingValue(node.text, plain=False, parts=parts, start=node.start)


def _unresolved_parts(parts: tuple[ValuePart, ...]) -> list[ValuePart]:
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


# MERGED stackwire.graph.expressions.statics: Reads the parts of a file that decide what there is, and so cannot wait for a run.


ONLY_IN_ARGS = Invalid("`from` works only in args", "Use a var, or under `inputs` a plain wire.")


@dataclass
class StaticEvaluator:
    """Reports what is wrong with expressions there, and notes the vars that they lack."""

    reader: Reader
    unset_vars: set[str] = field(default_factory=set)
    is_undecided: bool = False
    """Whether something that decides what there is could not be told."""

    def value(self, node: YamlNode, scope: Scope, spot: SourceLocation) -> YamlNode | None:
        """Return the node with its expressions' values, or None if one cannot be told."""
        filled = scope.filled(node)
        return filled if filled is node or self.is_known(filled, spot) else None

    def is_known(self, node: YamlNode | None, spot: SourceLocation) -> bool:
        pending = list(pending_in(node))
        for each in pending:
            for part in each.parts:
                if isinstance(part, Invalid | OutputReference):
                    fault = ONLY_IN_ARGS if isinstance(part, OutputReference) else part
                    self.reader.reject(fault, spot.on(each.line))
        self.note_open_vars(node)
        self.is_undecided |= bool(pending)
        return not pending

    def note_open_vars(self, node: YamlNode | None) -> None:
        parts = (part for each in pending_in(node) for part in each.parts)
        self.unset_vars.update(
            part.name for part in parts if isinstance(part, UnsetVar) and part.name
        )
