"""The records that lead a route's hosts to its controller."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import pulumi

from stackwire import Late, StackwireError
from stackwire.dns import Zone
from stackwire_units.dns.holdings import Records
from stackwire_units.dns.publishing import address_records, publish, records_for
from stackwire_units.k8s.routes.grants import GROUP
from stackwire_units.k8s.routes.route import Route, controller_of
from stackwire_units.k8s.waits.addresses import addresses_of
from stackwire_units.kit import Objects

_TTL = 60
_PATIENCE_FOR_NAMES = 4
"""As a multiple of the route's."""


def name_hosts(
    objects: Objects, route: Route, via: str, zones: Sequence[Zone], served: pulumi.Output[Any]
) -> None:
    """Give the hosts their records once the route is served, so that no name leads to nothing."""
    # Unless an issuer may prove the names by HTTP: its gateway then serves them only afterwards.
    first = pulumi.Output.from_input("") if route.is_issued and via == "gateway" else served
    records: Late[Records]
    if controller := controller_of(route.gateway, objects.cluster):
        records = address_records(controller.addresses, _TTL)
    else:

        async def look(_: object) -> Any:
            if pulumi.runtime.is_dry_run():
                return pulumi.output.UNKNOWN
            return records_for(await asyncio.to_thread(_await_addresses, objects, route, via), _TTL)

        records = first.apply(look)
    ctx = objects.ctx
    patience = route.patience * _PATIENCE_FOR_NAMES
    hosts = list(dict.fromkeys(route.hosts))
    publish(ctx, zones, hosts, records, patience=patience, holder=f"route/{ctx.id}", after=[first])


def _await_addresses(objects: Objects, route: Route, via: str) -> list[str]:
    """Return the addresses that someone else's controller has written into a status."""
    deadline = time.monotonic() + route.patience
    while not (addresses := _addresses(objects, route, via)):
        if time.monotonic() > deadline:
            raise StackwireError(
                f"no controller has said at which address it serves {route.name}",
                "Wire a `traefik.controller`, raise `patience`, or use `dns.record`.",
            )
        objects.ctx.progress("waiting for the controller's address")
        time.sleep(1)
    return addresses


def _addresses(objects: Objects, route: Route, via: str) -> list[str]:
    api = objects.api
    namespace = route.place.namespace
    if via == "gateway" and (gateway := route.gateway):
        live = api.get(api.path(f"{GROUP}/v1", "Gateway", gateway.namespace, gateway.name)) or {}
        return [each["value"] for each in live.get("status", {}).get("addresses", ())]
    if via == "openshift":
        live = api.get(api.path("route.openshift.io/v1", "Route", namespace, route.name)) or {}
        routers = live.get("status", {}).get("ingress") or ()
        return [host for each in routers if (host := each.get("routerCanonicalHostname"))][:1]
    path = api.path("networking.k8s.io/v1", "Ingress", namespace, route.name)
    return addresses_of(api.get(path) or {})
