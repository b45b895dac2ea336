"""Reaches into pods with kubectl: terminals, logs, port forwards and temporary helper pods."""

import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from threading import Thread
from typing import IO, Any

from stackwire import Context, Credential, Logs, Secret, StackwireError, Terminal
from stackwire.document.files import private_files
from stackwire.k8s import ExposableWorkload
from stackwire_units.kit.k8s import waits as pods
from stackwire_units.kit.k8s.api import Api, Live, api_for
from stackwire_units.kit.k8s.manifests import Manifest, manifest, merged
from stackwire_units.kit.k8s.waits import Watch, event_lines
from stackwire_units.kit.shells import Shell

_BEST_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"]
# The script's arguments are the namespace, the container, the pod, the file's path, and then the
# command to run.
_SEND_FILE = """printf %s "$SECRET_FILE" | kubectl "$1" exec -i "$2" "$3" -- \\
  sh -ec 'umask 077; mkdir -p "${0%/*}"; cat > "$0.$$"; mv "$0.$$" "$0"' "$4"
shift 4
exec "$@"
"""
LOOPBACK = "127.0.0.1"
_HELPER_LABEL = "stackwire/helper"
_STUCK_POD_SECONDS = 60
_FINISHED_JOB_TTL_SECONDS = 60
_SECONDS_IN_A_DAY = 24 * 3600


def offer_access(
    ctx: Context[Any],
    workload: ExposableWorkload,
    shells: Mapping[str, str | None] | None = None,
    *,
    client: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
    secret_file: tuple[str, Secret] | None = None,
) -> None:
    """Register a workload's logs, and a terminal for each of its `containers`.

    `shells` gives each container's shell. The default is the command `client`, else bash, else sh.
    `variables` are set in the terminal's environment, and must not be secret. `secret_file` is a
    path in the pod, preferably in memory, and the text that is written there before the terminal
    opens.
    """
    shells = shells or {}
    env = {"KUBECONFIG": workload.cluster.kubeconfig}
    kubectl = ["kubectl", f"--namespace={workload.namespace}"]
    selector = "--selector=" + ",".join(
        f"{key}={value}" for key, value in workload.selector.items()
    )
    listing = [
        *kubectl,
        "get",
        "pods",
        selector,
        "--field-selector=status.phase=Running",
        "--output=name",
    ]
    for container in workload.containers:
        target = [f"--container={container}", "{target}", "--"]
        if variables:
            target += ["env", *(f"{name}={value}" for name, value in variables.items())]
        first: list[str] = []
        secrets: dict[str, Credential | Secret] = {}
        if secret_file:
            first = ["sh", "-ec", _SEND_FILE, "sh", kubectl[1], *target[:2], secret_file[0]]
            secrets["SECRET_FILE"] = secret_file[1]
        terminal = Terminal(
            env={**env, **secrets},
            tools=["kubectl"],
            prefix=[*first, *kubectl, "exec", "-i", *target],
            tty_prefix=[*first, *kubectl, "exec", "-it", *target],
            shell=[shell] if (shell := shells.get(container)) else list(client or _BEST_SHELL),
            # kubectl picks a ready pod of a workload, but knows no pods of a CronJob.
            target=None
            if workload.kind == "CronJob"
            else f"{workload.kind.lower()}/{workload.name}",
            list_targets=listing,
        )
        ctx.terminal(container, terminal)
    command = [
        *kubectl,
        "logs",
        selector,
        "--all-containers",
        "--prefix",
        "--tail=200",
        "--ignore-errors",
    ]
    ctx.logs(
        Logs(
            env=env,
            tools=["kubectl"],
            command=command,
            follow=["--follow", "--max-log-requests=50"],
        )
    )


