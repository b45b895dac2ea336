"""Reads YAML nodes as models, and collects what is wrong with them as problems."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar, cast

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stackwire.catalogue.shapes import (
    ANYTHING,
    NULL,
    SECRET,
    SECRET_KEYS,
    FixedValues,
    ListOf,
    MapOf,
    OneOf,
    RecordOf,
    Shape,
    SingleValue,
    alternatives,
    best_record,
    shape_of,
)
from stackwire.contract.errors import Invalid, Problem, suggest
from stackwire.contract.secret import Secret, SecretSource
from stackwire.document.nodes import (
    Opaque,
    Scalar,
    YamlList,
    YamlMap,
    YamlNode,
    as_kubectl_reads,
    is_boolean,
    key_as_kubectl_reads,
)

# MERGED stackwire.graph.spot: Where in a graph file something is.


FieldPath = tuple[str | int, ...]


@dataclass(frozen=True)
class SourceLocation:
    """A place in the file, both in words and as data."""

    label: str = ""
    """As messages name it, like `web.args.ports[0]`."""
    line: int = 0
    instance: str | None = None
    path: FieldPath = ()
    """From the instance, or else from the top of the file."""

    @classmethod
    def of_instance(cls, name: str, line: int) -> "SourceLocation":
        return cls(name, line, name)

    def __truediv__(self, step: str | int) -> "SourceLocation":
        """Return the spot one key or index further in."""
        if isinstance(step, int):
            label = f"{self.label}[{step}]"
        else:
            label = f"{self.label}.{step}" if self.label else step
        return replace(self, label=label, path=(*self.path, step))

    def on(self, line: int) -> "SourceLocation":
        return replace(self, line=line)


def descend(
    node: YamlNode, location: FieldPath, spot: SourceLocation
) -> tuple[YamlNode, SourceLocation]:
    """Follow a location into a node, and skip the steps that the text does not have."""
    for step in location:
        if isinstance(node, YamlMap) and isinstance(step, str) and step in node.values:
            key = node.keys[step]
            node = node.values[step]
            spot = (spot / step).on(node.line if node.is_passed_in else key.line)
        elif isinstance(node, YamlList) and isinstance(step, int) and step < len(node.items):
            node = node.items[step]
            spot = (spot / step).on(node.line)
    return node, spot


# MERGED stackwire.graph.explaining: Turns pydantic's errors into faults that say what to write instead.


_EXPECTED = {
    "string": "text",
    "path": "a path",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list, like [a, b]",
    "dict": "a map, like {name: value}",
    "model": "a map, like {name: value}",
}


def _most_relevant(errors: Iterable[ErrorDetails], root: YamlNode) -> Iterable[ErrorDetails]:
    """Keep one error for each place. A union fails once for each member, and one was meant."""
    best: dict[FieldPath, ErrorDetails] = {}
    for error in errors:
        node, spot = descend(root, error["loc"], SourceLocation())
        place = (*spot.path, error["loc"][-1]) if error["type"] == "missing" else spot.path
        if place not in best or (_is_wrong_type(best[place]) and _fits_better(error, node)):
            best[place] = error
    for place, error in best.items():
        has_deeper = any(other != place and other[: len(place)] == place for other in best)
        if not (has_deeper and _is_wrong_type(error)):
            yield error


def _explained(error: ErrorDetails, root: YamlNode) -> Invalid:
    """Return an error in the user's words."""
    node, spot = descend(root, error["loc"], SourceLocation())
    location = spot.path
    context = error.get("ctx", {})
    if isinstance(raised := context.get("error"), Invalid):
        return Invalid(raised.cause, raised.remedy, (*location, *raised.at))
    found = _describe_node(node)
    match error["type"]:
        case "missing":
            return _missing(error["loc"][-1], location)
        case "literal_error" | "enum":
            remedy = f"Choose from: {_listed(context['expected'])}."
            return Invalid(f"{found} is not a choice", remedy, location)
        case "union_tag_not_found":
            return _missing(_quoted_words(context["discriminator"])[-1], location)
        case "union_tag_invalid":
            remedy = f"Choose from: {_listed(context['expected_tags'])}."
            at = (*location, *_quoted_words(context["discriminator"])[-1:])
            return Invalid(f"{context['tag']!r} is not a choice", remedy, at)
    if _is_wrong_type(error) and (expected := _EXPECTED.get(error["type"].partition("_")[0])):
        remedy = f"Write {expected}."
        if expected == "text":
            remedy += " Text that holds ': ' or starts with a bracket needs quotes."
        return Invalid(f"{found} is the wrong kind of value", remedy, location)
    rule = re.sub(
        r"^(Input|String|List|Dictionary) should|^Value error,", "It should", error["msg"]
    )
    return Invalid(f"{found} is not allowed", f"{rule.removesuffix(', not 0')}.", location)


