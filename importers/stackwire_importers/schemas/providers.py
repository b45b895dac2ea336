"""Generates units from Terraform, OpenTofu and native Pulumi providers.

Fields keep the names that the provider's own documentation uses. For a Terraform provider, the
types come from its own schema, and Pulumi's bridged schema supplies the descriptions and the names
to send to Pulumi.
"""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from typing import Any
from urllib.parse import unquote

from stackwire import Invalid, Provider, suggest
from stackwire.catalogue.definitions import Definition
from stackwire.generated.schema import FieldSchema, Type
from stackwire_engine.inspect.provider_schemas import ProviderSchema
from stackwire_importers.schemas.records import (
    FieldPath,
    JsonSchemaReader,
    RecordCollector,
    Schema,
    after_first_sentence,
    field_schema,
    type_segment,
    words_in,
)

# The type codes that Pulumi's Terraform bridge uses.
_SCALARS = {1: "bool", 2: "int", 3: "number", 4: "text"}
_LISTS = (5, 7)
_MAP = 6
_SECTIONS = {"resource": "resources", "data": "dataSources"}


def terraform_units(
    provider: Provider, schema: ProviderSchema, prefix: str, only: Collection[str]
) -> Iterator[Definition]:
    pulumi, mapping, sets = schema
    own = mapping["provider"]
    known = {name for section in _SECTIONS.values() for name in mapping.get(section, ())}
    for name in sorted(set(only) - known):
        raise Invalid(
            f"the provider {provider} has no resource or data source {name!r}", suggest(name, known)
        )
    settings = _TerraformReader(pulumi, RecordCollector())
    properties = pulumi["provider"].get("inputProperties", {})
    fields = settings.fields(own.get("schema", {}), properties, mapping.get("config", {}), ())
    yield _settings_definition(provider, prefix, settings.collector, fields)
    for kind, section in _SECTIONS.items():
        for name, names in mapping.get(section, {}).items():
            if not only or name in only:
                reader = _TerraformReader(pulumi, RecordCollector(), sets.get((kind, name), ()))
                yield reader.unit(provider, prefix, kind, name, own[section][name], names)


def plugin_units(
    provider: Provider, schema: Schema, prefix: str, only: Collection[str]
) -> Iterator[Definition]:
    resources = {
        token: entry
        for token, entry in schema.get("resources", {}).items()
        # Skip components, whose children cannot be claimed, and overlays, which exist only in SDKs.
        if not (entry.get("isComponent") or entry.get("isOverlay"))
    }
    # Lookups run in every command, so only functions named as read-only become units.
    functions = {
        token: entry
        for token, entry in schema.get("functions", {}).items()
        if token.rpartition(":")[2].startswith(("get", "list")) and "outputs" in entry
    }
    types = _plugin_unit_types(resources, prefix) | _plugin_unit_types(functions, f"{prefix}.data")
    names = {
        token: (token, unit_type.removeprefix(f"{prefix}.")) for token, unit_type in types.items()
    }
    known = {name for both in names.values() for name in both}
    for name in sorted(set(only) - known):
        raise Invalid(
            f"the provider {provider} has no resource or data source {name!r}", suggest(name, known)
        )
    yield _plugin_settings(provider, schema, prefix)
    for token, unit_type in types.items():
        if not only or not set(only).isdisjoint(names[token]):
            entry = resources.get(token) or functions.get(token, {})
            yield _plugin_unit(
                provider, schema, unit_type, token, entry, is_lookup=token in functions
            )


