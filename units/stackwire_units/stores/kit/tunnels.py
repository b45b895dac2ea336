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
from stackwire_units.kit import Live, Manifest, Watch, api_for, event_lines, merged
from stackwire_units.kit.k8s.port_forward import LOOPBACK, PortForward
from stackwire_units.kit.k8s.waits import pods
from stackwire_units.stores.kit.jobs import passing_job, reference_to

Address = tuple[str, int]

_SECONDS_OF_PATIENCE = 20
_SECONDS_FOR_A_RELAY = 3600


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
    spec = _relay_spec(place.cluster, image, labels)
    with (
        passing_job(api, place.name, "stackwire-relay", spec, lambda _: None) as watch,
        socket.create_server((LOOPBACK, 0)) as listener,
    ):
        job = watch.read()
        if place.isolated:
            rules = [{"ports": [policies.port(server[1], "tcp")]}]
            policy = policies.policy(place.name, job["metadata"]["name"], labels, egress=rules)
            owned = merged(policy, {"metadata": {"ownerReferences": [reference_to(job)]}})
            api.create(api.path(policy["apiVersion"], policy["kind"], place.name), owned)
        pod = _running_pod(watch, labels)
        # A credential lies in the worker's folder, under its name.
        kubectl = ["kubectl", f"--kubeconfig={place.cluster.kubeconfig.name}", "--cache-dir=cache"]
        command = [*kubectl, "exec", "-i", "-n", place.name, pod, "--", "nc", *map(str, server)]
        Thread(target=_carry, args=[listener, command], daemon=True).start()
        yield listener.getsockname()[1]


def _relay_spec(cluster: Cluster, image: str, labels: dict[str, str]) -> Manifest:
    user = {} if "openshift" in cluster.routing_apis else {"runAsUser": 65534}
    amounts = {"cpu": "100m", "memory": "32Mi"}
    container = {
        "name": "relay",
        "image": image,
        "command": ["sleep", str(_SECONDS_FOR_A_RELAY)],
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
            **user,
        },
    }
    pod = {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
    }
    return {"template": {"metadata": {"labels": labels}, "spec": pod}}


def _running_pod(watch: Watch, labels: dict[str, str]) -> str:
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    clock = pods.Patience(_SECONDS_OF_PATIENCE)
    running: list[str] = []

    def is_running(job: Live, elapsed: float) -> bool:
        path = f"/api/v1/namespaces/{job['metadata']['namespace']}/pods"
        found = watch.api.items(path, labelSelector=selector)
        if not found and elapsed > _SECONDS_OF_PATIENCE:
            lines = event_lines(watch.events(job))
            raise StackwireError("\n".join(["no pod can be made to reach the server from", *lines]))
        for pod in found:
            trouble = pods.trouble_of(pod, watch, read_events=True)
            if trouble and (clock.has_run_out(pod, trouble, elapsed) or trouble.container):
                raise pods.failure(pod, trouble, watch)
            if pod["status"]["phase"] == "Running":
                running.append(pod["metadata"]["name"])
        return bool(running)

    watch.until(is_running)
    return running[0]


def _carry(listener: socket.socket, command: list[str]) -> None:
    with suppress(OSError):  # The listener has been closed.
        while True:
            with listener.accept()[0] as client:
                subprocess.Popen(command, stdin=client.fileno(), stdout=client.fileno())