def _missing(key: str | int, within: FieldPath) -> Invalid:
    return Invalid(f"'{key}' is required", f"Add `{key}:` with a value.", (*within, key))


def _is_wrong_type(error: ErrorDetails) -> bool:
    return error["type"].endswith(("_type", "_parsing"))


def _fits_better(error: ErrorDetails, node: YamlNode) -> bool:
    return not _is_wrong_type(error) and not isinstance(node, YamlList)


def _describe_node(node: YamlNode) -> str:
    if isinstance(node, Scalar):
        return repr(node.text[:60])
    return "a map" if isinstance(node, YamlMap) else "a list"


def _quoted_words(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text) or [text]


def _listed(expected: str) -> str:
    return ", ".join(_quoted_words(expected))


# MERGED stackwire.graph.reader: Reads YAML nodes as models, and collects what is wrong with them as problems.


M = TypeVar("M", bound=BaseModel)


ScalarResolver = Callable[[Scalar, Shape, SourceLocation], YamlNode]
"""Is given each scalar with the shape of its field, and returns the node to read in its place."""

_LINES_PER_FILE = 10**8
_TEXT = shape_of(str)


class Reader:
    """Collects the problems of a graph's file, and of the files that it includes.

    Lines are numbered on through all of them, so a node tells its file wherever it is put.
    """

    def __init__(self, file: str) -> None:
        self.files = [file]
        self.problems: list[Problem] = []
        self._settle: ScalarResolver | None = None

    def include(self, file: str) -> int:
        """Add a file. Returns what to add to the numbers of its lines."""
        self.files.append(file)
        return (len(self.files) - 1) * _LINES_PER_FILE

    def fork(self, settle: ScalarResolver | None = None) -> "Reader":
        """Return a reader of the same files, whose problems are its own."""
        other = Reader("")
        other.files = self.files
        other._settle = settle
        return other

    def report(self, spot: SourceLocation, cause: str, remedy: str, detail: str = "") -> None:
        """Add a problem whose cause is whole as it is."""
        index, line = divmod(spot.line, _LINES_PER_FILE)
        file = self.files[index]
        where = spot.instance, spot.path
        self.problems.append(Problem(file, line, cause, remedy, *where, detail or cause))

    def reject(self, error: Invalid, spot: SourceLocation, node: YamlNode | None = None) -> None:
        """Add a problem that begins with its place. `error.at` leads into the node at that spot."""
        _, found = descend(node or YamlMap(), error.at, spot)
        cause = f"{found.label}: {error.cause}" if found.label else error.cause
        if error.at and found.path[-1:] != error.at[-1:]:
            # The key is not written, so the words name what lacks it.
            found = replace(found, path=(*found.path, error.at[-1]))
        self.report(found, cause, error.remedy, error.cause)

    def mapping(
        self, node: YamlNode | None, spot: SourceLocation, allowed: Iterable[str] | None = None
    ) -> YamlMap:
        """Return the node as a map, which is empty if the node is blank or wrong."""
        if node is None or node.is_null:
            return YamlMap()
        if not isinstance(node, YamlMap):
            remedy = "Write `name: value` pairs, indented below it."
            self.report(spot.on(node.line), f"{spot.label} must be a map", remedy, "must be a map")
            return YamlMap(start=node.start)
        for name in node.keys.keys() - allowed if allowed is not None else ():
            self._report_unknown(node.keys[name], spot, allowed or ())
        return node

    def model(self, model: type[M], node: YamlNode | None, spot: SourceLocation) -> M | None:
        """Return the node as that model, or None if it has problems."""
        node = YamlMap() if node is None or node.is_null else node
        reading = _ReadOptions(
            _UnionChoices(spot.path),
            as_kubectl=getattr(model, "__reads_as_kubectl__", False),
            takes_secrets=getattr(model, "__free_form_takes_secrets__", False),
        )
        try:
            return model.model_validate(
                self._data(node, RecordOf(model), spot, reading), by_name=True
            )
        except ValidationError as failure:
            for error in _most_relevant(reading.unions.meant(failure.errors()), node):
                self.reject(_explained(error, node), spot, node)
            return None

    def _data(
        self, node: YamlNode, shape: Shape, spot: SourceLocation, reading: "_ReadOptions"
    ) -> Any:
        if reading.takes_secrets and ANYTHING in alternatives(shape):
            shape = OneOf((shape, SECRET))
        choices = alternatives(shape)
        if self._settle and isinstance(node, Scalar):
            node = self._settle(node, shape, spot)
        if isinstance(node, Opaque):
            return node.value
        if isinstance(node, Scalar):
            try:
                return _scalar(node, choices, as_kubectl=reading.as_kubectl)
            except Invalid as fault:
                self.reject(fault, spot.on(node.line))
                return node.text
        if isinstance(node, YamlList):
            lists = [each for each in choices if isinstance(each, ListOf)] or [ListOf(ANYTHING)]
            return [
                self._data(
                    item, OneOf(tuple(each.at(index) for each in lists)), spot / index, reading
                )
                for index, item in enumerate(node.items)
            ]
        assert isinstance(node, YamlMap)
        is_free = ANYTHING in choices
        if is_free and SECRET in choices and _TEXT not in choices:
            if is_secret_reference(node) and not _declares(choices, *node.values):
                [(kind, name)] = node.values.items()
                text = self._data(name, _TEXT, spot / kind, reading)
                return Secret(None, source=SecretSource(cast(Any, kind), str(text)))
            choices = [each for each in choices if each != SECRET]
        is_secret = SECRET in choices and len(node.values) == 1 and {*node.values} <= {*SECRET_KEYS}
        if not is_secret and (record := best_record(shape, _texts_in(node))):
            reading.unions.note(spot, record, choices)
            return self._record(node, record, spot, reading)
        other = _TEXT if SECRET in choices and (is_secret or not is_free) else ANYTHING
        value = next((each.value for each in choices if isinstance(each, MapOf)), other)
        if reading.as_kubectl and (is_free or ANYTHING in alternatives(value)):
            for key in node.keys.values():
                self._check_free_key(key, spot)
        entries = node.values.items()
        return {key: self._data(each, value, spot / key, reading) for key, each in entries}

    def _record(
        self, node: YamlMap, record: RecordOf, spot: SourceLocation, reading: "_ReadOptions"
    ) -> Any:
        data = {}
        for key, value in node.values.items():
            field = record.field(key)
            if not (field or record.is_open):
                self._report_unknown(node.keys[key], spot, record.fields)
            elif not value.is_null:
                if reading.as_kubectl and not field:
                    self._check_free_key(node.keys[key], spot)
                shape = field.shape if field else ANYTHING
                data[key] = self._data(value, shape, spot / key, reading)
            elif field and field.null_error and not value.is_blank:
                self.reject(field.null_error, (spot / key).on(value.line))
        return data

    def _check_free_key(self, key: Scalar, spot: SourceLocation) -> None:
        """Refuse a key that kubectl would rename, as it makes `true` of `on`."""
        try:
            if (read := key_as_kubectl_reads(key)) != key.text:
                cause = f"Helm and kubectl read the key {key.text} as {read}"
                raise Invalid(cause, f'Put it in quotes, "{key.text}", or else write "{read}".')
        except Invalid as fault:
            self.reject(fault, spot.on(key.line))

    def _report_unknown(self, key: Scalar, spot: SourceLocation, allowed: Iterable[str]) -> None:
        detail = f"has no key {key.text!r}"
        at = (spot / key.text).on(key.line)
        self.report(at, f"{spot.label} {detail}", suggest(key.text, allowed), detail)


