"""Reads YAML nodes into pydantic models, and reports each error at its line with a remedy."""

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
    WRITTEN_NULL,
    FixedValues,
    ListOf,
    MapOf,
    OneOf,
    RecordOf,
    Shape,
    SingleValue,
    alternatives,
    best_record,
    is_secret_reference,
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
    key_as_kubectl_reads,
)

FieldPath = tuple[str | int, ...]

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

M = TypeVar("M", bound=BaseModel)

_LINES_PER_FILE = 10**8
_TEXT = shape_of(str)


@dataclass(frozen=True)
class SourceLocation:
    """A position in a graph file: a line, a path of keys, and a label for error messages."""

    label: str = ""
    """The position as error messages show it, like `web.args.ports[0]`."""
    line: int = 0
    instance: str | None = None
    path: FieldPath = ()
    """The keys that lead here from `instance`, or from the top of the file if there is no instance.
    """

    @classmethod
    def of_instance(cls, name: str, line: int) -> "SourceLocation":
        return cls(name, line, name)

    def __truediv__(self, step: str | int) -> "SourceLocation":
        """Return the location of a nested key or list index."""
        if isinstance(step, int):
            label = f"{self.label}[{step}]"
        else:
            label = f"{self.label}.{step}" if self.label else step
        return replace(self, label=label, path=(*self.path, step))

    def on(self, line: int) -> "SourceLocation":
        return replace(self, line=line)


def descend(
    node: YamlNode, path: FieldPath, location: SourceLocation
) -> tuple[YamlNode, SourceLocation]:
    """Follow `path` into a YAML node, and return the node and the location that it reaches.

    Steps that are not in the YAML are skipped.
    """
    for step in path:
        if isinstance(node, YamlMap) and isinstance(step, str) and step in node.values:
            key = node.keys[step]
            node = node.values[step]
            location = (location / step).on(node.line if node.is_passed_in else key.line)
        elif isinstance(node, YamlList) and isinstance(step, int) and step < len(node.items):
            node = node.items[step]
            location = (location / step).on(node.line)
    return node, location


ScalarResolver = Callable[[Scalar, Shape, SourceLocation], YamlNode]
"""A hook that takes a scalar, its field's shape and its location, and returns the node to read."""


