"""Builds the units for a Pulumi or Terraform provider: settings, resources and data sources."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar

from pydantic import Field

import stackwire
from stackwire import Entity, Invalid, Provider, ProviderSettings, Remark, Unit
from stackwire.catalogue.definitions import Definition
from stackwire.generated.builder import (
    DataArgs,
    GeneratedUnit,
    ModelBuilder,
    declare_unit,
    outputs_of,
    subclass,
)
from stackwire.generated.schema import source_fields

_LOOKS_SECRET = re.compile(r"(password|secret|token|(secret|private|api)_?key)$", re.IGNORECASE)


class SettingsUnit(GeneratedUnit, type="stackwire.generated.settings"):
    provider: ClassVar[Provider]

    @classmethod
    def review(cls, args: Any, inputs: Any, foresee: Any) -> Iterator[Remark]:
        # Providers often fail to mark their own credentials as sensitive.
        for key in filter(_LOOKS_SECRET.search, source_fields(args)):
            if isinstance(getattr(args, key, None), str):
                cause = (
                    f"`{key}` is a credential, and must not be written in the graph file as plain "
                    "text"
                )
                remedy = "Write {secret: NAME}, {env: NAME} or {file: PATH}."
                yield Remark(Invalid(cause, remedy, (key,)))


class ResourceUnit(GeneratedUnit, type="stackwire.generated.resource"):
    provider: ClassVar[Provider]


class _AfterInputs(stackwire.Inputs):
    after: list[Entity] = []
    """Any outputs of other instances that must be deployed before this instance."""


def settings_unit(definition: Definition) -> type[Unit]:
    details = definition.parsed()
    prefix = definition.type.partition(".")[0]
    records = details["records"]
    models = ModelBuilder(definition.type, records, takes_secrets=True)
    parts: dict[str, Any] = {
        "Args": models.model("Args", stackwire.Args, records[details["args"]]),
        "Outputs": outputs_of(provider=_settings_entity(prefix)),
        "provider": Provider(**details["provider"]),
    }
    return declare_unit(
        SettingsUnit,
        definition,
        details,
        parts,
        program="stackwire_units.generated.providers:settings_program",
        lookup=True,
    )


def resource_unit(definition: Definition) -> type[Unit]:
    details = definition.parsed()
    records = details["records"]
    provider = Provider(**details["provider"])
    is_lookup = definition.kind == "data"
    given = records[details["args"]]
    base = stackwire.Args if is_lookup or "holds_data" in given["fields"] else DataArgs
    results = ModelBuilder(definition.type, records, is_result=True)
    entity = results.model("Resource", Entity, records[details["result"]], type=definition.type)
    args = ModelBuilder(definition.type, records, is_late=not is_lookup).model("Args", base, given)
    program = "data_source_program" if is_lookup else "resource_program"
    parts: dict[str, Any] = {
        "Args": args,
        "Inputs": _inputs(definition.type.partition(".")[0]),
        "Outputs": outputs_of(resource=entity),
        "provider": provider,
    }
    return declare_unit(
        ResourceUnit,
        definition,
        details,
        parts,
        program=f"stackwire_units.generated.providers:{program}",
        lookup=is_lookup,
        providers=[provider],
    )


@cache
def _settings_entity(prefix: str) -> type[ProviderSettings]:
    return subclass(ProviderSettings, "Settings", {}, type=f"{prefix}.provider")


@cache
def _inputs(prefix: str) -> type[stackwire.Inputs]:
    doc = "The provider's settings. By default, the provider reads environment variables."
    namespace = {
        "__annotations__": {"provider": _settings_entity(prefix) | None},
        "provider": Field(None, description=doc),
    }
    return subclass(_AfterInputs, "Inputs", namespace)
