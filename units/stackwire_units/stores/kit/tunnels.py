"""The way from a worker to a server, wherever that is."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from secrets import token_hex
from threading import Thread

from stackwire import StackwireError
from stackwire.k8s import Cluster, Namespace
from stackwire.stores import StoreServer, StoreTenant
from stackwire_units.k8s.manifests import policies
from stackwire_units.kit import Manifest, api_for, merged
from stackwire_units.kit.k8s.helper_pods import helper_pod, reference_to
from stackwire_units.kit.k8s.port_forward import LOOPBACK, PortForward
from stackwire_units.stores.kit.pods import restricted_pod

Address = tuple[str, int]

_SECONDS_FOR_A_RELAY = 12 * 3600


@contextmanager
def reached(target: StoreServer | StoreTenant) -> Iterator[Address]:
    """Yield an address at which this process reaches the server."""
    access = target.access
    if service := target.service:
        way = service.cluster.kubeconfig, service.namespace, f"service/{service.name}"
        try:
            forward = PortForward("kubectl", *way, target.port)
        except StackwireError as error:
            remedy = f"{error.remedy} If it is gone for good, `stackwire forget` what is on it."
            raise StackwireError(error.cause, remedy) from None
        with closing(forward):
            yield LOOPBACK, forward.local_port
    elif access.place and access.relay_image:
        with _relayed(access.place, access.relay_image, (target.host, target.port)) as port:
            yield LOOPBACK, port
    else:
        yield target.host, target.port


@contextmanager
def _relayed(place: Namespace, image: str, server: Address) -> Iterator[int]:
    """Yield a local port, each connection to which is carried by an `nc` in a pod."""
    api = api_for(place.cluster.kubeconfig)
    labels = {"stackwire/relay": token_hex(4)}
    template = _relay_pod(place.cluster, image, labels)
    way = place.cluster.kubeconfig, place.name, "stackwire-relay"
    with (
        helper_pod(*way, template, lambda _: None, _SECONDS_FOR_A_RELAY) as pod,
        socket.create_server((LOOPBACK, 0)) as listener,
    ):
        if place.isolated:
            rules = [{"ports": [policies.port(server[1], "tcp")]}]
            policy = policies.policy(place.name, pod.job["metadata"]["name"], labels, egress=rules)
            owner = {"ownerReferences": [reference_to("batch/v1", "Job", pod.job)]}
            path = api.path(policy["apiVersion"], policy["kind"], place.name)
            api.create(path, merged(policy, {"metadata": owner}))
        command = [*pod.command_prefix("relay"), "nc", *map(str, server)]
        Thread(target=_carry, args=[listener, command], daemon=True).start()
        yield listener.getsockname()[1]


def _relay_pod(cluster: Cluster, image: str, labels: dict[str, str]) -> Manifest:
    security = restricted_pod(cluster, 65534)
    amounts = {"cpu": "100m", "memory": "32Mi"}
    container = {
        "name": "relay",
        "image": image,
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": security["container"],
    }
    pod = {"containers": [container], "securityContext": security["pod"]}
    return {"metadata": {"labels": labels}, "spec": pod}


def _carry(listener: socket.socket, command: list[str]) -> None:
    with suppress(OSError):  # The listener has been closed.
        while True:
            with listener.accept()[0] as client:
                subprocess.Popen(command, stdin=client.fileno(), stdout=client.fileno())
