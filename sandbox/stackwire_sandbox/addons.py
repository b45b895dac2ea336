"""The sandbox's cluster add-ons: storage, load balancers, ingress and network policies."""

import json
import os
import shutil
import socket
from functools import partial
from http.client import HTTPConnection
from ipaddress import ip_network
from pathlib import Path
from threading import Event, Thread
from typing import Any

from stackwire_engine.tools.catalogue import IPSET, KUBE_ROUTER
from stackwire_engine.tools.sources import ProgressCallback
from stackwire_sandbox.cluster import AdminApi, Daemons
from stackwire_sandbox.layout import (
    BALANCER_RANGE,
    FETCHER_PORT,
    NODE_IP,
    NODE_NAME,
    SERVICE_RANGE,
    TRAEFIK_PORTS,
    Layout,
)
from stackwire_sandbox.notices import post_notice

_SERVICES = "/api/v1/services"

_STORAGE_CLASS = "local"
_PROVISIONER = "stackwire/sandbox"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_VOLUMES = "/api/v1/persistentvolumes"

_GATEWAY_API = "/apis/gateway.networking.k8s.io/v1"
_PROVIDERS_BY_API = {
    _GATEWAY_API: [
        f"--providers.kubernetesgateway.statusaddress.ip={NODE_IP}",
        # A `traefik.controller` serves its own class.
        "--providers.kubernetesgateway.labelselector=!stackwire/controller",
    ],
    "/apis/traefik.io/v1alpha1": ["--providers.kubernetescrd"],
}

ENFORCER_PATH = "/enforcer"
"""The URL path at which the fetcher process returns the result of `fetch_enforcer`."""


def serve_volumes(layout: Layout, api: AdminApi) -> None:
    """Create the default storage class, and provision a folder for each claim that a pod uses."""
    storage_class = {
        "metadata": {
            "name": _STORAGE_CLASS,
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        },
        "provisioner": _PROVISIONER,
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    api.ensure("/apis/storage.k8s.io/v1/storageclasses", storage_class)
    api.follow("/api/v1/persistentvolumeclaims", partial(_provision_volume, layout, api))
    api.follow(_VOLUMES, partial(_reclaim_volume, layout, api))


def serve_balancers(api: AdminApi) -> None:
    """Assign an address to each LoadBalancer service. kube-proxy routes the traffic."""
    api.follow(_SERVICES, partial(_assign_address, api))


def create_ingress_class(api: AdminApi) -> None:
    metadata = {
        "name": "traefik",
        "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"},
    }
    ingress_class = {"metadata": metadata, "spec": {"controller": "traefik.io/ingress-controller"}}
    api.ensure("/apis/networking.k8s.io/v1/ingressclasses", ingress_class)


def start_traefik(daemons: Daemons, api: AdminApi) -> None:
    """Start or restart Traefik, for Ingress and for each routing API whose CRDs are installed.

    A Traefik provider whose CRDs are missing would never become ready, so it is left disabled.
    """
    served = [path for path in _PROVIDERS_BY_API if api.get(path)]
    if _GATEWAY_API in served:
        gateway_class = {
            "apiVersion": _GATEWAY_API.removeprefix("/apis/"),
            "kind": "GatewayClass",
            "metadata": {"name": "traefik"},
            "spec": {"controllerName": "traefik.io/gateway-controller"},
        }
        api.ensure(f"{_GATEWAY_API}/gatewayclasses", gateway_class)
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
    daemons.wait_for("Traefik", _is_traefik_listening)


def fetch_enforcer(progress: ProgressCallback) -> dict[str, str]:
    """Install kube-router and ipset on the host, and return their paths."""
    ipset = IPSET.ensure(progress)
    return {
        "router": str(KUBE_ROUTER.ensure(progress).path),
        "ipset": str(ipset.path.parent),
        "libraries": ipset.env.get("LD_LIBRARY_PATH", ""),
    }


def enforce_on_first_policy(layout: Layout, api: AdminApi) -> None:
    """Download and start kube-router, which enforces network policies, once a policy exists."""
    is_wanted = Event()

    def start() -> None:
        try:
            _start_enforcer(layout)
        except (OSError, SystemExit) as failure:
            post_notice(layout, f"The sandbox does not enforce network policies: {failure}")
            is_wanted.clear()  # Retry when the next policy is created or changed.
        finally:
            layout.enforcer_marker.unlink(missing_ok=True)

    def on_policy(_: Any) -> None:
        if not is_wanted.is_set():
            is_wanted.set()
            layout.enforcer_marker.touch()
            Thread(target=start, daemon=True).start()

    api.follow("/apis/networking.k8s.io/v1/networkpolicies", on_policy)


