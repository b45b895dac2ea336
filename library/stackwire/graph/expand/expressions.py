"""Parses and evaluates `${{ … }}` expressions.

An expression refers to a var, the environment's name, a loop's item, or another instance's output.
A value that the file alone does not determine becomes a `PendingValue`.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from stackwire.contract.errors import Invalid, suggest
from stackwire.document.nodes import MAX_DEPTH, Scalar, YamlList, YamlMap, YamlNode, walk
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.settings import Budget, TooLarge
from stackwire.graph.read.wiring import SymbolTable

OPENING = "${{"
ROOTS = ("vars", "environment", "each", "from")

_MAX_LENGTH = 500
_EXPRESSION = re.compile(r"\$\$\{\{|\$\{\{(?:(?P<reference>.*?)\}\})?", re.DOTALL)
_WORD = re.compile(r"\s*([\w/-]+)")
_FIELD = re.compile(r"\.([\w/-]+)")
_KEY = re.compile(r"""\[\s*(?:"([^"]*)"|'([^']*)'|([0-9]+))\s*\]""")
_CLOSING_BRACKET = re.compile(r"\s*\]")
_HOW_TO_ESCAPE = "For a literal `${{`, write `$${{`."

ONLY_IN_ARGS = Invalid(
    "`from` works only in args",
    "Use a var here. Under `inputs`, write a plain wire like `instance.output`.",
)


@dataclass(frozen=True)
class Reference:
    """One parsed expression, like `vars.size`: a root name followed by steps."""

    root: str
    steps: "tuple[str | Reference, ...]"
    """The fields, keys and indexes after the root. A nested reference gives a computed key."""

    def __str__(self) -> str:
        steps = (f".{step}" if isinstance(step, str) else f"[{step}]" for step in self.steps)
        return self.root + "".join(steps)


@lru_cache(maxsize=4096)
def parts_of(text: str) -> tuple[str | Reference, ...]:
    """Split text into literal strings and parsed `${{ }}` references. Raises on bad syntax."""
    parts: list[str | Reference] = []
    position = 0
    for match in _EXPRESSION.finditer(text):
        parts.append(text[position : match.start()])
        position = match.end()
        if not match[0].startswith(OPENING):
            parts.append(OPENING)
        elif match["reference"] is None:
            raise Invalid(
                "`${{` is never closed", f"End the expression with `}}}}`. {_HOW_TO_ESCAPE}"
            )
        else:
            parts.append(_whole_reference(match["reference"].strip()))
    return tuple(part for part in (*parts, text[position:]) if part)


def escaped(text: str) -> str:
    """Escape each `${{` in the text, so that it is read literally and not as an expression."""
    return text.replace(OPENING, f"${OPENING}")


def with_source_renamed(text: str, old: str, new: str) -> str:
    """Return the text with the instance `old` renamed to `new` in every `from.…` expression."""
    mention = re.compile(rf"""(^\s*from(?:\.|\[\s*\\?["'])){re.escape(old)}(?![\w-])""")

    def reworded(match: re.Match[str]) -> str:
        if match["reference"] is None:
            return match[0]
        return OPENING + mention.sub(rf"\g<1>{new}", match["reference"]) + "}}"

    return _EXPRESSION.sub(reworded, text)


@dataclass(frozen=True)
class UnsetVar:
    """Marks a var that has no value yet. With an empty name, the user is not asked for one."""

    name: str


@dataclass(frozen=True)
class OutputReference:
    """A `from.…` expression, which refers to another instance's output."""

    steps: tuple[str, ...]
    symbols: SymbolTable
    """The scope in which the reference's instance name is resolved."""

    def __str__(self) -> str:
        return ".".join(("from", *self.steps))


ValuePart = str | UnsetVar | OutputReference | Invalid


@dataclass(eq=False)
class PendingValue(Scalar):
    """A YAML value that cannot be evaluated yet, as a list of text and unresolved parts.

    A value with a single part keeps that part's type. An error is also stored as a part, and is
    reported only if no override replaces the value.
    """

    parts: tuple[ValuePart, ...] = field(kw_only=True)


def pending_in(node: YamlNode | None) -> Iterator[PendingValue]:
    return (inner for inner in walk(node) if isinstance(inner, PendingValue))


@dataclass(frozen=True)
class Var:
    value: YamlNode
    uses: frozenset[str] = frozenset()
    """The names of the graph's vars that this value depends on."""


