"""Builds the manifests of a workload and its autoscaler, disruption budget and headless Service."""

import re

from stackwire.k8s import (
    Autoscale,
    ClaimRetention,
    DisruptionBudget,
    ExposableWorkload,
    StatefulSet,
    WorkloadUnit,
)
from stackwire.k8s.workload_checks import has_exact_pod_template, needs_recreate
from stackwire_units.k8s.storage import claim_template
from stackwire_units.kit import Manifest, manifest, merged, present

_PRE_STOP_SECONDS = 5
_DEFAULT_GRACE = 30
_FIRST_VERSION_WITH_SLEEP = (1, 30)
# The high threshold keeps the startup probe from restarting a container that starts slowly.
_STARTUP_TIMING = {"periodSeconds": 1, "failureThreshold": 86400}


def workload_manifest(
    args: WorkloadUnit.Args, workload: ExposableWorkload, template: Manifest
) -> Manifest:
    if workload.kind in ("Job", "CronJob"):
        spec = _job_spec(args, template)
        return manifest("batch/v1", workload.kind, workload.namespace, workload.name, spec=spec)
    spec = mutable_spec(args, workload.kind, template) | {
        "selector": {"matchLabels": workload.selector}
    }
    if workload.kind != "DaemonSet" and not (args.autoscale or args.scaled_elsewhere):
        spec = {"replicas": 1} | spec
    if isinstance(workload, StatefulSet):
        claims = [claim_template(name, storage) for name, storage in args.claims.items()]
        retention = args.claim_retention
        if retention != ClaimRetention():
            policy = {"whenDeleted": retention.when_deleted, "whenScaled": retention.when_scaled}
            spec["persistentVolumeClaimRetentionPolicy"] = policy
        fixed = {
            "serviceName": workload.headless_service,
            "podManagementPolicy": args.pod_management,
        }
        spec |= present(fixed | {"volumeClaimTemplates": claims})
    return manifest("apps/v1", workload.kind, workload.namespace, workload.name, spec=spec)


def mutable_spec(args: WorkloadUnit.Args, kind: str, template: Manifest) -> Manifest:
    """Return the fields of a workload's spec that can also be patched onto an existing workload."""
    rollout = args.rollout
    rolling_update = present(
        {
            "maxSurge": rollout.max_surge,
            "maxUnavailable": rollout.max_unavailable,
            "partition": rollout.partition,
        }
    )
    strategy = present(
        {
            "type": rollout.strategy or ("RollingUpdate" if rolling_update else None),
            "rollingUpdate": rolling_update,
        }
    )
    return present(
        {
            "replicas": args.replicas,
            "strategy" if kind == "Deployment" else "updateStrategy": strategy,
            "minReadySeconds": rollout.min_ready or None,
            "progressDeadlineSeconds": rollout.deadline,
            "revisionHistoryLimit": rollout.history,
            "template": template,
        }
    )


def headless_service_manifest(workload: StatefulSet, port_names: list[str]) -> Manifest:
    ports = [
        {
            "name": name,
            "port": workload.ports[name].port,
            "protocol": workload.ports[name].protocol.upper(),
        }
        for name in port_names
    ]
    # The members of a clustered application must find each other before any of them is ready.
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": workload.selector,
        "ports": ports,
    }
    return manifest(
        "v1", "Service", workload.namespace, workload.headless_service, spec=present(spec)
    )


def autoscaler_manifest(scale: Autoscale, workload: ExposableWorkload) -> Manifest:
    targets = present({"cpu": scale.cpu, "memory": scale.memory})
    if not (targets or scale.metrics):
        targets = {"cpu": 80}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": workload.kind, "name": workload.name},
        "minReplicas": scale.min,
        "maxReplicas": scale.max,
        "metrics": [
            {
                "type": "Resource",
                "resource": {
                    "name": name,
                    "target": {"type": "Utilization", "averageUtilization": percent},
                },
            }
            for name, percent in targets.items()
        ]
        + scale.metrics,
        "behavior": scale.behavior,
    }
    name = scale.name or workload.name
    return manifest(
        "autoscaling/v2", "HorizontalPodAutoscaler", workload.namespace, name, spec=present(spec)
    )


def disruption_budget_manifest(budget: DisruptionBudget, workload: ExposableWorkload) -> Manifest:
    limits = present(
        {"minAvailable": budget.min_available, "maxUnavailable": budget.max_unavailable}
    )
    spec = limits | {"selector": {"matchLabels": workload.selector}}
    return manifest(
        "policy/v1",
        "PodDisruptionBudget",
        workload.namespace,
        budget.name or workload.name,
        spec=spec,
    )


