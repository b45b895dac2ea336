"""Converts schemas to the record types of a generated unit, with their names and documentation.

`JsonSchemaReader` reads the JSON Schema dialects of CRDs, Helm charts and Pulumi packages.
Constraints that a record cannot express are dropped, so a unit never rejects a valid value.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast
from urllib.parse import unquote

from stackwire.catalogue.definitions import Definition, compact
from stackwire.generated.schema import FieldSchema, RecordSchema, Type

_MAX_DOC_LENGTH = 2000
_MAX_SUMMARY_LENGTH = 160
_OTHER_LANGUAGES = re.compile(r'<span pulumi-lang-[^>]*?pulumi-lang-hcl="([^"]*)"[^>]*>.*?</span>')
_EXAMPLES = re.compile(r"(\{\{% examples %\}\}|## Example Usage|## Import).*", re.DOTALL)

FieldPath = tuple[str, ...]
"""The keys that lead from the root of a schema to a field."""

Schema = dict[str, Any]

_SCALARS = {"string": "text", "integer": "int", "number": "number", "boolean": "bool"}
_INFERRED = {str: "text", int: "number", float: "number", bool: "bool"}
_MAX_DEFAULT_LENGTH = 120


class RecordCollector:
    """Collects the record types (nested objects) of one unit, storing equal ones only once."""

    def __init__(self) -> None:
        self.records: dict[str, RecordSchema] = {}
        self._names: dict[bytes, str] = {}

    def add(
        self, path: FieldPath, fields: dict[str, FieldSchema], *, is_open: bool = False
    ) -> Type:
        """Add a record type, named after its path, and return a reference to it."""
        record: RecordSchema = {"fields": fields}
        if is_open:
            record["open"] = True
        content = compact(record)
        if content not in self._names:
            self._names[content] = self._fresh_name(path)
            self.records[self._names[content]] = record
        return ["record", self._names[content]]

    def definition(self, unit_type: str, kind: str, summary: str, /, **details: Any) -> Definition:
        body = {key: value for key, value in details.items() if value is not None}
        body["records"] = self.records
        return Definition(unit_type, kind, _first_sentence(summary), compact(body))

    def _fresh_name(self, path: FieldPath) -> str:
        steps = ["".join(map(str.capitalize, words_in(step))) for step in path]
        names = ["".join(steps[-length:]) or "Record" for length in range(1, len(steps) + 1)]
        # These four names are already headings on a unit's documentation page.
        taken = {"Args", "Inputs", "Outputs", "Resource", *self.records}
        fresh = (name for name in names if name not in taken)
        return next(fresh, None) or f"{names[0]}{len(self.records)}"


@dataclass(frozen=True)
class ChartDefault:
    """A default value from a Helm chart's `values.yaml`, with the comment that documents it."""

    value: Any = None
    doc: str = ""
    children: dict[str, "ChartDefault"] = field(default_factory=dict)
    is_null: bool = False
    """Whether the key's value is null in values.yaml. Most such values are strings."""

    def merged_over(self, other: "ChartDefault") -> "ChartDefault":
        """Return these defaults merged over `other`, as Helm merges a chart's over a subchart's."""
        if not (isinstance(self.value, dict) and isinstance(other.value, dict)):
            return self
        merged = {
            name: own.merged_over(other.children.get(name, own))
            for name, own in self.children.items()
        }
        return replace(self, children=other.children | merged)


_NO_DEFAULT = ChartDefault()


