"""Shapes: descriptions of the values that a field accepts, derived from its type annotation.

The graph reader, the JSON Schema, `stackwire units` and the designer's forms all use these shapes.
No other module interprets an arg's annotation.
"""

import ast
import inspect
import re
import sys
from collections import abc
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo
from typing_inspection.typing_objects import is_newtype, is_typealiastype

from stackwire.contract.model import Duration, Entity
from stackwire.contract.secret import Secret
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, is_boolean
from stackwire.values.tree import to_tree

_LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.Set, abc.Collection)
_MAPS = (dict, abc.Mapping, abc.MutableMapping)
_WORDS = {str: "text", int: "integer", float: "number", bool: "boolean", Path: "path"}
WRITTEN_NULL = "<null>"
"""Stands for a null in a field of Helm values, where None means that the field is unset."""
SECRET_KEYS = ("secret", "env", "file")


@dataclass(frozen=True)
class SingleValue:
    """The shape of a field that takes one value of a Python type, such as `str` or `int`."""

    type: Any
    words: str


@dataclass(frozen=True)
class FixedValues:
    """The shape of a field that takes one of a fixed set of values: a `Literal` or an enum."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class ListOf:
    item: "Shape"
    leading: tuple["Shape", ...] = ()
    """For a tuple, the shape of the item at each index."""

    def at(self, index: int) -> "Shape":
        return self.leading[index] if index < len(self.leading) else self.item


@dataclass(frozen=True)
class MapOf:
    """The shape of a map whose keys the user chooses, such as `dict[str, int]`."""

    value: "Shape"


@dataclass(frozen=True)
class OneOf:
    members: tuple["Shape", ...]


@dataclass(frozen=True)
class AliasOf:
    """The shape of a type alias. The target is resolved lazily, so an alias may be recursive."""

    alias: Any

    @property
    def name(self) -> str:
        return str(self.alias.__name__)

    @cached_property
    def target(self) -> "Shape":
        holder = SimpleNamespace(__annotations__={"value": self.alias.__value__})
        module = vars(sys.modules[self.alias.__module__])
        hints = get_type_hints(holder, module, {self.name: self.alias}, include_extras=True)
        return shape_of(hints["value"])


@dataclass(frozen=True)
class RecordOf:
    """The shape of a pydantic model. Fields are resolved lazily, so a model may be recursive."""

    model: type[BaseModel]

    @property
    def fields(self) -> dict[str, "RecordField"]:
        """The model's fields, by the key that each has in a graph file."""
        return _fields_of(self.model)

    @property
    def is_open(self) -> bool:
        """Whether the model also accepts keys that it does not declare."""
        return self.model.model_config.get("extra") == "allow"

    @property
    def has_shorthand(self) -> bool:
        """Whether the model may also be written as a single value, like `80` for `{port: 80}`."""
        validators = self.model.__pydantic_decorators__.model_validators.values()
        return any(validator.info.mode != "after" for validator in validators)

    def field(self, key: str) -> "RecordField | None":
        """Return the field with this key in a graph file, or else with this name or alias."""
        by_name = (field for field in self.fields.values() if key in (field.name, *field.aliases))
        return self.fields.get(key) or next(by_name, None)


Shape = SingleValue | FixedValues | ListOf | MapOf | OneOf | AliasOf | RecordOf

ANYTHING = SingleValue(Any, "anything")
NULL = SingleValue(NoneType, "null")
SECRET = SingleValue(Secret, "secret")
"""The shape of a reference to a secret: a map with one of `SECRET_KEYS`."""


