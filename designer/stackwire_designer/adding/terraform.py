"""The units of an OpenTofu or Terraform provider, whose fields keep the names in its own docs.

Types come from the provider's own schema. Pulumi's has the docs, and the names that it takes.
"""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from urllib.parse import unquote

from stackwire import Invalid, Provider, suggest
from stackwire.catalogue.references import Definition
from stackwire.generated.records import FieldSchema, Type
from stackwire_designer.adding.definitions import (
    Keys,
    RecordBook,
    field_schema,
    rest_of,
    type_word,
    words_in,
)
from stackwire_designer.adding.json_schemas import Schema
from stackwire_designer.adding.plugins import settings_definition
from stackwire_engine.inspect.provider_schemas import ProviderSchema

# The numbers of the bridge's types.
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
        raise Invalid(f"{provider} has no {name!r}", suggest(name, known))
    settings = _Reader(pulumi, RecordBook())
    properties = pulumi["provider"].get("inputProperties", {})
    fields = settings.fields(own.get("schema", {}), properties, mapping.get("config", {}), ())
    yield settings_definition(provider, prefix, settings.book, fields)
    for kind, section in _SECTIONS.items():
        for name, names in mapping.get(section, {}).items():
            if not only or name in only:
                reader = _Reader(pulumi, RecordBook(), sets.get((kind, name), ()))
                yield reader.unit(provider, prefix, kind, name, own[section][name], names)


@dataclass(frozen=True)
class _Reader:
    """Reads one resource, or one data source."""

    pulumi: Schema
    book: RecordBook
    sets: Collection[Keys] = ()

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
        word = type_word(words[1:] if words[1:] not in ([], ["provider"]) else words)
        noun = "data source" if is_lookup else "resource"
        record = self.book.add((name,), fields)[1]
        docs = _docs_page(provider, kind, name)
        return self.book.definition(
            f"{prefix}.data.{word}" if is_lookup else f"{prefix}.{word}",
            kind,
            entry.get("description") or f"The {noun} {name}.",
            doc="\n\n".join(filter(None, [rest_of(entry.get("description")), docs])),
            provider=asdict(provider),
            token=names["tok"],
            name=name,
            args=record,
            result=record,
        )

    def fields(
        self, block: Schema, properties: Schema, renamed: Schema, path: Keys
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

    def _type(self, attribute: Schema, known: Schema, names: Schema, path: Keys) -> Type:
        """Return an attribute's type. `known` is what Pulumi's schema has for it."""
        number = attribute.get("type")
        if number not in (*_LISTS, _MAP):
            return _SCALARS.get(number or 0, "any")
        element = attribute.get("element") or {}
        inner = known.get("items") or known.get("additionalProperties") or known
        names = names.get("elem") or names
        sort = "set" if path in self.sets else "list"
        if "resource" in element:
            item = self._record(element["resource"], inner, names, path)
            return item if number == _MAP else [sort, item]
        item = self._type(element["schema"], inner, names, path) if element.get("schema") else "any"
        return ["map", item] if number == _MAP else [sort, item]

    def _record(self, block: Schema, known: Schema, names: Schema, path: Keys) -> Type:
        token = unquote(known.get("$ref", "").removeprefix("#/types/"))
        if token not in self.pulumi.get("types", {}):
            return ["map", "any"]
        properties = self.pulumi["types"][token].get("properties", {})
        return self.book.add(path, self.fields(block, properties, names.get("fields", {}), path))


def _pulumi_names(block: Schema, properties: Schema, renamed: Schema) -> dict[str, str]:
    """Return what Pulumi calls each attribute: in camel case, and a list in the plural."""
    by_letters = {name.replace("_", "").lower(): name for name in properties}
    names = {}
    for key in block:
        name = renamed.get(key, {}).get("name") or by_letters.get(key.replace("_", "").lower())
        if name in properties:
            names[key] = name
    spare = {letters: name for letters, name in by_letters.items() if name not in names.values()}
    for key in block:
        if key not in names and block[key].get("type") in _LISTS and spare:
            names[key] = spare.pop(_most_like(key.replace("_", "").lower(), spare))
    return {key: names[key] for key in block if key in names}


def _most_like(singular: str, plurals: Collection[str]) -> str:
    return max(plurals, key=lambda each: SequenceMatcher(None, singular, each).ratio())


def _docs_page(provider: Provider, kind: str, name: str) -> str:
    """Return where the docs are, which most providers' schemas lack. Empty for a private one."""
    registry, _, path = provider.address.partition("/")
    if registry not in ("registry.opentofu.org", "registry.terraform.io"):
        return ""
    section = "data-sources" if kind == "data" else "resources"
    page = f"{path}/{provider.version}/docs/{section}/{name.partition('_')[2] or name}"
    return f"Its docs: https://registry.terraform.io/providers/{page}"