@dataclass(frozen=True)
class _TerraformReader:
    """Converts the schema of one Terraform resource or data source to a unit definition."""

    pulumi: Schema
    collector: RecordCollector
    sets: Collection[FieldPath] = ()

    def unit(
        self, provider: Provider, prefix: str, kind: str, name: str, block: Schema, names: Schema
    ) -> Definition:
        is_lookup = kind == "data"
        entry = self.pulumi["functions" if is_lookup else "resources"][names["tok"]]
        given = entry.get("inputs", {}).get("properties") or entry.get("inputProperties", {})
        properties = entry.get("outputs", entry).get("properties", {}) | given
        fields = self.fields(block, properties, names.get("fields", {}), ())
        own_id = block.get("id", {})
        is_chosen = own_id.get("required") or (
            own_id.get("optional") and not own_id.get("computed")
        )
        if not (is_lookup or is_chosen):
            fields["id"] = field_schema("text", "What the provider knows it by.", read_only=True)
        words = words_in(name)
        word = type_segment(words[1:] if words[1:] not in ([], ["provider"]) else words)
        noun = "data source" if is_lookup else "resource"
        record = self.collector.add((name,), fields)[1]
        docs = _docs_page(provider, kind, name)
        return self.collector.definition(
            f"{prefix}.data.{word}" if is_lookup else f"{prefix}.{word}",
            kind,
            entry.get("description") or f"The {noun} {name}.",
            doc="\n\n".join(filter(None, [after_first_sentence(entry.get("description")), docs])),
            provider=asdict(provider),
            token=names["tok"],
            name=name,
            args=record,
            result=record,
        )

    def fields(
        self, block: Schema, properties: Schema, renamed: Schema, path: FieldPath
    ) -> dict[str, FieldSchema]:
        fields = {}
        for key, sent_as in _pulumi_names(block, properties, renamed).items():
            attribute = block[key]
            known = properties[sent_as]
            kind = self._type(attribute, known, renamed.get(key, {}), (*path, key))
            is_flattened = attribute.get("type") in _LISTS and known.get("type") != "array"
            has_blocks = kind[0] in ("list", "set") and kind[1][0] == "record"
            is_block = is_flattened and has_blocks
            deprecation = "Deprecated. " if attribute.get("deprecated") else ""
            fields[key] = field_schema(
                kind[1] if is_block else kind,
                deprecation + known.get("description", ""),
                required=attribute.get("required"),
                read_only=attribute.get("computed") and not attribute.get("optional"),
                sensitive=attribute.get("sensitive"),
                sent_as=sent_as != key and sent_as,
                is_single=is_flattened and not is_block,
                takes_one=has_blocks and not is_block,
            )
        return dict(sorted(fields.items(), key=lambda item: not item[1].get("required")))

    def _type(self, attribute: Schema, known: Schema, names: Schema, path: FieldPath) -> Type:
        """Return a Terraform attribute's type. `known` is its entry in Pulumi's schema."""
        number = attribute.get("type")
        if number not in (*_LISTS, _MAP):
            return _SCALARS.get(number or 0, "any")
        element = attribute.get("element") or {}
        inner = known.get("items") or known.get("additionalProperties") or known
        names = names.get("elem") or names
        collection = "set" if path in self.sets else "list"
        if "resource" in element:
            item = self._record(element["resource"], inner, names, path)
            return item if number == _MAP else [collection, item]
        item = self._type(element["schema"], inner, names, path) if element.get("schema") else "any"
        return ["map", item] if number == _MAP else [collection, item]

    def _record(self, block: Schema, known: Schema, names: Schema, path: FieldPath) -> Type:
        token = unquote(known.get("$ref", "").removeprefix("#/types/"))
        if token not in self.pulumi.get("types", {}):
            return ["map", "any"]
        properties = self.pulumi["types"][token].get("properties", {})
        return self.collector.add(
            path, self.fields(block, properties, names.get("fields", {}), path)
        )