class Reader:
    """Validates YAML nodes, and collects the problems of a graph file and the files it includes.

    Each included file's line numbers get a large offset, so a node's line also identifies its file.
    """

    def __init__(self, file: str) -> None:
        self.files = [file]
        self.problems: list[Problem] = []
        self._resolver: ScalarResolver | None = None

    def include(self, file: str) -> int:
        """Register an included file, and return the offset to add to its line numbers."""
        self.files.append(file)
        return (len(self.files) - 1) * _LINES_PER_FILE

    def fork(self, resolver: ScalarResolver | None = None) -> "Reader":
        """Return a reader for the same files that collects its problems separately."""
        other = Reader("")
        other.files = self.files
        other._resolver = resolver
        return other

    def report(self, location: SourceLocation, cause: str, remedy: str, detail: str = "") -> None:
        """Record a problem at a location, using `cause` exactly as given."""
        index, line = divmod(location.line, _LINES_PER_FILE)
        file = self.files[index]
        where = location.instance, location.path
        self.problems.append(Problem(file, line, cause, remedy, *where, detail or cause))

    def reject(
        self, error: Invalid, location: SourceLocation, node: YamlNode | None = None
    ) -> None:
        """Record an error as a problem, with the location's label put before its cause.

        `error.at` is a path into `node`, and narrows the location.
        """
        _, found = descend(node or YamlMap(), error.at, location)
        cause = f"{found.label}: {error.cause}" if found.label else error.cause
        if error.at and found.path[-1:] != error.at[-1:]:
            # The key is missing from the file: the label names its parent, and the path names it.
            found = replace(found, path=(*found.path, error.at[-1]))
        self.report(found, cause, error.remedy, error.cause)

    def mapping(
        self, node: YamlNode | None, location: SourceLocation, allowed: Iterable[str] | None = None
    ) -> YamlMap:
        """Return the node as a map, and report any key that is not in `allowed`.

        Returns an empty map if the node is null, or is not a map, which is reported.
        """
        if node is None or node.is_null:
            return YamlMap()
        if not isinstance(node, YamlMap):
            remedy = "Write `name: value` pairs, indented below the key."
            self.report(
                location.on(node.line), f"{location.label} must be a map", remedy, "must be a map"
            )
            return YamlMap(start=node.start)
        for name in node.keys.keys() - allowed if allowed is not None else ():
            self._report_unknown(node.keys[name], location, allowed or ())
        return node

    def model(self, model: type[M], node: YamlNode | None, location: SourceLocation) -> M | None:
        """Validate a YAML node as a pydantic model. On errors, report them and return None."""
        node = YamlMap() if node is None or node.is_null else node
        options = _ReadOptions(
            _UnionChoices(location.path),
            as_kubectl=getattr(model, "__reads_as_kubectl__", False),
            takes_secrets=getattr(model, "__free_form_takes_secrets__", False),
        )
        try:
            return model.model_validate(
                self._data(node, RecordOf(model), location, options), by_name=True
            )
        except ValidationError as failure:
            for error in _most_relevant(options.unions.relevant_errors(failure.errors()), node):
                self.reject(_explained(error, node), location, node)
            return None

    def _data(
        self, node: YamlNode, shape: Shape, location: SourceLocation, options: "_ReadOptions"
    ) -> Any:
        if options.takes_secrets and ANYTHING in alternatives(shape):
            shape = OneOf((shape, SECRET))
        choices = alternatives(shape)
        if self._resolver and isinstance(node, Scalar):
            node = self._resolver(node, shape, location)
        if isinstance(node, Opaque):
            return node.value
        if isinstance(node, Scalar):
            try:
                return _scalar(node, choices, as_kubectl=options.as_kubectl)
            except Invalid as error:
                self.reject(error, location.on(node.line))
                return node.text
        if isinstance(node, YamlList):
            lists = [choice for choice in choices if isinstance(choice, ListOf)]
            lists = lists or [ListOf(ANYTHING)]
            return [
                self._data(
                    item,
                    OneOf(tuple(choice.at(index) for choice in lists)),
                    location / index,
                    options,
                )
                for index, item in enumerate(node.items)
            ]
        assert isinstance(node, YamlMap)
        is_free_form = ANYTHING in choices
        if is_free_form and SECRET in choices and _TEXT not in choices:
            if is_secret_reference(node) and not _declares(choices, *node.values):
                [(kind, name)] = node.values.items()
                text = self._data(name, _TEXT, location / kind, options)
                return Secret(None, source=SecretSource(cast(Any, kind), str(text)))
            choices = [choice for choice in choices if choice != SECRET]
        is_secret = SECRET in choices and len(node.values) == 1 and {*node.values} <= {*SECRET_KEYS}
        if not is_secret and (record := best_record(shape, _texts_in(node))):
            options.unions.remember(location, record, choices)
            return self._record(node, record, location, options)
        other = _TEXT if SECRET in choices and (is_secret or not is_free_form) else ANYTHING
        value = next((choice.value for choice in choices if isinstance(choice, MapOf)), other)
        if options.as_kubectl and (is_free_form or ANYTHING in alternatives(value)):
            for key in node.keys.values():
                self._check_free_form_key(key, location)
        entries = node.values.items()
        return {key: self._data(child, value, location / key, options) for key, child in entries}

    def _record(
        self, node: YamlMap, record: RecordOf, location: SourceLocation, options: "_ReadOptions"
    ) -> Any:
        data = {}
        for key, value in node.values.items():
            field = record.field(key)
            if not (field or record.is_open):
                self._report_unknown(node.keys[key], location, record.fields)
            elif not value.is_null:
                if options.as_kubectl and not field:
                    self._check_free_form_key(node.keys[key], location)
                shape = field.shape if field else ANYTHING
                data[key] = self._data(value, shape, location / key, options)
            elif field.keeps_null if field else options.as_kubectl:
                data[key] = WRITTEN_NULL if field else None
        return data

    def _check_free_form_key(self, key: Scalar, location: SourceLocation) -> None:
        """Report an unquoted key that kubectl would change, as it turns `on` into `true`."""
        try:
            if (read := key_as_kubectl_reads(key)) != key.text:
                cause = f"Helm and kubectl read the key {key.text} as {read}"
                raise Invalid(
                    cause, f'Put the key in quotes, "{key.text}", or else write "{read}".'
                )
        except Invalid as error:
            self.reject(error, location.on(key.line))

    def _report_unknown(
        self, key: Scalar, location: SourceLocation, allowed: Iterable[str]
    ) -> None:
        detail = f"has no key {key.text!r}"
        at = (location / key.text).on(key.line)
        self.report(at, f"{location.label} {detail}", suggest(key.text, allowed), detail)


def untyped(node: YamlNode) -> Any:
    """Convert a YAML node to plain JSON data, guessing each scalar's type from its text."""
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


def core_value(text: str) -> object:
    """Return an unquoted YAML scalar's value: a boolean, a number, or else the text itself."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?[0-9]{1,30}", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]{1,30}\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text):
        return float(text)
    return text


class _ReadOptions(NamedTuple):
    """The options and the state for reading one model from YAML nodes."""

    unions: "_UnionChoices"
    as_kubectl: bool
    """Whether the model is Helm values or a manifest, whose keys and typed fields must be read as
    kubectl reads them. Free-form values are always read that way.
    """
    takes_secrets: bool
    """Whether the model's free-form fields accept secret references at any depth."""


