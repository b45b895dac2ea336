"""The defaults with which a rollout loses no request, and gives no volume a second writer."""

import re

from stackwire.k8s import ExposableWorkload, WorkloadUnit
from stackwire.k8s.args.workload_review import matches_running_pods, needs_recreate
from stackwire_units.kit import Manifest, merged

_SECONDS_TO_DRAIN = 5
_DEFAULT_GRACE = 30
_FIRST_VERSION_WITH_SLEEP = (1, 30)
# A slow start must not become a restart.
_STARTUP_TIMING = {"periodSeconds": 1, "failureThreshold": 86400}


def with_rollout_defaults(
    body: Manifest,
    patched: Manifest,
    args: WorkloadUnit.Args,
    inputs: WorkloadUnit.Inputs,
    workload: ExposableWorkload,
) -> Manifest:
    """Return the workload's manifest with defaults for what neither its args nor its patch set."""
    if workload.kind in ("Job", "CronJob"):
        return body
    strategy = patched["spec"].get("strategy")
    modes = {name: volume.access_modes for name, volume in inputs.volumes.items()}
    if not strategy and needs_recreate(args, modes):
        return merged(body, {"spec": {"strategy": {"type": "Recreate"}}})
    # With Recreate no other pod serves meanwhile, so a pause would only lengthen the gap.
    is_recreated = strategy and strategy.get("type") == "Recreate"
    # Another instance, or another graph, may route to any port. The workload cannot tell.
    is_served = args.service is not None or args.route or workload.ports
    pod = patched["spec"]["template"]["spec"]
    grace = pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE)
    seconds = min(_SECONDS_TO_DRAIN, int(grace) // 2)
    if is_recreated or matches_running_pods(args) or not (is_served and seconds):
        return body

    added = _startup_probe(pod["containers"])
    declared = {args.container_name or workload.containers[0]: args, **args.containers}
    for container in pod["containers"]:
        name = container["name"]
        has_hook = "preStop" in container.get("lifecycle", {})
        if name in declared and declared[name].pre_stop is None and not has_hook:
            pause = _pause(seconds, workload.cluster.version)
            added.setdefault(name, {})["lifecycle"] = {"preStop": pause}
    containers = [
        merged(container, added.get(container["name"], {}))
        for container in body["spec"]["template"]["spec"]["containers"]
    ]
    return merged(body, {"spec": {"template": {"spec": {"containers": containers}}}})


def _startup_probe(containers: list[Manifest]) -> dict[str, Manifest]:
    """Return, by container, a probe that keeps requests from a pod until its port is open."""
    if not any(container.keys() & {"readinessProbe", "startupProbe"} for container in containers):
        for container in containers:
            for port in container.get("ports", ()):
                if port.get("protocol", "TCP") == "TCP":
                    probe = {"tcpSocket": {"port": port["containerPort"]}, **_STARTUP_TIMING}
                    return {container["name"]: {"startupProbe": probe}}
    return {}


def _pause(seconds: int, cluster_version: str) -> Manifest:
    """Return a hook that keeps a container serving until the proxies have dropped its address."""
    version = tuple(map(int, re.findall(r"[0-9]+", cluster_version)[:2]))
    if version and version < _FIRST_VERSION_WITH_SLEEP:
        return {"exec": {"command": ["sleep", str(seconds)]}}
    return {"sleep": {"seconds": seconds}}