class JsonSchemaReader:
    """Converts the schemas in one JSON Schema document to the record types of one unit."""

    def __init__(
        self,
        root: Schema,
        collector: RecordCollector,
        *,
        is_open: bool = False,
        sends_defaults: bool = False,
    ) -> None:
        """With `is_open`, objects accept undeclared keys unless their schema forbids that."""
        self._root = root
        self._collector = collector
        self._is_open = is_open
        self._sends_defaults = sends_defaults
        self._by_reference: dict[str, Type] = {}

    def type_of(
        self, given: object, path: FieldPath, chart_default: ChartDefault = _NO_DEFAULT
    ) -> Type:
        schema = _as_map(given)
        # An `allOf` may contain a `$ref` to itself, so it is cached like a reference.
        reference = f"allOf {id(schema)}" if "allOf" in schema else schema.get("$ref")
        if not isinstance(reference, str) or chart_default.children:
            return self._type_of(self.flattened(schema), path, chart_default)
        if reference not in self._by_reference:
            self._by_reference[reference] = "any"  # Used by recursive references.
            self._by_reference[reference] = self._type_of(self.flattened(schema), path, _NO_DEFAULT)
        return self._by_reference[reference]

    def fields_of(
        self, schema: Schema, path: FieldPath, chart_default: ChartDefault = _NO_DEFAULT
    ) -> dict[str, FieldSchema]:
        properties = _as_map(schema.get("properties"))
        others = {} if "patternProperties" in schema else schema.get("additionalProperties")
        required = _as_list(schema.get("required"))
        return {
            key: self._field(
                _as_map(properties.get(key, others)),
                (*path, key),
                chart_default.children.get(key, _NO_DEFAULT),
                is_required=key in required,
            )
            for key in (*chart_default.children, *properties)
        }

    def flattened(self, schema: Schema, visited: tuple[str, ...] = ()) -> Schema:
        """Return a schema with its `$ref` target and its `allOf` members merged in."""
        parts = [self.flattened(_as_map(part), visited) for part in _as_list(schema.get("allOf"))]
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in visited:
            parts.append(self.flattened(self._target(reference), (*visited, reference)))
        merged: Schema = {}
        for part in (*parts, schema):
            properties = _as_map(merged.get("properties")) | _as_map(part.get("properties"))
            required = [*_as_list(merged.get("required")), *_as_list(part.get("required"))]
            merged |= part | {"properties": properties, "required": required}
        return merged

    def takes_other_keys(self, schema: Schema) -> bool:
        is_explicit = (
            schema.get("x-kubernetes-preserve-unknown-fields") or "patternProperties" in schema
        )
        is_embedded = schema.get("x-kubernetes-embedded-resource")
        others = schema.get("additionalProperties", self._is_open)
        return bool(is_explicit or is_embedded) or others is not False

    def _type_of(self, schema: Schema, path: FieldPath, chart_default: ChartDefault) -> Type:
        if schema.get("x-kubernetes-int-or-string"):
            return ["or", "int", "text"]
        if choices := _choices_in(schema):
            return ["enum", *choices]
        named = schema.get("type") or []
        json_types = [
            name for name in (named if isinstance(named, list) else [named]) if name != "null"
        ]
        members = _as_list(schema.get("oneOf") or schema.get("anyOf"))
        # Pulumi gives a union's most likely member as `type`, so the union takes priority there. In
        # a CRD, a union next to `type` only adds validation rules.
        if members and (self._sends_defaults or not (json_types or schema["properties"])):
            members = [member for member in members if _as_map(member).get("type") != "null"]
            return _union_of([self.type_of(member, path, chart_default) for member in members])
        if json_types:
            return _union_of(
                [
                    self._of_json_type(str(json_type), schema, path, chart_default)
                    for json_type in json_types
                ]
            )
        if schema["properties"] or chart_default.children:
            return ["hint", self._of_json_type("object", schema, path, chart_default)]
        return ["hint", "text"] if chart_default.is_null else _inferred_type(chart_default.value)

    def _of_json_type(
        self, json_type: str, schema: Schema, path: FieldPath, chart_default: ChartDefault
    ) -> Type:
        if json_type == "array":
            items = None if "prefixItems" in schema else schema.get("items")
            return ["list", self.type_of(items, path)]
        if json_type != "object":
            return _SCALARS.get(json_type, "any")
        if fields := self.fields_of(schema, path, chart_default):
            return self._collector.add(path, fields, is_open=self.takes_other_keys(schema))
        entries = None if "patternProperties" in schema else schema.get("additionalProperties")
        return ["map", self.type_of(entries, path)]

    def _field(
        self, given: Schema, path: FieldPath, chart_default: ChartDefault, *, is_required: bool
    ) -> FieldSchema:
        kind = self.type_of(given, path, chart_default)
        schema = self.flattened(given)
        default = schema.get("default", schema.get("const") if self._sends_defaults else None)
        # Helm ignores the defaults in a schema, and uses only values.yaml.
        applied = chart_default.value if self._is_open else default
        doc = _clean_doc(schema.get("description") or chart_default.doc or schema.get("title"))
        if schema.get("deprecationMessage") or schema.get("deprecated"):
            doc = f"Deprecated. {doc}"
        is_nullable = schema.get("nullable") is True
        is_needed = is_required and applied is None and not is_nullable
        result = field_schema(
            kind,
            f"{doc} {_default_note(applied)}",
            required=is_needed or self._has_required_field_without_default(kind, chart_default),
            sensitive=schema.get("secret") is True,
        )
        if self._sends_defaults and default is not None:
            result["default"] = default
        return result

    def _has_required_field_without_default(self, kind: Type, chart_default: ChartDefault) -> bool:
        """Return whether a map in a chart's values has a required field with no default value."""
        if not (isinstance(chart_default.value, dict) and kind[0] == "record"):
            return False
        return any(
            field.get("required") for field in self._collector.records[kind[1]]["fields"].values()
        )

    def _target(self, reference: str) -> Schema:
        """Return the target of a `$ref`, or an empty schema if it is in another document."""
        if reference.startswith("#/types/"):
            name = reference.removeprefix("#/types/")
            types = _as_map(self._root.get("types"))
            return _as_map(types.get(name) or types.get(unquote(name)))
        found: Any = self._root if reference.partition("/")[0] == "#" else {}
        for step in unquote(reference).split("/")[1:]:
            found = _as_map(found).get(step.replace("~1", "/").replace("~0", "~"))
        return _as_map(found)


