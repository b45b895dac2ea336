"""A generated unit's values on their way to its source, and back."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel

from stackwire import Secret, when_known
from stackwire.generated.records import FieldSchema, Records, Type, python_name
from stackwire.values.tree import Tree, map_leaves


def fields_sent(model: BaseModel) -> dict[str, FieldSchema]:
    """Return those of a model's fields that come from its source."""
    fields: dict[str, FieldSchema] = getattr(model, "__fields_sent__", {})
    return fields


def sent(value: Any, hide: Callable[[Any], Any] = lambda leaf: leaf) -> Tree:
    """Return args as their source takes them. What is not given is left out.

    Each single value in a sensitive field goes through `hide`.
    """
    if isinstance(value, dict):
        return {key: sent(item, hide) for key, item in value.items()}
    if isinstance(value, list):
        return [sent(item, hide) for item in value]
    if not isinstance(value, BaseModel):
        return value
    fields = dict(value.model_extra or {})
    for key, schema in fields_sent(value).items():
        given = sent(getattr(value, python_name(key)), hide)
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


def spelling_in(value: Any) -> Iterator[tuple[str, str]]:
    """Yield the name that Pulumi has for each field of these args' records, with its key."""
    if isinstance(value, BaseModel):
        for key, schema in fields_sent(value).items():
            if "sent_as" in schema:
                yield schema["sent_as"], key
            yield from spelling_in(getattr(value, python_name(key)))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from spelling_in(item)


def received(schema: FieldSchema, records: Records, value: Any) -> Tree:
    """Return what a provider has said of a field, spelt as its args are and with secrets marked."""
    if schema.get("is_single") and value is not None:
        value = [value]
    tree = _converted(schema["type"], records, value)
    return map_leaves(tree, _as_secret) if schema.get("sensitive") else tree


def _converted(kind: Type, records: Records, value: Any) -> Tree:
    match kind, value:
        case ["record", name], dict():
            return {
                python_name(key): received(each, records, value.get(each.get("sent_as", key)))
                for key, each in records[name]["fields"].items()
            }
        case ["list" | "set", item], list():
            return [_converted(item, records, each) for each in value]
        case ["map", entry], dict():
            return {key: _converted(entry, records, each) for key, each in value.items()}
        case ["or", *members], dict() | list():
            sorts = ("record", "map") if isinstance(value, dict) else ("list", "set")
            fitting = (each for each in members if each[0] in sorts)
            return _converted(next(fitting, "any"), records, value)
    return map_leaves(value, _whole_if_so)


def _whole_if_so(leaf: Any) -> Any:
    # Pulumi carries every number as a float.
    return int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf


def _as_secret(leaf: Any) -> Any:
    if leaf is None or isinstance(leaf, Secret):
        return leaf
    return Secret(leaf if isinstance(leaf, str) else json.dumps(leaf))
