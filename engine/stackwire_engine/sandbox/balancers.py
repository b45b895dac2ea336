"""Gives each LoadBalancer an address. kube-proxy does the rest."""

from functools import partial
from ipaddress import ip_network
from typing import Any

from stackwire_engine.sandbox.admin_api import AdminApi
from stackwire_engine.sandbox.layout import BALANCER_RANGE

_SERVICES = "/api/v1/services"


def serve_balancers(api: AdminApi) -> None:
    api.follow(_SERVICES, partial(_give_address, api))


def _give_address(api: AdminApi, service: Any) -> None:
    spec = service["spec"]
    if spec["type"] != "LoadBalancer" or "loadBalancerClass" in spec or _addresses(service):
        return

    metadata = service["metadata"]
    others = api.call("GET", _SERVICES)["items"]
    taken = {address for each in others for address in _addresses(each)}
    free = [each for each in map(str, ip_network(BALANCER_RANGE).hosts()) if each not in taken]
    if free:
        address = spec["loadBalancerIP"] if spec.get("loadBalancerIP") in free else free[0]
        path = f"/api/v1/namespaces/{metadata['namespace']}/services/{metadata['name']}/status"
        # With the version, a service that has got its address meanwhile keeps it.
        as_seen = {"resourceVersion": metadata["resourceVersion"]}
        status = {"loadBalancer": {"ingress": [{"ip": address}]}}
        api.call("PATCH", path, {"metadata": as_seen, "status": status})


def _addresses(service: Any) -> list[str]:
    return [each.get("ip") for each in service["status"]["loadBalancer"].get("ingress", ())]