def _assign_address(api: AdminApi, service: Any) -> None:
    spec = service["spec"]
    if spec["type"] != "LoadBalancer" or "loadBalancerClass" in spec or _addresses(service):
        return

    metadata = service["metadata"]
    others = api.call("GET", _SERVICES)["items"]
    taken = {address for other in others for address in _addresses(other)}
    free = [host for host in map(str, ip_network(BALANCER_RANGE).hosts()) if host not in taken]
    if free:
        address = spec["loadBalancerIP"] if spec.get("loadBalancerIP") in free else free[0]
        path = f"/api/v1/namespaces/{metadata['namespace']}/services/{metadata['name']}/status"
        # The resourceVersion makes the patch fail if the service got an address in the meantime.
        precondition = {"resourceVersion": metadata["resourceVersion"]}
        status = {"loadBalancer": {"ingress": [{"ip": address}]}}
        api.call("PATCH", path, {"metadata": precondition, "status": status})


def _addresses(service: Any) -> list[str]:
    return [ingress.get("ip") for ingress in service["status"]["loadBalancer"].get("ingress", ())]


def _provision_volume(layout: Layout, api: AdminApi, claim: Any) -> None:
    metadata = claim["metadata"]
    wanted = claim["spec"]
    name = f"pvc-{metadata['uid']}"
    provisioner = metadata.get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
    if provisioner != _PROVISIONER or wanted.get("volumeName") or api.get(f"{_VOLUMES}/{name}"):
        return

    folder = layout.data / "volumes" / name
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)  # Like a cloud's disk, so that a missing `fsGroup` shows here too.
    on_the_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]}
    spec = {
        "storageClassName": wanted["storageClassName"],
        "capacity": wanted["resources"]["requests"],
        "accessModes": wanted["accessModes"],
        "claimRef": {field: metadata[field] for field in ("namespace", "name", "uid")},
        "persistentVolumeReclaimPolicy": "Delete",
        "local": {"path": str(folder)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_the_node]}]}},
    }
    own = {"name": name, "annotations": {_PROVISIONED_BY: _PROVISIONER}}
    api.call("POST", _VOLUMES, {"metadata": own, "spec": spec})


def _reclaim_volume(layout: Layout, api: AdminApi, volume: Any) -> None:
    """Delete a sandbox volume whose claim was deleted, unless the volume is set to be retained."""
    metadata = volume["metadata"]
    is_own = metadata.get("annotations", {}).get(_PROVISIONED_BY) == _PROVISIONER
    is_retained = volume["spec"]["persistentVolumeReclaimPolicy"] != "Delete"
    if is_own and not is_retained and volume["status"].get("phase") == "Released":
        shutil.rmtree(layout.data / "volumes" / metadata["name"], ignore_errors=True)
        api.call("DELETE", f"{_VOLUMES}/{metadata['name']}")


def _is_traefik_listening() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", TRAEFIK_PORTS["http"])) == 0


def _start_enforcer(layout: Layout) -> None:
    connection = HTTPConnection("127.0.0.1", FETCHER_PORT)
    connection.request("GET", ENFORCER_PATH)
    answer = connection.getresponse()
    if answer.status != 200:
        raise OSError(answer.reason)
    found = json.load(answer)

    libraries = [os.environ.get("LD_LIBRARY_PATH"), found["libraries"]]
    env = {
        "PATH": os.pathsep.join([os.environ["PATH"], found["ipset"]]),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
    }
    daemons = Daemons(
        layout.model_copy(update={"programs": {"kube-router": Path(found["router"])}})
    )
    log = layout.data / "kube-router.log"
    log.unlink(missing_ok=True)
    daemons.start(
        "kube-router",
        f"--kubeconfig={layout.kubeconfig}",
        "--run-router=false",
        "--run-service-proxy=false",
        "--enable-cni=false",
        "--health-port=0",
        f"--hostname-override={NODE_NAME}",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--v=1",
        env=env,
    )
    daemons.wait_for("kube-router", lambda: "sync iptables took" in log.read_text())
