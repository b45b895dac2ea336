"""Generates the JSON Schema of graph files, for completion and validation in editors.

The schema accepts every shorthand, and leaves the finer rules to `stackwire check`.
"""

from collections.abc import Iterable
from inspect import cleandoc
from pathlib import Path
from types import NoneType
from typing import Any

from stackwire.catalogue.catalogue import in_reading_order
from stackwire.catalogue.shapes import (
    SECRET,
    SECRET_KEYS,
    AliasOf,
    FixedValues,
    ListOf,
    MapOf,
    OneOf,
    RecordOf,
    Shape,
    SingleValue,
)
from stackwire.contract.modules import plain_name
from stackwire.contract.unit import Unit
from stackwire.graph.model import FORMAT
from stackwire.graph.read.settings import DEFAULTS_KEYS, ImportSettings
from stackwire.graph.read.source import UnitSource

Schema = dict[str, Any]

_SCALAR = ["string", "number", "boolean"]
# Numbers may be quoted, and durations have units.
_TYPES: dict[Any, Any] = {
    str: _SCALAR,
    Path: _SCALAR,
    int: ["integer", "string"],
    float: ["number", "string"],
    bool: ["boolean", "string"],
    NoneType: "null",
}
_TEXT = {"type": "string"}
_ANY: Schema = {}
_EXPRESSION = {"type": "string", "pattern": r"\$\{\{"}


def graph_schema(units: Iterable[type[Unit]], only_named: Iterable[str] = ()) -> Schema:
    """Return the JSON Schema of a graph file that uses these units.

    The unit types in `only_named` are accepted too, with any args.
    """
    definitions: dict[str, Schema] = {"expression": _EXPRESSION}
    instance = _instance({unit.unit_type: unit for unit in units}, definitions)
    instance["properties"]["unit"]["anyOf"] += [{"const": name} for name in only_named]
    source = _record(dict.fromkeys(ImportSettings.model_fields, _TEXT))
    sections = {
        "backend": _TEXT,
        "vars": _map({}),
        "defaults": _record({key: instance["properties"][key] for key in DEFAULTS_KEYS}),
        "imports": _map(source),
        "exports": _map({"type": ["string", "null"]}),
        "export_to": _or_expression({"type": "array", "items": _TEXT}),
    }
    # An override may be partial and may hold nulls, so only its keys are validated.
    override = _record(dict.fromkeys(instance["properties"], _ANY))
    disposable = {"type": ["boolean", "null"]}
    environment = _record(
        sections | {"extends": _TEXT, "disposable": disposable, "instances": _map(override)}
    )
    keys = {
        "format": {"enum": list(range(1, FORMAT + 1))},
        "name": _TEXT,
        "modules": {"type": "array", "items": _TEXT},
        "units": _map(_TEXT),
        "sources": _map(_record(dict.fromkeys(UnitSource.model_fields, _ANY))),
        "instances": _map(instance),
        "environments": _map(environment),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Stackwire graph",
        **_record(keys | sections),
        "required": ["format", "name"],
        "patternProperties": {"^x-": {}},
        "definitions": definitions,
    }


def _instance(units: dict[str, type[Unit]], definitions: dict[str, Schema]) -> Schema:
    choices = [
        {"const": name, "description": cleandoc(unit.__doc__ or "")} for name, unit in units.items()
    ]
    switch = _or_expression({"type": "boolean"})
    keys = {
        "unit": {"anyOf": choices},
        "id": _TEXT,
        "inputs": _ANY,
        "args": _ANY,
        "protect": switch,
        "timeout": {"type": ["integer", "string"]},
        "enabled": switch,
        "for_each": _or_expression({"type": ["object", "array"]}),
    }
    by_unit = [
        {
            "if": {"properties": {"unit": {"const": name}}, "required": ["unit"]},
            "then": {
                "properties": {
                    "args": _of(RecordOf(unit.Args), definitions),
                    "inputs": _inputs(unit),
                }
            },
        }
        for name, unit in units.items()
    ]
    return _record(keys) | {"required": ["unit"], "allOf": by_unit}


def _or_expression(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"$ref": "#/definitions/expression"}]}


def _record(properties: Schema) -> Schema:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def _map(values: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": values}


def _inputs(unit: type[Unit]) -> Schema:
    wires = {"type": ["string", "array", "object", "null"]}
    docs = {field.name: field.doc for field in RecordOf(unit.Inputs).fields.values()}
    ports = {
        name: wires | {"description": f"{port}. {docs[name]}"}
        for name, port in unit.input_ports.items()
    }
    return _record(
        {"after": wires | {"description": "The instances that must run before this one."}} | ports
    )


def _of(shape: Shape, definitions: dict[str, Schema]) -> Schema:
    schema = _written_out(shape, definitions)
    takes_any_text = isinstance(shape, OneOf) or "string" in schema.get("type", ())
    return schema if takes_any_text or not schema else _or_expression(schema)


def _written_out(shape: Shape, definitions: dict[str, Schema]) -> Schema:
    match shape:
        case SingleValue() if shape == SECRET:
            return _record(dict.fromkeys(SECRET_KEYS, _TEXT))
        case SingleValue():
            return {"type": _TYPES[shape.type]} if shape.type in _TYPES else {}
        case FixedValues(values):
            return {"enum": list(values)}
        case ListOf(item):
            return {"type": "array", "items": _of(item, definitions)}
        case MapOf(value):
            return _map(_of(value, definitions))
        case OneOf(members):
            return {"anyOf": [_of(member, definitions) for member in members]}
        case AliasOf() | RecordOf():
            return _reference(shape, definitions)


def _reference(shape: AliasOf | RecordOf, definitions: dict[str, Schema]) -> Schema:
    """Return a `$ref` to the shape's schema, and define it once, since it may be recursive."""
    if isinstance(shape, AliasOf):
        name = f"{plain_name(shape.alias.__module__)}.{shape.name}"
    else:
        name = f"{plain_name(shape.model.__module__)}.{shape.model.__qualname__}"
    if name not in definitions:
        definitions[name] = {}
        if isinstance(shape, AliasOf):
            definitions[name] = _of(shape.target, definitions)
        else:
            definitions[name] = _declared(shape, definitions)
    return {"$ref": f"#/definitions/{name}"}


def _declared(record: RecordOf, definitions: dict[str, Schema]) -> Schema:
    properties = {
        field.key: {
            "anyOf": [_of(field.shape, definitions), {"type": "null"}],
            "description": field.doc,
        }
        for field in in_reading_order(record)
    }
    schema = _record(properties) | {"additionalProperties": record.is_open}
    if record.has_shorthand:
        schema["type"] = ["object", "null", *_SCALAR]
    return schema
