"""Edits values in YAML text in place, and preserves all other lines, comments and formatting."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from stackwire.contract.errors import Invalid
from stackwire.document.files import TextError
from stackwire.document.nodes import Plain, Position, Scalar, YamlList, YamlMap, YamlNode, parse
from stackwire.document.writing import EXPLICIT_NULL, TAGGED_NULL, entry_lines, flow_text

KeyPath = tuple[str, ...]

_PROPERTIES = re.compile(r"(?:[&!]\S*\s*)*")
"""Matches the anchor and the tag that may precede a YAML scalar's text."""


def node_data(node: YamlNode | None) -> Any:
    """Convert a YAML node to plain data that keeps its meaning when written back as YAML.

    Unquoted scalars become `Plain`. Keys with no value are dropped, but an explicit `null` is kept,
    because it removes a key in a patch or an override.
    """
    if isinstance(node, YamlMap):
        values = {key: _entry(value) for key, value in node.values.items()}
        return {key: value for key, value in values.items() if value is not None}
    if isinstance(node, YamlList):
        return [node_data(item) for item in node.items]
    if isinstance(node, Scalar) and not node.is_null:
        return Plain(node.text) if node.plain else node.text
    return None


def with_value(data: Any, path: tuple[str | int, ...], value: Any) -> Any:
    """Return a copy of nested data with `value` set at `path`. None removes the entry."""
    if not path:
        return value
    key, *rest = path
    if isinstance(key, int):
        items = list(data) if isinstance(data, list) else []
        changed = with_value(items[key] if key < len(items) else None, tuple(rest), value)
        return [*items[:key], *([] if changed is None else [changed]), *items[key + 1 :]]
    entries = dict(data) if isinstance(data, dict) else {}
    entries[key] = with_value(entries.get(key), tuple(rest), value)
    return {name: item for name, item in entries.items() if item is not None}


def set_in_text(text: str, path: KeyPath, value: Any) -> str:
    """Return YAML text with `value` set at `path`, and all other lines unchanged.

    A value of None removes the entry, and the comment above it.
    """
    for changed_path, changed in list(_differences(path, _at(root_of(text), path), value)):
        text = _verified(text, _set(text, changed_path, changed), changed_path, changed)
    return text


def source_lines(text: str) -> list[str]:
    """Split text into lines, with their line endings, in the same way as a YAML parser.

    YAML also breaks lines at three Unicode separators.
    """
    return [
        line
        for line in re.findall(r"[^\r\n\x85\u2028\u2029]*(?:\r\n|[\r\n\x85\u2028\u2029]|\Z)", text)
        if line
    ]


def root_of(text: str) -> YamlMap:
    [root] = parse(text, [])
    assert isinstance(root, YamlMap)
    return root


class Splice(NamedTuple):
    """An edit that replaces the text between two positions."""

    start: Position
    end: Position
    text: str


class SourceText:
    """A YAML text that can be edited by the positions of its nodes."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._starts = [0, *accumulate(map(len, source_lines(text)))]

    def between(self, start: Position, end: Position) -> str:
        return self._text[self._offset(start) : self._offset(end)]

    def replace_scalar(self, node: Scalar, spelling: str) -> Splice:
        """Return an edit that replaces a scalar with `spelling`, and keeps the scalar's anchor."""
        properties, _ = self._parts(node)
        anchors = [word for word in properties.split() if word.startswith("&")]
        before = self._text[: self._offset(node.start)]
        if node.start == node.end:
            # The value is blank, and even the colon after its key may be missing.
            anchors = [""] if before.endswith(":") else [":"]
        return Splice(node.start, node.end, " ".join([*anchors, spelling]))

    def edit_scalar(self, node: Scalar, change: Callable[[str], str]) -> Splice:
        """Return an edit that applies `change` to a scalar, keeping its quotes if possible."""
        properties, spelling = self._parts(node)
        wanted = change(node.text)
        if spelling.startswith(("|", ">")):
            header, newline, body = spelling.partition("\n")
            return Splice(node.start, node.end, properties + header + newline + change(body))
        quote = spelling[0] if spelling[0] in "'\"" else ""
        changed = quote + change(spelling[len(quote) :])
        if _scalar_text(changed) != wanted:
            changed = json.dumps(wanted, ensure_ascii=False)
        return Splice(node.start, node.end, properties + changed)

    def with_splices(self, splices: Iterable[Splice]) -> str:
        text = self._text
        for start, end, new in sorted(set(splices), reverse=True):
            text = text[: self._offset(start)] + new + text[self._offset(end) :]
        return text

    def _parts(self, node: Scalar) -> tuple[str, str]:
        source = self.between(node.start, node.end)
        properties = _PROPERTIES.match(source)
        assert properties
        return properties[0], source[properties.end() :]

    def _offset(self, position: Position) -> int:
        return self._starts[position.line - 1] + position.column


