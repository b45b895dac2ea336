"""The common schema format of generated units, and the conversion of values that follow it.

A generated unit's source is a provider, a CRD or a chart. Each source's schema is stored in
schemas/ in this format, so the format must stay compatible. A record is an object with named
fields. A type is one of `text`, `int`, `number`, `bool` and `any`, or a list:

    ["enum", VALUE...]    ["list", TYPE]    ["set", TYPE]    ["map", TYPE]    ["or", TYPE...]
    ["record", NAME]      ["hint", TYPE], which suggests TYPE but accepts any value
"""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NotRequired, Required, TypeAlias, TypedDict

from pydantic import BaseModel

from stackwire import Entity, Secret, when_known
from stackwire.catalogue.shapes import WRITTEN_NULL
from stackwire.values.tree import Tree, map_leaves

Type: TypeAlias = Any


class FieldSchema(TypedDict, total=False):
    type: Required[Type]
    doc: str
    required: bool
    read_only: bool
    """Whether the field appears only in the result, and cannot be set as an arg."""
    sensitive: bool
    sent_as: str
    """The field's name in Pulumi, if that differs from the field's key."""
    is_single: bool
    """Whether the field is a list of at most one item, which Pulumi takes without the list."""
    takes_one: bool
    """Whether the field is a list of blocks that also accepts a single block without the list."""
    default: Any
    """The value to send if the field is unset, as the provider expects its SDKs to do."""


class RecordSchema(TypedDict):
    fields: dict[str, FieldSchema]
    open: NotRequired[bool]


Records = Mapping[str, RecordSchema]


def python_name(key: str) -> str:
    """Return the attribute name for a schema key, prefixed with `field_` if the key is reserved."""
    is_taken = key.startswith("model_") and hasattr(Entity, key)
    is_reserved = key.startswith("_") or key in ("entity_type", "Config", "$type", "$stackwire")
    return f"field_{key}" if is_taken or is_reserved else key


def holds_secrets(field: FieldSchema, records: Records) -> bool:
    """Whether a field, or any field nested in it, is sensitive."""
    seen = set()
    pending = [field]
    while pending:
        inner = pending.pop()
        if inner.get("sensitive"):
            return True
        for name in _records_in(inner["type"]):
            if name not in seen:
                seen.add(name)
                pending += records[name]["fields"].values()
    return False


def source_fields(model: BaseModel) -> dict[str, FieldSchema]:
    """Return the model's fields that come from the provider's, CRD's or chart's schema."""
    fields: dict[str, FieldSchema] = getattr(model, "__fields_sent__", {})
    return fields


def to_source(value: Any, hide: Callable[[Any], Any] = lambda leaf: leaf) -> Tree:
    """Convert args to the plain values that the provider, CRD or chart expects.

    Unset fields are omitted. `hide` is applied to each scalar in a sensitive field.
    """
    if isinstance(value, dict):
        return {key: to_source(item, hide) for key, item in value.items()}
    if isinstance(value, list):
        return [to_source(item, hide) for item in value]
    if not isinstance(value, BaseModel):
        return value
    fields = dict(value.model_extra or {})
    for key, schema in source_fields(value).items():
        given = to_source(getattr(value, python_name(key)), hide)
        if schema.get("sensitive"):
            given = map_leaves(given, hide)
        if schema.get("takes_one") and given is not None:
            given = when_known(lambda blocks: blocks if type(blocks) is list else [blocks], given)
        if schema.get("is_single") and given is not None:
            given = when_known(lambda items: next(iter(items), None), given)
        given = schema.get("default") if given is None else given
        if given is not None:
            fields[schema.get("sent_as", key)] = None if given == WRITTEN_NULL else given
    return fields


def pulumi_field_names(value: Any) -> Iterator[tuple[str, str]]:
    """Yield `(Pulumi's name, schema key)` for each nested field whose two names differ."""
    if isinstance(value, BaseModel):
        for key, schema in source_fields(value).items():
            if "sent_as" in schema:
                yield schema["sent_as"], key
            yield from pulumi_field_names(getattr(value, python_name(key)))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from pulumi_field_names(item)


def from_source(schema: FieldSchema, records: Records, value: Any) -> Tree:
    """Convert a field's value from a provider to the schema's key names, with secrets marked."""
    if schema.get("is_single") and value is not None:
        value = [value]
    tree = _convert(schema["type"], records, value)
    return map_leaves(tree, _as_secret) if schema.get("sensitive") else tree


def _records_in(kind: Type) -> Iterator[str]:
    match kind:
        case ["record", name]:
            yield name
        case ["list" | "set" | "map" | "or" | "hint", *inner]:
            for member in inner:
                yield from _records_in(member)


def _convert(kind: Type, records: Records, value: Any) -> Tree:
    match kind, value:
        case ["record", name], dict():
            return {
                python_name(key): from_source(
                    schema, records, value.get(schema.get("sent_as", key))
                )
                for key, schema in records[name]["fields"].items()
            }
        case ["list" | "set", item], list():
            return [_convert(item, records, element) for element in value]
        case ["map", entry], dict():
            return {key: _convert(entry, records, element) for key, element in value.items()}
        case ["or", *members], dict() | list():
            containers = ("record", "map") if isinstance(value, dict) else ("list", "set")
            fitting = (member for member in members if member[0] in containers)
            return _convert(next(fitting, "any"), records, value)
    return map_leaves(value, _restore_int)


def _restore_int(leaf: Any) -> Any:
    # Pulumi carries every number as a float.
    return int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf


def _as_secret(leaf: Any) -> Any:
    if leaf is None or isinstance(leaf, Secret):
        return leaf
    return Secret(leaf if isinstance(leaf, str) else json.dumps(leaf))
