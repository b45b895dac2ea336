"""Parses YAML into nodes that keep their source text and position.

The parser does not convert scalars to types. The field that a scalar is read into decides its type,
or else `as_kubectl_reads` does. Errors avoid quoting the text, which may be secret.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

import yaml

from stackwire.document.files import TextError

MAX_DEPTH = 100
MAX_NODES = 1_000_000
MAX_REPEATED_TEXT = 64 * 1024 * 1024
"""The most characters that YAML aliases may repeat. Vars and loops have the same limit."""

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|merge)")
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\u(d[89ab]..)\\u(d[c-f]..)", re.IGNORECASE)

_BOOLEANS = {
    spelling: meaning
    for meaning, words in ((True, ("y", "yes", "true", "on")), (False, ("n", "no", "false", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|0|[1-9][0-9]{0,19})")
_OLD_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_MISPLACED_UNDERSCORE = re.compile(r"_|\.(_|.*[^0-9]_|.*_(?![0-9]))")
_NOT_IN_JSON = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


class Position(NamedTuple):
    line: int = 0
    column: int = 0


class Plain(str):
    """The text of an unquoted YAML scalar, whose type depends on the field that it is read into."""


@dataclass(eq=False)
class YamlNode:
    start: Position = field(default=Position(), kw_only=True)
    end: Position = field(default=Position(), kw_only=True)
    size: int = field(default=1, kw_only=True)
    """The number of nodes in this subtree, with aliases expanded."""
    length: int = field(default=0, kw_only=True)
    """The total number of characters in this subtree's scalars."""
    height: int = field(default=1, kw_only=True)
    is_tagged: bool = field(default=False, kw_only=True)
    is_passed_in: bool = field(default=False, kw_only=True)
    """The value was passed in as a composite's arg, so errors point at its line, not at its key's.
    """

    @property
    def line(self) -> int:
        return self.start.line

    @property
    def is_null(self) -> bool:
        return False

    @property
    def is_blank(self) -> bool:
        """Whether the node is null because no value is written, not even `null`."""
        return False


@dataclass(eq=False)
class Scalar(YamlNode):
    text: str
    plain: bool = True

    def __post_init__(self) -> None:
        self.length = len(self.text)

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")

    @property
    def is_blank(self) -> bool:
        return self.plain and not self.text and not self.is_tagged


@dataclass(eq=False)
class Opaque(Scalar):
    """A node that wraps a Python value with no YAML form, such as a `Secret`."""

    value: object = field(kw_only=True)


@dataclass(eq=False)
class YamlList(YamlNode):
    items: list[YamlNode] = field(default_factory=list)
    flow: bool = False


@dataclass(eq=False)
class YamlMap(YamlNode):
    values: dict[str, YamlNode] = field(default_factory=dict)
    keys: dict[str, Scalar] = field(default_factory=dict)
    flow: bool = False
    indent: int = 0
    inherited: frozenset[str] | None = None
    """The keys that come only from a `<<` merge. None if the map has no merge."""
    replaces_base: bool = False
    """When used as an override, this map replaces the base value instead of merging into it."""

    def get(self, key: str) -> YamlNode | None:
        """Return the key's value, or None if the key is missing or its value is null."""
        value = self.values.get(key)
        return None if value is None or value.is_null else value


def parse(text: str, errors: list[TextError], *, last_key_wins: bool = False) -> list[YamlNode]:
    """Parse YAML text, and return its non-empty documents.

    Recoverable errors are appended to `errors`. Any other error is raised as `TextError`.
    """
    if text.lstrip().startswith("{"):
        text = _SURROGATE_PAIR.sub(_join_surrogates, text)
    try:
        documents = list(_Composer(yaml.parse(text, _Loader), errors, last_key_wins).documents())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        character = error.character if isinstance(error.character, int) else ord(error.character)
        line = text.count("\n", 0, max(text.find(chr(character)), 0)) + 1
        raise TextError(
            line, f"the control character U+{character:04X} is not allowed", "Remove it."
        ) from None
    return [document for document in documents if not document.is_null]


def from_data(data: Any) -> YamlNode:
    """Convert Python data to YAML nodes, so that a graph built in code is checked like a file."""
    if isinstance(data, dict):
        values = {str(key): from_data(value) for key, value in data.items()}
        return YamlMap(values, {key: Scalar(key, plain=False) for key in values})
    if isinstance(data, list | tuple):
        return YamlList([from_data(item) for item in data])
    if data is None or isinstance(data, int | float):
        return Scalar("null" if data is None else str(data).lower())
    if isinstance(data, str | PurePath):
        return Scalar(str(data), plain=isinstance(data, Plain))
    return Opaque(repr(data), plain=False, value=data)


