"""Describes a unit for people, from its declaration."""

import ast
import inspect
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypedDict, Union, get_args, get_origin

from pydantic import BaseModel

from stackwire._model import Duration, Entity
from stackwire._secret import Secret
from stackwire._tree import to_tree
from stackwire._unit import Port, Unit

_RARELY_NEEDED = ("labels", "annotations", "patch")
_WORDS = {
    str: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    Path: "path",
    Secret: "secret",
}


class FieldDescription(TypedDict):
    name: str
    type: str
    required: bool
    default: Any
    doc: str


class UnitDescription(TypedDict):
    type: str
    doc: str
    args: list[FieldDescription]
    inputs: list[FieldDescription]
    outputs: list[FieldDescription]
    records: dict[str, list[FieldDescription]]


def describe(unit: type[Unit]) -> UnitDescription:
    return {
        "type": unit.unit_type,
        "doc": inspect.cleandoc(unit.__doc__ or ""),
        "args": fields_of(unit.Args),
        "inputs": _ports(unit.Inputs, unit.input_ports),
        "outputs": _ports(unit.Outputs, unit.output_ports),
        "records": {record.__name__: fields_of(record) for record in _records(unit.Args)},
    }


def fields_of(model: type[BaseModel]) -> list[FieldDescription]:
    docs = _field_docs(model)
    return [
        {
            "name": name,
            "type": type_in_words(field.rebuild_annotation()),
            "required": field.is_required(),
            "default": None
            if field.is_required()
            else _default(field.get_default(call_default_factory=True)),
            "doc": field.description or docs.get(name, ""),
        }
        for name, field in sorted(
            model.model_fields.items(), key=lambda item: item[0] in _RARELY_NEEDED
        )
    ]


def _default(value: object) -> Any:
    if isinstance(value, BaseModel):
        return {}
    return str(value) if isinstance(value, Path) else to_tree(value)


def _ports(model: type[BaseModel], ports: dict[str, Port]) -> list[FieldDescription]:
    docs = _field_docs(model)
    return [
        {
            "name": name,
            "type": str(port),
            "required": port.required,
            "default": None,
            "doc": docs.get(name, ""),
        }
        for name, port in ports.items()
    ]


def _records(model: type[BaseModel]) -> Iterator[type[BaseModel]]:
    """The models nested in this one, at any depth."""
    seen = {model}
    pending: list[Any] = [field.annotation for field in model.model_fields.values()]
    while pending:
        annotation = pending.pop(0)
        pending += get_args(annotation)
        is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        if is_model and annotation not in seen and not issubclass(annotation, Entity):
            seen.add(annotation)
            pending += [field.annotation for field in annotation.model_fields.values()]
            yield annotation


def type_in_words(annotation: Any) -> str:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return "duration" if get_args(Duration)[-1] in members else type_in_words(members[0])
    if origin is Literal:
        return " or ".join(map(str, members))
    if origin in (Union, UnionType):
        return " or ".join(
            dict.fromkeys(type_in_words(member) for member in members if member is not NoneType)
        )
    if origin in (list, dict):
        return f"{'list' if origin is list else 'map'} of {type_in_words(members[-1])}"
    if annotation is Any:
        return "anything"
    return _WORDS.get(annotation) or getattr(annotation, "entity_type", None) or annotation.__name__


@cache
def _field_docs(model: type[BaseModel]) -> dict[str, str]:
    # Pydantic can do this too, but it would parse the source at every import.
    docs = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        try:
            [definition] = ast.parse(dedent(inspect.getsource(base))).body
        except (OSError, TypeError):
            continue
        for pair in pairwise(getattr(definition, "body", [])):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(
                    value=ast.Constant(value=str(doc))
                ):
                    docs[name] = " ".join(doc.split())
    return docs
