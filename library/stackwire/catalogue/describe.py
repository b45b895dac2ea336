"""Describes a unit for people, from its declaration."""

import inspect
from collections.abc import Iterator
from typing import Any, TypedDict

from pydantic import BaseModel

from stackwire.catalogue.shapes import (
    ListOf,
    MapOf,
    Named,
    OneOf,
    RecordField,
    RecordOf,
    Shape,
    in_words,
)
from stackwire.contract.model import Entity
from stackwire.contract.unit import Port, Unit

_RARELY_NEEDED = ("labels", "annotations", "patch")


class FieldDescription(TypedDict):
    name: str
    type: str
    required: bool
    default: Any
    doc: str


class UnitDescription(TypedDict):
    type: str
    category: str
    doc: str
    args: list[FieldDescription]
    inputs: list[FieldDescription]
    outputs: list[FieldDescription]
    records: dict[str, list[FieldDescription]]


def describe(unit: type[Unit]) -> UnitDescription:
    records = _records_within(RecordOf(unit.Args))
    return {
        "type": unit.unit_type,
        "category": unit.unit_category,
        "doc": inspect.cleandoc(unit.__doc__ or ""),
        "args": fields_of(unit.Args),
        "inputs": _ports(unit.Inputs, unit.input_ports),
        "outputs": _ports(unit.Outputs, unit.output_ports),
        "records": {record.model.__name__: fields_of(record.model) for record in records},
    }


def summary_of(doc: str) -> str:
    """Return the first paragraph of a docstring, on one line."""
    return " ".join(inspect.cleandoc(doc).partition("\n\n")[0].split())


def in_reading_order(record: RecordOf) -> list[RecordField]:
    """Return a record's fields as declared, but with those that few people need at the end."""
    return sorted(record.fields.values(), key=lambda field: field.key in _RARELY_NEEDED)


def fields_of(model: type[BaseModel]) -> list[FieldDescription]:
    return [
        {
            "name": field.key,
            "type": in_words(field.shape),
            "required": field.is_required,
            "default": field.default,
            "doc": field.doc,
        }
        for field in in_reading_order(RecordOf(model))
    ]


def _ports(model: type[BaseModel], ports: dict[str, Port]) -> list[FieldDescription]:
    fields = RecordOf(model).fields.values()
    docs = {field.name: field.doc for field in fields}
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


def _records_within(outermost: RecordOf) -> Iterator[RecordOf]:
    """Yield the records that are nested in this one at any depth, the nearest first."""
    seen: list[Shape] = [outermost]
    pending = _inner_shapes(outermost)
    while pending:
        shape = pending.pop(0)
        if shape in seen or (isinstance(shape, RecordOf) and issubclass(shape.model, Entity)):
            continue
        seen.append(shape)
        pending += _inner_shapes(shape)
        if isinstance(shape, RecordOf):
            yield shape


def _inner_shapes(shape: Shape) -> list[Shape]:
    match shape:
        case RecordOf():
            return [field.shape for field in shape.fields.values()]
        case OneOf(members):
            return list(members)
        case ListOf(inner) | MapOf(inner) | Named(target=inner):
            return [inner]
    return []
