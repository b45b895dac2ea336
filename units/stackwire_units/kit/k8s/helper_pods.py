"""Pods that last for one piece of a command's work, and that no instance owns."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from secrets import token_hex

from stackwire import Credential, StackwireError
from stackwire_units.kit.k8s.access.api import Api, Live, api_for
from stackwire_units.kit.k8s.manifests import Manifest, manifest, merged
from stackwire_units.kit.k8s.waits import pods
from stackwire_units.kit.k8s.waits.watch import Watch, event_lines
from stackwire_units.kit.shells import Shell

_LABEL = "stackwire/helper"
_SECONDS_OF_PATIENCE = 60
_SECONDS_TO_LINGER = 60
_SECONDS_IN_A_DAY = 24 * 3600


@dataclass(frozen=True)
class HelperPod:
    """A running pod whose containers only wait for commands."""

    kubeconfig: Credential
    job: Live
    name: str
    progress: Callable[[str], None]

    def command_prefix(self, container: str) -> list[str]:
        # A credential lies in the worker's folder, under its name.
        kubectl = ["kubectl", f"--kubeconfig={self.kubeconfig.name}", "--cache-dir=cache"]
        place = [f"--namespace={self.job['metadata']['namespace']}", f"--container={container}"]
        return [*kubectl, "exec", "-i", *place, self.name, "--"]

    def shell(self, container: str) -> Shell:
        return Shell(self.progress, self.command_prefix(container))


@contextmanager
def helper_pod(
    kubeconfig: Credential,
    namespace: str,
    purpose: str,
    template: Manifest,
    progress: Callable[[str], None],
    seconds: int = _SECONDS_IN_A_DAY,
) -> Iterator[HelperPod]:
    """Start a pod of the template, and delete the pod when the context ends.

    If the command is killed, the pod ends after `seconds`, or with `remove_helper_pods`.
    """
    api = api_for(kubeconfig)
    labels = {_LABEL: _label_for(purpose)}
    idle = {"command": ["sh", "-c", f"trap exit TERM; sleep {seconds} & wait"]}
    pod = template["spec"] | {
        "containers": [container | idle for container in template["spec"]["containers"]],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 5,
    }
    spec = {
        "template": merged(template, {"metadata": {"labels": labels}}) | {"spec": pod},
        "backoffLimit": 0,
        "ttlSecondsAfterFinished": _SECONDS_TO_LINGER,
    }
    name = job_name(purpose)
    job = merged(
        manifest("batch/v1", "Job", namespace, name, spec=spec), {"metadata": {"labels": labels}}
    )
    api.create(api.path("batch/v1", "Job", namespace), job)
    watch = Watch(api, api.path("batch/v1", "Job", namespace, name), progress)
    try:
        yield HelperPod(kubeconfig, watch.read(), _running_pod(watch), progress)
    finally:
        api.delete(watch.path)


def remove_helper_pods(
    api: Api, namespace: str, purpose: str, progress: Callable[[str], None]
) -> None:
    """Delete the pods that an earlier command has left, and wait until their work has stopped."""
    selector = f"{_LABEL}={_label_for(purpose)}"
    jobs = api.path("batch/v1", "Job", namespace)
    for job in api.items(jobs, labelSelector=selector):
        api.delete(f"{jobs}/{job['metadata']['name']}")
    while api.items(api.path("v1", "Pod", namespace), labelSelector=selector):
        progress("waiting for an earlier helper pod to stop")
        time.sleep(0.2)


def job_name(purpose: str) -> str:
    return f"{_label_for(purpose)}-{token_hex(3)}"


def reference_to(api_version: str, kind: str, live: Live) -> Manifest:
    """Return an owner reference, with which an object is deleted along with this object."""
    identity = {field: live["metadata"][field] for field in ("name", "uid")}
    return {"apiVersion": api_version, "kind": kind, "controller": True, **identity}


def pods_of_job(api: Api, job: Live) -> list[Live]:
    metadata = job["metadata"]
    selector = f"batch.kubernetes.io/controller-uid={metadata['uid']}"
    return api.items(api.path("v1", "Pod", metadata["namespace"]), labelSelector=selector)


def _label_for(purpose: str) -> str:
    return purpose[:54].rstrip("-.")


def _running_pod(watch: Watch) -> str:
    clock = pods.Patience(_SECONDS_OF_PATIENCE)
    running: list[str] = []

    def is_running(job: Live, elapsed: float) -> bool:
        watch.progress("starting a helper pod")
        found = pods_of_job(watch.api, job)
        events = [] if found else watch.events(job)
        if any(each.get("reason") == "FailedCreate" for each in events):
            raise StackwireError("\n".join(["no helper pod can be made", *event_lines(events)]))
        for pod in found:
            trouble = pods.trouble_of(pod, watch, read_events=True)
            if trouble and (clock.has_run_out(pod, trouble, elapsed) or trouble.container):
                raise pods.failure(pod, trouble, watch)
            if pod["status"]["phase"] == "Running":
                running.append(pod["metadata"]["name"])
        return bool(running)

    watch.until(is_running)
    return running[0]
