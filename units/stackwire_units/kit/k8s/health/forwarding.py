"""Connects to a port of a workload or a service, on whichever of its pods is ready just then."""

import socket
import time
from threading import Lock
from typing import Any

from stackwire import Credential, Lookout, StackwireError
from stackwire.contract.health import shared, watchtower_of
from stackwire_units.kit.k8s.access.api import Live, api_for
from stackwire_units.kit.k8s.health.verdicts import LASTING_KINDS
from stackwire_units.kit.k8s.port_forward import LOOPBACK, PortForward
from stackwire_units.kit.k8s.waits.pods import is_ready

_SECONDS_FOR_A_POD = 30


def ports_of(kind: str, live: Live) -> dict[str, int]:
    """Return an object's TCP ports by name. A port without one goes by its number."""
    if kind == "Service" and live["spec"].get("selector"):
        return _by_name(live["spec"].get("ports", []), "port")
    return _container_ports(live["spec"]["template"]) if kind in LASTING_KINDS else {}


class Forwarder:
    """Keeps one kubectl for each pod and port that is in use."""

    def __init__(self, lookout: Lookout[Any], kubeconfig: Credential) -> None:
        self._watchtower = watchtower_of(lookout)
        self._kubeconfig = kubeconfig
        self._lock = Lock()
        self._open: dict[tuple[str, int], tuple[str, PortForward]] = {}
        """By the object's uid and its port: the pod's uid, and the way to it."""
        self._watchtower.cleanup.callback(self._close)

    @classmethod
    def of(cls, lookout: Lookout[Any], kubeconfig: Credential) -> "Forwarder":
        return shared(lookout, (cls, kubeconfig), lambda: cls(lookout, kubeconfig))

    def connect(self, kind: str, live: Live, port: int) -> socket.socket:
        key = live["metadata"]["uid"], port
        with self._lock:
            pods = self._ready_pods(kind, live)
            pod_id, forward = self._open.get(key, ("", None))
            if not (forward and forward.is_open and pod_id in pods):
                if forward:
                    forward.close()
                pod_id, pod = next(iter(pods.items()))
                forward = self._forward(pod, _target(kind, live, port, pod))
                self._open[key] = pod_id, forward
        return socket.create_connection((LOOPBACK, forward.local_port))

    def _forward(self, pod: Live, port: int) -> PortForward:
        metadata = pod["metadata"]
        kubectl = self._watchtower.find_tool("kubectl")
        target = f"pod/{metadata['name']}"
        return PortForward(kubectl, self._kubeconfig, metadata["namespace"], target, port)

    def _ready_pods(self, kind: str, live: Live) -> dict[str, Live]:
        """Return them by uid. While one is being replaced, wait for the next."""
        selector = live["spec"]["selector"]
        labels = selector if kind == "Service" else selector.get("matchLabels", {})
        query = ",".join(f"{key}={value}" for key, value in labels.items())
        path = f"/api/v1/namespaces/{live['metadata']['namespace']}/pods"
        deadline = time.monotonic() + _SECONDS_FOR_A_POD
        while time.monotonic() < deadline:
            found = api_for(self._kubeconfig).items(path, labelSelector=query)
            alive = (pod for pod in found if "deletionTimestamp" not in pod["metadata"])
            if ready := {pod["metadata"]["uid"]: pod for pod in alive if is_ready(pod)}:
                return ready
            if self._watchtower.stopping.wait(0.3):
                break
        raise StackwireError(f"no pod of {live['metadata']['name']} is ready")

    def _close(self) -> None:
        for _, forward in list(self._open.values()):
            forward.close()


def _target(kind: str, live: Live, port: int, pod: Live) -> int:
    """Return the pod's port that a service's leads to."""
    mappings = live["spec"].get("ports", ()) if kind == "Service" else ()
    target = next((each.get("targetPort", port) for each in mappings if each["port"] == port), port)
    return int(target) if isinstance(target, int) else _container_ports(pod).get(target, port)


def _container_ports(pod: Live) -> dict[str, int]:
    ports = [port for each in pod["spec"]["containers"] for port in each.get("ports", ())]
    return _by_name(ports, "containerPort")


def _by_name(ports: list[Live], field: str) -> dict[str, int]:
    over_tcp = (each for each in ports if each.get("protocol", "TCP") == "TCP")
    return {each.get("name") or str(each[field]): each[field] for each in over_tcp}