def with_rollout_defaults(
    body: Manifest,
    patched: Manifest,
    args: WorkloadUnit.Args,
    inputs: WorkloadUnit.Inputs,
    workload: ExposableWorkload,
) -> Manifest:
    """Return the workload's manifest with defaults that make a rollout safe.

    The defaults are Recreate for an exclusive volume, or else a startup probe and a pre-stop sleep
    so that no request is lost. `patched` is `body` with the `patch` arg applied. Fields that it
    already sets get no default.
    """
    if workload.kind in ("Job", "CronJob"):
        return body
    strategy = patched["spec"].get("strategy")
    modes = {name: volume.access_modes for name, volume in inputs.volumes.items()}
    if not strategy and needs_recreate(args, modes):
        return merged(body, {"spec": {"strategy": {"type": "Recreate"}}})
    # With Recreate, no other pod serves in the meantime, so a sleep would only lengthen the outage.
    is_recreated = strategy and strategy.get("type") == "Recreate"
    # Any port may get traffic, because another instance or graph can route to it.
    is_served = args.service is not None or args.route or workload.ports
    pod = patched["spec"]["template"]["spec"]
    grace = pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE)
    seconds = min(_PRE_STOP_SECONDS, int(grace) // 2)
    if is_recreated or has_exact_pod_template(args) or not (is_served and seconds):
        return body

    added = _startup_probe(pod["containers"])
    declared = {args.container_name or workload.containers[0]: args, **args.containers}
    for container in pod["containers"]:
        name = container["name"]
        has_hook = "preStop" in container.get("lifecycle", {})
        if name in declared and declared[name].pre_stop is None and not has_hook:
            pause = _sleep_hook(seconds, workload.cluster.version)
            added.setdefault(name, {})["lifecycle"] = {"preStop": pause}
    containers = [
        merged(container, added.get(container["name"], {}))
        for container in body["spec"]["template"]["spec"]["containers"]
    ]
    return merged(body, {"spec": {"template": {"spec": {"containers": containers}}}})


def _job_spec(args: WorkloadUnit.Args, template: Manifest) -> Manifest:
    job = args.job
    run = {
        "backoffLimit": job.retries,
        "completions": job.completions,
        "parallelism": job.parallelism,
        "activeDeadlineSeconds": job.deadline,
        "ttlSecondsAfterFinished": job.ttl,
        "completionMode": "Indexed" if job.indexed else None,
        "podFailurePolicy": job.failure_policy,
        "template": merged(template, {"spec": {"restartPolicy": job.restart}}),
    }
    if args.kind == "Job":
        return present(run | {"backoffLimit": job.retries or 0, "suspend": job.suspend})
    timing = {
        "schedule": job.schedule,
        "timeZone": job.time_zone,
        "concurrencyPolicy": job.concurrency,
        "startingDeadlineSeconds": job.starting_deadline,
        "successfulJobsHistoryLimit": job.keep_succeeded,
        "failedJobsHistoryLimit": job.keep_failed,
    }
    metadata = present({"labels": job.labels, "annotations": job.annotations})
    return present(
        timing
        | {
            "suspend": job.suspend,
            "jobTemplate": present({"metadata": metadata, "spec": present(run)}),
        }
    )


def _startup_probe(containers: list[Manifest]) -> dict[str, Manifest]:
    """Return a TCP startup probe that keeps traffic away from a pod until its first port is open.

    The result is keyed by container name. It is empty if a container already has a readiness or
    startup probe.
    """
    if not any(container.keys() & {"readinessProbe", "startupProbe"} for container in containers):
        for container in containers:
            for port in container.get("ports", ()):
                if port.get("protocol", "TCP") == "TCP":
                    probe = {"tcpSocket": {"port": port["containerPort"]}, **_STARTUP_TIMING}
                    return {container["name"]: {"startupProbe": probe}}
    return {}


def _sleep_hook(seconds: int, cluster_version: str) -> Manifest:
    """Return a pre-stop hook that keeps a container serving until proxies have stopped sending it
    traffic.
    """
    version = tuple(map(int, re.findall(r"[0-9]+", cluster_version)[:2]))
    if version and version < _FIRST_VERSION_WITH_SLEEP:
        return {"exec": {"command": ["sleep", str(seconds)]}}
    return {"sleep": {"seconds": seconds}}