def _pulumi_names(block: Schema, properties: Schema, renamed: Schema) -> dict[str, str]:
    """Return Pulumi's name for each Terraform attribute: camel case, and plural for lists."""
    by_letters = {name.replace("_", "").lower(): name for name in properties}
    names = {}
    for key in block:
        name = renamed.get(key, {}).get("name") or by_letters.get(key.replace("_", "").lower())
        if name in properties:
            names[key] = name
    spare = {letters: name for letters, name in by_letters.items() if name not in names.values()}
    for key in block:
        if key not in names and block[key].get("type") in _LISTS and spare:
            names[key] = spare.pop(_closest_plural(key.replace("_", "").lower(), spare))
    return {key: names[key] for key in block if key in names}


def _closest_plural(singular: str, plurals: Collection[str]) -> str:
    return max(plurals, key=lambda plural: SequenceMatcher(None, singular, plural).ratio())


def _docs_page(provider: Provider, kind: str, name: str) -> str:
    """Return a link to a resource's registry documentation, or "" for a private registry.

    The link is needed because most providers' schemas contain no descriptions.
    """
    registry, _, path = provider.address.partition("/")
    if registry not in ("registry.opentofu.org", "registry.terraform.io"):
        return ""
    section = "data-sources" if kind == "data" else "resources"
    page = f"{path}/{provider.version}/docs/{section}/{name.partition('_')[2] or name}"
    return f"Its docs: https://registry.terraform.io/providers/{page}"


def _plugin_unit_types(tokens: Collection[str], prefix: str) -> dict[str, str]:
    """Return a unit type per Pulumi token: `aws:s3/bucket:Bucket` gives `PREFIX.s3-bucket`."""
    types: dict[str, str] = {}
    for token in sorted(tokens):
        package, module, name = token.split(":")
        own = words_in(name.removeprefix("get"))
        if own[:1] == [package] and own[1:]:
            own = own[1:]
        folders = [
            folder for folder in module.split("/") if folder.lower() not in ("index", name.lower())
        ]
        word = type_segment([*words_in(" ".join(folders)), *own])
        while f"{prefix}.{word}" in types.values() or word == "provider":
            word = f"{package}-{word}"
        types[token] = f"{prefix}.{word}"
    return types


def _plugin_settings(provider: Provider, schema: Schema, prefix: str) -> Definition:
    collector = RecordCollector()
    properties = schema.get("provider", {}).get("inputProperties")
    given = {"properties": properties or schema.get("config", {}).get("variables")}
    fields = JsonSchemaReader(schema, collector, sends_defaults=True).fields_of(given, ())
    return _settings_definition(provider, prefix, collector, fields)


def _settings_definition(
    provider: Provider, prefix: str, collector: RecordCollector, fields: Any
) -> Definition:
    for field in fields.values():
        field.pop("required", None)  # A provider may read any setting from the environment.
    return collector.definition(
        f"{prefix}.provider",
        "provider",
        f"Where {provider.name} works, and as whom.",
        doc="Wire it to the input `provider` of that provider's units.",
        provider=asdict(provider),
        args=collector.add(("settings",), fields)[1],
    )


def _plugin_unit(
    provider: Provider,
    schema: Schema,
    unit_type: str,
    token: str,
    entry: Schema,
    *,
    is_lookup: bool,
) -> Definition:
    collector = RecordCollector()
    reader = JsonSchemaReader(schema, collector, sends_defaults=True)
    inputs = {"properties": entry.get("inputProperties"), "required": entry.get("requiredInputs")}
    args = reader.fields_of(entry.get("inputs", {}) if is_lookup else inputs, ())
    result = reader.fields_of(reader.flattened(entry["outputs"] if is_lookup else entry), ())
    if not is_lookup:
        result["id"] = field_schema("text", "What the provider knows it by.")
    name = token.rpartition(":")[2]
    return collector.definition(
        unit_type,
        "data" if is_lookup else "resource",
        entry.get("description") or f"{token}, of the provider {provider.name}.",
        doc=after_first_sentence(entry.get("description")),
        provider=asdict(provider),
        token=token,
        name=name,
        args=collector.add((name, "inputs"), args)[1],
        result=collector.add((name,), result)[1],
    )
