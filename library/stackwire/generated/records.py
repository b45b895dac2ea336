"""The one form in which every source's schema is kept. It is a part of the schema files' format.

A type is one of `text`, `int`, `number`, `bool` and `any`, or a list:

    ["enum", VALUE...]    ["list", TYPE]    ["set", TYPE]    ["map", TYPE]    ["or", TYPE...]
    ["record", NAME]      ["hint", TYPE], which is usual there and refuses nothing
"""

from collections.abc import Iterator, Mapping
from typing import Any, NotRequired, Required, TypeAlias, TypedDict

from stackwire import Entity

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
