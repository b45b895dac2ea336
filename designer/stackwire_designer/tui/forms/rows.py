"""The data behind a form: a row for each arg, validation results and newly typed secrets."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from stackwire import Args, Duration, Graph, Invalid, Problem, Secret, Unit
from stackwire.catalogue.catalogue import in_reading_order
from stackwire.catalogue.shapes import (
    ANYTHING,
    NULL,
    SECRET,
    SECRET_KEYS,
    FixedValues,
    ListOf,
    MapOf,
    RecordOf,
    Shape,
    alternatives,
    as_written,
    best_record,
    describe_shape,
    shape_of,
)
from stackwire.document.editing import node_data
from stackwire.document.files import TextError
from stackwire.document.nodes import Plain, parse
from stackwire.document.writing import flow_text
from stackwire.graph.expand.expressions import OPENING
from stackwire.graph.model import unresolved_args_of
from stackwire.values.tree import map_leaves

RowPath = tuple[str | int, ...]
Kind = Literal["value", "record", "list", "map", "add"]

TEXT = shape_of(str)
_MAX_SEARCH_DEPTH = 5
_MAX_SEARCH_ROWS_PER_LEVEL = 1000
_KINDS: dict[type, Kind] = {RecordOf: "record", ListOf: "list", MapOf: "map"}


Body = dict[str, Any]


_UNKNOWN_VALUE = "known after deploy"


@dataclass(frozen=True)
class Row:
    """One row of a form: a field, a list or map item, or the "+ add" button."""

    path: RowPath
    label: str
    depth: int
    shape: Shape
    value: Any = None
    default: Any = None
    required: bool = False
    doc: str = ""
    adds_to: Literal["list", "map"] | None = None

    @property
    def choices(self) -> list[Shape]:
        return _choices(self.shape)

    @property
    def takes_secret(self) -> bool:
        return SECRET in self.choices

    @property
    def options(self) -> list[str]:
        """The allowed values of a boolean or enum field. Empty if the field takes other values."""
        if self.choices == [shape_of(bool)]:
            return ["true", "false"]
        fixed = [shape for shape in self.choices if isinstance(shape, FixedValues)]
        if len(fixed) < len(self.choices):
            return []
        return [format_value(value) for shape in fixed for value in shape.values]

    @property
    def kind(self) -> Kind:
        """The kind of the row's value. For an unset field, the first kind that its type allows."""
        if self.adds_to:
            return "add"
        kinds = list(map(_kind_of, self.choices))
        if isinstance(self.value, dict):
            if self.takes_secret and not self.value.keys().isdisjoint(SECRET_KEYS):
                return "value"
            return "record" if best_record(self.shape, dict.fromkeys(self.value)) else "map"
        if isinstance(self.value, list):
            return "list"
        return kinds[0] if self.value is None else "value"

    @property
    def help(self) -> str:
        return f"{self.doc}\n{describe_shape(self.shape)}{', required' * self.required}".strip()


def expanded_rows(rows: list[Row], opened: Collection[RowPath]) -> Iterator[Row]:
    """Yield the form rows, each followed by its child rows if its path is in `opened`."""
    for row in rows:
        yield row
        if row.path in opened and row.kind not in ("value", "add"):
            yield from expanded_rows(_children(row), opened)


def format_value(value: Any) -> str:
    return value if isinstance(value, str) and "\n" not in value else flow_text(value)


def parse_value(text: str, shape: Shape) -> Any:
    """Convert a line typed into a form to a field's value.

    Brackets and braces are parsed as YAML only if the field accepts a list or a map.
    """
    if not text:
        return None
    choices = _choices(shape)
    if text[0] in _openers(choices):
        try:
            return node_data(parse(text, [])[0])
        except (TextError, IndexError) as error:
            if choices[0] == TEXT:
                return text
            cause = getattr(error, "cause", "the value is empty")
            raise Invalid(cause, "Check the value's brackets and quotes.") from None
    return text if choices[0] == TEXT and shape_of(int) not in choices else Plain(text)