class _Lines:
    """The lines of a YAML text, numbered from 1, with methods that return an edited text."""

    def __init__(self, text: str) -> None:
        self._lines = source_lines(text)
        self._newline = "\r\n" if "\r\n" in text else "\n"

    def after(self, position: Position) -> str:
        return self._lines[position.line - 1][position.column :].rstrip("\r\n")

    def is_blank(self, number: int) -> bool:
        return 0 < number <= len(self._lines) and not self._lines[number - 1].strip()

    def start_of_comment(self, number: int, column: int) -> int:
        while number > 1 and self._lines[number - 2].startswith(" " * column + "#"):
            number -= 1
        return number

    def end_of_entry(self, number: int, column: int) -> int:
        """Return the last line number of the map entry that starts at this line and column.

        A following comment belongs to the next entry, unless it is indented deeper.
        """
        last = number
        for at, line in enumerate(self._lines[number:], start=number + 1):
            content = line.strip()
            indent = len(line) - len(line.lstrip(" "))
            if content and (
                indent > column or (indent == column and re.match(r"- |-$|[]}]", content))
            ):
                last = at
            elif content and not content.startswith("#"):
                break
        return last

    def replaced(self, first: int, last: int, new: list[str]) -> str:
        before = "".join(self._lines[: first - 1])
        if new and before and not before.endswith(("\n", "\r")):
            before += self._newline
        return before + "".join(line + self._newline for line in new) + "".join(self._lines[last:])

    def spliced(self, start: Position, end: Position, new: str) -> str:
        before = (
            "".join(self._lines[: start.line - 1]) + self._lines[start.line - 1][: start.column]
        )
        return (
            before
            + new
            + self._lines[end.line - 1][end.column :]
            + "".join(self._lines[end.line :])
        )


def _entry(node: YamlNode | None) -> Any:
    if isinstance(node, Scalar) and node.is_null and node.text:
        return TAGGED_NULL if node.is_tagged else EXPLICIT_NULL
    return node_data(node)


def _at(node: YamlNode | None, path: KeyPath) -> Any:
    for key in path:
        node = node.values.get(key) if isinstance(node, YamlMap) else None
    return _entry(node)


def _differences(path: KeyPath, old: Any, new: Any) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(old, dict) and isinstance(new, dict) and old and new:
        # Additions first, so that a map is never empty in between.
        for key in {**new, **old}:
            yield from _differences((*path, key), old.get(key), new.get(key))
    elif flow_text(old) != flow_text(new):
        yield path, new


def _verified(before: str, text: str, path: KeyPath, value: Any) -> str:
    """Return the edited text, after checking that it changes `path` and nothing else."""
    try:
        errors: list[TextError] = []
        [root] = parse(text, errors)
        found = _at(root, path)
        # A key that comes from a `<<` merge can be removed only by an explicit null.
        is_removed = value is None and found is EXPLICIT_NULL
        is_set = is_removed or _as_text(found) == _as_text(value)
        may_spread = "&" in before
        if is_set and not (
            errors or (may_spread and _rest(root, path) != _rest(root_of(before), path))
        ):
            return text
    except (TextError, ValueError):
        pass
    raise _shared_anchor_error(path)


def _shared_anchor_error(path: KeyPath) -> Invalid:
    cause = f"{'.'.join(path)} cannot be edited automatically: a YAML anchor shares its text"
    return Invalid(cause, "Edit the value by hand in the file.")


def _rest(root: YamlNode, path: KeyPath) -> Any:
    """Return a document's data with the value at `path` masked, to compare everything else."""
    return _as_text(with_value(node_data(root), path, "…"))


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value if value is None or isinstance(value, str) else flow_text(value)