class _UnionChoices:
    """Remembers which union member each map was read as, to drop the other members' errors."""

    def __init__(self, root: FieldPath) -> None:
        self._root = root
        self._rejected_members: dict[FieldPath, list[str]] = {}

    def remember(self, location: SourceLocation, chosen: RecordOf, choices: list[Shape]) -> None:
        others = [choice for choice in choices if isinstance(choice, RecordOf) and choice != chosen]
        if others:
            path = location.path[len(self._root) :]
            self._rejected_members[path] = [other.model.__name__ for other in others]

    def relevant_errors(self, errors: Iterable[ErrorDetails]) -> Iterator[ErrorDetails]:
        """Yield the errors of the chosen union members, with paths as they are in the file."""
        for error in errors:
            if (path := self._path_in_file(error["loc"])) is not None:
                yield {**error, "loc": path}

    def _path_in_file(self, reported: FieldPath) -> FieldPath | None:
        """Convert a pydantic error's path to a path in the file. None for an unchosen union member.

        After the step to a union field, pydantic adds a step that names the member, like
        `list[Disk]`.
        """
        path: FieldPath = ()
        steps = iter(reported)
        for step in steps:
            path = (*path, step)
            if others := self._rejected_members.get(path):
                member = re.findall(r"\w+", str(next(steps, "")))
                if not set(others).isdisjoint(member):
                    return None
        return path


def _most_relevant(errors: Iterable[ErrorDetails], root: YamlNode) -> Iterable[ErrorDetails]:
    """Keep the most relevant pydantic error for each field. A union gives one error per member."""
    best: dict[FieldPath, ErrorDetails] = {}
    for error in errors:
        node, location = descend(root, error["loc"], SourceLocation())
        place = (*location.path, error["loc"][-1]) if error["type"] == "missing" else location.path
        if place not in best or (_is_wrong_type(best[place]) and _fits_better(error, node)):
            best[place] = error
    for place, error in best.items():
        has_deeper = any(other != place and other[: len(place)] == place for other in best)
        if not (has_deeper and _is_wrong_type(error)):
            yield error


def _explained(error: ErrorDetails, root: YamlNode) -> Invalid:
    """Convert a pydantic error to an `Invalid` with a cause and a remedy for the user."""
    node, location = descend(root, error["loc"], SourceLocation())
    path = location.path
    context = error.get("ctx", {})
    if isinstance(raised := context.get("error"), Invalid):
        return Invalid(raised.cause, raised.remedy, (*path, *raised.at))
    found = _describe_node(node)
    match error["type"]:
        case "missing":
            return _missing(error["loc"][-1], path)
        case "literal_error" | "enum":
            remedy = f"Choose from: {_listed(context['expected'])}."
            return Invalid(f"{found} is not a valid choice", remedy, path)
        case "union_tag_not_found":
            return _missing(_quoted_words(context["discriminator"])[-1], path)
        case "union_tag_invalid":
            remedy = f"Choose from: {_listed(context['expected_tags'])}."
            at = (*path, *_quoted_words(context["discriminator"])[-1:])
            return Invalid(f"{context['tag']!r} is not a valid choice", remedy, at)
    if _is_wrong_type(error) and (expected := _EXPECTED.get(error["type"].partition("_")[0])):
        remedy = f"Write {expected}."
        if expected == "text":
            remedy += " Text that contains ': ' or starts with a bracket needs quotes."
        return Invalid(f"{found} is the wrong kind of value", remedy, path)
    rule = re.sub(
        r"^(Input|String|List|Dictionary) should|^Value error,", "The value should", error["msg"]
    )
    return Invalid(f"{found} is not allowed", f"{rule.removesuffix(', not 0')}.", path)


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


def _declares(choices: list[Shape], key: str) -> bool:
    return any(isinstance(choice, RecordOf) and choice.field(key) for choice in choices)


def _texts_in(node: YamlMap) -> dict[str, str | None]:
    return {
        key: value.text if isinstance(value, Scalar) else None for key, value in node.values.items()
    }


def _scalar(node: Scalar, choices: list[Shape], *, as_kubectl: bool) -> Any:
    """Return a scalar's text, or its YAML type's value if the field accepts that type."""
    if not node.plain:
        return node.text
    if node.is_null and (ANYTHING in choices or NULL in choices):
        return None
    if ANYTHING in choices:
        return _free_form_scalar(node, is_usually_text=_TEXT in choices)
    value = as_kubectl_reads(node) if as_kubectl and not node.is_null else core_value(node.text)
    return value if any(_takes_type(choice, value) for choice in choices) else node.text


def _free_form_scalar(node: Scalar, *, is_usually_text: bool) -> Any:
    value = as_kubectl_reads(node)
    if is_usually_text and type(value) in (int, float) and str(value) != node.text:
        cause = f"Helm reads {node.text} as the number {value}, but this field is usually text"
        raise Invalid(cause, f'Put the value in quotes, "{node.text}", or else write {value}.')
    return value


def _takes_type(shape: Shape, value: object) -> bool:
    if isinstance(shape, FixedValues):
        return any(type(fixed) is type(value) for fixed in shape.values)
    return isinstance(shape, SingleValue) and shape.type is type(value)