def walk(root: YamlNode | None) -> Iterator[YamlNode]:
    """Yield a node and all its descendants, including keys. An aliased node is yielded once."""
    seen: set[YamlNode] = set()
    pending = [root] if root else []
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        yield node
        if isinstance(node, YamlList):
            pending += reversed(node.items)
        elif isinstance(node, YamlMap):
            pending += reversed([*node.keys.values(), *node.values.values()])


def as_kubectl_reads(node: YamlNode, *, keeps_nulls: bool = False) -> Any:
    """Convert a node to plain data as kubectl does: by YAML 1.1, where `no` and `on` are booleans.

    Null fields are dropped, unless `keeps_nulls` is set, as Helm values need.
    """
    if isinstance(node, YamlList):
        return [as_kubectl_reads(item, keeps_nulls=keeps_nulls) for item in node.items]
    if isinstance(node, YamlMap):
        return {
            key_as_kubectl_reads(node.keys[key]): as_kubectl_reads(value, keeps_nulls=keeps_nulls)
            for key, value in node.values.items()
            if keeps_nulls or not value.is_null
        }
    assert isinstance(node, Scalar)
    return None if node.is_null else _kubectl_scalar(node)


def is_boolean(node: YamlNode | None) -> bool:
    return isinstance(node, Scalar) and node.plain and node.text in _BOOLEANS


def key_as_kubectl_reads(node: Scalar) -> str:
    value = _kubectl_scalar(node)
    return str(value).lower() if isinstance(value, bool) else str(value)


def find_common_mistake(text: str, near: int | None = None) -> TextError | None:
    """Look for a common mistake in invalid YAML, such as merge conflict markers or a tab.

    With `near`, only that line's indentation is checked, because an embedded script may hold tabs.
    """
    for number, line in enumerate(text.splitlines(), start=1):
        if line.startswith(("<<<<<<< ", ">>>>>>> ")):
            return TextError(
                number,
                "the file has an unresolved merge conflict",
                "Resolve the conflict and remove its markers.",
            )
        if line.startswith("```"):
            return TextError(
                number,
                "this line is a Markdown fence, not YAML",
                "Remove the opening and closing ``` lines.",
            )
        if re.match(r"\s*[\w.-]+:\xa0", line):
            return TextError(
                number, "a non-breaking space follows the colon", "Replace it with a plain space."
            )
        indentation = line[: len(line) - len(line.lstrip())]
        if near in (None, number) and indentation.strip(" "):
            kind = "a tab" if "\t" in indentation else "a non-breaking space"
            return TextError(
                number, f"the line is indented with {kind}", "Indent with plain spaces."
            )
    return None