def _set(text: str, path: KeyPath, value: Any) -> str:
    lines = _Lines(text)
    chain = [root_of(text)]
    for key in path[:-1]:
        if not isinstance(child := _own_value(chain[-1], key), YamlMap):
            break
        chain.append(child)
    mapping = chain[-1]
    key = path[len(chain) - 1]
    rest = path[len(chain) :]
    old = _own_value(mapping, key)
    if (
        not rest
        and value is not None
        and _is_one_line_scalar(old, lines)
        and not isinstance(value, dict | list)
        and "\n" not in str(value)
    ):
        assert old
        return lines.spliced(old.start, old.end, flow_text(value))
    value = with_value(node_data(mapping.values.get(key)), rest, value)
    if mapping.flow and mapping.inherited is not None:
        return _set_beside_a_merge(lines, mapping, key, value, path)
    # A map on one line is rewritten as a whole, and may become a block if it grows.
    while mapping.flow and len(chain) > 1 and mapping.start.line == mapping.end.line:
        if chain[-2].flow and chain[-2].inherited is not None:
            break
        value = with_value(node_data(chain.pop()), (key,), value)
        mapping = chain[-1]
        key = path[len(chain) - 1]
    if mapping.flow:
        return lines.spliced(
            mapping.start, mapping.end, flow_text(with_value(node_data(mapping), (key,), value))
        )
    return _set_in_block(lines, mapping, key, value, depth=len(chain))


def _set_beside_a_merge(
    lines: "_Lines", mapping: YamlMap, key: str, value: Any, path: KeyPath
) -> str:
    """Set a key in a `{…}` map that has a `<<` merge. Rewriting the map would lose the merge."""
    if old := _own_value(mapping, key):
        if value is None:
            raise _shared_anchor_error(path)
        return lines.spliced(old.start, old.end, flow_text(value))
    brace = Position(mapping.end.line, mapping.end.column - 1)
    entry = flow_text({key: EXPLICIT_NULL if value is None else value})[1:-1]
    return lines.spliced(brace, brace, f", {entry}")


def _set_in_block(lines: "_Lines", mapping: YamlMap, key: str, value: Any, depth: int) -> str:
    inherited = mapping.inherited or frozenset()
    own_keys = [node for name, node in mapping.keys.items() if name not in inherited]
    column = mapping.indent
    is_inherited = key in inherited
    new: list[str] = []
    if depth == 1 and key == "instances" and value:
        new = [
            "instances:",
            *(
                line
                for name, body in value.items()
                for line in entry_lines(name, body, 2, as_block=True)
            ),
        ]
    elif value is not None or is_inherited:
        old = mapping.values.get(key)
        keeps_block = isinstance(old, YamlMap | YamlList) and not old.flow
        new = list(
            entry_lines(key, value, column, as_block=keeps_block or (depth == 2 and old is None))
        )
    if key not in mapping.keys or is_inherited:
        last_line = max((own_key.line for own_key in own_keys), default=mapping.line)
        after = lines.end_of_entry(last_line, column)
        is_spaced = (
            depth == 2
            and len(own_keys) > 1
            and lines.is_blank(lines.start_of_comment(last_line, column) - 1)
        )
        return lines.replaced(after + 1, after, [""] * is_spaced + new)
    first = mapping.keys[key].line
    last = lines.end_of_entry(mapping.keys[key].line, column)
    if new:
        node = mapping.values[key]
        comment = lines.after(node.end) if node.end.line == first == last else ""
        return lines.replaced(
            first, last, [new[0] + comment * comment.strip().startswith("#"), *new[1:]]
        )
    first = lines.start_of_comment(first, column)
    is_last = (
        first > max(own_key.line for own_key in own_keys if own_key is not mapping.keys[key])
        if len(own_keys) > 1
        else True
    )
    if lines.is_blank(first - 1) and (is_last or lines.is_blank(last + 1)):
        first -= 1
    return lines.replaced(first, last, [])


def _own_value(mapping: YamlMap, key: str) -> YamlNode | None:
    """Return a key's value. None if it is missing, or comes from an alias or a `<<` merge."""
    is_own = key in mapping.keys and key not in (mapping.inherited or ())
    if is_own and mapping.keys[key].start < mapping.values[key].start:
        return mapping.values[key]
    return None


def _is_one_line_scalar(node: YamlNode | None, lines: "_Lines") -> bool:
    if not isinstance(node, Scalar) or node.is_null or node.start.line != node.end.line:
        return False
    return not lines.after(node.start).startswith(("&", "!"))


def _scalar_text(spelling: str) -> str | None:
    try:
        [node] = parse(spelling, [])
    except (TextError, ValueError):
        return None
    return node.text if isinstance(node, Scalar) else None
