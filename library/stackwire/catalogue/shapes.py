"""What a field takes, worked out once from its annotation."""

import ast
import inspect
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

from stackwire.contract.errors import Invalid
from stackwire.contract.model import Duration, Entity
from stackwire.contract.secret import Secret
from stackwire.values.tree import to_tree

# MERGED stackwire.catalogue.docstrings: Reads the strings that document a model's fields.


@cache
def field_docs(model: type[BaseModel]) -> dict[str, str]:
    """Return the string below each field, by the field's name.

    Pydantic can do this too, but it would parse the source at every import.
    """
    docs: dict[str, str] = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        if vars(base).get("__is_generated__"):
            continue  # It has no source, and to look for one is slow.
        try:
            [definition] = ast.parse(dedent(inspect.getsource(base))).body
        except (OSError, TypeError):
            continue
        docs |= docs_in(getattr(definition, "body", []))
    return docs


def docs_in(body: list[ast.stmt]) -> dict[str, str]:
    """Return the string below each assignment in the body of a class or a module."""
    docs = {}
    for statement, following in pairwise(body):
        if name := _assigned_name(statement):
            match following:
                case ast.Expr(value=ast.Constant(value=str(doc))):
                    docs[name] = " ".join(doc.split())
    return docs


def _assigned_name(statement: ast.stmt) -> str | None:
    match statement:
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
            return name
    return None


# MERGED stackwire.catalogue.shapes: What a field takes, worked out once from its annotation.
# MERGED
# MERGED The graph's reader, the JSON Schema, `stackwire units` and the designer's forms all go by these
# MERGED shapes. No other module interprets an arg's annotation.


_LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.Set, abc.Collection)
_MAPS = (dict, abc.Mapping, abc.MutableMapping)
_WORDS = {str: "text", int: "integer", float: "number", bool: "boolean", Path: "path"}


@dataclass(frozen=True)
class SingleValue:
    """One value of a Python type, such as a text or a number."""

    type: Any
    words: str