def instance_rows(unit: type[Unit], body: dict[str, Any]) -> list[Row]:
    """Return the top-level rows of an instance's form: its args, `protect` and `timeout`."""
    protect = Row(("protect",), "protect", 0, shape_of(bool), body.get("protect"), False)
    timeout = Row(("timeout",), "timeout", 0, shape_of(Duration), body.get("timeout"), "15m")
    return [
        *_record_rows(RecordOf(unit.Args), body.get("args"), ("args",), 0),
        replace(protect, doc="Refuse to destroy this instance."),
        replace(timeout, doc="The time limit for one run of this instance."),
    ]


def search_rows(rows: list[Row], query: str) -> list[Row]:
    """Return the rows of the nested fields that match `query`, labelled with their paths."""
    hits = []
    level = [(row, row.label) for row in rows]
    for _ in range(_MAX_SEARCH_DEPTH):
        deeper = []
        for row, label in level[:_MAX_SEARCH_ROWS_PER_LEVEL]:
            is_named = query.lower() in (label if "." in query else row.label).lower()
            if is_named or match_of(row, query):
                hits.append(replace(row, label=label, depth=0))
            if not is_named and row.kind not in ("value", "add"):
                fields = (child for child in _children(row) if not child.adds_to)
                deeper += [(child, f"{label}.{child.path[-1]}") for child in fields]
        level = deeper
    return hits


def match_of(row: Row, kubernetes_name: str) -> int:
    """Return how well a field matches a name in camel case, such as `imagePullPolicy`, or else 0.

    A field matches if the name has all of the field's words, or if the field's help has the name.
    """
    words = {word.lower().rstrip("s") for word in re.findall("[A-Z]?[a-z]+", kubernetes_name)}
    if len(words) < 2 or not kubernetes_name.isalpha() or row.path[0] != "args":
        return 0
    if f"`{kubernetes_name}`" in row.doc:
        return len(words) + 1
    own, *outer = ({word.rstrip("s") for word in str(key).split("_")} for key in row.path[:0:-1])
    return len(words & own.union(*outer)) if own <= words else 0


class NewSecrets:
    """The secret values typed into a form, kept in memory until the form is submitted."""

    def __init__(self, instance: str) -> None:
        self._instance = instance
        self._values: dict[str, Secret] = {}

    def add(self, path: RowPath, value: str) -> dict[str, str]:
        """Keep a secret value, and return the `{secret: NAME}` reference to put in the YAML."""
        dotted = ".".join(map(str, (self._instance, *path[1:])))
        name = re.sub(r"[^\w./-]", "-", dotted, flags=re.ASCII)[:128]
        self._values[name] = Secret(value)
        return {"secret": name}

    def used_by(self, *bodies: Body) -> dict[str, Secret]:
        return {name: value for name, value in self._values.items() if name in repr(bodies)}


@dataclass(frozen=True)
class ResolvedArgs:
    """An instance's args, with expressions evaluated for the current environment.

    For a `for_each` loop, these are the args of its first member.
    """

    args: Any
    unknown_paths: Collection[RowPath] = ()
    """The paths of the args whose values are not known yet."""
    member: str = ""

    @classmethod
    def of(cls, graph: Graph, name: str, deployed_args: Args | None) -> "ResolvedArgs":
        instance = graph.declared[name]
        member = name.partition("/")[2]
        pending = unresolved_args_of(instance)
        if deployed_args is not None or pending is None:
            return cls(
                as_written(instance.args if deployed_args is None else deployed_args), (), member
            )
        return cls(
            as_written(instance.args),
            pending.unknown_paths if pending.has_placeholders else [()],
            member,
        )

    def evaluated_text(self, row: Row) -> str:
        """Return the evaluated value to show beside a row's expression. Empty for other rows."""
        if row.path[0] != "args" or not (isinstance(row.value, str) and OPENING in row.value):
            return ""
        path = row.path[1:]
        if any(
            path[: len(unknown)] == unknown or unknown[: len(path)] == path
            for unknown in self.unknown_paths
        ):
            return _UNKNOWN_VALUE
        value = self.args
        try:
            for step in path:
                value = value[step]
        except (LookupError, TypeError):
            return ""
        if value == row.value:
            return _UNKNOWN_VALUE
        text = format_value(map_leaves(value, _printable))
        return f"{text} (for {self.member})" if self.member else text


