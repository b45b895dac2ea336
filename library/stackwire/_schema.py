"""The graph file's JSON Schema, for editors. It admits every shorthand, and leaves the finer rules to `check`."""

from collections.abc import Iterable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from stackwire._describe import describe, fields_of
from stackwire._graph.model import FORMAT
from stackwire._secret import Secret
from stackwire._unit import Unit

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


def graph_schema(units: Iterable[type[Unit]]) -> Schema:
    definitions: dict[str, Schema] = {}
    by_type = {unit.unit_type: unit for unit in units}
    settings = {
        "args": {},
        "protect": {"type": "boolean"},
        "timeout": {"type": ["integer", "string"]},
    }
    choices = [
        {"const": name, "description": describe(unit)["doc"]} for name, unit in by_type.items()
    ]
    instance = _record({"unit": {"anyOf": choices}, "id": _TEXT, "inputs": {}, **settings}) | {
        "required": ["unit"]
    }
    instance["allOf"] = [
        {
            "if": {"properties": {"unit": {"const": name}}, "required": ["unit"]},
            "then": {"properties": {"args": _of(unit.Args, definitions), "inputs": _inputs(unit)}},
        }
        for name, unit in by_type.items()
    ]
    environment = _record({"backend": _TEXT, "instances": _map(_record(settings))})
    keys = {
        "format": {"const": FORMAT},
        "name": _TEXT,
        "backend": _TEXT,
        "modules": {"type": "array", "items": _TEXT},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Stackwire graph",
        **_record(keys | {"instances": _map(instance), "environments": _map(environment)}),
        "required": ["format", "name"],
        "patternProperties": {"^x-": {}},
        "definitions": definitions,
    }


def _record(properties: Schema) -> Schema:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def _map(values: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": values}


def _inputs(unit: type[Unit]) -> Schema:
    wires = {"type": ["string", "array", "object", "null"]}
    return _record(
        {
            port["name"]: wires | {"description": f"{port['type']}. {port['doc']}"}
            for port in describe(unit)["inputs"]
        }
    )


def _of(annotation: Any, definitions: dict[str, Schema]) -> Schema:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _of(members[0], definitions)
    if origin in (Union, UnionType):
        return {"anyOf": [_of(member, definitions) for member in members]}
    if origin is Literal:
        return {"enum": list(members)}
    if origin is list:
        return {"type": "array", "items": _of(members[0], definitions)}
    if origin is dict:
        return _map(_of(members[1], definitions))
    if annotation is Secret:
        return _record(dict.fromkeys(("secret", "env", "file"), _TEXT))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return _model(annotation, definitions)
    return {"type": _TYPES[annotation]} if annotation in _TYPES else {}


def _model(model: type[BaseModel], definitions: dict[str, Schema]) -> Schema:
    name = f"{model.__module__}.{model.__qualname__}"
    if name not in definitions:
        definitions[name] = {}  # It may contain itself.
        properties = {
            field["name"]: {
                "anyOf": [
                    _of(model.model_fields[field["name"]].annotation, definitions),
                    {"type": "null"},
                ],
                "description": field["doc"],
            }
            for field in fields_of(model)
        }
        definitions[name] = _record(properties)
        if any(
            each.info.mode != "after"
            for each in model.__pydantic_decorators__.model_validators.values()
        ):
            definitions[name]["type"] = ["object", "null", *_SCALAR]
    return {"$ref": f"#/definitions/{name}"}