class _ReadOptions(NamedTuple):
    """How one model is being read."""

    unions: "_UnionChoices"
    as_kubectl: bool
    """Whether it stands for Helm values or manifests, whose keys and typed fields are read as
    kubectl reads them. Free-form values always are.
    """
    takes_secrets: bool
    """Whether a reference to a secret may stand anywhere in its free-form fields."""


class _UnionChoices:
    """Remembers which record each map was read as, wherever a field takes several."""

    def __init__(self, root: FieldPath) -> None:
        self._root = root
        self._passed_over: dict[FieldPath, list[str]] = {}

    def note(self, spot: SourceLocation, chosen: RecordOf, choices: list[Shape]) -> None:
        others = [each for each in choices if isinstance(each, RecordOf) and each != chosen]
        if others:
            location = spot.path[len(self._root) :]
            self._passed_over[location] = [each.model.__name__ for each in others]

    def meant(self, errors: Iterable[ErrorDetails]) -> Iterator[ErrorDetails]:
        """Yield the errors of the chosen records, without the step that names the member."""
        for error in errors:
            if (location := self._in_the_file(error["loc"])) is not None:
                yield {**error, "loc": location}

    def _in_the_file(self, reported: FieldPath) -> FieldPath | None:
        """Return an error's location, or None if it is within a record that was passed over.

        After the step to a union, pydantic puts one that names the member, like `list[Disk]`.
        """
        location: FieldPath = ()
        steps = iter(reported)
        for step in steps:
            location = (*location, step)
            if others := self._passed_over.get(location):
                member = re.findall(r"\w+", str(next(steps, "")))
                if not set(others).isdisjoint(member):
                    return None
        return location


