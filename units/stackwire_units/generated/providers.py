"""The programs of the units that are generated from a provider's schema."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import pulumi

from stackwire import Context, Secret
from stackwire.generated.providers import ResourceUnit, SettingsUnit
from stackwire.generated.schema import (
    FieldSchema,
    from_source,
    holds_secrets,
    pulumi_field_names,
    python_name,
    to_source,
)
from stackwire.values.tree import leaves
from stackwire_units.kit import ProviderResources, provider_settings
from stackwire_units.kit.providers import as_sensitive

_CREDENTIAL_NAME = re.compile(
    r"(^user|username|password|secret|token|key|credentials)$", re.IGNORECASE
)


def settings_program(unit: type[SettingsUnit], ctx: Context[Any]) -> object:
    """Output a provider's settings. This is a lookup, so every command reads them again."""

    def hidden(leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        ctx.mark_sensitive(leaf)
        return Secret(leaf)

    given = to_source(ctx.args, hidden)
    login = {
        name: value
        for name, value in given.items()
        if _CREDENTIAL_NAME.search(name) or any(isinstance(leaf, Secret) for leaf in leaves(value))
    }
    place = {name: value for name, value in given.items() if name not in login}
    settings = provider_settings(ctx, unit.provider, place, login)
    ctx.status("provider", str(unit.provider))
    return unit.Outputs.model_validate({"provider": dict(settings)})


def resource_program(unit: type[ResourceUnit], ctx: Context[Any]) -> object:
    details = unit.details
    resources = ProviderResources(ctx, unit.provider, ctx.inputs.provider)
    attributes = _attributes(unit)
    options = resources.options(
        holds_data=getattr(ctx.args, "holds_data", True) is not False,
        label=f"{details['name']} {ctx.id}",
        spelling=dict(pulumi_field_names(ctx.args)),
    )
    options.additional_secret_outputs = [
        name for name, schema in attributes.items() if holds_secrets(schema, details["records"])
    ]
    outputs = attributes.keys() - {"id", "urn"}
    inputs = to_source(ctx.args, partial(as_sensitive, ctx))
    # Pulumi's Terraform bridge generates a name if none is set, which conflicts with `namePrefix`.
    # Only an explicit null prevents that, and the SDK only sends a null that is secret.
    is_prefixed = bool(unit.provider.address) and "namePrefix" in inputs and "name" not in inputs
    if is_prefixed:
        inputs["name"] = pulumi.Output.secret(None)
    made = resources.make(details["token"], ctx.id, inputs, outputs=outputs, options=options)
    ctx.status("id", made.id)
    named = {"name": pulumi.Output.unsecret(vars(made)["name"])} if is_prefixed else {}
    return _outputs(unit, (vars(made) | named).__getitem__)


def data_source_program(unit: type[ResourceUnit], ctx: Context[Any]) -> object:
    if ctx.is_offline:
        return _outputs(unit, lambda _: pulumi.Output.from_input(pulumi.output.UNKNOWN))
    resources = ProviderResources(ctx, unit.provider, ctx.inputs.provider)
    answer = resources.ask(unit.details["token"], to_source(ctx.args, partial(as_sensitive, ctx)))
    if any(holds_secrets(schema, unit.details["records"]) for schema in _attributes(unit).values()):
        answer = pulumi.Output.unsecret(answer)
    return _outputs(unit, lambda name: answer.apply(lambda fields: fields.get(name)))


def _attributes(unit: type[ResourceUnit]) -> dict[str, FieldSchema]:
    """Return the schemas of the resource's result fields, keyed by their names in Pulumi."""
    fields = unit.details["records"][unit.details["result"]]["fields"]
    return {schema.get("sent_as", key): schema for key, schema in fields.items()}


def _outputs(unit: type[ResourceUnit], read: Callable[[str], pulumi.Output[Any]]) -> object:
    records = unit.details["records"]
    fields = {}
    for key, schema in records[unit.details["result"]]["fields"].items():
        value = read(schema.get("sent_as", key))
        if holds_secrets(schema, records):
            # Pulumi makes a whole value secret if any part is. The schema marks only that part.
            value = pulumi.Output.unsecret(value)
        fields[python_name(key)] = value.apply(partial(from_source, schema, records))
    return unit.Outputs.model_validate({"resource": fields})