class PortForward:
    """A `kubectl port-forward` from a local port to `target`: `pod/NAME` or `service/NAME`.

    The forward lasts until it is closed or the pod is gone.
    """

    def __init__(
        self, kubectl: str | Path, kubeconfig: Credential, namespace: str, target: str, port: int
    ) -> None:
        with (
            tempfile.TemporaryDirectory(prefix="stackwire-") as folder,
            private_files(Path(folder), {"kubeconfig": kubeconfig.read()}),
        ):
            settings = ["--kubeconfig=kubeconfig", "--cache-dir=cache", f"--namespace={namespace}"]
            arguments = [f"--address={LOOPBACK}", "--pod-running-timeout=20s", target, f":{port}"]
            self._process = subprocess.Popen(
                [kubectl, *settings, "port-forward", *arguments],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            self.local_port = self._await_listening(target)

    @property
    def is_open(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _await_listening(self, target: str) -> int:
        lines = self._process.stdout
        assert lines
        output = ""
        for line in lines:
            if listening := re.match(r"Forwarding from \S+:(\d+)", line):
                # kubectl prints a line for each connection, and would block on a full pipe.
                Thread(target=_drain, args=[lines], daemon=True).start()
                return int(listening[1])
            output += line
        self.close()
        raise StackwireError(
            f"{target} cannot be reached: {output.strip()}",
            "Check that the pod is running, and that you have permission to forward its ports.",
        )


@dataclass(frozen=True)
class HelperPod:
    """A temporary pod whose containers are idle, so that commands can be run in them."""

    kubeconfig: Credential
    job: Live
    name: str
    progress: Callable[[str], None]

    def command_prefix(self, container: str) -> list[str]:
        # Each credential is a file in the worker's working folder, named after the credential.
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
    """Start a temporary pod from the template, and delete the pod when the context ends.

    No instance owns the pod. If the command is killed, the pod ends after `seconds`, or when
    `remove_helper_pods` is called.
    """
    api = api_for(kubeconfig)
    labels = {_HELPER_LABEL: _label_for(purpose)}
    idle = {"command": ["sh", "-c", f"trap exit TERM; sleep {seconds} & wait"]}
    pod = (
        {"automountServiceAccountToken": False}
        | template["spec"]
        | {
            "containers": [container | idle for container in template["spec"]["containers"]],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 5,
        }
    )
    spec = {
        "template": merged(template, {"metadata": {"labels": labels}}) | {"spec": pod},
        "backoffLimit": 0,
        "ttlSecondsAfterFinished": _FINISHED_JOB_TTL_SECONDS,
    }
    name = helper_job_name(purpose)
    job = merged(
        manifest("batch/v1", "Job", namespace, name, spec=spec), {"metadata": {"labels": labels}}
    )
    api.create(api.path("batch/v1", "Job", namespace), job)
    watch = Watch(api, api.path("batch/v1", "Job", namespace, name), progress)
    try:
        yield HelperPod(kubeconfig, watch.read(), _wait_for_running_pod(watch), progress)
    finally:
        api.delete(watch.path)


def remove_helper_pods(
    api: Api, namespace: str, purpose: str, progress: Callable[[str], None]
) -> None:
    """Delete the helper pods that an earlier command has left, and wait until they are gone."""
    selector = f"{_HELPER_LABEL}={_label_for(purpose)}"
    jobs = api.path("batch/v1", "Job", namespace)
    for job in api.items(jobs, labelSelector=selector):
        api.delete(f"{jobs}/{job['metadata']['name']}")
    while api.items(api.path("v1", "Pod", namespace), labelSelector=selector):
        progress("waiting for an earlier helper pod to stop")
        time.sleep(0.2)


def helper_job_name(purpose: str) -> str:
    return f"{_label_for(purpose)}-{token_hex(3)}"


def owner_reference(api_version: str, kind: str, live: Live) -> Manifest:
    """Return an `ownerReferences` entry that makes an object be deleted along with `live`."""
    identity = {field: live["metadata"][field] for field in ("name", "uid")}
    return {"apiVersion": api_version, "kind": kind, "controller": True, **identity}


def pods_of_job(api: Api, job: Live) -> list[Live]:
    metadata = job["metadata"]
    selector = f"batch.kubernetes.io/controller-uid={metadata['uid']}"
    return api.items(api.path("v1", "Pod", metadata["namespace"]), labelSelector=selector)


def _drain(lines: IO[str]) -> None:
    with lines:
        for _ in lines:
            pass


def _label_for(purpose: str) -> str:
    return purpose[:54].rstrip("-.")


def _wait_for_running_pod(watch: Watch) -> str:
    timer = pods.StuckPodTimer(_STUCK_POD_SECONDS)
    running: list[str] = []

    def is_running(job: Live, elapsed: float) -> bool:
        watch.progress("starting a helper pod")
        found = pods_of_job(watch.api, job)
        events = [] if found else watch.events(job)
        if any(event.get("reason") == "FailedCreate" for event in events):
            raise StackwireError(
                "\n".join(["the helper pod cannot be created", *event_lines(events)])
            )
        for pod in found:
            problem = pods.pod_problem(pod, watch, read_events=True)
            if problem and (timer.has_expired(pod, problem, elapsed) or problem.container):
                raise pods.pod_error(pod, problem, watch)
            if pod["status"]["phase"] == "Running":
                running.append(pod["metadata"]["name"])
        return bool(running)

    watch.until(is_running)
    return running[0]