@dataclass(frozen=True)
class FormCheck:
    """The result of validating a form: the instance's problems, and its evaluated args."""

    problems: list[Problem]
    values: ResolvedArgs | None = None


def _record_rows(record: RecordOf, data: Any, path: RowPath, depth: int) -> list[Row]:
    """Return a form row for each declared field of a record, and for each extra key in `data`."""
    given = data if isinstance(data, dict) else {}
    rows = []
    for field in in_reading_order(record):
        key = field.name if field.name in given else field.key
        row = Row((*path, key), key, depth, field.shape, given.get(key), field.default)
        rows.append(replace(row, required=field.is_required, doc=field.doc))
    for key, value in given.items():
        if not record.field(key):
            rows.append(Row((*path, key), key, depth, ANYTHING, value))
    if record.is_open:
        rows.append(Row((*path, len(given)), "+ add", depth, ANYTHING, adds_to="map"))
    return rows


def _choices(shape: Shape) -> list[Shape]:
    return [option for option in alternatives(shape) if option != NULL]


def _kind_of(shape: Shape) -> Kind:
    return _KINDS.get(type(shape), "value")


def _openers(choices: list[Shape]) -> str:
    """Return the first characters that make a typed line parse as YAML, not as plain text."""
    if ANYTHING in choices:
        return '"[{'
    kinds = set(map(_kind_of, choices))
    openers = '"[' if "list" in kinds else '"'
    return f"{openers}{{" if SECRET in choices or kinds & {"map", "record"} else openers


def _children(row: Row) -> list[Row]:
    if row.kind == "record":
        return _record_children(row)
    adds_to: Literal["list", "map"]
    if row.kind == "list":
        adds_to = "list"
        inner = next((shape.item for shape in row.choices if isinstance(shape, ListOf)), ANYTHING)
        entries = dict(enumerate(row.value or ()))
    else:
        adds_to = "map"
        inner = next((shape.value for shape in row.choices if isinstance(shape, MapOf)), ANYTHING)
        entries = row.value or {}
    depth = row.depth + 1
    children = [
        Row(
            (*row.path, key),
            "-" if adds_to == "list" else str(key),
            depth,
            inner,
            value,
            doc=row.doc,
        )
        for key, value in entries.items()
    ]
    adding = Row((*row.path, len(entries)), "+ add", depth, inner, doc=row.doc, adds_to=adds_to)
    return [*children, adding]


def _record_children(row: Row) -> list[Row]:
    """Return the form rows for a record's fields.

    In a tagged union, the tag field offers the tags of all the union's members.
    """
    given = row.value if isinstance(row.value, dict) else {}
    texts = {key: value if isinstance(value, str) else None for key, value in given.items()}
    record = best_record(row.shape, texts)
    assert record
    members = [shape for shape in row.choices if isinstance(shape, RecordOf)]

    def widened(child: Row) -> Row:
        fields = [field for member in members if (field := member.field(child.label))]
        tags = [field.shape for field in fields if isinstance(field.shape, FixedValues)]
        if len(tags) < 2:
            return child
        values = dict.fromkeys(value for tag in tags for value in tag.values)
        return replace(child, shape=FixedValues(tuple(values)))

    return list(map(widened, _record_rows(record, given, row.path, row.depth + 1)))


def _printable(leaf: Any) -> Any:
    return leaf if isinstance(leaf, str | int | float | None) else str(leaf)
