"""Reads JSON Schema, in the dialects of CRDs, of charts and of Pulumi's packages.

What cannot be said in a record is left open, so nothing is refused that the source would take.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from stackwire.generated.records import FieldSchema, Type
from stackwire_designer.adding.definitions import Keys, RecordBook, field_schema, one_of, tidy_doc

Schema = dict[str, Any]

_SCALARS = {"string": "text", "integer": "int", "number": "number", "boolean": "bool"}
_INFERRED = {str: "text", int: "number", float: "number", bool: "bool"}
_LONGEST_DEFAULT = 120


@dataclass(frozen=True)
class Preset:
    """A value in a chart's `values.yaml`."""

    value: Any = None
    doc: str = ""
    children: dict[str, "Preset"] = field(default_factory=dict)
    is_null: bool = False
    """It is named, and has no value. Most of those are texts, like a password."""

    def over(self, other: "Preset") -> "Preset":
        """Return it with what it leaves unsaid taken from another, as Helm does for a subchart."""
        if not (isinstance(self.value, dict) and isinstance(other.value, dict)):
            return self
        merged = {
            name: own.over(other.children.get(name, own)) for name, own in self.children.items()
        }
        return replace(self, children=other.children | merged)


_NONE = Preset()


class JsonSchemaReader:
    """Reads the parts of one document into one unit's records."""

    def __init__(
        self, root: Schema, book: RecordBook, *, is_open: bool = False, sends_defaults: bool = False
    ) -> None:
        """`is_open` says that an object takes undeclared keys unless it says otherwise."""
        self._root = root
        self._book = book
        self._is_open = is_open
        self._sends_defaults = sends_defaults
        self._by_reference: dict[str, Type] = {}

    def type_of(self, given: object, path: Keys, preset: Preset = _NONE) -> Type:
        schema = _as_map(given)
        # An `allOf` may hold a reference, and so lead back to itself.
        reference = f"allOf {id(schema)}" if "allOf" in schema else schema.get("$ref")
        if not isinstance(reference, str) or preset.children:
            return self._type_of(self.flattened(schema), path, preset)
        if reference not in self._by_reference:
            self._by_reference[reference] = "any"  # Within itself.
            self._by_reference[reference] = self._type_of(self.flattened(schema), path, _NONE)
        return self._by_reference[reference]

    def fields_of(
        self, schema: Schema, path: Keys, preset: Preset = _NONE
    ) -> dict[str, FieldSchema]:
        properties = _as_map(schema.get("properties"))
        others = {} if "patternProperties" in schema else schema.get("additionalProperties")
        required = _as_list(schema.get("required"))
        return {
            key: self._field(
                _as_map(properties.get(key, others)),
                (*path, key),
                preset.children.get(key, _NONE),
                is_required=key in required,
            )
            for key in (*preset.children, *properties)
        }

    def flattened(self, schema: Schema, within: tuple[str, ...] = ()) -> Schema:
        """Return a schema with what it refers to, and all that it must also be, laid into it."""
        parts = [self.flattened(_as_map(each), within) for each in _as_list(schema.get("allOf"))]
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in within:
            parts.append(self.flattened(self._target(reference), (*within, reference)))
        whole: Schema = {}
        for part in (*parts, schema):
            properties = _as_map(whole.get("properties")) | _as_map(part.get("properties"))
            required = [*_as_list(whole.get("required")), *_as_list(part.get("required"))]
            whole |= part | {"properties": properties, "required": required}
        return whole

    def takes_other_keys(self, schema: Schema) -> bool:
        is_said = (
            schema.get("x-kubernetes-preserve-unknown-fields") or "patternProperties" in schema
        )
        is_embedded = schema.get("x-kubernetes-embedded-resource")
        others = schema.get("additionalProperties", self._is_open)
        return bool(is_said or is_embedded) or others is not False

    def _type_of(self, schema: Schema, path: Keys, preset: Preset) -> Type:
        if schema.get("x-kubernetes-int-or-string"):
            return ["or", "int", "text"]
        if choices := _choices_in(schema):
            return ["enum", *choices]
        named = schema.get("type") or []
        sorts = [each for each in (named if isinstance(named, list) else [named]) if each != "null"]
        members = _as_list(schema.get("oneOf") or schema.get("anyOf"))
        # Pulumi names the likeliest member beside a union. For a CRD, a union only adds rules.
        if members and (self._sends_defaults or not (sorts or schema["properties"])):
            members = [each for each in members if _as_map(each).get("type") != "null"]
            return one_of([self.type_of(each, path, preset) for each in members])
        if sorts:
            return one_of([self._of_sort(str(each), schema, path, preset) for each in sorts])
        if schema["properties"] or preset.children:
            return ["hint", self._of_sort("object", schema, path, preset)]
        return ["hint", "text"] if preset.is_null else _inferred(preset.value)

    def _of_sort(self, sort: str, schema: Schema, path: Keys, preset: Preset) -> Type:
        if sort == "array":
            items = None if "prefixItems" in schema else schema.get("items")
            return ["list", self.type_of(items, path)]
        if sort != "object":
            return _SCALARS.get(sort, "any")
        if fields := self.fields_of(schema, path, preset):
            return self._book.add(path, fields, is_open=self.takes_other_keys(schema))
        entries = None if "patternProperties" in schema else schema.get("additionalProperties")
        return ["map", self.type_of(entries, path)]

    def _field(
        self, given: Schema, path: Keys, preset: Preset, *, is_required: bool
    ) -> FieldSchema:
        kind = self.type_of(given, path, preset)
        schema = self.flattened(given)
        default = schema.get("default", schema.get("const") if self._sends_defaults else None)
        # Helm takes no notice of a schema's defaults.
        applied = preset.value if self._is_open else default
        doc = tidy_doc(schema.get("description") or preset.doc or schema.get("title"))
        if schema.get("deprecationMessage") or schema.get("deprecated"):
            doc = f"Deprecated. {doc}"
        is_nullable = schema.get("nullable") is True
        is_needed = is_required and applied is None and not is_nullable
        made = field_schema(
            kind,
            f"{doc} {_default_in_words(applied)}",
            required=is_needed or self._lacks_a_value(kind, preset),
            sensitive=schema.get("secret") is True,
            has_preset=preset.value is not None,
        )
        if self._sends_defaults and default is not None:
            made["default"] = default
        return made

    def _lacks_a_value(self, kind: Type, preset: Preset) -> bool:
        """Whether it is a record that a chart always has, and that its presets do not complete."""
        if not (isinstance(preset.value, dict) and kind[0] == "record"):
            return False
        return any(each.get("required") for each in self._book.records[kind[1]]["fields"].values())

    def _target(self, reference: str) -> Schema:
        """Return the part of the document that is referred to. Of another, nothing is known."""
        if reference.startswith("#/types/"):
            name = reference.removeprefix("#/types/")
            types = _as_map(self._root.get("types"))
            return _as_map(types.get(name) or types.get(unquote(name)))
        found: Any = self._root if reference.partition("/")[0] == "#" else {}
        for step in unquote(reference).split("/")[1:]:
            found = _as_map(found).get(step.replace("~1", "/").replace("~0", "~"))
        return _as_map(found)


def _choices_in(schema: Schema) -> list[Any]:
    listed = [schema["const"]] if "const" in schema else _as_list(schema.get("enum"))
    # Pulumi wraps each of its own in a map.
    is_wrapped = schema.get("type") in list(_SCALARS)
    values = [_as_map(each).get("value", each) if is_wrapped else each for each in listed]
    choices = [each for each in values if each is not None]
    return choices if all(isinstance(each, str | int | float) for each in choices) else []


def _inferred(value: Any) -> Type:
    if isinstance(value, dict | list):
        return ["hint", ["map" if isinstance(value, dict) else "list", "any"]]
    return ["hint", _INFERRED[type(value)]] if type(value) in _INFERRED else "any"


def _default_in_words(value: Any) -> str:
    if isinstance(value, dict) or value in (None, "", []):
        return ""
    text = json.dumps(value, default=str, ensure_ascii=False)
    return f"(Default: {text})" if len(text) <= _LONGEST_DEFAULT else ""


def _as_map(value: object) -> Schema:
    return value if isinstance(value, dict) else {}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