def field_schema(kind: Type, doc: object = "", **traits: Any) -> FieldSchema:
    """Return a field's schema, leaving out traits that are false or empty."""
    given = {"doc": " ".join(_clean_doc(doc).split()), **traits}
    kept = {name: value for name, value in given.items() if value}
    return cast(FieldSchema, {"type": kind, **kept})


def words_in(name: str) -> list[str]:
    """Split a name in any style, like `HTTPRoute` or `s3_bucket`, into lower-case words."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[a-z0-9]+", spaced.lower())


def type_segment(words: Sequence[str]) -> str:
    """Join words into one segment of a unit type, adding `x-` unless it starts with a letter."""
    joined = "-".join(words)
    return joined if joined[:1].isalpha() else f"x-{joined}".rstrip("-")


def after_first_sentence(doc: object) -> str:
    """Return the part of a description that the one-sentence summary does not cover.

    If the first sentence is too long for the summary, that is the entire description.
    """
    text = _clean_doc(doc)
    opening = r"\s+".join(map(re.escape, _first_sentence(text).split()))
    return re.sub(f"^{opening}", "", text).strip()


def _union_of(members: Sequence[Type]) -> Type:
    """Return a type that accepts every value that any of the member types accepts."""
    distinct = [member for index, member in enumerate(members) if member not in members[:index]]
    kinds = [member[0].replace("map", "record") for member in distinct if isinstance(member, list)]
    # A union of several records or several lists is ambiguous, so it accepts anything.
    is_ambiguous = kinds.count("record") > 1 or kinds.count("list") > 1 or {"hint", "or"} & {*kinds}
    if is_ambiguous or not distinct or "any" in distinct:
        return "any"
    return distinct[0] if len(distinct) == 1 else ["or", *distinct]


def _clean_doc(doc: object) -> str:
    text = _OTHER_LANGUAGES.sub(r"\1", _EXAMPLES.sub("", doc)) if isinstance(doc, str) else ""
    text = text.encode(errors="replace").decode().strip()
    return text if len(text) <= _MAX_DOC_LENGTH else f"{text[:_MAX_DOC_LENGTH]}…"


def _first_sentence(doc: str) -> str:
    sentence = re.split(r"(?<=\.)\s", " ".join(_clean_doc(doc).split()), maxsplit=1)[0]
    return (
        sentence if len(sentence) <= _MAX_SUMMARY_LENGTH else f"{sentence[:_MAX_SUMMARY_LENGTH]}…"
    )


def _choices_in(schema: Schema) -> list[Any]:
    listed = [schema["const"]] if "const" in schema else _as_list(schema.get("enum"))
    # Pulumi wraps each enum value in a map with the key `value`.
    is_wrapped = schema.get("type") in list(_SCALARS)
    values = [_as_map(entry).get("value", entry) if is_wrapped else entry for entry in listed]
    choices = [value for value in values if value is not None]
    return choices if all(isinstance(choice, str | int | float) for choice in choices) else []


def _inferred_type(value: Any) -> Type:
    if isinstance(value, dict | list):
        return ["hint", ["map" if isinstance(value, dict) else "list", "any"]]
    return ["hint", _INFERRED[type(value)]] if type(value) in _INFERRED else "any"


def _default_note(value: Any) -> str:
    if isinstance(value, dict) or value in (None, "", []):
        return ""
    text = json.dumps(value, default=str, ensure_ascii=False)
    return f"(Default: {text})" if len(text) <= _MAX_DEFAULT_LENGTH else ""


def _as_map(value: object) -> Schema:
    return value if isinstance(value, dict) else {}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