class _Composer:
    """Builds nodes from YAML parser events, with limits on depth and size.

    PyYAML's own composer has no limits, and its C version overflows the stack on deep input.
    """

    def __init__(self, events: Iterator[Any], errors: list[TextError], last_key_wins: bool) -> None:
        self._events = events
        self._last_key_wins = last_key_wins
        self._errors = errors
        self._anchors: dict[str, YamlNode] = {}
        self._count = 0
        self._repeated = 0

    def documents(self) -> Iterator[YamlNode]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, depth=1)

    def _node(self, event: Any, depth: int) -> YamlNode:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                # Errors omit the text of an alias or a tag: it may be an unquoted password.
                cause = "this YAML alias (`*…`) has no complete anchor (`&…`) above it"
                raise TextError(
                    line, cause, "Define the anchor first. If this is text, put it in quotes."
                )
            node = self._anchors[event.anchor]
            self._spend(node.size, depth + node.height - 1, line)
            self._repeated += node.length
            if self._repeated > MAX_REPEATED_TEXT:
                cause = f"YAML aliases repeat more than {MAX_REPEATED_TEXT >> 20} MiB of text"
                raise TextError(line, cause, "Use fewer aliases of long texts, or split the file.")
            return node
        self._spend(1, depth, line)
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            remedy = "Remove the tag. If this is text, put it in quotes."
            self._errors.append(TextError(line, "this YAML tag (`!…`) is not supported", remedy))
        if isinstance(event, yaml.ScalarEvent):
            is_typed = str(event.tag).endswith((":int", ":float", ":bool"))
            is_plain = is_typed or not (event.style or str(event.tag).endswith(":str"))
            node = Scalar(event.value, is_plain)
            assert event.end_mark
            node.end = Position(event.end_mark.line + 1, event.end_mark.column)
        else:
            node = self._collection(event, depth)
        node.is_tagged = bool(event.tag)
        node.start = Position(line, event.start_mark.column)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, opening: Any, depth: int) -> YamlNode:
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append(self._node(event, depth + 1))
        is_list = isinstance(opening, yaml.SequenceStartEvent)
        flow = bool(opening.flow_style)
        node = YamlList(children, flow) if is_list else self._mapping(children, flow)
        node.end = (
            Position(event.end_mark.line + 1, event.end_mark.column)
            if event.end_mark
            else Position()
        )
        node.size += sum(child.size for child in children)
        node.length = sum(child.length for child in children)
        node.height += max((child.height for child in children), default=0)
        return node

    def _mapping(self, children: list[YamlNode], flow: bool) -> YamlMap:
        mapping = YamlMap(flow=flow, indent=children[0].start.column if children else 0)
        merged: list[YamlNode] = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                remedy = "If this is a template such as {{ name }}, fill it in or put it in quotes."
                self._errors.append(
                    TextError(key.line, "a key must be text, not a map or a list", remedy)
                )
            elif key.plain and key.text == "<<":
                merged += value.items if isinstance(value, YamlList) else [value]
            elif not self._last_key_wins and (first := mapping.keys.get(key.text)):
                cause = f"the key {key.text!r} is given twice, first on line {first.line}"
                self._errors.append(TextError(key.line, cause, "Remove or rename one of them."))
            else:
                mapping.keys[key.text] = key
                mapping.values[key.text] = value
        own = set(mapping.keys)
        for source in merged:
            if isinstance(source, YamlMap):
                for name in source.values:
                    mapping.keys.setdefault(name, source.keys[name])
                    mapping.values.setdefault(name, source.values[name])
            else:
                self._errors.append(
                    TextError(
                        source.line, "`<<` can merge only maps", "Give `<<` an alias of a map."
                    )
                )
        if merged:
            mapping.inherited = frozenset(mapping.keys.keys() - own)
        return mapping

    def _spend(self, nodes: int, depth: int, line: int) -> None:
        self._count += nodes
        if depth > MAX_DEPTH:
            raise _too_deep(line)
        if self._count > MAX_NODES:
            cause = (
                f"with aliases expanded, the file has more than the limit of {MAX_NODES:,} values"
            )
            raise TextError(line, cause, "Use fewer aliases of aliases, or split the file.")


def _join_surrogates(pair: re.Match[str]) -> str:
    # JSON writes an emoji as two escapes, which YAML refuses.
    try:
        return bytes.fromhex(pair[1] + pair[2]).decode("utf-16-be")
    except ValueError:
        return pair[0]


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> TextError:
    line = min(error.problem_mark.line + 1, len(text.splitlines())) if error.problem_mark else 0
    if mistake := find_common_mistake(text, near=line):
        return mistake
    column = error.problem_mark.column if error.problem_mark else 0
    if line and text.splitlines()[line - 1].startswith("${{", max(column - 1, 0)):
        remedy = 'Put the whole value in quotes: "${{ … }}".'
        return TextError(line, "inside braces or brackets, `${{` needs quotes", remedy)
    # The scanner reads ahead, and may reach its own limit first.
    if "nesting depth" in str(error.problem):
        return _too_deep(line)
    within = (
        f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    )
    remedy = (
        "Check the indentation, brackets and quotes on this line. "
        "Text that contains ': ' or ' #' needs quotes."
    )
    return TextError(line, f"this is not valid YAML: {error.problem}{within}", remedy)


def _too_deep(line: int) -> TextError:
    return TextError(
        line, f"the YAML is nested more than {MAX_DEPTH} levels deep", "Use less nesting."
    )


def _kubectl_scalar(node: Scalar) -> object:
    if not node.plain:
        return node.text
    if node.text in _BOOLEANS:
        return _BOOLEANS[node.text]
    if _NOT_IN_JSON.fullmatch(node.text):
        raise TextError(
            node.line,
            f"{node.text} is a number that Kubernetes cannot store",
            "If you mean text, put the value in quotes.",
        )
    digits = node.text if _MISPLACED_UNDERSCORE.match(node.text) else node.text.replace("_", "")
    if _OLD_OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _FLOAT.fullmatch(digits):
        with suppress(OverflowError):  # Beyond the range of a float, it is text.
            number = float(digits)
            return int(number) if int(number) == number and abs(number) <= 2**53 else number
    return node.text
