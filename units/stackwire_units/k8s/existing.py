"""The programs that look up existing workloads, Services, Secrets, ConfigMaps and namespaces."""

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
    ctx.status("endpoints", [endpoint.text for endpoint in endpoints])
    return ExistingServiceUnit.Outputs(service=found, endpoints=endpoints)


def find_service_for(api: Api, workload: ExposableWorkload, owner: str) -> Service | None:
    """Return a Service that selects the workload's pods and does not belong to `owner`.

    A Service with the workload's name is preferred, and then a Service that is not headless.
    """

    def selects_workload(live: Live) -> bool:
        selector = live["spec"].get("selector")
        is_own = owner_of(live) == owner
        return bool(selector) and selector.items() <= workload.labels.items() and not is_own

    def rank(live: Live) -> tuple[bool, bool]:
        return live["metadata"]["name"] != workload.name, live["spec"].get("clusterIP") == "None"

    best = min(
        filter(selects_workload, api.items(api.path("v1", "Service", workload.namespace))),
        key=rank,
        default=None,
    )
    return service_from_manifest(Placement.of(workload), best) if best else None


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
            pass  # Many users can work in a namespace but cannot read the Namespace object.
        except Deferred:
            if not ctx.args.create:
                raise
            # `apply` delays the creation until the run's intent is stored in the state.
            pulumi.ComponentResource("stackwire:index:Namespace", name).urn.apply(create)
    found = Namespace(cluster=cluster, name=name, isolated=ctx.args.isolated)
    return ExistingNamespaceUnit.Outputs(namespace=found)


def _with_isolation(ctx: Context[Any], place: Placement) -> Placement:
    """Return the placement, marked as isolated if another graph has isolated its namespace.

    Workloads that call a Service there then create the network policy that lets them in.
    """
    if place.isolated:
        return place
    api = api_for(place.cluster.kubeconfig)
    consequence = (
        f"so Stackwire creates no policy to let callers into the namespace {place.namespace}"
    )
    path = api.path("networking.k8s.io/v1", "NetworkPolicy", place.namespace)
    try:
        deny_all = [policy for policy in api.items(path) if _denies_all_ingress(policy["spec"])]
        if any(map(owner_of, deny_all)):
            api.try_create(path, {"metadata": {"generateName": "try-"}, "spec": {}})
            return replace(place, isolated=True)
    except Forbidden:
        ctx.warn(f"this user cannot both read and create network policies, {consequence}")
        return place
    for policy in deny_all:
        ctx.warn(
            f"the deny-all network policy {policy['metadata']['name']} does not belong to a "
            f"graph, {consequence}"
        )
    return place


def _denies_all_ingress(spec: Live) -> bool:
    return (
        not spec.get("podSelector") and "Ingress" in spec["policyTypes"] and not spec.get("ingress")
    )


def _key_values(ctx: Context[Any], kind: str) -> dict[str, Any]:
    """Look up a ConfigMap or Secret, and return the fields of its entity."""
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
    # Salting with the object's random UID stops a weak secret from being guessed from the checksum.
    # ":" is never a valid key.
    salted = content | {":": live["metadata"]["uid"]} if kind == "Secret" else content
    known = {"keys": sorted(content), "checksum": checksum(salted)}
    return unknown | known | {"may_have_other_keys": ctx.args.optional}
