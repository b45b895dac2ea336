"""What the readers of all kinds of schema share: names, docs, and a unit's records."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast
from urllib.parse import unquote

from stackwire.catalogue.definitions import Definition, compact
from stackwire.generated.schema import FieldSchema, RecordSchema, Type

# MERGED stackwire_designer.adding.definitions: What the readers of all kinds of schema share: names, docs, and a unit's records.


_MAX_DOC_LENGTH = 2000
_MAX_SUMMARY_LENGTH = 160
_OTHER_LANGUAGES = re.compile(r'<span pulumi-lang-[^>]*?pulumi-lang-hcl="([^"]*)"[^>]*>.*?</span>')
_EXAMPLES = re.compile(r"(\{\{% examples %\}\}|## Example Usage|## Import).*", re.DOTALL)

FieldPath = tuple[str, ...]
"""The keys that lead to a field."""


class RecordCollector:
    """Collects the records of one unit. Equal ones are kept once: schemas repeat a great deal."""

    def __init__(self) -> None:
        self.records: dict[str, RecordSchema] = {}
        self._names: dict[bytes, str] = {}

    def add(
        self, path: FieldPath, fields: dict[str, FieldSchema], *, is_open: bool = False
    ) -> Type:
        """Return the type of the record at that path."""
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
        # The first few head the other parts of a unit's page.
        taken = {"Args", "Inputs", "Outputs", "Resource", *self.records}
        fresh = (name for name in names if name not in taken)
        return next(fresh, None) or f"{names[0]}{len(self.records)}"


def field_schema(kind: Type, doc: object = "", **traits: Any) -> FieldSchema:
    """Return a field with those of its traits that are set."""
    given = {"doc": " ".join(_clean_doc(doc).split()), **traits}
    kept = {name: value for name, value in given.items() if value}
    return cast(FieldSchema, {"type": kind, **kept})


def _union_of(members: Sequence[Type]) -> Type:
    """Return the type that takes what any member takes."""
    distinct = [each for index, each in enumerate(members) if each not in members[:index]]
    sorts = [each[0].replace("map", "record") for each in distinct if isinstance(each, list)]
    # A value could not be told to be one record, or one list, rather than another.
    is_vague = sorts.count("record") > 1 or sorts.count("list") > 1 or {"hint", "or"} & {*sorts}
    if is_vague or not distinct or "any" in distinct:
        return "any"
    return distinct[0] if len(distinct) == 1 else ["or", *distinct]


def words_in(name: str) -> list[str]:
    """Split a name in any style, like `HTTPRoute` or `s3_bucket`, into lower-case words."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[a-z0-9]+", spaced.lower())


def type_segment(words: Sequence[str]) -> str:
    """Return a part of a unit's type, which must begin with a letter."""
    joined = "-".join(words)
    return joined if joined[:1].isalpha() else f"x-{joined}".rstrip("-")


def _clean_doc(doc: object) -> str:
    text = _OTHER_LANGUAGES.sub(r"\1", _EXAMPLES.sub("", doc)) if isinstance(doc, str) else ""
    text = text.encode(errors="replace").decode().strip()
    return text if len(text) <= _MAX_DOC_LENGTH else f"{text[:_MAX_DOC_LENGTH]}…"


def _first_sentence(doc: str) -> str:
    sentence = re.split(r"(?<=\.)\s", " ".join(_clean_doc(doc).split()), maxsplit=1)[0]
    return (
        sentence if len(sentence) <= _MAX_SUMMARY_LENGTH else f"{sentence[:_MAX_SUMMARY_LENGTH]}…"
    )


def after_first_sentence(doc: object) -> str:
    """Return what a doc has beyond its first sentence, or all of it if that is cut short."""
    text = _clean_doc(doc)
    opening = r"\s+".join(map(re.escape, _first_sentence(text).split()))
    return re.sub(f"^{opening}", "", text).strip()


# MERGED stackwire_designer.adding.json_schemas: Reads JSON Schema, in the dialects of CRDs, of charts and of Pulumi's packages.
# MERGED
# MERGED What cannot be said in a record is left open, so nothing is refused that the source would take.


Schema = dict[str, Any]

_SCALARS = {"string": "text", "integer": "int", "number": "number", "boolean": "bool"}
_INFERRED = {str: "text", int: "number", float: "number", bool: "bool"}
_MAX_DEFAULT_LENGTH = 120


