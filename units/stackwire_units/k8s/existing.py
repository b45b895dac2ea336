from dataclasses import replace
from typing import Any

from stackwire import Context
from stackwire.k8s import (
    ExistingServiceUnit,
    ExistingWorkloadUnit,
    ExposableWorkload,
    Service,
)
from stackwire_units.k8s.found import service_in, workload_in
from stackwire_units.k8s.service import endpoints_of
from stackwire_units.k8s.waits.addresses import addresses_of
from stackwire_units.kit import (
    Api,
    Forbidden,
    Live,
    Placement,
    api_for,
    look_up,
    offer_access,
    owner_of,
)


def workload(ctx: Context[ExistingWorkloadUnit]) -> ExistingWorkloadUnit.Outputs:
    place = Placement.chosen(ctx)
    found = workload_in(
        place, look_up(ctx, place, "apps/v1", ctx.args.kind, ctx.args.name or ctx.id)
    )
    offer_access(ctx, found, {})
    ctx.status("containers", found.containers)
    service = service_of(api_for(place.cluster.kubeconfig), found, ctx.owner)
    if service:
        service = service.model_copy(update={"isolated": _with_isolation(ctx, place).isolated})
    return ExistingWorkloadUnit.Outputs(workload=found, service=service)


def service(ctx: Context[ExistingServiceUnit]) -> ExistingServiceUnit.Outputs:
    place = Placement.chosen(ctx)
    live = look_up(ctx, place, "v1", "Service", ctx.args.name or ctx.id)
    found = service_in(_with_isolation(ctx, place), live)
    endpoints = list(
        endpoints_of(
            found, live["spec"].get("externalIPs", ()), is_balanced=bool(addresses_of(live))
        )
    )
    ctx.status("endpoints", [each.text for each in endpoints])
    return ExistingServiceUnit.Outputs(service=found, endpoints=endpoints)


def service_of(api: Api, workload: ExposableWorkload, owner: str) -> Service | None:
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
    return service_in(Placement.of(workload), best) if best else None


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
        closing = [each for each in api.items(path) if _closes_every_pod(each["spec"])]
        if any(map(owner_of, closing)):
            api.try_create(path, {"metadata": {"generateName": "try-"}, "spec": {}})
            return replace(place, isolated=True)
    except Forbidden:
        ctx.warn(f"this user may not both read and make network policies there, {unless}")
        return place
    for policy in closing:
        ctx.warn(f"the network policy {policy['metadata']['name']} is not a graph's, {unless}")
    return place


def _closes_every_pod(spec: Live) -> bool:
    return (
        not spec.get("podSelector") and "Ingress" in spec["policyTypes"] and not spec.get("ingress")
    )