@dataclass(frozen=True)
class FixedValues:
    """One of a fixed set of values."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class ListOf:
    item: "Shape"
    leading: tuple["Shape", ...] = ()
    """Of a tuple: the shape at each place."""

    def at(self, index: int) -> "Shape":
        return self.leading[index] if index < len(self.leading) else self.item


@dataclass(frozen=True)
class MapOf:
    """A map whose keys the user chooses."""

    value: "Shape"


@dataclass(frozen=True)
class OneOf:
    members: tuple["Shape", ...]


@dataclass(frozen=True)
class AliasOf:
    """A type alias. Its target is worked out on demand, so it may refer to itself."""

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
    """A map with declared fields. They are worked out on demand, so it may contain itself."""

    model: type[BaseModel]

    @property
    def fields(self) -> dict[str, "RecordField"]:
        """By the key that a graph file gives each."""
        return _fields_of(self.model)

    @property
    def is_open(self) -> bool:
        """Whether it also takes keys that it does not declare."""
        return self.model.model_config.get("extra") == "allow"

    @property
    def has_shorthand(self) -> bool:
        """Whether a single value may stand for it, as `80` does for `{port: 80}`."""
        validators = self.model.__pydantic_decorators__.model_validators.values()
        return any(each.info.mode != "after" for each in validators)

    def field(self, key: str) -> "RecordField | None":
        """Return the field with that key, or else with that Python name or further alias."""
        by_name = (each for each in self.fields.values() if key in (each.name, *each.aliases))
        return self.fields.get(key) or next(by_name, None)


Shape = SingleValue | FixedValues | ListOf | MapOf | OneOf | AliasOf | RecordOf

ANYTHING = SingleValue(Any, "anything")
NULL = SingleValue(NoneType, "null")
SECRET = SingleValue(Secret, "secret")
"""A reference to a secret: a map with one of `SECRET_KEYS`."""
SECRET_KEYS = ("secret", "env", "file")


@dataclass(frozen=True)
class RecordField:
    model: type[BaseModel]
    name: str
    """In Python."""
    info: FieldInfo

    @property
    def key(self) -> str:
        """In a graph file: its alias, if it has one."""
        return next(iter(self.aliases), self.name)

    @property
    def aliases(self) -> list[str]:
        alias = self.info.validation_alias
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
        return [each for each in choices if isinstance(each, str)]

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.info.rebuild_annotation())

    @property
    def is_required(self) -> bool:
        return self.info.is_required()

    @property
    def default(self) -> Any:
        """As plain data. None if there is none."""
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
        return field_docs(self.model).get(self.name, "")

    @property
    def null_error(self) -> Invalid | None:
        """What is wrong with a null here. For most fields it is the same as leaving them out."""
        return next((each for each in self.info.metadata if isinstance(each, Invalid)), None)


def shape_of(annotation: Any) -> Shape:
    """Return the shape of what a field with this annotation takes."""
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
        items = tuple(shape_of(each) for each in members if each is not ...) or (ANYTHING,)
        return ListOf(items[0]) if len(items) == 1 else ListOf(OneOf(items), items)
    if (origin or annotation) in _MAPS:
        return MapOf(shape_of(members[1]) if members else ANYTHING)
    if is_typealiastype(annotation):
        return AliasOf(annotation)
    if is_newtype(annotation):
        return shape_of(annotation.__supertype__)
    return _shape_of_class(annotation)


def alternatives(shape: Shape) -> list[Shape]:
    """Return the plain shapes that a value may have, with unions and aliases opened."""
    if isinstance(shape, AliasOf):
        return alternatives(shape.target)
    if isinstance(shape, OneOf):
        return [each for member in shape.members for each in alternatives(member)]
    return [shape]


def best_record(shape: Shape, given: abc.Mapping[str, str | None]) -> RecordOf | None:
    """Return the record that a map is meant as, among those that the shape takes.

    `given` has the map's keys, each with its text if its value is a single one. A field with fixed
    values, such as a union's discriminator, counts for more than the keys that fit.
    """

    def fit(record: RecordOf) -> tuple[int, int, int]:
        fields = {key: field for key in given if (field := record.field(key))}
        tags = [_is_its_tag(field, given[key]) for key, field in fields.items()]
        required = [each for each in record.fields.values() if each.is_required]
        missing = [each for each in required if each not in fields.values()]
        return tags.count(True) - tags.count(False), len(fields), -len(missing)

    choices = alternatives(shape)
    records = [each for each in choices if isinstance(each, RecordOf)]
    if any(isinstance(each, MapOf) for each in choices):
        records = [each for each in records if each.is_open or all(map(each.field, given))]
    return max(records, key=fit) if len(records) > 1 else next(iter(records), None)


def describe_shape(shape: Shape, _within: tuple[AliasOf, ...] = ()) -> str:
    """Describe a shape for people, like `list of text`."""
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


def _is_its_tag(field: RecordField, text: str | None) -> bool | None:
    """Whether the text is one of the field's fixed values. None if it takes others too."""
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
        model.model_rebuild()  # It names a class that was defined after it.
    fields = (RecordField(model, name, info) for name, info in model.model_fields.items())
    return {field.key: field for field in fields}


# MERGED stackwire.graph.written: Args as a graph file would hold them.


def as_written(value: object) -> Any:
    """Return what a graph file would hold for a value. A secret with no source stays as it is."""
    if isinstance(value, BaseModel):
        return _fields_as_written(value)
    if isinstance(value, dict):
        return {key: as_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_written(item) for item in value]
    if isinstance(value, Secret) and value.source:
        return {value.source.kind: value.source.name}
    return str(value) if isinstance(value, Path) else to_tree(value)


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
    """Whether it has one possible value, which tells its record from others in a union."""
    return isinstance(field.shape, FixedValues) and len(field.shape.values) == 1