@dataclass(frozen=True)
class Scope:
    """The vars, loop item and instances that expressions can refer to at one place in a file."""

    environment: str
    budget: Budget
    symbols: SymbolTable
    vars: Mapping[str, Var] = field(default_factory=dict)
    each: YamlMap | None = None
    used: set[str] = field(default_factory=set)
    """Collects the names of the graph's vars that expressions in this scope have read."""

    def filled(self, node: YamlNode) -> YamlNode:
        """Return the node with its `${{ }}` expressions replaced by their values.

        Substituted values are not evaluated again. An expression that is invalid, or not known yet,
        becomes a `PendingValue`.
        """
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
                isinstance(part, OutputReference) for part in key.parts
            ):
                return replace(key, parts=tuple(_unresolved_parts(key.parts))[:1])
            if isinstance(key, PendingValue) or not isinstance(key, Scalar):
                error = Invalid(
                    "a map key must be text that is known before a run",
                    "Use literal text or a var in the key.",
                )
                return _pending(node.keys[written], error)
            if key.text in keys:
                return _pending(
                    key,
                    Invalid(f"the key {key.text!r} is given twice", "Remove one of the two keys."),
                )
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
                is_an_arg = self.symbols.prefix and written[0].root == "vars" and value.line
                if is_an_arg:
                    return replace(value, is_passed_in=True)
                return replace(value, start=node.start)
            parts = [part for piece in written for part in self._as_text(piece)]
        except TooLarge:
            raise
        except Invalid as error:
            return _pending(node, error)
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
            raise Invalid(
                f"{part} is {_kind(value)}, so it cannot be part of a string",
                "Select one of its keys or items.",
            )
        if value.is_null:
            raise Invalid(
                f"{part} is null, so it cannot be part of a string", f"Give {part} a value."
            )
        return (value.text,)

    def _value(self, reference: Reference) -> YamlNode:
        written = Scalar(f"${{{{ {reference} }}}}")
        steps: list[str] = []
        for step in reference.steps:
            parts = self._as_text(step)
            if unresolved := _unresolved_parts(parts):
                if isinstance(unresolved[0], OutputReference):
                    raise Invalid(
                        f"{step} is known only during a run, so it cannot be used as a key",
                        "Use a var, or `each.key`.",
                    )
                return _pending(written, unresolved[0])
            steps.append("".join(map(str, parts)))
        if reference.root == "from":
            return _pending(written, OutputReference(tuple(steps), self.symbols))
        label, node = self._start(reference.root, steps)
        for step in steps:
            node = _step_into(node, step, label)
            label += f".{step}"
        return node

    def _start(self, root: str, steps: list[str]) -> tuple[str, YamlNode]:
        """Return the label and the value of a reference's root. Pops a var's name from `steps`."""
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
            remedy = suggest(name, self.vars) if self.vars else "Declare the var under `vars:`."
            raise Invalid(f"there is no var {name!r}", remedy)
        var = self.vars[name]
        self.used.update(var.uses)
        return f"vars.{name}", var.value


def unset_value(name: str) -> PendingValue:
    """Return the placeholder node for a var that has no value yet."""
    return _pending(Scalar(f"${{{{ vars.{name} }}}}"), UnsetVar(name))


@dataclass
class StaticEvaluator:
    """Evaluates expressions that must be known before a run, such as `for_each` and `enabled`.

    Reports invalid expressions, and records the vars that have no value.
    """

    reader: Reader
    unset_vars: set[str] = field(default_factory=set)
    has_unresolved: bool = False
    """Whether some expression could not be evaluated, so the set of instances may be incomplete."""

    def value(self, node: YamlNode, scope: Scope, location: SourceLocation) -> YamlNode | None:
        """Return the node with its expressions evaluated, or None if any is invalid or unknown."""
        filled = scope.filled(node)
        return filled if filled is node or self.is_known(filled, location) else None

    def is_known(self, node: YamlNode | None, location: SourceLocation) -> bool:
        pending = list(pending_in(node))
        for value in pending:
            for part in value.parts:
                if isinstance(part, Invalid | OutputReference):
                    error = ONLY_IN_ARGS if isinstance(part, OutputReference) else part
                    self.reader.reject(error, location.on(value.line))
        self.record_unset_vars(node)
        self.has_unresolved |= bool(pending)
        return not pending

    def record_unset_vars(self, node: YamlNode | None) -> None:
        parts = (part for value in pending_in(node) for part in value.parts)
        self.unset_vars.update(
            part.name for part in parts if isinstance(part, UnsetVar) and part.name
        )


def _whole_reference(text: str) -> Reference:
    if len(text) > _MAX_LENGTH:
        raise Invalid(f"an expression is longer than {_MAX_LENGTH} characters", _HOW_TO_ESCAPE)
    reference, end = _reference(text, 0)
    if end < len(text):
        raise _malformed(text)
    return reference


def _reference(text: str, start: int) -> tuple[Reference, int]:
    """Parse the reference that begins at index `start`, and return it with its end index."""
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
        f"{text!r} is not a valid reference; expressions have no functions or operators",
        "Write vars.NAME, environment, each.key, each.value or from.INSTANCE.OUTPUT, "
        f"then fields, keys or indexes. {_HOW_TO_ESCAPE}",
    )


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
            cause = f"{label} has {len(node.items)} items, so {step!r} is not a valid index"
            raise Invalid(cause, "Indexes start at 0.")
        return node.items[int(step)]
    raise Invalid(
        f"{label} is a single value, and has no {step!r}", f"Remove {step!r} from the expression."
    )


def _pending(node: Scalar, *parts: ValuePart) -> PendingValue:
    return PendingValue(node.text, plain=False, parts=parts, start=node.start)


def _unresolved_parts(parts: tuple[ValuePart, ...]) -> list[ValuePart]:
    return [part for part in parts if not isinstance(part, str)]


def _measured(node: YamlNode, children: list[YamlNode]) -> YamlNode:
    node.size = 1 + sum(child.size for child in children)
    node.length = sum(child.length for child in children)
    node.height = 1 + max(child.height for child in children)
    if node.height > MAX_DEPTH:
        raise TooLarge(
            node.line, f"with vars expanded, the value nests more than {MAX_DEPTH} levels deep"
        )
    return node


def _kind(node: YamlNode) -> str:
    return "a map" if isinstance(node, YamlMap) else "a list"