@dataclass(frozen=True)
class DefaultValue:
    """A value in a chart's `values.yaml`."""

    value: Any = None
    doc: str = ""
    children: dict[str, "DefaultValue"] = field(default_factory=dict)
    is_null: bool = False
    """It is named, and has no value. Most of those are texts, like a password."""

    def merged_over(self, other: "DefaultValue") -> "DefaultValue":
        """Return it with what it leaves unsaid taken from another, as Helm does for a subchart."""
        if not (isinstance(self.value, dict) and isinstance(other.value, dict)):
            return self
        merged = {
            name: own.merged_over(other.children.get(name, own))
            for name, own in self.children.items()
        }
        return replace(self, children=other.children | merged)


_NO_DEFAULT = DefaultValue()


class JsonSchemaReader:
    """Reads the parts of one document into one unit's records."""

    def __init__(
        self,
        root: Schema,
        collector: RecordCollector,
        *,
        is_open: bool = False,
        sends_defaults: bool = False,
    ) -> None:
        """`is_open` says that an object takes undeclared keys unless it says otherwise."""
        self._root = root
        self._collector = collector
        self._is_open = is_open
        self._sends_defaults = sends_defaults
        self._by_reference: dict[str, Type] = {}

    def type_of(
        self, given: object, path: FieldPath, chart_default: DefaultValue = _NO_DEFAULT
    ) -> Type:
        schema = _as_map(given)
        # An `allOf` may hold a reference, and so lead back to itself.
        reference = f"allOf {id(schema)}" if "allOf" in schema else schema.get("$ref")
        if not isinstance(reference, str) or chart_default.children:
            return self._type_of(self.flattened(schema), path, chart_default)
        if reference not in self._by_reference:
            self._by_reference[reference] = "any"  # Within itself.
            self._by_reference[reference] = self._type_of(self.flattened(schema), path, _NO_DEFAULT)
        return self._by_reference[reference]

    def fields_of(
        self, schema: Schema, path: FieldPath, chart_default: DefaultValue = _NO_DEFAULT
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

    def _type_of(self, schema: Schema, path: FieldPath, chart_default: DefaultValue) -> Type:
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
            return _union_of([self.type_of(each, path, chart_default) for each in members])
        if sorts:
            return _union_of(
                [self._of_json_type(str(each), schema, path, chart_default) for each in sorts]
            )
        if schema["properties"] or chart_default.children:
            return ["hint", self._of_json_type("object", schema, path, chart_default)]
        return ["hint", "text"] if chart_default.is_null else _inferred_type(chart_default.value)

    def _of_json_type(
        self, sort: str, schema: Schema, path: FieldPath, chart_default: DefaultValue
    ) -> Type:
        if sort == "array":
            items = None if "prefixItems" in schema else schema.get("items")
            return ["list", self.type_of(items, path)]
        if sort != "object":
            return _SCALARS.get(sort, "any")
        if fields := self.fields_of(schema, path, chart_default):
            return self._collector.add(path, fields, is_open=self.takes_other_keys(schema))
        entries = None if "patternProperties" in schema else schema.get("additionalProperties")
        return ["map", self.type_of(entries, path)]

    def _field(
        self, given: Schema, path: FieldPath, chart_default: DefaultValue, *, is_required: bool
    ) -> FieldSchema:
        kind = self.type_of(given, path, chart_default)
        schema = self.flattened(given)
        default = schema.get("default", schema.get("const") if self._sends_defaults else None)
        # Helm takes no notice of a schema's defaults.
        applied = chart_default.value if self._is_open else default
        doc = _clean_doc(schema.get("description") or chart_default.doc or schema.get("title"))
        if schema.get("deprecationMessage") or schema.get("deprecated"):
            doc = f"Deprecated. {doc}"
        is_nullable = schema.get("nullable") is True
        is_needed = is_required and applied is None and not is_nullable
        made = field_schema(
            kind,
            f"{doc} {_default_note(applied)}",
            required=is_needed or self._has_required_field_without_default(kind, chart_default),
            sensitive=schema.get("secret") is True,
            has_preset=chart_default.value is not None,
        )
        if self._sends_defaults and default is not None:
            made["default"] = default
        return made

    def _has_required_field_without_default(self, kind: Type, chart_default: DefaultValue) -> bool:
        """Whether it is a record that a chart always has, and that its presets do not complete."""
        if not (isinstance(chart_default.value, dict) and kind[0] == "record"):
            return False
        return any(
            each.get("required") for each in self._collector.records[kind[1]]["fields"].values()
        )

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
