"""YAML as nodes that keep their source text and position.

What a scalar means is decided later, by type.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

import yaml

from stackwire.document.files import BadText
from stackwire.document.slips import find_slip

MAX_DEPTH = 100
MAX_NODES = 1_000_000
MAX_REPEATED_TEXT = 64 * 1024 * 1024
"""How many characters aliases, or else vars and loops, may repeat."""

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|merge)")
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\u(d[89ab]..)\\u(d[c-f]..)", re.IGNORECASE)


class Position(NamedTuple):
    line: int = 0
    column: int = 0


class Plain(str):
    """A scalar's source text, without quotes.

    What it means depends on the field that it is read as.
    """


@dataclass(eq=False)
class YamlNode:
    start: Position = field(default=Position(), kw_only=True)
    end: Position = field(default=Position(), kw_only=True)
    size: int = field(default=1, kw_only=True)
    """The number of nodes here once aliases are expanded."""
    length: int = field(default=0, kw_only=True)
    """The number of characters in their texts."""
    height: int = field(default=1, kw_only=True)
    is_tagged: bool = field(default=False, kw_only=True)
    is_passed_in: bool = field(default=False, kw_only=True)
    """Whether it was written elsewhere than beside its key, and is to be mended there."""

    @property
    def line(self) -> int:
        return self.start.line

    @property
    def is_null(self) -> bool:
        return False

    @property
    def is_blank(self) -> bool:
        """Whether it is null because nothing is written there."""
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
    """A value that YAML has no text for, such as a secret. It is read as itself."""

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
    """The keys that only a `<<` brings. None if it has no such."""

    def get(self, key: str) -> YamlNode | None:
        """Return the value, unless it is missing or blank."""
        value = self.values.get(key)
        return None if value is None or value.is_null else value


def parse(text: str, errors: list[BadText], *, last_key_wins: bool = False) -> list[YamlNode]:
    """Return the text's non-empty documents.

    Faults that leave it readable go to `errors`; the rest are raised.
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
        raise BadText(
            line, f"the control character U+{character:04X} is not allowed", "Remove it."
        ) from None
    return [document for document in documents if not document.is_null]


def from_data(data: Any) -> YamlNode:
    """Return nodes for Python data, so that a graph built in code is checked as a file is."""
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
    """Yield a node and all within it, keys too. What aliases share comes once."""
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


class _Composer:
    """PyYAML's own composer has no limits, and its C version overflows the stack on deep input."""

    def __init__(self, events: Iterator[Any], errors: list[BadText], last_key_wins: bool) -> None:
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
                # Neither an alias nor a tag is quoted: it may be a password that lacks its quotes.
                cause = "this alias (`*…`) has no finished anchor above it"
                raise BadText(
                    line, cause, "Define the anchor first. If this is text, put it in quotes."
                )
            node = self._anchors[event.anchor]
            self._spend(node.size, depth + node.height - 1, line)
            self._repeated += node.length
            if self._repeated > MAX_REPEATED_TEXT:
                cause = f"aliases repeat over the limit of {MAX_REPEATED_TEXT >> 20} MiB of text"
                raise BadText(line, cause, "Use fewer aliases of long texts, or split the file.")
            return node
        self._spend(1, depth, line)
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            remedy = "Remove it. If this is text, put it in quotes."
            self._errors.append(BadText(line, "this tag (`!…`) is not supported", remedy))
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
                self._errors.append(BadText(key.line, "a key must be plain text", remedy))
            elif key.plain and key.text == "<<":
                merged += value.items if isinstance(value, YamlList) else [value]
            elif not self._last_key_wins and (first := mapping.keys.get(key.text)):
                cause = f"the key {key.text!r} is given twice, first on line {first.line}"
                self._errors.append(BadText(key.line, cause, "Remove or rename one of them."))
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
                    BadText(source.line, "only a map can be merged", "Point << at a map.")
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
            raise BadText(line, cause, "Use fewer aliases of aliases, or split the file.")


def _join_surrogates(pair: re.Match[str]) -> str:
    # JSON writes an emoji as two escapes, which YAML refuses.
    try:
        return bytes.fromhex(pair[1] + pair[2]).decode("utf-16-be")
    except ValueError:
        return pair[0]


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> BadText:
    line = min(error.problem_mark.line + 1, len(text.splitlines())) if error.problem_mark else 0
    if slip := find_slip(text, near=line):
        return slip
    column = error.problem_mark.column if error.problem_mark else 0
    if line and text.splitlines()[line - 1].startswith("${{", max(column - 1, 0)):
        remedy = 'Put the whole value in quotes: "${{ … }}".'
        return BadText(line, "inside braces or brackets, `${{` needs quotes", remedy)
    # The scanner reads ahead, and may reach its own limit first.
    if "nesting depth" in str(error.problem):
        return _too_deep(line)
    within = (
        f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    )
    remedy = (
        "Check the indentation, brackets and quotes here. Text that holds ': "
        "' or ' #' needs quotes."
    )
    return BadText(line, f"this is not valid YAML: {error.problem}{within}", remedy)


def _too_deep(line: int) -> BadText:
    return BadText(line, f"nesting goes beyond the limit of {MAX_DEPTH} levels", "Flatten it.")
