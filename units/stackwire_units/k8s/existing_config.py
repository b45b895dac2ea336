"""Namespaces, config maps and secrets from outside the graph."""

from typing import Any

import pulumi

from stackwire import Context, Deferred
from stackwire.k8s import (
    ConfigMap,
    ExistingConfigMapUnit,
    ExistingNamespaceUnit,
    ExistingSecretUnit,
    Namespace,
    SecretObject,
)
from stackwire_units.kit import Forbidden, Placement, api_for, checksum, look_up


def secret(ctx: Context[ExistingSecretUnit]) -> ExistingSecretUnit.Outputs:
    return ExistingSecretUnit.Outputs(secret=SecretObject(**_key_values(ctx, "Secret")))


def config_map(ctx: Context[ExistingConfigMapUnit]) -> ExistingConfigMapUnit.Outputs:
    return ExistingConfigMapUnit.Outputs(config=ConfigMap(**_key_values(ctx, "ConfigMap")))


def namespace(ctx: Context[ExistingNamespaceUnit]) -> ExistingNamespaceUnit.Outputs:
    cluster = ctx.inputs.cluster
    name = ctx.args.name or ctx.id

    def create(_: str) -> None:
        if not pulumi.runtime.is_dry_run():
            api_for(cluster.kubeconfig).create("/api/v1/namespaces", {"metadata": {"name": name}})

    if not ctx.is_offline and cluster.kubeconfig.is_issued:
        try:
            look_up(ctx, Placement(cluster, ""), "v1", "Namespace", name)
        except Forbidden:
            pass  # Many users may work in a namespace, and not read it.
        except Deferred:
            if not ctx.args.create:
                raise
            # Only once the run's intent is stored, and never in a plan.
            pulumi.ComponentResource("stackwire:index:Namespace", name).urn.apply(create)
    found = Namespace(cluster=cluster, name=name, isolated=ctx.args.isolated)
    return ExistingNamespaceUnit.Outputs(namespace=found)


def _key_values(ctx: Context[Any], kind: str) -> dict[str, Any]:
    """Return the fields of a config map's or a secret's entity."""
    place = Placement.chosen(ctx)
    name = ctx.args.name or ctx.id
    unknown = {**place.located(name), "keys": [], "checksum": "", "may_have_other_keys": True}
    if ctx.is_offline:
        return unknown
    try:
        live = look_up(ctx, place, "v1", kind, name)
    except (Deferred, Forbidden) as error:
        if not ctx.args.optional:
            raise
        ctx.warn(error.cause)
        return unknown
    content = {**live.get("data", {}), **live.get("binaryData", {})}
    ctx.status("keys", sorted(content))
    # No key can be ":". With the object's random id in it, a weak secret cannot be guessed.
    salted = content | {":": live["metadata"]["uid"]} if kind == "Secret" else content
    known = {"keys": sorted(content), "checksum": checksum(salted)}
    return unknown | known | {"may_have_other_keys": ctx.args.optional}
