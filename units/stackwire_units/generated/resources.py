"""The programs of a provider's resources and data sources."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pulumi

from stackwire import Context
from stackwire.generated.providers import ResourceUnit
from stackwire.generated.records import FieldSchema, holds_secrets, python_name
from stackwire.generated.values import received, sent, spelling_in
from stackwire_units.kit import ProviderResources
from stackwire_units.kit.providers import as_sensitive


def make(unit: type[ResourceUnit], ctx: Context[Any]) -> object:
    details = unit.details
    resources = ProviderResources(ctx, unit.provider, ctx.inputs.provider)
    attributes = _attributes(unit)
    options = resources.options(
        holds_data=getattr(ctx.args, "holds_data", True) is not False,
        label=f"{details['name']} {ctx.id}",
        spelling=dict(spelling_in(ctx.args)),
    )
    options.additional_secret_outputs = [
        name for name, each in attributes.items() if holds_secrets(each, details["records"])
    ]
    outputs = attributes.keys() - {"id", "urn"}
    inputs = sent(ctx.args, partial(as_sensitive, ctx))
    # The bridge invents a name where there is none, and a prefix forbids a name. Only a null keeps
    # it from that, and the SDK sends none but a secret one.
    is_prefixed = bool(unit.provider.address) and "namePrefix" in inputs and "name" not in inputs
    if is_prefixed:
        inputs["name"] = pulumi.Output.secret(None)
    made = resources.make(details["token"], ctx.id, inputs, outputs=outputs, options=options)
    ctx.status("id", made.id)
    named = {"name": pulumi.Output.unsecret(vars(made)["name"])} if is_prefixed else {}
    return _outputs(unit, (vars(made) | named).__getitem__)


def look_up(unit: type[ResourceUnit], ctx: Context[Any]) -> object:
    if ctx.is_offline:
        return _outputs(unit, lambda _: pulumi.Output.from_input(pulumi.output.UNKNOWN))
    resources = ProviderResources(ctx, unit.provider, ctx.inputs.provider)
    answer = resources.ask(unit.details["token"], sent(ctx.args, partial(as_sensitive, ctx)))
    if any(holds_secrets(each, unit.details["records"]) for each in _attributes(unit).values()):
        answer = pulumi.Output.unsecret(answer)
    return _outputs(unit, lambda name: answer.apply(lambda fields: fields.get(name)))


def _attributes(unit: type[ResourceUnit]) -> dict[str, FieldSchema]:
    """Return the fields of the result, by the names that Pulumi has for them."""
    fields = unit.details["records"][unit.details["result"]]["fields"]
    return {each.get("sent_as", key): each for key, each in fields.items()}


def _outputs(unit: type[ResourceUnit], read: Callable[[str], pulumi.Output[Any]]) -> object:
    records = unit.details["records"]
    fields = {}
    for key, schema in records[unit.details["result"]]["fields"].items():
        value = read(schema.get("sent_as", key))
        if holds_secrets(schema, records):
            # To Pulumi a whole is secret if a part is. The schema knows which part.
            value = pulumi.Output.unsecret(value)
        fields[python_name(key)] = value.apply(partial(received, schema, records))
    return unit.Outputs.model_validate({"resource": fields})
