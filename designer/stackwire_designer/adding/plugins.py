"""The units of a native Pulumi provider, whose fields keep the names that its schema has."""

from collections.abc import Collection, Iterator
from dataclasses import asdict
from typing import Any

from stackwire import Invalid, Provider, suggest
from stackwire.catalogue.references import Definition
from stackwire_designer.adding.definitions import (
    RecordBook,
    field_schema,
    rest_of,
    type_word,
    words_in,
)
from stackwire_designer.adding.json_schemas import JsonSchemaReader, Schema


def plugin_units(
    provider: Provider, schema: Schema, prefix: str, only: Collection[str]
) -> Iterator[Definition]:
    resources = {
        token: each
        for token, each in schema.get("resources", {}).items()
        # A component's children are out of a claim's sight, and an overlay exists in SDKs alone.
        if not (each.get("isComponent") or each.get("isOverlay"))
    }
    # Lookups run in every command, so only functions that promise to read become units.
    functions = {
        token: each
        for token, each in schema.get("functions", {}).items()
        if token.rpartition(":")[2].startswith(("get", "list")) and "outputs" in each
    }
    types = _types(resources, prefix) | _types(functions, f"{prefix}.data")
    names = {token: (token, each.removeprefix(f"{prefix}.")) for token, each in types.items()}
    known = {name for both in names.values() for name in both}
    for name in sorted(set(only) - known):
        raise Invalid(f"{provider} has no {name!r}", suggest(name, known))
    yield _settings(provider, schema, prefix)
    for token, unit_type in types.items():
        if not only or not set(only).isdisjoint(names[token]):
            entry = resources.get(token) or functions.get(token, {})
            yield _unit(provider, schema, unit_type, token, entry, is_lookup=token in functions)


def _types(tokens: Collection[str], prefix: str) -> dict[str, str]:
    """Name each token's unit: `aws:s3/bucket:Bucket` is `s3-bucket`."""
    types: dict[str, str] = {}
    for token in sorted(tokens):
        package, module, name = token.split(":")
        own = words_in(name.removeprefix("get"))
        if own[:1] == [package] and own[1:]:
            own = own[1:]
        folders = [
            each for each in module.split("/") if each.lower() not in ("index", name.lower())
        ]
        word = type_word([*words_in(" ".join(folders)), *own])
        while f"{prefix}.{word}" in types.values() or word == "provider":
            word = f"{package}-{word}"
        types[token] = f"{prefix}.{word}"
    return types


def _settings(provider: Provider, schema: Schema, prefix: str) -> Definition:
    book = RecordBook()
    properties = schema.get("provider", {}).get("inputProperties")
    given = {"properties": properties or schema.get("config", {}).get("variables")}
    fields = JsonSchemaReader(schema, book, sends_defaults=True).fields_of(given, ())
    return settings_definition(provider, prefix, book, fields)


def settings_definition(
    provider: Provider, prefix: str, book: RecordBook, fields: Any
) -> Definition:
    for each in fields.values():
        each.pop("required", None)  # A provider may find any of them in the environment.
    return book.definition(
        f"{prefix}.provider",
        "provider",
        f"Where {provider.name} works, and as whom.",
        doc="Wire it to the input `provider` of that provider's units.",
        provider=asdict(provider),
        args=book.add(("settings",), fields)[1],
    )


def _unit(
    provider: Provider,
    schema: Schema,
    unit_type: str,
    token: str,
    entry: Schema,
    *,
    is_lookup: bool,
) -> Definition:
    book = RecordBook()
    reader = JsonSchemaReader(schema, book, sends_defaults=True)
    inputs = {"properties": entry.get("inputProperties"), "required": entry.get("requiredInputs")}
    args = reader.fields_of(entry.get("inputs", {}) if is_lookup else inputs, ())
    result = reader.fields_of(reader.flattened(entry["outputs"] if is_lookup else entry), ())
    if not is_lookup:
        result["id"] = field_schema("text", "What the provider knows it by.")
    name = token.rpartition(":")[2]
    return book.definition(
        unit_type,
        "data" if is_lookup else "resource",
        entry.get("description") or f"{token}, of the provider {provider.name}.",
        doc=rest_of(entry.get("description")),
        provider=asdict(provider),
        token=token,
        name=name,
        args=book.add((name, "inputs"), args)[1],
        result=book.add((name,), result)[1],
    )