@dataclass(frozen=True)
class RecordField:
    model: type[BaseModel]
    name: str
    """The field's name in Python, which may differ from its key in a graph file."""
    info: FieldInfo

    @property
    def key(self) -> str:
        """The field's key in a graph file: its alias if it has one, or else its Python name."""
        return next(iter(self.aliases), self.name)

    @property
    def aliases(self) -> list[str]:
        alias = self.info.validation_alias
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
        return [choice for choice in choices if isinstance(choice, str)]

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.info.rebuild_annotation())

    @property
    def is_required(self) -> bool:
        return self.info.is_required()

    @property
    def default(self) -> Any:
        """The field's default value as plain data. None if the field is required."""
        if self.is_required:
            return None
        value = self.info.get_default(call_default_factory=True)
        if isinstance(value, BaseModel):
            return {}
        return str(value) if isinstance(value, Path) else to_tree(value)

    @property
    def doc(self) -> str:
        if self.info.description is not None:
            return self.info.description
        return _field_docs(self.model).get(self.name, "")

    @property
    def keeps_null(self) -> bool:
        """Whether a null in this field is read as `WRITTEN_NULL`, and not as an unset field."""
        return WRITTEN_NULL in self.info.metadata


def shape_of(annotation: Any) -> Shape:
    """Return the shape that describes the values of a type annotation."""
    origin = get_origin(annotation)
    members = get_args(annotation)
    if origin is Annotated:
        is_duration = get_args(Duration)[-1] in members
        return SingleValue(int, "duration") if is_duration else shape_of(members[0])
    if origin in (Union, UnionType):
        return OneOf(tuple(map(shape_of, members)))
    if origin is Literal:
        return FixedValues(tuple(map(to_tree, members)))
    if (origin or annotation) in _LISTS:
        items = tuple(shape_of(member) for member in members if member is not ...) or (ANYTHING,)
        return ListOf(items[0]) if len(items) == 1 else ListOf(OneOf(items), items)
    if (origin or annotation) in _MAPS:
        return MapOf(shape_of(members[1]) if members else ANYTHING)
    if is_typealiastype(annotation):
        return AliasOf(annotation)
    if is_newtype(annotation):
        return shape_of(annotation.__supertype__)
    return _shape_of_class(annotation)


def alternatives(shape: Shape) -> list[Shape]:
    """Return the shapes that a value may have, with unions and type aliases flattened."""
    if isinstance(shape, AliasOf):
        return alternatives(shape.target)
    if isinstance(shape, OneOf):
        return [choice for member in shape.members for choice in alternatives(member)]
    return [shape]


def best_record(shape: Shape, given: abc.Mapping[str, str | None]) -> RecordOf | None:
    """Choose the model in a union that best matches a map from the graph file.

    `given` maps each key to its text, or to None if its value is not a scalar. A match on a field
    with fixed values, such as a discriminator, outweighs the number of matching keys.
    """

    def fit(record: RecordOf) -> tuple[int, int, int]:
        fields = {key: field for key in given if (field := record.field(key))}
        tags = [_matches_fixed_values(field, given[key]) for key, field in fields.items()]
        required = [field for field in record.fields.values() if field.is_required]
        missing = [field for field in required if field not in fields.values()]
        return tags.count(True) - tags.count(False), len(fields), -len(missing)

    choices = alternatives(shape)
    records = [choice for choice in choices if isinstance(choice, RecordOf)]
    if any(isinstance(choice, MapOf) for choice in choices):
        records = [record for record in records if record.is_open or all(map(record.field, given))]
    return max(records, key=fit) if len(records) > 1 else next(iter(records), None)


def describe_shape(shape: Shape, _within: tuple[AliasOf, ...] = ()) -> str:
    """Return a shape in words for the user, like `list of text`."""
    match shape:
        case SingleValue():
            return shape.words
        case FixedValues(values):
            return " or ".join(map(str, values))
        case ListOf(item):
            return f"list of {describe_shape(item, _within)}"
        case MapOf(value):
            return f"map of {describe_shape(value, _within)}"
        case OneOf(members):
            words = (describe_shape(member, _within) for member in members if member != NULL)
            return " or ".join(dict.fromkeys(words))
        case AliasOf():
            return (
                shape.name if shape in _within else describe_shape(shape.target, (*_within, shape))
            )
        case RecordOf(model):
            return model.entity_type if issubclass(model, Entity) else model.__name__


