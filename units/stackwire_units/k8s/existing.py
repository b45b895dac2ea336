"""stackwire_units.k8s.existing"""

from dataclasses import replace
from typing import Any

import pulumi

from stackwire import Context, Deferred
from stackwire.k8s import (
    ConfigMap,
    ExistingConfigMapUnit,
    ExistingNamespaceUnit,
    ExistingSecretUnit,
    ExistingServiceUnit,
    ExistingWorkloadUnit,
    ExposableWorkload,
    Namespace,
    SecretObject,
    Service,
)
from stackwire_units.k8s.entities import service_from_manifest, workload_from_manifest
from stackwire_units.k8s.service import endpoints_of
from stackwire_units.k8s.waits import load_balancer_addresses
from stackwire_units.kit import (
    Api,
    Forbidden,
    Live,
    Placement,
    api_for,
    checksum,
    look_up,
    offer_access,
    owner_of,
)


def workload(ctx: Context[ExistingWorkloadUnit]) -> ExistingWorkloadUnit.Outputs:
    place = Placement.chosen(ctx)
    found = workload_from_manifest(
        place, look_up(ctx, place, "apps/v1", ctx.args.kind, ctx.args.name or ctx.id)
    )
    offer_access(ctx, found, {})
    ctx.status("containers", found.containers)
    service = find_service_for(api_for(place.cluster.kubeconfig), found, ctx.owner)
    if service:
        service = service.model_copy(update={"isolated": _with_isolation(ctx, place).isolated})
    return ExistingWorkloadUnit.Outputs(workload=found, service=service)


def service(ctx: Context[ExistingServiceUnit]) -> ExistingServiceUnit.Outputs:
    place = Placement.chosen(ctx)
    live = look_up(ctx, place, "v1", "Service", ctx.args.name or ctx.id)
    found = service_from_manifest(_with_isolation(ctx, place), live)
    endpoints = list(
        endpoints_of(
            found,
            live["spec"].get("externalIPs", ()),
            is_balanced=bool(load_balancer_addresses(live)),
        )
    )
    ctx.status("endpoints", [each.text for each in endpoints])
    return ExistingServiceUnit.Outputs(service=found, endpoints=endpoints)


def find_service_for(api: Api, workload: ExposableWorkload, owner: str) -> Service | None:
    def fits(live: Live) -> bool:
        selector = live["spec"].get("selector")
        is_own = owner_of(live) == owner
        return bool(selector) and selector.items() <= workload.labels.items() and not is_own

    def rank(live: Live) -> tuple[bool, bool]:
        return live["metadata"]["name"] != workload.name, live["spec"].get("clusterIP") == "None"

    best = min(
        filter(fits, api.items(api.path("v1", "Service", workload.namespace))),
        key=rank,
        default=None,
    )
    return service_from_manifest(Placement.of(workload), best) if best else None


def _with_isolation(ctx: Context[Any], place: Placement) -> Placement:
    """Return the place as isolated if another graph's namespace is, so that callers make the policy
    which lets them in.
    """
    if place.isolated:
        return place
    api = api_for(place.cluster.kubeconfig)
    unless = f"so none is made to let callers in to {place.namespace}"
    path = api.path("networking.k8s.io/v1", "NetworkPolicy", place.namespace)
    try:
        closing = [each for each in api.items(path) if _denies_all_ingress(each["spec"])]
        if any(map(owner_of, closing)):
            api.try_create(path, {"metadata": {"generateName": "try-"}, "spec": {}})
            return replace(place, isolated=True)
    except Forbidden:
        ctx.warn(f"this user may not both read and make network policies there, {unless}")
        return place
    for policy in closing:
        ctx.warn(f"the network policy {policy['metadata']['name']} is not a graph's, {unless}")
    return place


def _denies_all_ingress(spec: Live) -> bool:
    return (
        not spec.get("podSelector") and "Ingress" in spec["policyTypes"] and not spec.get("ingress")
    )


# MERGED stackwire_units.k8s.existing_config: Namespaces, config maps and secrets from outside the graph.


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
