"""Traefik, as the default ingress class, and for every other routing API whose CRDs are loaded."""

import socket

from stackwire_engine.sandbox.admin_api import AdminApi
from stackwire_engine.sandbox.daemons import Daemons
from stackwire_engine.sandbox.layout import NODE_IP, TRAEFIK_PORTS

_GATEWAY_API = "/apis/gateway.networking.k8s.io/v1"
_PROVIDERS_BY_API = {
    _GATEWAY_API: [
        f"--providers.kubernetesgateway.statusaddress.ip={NODE_IP}",
        # A `traefik.controller` serves its own class.
        "--providers.kubernetesgateway.labelselector=!stackwire/controller",
    ],
    "/apis/traefik.io/v1alpha1": ["--providers.kubernetescrd"],
}


def create_ingress_class(api: AdminApi) -> None:
    metadata = {
        "name": "traefik",
        "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"},
    }
    ingress_class = {"metadata": metadata, "spec": {"controller": "traefik.io/ingress-controller"}}
    api.call("POST", "/apis/networking.k8s.io/v1/ingressclasses", ingress_class)


def start_traefik(daemons: Daemons, api: AdminApi) -> None:
    """Start or restart it.

    A provider whose CRDs are missing would never become ready, so it stays off.
    """
    served = [path for path in _PROVIDERS_BY_API if api.get(path)]
    if _GATEWAY_API in served and not api.get(f"{_GATEWAY_API}/gatewayclasses/traefik"):
        gateway_class = {
            "apiVersion": _GATEWAY_API.removeprefix("/apis/"),
            "kind": "GatewayClass",
            "metadata": {"name": "traefik"},
            "spec": {"controllerName": "traefik.io/gateway-controller"},
        }
        api.call("POST", f"{_GATEWAY_API}/gatewayclasses", gateway_class)
    daemons.start(
        "traefik",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        "--providers.providersthrottleduration=10ms",
        f"--entrypoints.web.address=:{TRAEFIK_PORTS['http']}",
        f"--entrypoints.websecure.address=:{TRAEFIK_PORTS['https']}",
        f"--entrypoints.tcp.address=:{TRAEFIK_PORTS['tcp']}",
        f"--providers.kubernetesingress.ingressendpoint.ip={NODE_IP}",
        "--providers.kubernetesingress.ingressclass=traefik",
        *(flag for path in served for flag in _PROVIDERS_BY_API[path]),
    )
    daemons.wait_for("Traefik", _is_listening)


def _is_listening() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", TRAEFIK_PORTS["http"])) == 0
