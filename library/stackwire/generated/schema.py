"""The one form in which every source's schema is kept. It is a part of the schema files' format."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NotRequired, Required, TypeAlias, TypedDict

from pydantic import BaseModel

from stackwire import Entity, Secret, when_known
from stackwire.values.tree import Tree, map_leaves

# MERGED stackwire.generated.records: The one form in which every source's schema is kept. It is a part of the schema files' format.
# MERGED
# MERGED A type is one of `text`, `int`, `number`, `bool` and `any`, or a list:
# MERGED
# MERGED     ["enum", VALUE...]    ["list", TYPE]    ["set", TYPE]    ["map", TYPE]    ["or", TYPE...]
# MERGED     ["record", NAME]      ["hint", TYPE], which is usual there and refuses nothing


Type: TypeAlias = Any


class FieldSchema(TypedDict, total=False):
    type: Required[Type]
    doc: str
    required: bool
    read_only: bool
    """It is in the result, and is no arg."""
    sensitive: bool
    sent_as: str
    """What Pulumi calls it, if not its key."""
    is_single: bool
    """A list of one item, for which Pulumi takes the item alone."""
    takes_one: bool
    """A list of blocks, of which one may also be written alone."""
    default: Any
    """Sent where it is not given, because the provider leaves that to its SDKs."""
    has_preset: bool
    """A chart has a value for it, which a null is meant to remove."""


class RecordSchema(TypedDict):
    fields: dict[str, FieldSchema]
    open: NotRequired[bool]


Records = Mapping[str, RecordSchema]


def python_name(key: str) -> str:
    """Return a field's name in its model: its key, unless pydantic or Stackwire needs that."""
    is_taken = key.startswith("model_") and hasattr(Entity, key)
    is_reserved = key.startswith("_") or key in ("entity_type", "Config", "$type", "$stackwire")
    return f"field_{key}" if is_taken or is_reserved else key


def holds_secrets(field: FieldSchema, records: Records) -> bool:
    """Whether a field is sensitive, or has a part that is."""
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


def _records_in(kind: Type) -> Iterator[str]:
    match kind:
        case ["record", name]:
            yield name
        case ["list" | "set" | "map" | "or" | "hint", *inner]:
            for each in inner:
                yield from _records_in(each)


# MERGED stackwire.generated.values: A generated unit's values on their way to its source, and back.


def source_fields(model: BaseModel) -> dict[str, FieldSchema]:
    """Return those of a model's fields that come from its source."""
    fields: dict[str, FieldSchema] = getattr(model, "__fields_sent__", {})
    return fields


def to_source(value: Any, hide: Callable[[Any], Any] = lambda leaf: leaf) -> Tree:
    """Return args as their source takes them. What is not given is left out.

    Each single value in a sensitive field goes through `hide`.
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
            fields[schema.get("sent_as", key)] = given
    return fields


def pulumi_field_names(value: Any) -> Iterator[tuple[str, str]]:
    """Yield the name that Pulumi has for each field of these args' records, with its key."""
    if isinstance(value, BaseModel):
        for key, schema in source_fields(value).items():
            if "sent_as" in schema:
                yield schema["sent_as"], key
            yield from pulumi_field_names(getattr(value, python_name(key)))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from pulumi_field_names(item)


def from_source(schema: FieldSchema, records: Records, value: Any) -> Tree:
    """Return what a provider has said of a field, spelt as its args are and with secrets marked."""
    if schema.get("is_single") and value is not None:
        value = [value]
    tree = _convert(schema["type"], records, value)
    return map_leaves(tree, _as_secret) if schema.get("sensitive") else tree


def _convert(kind: Type, records: Records, value: Any) -> Tree:
    match kind, value:
        case ["record", name], dict():
            return {
                python_name(key): from_source(each, records, value.get(each.get("sent_as", key)))
                for key, each in records[name]["fields"].items()
            }
        case ["list" | "set", item], list():
            return [_convert(item, records, each) for each in value]
        case ["map", entry], dict():
            return {key: _convert(entry, records, each) for key, each in value.items()}
        case ["or", *members], dict() | list():
            sorts = ("record", "map") if isinstance(value, dict) else ("list", "set")
            fitting = (each for each in members if each[0] in sorts)
            return _convert(next(fitting, "any"), records, value)
    return map_leaves(value, _restore_int)


def _restore_int(leaf: Any) -> Any:
    # Pulumi carries every number as a float.
    return int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf


def _as_secret(leaf: Any) -> Any:
    if leaf is None or isinstance(leaf, Secret):
        return leaf
    return Secret(leaf if isinstance(leaf, str) else json.dumps(leaf))