def untyped(node: YamlNode) -> Any:
    """Return a part of a graph file as JSON would have it, whichever field it is for."""
    if isinstance(node, YamlMap):
        return {key: untyped(value) for key, value in node.values.items()}
    if isinstance(node, YamlList):
        return list(map(untyped, node.items))
    if isinstance(node, Opaque):
        return node.value
    assert isinstance(node, Scalar)
    if not node.plain:
        return node.text
    if re.fullmatch(r"0[0-7]{1,20}", node.text):
        return int(node.text, 8)
    return None if node.is_null else core_value(node.text)


def is_secret_reference(node: YamlNode | None) -> bool:
    """Whether free-form data has the form of a reference to a secret.

    `{env: prod}` is a common label, so a variable counts only in capitals. `!!map` keeps any map.
    """
    if not isinstance(node, YamlMap) or len(node.values) != 1 or node.is_tagged:
        return False
    [(kind, name)] = node.values.items()
    if kind not in SECRET_KEYS or not isinstance(name, Scalar) or name.is_null or not name.text:
        return False
    if is_boolean(name):
        return False
    return kind != "env" or bool(re.fullmatch(r"[A-Z_][A-Z0-9_]*", name.text))


def _declares(choices: list[Shape], key: str) -> bool:
    return any(isinstance(each, RecordOf) and each.field(key) for each in choices)


def _texts_in(node: YamlMap) -> dict[str, str | None]:
    return {
        key: each.text if isinstance(each, Scalar) else None for key, each in node.values.items()
    }


def _scalar(node: Scalar, choices: list[Shape], *, as_kubectl: bool) -> Any:
    """Return the source text, unless the field takes the type that YAML would give it."""
    if not node.plain:
        return node.text
    if node.is_null and (ANYTHING in choices or NULL in choices):
        return None
    if ANYTHING in choices:
        return _free_scalar(node, is_usually_text=_TEXT in choices)
    value = as_kubectl_reads(node) if as_kubectl and not node.is_null else core_value(node.text)
    return value if any(_takes_type(each, value) for each in choices) else node.text


def _free_scalar(node: Scalar, *, is_usually_text: bool) -> Any:
    value = as_kubectl_reads(node)
    if is_usually_text and type(value) in (int, float) and str(value) != node.text:
        cause = f"Helm reads {node.text} as the number {value}, and a text is usual here"
        raise Invalid(cause, f'Put it in quotes, "{node.text}", or else write {value}.')
    return value


def _takes_type(shape: Shape, value: object) -> bool:
    if isinstance(shape, FixedValues):
        return any(type(each) is type(value) for each in shape.values)
    return isinstance(shape, SingleValue) and shape.type is type(value)


def core_value(text: str) -> object:
    """Return what YAML makes of an unquoted text: a boolean, a number, or the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?[0-9]{1,30}", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]{1,30}\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text):
        return float(text)
    return text