def is_secret_reference(node: YamlNode | None) -> bool:
    """Whether a node in free-form data looks like a secret reference, such as `{secret: NAME}`.

    `{env: prod}` is a common label, so `env` counts only with a name in capitals. A map that is
    tagged `!!map` never counts.
    """
    if not isinstance(node, YamlMap) or len(node.values) != 1 or node.is_tagged:
        return False
    [(kind, name)] = node.values.items()
    if kind not in SECRET_KEYS or not isinstance(name, Scalar) or name.is_null or not name.text:
        return False
    if is_boolean(name):
        return False
    return kind != "env" or bool(re.fullmatch(r"[A-Z_][A-Z0-9_]*", name.text))


def as_written(value: object) -> Any:
    """Convert args to the plain data that a graph file would hold for them.

    A secret becomes its reference. A secret that has no reference stays a `Secret`.
    """
    if isinstance(value, BaseModel):
        return _fields_as_written(value)
    if isinstance(value, dict):
        return {key: as_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_written(item) for item in value]
    if isinstance(value, Secret) and value.source:
        return {value.source.kind: value.source.name}
    return str(value) if isinstance(value, Path) else to_tree(value)


def docs_in(body: list[ast.stmt]) -> dict[str, str]:
    """Return the docstring below each assignment in a class or module body, by assigned name."""
    docs = {}
    for statement, following in pairwise(body):
        if name := _assigned_name(statement):
            match following:
                case ast.Expr(value=ast.Constant(value=str(doc))):
                    docs[name] = " ".join(doc.split())
    return docs


@cache
def _field_docs(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring of each of a model's fields, by field name.

    Pydantic can do this too, but it would parse the source at every import.
    """
    docs: dict[str, str] = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        if vars(base).get("__is_generated__"):
            continue  # A generated class has no source, and searching for it is slow.
        try:
            [definition] = ast.parse(dedent(inspect.getsource(base))).body
        except (OSError, TypeError):
            continue
        docs |= docs_in(getattr(definition, "body", []))
    return docs


def _assigned_name(statement: ast.stmt) -> str | None:
    match statement:
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
            return name
    return None


def _matches_fixed_values(field: RecordField, text: str | None) -> bool | None:
    """Whether `text` is one of the field's fixed values. None if the field has no fixed values."""
    if not isinstance(field.shape, FixedValues):
        return None
    return any(str(value).lower() == str(text).lower() for value in field.shape.values)


def _shape_of_class(annotation: Any) -> Shape:
    for known in (ANYTHING, NULL, SECRET):
        if annotation is known.type:
            return known
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return FixedValues(tuple(member.value for member in annotation))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        record = RecordOf(annotation)
        return record.fields["root"].shape if annotation.__pydantic_root_model__ else record
    name = getattr(annotation, "__name__", str(annotation))
    return SingleValue(annotation, _WORDS.get(annotation, name))


@cache
def _fields_of(model: type[BaseModel]) -> dict[str, RecordField]:
    if not model.__pydantic_fields_complete__:
        model.model_rebuild()  # The model has a forward reference.
    fields = (RecordField(model, name, info) for name, info in model.model_fields.items())
    return {field.key: field for field in fields}


def _fields_as_written(model: BaseModel) -> Any:
    if model.__pydantic_root_model__:
        return as_written(dict(model)["root"])
    fields = {field.name: field for field in RecordOf(type(model)).fields.values()}
    return {
        fields[name].key if name in fields else name: as_written(value)
        for name, value in model
        if name in model.model_fields_set or (name in fields and _is_tag(fields[name]))
    }


def _is_tag(field: RecordField) -> bool:
    """Whether the field has only one possible value, and so identifies its model in a union."""
    return isinstance(field.shape, FixedValues) and len(field.shape.values) == 1
